"""Time the default search beside the same grid with no pruning, and print the table."""

import argparse
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import fastsvm
from benchmarks.races.kernel import runnable
from benchmarks.support import report
from benchmarks.support.workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.races.search", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["rings", "friedman"], help="names or groups, of SVC or SVR")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="where the data files are")
    parser.add_argument("--rows", type=int, default=5000, help="training rows; default: 5000")
    arguments, lines = parser.parse_args(), []
    warnings.simplefilter("ignore")
    for name in runnable(arguments.workloads, arguments.data):
        workload = WORKLOADS[name]
        X, y, X_test, y_test = replace(workload, rows=None).load(arguments.data)
        search, cells, times = getattr(fastsvm, f"{workload.estimator}CV")().fit(X[:1000], y[:1000]), [], []
        X, y = X[: arguments.rows], y[: arguments.rows]
        for prune in ("auto", False):
            times.append(report.best_time(partial(search.set_params(prune=prune).fit, X, y))[0])
            cells.append(f"{report.seconds(times[-1])} ({search.score(X_test, y_test):.4f})")
        lines.append([f"{name}, {len(y):,} x {X.shape[1]}", *cells, f"**{times[1] / times[0]:.1f}x**"])
        print(*lines[-1], flush=True)
    print(report.table(["Workload", "Default", "`prune=False`", "Gain"], lines))
    print(f"\n{report.processor()}.")


if __name__ == "__main__":
    main()
