"""Keeps the best that is known about one linear problem, and decides when its solver stops."""

import math
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from fastsvm._linear.objective import Extent, Penalty, duality_gap, inner
from fastsvm._native.arrays import Vector
from fastsvm._solver.qp.problem import Status

Solver: TypeAlias = Generator[Any, Vector, None]  # it yields whatever needs a pass over all the rows
_RESOLUTION = 1e-15  # a smaller relative gap is luck in rounding
_TINY_GAP, _PATIENCE = 1e-11, 40  # a gap below the first that has not halved in so many points is held up by rounding


@dataclass(frozen=True)
class Stopping:
    tol: float  # the duality gap, as a share of the objective, at which a problem has converged
    max_steps: float = math.inf
    deadline: float = math.inf  # by time.perf_counter
    max_violation: float = math.inf  # of the KKT conditions, for a caller that needs the duals themselves
    on_progress: Callable[[float], None] | None = None  # is given the relative gap
    on_finish: Callable[[], None] | None = None


@dataclass(eq=False)
class Tracker:
    """Any w bounds the minimum from above, and any duals bound it from below, so the best of each is kept."""

    w: Vector
    penalty: Penalty
    stopping: Stopping
    tolerance: float = 0.0  # the relative gap to try for. It is below `tol` if that costs next to nothing
    extent: Extent | None = None  # see `duality_gap`
    negligible: float = 0.0  # an objective that is zero but for rounding
    primal: float = math.inf
    dual: float = 0.0
    n_violators: float = 0.0
    duals: Vector | None = None  # where the solver stood when it stopped, from which another can go on
    sigma: float = 0.0  # and its penalty parameter there; see `Stages`
    steps: int = 0
    stopped: Status | None = None
    trace: list[tuple[float, float, float]] = field(default_factory=list)  # of (seconds, steps, relative gap)
    _is_finished: bool = False
    _duals_agree: bool = True
    _began: float = field(default_factory=time.perf_counter)

    @classmethod
    def not_begun(cls, penalty: Penalty, stopping: Stopping) -> "Tracker":
        """What stands for a problem that there was no time for. Its score loses to any class that has a claim."""
        w = np.append(np.zeros(len(penalty.weights) - 1), -1.0 * penalty.has_intercept)
        return cls(w, penalty, stopping, stopped=Status.OUT_OF_TIME)

    @property
    def gap(self) -> float:
        return max(0.0, self.primal - self.dual)

    @property
    def relative_gap(self) -> float:
        return 0.0 if self.primal <= self.negligible else max(_RESOLUTION, 1 - self.dual / self.primal)

    @property
    def status(self) -> Status:
        return Status.CONVERGED if self.relative_gap <= self.stopping.tol else self.stopped or Status.AT_ROUNDING_LIMIT

    def record(self, w: Vector, gradient: Vector, loss: float, row_gap: float, n_violators: float) -> float:
        """Take note of a point, and return its own duality gap."""
        with np.errstate(over="ignore", invalid="ignore"):
            primal = self.penalty.value(w) + loss
            gap = duality_gap(self.penalty, w, gradient, loss, row_gap, self.extent)
        if self.primal == math.inf and not math.isfinite(primal):
            raise ValueError("The objective overflows float64. Scale the features and the targets, or lower C.")
        if primal <= self.primal * (1 + 1e-14):  # within rounding, the later point is the more accurate
            self.w, self.primal = w, primal
        if primal <= 2 * self.primal:  # or the difference would be mostly rounding error
            self.dual = max(self.dual, primal - gap)
        self.n_violators = n_violators
        if self.extent is not None and self.stopping.max_violation < math.inf:
            # Such a caller takes w to be the sum of cost * dual * x, and moves some dual to make their sum zero.
            apart = w[:-1] + gradient[:-1]
            distance = math.sqrt(inner(apart, apart)) + self.extent.row_norm * abs(gradient[-1])
            self._duals_agree = self.extent.row_norm * distance <= self.stopping.max_violation
        self.trace.append((time.perf_counter() - self._began, self.steps, self.relative_gap))
        if self.stopping.on_progress is not None:
            self.stopping.on_progress(self.relative_gap)
        return gap

    def is_late(self) -> bool:
        return time.perf_counter() > self.stopping.deadline

    def should_stop(self) -> bool:
        """However late it is, one step may be taken, so that there is a model."""
        if self.steps >= self.stopping.max_steps:
            self.stopped = Status.OUT_OF_ITERATIONS
        elif self.steps and self.is_late():
            self.stopped = Status.OUT_OF_TIME
        elif len(self.trace) > _PATIENCE and self.trace[-_PATIENCE][2] / 2 < self.relative_gap < _TINY_GAP:
            self.stopped = Status.AT_ROUNDING_LIMIT
        is_solved = self.relative_gap <= self.tolerance and not self.n_violators and self._duals_agree
        is_over = is_solved or self.stopped is not None
        if is_over and not self._is_finished and self.stopping.on_finish is not None:
            self._is_finished = True
            self.stopping.on_finish()
        return is_over
