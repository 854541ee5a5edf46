"""Drives the compiled tiles: packs rows, spreads the work over threads, and says how large the errors are."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from fastsvm._engines import packing, tiles
from fastsvm._engines.cells import Cells
from fastsvm._engines.formula import LAPLACIAN, RBF
from fastsvm._engines.packing import Packed
from fastsvm._engines.points import NO_TAIL, Points
from fastsvm._engines.spread import Spread
from fastsvm._engines.tiles import BATCH, PADDING, Terms, padded
from fastsvm._native.arrays import Array, Index, Vector, aligned_empty, chunk_rows
from fastsvm._native.machine import REGISTER_BYTES
from fastsvm._native.threads import Team

_PACKED_VALUES = 1 << 19  # packed at a time when the targets are not kept
_MIRROR_NS = 1.5
_NOWHERE = np.zeros(0, np.int64)
_NO_CELLS = np.zeros((0, 0), np.uint64)
_NO_TOTALS = np.zeros((0, 0))


def working_dtype(precise: bool) -> Any:
    return np.float64 if precise else np.float32


def single_sum(weights: Vector) -> Terms:
    """Terms for one output that weighs every column."""
    return Terms(*_single_sum_runs(len(weights)), weights)


@lru_cache(maxsize=64)
def _single_sum_runs(count: int) -> tuple[Index, Index, Index, Index]:
    batches = np.arange(-(-count // BATCH) + 1)
    return batches, np.zeros_like(batches), np.minimum(batches * BATCH, count), np.arange(count) % BATCH


def many_sums(outputs: Index, columns: Index, weights: Vector, n_columns: int) -> Terms:
    """Terms for a sparse weight matrix given as coordinates."""
    order = np.lexsort((columns, outputs, columns // BATCH))
    outputs, (batches, within) = outputs[order], np.divmod(columns[order], BATCH)
    runs = np.flatnonzero(np.diff(batches, prepend=-1) | np.diff(outputs, prepend=-1))
    batch_starts = np.searchsorted(batches[runs], np.arange(-(-n_columns // BATCH) + 1))
    return Terms(batch_starts, outputs[runs], np.append(runs, len(order)), within, weights[order])


def partial_sums_size(terms: Terms) -> float:
    """The greatest root sum of squares, over outputs, of the running totals of weights that each run rounds."""
    lengths, running = np.diff(terms.run_starts), np.append(0.0, terms.weights.cumsum())
    totals = running[1:] - running[terms.run_starts[:-1]].repeat(lengths)
    return float(np.sqrt(np.bincount(terms.outputs.repeat(lengths), totals**2).max()))


_NO_TERMS = single_sum(np.zeros(0))


class Evaluator:
    """One kernel in one precision, for points that share a layout."""

    def __init__(self, spread: Spread, tail_width: int, precise: bool, cells: Cells | None = None) -> None:
        """`cells` say where float32 values vanish."""
        self._cells = cells
        self.formula, self.comparison = spread.formula, spread.comparison(precise)
        self.dtype, self._tail_width = np.dtype(working_dtype(precise)), tail_width
        self._centre = np.zeros_like(spread.centre) if precise and self.formula.by_distance else spread.centre
        self._expands = self.formula.kind == RBF and self.comparison == tiles.PRODUCTS
        # On a lattice, all lengths are counted in its steps.
        self._on_lattice = bool(spread.step) and self.comparison == tiles.PRODUCTS and not precise
        self._scale = 1 / spread.step if self._on_lattice else 1.0
        self.formula = self.formula._replace(gamma=self.formula.gamma / self._scale**2)
        self._depth = -(-len(self._centre) // 2) if self._on_lattice else len(self._centre)
        self._no_matrix = np.zeros((0, 0), self.dtype)
        self._no_tail = NO_TAIL.starts, NO_TAIL.features, np.zeros(0, self.dtype)
        # One core's time for a value. A model, never a measurement, so that decisions built on it are repeatable.
        head_ns = (0.032 if self._on_lattice else 0.024) * self._depth
        self.value_ns = (0.5 + head_ns + 0.04 * spread.tail_length) * (2.2 if precise else 1)
        self.density = 1.0 if self._cells is None else min(1.0, 0.05 + 1.3 * self._cells.density)  # in a product
        self.row_bytes = int((self._depth + 1 + 2 * spread.tail_length) * self.dtype.itemsize)

    def pack_targets(self, points: Points, rows: Index, team: Team | None = None) -> Packed:
        group = tiles.TILE * REGISTER_BYTES // self.dtype.itemsize
        cells = _NO_CELLS if self._cells is None else self._cells.holding(rows, PADDING)
        return self._pack(points, rows, padded(len(rows)), group, cells, 1.0, 1.0, team)

    def pack_columns(self, points: Points, rows: Index) -> Packed:
        group = tiles.TILE_COLUMNS
        factors = (-2.0 if self._expands else 1.0), (-2.0 if self.formula.kind == RBF else 1.0)
        cells = _NO_CELLS if self._cells is None else self._cells.reached(rows, BATCH)
        return self._pack(points, rows, -(-len(rows) // group) * group, group, cells, *factors)

    def _pack(
        self,
        points: Points,
        rows: Index,
        room: int,
        group: int,
        cells: Array,
        head_by: float,
        tail_by: float,
        team: Team | None = None,
    ) -> Packed:
        head = aligned_empty((room // group, self._depth, group), np.int32 if self._on_lattice else self.dtype)
        norms, unit = np.empty(room, self.dtype), self._scale**2
        pack = packing.pack_levels if self._on_lattice else packing.pack_heads
        factors = head_by * self._scale, unit * self._expands

        def pack_heads(first: int, last: int) -> None:
            some = slice(first * group, last * group)
            pack(head[first:last], *points.readable(rows[some]), self._centre, *factors, norms[some])

        if team is None:
            pack_heads(0, len(head))
        else:
            team.split(pack_heads, len(head), 2.0 * group * len(self._centre), chunk_rows(group * len(self._centre)))
        if not self._tail_width:
            return Packed(head, norms, *self._no_tail, len(rows), cells)
        starts = np.zeros(room + 1, np.int64)
        starts[1 : len(rows) + 1] = points.tail.starts[rows + 1] - points.tail.starts[rows]
        starts.cumsum(out=starts)
        features, values = np.empty(starts[-1], np.int32), np.empty(starts[-1], self.dtype)
        tail_factors = tail_by * self._scale, unit * self.formula.by_distance
        packing.pack_tails(values, features, starts, norms, points.tail, rows, *tail_factors, self.formula.kind)
        return Packed(head, norms, starts, features, values, len(rows), cells)

    def add_sums(self, targets: "TargetRows", columns: Packed, terms: Terms, totals: Array, team: Team) -> None:
        """totals[output, target] += sum over columns of weight * K. Rows of `totals` are padded."""
        self._sweep(targets, columns, team, self._no_matrix, _NOWHERE, totals, terms)

    def fill(self, targets: "TargetRows", columns: Packed, matrix: Array, matrix_rows: Index, team: Team) -> None:
        """matrix[matrix_rows[column], target] = K. Rows of `matrix` are padded."""
        self._sweep(targets, columns, team, matrix, matrix_rows, _NO_TOTALS, _NO_TERMS)

    def square(self, points: Points, rows: Index, team: Team) -> Array:
        """K[rows, rows], padded."""
        block = aligned_empty((len(rows), padded(len(rows))), self.dtype)
        columns, places = self.pack_columns(points, rows), np.arange(len(rows))
        # Copying half of the values pays if they are costly. Only a sparse L1 distance rounds unsymmetrically.
        mirrored = self.value_ns > _MIRROR_NS and len(rows) > 2 * PADDING and self.formula.kind != LAPLACIAN
        self._sweep(TargetRows(points, rows), columns, team, block, places, _NO_TOTALS, _NO_TERMS, upper_only=mirrored)
        if mirrored:
            tiles.mirror(block)
        return block

    def _sweep(
        self,
        targets: "TargetRows",
        columns: Packed,
        team: Team,
        matrix: Array,
        at: Index,
        totals: Array,
        terms: Terms,
        upper_only: bool = False,
    ) -> None:
        count = len(targets.rows)
        if not count or not columns.size:
            return
        outputs = matrix, at, totals, terms, terms.weights.astype(self.dtype, copy=False)
        kernel = columns, self.formula, self.comparison, self._tail_width, upper_only

        def task(first: int, last: int) -> None:
            begin, end = first * PADDING, min(last * PADDING, count)
            if targets.packed is None:
                packed = self.pack_targets(targets.points, targets.rows[begin:end])
                tiles.sweep(packed, *outputs, *kernel, 0, end - begin, begin)
            else:
                tiles.sweep(targets.packed, *outputs, *kernel, begin, end, 0)

        most = None if targets.packed else max(1, _PACKED_VALUES * self.dtype.itemsize // self.row_bytes // PADDING)
        team.split(task, padded(count) // PADDING, PADDING * (columns.size * self.density + 16) * self.value_ns, most)


@dataclass
class TargetRows:
    """Rows at which to evaluate. Unless `packed` is kept, they are packed piece by piece on every use."""

    points: Points
    rows: Index
    packed: Packed | None = None
