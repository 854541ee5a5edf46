"""Ordinary calls in which a leak, an ignored argument or a useless optimum could go unnoticed."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from oracle import gram
from samples import estimator, rows, task
from sklearn.datasets import make_circles
from sklearn.metrics import average_precision_score, make_scorer
from sklearn.model_selection import LeaveOneGroupOut, ShuffleSplit, TimeSeriesSplit

import fastsvm
from fastsvm import SVC, SVCCV, SVR, SVRCV, LinearSVC, LocalSVC
from fastsvm.kernels import RBF, Polynomial

SEEDED = {"C": 10, "probability": True, "random_state": 0}


def rbf(A, B):
    return gram(np.asarray(A, float), np.asarray(B, float), gamma=0.01)


def on_disk(X, folder):
    np.save(folder / "X.npy", np.asfortranarray(X))
    return np.load(folder / "X.npy", mmap_mode="r")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear", "sparse", "precomputed", "function", "objects", "memory map", "local"])
def test_copies_of_a_row_do_not_leak_into_calibration(kind, tmp_path):
    rng = np.random.default_rng(0)
    count = 800 if kind == "local" else 150
    X, y = np.tile(rng.normal(size=(count, 100)), (5, 1)), np.tile(rng.integers(0, 2, count), 5)
    new = rng.normal(size=(300, 100))
    model, X, new = {
        "linear": lambda: (LinearSVC(**SEEDED), X, new),
        "sparse": lambda: (LinearSVC(**SEEDED), sp.csr_array(X), new),
        "precomputed": lambda: (SVC(kernel="precomputed", **SEEDED), rbf(X, X), rbf(new, X)),
        "function": lambda: (SVC(kernel=rbf, **SEEDED), X, new),
        "objects": lambda: (SVC(kernel=rbf, **SEEDED), X.astype(object), new),
        "memory map": lambda: (SVC(**SEEDED), on_disk(X, tmp_path), new),
        "local": lambda: (LocalSVC(cell_size=400, **SEEDED), X, new),
    }[kind]()
    assert model.fit(X, y).predict_proba(new).max(axis=1).mean() < 0.62, "the labels are noise"


@pytest.mark.slow
def test_pairs_of_many_classes_are_as_sure_as_they_are_right():
    rng = np.random.default_rng(0)
    y = np.arange(1200) % 60
    X = rng.standard_normal((60, 32))[y] + rng.standard_normal((len(y), 32))
    chances = SVC(multiclass="ovo", **SEEDED).fit(X[:600], y[:600]).predict_proba(X[600:])
    assert chances.max(axis=1).mean() == pytest.approx(np.mean(chances.argmax(axis=1) == y[600:]), abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("cv", [LeaveOneGroupOut(), ShuffleSplit(60, test_size=4, random_state=0), TimeSeriesSplit(30)])
@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_pruning_counts_its_evidence_in_rows(cv):
    X, y = make_circles(1000, noise=0.1, factor=0.5, random_state=0)
    groups = np.where(np.arange(1000) < 4, 0, np.arange(1000) % 4 + 1)
    assert SVCCV(cv=cv, Cs=3, gammas=3, prune=True).fit(X, y, groups=groups).best_score_ > 0.95


def test_scorers_do_not_affect_each_other():
    X, level = rows(200)
    y, grid = np.where(level > 0.5, "fraud", "honest"), {"kernels": "rbf", "Cs": [1], "gammas": [0.1], "cv": 3}
    fraud = make_scorer(average_precision_score, response_method="decision_function", pos_label="fraud")
    both = SVCCV(scoring={"auc": "roc_auc", "fraud": fraud}, refit="fraud", **grid).fit(X, y)
    alone = SVCCV(scoring=fraud, **grid).fit(X, y)
    assert both.best_score_ == alone.best_score_ > 0.6 and both.score(X, y) == alone.score(X, y)


@pytest.mark.filterwarnings("ignore:The best candidate")
@pytest.mark.parametrize("kernels", ["rbf", [RBF()]], ids=str)
def test_a_search_learns_outputs_of_any_size_and_its_parameters_rebuild_the_winner(kernels, tmp_path):
    X, y = rows(200, 2)
    for Y in (y / 100, np.c_[1e4 * y, X[:, 0] * X[:, 1]]):
        search = SVRCV(kernels=kernels, Cs=4, gammas=3, cv=3).fit(X, Y)
        assert (np.mean((search.predict(X) - Y) ** 2, axis=0) < 0.1 * Y.var(axis=0)).all()
        fastsvm.save(search, tmp_path / "model")
        for other in SVR(**search.best_params_).fit(X, Y), fastsvm.load(tmp_path / "model"):
            assert_allclose(other.predict(X), search.predict(X))
        assert_allclose(fastsvm.io.to_sklearn(search).predict(X), search.predict(X), atol=1e-3)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_each_output_can_have_its_own_C_and_epsilon(kernel):
    X, y = rows(2100)
    Y = np.c_[100 * y, X[:, 2]]
    both = SVR(kernel=kernel, C=[100, 1], epsilon=[10, 0.01]).fit(X, Y).predict(X)
    assert_allclose(both[:, 0], SVR(kernel=kernel, C=100, epsilon=10).fit(X, Y[:, 0]).predict(X), atol=0.05)
    assert_allclose(both[:, 1], SVR(kernel=kernel, C=1, epsilon=0.01).fit(X, Y[:, 1]).predict(X), atol=0.005)
    with pytest.raises(ValueError, match="C has 3 values"):
        SVR(C=[1, 2, 3]).fit(X, Y)


def test_a_parameter_beside_a_kernel_object_is_the_same_refused_or_named():
    X, y = task("SVC", 60)
    assert SVC(kernel=RBF(5.0), gamma=5).fit(X, y).gamma_ == 5
    for model in SVC(kernel=RBF(), gamma=5), SVC(kernel=Polynomial(), degree=2), SVCCV(kernels=[Polynomial()], coef0=1):
        with pytest.raises(ValueError, match=r"(gamma|degree|coef0)=\d differs"):
            model.fit(X, y)
    with pytest.warns(UserWarning, match="has no gamma"):
        SVC(kernel=RBF() + RBF(2.0), gamma=5).fit(X, y)


@pytest.mark.parametrize("name", ["SVR", "NuSVR", "LinearSVR", "LocalSVR"])
def test_a_C_that_is_far_too_small_for_the_targets_is_named(name):
    X, y = rows(500)
    with pytest.warns(UserWarning, match="C=1 is far too small"):
        estimator(name).fit(X, 2e5 + 1e5 * y)
    noise = np.random.default_rng(1).standard_normal(500)
    with warnings.catch_warnings(action="error"):
        estimator(name).fit(X, noise)
        estimator(name).fit(X, 20 + y)
        estimator(name, C=1e5).fit(X, 2e5 + 1e5 * y)


@pytest.mark.parametrize("cell_size", [8000, 300])
def test_a_local_model_names_a_class_that_it_has_not_learnt(cell_size):
    X = np.random.default_rng(0).standard_normal((3000, 2))
    y = np.where(np.arange(3000) % 20 == 0, 2, X[:, 0] > 0)
    with pytest.warns(UserWarning, match=r"learnt nothing about 1 of its 3 classes \(2\)"):
        LocalSVC(kernel="linear", multiclass="ovr", cell_size=cell_size, random_state=0).fit(X, y)


@pytest.mark.parametrize("model", [SVC(), SVCCV(Cs=[1], gammas=[0.1], cv=2)], ids=["plain", "search"])
def test_score_takes_the_labels_that_fit_took(model):
    X, y = task("SVC", 100, n_classes=3)
    table = np.eye(3, dtype=int)[y]
    forms = [pd.DataFrame(table).astype(dtype) for dtype in ("Int64", "boolean", {0: bool, 1: int})]
    for plain, given in [*((table, form) for form in forms), (y, y.astype(object))]:
        assert model.fit(X, given).score(X, given) == model.score(X, plain)
