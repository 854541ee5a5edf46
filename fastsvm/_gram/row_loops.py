"""Compiled loops over kernel values that are already in memory."""

from functools import partial

import numpy as np

from fastsvm._costs import COPY_NS, READ_NS
from fastsvm._native import simd
from fastsvm._native.arrays import BATCH, PADDING, Array, Index, Vector, arange, read_only
from fastsvm._native.jit import compiled
from fastsvm._native.simd import add_product, element, lanes, load, store
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.comparisons import PANEL

_STRIP = 2048  # values of each row that are summed at a time, so that the partial sums stay in the L1 cache


def add_rows(matrix: Array, rows: Index, weights: Vector, totals: Vector, pool: ThreadPool) -> None:
    """totals += weights @ matrix[rows], with the same rounding as the tiles. The rows are padded."""
    cast = weights.astype(matrix.dtype, copy=False)

    def task(first: int, last: int) -> None:
        _add_rows(matrix, rows, cast, totals, first * PADDING, last * PADDING)

    pool.split(task, matrix.shape[1] // PADDING, PADDING * len(rows) * READ_NS)


def gather(matrix: Array, rows: Index, columns: Index, out: Array, out_rows: Index, pool: ThreadPool) -> None:
    """out[out_rows[i], j] = matrix[rows[i], columns[j]], with zeros in the padding."""
    out[out_rows, len(columns) :] = 0
    scatter(matrix, rows, columns, out, out_rows, arange(len(columns)), pool)


def scatter(
    matrix: Array, rows: Index, columns: Index, out: Array, out_rows: Index, out_columns: Index, pool: ThreadPool
) -> None:
    """out[out_rows[i], out_columns[j]] = matrix[rows[i], columns[j]]."""
    source = read_only(matrix)

    def task(first: int, last: int) -> None:
        _scatter(source, out, rows[first:last], columns, out_rows[first:last], out_columns)

    if len(rows):
        pool.split(task, len(rows), len(columns) * COPY_NS)


def copy_rows_to_columns(matrix: Array, rows: Index, pool: ThreadPool) -> None:
    """Make a padded square symmetric again after these rows, in increasing order, have been written."""
    is_stale = np.ones(len(matrix), bool)
    is_stale[rows] = False  # other threads are reading those
    pool.split(partial(_copy_rows_to_columns, matrix, rows, is_stale), len(matrix), len(rows) * COPY_NS, least=PADDING)


@compiled(dtype_args=1)
def _copy_rows_to_columns(matrix: Array, rows: Index, is_stale: Array, begin: int, end: int) -> None:
    stride = matrix.shape[1]
    for strip in range(begin, end, 16):  # which uses whole cache lines of `rows`
        for k in range(len(rows)):
            simd.prefetch_to_read(matrix, rows[min(k + 8, len(rows) - 1)] * stride + strip)
            for row in range(strip, min(strip + 16, end)):
                if is_stale[np.uint64(row)]:
                    matrix[np.uint64(row), np.uint64(rows[k])] = element(matrix, rows[k] * stride + row)


@compiled(dtype_args=1)
def _add_rows(matrix: Array, rows: Index, weights: Array, totals: Vector, begin: int, end: int) -> None:
    width, stride = lanes(matrix, PANEL), matrix.shape[1]
    sums = np.empty(_STRIP, matrix.dtype)
    for first in range(begin, end, _STRIP):
        length = min(_STRIP, end - first)
        for start in range(0, len(rows), BATCH):
            stop = min(start + BATCH, len(rows))
            for offset in range(0, length, width):
                store(sums, offset, simd.filled(sums, 0, PANEL))
            for first_term in range(start, stop, 4):  # the prefetcher can follow only a few rows at once
                for offset in range(0, length, width):
                    total = load(sums, offset, PANEL)
                    for term in range(first_term, min(first_term + 4, stop)):
                        values = load(matrix, element(rows, term) * stride + first + offset, PANEL)
                        total = add_product(total, values, element(weights, term))
                    store(sums, offset, total)
            for offset in range(0, length, width):
                simd.add_into(totals, first + offset, load(sums, offset, PANEL))


@compiled(dtype_args=2)
def _scatter(matrix: Array, out: Array, rows: Index, columns: Index, out_rows: Index, out_columns: Index) -> None:
    for i in range(len(rows)):
        source, target = rows[i] * matrix.shape[1], np.uint64(out_rows[i])
        for j in range(len(columns)):
            out[target, np.uint64(out_columns[j])] = element(matrix, source + columns[j])
