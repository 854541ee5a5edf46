"""Decides how large a working set should be, and when Newton's method should replace SMO.

All costs are modelled, never timed, so a fit takes the same path on every run.
"""

import math

import numpy as np

from fastsvm._engines.gram import ROUND_NS, StoredGram
from fastsvm._solver.level import Level
from fastsvm._solver.newton import newton_ns

_SMALLEST_SET, _LARGEST_SET = 128, 2048
_LARGEST_CLOSING_SET = 4096
_LARGEST_NEWTON = 4096
_COSTLY_PATIENCE = 16


def overhead_ns(level: Level) -> float:
    """What a round costs besides kernel values and steps: Python, and ranking the variables."""
    return ROUND_NS + 6.0 * level.size


def smo_ns(steps: int, size: int, precise: bool) -> float:
    return steps * (60 + 0.4 * size) * (2 if precise else 1)


def working_set_size(level: Level) -> int:
    engine, precise = level.gram.engine, level.gram.precise
    if isinstance(level.gram, StoredGram):
        return level.size
    if engine.working_set:
        return engine.working_set
    size = min(_LARGEST_SET, 12 * math.sqrt(level.size))
    # A block should cost no more than the rest of its round.
    rest_ns = engine.product_ns(level.size, int(size / 2), precise) + overhead_ns(level)
    size = min(size, math.sqrt(rest_ns / engine.value_ns(precise)))
    return max(_SMALLEST_SET, 64 * round(size / 64))


def closing_set_size(level: Level, free: int, violators: int, usual: int) -> int:
    """The size of one block for all the free variables, if few others want to move and it is affordable; or 0.

    It does in a few rounds what sets of the `usual` size would take dozens of rounds to share out.
    """
    size = min(level.size, free + min(free // 4, 2 * violators) + 64)
    return size if violators < free and usual < size <= _LARGEST_CLOSING_SET else 0


def stored_size(level: Level) -> int:
    """The most rows for which a narrower level should hold its whole kernel matrix."""
    if isinstance(level.gram, StoredGram):
        return level.size
    return level.gram.engine.worth_storing(level.gram.precise)


class NewtonSwitch:
    """Tries Newton's method once SMO has spent its cost without halving the violation.

    It stays on while it improves the objective faster than SMO did, and waits twice as long each time it does not.
    """

    def __init__(self, memory_bytes: int) -> None:
        self._largest = min(_LARGEST_NEWTON, max(1024, math.isqrt(memory_bytes // 32)))
        self._milestone, self._since_ns, self._support = np.inf, 0.0, 0
        self._patience, self._smo_rate, self._smo_gave_up = 1.0, 0.0, False
        self._rank = 32  # SMO leaves many variables free, but only this many were independent when last counted

    @property
    def is_on(self) -> bool:
        return self._patience == 0

    def observe(self, violation: float, support: int, work_ns: float) -> bool:
        """Whether the violation has halved, or has jumped because other rows have joined."""
        if support > 1.1 * self._support and not self._smo_gave_up:  # still gathering support vectors, not stalled
            self._support, self._since_ns = support, work_ns
        if self._milestone / 2 <= violation <= 4 * self._milestone:
            return False
        self._milestone, self._since_ns = violation, work_ns
        return True

    def plan(self, level: Level, free: int, smo_size: int, work_ns: float) -> tuple[int, float]:
        """The size of the block on which to try Newton's method now, or 0; and the work to allow it."""
        engine, patience = level.gram.engine, self._patience
        # While SMO solves its blocks, costly rounds are slow for their kernel rows, which Newton's method needs too.
        if not self._smo_gave_up and engine.is_costly(precise=False):
            patience *= _COSTLY_PATIENCE
        with_all_free = max(smo_size, free + max(smo_size // 2, free // 4))
        for size in (min(level.size, with_all_free), min(level.size, smo_size)):
            cost_ns = newton_ns(
                size, min(size, free, 2 * self._rank) if size <= smo_size else min(size, free)
            ) + size**2 * engine.value_ns(True)
            stalled = self._smo_gave_up or size > smo_size
            if stalled and size <= max(self._largest, smo_size) and work_ns - self._since_ns >= patience * cost_ns:
                return size, 8 * cost_ns
        return 0, 0.0

    def after_smo(self, rate: float, solved: bool) -> None:
        self._smo_rate, self._smo_gave_up = rate, not solved

    def after_newton(self, rate: float, work_ns: float, rank: int) -> None:
        self._since_ns, self._rank = work_ns, max(rank, 32)
        if rate > self._smo_rate:  # SMO would have slowed down too
            self._patience, self._smo_rate = 0.0, self._smo_rate / 2
        else:
            self._patience = max(1.0, 2 * self._patience)
