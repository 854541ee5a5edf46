"""The solver's entry point. It runs the outer loop in float32 while that is safe, and reaches a large C in stages.

With a large C, alpha has far to go, in steps that the kernel keeps short. But the solution for a tenth of that C,
multiplied by ten, already has nearly the right variables at their bounds. The same stages solve a hard margin, which
has been reached once no variable is at a nonzero bound.
"""

import math
from dataclasses import replace

import numpy as np

from fastsvm._costs import Storage, smo_ns
from fastsvm._gram.seam import Gram, Solving
from fastsvm._native.segments import Segments
from fastsvm._solver.outer_loop import outer_loop
from fastsvm._solver.qp.problem import KnownProduct, Options, Problem, QPSolution, Status, snap_to_bounds
from fastsvm._solver.smo.stored import Batch, Results, solve_stored
from fastsvm._solver.state.monitor import Monitor

# To measure these again: python -m benchmarks.tuning stiff generated-stiff
_RATIO = 10.0  # between the bounds of one stage and the next
_EASY_RELATIVE_C = 300.0  # up to this, a problem is solved without stages
_STAGE_TOL = 0.1
_MOST_STAGES = 16
_OVERLAP = 0.7  # the classes seem to overlap if a stage leaves this share as many variables at bounds as the last
# To measure these again: python -m benchmarks.tuning 20news embedded-even
_MARGIN = 0.95  # of the tolerance, to which SMO solves a whole matrix, so that the outer loop need only check it
_SCREENED_MARGIN = 0.42  # which leaves room for the rounding errors of a large float32 block too: see `stopping`
_SCREENED_PASSES = 16


def solve(problem: Problem, gram: Gram, options: Options, monitor: Monitor) -> Solving[QPSolution]:
    start = problem.start
    problem = replace(problem, start=start.copy())  # the functions below each move its start on, in place
    is_small = gram.traits.costs.storage is Storage.BLOCK
    needs_stages = problem.relative_C > _EASY_RELATIVE_C and (problem.unbounded or not is_small)
    if gram.matrix is not None and not problem.unbounded and problem.variables_per_row == 1:
        is_solved = _try_whole(problem, gram, options, monitor)
        # Stages begin afresh, so they are worth it only if `max_iter` leaves as many steps as have been taken.
        needs_stages &= not is_solved and 2 * monitor.steps <= monitor.max_steps
        problem.max_growth = 1.0
    if needs_stages:
        problem.start, problem.max_growth = start, 1.0
        gram = yield from _run_stages(problem, gram, replace(options, tol=max(options.tol, _STAGE_TOL)), monitor)
    return (yield from _solve_in_safe_dtype(problem, gram, options, monitor))


def _try_whole(problem: Problem, gram: Gram, options: Options, monitor: Monitor) -> bool:
    """Improve `problem.start` by SMO on `gram.matrix`, and set its `known` product. Return whether it is solved.

    It takes at most as many steps as there are rows, or several times that if it is screened, as shrinking would then
    gain little.
    """
    assert gram.matrix is not None
    passes, margin = (_SCREENED_PASSES, _SCREENED_MARGIN) if options.is_screened else (1, _MARGIN)
    segments, size = Segments([len(problem.start)]), len(gram.indices)
    steps, work_ns = monitor.steps, monitor.work_ns

    def may_go_on(results: Results) -> bool:
        monitor.steps = steps + int(results.records["steps"][0])
        monitor.work_ns = work_ns + smo_ns(int(results.records["steps"][0]), size, gram.dtype.itemsize)
        return monitor.has_time_for(0.0)

    batch, tol = Batch(problem, segments, [gram.matrix[:size]], [1]), margin * options.tol
    results = solve_stored(batch, tol, monitor.pool, monitor.max_steps - steps, may_go_on, passes * size)
    may_go_on(results)  # which counts the last steps
    if np.isfinite((record := results.records[0])["violation"]):
        errors = results.error_bounds(gram.traits.error_factors[gram.indices[problem.rows]], segments)
        problem.known = KnownProduct(problem.start.copy(), problem.linear - results.variables.gradient, errors)
    return bool(record["violation"] <= record["tolerance"])


def _solve_in_safe_dtype(problem: Problem, gram: Gram, options: Options, monitor: Monitor) -> Solving[QPSolution]:
    while (solution := (yield from outer_loop(problem, gram, options, monitor))) is None:
        gram = gram.in_float64(cached=True)  # in which there is always a solution
        problem.max_growth = 1.0
    return solution


def _run_stages(problem: Problem, gram: Gram, options: Options, monitor: Monitor) -> Solving[Gram]:
    """Solve with ever wider bounds, to set `problem.start` and its `max_growth`. Return the Gram matrix to use."""
    n_stages = math.ceil(min(_MOST_STAGES, math.log(problem.relative_C / _EASY_RELATIVE_C, _RATIO)))
    alpha = problem.start * _RATIO**-n_stages
    last_at_bounds = np.inf
    for remaining in range(n_stages, 0, -1):
        lower, upper = problem.lower * _RATIO**-remaining, problem.upper * _RATIO**-remaining
        last_alpha, alpha = alpha, snap_to_bounds(alpha, lower, upper)
        stage = replace(problem, lower=lower, upper=upper, start=alpha)
        solution = yield from _solve_in_safe_dtype(stage, gram, options, monitor)
        gram = solution.gram
        problem.max_growth = 1.0
        solved = solution.status == Status.CONVERGED
        if problem.n_groups > 1:  # each group's sum grows with the bounds, so alpha must grow by exactly as much
            alpha = alpha * _RATIO ** (1 if solved else remaining)
            if solved:
                continue
        if problem.unbounded and solution.status in (Status.UNBOUNDED, Status.AT_ROUNDING_LIMIT):
            monitor.stop(Status.UNBOUNDED)
            problem.start = last_alpha
            return gram
        at_bounds = int(np.count_nonzero((alpha != 0) & ((alpha == lower) | (alpha == upper))))
        # Limit the work on a hard margin while its stages suggest that there is none.
        if problem.unbounded and solved and at_bounds and remaining == 1:
            monitor.stop(Status.UNBOUNDED)
        elif problem.unbounded and solved and at_bounds > _OVERLAP * last_at_bounds:
            monitor.limit_work(Status.UNBOUNDED)
        else:
            monitor.work_limit = None
        if not solved or not at_bounds or (problem.unbounded and remaining == 1):
            break
        problem.max_growth = _RATIO
        last_at_bounds = at_bounds
    problem.start = snap_to_bounds(alpha, problem.lower, problem.upper)
    return gram
