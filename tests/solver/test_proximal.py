"""The proximal Newton method inside whole fits, and when it takes over."""

import threading

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from oracle import assert_optimal
from samples import ESTIMATORS, KERNELS, estimator, rows, task
from sklearn.exceptions import ConvergenceWarning

from fastsvm import SVC, SVR
from fastsvm._gram.budget import MemoryBudget
from fastsvm._native.threads import ThreadPool
from fastsvm._solver import controller
from fastsvm._solver.newton.proximal import ProximalNewton
from fastsvm._solver.qp.problem import Status
from fastsvm._solver.state.monitor import Monitor
from fastsvm._solver.state.rounds import Method


@pytest.fixture
def rounds(monkeypatch):
    """The update of each proximal round, which is checked to be feasible."""
    solve, seen = ProximalNewton.solve, []

    def watched(self, active, *rest):
        seen.append(update := solve(self, active, *rest))
        _, _, lower, upper, groups = active.variables.take(update.changed)
        assert (lower <= update.after).all() and (update.after <= upper).all()
        assert abs(np.bincount(groups, update.after - update.before)).sum() <= 1e-12 * abs(update.after).sum()
        return update

    monkeypatch.setattr(ProximalNewton, "solve", watched)
    monkeypatch.setattr(controller, "PROXIMAL_WAIT_NS", 0)  # so that small problems will do
    return seen


@pytest.fixture
def eager(monkeypatch):
    """It takes over at the first chance, however unsuitable the problem is."""
    plan = controller.Controller.plan

    def hasty(self, *arguments):
        self._affordable_ns = np.inf if self._patience[Method.PROXIMAL_NEWTON] <= 4 else self._affordable_ns
        return plan(self, *arguments)

    monkeypatch.setattr(controller, "_FEWEST_FREE", 2)
    monkeypatch.setattr(controller.Controller, "plan", hasty)


def stiff(count=3000):
    X, target = rows(count, 6)
    return X, target + np.random.default_rng(1).standard_normal(count) / 2


@pytest.mark.slow
def test_a_large_c_is_finished_in_a_few_rounds_and_the_same_on_any_threads(rounds):
    X, y = stiff()
    model = SVR(C=300, gamma=0.2, n_jobs=1).fit(X, y)
    assert 0 < len(rounds) < 30 and all(update.solved for update in rounds)
    assert max(update.size for update in rounds) > 1000
    assert_optimal(model, X, y)
    assert_array_equal(SVR(C=300, gamma=0.2, n_jobs=3).fit(X, y).dual_coef_, model.dual_coef_)


def test_a_well_conditioned_problem_is_left_to_smo_although_most_variables_are_free(rounds):
    X, y = stiff(6000)
    model = SVR(C=10, gamma=5).fit(X, y)
    assert np.count_nonzero(abs(model.dual_coef_) < 10) > 4000 and not rounds


@pytest.mark.slow
def test_a_small_cache_size_limits_the_free_variables_that_it_takes_on(eager, rounds, monkeypatch):
    n_free, solve = [], ProximalNewton.solve
    monkeypatch.setattr(ProximalNewton, "solve", lambda *given: n_free.append(given[2].n_free) or solve(*given))
    X, y = stiff()
    most = {}
    for cache_size in ("auto", 1):
        n_free.clear()
        assert_optimal(SVR(C=30, gamma=0.5, cache_size=cache_size).fit(X, y), X, y)
        most[cache_size] = max(n_free)
    assert most[1] <= 1024 < most["auto"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_formulation_and_kernel_reaches_its_optimum_even_if_it_takes_over_at_once(eager, rounds, name, kernel):
    X, y = task(name, 2500)
    weights = np.random.default_rng(0).integers(0, 30, len(X)) / 10
    assert_optimal(estimator(name, **KERNELS[kernel]).fit(X, y, weights), X, y, weights)
    assert rounds or kernel == "linear"  # whose start is often the optimum


@pytest.mark.parametrize("options", [{"epsilon": 0}, {"tol": 1e-9}, {"shrinking": False}, {"C": 1e5}], ids=str)
def test_awkward_problems(eager, rounds, options):
    X, y = stiff(1200)
    X[600:] = X[:600]  # with other targets, so the copies are not merged and the matrix is singular
    X = sp.csr_array(X)
    assert_optimal(SVR(**{"C": 30, "gamma": 0.3} | options).fit(X, y), X, y)
    assert any(update.solved for update in rounds)


@pytest.mark.slow
def test_problems_in_lockstep_take_turns_with_the_memory(eager, rounds, capsys):
    X, y = task("SVC", 6000, 3, n_classes=4)
    first, second = (SVC(C=30, multiclass="ovr", cache_size=0.01, n_jobs=n, verbose=True).fit(X, y) for n in (1, 4))
    assert "lockstep" in capsys.readouterr().err
    assert rounds and first.kkt_violation_.max() <= first.tol
    assert_array_equal(first.dual_coef_, second.dual_coef_)


def test_a_limit_that_is_reached_while_factorising_leaves_a_model(monkeypatch, rounds):
    extend = ProximalNewton._extend

    def late(self, *arguments):
        Monitor.stop(self._monitor, Status.OUT_OF_TIME)
        return extend(self, *arguments)

    monkeypatch.setattr(ProximalNewton, "_extend", late)
    X, y = stiff()
    with pytest.warns(ConvergenceWarning):
        model = SVR(C=300, gamma=0.2, max_iter=10**9).fit(X, y)
    assert rounds and not any(update.solved for update in rounds) and model.score(X, y) > 0.5


def test_borrowing_waits_until_others_have_repaid():
    budget = MemoryBudget(100)
    with ThreadPool(1) as pool:
        first = budget.borrow(80, pool)  # more than half, but it is alone
        waiter = threading.Thread(target=budget.borrow, args=(10, pool))
        waiter.start()
        waiter.join(0.2)
        assert waiter.is_alive()
        del first
        waiter.join(60)
        assert not waiter.is_alive()
