"""Arrays that hold many problems end to end, so that NumPy can work on all of them at once."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from fastsvm._native.arrays import Array, Index, Vector, arange


class Segments:
    """Problem p has the `sizes[p]` entries from edges[p] to edges[p + 1]."""

    def __init__(self, sizes: Any) -> None:
        self.sizes: Index = np.asarray(sizes, np.int64)
        self.count = len(self.sizes)
        self.edges = np.zeros(self.count + 1, np.int64)
        np.add.accumulate(self.sizes, out=self.edges[1:])
        self._starts = self.edges[:-1]

    @cached_property
    def owners(self) -> Index:
        """The problem of each entry."""
        return arange(self.count).repeat(self.sizes)

    def spread(self, values: Any) -> Any:
        """A value for each problem as one for each entry. A single value is left to broadcast."""
        return values.repeat(self.sizes) if self.count > 1 and isinstance(values, np.ndarray) else values

    def sums(self, values: Array) -> Vector:
        """As with `maxima`, no problem may be empty."""
        return np.add.reduceat(values, self._starts)

    def totals(self, values: Vector) -> Vector:
        """`sums`, for problems that may be empty."""
        return np.bincount(self.owners, values, self.count).astype(np.float64, copy=False)

    def maxima(self, values: Array) -> Vector:
        return np.maximum.reduceat(values, self._starts)

    def sums_before(self, values: Vector) -> Vector:
        """For each entry, the sum of the earlier ones of its problem. No other problem can affect its rounding."""
        is_entry = arange(self.sizes.max()) < self.sizes[:, None]
        table = np.zeros((self.count, is_entry.shape[1] + 1))
        table[:, 1:][is_entry] = values
        return table.cumsum(axis=1)[:, :-1][is_entry]

    def split(self, values: Array) -> list[Array]:
        return [values[first:last] for first, last in pairwise(self.edges.tolist())]

    def each(self, function: Callable[..., Any], *arrays: Array) -> Array:
        """For what NumPy cannot do for all the problems at once."""
        return np.array(list(map(function, *map(self.split, arrays))))

    def take(self, numbers: Index) -> tuple["Segments", Index]:
        """Some of the problems, which may be repeated, and where their entries are."""
        taken = Segments(self.sizes[numbers])
        return taken, arange(taken.edges[-1]) + (self._starts[numbers] - taken._starts).repeat(taken.sizes)

    def keep(self, entries: Index) -> "Segments":
        """The same problems with only these entries, which are in increasing order."""
        ends = entries.searchsorted(self.edges)
        return Segments(ends[1:] - ends[:-1])
