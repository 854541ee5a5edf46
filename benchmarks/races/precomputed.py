"""Race the kernels that scikit-learn's SVC lacks against its precomputed Gram matrix, and print the table."""

import argparse
import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.metrics.pairwise import linear_kernel, pairwise_kernels, polynomial_kernel, rbf_kernel
from sklearn.svm import SVC

from benchmarks.support import generated, probes, report

_TEST_ROWS, _BLOCK_ROWS = 2000, 1000


class Case(NamedTuple):
    make: Callable[[int], generated.Rows]
    kernel: Callable[[Any], Any]  # from the module fastsvm.kernels, which the peer's process never imports
    gram: Callable[[Any, Any], np.ndarray]


def _tanimoto(A: Any, B: Any) -> np.ndarray:
    """For bits, whose products float32 holds exactly."""
    shared = A @ B.T
    return shared / (A.sum(axis=1)[:, None] + B.sum(axis=1) - shared)


def _sparse_fingerprints(rows: int) -> generated.Rows:
    X, y = generated.fingerprints(rows)
    return sp.csr_array(X), y


CASES = {
    "Tanimoto, 2,048 bits": Case(generated.fingerprints, lambda k: k.Tanimoto(), _tanimoto),
    "Tanimoto, the same as CSR": Case(_sparse_fingerprints, lambda k: k.Tanimoto(), _tanimoto),
    "Chi-squared, 64 bins": Case(
        generated.histograms, lambda k: k.ChiSquared(2), partial(pairwise_kernels, metric="chi2", gamma=2, n_jobs=-1)
    ),
    "RBF + linear, 32 features": Case(
        generated.mixture,
        lambda k: k.RBF(0.03) + 0.05 * k.Linear(),
        lambda A, B: rbf_kernel(A, B, 0.03) + 0.05 * linear_kernel(A, B),
    ),
    "RBF times polynomial, 32 features": Case(
        generated.mixture,
        lambda k: k.RBF(0.02) * k.Polynomial(2, 0.03, 1),
        lambda A, B: rbf_kernel(A, B, 0.02) * polynomial_kernel(A, B, 2, 0.03, 1),
    ),
}


def ours(name: str) -> Any:
    fastsvm = importlib.import_module("fastsvm")
    return fastsvm.SVC(kernel=CASES[name].kernel(fastsvm.kernels))


def _gram(case: Case, A: Any, B: Any) -> np.ndarray:
    """In blocks, so that the peer holds the matrix only once."""
    matrix = np.empty((len(A), len(B)))
    for start in range(0, len(A), _BLOCK_ROWS):
        matrix[start : start + _BLOCK_ROWS] = case.gram(A[start : start + _BLOCK_ROWS], B)
    return matrix


def _measure(name: str, rows: int, is_peer: bool) -> tuple[float, int, np.ndarray]:
    """The seconds of a fit, the peak memory, and the scores of new rows."""
    case = CASES[name]
    X, y = case.make(rows + _TEST_ROWS)
    if is_peer and case.gram is _tanimoto:  # for which a dense product is the quicker
        X = (X.toarray() if sp.issparse(X) else X).astype(np.float32)
    test, X, y = X[rows:], X[:rows], y[:rows]
    if is_peer:
        seconds, model = report.best_time(lambda: SVC(kernel="precomputed").fit(_gram(case, X, X), y))
        return seconds, probes.peak_bytes(), model.decision_function(_gram(case, test, X))
    model = ours(name).fit(X[:3000], y[:3000])
    return report.best_time(lambda: model.fit(X, y))[0], probes.peak_bytes(), model.decision_function(test)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.races.precomputed", description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    rows, lines = parser.parse_args().rows, []
    for name in CASES:
        own, peer = (probes.in_fresh_process(_measure, name, rows, is_peer) for is_peer in (False, True))
        cells = [f"{report.seconds(seconds)}, {report.megabytes(peak)}" for seconds, peak, _ in (own, peer)]
        lines.append([name, *cells, f"**{peer[0] / own[0]:.1f}x**", f"{np.abs(own[2] - peer[2]).max():.0e}"])
        print(*lines[-1], flush=True)
    print(report.table(["Kernel", "fastsvm", "scikit-learn", "Lead", "Scores differ by"], lines))
    print(f"\n{report.processor()}.")


if __name__ == "__main__":
    main()
