"""The engine for built-in kernels on dense, sparse and memory-mapped rows."""

from functools import cached_property

import numpy as np

from fastsvm._engines.budget import Budget
from fastsvm._engines.cached import cached_gram
from fastsvm._engines.cells import MOST_DENSITY, find_cells
from fastsvm._engines.evaluator import Evaluator, TargetRows, single_sum
from fastsvm._engines.gram import LARGEST_STORED, FormulaEngine, Gram
from fastsvm._engines.ordering import Ordering, order_rows
from fastsvm._engines.points import Points
from fastsvm._engines.rowwise import RowEngine, RowSource
from fastsvm._engines.spread import Spread
from fastsvm._engines.tiles import BATCH, PADDING
from fastsvm._native.arrays import Array, Index, Vector, spaced
from fastsvm._native.threads import Team

_COLUMN_BYTES = 1 << 22  # packed at a time


class TiledEngine(FormulaEngine, RowEngine):
    def __init__(self, points: Points, spread: Spread, team: Team, budget: Budget, rows: Index | None = None) -> None:
        """`rows` are the distinct rows in use, if they are quick to read in any order."""
        super().__init__(spread, team, budget)
        self.points, self._rows = points, rows
        self.evaluators = {precise: Evaluator(spread, points.tail_width, precise) for precise in (False, True)}
        if self._often_vanishes() and (cells := find_cells(spread.formula, points, self._ordering)):
            self.order, self.evaluators[False] = self._ordering.rows, Evaluator(spread, points.tail_width, False, cells)

    def _often_vanishes(self) -> bool:
        if (
            self._rows is None
            or len(self._rows) <= LARGEST_STORED
            or not (self.spread.formula.by_distance and self.fits_float32)
        ):
            return False
        sample = self.block(self._rows[spaced(len(self._rows), PADDING)], precise=False)
        return int(np.count_nonzero(sample)) <= MOST_DENSITY * sample.size

    @cached_property
    def _ordering(self) -> Ordering:
        assert self._rows is not None
        return order_rows(self.points, self._rows)

    @cached_property
    def _places(self) -> Index:
        places = np.empty(len(self.points.head), np.int64)
        places[self._ordering.rows] = np.arange(len(self._ordering.rows))
        return places

    def locality(self, rows: Index) -> Index | None:
        # Rows wide enough to be costly have no near neighbours, unless the kernel says otherwise.
        if self._rows is None or (self.is_costly(precise=False) and self.order is None):
            return None
        return self._places[rows]

    def source(self, targets: Index, precise: bool, reused: bool = False) -> RowSource:
        return _TiledSource(self, targets, self.evaluators[precise], reused)

    def block(self, rows: Index, precise: bool) -> Array:
        return self.evaluators[precise].square(self.points, rows, self.team)

    def gram(self, rows: Index, precise: bool) -> Gram:
        return cached_gram(self, rows, precise)

    def value_ns(self, precise: bool) -> float:
        return self.evaluators[precise].value_ns

    def density(self, precise: bool) -> float:
        return self.evaluators[precise].density


class _TiledSource(RowSource):
    def __init__(self, engine: TiledEngine, rows: Index, evaluator: Evaluator, reused: bool) -> None:
        self._points, self._team, self._budget = engine.points, engine.team, engine.budget
        self._rows, self._evaluator, self._reused = rows, evaluator, reused
        self._step = max(1, _COLUMN_BYTES // evaluator.row_bytes // BATCH) * BATCH

    @cached_property
    def _targets(self) -> TargetRows:
        size = len(self._rows) * self._evaluator.row_bytes
        kept = self._reused and (size < 1 << 20 or self._budget.lend(self, size, size, share=0.8))
        return TargetRows(
            self._points,
            self._rows,
            self._evaluator.pack_targets(self._points, self._rows, self._team) if kept else None,
        )

    def fill(self, columns: Index, matrix: Array, matrix_rows: Index) -> None:
        for start in range(0, len(columns), self._step):
            some = slice(start, start + self._step)
            packed = self._evaluator.pack_columns(self._points, columns[some])
            self._evaluator.fill(self._targets, packed, matrix, matrix_rows[some], self._team)

    def add_product(self, columns: Index, weights: Vector, totals: Vector) -> None:
        for start in range(0, len(columns), self._step):
            some = slice(start, start + self._step)
            packed = self._evaluator.pack_columns(self._points, columns[some])
            self._evaluator.add_sums(self._targets, packed, single_sum(weights[some]), totals[None], self._team)
