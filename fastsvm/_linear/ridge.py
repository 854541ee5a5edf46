"""Newton steps for the L2 penalty: by Cholesky's method where that is affordable, or else by conjugate gradients."""

import math
from collections.abc import Callable
from enum import Enum

import numpy as np

from fastsvm._costs import LARGEST_FACTORISED, cholesky_ns
from fastsvm._linear.design import Design, HostDesign
from fastsvm._linear.objective import inner
from fastsvm._linear.steps import NewtonSteps
from fastsvm._native.arrays import Array, Vector, arange
from fastsvm._solver.newton.cholesky import Cholesky

# To measure these again: python -m benchmarks.tuning linear
_USUAL_ITERATIONS, _MOST_ITERATIONS = 30, 500  # of conjugate gradients, in one step
_RESIDUAL = 0.05  # they stop at this share of the gradient
_DIAGONAL_SHARE = 0.01  # more of the diagonal would spread out the many eigenvalues that the penalty puts at 1


class Method(Enum):
    BY_FEATURES = "Cholesky's method on the Hessian"
    BY_ROWS = "conjugate gradients with `_inverse_by_rows`"
    ITERATIVE = "conjugate gradients with `_inverse_diagonal`"


class RidgeSteps(NewtonSteps):
    """Solves (Hessian of the loss + penalty) step = -(gradient of both)."""

    _n_iterations = _USUAL_ITERATIONS  # the most that conjugate gradients have needed

    def step(self, w: Vector, gradient: Vector, curved: Array, curvature: float) -> tuple[Vector, float]:
        weights, _, has_intercept = self._tracker.penalty
        method = self._choose(int(np.count_nonzero(curved)))
        descent = -gradient - weights * w
        if not curved.any():  # nothing else limits the step of a free intercept
            step = np.append(descent[:-1], descent[-1] / max(weights[-1], 1e-3 * curvature * abs(descent[-1]), 1e-100))
        elif method is Method.BY_FEATURES:
            size = self._design.width + has_intercept
            hessian = self._hessian(curved, self._all_columns)
            step = np.zeros(len(w))
            factor = Cholesky.of(hessian, arange(size), weights[:size] / curvature, self._design.pool, definite=True)
            step[:size] = factor.solve(descent[:size] / curvature)
        else:
            indices = np.flatnonzero(curved)
            rows = self._design.subset(indices)
            curvatures = curvature * self._costs_of(indices)
            if method is Method.BY_ROWS and isinstance(rows, HostDesign):
                precondition = _inverse_by_rows(rows, curvatures, weights, has_intercept)
            else:
                precondition = _inverse_diagonal(rows, curvatures, weights)
            step = self._conjugate_gradients(rows, curvatures, precondition, descent)
        return step, -inner(descent, step)

    def _choose(self, count: int) -> Method:
        """The cheapest method for this many curved rows."""
        costs = self._design.costs
        width = self._design.width
        iteration_ns = 2 * (count * costs.row_ns + 2 * width) + costs.request_ns
        costs_ns = {Method.ITERATIVE: self._n_iterations * iteration_ns}
        if width <= LARGEST_FACTORISED:  # after the first step, only the few rows that change are added
            costs_ns[Method.BY_FEATURES] = cholesky_ns(width) + count * costs.outer_ns(width) / 4
        if count <= LARGEST_FACTORISED and isinstance(self._design, HostDesign):
            gram_ns = count * (2 * costs.values + count * costs.row_ns / 6)
            costs_ns[Method.BY_ROWS] = cholesky_ns(count) + gram_ns + 6 * iteration_ns
        return min(costs_ns, key=costs_ns.__getitem__)

    def _conjugate_gradients(
        self, rows: Design, curvatures: Vector, precondition: Callable[[Vector], Vector], descent: Vector
    ) -> Vector:
        weights = self._tracker.penalty.weights
        step = np.zeros(len(descent))
        residual = descent.copy()
        direction = precondition(residual)
        first = size = inner(residual, direction)
        for iteration in range(1, _MOST_ITERATIONS + 1):
            product = rows.sums(curvatures * rows.scores(direction[None]))[0] + weights * direction
            product[-1] *= self._tracker.penalty.has_intercept
            if not 0 < (curvature := inner(direction, product)) < math.inf:
                break
            step += size / curvature * direction
            residual -= size / curvature * product
            scaled = precondition(residual)
            size, earlier = inner(residual, scaled), size
            self._n_iterations = max(self._n_iterations, iteration)
            if size <= _RESIDUAL**2 * first or self._tracker.is_late():
                break
            direction = scaled + size / earlier * direction
        return step


def _inverse_diagonal(rows: Design, curvatures: Vector, weights: Vector) -> Callable[[Vector], Vector]:
    diagonal = weights + _DIAGONAL_SHARE * rows.sums(curvatures[None], of_squares=True)[0]
    return lambda residual: residual / diagonal


def _inverse_by_rows(
    rows: HostDesign, curvatures: Vector, weights: Vector, has_intercept: bool
) -> Callable[[Vector], Vector]:
    """Woodbury's identity, which needs only a matrix of rows by rows.

    It can cancel badly, so it is used only to precondition. That also lets it treat the intercept separately.
    """
    count = len(curvatures)
    gram = HostDesign(rows.transposed(), rows.pool).outer_products(np.ones(rows.width), arange(count))
    ridges = 1 / curvatures + 1e-12 * gram.diagonal()[:count]
    factor = Cholesky.of(gram, arange(count), ridges, rows.pool, definite=True)

    def without_intercept(scores: Vector) -> Vector:
        return rows.sums(factor.solve(scores)[None])[0]

    # The step that keeps the scores as they are when the intercept rises by 1, and the curvature along it.
    balanced = -without_intercept(np.ones(count))
    curvature = weights[-1] - balanced[-1]
    balanced[-1] = 1.0

    def precondition(residual: Vector) -> Vector:
        step = np.append(residual[:-1], 0.0)
        step[:-1] -= without_intercept(rows.scores(step[None])[0])[:-1]
        return step + has_intercept * inner(balanced, residual) / curvature * balanced

    return precondition
