"""Checks the X and y of `fit` and `predict`, and wraps X as the `Dataset` for the place where it lives."""

import sys
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d, validate_data

from fastsvm import _checks
from fastsvm._backends.cpu.dataset import HostDataset, is_mapped
from fastsvm._backends.dask.dataset import DaskDataset
from fastsvm._backends.dataset import Dataset
from fastsvm._backends.function_rows import as_given, safe_from_overflow
from fastsvm._backends.gpu import device as gpu_device
from fastsvm._backends.gpu.dataset import GPUDataset
from fastsvm._backends.user_kernel import FunctionDataset
from fastsvm._costs import SMALL_ROWS
from fastsvm._native.arrays import Array, Data
from fastsvm._training.reduction import Targets
from fastsvm.kernels import _is_function


def is_dask(X: Any) -> bool:
    return "dask.array" in sys.modules and isinstance(X, sys.modules["dask.array"].Array)


def is_cupy(X: Any) -> bool:
    return "cupy" in sys.modules and isinstance(X, sys.modules["cupy"].ndarray)


def _is_dask_frame(X: Any) -> bool:
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(X, module.DataFrame | module.Series)


def on_host(values: Any) -> Any:
    """Bring labels or weights, which are small, to this process."""
    if is_dask(values) or _is_dask_frame(values):
        return values.compute()
    return values.get() if is_cupy(values) else values


def checked_rows(estimator: BaseEstimator, X: Any, for_function: bool, reset: bool) -> Data:
    """Check X, and record or compare its width and column names. A Dask array's values are checked on its workers."""
    if _is_dask_frame(X):
        rows = _checks.foreign_matrix(_dask_array(X))
        X = sys.modules["dask.dataframe"].utils.make_meta(X)
    elif is_dask(X) or is_cupy(X):
        rows = _checks.foreign_matrix(X)
    else:
        rows = as_given(X, reset or hasattr(estimator, "n_features_in_")) if for_function else _checks.matrix(X)
    named = hasattr(X, "columns")
    if len(rows.shape) != 2 and (reset or not hasattr(estimator, "n_features_in_")):
        return rows
    if len(rows.shape) != 2:
        raise ValueError(f"X has shape {rows.shape}, but the model was fitted on a 2D array. Reshape your data.")
    # validate_data costs as much as a small prediction, so it is called only for column names or to raise an error.
    if reset and not named:
        vars(estimator)["n_features_in_"] = rows.shape[1]
    elif named or hasattr(estimator, "feature_names_in_") or rows.shape[1] != vars(estimator).get("n_features_in_"):
        stand_in = X if named else np.broadcast_to(0.0, (1, rows.shape[1]))
        validate_data(estimator, stand_in, reset=reset, skip_check_array=True)
    return rows


def _dask_array(frame: Any) -> Data:
    """A Dask DataFrame as an array of floats, whose rows stay on the workers."""
    if frame.ndim == 2 and (other := [name for name, dtype in frame.dtypes.items() if dtype.kind not in "fiub"]):
        raise ValueError(f"X is a Dask DataFrame whose columns {other} are not numbers. Encode or drop them.")
    return frame.astype(np.float64).to_dask_array(lengths=True)


def training_set(estimator: BaseEstimator, X: Any) -> Dataset:
    """The checked X, in the form that the estimator's kernel and device need. A linear estimator has neither."""
    if is_cupy(X) and not hasattr(estimator, "device"):
        raise ValueError(f"{type(estimator).__name__} fits on the CPU. Pass X.get().")
    kernel: Any = getattr(estimator, "kernel", None)
    device, for_function = getattr(estimator, "device", "cpu"), _is_function(kernel)
    rows = checked_rows(estimator, X, for_function, reset=True)
    if is_dask(rows):
        if device != "cpu":
            raise ValueError('A Dask array is fitted on its workers\' CPUs. Use device="cpu", or pass X.compute().')
        return DaskDataset(rows)
    if device == "cuda":
        return GPUDataset(rows, gpu_device.open_gpu())
    if is_cupy(rows):
        raise ValueError('X is a CuPy array. Use device="cuda", or pass X.get().')
    if for_function:
        return FunctionDataset(safe_from_overflow(kernel, rows))
    # Tables and selections of columns lie column by column. The fit would copy them, and it reads them before that too.
    is_copied = isinstance(rows, np.ndarray) and len(rows) <= SMALL_ROWS and not is_mapped(rows)
    return HostDataset(np.ascontiguousarray(rows) if is_copied else rows)


def target_column(estimator: BaseEstimator, y: Any, count: int) -> Array:
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind != "c"):
        _checks.unmasked("y", y)
        if has_many_columns(y):
            raise ValueError(
                f"y should be a 1d array for {type(estimator).__name__}, but it has several columns. SVC and SVR take "
                "many outputs, and so does any estimator inside sklearn.multioutput's wrappers."
            )
        y = column_or_1d(y, warn=True)
    return _with_length(y, count)


def _with_length(y: Array, count: int) -> Array:
    if len(y) != count:
        raise ValueError(f"Found input variables with inconsistent numbers of samples: X has {count}, y has {len(y)}.")
    return y


def has_many_columns(y: Any) -> bool:
    try:
        shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    except ValueError as error:
        raise ValueError("The rows of y differ in length. Give sets of labels to MultiLabelBinarizer first.") from error
    return len(shape) == 2 and shape[1] > 1


def regression_targets(estimator: BaseEstimator, y: Any, count: int) -> Targets:
    return Targets(_checks.regression_values(target_column(estimator, y, count)))


def output_targets(y: Any, count: int, are_indicators: bool) -> Targets:
    """The targets for a y with many columns."""
    _checks.unmasked("y", y)
    if hasattr(y, "iloc"):  # pandas' nullable and mixed columns would become objects
        y = y.to_numpy(np.float64, na_value=np.nan)
    _checks.fits_in_memory(8.0 * np.prod(np.shape(y), dtype=float), "y, made dense,", "Leave out its rarest columns.")
    y = _with_length(y.toarray() if sp.issparse(y) else np.asarray(y), count)
    if not are_indicators:
        outputs, labels = np.unique(_checks.regression_values(y), axis=0, return_inverse=True)
        return Targets(labels.ravel().astype(np.float64), outputs=outputs)
    y = check_array(y, input_name="y") if y.dtype.kind not in "US" else y
    if not ((ones := y == 1) | (y == 0)).all():
        raise ValueError(
            "A y with several columns must be an indicator matrix, of only 0 and 1. For columns of other labels, use "
            "sklearn.multioutput.MultiOutputClassifier."
        )
    firsts, labels = np.unique(np.packbits(ones, axis=1), axis=0, return_index=True, return_inverse=True)[1:]
    return Targets(labels.ravel().astype(np.float64), outputs=ones[firsts])


def labels_to_score(y: Any) -> Any:
    """Any labels that `fit` takes, in a form that scikit-learn's metrics take: they refuse numbers as objects."""
    y = on_host(y)
    values = y if sp.issparse(y) else np.asarray(y)
    is_numbers = values.dtype == object and all(isinstance(label, Real | np.bool_) for label in values.flat)
    return np.array(values.tolist()) if is_numbers else y


def class_targets(estimator: BaseEstimator, y: Any, count: int) -> Targets:
    y = target_column(estimator, y, count)
    try:
        if y.dtype.kind in "fO":
            assert_all_finite(y, input_name="y")
        classes = np.unique(y)
        labels = np.searchsorted(classes, y)  # which takes less time and memory than return_inverse
    except TypeError as error:
        raise ValueError(f"The labels in y cannot be sorted: some are missing, or of mixed types ({error}).") from error
    if y.dtype.kind == "O" and all(isinstance(label, Real) for label in classes):
        classes = np.array(classes.tolist())  # scikit-learn's splitters and metrics refuse numbers as objects
    if classes.dtype.kind == "f" and (classes != np.rint(classes)).any():
        check_classification_targets(classes)  # raises scikit-learn's message
    if classes.dtype.kind in "mM" and np.isnat(classes).any():
        raise ValueError("Input y contains NaT.")
    return Targets(labels.astype(np.float64), classes)
