"""The seam between the solver and the data.

The solver never sees X. It has a `Gram`, which it asks for square blocks, for products and for subsets of itself,
and whose `Traits` say how accurate and how costly the answers are. Behind every `Gram` is a `Backend`, which computes
the kernel values of one training set and is shared by all of its classes, folds and values of C. Screening asks for a
little more, which is a `ScreenedGram`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from fastsvm._costs import GramCosts, Storage
from fastsvm._gram import row_loops
from fastsvm._gram.budget import MemoryBudget
from fastsvm._native.arrays import FLOAT32, FLOAT64, Array, Dtype, Index, Vector, aligned_empty, arange, padded
from fastsvm._native.segments import Segments
from fastsvm._native.threads import ThreadPool


class Filling(Enum):
    """When a cache takes its kernel rows, in the words that `verbose` prints."""

    AT_ONCE = "all cached at once if memory allows"  # which by symmetry is half of the work
    ON_FIRST_USE = "cached within cache_size"
    ON_REUSE = "cached if they are needed again and again"  # once that has been often enough to repay storing them


@dataclass(frozen=True)
class Traits:
    """All that the solver knows about a Gram matrix besides its values."""

    error_factors: Vector  # for each training row; K[i, j] errs by less than about factors[i] * factors[j]
    sums_in_float32: bool  # whether products are summed in float32
    costs: GramCosts
    float64_value_ns: float  # the cost of one value for Newton's method, which always works in float64
    costly_in_float32: bool
    memory_bytes: int  # what `cache_size` allows
    borrow: Callable[[int], object]  # see `MemoryBudget.borrow`
    kd_order: Callable[[Index], Index] | None  # a permutation of some of the matrix's rows that keeps neighbours close
    skips_tiles: bool  # whether products are much quicker if their columns stay in the order of the matrix


class Request(NamedTuple):
    """K[rows, columns] @ weights, where None stands for all the rows. No column may be repeated."""

    gram: "Gram"
    columns: Index
    weights: Vector
    rows: Index | None = None


Result = TypeVar("Result")
Solving: TypeAlias = Generator[Request, Vector, Result]  # a solver yields each large product, and is sent its value


def alone(solver: Solving[Result]) -> Result:
    """Run a solver to its end, and compute its products on the spot."""
    try:
        request = next(solver)
        while True:
            product = request.gram.product(*request[1:])
            del request  # the solver may be about to let go of that matrix and its cache
            request = solver.send(product)
    except StopIteration as end:
        return cast(Result, end.value)


class Gram:
    """The kernel matrix K of the training rows `indices`, in one dtype.

    Every method takes positions in this matrix, and not training rows. This class keeps no values: it passes each
    request to the back end. `StoredGram` and `CachedGram` return the same values sooner.
    """

    _storage = Storage.NOTHING
    _reads_whole_rows = False
    unbudgeted_bytes = 0  # of any values that it holds, and that the memory budget does not count
    matrix: Array | None = None  # all of K, if it is in memory although it is too large for a working set

    def __init__(self, backend: "Backend", indices: Index, dtype: Dtype) -> None:
        self._backend = backend
        self.indices = indices
        self.dtype = dtype
        self.traits = backend.traits(dtype, self._storage, self._reads_whole_rows)

    def block(self, rows: Index) -> Array:
        """K[rows, rows] in host memory. Each row of the result is `padded` with finite values."""
        return self._backend.block(self.indices[rows], self.dtype)

    def product(self, columns: Index, weights: Vector, rows: Index | None = None) -> Vector:
        """K[rows, columns] @ weights as float64, by default for all the rows."""
        wanted = self.indices if rows is None else self.indices[rows]
        return self._backend.product(wanted, self.indices[columns], weights, self.dtype)

    def products(self, columns: Index, weights: Array, rows: Index) -> Array:
        """`product` for each row of `weights`, from one sweep over the kernel values."""
        return self._backend.products(self.indices[rows], self.indices[columns], weights, self.dtype)

    def subset(self, rows: Index) -> "Gram":
        """K[rows, rows] as a Gram matrix of its own, which is held as one block if it is small enough."""
        if self._storage is Storage.BLOCK or len(rows) <= self.traits.costs.largest_stored:
            return StoredGram(self, rows)
        return self._large_subset(rows)

    def in_float64(self, cached: bool = False) -> "Gram":
        """The same matrix in float64. It keeps no values, unless it is `cached` in the back end's usual way."""
        return self._backend.usual_gram(self.indices, FLOAT64) if cached else Gram(self._backend, self.indices, FLOAT64)

    def _large_subset(self, rows: Index) -> "Gram":
        return self._backend.usual_gram(self.indices[rows], self.dtype)


class ScreenedGram(Gram, ABC):
    """What screening asks for besides the members of `Gram`. It is float32, and keeps no values."""

    @property
    @abstractmethod
    def coarse(self) -> "ScreenedGram":
        """The same matrix from values that are less accurate but much quicker, or this one if there are none."""

    def product_errors(self, rows: Index, weights: Vector, squared_norm: float) -> Vector:
        """Bounds on the errors of K[rows, rows] @ weights. `squared_norm` is weights'K weights."""
        return self._backend.product_errors(self.indices[rows], weights, squared_norm)

    @abstractmethod
    def held(self, rows: Index) -> AbstractContextManager["HeldGram"]:
        """K[rows, rows] with all of its values in `matrix` or, if memory is short, with a cache."""


class HeldGram(Gram, ABC):
    @abstractmethod
    def exchange(self, places: Index, indices: Index) -> None:
        """Put other training rows at some places."""


class StoredGram(Gram):
    """A Gram matrix that is computed once and held as one block."""

    _storage = Storage.BLOCK

    def __init__(self, source: Gram, rows: Index) -> None:
        super().__init__(source._backend, source.indices[rows], source.dtype)
        self._values = source.block(rows)
        self.unbudgeted_bytes = self._values.nbytes

    def block(self, rows: Index) -> Array:
        if len(rows) == len(self.indices) and (np.diff(rows) == 1).all():
            return self._values
        block = aligned_empty((len(rows), padded(len(rows))), self._values.dtype)
        row_loops.gather(self._values, rows, rows, block, arange(len(rows)), self._backend.pool)
        return block

    def product(self, columns: Index, weights: Vector, rows: Index | None = None) -> Vector:
        if not self.traits.costs.forms_rows:  # a product through w is more accurate than a sum of stored values
            return super().product(columns, weights, rows)
        totals = np.zeros(self._values.shape[1])
        row_loops.add_rows(self._values, columns, weights, totals, self._backend.pool)
        return totals[: len(self.indices)] if rows is None else totals[rows]


class Backend(ABC):
    """Computes kernel values between the rows of one training set. Its methods take the numbers of those rows."""

    sqrt_diagonal: Vector  # a number for each row such that |K[i, j]| <= sqrt_diagonal[i] * sqrt_diagonal[j]
    fits_float32 = False  # whether a fit may start in float32
    can_hold_whole = False  # whether its caches can be filled at once
    thread_safe = True  # whether several binary problems may use it at once
    row_order: Index | None = None  # the distinct rows in k-d order, if that lets products skip tiles
    kd_order: Callable[[Index], Index] | None = None  # see `Traits`

    def __init__(self, pool: ThreadPool, budget: MemoryBudget) -> None:
        self.pool, self.budget = pool, budget
        self._traits: dict[tuple[Dtype, Storage, bool], Traits] = {}

    @abstractmethod
    def block(self, rows: Index, dtype: Dtype) -> Array:
        """K[rows, rows], as `Gram.block` returns it."""

    def small_block(self, rows: Index) -> Array:
        """`block` in float64, for rows that will not be asked for again."""
        return self.block(rows, FLOAT64)

    @abstractmethod
    def product(self, rows: Index, columns: Index, weights: Vector, dtype: Dtype) -> Vector:
        """K[rows, columns] @ weights, from kernel values of this dtype."""

    def products(self, rows: Index, columns: Index, weights: Array, dtype: Dtype) -> Array:
        """`product` for each row of `weights`. A back end that offers lockstep overrides this."""
        return np.array([self.product(rows, columns, own, dtype) for own in weights])

    @abstractmethod
    def costs(self, dtype: Dtype) -> GramCosts:
        """What blocks and products of this dtype cost."""

    @abstractmethod
    def error_factors(self, dtype: Dtype) -> Vector:
        """See `Traits`."""

    def product_errors(self, rows: Index, weights: Vector, squared_norm: float) -> Vector:
        """See `ScreenedGram.product_errors`."""
        factors = self.traits(FLOAT32).error_factors[rows]
        return factors * math.sqrt(((weights * factors) ** 2).sum())

    def usual_filling(self, dtype: Dtype) -> Filling | None:
        """What suits one problem by itself, or None if this back end has no cache."""
        return None

    def gram(self, indices: Index, dtype: Dtype, filling: Filling | None) -> Gram:
        """The Gram matrix of rows that are too many for one block. It has a cache if it is given a `filling`."""
        return Gram(self, indices, dtype)

    def usual_gram(self, indices: Index, dtype: Dtype) -> Gram:
        """For the matrices that a solver derives from the one that it was given."""
        return self.gram(indices, dtype, self.usual_filling(dtype))

    def cache_room(self, dtype: Dtype) -> float:
        """How many values are worth caching for many problems. It is infinite if `products` saves nothing."""
        return math.inf

    def centring_offset(self, rows: Index, weights: Vector) -> float:
        """What centring X has taken off every score K[:, rows] @ weights, which the intercept must make up for."""
        return 0.0

    def centring_offsets(self, segments: Segments, rows: Index, weights: Vector) -> Vector | float:
        """The `centring_offset` of each problem. Only the CPU is asked for more than one at a time."""
        return self.centring_offset(rows, weights)

    def traits(self, dtype: Dtype, storage: Storage = Storage.NOTHING, reads_whole_rows: bool = False) -> Traits:
        if (key := (dtype, storage, reads_whole_rows)) not in self._traits:
            costs = replace(self.costs(dtype), storage=storage, reads_whole_rows=reads_whole_rows)
            self._traits[key] = Traits(
                error_factors=self.error_factors(dtype),
                sums_in_float32=dtype == FLOAT32 and costs.forms_rows,
                costs=costs,
                float64_value_ns=self.costs(FLOAT64).value_ns,
                costly_in_float32=self.costs(FLOAT32).is_costly,
                memory_bytes=self.budget.size,
                borrow=partial(self.budget.borrow, pool=self.pool),
                kd_order=self.kd_order,
                skips_tiles=self.row_order is not None,
            )
        return self._traits[key]
