"""One round: choose a working set, solve its block, and update the gains of the level."""

import math

import numpy as np

from fastsvm._native.arrays import Index, Vector
from fastsvm._solver import pacing, selection
from fastsvm._solver.level import Level
from fastsvm._solver.monitor import Monitor
from fastsvm._solver.newton import newton
from fastsvm._solver.problem import Problem, Status
from fastsvm._solver.selection import Survey
from fastsvm._solver.smo import smo

# How far a block's violation is reduced: for a part of the level, for all its free variables, and at the most.
_PARTIAL, _CLOSING, _THOROUGH = 0.1, 0.02, 1e-4
_IDLE_ROUNDS = 40
_PATCH, _STRIDE = 0.9, 0.7  # of a working set, and of a patch from one round to the next
_GLOBAL_EVERY = 5  # rounds; patches alone are slow to agree on one offset
_TOLERABLE_DRIFT = 200  # in targets; the bound is cautious, and what remains is corrected before stopping


class NeedsFloat64Error(Exception):
    """Rounding in float32 has grown too large to steer by."""


class Rounds:
    """Runs the rounds of one problem in one precision, and keeps account of their rounding errors."""

    def __init__(self, problem: Problem, top: Level, monitor: Monitor) -> None:
        self._problem, self._monitor, self._precise = problem, monitor, top.gram.precise
        self.switch = pacing.NewtonSwitch(top.gram.engine.budget.size)
        self.status: Status | None = None  # why no more rounds may run
        self.count = self._idle = 0
        self.support = int(np.count_nonzero(top.variables.coef))
        # Row i's gain is in error by about noise[i] * sqrt(energy + path_energy).
        self.energy = float(((top.variables.coef * top.noise) ** 2).sum())
        self.path_energy = 0.0
        self._loudest = 0.0  # noise, among the variables that last moved
        self._objective = 0.0
        # Sampling gives weight to more rows that end with none, so costly rows wait until the worst ones crawl.
        self._sampling = not top.gram.engine.is_costly(self._precise)
        self._patch_start = 0.0

    def resolution(self) -> float:
        """The violation that rounding alone could cause."""
        return self._loudest * math.sqrt(self.energy) if self._precise else 0.0

    def run(self, level: Level, found: Survey, violators: int, target: float, enough: float) -> None:
        """`level` must be freshly ranked. There is no use in going below a violation of `enough` just now."""
        monitor = self._monitor
        self.status = monitor.exhausted()
        if self.status is not None:
            return
        if self.switch.observe(found.violation, self.support, monitor.work_ns):
            self._idle = 0
        size, began_ns = pacing.working_set_size(level), monitor.work_ns
        newton_size, allowance_ns = self.switch.plan(level, found.free, size, began_ns)
        free_size = newton_size or pacing.closing_set_size(level, found.free, violators, size)
        chosen = self._choose(level, found, violators, free_size or size, all_free=bool(free_size))
        part, whole = level.variables.take(chosen), len(chosen) == level.size
        before = part.coef.copy()
        reduction = _CLOSING if free_size and not newton_size else _PARTIAL
        goal = max(target, self.resolution(), _THOROUGH * found.violation)
        goal = max(goal, min(enough if whole or newton_size else np.inf, reduction * found.violation))

        if newton_size:
            most_steps = monitor.steps_left(4 * len(chosen) + 64)
            steps, cost_ns, rank = newton(
                level.precise_block(chosen),
                part,
                self._problem.n_groups,
                goal,
                most_steps,
                allowance_ns,
                monitor.may_go_on,
            )
        else:
            most_steps = monitor.steps_left(1000 + (12 if free_size else 4) * len(chosen))
            steps, solved = smo(level.block(chosen), part, found.offsets, found.violation, goal, most_steps)
            cost_ns = pacing.smo_ns(steps, len(chosen), self._precise)
        improvement = self._commit(level, chosen, before, part.coef, found.offsets)
        monitor.steps += steps
        monitor.work_ns += cost_ns + pacing.overhead_ns(level)
        self.count += 1
        if 2 * violators > 3 * size and 8 * np.count_nonzero(part.coef != before) < len(chosen):
            self._sampling = True

        if newton_size:
            self.switch.after_newton(improvement / (monitor.work_ns - began_ns), monitor.work_ns, rank)
        else:
            self.switch.after_smo(improvement / (monitor.work_ns - began_ns), solved)
        self._check_progress(improvement, target)

    def _choose(self, level: Level, found: Survey, violators: int, size: int, all_free: bool) -> Index:
        if level.size <= size:
            return np.arange(level.size)
        variables = level.variables
        # Without overlap from round to round, the free variables zigzag.
        if found.free <= size * (0.9 if all_free else 0.5):
            kept = np.flatnonzero((variables.coef > variables.lower) & (variables.coef < variables.upper))
        else:
            kept = level.recent[: size // 2]
        crowded = not all_free and 2 * found.free > max(size, violators)
        if crowded and self.count % _GLOBAL_EVERY and level.by_locality is not None:
            # Free neighbours are coupled the most tightly, so it pays to solve for them together.
            covered = selection.favour_patch(
                variables, level.ranks, level.by_locality, int(_PATCH * size), self._patch_start
            )
            self._patch_start, kept = self._patch_start + _STRIDE * covered, kept[:0]
        elif self._sampling and 2 * violators > 3 * size:
            selection.shuffle_violators(level.ranks, self.count)
        chosen = np.empty(size, np.int64)
        chosen = chosen[
            : selection.choose(variables, level.ranks, level.sides, found.extremes, kept, self.count, chosen)
        ]
        level.recent = chosen[level.ranks[chosen] > 0]
        return chosen

    def _commit(self, level: Level, chosen: Index, before: Vector, after: Vector, offsets: Vector) -> float:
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
        slope += variables.gain[moved] - 2 * offsets[variables.groups[moved]]
        self.support += int(np.count_nonzero(after) - np.count_nonzero(before))
        loud_change = change * noise
        self.energy = max(0.0, self.energy + float((loud_change * (after + before) * noise).sum()))
        self.path_energy += float((loud_change * loud_change).sum()) / 16  # only the rounding of sums is new each time
        self._loudest = float(noise.max())
        return float((change * slope).sum()) / 2

    def _check_progress(self, improvement: float, target: float) -> None:
        self._objective += improvement
        self._idle = 0 if improvement > 1e-14 * abs(self._objective) else self._idle + 1
        if not self._precise:
            drift = self._loudest * math.sqrt(self.energy + self.path_energy)
            if improvement < 0 or self._idle > _IDLE_ROUNDS // 4 or not drift <= _TOLERABLE_DRIFT * target:
                raise NeedsFloat64Error
        elif self._idle > _IDLE_ROUNDS:
            self.status = Status.AT_ROUNDING_LIMIT
