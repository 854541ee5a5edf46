"""Cells of neighbouring rows, and which of them lie so far apart that a narrow kernel is zero between them."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from fastsvm._engines.formula import RBF, Formula
from fastsvm._engines.ordering import Ordering
from fastsvm._engines.points import Points
from fastsvm._native.arrays import Array, Index, chunks
from fastsvm._native.simd import VANISHING_EXPONENT

_CELLS, _LEAST_CELL_ROWS = 256, 64
_BOX_FEATURES = 64  # a distance in some of the features is still a lower bound
MOST_DENSITY = 0.7  # of nonzero values, for skipping the others to pay
_REACH = 1.05 * VANISHING_EXPONENT * np.log(2)  # gamma times the distance, with room for rounding


@dataclass(frozen=True)
class Cells:
    """Sets of cells are rows of bits, in 64-bit words."""

    cell_of: Array  # for each row of the data
    alone: Array  # for each cell, the set of only itself
    near: Array  # and of those within the kernel's reach
    density: float  # the share of all pairs of rows that are in cells near each other

    def holding(self, rows: Index, group: int) -> Array:
        """For each run of `group` rows, the cells that they lie in."""
        return self._unions(self.alone, rows, group)

    def reached(self, rows: Index, group: int) -> Array:
        """For each run of `group` rows, the cells in which any of them has a nonzero kernel value."""
        return self._unions(self.near, rows, group)

    def _unions(self, sets: Array, rows: Index, group: int) -> Array:
        return np.bitwise_or.reduceat(sets[self.cell_of[rows]], np.arange(0, len(rows), group))


def find_cells(formula: Formula, points: Points, ordering: Ordering) -> Cells | None:
    """For a kernel of distance. None if too few pairs of cells are out of each other's reach."""
    rows, features = ordering.rows, np.flatnonzero(ordering.cuts)
    features = np.sort(features[np.argsort(-ordering.cuts[features], kind="stable")[:_BOX_FEATURES]])
    begins = ordering.node_sizes > max(_LEAST_CELL_ROWS, len(rows) // _CELLS)
    cell_of = np.zeros(len(points.head), np.int32)
    cell_of[rows] = cells = begins.cumsum()
    sizes = np.bincount(cells)
    lows, highs = np.full((len(sizes), len(features)), np.inf), np.full((len(sizes), len(features)), -np.inf)
    for chunk in chunks(len(rows), len(features)):
        values, (met, starts) = _coordinates(points, rows[chunk], features), np.unique(cells[chunk], return_index=True)
        lows[met] = np.minimum(lows[met], np.minimum.reduceat(values, starts))
        highs[met] = np.maximum(highs[met], np.maximum.reduceat(values, starts))
    near = _within_reach(formula, lows, highs)
    density = int((near * sizes * sizes[:, None]).sum()) / len(rows) ** 2
    if density > MOST_DENSITY:
        return None
    return Cells(cell_of, _as_bits(np.eye(len(sizes), dtype=bool)), _as_bits(near), density)


def _coordinates(points: Points, rows: Index, features: Index) -> Array:
    """Some rising `features` of some rows, dense. The tail's are numbered on from the head's."""
    width = points.head.shape[1]
    head = points.head[np.ix_(rows, features[features < width])].astype(np.float64)
    if head.shape[1] == len(features):
        return head
    starts, columns, values = points.tail
    tail = sp.csr_array((values, columns, starts), (len(points.head), points.tail_width))
    return np.hstack([head, tail[rows][:, features[features >= width] - width].toarray()])


def _within_reach(formula: Formula, lows: Array, highs: Array) -> Array:
    """For each pair of boxes, whether the kernel may be nonzero between them."""
    distances = np.zeros((len(lows), len(lows)))
    with np.errstate(over="ignore", invalid="ignore"):
        for low, high in zip(lows.T, highs.T, strict=True):
            gaps = np.maximum(low - high[:, None], 0)
            distances += gaps * gaps if formula.kind == RBF else gaps
        return ~(formula.gamma * (distances + distances.T) > _REACH)


def _as_bits(members: Array) -> Array:
    return np.packbits(np.pad(members, ((0, 0), (0, -members.shape[1] % 64))), axis=1).view(np.uint64)
