"""The two methods that solve a working set, on tiny blocks, against an exhaustive search."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import qp_objective, qp_optimum, qp_violation
from parts import as_block, tiny_problem

from fastsvm._solver.newton.stepwise import newton
from fastsvm._solver.qp.kkt import check_kkt
from fastsvm._solver.smo.steps import smo


def run_smo(K, variables, n_groups, tolerance, max_steps=100_000, dtype=np.float64):
    kkt = check_kkt(variables, n_groups)
    return smo(as_block(K, dtype), variables, kkt.biases, kkt.violation, tolerance, max_steps)


def run_newton(K, variables, n_groups, tolerance, max_steps=100_000):
    return newton(as_block(K), variables, n_groups, tolerance, max_steps, np.inf, lambda: True)


def violation(K, linear, variables):
    return qp_violation(K, linear, variables.alpha, *variables[2:])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kernel", ["rbf", "linear"], ids=["definite", "singular"])
@pytest.mark.parametrize("n_groups", [1, 2])
def test_both_reach_the_optimum_of_an_exhaustive_search(n_groups, kernel, seed):
    K, linear, start = tiny_problem(6, seed, n_groups, kernel)
    best = qp_optimum(K, linear, start.alpha, *start[2:])
    for method in (run_smo, run_newton):
        variables = start.take(np.arange(6))
        method(K, variables, n_groups, 1e-9)
        assert qp_objective(K, linear, variables.alpha) == pytest.approx(best, abs=1e-8)
        assert_allclose(*(np.bincount(start.groups, alpha) for alpha in (variables.alpha, start.alpha)), atol=1e-12)
        assert_array_equal(variables.gradient, start.gradient)  # updating it is the outer loop's job


@pytest.mark.parametrize("seed", range(20))
def test_an_smo_step_takes_the_second_order_pair_as_far_as_it_should(seed):
    K, linear, variables = tiny_problem(9, seed)
    run_smo(K, variables, 1, 0.0, max_steps=2)  # so that the gradients differ, and the choice has no ties
    alpha, gradient, lower, upper, _ = variables
    gradient[:] = linear - K @ alpha + 1e-3 * np.arange(9)
    i = max(np.flatnonzero(alpha < upper), key=lambda i: gradient[i])
    curvature = K[i, i] + K.diagonal() - 2 * K[i]
    partners = np.flatnonzero((alpha > lower) & (gradient < gradient[i]))
    j = max(partners, key=lambda j: (gradient[i] - gradient[j]) ** 2 / curvature[j])
    step, expected = (
        min((gradient[i] - gradient[j]) / curvature[j], upper[i] - alpha[i], alpha[j] - lower[j]),
        alpha.copy(),
    )
    expected[[i, j]] += step, -step
    assert run_smo(K, variables, 1, 0.0, max_steps=1)[0] == 1
    assert_allclose(alpha, expected, atol=1e-12)


@pytest.mark.parametrize("size", [2, 31, 33, 70])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_smo_says_truly_whether_it_reached_its_tolerance(size, dtype):
    K, linear, variables = tiny_problem(size, 0)
    assert run_smo(K, variables, 1, 1e-3, max_steps=0, dtype=dtype) == (0, False)
    assert run_smo(K, variables, 1, 1e-3, dtype=dtype)[1]
    assert violation(K, linear, variables) <= 1.02e-3


def test_newton_needs_few_steps_where_smo_needs_very_many():
    K, linear, start = tiny_problem(40, 0, C=1e6)
    by_smo, by_newton = start.take(np.arange(40)), start.take(np.arange(40))
    steps, _ = run_newton(K, by_newton, 1, 1e-6)
    assert violation(K, linear, by_newton) <= 1e-6
    assert not run_smo(K, by_smo, 1, 1e-6, max_steps=10 * steps)[1]


def test_each_newton_step_is_feasible_and_improves_the_objective():
    K, linear, start = tiny_problem(12, 1, C=50)
    objectives = []
    for max_steps in range(8):
        variables = start.take(np.arange(12))
        assert run_newton(K, variables, 1, 1e-9, max_steps)[0] == max_steps
        assert violation(K, linear, variables) >= 0 and abs(variables.alpha.sum()) < 1e-10  # the oracle checks bounds
        objectives.append(qp_objective(K, linear, variables.alpha))
    assert objectives == sorted(objectives) and objectives[-1] > 0
