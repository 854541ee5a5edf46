"""Takes a problem to its optimum, and makes sure that rounding has not faked it.

Gains are updated incrementally, often from float32 kernel values, so each carries an error bound. Before the
solver stops, every gain close enough to its threshold for that error to matter is confirmed in float64.
"""

import math

import numpy as np

from fastsvm._engines.gram import Gram
from fastsvm._engines.spread import FLOAT32_BIAS
from fastsvm._native.arrays import Array, Index, Vector, scattered, spaced
from fastsvm._solver.descent import Descent
from fastsvm._solver.level import Level
from fastsvm._solver.monitor import Monitor
from fastsvm._solver.problem import KnownSums, Problem, Solution, Status, Variables, snapped
from fastsvm._solver.rounds import NeedsFloat64Error, Rounds
from fastsvm._solver.selection import Survey, survey

_AIM = 0.95  # of the tolerance, so that confirming the gains seldom reopens the problem
_ALLOWED_ERROR = 0.125  # of the tolerance, in one gain
_PROBED_ROWS = 64
_MOST_AUDITS = 4
_STALE = 4  # times the error of fresh sums


class Attempt:
    """A solve in one precision. It updates `coef` in place, so that another can carry on from there."""

    def __init__(
        self, problem: Problem, coef: Vector, gram: Gram, tol: float, monitor: Monitor, stretch: float
    ) -> None:
        """`coef` may first be multiplied by up to `stretch`, if that improves the objective."""
        self._problem, self._gram, self._tol, self._monitor = problem, gram, tol, monitor
        self._rows, self._in_float32 = gram.rows[problem.spots], not (gram.precise or gram.engine.through_w)
        self._variables = Variables(coef, problem.linear.copy(), problem.lower, problem.upper, problem.groups)
        self._noise = gram.engine.noise(self._rows, gram.precise)
        self._top = Level(self._variables, self._noise, gram, problem.spots)
        known = problem.known if self._can_use(problem.known) else None
        sums = self._fresh_sums() if known is None else known.values
        factor = self._stretch(sums, stretch) if stretch > 1 and coef.any() else 1.0
        self._variables.gain[:] -= factor * sums
        self._rounds = Rounds(problem, self._top, monitor)
        self._errors = (
            self._error_bound(self._rounds.energy, problem.linear) if known is None else factor * known.errors
        )

    def _can_use(self, known: KnownSums | None) -> bool:
        """Whether they are sums for these coefficients, and not much worse than fresh ones in float32."""
        coef = self._variables.coef
        if known is None or not self._in_float32 or np.abs(coef - known.coef).sum() > 1e-11 * np.abs(coef).sum():
            return False
        return bool(known.errors.max() <= _STALE * self._noise.max() * math.sqrt(((coef * self._noise) ** 2).sum()))

    def _fresh_sums(self) -> Vector:
        gram, (support, weights) = self._gram, self._support()
        if not len(support):
            return np.zeros(len(self._rows))
        self._monitor.work_ns += gram.engine.product_ns(len(gram.rows), len(support), gram.precise)
        return self._top.product(support, weights)[self._problem.spots]

    def _stretch(self, sums: Vector, most: float) -> float:
        coef, problem = self._variables.coef, self._problem
        slope, curvature = (coef * problem.linear).sum(), (coef * sums).sum()
        factor = most if slope >= most * curvature else max(1.0, slope / curvature) if curvature > 0 else 1.0
        coef[:] = snapped(coef * factor, problem.lower, problem.upper)
        return float(factor)

    def finish(self) -> Solution:
        aim, audits = self._tolerance(np.full(self._problem.n_groups, np.inf)), 0
        while True:
            self._improve(_AIM * aim)
            stopped = self._rounds.status
            found, tolerance, resolution = self._assess()
            reachable = max(tolerance, resolution)
            if stopped is None and min(found.violation, aim) > reachable:
                aim = max(tolerance, aim / 16)  # the problem's scale is itself only as accurate as the solve
                if tolerance < self._tol * self._problem.doubtful_scale:
                    self._monitor.ration(Status.COLLAPSED)
                continue
            if self._audit(found, max(reachable, found.violation)):
                audits += 1
                found, tolerance, resolution = self._assess()
                if stopped is None and found.violation > max(tolerance, resolution) and audits <= _MOST_AUDITS:
                    continue
            if max(found.violation, resolution) <= tolerance:
                status = Status.CONVERGED
            elif stopped is None and not self._gram.precise:
                raise NeedsFloat64Error
            else:
                status = stopped or Status.AT_ROUNDING_LIMIT
            self._monitor.record(found.violation, self._rounds.support)
            violation = found.violation if resolution <= tolerance else max(found.violation, resolution)
            return Solution(
                self._variables,
                found.offsets,
                violation,
                tolerance,
                self._monitor.steps,
                status,
                self._gram,
                self._errors,
            )

    def _tolerance(self, offsets: Vector) -> float:
        return self._tol * min(1.0, self._problem.scale(offsets))

    def _assess(self) -> tuple[Survey, float, float]:
        found = survey(self._variables, self._problem.n_groups)
        return found, self._tolerance(found.offsets), self._resolution(found)

    def _improve(self, target: float) -> None:
        coef, gain, self._rounds.path_energy = self._variables.coef.copy(), self._variables.gain.copy(), 0.0
        Descent(self._problem, self._rounds, self._monitor).run(self._top, target)
        net_energy = (((self._variables.coef - coef) * self._noise) ** 2).sum()
        self._errors += self._error_bound(net_energy + self._rounds.path_energy, gain)

    def _error_bound(self, energy: float, earlier_gain: Vector) -> Vector:
        """For the products that have changed the gains since they were `earlier_gain`."""
        bias = FLOAT32_BIAS if self._in_float32 else 0.0
        return self._noise * math.sqrt(energy) + bias * np.abs(self._variables.gain - earlier_gain)

    def _support(self) -> tuple[Index, Vector]:
        net: Array = np.bincount(self._problem.spots, self._variables.coef)
        support = np.flatnonzero(net)
        return support, net[support]

    def _resolution(self, found: Survey) -> float:
        """The least violation that float64 can vouch for."""
        noise = self._noise if self._gram.precise else self._gram.engine.noise(self._rows, True)
        size = math.sqrt(((self._variables.coef * noise) ** 2).sum())
        errors = noise * size + 4e-16 * np.abs(self._problem.linear)
        if errors.max() < 1e-3 * found.violation:
            return float(errors.max())
        return float(errors[self._variables.slack(found.offsets) <= errors + found.violation].max(initial=0))

    def _audit(self, found: Survey, tolerance: float) -> bool:
        """Recompute in float64 the gains whose errors could matter. Returns whether there were any."""
        allowed, errors, gain = _ALLOWED_ERROR * tolerance, self._errors, self._variables.gain
        if errors.max() <= allowed:
            return False
        near = np.flatnonzero(self._variables.slack(found.offsets) <= 2 * errors + tolerance)
        if not (errors[near] > allowed).any():
            return False
        if len(near) > 4 * _PROBED_ROWS and errors[near].max() < 32 * allowed:
            # The bound is cautious. Try the rows it fears most, and a spread of others.
            feared = np.argpartition(errors[near], -_PROBED_ROWS // 2)[-_PROBED_ROWS // 2 :]
            probed = near[np.union1d(feared, spaced(len(near), _PROBED_ROWS // 2))]
            if np.abs(self._true_gains(probed) - gain[probed]).max() <= allowed / 2:
                return False
        gain[near], errors[near] = self._true_gains(near), 0.0
        return True

    def _true_gains(self, at: Index) -> Vector:
        support, weights = self._support()
        order = scattered(len(support))  # rows sorted by class would make large partial sums
        sums = self._gram.engine.product(self._rows[at], self._gram.rows[support[order]], weights[order], True)
        return self._problem.linear[at] - sums
