"""A Gram matrix with an LRU cache of rows. What is cached changes the time taken and never the result."""

import threading
from dataclasses import dataclass

import numpy as np

from fastsvm._engines import stored
from fastsvm._engines.cache import RowDirectory
from fastsvm._engines.evaluator import working_dtype
from fastsvm._engines.gram import COSTLY_NS, Gram
from fastsvm._engines.rowwise import RecomputedGram, RowEngine, RowSource
from fastsvm._engines.tiles import BATCH, padded
from fastsvm._native.arrays import Array, Index, Vector, aligned_empty

_COPY_NS = 2.0  # for a value taken from a longer row
_STORE_NS = 2.0  # for a value written to a page that was never touched
_LINE_VALUES = 16
_LEAST_CAPACITY = 4 * BATCH


@dataclass
class _Cache:
    directory: RowDirectory
    values: Array


class CachedGram(RecomputedGram):
    """Costly values are cached as whole rows at the *root*, where problems share them and subsets copy from them.

    Storing a value costs more than computing a cheap one or copying a cached one. So any other cache opens
    only once rows are seen to be asked for again and again.
    """

    def __init__(
        self, engine: RowEngine, rows: Index, precise: bool, root: "tuple[CachedGram, Index] | None" = None
    ) -> None:
        super().__init__(engine, rows, precise)
        self._root, self._costly = root, engine.value_ns(precise) * engine.density(precise) >= COSTLY_NS
        self._asked, self._requests, self._lock = np.zeros(len(rows), bool), 0, threading.Lock()
        self._may_open = root is not None or not self._costly
        self._cache = None if self._may_open else self._open_cache()

    def block(self, at: Index) -> Array:
        if not self._costly or not self._has_rows_nearby():
            return super().block(at)
        block = aligned_empty((len(at), padded(len(at))), working_dtype(self.precise))
        self._fill(self.engine.source(self.rows[at], self.precise), at, at, block, np.arange(len(at)), keep=False)
        return block

    def product(self, at: Index, weights: Vector, needed: Index | None = None) -> Vector:
        if self._may_open:
            self._watch_for_reuse(at)
        cache, count = self._cache, len(self.rows if needed is None else needed)
        if cache is not None and (2 * count >= len(self.rows) or self._reads_whole_rows(at, count)):
            totals = np.zeros(padded(len(self.rows)))
            step = max(1, min(cache.directory.capacity // 2, 4096) // BATCH) * BATCH
            for start in range(0, len(at), step):
                self._add_cached_product(cache, at[start : start + step], weights[start : start + step], totals)
            return totals[: len(self.rows)] if needed is None else totals[needed]
        if cache is None and self._root is not None:
            root, places = self._root
            if root._reads_whole_rows(places[at], count):
                return root.product(places[at], weights, places if needed is None else places[needed])
        if not self._costly or (cache is None and (self._root is None or self._root[0]._cache is None)):
            return super().product(at, weights, needed)
        targets = np.arange(len(self.rows)) if needed is None else needed
        source = self._source if needed is None else self.engine.source(self.rows[needed], self.precise, reused=True)
        totals = np.zeros(padded(len(targets)))

        def fill(columns: Index, matrix: Array, matrix_rows: Index) -> None:
            self._fill(source, columns, targets, matrix, matrix_rows, keep=True)

        self.engine.add_product_by_rows(fill, at, weights, totals, self.precise)
        return totals[: len(targets)]

    def subset(self, at: Index) -> Gram:
        root = (self, at) if self._root is None else (self._root[0], self._root[1][at])
        return CachedGram(self.engine, self.rows[at], self.precise, root if self._costly else None)

    def round_ns(self, chosen: int, moved: int) -> float:
        computed_ns = super().round_ns(chosen, moved)
        return computed_ns / 8 + (chosen**2 + len(self.rows) * moved) * _COPY_NS if self._costly else computed_ns

    def _has_rows_nearby(self) -> bool:
        caches = self._cache, None if self._root is None else self._root[0]._cache
        return any(cache is not None and cache.directory.vacancies < cache.directory.capacity for cache in caches)

    def _open_cache(self) -> _Cache | None:
        dtype, width = np.dtype(working_dtype(self.precise)), padded(len(self.rows))
        row_bytes = width * dtype.itemsize
        least = max(min(len(self.rows), _LEAST_CAPACITY), 0 if self._costly else np.count_nonzero(self._asked))
        lent = self.engine.budget.lend(
            self,
            len(self.rows) * row_bytes,
            int(least) * row_bytes,
            share=0.9 if self._costly and self._root is None else 0.7,
        )
        capacity = lent // row_bytes
        return _Cache(RowDirectory(len(self.rows), capacity), aligned_empty((capacity, width), dtype)) if lent else None

    def _watch_for_reuse(self, at: Index) -> None:
        fed = self._root is not None and self._root[0]._has_vacancies(len(at))
        cost_ns = self.engine.value_ns(self.precise) * self.engine.density(self.precise)
        if fed and self._root is not None:
            cost_ns = min(2 * _COPY_NS, stored.READ_NS * len(self._root[0].rows) / len(self.rows))
        saving_ns = cost_ns - stored.READ_NS
        with self._lock:
            self._asked[at] = True
            self._requests += len(at)
            repeats = self._requests / max(1, int(np.count_nonzero(self._asked))) - 1
            if self._may_open and repeats * saving_ns > _STORE_NS + fed * _COPY_NS:
                self._cache, self._may_open = self._open_cache(), False

    def _reads_whole_rows(self, at: Index, count: int) -> bool:
        """Whether to sum whole cached rows for `count` targets, which would touch all their cache lines anyway."""
        if self._cache is None or not self._costly or _LINE_VALUES * count < len(self.rows):
            return False
        return self._has_vacancies(len(self._cache.directory.absent(at)))

    def _has_vacancies(self, count: int) -> bool:
        return self._cache is not None and self._cache.directory.vacancies >= count

    def _add_cached_product(self, cache: _Cache, at: Index, weights: Vector, totals: Vector) -> None:
        with cache.directory.reading(at) as slots:
            absent = slots < 0
            missing, repeats = np.unique(at[absent], return_inverse=True)
            with cache.directory.writing(len(missing)) as vacant:
                if vacant is None:
                    self._source.add_product(self.rows[at], weights, totals)
                    return
                self._store(cache, missing, vacant)
                slots[absent] = vacant[repeats]
                stored.add_rows(cache.values, slots, weights, totals, self.engine.team)

    def _store(self, cache: _Cache, missing: Index, slots: Index) -> None:
        if len(missing):
            self._fetch(self._source, missing, np.arange(len(self.rows)), cache.values, slots, keep=True)
            cache.directory.publish(missing, slots)

    def _fill(
        self, source: RowSource, columns: Index, targets: Index, matrix: Array, matrix_rows: Index, keep: bool
    ) -> None:
        """Put K[targets, column] in `matrix`. With `keep`, a root that has room first caches the whole rows."""
        if (cache := self._cache) is not None:
            if keep and self._root is None:
                missing = cache.directory.absent(columns)
                if self._has_vacancies(len(missing)):
                    with cache.directory.writing(len(missing)) as vacant:
                        if vacant is not None:
                            self._store(cache, missing, vacant)
            with cache.directory.reading(columns) as slots:
                held = slots >= 0
                stored.gather(cache.values, slots[held], targets, matrix, matrix_rows[held], self.engine.team)
            columns, matrix_rows = columns[~held], matrix_rows[~held]
        if len(columns):
            self._fetch(source, columns, targets, matrix, matrix_rows, keep)

    def _fetch(
        self, source: RowSource, columns: Index, targets: Index, matrix: Array, matrix_rows: Index, keep: bool
    ) -> None:
        if self._root is None:
            source.fill(self.rows[columns], matrix, matrix_rows)
        else:
            root, places = self._root
            root._fill(source, places[columns], places[targets], matrix, matrix_rows, keep)
