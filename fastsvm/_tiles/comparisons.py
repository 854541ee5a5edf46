"""The pieces of a tile: comparing the dense and sparse parts of rows, and turning a comparison into a kernel value."""

import math
from functools import partial
from typing import Any

from fastsvm._native import simd
from fastsvm._native.arrays import BATCH, Array
from fastsvm._native.jit import helper, specialised
from fastsvm._native.machine import HAS_INT8_MULTIPLY_ADD, REGISTER_BYTES, REGISTER_COUNT
from fastsvm._native.simd import add_product, element, lanes, load, store
from fastsvm._tiles import kernel_spec as kinds
from fastsvm._tiles.kernel_spec import PRODUCTS, RBF, SIGMOID
from fastsvm._tiles.packing import Packed

PANEL = 4 if REGISTER_BYTES == 64 else 8  # registers
BLOCK_COLUMNS = 6
BLOCK_REGISTERS = REGISTER_COUNT // 8  # so that a register block takes three quarters of the registers
FEATURE_RUN = 128  # features that are summed from zero at a time, because short sums round less
LOG2_E = math.log2(math.e)

COARSE = "coarse"  # in place of a comparison, for the rows of `coarse`
# For each comparison, `step(total, x, y)` adds one feature to a dot product or distance.
STEPS: dict[int | str, Any] = {
    PRODUCTS: add_product,
    kinds.SQUARED_DIFFERENCES: simd.add_squared_difference,
    kinds.ABSOLUTE_DIFFERENCES: simd.add_absolute_difference,
    kinds.PAIR_PRODUCTS: simd.add_pair_products,
    kinds.CHI_SQUARES: simd.add_chi_squared,
    COARSE: simd.add_byte_products if HAS_INT8_MULTIPLY_ADD else simd.add_pair_products,
}
_step = add_product  # each of the `REGISTER_BLOCKS` has its own


def _compare(
    tile: Array, rows: Array, first_row: int, columns: Array, first_column: int, count: int, n_rows: int
) -> None:
    """`tile` has one more column, of zeros, from which every sum starts."""
    width = lanes(tile, PANEL)
    block_width = lanes(tile, BLOCK_REGISTERS)
    depth = rows.shape[1]
    for column in range(0, count, BLOCK_COLUMNS):
        for lane in range(0, n_rows, block_width):
            x_offset, y_offset = (first_row + lane) * depth, (first_column + column) * depth
            for done in range(0, depth, FEATURE_RUN):
                a = b = c = d = e = f = simd.filled(rows, 0, BLOCK_REGISTERS)
                for _ in range(min(FEATURE_RUN, depth - done)):
                    x = load(rows, x_offset, BLOCK_REGISTERS)
                    a = _step(a, x, element(columns, y_offset))
                    b = _step(b, x, element(columns, y_offset + 1))
                    c = _step(c, x, element(columns, y_offset + 2))
                    d = _step(d, x, element(columns, y_offset + 3))
                    e = _step(e, x, element(columns, y_offset + 4))
                    f = _step(f, x, element(columns, y_offset + 5))
                    x_offset += block_width
                    y_offset += BLOCK_COLUMNS
                to = column * width + lane
                start, stride = (to, width) if done else (BATCH * width + lane, 0)
                store(tile, to, simd.added_to(tile, start, a))
                store(tile, to + width, simd.added_to(tile, start + stride, b))
                store(tile, to + 2 * width, simd.added_to(tile, start + 2 * stride, c))
                store(tile, to + 3 * width, simd.added_to(tile, start + 3 * stride, d))
                store(tile, to + 4 * width, simd.added_to(tile, start + 4 * stride, e))
                store(tile, to + 5 * width, simd.added_to(tile, start + 5 * stride, f))


REGISTER_BLOCKS = {each: helper(specialised(_compare, str(each), _step=step)) for each, step in STEPS.items()}


@partial(helper, inline=True)
def add_sparse_parts(total: Any, columns: Packed, column: int, slots: Array, expanded: Array, absolute: bool) -> Any:
    """Add the dot products, or the `absolute` differences, of one column's sparse part with a panel's to `total`."""
    for entry in range(element(columns.starts, column), element(columns.starts, column + 1)):
        x = load(expanded, element(slots, element(columns.features, entry)) * lanes(expanded, PANEL), PANEL)
        y = element(columns.values, entry)
        if absolute:  # |x - y| = |x| + |y| wherever either is zero
            apart = simd.add(simd.absolute(x), abs(y))
            total = simd.add(total, simd.subtract(simd.absolute(simd.subtract(x, y)), apart))
        else:
            total = add_product(total, x, y)
    return total


@helper
def apply_kernel(x: Any, kind: int, gamma: float, coef0: float, degree: int) -> Any:
    """Turn a vector of inner products or distances into kernel values."""
    if kind >= RBF:
        return simd.decay(x, -gamma * LOG2_E)
    base = add_product(coef0, x, gamma)
    if kind == SIGMOID:
        decay = simd.decay(simd.absolute(base), -2 * LOG2_E)
        return simd.copy_sign(simd.divide(simd.subtract(1.0, decay), simd.add(1.0, decay)), base)
    power = simd.where_greater(degree & 1, 0, base, 1.0)  # linear has degree 1
    remaining = degree >> 1
    while remaining:
        base = simd.multiply(base, base)
        if remaining & 1:
            power = simd.multiply(power, base)
        remaining >>= 1
    return power
