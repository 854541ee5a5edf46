"""The rows that a kernel function gets. They may be anything: integers, words, images, or a DataFrame.

A function gets them as the user gave them, and its errors reach the user. Only integers that would overflow in it
become floats, because nothing else would show that the model is wrong.
"""

from collections.abc import Callable
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import _safe_indexing

from fastsvm import _checks
from fastsvm._native.arrays import Array, Data, Index, spaced, to_dense

_CHECKED_ROWS = 32
_EXACT_INTEGER = 2**53  # float64 holds every integer up to this


def as_given(X: Any, is_table: bool = True) -> Data:
    """X as something that has a shape, and whose rows can be taken. Only a list changes its type.

    A list of numbers, or of rows of numbers, becomes an array of them unless `is_table` is false. Any other list
    becomes an array of objects.
    """
    _checks.unmasked("X", X)
    if isinstance(X, list | tuple):
        X = _as_table(_objects(X)) if is_table else _objects(X)
    rows = _checks.canonical_csr(X, "X") if sp.issparse(X) else X if _is_frame(X) else np.asarray(X)
    if not (len(rows.shape) and rows.shape[0]):
        raise ValueError(f"X must be an array, a DataFrame or a sequence with at least one row; got {rows.shape}.")
    return rows


def take_rows(X: Data, rows: Index | slice) -> Data:
    """This is the one use of `_safe_indexing`, which scikit-learn documents but does not promise to keep."""
    return X[rows] if hasattr(X, "dtype") and not _is_frame(X) else _safe_indexing(X, rows)


def safe_from_overflow(function: Callable[..., Data], X: Any) -> Data:
    """The training rows as given, or as floats if they are integers that overflow in `function`."""
    X = as_given(X)
    numbers = X if sp.issparse(X) else np.asarray(X)
    if numbers.dtype.kind not in "iub":
        return X
    checked = spaced(X.shape[0], _CHECKED_ROWS)
    checked[-1] = np.asarray(abs(_floats(numbers)).reshape((X.shape[0], -1)).sum(axis=1)).argmax()  # the longest row
    samples = [take_rows(X, checked)]
    if numbers.dtype.kind != "b" and numbers.dtype.itemsize < 8 and not _is_frame(X):  # later rows may be larger
        samples.append(largest := samples[0].copy())
        (largest.data if sp.issparse(X) else largest)[::2] = np.iinfo(X.dtype).max
    return _floats(X) if any(_overflows(function, sample) for sample in samples) else X


def in_form_of(vectors: Data, X: Data) -> Data:
    """New rows in the form of the support vectors, as that is the one that the function was trained with."""
    if sp.issparse(vectors):
        X = X if sp.issparse(X) else type(vectors)(np.asarray(X))
    elif _is_frame(vectors):
        X = X if type(X) is type(vectors) else _frame_like(vectors, np.asarray(to_dense(X)))
    else:
        X = np.asarray(to_dense(X))
        X = _objects(X) if vectors.ndim == 1 and X.ndim > 1 else X
        X = _as_table(X) if vectors.dtype != object and X.dtype == object and X.ndim == 1 else X
    kinds = [(rows if sp.issparse(rows) else np.asarray(rows[:1])).dtype.kind for rows in (vectors, X)]
    return _floats(X) if kinds[0] == "f" and kinds[1] in "iub" else X


def _is_frame(X: Any) -> bool:
    """Whether X is a DataFrame or a Series, from pandas or from Polars."""
    return type(X).__name__ in ("DataFrame", "Series") or hasattr(X, "iloc")


def _frame_like(frame: Any, values: Array) -> Any:
    if values.ndim == 1:
        return type(frame)(values)
    return type(frame)(dict(zip(frame.columns, values.T, strict=True)))


def _objects(X: Any) -> Array:
    """A one-dimensional array of X's items, even if they are sequences that happen to have the same length."""
    return np.fromiter(X, object, len(X))


def _as_table(objects: Array) -> Array:
    """An array of numbers if the `objects` are numbers, or nested sequences of them that have one shape."""
    if all(isinstance(item, Real | list | tuple | np.ndarray) for item in objects):
        with suppress(ValueError):  # they are ragged
            if (table := np.array(objects.tolist())).dtype.kind in "fiub":
                return table
    return objects


def _floats(X: Data) -> Data:
    return X.astype(np.float64) if hasattr(X, "astype") else X * 1.0


def _overflows(function: Callable[..., Data], rows: Data) -> bool:
    """Whether the function's values for these integers are wrong because they wrapped around."""
    numbers = rows if sp.issparse(rows) else np.asarray(rows)
    # A function that fails on floats needs its integers. If it fails on those too, the fit will say so.
    with suppress(Exception), np.errstate(all="ignore"):
        given, exact = (np.asarray(to_dense(function(each, each)), np.float64) for each in (rows, _floats(rows)))
        if abs(_floats(numbers)).max() > _EXACT_INTEGER or np.allclose(exact, given, rtol=1e-4, atol=0):
            return False
        if numbers.dtype == np.int64 or np.abs(exact).max() > _EXACT_INTEGER:
            # A high power leaves an indefinite matrix.
            return abs(numbers).max() > 2**20 or np.linalg.eigvalsh(np.nan_to_num(given))[0] < -1e-9 * abs(given).max()
        # A function that reads the bytes of its rows differs on floats too, but it also differs on wider integers.
        wider = rows.astype(np.int64)
        return np.allclose(exact, to_dense(function(wider, wider)))
    return False
