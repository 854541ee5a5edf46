"""The engine for built-in kernels on dense, sparse and memory-mapped rows."""

from functools import cached_property

from fastsvm._engines.budget import Budget
from fastsvm._engines.evaluator import Evaluator, Spread, Targets, single_sum
from fastsvm._engines.formula import Formula
from fastsvm._engines.points import Points
from fastsvm._engines.rowwise import RowEngine, RowSource
from fastsvm._engines.tiles import BATCH
from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.threads import Team

_COLUMN_BYTES = 1 << 22  # packed at a time


class TiledEngine(RowEngine):
    def __init__(self, formula: Formula, points: Points, rows: Index, team: Team, budget: Budget) -> None:
        super().__init__(team, budget)
        self.points = points
        self._spread = Spread.measure(formula, points, rows)
        self._spread.refuse_overflow()
        self.fits_float32, self.definite = self._spread.fits_float32, formula.definite
        self.evaluators = {precise: Evaluator(self._spread, points.tail_width, precise) for precise in (False, True)}

    def source(self, targets: Index, precise: bool, reused: bool = False) -> RowSource:
        return _TiledSource(self, targets, self.evaluators[precise], reused)

    def lengths(self, rows: Index) -> Vector:
        return self._spread.lengths[rows]

    def noise(self, rows: Index, precise: bool) -> Vector:
        return (self._precise_noise if precise else self._rough_noise)[rows]

    @cached_property
    def _precise_noise(self) -> Vector:
        return self._spread.noise(True)

    @cached_property
    def _rough_noise(self) -> Vector:
        return self._spread.noise(False)

    def value_ns(self, precise: bool) -> float:
        return self.evaluators[precise].value_ns


class _TiledSource(RowSource):
    def __init__(self, engine: TiledEngine, rows: Index, evaluator: Evaluator, reused: bool) -> None:
        self._points, self._team, self._evaluator = engine.points, engine.team, evaluator
        self._targets = Targets(engine.points, rows)
        self._step = max(1, _COLUMN_BYTES // evaluator.row_bytes // BATCH) * BATCH
        size = len(rows) * evaluator.row_bytes
        if reused and (size < 1 << 20 or engine.budget.lend(self, size, size, share=0.8)):
            self._targets.packed = evaluator.pack_targets(engine.points, rows)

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
