"""The one quadratic programme (QP) to which every formulation reduces.

    maximise    linear'alpha - alpha'K alpha / 2
    subject to  lower <= alpha <= upper, and the sum of alpha over each of one or two groups stays as it starts.

alpha is signed: it is LIBSVM's y * alpha, so the labels are in the bounds and not in K.

The *gradient* is always that of this maximised objective, linear - K alpha. It is LIBSVM's -y * G, so raising a
variable with a high gradient and lowering one with a low gradient improves the objective.

At the optimum each group has a *bias* b, such that every variable that can rise has a gradient of at most b and
every variable that can fall has a gradient of at least b. These are the KKT conditions. The *violation* is the
greatest gradient among the variables that can rise less the least among those that can fall, in the worse group.
It is the m(alpha) - M(alpha) by which LIBSVM stops.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from fastsvm._gram.seam import Gram
from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.segments import Segments


class KnownProduct(NamedTuple):
    """K @ alpha from an earlier solve, with a bound on the error of each entry."""

    alpha: Vector
    values: Vector
    error_bounds: Vector


@dataclass
class Problem:
    """One QP or, for `solve_stored`, many of them end to end.

    Attributes
    ----------
    rows : each variable's row of the Gram matrix, in increasing order. In regression, two variables share a row.
    start : a feasible alpha.
    groups : each variable's group, as int8. Only the nu formulations have two groups.
    least_scale, scale_slopes : see `scale`. The first has an entry for each QP.
    degenerate_scale : a scale below this suggests that the problem has no useful solution.
    relative_C : a typical bound, times a typical K[i, i], over the scale. The larger it is, the slower SMO
        converges from a cold start. It is 0 for a warm start.
    max_growth : `start` stays feasible when it is multiplied by any factor from 1 up to this.
    unbounded : whether the nonzero bounds only stand in for infinite ones, as they do for a hard margin.
    known : a product that may save computing the first gradient.
    """

    rows: Index
    linear: Vector
    lower: Vector
    upper: Vector
    start: Vector
    groups: Array
    n_groups: int = 1
    variables_per_row: int = 1
    least_scale: Vector = field(default_factory=lambda: np.ones(1))
    scale_slopes: tuple[float, float] = 0.0, 0.0
    degenerate_scale: float = 0.0
    relative_C: float = 0.0
    max_growth: float = 1.0
    unbounded: bool = False
    known: KnownProduct | None = None

    def variables_of(self, rows: Segments) -> Segments:
        return rows if self.variables_per_row == 1 else Segments(rows.sizes * self.variables_per_row)

    def scale(self, biases: Vector | None) -> float:
        """The size of the gradients that matter, at these biases or before any are known. Below 1 it tightens `tol`."""
        first, last = self.scale_slopes
        if biases is None:
            return np.inf if first or last else float(self.least_scale[0])
        return float(max(self.least_scale[0], first * biases[0] + last * biases[-1]))


def snap_to_bounds(alpha: Vector, lower: Vector, upper: Vector) -> Vector:
    """Clip alpha to its bounds, and put any entry that is within a rounding error of a bound exactly on it."""
    return np.where(alpha >= upper * (1 - 1e-13), upper, np.where(alpha <= lower * (1 - 1e-13), lower, alpha))


class Variables(NamedTuple):
    """The solver's state, as compiled code takes it."""

    alpha: Vector
    gradient: Vector
    lower: Vector
    upper: Vector
    groups: Array

    def take(self, indices: Index) -> "Variables":
        return Variables(*(array[indices] for array in self))

    def are_free(self) -> Array:
        """Which variables lie strictly between their bounds."""
        return (self.alpha > self.lower) & (self.alpha < self.upper)

    def slack(self, biases: Vector) -> Vector:
        """How far each gradient is from violating the KKT conditions. It is at most 0 if the variable is free."""
        excess = self.gradient - biases[self.groups]
        rising = np.where(self.alpha < self.upper, -excess, np.inf)
        return np.minimum(rising, np.where(self.alpha > self.lower, excess, np.inf))


class Status(IntEnum):
    """Why the solver stopped. These numbers are the public `fit_status_`."""

    CONVERGED = 0
    OUT_OF_ITERATIONS = 1
    OUT_OF_TIME = 2
    AT_ROUNDING_LIMIT = 3
    UNBOUNDED = 4  # a hard margin does not exist
    COLLAPSED = 5  # the margin of a nu-SVC is zero


@dataclass(frozen=True)
class Options:
    """What the user's parameters ask of the solver."""

    tol: float
    shrinking: bool = True
    max_steps: float = np.inf  # for each problem
    deadline: float = np.inf  # for all the problems of a fit, by time.perf_counter
    is_screened: bool = False  # whether the problem is a part that `screening` chose, so that nearly all of it matters


class Solution(NamedTuple):
    """What a formulation makes models of. The arrays between the first and the last have an entry for each problem."""

    variables: Variables
    biases: Array  # (problems, groups)
    violations: Vector
    tolerances: Vector
    steps: Index
    status: Index
    error_bounds: Vector


@dataclass
class QPSolution:
    """What the outer loop finds for one problem."""

    variables: Variables
    biases: Vector  # one for each group
    violation: float
    tolerance: float  # `tol` after scaling
    steps: int
    status: Status
    gram: Gram  # in the dtype that the problem turned out to need
    error_bounds: Vector  # for each gradient

    def as_batch(self) -> Solution:
        violations, tolerances = np.array([[self.violation], [self.tolerance]])
        steps, status = np.array([[self.steps], [self.status]], np.int64)
        return Solution(self.variables, self.biases[None], violations, tolerances, steps, status, self.error_bounds)
