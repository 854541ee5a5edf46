"""A training matrix in this process."""

import math
import mmap
import tempfile
from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastsvm._backends.dataset import Dataset, Prepared
from fastsvm._costs import SMALL_ROWS
from fastsvm._gram.budget import MemoryBudget
from fastsvm._linear.design import Design, HostDesign, exact_float, readable
from fastsvm._native.arrays import CHUNK_VALUES, Array, Data, Dtype, Index, Vector, arange, chunks, is_native
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.bounds import KernelBounds
from fastsvm._tiles.duplicates import first_copies, without_copies
from fastsvm._tiles.kernel_spec import KernelSpec
from fastsvm._tiles.points import ALWAYS_DENSE, Layout, Points, distinct_columns

_MOST_KEPT_MOMENTS = 1 << 16


def is_mapped(X: Data) -> bool:
    """Whether X lies in a mapped file. Its class is no guide, as a view can lose it and a copy can keep it."""
    while X is not None and not isinstance(X, mmap.mmap):
        X = X.obj if isinstance(X, memoryview) else getattr(X, "base", None)
    return X is not None


def _is_streamed(X: Data, budget: MemoryBudget) -> bool:
    """Whether X must be read from its file on every use, because even its nonzeros might not fit in memory."""
    return is_mapped(X) and X.nbytes > budget.size // 8


def _mapped_copy(X: Array, rows: Index, dtype: Dtype) -> Array:
    """X[rows] in a nameless temporary file, which is deleted when the array is."""
    with tempfile.TemporaryFile() as file:
        for chunk in chunks(len(rows), X.shape[1]):
            file.write(np.ascontiguousarray(X[rows[chunk]], dtype).data)  # through a map, a full disk would be a crash
        file.flush()
        return np.memmap(file, dtype, "r", shape=(len(rows), X.shape[1]))


class HostDataset(Dataset):
    """A NumPy array, a memory map or a canonical CSR matrix."""

    in_this_process = True
    _moments: tuple[int, Any, Any] = -1, None, None  # a row, its mean, and all the `dense_moments` about that

    def variance(self, weights: Vector) -> float:
        X = self.X
        count = weights.sum() * self.shape[1]
        with np.errstate(over="ignore", invalid="ignore"):
            if sp.issparse(X):
                each = np.repeat(weights, np.diff(X.indptr))
                values, each = X.data[each > 0].astype(np.float64), each[each > 0]
                mean = (values * each).sum() / count
                zeros = (weights * (self.shape[1] - np.diff(X.indptr).astype(np.int64))).sum()
                return float((((values - mean) ** 2 * each).sum() + zeros * mean**2) / count)
            # One row's mean is near enough to the mean of all for nothing to cancel. Folds often share that row.
            row, (known, _, moments) = int(weights.argmax()), self._moments
            if known != row:
                origin = np.full(X.shape[1], np.add.reduce(X[row], dtype=np.float64) / X.shape[1])
                moments = np.array(Points(X).dense_moments(origin, arange(len(X))))
                if len(X) <= _MOST_KEPT_MOMENTS:
                    self._moments = row, origin, moments
            mean, mean_square = np.add.reduce(moments * weights, axis=1, where=weights > 0) / count
            return float(mean_square - mean * mean)

    def take(self, rows: Index) -> Data:
        if sp.issparse(self.X):
            return self.X[rows].astype(np.float64)
        if self.X.dtype == np.float64 and self.X.flags.c_contiguous:
            return np.asarray(self.X).take(rows, axis=0)
        taken = np.empty((len(rows), self.shape[1]))
        for chunk in chunks(len(rows), self.shape[1]):
            taken[chunk] = self.X[rows[chunk]]
        return taken

    def subset(self, rows: Index) -> Dataset:
        return type(self)(self.take(rows))

    def rows_to_score(self, rows: Index) -> Data:
        if is_mapped(self.X) and len(chunks(len(rows), self.shape[1])) > 1:
            if (np.diff(rows) == 1).all():
                return self.X[rows[0] : rows[-1] + 1]
            with suppress(OSError):  # with no room on disk, fall back on memory
                return _mapped_copy(self.X, rows, self.X.dtype)
        return self.X[rows]

    def design(self, pool: ThreadPool) -> tuple[Design, Index | slice]:
        """The rows as the linear solvers take them, and which columns of X they have. Any others are all zero."""
        X = self.X
        if sp.issparse(X) and X.shape[1] > X.nnz // 2 and X.nnz:  # as with hashed features
            columns, column_of = distinct_columns(X)
            return HostDesign(sp.csr_array((X.data, column_of, X.indptr), (X.shape[0], len(columns))), pool), columns
        if is_mapped(X) and not is_native(X) and X.size > CHUNK_VALUES:
            with suppress(OSError):  # with no room on disk, fall back on memory
                X = _mapped_copy(X, arange(len(X)), exact_float(X.dtype))
        return HostDesign(readable(X), pool), slice(None)

    def prepare(self, kernel: KernelSpec, rows: Index, labels: Vector, centred: bool, budget: MemoryBudget) -> Prepared:
        is_tiny = len(rows) <= SMALL_ROWS and math.prod(self.shape) < ALWAYS_DENSE and sp.issparse(self.X)
        points = Points(self.X.toarray(order="C")) if is_tiny else self._points(kernel, budget)
        if len(rows) <= SMALL_ROWS:  # all the rest is for float32 and the outer loop
            _, origin, moments = self._moments
            if kernel.by_distance and moments is not None and not points.sparse_width:
                squares = np.zeros((2, self.shape[0]))  # in float64 any centre will do, and `variance` has measured one
                squares[0, rows] = moments[1, rows]
                return Prepared(points, KernelBounds(kernel, origin, squares[0], squares[1]))
            return Prepared(points, KernelBounds.measure(kernel, points, rows, centred, quantise=False))
        bounds = KernelBounds.measure(kernel, points, rows, centred).for_training(rows)
        firsts = first_copies(points, rows, labels)
        in_any_order = is_native(points.dense) and not _is_streamed(self.X, budget)
        return Prepared(points, bounds, firsts, without_copies(rows, firsts) if in_any_order else None)

    def _points(self, kernel: KernelSpec, budget: MemoryBudget) -> Points:
        X = self.X
        mapped = is_mapped(self.X)
        if _is_streamed(X, budget):
            return Points(X)
        layout = Layout.choose(X, kernel.length_scale)
        if layout.columns is None and not mapped and not is_native(X):
            X = np.array(X, np.float32 if X.dtype == np.float32 else np.float64, order="C")
        points = layout.split(X)
        if mapped and points.dense is not X:  # a copy of a file's contents counts against cache_size
            budget.reserve(points, points.dense.nbytes + sum(part.nbytes for part in points.sparse), 0, share=1.0)
        return points
