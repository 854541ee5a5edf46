"""`probability=True`."""

import time

import numpy as np
import pytest
import scipy.sparse as sp
from libsvm import svmutil
from numpy.testing import assert_allclose, assert_array_equal
from samples import estimator, rows, task
from scipy.special import softmax
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

from fastsvm import SVC, load, save
from fastsvm._training import driver, schedule, solving

SEEDED = {"probability": True, "random_state": 0}
MODES = [("SVC", "ovr", 2), ("SVC", "ovr", 4), ("SVC", "ovo", 4), ("NuSVC", "ovo", 2), ("NuSVC", "ovo", 4)]
each_mode = pytest.mark.parametrize(("name", "mode", "n_classes"), MODES)


def calibrated(name, mode, **options):
    return estimator(name, multiclass=mode, **SEEDED | ({"nu": 0.5} if name == "NuSVC" else {}) | options)


@each_mode
def test_the_most_probable_class_is_predicted(name, mode, n_classes):
    X, y = task(name, n_classes=n_classes)
    model, new = calibrated(name, mode).fit(X, np.array(list("dcba"))[y]), 3 * rows(2000, seed=1)[0]
    p = model.predict_proba(new)
    assert p.shape == (2000, n_classes) and (p > 0).all()
    assert_allclose(p.sum(axis=1), 1)
    assert_array_equal(model.classes_[p.argmax(axis=1)], model.predict(new))
    assert_allclose(np.exp(model.predict_log_proba(new)), p)
    assert_allclose(model.predict_proba(new[:1]), p[:1], rtol=1e-12)
    plain = calibrated(name, mode, probability=False).fit(X, np.array(list("dcba"))[y])
    assert_array_equal(model.decision_function(new), plain.decision_function(new))


@each_mode
def test_log_loss_is_within_five_percent_of_libsvms(name, mode, n_classes):
    X, y = task(name, 2600, n_classes=n_classes)
    train, test = slice(600), slice(600, None)
    ours = calibrated(name, mode, gamma=0.2).fit(X[train], y[train]).predict_proba(X[test])
    with threadpool_limits(1):  # LIBSVM's OpenMP threads crawl on a busy machine
        peer = svmutil.svm_train(y[train], X[train].tolist(), f"-s {int(name == 'NuSVC')} -g 0.2 -b 1 -q")
        theirs = np.array(svmutil.svm_predict(y[test], X[test].tolist(), peer, "-b 1 -q")[2])
    assert log_loss(y[test], ours) <= 1.05 * log_loss(y[test], theirs[:, np.argsort(peer.get_labels())])


def test_classes_that_lie_between_others_draw_on_their_scores(tmp_path):
    X, y = task("SVC", 600, n_classes=6)
    model = SVC(multiclass="ovr", **SEEDED).fit(X, y)
    expected = softmax(-(model.decision_function(X) @ model.probA_ + model.probB_), axis=1)
    assert_allclose(model.predict_proba(X), expected)
    assert model.score(X, y) > SVC(multiclass="ovr").fit(X, y).score(X, y)
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


def test_the_seed_decides_the_folds():
    X, y = task("SVC", n_classes=3)
    first, again, state, other = (
        SVC(probability=True, random_state=seed).fit(X, y).predict_proba(X)
        for seed in (1, 1, np.random.RandomState(1), 2)
    )
    assert_array_equal(first, again)
    assert_array_equal(first, state)
    assert 0 < np.abs(first - other).max() < 0.2


@each_mode
@pytest.mark.parametrize(("count", "copies"), [(400, 1), (80, 3), (200, 3)])
def test_random_labels_give_no_confidence(name, mode, n_classes, count, copies):
    X, y = rows(count, 20)[0].repeat(copies, axis=0), (np.arange(count) % n_classes).repeat(copies)
    model = calibrated(name, mode, **({"C": 100} if name == "SVC" else {})).fit(X, y)
    assert model.predict_proba(rows(500, 20, seed=1)[0]).max(axis=1).mean() < 1 / n_classes + 0.12


@pytest.mark.parametrize("mode", ["ovr", "ovo"])
@pytest.mark.parametrize("sizes", [(1, 1), (2, 2), (3, 3), (1, 1, 1), (2, 2, 2), (40, 1), (40, 2), (40, 40, 1, 2, 3)])
def test_tiny_classes(mode, sizes):
    y = np.repeat(np.arange(len(sizes)), sizes)
    X = 0.1 * rows(len(y))[0] + 3 * np.eye(5)[y]
    model = calibrated("SVC", mode, C=10, gamma=0.1).fit(X, y)
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert_array_equal(model.predict(X), y)
    assert model.predict_proba(X)[-1].max() < (0.995 if mode == "ovo" and len(sizes) > 2 else 0.97)


@pytest.mark.slow
@each_mode
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("count", [80, 200, 400])
def test_integer_weights_are_repeats(name, mode, n_classes, count, layout):
    X, y = task(name, count, n_classes=n_classes)
    weights = np.random.default_rng(0).integers(0, 4, count)
    weighted = calibrated(name, mode).fit(layout(X), y, weights)
    repeated = calibrated(name, mode).fit(layout(X.repeat(weights, axis=0)), y.repeat(weights))
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=0.01)


def test_weights_that_sum_to_one_lose_no_confidence():
    X, y = task("SVC")
    light = SVC(C=len(y), **SEEDED).fit(X, y, np.full(len(y), 1 / len(y)))
    assert_allclose(light.predict_proba(X), SVC(**SEEDED).fit(X, y).predict_proba(X), atol=0.01)


@pytest.mark.parametrize("mode", ["ovr", "ovo"])
@pytest.mark.parametrize("cuts", [[3.0], [0.0, 3.0]])
def test_probabilities_follow_class_weights(mode, cuts):
    X, target = rows(4000)
    y = np.searchsorted(cuts, target + rows(4000, seed=1)[0][:, 0])
    plain, model = (
        SVC(class_weight="balanced", multiclass=mode, **options).fit(X[:1500], y[:1500]) for options in ({}, SEEDED)
    )
    rare = X[1500:][y[1500:] == len(cuts)]
    assert np.mean(model.predict(rare) == len(cuts)) > np.mean(plain.predict(rare) == len(cuts)) - 0.05
    by_class = [model.predict_proba(X[y == label]).mean(axis=0) for label in model.classes_]
    assert_allclose(np.mean(by_class, axis=0), 1 / len(by_class), atol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["ovr", "ovo"])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize(("kernel", "few"), [("linear", 1), ("linear", 2), ("linear", 5), ("rbf", 2)])
def test_probabilities_keep_the_classes_of_few_rows(mode, class_weight, kernel, few):
    centres, y, new_y = rows(8, 24)[0], np.arange(8).repeat([few] * 4 + [25] * 4), np.arange(8).repeat(100)
    X, new = centres[y] + rows(len(y), 24, seed=1)[0], centres[new_y] + rows(800, 24, seed=2)[0]
    model = SVC(kernel=kernel, multiclass=mode, class_weight=class_weight, **SEEDED).fit(X, y)
    assert model.score(new, new_y) > model.set_params(probability=False).score(new, new_y) - 0.03


@pytest.mark.parametrize("mode", ["ovr", "ovo"])
def test_max_time_covers_many_classes_and_their_calibration(mode, monkeypatch):
    """The clock here moves only when a problem, or a bundle of them, is solved."""
    now, solve, solve_bundle = [0.0], solving.solve, solving.solve_stored

    def slow(*arguments):
        now[0] += 0.05
        return solve(*arguments)

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def slow_bundle(*arguments):
        now[0] += 0.35
        return solve_bundle(*arguments)

    monkeypatch.setattr(solving, "solve", slow)
    monkeypatch.setattr(solving, "solve_stored", slow_bundle)
    monkeypatch.setattr(schedule, "_BUNDLE_ROWS", 128)
    X, y = task("SVC", 600, n_classes=40)
    with pytest.warns(ConvergenceWarning, match="no time to begin.*probabilities.*max_time"):
        model = SVC(multiclass=mode, max_time=1, n_jobs=1, **SEEDED).fit(X, y)
    assert now[0] < 1.5 and model.fit_status_ == 2
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("mode", ["ovr", "ovo"])
def test_a_class_without_weight_has_no_column(mode):
    X, y = task("SVC", n_classes=4)
    dropped = calibrated("SVC", mode).fit(X[y != 1], y[y != 1])
    assert_allclose(calibrated("SVC", mode).fit(X, y, y != 1).predict_proba(X), dropped.predict_proba(X), atol=0.01)


def test_a_calibration_cut_short_is_reported(monkeypatch):
    X, y = task("SVC")
    monkeypatch.setattr(driver, "_FOLD_TOL", 1e-3)
    model = SVC(warm_start=True, **SEEDED).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model.set_params(max_iter=10).fit(X, y)
    assert model.fit_status_ == 1 and model.kkt_violation_ <= model.tol


def test_probabilities_must_be_asked_for_before_the_fit():
    X, y = task("SVC", 50)
    model = SVC().fit(X, y)
    assert not hasattr(model, "predict_proba") and not hasattr(model, "predict_log_proba")
    with pytest.raises(NotFittedError, match="probability=False"):
        model.set_params(probability=True).predict_proba(X)


@pytest.mark.parametrize("mode", ["ovr", "ovo"])
@pytest.mark.parametrize("first", [0, 50], ids=["three classes", "two"])
@pytest.mark.parametrize("options", [{"C": 0.01}, {"C": 0.001, "kernel": "linear"}])
def test_probabilities_survive_a_small_C(mode, first, options):
    X, y = (part[first:] for part in load_iris(return_X_y=True))
    model = SVC(multiclass=mode, **options, **SEEDED).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > model.set_params(probability=False).score(X[1::2], y[1::2]) - 0.05
