"""SMO on all the variables of a problem whose kernel matrix is in memory, for any number of problems in one loop.

A problem of a few dozen rows takes SMO some microseconds, and the Python of the outer loop a hundred times as long. On
a large matrix, copying a working set's block costs as much as a thousand steps on all of it. So this loop tries first.
It gives each problem an allowance of steps, and one that needs more is left to the outer loop.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastsvm._costs import LARGEST_STORED, LONGEST_CHUNK_NS, SMALL_PROBLEM_NS, smo_ns
from fastsvm._native.arrays import Array, Index, Vector, aligned_empty, arange, padded
from fastsvm._native.jit import compiled
from fastsvm._native.segments import Segments
from fastsvm._native.simd import element, put
from fastsvm._native.threads import ThreadPool
from fastsvm._solver.qp.kkt import measure_kkt
from fastsvm._solver.qp.problem import Problem, Solution, Status, Variables
from fastsvm._solver.smo.steps import run_smo, smo_state
from fastsvm._solver.state.rounding import ALLOWED_ERROR, FLOAT_SPACING, MARGIN

# To measure these again: python -m benchmarks.races.small
_STEPS_PER_VARIABLE = 10  # a problem that needs more is ill-conditioned, and Newton's method is quicker
_FLOAT32_REDUCTION = 1e-4  # of the violation, which is all that one run of SMO can resolve
_MOST_VALUES = 1 << 30  # that one run of SMO reads, as nothing can interrupt it
_VALUES_PER_CALL = int(LONGEST_CHUNK_NS)  # at about a nanosecond each
_STEP_VALUES = 64  # a step costs as much as reading this many more values
_LEAST_SHARE_IN_PLACE = 0.75  # of a matrix's rows; a problem with fewer runs on a copy of its own block
_LOOSEST_CONFIRMED = 1e-3  # whatever `tol` is, a greater rounding error is for the outer loop to judge


class Batch(NamedTuple):
    """Problems that lie end to end in one `Problem`. Each one's `rows` are those of its own matrix."""

    problem: Problem
    variables: Segments
    matrices: Sequence[Array]  # of one size, with padded rows
    n_on_each: Sequence[int]  # how many of the problems, in order, each matrix has
    scored: tuple[Segments, Index] | None = None  # the rows of its matrix at which each problem's K @ alpha is wanted
    follows: Array | None = None  # whether a problem is the one before with wider bounds, and so starts from its alpha


# What the loop knows of each problem. One array of records compiles much sooner than an array for each field.
_RECORD = np.dtype(
    [(name, np.int64) for name in ("end", "scored_end", "follows", "max_steps", "allowance", "steps")]
    + [(name, np.float64) for name in ("least_scale", "first_violation", "violation", "tolerance")]
)


class Results(NamedTuple):
    variables: Variables
    biases: Array  # (problems, groups)
    records: Array  # a problem's violation is infinite if its gradient is not up to date
    sums: Vector  # at the `scored` rows

    def error_bounds(self, factors: Vector, segments: Segments) -> Vector:
        """For each gradient, from its variable's error factor: see `Traits`."""
        return factors * segments.spread(np.sqrt(segments.sums(np.square(self.variables.alpha * factors))))

    def as_solution(self, factors: Vector, segments: Segments) -> Solution:
        """A problem has converged if it is within its tolerance, and rounding cannot be the cause."""
        violations, tolerances, steps = (self.records[name].copy() for name in ("violation", "tolerance", "steps"))
        bounds = self.error_bounds(factors, segments)
        errors = segments.maxima(bounds + FLOAT_SPACING * np.abs(self.variables.gradient))
        is_solved = (violations <= tolerances) & (errors < ALLOWED_ERROR * np.minimum(tolerances, _LOOSEST_CONFIRMED))
        status = np.where(is_solved, int(Status.CONVERGED), int(Status.OUT_OF_ITERATIONS)).astype(np.int64, copy=False)
        return Solution(self.variables, self.biases, violations, tolerances, steps, status, bounds)


def solve_stored(
    batch: Batch,
    tol: float,
    pool: ThreadPool,
    max_steps: Array | float = np.inf,
    may_go_on: Callable[[Results], bool] | None = None,
    allowance: int | None = None,
) -> Results:
    """Solve from `problem.start`, which is updated in place.

    `may_go_on` is asked at each pause. The usual `allowance` of steps costs about as much as the outer loop would.
    """
    problem, segments, matrices, n_on_each, scored, follows = batch
    count, size = segments.count, len(matrices[0])
    rows, linear = problem.rows, problem.linear
    variables = own = Variables(problem.start, np.zeros(len(rows)), problem.lower, problem.upper, problem.groups)
    wanted = rows[:0] if scored is None else scored[1]
    width, places = problem.variables_per_row, None
    most_copied = width * min(LARGEST_STORED, _LEAST_SHARE_IN_PLACE * size)
    if in_place := len(rows) >= count * most_copied and (width == 1 or count > 2 * len(matrices)):
        if width > 1:  # one copy, with a row and a column for each variable, serves all the problems
            matrices = [matrix.repeat(width, axis=1).repeat(width, axis=0) for matrix in matrices]
            rows, wanted, size = width * rows + arange(len(rows)) % width, width * wanted, width * size
        if len(rows) < count * size or (rows.reshape(count, size) != arange(size)).any():
            places = rows + segments.spread(size * arange(count))  # the rows that a problem lacks get fixed variables
            linear, *fields = (_spread(values, places, count * size) for values in (linear, *own))
            variables, rows, segments = Variables(*fields), np.tile(arange(size), count), Segments([size] * count)
    largest = int(segments.sizes.max())
    allowance = allowance or int(max(SMALL_PROBLEM_NS / smo_ns(1, largest, 8), _STEPS_PER_VARIABLE * largest))
    records = np.zeros(count, _RECORD)
    records["end"], records["least_scale"], records["violation"] = segments.edges[1:], problem.least_scale, np.inf
    records["allowance"], records["max_steps"] = allowance, np.minimum(max_steps, allowance)
    if scored is not None:
        records["scored_end"] = scored[0].edges[1:]
    if follows is not None:
        records["follows"] = follows
    results = Results(variables, np.zeros((count, problem.n_groups)), records, np.zeros(len(wanted)))
    pieces = _pieces(n_on_each, segments, follows, pool)

    def task(piece: int) -> None:
        number, first, last = pieces[piece]
        block = aligned_empty((0 if in_place else largest, padded(largest)), matrices[0].dtype)
        block.fill(0)
        given = matrices[number], block, rows, linear, wanted, *results, smo_state(block), np.empty(4, np.int64)
        while (first := _solve_each(*given, problem.scale_slopes, tol, _VALUES_PER_CALL, first, last)) < last:
            pool.raise_if_failed()
            if may_go_on is not None and not may_go_on(results):
                return

    pool.run(task, len(pieces), len(pieces) > len(matrices))
    if places is not None:
        own.alpha[:], own.gradient[:] = variables.alpha[places], variables.gradient[places]
    return Results(own, *results[1:])


def _spread(values: Array, places: Index, size: int) -> Array:
    spread = np.zeros(size, values.dtype)
    spread[places] = values
    return spread


def _pieces(
    n_on_each: Sequence[int], segments: Segments, follows: Array | None, pool: ThreadPool
) -> list[tuple[int, int, int]]:
    """For each task, its matrix and its range of problems. A problem stays with the one that it follows."""
    size = int(segments.edges[-1]) // segments.count
    n_threads = pool.threads_for(segments.count // len(n_on_each), smo_ns(size, size, 8) / 4)
    pieces, first = [], 0
    for number, count in enumerate(n_on_each):
        cuts = [first]
        if n_threads > 1:
            heads = first + (arange(count) if follows is None else np.flatnonzero(~follows[first : first + count]))
            cuts = heads[:: -(-len(heads) // (4 * n_threads))].tolist()
        first += count
        pieces += [(number, *ends) for ends in zip(cuts, [*cuts[1:], first], strict=True)]
    return pieces


@compiled(dtype_args=1, allocates=False)
def _solve_each(
    matrix: Array,
    scratch: Array,
    rows: Index,
    linear: Vector,
    scored: Index,
    variables: Variables,
    all_biases: Array,
    records: Array,
    sums: Vector,
    state: Array,
    extremes: Index,
    slopes: tuple[float, float],
    tol: float,
    most_work: int,
    first: int,
    last: int,
) -> int:
    """Solve the problems from `first` to `last`, on copies in `scratch` if it has room. Return the one to go on from.

    Each pass computes the gradient afresh, checks it, and runs SMO. Stopping between passes thus changes nothing.
    """
    block = scratch if scratch.size else matrix
    stride = block.shape[1]
    work = 0
    for p in range(first, last):
        record, before, biases = records[p], records[p - 1], all_biases[p]
        begin, scored_begin = (before.end, before.scored_end) if p else (0, 0)
        if record.follows and not before.violation <= before.tolerance:
            continue  # it would be harder still
        some, size = slice(begin, record.end), record.end - begin
        alpha, gradient = variables.alpha[some], variables.gradient[some]
        own = Variables(alpha, gradient, variables.lower[some], variables.upper[some], variables.groups[some])
        for i in range(size if scratch.size and not (record.follows and p > first) else 0):
            source = element(rows, begin + i) * matrix.shape[1]
            for j in range(size):
                put(block, i * stride + j, element(matrix, source + element(rows, begin + j)))
        while True:
            start = begin - size if record.follows and not record.steps else begin
            for i in range(size):
                put(alpha, i, element(variables.alpha, start + i))
                put(gradient, i, element(linear, begin + i))
            for j in range(size):
                weight = element(alpha, j)
                for i in range(size if weight else 0):
                    put(gradient, i, element(gradient, i) - weight * element(block, j * stride + i))
            violation, _ = measure_kkt(own, biases, extremes)
            scale = slopes[0] * element(biases, 0) + slopes[1] * element(biases, biases.size - 1)  # see `Problem.scale`
            scale = scale if scale > record.least_scale else record.least_scale
            tolerance = tol * scale if scale < 1 else tol
            record.violation, record.tolerance = violation, tolerance
            record.first_violation = record.first_violation if record.steps else violation
            most = record.allowance if record.allowance * size < _MOST_VALUES else _MOST_VALUES // size
            most = most if record.steps + most < record.max_steps else record.max_steps - record.steps
            work += size * size
            if violation <= tolerance or most <= 0:
                break
            # A scale that is not yet positive is only as accurate as the solution, so approach it in steps.
            reduction = (_FLOAT32_REDUCTION if block.itemsize == 4 else 0.0) if tolerance > 0 else 1 / 16
            aim = MARGIN * tolerance if MARGIN * tolerance > reduction * violation else reduction * violation
            steps, _ = run_smo(block, own, biases, violation, aim, most, state)
            if not steps:
                break
            record.steps += steps
            record.allowance -= steps + size // 8 + 1  # a gradient counts too, so that passes cannot go on for ever
            work += steps * (size + _STEP_VALUES)
            if work > most_work:
                record.violation = np.inf
                return p
        for j in range(size):
            weight, source = element(alpha, j), element(rows, begin + j) * matrix.shape[1]
            for k in range(scored_begin, record.scored_end if weight else 0):
                put(sums, k, element(sums, k) + weight * element(matrix, source + element(scored, k)))
        if work > most_work:
            return p + 1
    return last
