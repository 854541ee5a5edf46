"""The CPU back ends: their error bounds, and the kernel values that they avoid computing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import assert_optimal
from parts import backend_and_matrix
from samples import rows, task

from fastsvm import SVC
from fastsvm._native.arrays import FLOAT32, FLOAT64
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.comparisons import PRODUCTS


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize("width, density", [(3, 1.0), (150, 1.0), (150, 0.1)])
@pytest.mark.parametrize("kernel", ["poly", "rbf", "sigmoid", "laplacian"])
def test_errors_stay_within_the_error_factors(kernel, width, density, dtype):
    X, _ = rows(401, width, density)
    everyone, weights = np.arange(401), np.random.default_rng(0).standard_normal(401)
    with ThreadPool(2) as pool:
        backend, K = backend_and_matrix(X, kernel, pool)
        factors = backend.error_factors(dtype) * (2 if dtype == FLOAT64 else 1)  # the oracle rounds too
        assert (np.abs(backend.block(everyone, dtype)[:, :401] - K) <= np.outer(factors, factors)).all()
        error = backend.product(everyone, everyone, weights, dtype) - K @ weights
        assert (np.abs(error) <= factors * np.linalg.norm(factors * weights)).all()


def test_classes_share_costly_kernel_rows(values_computed):
    X, y = task("SVC", 3000, 150, n_classes=8)
    SVC(multiclass="ovr", n_jobs=1).fit(X, y)
    shared = sum(values_computed)
    values_computed.clear()
    for label in range(8):
        SVC(n_jobs=1).fit(X, y == label)
    assert shared < sum(values_computed) / 2


@pytest.mark.slow
def test_the_linear_kernel_builds_no_rows(values_computed):
    X, y = task("SVC", 40_000)
    model = SVC(kernel="linear").fit(X, y)
    assert sum(values_computed) < 0.2 * len(X) * len(model.support_)
    assert_allclose(model.decision_function(X), X @ model.coef_[0] + model.intercept_, atol=1e-9)


def test_a_few_far_rows_keep_the_quick_distance_and_its_error_bound():
    X, y = task("SVC", 2500, 10)
    X[:20] = 25 + X[:20] / 10
    with ThreadPool(2) as pool:
        backend, K = backend_and_matrix(X, "rbf", pool)
        block, factors = backend.block(np.arange(2500), FLOAT32)[:, :2500], backend.error_factors(FLOAT32)
    assert backend.bounds.comparison(FLOAT32) == PRODUCTS
    assert (np.abs(block - K) <= np.outer(factors, factors)).all()
    assert (block == block.T).all()
    assert_optimal(SVC(C=100, gamma=0.1).fit(X, y), X, y)
