"""A built-in kernel, as numbers that compiled code can take."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from fastsvm._native.arrays import Data, Vector

LINEAR, POLYNOMIAL, SIGMOID, RBF, LAPLACIAN = range(5)  # those from RBF on are functions of a distance
KINDS = {"linear": LINEAR, "poly": POLYNOMIAL, "sigmoid": SIGMOID, "rbf": RBF, "laplacian": LAPLACIAN}


class Formula(NamedTuple):
    kind: int
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 1

    @property
    def by_distance(self) -> bool:
        """Whether the kernel depends only on x - y, so that the data may be moved."""
        return self.kind >= RBF

    @property
    def width(self) -> float:
        """The distance over which the kernel decays."""
        if not self.by_distance or self.gamma == 0:
            return np.inf
        return self.gamma ** (-0.5 if self.kind == RBF else -1)

    def to_solve_with(self) -> "Formula":
        """A constant in the linear kernel moves every score alike, so it is left out."""
        return Formula(LINEAR) if self.kind == LINEAR else self

    def lengths(self, squared_norms: Vector) -> Vector:
        """A number for each row such that |K[i, j]| <= lengths[i] * lengths[j]."""
        if self.kind not in (LINEAR, POLYNOMIAL):
            return np.ones_like(squared_norms)
        with np.errstate(over="ignore"):
            return (self.gamma * squared_norms + abs(self.coef0)) ** (self.degree / 2)


AnyKernel: TypeAlias = Formula | Callable[..., Data] | Literal["precomputed"]
