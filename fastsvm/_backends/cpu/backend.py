"""The back ends that evaluate built-in kernels with the CPU's SIMD tiles."""

import math
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from fastsvm._backends.builtin import BuiltInBackend, LinearBackend
from fastsvm._backends.dataset import Prepared
from fastsvm._costs import (
    LARGEST_SHARED_CACHE,
    LARGEST_STORED,
    VERY_COSTLY_NS,
    CPULinearCosts,
    GramCosts,
    coarse_value_ns,
)
from fastsvm._gram.budget import MemoryBudget
from fastsvm._gram.cached import CachedGram
from fastsvm._gram.row_backend import RowBackend, RowSource
from fastsvm._gram.seam import Filling, Gram
from fastsvm._native.arrays import BATCH, FLOAT32, FLOAT64, PADDING, Array, Dtype, Index, Vector, arange, padded, spaced
from fastsvm._native.segments import Segments
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles import weight_vector
from fastsvm._tiles.boxes import MOST_DENSITY, find_boxes
from fastsvm._tiles.coarse import CoarseEvaluator, CoarsePoints, product_errors
from fastsvm._tiles.evaluator import Evaluator, RowSet, many_sums, single_sum
from fastsvm._tiles.kd_order import kd_order, kd_tree
from fastsvm._tiles.points import Points
from fastsvm._tiles.small_tile import compare_rows, kernel_values

_COLUMN_BYTES = 1 << 22  # packed at a time


class _TileBackend(BuiltInBackend):
    def __init__(self, prepared: Prepared, pool: ThreadPool, budget: MemoryBudget) -> None:
        super().__init__(prepared, pool, budget)
        self.points: Points = prepared.data

    @cached_property
    def evaluators(self) -> dict[Dtype, Evaluator]:
        return {dtype: Evaluator(self.bounds, self.points.sparse_width, dtype) for dtype in (FLOAT32, FLOAT64)}

    def small_block(self, rows: Index) -> Array:
        kernel, centre = self.bounds.kernel, self.bounds.centre
        if self.points.sparse_width or kernel.is_general:
            return self.block(rows, FLOAT64)
        centre = np.zeros(len(centre)) if kernel.by_distance else centre  # as in `Evaluator`
        return kernel_values(kernel, compare_rows(kernel, *self.points.readable(rows), centre, self.pool), True)

    def block(self, rows: Index, dtype: Dtype, out: Array | None = None) -> Array:
        return self.evaluators[dtype].block(self.points, rows, self.pool, out)


class CPUBackend(_TileBackend, RowBackend):
    """For the nonlinear kernels. Its Gram matrices have an LRU row cache."""

    can_hold_whole = True

    def __init__(self, prepared: Prepared, pool: ThreadPool, budget: MemoryBudget) -> None:
        super().__init__(prepared, pool, budget)
        if prepared.reorderable is None:
            return
        if self._is_often_zero(prepared.reorderable):
            tree = kd_tree(self.points, prepared.reorderable)
            if boxes := find_boxes(self.bounds.kernel, self.points, tree):
                self.row_order = tree.rows
                self.kd_order = lambda rows: arange(len(rows))
                self.evaluators[FLOAT32] = Evaluator(self.bounds, self.points.sparse_width, FLOAT32, boxes)
        # Rows with enough features to be costly rarely have near neighbours, unless a narrow kernel shows otherwise.
        if self.row_order is None and not self.costs(FLOAT32).is_costly:
            self.kd_order = partial(kd_order, self.points)

    def _is_often_zero(self, rows: Index) -> bool:
        """Whether a sample suggests that the kernel is narrow enough for skipping tiles to pay."""
        if len(rows) <= LARGEST_STORED or not (self.bounds.kernel.by_distance and self.fits_float32):
            return False
        sample = self.block(rows[spaced(len(rows), PADDING)], FLOAT32)
        return int(np.count_nonzero(sample)) <= MOST_DENSITY * sample.size

    def source(self, rows: Index, dtype: Dtype, reused: bool = False) -> RowSource:
        return _TileSource(self, rows, self.evaluators[dtype], reused)

    def usual_filling(self, dtype: Dtype) -> Filling | None:
        """Storing a value costs more than computing a cheap one."""
        return Filling.ON_FIRST_USE if self.costs(dtype).is_costly else Filling.ON_REUSE

    def gram(self, indices: Index, dtype: Dtype, filling: Filling | None) -> Gram:
        return CachedGram(self, indices, dtype, filling) if filling else Gram(self, indices, dtype)

    def cache_room(self, dtype: Dtype) -> float:
        costs = self.costs(dtype)
        if not costs.is_costly or costs.value_ns >= VERY_COSTLY_NS:
            return math.inf if costs.is_costly else 0
        size = self.budget.size if self.budget.set_by_user else min(self.budget.size, LARGEST_SHARED_CACHE)
        return size // dtype.itemsize

    @cached_property
    def has_coarse(self) -> bool:
        """Whether coarse values would be much quicker, and their rows would take little of the memory."""
        size = len(self.points.dense) * CoarseEvaluator.bytes_for(self.points)
        return size <= self.budget.size / 4 and CoarseEvaluator.beats(
            self.evaluators[FLOAT32], self.bounds, self.points
        )

    @property
    def coarse_speed_up(self) -> float:
        """How many times as quick a coarse value is as an exact one."""
        return self.evaluators[FLOAT32].value_ns / coarse_value_ns(CoarseEvaluator.bytes_for(self.points))

    def products(self, rows: Index, columns: Index, weights: Array, dtype: Dtype) -> Array:
        totals = np.zeros((len(weights), padded(len(rows))))
        _TileSource(self, rows, self.evaluators[dtype], reused=True).add_products(columns, weights, totals)
        return totals[:, : len(rows)]

    def costs(self, dtype: Dtype) -> GramCosts:
        return GramCosts(self.evaluators[dtype].value_ns, self.evaluators[dtype].density)


class CoarseBackend(CPUBackend):
    """The kernel of the rows as `_tiles.coarse` rounds them. Its float64 values are only copies of its float32 ones."""

    points: CoarsePoints

    def __init__(self, exact: CPUBackend) -> None:
        RowBackend.__init__(self, exact.pool, exact.budget)
        evaluator = CoarseEvaluator(exact.bounds, exact.points, self.pool)
        self.bounds = exact.bounds
        self.sqrt_diagonal = exact.sqrt_diagonal
        self.evaluators = {FLOAT32: evaluator, FLOAT64: evaluator}
        self.points = evaluator.points
        self.budget.reserve(self, len(self.points.dense) * evaluator.row_bytes, 0, share=1.0)

    def block(self, rows: Index, dtype: Dtype, out: Array | None = None) -> Array:
        return super().block(rows, FLOAT32, out).astype(dtype, copy=False)

    def usual_filling(self, dtype: Dtype) -> Filling | None:
        return super().usual_filling(dtype) if dtype == FLOAT32 else None

    def error_factors(self, dtype: Dtype) -> Vector:
        return super().error_factors(FLOAT32)

    def product_errors(self, rows: Index, weights: Vector, squared_norm: float) -> Vector:
        deviations = self.points.deviations[rows]
        of_rounding = product_errors(deviations, ((weights * deviations) ** 2).sum(), squared_norm)
        return of_rounding + super().product_errors(rows, weights, squared_norm)


class _TileSource(RowSource):
    def __init__(self, backend: CPUBackend, rows: Index, evaluator: Evaluator, reused: bool) -> None:
        self._points = backend.points
        self._pool = backend.pool
        self._budget = backend.budget
        self._indices = rows
        self._evaluator = evaluator
        self._reused = reused
        self._step = max(1, _COLUMN_BYTES // evaluator.row_bytes // BATCH) * BATCH

    @cached_property
    def _rows(self) -> RowSet:
        """Rows that will be used again stay packed, if the memory budget allows."""
        size = len(self._indices) * self._evaluator.row_bytes
        if self._reused and (size < 1 << 20 or self._budget.reserve(self, size, size, share=0.8)):
            with suppress(MemoryError):
                packed = self._evaluator.pack_rows(self._points, self._indices, self._pool)
                return RowSet(self._points, self._indices, packed)
        return RowSet(self._points, self._indices)

    def fill(self, columns: Index, out: Array, out_rows: Index) -> None:
        for start in range(0, len(columns), self._step):
            some = slice(start, start + self._step)
            packed = self._evaluator.pack_columns(self._points, columns[some])
            self._evaluator.fill(self._rows, packed, out, out_rows[some], self._pool)

    def add_product(self, columns: Index, weights: Vector, totals: Vector) -> None:
        for start in range(0, len(columns), self._step):
            some = slice(start, start + self._step)
            packed = self._evaluator.pack_columns(self._points, columns[some])
            self._evaluator.add_sums(self._rows, packed, single_sum(weights[some]), totals[None], self._pool)

    def add_products(self, columns: Index, weights: Array, totals: Array) -> None:
        for start in range(0, len(columns), self._step):
            some = weights[:, start : start + self._step]
            outputs, used = np.nonzero(some)
            sums = many_sums(outputs, used, some[outputs, used], some.shape[1])
            packed = self._evaluator.pack_columns(self._points, columns[start : start + self._step])
            self._evaluator.add_sums(self._rows, packed, sums, totals, self._pool)


class CPULinearBackend(_TileBackend, LinearBackend):
    """For the linear kernel. Only its blocks use the tiles, and it needs no cache."""

    def _weight_vector(self, columns: Index, weights: Vector) -> Vector:
        return weight_vector.weight_vector(self.points, columns, weights, self.bounds.centre)

    def _project(self, rows: Index, w: Vector) -> Vector:
        return weight_vector.project(self.points, rows, w, self.bounds.centre, self.pool)

    def centring_offsets(self, segments: Segments, rows: Index, weights: Vector) -> Vector | float:
        if segments.count == 1:
            return self.centring_offset(rows, weights)
        distinct = np.bincount(rows).nonzero()[0]
        each = self._project(distinct, np.concatenate([self.bounds.centre, np.zeros(self.points.sparse_width)]))
        return segments.totals(weights * each[distinct.searchsorted(rows)])

    def costs(self, dtype: Dtype) -> GramCosts:
        row_ns = weight_vector.row_ns(self.points)
        return CPULinearCosts(self.evaluators[dtype].value_ns, row_ns=row_ns, sparse_width=self.points.sparse_width)
