"""Shares `max_time` among the binary problems of a fit."""

import math
import threading
import time

_GRACE_SECONDS = 0.25


class Timetable:
    """Any thread may ask for an allowance. `given_less` lists the problems that did not get all that is left."""

    def __init__(self, deadline: float, n_problems: int, n_at_once: int) -> None:
        self._deadline, self._n_problems, self._n_at_once = deadline, n_problems, n_at_once
        self._half_time = (time.perf_counter() + deadline) / 2
        self._closing = math.inf
        self._n_begun = 0
        self._lock = threading.Lock()
        self.given_less: list[int] = []

    def allowance(self, number: int) -> float | None:
        """The seconds for this problem, or None if it must not begin.

        No problem is cut short in the first half of the time, so an ample limit changes nothing. After that, what is
        left is shared equally among the waves of problems that have yet to run. A late problem still gets one round,
        but only during a short grace. That starts with the first late problem and not at the deadline, so that a
        pause to compile does not leave all the other classes without a model.
        """
        with self._lock:
            now = time.perf_counter()
            if now > self._deadline and self._n_begun >= self._n_at_once:
                self._closing = min(self._closing, now + _GRACE_SECONDS)
            if now > self._closing:
                return None
            n_waves = math.ceil(self._n_problems / self._n_at_once) - self._n_begun // self._n_at_once
            self._n_begun += 1
            if n_waves > 1 and self._deadline < math.inf:
                self.given_less.append(number)
            return max(self._half_time - now, (self._deadline - now) / n_waves)
