"""Copies rows into the form in which the tiles read them."""

from typing import Any, NamedTuple

import numpy as np

from fastsvm._engines.formula import RBF
from fastsvm._engines.points import Tail
from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.jit import compiled
from fastsvm._native.simd import element


class Packed(NamedTuple):
    """Rows in working precision, their heads interleaved in groups as the tile reads them."""

    head: Array  # (groups, head width, rows in a group); on a lattice, int32 and half as wide
    norms: Array  # what each row adds to a distance that is expanded into products
    starts: Index
    features: Array
    values: Array
    size: int
    cells: Array  # sets of bits: where each PADDING targets lie, or what each BATCH of columns reaches; or empty

    @property
    def dtype(self) -> Any:
        return self.head.dtype


@compiled(variants=2, reorder_sums=True)
def pack_heads(head: Array, X: Array, rows: Index, centre: Vector, factor: float, unit: float, norms: Array) -> None:
    """Write factor * (X[rows] - centre), and `unit` times the squared lengths. Spare lanes get zeros."""
    groups, width, group_size = head.shape
    for group in range(groups):
        for lane in range(group_size):
            place, norm = group * group_size + lane, 0.0
            if place < len(rows):
                row = rows[place]
                for feature in range(width):
                    head[group, feature, lane] = factor * (X[row, feature] - centre[feature])
                for feature in range(width if unit else 0):
                    norm += (X[row, feature] - centre[feature]) ** 2
            else:
                for feature in range(width):
                    head[group, feature, lane] = 0
            norms[place] = unit * norm


@compiled(variants=2, reorder_sums=True)
def pack_levels(head: Array, X: Array, rows: Index, centre: Vector, factor: float, unit: float, norms: Array) -> None:
    """As `pack_heads`, but with two 16-bit integers in each element of `head`."""
    groups, pairs, group_size = head.shape
    levels = np.zeros(2 * pairs, np.int16)
    paired = levels.view(np.int32)
    for group in range(groups):
        for lane in range(group_size):
            place, norm = group * group_size + lane, 0.0
            if place < len(rows):
                row = rows[place]
                for feature in range(len(centre)):
                    offset = X[row, feature] - centre[feature]
                    levels[feature] = np.int32(np.rint(factor * offset))
                    norm += offset * offset
            for pair in range(pairs):
                head[group, pair, lane] = paired[pair] * (place < len(rows))
            norms[place] = unit * norm


@compiled(variants=1)
def pack_tails(
    values: Array,
    features: Array,
    starts: Index,
    norms: Array,
    tail: Tail,
    rows: Index,
    factor: float,
    unit: float,
    kind: int,
) -> None:
    """Copy factor * tail[rows], and add `unit` times each row's share of the distance to `norms`."""
    for place in range(len(rows)):
        source, norm = tail.starts[rows[place]] - starts[place], 0.0
        for entry in range(starts[place], starts[place + 1]):
            value = element(tail.values, source + entry)
            features[entry], values[entry] = element(tail.features, source + entry), factor * value
            norm += value * value if kind == RBF else abs(value)
        norms[place] += unit * norm
