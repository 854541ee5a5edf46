"""Ordinary calls that could give a worse model in silence."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from samples import ESTIMATORS, estimator, rows, task
from sklearn.datasets import load_iris

import fastsvm
from fastsvm import SVC, SVCCV, SVR, SVRCV, OneClassSVM

X, TARGET = rows(200)
# The middle class lies inside a ring of the others, so no line cuts it from them.
RING_Y = np.arange(400) % 5
RING = np.array([[0, 0], [4, 0], [0, 4], [-4, 0], [0, -4]])[RING_Y] + rows(400, 2)[0] / 2


@pytest.mark.parametrize("unit", [1e-6, 1e5])
def test_a_regression_search_follows_the_unit_of_y(unit):
    plain, scaled = (SVRCV(Cs=3, gammas=2, cv=3).fit(X, y) for y in (TARGET, unit * (TARGET + 7)))
    assert_allclose(scaled.cv_results_["mean_test_score"], plain.cv_results_["mean_test_score"], atol=2e-3)
    assert scaled.best_estimator_.epsilon == pytest.approx(unit * TARGET.std() / 10, rel=1e-3)
    given = SVRCV(Cs=[unit], epsilon=unit / 4, gammas=1, cv=3).fit(X, unit * TARGET).best_estimator_
    assert (given.C, given.epsilon) == (unit, unit / 4)


def test_an_outlier_or_a_row_without_weight_does_not_widen_the_tube():
    y, weights = np.append(TARGET[1:], 1e6), np.append(np.ones(199), 0)
    search = SVRCV(Cs=1, gammas=1, cv=2)
    assert search.fit(X, y).best_estimator_.epsilon < TARGET.std() / 3
    assert search.fit(X, y, weights).best_estimator_.epsilon == pytest.approx(y[:-1].std() / 10, rel=1e-3)


def test_targets_that_are_mostly_alike_do_not_narrow_the_grid():
    y = 1000 * np.maximum(X[:, 0] - 0.7, 0) + TARGET / 100
    assert SVRCV(Cs=4, gammas=3, cv=3).fit(X, y).best_score_ > 0.7


def test_a_tube_that_holds_every_target_warns():
    with pytest.warns(UserWarning, match="epsilon=0.1 holds every target"):
        SVR().fit(X, TARGET / 1e3)
    with warnings.catch_warnings(action="error"):
        SVR().fit(X, np.ones(200))


@pytest.mark.parametrize("options", [{"kernel": "linear"}, {"kernel": lambda A, B: A @ B.T}])
def test_a_class_that_one_vs_rest_cannot_see_warns(options):
    with pytest.warns(UserWarning, match=r'1 of its 5 classes \(0\).*multiclass="ovo"'):
        SVC(multiclass="ovr", **options).fit(RING, RING_Y)
    with warnings.catch_warnings(action="error"):
        assert SVC(**options).fit(RING, RING_Y).multiclass_ == "ovo"


def test_ordinary_fits_and_losing_cells_do_not_warn():
    with warnings.catch_warnings(action="error"):
        assert SVCCV(Cs=[1], gammas=[0.5], cv=2, multiclass="ovr").fit(RING, RING_Y).best_params_["kernel"] == "rbf"
        SVC(kernel="linear", multiclass="ovo").fit(RING, RING_Y)
        for C in 1e-6, 1e-3, 1, 100:
            SVC(kernel="linear", C=C, multiclass="ovr").fit(*load_iris(return_X_y=True))
            SVC(kernel="linear", C=C).fit(*load_iris(return_X_y=True))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_an_edited_attribute_takes_effect_or_is_refused(kernel, layout):
    model = SVR(kernel=kernel).fit(layout(X), TARGET)
    sums = model.predict(X) - model.intercept_
    for name in ("dual_coef_", "support_vectors_", *["coef_"] * (kernel == "linear")):
        values = getattr(model, name)
        with pytest.raises(ValueError, match="read-only"):
            (values.data if sp.issparse(values) else values)[0] = 0
    model.dual_coef_ = 2 * model.dual_coef_
    model.intercept_[:] = 5
    assert_allclose(model.predict(X), 2 * sums + 5, atol=1e-3)
    model.dual_coef_ = model.dual_coef_[:, 1:]
    with pytest.raises(ValueError, match="dual_coef_ has shape"):
        model.predict(X)


def test_a_derived_attribute_cannot_be_edited():
    with pytest.raises(ValueError, match="read-only"):
        OneClassSVM().fit(X).offset_[0] = 0


def test_a_later_tol_does_not_loosen_predict():
    model, loosened = (SVR(tol=1e-9).fit(X, TARGET) for _ in range(2))
    assert_array_equal(loosened.set_params(tol=0.5).predict(X), model.predict(X))


@pytest.mark.parametrize("name", ["SVC", "SVR", "NuSVR"])
@pytest.mark.parametrize("C", [1e-100, 1e150])
def test_only_the_product_of_C_and_a_weight_matters(name, C):
    X, y = task(name)
    plain, scaled = (estimator(name, C=C, tol=1e-6).fit(X, y, np.full(len(y), 1 / C)) for C in (1, C))
    assert_allclose(scaled.predict(X), plain.predict(X), atol=1e-3)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_scikit_learns_parameters_can_be_passed_on(name, tmp_path):
    X, y = task(name)
    theirs = getattr(sklearn.svm, name)()
    fastsvm.save(getattr(fastsvm, name)(**theirs.get_params()).fit(X, y), tmp_path / "model")
    ours = fastsvm.load(tmp_path / "model")
    assert not hasattr(ours, "predict_proba") and ours.gamma_ == pytest.approx(1 / (5 * X.var()))
    assert np.mean(np.abs(ours.predict(X) - theirs.fit(X, y).predict(X)) < 0.01) > 0.97


def test_asking_for_the_scores_of_pairs_fits_pairs():
    X, y = task("SVC", n_classes=4)
    ours, theirs = (kind(decision_function_shape="ovo").fit(X, y) for kind in (SVC, sklearn.svm.SVC))
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=5e-3)


def test_only_a_kernel_with_a_gamma_shows_one():
    assert SVR(kernel=fastsvm.kernels.RBF(sigma=1.0)).fit(X, TARGET).gamma_ == 0.5
    assert not hasattr(SVR(), "gamma_") and not hasattr(SVR(kernel="linear").fit(X, TARGET), "gamma_")
