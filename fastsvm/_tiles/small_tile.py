"""Kernel values of a few dense rows in float64, which need no preparation and little compiling.

The tiles of `sweep` take rows that were packed beforehand, which pays if they are used again and again. This one reads
X once, and packs only the features that it is about to use. It compares the rows first and applies the kernel's outer
function afterwards, so one comparison can serve many values of gamma. A value depends only on its two rows.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from fastsvm._costs import LONGEST_CHUNK_NS, tile_value_ns
from fastsvm._native import simd
from fastsvm._native.arrays import Array, Index, Vector, aligned_empty, read_only
from fastsvm._native.jit import compiled, specialised
from fastsvm._native.machine import REGISTER_BYTES
from fastsvm._native.segments import Segments
from fastsvm._native.simd import element, load, put, store
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.comparisons import FEATURE_RUN, STEPS, apply_kernel
from fastsvm._tiles.kernel_spec import KINDS, KernelSpec

_REGISTERS, _APPLIED_REGISTERS = 2, 4
_LANES = _REGISTERS * REGISTER_BYTES // 8  # rows in a packed group
_APPLIED_LANES = _APPLIED_REGISTERS * REGISTER_BYTES // 8
_STRIDE = 32  # the length of a row of the result is a multiple of this, and so of every vector's
_HEIGHT = 4  # rows that meet a group at a time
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

    Only the lower triangle is computed. With Y, which has X's dtype, they are instead those of each row of Y with each
    of these rows. The rows of the result are padded.
    """
    count, depth = len(rows) if Y is None else len(Y), X.shape[1]
    # Rows that are a power of two apart would compete for the same cache sets.
    out = aligned_empty((count, (-(-len(rows) // _STRIDE) | 1) * _STRIDE), np.float64)
    out[:, len(rows) :] = 0.0
    tile = _tile_for(KINDS[kernel.kind].comparison)
    given = read_only(X), read_only(X[:0] if Y is None else Y), rows, centre, np.ones(depth) if scale is None else scale
    # Every piece packs all of X[rows], so there are no more of them than the threads and Ctrl-C need.
    total_ns = count * len(rows) * tile_value_ns(depth, 0, False, 8) / (2 if Y is None else 1)
    n_groups = -(-count // _LANES)
    n_threads = pool.threads_for(n_groups // 4, total_ns / max(1, n_groups // 4))
    n_pieces = min(n_groups, n_threads * (1 + int(total_ns / (4 * LONGEST_CHUNK_NS * n_threads))))
    edges = [_LANES * round(n_groups * (n / n_pieces) ** (0.5 if Y is None else 1)) for n in range(n_pieces + 1)]

    def task(piece: int) -> None:
        first, last = edges[piece], edges[piece + 1]
        packed = aligned_empty(((out.shape[1] + last - first) * min(depth, FEATURE_RUN),), np.float64)
        tile(*given, first, min(last, count), packed, out)

    pool.run(task, n_pieces, n_threads > 1)
    return out


def kernel_values(kernel: KernelSpec, compared: Array, is_triangle: bool, in_place: bool = True) -> Array:
    """The kernel's outer function of what `compare_rows` gave. A triangle becomes a whole square."""
    out = compared if in_place else aligned_empty(compared.shape, np.float64)
    if not in_place:
        out[:, len(out) :] = 0.0
    _apply(compared, kernel.kind, kernel.gamma, kernel.coef0, kernel.degree, is_triangle, out)
    return out


def weighted_sums(values: Array, terms: Segments, rows: Index, weights: Vector) -> Array:
    """For each problem, the sum of its `weights` times those `rows` of `values`."""
    sums = np.empty((terms.count, values.shape[1]))
    _sum_rows(values, terms.edges, rows, weights, sums)
    return sums


@cache
def _tile_for(comparison: int) -> Callable[..., None]:
    return compiled(dtype_args=1, allocates=False)(specialised(_tile, str(comparison), _step=STEPS[comparison]))


def _tile(
    X: Array, Y: Array, rows: Index, centre: Vector, scale: Vector, first: int, last: int, packed: Vector, out: Array
) -> None:
    """Compute the rows of `out` from `first` to `last`.

    `packed` takes a run of features of the columns, and then of any rows of Y, with a lane of a group for each.
    """
    stride, width, has_Y = out.shape[1], X.shape[1], Y.size > 0
    n_columns = rows.size if has_Y else last
    n_places = (n_columns + _LANES - 1) // _LANES * _LANES
    shift = n_places - first if has_Y else 0  # from a row of `out` to its place in `packed`
    for begin in range(0, width, FEATURE_RUN):
        depth = FEATURE_RUN if begin + FEATURE_RUN < width else width - begin
        for place in range((last + shift + _LANES - 1) // _LANES * _LANES):  # the last row fills the rest of its group
            if place < n_places:
                source, row = X, element(rows, place if place < n_columns else n_columns - 1)
            else:
                source, row = Y, place - shift if place - shift < last else last - 1
            to = place // _LANES * _LANES * depth + place % _LANES
            for feature in range(begin, begin + depth):
                value = element(source, row * width + feature) - element(centre, feature)
                put(packed, to + (feature - begin) * _LANES, value * element(scale, feature))
        for column in range(0, n_columns, _LANES):
            for row in range(first if has_Y or first > column else column, last, _HEIGHT):
                a = b = c = d = simd.filled(out, 0, _REGISTERS)
                y = (row + shift) // _LANES * _LANES * depth + row % _LANES
                for x in range(column * depth, (column + _LANES) * depth, _LANES):
                    lanes = load(packed, x, _REGISTERS)
                    a = _step(a, lanes, element(packed, y))
                    b = _step(b, lanes, element(packed, y + 1))
                    c = _step(c, lanes, element(packed, y + 2))
                    d = _step(d, lanes, element(packed, y + 3))
                    y += _LANES
                for done in range(row, row + _HEIGHT if row + _HEIGHT < last else last):
                    to = done * stride + column
                    store(out, to, simd.added_to(out, to, a) if begin else a)
                    a, b, c = b, c, d


@compiled(allocates=False)
def _apply(compared: Array, kind: int, gamma: float, coef0: float, degree: int, is_triangle: bool, out: Array) -> None:
    count, stride = out.shape
    for group in range(0, count, _LANES):
        end = group + _LANES if group + _LANES < count else count
        for row in range(group, end):
            for at in range(row * stride, row * stride + (end if is_triangle else stride), _APPLIED_LANES):
                store(out, at, apply_kernel(load(compared, at, _APPLIED_REGISTERS), kind, gamma, coef0, degree))
        for column in range(group if is_triangle else 0):
            for row in range(group, end):
                put(out, column * stride + row, element(out, row * stride + column))


@compiled(allocates=False)
def _sum_rows(values: Array, edges: Index, rows: Index, weights: Vector, sums: Array) -> None:
    stride = values.shape[1]
    for at in range(0, sums.size, _APPLIED_LANES):
        total = simd.filled(sums, 0, _APPLIED_REGISTERS)
        for term in range(element(edges, at // stride), element(edges, at // stride + 1)):
            row = load(values, element(rows, term) * stride + at % stride, _APPLIED_REGISTERS)
            total = simd.add_product(total, row, element(weights, term))
        store(sums, at, total)
