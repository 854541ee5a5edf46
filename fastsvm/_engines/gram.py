"""The seam between the solver and the data: square blocks of the kernel matrix, and products with it."""

from abc import ABC, abstractmethod

import numpy as np

from fastsvm._engines import stored
from fastsvm._engines.budget import Budget
from fastsvm._engines.formula import LINEAR
from fastsvm._engines.spread import Spread
from fastsvm._engines.tiles import padded
from fastsvm._native.arrays import Array, Index, Vector, aligned_empty
from fastsvm._native.threads import Team

_COSTLY_NS = 3.0
ROUND_NS = 200e3  # of Python, in one round of the solver
LARGEST_STORED = 2048


class Engine(ABC):
    """Kernel values between the rows of one training set. `precise` asks for float64 rather than float32."""

    fits_float32 = False
    through_w = False  # whether products are formed through a weight vector, in float64 whatever is asked
    concurrent = True  # whether several problems may be solved at once
    call_ns = 0.0  # what a request costs before any work is done
    working_set: int | None = None  # a size for engines whose requests are best few and large
    order: Index | None = None  # of the distinct rows, if products are quicker with the rows in this order

    def __init__(self, team: Team, budget: Budget) -> None:
        self.team, self.budget = team, budget

    @abstractmethod
    def block(self, rows: Index, precise: bool) -> Array:
        """K[rows, rows] in host memory, each row padded with finite values to `tiles.padded` length."""

    @abstractmethod
    def product(self, targets: Index, columns: Index, weights: Vector, precise: bool) -> Vector:
        """K[targets, columns] @ weights."""

    @abstractmethod
    def lengths(self, rows: Index) -> Vector:
        """Numbers such that |K[i, j]| <= lengths[i] * lengths[j]."""

    @abstractmethod
    def noise(self, rows: Index, precise: bool) -> Vector:
        """Numbers such that K[i, j] is in error by less than about noise[i] * noise[j]."""

    @abstractmethod
    def value_ns(self, precise: bool) -> float:
        """The modelled cost of one value of a block."""

    def density(self, precise: bool) -> float:
        """The share of a product's values that must be computed, the rest being known to vanish."""
        return 1.0

    def is_costly(self, precise: bool) -> bool:
        """Whether the values of a product are worth storing at first sight."""
        return not self.through_w and self.value_ns(precise) * self.density(precise) >= _COSTLY_NS

    def product_ns(self, targets: int, columns: int, precise: bool) -> float:
        return self.call_ns + targets * columns * self.density(precise) * self.value_ns(precise)

    def worth_storing(self, precise: bool) -> int:
        """How many rows are better held as a whole matrix than asked for product by product."""
        most = LARGEST_STORED
        while most > 256 and most**2 * self.value_ns(precise) > 16 * (
            self.product_ns(most, most // 2, precise) + ROUND_NS
        ):
            most = most * 3 // 4
        return most

    def gram(self, rows: Index, precise: bool) -> "Gram":
        return Gram(self, rows, precise)

    def locality(self, rows: Index) -> Index | None:
        """Each row's place in an order that keeps neighbours together, if there is a useful one."""
        return None

    def omitted(self, rows: Index, weights: Vector) -> float:
        """The constant that centring has left out of every K @ weights, for the intercept to absorb."""
        return 0.0


class FormulaEngine(Engine):
    """An engine for a built-in kernel, whose sizes and errors follow from the spread of the rows."""

    def __init__(self, spread: Spread, team: Team, budget: Budget) -> None:
        super().__init__(team, budget)
        spread.refuse_overflow()
        self.spread, self.fits_float32, self.through_w = spread, spread.fits_float32, spread.formula.kind == LINEAR
        self._noises: dict[bool, Vector] = {}

    def lengths(self, rows: Index) -> Vector:
        return self.spread.lengths[rows]

    def noise(self, rows: Index, precise: bool) -> Vector:
        if precise not in self._noises:
            self._noises[precise] = self._noise(precise)
        return self._noises[precise][rows]

    def _noise(self, precise: bool) -> Vector:
        if self.through_w:
            return np.sqrt(np.finfo(np.float64).eps) * self.spread.lengths
        return self.spread.noise(precise)


class Gram:
    """The kernel matrix of some of an engine's rows. Arguments are positions among those rows.

    This one only forwards. Subclasses keep what makes repeated requests cheaper.
    """

    def __init__(self, engine: Engine, rows: Index, precise: bool) -> None:
        self.engine, self.rows, self.precise = engine, rows, precise

    def block(self, at: Index) -> Array:
        return self.engine.block(self.rows[at], self.precise)

    def product(self, at: Index, weights: Vector, needed: Index | None = None) -> Vector:
        """K[needed, at] @ weights; by default all rows are needed."""
        targets = self.rows if needed is None else self.rows[needed]
        return self.engine.product(targets, self.rows[at], weights, self.precise)

    def subset(self, at: Index) -> "Gram":
        return self.engine.gram(self.rows[at], self.precise)

    def round_ns(self, chosen: int, moved: int) -> float:
        """The modelled cost of a block and of the product that follows it."""
        block_ns = self.engine.call_ns + chosen**2 * self.engine.value_ns(self.precise)
        return block_ns + self.engine.product_ns(len(self.rows), moved, self.precise)


class StoredGram(Gram):
    """A kernel matrix small enough to hold whole."""

    def __init__(self, source: Gram, at: Index) -> None:
        super().__init__(source.engine, source.rows[at], source.precise)
        self._matrix = source.block(at)

    def block(self, at: Index) -> Array:
        if len(at) == len(self.rows) and (np.diff(at) == 1).all():
            return self._matrix
        block = aligned_empty((len(at), padded(len(at))), self._matrix.dtype)
        stored.gather(self._matrix, at, at, block, np.arange(len(at)), self.engine.team)
        return block

    def product(self, at: Index, weights: Vector, needed: Index | None = None) -> Vector:
        if self.engine.through_w:
            return super().product(at, weights, needed)
        totals = np.zeros(self._matrix.shape[1])
        stored.add_rows(self._matrix, at, weights, totals, self.engine.team)
        return totals[: len(self.rows)] if needed is None else totals[needed]

    def subset(self, at: Index) -> Gram:
        return StoredGram(self, at)

    def round_ns(self, chosen: int, moved: int) -> float:
        return (chosen**2 + len(self.rows) * moved) * stored.READ_NS
