"""Race LinearSVC and LinearSVR against the installed linear peers, and print the table."""

import argparse
import importlib.util
import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import scipy.sparse as sp

from benchmarks.races.kernel import runnable
from benchmarks.support import quality, report
from benchmarks.support.workloads import WORKLOADS

Result = tuple[float, float]  # seconds, and the objective

# LIBLINEAR's solvers for each objective: the dual one, and the primal one where it has both.
_SOLVERS = {"squared_hinge": (1, 2), "hinge": (3,), "l1": (5,), "epsilon_insensitive": (13,)}


def _fit(name: str, folder: Path | None, library: str | int) -> Result:
    """`library` is a module, or the number of one of LIBLINEAR's solvers."""
    warnings.simplefilter("ignore")
    workload = WORKLOADS[name]
    X, y, *_ = workload.load(folder, hold_out=False)
    module = importlib.import_module(library if isinstance(library, str) else "sklearn.svm")
    model = getattr(module, workload.estimator)(**workload.params, random_state=0)
    if isinstance(library, str):
        model.fit(X[:2000], y[:2000])
        seconds, _ = report.best_time(lambda: model.fit(X, y), patience=20)
    else:
        seconds = _fit_with_liblinear(model, X, y, library)
    return seconds, quality.linear_objective(model, X, y)


def _fit_with_liblinear(model: Any, X: Any, y: np.ndarray, solver: int) -> float:
    """Give `model` the weights that multi-core LIBLINEAR finds. Its conversion of the data is not timed."""
    from liblinear.liblinearutil import parameter, problem, train

    threads = f" -m {os.cpu_count()}" * (solver != 13)
    data, options = problem(y, sp.csr_matrix(X), bias=1), f"-q -s {solver} -c {model.C} -B 1 -p 0{threads}"
    seconds, fitted = report.best_time(lambda: train(data, parameter(options)), patience=20)
    places = [0] if solver == 13 else np.argsort(fitted.get_labels())[-1 if len(set(y)) == 2 else 0 :]
    weights = np.array([np.append(*fitted.get_decfun(int(place))) for place in places])
    model.coef_, model.intercept_ = weights[:, :-1], weights[:, -1]
    return seconds


def _isolated(*arguments: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_fit, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.races.linear", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["linear"], help="names or groups; default: linear")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="where the data files are")
    arguments, has_liblinear = parser.parse_args(), importlib.util.find_spec("liblinear") is not None
    rows, ratios = [], []
    for name in runnable(arguments.workloads, arguments.data):
        workload = WORKLOADS[name]
        default = "squared_hinge" if workload.estimator == "LinearSVC" else "epsilon_insensitive"
        kind = workload.params.get("penalty") or workload.params.get("loss", default)
        results = [_isolated(name, arguments.data, library) for library in ("fastsvm", "sklearn.svm")]
        if has_liblinear:
            results.append(min(_isolated(name, arguments.data, solver) for solver in _SOLVERS[kind]))
        least = min(objective for _, objective in results)
        ratios.append(min(results[1:])[0] / results[0][0])
        cells = [f"{report.seconds(seconds)} ({objective / least - 1:.0e})" for seconds, objective in results]
        rows.append([name, *cells, f"**{ratios[-1]:.1f}x**"])
        print(*rows[-1], flush=True)
    peers = ["scikit-learn", *["liblinear-multicore"] * has_liblinear]
    print(report.table(["Workload", "fastsvm", *(f"{peer} {version(peer)}" for peer in peers), "Lead"], rows))
    print(f"\nIn geometric mean, {geometric_mean(ratios):.1f}x the faster peer. {report.processor()}.")


if __name__ == "__main__":
    main()
