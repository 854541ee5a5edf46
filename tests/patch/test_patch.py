"""The patched scikit-learn, with the unpatched one as the oracle."""

import pickle
from contextlib import contextmanager

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits, make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM, _base

import fastsvm
from fastsvm._patch import predicting, routines

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

rows, groups = make_blobs(300, 5, centers=4, center_box=(-2, 2), random_state=0)
rows[np.abs(rows) < 0.5] = 0
X, y, NEW = rows[:200], groups[:200], rows[200:]
TARGET = np.sin(X.sum(axis=1)) + X[:, 1]
WEIGHTS = np.where(np.arange(200) % 7, 1.0 + 3 * (X[:, 0] > 0), [0.0, -1.0] * 100)
TIGHT = {"tol": 1e-8}
KERNEL_MODELS = [
    (SVC(**TIGHT), y % 2),
    (SVC(kernel="linear", class_weight="balanced", **TIGHT), np.array(list("dbca"))[y]),
    (SVC(kernel="poly", degree=2, coef0=1.0, decision_function_shape="ovo", **TIGHT), y),
    (SVC(probability=True, random_state=3, class_weight={0: 3}, **TIGHT), y % 2),
    (SVC(probability=True, random_state=4, break_ties=True, **TIGHT), y),
    (NuSVC(nu=0.373, class_weight={0: 9}, probability=True, random_state=5, **TIGHT), y),
    (SVR(C=3, **TIGHT), TARGET),
    (NuSVR(kernel="linear", coef0=5.0, **TIGHT), TARGET),
    (OneClassSVM(nu=0.2, **TIGHT), None),
]
METHODS = "predict", "decision_function", "predict_proba", "score_samples"


@contextmanager
def patched(always=True):
    fastsvm.patch_sklearn(always=always, verbose=True)
    try:
        yield
    finally:
        fastsvm.unpatch_sklearn()


def dense(values):
    return values.toarray() if sp.issparse(values) else values


def answers(model, new):
    return {name: getattr(model, name)(new) for name in METHODS if hasattr(model, name)}


def assert_same(found, expected, atol):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert type(found[name]) is type(value), name
        if not hasattr(value, "dtype"):
            continue
        assert (found[name].dtype, found[name].shape) == (value.dtype, value.shape), name
        if value.dtype.kind == "f":
            assert_allclose(dense(found[name]), dense(value), atol=atol, rtol=0, err_msg=name)
        elif "_iter" not in name:
            assert_array_equal(found[name], value, err_msg=name)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize(("model", "target"), KERNEL_MODELS)
def test_a_fit_leaves_the_attributes_that_libsvm_does(model, target, form, weights, either_way, capsys):
    theirs = clone(model).fit(form(X), target, sample_weight=weights)
    with patched():
        ours = clone(model).fit(form(X), target, sample_weight=weights)
    assert "was solved by fastsvm" in capsys.readouterr().err
    if not hasattr(theirs, "classes_"):  # for sparse rows, scikit-learn never writes this array
        theirs._n_support[:] = len(theirs.support_)
    assert_same(vars(ours), vars(theirs), atol=2e-3)
    assert_same(answers(ours, form(NEW)), answers(theirs, form(NEW)), atol=1e-4)
    assert b"fastsvm" not in pickle.dumps(ours)
    assert all(value.flags.writeable for value in vars(ours).values() if isinstance(value, np.ndarray))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize(("model", "target"), [*KERNEL_MODELS, (SVC(kernel="sigmoid"), y)])
def test_predictions_are_libsvms_to_rounding(model, target, form, either_way, monkeypatch):
    model = clone(model).fit(form(X), target)
    expected, answered, answer = answers(model, form(NEW)), [], predicting.answer
    monkeypatch.setattr(predicting, "answer", lambda call: answered.append(answer(call)) or answered[-1])
    with patched():
        assert_same(answers(model, form(NEW)), expected, atol=1e-10)
    assert len(answered) == len(expected)
    vectors = model.support_vectors_
    assert (vectors.data if sp.issparse(vectors) else vectors).flags.writeable


def test_an_edit_in_place_reaches_the_next_prediction():
    with patched():
        model = SVR().fit(X, TARGET)
        before = model.predict(NEW)
        model._dual_coef_ *= 2
        assert_allclose(model.predict(NEW) - model.intercept_, 2 * (before - model.intercept_), atol=1e-10)


def test_a_row_on_a_one_class_boundary_is_not_moved_inside():
    with patched():
        model = OneClassSVM(nu=0.2, tol=0.01).fit(X)
    is_free = model.dual_coef_[0] < 1
    assert abs(model.decision_function(model.support_vectors_[is_free]).mean()) < 0.003


def test_a_fold_that_lacks_a_class_is_scored_as_libsvm_scores_it():
    model, labels = SVC(probability=True, random_state=0, **TIGHT), np.r_[2, y[1:] % 2]
    with patched():
        ours = clone(model).fit(X, labels)
    assert_allclose(ours.predict_proba(NEW), model.fit(X, labels).predict_proba(NEW), atol=1e-3)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize(
    ("model", "target"),
    [
        (LinearSVC(class_weight={0: 3}), y),
        (LinearSVC(loss="hinge", intercept_scaling=3.0, C=0.1), y % 2),
        (LinearSVC(penalty="l1", class_weight="balanced"), y % 2),
        (LinearSVC(dual=True, fit_intercept=False), y),
        (LinearSVR(epsilon=0.1, C=0.1), TARGET),
        (LinearSVR(loss="squared_epsilon_insensitive"), TARGET),
    ],
)
def test_a_linear_fit_is_the_optimum_that_liblinear_approaches(model, target, form, capsys):
    weights = WEIGHTS.clip(0)
    theirs = clone(model).set_params(tol=1e-9, max_iter=10**7, random_state=0).fit(form(X), target, weights)
    with patched():
        ours = clone(model).fit(form(X), target, weights)
    assert "was solved by fastsvm" in capsys.readouterr().err
    assert_same(*({name: vars(each)[name] for name in ("coef_", "intercept_")} for each in (ours, theirs)), atol=1e-4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "weights", "reason"),
    [
        (SVC(max_iter=5), None, "max_iter"),
        (SVC(kernel="sigmoid"), None, "not positive definite"),
        (SVC(kernel="poly", coef0=-1.0), None, "not positive definite"),
        (SVC(kernel=lambda A, B: A @ B.T), None, "precomputed or a function"),
        (NuSVC(nu=0.3, gamma=1e-4), None, "margin is so narrow"),
        (SVR(tol=0.1), None, "y varies by so little"),
        (SVC(), 1.0 * (y < 3), "A class has no weight"),
        (LinearSVC(multi_class="crammer_singer", random_state=0), None, "crammer_singer"),
        (LinearSVC(max_iter=2, random_state=0), None, "max_iter"),
    ],
)
def test_what_we_would_answer_differently_is_left_alone(model, weights, reason, capsys):
    with patched():
        ours = clone(model).fit(X, y, sample_weight=weights)
    said = capsys.readouterr().err
    assert "is left to scikit-learn" in said and reason in said and said.count("\n") == 1
    assert_array_equal(ours.intercept_, model.fit(X, y, sample_weight=weights).intercept_)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (NuSVC(nu=0.99), "^specified nu is infeasible$"),
        (NuSVC(nu=0.5), "not finite"),
        (OneClassSVM(nu=1), "not finite"),
    ],
)
def test_the_errors_are_scikit_learns_own(model, message):
    with patched(), pytest.raises(ValueError, match=message) as raised:
        model.fit(X, np.arange(200) < 50)
    assert raised.value.__context__ is None


def test_logistic_regression_is_not_touched(capsys):
    model = LogisticRegression(solver="liblinear", random_state=0)
    with patched():
        coef = clone(model).fit(X, y % 2).coef_
    assert_array_equal(coef, model.fit(X, y % 2).coef_)
    assert capsys.readouterr().err == ""


def test_numpy_that_raises_does_not_stop_a_fit(capsys):
    with patched(), np.errstate(all="raise"):
        SVC(gamma=1000.0, probability=True).fit(X, y).predict_proba(NEW)
    assert "was solved by fastsvm" in capsys.readouterr().err


@pytest.mark.skipif("sparse_interface" not in sklearn.get_config(), reason="this scikit-learn has only matrices")
def test_sparse_support_vectors_follow_the_configuration():
    with patched(), sklearn.config_context(sparse_interface="sparray"):
        assert type(SVC().fit(sp.csr_matrix(X), y).support_vectors_) is sp.csr_array


@pytest.mark.parametrize("model", [SVC(), LinearSVC(C=0.001)])
def test_size_decides_who_fits(model, capsys):
    digits, labels = load_digits(return_X_y=True)
    with patched(always=False):
        small = clone(model).fit(digits, labels)
        clone(model).fit(np.r_[digits, digits + 0.5], np.r_[labels, labels])
    first, second = capsys.readouterr().err.splitlines()
    name = type(model).__name__
    assert first == f"fastsvm: {name} on 1,797 rows is left to scikit-learn, because it is too small to gain."
    assert second == f"fastsvm: {name} on 3,594 rows was solved by fastsvm, because it is large enough to gain."
    assert_array_equal(small.intercept_, model.fit(digits, labels).intercept_)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
def test_a_small_fit_that_libsvm_is_slow_on_is_taken_over(form, monkeypatch, capsys):
    monkeypatch.setattr(routines, "_MOST_STEPS", 1000)
    unscaled, labels = load_breast_cancer(return_X_y=True)
    with patched(always=False):
        model = SVC(kernel="linear").fit(form(unscaled), labels)
    assert "was solved by fastsvm, because LIBSVM had not finished after 1,000 steps" in capsys.readouterr().err
    assert model.fit_status_ == 0 and model.score(form(unscaled), labels) > 0.96


def test_patching_twice_and_unpatching_once_restores_every_name():
    modules = _base.libsvm, _base.libsvm_sparse, _base.liblinear
    before = [dict(vars(module)) for module in modules]
    with patched():
        fastsvm.patch_sklearn()
        assert _base.libsvm.fit.__wrapped__ is before[0]["fit"]
    fastsvm.unpatch_sklearn()
    assert [dict(vars(module)) for module in modules] == before


def test_ipython_turns_it_on_and_off():
    fit = _base.libsvm.fit
    fastsvm.load_ipython_extension(None)
    is_on = _base.libsvm.fit is not fit
    fastsvm.unload_ipython_extension(None)
    assert is_on and _base.libsvm.fit is fit


@pytest.mark.parametrize("change", ["renamed", "other parameters"])
def test_a_scikit_learn_with_other_private_names_gets_one_warning_and_no_change(change, monkeypatch, request):
    fit = _base.libsvm.fit
    if change == "renamed":
        monkeypatch.delattr(_base, "liblinear")
    else:
        monkeypatch.setattr(_base.libsvm_sparse, "libsvm_sparse_predict", lambda X, model: None)
    routines.find_routines.cache_clear()
    request.addfinalizer(routines.find_routines.cache_clear)
    with pytest.warns(UserWarning, match=r"leaves scikit-learn as it is.*sklearn\.svm\._base") as caught:
        for _ in range(2):
            with patched():
                assert _base.libsvm.fit is fit
    assert len(caught) == 1
