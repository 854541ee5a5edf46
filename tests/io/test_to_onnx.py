"""Each export is run on rows that its own check has not seen."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import RFE
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from fastsvm import SVC, SVCCV, SVR, LinearSVC, LinearSVR, LocalSVC, NuSVC, OneClassSVM, QuantileSVR, kernels
from fastsvm.io import RangeScaler, load_libsvm_model, to_onnx

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

rows, groups = make_blobs(500, 4, centers=4, center_box=(-2, 2), random_state=0)
rows = np.abs(rows).astype(np.float32) * (rows > -1)
X, y, NEW = rows[:200], groups[:200], rows[200:]
NOISE = np.array(["d", "b", "c", "é"])[np.random.default_rng(0).integers(4, size=200)]  # on which votes tie
CALIBRATED = {"probability": True, "class_weight": {0: 5}, "random_state": 0}
MODELS = [
    *((SVC(kernel=name), y) for name in ("linear", "poly", "rbf", "sigmoid", "laplacian", "tanimoto", "chi2")),
    (SVC(kernel=2 * kernels.RBF(0.3) * kernels.Linear(1.0) + kernels.Laplacian(0.2)), y % 2 == 0),
    (SVC(kernel=kernels.RBF(0.3) + kernels.Laplacian(0.2), multiclass="ovr"), y * 2.0),
    (SVC(C=10), NOISE),
    (SVC(C=10, multiclass="ovo"), NOISE.astype(object)),
    (SVC(C=10, break_ties=True), NOISE),
    (NuSVC(decision_function_shape="ovo"), y.astype(np.uint8)),
    (SVC(**CALIBRATED), y % 2),
    *((SVC(multiclass=way, **CALIBRATED), y) for way in ("auto", "ovr", "mixed")),
    (SVC(), X[:, :3] > 1),
    (SVC(probability=True, random_state=0), np.c_[X[:, :2] > 1, y < 0]),
    (SVR(kernel="laplacian"), X[:, 0] ** 2),
    (SVR(), X[:, :2] ** 2),
    (SVR(epsilon=100.0), X[:, 0]),
    (QuantileSVR(), X[:, 0]),
    (QuantileSVR(quantile=[0.4]), X[:, 0]),
    (QuantileSVR(quantile=[0.45, 0.5, 0.55], C=100), y * 1.0),
    (OneClassSVM(nu=0.2), None),
    (OneClassSVM(kernel=kernels.Linear(coef0=2.0)), None),
    (LinearSVC(), y % 2),
    (LinearSVC(**CALIBRATED), y),
    (LinearSVR(), X[:, 0] ** 2),
]


@pytest.fixture
def skl2onnx():
    pytest.importorskip("skl2onnx", exc_type=ImportError)  # which it raises if scikit-learn is too new for it


def run(graph, *inputs):
    session = onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])
    found = session.run(None, {each.name: values for each, values in zip(session.get_inputs(), inputs, strict=True)})
    return {each.name: values for each, values in zip(session.get_outputs(), found, strict=True)}


def assert_same(found, model, new):
    assert list(found) == [name for name in ("predict", "predict_proba", "decision_function") if hasattr(model, name)]
    for name, values in found.items():
        expected = getattr(model, name)(new)
        assert values.shape == expected.shape
        if expected.dtype.kind == "f":
            assert_allclose(values, expected, atol=1e-3, err_msg=name)
        else:
            assert_array_equal(values, expected, err_msg=name)


def float_types(graph):
    return {each.data_type for each in graph.graph.initializer} & {onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE}


@pytest.mark.parametrize(("form", "dtype"), [(np.asarray, np.float32), (sp.csr_array, np.float64)])
@pytest.mark.parametrize(("model", "target"), MODELS)
def test_every_method_is_reproduced(model, target, form, dtype):
    model = clone(model).fit(form(X), target)
    graph = to_onnx(model, form(X) if dtype == np.float64 else None, dtype=dtype)
    onnx.checker.check_model(graph, full_check=True)
    assert [opset.domain for opset in graph.opset_import] == [""]
    assert_same(run(graph, NEW.astype(dtype)), model, NEW)


def test_the_cases_above_have_tied_votes_and_quantiles_that_cross():
    assert (SVC(C=10).fit(X, NOISE).predict(NEW) != SVC(C=10, break_ties=True).fit(X, NOISE).predict(NEW)).any()
    model = QuantileSVR(quantile=[0.45, 0.5, 0.55], C=100).fit(X, y * 1.0)
    assert (np.diff(model._map_scores(NEW, np.asarray)) < -0.01).any()


def test_a_full_matrix_of_slopes():
    model = SVC(multiclass="ovr", **CALIBRATED).fit(X, y)
    model.probA_ = np.diag(model.probA_) + np.triu(np.ones((4, 4)), 1)
    assert_same(run(to_onnx(model), NEW), model, NEW)


def test_a_precomputed_kernel():
    model = SVC(kernel="precomputed").fit(X @ X.T, y)
    assert_same(run(to_onnx(model), NEW @ X.T), model, NEW @ X.T)


def test_an_imported_model_gives_a_tie_to_the_first_label_of_its_file(tmp_path):
    (tmp_path / "model").write_text(
        "svm_type c_svc\nkernel_type linear\nnr_class 3\ntotal_sv 3\nrho 0.1 -2 0.3\nlabel 8 9 7\nnr_sv 1 1 1\nSV\n"
        "1 -1 1:1\n-1 1 2:1\n-1 -1 4:1\n"
    )
    model = load_libsvm_model(tmp_path / "model")
    assert (np.ptp(model.decision_function(NEW).round(), axis=1) == 0).any()
    assert_same(run(to_onnx(model), NEW), model, NEW)


@pytest.mark.parametrize("count", [0, 1, 7, 8, 300])
def test_any_number_of_rows_goes_through_in_blocks(count, monkeypatch):
    model = SVC(kernel="laplacian", **CALIBRATED).fit(X, y)
    monkeypatch.setattr("fastsvm.io._export.onnx_model._BLOCK_VALUES", 7 * model.support_vectors_.size)
    found = run(to_onnx(model), NEW[:count])
    assert_allclose(found["predict_proba"], model.predict_proba(NEW)[:count], atol=1e-4)


@pytest.mark.parametrize("multiclass", ["ovo", "mixed"])
def test_each_support_vector_is_held_once_in_float32(multiclass):
    wide, labels = make_blobs(1000, 30, centers=20, cluster_std=8.0, random_state=0)
    model = SVC(kernel="laplacian", multiclass=multiclass).fit(wide, labels)
    assert to_onnx(model).ByteSize() < 4.5 * (model.support_vectors_.size + model.dual_coef_.size)


def test_float64_is_used_where_float32_is_too_coarse():
    model = SVC(C=1e7, gamma=0.01).fit(X, y % 2)
    graph = to_onnx(model)
    assert float_types(graph) == {onnx.TensorProto.DOUBLE}
    assert_same(found := run(graph, NEW), model, NEW)
    assert found["decision_function"].dtype == np.float32


def test_rows_far_from_zero_need_no_float64():
    model = SVC().fit(X + 1000, y)
    graph = to_onnx(model)
    assert float_types(graph) == {onnx.TensorProto.FLOAT}
    assert_same(run(graph, NEW + 1000), model, NEW + 1000)


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(RangeScaler(), "passthrough", make_pipeline(PCA(3), SVC(**CALIBRATED))),
        make_pipeline(StandardScaler(), RFE(SVC(kernel="linear"), n_features_to_select=2), LinearSVC()),
        SVCCV(Cs=2, gammas=2, kernels=["laplacian"], cv=2, preprocessor=StandardScaler()),
        GridSearchCV(make_pipeline(StandardScaler(), SVR()), {"svr__C": [1, 2]}, cv=2),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pipelines_and_searches(model, dtype, skl2onnx):
    model = clone(model).fit(X.astype(float), y)
    graph = to_onnx(model, dtype=dtype)
    onnx.checker.check_model(graph, full_check=True)
    assert_same(run(graph, NEW.astype(dtype)), model, NEW)


def test_each_column_of_a_table_becomes_an_input(skl2onnx):
    table = pd.DataFrame(
        {"size in m": X[:, 0].astype(float), "unused": X[:, 2], "kind": NOISE, "ward": y, "lift": y > 1}
    )
    table.loc[::9, "size in m"] = np.nan
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    prepare = make_column_transformer((OneHotEncoder(), ["kind", "ward"]), (numbers, ["size in m", "ward", "lift"]))
    model = make_pipeline(prepare, SVR()).fit(table[:150], X[:150, 1])
    with pytest.raises(ValueError, match="give to_onnx some rows as X"):
        to_onnx(model)
    columns = (each.to_numpy(object if name == "kind" else np.float32)[:, None] for name, each in table[150:].items())
    assert_same(run(to_onnx(model, table[:150]), *columns), model, table[150:])


@pytest.mark.parametrize("form", [list, pd.Series])
def test_a_pipeline_of_text(form, skl2onnx):
    texts = [" ".join(f"word{number}" for number in (3 * row).astype(int)) for row in rows]
    model = make_pipeline(TfidfVectorizer(lowercase=False), LinearSVC()).fit(texts[:200], y)
    assert_same(run(to_onnx(model, form(texts[:200])), np.array(texts[200:], object)), model, texts[200:])


@pytest.mark.parametrize("wrap", [make_pipeline, partial(make_pipeline, StandardScaler())], ids=["bare", "scaled"])
def test_rows_that_float32_cannot_hold_are_refused_with_the_remedy(wrap, skl2onnx):
    model = wrap(SVC(gamma=0.3)).fit(X.astype(float) + 1e8, y)
    with pytest.raises((ValueError, RuntimeError), match='dtype="float64"'):
        to_onnx(model)
    assert_same(run(to_onnx(model, dtype="float64"), far := NEW.astype(float) + 1e8), model, far)


@pytest.mark.parametrize(
    ("model", "target", "error", "cause"),
    [
        (SVC(kernel=lambda A, B: A @ B.T), y, ValueError, "kernel function"),
        (LocalSVC(), y, ValueError, "cells"),
        (SVC(), y.astype("datetime64[D]"), ValueError, "numbers or text"),
        (make_pipeline(FunctionTransformer(np.sqrt), SVC()), y, ValueError, "FunctionTransformer"),
        (SVCCV(Cs=1, gammas=1, cv=2, preprocessor="auto"), y, ValueError, "TableEncoder"),
        (CalibratedClassifierCV(SVC()), y, TypeError, "CalibratedClassifierCV.*probability=True"),
    ],
)
def test_what_onnx_cannot_hold_is_refused_by_name(model, target, error, cause, skl2onnx):
    model = clone(model).fit(X, target)
    with pytest.raises(error, match=cause):
        to_onnx(model)


def test_an_unfitted_model_and_one_too_large_are_refused():
    with pytest.raises(NotFittedError):
        to_onnx(SVC())
    wide = sp.hstack([X, sp.csr_array((200, 10**9))], "csr")
    with pytest.raises(ValueError, match="holds 2 GB"):
        to_onnx(SVC().fit(wide, y), wide)


@pytest.mark.parametrize(
    ("name", "wrong", "cause"),
    [
        ("onnx_graph.exported_intercepts", lambda model: model.intercepts + 0.01, "scores differ by 0.01"),
        ("onnx_graph.LEAST_PAIR_PROBABILITY", 0.4, "does not reproduce this model's predict"),
        ("onnx_model.without_fastsvm", lambda steps: [StandardScaler().fit(NEW)], "give other features"),
    ],
)
def test_a_wrong_graph_is_caught(name, wrong, cause, monkeypatch, skl2onnx):
    model = make_pipeline(StandardScaler(), SVC(**CALIBRATED)).fit(X, y)
    monkeypatch.setattr(f"fastsvm.io._export.{name}", wrong)
    with pytest.raises(RuntimeError, match=cause):
        to_onnx(model)
