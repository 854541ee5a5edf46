"""Screening: for a costly kernel, coarse values find the support vectors, and exact ones are spent on little else.

1. Unless there is a start, solve a sample of the rows with coarse values. Estimate every gradient.
2. *Choose* the rows that violate most, and solve them with coarse values, as one block that is held in memory. Then
   check a wider *pool*, whose violators take the places of rows that the block does not need, and solve again.
   Estimate every other gradient again.
3. Do the same with exact values, for the rows that are now on the margin or near it.
4. Check all the other rows. One whose coarse gradient could hide a violation is *in doubt*, and gets its exact one.

So only rows with a coefficient of zero are left with coarse gradients, and each is clear of the margin by more than
its error. The estimates of steps 1, 2 and 4 are yielded, so that problems in lockstep share them.
"""

import math
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from fastsvm._gram.seam import Gram, HeldGram, Request, ScreenedGram, Solving, alone
from fastsvm._native.arrays import Index, Vector, arange, scattered
from fastsvm._solver.qp.kkt import check_kkt
from fastsvm._solver.qp.problem import Options, Problem, QPSolution, Status, Variables
from fastsvm._solver.shrinking import sample_of
from fastsvm._solver.solve import solve
from fastsvm._solver.state.monitor import Monitor

# To measure these again: python -m benchmarks.tuning embedded-even
# Tolerances and slacks are multiples of `Screening._unit`.
_SAMPLE_RATIO = 12
_MANY_NEW = 0.02, 1.5, 1.5, 1.5  # step 2 runs, up to four times, while violators per support vector exceed this
_CHOSEN, _POOLED = 0.9, 2.0  # the rows that it takes, for each support vector or violator
_LEAST_CHOSEN = 1.3  # and for each support vector
_FIRST_COARSE_TOL, _COARSE_TOL, _FIRST_EXACT_TOL = 0.8, 0.3, 0.03  # a first solve is only to see what must be exchanged
_NEAR, _NEAR_ERRORS = 0.03, 0.2  # step 3 chooses the rows whose slack is under this, plus this share of their error
_POOL, _POOL_ERRORS = 0.3, 0.7  # and likewise its pool
_MOST_EXCHANGES = 6
_USELESS_ERROR = 2.0  # in margins


class Screening:
    """Solves one C-SVC problem."""

    def __init__(self, problem: Problem, gram: ScreenedGram, options: Options, monitor: Monitor) -> None:
        self._problem = problem
        self._options = options
        self._monitor = monitor
        self._exact, self._coarse = gram, gram.coarse
        self._alpha = problem.start.copy()
        self._gradient = problem.linear.copy()
        self._variables = Variables(self._alpha, self._gradient, problem.lower, problem.upper, problem.groups)
        self._errors = np.zeros(len(self._alpha))  # bounds on those of the gradient
        # These three are of the variables that were solved for last.
        self._biases: Vector | None = None
        self._violation = 0.0
        self._status = Status.OUT_OF_ITERATIONS if monitor.steps >= max(1, monitor.max_steps) else Status.CONVERGED
        self._trusts_bounds = True
        self._unit = 1.0  # the margin, or less if most rows crowd around it, as they do against a rare class

    def first_guess(self) -> tuple[Vector, float]:
        """The alpha of step 1, and the share of the rows for which it suggests that exact values will be needed."""
        if self._alpha.any():
            return self._alpha, np.count_nonzero(self._alpha) / len(self._alpha)
        sample = sample_of(self._problem.upper > 0, _SAMPLE_RATIO)
        self._solve_coarsely(sample, sample[:0])
        # The errors grow with the root of the rows. If they would put most rows in doubt, coarse values are no help.
        is_useless = self._errors[sample].mean() * math.sqrt(_SAMPLE_RATIO) > _USELESS_ERROR
        return self._alpha, 1.0 if is_useless else np.count_nonzero(self._alpha) / len(sample)

    def solve(self) -> Solving[QPSolution]:
        self.first_guess()
        yield from self._estimate(arange(len(self._alpha)))
        for many in _MANY_NEW:
            slack = self._slack()
            n_support = np.count_nonzero(self._alpha)
            n_wanted = np.count_nonzero(slack < 0)
            order = np.argsort(slack, kind="stable")
            n_chosen = int(max(_CHOSEN * n_wanted, _LEAST_CHOSEN * n_support))
            chosen, waiting = np.sort(order[:n_chosen]), np.sort(order[n_chosen : int(_POOLED * n_wanted)])
            if n_wanted - n_support <= many * n_support or not self._may_solve(self._coarse, chosen):
                break
            self._solve_coarsely(chosen, waiting)
            yield from self._estimate(self._all_but(chosen))
        yield from self._finish_exactly()
        return self._solution()

    def _solve_coarsely(self, chosen: Index, waiting: Index) -> None:
        """Solve for `chosen`, and exchange some of them in place for any of the `waiting` variables that violate."""
        with self._gram_of(self._coarse, chosen) as gram:
            if len(waiting):
                self._solve_part(chosen, gram, _FIRST_COARSE_TOL * self._unit)
                self._estimate_alone(waiting)
                self._exchange(chosen, waiting, gram)
            self._solve_part(chosen, gram, _COARSE_TOL * self._unit)
        self._errors[chosen] = self._bound(self._coarse, self._alpha, self._problem.linear)[chosen]

    def _finish_exactly(self) -> Solving[None]:
        """Steps 3 and 4. They are seldom repeated, and then with more rows chosen, so they must end."""
        chosen = unsure = arange(0)
        while True:
            slack = self._slack()
            errors = self._bound(self._coarse, self._alpha, self._problem.linear)
            near = np.flatnonzero(slack < _NEAR * self._unit + _NEAR_ERRORS * errors)
            chosen = np.union1d(np.append(chosen, unsure), near)
            pool = np.union1d(chosen, np.flatnonzero(slack < _POOL * self._unit + _POOL_ERRORS * errors))
            if not self._may_solve(self._exact, chosen):
                return
            waiting = self._solve_exactly(chosen, np.setdiff1d(pool, chosen))
            yield from self._estimate(self._all_but(np.append(chosen, waiting)))
            others = self._all_but(chosen)
            self._settle_doubts(others)
            if not len(unsure := self._in_doubt(others)):
                return

    def _solve_exactly(self, chosen: Index, waiting: Index) -> Index:
        """Solve for `chosen`, and exchange some of them in place for any of the `waiting` variables that matter.

        Return the variables that are still waiting near the margin. Their gradients are up to date.
        """
        tol = self._options.tol
        with self._gram_of(self._exact, chosen) as gram:
            self._solve_part(chosen, gram, _FIRST_EXACT_TOL * self._unit if len(waiting) else tol)
            if not len(waiting) or self._has_stopped():
                return waiting[:0]
            self._estimate_alone(waiting)
            waiting = np.union1d(self._settle_doubts(waiting), waiting[self._slack()[waiting] < 3 * _NEAR * self._unit])
            for _ in range(_MOST_EXCHANGES):
                self._exchange(chosen, waiting, gram)
                alpha, gradient = self._alpha.copy(), self._gradient.copy()
                self._solve_part(chosen, gram, tol)
                self._catch_up(waiting, self._alpha - alpha, gradient)
                self._settle_doubts(waiting)
                if self._has_stopped() or not len(self._in_doubt(waiting)):
                    break
        return waiting

    def _exchange(self, chosen: Index, waiting: Index, gram: HeldGram) -> None:
        """Let waiting variables near the margin replace the chosen ones that are farthest from it, in all three."""
        slack = self._slack()
        near = _NEAR * self._unit + self._options.tol
        entering = np.argsort(slack[waiting], kind="stable")[: len(chosen)]
        leaving = np.argsort(-slack[chosen], kind="stable")[: len(entering)]
        gains = (slack[waiting[entering]] < near) & (slack[chosen[leaving]] > near)
        entering, leaving = entering[gains], leaving[gains]
        chosen[leaving], waiting[entering] = waiting[entering], chosen[leaving]
        gram.exchange(leaving, self._exact.indices[self._problem.rows[chosen[leaving]]])

    def _gram_of(self, gram: ScreenedGram, chosen: Index) -> AbstractContextManager[HeldGram]:
        self._monitor.work_ns += _block_ns(gram, chosen)
        return gram.held(self._problem.rows[chosen])

    def _may_solve(self, gram: Gram, chosen: Index) -> bool:
        """Whether no limit has been reached, or would be while a block is computed, which nothing can interrupt."""
        self._monitor.closing_ns = self._coarse.traits.costs.product_ns(len(self._alpha), len(chosen) // 2)
        if self._monitor.steps and not self._monitor.has_time_for(_block_ns(gram, chosen)):
            self._status = Status.OUT_OF_TIME
        return not self._has_stopped()

    def _has_stopped(self) -> bool:
        return self._status in (Status.OUT_OF_ITERATIONS, Status.OUT_OF_TIME)

    def _solve_part(self, chosen: Index, gram: Gram, tol: float) -> None:
        """Solve for the `chosen` variables, which include all that are nonzero."""
        alpha, _, lower, upper, groups = self._variables.take(chosen)
        part = Problem(arange(len(chosen)), self._problem.linear[chosen], lower, upper, alpha, groups)
        part.relative_C = 0.0 if alpha.any() else self._problem.relative_C
        options = replace(self._options, tol=max(tol, self._options.tol), is_screened=True)
        solution = alone(solve(part, gram, options, self._monitor))
        self._biases, self._violation, self._status = solution.biases, solution.violation, solution.status
        self._alpha[chosen], self._gradient[chosen] = solution.variables[:2]
        self._errors[chosen] = solution.error_bounds

    def _all_but(self, chosen: Index) -> Index:
        return np.delete(arange(len(self._alpha)), chosen)

    def _slack(self) -> Vector:
        """See `Variables.slack`. It is minus infinity for a support vector, which must always be chosen."""
        kkt = check_kkt(self._variables, 1)
        biases = kkt.biases if self._biases is None else self._biases
        slack = np.where(self._alpha == 0, self._variables.slack(biases), -np.inf)
        if not kkt.n_free:  # then the bias lies half way between these two
            slack[kkt.extremes[kkt.extremes >= 0]] = -np.inf
        return slack

    def _in_doubt(self, some: Index) -> Index:
        """Those of these variables, which are all zero, whose gradients do not show that they should stay so."""
        return some[~(self._slack()[some] > self._errors[some] + self._options.tol)]

    def _bound(self, gram: ScreenedGram, delta: Vector, before: Vector) -> Vector:
        """The errors of K @ delta on this back end, for a change in alpha before which the gradient was `before`."""
        squared_norm = float((delta * (before - self._gradient)).sum())
        return gram.product_errors(self._problem.rows, delta, max(0.0, squared_norm))

    def _product(self, gram: Gram, weights: Vector, some: Index) -> Solving[Vector]:
        """K[some] @ weights, whose work is counted."""
        used = np.flatnonzero(weights)
        used = used[scattered(len(used))]  # rows that are sorted by class would make large partial sums
        self._monitor.work_ns += gram.traits.costs.product_ns(len(some), len(used))
        return (yield Request(gram, self._problem.rows[used], weights[used], self._problem.rows[some]))

    def _estimate(self, some: Index) -> Solving[None]:
        """Give these variables coarse gradients."""
        linear = self._problem.linear
        self._gradient[some] = linear[some] - (yield from self._product(self._coarse, self._alpha, some))
        self._errors[some] = self._bound(self._coarse, self._alpha, linear)[some]
        self._unit = min(1.0, 2 * float(np.median(np.abs(self._slack()))))

    def _estimate_alone(self, some: Index) -> None:
        """`_estimate`, for so few variables that a sweep for all the problems would be wasted."""
        self._gradient[some] = self._problem.linear[some]
        self._errors[some] = 0.0
        self._catch_up(some, self._alpha, self._problem.linear)

    def _catch_up(self, some: Index, delta: Vector, before: Vector) -> None:
        """Update these gradients with coarse values. A small change in alpha adds only a small error."""
        self._gradient[some] -= alone(self._product(self._coarse, delta, some))
        self._errors[some] += self._bound(self._coarse, delta, before)[some]

    def _settle_doubts(self, some: Index) -> Index:
        """Compute the exact gradient of each of these variables that is in doubt, and return those."""
        doubtful = self._in_doubt(some) if self._trusts_bounds else some
        if len(doubtful) and self._coarse is not self._exact and not self._has_stopped():
            linear = self._problem.linear
            exact = linear[doubtful] - alone(self._product(self._exact, self._alpha, doubtful))
            errors = self._bound(self._exact, self._alpha, linear)[doubtful]
            is_bounded = np.abs(exact - self._gradient[doubtful]) <= errors + self._errors[doubtful]
            self._gradient[doubtful], self._errors[doubtful] = exact, errors
            if self._trusts_bounds and not is_bounded.all():  # the bounds are statistical, so these rows test them
                self._trusts_bounds = False
                return self._settle_doubts(some)
        return doubtful

    def _solution(self) -> QPSolution:
        kkt = check_kkt(self._variables, 1)
        unknown = self._errors[kkt.extremes].sum() if self._has_stopped() else 0.0
        violation = max(kkt.violation + unknown, self._violation)
        tol, steps = self._options.tol, self._monitor.steps
        return QPSolution(self._variables, kkt.biases, violation, tol, steps, self._status, self._exact, self._errors)


def _block_ns(gram: Gram, chosen: Index) -> float:
    return gram.traits.costs.product_ns(len(chosen), len(chosen) // 2)
