"""The one compiled loop for small problems."""

import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_optimal, gram, qp_violation, quantile_violations, raw_scores
from parts import as_block
from samples import ESTIMATORS, KERNELS, estimator, run, task

import fastsvm
from fastsvm._native.segments import Segments
from fastsvm._native.threads import ThreadPool
from fastsvm._solver.qp import formulations
from fastsvm._solver.qp.models import TrainingRows
from fastsvm._solver.smo import stored
from fastsvm._training import solving

FORMULATIONS = [
    formulations.CClassification(np.geomspace(0.1, 30, 8)),
    formulations.NuClassification(0.4),
    formulations.EpsilonRegression(2.0, np.linspace(0, 0.5, 8)),
    formulations.NuRegression(2.0, 0.5),
    formulations.QuantileRegression(2.0, np.linspace(0.1, 0.9, 8)),
    formulations.OneClass(0.3),
]


@pytest.fixture
def no_outer_loop(monkeypatch):
    monkeypatch.setattr(solving, "solve", lambda *_: pytest.fail("a small problem went to the outer loop"))


def posed(formulation, share):
    """Eight problems on two matrices, each on about this share of the rows."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 3))
    matrices = [gram(X, X, gamma=gamma) for gamma in (0.2, 2.0)]
    own = [np.flatnonzero(rng.random(60) < share) for _ in range(8)]
    rows = np.concatenate(own)
    targets = X[rows, 0] + rng.normal(0, 0.5, len(rows))
    if "Regression" not in type(formulation).__name__:
        targets = np.sign(targets) if formulation.sums_to_zero else np.ones(len(rows))
    weights = rng.uniform(0.5, 2, len(rows))
    data = TrainingRows(Segments(list(map(len, own))), rows, targets, weights, np.ones(len(rows)))
    return data, formulation.to_problem(data), matrices


def solved(data, problem, matrices, n_jobs=1):
    wanted = Segments([5] * 8), np.arange(40)
    batch = stored.Batch(problem, problem.variables_of(data.segments), list(map(as_block, matrices)), [3, 5], wanted)
    with ThreadPool(n_jobs) as pool:
        return stored.solve_stored(batch, 1e-6, pool)


@pytest.mark.parametrize("share", [0.4, 0.9], ids=["on copies", "in place"])
@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("formulation", FORMULATIONS, ids=lambda each: type(each).__name__)
def test_every_problem_of_a_batch_is_optimal_and_scores_its_rows(formulation, is_warm, share):
    data, problem, matrices = posed(formulation, share)
    cold = problem.start.copy()
    if is_warm:
        formulation.warm_start(data, problem, np.random.default_rng(1).standard_normal(len(data.rows)))
    results = solved(data, problem, matrices)
    fields = problem.rows, problem.linear, results.variables.alpha, problem.lower, problem.upper, problem.groups, cold
    for number, own in enumerate(zip(*map(problem.variables_of(data.segments).split, fields), strict=True)):
        (rows, linear, alpha, lower, upper, groups, start), K = own, matrices[number >= 3]
        assert qp_violation(K[np.ix_(rows, rows)], linear, alpha, lower, upper, groups) <= 1.01e-6
        assert (lower <= alpha).all() and (alpha <= upper).all()
        assert_allclose(np.bincount(groups, alpha), np.bincount(groups, start), atol=1e-10)
        some = slice(5 * number, 5 * number + 5)
        assert_allclose(results.sums[some], K[some, rows] @ alpha, atol=1e-10)


def test_pauses_for_ctrl_c_and_threads_change_no_bit(monkeypatch):
    expected = solved(*posed(FORMULATIONS[1], 0.4))
    monkeypatch.setattr(stored, "_VALUES_PER_CALL", 1)
    monkeypatch.setattr(stored, "smo_ns", lambda steps, *_: 100.0 if steps == 1 else 1e9)
    calls, solve_each = [], stored._solve_each
    monkeypatch.setattr(stored, "_solve_each", lambda *given: calls.append(1) or solve_each(*given))
    results = solved(*posed(FORMULATIONS[1], 0.4), n_jobs=3)
    assert len(calls) > 16
    assert_array_equal(results.variables.alpha, expected.variables.alpha)
    assert_array_equal(results.sums, expected.sums)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_small_fit_needs_no_outer_loop(name, kernel, no_outer_loop):
    X, y = task(name, 150, n_classes=3 if name == "SVC" else 2)
    weights = np.arange(150) % 4 / 2
    assert_optimal(estimator(name, **KERNELS[kernel]).fit(X, y, weights), X, y, weights)


def test_nor_do_many_outputs_probabilities_or_a_hard_margin(no_outer_loop):
    X, y = task("SVR", 150)
    quantiles = fastsvm.QuantileSVR(quantile=[0.2, 0.9]).fit(X, y)
    assert max(quantile_violations(quantiles, X, y, np.ones(150))) <= 1e-3
    both = fastsvm.SVR(C=[1, 10], epsilon=[0.3, 0.1], tol=1e-8).fit(X, np.c_[y, -y]).predict(X)
    assert_allclose(both[:, 1], sklearn.svm.SVR(C=10, tol=1e-8).fit(X, -y).predict(X), atol=1e-4)
    assert_optimal(fastsvm.SVC(C=np.inf).fit(X, X[:, 0] > 0), X, X[:, 0] > 0)
    assert fastsvm.SVC(probability=True).fit(X, y > 0).predict_proba(X)[y > 1, 1].min() > 0.5


def test_a_hard_problem_goes_on_in_the_outer_loop_from_where_it_was(monkeypatch):
    starts, solve = [], solving.solve
    monkeypatch.setattr(solving, "solve", lambda qp, *rest: starts.append(qp.start.copy()) or solve(qp, *rest))
    X, y = task("SVC", 200)
    X = X * [1, 10, 100, 1e3, 1e4]
    assert_optimal(fastsvm.SVC(kernel="linear").fit(X, y), X, y)
    assert len(starts) == 1 and starts[0].any()


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_small_model_scores_a_row_alike_in_any_company(kernel):
    X, y = task("SVC", 200, n_classes=5)
    model, new = fastsvm.SVC(kernel=kernel).fit(X + 1e4, y), task("SVC", 3000, seed=1)[0] + 1e4
    scores = raw_scores(model, new)
    theirs = sklearn.svm.SVC(kernel=kernel, decision_function_shape="ovo").fit(X, y).decision_function(new - 1e4)
    assert_allclose(scores, theirs, atol=0.02)
    assert_array_equal(raw_scores(model, new[777:778]), scores[777:778])


@pytest.mark.slow
def test_a_first_small_fit_compiles_only_the_loop_and_the_small_tile():
    compiled = run("""
        import fastsvm
        from fastsvm._native import jit
        from samples import task
        X, y = task("SVC", 450, n_classes=3)
        fastsvm.SVC().fit(X, y).predict(X)
        print(*{each.py_func.__code__.co_name for each in jit.dispatchers})
    """)
    assert sorted(compiled) == ["_apply", "_moments", "_solve_each", "_sum_rows", "_tile"]
