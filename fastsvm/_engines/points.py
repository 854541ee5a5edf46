"""One form for dense and sparse rows: a dense head of well-filled columns and a sparse tail of the rest.

Mostly-zero dense input gets the speed of sparse rows, and a well-filled column of sparse input (a timestamp,
say) can be centred and subtracted like a dense one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from fastsvm._native.arrays import CHUNK_VALUES, Array, Data, Index, Vector, chunks, dense, is_native, read_only, spaced
from fastsvm._native.jit import compiled

_SPARSE_COST = 2.5  # of a nonzero in the tail, against a column of the head
_SAMPLE_ROWS = 1024
_MOST_PROMOTED = 64  # columns moved to the head for their size alone
_LARGE_VALUE = 1e3  # in kernel widths: beyond it, |x|^2 + |y|^2 - 2xy cancels badly


class Tail(NamedTuple):
    """Compressed sparse rows."""

    starts: Index
    features: Array  # int32
    values: Vector


NO_TAIL = Tail(np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0))


@dataclass(frozen=True)
class Points:
    head: Array  # (rows, head width); may be a memory map of any layout and real dtype
    tail: Tail = NO_TAIL
    tail_width: int = 0

    def readable(self, rows: Index) -> tuple[Array, Index]:
        """An array that compiled code can read, and where `rows` are in it."""
        if is_native(self.head):
            return read_only(self.head), rows
        return read_only(np.ascontiguousarray(self.head[rows], dtype=np.float64)), np.arange(len(rows))

    @cached_property
    def tail_length(self) -> float:
        """Mean nonzeros in a row of the tail."""
        return len(self.tail.values) / max(1, len(self.head))

    @cached_property
    def whole_tail(self) -> bool:
        """Whether the tail holds only small integers, such as one-hot codes, whose products float32 gets exactly."""
        values = self.tail.values
        return bool((values == np.rint(values)).all()) and float(self.tail_norms().max(initial=0)) < 2**22

    def head_norms(self, centre: Vector, rows: Index) -> Vector:
        """Squared distances of the heads from `centre`."""
        norms = np.empty(len(rows))
        for chunk in chunks(len(rows), len(centre)):
            _squared_distances(*self.readable(rows[chunk]), centre, norms[chunk])
        return norms

    def tail_norms(self) -> Vector:
        """Squared lengths of all tails."""
        norms = np.zeros(len(self.head))
        if len(self.tail.values):
            filled = np.flatnonzero(np.diff(self.tail.starts))
            with np.errstate(over="ignore"):
                norms[filled] = np.add.reduceat(self.tail.values**2, self.tail.starts[filled])
        return norms

    def centre(self, rows: Index) -> Vector:
        """A point amid the heads. Any will do, so a sample is enough."""
        sample = self.head[rows[spaced(len(rows), _SAMPLE_ROWS)]]
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(sample.sum(axis=0, dtype=np.float64)) / max(1, len(sample))


@dataclass(frozen=True)
class Layout:
    """Which columns go where. `columns` lists those in use, or is None if all go to the head."""

    columns: Index | None = None
    in_head: Array | None = None

    @classmethod
    def choose(cls, X: Data, width: float = np.inf) -> "Layout":
        """The cheapest layout for X. `width` is the distance over which the kernel decays, if it does."""
        if sp.issparse(X):
            columns, place = _distinct_columns(X)
            density = np.bincount(place, minlength=len(columns)) / max(1, X.shape[0])
            large = np.unique(place[np.abs(X.data) > _LARGE_VALUE * width])
        elif X.size < 50_000:
            return cls()
        else:
            columns = np.arange(X.shape[1])
            density = np.count_nonzero(X[spaced(len(X), _SAMPLE_ROWS)], axis=0) / min(len(X), _SAMPLE_ROWS)
            if np.minimum(1, _SPARSE_COST * density).mean() > 0.7:
                return cls()
            large = _columns_beyond(X, _LARGE_VALUE * width)
        in_head = _SPARSE_COST * density >= 1
        if len(large) <= _MOST_PROMOTED or len(large) * X.shape[0] <= CHUNK_VALUES or not sp.issparse(X):
            in_head[large] = True
        return cls(columns, in_head)

    def original_columns(self, n_features: int) -> Index:
        """The column of X behind each column of the head and then each feature of the tail."""
        if self.columns is None or self.in_head is None:
            return np.arange(n_features)
        return np.concatenate([self.columns[self.in_head], self.columns[~self.in_head]])

    @cached_property
    def _places(self) -> tuple[Array, int, int]:
        """For each column in use, and lastly for any other, its tail feature, or -1 less its head column."""
        assert self.in_head is not None
        in_head = np.append(self.in_head, False)
        places = np.where(in_head, -np.cumsum(in_head), np.cumsum(~in_head) - 1).astype(np.int32)
        return places, int(in_head.sum()), int((~in_head).sum())

    def split(self, X: Data) -> Points:
        """X is dense, or CSR with sorted, distinct indices."""
        if self.columns is None:
            return Points(dense(X))
        _, head_width, tail_width = self._places
        head = np.zeros((X.shape[0], head_width))
        if sp.issparse(X):
            tail = _split_sparse(X, self._places_of(X.indices, X.shape[1]), head)
        else:
            tail = _split_dense(X, self._places_of(np.arange(X.shape[1]), X.shape[1]), head)
        return Points(head, tail, tail_width)

    def _places_of(self, indices: Array, n_features: int) -> Array:
        assert self.columns is not None
        places = self._places[0]
        if n_features <= 4 * len(indices):
            table = np.full(n_features, places[-1])
            table[self.columns] = places[:-1]
            return table[indices]
        found = np.searchsorted(self.columns, indices)
        return np.where(np.append(self.columns, -1)[found] == indices, places[found], places[-1])


def _columns_beyond(X: Array, size: float) -> Index:
    if size == np.inf or (-size <= float(X.min()) and float(X.max()) <= size):  # quicker than going by column
        return np.zeros(0, np.int64)
    return np.flatnonzero((X.min(0).astype(np.float64) < -size) | (X.max(0).astype(np.float64) > size))


def _distinct_columns(X: Data) -> tuple[Index, Index]:
    if X.shape[1] > 4 * X.nnz:  # too wide for a table
        columns, place = np.unique(X.indices, return_inverse=True)
        return columns.astype(np.int64), place
    used = np.zeros(X.shape[1], bool)
    used[X.indices] = True
    return np.flatnonzero(used), (np.cumsum(used) - 1)[X.indices]


def _split_sparse(X: Data, places: Array, head: Array) -> Tail:
    starts = X.indptr.astype(np.int64)
    in_tail = places >= 0
    in_head = np.flatnonzero(~in_tail)
    dense_before = np.searchsorted(in_head, starts)
    head[np.repeat(np.arange(len(head)), np.diff(dense_before)), -1 - places[in_head]] = X.data[in_head]
    return Tail(starts - dense_before, places[in_tail], X.data[in_tail].astype(np.float64, copy=False))


def _split_dense(X: Array, places: Array, head: Array) -> Tail:
    starts, features, values = np.zeros(len(X) + 1, np.int64), [NO_TAIL.features], [NO_TAIL.values]
    head_columns = np.flatnonzero(places < 0)
    room = min(X.size, max(CHUNK_VALUES, X.shape[1])) + 1
    scratch = np.empty(room, np.int32), np.empty(room)
    for chunk in chunks(len(X), X.shape[1]):
        rows = X[chunk] if is_native(X) else np.ascontiguousarray(X[chunk], dtype=np.float64)
        count = _gather_nonzeros(read_only(rows), places, head_columns, head[chunk], starts[chunk.start :], *scratch)
        features.append(scratch[0][:count].copy())
        values.append(scratch[1][:count].copy())
    return Tail(starts, np.concatenate(features), np.concatenate(values))


@compiled(variants=1)
def _gather_nonzeros(
    X: Array, places: Array, head_columns: Index, head: Array, starts: Index, features: Array, values: Vector
) -> int:
    count = np.uint64(0)
    for row in range(len(X)):
        for place in range(len(head_columns)):
            head[row, place] = X[row, head_columns[place]]
        for column in range(X.shape[1]):  # no branch: write always, advance only on a nonzero of the tail
            features[count], values[count] = places[column], X[row, column]
            count += np.uint64((X[row, column] != 0) & (places[column] >= 0))
        starts[row + 1] = starts[0] + np.int64(count)
    return int(count)


@compiled(variants=1, reorder_sums=True)
def _squared_distances(X: Array, rows: Index, centre: Vector, out: Vector) -> None:
    for place in range(len(rows)):
        row, total = rows[place], 0.0
        for column in range(len(centre)):
            difference = X[row, column] - centre[column]
            total += difference * difference
        out[place] = total
