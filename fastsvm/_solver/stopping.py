"""Decides whether the solver has really reached the optimum, or whether rounding only makes it look so."""

import math

import numpy as np

from fastsvm._native.arrays import Index, Vector, scattered, spaced
from fastsvm._solver.qp.kkt import KKT, check_kkt
from fastsvm._solver.qp.problem import Options, Problem, QPSolution, Status
from fastsvm._solver.state.active_set import ActiveSet
from fastsvm._solver.state.monitor import Monitor
from fastsvm._solver.state.rounding import ALLOWED_ERROR, FLOAT_SPACING, MARGIN, RoundingErrors

_PROBED_ROWS = 64
_MOST_CORRECTIONS = 4


class StoppingRule:
    """Sets the tolerance of each pass, and judges its result on all the variables.

    A *tolerance* is the violation at which something counts as solved. The problem's is the user's `tol`, times the
    problem's scale if that is below 1. Each active set and each subproblem has one too. The *resolution* is the least
    violation that float64 can confirm.
    """

    def __init__(
        self, problem: Problem, outermost: ActiveSet, rounding: RoundingErrors, options: Options, monitor: Monitor
    ) -> None:
        self._problem = problem
        self._outermost = outermost
        self._rounding = rounding
        self._monitor = monitor
        self._variables = outermost.variables
        self._tol = options.tol
        self._is_solved_further = options.is_screened or outermost.gram.traits.costs.reads_whole_rows
        self._float64 = outermost.gram.in_float64()
        self._known_tolerance = self._tolerance(None)
        self._n_corrections = 0
        self._hidden_violation = 0.0  # what errors beyond ALLOWED_ERROR may add to the violation

    def begin_pass(self) -> float:
        """The violation that the next pass should reach."""
        self._rounding.begin_pass()
        return MARGIN * self._known_tolerance

    def end_pass(self, stopped: Status | None) -> QPSolution | None:
        """The solution, or None if another pass is needed. `stopped` is the reason why no more rounds may run."""
        self._rounding.end_pass()
        kkt, tolerance, resolution = self._assess()
        reachable = max(tolerance, resolution)
        if stopped is None and min(kkt.violation, self._known_tolerance) > reachable:
            # The problem's scale has tightened the tolerance. That scale is itself only as accurate as the solution,
            # so approach it in steps.
            self._known_tolerance = max(tolerance, self._known_tolerance / 16)
            if tolerance < self._tol * self._problem.degenerate_scale:
                self._monitor.limit_work(Status.COLLAPSED)
            return None
        if self._correct_gradient(kkt, max(reachable, kkt.violation)):
            self._n_corrections += 1
            kkt, tolerance, resolution = self._assess()
            may_go_on = stopped is None and self._n_corrections <= _MOST_CORRECTIONS
            if may_go_on and kkt.violation > max(tolerance, resolution):
                return None
        converged = max(kkt.violation, resolution) <= tolerance
        status = Status.CONVERGED if converged else stopped or Status.AT_ROUNDING_LIMIT
        self._monitor.report(kkt.violation)
        violation = max(kkt.violation + self._hidden_violation, resolution if resolution > tolerance else -np.inf)
        errors = self._rounding.error_bounds
        gram = self._outermost.gram
        return QPSolution(self._variables, kkt.biases, violation, tolerance, self._monitor.steps, status, gram, errors)

    def _tolerance(self, biases: Vector | None) -> float:
        return self._tol * min(1.0, self._problem.scale(biases))

    def _assess(self) -> tuple[KKT, float, float]:
        """The KKT conditions, the tolerance that applies, and the least violation that float64 can confirm."""
        kkt = check_kkt(self._variables, self._problem.n_groups)
        factors = self._float64.traits.error_factors[self._float64.indices[self._problem.rows]]
        variance = ((self._variables.alpha * factors) ** 2).sum()
        errors = factors * math.sqrt(variance) + FLOAT_SPACING * np.abs(self._problem.linear)
        if not errors.max() < 1e-3 * kkt.violation:  # they may matter, so count only those near a violation
            errors = errors[self._variables.slack(kkt.biases) <= errors + kkt.violation]
        return kkt, self._tolerance(kkt.biases), float(errors.max(initial=0))

    def _correct_gradient(self, kkt: KKT, tolerance: float) -> bool:
        """Recompute in float64 each gradient whose error could hide a violation. Return whether there were any."""
        self._hidden_violation = 0.0
        allowed = ALLOWED_ERROR * tolerance
        errors = self._rounding.error_bounds
        if errors.max() <= allowed:
            return False
        near = np.flatnonzero(self._variables.slack(kkt.biases) <= 2 * errors + tolerance)
        if not (errors[near] > allowed).any():
            return False
        n_largest = _PROBED_ROWS // 2 + int(np.count_nonzero(errors[near] >= 32 * allowed))
        if len(near) > 8 * n_largest:
            # The error bounds are cautious, so first measure the true error where they are largest, and on a sample.
            largest = np.argpartition(errors[near], -n_largest)[-n_largest:]
            probed = near[np.union1d(largest, spaced(len(near), _PROBED_ROWS // 2))]
            error = 2 * np.abs(self._float64_gradient(probed) - self._variables.gradient[probed]).max()
            # Solving a wide problem further leaves room for more error, which spares much work in float64.
            room = max(0.0, tolerance - kkt.violation) if self._is_solved_further else 0.0
            if (hidden := 2 * (error - allowed)) <= room:
                self._hidden_violation = max(0.0, hidden)
                return False
        self._variables.gradient[near] = self._float64_gradient(near)
        errors[near] = 0.0
        return True

    def _float64_gradient(self, indices: Index) -> Vector:
        columns, weights = self._outermost.support()
        order = scattered(len(columns))  # rows that are sorted by class would make large partial sums
        product = self._float64.product(columns[order], weights[order], self._problem.rows[indices])
        return self._problem.linear[indices] - product
