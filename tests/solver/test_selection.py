"""Measuring the KKT conditions, choosing a working set, and planning a round."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import qp_violation
from parts import backend_and_matrix, tiny_problem
from samples import rows

from fastsvm._costs import newton_ns
from fastsvm._native.arrays import FLOAT32, FLOAT64
from fastsvm._native.threads import ThreadPool
from fastsvm._solver.controller import Controller
from fastsvm._solver.qp.kkt import KKT, LAST_VIOLATOR_RANK, check_kkt, rank_variables
from fastsvm._solver.qp.problem import Variables
from fastsvm._solver.smo.selection import shuffle_violators, take_best
from fastsvm._solver.state.active_set import ActiveSet
from fastsvm._solver.state.monitor import Monitor
from fastsvm._solver.state.rounds import Method, Update

SIZE = 60
every_case = pytest.mark.parametrize(("n_groups", "seed"), [(groups, seed) for groups in (1, 2) for seed in range(4)])


def midway(n_groups, seed):
    """A problem with variables at each bound and a few free ones, and its ranks."""
    K, linear, variables = tiny_problem(SIZE, seed, n_groups)
    share = np.random.default_rng(seed).choice([0, 0.5, 1], SIZE, p=[0.6, 0.1, 0.3])
    variables.alpha[:] = share * (variables.lower + variables.upper)
    variables.gradient[:] = linear - K @ variables.alpha
    kkt, ranks, sides = check_kkt(variables, n_groups), np.empty(SIZE, np.int16), np.empty(SIZE, np.int8)
    count = rank_variables(variables, kkt.biases, kkt.violation, ranks, sides)
    return SimpleNamespace(K=K, linear=linear, variables=variables, kkt=kkt, ranks=ranks, sides=sides, count=count)


@every_case
def test_the_violation_the_biases_and_the_maximal_violating_pairs(n_groups, seed):
    case = midway(n_groups, seed)
    (alpha, gradient, lower, upper, groups), kkt = case.variables, case.kkt
    assert kkt.violation == pytest.approx(qp_violation(case.K, case.linear, alpha, lower, upper, groups))
    free = (alpha > lower) & (alpha < upper)
    assert kkt.n_free == free.sum()
    for group in range(n_groups):
        own = groups == group
        rising, falling = (
            np.where(own & (alpha < upper), gradient, -np.inf),
            np.where(own & (alpha > lower), gradient, np.inf),
        )
        assert kkt.extremes[2 * group : 2 * group + 2].tolist() == [rising.argmax(), falling.argmin()]
        bias = gradient[own & free].mean() if (own & free).any() else (rising.max() + falling.min()) / 2
        assert kkt.biases[group] == pytest.approx(bias)


@every_case
def test_ranks_follow_the_slack_and_separate_the_violators(n_groups, seed):
    case = midway(n_groups, seed)
    alpha, gradient, lower, upper, groups = case.variables
    excess = gradient - case.kkt.biases[groups]
    downward = (alpha == upper) | ((alpha > lower) & (excess < 0))
    urgency = np.where(downward, -excess, excess)
    assert_array_equal(case.sides, 2 * groups + downward)
    assert_array_equal(case.ranks <= LAST_VIOLATOR_RANK, urgency >= 0)
    assert case.count == (urgency >= 0).sum() and case.ranks.min() > 0
    assert (np.diff(case.ranks[np.argsort(-urgency)]) >= 0).all()


@every_case
def test_a_working_set_has_the_extremes_the_kept_and_then_the_best_of_each_side(n_groups, seed):
    case, chosen = midway(n_groups, seed), np.empty(20, np.int64)
    kept = np.flatnonzero(case.variables.are_free())[:3]
    count = take_best(case.variables, case.ranks.copy(), case.sides, case.kkt.extremes, kept, seed, chosen)
    required = {*kept, *case.kkt.extremes}
    assert count == len(set(chosen)) == 20 and required <= set(chosen)
    others, left_out = np.setdiff1d(chosen, list(required)), np.setdiff1d(np.arange(SIZE), chosen)
    for side in range(2 * n_groups):
        taken, passed_over = (case.ranks[some[case.sides[some] == side]] for some in (others, left_out))
        assert taken.max(initial=0) <= passed_over.min(initial=1000)
        assert len(taken) >= len(others) // (2 * n_groups) or not len(passed_over)


def test_shuffling_reorders_only_the_violators_and_is_repeatable():
    ranks = midway(1, 0).ranks
    first, again, other = ranks.copy(), ranks.copy(), ranks.copy()
    for copy, seed in ((first, 1), (again, 1), (other, 2)):
        shuffle_violators(copy, seed)
    violates = ranks <= LAST_VIOLATOR_RANK
    assert_array_equal(first, again)
    assert_array_equal(first[~violates], ranks[~violates])
    assert first[violates].min() >= 1 and first[violates].max() <= LAST_VIOLATOR_RANK and (first != other).any()


@pytest.mark.parametrize("width, tried", [(5, True), (400, False)], ids=["cheap", "costly"])
def test_time_spent_on_costly_rows_is_not_taken_for_a_stall(width, tried, monkeypatch):
    monkeypatch.setattr("fastsvm._solver.controller.PROXIMAL_WAIT_NS", np.inf)
    with ThreadPool(1) as pool:
        traits = backend_and_matrix(rows(50, width)[0], "rbf", pool, 1 << 33)[0].traits(FLOAT32)
    active, monitor = SimpleNamespace(size=10_000, is_stored=False, gram=SimpleNamespace(traits=traits)), Monitor(pool)
    controller, kkt = Controller(monitor), KKT(1.0, 3000, np.zeros(1), np.zeros(2, int))
    first = controller.plan(active, kkt, 5000)
    monitor.work_ns = 8 * newton_ns(3750, 3000, 3750 / 4)
    assert first.by_smo and controller.plan(active, kkt, 5000).by_smo != tried
    monitor.work_ns += 1e6
    controller.record(first, SimpleNamespace(solved=False, n_switched=1000), 1.0)
    plan = controller.plan(active, kkt, 5000)
    assert plan.method is Method.STEPWISE_NEWTON and plan.size == 3750


def test_the_proximal_method_takes_over_from_a_stall_and_waits_longer_after_it_fails():
    with ThreadPool(1) as pool:
        traits = backend_and_matrix(rows(50)[0], "rbf", pool, 1 << 33)[0].traits(FLOAT32)
    active = SimpleNamespace(size=10_000, is_stored=False, tolerance=1e-3, gram=SimpleNamespace(traits=traits))
    monitor = Monitor(pool, work_ns=1e11)
    controller = Controller(monitor)

    def rounds_by_smo(violations):
        for count, violation in enumerate(violations):
            plan = controller.plan(active, KKT(violation, 3000, np.zeros(1), np.zeros(2, int)), 100)
            monitor.work_ns += 1e6
            controller.record(plan, SimpleNamespace(solved=plan.by_smo, n_switched=0), 1.0)
            if not plan.by_smo:
                assert plan.method is Method.PROXIMAL_NEWTON
                return count
        return None

    assert rounds_by_smo(0.9 ** np.arange(-200.0, 0)) is None
    first, second = rounds_by_smo([10.0] * 1000), rounds_by_smo([10.0] * 1000)
    assert first > 20 and second == pytest.approx(2 * first, abs=3)


@pytest.mark.parametrize(("n_sets", "step_size"), [(1, 1.0), (2, 0.25)])
def test_working_sets_that_overshoot_together_are_cut_to_the_best_step_size(n_sets, step_size):
    with ThreadPool(1) as pool:
        backend, K = backend_and_matrix(rows(4)[0], "rbf", pool)
        everyone, direction = np.arange(4), np.array([1.0, -1.0, 0.5, -0.5])
        linear = K @ direction  # so that the optimum is `direction` itself
        variables = Variables(np.zeros(4), linear.copy(), np.full(4, -9.0), np.full(4, 9.0), np.zeros(4, np.int8))
        active = ActiveSet(variables, np.zeros(4), backend.usual_gram(everyone, FLOAT64), everyone)
        update = Update(everyone, np.zeros(4), 4 * direction, 4, 2, 0.0, 0.0, True, 0, n_sets)
        applied, improvement, best_step_size = active.apply(update, np.zeros(1))
    alpha = 4 * step_size * direction
    assert best_step_size == pytest.approx(0.25)
    assert variables.alpha == pytest.approx(alpha) and applied.after == pytest.approx(alpha)
    assert variables.gradient == pytest.approx(linear - K @ alpha)
    assert improvement == pytest.approx(linear @ alpha - alpha @ K @ alpha / 2)
