"""Fit and predict on a memory map. Exits with 1 unless the file is four times the private memory and the fit exact."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import fastsvm
from benchmarks.support import generated, probes, quality, report

PARAMS = {"C": 100, "gamma": 2}
LEAST_RATIO = 4
KKT_ROWS = 50_000
_ROWS_AT_A_TIME = 20_000


def write(path: Path, rows: int, features: int) -> np.ndarray:
    """Write X, and return y."""
    labels = []
    with path.open("wb") as file:
        for start in range(0, rows, _ROWS_AT_A_TIME):
            X, y = generated.disc(min(_ROWS_AT_A_TIME, rows - start), features, seed=start + 1)
            X.tofile(file)
            labels.append(y)
    return np.concatenate(labels)


def measure(path: Path, y: np.ndarray, cache_size: float) -> tuple[str, bool]:
    """What to print, and whether the checks hold."""
    X = np.memmap(path, np.float32, "r").reshape(len(y), -1)
    model = fastsvm.SVC(**PARAMS, cache_size=cache_size)
    model.fit(X[:10_000], y[:10_000]).predict(X[:10_000])
    with probes.watching_private_bytes() as fitting:
        fit, _ = report.best_time(lambda: model.fit(X, y), most=1)
    with probes.watching_private_bytes() as predicting:
        predict, predicted = report.best_time(lambda: model.predict(X), most=1)
    kkt = quality.kkt_violation(model, X, y, quality.sample_rows(model, len(y), KKT_ROWS))
    lines = [
        (stage, report.seconds(time), *map(report.megabytes, (used[0], max(used))), f"{X.nbytes / max(used):.1f}")
        for stage, time, used in (("Fit", fit, fitting), ("Predict", predict, predicting))
    ]
    text = [
        f"{model} on {len(X):,} x {X.shape[1]} float32, a file of {report.megabytes(X.nbytes)}; {report.processor()}.",
        "",
        report.table(["", "Time", "Private memory before", "At its peak", "File / peak"], lines),
        "",
        "Private memory is the whole process's RssAnon. The file was just written, so the system may have it cached.",
        f"{len(model.support_):,} support vectors; training accuracy {np.mean(predicted == y):.4f}.",
        f"KKT {model.kkt_violation_.max():.1e}; recomputed in float64 on {min(len(y), KKT_ROWS):,} rows, {kkt:.1e}.",
    ]
    exact = model.fit_status_ == 0 and kkt <= 2 * model.tol
    return "\n".join(text), exact and X.nbytes >= LEAST_RATIO * max(fitting + predicting)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling.disk", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--features", type=int, default=640)
    parser.add_argument("--cache-size", type=float, default=32, metavar="MB")
    parser.add_argument("--folder", type=Path, help="where to put the temporary file; by default it is 2.4 GB")
    arguments = parser.parse_args()
    try:
        probes.private_bytes()
    except OSError as error:
        sys.exit(str(error))
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        path = Path(folder) / "rows.float32"
        y = write(path, arguments.rows, arguments.features)
        text, passed = probes.in_fresh_process(measure, path, y, arguments.cache_size)
    print(text)
    print("PASSED" if passed else f"FAILED: the fit must be exact, and the file {LEAST_RATIO} times the peak.")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
