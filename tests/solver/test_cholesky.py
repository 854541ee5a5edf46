"""The blocked Cholesky factor and the pinned Newton steps, beside NumPy's dense solver."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import gram
from samples import rows

from fastsvm._native.threads import ThreadPool
from fastsvm._solver.newton.cholesky import Cholesky
from fastsvm._solver.newton.proximal import PinnedSystem

RIDGE = 1e-4


def kernel_matrix(count):
    X = rows(count)[0]
    return gram(X, X, gamma=0.3)


def extend(factor, K, members, ridge=RIDGE, may_go_on=lambda: True):
    """Add the members that the factor lacks. A member of -1 is a row of zeros."""
    first = factor.size
    factor.grow(len(members) - first, ridge)
    factor.write(first, 0, K, members[first:], members)
    return factor.factorise(may_go_on)


@pytest.mark.parametrize("sizes", [[64], [704], [64, 128, 704], [640, 704]], ids=str)
def test_the_solution_is_the_same_however_the_factor_grew_and_on_any_threads(sizes):
    size = sizes[-1]
    K, b, found = kernel_matrix(size), np.cos(np.arange(size)), []
    for n_jobs, steps in ((1, [size]), (3, sizes)):
        with ThreadPool(n_jobs) as pool:
            factor = Cholesky(pool)
            assert all(extend(factor, K, np.arange(count)) for count in steps)
            found.append(factor.solve(b))
    assert_allclose(found[0], np.linalg.solve(K + RIDGE * np.eye(size), b), rtol=1e-7, atol=1e-7)
    assert_array_equal(*found)


def test_rows_of_zeros_and_copies_are_left_out():
    K, members = kernel_matrix(120) + np.eye(120), np.r_[:60, -1, 7, -1, 60:120, [-1] * 5]
    kept, b = np.r_[:60, 63:123], np.cos(np.arange(128))
    with ThreadPool(1) as pool:
        extend(factor := Cholesky(pool), K, members, ridge=0.0)
    expected = np.zeros(128)
    expected[kept] = np.linalg.solve(K, b[kept])
    assert_allclose(factor.solve(b), expected, atol=1e-12)


@pytest.mark.parametrize("definite", [False, True])
@pytest.mark.parametrize("size", [0, 1, 5, 64, 65, 200])
def test_a_factor_of_any_size_from_an_upper_triangle_with_a_ridge_for_each_row(size, definite):
    K, members, ridges = kernel_matrix(400), 2 * np.arange(size), np.linspace(0.1, 2, size)
    A, b = K[np.ix_(members, members)] + np.diag(ridges), np.cos(np.arange(size))
    K[np.tril_indices(400, -1)] = 1e9
    with ThreadPool(2) as pool:
        factor = Cholesky.of(K, members, ridges, pool, definite)
    assert_allclose(factor.solve(b), np.linalg.solve(A, b), atol=1e-12)
    if size:
        assert_allclose(1 / factor.reciprocal_diagonal()[:size], np.linalg.cholesky(A).diagonal())


def test_a_definite_factor_leaves_no_row_out_where_rounding_has_swallowed_the_ridge():
    with ThreadPool(1) as pool:
        factor = Cholesky.of(np.full((3, 3), 1e20), np.arange(3), 1.0, pool, definite=True)
    b = np.array([0.0, 1, -1])
    assert b @ factor.solve(b) > 0


def test_a_factorisation_can_be_stopped():
    with ThreadPool(1) as pool:
        assert not extend(Cholesky(pool), kernel_matrix(256), np.arange(256), may_go_on=lambda: False)


@pytest.mark.parametrize("n_groups", [1, 2])
def test_pinned_steps_solve_their_kkt_system_as_pins_change_and_the_factor_grows(n_groups):
    K, rng = kernel_matrix(384), np.random.default_rng(0)
    with ThreadPool(2) as pool:
        system = PinnedSystem(448, pool)
        for size in (256, 256, 384):
            if size > system.factor.size:
                extend(system.factor, K, np.arange(size))
            A, gradient = K[:size, :size] + RIDGE * np.eye(size), rng.standard_normal(size)
            groups = rng.integers(n_groups, size=size).astype(np.int8)
            system.set_gradient(gradient, groups)
            for count in (0, 3, 150, 20):
                pinned, values = np.sort(rng.choice(size, count, replace=False)), rng.standard_normal(count)
                E = np.c_[groups[:, None] == np.arange(n_groups), np.eye(size)[:, pinned]]
                whole = np.block([[A, E], [E.T, np.zeros((E.shape[1],) * 2)]])
                expected = np.linalg.solve(whole, np.r_[gradient, np.zeros(n_groups), values])
                step = system.step(pinned, values)
                assert_allclose(step.delta, expected[:size], atol=1e-5)
                assert_allclose(step.multipliers[pinned], expected[size + n_groups :], atol=1e-6)
                assert step.curvature == pytest.approx(step.delta @ A @ step.delta)
