"""The grid of kernels, C and gamma."""

from collections.abc import Iterator
from itertools import product
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from fastsvm import _checks
from fastsvm._tiles.kernel_spec import KINDS
from fastsvm.kernels import _is_function, _Kernel

Candidate: TypeAlias = dict[str, Any]  # parameters of the plain estimator

KERNELS_WITH_GAMMA = [kind.name for kind in KINDS if "gamma" in kind.uses]


def make_candidates(kernel: Any, Cs: list[Any], gammas: list[Any], others: list[Candidate]) -> Iterator[Candidate]:
    """Every combination of these. With no `gammas`, the candidates have no gamma."""
    for C, gamma, other in product(Cs, [{"gamma": gamma} for gamma in gammas] or [{}], others):
        given = gamma | other
        # The estimator reads the parameters of a kernel object only from the object.
        own = given.keys() & kernel._parameters().keys() if isinstance(kernel, _Kernel) else ()
        changed = kernel._with(**{name: given[name] for name in own}) if own else kernel
        yield dict(sorted((given | {"C": C, "kernel": changed}).items()))


def is_default_range(given: Any) -> bool:
    """Whether `Cs` or `gammas` leaves the least and the greatest value to the search."""
    return given is None or isinstance(given, Integral)


def has_gamma(kernel: Any) -> bool:
    """Whether it is a kernel object with a gamma."""
    return isinstance(kernel, _Kernel) and "gamma" in kernel._parameters()


def family_of(candidate: Candidate) -> tuple[tuple[str, Any], ...]:
    """A key that is the same for candidates that differ only in C and gamma, even if their values are not hashable."""

    def key(value: Any) -> Any:
        if "gamma" in candidate and has_gamma(value):
            return value._with(gamma=1.0)
        is_plain = isinstance(value, str | Real) or (isinstance(value, _Kernel) and not _is_function(value))
        return repr(value) if is_plain else id(value)

    return tuple((name, key(value)) for name, value in candidate.items() if name not in ("C", "gamma"))


class Lattice:
    """Lays each family of candidates out by the ranks of their C and gamma."""

    def __init__(self, candidates: list[Candidate]) -> None:
        families: dict[Any, int] = {}
        self.families = [families.setdefault(family_of(candidate), len(families)) for candidate in candidates]
        Cs, gammas = ([candidate.get(name, 0.0) for candidate in candidates] for name in ("C", "gamma"))
        self._places = list(zip(self.families, _ranks(Cs), _ranks(gammas), strict=True))
        self._numbers = {place: number for number, place in enumerate(self._places)}

    def step(self, number: int, in_C: int, in_gamma: int) -> int | None:
        """The candidate that is so many steps away from this one, if there is one."""
        family, C, gamma = self._places[number]
        return self._numbers.get((family, C + in_C, gamma + in_gamma))


def _ranks(values: list[Any]) -> list[int]:
    ordered = sorted(set(values), key=lambda value: (isinstance(value, str), value))
    return [ordered.index(value) for value in values]


def rounded(values: Any) -> Any:
    """To four digits: one number, or a tuple of several."""
    digits = tuple(float(f"{value:.4g}") for value in np.ravel(values))
    return digits if len(digits) > 1 else digits[0]


def as_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | Real) or callable(values) or not np.iterable(values) else list(values)


def grid_values(name: str, given: Any, count: int, least: Any, most: Any) -> list[Any]:
    """The values that were `given` or, for a number of values or None, a logarithmic grid."""
    if is_default_range(given):
        count = count if given is None else _checks.integer(name, given, least=1)
        spaced = np.geomspace(least, most, count) if count > 1 else [np.sqrt(least) * np.sqrt(most)]
        return list(map(rounded, spaced))
    if not (values := as_list(given)):
        raise ValueError(f"{name} must hold at least one value.")
    return values
