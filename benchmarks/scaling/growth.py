"""Print how time and peak memory grow with rows, on generated data."""

import argparse
from typing import NamedTuple

import numpy as np

import fastsvm
from benchmarks.support import generated, probes, report

PARAMS = {"C": 10, "gamma": 1}
TEST_ROWS = 100_000
LOCAL_HEADER = "Rows", "Cells", "Fit", f"Predict, {TEST_ROWS:,} rows", "Accuracy", "Data", "Peak memory"
HEADER = "Rows", "Support vectors", "Fit", "Predict, all rows", "Kernel values / floor", "Data", "Peak memory"


class Point(NamedTuple):
    support_vectors: int
    fit: float
    predict: float
    over_floor: float
    data: int
    peak: int


def measure_local(rows: int, features: int) -> tuple[str, ...]:
    X, y = generated.rings(rows + TEST_ROWS, features)
    model = fastsvm.LocalSVC(**PARAMS, random_state=0).fit(X[:50_000], y[:50_000])
    fit, _ = report.best_time(lambda: model.fit(X[:rows], y[:rows]), most=3)
    peak, score = probes.peak_bytes(), model.score(X[rows:], y[rows:])
    predict, _ = report.best_time(lambda: model.predict(X[rows:]))
    times, sizes = map(report.seconds, (fit, predict)), map(report.megabytes, (X.nbytes, peak))
    return f"{rows:,}", f"{model.n_cells_:,}", *times, f"{score:.4f}", *sizes


def measure(rows: int, features: int) -> Point:
    X, y = generated.rings(rows, features)
    model = fastsvm.SVC(**PARAMS)
    model.fit(X[:5000], y[:5000]).predict(X[:5000])
    fit, over_floor = report.best_time(lambda: probes.fit_and_count(model, X, y), most=3)
    predict, _ = report.best_time(lambda: model.predict(X), patience=1, most=3)
    return Point(len(model.support_), fit, predict, over_floor, X.nbytes, probes.peak_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling.growth", description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 30_000, 100_000, 300_000])
    parser.add_argument("--features", type=int, default=8)
    parser.add_argument("--local", action="store_true", help="fit LocalSVC, and not SVC")
    arguments = parser.parse_args()
    sizes = sorted(set(arguments.rows))
    if arguments.local:
        cells = [probes.in_fresh_process(measure_local, rows, arguments.features) for rows in sizes]
        print(report.table(LOCAL_HEADER, cells, text_columns=0), f"{report.processor()}.", sep="\n\n")
        return
    points = [probes.in_fresh_process(measure, rows, arguments.features) for rows in sizes]
    lines = [
        (
            f"{rows:,}",
            f"{point.support_vectors:,}",
            *map(report.seconds, (point.fit, point.predict)),
            f"{point.over_floor:.2f}",
            *map(report.megabytes, (point.data, point.peak)),
        )
        for rows, point in zip(sizes, points, strict=True)
    ]
    print(f"{fastsvm.SVC(**PARAMS)} on noisy rings in {arguments.features} features; {report.processor()}.\n")
    print(report.table(HEADER, lines, text_columns=0))
    print("\nThe floor is rows x support vectors. Memory is the whole process's, with its imports and the data.")
    if len(sizes) > 1:
        exponent = np.polyfit(np.log(sizes), np.log([point.fit for point in points]), 1)[0]
        print(f"Fit time grows as rows to the power {exponent:.2f}.")


if __name__ == "__main__":
    main()
