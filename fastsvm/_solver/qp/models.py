"""What a formulation takes and gives. Each holds any number of binary problems, end to end."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.segments import Segments

_FLAT_SCORES = 0.01  # a standard deviation, where the margin is 1
_CANCELLED = 1e-4  # the share of its terms that is left of a sum that has cancelled


@dataclass
class TrainingRows:
    segments: Segments
    rows: Index  # in the Gram matrix
    targets: Vector  # +1 and -1 for classification
    weights: Vector
    sqrt_diagonal: Vector  # sqrt(K[i, i]), or a bound on it

    @cached_property
    def typical_diagonal(self) -> Vector:
        means = self.segments.sums(np.square(self.sqrt_diagonal)) / self.segments.sizes
        return means + (means == 0)


class Convergence(NamedTuple):
    """How well each problem was solved, in the units of its scores."""

    violation: Vector
    tolerance: Vector
    objective: Vector  # NaN if the problem was never begun
    duality_gap: Vector
    steps: Index
    status: Index  # see `Status`

    @classmethod
    def of(cls, *values: Any) -> "Convergence":
        """From the numbers of one problem."""
        return cls._make([*np.array(values[:4], np.float64)[:, None], *np.array(values[4:], np.int64)[:, None]])

    @classmethod
    def join(cls, pieces: Sequence["Convergence"]) -> "Convergence":
        return pieces[0] if len(pieces) == 1 else cls(*map(np.concatenate, zip(*pieces, strict=True)))

    def take(self, numbers: Index | slice) -> "Convergence":
        return Convergence._make(values[numbers] for values in self)


@dataclass
class BinaryModels:
    """Each problem's function K[:, rows] @ coef + intercept.

    A formulation numbers `rows` as in the Gram matrix. `Solver` drops the zeros, and renumbers the rest as in X.
    """

    segments: Segments
    rows: Index
    coef: Vector
    convergence: Convergence
    # The rest have an entry for each problem.
    intercepts: Vector
    bounds: Array  # (problems, 2): the greatest size of a negative and of a positive coefficient, for a weight of 1
    units: Vector  # the QP's alpha and K @ alpha are this many times the model's
    midpoints: Vector  # of a classifier: half way between the mean scores of its two classes' training rows
    is_constant: Array  # whether the optimum has w = 0, as far as the tolerance can show

    @classmethod
    def constant(cls, intercept: float, convergence: Convergence) -> "BinaryModels":
        """One problem with no coefficients."""
        nothing = Segments([0]), np.zeros(0, np.int64), np.zeros(0)
        is_solved = convergence.status == 0
        return cls(*nothing, convergence, np.array([intercept]), np.zeros((1, 2)), np.ones(1), np.zeros(1), is_solved)

    @classmethod
    def join(cls, pieces: Sequence["BinaryModels"]) -> "BinaryModels":
        segments = Segments(np.concatenate([piece.segments.sizes for piece in pieces]))
        arrays = {name: np.concatenate([getattr(piece, name) for piece in pieces]) for name in ("rows", "coef", *_EACH)}
        return cls(segments, convergence=Convergence.join([piece.convergence for piece in pieces]), **arrays)

    def take(self, numbers: Index) -> "BinaryModels":
        segments, entries = self.segments.take(numbers)
        own = segments, self.rows[entries], self.coef[entries], self.convergence.take(numbers)
        return BinaryModels(*own, *(getattr(self, name)[numbers] for name in _EACH))

    def describe(self, data: TrainingRows, sums: Vector) -> None:
        """Set the classifiers' `midpoints` and `is_constant`, from K @ coef at the rows of `data`."""
        segments = data.segments
        sides = (data.weights * (data.targets == sign) for sign in (1, -1))
        means = [segments.sums(own * sums) / np.maximum(segments.sums(own), np.finfo(float).tiny) for own in sides]
        self.midpoints = self.intercepts + (means[0] + means[1]) / 2
        # A tiny C makes the scores flat too. But with w = 0 they are flat because their large terms cancel.
        flat = np.minimum(_FLAT_SCORES, _CANCELLED * segments.sums(np.abs(self.coef)) * data.typical_diagonal)
        squares = segments.sums(np.square(sums - segments.spread(segments.sums(sums) / segments.sizes)))
        self.is_constant = (self.convergence.status == 0) & (squares < segments.sizes * flat * flat)

    def without_zeros(self) -> "BinaryModels":
        support = self.coef.nonzero()[0]
        return replace(self, segments=self.segments.keep(support), rows=self.rows[support], coef=self.coef[support])


_EACH = [field.name for field in fields(BinaryModels)][4:]
