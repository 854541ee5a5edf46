"""The linear solvers' entry point, which chooses among them by modelled cost."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastsvm._costs import POLISHED_PASS_NS, newton_fit_ns
from fastsvm._linear.design import Design, HostDesign
from fastsvm._linear.dual_descent import run_dual_descent
from fastsvm._linear.newton import run_newton
from fastsvm._linear.objective import Extent, Loss, Penalty
from fastsvm._linear.tracker import Stopping, Tracker
from fastsvm._native.arrays import Index, Vector, arange, spaced

# To measure these again: python -m benchmarks.tuning linear
_USUAL_PASSES = 30  # dual descent is tried first if Newton's method would cost more than this many of its passes
_SAMPLE_RATIO = 8
_LEAST_SAMPLE = 2000
_ROWS_PER_FEATURE = 20
_GROUP_BYTES = 1 << 29


class Start(NamedTuple):
    """Where a problem's solver begins. The duals may come from other data, and are then ignored or made feasible."""

    w: Vector
    duals: Vector | None = None


def problem_chunks(design: Design, n_problems: int) -> list[Index]:
    """Groups of problems whose solvers fit in memory together."""
    size = 40 * len(design.rows) + 80 * design.width + 16 * min(design.width, 2048) ** 2 * (design.width <= 4096)
    return np.array_split(arange(n_problems), min(n_problems, math.ceil(n_problems * size / _GROUP_BYTES)))


def solve(
    design: Design, loss: Loss, penalty: Penalty, stopping: Stopping, starts: Sequence[Start] | None
) -> list[Tracker]:
    """Solve all the problems of `loss` together."""
    is_cold = starts is None
    starts = starts or [Start(np.zeros(design.width + 1))] * len(loss.positives)
    trackers = _trackers(design, loss, penalty, stopping, starts)
    newton_ns = newton_fit_ns(design.costs, len(design.rows), design.width, loss.is_squared)
    is_wide = newton_ns > _USUAL_PASSES * len(design.rows) * design.costs.coordinate_ns
    may_descend = not penalty.is_l1 and (is_cold or not loss.is_squared or trackers[0].duals is not None)
    if isinstance(design, HostDesign) and is_wide and may_descend:
        run_dual_descent(design, loss, trackers, 2 * newton_ns)
    elif is_cold and stopping.max_steps > 0:
        _start_from_sample(design, loss, trackers)
    if left := [k for k, tracker in enumerate(trackers) if not (tracker.trace and tracker.should_stop())]:
        run_newton(design, loss.of_problems(np.array(left)), [trackers[k] for k in left])
    return trackers


def _trackers(
    design: Design, loss: Loss, penalty: Penalty, stopping: Stopping, starts: Sequence[Start]
) -> list[Tracker]:
    edge = float(np.abs(loss.labels).max()) + loss.epsilon if loss.is_regression else 1.0
    intercept_is_free = penalty.weights[-1] < 1e-9  # so little penalty tells nothing about its optimum
    extent = Extent(math.sqrt(design.squared_norms.max()), edge) if intercept_is_free else None
    negligible = (1e-15 * edge) ** (1 + loss.is_squared) * float(loss.costs.sum()) if loss.is_regression else 0.0
    is_cheap = len(design.rows) * design.costs.evaluation_ns < POLISHED_PASS_NS
    tolerance = min(stopping.tol, max(min(stopping.tol, 1.0) ** 4, 1e-14)) if is_cheap else stopping.tol
    trackers = [Tracker(start.w, penalty, stopping, tolerance, extent, negligible) for start in starts]
    for problem, start in enumerate(starts):
        if start.duals is not None and len(start.duals) == len(design.rows):
            trackers[problem].duals = loss.feasible(problem, start.duals)
    return trackers


def _start_from_sample(design: Design, loss: Loss, trackers: list[Tracker]) -> None:
    """Move each tracker's w to a rough solution for an eighth of the rows, if there are many."""
    count = len(design.rows) // _SAMPLE_RATIO
    if count < max(_LEAST_SAMPLE, _ROWS_PER_FEATURE * design.width) or not isinstance(design, HostDesign):
        return
    rows = spaced(len(design.rows), count)
    loss = loss._replace(labels=loss.labels[rows], costs=len(design.rows) / count * loss.costs[rows])
    design = design.subset(rows)
    # The sample's optimum is itself about width / count from the true one, so a closer solution would be wasted.
    stopping = Stopping(design.width / count, max_steps=30, deadline=trackers[0].stopping.deadline)
    rough = _trackers(design, loss, trackers[0].penalty, stopping, [Start(tracker.w) for tracker in trackers])
    _start_from_sample(design, loss, rough)
    run_newton(design, loss, rough, is_rough=True)
    for tracker, solved in zip(trackers, rough, strict=True):
        tracker.w = solved.w
        tracker.sigma = solved.sigma
