"""Kernel values of a few dense rows in float64, which need no preparation and little compiling.

The tiles of `sweep` take rows that were packed beforehand, which pays if they are used again and again. This one reads
X once, and packs only the features that it is about to use. It compares the rows first and applies the kernel's outer
function afterwards, so one comparison can serve many values of gamma. A value depends only on its two rows.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fastsvm._costs import LONGEST_CHUNK_NS, tile_value_ns
from fastsvm._native import simd
from fastsvm._native.arrays import Array, Index, Vector, aligned_empty, read_only
from fastsvm._native.jit import compiled, helper, specialised
from fastsvm._native.machine import REGISTER_BYTES
from fastsvm._native.segments import Segments
from fastsvm._native.simd import element, load, store
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles import kernel_spec
from fastsvm._tiles.comparisons import FEATURE_RUN, apply_kernel
from fastsvm._tiles.kernel_spec import KINDS, KernelSpec

_REGISTERS, _APPLIED_REGISTERS = 2, 4
_LANES = _REGISTERS * REGISTER_BYTES // 8  # rows in a packed group
_STRIDE = 32  # the length of a row of the result is a multiple of this, and so of every vector's
_HEIGHT = 4  # rows that meet a group at a time
_STEPS = {
    kernel_spec.PRODUCTS: simd.add_product,
    kernel_spec.SQUARED_DIFFERENCES: simd.add_squared_difference,
    kernel_spec.ABSOLUTE_DIFFERENCES: simd.add_absolute_difference,
}
_step = simd.add_product  # `_tile_for` sets it in each variant


def compare_rows(
    kernel: KernelSpec,
    X: Array,
    rows: Index,
    centre: Vector,
    pool: ThreadPool,
    scale: Vector | None = None,
    Y: Array | None = None,
) -> Array:
    """The dot products or distances, as `kernel` needs them, among the rows of (X[rows] - centre) * scale.

    With Y, which has X's dtype, they are those of each row of Y with these rows. The rows of the result are padded.
    """
    count, depth = len(rows) if Y is None else len(Y), X.shape[1]
    # Rows that are a power of two apart would compete for the same cache sets.
    out = aligned_empty((count, (-(-len(rows) // _STRIDE) | 1) * _STRIDE), np.float64)
    out.fill(0.0)
    tile = _tile_for(KINDS[kernel.kind].comparison)
    given = read_only(X), read_only(X[:0] if Y is None else Y), rows, centre, np.ones(depth) if scale is None else scale
    # Every piece packs all of X[rows], so there are no more of them than the threads and Ctrl-C need.
    total_ns = count * len(rows) * tile_value_ns(depth, 0, False, 8) / (2 if Y is None else 1)
    n_groups = -(-count // _LANES)
    n_threads = pool.threads_for(n_groups // 4, total_ns / max(1, n_groups))
    n_pieces = min(n_groups, n_threads * (1 + int(total_ns / (4 * LONGEST_CHUNK_NS * n_threads))))
    edges = [_LANES * round(n_groups * (n / n_pieces) ** (0.5 if Y is None else 1)) for n in range(n_pieces + 1)]

    def task(piece: int) -> None:
        first, last = edges[piece], edges[piece + 1]
        packed = aligned_empty(((out.shape[1] + last - first) * min(depth, FEATURE_RUN),), np.float64)
        tile(*given, first, min(last, count), packed, out)

    pool.run(task, n_pieces, n_threads > 1)
    return out


def kernel_values(kernel: KernelSpec, compared: Array, in_place: bool = True) -> Array:
    """The kernel's outer function of what `compare_rows` gave."""
    if kernel.kind == kernel_spec.LINEAR and not kernel.coef0:
        return compared
    out = compared if in_place else aligned_empty(compared.shape, np.float64)
    _apply(compared, kernel.kind, kernel.gamma, kernel.coef0, kernel.degree, out)
    return out


def weighted_sums(values: Array, terms: Segments, rows: Index, weights: Vector) -> Array:
    """For each problem, the sum of its `weights` times those `rows` of `values`."""
    sums = np.empty((terms.count, values.shape[1]))
    _sum_rows(values, terms.edges, rows, weights, sums)
    return sums


@cache
def _tile_for(comparison: int) -> Callable[..., None]:
    return compiled(dtype_args=1, allocates=False)(specialised(_tile, str(comparison), _step=_STEPS[comparison]))


@helper
def _pack(X: Array, row: int, centre: Vector, scale: Vector, begin: int, depth: int, packed: Vector, at: int) -> None:
    """Make some features of a row the lane of row number `at`."""
    to = at // _LANES * _LANES * depth + at % _LANES
    for feature in range(begin, begin + depth):
        value = element(X, row * X.shape[1] + feature) - element(centre, feature)
        packed[np.uint64(to)] = value * element(scale, feature)
        to += _LANES


def _tile(
    X: Array, Y: Array, rows: Index, centre: Vector, scale: Vector, first: int, last: int, packed: Vector, out: Any
) -> None:
    """Add to the rows of `out` from `first` to `last`. With no Y, compute only a triangle, and mirror it."""
    stride = out.shape[1]
    n_columns = len(rows) if len(Y) else last
    shift = stride - first if len(Y) else 0  # from a row of `out` to its place in `packed`
    for begin in range(0, X.shape[1], FEATURE_RUN):
        depth = min(FEATURE_RUN, X.shape[1] - begin)
        # The last row fills the rest of its group.
        for at in range(-(-n_columns // _LANES) * _LANES):
            _pack(X, element(rows, min(at, n_columns - 1)), centre, scale, begin, depth, packed, at)
        for row in range(first, -(-last // _HEIGHT) * _HEIGHT if len(Y) else first):
            _pack(Y, min(row, last - 1), centre, scale, begin, depth, packed, row + shift)
        for column in range(0, n_columns, _LANES):
            for row in range(first if len(Y) else max(first, column), last, _HEIGHT):
                a = b = c = d = simd.filled(out, 0, _REGISTERS)
                y = (row + shift) // _LANES * _LANES * depth + row % _LANES
                for x in range(column * depth, (column + _LANES) * depth, _LANES):
                    lanes = load(packed, x, _REGISTERS)
                    a = _step(a, lanes, element(packed, y))
                    b = _step(b, lanes, element(packed, y + 1))
                    c = _step(c, lanes, element(packed, y + 2))
                    d = _step(d, lanes, element(packed, y + 3))
                    y += _LANES
                for to in range(row * stride + column, min(row + _HEIGHT, last) * stride, stride):
                    store(out, to, simd.added_to(out, to, a))
                    a, b, c = b, c, d
    for group in range(first, first if len(Y) else last, _LANES):
        for column in range(group):
            for row in range(group, min(group + _LANES, last)):
                out[np.uint64(column), np.uint64(row)] = element(out, row * stride + column)


@compiled(allocates=False)
def _apply(compared: Array, kind: int, gamma: float, coef0: float, degree: int, out: Array) -> None:
    for at in range(0, out.size, simd.lanes(out, _APPLIED_REGISTERS)):
        store(out, at, apply_kernel(load(compared, at, _APPLIED_REGISTERS), kind, gamma, coef0, degree))


@compiled(allocates=False)
def _sum_rows(values: Array, edges: Index, rows: Index, weights: Vector, sums: Array) -> None:
    stride = values.shape[1]
    for at in range(0, sums.size, simd.lanes(sums, _APPLIED_REGISTERS)):
        total = simd.filled(sums, 0, _APPLIED_REGISTERS)
        for term in range(element(edges, at // stride), element(edges, at // stride + 1)):
            row = load(values, element(rows, term) * stride + at % stride, _APPLIED_REGISTERS)
            total = simd.add_product(total, row, element(weights, term))
        store(sums, at, total)
