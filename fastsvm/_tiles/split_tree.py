"""Cuts the feature space into cells with about equal numbers of rows, by a tree of hyperplanes.

The tree needs no pointers. A node that holds the cells a to b - 1 splits them at m = (a + b) // 2, and its hyperplane
is entry m - 1.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils.extmath import randomized_svd

from fastsvm._native.arrays import Array, Data, Index, Vector, arange, chunks, read_only, spaced, take_columns
from fastsvm._native.jit import compiled, inlined
from fastsvm._tiles.points import distinct_columns

_MOST_COLUMNS = 2048
_MOST_DIMENSIONS = 32
_DIRECTION_ROWS = 1024  # of a node, from which its principal direction is found
_LEAST_GAP = 1e-9  # of a node's spread; closer positions may be equal but for rounding
_ACROSS_GAP = 0.4817  # not a half, where the rows of a regular grid could lie


class Nearby(NamedTuple):
    """Pairs of a row and a cell, in order of the rows. A row's distance from its own cell is 0."""

    rows: Index
    cells: Index
    distances: Vector


class SplitTree(NamedTuple):
    """A row's position is row[columns] @ basis. It goes right where position @ normal > threshold."""

    columns: Index
    basis: Array  # (columns, dimensions), orthonormal
    normals: Array  # (cells - 1, dimensions), of unit length
    thresholds: Vector

    @classmethod
    def of_one_cell(cls) -> Self:
        return cls(arange(0), np.zeros((0, 0)), np.zeros((0, 0)), np.zeros(0))

    @classmethod
    def spanning(cls, X: Data) -> Self:
        """A tree of one cell, whose positions keep the directions in which the sample X varies most."""
        if len(columns := _widest_columns(X)) <= _MOST_DIMENSIONS:
            basis = np.eye(len(columns))
        else:
            rows = take_columns(X, columns)
            basis = randomized_svd(rows - rows.mean(axis=0), _MOST_DIMENSIONS, n_iter=2, random_state=0)[2].T
        return cls(columns, np.ascontiguousarray(basis), np.zeros((0, basis.shape[1])), np.zeros(0))

    @property
    def n_cells(self) -> int:
        return len(self.thresholds) + 1

    def positions(self, X: Data) -> Array:
        positions = np.empty((X.shape[0], self.basis.shape[1]))
        for some in chunks(X.shape[0], len(self.columns)):
            positions[some] = take_columns(X[some], self.columns) @ self.basis
        return positions

    def split(self, positions: Array, n_cells: int) -> Self:
        """The tree that shares a sample out among `n_cells`. Each node is cut across its principal direction."""
        normals, thresholds = np.zeros((n_cells - 1, positions.shape[1])), np.zeros(n_cells - 1)
        nodes = [(0, n_cells, positions)]
        while nodes:
            first, end, own = nodes.pop()
            if end - first > 1 and len(own) > 1 and own.shape[1]:
                middle = (first + end) // 2
                normal = normals[middle - 1] = _principal_direction(own[spaced(len(own), _DIRECTION_ROWS)])
                thresholds[middle - 1] = _cut(along := own @ normal, (middle - first) / (end - first))
                is_right = along > thresholds[middle - 1]
                nodes += [(first, middle, own[~is_right]), (middle, end, own[is_right])]
        return self._replace(normals=normals, thresholds=thresholds)

    def cells_of(self, X: Data) -> Index:
        return self.nearby(self.positions(X), np.zeros(self.n_cells)).cells

    def nearby(self, positions: Array, reaches: Vector) -> Nearby:
        """Each row's own cell, and the cell beyond each hyperplane on its path that is within that cell's reach."""
        most = len(positions) * (1 + (self.n_cells - 1).bit_length() * bool(reaches.any()))
        found = Nearby(np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most))
        normals, thresholds = (read_only(np.ascontiguousarray(part)) for part in (self.normals, self.thresholds))
        count = _route(positions, normals, thresholds, read_only(reaches), found)
        return Nearby(found.rows[:count], found.cells[:count], found.distances[:count])

    def reaches(self, positions: Array) -> Vector:
        """For each cell, the distance within which a sample has as many rows outside it as it has inside."""
        _, cells, distances = self.nearby(positions, np.full(self.n_cells, np.inf))
        counts, n_inside = (np.bincount(some, minlength=self.n_cells) for some in (cells, cells[distances == 0]))
        ordered = np.append(distances[np.lexsort((distances, cells))], 0.0)
        return ordered[np.where(counts, counts.cumsum() - counts + np.minimum(2 * n_inside, counts - 1), -1)]


def _widest_columns(X: Data) -> Index:
    """The columns that vary most. Those of a sparse X are found without allocating by its width."""
    if sp.issparse(X):
        columns, column_of = distinct_columns(X)
        means, squares = (np.bincount(column_of, X.data**power, len(columns)) / X.shape[0] for power in (1, 2))
        variances = squares - means**2
    else:
        columns = np.flatnonzero(X.any(axis=0))
        variances = X.var(axis=0)[columns]
    return np.sort(columns[np.argsort(-variances, kind="stable")[:_MOST_COLUMNS]])


def _principal_direction(positions: Array) -> Vector:
    centred = positions - positions.mean(axis=0)
    centred /= np.abs(centred).max() or 1.0
    return np.linalg.eigh(centred.T @ centred)[1][:, -1]


def _cut(along: Vector, share: float) -> float:
    """A threshold that has about `share` of the values below it, and that lies in a gap between them."""
    along = np.sort(along)
    gaps = np.flatnonzero(np.diff(along) > _LEAST_GAP * (along[-1] - along[0]) + 1e-14 * np.abs(along[1:]))
    if not len(gaps):
        return float(along[-1] + abs(along[-1]) + 1)
    gap = gaps[np.abs(gaps + 1 - share * len(along)).argmin()]
    return float(along[gap] + _ACROSS_GAP * (along[gap + 1] - along[gap]))


@compiled()
def _route(positions: Array, normals: Array, thresholds: Vector, reaches: Vector, found: Nearby) -> int:
    count = 0
    longest = 0.0
    for reach in reaches:
        longest = max(longest, reach)
    for row in range(len(positions)):
        first, end = 0, len(reaches)
        while end - first > 1:
            middle = (first + end) // 2
            beyond = _beyond(positions, row, normals, thresholds, middle - 1)
            if abs(beyond) < longest:
                other_first, other_end = (first, middle) if beyond > 0 else (middle, end)
                cell = _descend(positions, row, normals, thresholds, other_first, other_end)
                found.rows[count], found.cells[count], found.distances[count] = row, cell, abs(beyond)
                count += abs(beyond) < reaches[cell]
            first, end = (middle, end) if beyond > 0 else (first, middle)
        found.rows[count], found.cells[count], found.distances[count] = row, first, 0.0
        count += 1
    return count


@inlined
def _descend(positions: Array, row: int, normals: Array, thresholds: Vector, first: int, end: int) -> int:
    while end - first > 1:
        middle = (first + end) // 2
        first, end = (middle, end) if _beyond(positions, row, normals, thresholds, middle - 1) > 0 else (first, middle)
    return first


@inlined
def _beyond(positions: Array, row: int, normals: Array, thresholds: Vector, node: int) -> float:
    total = -thresholds[node]
    for dimension in range(positions.shape[1]):
        total += positions[row, dimension] * normals[node, dimension]
    return total
