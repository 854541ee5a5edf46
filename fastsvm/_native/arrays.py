"""Names for the kinds of array that pass between modules."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Vector: TypeAlias = NDArray[np.float64]
Index: TypeAlias = NDArray[np.int64]
Data: TypeAlias = Any  # rows of features: a NumPy, SciPy, CuPy or Dask array


def read_only(array: Array) -> Array:
    """A view that cannot be written, so that read-only input needs no compiled variant of its own."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def spaced(count: int, most: int) -> Index:
    """At most `most` rising positions below `count`, spread evenly but with no period for the data to match."""
    if count <= most:
        return np.arange(count)
    steps = np.arange(most + 1) * count // most
    return steps[:-1] + (_golden(most) * np.diff(steps)).astype(np.int64)


def scattered(count: int) -> Index:
    """A fixed permutation of which every prefix is spread over the whole range."""
    return np.argsort(_golden(count))


def _golden(count: int) -> Vector:
    fractions = np.arange(count) * 0.6180339887498949
    return fractions - np.floor(fractions)


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """An uninitialised array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < 1 << 14:
        return np.empty(shape, dtype)
    raw = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % 64)
