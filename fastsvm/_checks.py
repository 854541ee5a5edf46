"""Checks on what users pass in. Each returns a canonical value, or raises an error that names the cause."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array

from fastsvm._native.arrays import Array, Data, Vector, chunks
from fastsvm._native.machine import memory_bytes
from fastsvm._tiles.kernel_spec import COMBINATION, COMBINATION_NAME, KERNELS, KINDS, SQUARED_DIFFERENCES, KernelSpec

MOST_FACTORS = 256
_FEW_VALUES = 50_000  # on so few, `check_array` takes much of a fit's time, so plain floats go round it
_REAL = float, int, Real  # the first two are much quicker to test for


class _TooLargeError(MemoryError, ValueError):
    """A job refused before it starts."""


def number(
    name: str,
    value: Any,
    least: float = -math.inf,
    most: float = math.inf,
    above: float = -math.inf,
    infinite: bool = False,
) -> float:
    real = isinstance(value, _REAL) and not isinstance(value, bool)
    if real and least <= value <= most and value > above and (infinite or math.isfinite(value)):
        return float(value)
    bounds = {"at least": least, "above": above, "at most": most}
    limits = [f"{word} {limit:g}" for word, limit in bounds.items() if math.isfinite(limit)]
    kind = "a number" if infinite else "a finite number"
    raise ValueError(f"{name} must be {' '.join([kind, ' and '.join(limits)]).strip()}; got {value!r}.")


def integer(name: str, value: Any, least: int) -> int:
    if isinstance(value, (int, Integral)) and not isinstance(value, bool) and least <= int(value) < 2**63:
        return int(value)
    raise ValueError(f"{name} must be an integer of at least {least}; got {value!r}.")


def option(name: str, value: Any, options: Collection[str]) -> str:
    if isinstance(value, str) and value in options:
        return value
    raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")


def flag(name: str, value: Any) -> bool:
    if isinstance(value, (bool, np.bool_, Integral)):
        return bool(value)
    raise ValueError(f"{name} must be True or False; got {value!r}.")


def wants_probabilities(estimator: Any) -> bool:
    """An estimator's `probability`. scikit-learn's own default for it is the word "deprecated", which means False."""
    value = getattr(estimator, "probability", False)
    return not (isinstance(value, str) and value == "deprecated") and flag("probability", value)


def kernel_spec(name: str, gamma: Any = 1.0, coef0: Any = 0.0, degree: Any = 1, terms: Any = None) -> KernelSpec:
    """A checked built-in kernel. Parameters that it does not use are dropped, so that equal kernels compare equal.

    The arguments are a `KernelSpec`'s `name` and `parameters`.
    """
    if name == COMBINATION_NAME:
        return combination([(weight, [kernel_spec(**each) for each in factors]) for weight, factors in terms])
    kind = KERNELS[option("kernel", name, KERNELS)]
    checked: dict[str, Any] = {
        "gamma": number("gamma", gamma, least=0),
        "coef0": number("coef0", coef0),
        "degree": integer("degree", degree, least=0),
    }
    return KernelSpec(KINDS.index(kind), **{key: checked[key] for key in kind.uses})


def combination(terms: list[tuple[Any, list[KernelSpec]]]) -> KernelSpec:
    """The sum of some weighted products of kernels."""
    factors = [factor for _, each in terms for factor in each]
    if not (terms and all(each for _, each in terms)) or any(factor.terms for factor in factors):
        raise ValueError("Each term of a combination must have one or more kernels that are not combinations.")
    if len(factors) > MOST_FACTORS:
        raise ValueError(f"Multiplied out, a combination may have {MOST_FACTORS} kernels, but this has {len(factors)}.")
    checked = tuple((number("The weight of a kernel", weight, above=0), tuple(each)) for weight, each in terms)
    gamma = max((factor.gamma for factor in factors if factor.compares(SQUARED_DIFFERENCES)), default=1.0)
    return KernelSpec(COMBINATION, gamma, terms=checked)


def matrix(X: Any, name: str = "X") -> Data:
    """X as finite real rows: a NumPy array, which is never copied, or CSR with sorted and distinct indices."""
    if sp.issparse(X):
        X = canonical_csr(X, name)
        is_ready = X.dtype == np.float64 and 0 < X.nnz < _FEW_VALUES and np.isfinite(X.data).all()
        return X if is_ready else check_array(X, "csr", dtype=[np.float64, np.float32], input_name=name)
    if hasattr(X, "iloc") and X.ndim == 2 and 0 < X.size < _FEW_VALUES:
        values = X.to_numpy()
        X = values if values.dtype == np.float64 and np.isfinite(values).all() else X
    is_plain = isinstance(X, np.ndarray) and not isinstance(X, np.matrix | np.ma.MaskedArray)
    if not (is_plain and X.ndim == 2 and X.size and X.dtype.kind in "fiub"):
        unmasked(name, X)
        try:
            X = check_array(X, accept_sparse=["csr"], dtype=[np.float64, np.float32], input_name=name)
        except (TypeError, ValueError):
            _name_raw_column(X, name)
            raise
        return matrix(X, name) if sp.issparse(X) else X
    X = np.asarray(X)
    if X.dtype.kind == "f":
        in_order = X.T if X.flags.f_contiguous else X
        for chunk in chunks(*in_order.shape):
            piece = in_order[chunk]
            if X.itemsize > 8:
                with np.errstate(over="ignore"):
                    piece = piece.astype(np.float64)
            if not np.isfinite(piece).all():
                check_array(piece, input_name=name)  # raises scikit-learn's message
    return X


def _name_raw_column(X: Any, name: str) -> None:
    """Refuse the first column of a table that holds words, dates or gaps."""
    for label in getattr(X, "columns", ()):
        values = np.asarray(X[label])
        try:
            fault = "dates" if values.dtype.kind in "mM" else "gaps (NaN)" * bool(np.isnan(values.astype(float)).any())
        except (TypeError, ValueError):
            fault = "words, dates or gaps"
        if fault:
            raise ValueError(
                f"The column {label!r} of {name} holds {fault}, and an SVM takes only numbers. Give the table to SVCCV "
                'or SVRCV with preprocessor="auto", or put fastsvm.TableEncoder() before the model in a pipeline.'
            ) from None


def unmasked(name: str, values: Any) -> None:
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries. Fill them in, or drop their rows.")


def foreign_matrix(X: Any) -> Data:
    """Check the shape and dtype of a Dask or CuPy array. Its values are checked where they live."""
    if X.ndim != 2 or X.shape[0] == 0 or not X.shape[1] > 0:
        raise ValueError(
            f"X must be a 2D array with at least one row and a known number of features; got shape {X.shape}."
        )
    if X.dtype.kind not in "fiub":
        raise ValueError(f"X must hold real numbers; got dtype {X.dtype}.")
    return X


def canonical_csr(X: Data, name: str) -> Data:
    """X as checked CSR. SciPy's conversions trust their input and sort it in place, so they never get X itself."""
    if X.ndim != 2:
        raise ValueError(f"{name} must be a 2D array; got a sparse one of shape {X.shape}.")
    try:
        X = _checked_view(X).tocsr()
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}") from error
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()  # in its own dtype, as `toarray` does
    return X


def _checked_view(X: Data) -> Data:
    """The same arrays without SciPy's cached flags, which go stale when the caller edits the indices."""
    if X.format == "coo":
        return type(X)((X.data, (X.row, X.col)), shape=X.shape)
    if X.format not in ("csr", "csc", "bsr"):
        return X
    if (X.indptr[1:] < X.indptr[:-1]).any():  # SciPy skips this when the last pointer is 0 or less
        raise ValueError("indptr must never decrease")
    view = type(X)((X.data, X.indices, X.indptr), shape=X.shape)
    view.check_format(full_check=True)
    return view


def regression_values(y: Any) -> Array:
    if type(y) is np.ndarray and y.dtype == np.float64 and y.size and np.abs(y).max() <= 1e140:
        return y  # `check_array` takes a tenth of a small fit
    values = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    if np.isnan(largest := np.abs(values).max()):  # which scikit-learn's assume_finite lets through
        raise ValueError("Input y contains NaN.")
    if largest > 1e140:
        raise ValueError("y is so large that the objective overflows float64. Scale it down.")
    return values


def weights(sample_weight: Any, count: int) -> Vector:
    if sample_weight is None:
        return np.ones(count)
    unmasked("sample_weight", sample_weight)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(count, sample_weight)
    values = check_array(sample_weight, ensure_2d=False, dtype=np.float64, copy=True, input_name="sample_weight")
    if values.shape != (count,):
        raise ValueError(f"sample_weight has shape {values.shape}, but there are {count} rows.")
    if (values < 0).any():
        raise ValueError(f"sample_weight must not be negative, but row {values.argmin()} has weight {values.min():g}.")
    if values.max() > 1e140:
        raise ValueError("sample_weight is so large that the objective overflows float64. Scale it down.")
    if not values.any():
        raise ValueError("Every sample weight is zero, so there is nothing to fit.")
    return values


def fits_in_memory(size: float, what: str, remedy: str) -> None:
    if size > 1 << 16 and size > memory_bytes() / 2:  # asking takes some microseconds
        raise _TooLargeError(
            f"{what} would take {size / 2**30:,.1f} GiB, over half of the {memory_bytes() / 2**30:,.1f} GiB "
            f"of memory. {remedy}"
        )
