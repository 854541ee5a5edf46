"""The fitted model as one object of plain data."""

import copy
import io
import pickle
from dataclasses import replace

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import ESTIMATORS, estimator, task
from sklearn.pipeline import make_pipeline

import fastsvm
from fastsvm import SVC, SVCCV, SVRCV
from fastsvm._model.predictor import Predictor
from fastsvm._model.tile_predictor import TilePredictor

X, y = task("SVC", 90, n_classes=3)
GRID = {"Cs": [1.0], "gammas": [0.2], "cv": 2}


class NameRecorder(pickle.Unpickler):
    def find_class(self, module, name):
        self.names.add(f"{module}.{name}")
        return super().find_class(module, name)


@pytest.mark.parametrize(
    "model",
    [
        *map(estimator, ESTIMATORS),
        SVC(kernel=fastsvm.kernels.RBF(0.3), multiclass="ovo", probability=True),
        SVC(kernel=np.inner),
        SVCCV(**GRID),
        SVRCV(**GRID),
        make_pipeline(fastsvm.io.RangeScaler(), SVC(kernel="linear")),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_pickle_names_only_public_classes(model):
    expected = model.fit(X, y).predict(X)
    reader = NameRecorder(io.BytesIO(pickle.dumps(model)))
    reader.names = set()
    assert_array_equal(reader.load().predict(X), expected)
    ours = [name for name in reader.names if name.startswith("fastsvm")]
    assert ours and [name for name in ours if "._" in name] == []


def test_the_public_attributes_are_the_models_own_arrays():
    svc = SVC(probability=True).fit(X, y)
    public = {name for name in vars(svc) if name.endswith("_") and name != "n_features_in_"}
    assert public == svc._model.attributes().keys()
    assert all(getattr(svc, name) is value for name, value in svc._model.attributes().items())


def test_assigning_an_attribute_changes_this_model_and_no_copy(tmp_path):
    svc = SVC(multiclass="ovr").fit(X, y)
    scores, labels, twin = svc.decision_function(X), svc.predict(X), copy.copy(svc)
    svc.dual_coef_, svc.intercept_, svc.classes_ = 2 * svc.dual_coef_, 2 * svc.intercept_, np.array(["a", "b", "c"])
    fastsvm.save(svc, tmp_path / "model")
    for model in (svc, fastsvm.load(tmp_path / "model")):
        assert_allclose(model.decision_function(X), 2 * scores, atol=1e-3)
        assert_array_equal(model.predict(X), np.array(["a", "b", "c"])[labels])
    assert_array_equal(twin.decision_function(X), scores)


class Weights(Predictor):
    """A score function with no kernel and no support vectors, which is also its own predictor."""

    takes_any_rows = False

    def __init__(self, w):
        self.w, self.n_problems, self.row_ns = w, len(w), 1.0

    def predictor(self, allowed_error, on_gpu):
        return self

    def attributes(self):
        return {"weights_": self.w}

    def sums(self, X, pool):
        return self.w @ X.T


def test_a_model_need_not_be_a_sum_over_support_vectors():
    svc, other = SVC(kernel="linear", probability=True).fit(X, y), SVC(probability=True)
    other.n_features_in_ = X.shape[1]
    other._adopt(replace(svc._model, function=Weights(svc.coef_)))
    assert hasattr(other, "weights_") and not hasattr(other, "support_")
    assert_allclose(other.predict_proba(X), svc.predict_proba(X), atol=1e-9)


def test_wide_rows_fill_the_tiles(monkeypatch, as_if_large):
    X = np.random.default_rng(0).standard_normal((128, 40_000))
    model, sizes, sums = SVC(n_jobs=1).fit(X[:20], np.arange(20) % 2), [], TilePredictor.sums
    monkeypatch.setattr(TilePredictor, "sums", lambda self, X, pool: sizes.append(len(X)) or sums(self, X, pool))
    expected = oracle.gram(X, model.support_vectors_, gamma=model.gamma_) @ model.dual_coef_[0] + model.intercept_
    np.testing.assert_allclose(model.decision_function(X), expected, atol=5e-4)
    assert sizes == [64, 64]
