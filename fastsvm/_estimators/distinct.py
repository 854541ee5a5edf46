"""Moves weights and coefficients between the caller's rows and the distinct rows that are solved for."""

import numpy as np

from fastsvm._engines.duplicates import without_copies
from fastsvm._native.arrays import Index, Vector


class DistinctRows:
    def __init__(self, rows: Index, firsts: Index, count: int, order: Index | None) -> None:
        """`firsts` gives, for each of `rows`, the position of its first copy. The caller has `count` rows.

        `order` lists the first copies in the order wanted, or is None for the caller's.
        """
        self.rows = without_copies(rows, firsts) if order is None else order
        self._repeated = len(self.rows) < len(rows)
        self.place_of = np.full(count, -1)
        self.place_of[self.rows] = np.arange(len(self.rows))
        self.place_of[rows] = self.place_of[rows[firsts]]
        self._copies = rows[np.argsort(self.place_of[rows], kind="stable")] if self._repeated else rows
        self._counts = np.bincount(self.place_of[rows])
        self._starts = self._counts.cumsum() - self._counts

    def merge(self, rows: Index, values: Vector) -> Vector:
        """Sum the values of some of the caller's rows over each distinct row."""
        return np.bincount(self.place_of[rows] + 1, values, len(self.rows) + 1)[1:].astype(float, copy=False)

    def share_out(self, places: Index, coef: Vector, bound: float, weights: Vector) -> tuple[Index, Vector]:
        """Give each nonzero coefficient to as few copies of its row as |coef| <= bound * weight allows."""
        if not self._repeated or not len(places):
            return self.rows[places], coef
        counts = self._counts[places]
        owner, starts = np.repeat(np.arange(len(places)), counts), counts.cumsum() - counts
        rows = self._copies[self._starts[places][owner] + np.arange(len(owner)) - starts[owner]]
        own, size = weights[rows], np.abs(coef)
        total = np.bincount(owner, own)
        # As fractions of each row's total, so that a heavy row cannot swamp the running sum.
        fraction = own / total[owner]
        before = fraction.cumsum() - fraction
        before -= before[starts][owner]
        if np.isinf(bound):
            shares = np.where((before < 1e-9) & (own > 0), size[owner], 0.0)
            shares *= (size / np.bincount(owner, shares))[owner]
        else:
            filled = size / (bound * total)
            left = np.where(filled > 1 - 1e-14, np.inf, filled)[owner] - before
            shares = bound * np.where(left >= fraction, own, np.maximum(left, 0) * total[owner])
        return rows[shares > 0], (shares * np.sign(coef)[owner])[shares > 0]
