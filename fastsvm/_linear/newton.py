"""Newton's method on the primal, for every loss and penalty. Its progress does not depend on the features' scales."""

import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from fastsvm._costs import SHORTEST_CHUNK_NS, cholesky_ns
from fastsvm._gram.lockstep import run_in_lockstep
from fastsvm._linear import smoothing
from fastsvm._linear.design import Design
from fastsvm._linear.lasso import LassoSteps
from fastsvm._linear.objective import Loss, Penalty, inner
from fastsvm._linear.ridge import RidgeSteps
from fastsvm._linear.smoothing import N_MEASURES, Smoothing
from fastsvm._linear.tracker import Solver, Tracker
from fastsvm._native.arrays import Vector, spaced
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


def run_newton(design: Design, loss: Loss, trackers: list[Tracker], is_rough: bool = False) -> None:
    """Improve each problem from its tracker's w until the tracker says to stop.

    A solution that `is_rough` needs no certificate, so it ends as soon as a step promises little.
    """
    count, n_rows = len(trackers), len(design.rows)
    curved = np.empty((count, n_rows), bool)
    state = Smoothing(np.zeros((count, n_rows)), np.full(count, 2.0), curved, trackers[0].stopping.max_violation)
    scores = np.empty((2 * count, n_rows))
    unit = _unit(loss)

    def serve(requests: list[tuple[int, Vector]]) -> Vector:
        slots, W = zip(*requests, strict=True)
        return design.evaluate(loss, state, np.array(slots, np.int64), np.array(W), scores)

    def solver(problem: int, tracker: Tracker) -> Solver:
        steps = (LassoSteps if tracker.penalty.is_l1 else RidgeSteps)(design, loss, problem, tracker)
        stages = Stages(loss, state, problem, tracker, unit)
        point = yield from _evaluate(tracker, tracker.w, 2 * problem)
        while not tracker.should_stop():
            tracker.steps += 1
            before = point
            step, slope = steps.step(before.w, before.gradient, curved[problem], state.curvature[problem])
            step_size = 1.0
            point = yield from _evaluate(tracker, before.w + step, before.slot ^ 1)
            # A step that is right gains half of its slope.
            if not point.objective <= before.objective + 0.25 * slope + 1e-14 * abs(before.objective):
                line, kinks = _penalty_along(tracker.penalty, before.w, step)
                old, new = scores[before.slot], scores[point.slot]
                step_size = smoothing.line_search(loss, state, problem, old, new, line, kinks)
                w = before.w + step_size * step if step_size else before.w
                point = yield from _evaluate(tracker, w, point.slot)
            if tracker.should_stop() or (is_rough and point.row_gap - slope / 10 <= tracker.tolerance * tracker.primal):
                break
            if stages.review(before, point, slope, step_size, scores[point.slot]):
                point = yield from _evaluate(tracker, point.w, point.slot)
        stages.finish(scores[point.slot])

    step_ns = cholesky_ns(design.width) + 0.05 * n_rows * design.costs.outer_ns(design.width)
    run_in_lockstep(list(map(solver, range(count), trackers)), serve, design.pool, step_ns > 2 * SHORTEST_CHUNK_NS)


def _unit(loss: Loss) -> float:
    """The size of a residual at w = 0."""
    sample = loss.labels[spaced(len(loss.labels), 1000)]
    return float(np.abs(sample).mean() or np.abs(loss.labels).max() or 1.0) if loss.is_regression else 1.0


def _evaluate(tracker: Tracker, w: Vector, slot: int) -> Generator[tuple[int, Vector], Vector, Point]:
    """Wait for a pass over the data, which leaves the scores of w in `slot`, and record what it found."""
    totals = yield slot, w
    smoothed, proximal, loss, row_gap, n_violators = totals[-N_MEASURES:].tolist()
    gradient = -totals[:-N_MEASURES]
    gradient[-1] *= tracker.penalty.has_intercept
    gap = tracker.record(w, gradient, loss, row_gap, n_violators)
    return Point(w, slot, gradient, tracker.penalty.value(w) + smoothed, proximal, row_gap, gap)


def _penalty_along(penalty: Penalty, w: Vector, step: Vector) -> tuple[Vector, Vector]:
    """The penalty's slope along a step, as `smoothing.line_search` takes it."""
    weighted = penalty.weights * step
    if not penalty.is_l1:
        return np.array([inner(weighted, w), inner(weighted, step)]), np.zeros((2, 0))
    crossing = np.flatnonzero(w * step < 0)
    kinks = np.array([-w[crossing] / step[crossing], 2 * np.abs(weighted[crossing])])
    return np.array([np.abs(weighted).sum() - kinks[1].sum(), 0.0]), kinks


class Stages:
    """Decides when a new stage of `smoothing` begins, and with which *sigma*.

    That is the penalty parameter of the augmented Lagrangian method. For the power 1 it is the curvature itself.
    A larger one brings the duals closer to the optimum, but the stage is harder and magnifies rounding errors more.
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
