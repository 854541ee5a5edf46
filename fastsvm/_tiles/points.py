"""The one form in which the CPU back end holds rows: a dense part and a sparse part.

Columns that are mostly nonzero go to the dense part and all others to the sparse part, whichever kind of array the
user gave. So mostly-zero dense input gets the speed of sparse rows, and a well-filled column of sparse input (a
timestamp, say) can be centred and subtracted like a dense one.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from fastsvm._costs import SMALL_ROWS, SPARSE_COST
from fastsvm._native import arrays
from fastsvm._native.arrays import Array, Data, Index, Vector, arange, chunks, is_native, read_only, spaced
from fastsvm._native.jit import compiled
from fastsvm._native.simd import element

ALWAYS_DENSE = 50_000  # values; with fewer, finding the zeros takes longer than multiplying them
_SAMPLE_ROWS, _FEW_ROWS = 1024, 8
_MOST_PROMOTED = 64  # sparse columns that may be made dense only because their values are large
_LARGE_VALUE = 1e3  # in length scales; the sparse part uses |x|^2 + |y|^2 - 2 x.y, which cancels beyond this


class SparsePart(NamedTuple):
    """The three arrays of a CSR matrix, as compiled code takes them."""

    starts: Index
    features: Array  # int32
    values: Vector


NO_SPARSE_PART = SparsePart(np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0))


@dataclass(frozen=True)
class Points:
    """Rows of features, split by a `Layout`."""

    dense: Array  # (rows, dense features); it may be a memory map of any order and real dtype
    sparse: SparsePart = NO_SPARSE_PART
    sparse_width: int = 0

    def readable(self, rows: Index) -> tuple[Array, Index]:
        """The dense part in a form that compiled code can read, and the indices of `rows` in that array."""
        if is_native(self.dense):
            return read_only(self.dense), rows
        return read_only(np.ascontiguousarray(self.dense[rows], dtype=np.float64)), arange(len(rows))

    @cached_property
    def mean_nonzeros(self) -> float:
        """The mean number of nonzeros in the sparse part of a row."""
        return len(self.sparse.values) / max(1, len(self.dense))

    @cached_property
    def sparse_is_integer(self) -> bool:
        """Whether the sparse part holds only small integers, such as one-hot codes, which float32 sums exactly."""
        values = self.sparse.values
        return bool((values == np.rint(values)).all()) and float(self.sparse_squares().max(initial=0)) < 2**22

    def sparse_matrix(self) -> sp.csr_array:
        """The sparse part, which must exist."""
        starts, features, values = self.sparse
        return sp.csr_array((values, features, starts), (len(self.dense), self.sparse_width))

    def dense_squares(self, centre: Vector, rows: Index) -> Vector:
        """The squared distance of each row's dense part from `centre`."""
        return self.dense_moments(centre, rows)[1]

    def dense_moments(self, centre: Vector, rows: Index) -> tuple[Vector, Vector]:
        """For each row, the sums of its dense part's deviations from `centre`, and of their squares."""
        sums, squares = np.empty(len(rows)), np.empty(len(rows))
        for chunk in chunks(len(rows), len(centre)):
            _moments(*self.readable(rows[chunk]), centre, sums[chunk], squares[chunk])
        return sums, squares

    def column_moments(self, rows: Index) -> tuple[Vector, Vector]:
        """The mean and the variance of each dense feature over `rows`."""
        origin, sums = self.dense[rows[0]].astype(np.float64), np.zeros((2, self.dense.shape[1]))
        _add_column_moments(*self.readable(rows), origin, sums[0], sums[1])
        shifts, squares = sums / len(rows)
        return origin + shifts, np.maximum(squares - shifts * shifts, 0.0)

    def sparse_squares(self) -> Vector:
        """The squared length of every row's sparse part."""
        norms = np.zeros(len(self.dense))
        if len(self.sparse.values):
            filled = np.flatnonzero(np.diff(self.sparse.starts))
            with np.errstate(over="ignore"):
                norms[filled] = np.add.reduceat(self.sparse.values**2, self.sparse.starts[filled])
        return norms

    def centre(self, rows: Index) -> Vector:
        """The mean dense part of a sample of `rows`. Centring needs only some point in the middle of the data."""
        sample = (
            rows[spaced(len(rows), _SAMPLE_ROWS)] if len(rows) > SMALL_ROWS else rows[:: 1 + len(rows) // _FEW_ROWS]
        )
        total = np.zeros(self.dense.shape[1])
        with np.errstate(over="ignore", invalid="ignore"):
            for chunk in chunks(len(sample), len(total)):
                total += np.add.reduce(self.dense[sample[chunk]], 0, np.float64)
        return total / max(1, len(sample))


@dataclass(frozen=True)
class Layout:
    """Which columns of X go to the dense part, and which to the sparse part."""

    columns: Index | None = None  # those that are in use, or None if all of X is dense
    is_dense: Array = field(default_factory=lambda: np.zeros(0, bool))  # for each of `columns`

    @classmethod
    def choose(cls, X: Data, length_scale: float = np.inf) -> "Layout":
        """The cheapest layout for X. `length_scale` is the distance over which the kernel decays, if it does."""
        if sp.issparse(X):
            columns, column_of = distinct_columns(X)
            density = np.bincount(column_of, minlength=len(columns)) / max(1, X.shape[0])
            large = np.unique(column_of[np.abs(X.data) > _LARGE_VALUE * length_scale])
        elif X.size < ALWAYS_DENSE or _has_few_zeros(X):
            return cls()
        else:
            columns = arange(X.shape[1])
            sample = spaced(len(X), _SAMPLE_ROWS)
            counts = (np.count_nonzero(X[sample[chunk]], axis=0) for chunk in chunks(len(sample), len(columns)))
            density = sum(counts, np.zeros(len(columns))) / len(sample)
            if np.minimum(1, SPARSE_COST * density).mean() > 0.7:
                return cls()
            large = _columns_beyond(X, _LARGE_VALUE * length_scale)
        is_dense = SPARSE_COST * density >= 1
        if len(large) <= _MOST_PROMOTED or len(large) * X.shape[0] <= arrays.CHUNK_VALUES or not sp.issparse(X):
            is_dense[large] = True
        return cls(columns, is_dense)

    def original_columns(self, n_features: int) -> Index:
        """The column of X behind each dense feature and then each sparse feature."""
        if self.columns is None:
            return arange(n_features)
        return np.concatenate([self.columns[self.is_dense], self.columns[~self.is_dense]])

    @cached_property
    def _destinations(self) -> Array:
        """Where each column goes. Sparse feature k is written as k, and dense feature k as -1 - k.

        One extra sparse feature, the last, takes every column that was not in use when the layout was chosen.
        """
        is_dense = np.append(self.is_dense, False)
        return np.where(is_dense, -np.cumsum(is_dense), np.cumsum(~is_dense) - 1).astype(np.int32)

    def split(self, X: Data) -> Points:
        """X as points. It must be dense, or CSR with sorted and distinct indices."""
        if self.columns is None:
            return Points(arrays.to_dense(X))
        dense = np.zeros((X.shape[0], np.count_nonzero(self.is_dense)))
        indices = X.indices if sp.issparse(X) else arange(X.shape[1])
        if X.shape[1] <= 4 * len(indices):
            table = np.full(X.shape[1], self._destinations[-1])
            table[self.columns] = self._destinations[:-1]
            destinations = table[indices]
        else:
            found = np.searchsorted(self.columns, indices)
            destinations = self._destinations[np.where(np.append(self.columns, -1)[found] == indices, found, -1)]
        sparse = (_split_sparse if sp.issparse(X) else _split_dense)(X, destinations, dense)
        return Points(dense, sparse, len(self._destinations) - dense.shape[1])


def _has_few_zeros(X: Array) -> bool:
    """A glance at a grid of values, which spares plainly dense data the count of each column's."""
    grid = X[:: 1 + len(X) // _FEW_ROWS, :: 1 + X.shape[1] // _SAMPLE_ROWS]
    return bool(np.count_nonzero(grid) > 0.9 * grid.size)


def _columns_beyond(X: Array, size: float) -> Index:
    if size == np.inf or (-size <= float(X.min()) and float(X.max()) <= size):  # quicker than going by column
        return np.zeros(0, np.int64)
    return np.flatnonzero((X.min(0).astype(np.float64) < -size) | (X.max(0).astype(np.float64) > size))


def distinct_columns(X: Data) -> tuple[Index, Index]:
    """The columns that have a nonzero, and for each nonzero the index of its column among those."""
    if X.shape[1] > 4 * X.nnz:  # too wide for a table
        columns, column_of = np.unique(X.indices, return_inverse=True)
        return columns.astype(np.int64), column_of
    used = np.zeros(X.shape[1], bool)
    used[X.indices] = True
    return np.flatnonzero(used), (used.cumsum(dtype=np.int64) - 1)[X.indices]


def _split_sparse(X: Data, destinations: Array, dense: Array) -> SparsePart:
    starts = X.indptr.astype(np.int64)
    is_sparse = destinations >= 0
    dense_entries = np.flatnonzero(~is_sparse)
    dense_before = np.searchsorted(dense_entries, starts)
    rows = np.repeat(arange(len(dense)), np.diff(dense_before))
    dense[rows, -1 - destinations[dense_entries]] = X.data[dense_entries]
    return SparsePart(starts - dense_before, destinations[is_sparse], X.data[is_sparse].astype(np.float64, copy=False))


def _split_dense(X: Array, destinations: Array, dense: Array) -> SparsePart:
    starts = np.zeros(len(X) + 1, np.int64)
    features, values = [NO_SPARSE_PART.features], [NO_SPARSE_PART.values]
    dense_columns = np.flatnonzero(destinations < 0)
    capacity = min(X.size, max(arrays.CHUNK_VALUES, X.shape[1])) + 1
    scratch = np.empty(capacity, np.int32), np.empty(capacity)
    for chunk in chunks(len(X), X.shape[1]):
        rows = read_only(X[chunk] if is_native(X) else np.ascontiguousarray(X[chunk], dtype=np.float64))
        count = _gather_nonzeros(rows, destinations, dense_columns, dense[chunk], starts[chunk.start :], *scratch)
        features.append(scratch[0][:count].copy())
        values.append(scratch[1][:count].copy())
    return SparsePart(starts, np.concatenate(features), np.concatenate(values))


@compiled(dtype_args=1)
def _gather_nonzeros(
    X: Array, destinations: Array, dense_columns: Index, dense: Array, starts: Index, features: Array, values: Vector
) -> int:
    count = np.uint64(0)
    for row in range(len(X)):
        for i in range(len(dense_columns)):
            dense[row, i] = X[row, dense_columns[i]]
        for column in range(X.shape[1]):  # to avoid a branch, always write, and advance only past a sparse nonzero
            features[count], values[count] = destinations[column], X[row, column]
            count += np.uint64((X[row, column] != 0) & (destinations[column] >= 0))
        starts[row + 1] = starts[0] + np.int64(count)
    return int(count)


@compiled(dtype_args=1, reorder_sums=True, allocates=False)
def _moments(X: Array, rows: Index, centre: Vector, sums: Vector, squares: Vector) -> None:
    for i in range(rows.size):
        start = element(rows, i) * centre.size
        first = second = 0.0
        for column in range(centre.size):
            deviation = element(X, start + column) - element(centre, column)
            first += deviation
            second += deviation * deviation
        sums[i], squares[i] = first, second


@compiled(dtype_args=1, allocates=False)
def _add_column_moments(X: Array, rows: Index, origin: Vector, sums: Vector, squares: Vector) -> None:
    for i in range(rows.size):
        start = element(rows, i) * origin.size
        for column in range(origin.size):
            deviation = element(X, start + column) - element(origin, column)
            sums[column] += deviation
            squares[column] += deviation * deviation
