"""Maps between the rows of X and the distinct rows that the solver works on.

Rows with the same features and label become one variable, with the sum of their weights. The back end may also ask
for the distinct rows to be in k-d order.
"""

import numpy as np

from fastsvm._backends.dataset import Dataset
from fastsvm._native.arrays import Array, Index, Vector, arange
from fastsvm._native.segments import Segments
from fastsvm._tiles.duplicates import row_keys, without_copies


def copy_keys(dataset: Dataset, labels: Vector, rows: Index) -> Array:
    """A key for each of `rows` that its copies share, wherever the data lives and whatever it holds."""
    return dataset.row_keys(rows) + row_keys(labels[rows, None]) * np.uint64(0x2545F4914F6CDD1D)


class DistinctRows:
    """`rows` has one row of X for each distinct row. `index_of` maps back, with -1 for a row that is not in use."""

    def __init__(self, rows: Index, first_copies: Index | None, count: int, order: Index | None) -> None:
        """X has `count` rows, of which `rows` are in use.

        `first_copies` comes from `open_backend`, and `order` is the back end's `row_order`.
        """
        self.rows = order if order is not None else rows if first_copies is None else without_copies(rows, first_copies)
        self.has_repeats = len(self.rows) < len(rows)
        self.index_of = np.full(count, -1, np.int64)
        self.index_of[self.rows] = arange(len(self.rows))
        if self.has_repeats:
            self.index_of[rows] = self.index_of[rows[first_copies]]
            self._copies = rows[np.argsort(self.index_of[rows], kind="stable")]
            self._copies_of = Segments(np.bincount(self.index_of[rows]))

    def totals(self, values: Vector) -> Vector:
        """`merge`, for a value of every row of X."""
        return self.merge(arange(len(values)), values) if self.has_repeats else values[self.rows]

    def merge(self, rows: Index, values: Vector) -> Vector:
        """For each distinct row, the sum of the `values` that belong to its copies among these `rows` of X."""
        return np.bincount(self.index_of[rows] + 1, values, len(self.rows) + 1)[1:].astype(float, copy=False)

    def share_out(self, distinct: Index, coef: Vector, bounds: Vector, weights: Vector) -> tuple[Index, Index, Vector]:
        """Turn coefficients of some distinct rows into rows of X and their coefficients, each with its place in `coef`.

        Each goes to as few copies of its row as |coef| <= bounds * weights allows.
        """
        copies, entries = self._copies_of.take(distinct)
        owner, rows = copies.owners, self._copies[entries]
        own = weights[rows]
        size = np.abs(coef)
        total = np.bincount(owner, own)
        # Work in fractions of each row's total weight, so that a heavy row cannot swamp the running sum.
        fraction = own / total[owner]
        before = fraction.cumsum() - fraction
        before -= before[copies.edges[:-1]][owner]
        if np.isinf(float(bounds.max()) * float(total.max())):
            shares = np.where((before < 1e-9) & (own > 0), size[owner], 0.0)
            shares *= (size / np.bincount(owner, shares))[owner]
        else:
            filled = size / (bounds * total)
            left = np.where(filled > 1 - 1e-14, np.inf, filled)[owner] - before
            shares = bounds[owner] * np.where(left >= fraction, own, np.maximum(left, 0) * total[owner])
        return owner[shares > 0], rows[shares > 0], (shares * np.sign(coef)[owner])[shares > 0]
