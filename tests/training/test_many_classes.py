"""Many small classes: pairs that are solved in bundles, and one-vs-rest on one whole matrix."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_optimal
from samples import KERNELS, estimator
from sklearn.exceptions import ConvergenceWarning

from fastsvm import SVC
from fastsvm._model import pairs
from fastsvm._model.tile_predictor import TilePredictor
from fastsvm._training import solving


def identities(n_classes, each, width=12, spread=1.0):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.arange(n_classes).repeat(each))
    return 3 + rng.standard_normal((n_classes, width))[y] + spread * rng.standard_normal((len(y), width)), y


@pytest.fixture
def solved_alone(monkeypatch):
    """A list that gains an entry for each problem that goes to the outer loop."""
    problems, solve = [], solving.solve
    monkeypatch.setattr(solving, "solve", lambda *given: problems.append(given[0]) or solve(*given))
    return problems


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kernel"), [*(("SVC", k) for k in KERNELS), ("NuSVC", "rbf"), ("NuSVC", "linear")])
def test_bundles_of_pairs_reach_the_optimum(name, kernel, solved_alone):
    X, y = identities(48, 6)
    X, y = np.vstack([X, X[:20]]), np.r_[y, y[:20]]
    weights, options = 1 + np.arange(len(y)) % 3 / 4, {"nu": 0.3} if name == "NuSVC" else {}
    model = estimator(name, multiclass="ovo", **KERNELS[kernel], **options).fit(X, y, weights)
    assert len(solved_alone) < len(model.intercept_) / 10
    assert_optimal(model, X, y, weights)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_many_pairs_give_the_scores_and_votes_of_libsvm(kernel, form):
    X, y = identities(50, 5)
    options = {"kernel": kernel, "gamma": 0.05, "tol": 1e-7, "decision_function_shape": "ovo"}
    ours, theirs = SVC(**options).fit(form(X), y), sklearn.svm.SVC(**options).fit(X, y)
    scores = ours.decision_function(form(X))
    assert_allclose(scores, theirs.decision_function(X), atol=1e-4)
    assert_array_equal(ours.predict(form(X)), theirs.predict(X))
    assert_array_equal(ours.decision_function(form(X[7:8])), scores[7:8])


@pytest.mark.parametrize("options", [{}, {"break_ties": True}, {"precision": "float64"}, {"kernel": "poly"}], ids=str)
@pytest.mark.parametrize("form", ["floats", "sparse", "pixels"])
def test_only_rows_with_no_unbeaten_class_need_every_pair(form, options, monkeypatch):
    X, y = identities(50, 14, width=100 if form == "pixels" else 4, spread=3.0)
    X = {"floats": X, "sparse": sp.csr_array(X), "pixels": np.rint(8 * X)}[form]
    model = SVC(multiclass="ovo", **options).fit(X, np.char.add("class ", y.astype(str)))
    new = (sp.vstack if form == "sparse" else np.vstack)([X, 0.9 * X[:30], 3 * X[:30]])
    scores = model.set_params(decision_function_shape="ovo").decision_function(new)
    expected = model._classes().predict(scores, False, model.break_ties)
    scored, sums = [], TilePredictor.sums
    monkeypatch.setattr(TilePredictor, "sums", lambda self, X, pool: scored.append(X.shape[0]) or sums(self, X, pool))
    assert_array_equal(model.set_params(decision_function_shape="ovr").predict(new), expected)
    assert (pairs.votes(scores, 50).max(axis=1) < 49).sum() <= sum(scored) < len(expected) / 2
    assert sum(scored) or form == "pixels"


def test_large_and_hard_pairs_are_left_for_the_outer_loop(solved_alone):
    X, y = identities(20, 20, width=3, spread=3.0)
    X, y = np.vstack([X * [1, 30, 1000], 50 * identities(1, 300, width=3)[0]]), np.r_[y, np.full(300, 20)]
    model = SVC(kernel="linear", C=10, multiclass="ovo").fit(X, y)
    assert len(solved_alone) > 20
    assert_optimal(model, X, y)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), [("SVC", {"C": 10}), ("SVC", {"C": 1e4}), ("NuSVC", {"nu": 0.02})])
def test_one_vs_rest_computes_the_whole_matrix_once(name, options, values_computed):
    X, y = identities(30, 80, width=40)
    weights = np.arange(len(y)) % 20 / 10
    options = options | {"multiclass": "ovr"}
    one = estimator(name, n_jobs=1, **options).fit(X, y, weights)
    assert sum(values_computed) < 2 * len(y) ** 2
    assert_array_equal(one.dual_coef_, estimator(name, n_jobs=4, **options).fit(X, y, weights).dual_coef_)
    assert_optimal(one, X, y, weights)


@pytest.mark.parametrize("C", [1, 1e4])
def test_a_limit_on_steps_keeps_the_progress_of_every_class(C):
    X, y = identities(10, 260, width=60, spread=3.0)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = SVC(C=C, multiclass="ovr", max_iter=300).fit(X, y)
    assert (np.count_nonzero(model.dual_coef_, axis=1) > 100).all()
    assert model.score(X, y) > 0.5
