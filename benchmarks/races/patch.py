"""Time scikit-learn's own classes with and without `patch_sklearn`, on generated data, and print the table."""

import argparse
import warnings
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.svm import SVC, SVR, LinearSVC, OneClassSVM

import fastsvm
from benchmarks.support import generated, report

CASES = {
    "`SVC`, 20,000 x 8": (SVC(), partial(generated.rings, 20_000)),
    "The same with `probability=True`": (SVC(probability=True, random_state=0), partial(generated.rings, 20_000)),
    "`SVC`, 10 classes, 10,000 x 64": (SVC(decision_function_shape="ovo"), partial(generated.mixture, 10_000, 64, 10)),
    "`SVC`, 5,000 sparse documents": (SVC(decision_function_shape="ovo"), partial(generated.documents, 5_000)),
    "`SVR`, 20,000 rows": (SVR(), partial(generated.friedman, 20_000)),
    "`OneClassSVM`, 20,000 x 8": (OneClassSVM(), partial(generated.rings, 20_000)),
    "`LinearSVC`, 10 classes, 50,000 x 64": (LinearSVC(), partial(generated.mixture, 50_000, 64, 10)),
    "`SVC`, 150 x 8, which is left to scikit-learn": (SVC(), partial(generated.rings, 150)),
}
_PREDICTED_ROWS = 5000


def measure(model: Any, X: Any, y: np.ndarray) -> tuple[float, float, np.ndarray]:
    """The seconds to fit and to score some rows, and those scores."""
    fit_seconds, fitted = report.best_time(partial(clone(model).fit, X, y), most=200)
    method = next(name for name in ("predict_proba", "decision_function", "predict") if hasattr(fitted, name))
    return fit_seconds, *report.best_time(partial(getattr(fitted, method), X[:_PREDICTED_ROWS]), most=200)


def line(name: str) -> list[str]:
    model, load = CASES[name]
    X, y = load()
    if sp.issparse(X):  # scikit-learn takes only 32-bit indices
        X = sp.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)
    *before, expected = measure(model, X, y)
    fastsvm.patch_sklearn()
    *after, found = [measure(model, X, y) for _ in range(2)][-1]  # the first may compile
    fastsvm.unpatch_sklearn()
    times = map(report.with_lead, before, np.divide(before, after))
    return [name, *times, f"{np.abs(found - expected).max():.0e}"]


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.races.patch", description=__doc__).parse_args()
    warnings.simplefilter("ignore", FutureWarning)  # of `probability`
    print(report.table(["Model", "Fit", "Predict", "Scores differ by"], map(line, CASES)))
    print(f"\n{report.processor()}.")


if __name__ == "__main__":
    main()
