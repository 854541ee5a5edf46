"""Chart accuracy against fit time for the exact fit, the local fit, a subsample and Nystroem, on generated data."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline

import fastsvm
from benchmarks.support import generated, report

TEST_ROWS = 50_000
PROBLEMS: dict[str, tuple[Callable[[int], generated.Rows], dict[str, float]]] = {
    "Rugged, 6 features": (generated.waves, {"C": 1, "gamma": 1}),
    "Smooth, 32 features": (generated.mixture, {"C": 1, "gamma": 1 / 32}),
}
STYLES = {
    "SVC": {"color": "black", "marker": "*", "markersize": 13, "linestyle": "none"},
    "LocalSVC, by cell_size": {"color": "tab:red", "marker": "o"},
    "SVC on a subsample, by rows": {"color": "tab:blue", "marker": "s"},
    "Nystroem and LinearSVC, by components": {"color": "tab:green", "marker": "^"},
}

Point = tuple[str, int, float, float]  # the method, its size, seconds and accuracy


def contenders(rows: int, params: dict[str, float]) -> Iterator[tuple[str, int, Any, int]]:
    """The method, its size, the estimator and the number of rows that it gets."""
    exact, local, sampled, nystroem = STYLES
    yield exact, rows, fastsvm.SVC(**params), rows
    for size in (3000, 8000, 24_000):
        yield local, size, fastsvm.LocalSVC(**params, cell_size=size, random_state=0), rows
    for size in (rows // 16, rows // 8, rows // 4, rows // 2):
        yield sampled, size, fastsvm.SVC(**params), size
    for size in (200, 500, 1000):
        features = Nystroem(gamma=params["gamma"], n_components=size, random_state=0)
        yield nystroem, size, make_pipeline(features, fastsvm.LinearSVC(C=params["C"])), rows


def measure(make: Callable[[int], generated.Rows], params: dict[str, float], rows: int) -> Iterator[Point]:
    X, y = make(rows + TEST_ROWS)
    for method, size, model, count in contenders(rows, params):
        model.fit(X[:12_000], y[:12_000])
        seconds, _ = report.best_time(partial(model.fit, X[:count], y[:count]), most=3)
        yield method, size, seconds, model.score(X[rows:], y[rows:])


def draw(results: dict[str, list[Point]], rows: int, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.4), layout="constrained")
    for ax, (title, points) in zip(figure.subplots(1, len(results)), results.items(), strict=True):
        for method, style in STYLES.items():
            own = [point[1:] for point in points if point[0] == method]
            ax.plot(*list(zip(*own, strict=True))[1:], label=method, **style)
            for size, *place in own if len(own) > 1 else ():
                text = {
                    "xytext": (-14, 6) if method.startswith("Local") else (4, -11),
                    "textcoords": "offset points",
                    "fontsize": 7,
                    "color": style["color"],
                }
                ax.annotate(f"{size:,}", place, **text)
        ax.set(title=f"{title}, {rows:,} rows", xscale="log", xlabel="seconds to fit", ylabel="accuracy on new rows")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.margins(0.1)
        ax.grid(alpha=0.25)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=len(STYLES), frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling.tradeoff", description=__doc__)
    parser.add_argument("--rows", type=int, default=800_000)
    parser.add_argument("--chart", type=Path, default=Path(__file__).parents[2] / "docs/figures/tradeoff.png")
    arguments = parser.parse_args()
    results = {title: list(measure(*problem, arguments.rows)) for title, problem in PROBLEMS.items()}
    draw(results, arguments.rows, arguments.chart)
    lines = [
        (title, method, f"{size:,}", report.seconds(seconds), f"{score:.4f}")
        for title, points in results.items()
        for method, size, seconds, score in points
    ]
    print(report.table(["Data", "Method", "Size", "Fit", "Accuracy"], lines, text_columns=2))
    print(f"\n{report.processor()}.")


if __name__ == "__main__":
    main()
