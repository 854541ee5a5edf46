"""How far rows lie from their centre, which decides how a kernel may be evaluated and how much rounding costs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastsvm._engines import lattice, tiles
from fastsvm._engines.formula import LAPLACIAN, LINEAR, POLYNOMIAL, RBF, SIGMOID, Formula
from fastsvm._engines.points import Points
from fastsvm._native.arrays import Array, Index, Vector

# Part of a row's rounding is common to all of its kernel values. So besides its noise, a sum of them errs by this
# share of its own size, which matters where the weights have one sign.
FLOAT32_BIAS = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Spread:
    formula: Formula
    centre: Vector
    head_norms: Vector  # squared, and zero for rows not in use
    tail_norms: Vector
    tail_length: float = 0.0
    whole_tail: bool = True
    reach: float = 0.0  # a head norm to allow for, though no row here may have it
    step: float = 0.0  # of a lattice through the centre on which all heads lie, or 0

    @staticmethod
    def is_centred(formula: Formula, movable: bool) -> bool:
        """Moving the data leaves a distance alone, and a linear model too if its coefficients sum to zero."""
        return formula.by_distance or (formula.kind == LINEAR and movable)

    @classmethod
    def measure(
        cls, formula: Formula, points: Points, rows: Index, movable: bool = False, precise: bool = False
    ) -> "Spread":
        """`precise` says that only float64 will be used, which has no use for a lattice."""
        centred = cls.is_centred(formula, movable)
        centre = points.centre(rows) if centred else np.zeros(points.head.shape[1])
        guess = None if precise else lattice.guess_lattice(formula, points, rows, centre, centred)
        step, centre = guess or (0.0, centre)
        head_norms, tail_norms = np.zeros((2, len(points.head)))
        head_norms[rows] = points.head_norms(centre, rows)
        spread = cls(formula, centre, head_norms, tail_norms)
        if points.tail_width:
            tail_norms[rows] = points.tail_norms()[rows]
            spread = replace(spread, tail_length=points.tail_length, whole_tail=points.whole_tail)
        return spread._with_step(step, points, rows) if step else spread

    def _with_step(self, step: float, points: Points, rows: Index) -> "Spread":
        """On the lattice that a sample suggested, if all the rows bear it out."""
        if not (self.fits_float32 and self.largest_norm < 1e15 * step**2):
            return self
        stepped = replace(self, step=step)
        return self if stepped.off_lattice(points, rows).any() else stepped

    def off_lattice(self, points: Points, rows: Index) -> Array:
        return lattice.off_lattice(points, rows, self.centre, self.step, self._typical_offset)

    @cached_property
    def _typical_offset(self) -> float:
        return float(np.sqrt(self.head_norms.sum() / max(1, np.count_nonzero(self.head_norms)) / len(self.centre)))

    def take(self, rows: Index) -> "Spread":
        """The spread of a copy of some rows, which are to be evaluated just as they are here."""
        reach = float(self.head_norms.max(initial=self.reach))
        return replace(self, head_norms=self.head_norms[rows], tail_norms=self.tail_norms[rows], reach=reach)

    @cached_property
    def lengths(self) -> Vector:
        return self.formula.lengths(self.head_norms + self.tail_norms)

    @cached_property
    def largest_norm(self) -> float:
        return float((self.head_norms + self.tail_norms).max(initial=0))

    def refuse_overflow(self) -> None:
        if not (self.largest_norm < 1e300 and self.lengths.max(initial=0) < 1e140):
            raise ValueError(
                "The kernel overflows float64 on this data. Scale the features down, or lower gamma or degree."
            )

    @cached_property
    def fits_float32(self) -> bool:
        """Whether float32 has the range, whatever its precision."""
        scales = (self.largest_norm, self.formula.gamma, float(self.lengths.max(initial=0)) ** 2)
        return all(1e-15 < scale < 1e15 for scale in scales)

    def comparison(self, precise: bool) -> int:
        """Expanding a distance into products halves the arithmetic but cancels, so it needs compact data."""
        if self.formula.kind == RBF:
            compact = self.formula.gamma * self.head_norms.max(initial=self.reach) <= 16
            return tiles.PRODUCTS if compact and len(self.centre) > 16 and not precise else tiles.SQUARED_DIFFERENCES
        return tiles.ABSOLUTE_DIFFERENCES if self.formula.kind == LAPLACIAN else tiles.PRODUCTS

    def noise(self, precise: bool, comparison: int | None = None) -> Vector:
        """A number for each row such that rounding errs in K[i, j] by less than about noise[i] * noise[j].

        Errors are taken as independent, so that they add in squares, with a factor of four to spare.
        """
        formula, comparison = self.formula, self.comparison(precise) if comparison is None else comparison
        depth, tail_depth = 1 + np.sqrt(len(self.centre)) / 2, 1 + np.sqrt(self.tail_length) / 2
        head, tail = formula.gamma * self.head_norms, formula.gamma * self.tail_norms
        if formula.kind == RBF:
            # Precise differences are taken before any rounding; others inherit the rounding of their inputs.
            error = depth * head if comparison == tiles.PRODUCTS else depth / 3 + (0 if precise else np.sqrt(head))
            error = error + (0 if self.whole_tail and comparison != tiles.PRODUCTS else tail_depth) * tail
        elif formula.kind == LAPLACIAN:
            error = depth / 3 + (0 if precise else np.sqrt(formula.gamma * head))
            error = error + (0 if self.whole_tail else 2 * tail_depth**2) * np.sqrt(formula.gamma * tail)
        elif formula.kind == SIGMOID:
            error = (depth + tail_depth) * (head + tail) / 2
        else:
            error = (formula.degree if formula.kind == POLYNOMIAL else 1) * (depth + tail_depth) / 4
        return np.sqrt(2 * float(np.finfo(np.float64 if precise else np.float32).eps) * (3 + error)) * self.lengths
