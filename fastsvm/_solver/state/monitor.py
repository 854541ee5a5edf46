"""Counts the work done on one problem, enforces the limits on it, and reports its progress."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fastsvm._costs import DOUBTFUL_PROBLEM_NS, SLOWEST_PACE
from fastsvm._native.threads import ThreadPool
from fastsvm._solver.qp.problem import Status
from fastsvm._solver.state.active_set import ActiveSet
from fastsvm._solver.state.rounds import Update

_TRACE_POINTS = 512


@dataclass
class Monitor:
    pool: ThreadPool
    max_steps: float = np.inf
    max_seconds: float = np.inf
    on_progress: Callable[[float, int], None] | None = None  # is given the violation and `n_support`
    steps: int = 0  # of SMO and of Newton's method
    n_support: int = 0  # the number of nonzero variables
    work_ns: float = 0.0  # modelled and not timed, so that decisions that rest on it are repeatable
    closing_ns: float = 0.0  # the work that the caller must still do once the solver has stopped
    trace: list[tuple[float, float, float]] = field(default_factory=list)  # of (seconds, steps, violation)
    work_limit: tuple[float, Status] | None = None  # the `work_ns` at which to stop, and why
    _began: float = field(default_factory=time.perf_counter)

    def record(self, update: Update) -> None:
        self.steps += update.steps
        self.n_support += int(np.count_nonzero(update.after) - np.count_nonzero(update.before))
        self.work_ns = self.work_ns + update.kernel_ns + update.other_ns

    def report(self, violation: float) -> None:
        if len(self.trace) >= 2 * _TRACE_POINTS:
            del self.trace[1:_TRACE_POINTS:2]
        self.trace.append((time.perf_counter() - self._began, self.steps, violation))
        if self.on_progress is not None:
            self.on_progress(violation, self.n_support)

    def limit_reached(self, active: ActiveSet) -> Status | None:
        """Which limit has been reached, if any. However late it is, one round may run, so that there is a model.

        Stopping means unshrinking from `active`, and that too must fit within the time limit.
        """
        self.pool.raise_if_failed()
        if self.steps >= self.max_steps:
            return Status.OUT_OF_ITERATIONS
        if self.work_limit is not None and self.work_ns >= self.work_limit[0]:
            return self.work_limit[1]
        if self.max_seconds < np.inf and self.steps and not self.has_time_for(active.unshrink_ns(self.n_support)):
            return Status.OUT_OF_TIME
        return None

    def has_time_for(self, work_ns: float) -> bool:
        """Whether this much more work, and then `closing_ns`, would end in time at the pace so far."""
        self.pool.raise_if_failed()
        elapsed = time.perf_counter() - self._began
        pace = min(SLOWEST_PACE, elapsed / max(1.0, self.work_ns))
        return elapsed + (work_ns + self.closing_ns) * pace < self.max_seconds

    def limit_work(self, status: Status) -> None:
        """The problem looks unsolvable. Allow it somewhat over twice its work so far, and then stop with `status`."""
        self.work_limit = self.work_limit or (DOUBTFUL_PROBLEM_NS + 2 * self.work_ns, status)

    def stop(self, status: Status) -> None:
        """Allow no more rounds."""
        self.work_limit = 0.0, status
