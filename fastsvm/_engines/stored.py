"""Compiled loops over kernel values that are already in memory."""

import numpy as np

from fastsvm._engines.tiles import BATCH, PADDING, PANEL
from fastsvm._native import simd
from fastsvm._native.arrays import Array, Index, Vector, read_only
from fastsvm._native.jit import compiled
from fastsvm._native.simd import add_product, element, lanes, load, store
from fastsvm._native.threads import Team

READ_NS = 0.3  # for one stored value
_STRIP = 2048  # targets whose partial sums stay in the L1 cache


def add_rows(matrix: Array, rows: Index, weights: Vector, totals: Vector, team: Team) -> None:
    """totals += weights @ matrix[rows], with the same rounding as the tiles. Rows are padded."""
    cast = weights.astype(matrix.dtype, copy=False)

    def task(first: int, last: int) -> None:
        _add_rows(matrix, rows, cast, totals, first * PADDING, last * PADDING)

    team.split(task, matrix.shape[1] // PADDING, PADDING * len(rows) * READ_NS)


def gather(matrix: Array, rows: Index, columns: Index, out: Array, out_rows: Index, team: Team) -> None:
    """out[out_rows[i], j] = matrix[rows[i], columns[j]], with zeros in the padding."""
    source = read_only(matrix)

    def task(first: int, last: int) -> None:
        _gather(source, out, rows[first:last], columns, out_rows[first:last])

    if len(rows):
        team.split(task, len(rows), len(columns) * 2.0)


@compiled(variants=1)
def _add_rows(matrix: Array, rows: Index, weights: Array, totals: Vector, begin: int, end: int) -> None:
    width, stride = lanes(matrix, PANEL), matrix.shape[1]
    partial = np.empty(_STRIP, matrix.dtype)
    for first in range(begin, end, _STRIP):
        length = min(_STRIP, end - first)
        for start in range(0, len(rows), BATCH):
            stop = min(start + BATCH, len(rows))
            for at in range(0, length, width):
                store(partial, at, simd.filled(partial, 0, PANEL))
            for few in range(start, stop, 4):  # few enough streams for the prefetcher
                for at in range(0, length, width):
                    total = load(partial, at, PANEL)
                    for term in range(few, min(few + 4, stop)):
                        values = load(matrix, element(rows, term) * stride + first + at, PANEL)
                        total = add_product(total, values, element(weights, term))
                    store(partial, at, total)
            for at in range(0, length, width):
                simd.add_into(totals, first + at, load(partial, at, PANEL))


@compiled(variants=2)
def _gather(matrix: Array, out: Array, rows: Index, columns: Index, out_rows: Index) -> None:
    for place in range(len(rows)):
        source, target = rows[place] * matrix.shape[1], np.uint64(out_rows[place])
        for column in range(len(columns)):
            out[target, column] = element(matrix, source + columns[column])
        for column in range(len(columns), out.shape[1]):
            out[target, column] = 0
