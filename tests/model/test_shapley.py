"""Shapley values beside their definition, which sums over every subset of the features."""

import sys
import threading
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import shapley_values
from samples import rows, task
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import fastsvm
from fastsvm import SVC, SVCCV, SVR, explain
from fastsvm._model import shapley
from fastsvm.kernels import RBF, ChiSquared, Laplacian, Linear, Polynomial

EXACT = {"precision": "float64"}


def score_of(model):
    return getattr(model, "decision_function", model.predict)


def assert_exact(model, X, background, layout=np.asarray, score=None):
    score = score or score_of(model)
    found = explain(model, layout(X), layout(background))
    assert_allclose(found.values, [shapley_values(score, row, background) for row in X], atol=1e-5)
    assert_allclose(found.base_values + found.values.sum(axis=1), score(X), atol=1e-5)
    assert_array_equal(found.data, X)
    return found


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    "kernel",
    [
        RBF(0.3),
        RBF(30),
        Laplacian(0.5),
        ChiSquared(0.4),
        Linear(2.0),
        Polynomial(1, 0.5, 1.0),
        RBF(0.2) * Laplacian(0.1) * RBF(0.1) * ChiSquared(0.3) + 0.3 * Laplacian(1) + 0.1 * Linear(),
    ],
    ids=str,
)
def test_each_kernel(kernel, layout):
    X, y = task("SVR", 200, 6)
    X = X.clip(0)
    X[:2, 4] = X[-5:, 4] = 0  # so that a sparse block lacks this column
    assert_exact(SVR(kernel=kernel, C=3, **EXACT).fit(layout(X), y), X[:2], X[-5:], layout)


@pytest.mark.parametrize(
    "name, options, n_classes, outputs",
    [
        ("SVC", EXACT, 2, None),
        ("SVC", {"multiclass": "mixed", **EXACT}, 3, ["0", "1", "2"]),
        ("SVC", {"decision_function_shape": "ovo", **EXACT}, 3, ["0 vs 1", "0 vs 2", "1 vs 2"]),
        ("NuSVC", EXACT, 2, None),
        ("NuSVR", EXACT, 2, None),
        ("OneClassSVM", EXACT, 2, None),
        ("OneClassSVM", {"kernel": "linear", **EXACT}, 2, None),
        ("LocalSVC", EXACT, 2, None),
        ("LinearSVC", {}, 3, ["0", "1", "2"]),
        ("LinearSVR", {}, 2, None),
    ],
)
def test_each_estimator(name, options, n_classes, outputs):
    X, y = task(name, 400, 4, n_classes)
    model = getattr(fastsvm, name)(**options).fit(X + 1, y)
    assert assert_exact(model, X[:35:17], X[-40:]).output_names == outputs
    assert hasattr(model, "mixing_") == ("multiclass" in options)


def test_many_outputs_and_quantiles():
    X, y = task("SVR", 200, 4)
    found = assert_exact(SVR(**EXACT).fit(X, np.c_[y, X[:, 0]]), X[:2], X[-5:])
    assert found.output_names == ["output 0", "output 1"]
    model = fastsvm.QuantileSVR(quantile=[0.1, 0.9], **EXACT).fit(X, y)
    found = assert_exact(model, X[:2], X[-5:], score=lambda X: model._map_scores(X, np.asarray))
    assert found.output_names == ["quantile 0.1", "quantile 0.9"]


def test_pairs_that_vote_are_explained_pair_by_pair():
    X, y = task("SVC", 200, 4, 4)
    model = SVC(multiclass="ovo", **EXACT).fit(X, y)
    assert_exact(model, X[:2], X[-5:], score=lambda X: model._map_scores(X, np.asarray))


@pytest.mark.parametrize("gamma", [0.002, 0.02, 0.2])
def test_few_nodes_give_what_the_exact_rule_does_on_many_features(gamma, monkeypatch):
    X, y = task("SVR", 300, 90)
    model = SVR(gamma=gamma, C=10).fit(X, y)
    found = explain(model, X[:3], X[-4:]).values
    monkeypatch.setattr(fastsvm._explain, "_ERROR_SHARE", 1e-290)
    assert_allclose(found, explain(model, X[:3], X[-4:]).values, rtol=0, atol=1e-6)


def test_features_far_from_zero_and_of_other_dtypes():
    X, y = task("SVR", 200, 4)
    X = np.rint(2 * X).astype(np.int64) + np.array([0, 0, 0, 1_700_000_000])
    assert_exact(SVR(gamma=0.1, **EXACT).fit(X, y), X[:2], X[-5:])
    X = X.astype(np.float32)[:, :3]
    assert_exact(SVR(gamma=0.1, **EXACT).fit(X, y), X[:2], X[-5:], np.asfortranarray)


def test_wide_sparse_rows_add_up_and_absent_features_get_nothing():
    X = sp.random_array((300, 20_000), density=0.002, format="csr", random_state=0)
    model = SVC(gamma=0.1, **EXACT).fit(X, np.arange(300) % 2)
    found = explain(model, X[:6], X[-6:])
    assert_allclose(found.base_values + found.values.sum(axis=1), model.decision_function(X[:6]), atol=1e-5)
    assert not np.delete(found.values, np.union1d(X[:6].indices, X[-6:].indices), axis=1).any()


def test_a_model_without_support_vectors_has_no_reasons():
    X, y = task("SVR", 50)
    with pytest.warns(UserWarning, match="constant"):
        model = SVR(epsilon=100).fit(X, y)
    assert not assert_exact(model, X[:2], X[-3:]).values.any()


def test_threads_change_no_bit_and_memory_does_not_grow_with_rows_times_support_vectors():
    X, y = task("SVR", 4000, 4)
    model = SVR(epsilon=0, n_jobs=1).fit(X, y)
    first = explain(model, X[:2000], X[-3:]).values
    tracemalloc.start()
    second = explain(model.set_params(n_jobs=3), X[:2000], X[-3:]).values
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(first, second)
    assert peak < 2000 * len(model.support_)  # an eighth of one float for each


def test_ctrl_c_leaves_no_thread(monkeypatch):
    X, y = task("SVR", 3000)
    model = SVR(n_jobs=3).fit(X, y)

    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(shapley, "add_shapley_values", interrupted)
    with pytest.raises(KeyboardInterrupt):
        explain(model, X, X, verbose=True)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("fastsvm")]


def test_a_bar_is_shown_only_if_asked_for(capsys):
    X, y = task("SVR", 100)
    explain(model := SVR().fit(X, y), X[:5], X[:4])
    assert capsys.readouterr().err == ""
    explain(model, X[:5], X[:4], verbose=True)
    assert "20/20" in capsys.readouterr().err


@pytest.mark.parametrize(
    "build, names",
    [
        (lambda: SVC(), list("abcde")),
        (lambda: make_pipeline(StandardScaler(), "passthrough", SVC()), list("abcde")),
        (lambda: make_pipeline(StandardScaler(), PCA(2), SVC()), ["pca0", "pca1"]),
        (lambda: make_pipeline(StandardScaler(), FunctionTransformer(np.fliplr), SVC()), [f"x{n}" for n in range(5)]),
        (lambda: SVCCV(Cs=[1], gammas=[0.1], cv=2, preprocessor=StandardScaler()), list("abcde")),
        (lambda: GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1]}, cv=2), list("abcde")),
    ],
)
def test_earlier_steps_transform_the_rows_and_name_the_features(build, names):
    X, y = task("SVC")
    table = pd.DataFrame(100 * X, columns=list("abcde"))
    found = explain(model := build().fit(table, y), table[:4], table[-9:])
    assert found.feature_names == names and found.data.shape == found.values.shape == (4, len(names))
    assert_allclose(found.base_values + found.values.sum(axis=1), model.decision_function(table[:4]), atol=1e-3)


def test_a_table_may_have_columns_that_the_pipeline_does_not_read():
    X, y = task("SVR")
    table = pd.DataFrame(X, columns=list("abcde"))
    model = make_pipeline(make_column_transformer((StandardScaler(), ["b", "a"])), SVR()).fit(table, y)
    assert explain(model, table[["a", "b"]], table).feature_names == ["standardscaler__b", "standardscaler__a"]


def test_the_result_is_of_shaps_class_once_that_is_imported(monkeypatch):
    X, y = task("SVR", 50)
    monkeypatch.setitem(sys.modules, "shap", SimpleNamespace(Explanation=dict))
    assert set(explain(SVR().fit(X, y), X, X)) == {"values", "base_values", "data", "feature_names", "output_names"}


@pytest.mark.parametrize(
    "kernel, name",
    [
        ("poly", "poly"),
        ("sigmoid", "sigmoid"),
        ("tanimoto", "tanimoto"),
        ("precomputed", "precomputed"),
        (lambda A, B: A @ B.T, "callable"),
        (RBF(1) + RBF(1) * Linear(), "rbf times linear"),
    ],
)
def test_other_kernels_are_refused_by_name(kernel, name):
    X = np.eye(6)
    with pytest.raises(ValueError, match=f"the {name} kernel"):
        explain(SVC(kernel=kernel).fit(X, np.arange(6) % 2), X, X)


def test_bad_input_is_refused_with_its_cause():
    X, y = rows(3000)
    model = SVR(kernel="chi2").fit(abs(X[:50]), y[:50])
    for arguments, message in [
        ((model, abs(X[:2]), abs(X[:5, :3])), "background.*3 features"),
        ((model, abs(X[:2]), X[:0]), "background"),
        ((model, X[:2] * np.nan, abs(X)), "X.*NaN"),
        ((model, abs(X[0]), abs(X)), "2D"),
        ((model, X[:2], abs(X[:5])), "negative"),
        ((fastsvm.LocalSVR(cell_size=100).fit(X, y), X[:2], X[:5]), "cells"),
    ]:
        with pytest.raises(ValueError, match=message):
            explain(*arguments)
    with pytest.raises(NotFittedError):
        explain(SVR(), X, X)
    with pytest.raises(TypeError, match="fastsvm estimator"):
        explain(model.predict, X, X)
