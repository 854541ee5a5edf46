"""Kernels that vanish between most rows: the k-d order, skipped tiles, and local working sets."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_optimal, gram
from parts import backend_for
from samples import ESTIMATORS, classes, estimator

from fastsvm import SVC, _checks
from fastsvm._native.arrays import FLOAT32
from fastsvm._native.threads import ThreadPool
from fastsvm._solver.state.active_set import ActiveSet
from fastsvm._tiles.evaluator import Evaluator
from fastsvm._tiles.kd_order import kd_tree
from fastsvm._tiles.points import Layout, Points


def grouped(count=2600, groups=30):
    """Three measurements and a one-hot code, and a noisy target."""
    rng = np.random.default_rng(0)
    measured, group = rng.random((count, 3)), rng.integers(groups, size=count)
    target = np.sin(9 * measured[:, 0] + group) + measured[:, 1] + 0.3 * rng.standard_normal(count)
    return np.hstack([measured, np.eye(groups)[group]]), target


def spread_out(count=2600):
    return 1e4 + 8 * np.random.default_rng(0).random((count, 2))


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("X", [grouped()[0], sp.csr_array(grouped()[0]), spread_out()], ids=["coded", "csr", "plane"])
def test_skipping_tiles_changes_no_bit(X, kernel):
    everyone = np.arange(X.shape[0])
    with ThreadPool(2) as pool:
        backend = backend_for(X, _checks.kernel_spec(kernel, gamma=30.0), pool, budget=0)
        assert backend.costs(FLOAT32).density < 0.6
        assert_array_equal(np.sort(backend.row_order), everyone)
        rows, columns, weights = backend.row_order, backend.row_order[::3].copy(), np.cos(everyone[::3])
        skipped = backend.block(rows, FLOAT32)[:, : len(rows)], backend.product(rows, columns, weights, FLOAT32)
        backend.evaluators[FLOAT32] = Evaluator(backend.bounds, backend.points.sparse_width, FLOAT32)
        assert_array_equal(skipped[0], backend.block(rows, FLOAT32)[:, : len(rows)])
        assert_array_equal(skipped[1], backend.product(rows, columns, weights, FLOAT32))
    assert_allclose(skipped[0], gram(X[rows], X[rows], kernel, 30.0), rtol=0, atol=1e-4)


def test_a_wide_kernel_keeps_the_callers_order():
    with ThreadPool(1) as pool:
        backend = backend_for(grouped()[0], _checks.kernel_spec("rbf"), pool)
    assert backend.row_order is None and backend.costs(FLOAT32).density == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ESTIMATORS)
def test_reordered_rows_reach_the_optimum(name):
    X, target = grouped()
    X, target = np.vstack([X, X[:200]]), np.r_[target, target[:200]]
    y, weights = classes(target, 3) if "SVC" in name else target, np.random.default_rng(1).integers(12, size=len(X)) / 4
    assert_optimal(estimator(name, gamma=30).fit(X, y, weights), X, y, weights)


@pytest.mark.slow
def test_many_free_vectors_are_solved_for_neighbourhood_by_neighbourhood(monkeypatch):
    calls, apply = [], ActiveSet.apply
    monkeypatch.setattr(ActiveSet, "apply", lambda *given: calls.append(given[1].n_sets) or apply(*given))
    X, target = grouped(9000)
    y = classes(target)
    first, second = (SVC(C=10, gamma=100, **options).fit(X, y) for options in ({}, {"n_jobs": 1, "cache_size": 1}))
    assert max(calls) > 1
    assert_optimal(first, X, y)
    assert_array_equal(first.dual_coef_, second.dual_coef_)


def test_neighbours_in_the_order_are_neighbours_in_space():
    X = spread_out(20_000)
    ordered = X[kd_tree(Points(X), np.arange(len(X))).rows]
    assert (
        np.linalg.norm(np.diff(ordered, axis=0), axis=1).mean() < np.linalg.norm(np.diff(X, axis=0), axis=1).mean() / 8
    )


@pytest.mark.parametrize(
    "X",
    [np.ones((500, 3)), 1.5 ** np.arange(1500.0)[:, None], sp.eye_array(500).tocsr(), sp.csr_array((500, 4))],
    ids=["constant", "geometric", "one feature each", "empty"],
)
def test_rows_that_no_cut_divides_are_all_kept(X):
    rows = np.arange(0, X.shape[0], 2)
    assert_array_equal(np.sort(kd_tree(Layout.choose(X).split(X), rows).rows), rows)
