"""Engines that compute kernel rows in this process."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fastsvm._engines import stored
from fastsvm._engines.evaluator import working_dtype
from fastsvm._engines.gram import Engine, Gram
from fastsvm._engines.tiles import BATCH, padded
from fastsvm._native.arrays import Array, Index, Vector, aligned_empty

_SCRATCH_VALUES = 1 << 21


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
        return RecomputedGram(self, rows, precise)

    def add_product_by_rows(
        self,
        fill: Callable[[Index, Array, Index], None],
        columns: Index,
        weights: Vector,
        totals: Vector,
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
    """Keeps its rows ready as targets, and no values."""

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
