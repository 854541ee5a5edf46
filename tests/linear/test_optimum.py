"""Every loss, penalty and solver reaches the minimum, and its duality gap is a true bound."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from linear_oracle import LOSSES, minima, objectives
from numpy.testing import assert_allclose
from oracle import assert_optimal
from samples import estimator, task
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning

from fastsvm import SVC, SVR, LinearSVC, LinearSVR
from fastsvm._linear import lasso, ridge, solve
from fastsvm._linear.design import HostDesign
from fastsvm._native.threads import ThreadPool

INTERCEPTS = {"penalised": {}, "scaled": {"intercept_scaling": 7}, "free": {"intercept_scaling": np.inf}}
INTERCEPTS["none"] = {"fit_intercept": False}


def assert_certified(model, X, y, least, weights=None):
    reached = objectives(model, X, y, weights)
    assert model.fit_status_ == 0 and (model.duality_gap_ <= model.tol * reached).all()
    assert_allclose(model.dual_objective_ + model.duality_gap_, reached, rtol=1e-7)
    assert (model.dual_objective_ <= least * (1 + 1e-10)).all()


@pytest.fixture(params=["chosen", "dual descent", "conjugate gradients", "by rows"])
def method(request, monkeypatch):
    """Forces the paths that otherwise only wide data takes, and solves no further than `tol`."""
    if request.param != "chosen":
        monkeypatch.setattr(solve, "POLISHED_PASS_NS", 0)
        monkeypatch.setattr(solve, "newton_fit_ns", lambda *_: np.inf if request.param == "dual descent" else 0)
    if request.param == "conjugate gradients":
        monkeypatch.setattr(ridge, "LARGEST_FACTORISED", 0)
        monkeypatch.setattr(lasso.LassoSteps, "_prefers_columns", lambda *_: True)
    if request.param == "by rows":
        monkeypatch.setattr(ridge.RidgeSteps, "_choose", lambda *_: ridge.Method.BY_ROWS)
        monkeypatch.setattr(lasso, "_FEW_COLUMNS", 2)


@pytest.mark.slow
@pytest.mark.parametrize("intercept", INTERCEPTS)
@pytest.mark.parametrize("loss", LOSSES)
def test_against_an_independent_solution(loss, intercept, method):
    name, options = LOSSES[loss]
    X, y = task(name, 50, 6, density=0.6)
    X, weights = X + (X != 0), np.random.default_rng(1).integers(0, 4, len(y)) / 2
    model = estimator(name, C=0.7, **options, **INTERCEPTS[intercept])
    least = minima(model.fit(X, y, weights), X, y, weights)
    for rows in (X, sp.csr_array(X)):
        assert_certified(model.fit(rows, y, weights), X, y, least, weights)
        assert_allclose(objectives(model, X, y, weights), least, rtol=model.tol)


@pytest.mark.parametrize("loss", ["squared hinge", "hinge", "l1"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_weights_are_scikit_learns(loss, n_classes):
    X, y = task("SVC", 200, 5, n_classes)
    options = {"class_weight": {0: 3.0, 1: 0.5}, "intercept_scaling": 2.0, "C": 0.3, **LOSSES[loss][1]}
    weights = np.linspace(0.5, 2, len(y))
    theirs = svm.LinearSVC(tol=1e-9, max_iter=10**6, random_state=0, **options).fit(X, y, weights)
    ours = LinearSVC(**options).fit(X, y, weights)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("loss", ["absolute", "tube", "squared tube"])
def test_the_regression_weights_are_scikit_learns(loss):
    X, y = task("SVR", 200)
    theirs = svm.LinearSVR(tol=1e-10, max_iter=10**6, random_state=0, **LOSSES[loss][1]).fit(X, y)
    ours = LinearSVR(**LOSSES[loss][1]).fit(X, y)
    assert ours.coef_.shape == theirs.coef_.shape
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)


def test_a_free_intercept_gives_the_model_of_the_linear_kernel():
    X, y = task("SVC", 300)
    free = LinearSVC(loss="hinge", intercept_scaling=np.inf).fit(X + 50, y)
    exact = SVC(kernel="linear", tol=1e-8).fit(X + 50, y)
    assert_allclose(free.decision_function(X + 50), exact.decision_function(X + 50), atol=1e-5)
    X, y = task("SVR", 301)
    free = LinearSVR(epsilon=0.1, intercept_scaling=np.inf).fit(X, y + 1000)
    assert_allclose(free.predict(X), SVR(kernel="linear", tol=1e-8).fit(X, y + 1000).predict(X), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("intercept", ["penalised", "free"])
@pytest.mark.parametrize("shape", [(20_000, 8), (150, 400)], ids=["tall", "wide"])
@pytest.mark.parametrize("loss", LOSSES)
def test_unscaled_features_converge(loss, shape, intercept):
    name, options = LOSSES[loss]
    X, y = task(name, *shape)
    X = (X + 3) * np.logspace(-2, 4, shape[1])[np.random.default_rng(0).permutation(shape[1])]
    model = estimator(name, **options, **INTERCEPTS[intercept]).fit(X, y)
    closer = estimator(name, tol=1e-5, **options, **INTERCEPTS[intercept]).fit(X, y)
    assert_certified(model, X, y, objectives(closer, X, y))


def random_plane(count, width):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(count, width))
    return X, X @ rng.normal(size=width) / width**0.5 + 0.4 * rng.normal(size=count) > 0


@pytest.fixture
def few_factorisations(monkeypatch):
    """Fails a fit that goes on solving with signs that do not settle, which takes hundreds of solves in each step."""
    exact = lasso._solve_with_signs
    numbers = itertools.count()

    def limited(*arguments):
        assert next(numbers) < 500
        return exact(*arguments)

    monkeypatch.setattr(lasso, "_solve_with_signs", limited)


def assert_lasso_is_optimal(model, X, y):
    """The KKT conditions: the loss's gradient is -sign(w) where w is not zero, and at most 1 in size elsewhere."""
    signs = np.where(y, 1.0, -1.0)
    slopes = -2 * model.C * signs * np.maximum(1 - signs * model.decision_function(X), 0)
    gradient = X.T @ slopes
    w = model.coef_[0]
    assert model.fit_status_ == 0 and np.abs(gradient).max() <= 1 + 1e-3
    assert_allclose(gradient[w != 0], -np.sign(w[w != 0]), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("intercept", ["none", "penalised", "free"])
@pytest.mark.parametrize("shape", [(480, 300), (100, 1000)], ids=["tall", "wide"])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_the_lasso_ends_on_features_that_are_not_centred(layout, shape, intercept, few_factorisations):
    X, y = random_plane(*shape)
    model = LinearSVC(penalty="l1", max_iter=60, **INTERCEPTS[intercept]).fit(layout(X + 100), y)
    assert_lasso_is_optimal(model, X + 100, y)


@pytest.mark.slow
@pytest.mark.parametrize("features", ["hard margin", "scaled", "correlated", "repeated"])
def test_the_lasso_ends_on_other_ill_conditioned_features(features, few_factorisations):
    X, y = random_plane(480, 300)
    X = {
        "hard margin": 30 * X + 3000,
        "scaled": (X + 100) * np.logspace(-2, 1, 300),
        "correlated": X + 100 * np.cos(np.outer(np.arange(480), np.arange(300) % 5)),
        "repeated": np.c_[X, X[:, :50], np.zeros(480), np.ones(480)] + 100,
    }[features]
    assert_lasso_is_optimal(LinearSVC(penalty="l1", fit_intercept=False, max_iter=250).fit(X, y), X, y)


def test_the_lasso_ends_on_more_uncentred_columns_than_the_usual_hessian_has(monkeypatch):
    monkeypatch.setattr(lasso, "_LARGEST_HESSIAN", 100)
    X, y = random_plane(300, 3000)
    assert_lasso_is_optimal(LinearSVC(penalty="l1", max_iter=60).fit(X + 100, y), X + 100, y)


@pytest.mark.parametrize("loss", LOSSES)
def test_many_classes_of_wide_sparse_rows(loss):
    name, options = LOSSES[loss]
    X = sp.random(1500, 20_000, 0.002, "csr", random_state=np.random.default_rng(0))
    y = np.arange(1500) % 11 if name == "LinearSVC" else X @ np.cos(np.arange(20_000))
    model = estimator(name, **options).fit(X, y)
    theirs = getattr(svm, name)(tol=1e-6, max_iter=10**5, random_state=0, **options).fit(X, y)
    theirs.class_weight_ = getattr(model, "class_weight_", None)
    assert_certified(model, X, y, objectives(theirs, X, y))


@pytest.mark.parametrize("limit, status", [({"max_iter": 1}, 1), ({"max_time": 1e-9}, 2), ({"tol": 1e-30}, 3)])
def test_a_fit_that_stops_short_says_why_and_by_how_much(limit, status):
    X, y = task("SVC", 90)
    with pytest.warns(ConvergenceWarning, match=f"duality gap.*{next(iter(limit))}") as caught:
        model = LinearSVC(loss="hinge", intercept_scaling=np.inf, **limit).fit(X, y)
    assert model.fit_status_ == status and model.score(X, y) > 0.6 and caught[0].filename == __file__
    assert model.dual_objective_ <= minima(model, X, y) * (1 + 1e-10)


@pytest.mark.parametrize("layout", [np.asarray, np.float32, sp.csr_array])
@pytest.mark.parametrize("width", [1, 7, 70])
def test_products_against_numpy(width, layout):
    rng = np.random.default_rng(width)
    X = (rng.standard_normal((5000, width)) * (rng.random((5000, width)) < 0.5)).astype(np.float32).astype(float)
    rows, columns = np.flatnonzero(rng.random(5000) < 0.7), np.arange(0, width, 2, dtype=np.int64)
    Z, W = np.column_stack([X, np.ones(5000)])[rows], rng.standard_normal((19, width + 1))
    factors = rng.standard_normal((2, len(rows))).clip(min=0)
    with ThreadPool(3) as pool:
        design = HostDesign(layout(X), pool).subset(rows)
        assert_allclose(design.scores(W), W @ Z.T, atol=1e-12)
        assert_allclose(design.sums(factors), factors @ Z, atol=1e-10)
        assert_allclose(design.sums(factors, of_squares=True), factors @ Z**2)
        assert_allclose(design.squared_norms, (Z[:, :-1] ** 2).sum(axis=1))
        for chosen in (columns, np.arange(width, dtype=np.int64)):
            part, found = Z[:, [*chosen, -1]], design.outer_products(factors[0], chosen)
            hessian = part.T * factors[0] @ part
            assert_allclose(np.triu(found[: len(hessian), : len(hessian)]), np.triu(hessian), atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("density", [1.0, 0.1])
@pytest.mark.parametrize("name, options", [("SVC", {"multiclass": "ovr"}), ("SVC", {"multiclass": "ovo"}), ("SVR", {})])
def test_the_linear_kernel_starts_from_these_solvers_and_stays_exact(name, options, density, monkeypatch):
    X, y = task(name, 6000, 30, n_classes=3, density=density)
    X[:, 1], y = X[:, 1] ** 2, y + 100
    X[1000:1200], y[1000:1200] = X[:200], y[:200]
    model = estimator(name, kernel="linear", **options).fit(X, y)
    assert_optimal(model, X, y)
    monkeypatch.setattr("fastsvm._training.schedule._for_linear_solver", lambda *_: np.zeros(0, int))
    by_smo = estimator(name, kernel="linear", **options).fit(X, y)
    allowed = np.maximum(model.duality_gap_, by_smo.duality_gap_) + 1e-9 * by_smo.dual_objective_
    assert (np.abs(model.dual_objective_ - by_smo.dual_objective_) <= allowed).all()
    assert np.median(model.n_iter_) < np.median(by_smo.n_iter_) / 3
