"""Copies points into the memory layout that the tiles read."""

from typing import Any, NamedTuple

import numpy as np

from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.jit import compiled
from fastsvm._native.simd import element, prefetch
from fastsvm._tiles.kernel_spec import RBF
from fastsvm._tiles.points import SparsePart

_STRIP = 64  # elements of each row that are interleaved at a time, so that the writes stay in the cache
_AHEAD = 8  # rows; the hardware prefetcher cannot follow a list of them


class Packed(NamedTuple):
    """Points in the dtype of an evaluator, centred and ready for the tiles.

    The dense parts are interleaved in groups, so that one feature of all of a group is one vector load.
    """

    dense: Array  # (groups, features, points in a group); if quantised, each int32 holds two features
    norms: Array  # what each point adds to a distance that is expanded into products
    starts: Index  # this and the next two are the sparse parts, in CSR form
    features: Array
    values: Array
    size: int
    boxes: Array  # bit sets of `Boxes` for skipping tiles, or empty

    @property
    def dtype(self) -> Any:
        """`compiled` reads this to choose a variant."""
        return self.dense.dtype


@compiled(dtype_args=2, reorder_sums=True)
def pack_dense(dense: Array, X: Array, rows: Index, centre: Vector, scale: float, unit: float, norms: Array) -> None:
    """Write scale * (X[rows] - centre), and each squared length times `unit`. Unused lanes get zeros.

    `unit` is 0 for a kernel that needs no lengths, and otherwise converts them to the units of the packed values.
    """
    groups, width, group_size = dense.shape
    for group in range(groups):
        for i in range(group * group_size, (group + 1) * group_size):
            norms[i] = 0
            norm = 0.0
            if i + _AHEAD < len(rows):
                prefetch(X, rows[i + _AHEAD] * width)
                prefetch(X, rows[i + _AHEAD] * width + 8)
            if i < len(rows):
                row = rows[i]
                for feature in range(width if unit else 0):
                    norm += (X[row, feature] - centre[feature]) ** 2
                norms[i] = unit * norm
        for start in range(0, width, _STRIP):
            first, last = np.uint64(start), np.uint64(min(start + _STRIP, width))
            for lane in range(group_size):
                if group * group_size + lane < len(rows):
                    row = rows[group * group_size + lane]
                    for feature in range(first, last):
                        dense[group, feature, lane] = scale * (X[row, feature] - centre[feature])
                else:
                    for feature in range(first, last):
                        dense[group, feature, lane] = 0


@compiled(dtype_args=2, reorder_sums=True)
def pack_quantised(
    dense: Array, X: Array, rows: Index, centre: Vector, scale: float, unit: float, norms: Array
) -> None:
    """As `pack_dense`, but round to int16 and store two features in each element of `dense`."""
    groups, pairs, group_size = dense.shape
    integers = np.zeros(2 * pairs, np.int16)
    paired = integers.view(np.int32)
    sums = np.zeros(group_size)
    for group in range(groups):
        for start in range(0, max(1, pairs), _STRIP):
            first, last = np.uint64(start), np.uint64(min(start + _STRIP, pairs))
            for lane in range(group_size):
                i = group * group_size + lane
                norm = 0.0
                if i < len(rows):
                    row = rows[i]
                    for feature in range(np.uint64(2 * start), np.uint64(min(2 * (start + _STRIP), len(centre)))):
                        deviation = X[row, feature] - centre[feature]
                        integers[feature] = np.int32(np.rint(scale * deviation))
                        norm += deviation * deviation
                for pair in range(first, last):
                    dense[group, pair, lane] = paired[pair] * (i < len(rows))
                sums[lane] = norm + (sums[lane] if start else 0.0)
                norms[i] = unit * sums[lane]


@compiled(dtype_args=1)
def pack_sparse(
    values: Array,
    features: Array,
    starts: Index,
    norms: Array,
    sparse: SparsePart,
    rows: Index,
    scale: float,
    unit: float,
    kind: int,
) -> None:
    """Copy scale * sparse[rows], and add `unit` times each row's share of the distance to `norms`."""
    for i in range(len(rows)):
        source = sparse.starts[rows[i]] - starts[i]
        norm = 0.0
        for entry in range(starts[i], starts[i + 1]):
            value = element(sparse.values, source + entry)
            features[entry], values[entry] = element(sparse.features, source + entry), scale * value
            norm += value * value if kind == RBF else abs(value)
        norms[i] += unit * norm
