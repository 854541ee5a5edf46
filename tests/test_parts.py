"""The engines' and the solver's parts, on small inputs with small limits."""

import gc
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_optimal, gram
from samples import ESTIMATORS, estimator, rows, task

from fastsvm import SVC
from fastsvm._engines.budget import Budget
from fastsvm._engines.datasets import HostDataset
from fastsvm._engines.evaluator import Evaluator
from fastsvm._engines.formula import KINDS, Formula
from fastsvm._engines.row_directory import RowDirectory
from fastsvm._native.threads import Team
from fastsvm._solver.newton import newton_ns
from fastsvm._solver.pacing import NewtonSwitch


def engine_for(X, kernel, team, budget=1 << 30):
    formula = Formula(KINDS[kernel], 1 / X.shape[1], 0.5 * (kernel in ("poly", "sigmoid")), 3)
    engine, _ = HostDataset(X).engine(formula, np.arange(len(X)), np.zeros(len(X)), False, team, Budget(budget))
    return engine, gram(X, X, kernel, formula.gamma, formula.coef0, formula.degree)


@pytest.fixture
def values_computed(monkeypatch):
    counted, sweep = [], Evaluator._sweep

    def counting(self, targets, columns, *rest, **named):
        counted.append(len(targets.rows) * columns.size)
        sweep(self, targets, columns, *rest, **named)

    monkeypatch.setattr(Evaluator, "_sweep", counting)
    return counted


@pytest.mark.parametrize("precise", [False, True])
@pytest.mark.parametrize("width, density", [(3, 1.0), (150, 1.0), (150, 0.1)])
@pytest.mark.parametrize("kernel", ["poly", "rbf", "sigmoid", "laplacian"])
def test_errors_stay_within_the_stated_noise(kernel, width, density, precise):
    X, _ = rows(401, width, density)
    everyone, weights = np.arange(401), np.random.default_rng(0).standard_normal(401)
    with Team(2) as team:
        engine, K = engine_for(X, kernel, team)
        noise = engine.noise(everyone, precise) * (2 if precise else 1)  # the oracle rounds too
        assert (np.abs(engine.block(everyone, precise)[:, :401] - K) <= np.outer(noise, noise)).all()
        error = engine.product(everyone, everyone, weights, precise) - K @ weights
        assert (np.abs(error) <= noise * np.linalg.norm(noise * weights)).all()


@pytest.mark.parametrize("width", [5, 200], ids=["cheap", "costly"])
def test_a_cache_of_any_size_changes_no_bit(width):
    X, _ = rows(900, width)

    def requests(budget):
        rng, answers = np.random.default_rng(0), []
        with Team(2) as team:
            whole = engine_for(X, "rbf", team, budget)[0].gram(np.arange(900), precise=False)
            for matrix in [whole, whole.subset(np.arange(0, 900, 2))] * 25:
                at, needed = rng.integers(len(matrix.rows), size=(2, 170))
                weights = rng.standard_normal(170)
                answers += [matrix.product(at, weights), matrix.product(at, weights, needed), matrix.block(at)[:, :170]]
        return np.concatenate([answer.ravel() for answer in answers])

    for budget in (2 << 20, 1 << 30):
        assert_array_equal(requests(budget), requests(0))


def test_the_directory_evicts_the_least_recently_used_and_never_a_pinned_row():
    directory, filled = RowDirectory(n_rows=9, capacity=3), []

    def add(row):
        with directory.holding(np.array([row]), lambda missing, slots: filled.extend(missing)) as slots:
            return slots

    for row in (0, 1, 2):
        add(row)
    add(0)
    add(3)
    assert directory.absent(np.arange(4)).tolist() == [1]
    with directory.reading(np.array([0, 2, 3])):
        assert add(4) is None
    assert filled == [0, 1, 2, 3]


def test_the_directory_forgets_rows_whose_fill_fails():
    directory = RowDirectory(n_rows=9, capacity=3)
    with pytest.raises(ZeroDivisionError), directory.holding(np.arange(3), lambda *_: 1 / 0):
        pass
    assert directory.absent(np.arange(3)).tolist() == [0, 1, 2]
    with directory.holding(np.array([5, 4, 5, 3]), lambda *_: None) as slots:
        assert slots.tolist() == [2, 1, 2, 0]


def test_the_budget_is_repaid_when_the_borrower_goes():
    budget, borrower = Budget(100), RowDirectory(1, 1)
    assert budget.lend(borrower, 500, 10, share=0.8) == 80
    assert budget.lend(budget, 50, 50, share=1.0) == 0
    del borrower
    gc.collect()
    assert budget.lend(budget, 50, 50, share=1.0) == 50


def test_a_team_runs_nested_tasks_once_and_passes_on_errors():
    seen = []
    with Team(3) as team:
        team.run(lambda i: team.split(lambda a, b: seen.extend(range(100 * i + a, 100 * i + b)), 100, 1e5), 7)
    assert sorted(seen) == list(range(700))
    with pytest.raises(ZeroDivisionError), Team(3) as team:
        team.run(lambda i: 1 / (i - 5), 50)


def test_a_team_interrupted_while_starting_a_thread_still_waits_for_it(monkeypatch):
    start, started = threading.Thread.start, []

    def interrupted(thread):
        start(thread)
        started.append(thread)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt), Team(2) as team:
        team.run(lambda _: time.sleep(0.05), 2)
    assert [thread.is_alive() for thread in started] == [False]


@pytest.mark.parametrize("width, tried", [(5, True), (400, False)], ids=["cheap", "costly"])
def test_time_spent_on_costly_rows_is_not_taken_for_a_stall(width, tried):
    with Team(1) as team:
        level = SimpleNamespace(
            size=10_000, gram=SimpleNamespace(engine=engine_for(rows(50, width)[0], "rbf", team)[0])
        )
    switch, spent_ns = NewtonSwitch(1 << 33), 4 * newton_ns(3750, 3000)
    assert bool(switch.plan(level, 3000, 1024, spent_ns)[0]) == tried
    switch.after_smo(1.0, solved=False)
    assert switch.plan(level, 3000, 1024, spent_ns)[0] == 3750


def test_classes_share_costly_kernel_rows(values_computed):
    X, y = task("SVC", 3000, 150, n_classes=8)
    SVC(n_jobs=1).fit(X, y)
    shared = sum(values_computed)
    values_computed.clear()
    for label in range(8):
        SVC(n_jobs=1).fit(X, y == label)
    assert shared < sum(values_computed) / 2


def test_the_linear_kernel_builds_no_rows(values_computed):
    X, y = task("SVC", 40_000)
    model = SVC(kernel="linear").fit(X, y)
    assert sum(values_computed) < 0.2 * len(X) * len(model.support_)
    assert_allclose(model.decision_function(X), X @ model.coef_[0] + model.intercept_, atol=1e-9)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_seeding_and_every_depth_of_shrinking(name):
    X, y = task(name, 8200)
    order = np.argsort(y, kind="stable")  # as files often come
    assert_optimal(estimator(name, cache_size=1).fit(X[order], y[order]), X[order], y[order])
