"""A kernel function gets the rows as they were given."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn import svm

from fastsvm import SVC, SVCCV, SVR
from fastsvm._backends.function_rows import take_rows
from fastsvm.io import to_sklearn
from fastsvm.kernels import check_kernel

rng = np.random.default_rng(0)
y, NUMBERS, PIXELS = np.arange(60) % 2, rng.standard_normal((60, 4)), rng.integers(256, size=(60, 4), dtype=np.uint8)
TABLE = pd.DataFrame({"colour": rng.choice(list("rgb"), 60), "size": NUMBERS[:, 0]}, index=rng.permutation(60) + 5)


def looked_up(A, B):
    return NUMBERS[A.ravel()] @ NUMBERS[B.ravel()].T


def shared_bits(A, B):
    return np.unpackbits(A.view(np.uint8), axis=1).astype(float) @ np.unpackbits(B.view(np.uint8), axis=1).T


def equal_fields(A, B):
    return (A[:, None] == B).sum(axis=2)


def flattened(A, B):
    assert A.ndim == B.ndim == 3
    return np.nan_to_num(A).reshape(len(A), -1) @ np.nan_to_num(B).reshape(len(B), -1).T


def by_name(A, B):
    return (A["colour"].to_numpy()[:, None] == B["colour"].to_numpy()) + np.outer(A["size"], B["size"])


def shared_features(A, B):
    assert A.dtype == B.dtype == np.int64
    return A @ B.T


def product(A, B):
    return A @ B.T / 1e4


def gaussian(A, B):
    return np.exp(-((A[:, None] - B) ** 2).sum(axis=2) / 1e4)


AS_GIVEN = {
    "row numbers": (looked_up, np.arange(60)[:, None]),
    "a list of row numbers": (looked_up, list(range(60))),
    "packed bytes": (shared_bits, PIXELS),
    "packed words": (shared_bits, PIXELS.view(np.uint32)),
    "words": (equal_fields, rng.choice(["red", "green", "blue"], (60, 5))),
    "three dimensions with gaps": (flattened, np.where(NUMBERS > 1, np.nan, NUMBERS).reshape(60, 2, 2)),
    "nested lists": (flattened, NUMBERS.reshape(60, 2, 2).tolist()),
    "a DataFrame": (by_name, TABLE),
    "a Series": (lambda A, B: A.str.upper().to_numpy()[:, None] == B.str.upper().to_numpy(), TABLE["colour"]),
    "sparse counts": (shared_features, sp.csr_array(PIXELS.astype(np.int64) // 100)),
}
OVERFLOWING = {
    "bytes that overflow": (product, PIXELS),
    "bytes that wrap when subtracted": (gaussian, PIXELS),
    "sparse bytes": (product, sp.csr_array(PIXELS)),
    "booleans": (lambda A, B: A @ B.T, PIXELS > 99),
    "a high power": (lambda A, B: (A @ B.T) ** 4 / 1e20, PIXELS.astype(np.int64)),
    "a DataFrame of bytes": (lambda A, B: product(A.to_numpy(), B.to_numpy()), pd.DataFrame(PIXELS)),
}


def assert_fits_as(kernel, X, gram):
    gram = gram.toarray() if sp.issparse(gram) else np.asarray(gram, float)
    expected = svm.SVR(kernel="precomputed", tol=1e-8).fit(gram, y).predict(gram)
    model = SVR(kernel=kernel, tol=1e-8).fit(X, y)
    assert_allclose(model.predict(X), expected, atol=1e-3)
    assert_allclose(model.predict(X[:1]), expected[:1], atol=1e-3)
    assert check_kernel(kernel, X)


@pytest.mark.slow
@pytest.mark.parametrize("kind", AS_GIVEN)
def test_a_function_gets_the_rows_as_given(kind):
    kernel, X = AS_GIVEN[kind]
    rows = np.array(X) if isinstance(X, list) else X
    assert_fits_as(kernel, X, kernel(rows, rows))
    assert SVCCV(kernels=[kernel], Cs=[1], cv=2).fit(X, y).predict(X).shape == (60,)


@pytest.mark.parametrize("kind", OVERFLOWING)
def test_integers_that_overflow_in_a_function_become_floats(kind):
    kernel, X = OVERFLOWING[kind]
    assert_fits_as(kernel, X, kernel(X.astype(float), X.astype(float)))


def test_the_errors_of_a_function_reach_the_user():
    with pytest.raises((KeyError, pd.errors.InvalidIndexError)):
        SVC(kernel=gaussian).fit(pd.DataFrame(NUMBERS), y)


@pytest.mark.parametrize("X", [TABLE, TABLE["colour"], list(TABLE["colour"])], ids=["frame", "series", "list"])
def test_scikit_learn_still_has_the_private_function_that_takes_rows(X):
    assert np.array_equal(take_rows(X, np.array([5, 2])), np.asarray(X)[[5, 2]]), "see function_rows.take_rows"


def test_a_search_gives_each_kernel_its_own_form():
    table = pd.DataFrame(NUMBERS, columns=list("abcd"))
    kernels = [lambda A, B: np.outer(A["a"], B["a"]), "linear", lambda A, B: np.outer(A["c"], B["c"])]
    search = SVCCV(kernels=kernels, Cs=[1], cv=2).fit(table, table["b"] > 0)
    assert search.best_params_["kernel"] == "linear" and len(search.cv_results_["params"]) == 3


def test_a_model_of_a_dataframe_pickles_and_converts():
    model = SVC(kernel=by_name).fit(TABLE, y)
    for copy in pickle.loads(pickle.dumps(model)), to_sklearn(model):
        assert_allclose(copy.decision_function(TABLE), model.decision_function(TABLE))
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(TABLE[["size", "colour"]])


def test_rows_that_are_larger_in_predict_do_not_overflow():
    model = SVR(kernel=lambda A, B: A @ B.T).fit(PIXELS // 100, y)
    assert_allclose(model.predict(PIXELS), model.predict(PIXELS.astype(float)))
