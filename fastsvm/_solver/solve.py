"""The solver's entry point: float32 while that is safe, and a large C by way of smaller ones.

With a large C the coefficients have far to go, in steps that the kernel keeps short. But the answer for a tenth
of that C, stretched tenfold, is already at nearly the right bounds. The same stages solve a hard margin, which
is reached once no coefficient is at a bound.
"""

import math
from dataclasses import replace

import numpy as np

from fastsvm._engines.gram import Gram, StoredGram
from fastsvm._native.arrays import Vector
from fastsvm._solver.attempt import Attempt
from fastsvm._solver.monitor import Monitor
from fastsvm._solver.problem import Problem, Solution, Status, snapped
from fastsvm._solver.rounds import NeedsFloat64Error

_RATIO = 10.0
_EASY_STIFFNESS = 300.0
_STUBBORN = 0.7  # if a stage frees fewer than the rest of the rows at bounds, the classes seem to overlap
_STAGE_TOL = 0.1
_MOST_STAGES = 16


def solve(problem: Problem, gram: Gram, tol: float, monitor: Monitor) -> Solution:
    coef, stretch = problem.start.copy(), problem.stretch
    if problem.stiffness > _EASY_STIFFNESS and (problem.unbounded or not isinstance(gram, StoredGram)):
        coef, gram, stretch = _approach(problem, gram, max(tol, _STAGE_TOL), monitor)
    return _in_safe_precision(problem, coef, gram, tol, monitor, stretch)


def _approach(problem: Problem, gram: Gram, tol: float, monitor: Monitor) -> tuple[Vector, Gram, float]:
    """Solve with ever wider bounds. Returns a feasible start, the Gram matrix to use, and the stretch to try."""
    stages = math.ceil(min(_MOST_STAGES, math.log(problem.stiffness / _EASY_STIFFNESS, _RATIO)))
    coef, stretch, last_at_bounds = problem.start * _RATIO**-stages, 1.0, np.inf
    for left in range(stages, 0, -1):
        stage = replace(problem, lower=problem.lower * _RATIO**-left, upper=problem.upper * _RATIO**-left)
        last_sound, coef = coef, snapped(coef, stage.lower, stage.upper)
        solution = _in_safe_precision(stage, coef, gram, tol, monitor, stretch)
        gram, stretch, solved = solution.gram, 1.0, solution.status == Status.CONVERGED
        if problem.n_groups > 1:  # the sums grow with the bounds, so there is no choice of stretch
            coef = coef * _RATIO ** (1 if solved else left)
            if solved:
                continue
        if problem.unbounded and solution.status in (Status.UNBOUNDED, Status.AT_ROUNDING_LIMIT):
            monitor.give_up(Status.UNBOUNDED)
            return last_sound, gram, 1.0
        at_bounds = int(np.count_nonzero((coef != 0) & ((coef == stage.lower) | (coef == stage.upper))))
        _ration_hard_margin(problem.unbounded and solved, at_bounds, last_at_bounds, left, monitor)
        if not solved or not at_bounds or (problem.unbounded and left == 1):
            break
        stretch, last_at_bounds = _RATIO, at_bounds
    return snapped(coef, problem.lower, problem.upper), gram, stretch


def _ration_hard_margin(
    is_hard: bool, at_bounds: int, last_at_bounds: float, stages_left: int, monitor: Monitor
) -> None:
    """Limit the work on a hard margin while its stages suggest that there is none."""
    if is_hard and at_bounds and stages_left == 1:
        monitor.give_up(Status.UNBOUNDED)
    elif is_hard and at_bounds > _STUBBORN * last_at_bounds:
        monitor.ration(Status.UNBOUNDED)
    else:
        monitor.lift_ration()


def _in_safe_precision(
    problem: Problem, coef: Vector, gram: Gram, tol: float, monitor: Monitor, stretch: float
) -> Solution:
    if not gram.precise:
        try:
            return Attempt(problem, coef, gram, tol, monitor, stretch).finish()
        except NeedsFloat64Error:
            gram, stretch = gram.engine.gram(gram.rows, precise=True), 1.0
    return Attempt(problem, coef, gram, tol, monitor, stretch).finish()
