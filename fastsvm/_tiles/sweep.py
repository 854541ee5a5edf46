"""The compiled kernel evaluator, which computes K[rows, columns] one tile at a time.

A *panel* is a run of rows that fills a few SIMD registers, with one row in each lane. A *batch* is a run of BATCH
columns. A *tile* holds one panel against one batch, and stays in the L1 cache through two stages:

1. Compare the dense parts, in register blocks as a matrix product would. That gives part of each dot product or
   distance.
2. For each column, add the comparison of the sparse parts, apply the kernel's outer function, such as exp, and
   either store the values or add them to a weighted sum.

A value depends only on its two points, and a sum only on the order of its columns. So neither the number of
threads nor the state of a cache can change a bit of any result.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from fastsvm._native import simd
from fastsvm._native.arrays import BATCH, PADDING, Array, Index, Vector, arange
from fastsvm._native.jit import compiled, helper, specialised
from fastsvm._native.simd import add_product, element, lanes, load, store
from fastsvm._tiles import general_tile
from fastsvm._tiles.comparisons import COARSE, PANEL, REGISTER_BLOCKS, add_sparse_parts, apply_kernel
from fastsvm._tiles.kernel_spec import LAPLACIAN, PRODUCTS
from fastsvm._tiles.packing import Packed


class SumWeights(NamedTuple):
    """A sparse (outputs, columns) matrix of weights, grouped into runs that each share one batch and one output."""

    batch_starts: Index  # the first run of each batch
    outputs: Index  # the output of each run
    run_starts: Index  # the first weight of each run
    columns: Index  # the column of each weight, counted within its batch
    weights: Vector

    def coordinates(self) -> tuple[Index, Index]:
        """The output and the column of each weight."""
        lengths = np.diff(self.run_starts)
        batches = arange(len(self.batch_starts) - 1).repeat(np.diff(self.batch_starts))
        return self.outputs.repeat(lengths), BATCH * batches.repeat(lengths) + self.columns


@helper
def _expand_sparse_parts(rows: Packed, first_row: int, width: int, slots: Array, expanded: Array) -> None:
    """Expand a panel's sparse parts into `expanded`, with one vector of lanes for each feature that the panel uses.

    `slots` maps a feature to its vector. Vector 0 is all zeros, and serves every other feature.
    """
    zero = simd.filled(expanded, 0, PANEL)
    used = 0
    store(expanded, 0, zero)
    for lane in range(min(width, rows.size - first_row)):
        for entry in range(rows.starts[first_row + lane], rows.starts[first_row + lane + 1]):
            feature = np.uint32(element(rows.features, entry))
            if slots[feature] == 0:
                used += 1
                slots[feature] = used
                store(expanded, used * width, zero)
            expanded[np.uint64(slots[feature] * width + lane)] = element(rows.values, entry)


# `sweep_for` sets these in each variant.
_compare_dense_parts = REGISTER_BLOCKS[PRODUCTS]
_HAS_SPARSE_PARTS = True
_IS_GENERAL = _IS_COARSE = False


@helper
def _add_sums(tile: Array, sums: SumWeights, weights: Array, batch: int, totals: Array, offset: int) -> None:
    """Add the weighted sums of a tile to `totals`, for the rows that begin at `offset`."""
    width = lanes(tile, PANEL)
    for run in range(element(sums.batch_starts, batch), element(sums.batch_starts, batch + 1)):
        total = simd.filled(tile, 0, PANEL)
        for term in range(element(sums.run_starts, run), element(sums.run_starts, run + 1)):
            values = load(tile, element(sums.columns, term) * width, PANEL)
            total = add_product(total, values, element(weights, term))
        simd.add_into(totals, element(sums.outputs, run) * totals.shape[1] + offset, total)


@partial(helper, inline=True)
def _add_coarse_products(x: Any, products: Any, row_terms: Array, first_row: int, terms: Array, column: int) -> Any:
    """Add products of integers to x, in the steps of their rows and column. The terms come in three runs."""
    run = len(terms) // 3
    scaled = add_product(element(terms, 2 * run + column), products, element(terms, run + column))
    return add_product(x, scaled, load(row_terms, len(row_terms) // 3 + first_row, PANEL))


@helper
def _store_column(out: Array, out_rows: Index, column: int, offset: int, values: Any) -> None:
    store(out, element(out_rows, column) * out.shape[1] + offset, values)
    if column + BATCH < len(out_rows):  # the hardware prefetcher cannot predict scattered stores
        for line in range(0, lanes(out, PANEL), 64 // out.itemsize):
            simd.prefetch(out, element(out_rows, column + BATCH) * out.shape[1] + offset + line)


@helper
def _is_all_zero(rows: Packed, first_row: int, columns: Packed, first_column: int) -> bool:
    """Whether the boxes show that every value of this tile is zero."""
    shared = np.uint64(0)
    for word in range(rows.boxes.shape[1]):
        shared |= rows.boxes[first_row // PADDING, word] & columns.boxes[first_column // BATCH, word]
    return rows.boxes.shape[1] > 0 and shared == 0


@cache
def sweep_for(comparison: int | str, has_sparse_parts: bool) -> Callable[..., None]:
    """`_sweep`, compiled with only the code that one kind of data needs."""
    constants = {"_compare_dense_parts": REGISTER_BLOCKS.get(comparison), "_HAS_SPARSE_PARTS": has_sparse_parts}
    constants |= {"_IS_GENERAL": comparison == general_tile.GENERAL, "_IS_COARSE": comparison == COARSE}
    return compiled(dtype_args=2)(specialised(_sweep, f"{comparison}_{has_sparse_parts}", **constants))


def _sweep(
    rows: Packed,
    out: Array,
    out_rows: Index,
    totals: Array,
    sums: SumWeights,
    weights: Array,
    columns: Packed,
    kernel: Any,
    sparse_width: int,
    upper_only: bool,
    begin: int,
    end: int,
    out_shift: int,
    column_span: tuple[int, int],
    tickets: Index,
    run: int,
) -> None:
    """Evaluate the packed rows from `begin` to `end` against a span of the columns, which starts at a batch.

    `kernel` is a `KernelSpec`, or in the general variant a `Formula`.

    Row i is output as i + `out_shift`. Threads that make the same call share the rows, in runs of `run` panels.
    `tickets[0]`, which starts at 0, counts the runs that have been taken.

    If `out_rows` is empty, add the sums that `sums` describes to `totals`. `weights` are their weights in the tile's
    dtype, and `out` is then an empty array that only supplies that dtype.

    Otherwise store the values transposed, with column j in out[out_rows[j]]. With `upper_only`, store only as much
    of a square block as `mirror` needs.
    """
    width = lanes(out, PANEL)
    is_one_sum = len(totals) == 1 and len(weights) == columns.size
    most_nonzeros = 0  # in the sparse parts of one panel
    if _HAS_SPARSE_PARTS and sparse_width:
        for first_row in range(begin, end, width):
            most_nonzeros = max(most_nonzeros, rows.starts[min(first_row + width, rows.size)] - rows.starts[first_row])
    n_compared = (BATCH + 1) * (general_tile.N_COMPARISONS if _IS_GENERAL else 1)
    scratch = np.empty((n_compared + BATCH + 2 + min(most_nonzeros, sparse_width)) * width, out.dtype)
    tile = scratch[-np.int64(scratch.ctypes.data) % 64 // scratch.itemsize :]
    values = tile[n_compared * width :]
    expanded = tile[(n_compared + BATCH) * width :]
    zero = simd.filled(tile, 0, PANEL)
    for column in range(n_compared):  # lanes that have no row are skipped, and must be finite all the same
        store(tile, column * width, zero)
    slots = np.empty(sparse_width, np.int32)
    for feature in range(sparse_width):
        slots[feature] = 0

    first_row = run_end = begin
    while True:
        first_row += width
        if first_row >= run_end:
            first_row = begin + simd.take_ticket(tickets) * run * width
            run_end = first_row + run * width
        if first_row >= end:
            return
        n_rows = min(width, rows.size - first_row)
        place = first_row + out_shift
        if _HAS_SPARSE_PARTS and sparse_width:
            _expand_sparse_parts(rows, first_row, width, slots, expanded)
        n_columns = min(columns.size, place + width) if upper_only else columns.size
        for first_column in range(column_span[0], min(column_span[1], n_columns), BATCH):
            count = min(BATCH, n_columns - first_column)
            if _is_all_zero(rows, first_row, columns, first_column):
                for column in range(first_column, first_column + count if len(out_rows) else 0):
                    _store_column(out, out_rows, column, place, zero)
                continue
            if _IS_GENERAL:
                operands = rows.dense, first_row, columns.dense, first_column, count, n_rows
                general_tile.compare_dense_parts(tile, operands, kernel)
            else:
                _compare_dense_parts(tile, rows.dense, first_row, columns.dense, first_column, count, n_rows)
            total = zero
            for column in range(first_column, first_column + count):
                if _IS_GENERAL:
                    x = general_tile.kernel_values(tile, rows, first_row, columns, column, slots, expanded, kernel)
                else:
                    # The two norms are added first, so that K[i, j] and K[j, i] round alike.
                    x = simd.add(load(rows.norms, first_row, PANEL), element(columns.norms, column))
                    if _HAS_SPARSE_PARTS:
                        x = add_sparse_parts(x, columns, column, slots, expanded, kernel.kind == LAPLACIAN)
                    # The dense part comes last, or the sparse norms would round it off before they had cancelled.
                    dense = load(tile, (column - first_column) * width, PANEL)
                    if _IS_COARSE:
                        x = _add_coarse_products(x, dense, rows.norms, first_row, columns.norms, column)
                    else:
                        x = simd.add(x, dense)
                    x = apply_kernel(x, kernel.kind, kernel.gamma, kernel.coef0, kernel.degree)
                if is_one_sum:
                    total = add_product(total, x, element(weights, column))
                elif len(out_rows):
                    _store_column(out, out_rows, column, place, x)
                else:
                    store(values, (column - first_column) * width, x)
            if is_one_sum:
                simd.add_into(totals, place, total)
            elif not len(out_rows):
                _add_sums(values, sums, weights, first_column // BATCH, totals, place)
        if _HAS_SPARSE_PARTS and sparse_width:
            for entry in range(rows.starts[first_row], rows.starts[first_row + n_rows]):
                slots[np.uint32(element(rows.features, entry))] = 0


@compiled(dtype_args=1)
def mirror(out: Array, begin: int, end: int) -> None:
    """Copy a padded square's rows from `begin` to `end` across the diagonal, in strips that use full cache lines."""
    size, stride = out.shape
    height = 16 if stride % 512 else 8  # rows that are a power of two apart compete for the same cache sets
    for strip in range(begin, min(end, size), height):
        for row in range(strip + 1, size):
            simd.prefetch(out, (row + 16) * stride + strip)
            for column in range(strip, min(strip + height, row)):
                out[np.uint64(row), np.uint64(column)] = element(out, column * stride + row)
