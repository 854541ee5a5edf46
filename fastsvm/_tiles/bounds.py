"""Bounds on the size of kernel values and on their rounding errors, which follow from the lengths of the rows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastsvm._native.arrays import FLOAT32, FLOAT64, Array, Dtype, Index, Vector
from fastsvm._tiles import quantisation
from fastsvm._tiles.kernel_spec import KINDS, PRODUCTS, SQUARED_DIFFERENCES, KernelSpec, Rounding
from fastsvm._tiles.points import Points

_EPSILONS = {dtype: float(np.finfo(dtype).eps) for dtype in (FLOAT32, FLOAT64)}
_COMPACT, _FARTHEST = 16, 1024  # values of gamma * |x - centre|^2


@dataclass(frozen=True)
class KernelBounds:
    """A kernel, and the measurements of some `Points` that decide how it may be evaluated on them."""

    kernel: KernelSpec
    centre: Vector  # subtracted from the dense part of every row, to keep rounding errors small
    dense_squares: Vector  # the squared length of each centred dense part, or zero for a row that is not in use
    sparse_squares: Vector  # the same for the sparse parts, which are never centred
    mean_nonzeros: float = 0.0  # in the sparse part of a row
    sparse_is_integer: bool = True
    step: float = 0.0  # the spacing of the values if the dense parts can be quantised to int16, or else 0
    expands: bool | None = None  # whether float32 expands distances into products, if that has been settled

    @classmethod
    def measure(
        cls, kernel: KernelSpec, points: Points, rows: Index, centred: bool, quantise: bool = True
    ) -> "KernelBounds":
        """Measure `rows`. A caller that will use only float64 passes `quantise=False`, which saves a pass over them."""
        centre = points.centre(rows) if centred else np.zeros(points.dense.shape[1])
        guess = quantisation.guess_step(kernel, points, rows, centre, centred) if quantise else None
        step, centre = guess or (0.0, centre)
        dense_squares, sparse_squares = np.zeros(len(points.dense)), np.zeros(len(points.dense))
        dense_squares[rows] = points.dense_squares(centre, rows)
        bounds = cls(kernel, centre, dense_squares, sparse_squares)
        if points.sparse_width:
            sparse_squares[rows] = points.sparse_squares()[rows]
            bounds = replace(bounds, mean_nonzeros=points.mean_nonzeros, sparse_is_integer=points.sparse_is_integer)
        if step and bounds.fits_float32 and bounds.largest_square < 1e15 * step**2:
            quantised = replace(bounds, step=step)
            if not quantised.cannot_quantise(points, rows).any():  # the step was guessed from a sample
                return quantised
        return bounds

    def cannot_quantise(self, points: Points, rows: Index) -> Array:
        """For each row, whether its dense part has a value that is not an integer number of steps from the centre."""
        return quantisation.off_grid(points, rows, self.centre, self.step, self._typical_deviation)

    @cached_property
    def _typical_deviation(self) -> float:
        n_used = max(1, np.count_nonzero(self.dense_squares))
        return float(np.sqrt(self.dense_squares.sum() / n_used / len(self.centre)))

    def for_training(self, rows: Index) -> "KernelBounds":
        """The same bounds, but with distances expanded if only a few `rows` are far from the centre.

        The solver can allow that, because it keeps account of each row's error and corrects the rows that need it.
        """
        return replace(self, expands=self.is_mostly_compact(rows))

    def is_mostly_compact(self, rows: Index | slice = slice(None)) -> bool:
        """Whether most of these rows are within a few length scales of the centre, and none is very far."""
        squares = self.kernel.gamma * self.dense_squares[rows]
        return bool(squares.mean() <= _COMPACT and squares.max() <= _FARTHEST)

    def take(self, rows: Index) -> "KernelBounds":
        """The bounds for a copy of some rows, under which they are evaluated to the same bits as here."""
        dense, sparse = self.dense_squares[rows], self.sparse_squares[rows]
        return replace(self, dense_squares=dense, sparse_squares=sparse, expands=self.comparison(FLOAT32) == PRODUCTS)

    @cached_property
    def sqrt_diagonal(self) -> Vector:
        """A number for each row such that |K[i, j]| <= sqrt_diagonal[i] * sqrt_diagonal[j]."""
        return self.kernel.sqrt_diagonal(self.dense_squares + self.sparse_squares)

    @cached_property
    def largest_square(self) -> float:
        """The greatest squared distance of a row from the centre."""
        return float((self.dense_squares + self.sparse_squares).max(initial=0))

    def refuse_overflow(self) -> None:
        if not (self.largest_square < 1e300 and self.sqrt_diagonal.max(initial=0) < 1e140):
            raise ValueError(
                "The kernel overflows float64 on this data. Scale the features down, or lower gamma or degree."
            )

    @cached_property
    def fits_float32(self) -> bool:
        """Whether the kernel stays within the range of float32. Its precision is a separate question."""
        scales = [self.largest_square, float(self.sqrt_diagonal.max(initial=0)) ** 2]
        scales += [factor.gamma for factor in self.kernel.factors] + [weight for weight, _ in self.kernel.terms]
        return all(1e-15 < scale < 1e15 for scale in scales)

    def comparison(self, dtype: Dtype) -> int:
        """How the tiles should compare the dense parts of two rows.

        Expanding |x - y|^2 into |x|^2 + |y|^2 - 2 x.y halves the arithmetic, but its terms cancel. So it is used
        only when every row is within a few length scales of the centre, unless `for_training` allows more.
        """
        if self.kernel.compares(SQUARED_DIFFERENCES):
            is_compact = self.kernel.gamma * self.dense_squares.max(initial=0) <= _COMPACT
            expands = is_compact if self.expands is None else self.expands
            return PRODUCTS if expands and len(self.centre) > 4 and dtype == FLOAT32 else SQUARED_DIFFERENCES
        return PRODUCTS if self.kernel.is_general else KINDS[self.kernel.kind].comparison

    def error_factors(self, dtype: Dtype, comparison: int | None = None) -> Vector:
        """A number for each row such that the rounding error of K[i, j] is below about factors[i] * factors[j].

        Rounding errors are taken to be independent. The result has a safety factor of four.
        """
        expands = (self.comparison(dtype) if comparison is None else comparison) == PRODUCTS
        unit = 2 * _EPSILONS[dtype]

        def roundings(factor: KernelSpec) -> Vector | float:
            rounding = Rounding(
                dense=factor.gamma * self.dense_squares,
                sparse=factor.gamma * self.sparse_squares,
                dense_sum=1 + math.sqrt(len(self.centre)) / 2,
                sparse_sum=1 + math.sqrt(self.mean_nonzeros) / 2,
                width=len(self.centre),
                nonzeros=self.mean_nonzeros,
                rounds_inputs=dtype == FLOAT32,
                expands=expands,
                sparse_is_integer=self.sparse_is_integer,
            )
            return 3 + KINDS[factor.kind].error(factor, rounding)

        if not self.kernel.terms:
            return np.sqrt(unit * roundings(self.kernel)) * self.sqrt_diagonal
        terms = zip(self.kernel.terms, self.kernel.term_sizes(self.dense_squares + self.sparse_squares), strict=True)
        return np.sqrt(unit * sum(sum(map(roundings, factors)) * size for (_, factors), size in terms))
