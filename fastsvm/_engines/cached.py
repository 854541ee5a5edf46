"""Gram matrices with an LRU cache of rows. What is cached changes the time taken and never the result.

Costly values are cached as whole rows at the *root*, where problems share them and subsets copy from them.
Storing a value costs more than computing a cheap one or copying a cached one. So any other cache opens only
once rows are seen to be asked for again and again.
"""

import threading
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastsvm._engines import stored
from fastsvm._engines.evaluator import working_dtype
from fastsvm._engines.gram import Gram
from fastsvm._engines.row_directory import RowDirectory
from fastsvm._engines.rowwise import RecomputedGram, RowEngine, RowSource
from fastsvm._engines.tiles import BATCH, padded
from fastsvm._native.arrays import Array, Index, Vector, aligned_empty

_COPY_NS = 2.0  # for a value taken from a longer row
_STORE_NS = 2.0  # for a value written to a page that was never touched
_LINE_VALUES = 16
_LEAST_CAPACITY = 4 * BATCH


def cached_gram(engine: RowEngine, rows: Index, precise: bool) -> Gram:
    return (_Root if engine.is_costly(precise) else _CachedGram)(engine, rows, precise)


@dataclass
class _Cache:
    directory: RowDirectory
    values: Array


class _CachedGram(RecomputedGram):
    """Stands alone, and opens its cache when that would have paid."""

    def __init__(self, engine: RowEngine, rows: Index, precise: bool) -> None:
        super().__init__(engine, rows, precise)
        self._cache: _Cache | None = None
        self._may_open, self._lock = True, threading.Lock()
        self._asked, self._requests = np.zeros(len(rows), bool), 0

    def product(self, at: Index, weights: Vector, needed: Index | None = None) -> Vector:
        if self._may_open:
            self._watch_for_reuse(at)
        cache = self._cache
        if cache is None or not self._sums_whole_rows(at, len(self.rows if needed is None else needed)):
            return self._partial_product(at, weights, needed)
        totals = np.zeros(padded(len(self.rows)))
        step = max(1, min(cache.directory.capacity // 2, 4096) // BATCH) * BATCH
        for start in range(0, len(at), step):
            some = slice(start, start + step)
            with cache.directory.holding(at[some], partial(self._store, cache)) as slots:
                if slots is None:
                    self._source.add_product(self.rows[at[some]], weights[some], totals)
                else:
                    stored.add_rows(cache.values, slots, weights[some], totals, self.engine.team)
        return totals[: len(self.rows)] if needed is None else totals[needed]

    def _sums_whole_rows(self, at: Index, n_targets: int) -> bool:
        return 2 * n_targets >= len(self.rows)

    def _partial_product(self, at: Index, weights: Vector, needed: Index | None) -> Vector:
        """A product without whole rows from this cache."""
        return super().product(at, weights, needed)

    def _store(self, cache: _Cache, missing: Index, slots: Index) -> None:
        self._source.fill(self.rows[missing], cache.values, slots)

    def _watch_for_reuse(self, at: Index) -> None:
        uncached_ns, storing_ns = self._costs(at)
        with self._lock:
            self._asked[at] = True
            self._requests += len(at)
            repeats = self._requests / max(1, int(np.count_nonzero(self._asked))) - 1
            if self._may_open and repeats * (uncached_ns - stored.READ_NS) > storing_ns:
                self._open(self._least_capacity(), share=0.7)

    def _costs(self, at: Index) -> tuple[float, float]:
        """Of a value without a cache, and of putting it in one."""
        return self.engine.value_ns(self.precise) * self.engine.density(self.precise), _STORE_NS

    def _least_capacity(self) -> int:
        """Cheap values are not worth storing only to be evicted."""
        return max(_LEAST_CAPACITY, int(np.count_nonzero(self._asked)))

    def _open(self, least_capacity: int, share: float) -> None:
        count, dtype = len(self.rows), np.dtype(working_dtype(self.precise))
        row_bytes = padded(count) * dtype.itemsize
        lent = self.engine.budget.lend(self, count * row_bytes, min(count, least_capacity) * row_bytes, share)
        if capacity := lent // row_bytes:
            self._cache = _Cache(RowDirectory(count, capacity), aligned_empty((capacity, padded(count)), dtype))
        self._may_open = False

    def subset(self, at: Index) -> Gram:
        return _CachedGram(self.engine, self.rows[at], self.precise)


class _CostlyGram(_CachedGram):
    """Takes even parts of rows from a cache rather than compute them."""

    def block(self, at: Index) -> Array:
        if not any(cache.directory.vacancies < cache.directory.capacity for cache in self._caches()):
            return super().block(at)
        block = aligned_empty((len(at), padded(len(at))), working_dtype(self.precise))
        self.fill(self.engine.source(self.rows[at], self.precise), at, False, at, block, np.arange(len(at)))
        return block

    def round_ns(self, chosen: int, moved: int) -> float:
        return super().round_ns(chosen, moved) / 8 + (chosen**2 + len(self.rows) * moved) * _COPY_NS

    def has_room(self, count: int) -> bool:
        return self._cache is not None and self._cache.directory.vacancies >= count

    def reads_every_line(self, at: Index, n_targets: int) -> bool:
        """Whether the rows `at` fit the cache, and picking the targets from them would touch it all anyway."""
        if self._cache is None or _LINE_VALUES * n_targets < len(self.rows):
            return False
        return self.has_room(len(self._cache.directory.absent(at)))

    def fill(
        self, source: RowSource, targets: Index, keep: bool, columns: Index, matrix: Array, matrix_rows: Index
    ) -> None:
        """Put K[targets, column] in `matrix`. With `keep`, a root that has room first caches the whole rows."""
        if (cache := self._cache) is not None:
            with cache.directory.reading(columns) as slots:
                held = slots >= 0
                stored.gather(cache.values, slots[held], targets, matrix, matrix_rows[held], self.engine.team)
            columns, matrix_rows = columns[~held], matrix_rows[~held]
        if len(columns):
            self._fill_uncached(source, targets, keep, columns, matrix, matrix_rows)

    def _fill_uncached(
        self, source: RowSource, targets: Index, keep: bool, columns: Index, matrix: Array, matrix_rows: Index
    ) -> None:
        source.fill(self.rows[columns], matrix, matrix_rows)

    def _caches(self) -> list[_Cache]:
        """Those open that `fill` can draw on."""
        return [] if self._cache is None else [self._cache]

    def _sums_whole_rows(self, at: Index, n_targets: int) -> bool:
        return super()._sums_whole_rows(at, n_targets) or self.reads_every_line(at, n_targets)

    def _partial_product(self, at: Index, weights: Vector, needed: Index | None) -> Vector:
        if not self._caches():
            return super()._partial_product(at, weights, needed)
        targets = np.arange(len(self.rows)) if needed is None else needed
        source = self._source if needed is None else self.engine.source(self.rows[needed], self.precise, reused=True)
        totals = np.zeros(padded(len(targets)))
        self.engine.add_product_by_rows(partial(self.fill, source, targets, True), at, weights, totals, self.precise)
        return totals[: len(targets)]

    def _least_capacity(self) -> int:
        return _LEAST_CAPACITY


class _Root(_CostlyGram):
    def __init__(self, engine: RowEngine, rows: Index, precise: bool) -> None:
        super().__init__(engine, rows, precise)
        self._open(self._least_capacity(), share=0.9)

    def subset(self, at: Index) -> Gram:
        return _Subset(self, at)

    def fill(
        self, source: RowSource, targets: Index, keep: bool, columns: Index, matrix: Array, matrix_rows: Index
    ) -> None:
        if keep and (cache := self._cache) is not None and self.has_room(len(cache.directory.absent(columns))):
            with cache.directory.holding(columns, partial(self._store, cache)):
                pass
        super().fill(source, targets, keep, columns, matrix, matrix_rows)


class _Subset(_CostlyGram):
    def __init__(self, root: _Root, places: Index) -> None:
        super().__init__(root.engine, root.rows[places], root.precise)
        self._root, self._places = root, places

    def subset(self, at: Index) -> Gram:
        return _Subset(self._root, self._places[at])

    def _partial_product(self, at: Index, weights: Vector, needed: Index | None) -> Vector:
        columns, targets = self._places[at], self._places if needed is None else self._places[needed]
        if self._cache is None and self._root.reads_every_line(columns, len(targets)):
            return self._root.product(columns, weights, targets)
        return super()._partial_product(at, weights, needed)

    def _store(self, cache: _Cache, missing: Index, slots: Index) -> None:
        self._root.fill(self._source, self._places, True, self._places[missing], cache.values, slots)

    def _fill_uncached(
        self, source: RowSource, targets: Index, keep: bool, columns: Index, matrix: Array, matrix_rows: Index
    ) -> None:
        self._root.fill(source, self._places[targets], keep, self._places[columns], matrix, matrix_rows)

    def _caches(self) -> list[_Cache]:
        return super()._caches() + self._root._caches()

    def _costs(self, at: Index) -> tuple[float, float]:
        if not self._root.has_room(len(at)):
            return super()._costs(at)
        return min(2 * _COPY_NS, stored.READ_NS * len(self._root.rows) / len(self.rows)), _STORE_NS + _COPY_NS
