"""The one quadratic programme.

    maximise    linear'a - a'Ka / 2
    subject to  lower <= a <= upper, and the sum of a over each of one or two groups staying as it starts.

The *gain* of a variable is the objective's slope along it, linear - Ka. At the optimum each group has an
*offset* such that no variable that can rise has a gain above it, and none that can fall has a gain below it.
The *violation* is the greatest gain among those that can rise less the least among those that can fall,
in the worse group. It is LIBSVM's stopping measure.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from fastsvm._engines.gram import Gram
from fastsvm._native.arrays import Array, Index, Vector


class KnownSums(NamedTuple):
    """K @ coef for each variable, and a bound on the error in each."""

    coef: Vector
    values: Vector
    errors: Vector


@dataclass
class Problem:
    spots: Index  # each variable's row of the Gram matrix, in rising order; two may share one
    linear: Vector
    lower: Vector
    upper: Vector
    start: Vector
    groups: Array  # int8
    n_groups: int = 1
    scale: Callable[[Vector], float] = field(default=lambda offsets: 1.0)  # of the gains; tol shrinks with it
    doubtful_scale: float = 0.0  # a scale below this suggests that the problem is degenerate
    stiffness: float = 0.0  # a typical bound times the size of the kernel, over the scale; 0 for a warm start
    stretch: float = 1.0  # `start` stays feasible when multiplied by up to this
    unbounded: bool = False  # the bounds, other than zero, stand for infinite ones
    known: KnownSums | None = None  # from an earlier problem with the same variables


def snapped(coef: Vector, lower: Vector, upper: Vector) -> Vector:
    """Put coefficients that scaling has left a rounding error from a bound exactly on it."""
    return np.where(coef >= upper * (1 - 1e-13), upper, np.where(coef <= lower * (1 - 1e-13), lower, coef))


class Variables(NamedTuple):
    """The solver's state, as compiled code takes it."""

    coef: Vector
    gain: Vector
    lower: Vector
    upper: Vector
    groups: Array

    def take(self, at: Index) -> "Variables":
        return Variables(*(array[at] for array in self))

    def slack(self, offsets: Vector) -> Vector:
        """How far each gain is from making its variable move; zero or less if it is free or in violation."""
        excess = self.gain - offsets[self.groups]
        rising = np.where(self.coef < self.upper, -excess, np.inf)
        return np.minimum(rising, np.where(self.coef > self.lower, excess, np.inf))


class Status(IntEnum):
    CONVERGED = 0
    OUT_OF_ITERATIONS = 1
    OUT_OF_TIME = 2
    AT_ROUNDING_LIMIT = 3
    UNBOUNDED = 4
    COLLAPSED = 5


@dataclass
class Solution:
    variables: Variables
    offsets: Vector
    violation: float
    tolerance: float  # tol after scaling
    steps: int
    status: Status
    gram: Gram  # in the precision that the problem turned out to need
    errors: Vector  # a bound for each gain
