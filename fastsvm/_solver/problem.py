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
    ceiling: float = np.inf  # a coefficient this large stands for an infinite one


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
