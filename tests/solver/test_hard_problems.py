"""Inputs on which float32, or plain SMO, gives a wrong model or none."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_optimal, gram, violations
from samples import ESTIMATORS, classes, estimator, rows, task
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning

from fastsvm import SVC, SVR, LocalSVR, NuSVC, NuSVR, OneClassSVM
from fastsvm._solver.state.monitor import Monitor
from fastsvm._solver.stopping import StoppingRule

UNSCALED = [1, 10, 100, 1e3, 5e4]
sizes = pytest.mark.parametrize("count", [200, 2500])  # one float64 block; float32 tiles and shrinking


def noisy(count):
    X, target = rows(count)
    return X, classes(target) ^ (np.random.default_rng(1).random(count) < 0.15)


@pytest.mark.slow
@sizes
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("share", [1.0, 0.5, 0.1], ids=["timestamp", "two far clusters", "timestamp or zero"])
def test_large_offsets(name, share, layout, count):
    X, y = task(name, count)
    X[:, 4] = (X[:, 4] + 1.7e9) * (np.random.default_rng(0).random(count) < share)
    assert_optimal(estimator(name, gamma=0.2).fit(layout(X), y), layout(X), y)


@pytest.mark.slow
@sizes
@pytest.mark.parametrize(
    "options",
    [
        {"gamma": 1e-5, "C": 1e5},
        {"gamma": 1e6},
        {"gamma": 0.2, "C": 100, "tol": 1e-8},
        {"gamma": 0.2, "C": 1e-8},
        {"kernel": "linear", "C": 1e5},
        {"kernel": "poly", "gamma": 1.0, "coef0": 1.0, "C": 1e3},
        {"kernel": "sigmoid", "gamma": 1.0, "C": 100},
        {"precision": "float64"},
    ],
    ids=str,
)
def test_extreme_parameters(options, count):
    X, y = noisy(count)
    assert_optimal(SVC(**options).fit(X, y), X, y)


@sizes
@pytest.mark.parametrize("model", [SVC, SVR, NuSVR])
def test_unscaled_linear(model, count):
    X, y = task(model.__name__, count)
    fitted = model(kernel="linear").fit(X * UNSCALED, y)
    assert fitted.fit_status_ == 0 and violations(fitted, X * UNSCALED, y).max() <= 2e-3


def test_raw_breast_cancer(either_way):
    X, y = load_breast_cancer(return_X_y=True)
    model = SVC(kernel="linear").fit(X, y)
    assert violations(model, X, y).max() <= 1e-3
    assert model.n_iter_[0] < 100_000  # SMO alone takes millions


@sizes
def test_an_offset_moves_only_a_linear_intercept(count):
    X, y = task("SVC", count)
    near, far = (SVC(kernel="linear", tol=1e-5).fit(X + offset, y) for offset in (0, 1e6))
    assert_allclose(far.decision_function(X + 1e6), near.decision_function(X), atol=1e-3)


@sizes
def test_linear_one_class_is_not_centred(count):
    X = rows(count)[0] + 3
    assert_optimal(OneClassSVM(kernel="linear").fit(X), X)


@sizes
@pytest.mark.parametrize("scale, shift", [(1e-8, 0), (1e8, 0), (1, 1.7e9)])
def test_regression_follows_the_scale_of_its_targets(scale, shift, count):
    X, y = rows(count)
    plain = SVR(gamma=0.2).fit(X, y).predict(X)
    moved = SVR(gamma=0.2, C=scale, epsilon=0.1 * scale).fit(X, y * scale + shift).predict(X)
    assert_allclose((moved - shift) / scale, plain, atol=0.01)


@sizes
def test_small_nu(count):
    X, y = task("SVC", count)
    clear = np.abs(rows(count)[1]) > 0.8
    assert_optimal(NuSVC(nu=0.005).fit(X[clear], y[clear]), X[clear], y[clear])
    assert (OneClassSVM(nu=1e-6).fit(X).predict(X) == 1).all()


@sizes
def test_hard_margin(count):
    X, _ = rows(count)
    X = X[np.abs(X[:, 0] + X[:, 1]) > 0.01]
    y = np.sign(X[:, 0] + X[:, 1])
    model = SVC(kernel="linear", C=np.inf).fit(X, y)
    assert_optimal(model, X, y)
    assert (y * model.decision_function(X)).min() >= 1 - 1e-3


def test_a_hard_tube_reports_a_gap_on_the_scale_of_its_objective():
    X, _ = rows(200)
    model = SVR(C=np.inf).fit(X, np.sin(X[:, 0]))
    assert 0 <= model.duality_gap_[0] < 1e-2 * model.dual_objective_[0]


@sizes
@pytest.mark.parametrize(
    "model, status, remedy",
    [
        (SVC(kernel="linear", C=np.inf), 4, "finite C"),
        (SVR(kernel="linear", C=np.inf), 4, "finite C"),
        (NuSVC(kernel="linear", nu=0.1), 5, "Raise nu"),
        (SVC(tol=1e-16), 3, "raise tol"),
        (SVC(kernel="poly", degree=30, gamma=4.0, coef0=1.0, max_iter=20_000), None, "Scal"),
    ],
    ids=["hard margin", "hard tube", "collapsed margin", "tol below rounding", "degree 30"],
)
def test_what_cannot_be_solved_ends_with_a_warning(model, status, remedy, count):
    X, y = noisy(count)
    with pytest.warns(ConvergenceWarning, match=f"KKT violation of .*{remedy}") as caught:
        model.fit(X, y)
    assert caught[0].filename == __file__
    assert model.fit_status_ == status or (status is None and model.fit_status_)
    assert np.isfinite(model.intercept_).all() and np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize("seed", [0, 3])
def test_a_cell_gives_up_when_its_gradients_are_one_float_apart(seed, monkeypatch):
    """A cell's correction has a tiny alpha, so its products are far more accurate than its gradients can be held."""
    record = Monitor.record

    def limited(monitor, update):
        assert len(monitor.trace) < 100  # rounds
        record(monitor, update)

    monkeypatch.setattr(Monitor, "record", limited)
    rng = np.random.default_rng(seed)
    X = np.c_[rng.uniform(0, 4, (6000, 2)), rng.normal(0, 0.1, (6000, 6))]
    with pytest.warns(ConvergenceWarning, match="raise tol"):
        model = LocalSVR(cell_size=500, random_state=0, tol=1e-16).fit(X, X[:, 0] * X[:, 1])
    assert model.fit_status_ == 3 and model.score(X, X[:, 0] * X[:, 1]) > 0.99


def test_a_missing_hard_margin_leaves_a_soft_one():
    X, y = noisy(300)
    with pytest.warns(ConvergenceWarning):
        hard = SVC(kernel="linear", C=np.inf).fit(X, y)
    assert (hard.predict(X) == SVC(kernel="linear", C=1e3).fit(X, y).predict(X)).mean() > 0.9


def test_one_row_in_both_classes_has_no_hard_margin():
    X, y = task("SVC", 50)
    with pytest.warns(ConvergenceWarning, match="overlap"):
        SVC(C=np.inf).fit(np.r_[X, X[:1]], np.r_[y, 1 - y[0]])


@pytest.mark.slow
@pytest.mark.parametrize("name", ESTIMATORS)
def test_max_time_leaves_an_honest_model_to_carry_on_from(name):
    X, y = task(name, 3000)
    model = estimator(name, max_time=1e-9, warm_start=True)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.fit(X, y)
    assert model.fit_status_ == 2 and len(model.support_)
    if name in ("SVC", "OneClassSVM"):
        assert_allclose(model.kkt_violation_, violations(model, X, y), rtol=0.01)
    assert_optimal(model.set_params(max_time=None).fit(X, y), X, y)


def test_given_kernels_are_checked():
    X, y = task("SVC", 60)
    K = gram(X, X, gamma=0.2)
    with pytest.raises(ValueError, match="symmetric"):
        SVC(kernel="precomputed").fit(K / K.sum(axis=1, keepdims=True), y)
    with pytest.warns(UserWarning, match="distances"):
        SVC(kernel="precomputed").fit(cdist(X, X), y)


def test_overflow_is_refused_in_fit_and_predict(either_way):
    X, y = task("SVC", 60)
    with pytest.raises(ValueError, match="overflow"):
        SVC(kernel="poly", degree=400, gamma=1.0, coef0=1.0).fit(2 * X, y)
    with pytest.raises(ValueError, match="overflow"):
        SVC(kernel="poly").fit(X, y).predict(X * 1e120)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian", "linear"])
def test_a_score_does_not_depend_on_the_other_rows(kernel, either_way):
    X, y = task("SVC", 600, 30, density=0.1)
    model = SVC(kernel=kernel, C=0.1).fit(np.round(X), y)
    mixed = np.r_[np.round(X[:20]), X[:20], X[:20] * 1e30]
    assert_array_equal([model.decision_function(row[None])[0] for row in mixed], model.decision_function(mixed))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_billion_sparse_columns(kernel):
    X, y = task("SVC", 300, 8, density=0.2)
    A = sp.csr_array(X)
    wide = sp.csr_array((A.data, A.indices.astype(np.int64) * 10**9, A.indptr), (300, 8 * 10**9))
    scores = (SVC(kernel=kernel, gamma=0.2, tol=1e-6).fit(data, y).decision_function(data) for data in (wide, X))
    assert_allclose(*scores, atol=1e-4)


def worst_share_of_the_error_bound(model, X, y, monkeypatch):
    """Among some gradients, just before the fit first corrects any."""
    correct, shares = StoppingRule._correct_gradient, []

    def checked(rule, *arguments):
        if not shares:
            outermost, some = rule._outermost, np.arange(0, rule._outermost.size, 10)
            used = X[outermost.gram.indices[outermost.rows]]
            exact = rule._problem.linear[some] - gram(used[some], used, gamma=model.gamma) @ outermost.variables.alpha
            shares.extend(np.abs(outermost.variables.gradient[some] - exact) / rule._rounding.error_bounds[some])
        return correct(rule, *arguments)

    monkeypatch.setattr(StoppingRule, "_correct_gradient", checked)
    model.fit(X, y)
    return max(shares)


@pytest.mark.parametrize(("width", "gamma"), [(2, 0.05), (8, 0.1), (30, 0.01)])
def test_the_error_bound_covers_large_sums_of_one_sign(width, gamma, monkeypatch):
    X = np.random.default_rng(0).standard_normal((6000, width)) + 3
    assert 0.01 < worst_share_of_the_error_bound(OneClassSVM(gamma=gamma, nu=0.95), X, None, monkeypatch) <= 1


@pytest.mark.parametrize("count", [1000, 4000])
@pytest.mark.parametrize("name", ["SVC", "SVR", "NuSVR"])
def test_the_error_bound_covers_rows_sorted_by_target(name, count, monkeypatch):
    X, y = task(name, count)
    model = estimator(name, gamma=0.005)
    assert 0.01 < worst_share_of_the_error_bound(model, X[y.argsort()], np.sort(y), monkeypatch) <= 1


@pytest.mark.parametrize(("mode", "C"), [("ovr", 20), ("ovo", 100)])
def test_scores_stay_accurate_though_many_classes_group_the_vectors(mode, C):
    X, y = task("SVC", 2000, n_classes=12)
    model = SVC(C=C, gamma=0.01, multiclass=mode).fit(X, y)
    assert_optimal(model, X, y)
    if mode == "ovr":  # where mixing them costs nothing, and so spares float64
        assert model._predictor().usual == "float32"
