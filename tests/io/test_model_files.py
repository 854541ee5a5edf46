import datetime
import decimal
import hashlib
import json
import os
import pickle
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastsvm
from fastsvm import SVC, SVCCV, SVR, SVRCV, NuSVC, NuSVR, OneClassSVM, kernels
from fastsvm.io._container import _KERNELS, _SPLITTERS, NEWEST_VERSION

X, y = (part[::3] for part in load_iris(return_X_y=True))
FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("version-*/*.fastsvm"))
METHODS = ("predict", "decision_function", "predict_proba", "score_samples")
GRID = {"Cs": [1.0, 10.0], "gammas": [0.1, 1.0], "cv": 3}
MODELS = [
    SVC(),
    SVC(multiclass="mixed", probability=True, random_state=0),
    SVC(multiclass="ovo", decision_function_shape="ovo", kernel="poly", degree=2, coef0=1.0),
    SVC(probability=True, random_state=np.random.RandomState(3), class_weight={np.int64(0): 2.0}),
    SVC(C=np.inf, kernel=kernels.RBF(sigma=0.5)),
    SVC(kernel=kernels.Linear(coef0=2.0), C=np.float32(2)),
    NuSVC(probability=True, random_state=0, kernel="laplacian"),
    SVR(kernel="sigmoid", gamma=0.001),
    SVR(epsilon=10.0),
    NuSVR(kernel="linear"),
    OneClassSVM(),
    SVCCV(**GRID, probability=True, random_state=0),
    SVRCV(**GRID, kernels=("linear", kernels.Laplacian(0.5)), scoring=["r2", "neg_max_error"], refit="r2"),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "the.model"


def reloaded(model, path):
    fastsvm.save(model, path)
    return fastsvm.load(path)


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if hasattr(ours, "get_params"):
        assert_same(*({key: value for key, value in vars(model).items() if key[0] != "_"} for model in (ours, theirs)))
    elif isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        for key in ours:
            assert_same(ours[key], theirs[key])
    elif isinstance(ours, np.random.RandomState):
        assert_array_equal(ours.random(3), theirs.random(3))
    elif sp.issparse(ours):
        assert_same(ours.toarray(), theirs.toarray())
    elif isinstance(ours, np.ndarray):
        assert (ours.dtype, ours.shape, ours.tolist()) == (theirs.dtype, theirs.shape, theirs.tolist())
    else:
        assert ours == theirs


@pytest.mark.slow
@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix, sp.csr_array])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_a_loaded_model_is_the_saved_one(model, form, path):
    model = clone(model).fit(form(X), y)
    loaded = reloaded(model, path)
    assert_same(loaded, model)
    for method in filter(lambda name: hasattr(model, name), METHODS):
        assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))
    assert_array_equal(pickle.loads(pickle.dumps(loaded)).predict(X), model.predict(X))
    assert_array_equal(clone(loaded).fit(X, y).predict(X), clone(model).fit(X, y).predict(X))


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["é", "b b", ""]),
        np.array(["é", "b\0", "c"], object),
        np.array([b"a", b"bc", b"\xff"]),
        np.array([True, False, True]),
        np.array([2**64 - 1, 0, 5], np.uint64),
        np.array([2**70, 0, -5], object),
        np.array([3, 1, 2], ">i2"),
        np.array([3, 1, 2], np.float32),
        np.array(["2020-01-01", "2021-01-01", "1900-01-01"], "datetime64[D]"),
        np.array([datetime.date(2020, 1, day) for day in (1, 2, 3)]),
    ],
    ids=lambda labels: labels.dtype.str,
)
def test_labels_keep_their_type(labels, path):
    model = SVC().fit(X, labels[y])
    predicted = reloaded(model, path).predict(X)
    assert predicted.tolist() == model.predict(X).tolist()
    assert predicted.dtype.name == model.classes_.dtype.name


@pytest.mark.parametrize("model", [SVC(), SVCCV(**GRID)], ids=["plain", "search"])
def test_column_names_are_still_checked(model, path):
    frame = pd.DataFrame(X, columns=list("abcd"))
    loaded = reloaded(model.fit(frame, y), path)
    assert_array_equal(loaded.predict(frame), model.predict(frame))
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(frame[list("dcba")])


def test_precomputed_kernel(path):
    model = SVC(kernel="precomputed").fit(X @ X.T, y)
    assert_array_equal(reloaded(model, path).decision_function(X @ X.T), model.decision_function(X @ X.T))


def test_a_model_fitted_on_a_gpu_predicts_without_one(path):
    model = SVC().fit(X, y)
    expected = model.predict(X)
    assert_array_equal(reloaded(model.set_params(device="cuda"), path).predict(X), expected)


def test_a_file_can_name_only_kernels_and_splitters():
    assert set(_KERNELS) == set(kernels.__all__) - {"KernelReport", "check_kernel"}
    assert len(_SPLITTERS) >= 15 and all(hasattr(kind, "get_n_splits") for kind in _SPLITTERS.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", _SPLITTERS)
def test_scikit_learns_splitters_are_kept(name, path):
    settings = {"LeavePOut": [2], "LeavePGroupsOut": [2], "PredefinedSplit": [np.arange(50) % 3]}.get(name, [])
    splitter = getattr(model_selection, name)(*settings)
    search = SVCCV(**GRID).fit(X, y).set_params(cv=splitter)
    assert repr(reloaded(search, path).cv) == repr(splitter)


def test_a_list_of_splits_is_kept_and_refit_may_be_false(path):
    splits = list(model_selection.KFold(2, shuffle=True, random_state=0).split(X))
    search = SVRCV(**GRID | {"cv": splits}, refit=False).fit(X, y)
    assert_array_equal(reloaded(search, path).fit(X, y).best_score_, search.best_score_)


def test_a_scoring_function_is_dropped_aloud_and_never_replaced(path):
    search = SVCCV(**GRID, scoring=make_scorer(accuracy_score)).fit(X, y)
    with pytest.warns(UserWarning, match="in scoring"):
        loaded = reloaded(search, path)
    assert_array_equal(loaded.predict(X), search.predict(X))
    with pytest.raises(ValueError, match="not saved"):
        loaded.score(X, y)


class Derived(SVC):
    pass


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (SVC, NotFittedError, "not fitted"),
        (SVCCV, NotFittedError, "not fitted"),
        (lambda: SVC(kernel=lambda A, B: A @ B.T).fit(X, y), ValueError, "callable kernel"),
        (lambda: SVC().fit(X, np.array([decimal.Decimal(int(n)) for n in y])), ValueError, "Decimal in classes_"),
        (lambda: SVC().fit(X, y).set_params(tol=-1), ValueError, "tol must be"),
        (lambda: Derived().fit(X, y), TypeError, "pickle"),
        (lambda: make_pipeline(StandardScaler(), SVC()).fit(X, y), TypeError, "pickle"),
    ],
)
def test_a_refusal_leaves_the_old_file(make, error, cause, path):
    path.write_bytes(b"before")
    with pytest.raises(error, match=cause):
        fastsvm.save(make(), path)
    assert path.read_bytes() == b"before"
    assert os.listdir(path.parent) == [path.name]


def test_every_changed_byte_and_every_cut_is_noticed(path):
    fastsvm.save(SVC().fit(X[::10], y[::10]), path)
    whole = path.read_bytes()
    flipped = (whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :] for at in range(len(whole)))
    for damaged in (*flipped, *(whole[:at] for at in range(len(whole))), whole + b"\0"):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"the\.model"):
            fastsvm.load(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps(SVC()), "not a fastsvm model"),
        (b"svm_type c_svc\n", "load_libsvm_model"),
        (b"", "empty"),
        (b"\x89fastsvm" + struct.pack("<IQ", 99, 0), "version 99.*Upgrade"),
    ],
)
def test_other_files_are_named_for_what_they_are(content, cause, path):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=rf"the\.model.*{cause}"):
        fastsvm.load(path)


class Forgery:
    """Reads and writes the format from its description in the docs, with a valid checksum."""

    def __init__(self, model, path):
        fastsvm.save(model, path)
        self.path, content = path, path.read_bytes()
        start = 20 + int.from_bytes(content[12:20], "little")
        self.header, self.arrays = json.loads(content[20:start]), []
        for entry in self.header["arrays"]:
            array = np.frombuffer(content, entry["dtype"], int(np.prod(entry["shape"])), start)
            self.arrays.append(array.reshape(entry["shape"]).copy())
            start += array.nbytes
        self.fitted = self.header["model"]["attributes"]

    def array(self, name, part=None):
        return self.arrays[(self.fitted[name]["csr_array"][part] if part else self.fitted[name])["array"]]

    def load(self):
        text = json.dumps(self.header).encode()
        content = b"\x89fastsvm" + struct.pack("<IQ", 1, len(text)) + text + b"".join(a.tobytes() for a in self.arrays)
        self.path.write_bytes(content + hashlib.sha256(content).digest())
        return fastsvm.load(self.path)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda f: f.array("support_vectors_", 2).put(0, 4), "indices"),
        (lambda f: f.array("support_vectors_", 2).put(0, -1), "indices"),
        (lambda f: f.array("support_vectors_", 2).put(0, 1), "indices"),
        (lambda f: f.array("support_vectors_", 3).put(1, 10**6), "indices"),
        (lambda f: f.array("dual_coef_", 2).put(0, 10**6), "indices"),
        (lambda f: f.array("dual_coef_", 1).put(0, np.nan), "finite"),
        (lambda f: f.array("n_support_").put(0, 1000), "add up"),
        (lambda f: f.array("support_").put(0, -1), "out of range"),
        (lambda f: f.array("classes_").put(0, 1), "distinct"),
        (lambda f: f.fitted.update(n_features_in_=3), "shape"),
        (lambda f: f.fitted.update(intercept_=f.fitted.pop("probA_")), "probA_"),
        (lambda f: f.fitted.update(probA_=f.fitted["intercept_"], intercept_=f.fitted["probA_"]), "shape"),
        (lambda f: f.fitted.update(probA_=f.fitted["intercept_"]), "not valid"),
        (lambda f: f.fitted.update(__class__=1), "not a fitted attribute"),
        (lambda f: f.header["arrays"][0].update(shape=[10**15]), "more than the file"),
        (lambda f: f.header["arrays"][0].update(dtype="|O"), "does not allow"),
        (lambda f: f.header["arrays"].pop(), "less than the file"),
        (lambda f: f.header["model"].update(estimator="Pipeline"), "must be one of"),
        (lambda f: f.header["model"]["state"].update(pairwise=True), "shape"),
        (lambda f: f.header["model"]["kernel"].update(gamma=-1), "gamma"),
    ],
)
def test_parts_that_disagree_are_refused_despite_a_valid_checksum(edit, cause, path):
    model = SVC(multiclass="ovr").fit(sp.csr_array(X), y)
    forgery = Forgery(model, path)
    assert_array_equal(forgery.load().predict(X), model.predict(X))
    edit(forgery)
    with pytest.raises(ValueError, match=rf"the\.model.*{cause}"):
        forgery.load()


def test_a_precomputed_column_beyond_the_width_is_refused(path):
    forgery = Forgery(SVC(kernel="precomputed").fit(X @ X.T, y), path)
    forgery.array("support_").put(0, len(X))
    with pytest.raises(ValueError, match="out of range"):
        forgery.load()


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def test_any_wrong_value_in_the_header_is_harmless_or_a_value_error(path):
    model = SVC(multiclass="ovo").fit(sp.csr_array(X), y)
    forgery, refused = Forgery(model, path), 0
    for node, key in places(forgery.header):
        right = node[key]
        for node[key] in (None, -1, 10**30, "x", [], {}, {"array": 0}):
            try:
                loaded = forgery.load()
            except ValueError as error:
                assert "the.model" in str(error)
                refused += 1
            else:
                assert loaded.predict(X).shape == y.shape
        node[key] = right
    assert refused > 500


HUGE = {"range": [0, 3_000_000, 1]}


def added(forgery, dtype, shape):
    forgery.header["arrays"].append({"dtype": dtype, "shape": shape})
    return {"array": len(forgery.header["arrays"]) - 1}


@pytest.mark.parametrize(
    "edit",
    [
        lambda f: f.header["model"]["parameters"].update(C={"dict": [HUGE]}),
        lambda f: f.header["model"]["parameters"].update(cv={"dict": [HUGE]}),
        lambda f: f.header["model"]["parameters"].update(cv={"splitter": ["PredefinedSplit", {"test_fold": HUGE}]}),
        lambda f: f.header["model"]["state"].update(libsvm_extras={"dict": [["probA", HUGE]]}),
        lambda f: f.header["model"]["parameters"].update(C={"dict": [added(f, "<f8", [10**7, 0])]}),
        lambda f: f.fitted.update(classes_=added(f, "<U99999999", [0])),
    ],
)
def test_a_small_file_cannot_allocate_much(edit, path):
    forgery = Forgery(SVC().fit(X, y), path)
    edit(forgery)
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"the\.model"):
        forgery.load()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


def test_a_search_keeps_its_ranges(path):
    splits = [(range(0, 50, 2), range(1, 50, 2))]
    fastsvm.save(SVCCV(Cs=range(1, 3), gammas=range(1, 2), cv=splits).fit(X, y), path)
    assert (fastsvm.load(path).Cs, fastsvm.load(path).cv) == (range(1, 3), splits)


@pytest.mark.parametrize("file", FIXTURES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_model_of_any_format_is_saved_again_in_the_newest(file, path):
    fastsvm.save(fastsvm.load(file), path)
    assert path.read_bytes()[8] == NEWEST_VERSION


@pytest.mark.parametrize("file", FIXTURES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_files_of_every_format_open_and_predict_as_when_written(file):
    """Never regenerate these files: they stand for the ones that users have."""
    assert {file.parent.name for file in FIXTURES} == {f"version-{number}" for number in range(1, 6)}
    model, expected = fastsvm.load(file), json.loads(file.with_suffix(".json").read_text())
    rows = expected.pop("X")
    rows = sp.csr_array(tuple(rows["csr"]), rows["shape"]) if isinstance(rows, dict) else np.array(rows)
    for method, values in expected.items():
        result = getattr(model, method)(rows)
        if result.dtype.kind == "f":
            assert_allclose(result, values, atol=1e-3)
        else:
            assert result.tolist() == values
