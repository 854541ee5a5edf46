"""The outer loop: rounds of SMO on working sets, inside nested levels of shrinking.

A level that finds most of its variables settled hands the rest to a narrower level. When that returns, the
gains it left behind are brought up to date from the net change alone. So cheap checks on few rows come before
costly ones on many, and no level finishes without having checked all of its own.
"""

import math

import numpy as np

from fastsvm._engines.gram import StoredGram
from fastsvm._native.arrays import Index, Vector, spaced
from fastsvm._native.tune import P
from fastsvm._solver import selection
from fastsvm._solver.level import Level
from fastsvm._solver.monitor import Monitor
from fastsvm._solver.newton import newton, newton_ns
from fastsvm._solver.problem import Problem, Status
from fastsvm._solver.selection import Survey
from fastsvm._solver.smo import smo

_STEP_NS, _STEP_NS_A_VARIABLE, _ROUND_NS = 60.0, 0.4, 200e3
_IDLE_ROUNDS = 40
_LARGEST_NEWTON = 4096


class NeedsFloat64Error(Exception):
    """Rounding in float32 has grown too large to steer by."""


class Descent:
    """Solves one problem, in one precision."""

    def __init__(self, problem: Problem, top: Level, monitor: Monitor) -> None:
        self._problem, self._monitor = problem, monitor
        self._precise = top.gram.precise
        self.status: Status | None = None
        self.energy = float(((top.variables.coef * top.noise) ** 2).sum())  # of the rounding errors in K @ coef
        self.path_energy = 0.0  # the same, for all the changes on the way
        self._support = int(np.count_nonzero(top.variables.coef))
        self._loudest = 0.0  # noise among the variables that last moved
        self._owed_ns = 0.0
        self._rounds = self._idle_rounds = 0
        self._objective = 0.0
        self._keep = P["KEEP"]
        # Newton's method is tried when SMO has wasted as much as it would cost, times `_patience`.
        self._milestone, self._milestone_ns, self._patience = np.inf, 0.0, P["NEWT"]
        self._smo_rate, self._smo_gave_up = 0.0, False
        self._largest_newton = min(_LARGEST_NEWTON, max(1024, math.isqrt(top.gram.engine.budget.size // 32)))

    def run(self, top: Level, target: float) -> None:
        self._milestone, self._milestone_ns = np.inf, self._monitor.work_ns
        if self._monitor.shrinking and not self._rounds and not self._support:
            self._seed(top, target)
        self._descend(top, target)

    def _working_set_size(self, level: Level) -> int:
        if level.gram.engine.working_set:
            return level.gram.engine.working_set
        if isinstance(level.gram, StoredGram):
            return level.size
        engine, size = level.gram.engine, min(P["Q"], P["QF"] * math.sqrt(level.size))
        # A block should cost no more than the rest of its round.
        rest_ns = engine.product_ns(level.size, int(size / 2), self._precise) + _ROUND_NS + 6.0 * level.size
        size = min(size, math.sqrt(P["BAL"] * rest_ns / engine.value_ns(self._precise)))
        return max(P["QMIN"], 64 * round(size / 64))

    def _stored_size(self, level: Level) -> int:
        """The most rows for which a narrower level holds its whole kernel matrix."""
        engine = level.gram.engine
        if isinstance(level.gram, StoredGram):
            return level.size
        return max(engine.working_set or 0, engine.worth_storing(P["STORED"], self._precise))

    def _seed(self, level: Level, target: float) -> None:
        """Solve roughly on a sample first. That shows most rows to be irrelevant before any is given weight."""
        if level.size < P["SEEDMIN"]:
            return
        variables, share = level.variables, level.size // P["SEED"]
        kinds = [np.flatnonzero(variables.upper > 0), np.flatnonzero(variables.upper <= 0)]
        quotas = [max(len(kind) // P["SEED"], share // 8) for kind in kinds]  # a rare class needs a voice
        keep = np.sort(
            np.concatenate([kind[spaced(len(kind), quota)] for kind, quota in zip(kinds, quotas, strict=True)])
        )
        violation = selection.survey(variables, self._problem.n_groups).violation
        self._delegate(level, keep, max(target, P["SEEDT"] * violation), seeding=True)

    def _descend(self, level: Level, target: float, due_violation: float = -np.inf, due_ns: float = np.inf) -> None:
        """Work until the level meets `target`, or has done enough that its parent should look again."""
        first = True
        while self.status is None:
            found = selection.survey(level.variables, self._problem.n_groups)
            self._last = found.violation
            if found.violation <= max(target, self._resolution()):
                return
            if not first and found.violation <= due_violation and self._monitor.work_ns >= due_ns:
                return
            self._monitor.record(found.violation, self._support)
            wanted = selection.rank(level.variables, found.offsets, found.violation, level.ranks, level.sides)
            if P["LOG"]:
                print(
                    f"size {level.size} gap {found.violation:.4f} free {found.free} wanted {wanted} sv {self._support} steps {self._monitor.steps} ms {self._monitor.work_ns / 1e6:.1f}"
                )
            self._wanted = wanted
            enough = max(
                int(self._keep * wanted),
                P["KMIN"],
                0 if isinstance(level.gram, StoredGram) else int(level.size / P["LAD"]),
            )
            keep = None
            if (
                self._monitor.shrinking
                and not (first and isinstance(level.gram, StoredGram))
                and enough < P["SHR"] * level.size
            ):
                keep = selection.most_relevant(level.ranks, enough, found.extremes)
            if keep is not None and len(keep) < 0.8 * level.size:
                self._delegate(level, keep, target, found.violation, final=due_ns == np.inf)
                if selection.survey(level.variables, self._problem.n_groups).violation > 4 * max(self._last, target):
                    self._keep = min(3, self._keep * P["ADAPT"])
            else:
                self._round(level, found, target, due_violation)
            first = False

    def _resolution(self) -> float:
        """The violation that rounding alone could cause."""
        return self._loudest * math.sqrt(self.energy) if self._precise else 0.0

    def _delegate(
        self,
        level: Level,
        keep: Index,
        target: float,
        violation: float = np.inf,
        seeding: bool = False,
        final: bool = False,
    ) -> None:
        """Descend on the `keep` variables alone, then bring the others' gains up to date."""
        child = level.narrowed(keep, self._stored_size(level))
        coef, gain = level.variables.coef, level.variables.gain
        rest = np.delete(np.arange(level.size), keep)
        likely_moved = min(len(keep), self._support + 64) // 2
        refresh_ns = level.gram.engine.product_ns(len(rest), likely_moved, self._precise)
        owed_ns = level.gram.engine.product_ns(len(rest), len(keep) // 2, self._precise)
        self._owed_ns += owed_ns
        try:
            if seeding:
                self._seed(child, target)
                self._descend(child, target)
            else:
                self._descend(child, target, P["RETG"] * violation, self._monitor.work_ns + P["RET"] * refresh_ns)
        finally:
            self._owed_ns -= owed_ns
            change = child.variables.coef - coef[keep]
            coef[keep] = child.variables.coef
        moved = np.flatnonzero(change)
        gain[keep] = child.variables.gain
        del child  # frees its share of the cache
        if len(moved):
            if P["LOG"]:
                print("  refresh", len(rest), len(moved))
            level.propagate(keep[moved], change[moved], rest)
            self._monitor.work_ns += level.gram.engine.product_ns(len(rest), len(moved), self._precise)

    def _round(self, level: Level, found: Survey, target: float, due_violation: float) -> None:
        """Improve one working set, and update the level's gains."""
        monitor, size = self._monitor, self._working_set_size(level)
        self.status = monitor.exhausted(self._owed_ns)
        if self.status is not None:
            return
        if found.violation < self._milestone / 2 or found.violation > self._milestone * 4:
            self._milestone, self._milestone_ns, self._idle_rounds = found.violation, monitor.work_ns, 0
        newton_size = self._newton_size(level, found, size)
        chosen = self._choose(level, found, newton_size or size, all_free=bool(newton_size))
        part = level.variables.take(chosen)
        before, began_ns = part.coef.copy(), monitor.work_ns
        whole = len(chosen) == level.size
        goal = max(
            target,
            self._resolution(),
            found.violation * (1e-4 if whole or newton_size else P["INNER"]),
            min(P["DUE"] * due_violation, P["INNER"] * found.violation),
        )

        if newton_size:
            block = (
                level.block(chosen)
                if self._precise
                else level.gram.engine.block(level.gram.rows[level.spots[chosen]], True)
            )
            steps, cost_ns = newton(
                block,
                part,
                self._problem.n_groups,
                goal,
                monitor.steps_left(4 * len(chosen) + 64),
                lambda: monitor.exhausted(self._owed_ns) is None,
            )
        else:
            steps, solved = smo(
                level.block(chosen),
                part,
                found.offsets,
                found.violation,
                goal,
                monitor.steps_left(P["STEPSW"] * len(chosen) + 1000 if whole else P["STEPS"] * max(len(chosen), 128)),
            )
            cost_ns = steps * (_STEP_NS + _STEP_NS_A_VARIABLE * len(chosen)) * (2 if self._precise else 1)
            self._smo_gave_up = not solved
        monitor.steps += steps
        improvement = self._commit(level, chosen, before, part.coef, found)
        monitor.work_ns += cost_ns + _ROUND_NS + 6.0 * level.size
        if P["LOG"]:
            print(
                "   ",
                "newton" if newton_size else "smo",
                len(chosen),
                steps,
                np.count_nonzero(before != part.coef),
                f"{improvement:.3g}",
            )

        rate = improvement / (monitor.work_ns - began_ns)
        if newton_size:
            self._patience = 0.0 if rate > self._smo_rate else max(1.0, 2 * self._patience)
            self._smo_rate *= 0.5 if rate > self._smo_rate else 1
            self._milestone_ns = monitor.work_ns
        else:
            self._smo_rate = rate
        self._rounds += 1
        self._objective += improvement
        self._idle_rounds = self._idle_rounds + 1 if improvement <= 1e-14 * abs(self._objective) else 0
        if self._idle_rounds > _IDLE_ROUNDS:
            if not self._precise:
                raise NeedsFloat64Error
            self.status = Status.AT_ROUNDING_LIMIT
        if not self._precise and self._loudest * math.sqrt(self.energy + self.path_energy) > 200 * target:
            raise NeedsFloat64Error

    def _newton_size(self, level: Level, found: Survey, smo_size: int) -> int:
        """The size of block on which to try Newton's method now, or 0."""
        whole_free = min(level.size, found.free + max(smo_size // 2, found.free // 4))
        wasted_ns = self._monitor.work_ns - self._milestone_ns
        for size, worthwhile in ((whole_free, whole_free <= self._largest_newton), (smo_size, self._smo_gave_up)):
            size = min(level.size, max(size, smo_size))
            cost_ns = newton_ns(size, min(size, found.free)) + size**2 * level.gram.engine.value_ns(True)
            if worthwhile and wasted_ns >= self._patience * cost_ns and (self._smo_gave_up or size > smo_size):
                return size
        return 0

    def _choose(self, level: Level, found: Survey, size: int, all_free: bool) -> Index:
        if level.size <= size:
            return np.arange(level.size)
        variables = level.variables
        if found.free <= size * (0.9 if all_free else P["FEW"]):
            kept = np.flatnonzero((variables.coef > variables.lower) & (variables.coef < variables.upper))
        else:
            kept = level.recent[: int(size * P["KEPT"])]
        chosen = np.empty(size, np.int64)
        chosen = chosen[
            : selection.choose(
                variables,
                level.ranks,
                level.sides,
                found.extremes,
                kept,
                self._rounds,
                P["JIT"] * (self._wanted > P["JMIN"] * size),
                chosen,
            )
        ]
        level.recent = chosen[level.ranks[chosen] > 0]
        return chosen

    def _commit(self, level: Level, chosen: Index, before: Vector, after: Vector, found: Survey) -> float:
        """Write a working set's new coefficients back. Returns the improvement in the objective."""
        changed = np.flatnonzero(after != before)
        moved, before, after = chosen[changed], before[changed], after[changed]
        self._monitor.work_ns += level.gram.round_ns(len(chosen), len(moved))
        if not len(moved):
            return 0.0
        variables, change, noise = level.variables, after - before, level.noise[moved]
        variables.coef[moved] = after
        slope = variables.gain[moved]
        level.propagate(moved, change)
        slope += variables.gain[moved] - 2 * found.offsets[variables.groups[moved]]
        self._support += np.count_nonzero(after) - np.count_nonzero(before)
        loud_change = change * noise
        self.energy = max(0.0, self.energy + float((loud_change * (after + before) * noise).sum()))
        self.path_energy += float((loud_change * loud_change).sum()) / 16
        self._loudest = float(noise.max())
        if self._problem.ceiling < np.inf and np.abs(after).max() >= self._problem.ceiling:
            self.status = Status.UNBOUNDED
        return float((change * slope).sum()) / 2
