import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.datasets import make_blobs
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastsvm
from fastsvm import SVC, SVCCV, SVR, LinearSVC, NuSVC, NuSVR, OneClassSVM, kernels
from fastsvm.io import RangeScaler, load_libsvm_model, to_sklearn

pytestmark = pytest.mark.filterwarnings("error::UserWarning:fastsvm", "ignore::FutureWarning")

rows, groups = make_blobs(240, 4, centers=4, center_box=(-2, 2), random_state=0)
X, y, TEST = rows[:120], groups[:120], rows[120:].astype(np.float32)
NAMES = np.array(["d", "b", "c", "a"])
PORTABLE = [
    (SVC(), y % 2),
    (SVC(kernel="linear"), NAMES[y % 2]),
    (SVC(multiclass="mixed"), y * 3),
    (SVC(kernel=kernels.Linear(coef0=2.0), multiclass="ovr"), y),
    (SVC(kernel="poly", degree=2, coef0=1.0, class_weight="balanced", multiclass="ovr"), NAMES[y]),
    (SVC(multiclass="ovo"), y),
    (NuSVC(kernel=kernels.RBF(sigma=2.0)), NAMES[y]),
    (NuSVC(multiclass="ovr", nu=0.3), y),
    (SVR(kernel="sigmoid", gamma=0.02), X[:, 0]),
    (NuSVR(), X[:, 0]),
    (OneClassSVM(nu=0.2), None),
    (OneClassSVM(kernel=kernels.Linear(coef0=2.0)), None),
]
OTHERS = [
    (SVC(kernel="laplacian", multiclass="mixed"), y),
    (SVR(kernel=kernels.Laplacian(0.3)), X[:, 0]),
    (SVC(multiclass="ovo", kernel=lambda A, B: A @ B.T, break_ties=True), y),
    (SVC(multiclass="ovo", decision_function_shape="ovo"), y),
    (SVR(epsilon=100.0), X[:, 0]),
    (SVCCV(Cs=2, gammas=2, cv=2), y),
]


def assert_equivalent(result, model, test):
    if is_regressor(model):
        assert_allclose(result.predict(test), model.predict(test), atol=1e-3)
    else:
        assert_array_equal(result.predict(test), model.predict(test))
        assert_allclose(result.decision_function(test), model.decision_function(test), atol=1e-3)


def onnx_outputs(result, **options):
    onnxruntime, skl2onnx = pytest.importorskip("onnxruntime"), pytest.importorskip("skl2onnx", exc_type=ImportError)
    graph = skl2onnx.to_onnx(
        result, TEST[:1], options={id(result): {"zipmap": False, **options}} if is_classifier(result) else None
    )
    return onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"]).run(
        None, {"X": TEST}
    )


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("model", "target"), PORTABLE + OTHERS)
def test_the_result_predicts_the_same(model, target, form):
    model = clone(model).fit(form(X), target)
    assert_equivalent(to_sklearn(model), model, form(TEST))


@pytest.mark.slow
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("model", "target"), PORTABLE)
def test_onnxruntime_predicts_the_same(model, target, form):
    model = clone(model).fit(form(X), target)
    predicted = onnx_outputs(to_sklearn(model))[0].ravel()
    if is_regressor(model):
        assert_allclose(predicted, model.predict(TEST), atol=1e-3)
    else:
        assert_array_equal(predicted, model.predict(TEST))


def test_onnxruntime_gives_the_one_vs_rest_scores():
    model = SVC().fit(X, y)
    predicted, scores = onnx_outputs(to_sklearn(model), raw_scores=True)
    assert_array_equal(predicted, model.predict(TEST))
    assert_allclose(scores, model.decision_function(TEST), atol=1e-3)


@pytest.mark.parametrize(("model", "target"), PORTABLE + OTHERS[:2])
def test_the_result_is_scikit_learns_alone_and_can_be_fitted_again(model, target):
    model = clone(model).fit(X, target)
    result = to_sklearn(model)
    one_vs_rest = is_classifier(model) and len(model.classes_) > 2 and model.multiclass_ == "ovr"
    assert type(result) is (OneVsRestClassifier if one_vs_rest else getattr(sklearn.svm, type(model).__name__))
    assert b"fastsvm" not in pickle.dumps(result)
    assert_equivalent(pickle.loads(pickle.dumps(result)), model, TEST)
    assert clone(result).fit(X, target).predict(TEST).shape == (120,)


def test_pairs_that_were_chosen_differ_only_in_the_score_of_a_tied_winner():
    """The argmax of scikit-learn's scores need not be its prediction, and that of the default's must."""
    model = SVC(kernel="linear").fit(X, y)
    result = to_sklearn(model)
    assert type(result) is sklearn.svm.SVC
    assert_array_equal(result.predict(TEST), model.predict(TEST))
    is_tied = result.decision_function(TEST).argmax(axis=1) != result.predict(TEST)
    differs = ~np.isclose(result.decision_function(TEST), model.decision_function(TEST), atol=1e-3)
    assert is_tied.any()
    assert_array_equal(differs, is_tied[:, None] & (model.predict(TEST)[:, None] == model.classes_))


@pytest.mark.parametrize("multiclass", ["ovr", "ovo"])
def test_precomputed_kernel(multiclass):
    model = SVC(kernel="precomputed", multiclass=multiclass).fit(X @ X.T, y)
    assert_equivalent(to_sklearn(model), model, TEST @ X.T)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("classes", [2, 4])
def test_linear_weights_carry_over(classes, form):
    model = SVC(kernel="linear", multiclass="ovo").fit(form(X), y % classes)
    assert_allclose(sp.csr_array(to_sklearn(model).coef_).toarray(), sp.csr_array(model.coef_).toarray(), atol=1e-9)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("model", [SVC(multiclass="ovr"), SVC(multiclass="ovo"), NuSVC(), LinearSVC()])
def test_a_bare_model_keeps_its_probabilities_and_predicts_by_them(model, classes):
    model = clone(model).set_params(probability=True, class_weight={0: 2}, random_state=0).fit(X, y % classes)
    result = to_sklearn(model)
    for predicted, probabilities in (onnx_outputs(result), (result.predict(TEST), result.predict_proba(TEST))):
        assert_allclose(probabilities, model.predict_proba(TEST), atol=0.01)
        assert (predicted.ravel() == model.predict(TEST)).mean() > 0.99


def test_pairs_break_ties_as_the_model_does():
    noise = NAMES[np.random.default_rng(0).integers(4, size=len(X))]
    model = SVC(C=10, break_ties=True).fit(X, noise)
    result = to_sklearn(model)
    assert type(result) is sklearn.svm.SVC
    assert_equivalent(result, model, TEST)
    assert (model.set_params(break_ties=False).predict(TEST) != result.predict(TEST)).any()


@pytest.mark.filterwarnings("ignore:SV[CR] ")
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("model", "target"),
    [
        (SVR(epsilon=100.0), X[:, 0]),
        (SVR(kernel="linear", epsilon=100.0), X[:, 0]),
        (SVR(), np.c_[X[:, 0], np.full(len(X), 3.0)]),
        (SVC(), np.c_[y == 0, y < 0, y >= 0]),
        (SVC(probability=True, random_state=0), np.c_[y == 0, y < 0, y >= 0]),
    ],
)
def test_an_output_with_no_support_vectors_reaches_onnx(model, target, form):
    model = clone(model).fit(form(X), target)
    result = to_sklearn(model)
    expected = model.predict(TEST)
    assert_allclose(result.predict(form(TEST)), expected, atol=1e-3)
    assert_allclose(onnx_outputs(result)[0].reshape(expected.shape), expected, atol=1e-3)


@pytest.mark.parametrize("kernel", ["precomputed", "laplacian"])
@pytest.mark.parametrize("options", [{"probability": True}, {"multiclass": "ovo", "break_ties": True}], ids=str)
def test_kernels_that_onnx_lacks_are_wrapped_too(kernel, options):
    train, test = (X @ X.T, TEST @ X.T) if kernel == "precomputed" else (X, TEST)
    model = SVC(kernel=kernel, random_state=0, **options).fit(train, y)
    assert_array_equal(to_sklearn(model).predict(test), model.predict(test))


def test_a_different_rule_for_ties_is_said(tmp_path):
    (tmp_path / "model").write_text(
        "svm_type c_svc\nkernel_type linear\nnr_class 3\ntotal_sv 3\nrho 0 0 0\nlabel 8 9 7\nnr_sv 1 1 1\nSV\n"
        "1 1 1:1\n-1 1 2:1\n-1 -1 4:1\n"
    )
    model = load_libsvm_model(tmp_path / "model")
    with pytest.warns(UserWarning, match="tied vote"):
        assert_equivalent(to_sklearn(model), model, TEST)
    assert_equivalent(to_sklearn(model.set_params(break_ties=True)), model, TEST)


@pytest.mark.parametrize("classes", [2, 4])
def test_column_names_carry_over(classes):
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = SVC().fit(frame, y % classes)
    result = to_sklearn(model)
    assert_equivalent(result, model, frame)
    with pytest.raises(ValueError, match="feature names"):
        result.predict(frame[list("dcba")])


def test_the_result_shares_no_array_with_the_model():
    model = SVC().fit(X, y % 2)
    arrays = [
        [value for value in vars(one).values() if isinstance(value, np.ndarray)] for one in (model, to_sklearn(model))
    ]
    assert not any(np.shares_memory(ours, theirs) for ours in arrays[0] for theirs in arrays[1])


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("kernel", ["rbf", lambda A, B: A @ B.T], ids=["rbf", "function"])
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_the_private_attributes_are_those_that_scikit_learn_sets(name, kernel, form):
    theirs = vars(getattr(sklearn.svm, name)(kernel=kernel).fit(form(X), y % 2))
    ours = vars(to_sklearn(getattr(fastsvm, name)(kernel=kernel).fit(form(X), y % 2)))
    private = {key for key in theirs if key.startswith("_")} - {"_num_iter"}  # only its fit reads that one
    ours_only = {key for key in ours if key.startswith("_")} - private - {"_effective_probability"}  # new in 1.9
    advice = f"scikit-learn {sklearn.__version__} has changed its private attributes: update sklearn_svm.py"
    assert private <= set(ours) and not ours_only, advice
    assert {key: np.ndim(ours[key]) for key in private} == {key: np.ndim(theirs[key]) for key in private}, advice


def test_a_scikit_learn_that_reads_its_attributes_differently_is_caught(monkeypatch):
    scores = sklearn.svm.SVC.decision_function
    monkeypatch.setattr(sklearn.svm.SVC, "decision_function", lambda self, X: -scores(self, X))
    with pytest.raises(RuntimeError, match="does not reproduce"):
        to_sklearn(SVC().fit(X, y % 2))


def test_only_fitted_models_are_taken():
    for unfitted in (SVC(), SVCCV(), make_pipeline(SVC()), BaggingClassifier(SVC()), SVCCV(refit=False).fit(X, y)):
        with pytest.raises(NotFittedError):
            to_sklearn(unfitted)
    with pytest.raises(TypeError, match="fitted estimator"):
        to_sklearn("model.fastsvm")


CALIBRATED = {"probability": True, "class_weight": {0: 20}, "random_state": 0}


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (SVC(), 4),
        (SVC(multiclass="mixed"), 4),
        (SVC(**CALIBRATED), 2),
        (SVC(multiclass="mixed", **CALIBRATED), 4),
        (SVC(multiclass="ovo", **CALIBRATED), 4),
        (SVC(kernel="linear", **CALIBRATED), 2),
        (LinearSVC(**CALIBRATED), 2),
        (LinearSVC(**CALIBRATED), 4),
        (SVCCV(Cs=2, gammas=2, cv=2, preprocessor=StandardScaler(), **CALIBRATED), 3),
        (GridSearchCV(make_pipeline(StandardScaler(), SVC(**CALIBRATED)), {"svc__C": [1, 2]}, cv=2), 3),
    ],
)
def test_pipelines_and_searches_run_whole_in_onnx(model, classes):
    pipeline = make_pipeline(RangeScaler(), clone(model)).fit(X, y % classes)
    with warnings.catch_warnings(action="error", category=UserWarning):
        result = to_sklearn(pipeline)
    assert b"fastsvm" not in pickle.dumps(result)
    labels, probabilities = onnx_outputs(result)
    for predicted in (labels.ravel(), result.predict(TEST)):
        assert (predicted == pipeline.predict(TEST)).mean() > 0.99
    for found in (probabilities, result.predict_proba(TEST)) if hasattr(pipeline, "predict_proba") else ():
        assert_allclose(found, pipeline.predict_proba(TEST), atol=0.01)


@pytest.mark.parametrize("classes", [2, 4])
def test_a_calibrated_pipeline_keeps_its_names_and_sparse_rows(classes):
    frame = pd.DataFrame(X, columns=list("abcd"))
    pipeline = make_pipeline(SVC(probability=True, random_state=0)).fit(frame, NAMES[y % classes])
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert_array_equal(to_sklearn(pipeline).predict(frame), pipeline.predict(frame))
    assert_array_equal(
        onnx_outputs(to_sklearn(pipeline))[0].ravel(), pipeline.predict(pd.DataFrame(TEST, columns=list("abcd")))
    )
    sparse = sp.hstack([X * (X > 2), sp.csr_array((120, 2))], "csr")
    pipeline = make_pipeline(RangeScaler(), SVC(multiclass="ovr", **CALIBRATED)).fit(sparse, y % classes)
    assert_allclose(to_sklearn(pipeline).predict_proba(sparse), pipeline.predict_proba(sparse), atol=1e-3)


def test_a_full_matrix_of_slopes_carries_over():
    model = SVC(multiclass="ovr", **CALIBRATED).fit(X, y)
    model.probA_ = np.diag(model.probA_) + np.triu(np.ones((4, 4)), 1)
    assert_allclose(to_sklearn(make_pipeline(model)).predict_proba(TEST), model.predict_proba(TEST), atol=1e-3)


def test_without_scikit_learns_probability_only_pairs_are_refused(monkeypatch):
    parameters = sklearn.svm.SVC._get_param_names()
    monkeypatch.setattr(sklearn.svm.SVC, "_get_param_names", lambda *_: [p for p in parameters if p != "probability"])
    monkeypatch.delattr(sklearn.svm._base.BaseSVC, "predict_proba")
    binary = make_pipeline(SVC(**CALIBRATED)).fit(X, y % 2)
    assert_allclose(to_sklearn(binary).predict_proba(TEST), binary.predict_proba(TEST), atol=1e-3)
    with pytest.raises(ValueError, match='multiclass="ovr"'):
        to_sklearn(make_pipeline(SVC(multiclass="ovo", **CALIBRATED)).fit(X, y))


@pytest.mark.parametrize("model", [SVR(), SVC(), SVC(**CALIBRATED)])
def test_many_outputs_become_one_estimator_each(model):
    model = clone(model).fit(X, X[:, :3] if is_regressor(model) else X[:, :3] > 0)
    result = to_sklearn(model)
    assert_allclose(result.predict(TEST), model.predict(TEST), atol=1e-3)
    assert_allclose(onnx_outputs(result)[0], model.predict(TEST), atol=1e-3)


def test_only_the_kernels_that_scikit_learn_has_are_converted():
    for form in (np.asarray, sp.csr_array):
        model = SVC(kernel="chi2", multiclass="ovr").fit(form(abs(X)), y)
        assert_equivalent(to_sklearn(model), model, abs(rows))
    for kernel in ("tanimoto", kernels.RBF() + kernels.Linear()):
        with pytest.raises(ValueError, match="scikit-learn has no"):
            to_sklearn(SVC(kernel=kernel).fit(X, y))
