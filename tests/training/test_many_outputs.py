"""A y with many columns, against fitting each column alone."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from samples import estimator, rows
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV

import fastsvm
from fastsvm import SVC, SVR
from fastsvm._costs import GramCosts

both = pytest.mark.parametrize("name", ["SVC", "SVR"])


def outputs(name, count, columns=4, width=5):
    X, target = rows(count, width)
    Y = np.column_stack([target, *(X[:, k] * X[:, k + 1] + X[:, k] - k / 2 for k in range(columns - 1))])
    X[-20:], Y[-10:] = X[:20], Y[10:20]  # copies of rows, of which half have the same targets
    return X, (Y > 0).astype(int) if name == "SVC" else Y


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def assert_as_each_alone(name, X, Y, weights=None, atol=1e-2, **options):
    model = estimator(name, **options).fit(X, Y, weights)
    alone = [estimator(name, **options).fit(X, column, weights) for column in Y.T]
    assert_allclose(scores(model, X), np.column_stack([scores(each, X) for each in alone]), atol=atol)
    assert_allclose(model.dual_objective_, [each.dual_objective_[0] for each in alone], rtol=1e-4)
    assert model.predict(X).shape == Y.shape and model.kkt_violation_.max() <= model.tol
    assert model.dual_coef_.shape == (Y.shape[1], len(set(model.support_))) and model.n_iter_.shape == Y.shape[1:]
    return model


@both
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("count", "columns", "kernel"), [(150, 2, "rbf"), (2300, 4, "rbf"), (2300, 3, "linear")])
def test_each_column_gets_its_own_optimum(name, layout, count, columns, kernel):
    X, Y = outputs(name, count, columns)
    options = {"class_weight": "balanced"} if name == "SVC" else {}
    assert_as_each_alone(name, layout(X), Y, np.arange(count) % 3, kernel=kernel, **options)


@both
@pytest.mark.parametrize("whole", [False, True], ids=["lockstep", "whole"])
def test_every_way_of_sharing_kernel_values(name, whole, monkeypatch):
    monkeypatch.setattr(GramCosts, "prefers_whole", lambda self, rows, problems: whole and problems > 2)
    assert_as_each_alone(name, *outputs(name, 2200))


@pytest.mark.parametrize("dtypes", ["Int64", "boolean", {0: bool, 1: int}], ids=str)
def test_a_frame_of_nullable_or_mixed_columns(dtypes):
    X, Y = outputs("SVC", 100)
    assert_array_equal(SVC().fit(X, pd.DataFrame(Y).astype(dtypes)).predict(X), SVC().fit(X, Y).predict(X))


def test_class_weights_do_not_name_columns():
    with pytest.raises(ValueError, match="only keys"):
        SVC(class_weight={0: 1, 1: 1, 2: 50}).fit(*outputs("SVC", 60))


def test_class_weights_go_to_each_column_and_keep_coefficients_within_their_bounds():
    X, Y = outputs("SVC", 400)
    model = assert_as_each_alone("SVC", X, Y, class_weight={0: 0.5, 1: 3})
    assert (model.dual_coef_.min(), model.dual_coef_.max()) == pytest.approx((-0.5, 3))
    assert model.class_weight_.tolist() == [[0.5, 3]] * 4 and model.classes_.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("form", [sp.csr_array, pd.DataFrame, np.ndarray.tolist, lambda Y: Y > 0, np.float32])
def test_indicators_come_in_any_container(form):
    X, Y = outputs("SVC", 100)
    assert_array_equal(SVC().fit(X, form(Y)).predict(X), SVC().fit(X, Y).predict(X), strict=True)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_probabilities_are_as_good_as_each_columns_own(class_weight):
    (X, Y), options = outputs("SVC", 1200), {"probability": True, "random_state": 0, "class_weight": class_weight}
    model = SVC(**options).fit(X[:600], Y[:600])
    probabilities = model.predict_proba(X[600:])
    assert_array_equal(model.predict(X[600:]), probabilities > 0.5)
    for found, column in zip(probabilities.T, Y.T, strict=True):
        alone = SVC(**options).fit(X[:600], column[:600]).predict_proba(X[600:])
        assert log_loss(column[600:], found) < log_loss(column[600:], alone) + 0.02


@pytest.mark.parametrize("options", [{}, {"probability": True, "class_weight": "balanced"}, {"kernel": "linear"}])
def test_a_constant_column_is_predicted_as_such_with_a_warning(options):
    X, Y = outputs("SVC", 2100)
    Y[:, 1], Y[:, 3], Y[:, 2] = 0, 1, Y[:, 0]
    with pytest.warns(UserWarning, match=r"constant for 2 of the 4 columns of y \(1, 3\)"):
        model = SVC(**options).fit(X, Y)
    assert_array_equal(model.predict(X)[:, 1::2], Y[:, 1::2])


def test_a_column_inside_the_tube_is_named():
    X, Y = outputs("SVR", 100)
    with pytest.warns(UserWarning, match="column 2 of y spans only"):
        SVR().fit(X, Y * [1, 1, 1e-3, 1])


@both
def test_a_single_column_is_a_vector(name):
    X, Y = outputs(name, 60)
    with pytest.warns(DataConversionWarning):
        assert estimator(name).fit(X, Y[:, :1]).predict(X).shape == (60,)


@pytest.mark.parametrize(("name", "options"), [("SVC", {"probability": True}), ("SVR", {})])
def test_files_and_pickles_hold_them(name, options, tmp_path):
    X, Y = outputs(name, 100, columns=2)
    model = estimator(name, **options).fit(X, Y)
    fastsvm.save(model, tmp_path / "model")
    assert (tmp_path / "model").read_bytes()[8] == 5
    for copy in (fastsvm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict(X), model.predict(X))
    with pytest.raises(ValueError, match="one output"):
        fastsvm.io.save_libsvm_model(model, tmp_path / "other")


@both
def test_a_search_takes_them(name):
    X, Y = outputs(name, 120)
    options = {"tol": 1e-8} | ({"epsilon": 0.1} if name == "SVR" else {})
    ours = getattr(fastsvm, f"{name}CV")(Cs=[1, 9], gammas=[0.2], kernels=["rbf"], cv=3, **options).fit(X, Y)
    plain = GridSearchCV(estimator(name, gamma=0.2, **options), {"C": [1, 9]}, cv=3).fit(X, Y)
    assert_allclose(ours.cv_results_["mean_test_score"], plain.cv_results_["mean_test_score"], atol=1e-5)
    assert getattr(fastsvm, f"{name}CV")(prune=True, Cs=2, gammas=2, cv=2).fit(*outputs(name, 1100)).score(X, Y) > 0


@both
def test_a_limited_fit_warns(name):
    X, Y = outputs(name, 9000)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert estimator(name, max_iter=300).fit(X, Y).predict(X).shape == Y.shape


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("SVC", lambda Y: 2 * Y, "only 0 and 1"),
        ("SVC", lambda Y: Y.astype(str), "only 0 and 1"),
        ("SVC", lambda Y: Y[1:], "inconsistent"),
        ("SVC", lambda Y: [[1], [0, 2]] * 30, "MultiLabelBinarizer"),
        ("SVC", lambda Y: np.where(Y, np.nan, 0), "NaN"),
        ("SVR", lambda Y: np.where(Y, np.nan, 0), "NaN"),
        *((name, np.asarray, "SVC and SVR take") for name in ("NuSVC", "NuSVR", "LinearSVC", "LocalSVR")),
    ],
)
def test_refusals(name, change, cause):
    X, Y = outputs("SVC", 60)
    with pytest.raises(ValueError, match=cause):
        estimator(name).fit(X, change(Y))
