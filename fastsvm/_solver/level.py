"""A set of variables that the solver works on while all others are held still."""

from functools import cached_property

import numpy as np

from fastsvm._engines.gram import Gram, StoredGram
from fastsvm._engines.tiles import BATCH
from fastsvm._native.arrays import Array, Index, Vector, scattered
from fastsvm._solver.problem import Variables

_COHERENT = 4  # times the squared size that sums of a batch would have with random signs


class Level:
    def __init__(self, variables: Variables, noise: Vector, gram: Gram, spots: Index) -> None:
        self.variables, self.noise, self.gram, self.spots = variables, noise, gram, spots
        self.size = len(spots)
        self._one_to_one = self.size == len(gram.rows) and bool((spots[1:] > spots[:-1]).all())
        self.ranks, self.sides = np.empty(self.size, np.int16), np.empty(self.size, np.int8)
        self.recent = spots[:0]  # the variables that were new to the last working set

    def narrowed(self, keep: Index, stored_rows: int) -> "Level":
        """A level of only `keep`, which holds its whole kernel matrix if that has at most `stored_rows` rows."""
        spots = self.spots[keep]
        first = np.ones(len(spots), bool)
        first[1:] = spots[1:] > spots[:-1]
        rows = spots[first]
        gram = StoredGram(self.gram, rows) if len(rows) <= stored_rows else self.gram.subset(rows)
        return Level(self.variables.take(keep), self.noise[keep], gram, first.cumsum() - 1)

    @cached_property
    def by_locality(self) -> Index | None:
        """The variables with neighbours together, if the engine knows such an order."""
        places = self.gram.engine.locality(self.gram.rows[self.spots])
        return None if places is None else np.argsort(places, kind="stable")

    def block(self, chosen: Index) -> Array:
        return self.gram.block(self.spots[chosen])

    def precise_block(self, chosen: Index) -> Array:
        if self.gram.precise:
            return self.block(chosen)
        return self.gram.engine.block(self.gram.rows[self.spots[chosen]], precise=True)

    def refresh_ns(self, kept: int, moved: int) -> float:
        """The modelled cost of updating all but `kept` variables for `moved` changes."""
        if isinstance(self.gram, StoredGram):
            return self.gram.round_ns(0, moved)
        return self.gram.engine.product_ns(self.size - kept, moved, self.gram.precise)

    def product(self, columns: Index, weights: Vector, needed: Index | None = None) -> Vector:
        """The Gram matrix's product. Rows sorted by class are mixed first, or its partial sums would round badly."""
        if len(columns) > BATCH and self.gram.engine.order is None:  # a narrow kernel's order saves most of the work
            batch_sums = np.add.reduceat(weights, np.arange(0, len(weights), BATCH))
            if (batch_sums**2).sum() > _COHERENT * (weights**2).sum():
                order = scattered(len(columns))
                columns, weights = columns[order], weights[order]
        return self.gram.product(columns, weights, needed)

    def propagate(self, moved: Index, change: Vector, needed: Index | None = None) -> None:
        """Update the gains of the `needed` variables, or of all, for a change in the `moved` ones."""
        columns, gain = self.spots[moved], self.variables.gain
        if needed is None:
            product = self.product(columns, change)
            gain -= product if self._one_to_one else product[self.spots]
        elif self._one_to_one:
            gain[needed] -= self.product(columns, change, needed)
        else:
            rows, repeats = np.unique(self.spots[needed], return_inverse=True)
            gain[needed] -= self.product(columns, change, rows)[repeats]
