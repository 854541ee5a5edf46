"""Decides when Newton's method begins a new stage of `smoothing`, and with which penalty parameter.

A larger one brings the duals closer to the optimum, but the stage is harder and magnifies rounding errors more.
"""

import math
from typing import NamedTuple

from fastsvm._linear import smoothing
from fastsvm._linear.objective import Loss
from fastsvm._linear.smoothing import Smoothing
from fastsvm._linear.tracker import Tracker
from fastsvm._native.arrays import Vector
from fastsvm._solver.qp.problem import Status

_IDLE_STEPS = 3  # in a row, that improve neither the objective nor the gap, show that rounding has taken over
_SHORT_STEP_SIZE, _SHORT_STEPS = 0.02, 3  # so many steps that are cut this short show that sigma is too large
_MOST_REDUCTIONS = 4  # of sigma, for the sake of rounding
_LARGEST_SIGMA = 1e10  # times the inverse of the unit


class Point(NamedTuple):
    """What one pass over the data found at w."""

    w: Vector
    slot: int  # the row of the scores array that has its scores; each problem has two
    gradient: Vector  # of the smoothed loss
    objective: float  # with the smoothed loss
    proximal: float  # the part of that which holds the duals near the multipliers
    row_gap: float
    gap: float


class Stages:
    """*sigma* is the penalty parameter of the augmented Lagrangian method. For the power 1 it is the curvature itself.

    A squared loss begins with an infinite sigma, which is no smoothing at all, and has stages only if that fails.
    """

    def __init__(self, loss: Loss, state: Smoothing, problem: int, tracker: Tracker, unit: float) -> None:
        self._loss = loss
        self._state = state
        self._problem = problem
        self._tracker = tracker
        self._multipliers = state.multipliers[problem]
        self._largest_sigma = _LARGEST_SIGMA / (1.0 if loss.is_squared else unit)
        self._sigma = math.inf if loss.is_squared else tracker.sigma or 0.9 / unit
        if not loss.is_squared:
            state.curvature[problem] = self._sigma
            self._multipliers[:] = 0.0 if tracker.duals is None else tracker.duals
        self._n_steps = self._n_idle = self._n_reductions = 0
        self._short_sizes: list[float] = []
        self._least_gap = self._last_row_gap = math.inf

    def review(self, before: Point, point: Point, slope: float, step_size: float, scores: Vector) -> bool:
        """Take note of a step. Return whether a new stage has begun."""
        tracker = self._tracker
        is_flat = before.objective - point.objective <= 1e-14 * abs(before.objective)
        self._n_steps += 1
        self._n_idle = self._n_idle + 1 if is_flat and not point.gap < 0.7 * self._least_gap else 0
        self._least_gap = min(self._least_gap, point.gap)
        if step_size < _SHORT_STEP_SIZE and not is_flat:
            self._short_sizes.append(step_size)
        is_too_smooth = point.row_gap > 0.5 * tracker.tolerance * tracker.primal or tracker.n_violators > 0
        is_solved = -slope <= 0.2 * min(point.row_gap, point.proximal)
        sigma = min(self._sigma, 2.0) if self._loss.is_squared else self._sigma  # from which it is reduced
        if self._sigma < math.inf and is_too_smooth and is_solved:
            # The easier the stage was, the more sigma grows, unless the gap is closing fast as it is.
            growth = 8.0 if self._n_steps <= 2 else 4.0 if self._n_steps <= 5 else 2.0
            self._begin(self._sigma * (growth if point.row_gap > 0.05 * self._last_row_gap else 1.0), scores)
            self._last_row_gap = point.row_gap
        elif self._n_idle >= _IDLE_STEPS:
            # The rounding errors of the scores reach the duals through sigma. A smaller one lets them settle.
            if self._n_reductions == _MOST_REDUCTIONS or tracker.status == Status.CONVERGED or tracker.penalty.is_l1:
                tracker.stopped = Status.AT_ROUNDING_LIMIT
                return False
            self._n_reductions += 1
            self._largest_sigma = min(sigma, self._largest_sigma) / 100
            self._begin(self._largest_sigma, scores)
        elif len(self._short_sizes) >= _SHORT_STEPS and not tracker.penalty.is_l1:
            # Each step stops at the first few rows that it makes curved.
            self._begin(sigma * max(1e-3, min(0.25, 10 * max(self._short_sizes))), None)
        else:
            return False
        return True

    def finish(self, scores: Vector) -> None:
        """Leave the duals with the tracker, unless w alone determines them."""
        self._tracker.duals = None
        if not self._loss.is_squared:
            smoothing.fill_duals(self._loss, self._state, self._problem, scores, self._multipliers)
            self._tracker.duals = self._multipliers
            self._tracker.sigma = self._sigma

    def _begin(self, sigma: float, scores: Vector | None) -> None:
        """With `scores`, the multipliers move to the duals there."""
        if scores is not None:
            smoothing.fill_duals(self._loss, self._state, self._problem, scores, self._multipliers)
        earlier, self._sigma = self._sigma, min(sigma, self._largest_sigma)
        self._state.curvature[self._problem] = self._sigma
        if self._loss.is_squared:  # its own quadratic term in the dual scales down the multipliers and the curvature
            undone = 1 + earlier / 2 if scores is None and earlier < math.inf else 1.0
            self._multipliers *= undone / (1 + self._sigma / 2)
            self._state.curvature[self._problem] /= 1 + self._sigma / 2
        self._n_steps = self._n_idle = 0
        self._short_sizes = []
