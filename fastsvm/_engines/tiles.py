"""The compiled kernel evaluator: SIMD register tiles with a vectorised exp.

The rows at which a kernel sum is wanted are *targets*, one to a SIMD lane; the rows summed over are *columns*.
For a panel of targets and a batch of columns, a scratch tile that stays in the L1 cache goes through four
stages: sparse tails, dense heads, the kernel's outer function, and then a weighted sum or a store.

A value depends only on its two rows, and a sum only on the order of its columns. So neither the number of
threads nor the state of a cache can change a bit of any result.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastsvm._engines.formula import LAPLACIAN, RBF, SIGMOID, Formula
from fastsvm._engines.packing import Packed
from fastsvm._native import simd
from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.jit import compiled, helper, helper_for_dtype
from fastsvm._native.machine import REGISTER_BYTES, REGISTER_COUNT
from fastsvm._native.simd import add_product, element, lanes, load, store

# Widths, in registers.
PANEL = 4 if REGISTER_BYTES == 64 else 8
TILE = REGISTER_COUNT // 8  # six columns of these take three quarters of the registers
_MATH = 4

TILE_COLUMNS = 6
_RUN = 128  # features summed from zero at a time; short sums round less
BATCH = 48  # columns summed in working precision before the total moves to float64
PADDING = 64  # rows of results are a multiple of this long, so that every panel is whole

# How heads are compared.
PRODUCTS, SQUARED_DIFFERENCES, ABSOLUTE_DIFFERENCES = range(3)

_LOG2_E = math.log2(math.e)


class Terms(NamedTuple):
    """A sparse matrix of weights, (outputs, columns), in runs that share a batch and an output."""

    batch_starts: Index
    outputs: Index
    run_starts: Index
    columns: Index
    weights: Vector


def padded(count: int) -> int:
    return -(-count // PADDING) * PADDING


@helper
def _spread_tails(targets: Packed, first: int, width: int, slots: Array, spread: Array) -> None:
    """Lay a panel's tails out densely, over only the features they use. Slot 0 is all zeros."""
    zero, used = simd.filled(spread, 0, PANEL), 0
    store(spread, 0, zero)
    for lane in range(min(width, targets.size - first)):
        for entry in range(targets.starts[first + lane], targets.starts[first + lane + 1]):
            feature = np.uint32(element(targets.features, entry))
            if slots[feature] == 0:
                used += 1
                slots[feature] = used
                store(spread, used * width, zero)
            spread[np.uint64(slots[feature] * width + lane)] = element(targets.values, entry)


@helper
def _compare_tails(
    tile: Array,
    norms: Array,
    first: int,
    columns: Packed,
    start: int,
    count: int,
    slots: Array,
    spread: Array,
    absolute: bool,
) -> None:
    width, own = lanes(tile, PANEL), load(norms, first, PANEL)
    for column in range(start, start + count):
        total = simd.add(own, element(columns.norms, column))
        if len(slots):
            begin, end = element(columns.starts, column), element(columns.starts, column + 1)
            if absolute:  # |x - y| = |x| + |y| wherever either is zero
                for entry in range(begin, end):
                    x = load(spread, element(slots, element(columns.features, entry)) * width, PANEL)
                    y = element(columns.values, entry)
                    apart = simd.add(simd.absolute(x), abs(y))
                    total = simd.add(total, simd.subtract(simd.absolute(simd.subtract(x, y)), apart))
            else:
                for entry in range(begin, end):
                    x = load(spread, element(slots, element(columns.features, entry)) * width, PANEL)
                    total = add_product(total, x, element(columns.values, entry))
        store(tile, (column - start) * width, total)


def _head_comparer(step: Any) -> Any:
    """Compile the register tile around `step(total, x, y)`."""

    @helper
    def compare(tile: Array, targets: Array, first: int, columns: Array, start: int, count: int, live: int) -> None:
        width, narrow, depth = lanes(tile, PANEL), lanes(tile, TILE), targets.shape[1]
        for column in range(0, count, TILE_COLUMNS):
            for lane in range(0, live, narrow):
                x_at, y_at = (first + lane) * depth, (start + column) * depth
                for done in range(0, depth, _RUN):
                    a = b = c = d = e = f = simd.filled(targets, 0, TILE)
                    for _ in range(min(_RUN, depth - done)):
                        x = load(targets, x_at, TILE)
                        a = step(a, x, element(columns, y_at))
                        b = step(b, x, element(columns, y_at + 1))
                        c = step(c, x, element(columns, y_at + 2))
                        d = step(d, x, element(columns, y_at + 3))
                        e = step(e, x, element(columns, y_at + 4))
                        f = step(f, x, element(columns, y_at + 5))
                        x_at += narrow
                        y_at += TILE_COLUMNS
                    at = column * width + lane
                    simd.add_into(tile, at, a)
                    simd.add_into(tile, at + width, b)
                    simd.add_into(tile, at + 2 * width, c)
                    simd.add_into(tile, at + 3 * width, d)
                    simd.add_into(tile, at + 4 * width, e)
                    simd.add_into(tile, at + 5 * width, f)

    return compare


_add_products = _head_comparer(add_product)
_add_squared_differences = _head_comparer(simd.add_squared_difference)
_add_absolute_differences = _head_comparer(simd.add_absolute_difference)
_add_pair_products = _head_comparer(simd.add_pair_products)


def _compare_floats(
    targets: Array, tile: Array, first: int, columns: Array, start: int, count: int, live: int, comparison: int
) -> None:
    if comparison == PRODUCTS:
        _add_products(tile, targets, first, columns, start, count, live)
    elif comparison == SQUARED_DIFFERENCES:
        _add_squared_differences(tile, targets, first, columns, start, count, live)
    else:
        _add_absolute_differences(tile, targets, first, columns, start, count, live)


def _compare_levels(
    targets: Array, tile: Array, first: int, columns: Array, start: int, count: int, live: int, comparison: int
) -> None:
    _add_pair_products(tile, targets, first, columns, start, count, live)


_compare_heads = helper_for_dtype(_compare_floats, _compare_levels)


@helper
def _apply_formula(tile: Array, count: int, formula: Formula) -> None:
    """Turn inner products or distances into kernel values."""
    end, step = count * lanes(tile, PANEL), lanes(tile, _MATH)
    if formula.kind >= RBF:
        rate = -formula.gamma * _LOG2_E
        for at in range(0, end, step):
            store(tile, at, simd.exp2(simd.multiply(simd.absolute(load(tile, at, _MATH)), rate)))
    elif formula.kind == SIGMOID:
        for at in range(0, end, step):
            x = add_product(formula.coef0, load(tile, at, _MATH), formula.gamma)
            decay = simd.exp2(simd.multiply(simd.absolute(x), -2 * _LOG2_E))
            store(tile, at, simd.copy_sign(simd.divide(simd.subtract(1.0, decay), simd.add(1.0, decay)), x))
    else:
        for at in range(0, end, step):
            base = add_product(formula.coef0, load(tile, at, _MATH), formula.gamma)
            power, remaining = base if formula.degree & 1 else simd.filled(tile, 1, _MATH), formula.degree >> 1
            while remaining:
                base = simd.multiply(base, base)
                if remaining & 1:
                    power = simd.multiply(power, base)
                remaining >>= 1
            store(tile, at, power)


@helper
def _add_terms(tile: Array, terms: Terms, weights: Array, batch: int, totals: Array, at: int) -> None:
    width = lanes(tile, PANEL)
    for run in range(element(terms.batch_starts, batch), element(terms.batch_starts, batch + 1)):
        total = simd.filled(tile, 0, PANEL)
        for term in range(element(terms.run_starts, run), element(terms.run_starts, run + 1)):
            values = load(tile, element(terms.columns, term) * width, PANEL)
            total = add_product(total, values, element(weights, term))
        simd.add_into(totals, element(terms.outputs, run) * totals.shape[1] + at, total)


@helper
def _store_tile(tile: Array, matrix: Array, matrix_rows: Index, start: int, count: int, at: int) -> None:
    width, stride = lanes(tile, PANEL), matrix.shape[1]
    for column in range(start, start + count):
        store(matrix, element(matrix_rows, column) * stride + at, load(tile, (column - start) * width, PANEL))
        if column + BATCH < len(matrix_rows):  # the processor cannot foresee such scattered stores
            for line in range(0, width, 64 // tile.itemsize):
                simd.prefetch(matrix, element(matrix_rows, column + BATCH) * stride + at + line)


@helper
def _out_of_reach(targets: Packed, first: int, columns: Packed, start: int) -> bool:
    shared = np.uint64(0)
    for word in range(targets.cells.shape[1]):
        shared |= targets.cells[first // PADDING, word] & columns.cells[start // BATCH, word]
    return targets.cells.shape[1] > 0 and shared == 0


@compiled(variants=2)
def sweep(
    targets: Packed,
    matrix: Array,
    matrix_rows: Index,
    totals: Array,
    terms: Terms,
    weights: Array,
    columns: Packed,
    formula: Formula,
    comparison: int,
    tail_width: int,
    upper_only: bool,
    begin: int,
    end: int,
    shift: int,
) -> None:
    """Evaluate targets `begin` to `end` against all columns, writing at `shift` places further on.

    If `matrix_rows` is empty, add the weighted sums to `totals`. Otherwise store column j in
    matrix[matrix_rows[j]]; with `upper_only`, just as much of a square as `mirror` needs.
    """
    width = lanes(matrix, PANEL)
    room = 0
    if tail_width:
        for first in range(begin, end, width):
            room = max(room, targets.starts[min(first + width, targets.size)] - targets.starts[first])
    scratch = np.empty((BATCH + 2 + min(room, tail_width)) * width, matrix.dtype)
    aligned = -np.int64(scratch.ctypes.data) % 64 // scratch.itemsize
    tile, spread = scratch[aligned:], scratch[aligned + BATCH * width :]
    slots = np.empty(tail_width, np.int32)
    for feature in range(tail_width):
        slots[feature] = 0

    for first in range(begin, end, width):
        live = min(width, targets.size - first)
        if tail_width:
            _spread_tails(targets, first, width, slots, spread)
        n_columns = min(columns.size, first + shift + width) if upper_only else columns.size
        for start in range(0, n_columns, BATCH):
            count = min(BATCH, n_columns - start)
            if _out_of_reach(targets, first, columns, start):
                for column in range(count if len(matrix_rows) else 0):
                    at = element(matrix_rows, start + column) * matrix.shape[1] + first + shift
                    store(matrix, at, simd.filled(tile, 0, PANEL))
                continue
            whole = -(-count // TILE_COLUMNS) * TILE_COLUMNS
            _compare_tails(tile, targets.norms, first, columns, start, whole, slots, spread, formula.kind == LAPLACIAN)
            _compare_heads(targets.head, tile, first, columns.head, start, count, live, comparison)
            _apply_formula(tile, count, formula)
            if len(matrix_rows):
                _store_tile(tile, matrix, matrix_rows, start, count, first + shift)
            else:
                _add_terms(tile, terms, weights, start // BATCH, totals, first + shift)
        if tail_width:
            for entry in range(targets.starts[first], targets.starts[first + live]):
                slots[np.uint32(element(targets.features, entry))] = 0


@compiled(variants=1)
def mirror(matrix: Array) -> None:
    """Copy the upper triangle of a padded square to the lower, in strips that use whole cache lines."""
    size, stride = matrix.shape
    height = 16 if stride % 512 else 8  # rows a power of two apart compete for the same few lines
    for strip in range(0, size, height):
        for row in range(strip + 1, size):
            simd.prefetch(matrix, (row + 16) * stride + strip)
            for column in range(strip, min(strip + height, row)):
                matrix[np.uint64(row), np.uint64(column)] = element(matrix, column * stride + row)
