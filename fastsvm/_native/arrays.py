"""The kinds of array that pass between modules, and ways to view, sample and cut them."""

import ctypes
import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Vector: TypeAlias = NDArray[np.float64]
Index: TypeAlias = NDArray[np.int64]
Data: TypeAlias = Any  # rows of features: a NumPy, SciPy, CuPy or Dask array
Dtype: TypeAlias = np.dtype[Any]

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
# Part of a row's rounding is common to all of its kernel values. So a float32 sum of them errs by this share of its
# own size, on top of their independent errors. That matters when the weights have one sign, as in a one-class SVM.
FLOAT32_SUM_ERROR = float(np.finfo(np.float32).eps)
CHUNK_VALUES = 1 << 20  # in a temporary copy of part of X
PADDING = 64  # rows of kernel values are padded to a multiple of this, so that no SIMD vector is partly filled
BATCH = 48  # every product sums this many columns in its own dtype, and then adds that sum to a float64 total


# With NumPy 1 on Windows the default is int32, which overflows and is compiled apart.
arange: Callable[..., Index] = partial(np.arange, dtype=np.int64)


def padded(count: int) -> int:
    return -(-count // PADDING) * PADDING


def count_rows(X: Any) -> int:
    """Of a list, or of any array or table. A sparse matrix has no `len`."""
    return X.shape[0] if hasattr(X, "shape") else len(X)


def to_dense(matrix: Data) -> Array:
    return matrix.toarray() if sp.issparse(matrix) else matrix


def take_columns(X: Data, columns: Index) -> Array:
    """X[:, columns] as a dense array. SciPy's own indexing would allocate by the width of a sparse X."""
    if not sp.issparse(X):
        return X[:, columns]
    distinct, position = np.unique(columns, return_inverse=True)
    entries = X.tocoo()
    taken = np.zeros((X.shape[0], len(distinct)))
    found = np.searchsorted(distinct, entries.col)
    is_wanted = np.append(distinct, -1)[found] == entries.col
    taken[entries.row[is_wanted], found[is_wanted]] = entries.data[is_wanted]
    return taken[:, position]


def is_native(X: Data) -> bool:
    """Whether compiled code can read a dense array in place."""
    return X.flags.c_contiguous and X.flags.aligned and X.dtype in (FLOAT64, FLOAT32)


def mean_width(X: Data) -> int:
    """The number of values that a row stores, on average."""
    return (X.nnz if sp.issparse(X) else math.prod(X.shape)) // max(1, X.shape[0])


def chunk_rows(width: int, values: int = CHUNK_VALUES) -> int:
    """How many rows of this width fit in a temporary copy."""
    return max(1, values // max(1, width))


def chunks(count: int, width: int, values: int = CHUNK_VALUES) -> list[slice]:
    """Slices that cover `count` rows, each small enough to copy."""
    if 0 < count * width <= values:
        return [slice(0, count)]
    step = chunk_rows(width, values)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def read_only(array: Array) -> Array:
    """A view that cannot be written, so that read-only input needs no compiled variant of its own."""
    view = np.asarray(array).view()
    view.setflags(write=False)
    return view


def frozen(values: Data) -> Data:
    """`values` itself, after making it read-only if it is a NumPy array or a CSR matrix."""
    if isinstance(values, np.ndarray):
        values.setflags(write=False)
    elif sp.issparse(values):
        for part in (values.data, values.indices, values.indptr):
            part.setflags(write=False)
    return values


def spaced(count: int, most: int) -> Index:
    """A fixed sample of at most `most` indices below `count`, in increasing order.

    They are spread evenly but irregularly, so that a periodic pattern in the data cannot line up with them.
    """
    if count <= most:
        return arange(count)
    steps = arange(most + 1) * count // most
    return steps[:-1] + (_golden(most) * np.diff(steps)).astype(np.int64)


def scattered(count: int) -> Index:
    """A fixed permutation that acts as a shuffle: every prefix of it is spread over the whole range."""
    return np.argsort(_golden(count))


def _golden(count: int) -> Vector:
    fractions = arange(count) * 0.6180339887498949
    return fractions - np.floor(fractions)


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """An uninitialised array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < 1 << 13:
        return np.empty(shape, dtype)
    raw = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64)
