"""Draws samples of the training rows in which no class is missing, and on which a fit has the same balance."""

from collections.abc import Callable

import numpy as np

from fastsvm._native.arrays import Array, Index, Vector, chunks
from fastsvm._training.problems import ClassProblem
from fastsvm._training.reduction import Reduction

_RARE_SHARE = 1 / 8  # of a sample, at most, goes to rows that are added for the rare classes
_LEAST_OF_CLASS = 16  # so many are expected of any class that has them, and so a sample all but never lacks it
_MOST_HELD_COPIES = 16


class Sampler:
    """Each row has a random key from 0 to 1, and a sample is the rows whose keys lie in some range."""

    def __init__(self, reduction: Reduction, seed: int) -> None:
        self._reduction = reduction
        self._has_classes = isinstance(reduction.problems[0], ClassProblem)
        self._keys = np.random.default_rng(seed).random(len(reduction.weights), np.float32)
        self._keys[reduction.weights == 0] = np.nan
        self._count()

    def draw(self, size: int, number: int = 0) -> tuple[Index, Reduction]:
        """About `size` rows, and their problems. Samples of one `number` nest, and those of one `size` are disjoint.

        A rare class has more than its share of the rows, and they have as much less weight.
        """
        rate = min(1.0, size / self.n_rows)
        least = max(_LEAST_OF_CLASS, _RARE_SHARE * size / np.count_nonzero(self._sizes))
        rates = np.clip(least / np.maximum(self._sizes, 1), rate, 1.0)
        rows = self._rows_within(number * rates % 1, rates)
        return rows, self._reduction.take(rows, rate / rates[self._classes(rows)])

    def hold_out(self, size: int, keys_of: Callable[[Index], Array]) -> Index:
        """About `size` rows that no later sample will have. A very small class gives up none.

        A row takes its copies with it, unless they are so many that the fit cannot spare them. Copies share their
        `keys_of`, which are computed a piece at a time, as sorting them all would take as much memory as a narrow X.
        """
        rate = size / self.n_rows
        rates = np.where(self._sizes * rate >= 2, rate, 0.0)
        rows = self._rows_within(1 - rates, rates)
        if len(rows):
            keys = keys_of(rows)
            used = (some.start + np.flatnonzero(self._keys[some] >= 0) for some in chunks(len(self._keys), 4))
            copies = np.concatenate([some[np.isin(keys_of(some), keys)] for some in used if len(some)])
            _, firsts, groups, counts = np.unique(keys_of(copies), True, True, True)
            is_drawn, is_common = np.isin(copies, rows), counts > max(_MOST_HELD_COPIES, size / 100)
            rows = copies[np.where(is_common[groups], is_drawn, is_drawn[firsts[groups]])]  # the first copy decides
        self._keys[rows] = np.nan
        self._count()
        return rows

    def _count(self) -> None:
        n_classes = int(self._reduction.labels.max()) + 1 if self._has_classes else 1
        pieces = chunks(len(self._keys), 1)
        self._sizes = np.sum([np.bincount(self._classes(some), self._keys[some] >= 0, n_classes) for some in pieces], 0)
        self.n_rows = int(self._sizes.sum())

    def _classes(self, rows: Index | slice) -> Index:
        labels = self._reduction.labels[rows]
        return labels.astype(np.int64) if self._has_classes else np.zeros(len(labels), np.int64)

    def _rows_within(self, starts: Vector, lengths: Vector) -> Index:
        """The rows whose keys are in their own class's range, which may wrap round from 1 to 0."""
        found = []
        for some in chunks(len(self._keys), 4):
            classes = self._classes(some) if np.ptp(lengths) else 0
            past = self._keys[some].astype(np.float64) - starts[classes]
            found.append(some.start + np.flatnonzero(past + (past < 0) < lengths[classes]))
        return np.concatenate(found)
