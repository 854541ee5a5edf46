"""The built-in kernels: one `Kind` record for each, which the rest of the package reads."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:  # the command line reads `KINDS` for its help, which should not wait for SciPy
    from fastsvm._native.arrays import Vector

# The ways to compare two rows: x.y, the squared L2 distance, the L1 distance, x.y in pairs of int16, and chi-squared.
PRODUCTS, SQUARED_DIFFERENCES, ABSOLUTE_DIFFERENCES, PAIR_PRODUCTS, CHI_SQUARES = range(5)


class Rounding(NamedTuple):
    """What the rounding error of a kernel depends on. A sum of n terms errs by about sqrt(n) roundings."""

    dense: Vector  # gamma times the squared length of each row's dense part
    sparse: Vector  # the same for its sparse part
    dense_sum: float  # the roundings in a sum over a dense part
    sparse_sum: float
    width: int  # of a dense part
    nonzeros: float  # in a sparse part, on average
    rounds_inputs: bool  # in float64, differences are taken of the values exactly as given
    expands: bool  # whether a squared distance comes from products
    sparse_is_integer: bool


def _rbf_error(kernel: KernelSpec, r: Rounding) -> Vector:
    dense = r.dense_sum * r.dense if r.expands else r.dense_sum / 3 + (np.sqrt(r.dense) if r.rounds_inputs else 0)
    return dense + (0 if r.sparse_is_integer and not r.expands else r.sparse_sum) * r.sparse


def _laplacian_error(kernel: KernelSpec, r: Rounding) -> Vector:
    dense = r.dense_sum / 3 + (np.sqrt(kernel.gamma * r.dense) if r.rounds_inputs else 0)
    return dense + (0 if r.sparse_is_integer else 2 * r.sparse_sum**2) * np.sqrt(kernel.gamma * r.sparse)


def _chi_squared_error(kernel: KernelSpec, r: Rounding) -> Vector:
    """A row's L1 length is at most sqrt(nonzeros) times its L2 length."""
    dense = r.dense_sum / 3 + (r.width * kernel.gamma * r.dense) ** 0.25 * r.rounds_inputs
    return dense + 2 * r.sparse_sum * np.sqrt((1 + r.nonzeros) * kernel.gamma * r.sparse)


def _sigmoid_error(kernel: KernelSpec, r: Rounding) -> Vector:
    return (r.dense_sum + r.sparse_sum) * (r.dense + r.sparse) / 2


def _power_error(kernel: KernelSpec, r: Rounding) -> float:
    return kernel.degree * (r.dense_sum + r.sparse_sum) / 4


class Kind(NamedTuple):
    """All that is known of a built-in kernel, but for its formula and its public class."""

    name: str
    uses: tuple[str, ...]  # which of gamma, coef0 and degree
    comparison: int  # of which it is a function
    error: Callable[[KernelSpec, Rounding], Vector | float]  # for each row, in roundings of its greatest value
    is_bounded: bool = True  # by 1; or else its size is that of (gamma * x.y + coef0) ** degree
    has_own_tile: bool = False  # on the CPU and the GPU; or else its formula is in `general_tile`
    in_libsvm: bool = False  # and so in scikit-learn's SVC, under the same name


KINDS = (
    Kind("linear", ("coef0",), PRODUCTS, _power_error, is_bounded=False, has_own_tile=True, in_libsvm=True),
    Kind("poly", ("gamma", "coef0", "degree"), PRODUCTS, _power_error, False, has_own_tile=True, in_libsvm=True),
    Kind("sigmoid", ("gamma", "coef0"), PRODUCTS, _sigmoid_error, has_own_tile=True, in_libsvm=True),
    Kind("rbf", ("gamma",), SQUARED_DIFFERENCES, _rbf_error, has_own_tile=True, in_libsvm=True),
    Kind("laplacian", ("gamma",), ABSOLUTE_DIFFERENCES, _laplacian_error, has_own_tile=True),
    Kind("tanimoto", (), PRODUCTS, _power_error),
    Kind("chi2", ("gamma",), CHI_SQUARES, _chi_squared_error),
)
LINEAR, POLYNOMIAL, SIGMOID, RBF, LAPLACIAN, TANIMOTO, CHI_SQUARED, COMBINATION = range(len(KINDS) + 1)
KERNELS = {kind.name: kind for kind in KINDS}
KERNEL_NAMES = tuple(KERNELS)
COMBINATION_NAME = "combination"  # which only a stored model uses


class KernelSpec(NamedTuple):
    """The kind of a kernel and its parameters. Build one with `_checks.kernel_spec`, which validates them.

    A combination is a sum of `terms`. Each is a positive weight and the other kernels whose product it multiplies.
    """

    kind: int  # its place in `KINDS`, which is how compiled code knows it
    gamma: float = 1.0  # of a combination: the greatest among its factors of a squared distance, if it has any
    coef0: float = 0.0
    degree: int = 1
    terms: tuple[tuple[float, tuple[Any, ...]], ...] = ()

    @property
    def name(self) -> str:
        return COMBINATION_NAME if self.terms else KINDS[self.kind].name

    @property
    def parameters(self) -> dict[str, Any]:
        if self.terms:
            return {"terms": [[weight, [{"name": k.name, **k.parameters} for k in ks]] for weight, ks in self.terms]}
        return {"gamma": self.gamma, "coef0": self.coef0, "degree": self.degree} if KINDS[self.kind].uses else {}

    @property
    def is_general(self) -> bool:
        """Whether it takes the tiles of `general_tile`, which run only on the CPU."""
        return bool(self.terms) or not KINDS[self.kind].has_own_tile

    @property
    def as_terms(self) -> tuple[tuple[float, tuple[KernelSpec, ...]], ...]:
        """Any kernel as a combination."""
        return self.terms or ((1.0, (self,)),)

    @property
    def factors(self) -> list[KernelSpec]:
        return [factor for _, factors in self.as_terms for factor in factors]

    def compares(self, *comparisons: int) -> bool:
        """Whether it, or any of its factors, is a function of one of these comparisons."""
        if self.terms:
            return any(factor.compares(*comparisons) for factor in self.factors)
        return KINDS[self.kind].comparison in comparisons

    @property
    def may_be_linear(self) -> bool:
        return self.kind == LINEAR or (self.kind == POLYNOMIAL and self.degree == 1)

    @property
    def by_distance(self) -> bool:
        """Whether the kernel has its own tile for exp(-gamma * distance), so that the data may be centred."""
        return not (self.is_general or self.compares(PRODUCTS))

    @property
    def length_scale(self) -> float:
        """The distance over which the kernel decays, or infinity if it does not."""
        if self.terms:
            return min(factor.length_scale for factor in self.factors)
        if self.compares(PRODUCTS) or self.gamma == 0:
            return np.inf
        return self.gamma ** (-0.5 if self.compares(SQUARED_DIFFERENCES) else -1)

    @property
    def linear_constant(self) -> float:
        """The c of a linear kernel x.y + c, or else 0. It moves every score alike, so training leaves it out."""
        return self.coef0 if self.kind == LINEAR else 0.0

    def without_linear_constant(self) -> KernelSpec:
        return self._replace(coef0=self.coef0 - self.linear_constant)

    def sqrt_diagonal(self, squared_norms: Vector) -> Vector:
        """From the rows' squared lengths, sqrt(K[i, i]) or a bound s such that |K[i, j]| <= s[i] * s[j]."""
        if not self.terms and KINDS[self.kind].is_bounded:
            return np.ones_like(squared_norms)
        with np.errstate(over="ignore"):
            if self.terms:
                return np.sqrt(sum(self.term_sizes(squared_norms)))
            return (self.gamma * squared_norms + abs(self.coef0)) ** (self.degree / 2)

    def term_sizes(self, squared_norms: Vector) -> list[Vector]:
        """The square of `sqrt_diagonal` for each term."""
        return [
            weight * math.prod((factor.sqrt_diagonal(squared_norms) ** 2 for factor in factors), start=np.ones(1))
            for weight, factors in self.as_terms
        ]
