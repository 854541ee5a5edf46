"""LinearSVC and LinearSVR as users meet them."""

import os
import pickle
import signal
import threading
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from linear_oracle import LOSSES, objectives
from numpy.testing import assert_allclose, assert_array_equal
from samples import estimator, task
from sklearn import svm
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, recall_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastsvm
from fastsvm import LinearSVC, LinearSVR
from fastsvm._linear import smoothing, solve
from fastsvm.io import save_libsvm_model, to_sklearn


def bits(model):
    return joblib.hash([model.coef_, model.intercept_, model.duality_gap_, model.n_iter_])


def wide(name, count=3000):
    X = sp.random(count, 8000, 0.005, "csr", random_state=np.random.default_rng(0))
    scores = X @ np.cos(np.arange(8000))
    return X, np.digitize(scores, [-1, 0, 1]) if name == "LinearSVC" else scores


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([estimator(name, **options) for name, options in LOSSES.values()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["LinearSVC", "LinearSVR"])
def test_the_defaults_are_scikit_learns(name):
    theirs = getattr(svm, name)().get_params()
    assert estimator(name).get_params().items() >= theirs.items()
    assert LinearSVC("l1", "hinge").get_params().items() >= svm.LinearSVC("l1", "hinge").get_params().items()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"multi_class": "crammer_singer"}, "does not solve multi_class=.crammer_singer"),
        ({"penalty": "l1", "loss": "hinge"}, "not supported"),
        ({"loss": "l2"}, "loss must be"),
        ({"C": np.inf}, "C must be a finite"),
        ({"intercept_scaling": 0}, "intercept_scaling must be"),
        ({"dual": "yes"}, "dual must be"),
        ({"C": 1e308}, "overflows"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        LinearSVC(**options).fit(*task("SVC"))


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
def test_same_bits_for_any_n_jobs(loss):
    name, options = LOSSES[loss]
    for X, y in (task(name, 40_000, 12, n_classes=2), wide(name)):
        assert len({bits(estimator(name, n_jobs=n_jobs, **options).fit(X, y)) for n_jobs in (1, 2, 5)}) == 1


def test_classes_that_do_not_fit_in_memory_together_get_the_same_model(monkeypatch):
    X, y = task("SVC", 2000, n_classes=5)
    together = LinearSVC().fit(X, y)
    monkeypatch.setattr(solve, "_GROUP_BYTES", 200_000)
    assert_allclose(LinearSVC().fit(X, y).coef_, together.coef_, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8])
def test_a_memory_map_or_a_c_ordered_array_is_not_copied(dtype, tmp_path):
    X, y = task("SVC", 60_000, 150)
    np.save(tmp_path / "X.npy", X := (10 * X).astype(dtype))
    mapped, expected = np.load(tmp_path / "X.npy", mmap_mode="r"), LinearSVC().fit(X, y)
    for rows in (mapped, X) if dtype != np.int8 else (mapped,):
        tracemalloc.start()
        model, peak = LinearSVC().fit(rows, y), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2 * X.size and bits(model) == bits(expected)


def test_any_layout_gives_the_same_model():
    X, y = task("SVC", 300, n_classes=3, density=0.5)
    expected, hashed = LinearSVC().fit(X, y), sp.hstack([sp.csr_array((300, 10**6)), X], "csr")
    for rows in (np.asfortranarray(X), pd.DataFrame(X), X.tolist(), sp.csc_matrix(X), hashed):
        model = LinearSVC().fit(rows, y)
        assert_allclose(model.coef_[:, -5:], expected.coef_, atol=1e-9)
        assert_allclose(model.decision_function(rows), expected.decision_function(X), atol=1e-9)


def test_a_rows_score_does_not_depend_on_the_other_rows():
    X, y = task("SVC", 1001, 37, n_classes=3)
    model = LinearSVC().fit(X, y)
    assert_array_equal(np.vstack([model.decision_function(row[None]) for row in X]), model.decision_function(X))


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
def test_a_warm_start_is_sooner_and_reaches_the_same_optimum(loss):
    name, options = LOSSES[loss]
    for X, y in (task(name, 9000, 12), wide(name)):
        model = estimator(name, warm_start=True, **options).fit(X, y)
        cold_steps = model.n_iter_
        assert model.fit(X, y).n_iter_ < cold_steps
        least = objectives(estimator(name, C=3, **options).fit(X, y), X, y)
        for start in (pickle.loads(pickle.dumps(model)), model):
            assert_allclose(objectives(start.set_params(C=3).fit(X, y), X, y), least, rtol=1e-4)
        other = model.fit(X[::-1], y[::-1]).fit(X[:900], y[:900]).fit(X, y)
        assert_allclose(objectives(other, X, y), least, rtol=1e-4)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_probabilities_are_calibrated(n_classes):
    X, y = make_blobs(4000, 6, centers=n_classes, cluster_std=8, random_state=0)
    model = LinearSVC(probability=True, random_state=0).fit(X[:2000], y[:2000])
    p = model.predict_proba(X[2000:])
    assert_array_equal(model.predict(X[2000:]), p.argmax(axis=1))
    assert abs(p.max(axis=1).mean() - model.score(X[2000:], y[2000:])) < 0.03 and log_loss(y[2000:], p) < 0.9
    assert not hasattr(LinearSVC(), "predict_proba")


def test_probabilities_keep_class_weights_and_tiny_classes():
    X, y = make_blobs([1900, 100], 3, cluster_std=7, random_state=0)
    plain, calibrated = (LinearSVC(class_weight="balanced", probability=p, random_state=0).fit(X, y) for p in (0, 1))
    assert recall_score(y, calibrated.predict(X)) > recall_score(y, plain.predict(X)) - 0.05
    X, y = make_blobs([40, 40, 2, 1], 8, cluster_std=0.5, random_state=0)
    assert LinearSVC(probability=True, random_state=0).fit(X, y).score(X, y) == 1


def test_max_time_covers_calibration():
    with pytest.warns(ConvergenceWarning, match="probabilities of LinearSVC are rough"):
        model = LinearSVC(max_time=1e-9, probability=True).fit(*task("SVC", 5000, n_classes=3))
    assert model.fit_status_ == 2 and np.isfinite(model.predict_proba(np.zeros((1, 5)))).all()


def test_a_useless_optimum_warns():
    X, y = make_blobs(600, centers=[[-9, 0], [0, 0], [9, 0]], random_state=0)
    with pytest.warns(UserWarning, match=r"learnt nothing about 1 of its 3 classes \(1\)"):
        LinearSVC(loss="hinge").fit(X, y)
    with pytest.warns(UserWarning, match="holds every target"):
        LinearSVR(epsilon=5).fit(X, y)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_leaves_no_thread_and_no_model(monkeypatch):
    X, y = task("SVC", 200_000, 20)
    model, sweep = LinearSVC(n_jobs=3), smoothing.score_and_measure

    def interrupted(*arguments):
        monkeypatch.setattr(smoothing, "score_and_measure", sweep)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    LinearSVC().fit(X[:99], y[:99])
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(smoothing, "score_and_measure", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    signal.signal(signal.SIGINT, handler)
    assert not hasattr(model, "coef_") and not [t for t in threading.enumerate() if t.name.startswith("fastsvm")]


def test_the_progress_bar_counts_the_problems(capsys):
    LinearSVC(verbose=1, probability=True).fit(*task("SVC", n_classes=3))
    assert "15/15" in (printed := capsys.readouterr().err) and "duality gap" in printed


@pytest.mark.parametrize("loss", LOSSES)
def test_the_model_is_its_weights_alone_and_can_be_stored(loss, tmp_path):
    name, options = LOSSES[loss]
    X, y = task(name, 20_000)
    X = pd.DataFrame(X, columns=list("abcde"))
    model = estimator(name, intercept_scaling=np.inf, warm_start=True, **options).fit(X, y)
    fastsvm.save(model, tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 2000 and len(pickle.dumps(model)) < 4000
    assert b"fastsvm._" not in pickle.dumps(model)
    for copy in (fastsvm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert bits(copy) == bits(model) and copy.get_params() == model.get_params()
        assert_array_equal(copy.predict(X), model.predict(X))
    converted = to_sklearn(model)
    assert type(converted) is getattr(svm, name)
    assert_allclose(converted.predict(X), model.predict(X), atol=1e-12)
    with pytest.raises(ValueError, match="keeps none"):
        save_libsvm_model(model, tmp_path / "other")


def test_editing_the_weights_changes_the_model():
    X, y = task("SVC")
    model = LinearSVC().fit(X, y)
    model.predict(X)
    model.coef_[0, 1:], model.intercept_ = 0, np.zeros(1)
    for form in (model.sparsify, model.densify):
        assert_allclose(form().decision_function(X), X[:, 0] * model.coef_[0, 0])
    model.coef_ = np.ones((1, 4))
    with pytest.raises(ValueError, match="coef_ has 4 features"):
        model.predict(X)
