"""Every modelled cost, in nanoseconds on one core unless a comment gives another unit.

The solver chooses its working sets, its shrinking and its method by these models and never by a clock, so unless it
reaches `max_time`, a fit takes the same path on every run and with any number of threads. The figures need only be
right to a factor of about two.
Changing one that the solver reads changes the last bits of its results, but not the optimum.

To measure them again:

    tile_value_ns, coarse_value_ns
                                  pytest benchmarks/hot_loops -k kernel_tile
    smo_ns                        pytest benchmarks/hot_loops -k smo_steps
    newton_ns, FLOP_NS            pytest benchmarks/hot_loops -k newton
    TILE_FLOP_NS                  pytest benchmarks/hot_loops -k cholesky
    round_overhead_ns             pytest benchmarks/hot_loops -k selection, for the part that grows with the variables;
                                  ROUND_NS is the time that cProfile shows in `outer_loop` outside compiled code
    READ_NS, COPY_NS, STORE_NS    pytest benchmarks/hot_loops -k stored_rows
    PACK_NS                       pytest benchmarks/hot_loops -k packing
    projection_ns                 pytest benchmarks/hot_loops -k projection
    DASK_CALL_NS                  python -m benchmarks.scaling.cluster, as the extra time for each request
    gpu_costs                     python -m benchmarks.scaling.gpu

The others are thresholds, or guesses about the user's code. Try another value with `python -m benchmarks.tuning`.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

READ_NS = 0.3  # to add one value of a stored row to a sum
COPY_NS = 2.0  # to pick one value out of a longer stored row
STORE_NS = 2.0  # to write one value to a page of memory that has never been touched
MIRROR_NS = 1.5  # to copy one value across the diagonal of a block
PACK_NS = 2.0  # to pack one feature of one row
SPARSE_COST = 2.5  # the cost of a nonzero in the sparse part of a row, in features of the dense part
COSTLY_NS = 3.0  # a kernel value that takes this long is worth caching the first time it is computed
BY_CLASS_NS = 5.0  # with a quicker one, pairs that share their classes' values lose more by copying than they gain
VERY_COSTLY_NS = 30.0  # one that takes this long is worth any memory that `cache_size` allows
FLOP_NS = 0.25  # one multiply-add in Newton's method
TILE_FLOP_NS = 0.04  # one in the tiles of a Cholesky factor
PROXIMAL_ROUND_NS = 5e6  # the Python in one round of the proximal Newton method
SHAPLEY_NS = 1.5  # one feature and support vector, for one row that is explained against one background row
ROUND_NS = 200e3  # the Python in one round of the outer loop
SMALL_PROBLEM_NS = 5e6  # the SMO that a small problem may take before the outer loop is started for it
TRIALS_NS = 8e6  # of work in a batch of small fits, beside which the batch's Python is little
PROXIMAL_WAIT_NS = 1.2e9  # on a problem that takes less than this, that method loses about as often as it wins
PROBLEM_NS = 10e6  # the blocks and the Python of one easy problem of a few thousand rows
DASK_CALL_NS = 20e6  # one request to the workers

SHORTEST_CHUNK_NS = 150e3  # less work than this does not repay waking a thread
FIRST_THREAD_NS = 2e6  # nor does less than this repay counting the cores, and starting and joining a thread
LONGEST_CHUNK_NS = 30e6  # Ctrl-C is noticed only between chunks of work
PARALLEL_PROBLEMS_NS = 4e6  # binary problems with less work than this between them are solved on one thread
DOUBTFUL_PROBLEM_NS = 4e9  # the least further work that is allowed to a problem that looks unsolvable
SLOWEST_PACE = 2e-9  # seconds for each modelled nanosecond; anything slower was a pause, such as compiling
POLISHED_PASS_NS = 20e3  # a linear problem whose passes are this quick is solved far beyond its tolerance

LARGEST_FACTORISED = 3072  # the side of a linear solver's Hessian, of which each problem holds one
PROXIMAL_BYTES = 16  # that the proximal Newton method usually needs, times the square of its number of variables
PROXIMAL_PIECE = 512  # rows, and columns, of the kernel values that it fetches at a time
SMALL_ROWS = 512  # a problem with no more rows is one block in float64, and is first tried by `solve_stored`
LARGEST_STORED = 2048  # rows in a Gram matrix that is held as one block
LARGEST_SHARED_CACHE = 2 << 30  # bytes that the problems of one fit may be expected to fill
TYPICAL_SUPPORT = 500  # a cautious guess at the support vectors of one class against the rest


class Storage(Enum):
    """What a Gram matrix keeps of its values."""

    NOTHING = auto()
    BLOCK = auto()
    CACHE = auto()


@dataclass(frozen=True)
class GramCosts:
    """What requests to one Gram matrix cost."""

    value_ns: float  # to compute one kernel value
    density: float = 1.0  # the share of a product's values that must be computed, as the others are known to be zero
    call_ns: float = 0.0  # paid by each request before any work is done
    working_set: int | None = None  # a fixed size, for a back end whose requests should be few and large
    storage: Storage = Storage.NOTHING
    reads_whole_rows: bool = False  # whether a round reads all of each cached row, however few rows are active
    forms_rows = True  # false if a product goes through the weight vector w and computes no kernel values

    @property
    def is_costly(self) -> bool:
        """Whether kernel rows are worth caching the first time they are computed."""
        return self.forms_rows and self.value_ns * self.density >= COSTLY_NS

    @cached_property
    def largest_stored(self) -> int:
        """The most rows for which computing one block of them all costs less than about 16 rounds without it."""
        size = LARGEST_STORED
        while size > 256 and size**2 * self.value_ns > 16 * (self.product_ns(size, size // 2) + ROUND_NS):
            size = size * 3 // 4
        return size

    def prefers_whole(self, rows: int, problems: int) -> bool:
        """Whether computing the whole matrix once is likely to cost less than letting each problem ask for its own."""
        whole_ns = rows**2 * (min(self.value_ns, (self.value_ns + MIRROR_NS) / 2) + STORE_NS)
        asked_ns = 1.3 * self.product_ns(rows, min(rows, problems * TYPICAL_SUPPORT))
        return problems > 2 and whole_ns < asked_ns + problems * (PROBLEM_NS + rows * TYPICAL_SUPPORT * COPY_NS)

    def product_ns(self, rows: int, columns: int) -> float:
        """A product with this many rows and columns, computed from scratch."""
        return self.call_ns + rows * columns * self.density * self.value_ns

    def round_ns(self, rows: int, working_set: int, changed: int) -> float:
        """The block of a working set, and then the product that updates the gradient of `rows` rows."""
        values = working_set**2 + rows * changed
        if self.storage is Storage.BLOCK:
            return values * READ_NS
        computed_ns = self.call_ns + working_set**2 * self.value_ns + self.product_ns(rows, changed)
        # With a cache of costly rows, about one request in eight is a miss.
        return computed_ns / 8 + values * COPY_NS if self.storage is Storage.CACHE and self.is_costly else computed_ns


class LinearCosts(GramCosts):
    """The linear kernel, whose products go through w."""

    forms_rows = False


@dataclass(frozen=True, kw_only=True)
class CPULinearCosts(LinearCosts):
    row_ns: float  # see projection_ns
    sparse_width: int  # w is cleared for each product

    def product_ns(self, rows: int, columns: int) -> float:
        return (rows + 3 * columns) * self.row_ns + self.sparse_width

    @cached_property
    def largest_stored(self) -> int:
        """With wide rows, the blocks of a few rounds cost as much as one of all the rows, if a product is cheap."""
        return LARGEST_STORED if self.value_ns >= COSTLY_NS else super().largest_stored


class DaskLinearCosts(LinearCosts):
    def product_ns(self, rows: int, columns: int) -> float:
        return super().product_ns(rows, 8)  # projecting a row onto w costs about 8 kernel values


PRECOMPUTED_COSTS = GramCosts(value_ns=2.0)
FUNCTION_COSTS = GramCosts(value_ns=20.0, call_ns=200e3, working_set=512)


def gpu_costs(kind: type[GramCosts], features: int, itemsize: int) -> GramCosts:
    return kind(value_ns=0.005 * (itemsize // 4) + 4e-5 * features, call_ns=200e3)


def tile_value_ns(depth: int, nonzeros: float, quantised: bool, itemsize: int) -> float:
    """One kernel value of rows with `depth` dense elements, each a float or a pair of int16, and some sparse ones."""
    return (0.35 + (0.032 if quantised else 0.024) * depth + 0.04 * nonzeros) * (2.2 if itemsize == 8 else 1)


def coarse_value_ns(row_bytes: int) -> float:
    """One kernel value of coarse rows, whose integers are of 8 or 16 bits."""
    return 0.4 + 0.006 * row_bytes


def general_value_ns(plain_ns: float, passes: float, factors: int, itemsize: int) -> float:
    """A value that needs `passes` dot products' worth of comparisons, where one of RBF would cost `plain_ns`."""
    outer_ns = tile_value_ns(0, 0, False, itemsize)
    return passes * (plain_ns - outer_ns) + (1 + factors / 2) * outer_ns


def skipping_density(nonzero_share: float) -> float:
    """The share of a product's cost that remains when the tiles that hold only zeros are skipped."""
    return min(1.0, 0.05 + 1.3 * nonzero_share)


def projection_ns(dense_width: int, nonzeros: float) -> float:
    """The dot product of one row with w."""
    return 4 + 0.4 * dense_width + nonzeros


def prediction_ns(vectors: int, value_ns: float, coefficients: int, problems: int) -> float:
    """Scoring one row with a kernel expansion. Packing the row costs about as much as 32 kernel values."""
    return (vectors + 32) * value_ns + 0.1 * coefficients + 2 * problems


def weights_are_slower(shape: tuple[int, int], coefficients: int, width: int) -> bool:
    """Whether a linear model with (problems, support vectors) has so many problems that its expansion is quicker."""
    problems, vectors = shape
    expansion_ns = prediction_ns(vectors, tile_value_ns(width, 0, False, 8), coefficients, problems)
    return problems > vectors and problems * projection_ns(width, 0) > expansion_ns


def round_overhead_ns(variables: int) -> float:
    """What a round costs besides kernel values and steps: Python, and ranking the active variables."""
    return ROUND_NS + 6.0 * variables


def smo_ns(steps: int, size: int, itemsize: int) -> float:
    return steps * (60 + 0.4 * size) * (itemsize // 4)


def newton_ns(size: int, free: int, steps: float) -> float:
    """Newton's method on a working set with `free` free variables: one factorisation, and then its steps."""
    return FLOP_NS * (free**3 / 24 + steps * (free + 8) * (size + 3 * free))


def factor_ns(old_size: int, size: int, value_ns: float, call_ns: float) -> float:
    """Extending a Cholesky factor of a kernel matrix. Each piece of it is a quarter of the block that is fetched."""
    values = (size**2 - old_size**2) / 2
    return (size**3 - old_size**3) / 6 * TILE_FLOP_NS + values * (4 * value_ns + call_ns / PROXIMAL_PIECE**2)


@dataclass(frozen=True)
class RowCosts:
    """What the linear solvers pay for one row, which has `values` stored values."""

    values: float
    is_sparse: bool
    request_ns: float = 50e3  # not for a row, but for asking about any number of them

    @classmethod
    def of(cls, X: Any) -> "RowCosts":
        return cls(X.nnz / max(1, X.shape[0]), True) if hasattr(X, "nnz") else cls(X.shape[1], False)

    @property
    def row_ns(self) -> float:
        """Its dot product with w, or adding it to w."""
        return 2 + self.values * (0.8 if self.is_sparse else 0.2)

    @property
    def evaluation_ns(self) -> float:
        """Its score, its loss and its pull."""
        return 2 + 1.5 * self.row_ns

    @property
    def coordinate_ns(self) -> float:
        """One step of dual coordinate descent, which visits the rows in random order."""
        return 25 + 2 * self.row_ns

    def outer_ns(self, columns: int) -> float:
        """Adding it to a Hessian of this many columns."""
        if self.is_sparse:
            return 10 + self.row_ns + 0.4 * min(self.values, columns) ** 2
        return 10 + columns + 0.03 * columns**2


def cholesky_ns(size: int) -> float:
    return size**2 + 0.012 * size**3


def newton_fit_ns(costs: RowCosts, rows: int, width: int, is_squared: bool) -> float:
    """A guess at solving one linear problem by Newton's method."""
    steps = 8 if is_squared else min(15 + width / 12, 50)
    passes_ns = rows * costs.evaluation_ns
    iterating_ns = steps * 30 * (rows * costs.row_ns / 2 + 4 * width)
    factorising_ns = steps * cholesky_ns(width) + rows * costs.outer_ns(width) / 2
    solving_ns = min(iterating_ns, factorising_ns) if width <= LARGEST_FACTORISED else iterating_ns
    return 1.5 * steps * passes_ns + solving_ns
