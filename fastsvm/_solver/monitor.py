"""Limits on one problem's solve, and the record of its progress."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fastsvm._native.threads import Team
from fastsvm._solver.problem import Status

_TRACE_POINTS = 512


@dataclass
class Monitor:
    team: Team
    most_steps: float = np.inf
    seconds: float = np.inf
    report: Callable[[float, int], None] | None = None  # takes the violation and the support vectors
    shrinking: bool = True
    steps: int = 0
    work_ns: float = 0.0  # modelled, so that decisions built on it are repeatable
    trace: list[tuple[float, float, float]] = field(default_factory=list)  # seconds, steps, violation
    _began: float = field(default_factory=time.perf_counter)

    def exhausted(self, owed_ns: float = 0.0) -> Status | None:
        """Which limit has been reached, allowing time for `owed_ns` of work that stopping will take."""
        self.team.check()
        if self.steps >= self.most_steps:
            return Status.OUT_OF_ITERATIONS
        if self.seconds < np.inf and self.steps:
            elapsed = time.perf_counter() - self._began
            if elapsed * (1 + owed_ns / self.work_ns) >= self.seconds:
                return Status.OUT_OF_TIME
        return None

    def steps_left(self, most: int) -> int:
        return int(min(most, self.most_steps - self.steps))

    def record(self, violation: float, support: int) -> None:
        if len(self.trace) >= 2 * _TRACE_POINTS:
            del self.trace[1:_TRACE_POINTS:2]
        self.trace.append((time.perf_counter() - self._began, self.steps, violation))
        if self.report is not None:
            self.report(violation, support)
