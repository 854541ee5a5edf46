"""Keeps account of the rounding errors in the gradient.

The gradient is updated step by step, often from float32 kernel values. K[i, j] errs by about factors[i] * factors[j],
and the errors are taken to be independent. So gradient i errs by about factors[i] * sqrt(variance), where the
*variance* is the sum of (alpha[j] * factors[j])**2. The same kernel value is rounded the same way every time, so only
the net change in alpha counts there. Rounding the sums is new in every round, and adds a smaller *summation variance*.
"""

import math

import numpy as np

from fastsvm._native.arrays import FLOAT32, FLOAT32_SUM_ERROR, Vector
from fastsvm._solver.state.active_set import ActiveSet
from fastsvm._solver.state.rounds import Update

MARGIN = 0.95  # a pass solves to this share of the tolerance, so that correcting the gradient seldom needs another
ALLOWED_ERROR = 0.125  # the share of the tolerance by which one gradient may be wrong
FLOAT_SPACING = 4e-16  # two float64 values that differ by this share are within a few roundings of each other
# To measure these again: python -m benchmarks.tuning stiff generated-stiff
_IDLE_ROUNDS_FLOAT32, _IDLE_ROUNDS_FLOAT64 = 10, 40
_SUMMATION_SHARE = 1 / 16  # rounding a sum is taken to cost a quarter of the error of its kernel values
_TOLERABLE_ERROR = 200  # times the tolerance; the estimate is cautious, and the stopping rule corrects what remains
_STEERING_ERROR = 0.2  # or times the violation, as float32 is twice as quick for as long as it can steer


class RoundingErrors:
    def __init__(self, outermost: ActiveSet, linear: Vector, error_bounds: Vector | None) -> None:
        """Without known `error_bounds` on its errors, the gradient is taken to be one product away from `linear`."""
        self._variables = outermost.variables
        self._factors = outermost.error_factors
        self._in_float32 = outermost.gram.dtype == FLOAT32
        self._sum_error = FLOAT32_SUM_ERROR if outermost.gram.traits.sums_in_float32 else 0.0
        self._variance = float(((self._variables.alpha * self._factors) ** 2).sum())
        self._summation_variance = 0.0
        self._largest_factor = self._mean_factor = 0.0  # among the variables that moved last
        self.error_bounds = self._error_since(linear, self._variance) if error_bounds is None else error_bounds

    def begin_pass(self) -> None:
        self._alpha_before = self._variables.alpha.copy()
        self._gradient_before = self._variables.gradient.copy()
        self._summation_variance = 0.0

    def end_pass(self) -> None:
        """Add the errors of this pass to `error_bounds`."""
        net_variance = (((self._variables.alpha - self._alpha_before) * self._factors) ** 2).sum()
        self.error_bounds += self._error_since(self._gradient_before, net_variance + self._summation_variance)

    def record(self, update: Update, active: ActiveSet) -> None:
        if len(update.changed):
            factors = active.error_factors[update.changed]
            scaled = (update.after - update.before) * factors
            self._variance = max(0.0, self._variance + float((scaled * (update.after + update.before) * factors).sum()))
            self._summation_variance += float((scaled * scaled).sum()) * _SUMMATION_SHARE
            self._largest_factor, self._mean_factor = float(factors.max()), float(factors.sum()) / len(factors)

    def resolution(self, biases: Vector) -> float:
        """The violation that rounding alone could cause in float64.

        Kernel values in float32 do not count, as float64 can take over. But however small alpha is, gradients that
        lie near a bias cannot be closer than the spacing of the floats there.
        """
        of_products = 0.0 if self._in_float32 else self._largest_factor * math.sqrt(self._variance)
        return max(of_products, FLOAT_SPACING * max(map(abs, biases.tolist())))

    def prevents_progress(self, improvement: float, idle_rounds: int, tolerance: float, violation: float) -> bool:
        """Whether this dtype has become too coarse to make headway from `violation` towards `tolerance`."""
        if not self._in_float32:
            return idle_rounds > _IDLE_ROUNDS_FLOAT64
        error = self._mean_factor * math.sqrt(self._variance + self._summation_variance)
        tolerable = max(_TOLERABLE_ERROR * tolerance, _STEERING_ERROR * violation)
        return improvement < 0 or idle_rounds > _IDLE_ROUNDS_FLOAT32 or not error <= tolerable

    def _error_since(self, earlier: Vector, variance: float) -> Vector:
        """A bound on the error of the products that have changed the gradient since it was `earlier`."""
        return self._factors * math.sqrt(variance) + self._sum_error * np.abs(self._variables.gradient - earlier)
