"""`predict` may use coarse values, and still gives the labels that exact scores imply."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from samples import embeddings, needs_coarse_values

from fastsvm import SVC, NuSVC
from fastsvm._model.classes import Classes
from fastsvm._model.tile_predictor import TilePredictor

pytestmark = needs_coarse_values


@pytest.fixture
def exact_rows(monkeypatch):
    """A list that gains the number of rows in each piece that is scored exactly."""
    monkeypatch.setattr("fastsvm._model.tile_predictor._LEAST_COARSE_VECTORS", 100)
    counted, sums = [], TilePredictor.sums
    monkeypatch.setattr(TilePredictor, "sums", lambda self, X, pool: counted.append(X.shape[0]) or sums(self, X, pool))
    return counted


def in_small_batches(model, X):
    return np.concatenate([model.predict(X[start : start + 200]) for start in range(0, X.shape[0], 200)])


def between_rows(X, count=3000):
    """Rows of which many lie near a boundary."""
    first, second = np.random.default_rng(0).integers(len(X), size=(2, count))
    return (X[first] + X[second]) / 2


def near_boundaries(model, X, n_halvings=12):
    """Rows so close to a boundary that coarse values of any CPU leave them in doubt."""
    near, far = X[:200], X[200:400]
    labels = model.predict(near)
    for _ in range(n_halvings):
        middle = (near + far) / 2
        is_same = (model.predict(middle) == labels)[:, None]
        near, far = np.where(is_same, middle, near), np.where(is_same, far, middle)
    return near


@pytest.mark.parametrize(
    ("n_classes", "model"),
    [
        (2, SVC(C=10)),
        (2, NuSVC(nu=0.3)),
        (5, SVC(C=10, multiclass="mixed")),
        (5, SVC(multiclass="ovr")),
        (5, SVC(multiclass="ovo")),
        (5, SVC(multiclass="ovo", break_ties=True)),
    ],
)
def test_labels_are_those_of_exact_scores_which_few_rows_need(n_classes, model, exact_rows):
    X, y = embeddings(1500, 200, n_classes)
    model.fit(X, y)
    new = np.vstack([between_rows(X), near_boundaries(model, X)])
    exact_rows.clear()
    labels = model.predict(new)
    assert 0 < sum(exact_rows) < len(new) / 2
    assert_array_equal(labels, in_small_batches(model, new))
    assert_array_equal(labels, model.predict(sp.csr_array(new)))


def test_many_labels_at_once(exact_rows):
    X, y = embeddings(1500, 200, 4)
    model, new = SVC().fit(X, np.c_[y % 2, y // 2, y == 0]), between_rows(X)
    assert_array_equal(model.predict(new), model.decision_function(new) > 0)


def test_rows_of_any_size_and_off_the_grid(exact_rows):
    X, y = embeddings(1500, 400, 3)
    X = np.rint(40 * X + 100).clip(0, 255)
    model, new = SVC().fit(X, y), np.vstack([X[:600], between_rows(X, 600), X[:30] * np.logspace(0, 100, 30)[:, None]])
    assert_array_equal(model.predict(new), model.decision_function(new).argmax(axis=1))


def test_probabilities_and_float64_use_exact_scores(exact_rows):
    X, y = embeddings(1500, 200)
    for model in (SVC(probability=True).fit(X, y), SVC(precision="float64").fit(X, y)):
        exact_rows.clear()
        model.predict(X)
        assert sum(exact_rows) == len(X)


@pytest.mark.parametrize("way", ["pairs", "rest", "mixed"])
def test_no_error_within_the_bounds_changes_a_label_that_is_sure(way):
    rng = np.random.default_rng(0)
    mixing = np.eye(5, 4) + 0.3 * rng.standard_normal((5, 4)) if way == "mixed" else None
    classes = Classes(np.arange(4), np.ones(4), way == "pairs", mixing=mixing)
    scores = rng.standard_normal((4000, 6 if way == "pairs" else 4))
    errors = 0.3 * rng.random(scores.shape)
    is_sure = classes.are_sure(scores, errors)
    assert 0.2 < is_sure.mean() < 0.9
    for break_ties in (False, True) * 20:
        moved = scores + errors * rng.choice([-1, 1], scores.shape)
        assert_array_equal(*(classes.predict(each, False, break_ties)[is_sure] for each in (scores, moved)))
