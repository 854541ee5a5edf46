"""Drives the compiled tiles: it packs the rows and columns of a request, and shares the work among threads."""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from fastsvm import _costs
from fastsvm._native import arrays
from fastsvm._native.arrays import BATCH, FLOAT32, FLOAT64, PADDING, Array, Data, Dtype, Index, Vector, arange, padded
from fastsvm._native.machine import REGISTER_BYTES
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles import comparisons, general_tile, packing, sweep
from fastsvm._tiles.bounds import KernelBounds
from fastsvm._tiles.boxes import NO_BOXES, Boxes
from fastsvm._tiles.kernel_spec import ABSOLUTE_DIFFERENCES, CHI_SQUARES, PAIR_PRODUCTS, PRODUCTS, RBF, KernelSpec
from fastsvm._tiles.packing import Packed
from fastsvm._tiles.points import NO_SPARSE_PART, Layout, Points
from fastsvm._tiles.sweep import SumWeights

_PACKED_VALUES = 1 << 19  # packed at a time, when the rows of a request are not kept packed


class RowSet(NamedTuple):
    """The rows of a request. Unless the caller keeps them `packed`, they are packed piece by piece on every use."""

    points: Points
    indices: Index
    packed: Packed | None = None


def single_sum(weights: Vector) -> SumWeights:
    """The weights of one sum over all the columns."""
    return SumWeights(*_single_sum_runs(len(weights)), weights)


@lru_cache(maxsize=64)
def _single_sum_runs(count: int) -> tuple[Index, Index, Index, Index]:
    batches = arange(-(-count // BATCH) + 1)
    return batches, np.zeros_like(batches), np.minimum(batches * BATCH, count), arange(count) % BATCH


def many_sums(outputs: Index, columns: Index, weights: Vector, n_columns: int) -> SumWeights:
    """The weights of several sums, from the coordinates and values of a sparse (outputs, columns) matrix."""
    order = np.lexsort((columns, outputs, columns // BATCH))
    outputs = outputs[order]
    batches, within = np.divmod(columns[order], BATCH)
    runs = np.flatnonzero(np.diff(batches, prepend=-1) | np.diff(outputs, prepend=-1))
    batch_starts = np.searchsorted(batches[runs], arange(-(-n_columns // BATCH) + 1))
    return SumWeights(batch_starts, outputs[runs], np.append(runs, len(order)), within, weights[order])


# Numba needs an argument of the right type even where it is not used.
_NO_SUMS = np.zeros((0, 0)), single_sum(np.zeros(0))  # totals and their weights


class Evaluator:
    """Evaluates one kernel in one dtype, on points that share a `Layout`."""

    def __init__(self, bounds: KernelBounds, sparse_width: int, dtype: Dtype, boxes: Boxes | None = None) -> None:
        """With `boxes`, tiles that are known to hold only zeros are skipped."""
        self.dtype = dtype
        self._sparse_width = sparse_width
        self._boxes = boxes
        kernel = bounds.kernel
        comparison = bounds.comparison(dtype)
        # In float64 a distance is most accurate from the rows exactly as they are.
        self._centre = np.zeros_like(bounds.centre) if dtype == FLOAT64 and kernel.by_distance else bounds.centre
        self._expands_distance = kernel.kind == RBF and comparison == PRODUCTS
        # Quantised rows are measured in steps, and gamma makes up for the change of unit.
        self._quantised = bool(bounds.step) and comparison == PRODUCTS and dtype == FLOAT32
        self._variant: tuple[int | str, bool] = PAIR_PRODUCTS if self._quantised else comparison, sparse_width > 0
        self._scale = 1 / bounds.step if self._quantised else 1.0
        self._kernel = kernel._replace(gamma=kernel.gamma / self._scale**2)
        self._depth = -(-len(self._centre) // 2) if self._quantised else len(self._centre)  # elements in a packed row
        self.value_ns = _costs.tile_value_ns(self._depth, bounds.mean_nonzeros, self._quantised, dtype.itemsize)
        self._formula = general_tile.Formula.of(kernel, comparison) if kernel.is_general else None
        if self._formula is not None:
            self._variant = general_tile.GENERAL, True
            n_factors = len(kernel.factors)
            self.value_ns = _costs.general_value_ns(self.value_ns, self._formula.passes, n_factors, dtype.itemsize)
        self.density = 1.0 if boxes is None else _costs.skipping_density(boxes.density)
        self.row_bytes = int((self._depth + 1 + 2 * bounds.mean_nonzeros) * dtype.itemsize)

    @property
    def is_symmetric(self) -> bool:
        """Whether K[i, j] and K[j, i] have the same bits. Some sparse distances round differently for the two."""
        return not (self._sparse_width and self._kernel.compares(ABSOLUTE_DIFFERENCES, CHI_SQUARES))

    def pack_rows(self, points: Points, indices: Index, pool: ThreadPool | None = None) -> Packed:
        """Pack points to be the rows of a request."""
        group = comparisons.BLOCK_REGISTERS * REGISTER_BYTES // self.dtype.itemsize
        return self._pack(points, indices, padded(len(indices)), group, as_columns=False, pool=pool)

    def pack_columns(self, points: Points, indices: Index) -> Packed:
        """Pack points to be the columns of a request."""
        group = comparisons.BLOCK_COLUMNS
        return self._pack(points, indices, -(-len(indices) // group) * group, group, as_columns=True)

    def _pack(
        self, points: Points, indices: Index, size: int, group: int, as_columns: bool, pool: ThreadPool | None = None
    ) -> Packed:
        """Pack into `size` places, in groups of `group`. Columns carry the -2 of any |x|^2 + |y|^2 - 2 x.y."""
        dense_scale = self._scale * (-2.0 if as_columns and self._expands_distance else 1.0)
        sparse_scale = self._scale * (-2.0 if as_columns and self._kernel.kind == RBF else 1.0)
        dense = arrays.aligned_empty((size // group, self._depth, group), np.int32 if self._quantised else self.dtype)
        norms = np.empty(size, self.dtype)
        group_values = group * len(self._centre)
        pack = packing.pack_quantised if self._quantised else packing.pack_dense
        scales = dense_scale, self._scale**2 * (self._expands_distance or self._formula is not None)

        def pack_groups(first: int, last: int) -> None:
            some = slice(first * group, last * group)
            pack(dense[first:last], *points.readable(indices[some]), self._centre, *scales, norms[some])

        if pool is None:
            for some in arrays.chunks(len(dense), group_values):
                pack_groups(some.start, some.stop)
        else:
            pool.split(pack_groups, len(dense), _costs.PACK_NS * group_values, arrays.chunk_rows(group_values))
        starts, features, values = NO_SPARSE_PART.starts, NO_SPARSE_PART.features, np.zeros(0, self.dtype)
        if self._sparse_width:
            starts = np.zeros(size + 1, np.int64)
            starts[1 : len(indices) + 1] = points.sparse.starts[indices + 1] - points.sparse.starts[indices]
            starts.cumsum(out=starts)
            features, values = np.empty(starts[-1], np.int32), np.empty(starts[-1], self.dtype)
            scales = sparse_scale, self._scale**2 * self._kernel.by_distance
            packing.pack_sparse(values, features, starts, norms, points.sparse, indices, *scales, self._kernel.kind)
        boxes = NO_BOXES if self._boxes is None else self._boxes.unions(indices, as_columns)
        packed = Packed(dense, norms, starts, features, values, len(indices), boxes)
        return packed if self._formula is None else general_tile.completed(packed, self._formula)

    def add_sums(self, rows: RowSet, columns: Packed, weights: SumWeights, totals: Array, pool: ThreadPool) -> None:
        """Add the sum over j of weights[output, j] * K[i, j] to totals[output, i]. The rows of `totals` are padded."""
        self._sweep(rows, columns, pool, (np.zeros((0, 0), self.dtype), arange(0), totals, weights))

    def fill(self, rows: RowSet, columns: Packed, out: Array, out_rows: Index, pool: ThreadPool) -> None:
        """Store K[i, j] in out[out_rows[j], i], so that each column becomes a padded row of `out`."""
        self._sweep(rows, columns, pool, (out, out_rows, *_NO_SUMS))

    def block(self, points: Points, indices: Index, pool: ThreadPool, out: Array | None = None) -> Array:
        """K[indices, indices], with padded rows."""
        block = arrays.aligned_empty((len(indices), padded(len(indices))), self.dtype) if out is None else out
        outputs = block, arange(len(indices)), *_NO_SUMS
        # Costly values are computed for one triangle and copied to the other.
        mirrored = self.value_ns > _costs.MIRROR_NS and len(indices) > 2 * PADDING and self.is_symmetric
        self._sweep(RowSet(points, indices), self.pack_columns(points, indices), pool, outputs, upper_only=mirrored)
        if mirrored:
            panels = block.shape[1] // PADDING
            panel_ns = PADDING * len(block) / 2 * _costs.MIRROR_NS
            pool.split(lambda first, last: sweep.mirror(block, first * PADDING, last * PADDING), panels, panel_ns)
        return block

    def _sweep(
        self,
        rows: RowSet,
        columns: Packed,
        pool: ThreadPool,
        outputs: tuple[Array, Index, Array, SumWeights],
        upper_only: bool = False,
    ) -> None:
        """Run the compiled sweep on pieces of the rows. `outputs` are its `out`, `out_rows`, `totals` and `sums`."""
        count = len(rows.indices)
        if not count or not columns.size:
            return
        weights = outputs[3].weights.astype(self.dtype, copy=False)
        shared = *outputs, weights, columns, self._formula or self._kernel, self._sparse_width, upper_only

        # Even one panel of rows can take seconds against a large model, and Ctrl-C is noticed only between sweeps.
        most_columns = BATCH * max(1, int(_costs.LONGEST_CHUNK_NS / (4 * PADDING * BATCH * self.value_ns)))
        panels = padded(count) // PADDING
        panel_ns = PADDING * (columns.size * self.density + 16) * self.value_ns

        def sweep_piece(first: int, last: int, n_threads: int = 1) -> None:
            begin, end = first * PADDING, min(last * PADDING, count)
            packed = rows.packed or self.pack_rows(rows.points, rows.indices[begin:end])
            span = (begin, end, 0) if rows.packed else (0, end - begin, begin)
            run = max(1, min(4, (last - first) // (8 * n_threads)))
            for start in range(0, columns.size, most_columns):
                arguments = packed, *shared, *span, (start, start + most_columns), np.zeros(1, np.int64), run
                pool.together(partial(sweep.sweep_for(*self._variant), *arguments), n_threads)

        # Threads that share one call pass the GIL between them less often, but they cannot share the packing.
        packing_ns = count * self.row_bytes / self.dtype.itemsize * _costs.PACK_NS
        if rows.packed or 10 * packing_ns < panels * panel_ns < _costs.LONGEST_CHUNK_NS:
            n_threads = pool.threads_for(panels, panel_ns)
            for some in arrays.chunks(panels, 1, n_threads * max(4, int(_costs.LONGEST_CHUNK_NS / panel_ns))):
                sweep_piece(some.start, some.stop, n_threads)
        else:
            most = max(1, _PACKED_VALUES * self.dtype.itemsize // self.row_bytes // PADDING)
            pool.split(sweep_piece, panels, panel_ns, most)


def kernel_matrix(kernel: KernelSpec, X: Data, Y: Data, pool: ThreadPool) -> Array:
    """K(X, Y) in float64."""
    layout = Layout.choose(Y, kernel.length_scale)
    x_rows, y_rows = arange(X.shape[0]), arange(Y.shape[0])
    y_points = layout.split(Y)
    bounds = KernelBounds.measure(kernel, y_points, y_rows, kernel.by_distance, quantise=False)
    evaluator = Evaluator(bounds, y_points.sparse_width, FLOAT64)
    matrix = np.empty((len(x_rows), padded(len(y_rows))))
    evaluator.fill(RowSet(y_points, y_rows), evaluator.pack_columns(layout.split(X), x_rows), matrix, x_rows, pool)
    return np.ascontiguousarray(matrix[:, : len(y_rows)])
