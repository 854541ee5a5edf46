"""A Gram matrix with an LRU cache of kernel rows. What is cached changes the time taken, and never a result.

Whoever opens one says when it fills. A cache of *cheap* values serves only products over most of the matrix.

With a *costly* kernel, the first matrix is called the *root*, and its subsets copy values from its rows. A subset opens
a cache of its own, with shorter rows, when that would be quicker than copying. Blocks and partial products also take
what they can from both caches.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from fastsvm._costs import COPY_NS, READ_NS, STORE_NS, Storage
from fastsvm._gram import row_loops
from fastsvm._gram.lru import LRUIndex
from fastsvm._gram.row_backend import RowBackend, RowSource, add_product_by_rows
from fastsvm._gram.seam import Filling, Gram
from fastsvm._native.arrays import BATCH, Array, Dtype, Index, Vector, aligned_empty, arange, padded
from fastsvm._native.threads import ThreadPool

_VALUES_PER_CACHE_LINE = 16
_LEAST_CAPACITY = 4 * BATCH  # rows


def product_through_cache(
    lru: LRUIndex,
    values: Array,
    store: Callable[[Index, Index], None],
    compute: Callable[[Index, Vector, Vector], None],
    columns: Index,
    weights: Vector,
    pool: ThreadPool,
) -> Vector:
    """The padded sum of `weights` times the kernel rows of `columns`. `store` writes those that `values` lacks.

    If other threads are using too much of the cache, `compute` adds the terms as `RowSource.add_product` does.
    """
    totals = np.zeros(values.shape[1])
    step = max(1, min(lru.capacity // 2, 4096) // BATCH) * BATCH
    for start in range(0, len(columns), step):
        some = slice(start, start + step)
        with lru.admitting(columns[some], store) as slots:
            if slots is None:
                compute(columns[some], weights[some], totals)
            else:
                row_loops.add_rows(values, slots, weights[some], totals, pool)
    return totals


class CachedGram(Gram):
    _storage = Storage.CACHE
    _backend: RowBackend
    _root: "CachedGram | None"
    _in_root: Index  # where this matrix's rows are in the root
    _values: Array  # the cached rows, in the slots that `_lru` assigns

    def __init__(
        self,
        backend: RowBackend,
        indices: Index,
        dtype: Dtype,
        filling: Filling | None,
        root: "tuple[CachedGram, Index] | None" = None,
    ) -> None:
        """A subset of a costly matrix is given its `root`, and the positions of its own rows there.

        Without a `filling` it takes no memory, and a subclass supplies some.
        """
        super().__init__(backend, indices, dtype)
        self._is_costly = self.traits.costs.is_costly
        self._root, self._in_root = root or (None, arange(len(indices)))
        self._lru = LRUIndex(0, capacity=0)  # until the cache opens
        self._lock = threading.Lock()
        self._was_requested = np.zeros(len(indices), bool)
        self._n_requests = 0
        if filling is Filling.AT_ONCE and not self._fill_at_once():  # something else has taken the memory
            filling = backend.usual_filling(dtype)
        self._may_open = filling is Filling.ON_REUSE
        if filling is Filling.ON_FIRST_USE:
            self._open(_LEAST_CAPACITY, share=0.9)

    def _fill_at_once(self) -> bool:
        size = len(self.indices) * padded(len(self.indices)) * self.dtype.itemsize
        if self._backend.budget.reserve(self, size, size, share=0.9):
            with suppress(MemoryError):
                self._hold(self._backend.block(self.indices, self.dtype))
        return self.matrix is not None

    def _cache_in(self, values: Array) -> None:
        self._values = values
        self._lru = LRUIndex(len(self.indices), len(values))  # last, as other threads take it to mean that all is ready

    def _hold(self, matrix: Array) -> None:
        """Take all of K as the cache, with row i in slot i."""
        self._cache_in(matrix)
        with self._lru.admitting(arange(len(matrix)), lambda rows, slots: None):
            self.matrix = matrix

    def block(self, rows: Index) -> Array:
        if not any(lru.vacancies < lru.capacity for lru in self._caches_to_copy_from()):
            return super().block(rows)
        block = aligned_empty((len(rows), padded(len(rows))), self.dtype)
        source = self._backend.source(self.indices[rows], self.dtype)
        self._fill(source, rows, rows, block, arange(len(rows)), admit=False)
        return block

    def product(self, columns: Index, weights: Vector, rows: Index | None = None) -> Vector:
        if self._may_open:
            self._open_if_reused(columns)
        count = len(self.indices if rows is None else rows)
        if self._lru.capacity:
            if 2 * count >= len(self.indices) or (self._is_costly and self._prefers_full_rows(columns, count)):
                totals = self._sum_full_rows(columns, weights)
                return totals[:count] if rows is None else totals[rows]
        elif self._root is not None and self._root._prefers_full_rows(self._in_root[columns], count):
            wanted = self._in_root if rows is None else self._in_root[rows]
            return self._root.product(self._in_root[columns], weights, wanted)
        totals = np.zeros(padded(count))
        copies = bool(self._caches_to_copy_from())
        source = self._source if rows is None else self._backend.source(self.indices[rows], self.dtype, reused=copies)
        if copies:
            fill = partial(self._fill, source, arange(count) if rows is None else rows, admit=True)
            add_product_by_rows(fill, columns, weights, totals, self.dtype, self._backend.pool)
        else:
            source.add_product(self.indices[columns], weights, totals)
        return totals[:count]

    def _large_subset(self, rows: Index) -> Gram:
        root = (self._root or self, self._in_root[rows]) if self._is_costly else None
        return CachedGram(self._backend, self.indices[rows], self.dtype, Filling.ON_REUSE, root)

    @cached_property
    def _source(self) -> RowSource:
        return self._backend.source(self.indices, self.dtype, reused=True)

    def _caches_to_copy_from(self) -> list[LRUIndex]:
        """The open caches from which it pays to pick single values."""
        return [gram._lru for gram in (self, self._root) if self._is_costly and gram and gram._lru.capacity]

    def _prefers_full_rows(self, columns: Index, count: int) -> bool:
        """Whether these kernel rows fit without an eviction, and picking `count` values would read all of each."""
        if not self._lru.capacity or _VALUES_PER_CACHE_LINE * count < len(self.indices):
            return False
        return self._lru.has_room_for(columns)

    def _sum_full_rows(self, columns: Index, weights: Vector) -> Vector:
        """K[:, columns] @ weights, padded. Each kernel row is cached on the way."""

        def compute(some: Index, own: Vector, totals: Vector) -> None:
            self._source.add_product(self.indices[some], own, totals)

        return product_through_cache(
            self._lru, self._values, self._store, compute, columns, weights, self._backend.pool
        )

    def _store(self, columns: Index, slots: Index) -> None:
        """Write the kernel rows that the cache lacks into their slots."""
        if self._root is None:
            self._source.fill(self.indices[columns], self._values, slots)
        else:
            self._root._fill(self._source, self._in_root, self._in_root[columns], self._values, slots, admit=True)

    def _fill(self, source: RowSource, rows: Index, columns: Index, out: Array, out_rows: Index, admit: bool) -> None:
        """`source.fill`, but with every value that this cache or the root's has copied instead of computed.

        With `admit`, the root first caches the full kernel rows, if it can do so without an eviction.
        """
        if self._lru.capacity:
            if admit and self._root is None and self._lru.has_room_for(columns):
                with self._lru.admitting(columns, self._store):
                    pass
            with self._lru.reading(columns) as slots:
                hit = slots >= 0
                row_loops.gather(self._values, slots[hit], rows, out, out_rows[hit], self._backend.pool)
            columns, out_rows = columns[~hit], out_rows[~hit]
        if len(columns) and self._root is not None:
            self._root._fill(source, self._in_root[rows], self._in_root[columns], out, out_rows, admit)
        elif len(columns):
            source.fill(self.indices[columns], out, out_rows)

    def _open_if_reused(self, columns: Index) -> None:
        """Count a request, and open the cache once the repeats so far would have repaid storing the rows."""
        miss_ns, store_ns = self.traits.costs.value_ns * self.traits.costs.density, STORE_NS
        if self._root is not None and self._root._lru.vacancies >= max(1, len(columns)):  # a miss is only a copy
            miss_ns = min(2 * COPY_NS, READ_NS * len(self._root.indices) / len(self.indices))
            store_ns += COPY_NS
        with self._lock:
            self._was_requested[columns] = True
            self._n_requests += len(columns)
            n_distinct = int(np.count_nonzero(self._was_requested))
            repeats = self._n_requests / max(1, n_distinct) - 1
            if self._may_open and repeats * (miss_ns - READ_NS) > store_ns:
                # Cheap rows are not worth storing only to be evicted, so all that are in use must fit.
                self._open(max(_LEAST_CAPACITY, 0 if self._is_costly else n_distinct), share=0.7)

    def _open(self, least_capacity: int, share: float) -> None:
        """Take up to `share` of the memory that is left, or nothing if that would hold too few rows."""
        count = len(self.indices)
        shape = (count, padded(count))
        least = min(count, least_capacity)
        if len(values := self._backend.budget.allocate_rows(self, shape, self.dtype, least, share)):
            self._cache_in(values)
        self._may_open = False
