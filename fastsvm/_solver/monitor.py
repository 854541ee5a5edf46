"""Limits on one problem's solve, and the record of its progress."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fastsvm._native.threads import Team
from fastsvm._solver.problem import Status

_TRACE_POINTS = 512
_RATION_NS, _RATION_FACTOR = 4e9, 2
_SLOWEST_PACE = 2e-9  # seconds for a modelled nanosecond; anything slower was a pause, such as compiling


@dataclass
class Monitor:
    team: Team
    most_steps: float
    seconds: float
    report: Callable[[float, int], None] | None  # takes the violation and the support vectors
    shrinking: bool
    steps: int = 0
    work_ns: float = 0.0  # modelled, so that decisions built on it are repeatable
    debts: list[Callable[[], float]] = field(default_factory=list)  # the work that stopping now would still take
    trace: list[tuple[float, float, float]] = field(default_factory=list)  # seconds, steps, violation
    _ration: tuple[float, Status] | None = None
    _began: float = field(default_factory=time.perf_counter)

    def exhausted(self) -> Status | None:
        """Which limit has been reached. However late it is, one round may run, so that there is a model."""
        self.team.check()
        if self.steps >= self.most_steps:
            return Status.OUT_OF_ITERATIONS
        if self._ration is not None and self.work_ns >= self._ration[0]:
            return self._ration[1]
        if self.seconds < np.inf and self.steps:
            elapsed = time.perf_counter() - self._began
            owed = sum(debt() for debt in self.debts) * min(_SLOWEST_PACE, elapsed / self.work_ns)
            if elapsed + owed >= self.seconds:
                return Status.OUT_OF_TIME
        return None

    def ration(self, verdict: Status) -> None:
        """The problem looks unsolvable. Allow it a good deal more work than it has had, and then give this verdict."""
        self._ration = self._ration or (_RATION_NS + _RATION_FACTOR * self.work_ns, verdict)

    def lift_ration(self) -> None:
        self._ration = None

    def give_up(self, verdict: Status) -> None:
        self._ration = 0.0, verdict

    def may_go_on(self) -> bool:
        return self.exhausted() is None

    def steps_left(self, most: int) -> int:
        return int(min(most, self.most_steps - self.steps))

    def record(self, violation: float, support: int) -> None:
        if len(self.trace) >= 2 * _TRACE_POINTS:
            del self.trace[1:_TRACE_POINTS:2]
        self.trace.append((time.perf_counter() - self._began, self.steps, violation))
        if self.report is not None:
            self.report(violation, support)
