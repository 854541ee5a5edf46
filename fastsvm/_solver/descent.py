"""The outer loop: rounds of work inside nested levels of shrinking.

A level that finds most of its variables settled hands the rest to a narrower level. When that returns, the
gains it left behind are brought up to date from the net change alone. So cheap checks on few rows come before
costly ones on many, and no level finishes without having checked all of its own.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from fastsvm._engines.gram import StoredGram
from fastsvm._native.arrays import Index, spaced
from fastsvm._solver import pacing, selection
from fastsvm._solver.level import Level
from fastsvm._solver.monitor import Monitor
from fastsvm._solver.problem import Problem
from fastsvm._solver.rounds import Rounds

_SEEDED_SIZE, _SEED_RATIO = 8000, 8
_SPARE = 1.5  # a narrower level has this many variables for each that is free or in violation,
_LADDER = 3  # and at least this fraction of its parent's, so that a wrong guess is caught by a cheap check
_SMALLEST_LEVEL, _SMALLEST_STIFF_LEVEL = 128, 1500
_PROGRESS = 0.25  # of the violation, before a parent looks again
_WORK_FOR_A_LOOK = 1.5  # times the cost of that look


@dataclass(frozen=True)
class _Recall:
    """A level returns to its parent once it is below `violation` and the work done has reached `work_ns`."""

    violation: float = 0.0
    work_ns: float = np.inf


class Descent:
    def __init__(self, problem: Problem, rounds: Rounds, monitor: Monitor) -> None:
        self._n_groups, self._rounds, self._monitor = problem.n_groups, rounds, monitor

    def run(self, top: Level, target: float) -> None:
        if self._monitor.shrinking and not self._rounds.count and not self._rounds.support:
            self._seed(top, target)
        self._descend(top, target, _Recall())

    def _seed(self, level: Level, target: float) -> None:
        """Solve roughly on a sample first. That shows most rows to be irrelevant before any is given weight."""
        if level.size < _SEEDED_SIZE:
            return
        rising = level.variables.upper > 0
        least = level.size // _SEED_RATIO**2  # a rare class needs a voice
        kinds = np.flatnonzero(rising), np.flatnonzero(~rising)
        keep = np.concatenate([kind[spaced(len(kind), max(len(kind) // _SEED_RATIO, least))] for kind in kinds])
        rough = max(target, _PROGRESS * selection.survey(level.variables, self._n_groups).violation)
        with self._narrowed(level, np.sort(keep)) as child:
            self._seed(child, target)
            self._descend(child, rough, _Recall())

    def _descend(self, level: Level, target: float, recall: _Recall) -> None:
        rounds, monitor, stored, first = self._rounds, self._monitor, isinstance(level.gram, StoredGram), True
        while rounds.status is None:
            found = selection.survey(level.variables, self._n_groups)
            if found.violation <= max(target, rounds.resolution()):
                return
            if not first and found.violation <= recall.violation and monitor.work_ns >= recall.work_ns:
                return
            monitor.record(found.violation, rounds.support)
            wanted = level.size
            if not (stored and first):  # a stored level's first round often finishes it
                wanted = selection.rank(level.variables, found.offsets, found.violation, level.ranks, level.sides)
            first = False
            # When ill-conditioned, small gains move the model far, and say little about who is settled.
            smallest = _SMALLEST_STIFF_LEVEL if rounds.switch.is_on else _SMALLEST_LEVEL
            enough = max(int(_SPARE * wanted), smallest, 0 if stored else level.size // _LADDER)
            if monitor.shrinking and enough < 0.6 * level.size:
                keep = selection.most_relevant(level.ranks, enough, found.extremes)
                if len(keep) < 0.8 * level.size:  # ties can keep more than was asked
                    self._delegate(level, keep, target, found.violation)
                    continue
            rounds.run(level, found, wanted - found.free, target, _PROGRESS * recall.violation)

    def _delegate(self, level: Level, keep: Index, target: float, violation: float) -> None:
        look_ns = level.refresh_ns(len(keep), min(len(keep), self._rounds.support + 64) // 2)
        with self._narrowed(level, keep) as child:
            self._descend(
                child, target, _Recall(_PROGRESS * violation, self._monitor.work_ns + _WORK_FOR_A_LOOK * look_ns)
            )

    @contextmanager
    def _narrowed(self, level: Level, keep: Index) -> Iterator[Level]:
        """A level of the `keep` variables. On leaving it, the others' gains are brought up to date."""
        child, coef = level.narrowed(keep, pacing.stored_size(level)), level.variables.coef
        debts = self._monitor.debts
        debts.append(lambda: level.refresh_ns(len(keep), min(len(keep), self._rounds.support)))
        try:
            yield child
        finally:  # a change of precision carries on from these coefficients
            debts.pop()
            change = child.variables.coef - coef[keep]
            coef[keep] = child.variables.coef
        level.variables.gain[keep] = child.variables.gain
        moved = np.flatnonzero(change)
        if len(moved):
            level.propagate(keep[moved], change[moved], np.delete(np.arange(level.size), keep))
            self._monitor.work_ns += level.refresh_ns(len(keep), len(moved))
