"""What a formulation takes and gives. Each holds any number of binary problems, end to end."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.segments import Segments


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
        return cls(*(np.array([value], np.float64 if n < 4 else np.int64) for n, value in enumerate(values)))

    @classmethod
    def join(cls, pieces: Sequence["Convergence"]) -> "Convergence":
        return pieces[0] if len(pieces) == 1 else cls(*map(np.concatenate, zip(*pieces, strict=True)))

    def take(self, numbers: Index) -> "Convergence":
        return Convergence(*(values[numbers] for values in self))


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

    def without_zeros(self) -> "BinaryModels":
        support = self.coef.nonzero()[0]
        return replace(self, segments=self.segments.keep(support), rows=self.rows[support], coef=self.coef[support])


_EACH = [field.name for field in fields(BinaryModels)][4:]
