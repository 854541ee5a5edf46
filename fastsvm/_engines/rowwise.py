"""Engines that compute kernel rows in this process, and the Gram matrix that caches those rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fastsvm._engines import stored
from fastsvm._engines.cache import RowDirectory
from fastsvm._engines.evaluator import working_dtype
from fastsvm._engines.gram import Engine, Gram
from fastsvm._engines.tiles import BATCH, padded
from fastsvm._native.arrays import Array, Index, Vector, aligned_empty

_WORTH_CACHING_NS = 2.0  # below this, first touching a page and reading it back costs as much as recomputing
_SCRATCH_VALUES = 1 << 21
_LEAST_CAPACITY = 4 * BATCH


class RowSource(ABC):
    """Computes K[targets, column] for a fixed list of targets. Columns are the engine's row numbers."""

    @abstractmethod
    def fill(self, columns: Index, matrix: Array, matrix_rows: Index) -> None:
        """Store each column's values as a padded row of `matrix`."""

    @abstractmethod
    def add_product(self, columns: Index, weights: Vector, totals: Vector) -> None:
        """Add K[targets, columns] @ weights to padded `totals`, rounding as `stored.add_rows` does."""


class RowEngine(Engine):
    @abstractmethod
    def source(self, targets: Index, precise: bool, reused: bool = False) -> RowSource: ...

    def block(self, rows: Index, precise: bool) -> Array:
        block = aligned_empty((len(rows), padded(len(rows))), working_dtype(precise))
        self.source(rows, precise).fill(rows, block, np.arange(len(rows)))
        return block

    def product(self, targets: Index, columns: Index, weights: Vector, precise: bool) -> Vector:
        totals = np.zeros(padded(len(targets)))
        self.source(targets, precise).add_product(columns, weights, totals)
        return totals[: len(targets)]

    def gram(self, rows: Index, precise: bool) -> Gram:
        if self.value_ns(precise) < _WORTH_CACHING_NS:
            return RecomputedGram(self, rows, precise)
        return CachedGram(self, rows, precise)

    def add_product_by_rows(
        self, fill: Callable[[Index, Array, Index], None], columns: Index, weights: Vector, totals: Vector,
        precise: bool,
    ) -> None:
        """A product formed from whole rows, a scratch matrix full at a time."""
        step = max(1, _SCRATCH_VALUES // max(1, len(totals)) // BATCH) * BATCH
        scratch = aligned_empty((min(step, len(columns)), len(totals)), working_dtype(precise))
        for start in range(0, len(columns), step):
            self.team.check()
            some = columns[start : start + step]
            slots = np.arange(len(some))
            fill(some, scratch, slots)
            stored.add_rows(scratch, slots, weights[start : start + step], totals, self.team)


class RecomputedGram(Gram):
    """For cheap kernels: keeps its rows ready as targets, and no values."""

    engine: RowEngine

    @cached_property
    def _source(self) -> RowSource:
        return self.engine.source(self.rows, self.precise, reused=True)

    def product(self, at: Index, weights: Vector, needed: Index | None = None) -> Vector:
        if needed is not None:
            return super().product(at, weights, needed)
        totals = np.zeros(padded(len(self.rows)))
        self._source.add_product(self.rows[at], weights, totals)
        return totals[: len(self.rows)]


class CachedGram(RecomputedGram):
    """For costly kernels: an LRU cache of rows. A subset has a cache of shorter rows, fed from this one.

    What is cached changes the time taken and never the result.
    """

    def __init__(
        self, engine: RowEngine, rows: Index, precise: bool, parent: "tuple[CachedGram, Index] | None" = None
    ) -> None:
        super().__init__(engine, rows, precise)
        self._parent = parent
        dtype, width = np.dtype(working_dtype(precise)), padded(len(rows))
        row_bytes = width * dtype.itemsize
        least = min(len(rows), _LEAST_CAPACITY) * row_bytes
        capacity = engine.budget.lend(self, len(rows) * row_bytes, least, share=0.6) // row_bytes
        self._directory = RowDirectory(len(rows), capacity)
        self._values = aligned_empty((capacity, width), dtype)

    def block(self, at: Index) -> Array:
        block = aligned_empty((len(at), padded(len(at))), self._values.dtype)
        self._fill(self.engine.source(self.rows[at], self.precise), at, at, block, np.arange(len(at)))
        return block

    def product(self, at: Index, weights: Vector, needed: Index | None = None) -> Vector:
        if needed is not None and (2 * len(needed) < len(self.rows) or not self._directory.capacity):
            return self._partial_product(at, weights, needed)
        totals = np.zeros(self._values.shape[1])
        step = max(1, min(self._directory.capacity // 2, 2048) // BATCH) * BATCH if self._directory.capacity else len(at)
        for start in range(0, len(at), max(1, step)):
            self._add_product(at[start : start + step], weights[start : start + step], totals)
        return totals[: len(self.rows)] if needed is None else totals[needed]

    def subset(self, at: Index) -> Gram:
        return CachedGram(self.engine, self.rows[at], self.precise, (self, at))

    def round_ns(self, chosen: int, moved: int) -> float:
        # Most rounds find their rows cached.
        return super().round_ns(chosen, moved) / 8 + (chosen**2 + len(self.rows) * moved) * stored.READ_NS

    def _add_product(self, at: Index, weights: Vector, totals: Vector) -> None:
        with self._directory.reading(at) as slots:
            absent = slots < 0
            missing, repeats = np.unique(at[absent], return_inverse=True)
            with self._directory.writing(len(missing)) as vacant:
                if vacant is None:
                    self._source.add_product(self.rows[at], weights, totals)
                    return
                if len(missing):
                    self._fill(self._source, missing, np.arange(len(self.rows)), self._values, vacant)
                    self._directory.publish(missing, vacant)
                    slots[absent] = vacant[repeats]
                stored.add_rows(self._values, slots, weights, totals, self.engine.team)

    def _partial_product(self, at: Index, weights: Vector, needed: Index) -> Vector:
        if not self._directory.capacity and self._parent is None:
            return super().product(at, weights, needed)
        source, totals = self.engine.source(self.rows[needed], self.precise, reused=True), np.zeros(padded(len(needed)))

        def fill(columns: Index, matrix: Array, matrix_rows: Index) -> None:
            self._fill(source, columns, needed, matrix, matrix_rows)

        self.engine.add_product_by_rows(fill, at, weights, totals, self.precise)
        return totals[: len(needed)]

    def _fill(self, source: RowSource, columns: Index, targets: Index, matrix: Array, matrix_rows: Index) -> None:
        """Copy K[targets, column] from the nearest cache that has the row, and compute the others."""
        with self._directory.reading(columns) as slots:
            held = slots >= 0
            stored.gather(self._values, slots[held], targets, matrix, matrix_rows[held], self.engine.team)
        if held.all():
            return
        if self._parent is None:
            source.fill(self.rows[columns[~held]], matrix, matrix_rows[~held])
        else:
            parent, places = self._parent
            parent._fill(source, places[columns[~held]], places[targets], matrix, matrix_rows[~held])
