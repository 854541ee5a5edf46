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
_EASY_STIFFNESS, _DOUBTFUL_STIFFNESS = 300.0, 1e4
_STAGE_TOL = 0.02
_MOST_STAGES = 16


def solve(problem: Problem, gram: Gram, tol: float, monitor: Monitor) -> Solution:
    stages = 0
    if problem.stiffness > _EASY_STIFFNESS and (problem.unbounded or not isinstance(gram, StoredGram)):
        stages = math.ceil(min(_MOST_STAGES, math.log(problem.stiffness / _EASY_STIFFNESS, _RATIO)))
    coef, stretch = problem.start * _RATIO**-stages, problem.stretch
    for left in range(stages, 0, -1):
        stage = replace(problem, lower=problem.lower * _RATIO**-left, upper=problem.upper * _RATIO**-left)
        if problem.unbounded and problem.stiffness * _RATIO**-left > _DOUBTFUL_STIFFNESS:
            monitor.ration(Status.UNBOUNDED)
        last_sound, coef = coef.copy(), snapped(coef, stage.lower, stage.upper)
        solution = _in_safe_precision(stage, coef, gram, max(tol, _STAGE_TOL), monitor, stretch)
        gram, stretch = solution.gram, 1.0
        if problem.n_groups > 1:  # the sums grow with the bounds, so there is no choice
            coef *= _RATIO if solution.status == Status.CONVERGED else _RATIO**left
        elif (
            solution.status != Status.CONVERGED
            and problem.unbounded
            and monitor.exhausted() in (None, Status.UNBOUNDED)
        ):
            coef = last_sound
            monitor.give_up(Status.UNBOUNDED)
        elif solution.status == Status.CONVERGED:
            if not ((coef != 0) & ((coef == stage.lower) | (coef == stage.upper))).any():
                break
            if left == 1 and problem.unbounded:
                monitor.give_up(Status.UNBOUNDED)
            else:
                stretch = _RATIO
        if solution.status != Status.CONVERGED:
            break
    if stages:
        coef = snapped(coef, problem.lower, problem.upper)
    return _in_safe_precision(problem, coef, gram, tol, monitor, stretch)


def _in_safe_precision(
    problem: Problem, coef: Vector, gram: Gram, tol: float, monitor: Monitor, stretch: float
) -> Solution:
    if not gram.precise:
        try:
            return Attempt(problem, coef, gram, tol, monitor, stretch).finish()
        except NeedsFloat64Error:
            gram, stretch = gram.engine.gram(gram.rows, precise=True), 1.0
    return Attempt(problem, coef, gram, tol, monitor, stretch).finish()
