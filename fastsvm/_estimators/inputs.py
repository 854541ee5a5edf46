"""Turns the X of `fit` or `predict` into checked data, wherever it lives."""

import sys
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import column_or_1d, validate_data

from fastsvm import _checks
from fastsvm._engines import card
from fastsvm._engines.card_dataset import CardDataset
from fastsvm._engines.cluster import ClusterDataset
from fastsvm._engines.datasets import Dataset, HostDataset
from fastsvm._native.arrays import Array, Data


def is_dask(X: Any) -> bool:
    return "dask.array" in sys.modules and isinstance(X, sys.modules["dask.array"].Array)


def is_cupy(X: Any) -> bool:
    return "cupy" in sys.modules and isinstance(X, sys.modules["cupy"].ndarray)


def on_host(values: Any) -> Any:
    """Labels and weights are small, and always come to this process."""
    return values.compute() if is_dask(values) else values.get() if is_cupy(values) else values


def checked_rows(estimator: BaseEstimator, X: Any, any_objects: bool, reset: bool) -> Data:
    """Check X, and record or compare its width and column names. A Dask array's values are checked on its workers."""
    if is_dask(X) or is_cupy(X):
        rows = _checks.foreign_matrix(X)
    elif any_objects and not reset and not hasattr(estimator, "n_features_in_"):
        rows = _checks.objects(X)
    else:
        rows = _checks.rows_for_function(X) if any_objects else _checks.matrix(X)
    named = hasattr(X, "columns")
    if rows.ndim != 2:
        return rows
    # validate_data costs as much as a small prediction, so it gets only column names and faults.
    if reset and not named:
        vars(estimator)["n_features_in_"] = rows.shape[1]
    elif named or hasattr(estimator, "feature_names_in_") or rows.shape[1] != vars(estimator).get("n_features_in_"):
        stand_in = X if named else np.broadcast_to(0.0, (1, rows.shape[1]))
        validate_data(estimator, stand_in, reset=reset, skip_check_array=True)
    return rows


def training_set(estimator: BaseEstimator, X: Any, any_objects: bool, device: str) -> Dataset:
    rows = checked_rows(estimator, X, any_objects, reset=True)
    if is_dask(rows):
        if device != "cpu":
            raise ValueError('A Dask array is fitted on its workers\' CPUs. Use device="cpu", or pass X.compute().')
        return ClusterDataset(rows)
    if device == "cuda":
        return CardDataset(rows, card.open_card())
    if is_cupy(rows):
        raise ValueError('X is a CuPy array. Use device="cuda", or pass X.get().')
    return HostDataset(rows)


def target_column(estimator: BaseEstimator, y: Any, count: int) -> Array:
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind != "c"):
        _checks.unmasked("y", y)
        y = column_or_1d(y, warn=True)
    if len(y) != count:
        raise ValueError(f"Found input variables with inconsistent numbers of samples: X has {count}, y has {len(y)}.")
    return y
