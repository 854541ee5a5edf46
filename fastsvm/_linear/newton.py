"""Newton's method on the primal, for every loss and penalty. Its progress does not depend on the features' scales."""

from collections.abc import Generator

import numpy as np

from fastsvm._costs import SHORTEST_CHUNK_NS, cholesky_ns
from fastsvm._gram.lockstep import run_in_lockstep
from fastsvm._linear import smoothing
from fastsvm._linear.design import Design
from fastsvm._linear.lasso import LassoSteps
from fastsvm._linear.objective import Loss, Penalty, inner
from fastsvm._linear.ridge import RidgeSteps
from fastsvm._linear.smoothing import N_MEASURES, Smoothing
from fastsvm._linear.stages import Point, Stages
from fastsvm._linear.tracker import Solver, Tracker
from fastsvm._native.arrays import Vector


def run_newton(design: Design, loss: Loss, trackers: list[Tracker], unit: float, is_rough: bool = False) -> None:
    """Improve each problem from its tracker's w until the tracker says to stop. `unit` is the size of a residual.

    A solution that `is_rough` needs no certificate, so it ends as soon as a step promises little.
    """
    count, n_rows = len(trackers), len(design.rows)
    curved = np.empty((count, n_rows), bool)
    state = Smoothing(np.zeros((count, n_rows)), np.full(count, 2.0), curved, trackers[0].stopping.max_violation)
    scores = np.empty((2 * count, n_rows))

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
