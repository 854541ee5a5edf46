"""The grid of kernels, C and gamma."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from sklearn.model_selection import ParameterGrid

from fastsvm import _checks
from fastsvm._native.arrays import Vector
from fastsvm._tiles.kernel_spec import KINDS
from fastsvm.kernels import _is_function, _Kernel

Candidate: TypeAlias = dict[str, Any]  # parameters of the plain estimator

KERNELS_WITH_GAMMA = [kind.name for kind in KINDS if "gamma" in kind.uses]


def make_candidates(
    kernels: list[Any],
    Cs: Any,
    gammas: Any,
    others: list[Candidate],
    gamma_for: Callable[[Any, Any], float],
    units: Vector,
) -> list[Candidate]:
    """Every combination of these with the `others`. `gamma_for` turns "scale" or "auto" into a number for a kernel.

    Given None, it returns the unit of the default gammas. `units` multiplies the default Cs. If it has a value for each
    column of y, so has each C.
    """
    candidates = []
    Cs = _grid("Cs", Cs, 8, units / 16, units * 1024)
    for kernel in kernels:
        grid = {"kernel": [kernel], "C": Cs}
        if kernel in KERNELS_WITH_GAMMA if isinstance(kernel, str) else gammas is not None and has_gamma(kernel):
            unit = gamma_for(None, kernel) if is_default_range(gammas) else 1.0
            grid["gamma"] = _grid("gammas", gammas, 6, unit / 64, unit * 16)
        for point in ParameterGrid(grid):
            if "gamma" in point and has_gamma(kernel):  # the estimator reads it only from the object
                point["gamma"] = gamma_for(point["gamma"], kernel)
                point["kernel"] = kernel._with(gamma=point["gamma"])
            candidates += [_joined(point, other) for other in others]
    return candidates


def _joined(point: Candidate, other: Candidate) -> Candidate:
    """As with gamma, a kernel object takes those of the other parameters that are its own."""
    candidate = dict(sorted((point | other).items()))
    if isinstance(kernel := point["kernel"], _Kernel) and (own := other.keys() & kernel._parameters().keys()):
        candidate["kernel"] = kernel._with(**{name: other[name] for name in own})
    return candidate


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


def spread(y: Vector, weights: Vector) -> float:
    """The standard deviation of y, or less if a few outliers have inflated it. It is 1 for a constant."""
    y, weights = y[weights > 0], weights[weights > 0] / weights.max()
    deviations = np.abs(y - _quantile(y, weights, 0.5))
    if not (varies := deviations > 0).any():
        return 1.0
    without_outliers = _quantile(deviations[varies], weights[varies], 0.98)
    centred = (y - np.average(y, weights=weights)) / deviations.max()  # so that its square cannot underflow
    return float(min(deviations.max() * np.sqrt(np.average(centred**2, weights=weights)), without_outliers))


def _quantile(values: Vector, weights: Vector, share: float) -> float:
    order = np.argsort(values)
    totals = weights[order].cumsum()
    return float(values[order[np.searchsorted(totals, share * totals[-1])]])


def rounded(values: Any) -> Any:
    """To four digits: one number, or a tuple of several."""
    digits = tuple(float(f"{value:.4g}") for value in np.ravel(values))
    return digits if len(digits) > 1 else digits[0]


def as_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | Real) or callable(values) or not np.iterable(values) else list(values)


def _grid(name: str, given: Any, count: int, least: Any, most: Any) -> list[Any]:
    """The values that were `given` or, for a number of values or None, a logarithmic grid."""
    if is_default_range(given):
        count = count if given is None else _checks.integer(name, given, least=1)
        spaced = np.geomspace(least, most, count) if count > 1 else [np.sqrt(least) * np.sqrt(most)]
        return list(map(rounded, spaced))
    if not (values := as_list(given)):
        raise ValueError(f"{name} must hold at least one value.")
    return values
