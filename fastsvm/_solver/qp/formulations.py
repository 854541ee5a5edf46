"""Each kind of support vector machine as the one QP of `problem`, and its solution as a function K @ coef + intercept.

In the docstrings, a is the signed alpha, y the targets, w the weights of the rows and W their sum. Every method takes
any number of problems at once. A parameter is then one number for them all, or an array with one for each.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastsvm._native.arrays import Array, Vector, scattered
from fastsvm._native.segments import Segments
from fastsvm._solver.qp.models import BinaryModels, Convergence, TrainingRows
from fastsvm._solver.qp.problem import Problem, Solution, Status, snap_to_bounds

_HUGE_C = 1e14  # the relative_C that stands in for infinity; a sum of such coefficients has no accurate digits


class Formulation(ABC):
    sums_to_zero = True  # whether the coefficients do

    @property
    def tilt(self) -> float:
        """A score that is too low costs 1 + tilt for each unit, and one that is too high 1 - tilt."""
        return 0.0

    @abstractmethod
    def to_problem(self, data: TrainingRows) -> Problem: ...

    @abstractmethod
    def to_models(self, data: TrainingRows, problem: Problem, solution: Solution) -> BinaryModels:
        """They have a coefficient for every row of `data`."""

    def lossless_range(self, targets: Vector) -> tuple[Vector, Vector]:
        """The least and the greatest score with which each row needs no coefficient. These are a classifier's."""
        return np.where(targets > 0, 1.0, -np.inf), np.where(targets > 0, np.inf, -1.0)

    def warm_start(self, data: TrainingRows, problem: Problem, coef: Vector) -> None:
        """Set `problem.start` to a feasible point near `coef`, which has an earlier model's value for each row."""
        if problem.unbounded:  # only the stages of a cold start can tell whether a hard margin exists
            return
        segments = problem.variables_of(data.segments)
        if self._has_own_size:
            sizes, wanted = data.segments.sums(np.abs(coef)), segments.sums(np.abs(problem.start))
            coef = coef * data.segments.spread(wanted / np.where(sizes > 0, sizes, np.inf))
        alpha = snap_to_bounds(coef.repeat(problem.variables_per_row), problem.lower, problem.upper)
        for group in range(problem.n_groups):
            alpha = _with_sums(alpha, problem, problem.groups == group, segments)
        problem.start = alpha
        if segments.count == 1 and (nonzero := alpha != 0).any():
            problem.relative_C = 0.0
            if self.sums_to_zero and problem.n_groups == 1:  # C may have grown
                bounds = np.where(alpha > 0, problem.upper, problem.lower)
                problem.max_growth = float((bounds[nonzero] / alpha[nonzero]).min())

    _has_own_size = False  # whether nu fixes the sum of |a|, to which a warm start is then scaled


@dataclass
class CClassification(Formulation):
    """Maximise y'a - a'Ka / 2 subject to 0 <= y * a <= C * w and sum(a) = 0."""

    C: Any

    def to_problem(self, data: TrainingRows) -> Problem:
        bounds, details = _bounds(data, self.C, np.ones(data.segments.count))
        return _signed_box(data.rows, data.targets, data.targets, bounds, **details)

    def to_models(self, data: TrainingRows, problem: Problem, solution: Solution) -> BinaryModels:
        segments, alpha = data.segments, solution.variables.alpha
        models = _models(data, problem, solution, alpha, solution.biases[:, 0], self.C)
        if problem.unbounded:  # for a primal value, make w feasible by dividing it by the least margin
            sums = data.targets - solution.variables.gradient
            margins = -segments.maxima(-data.targets * (sums + segments.spread(models.intercepts)))
            primal = segments.sums(alpha * sums) / (2 * np.where(margins > 0, margins, 1.0) ** 2)
            models.convergence.duality_gap[:] = np.where(margins > 0, primal - models.convergence.objective, np.inf)
        return models


@dataclass
class NuClassification(Formulation):
    """Minimise a'Ka / 2 subject to 0 <= y * a <= w, with |sum(a)| = nu * W / 2 in each class.

    The solution is divided by its margin, which is half of the difference of the biases. That puts the margin at 1, as
    in C-SVC.
    """

    nu: float
    _has_own_size = True

    def to_problem(self, data: TrainingRows) -> Problem:
        segments = data.segments
        problem = _signed_box(data.rows, data.targets, np.zeros_like(data.targets), data.weights)
        problem.groups, problem.n_groups = (data.targets < 0).astype(np.int8), 2
        problem.least_scale, problem.scale_slopes = np.zeros(segments.count), (-0.5, 0.5)
        problem.degenerate_scale = 1e-4 * float(data.typical_diagonal[0] * data.weights.mean())
        positive, negative = segments.sums(problem.upper), -segments.sums(problem.lower)
        # If nu is only just feasible for all the rows, it may not be for one fold of them.
        totals = np.minimum(self.nu * (positive + negative) / 2, np.minimum(positive, negative))
        problem.start = _fill(problem.upper, totals, segments) - _fill(-problem.lower, totals, segments)
        return problem

    def to_models(self, data: TrainingRows, problem: Problem, solution: Solution) -> BinaryModels:
        (alpha, *_), biases, violations, _, _, status, _ = solution
        margins = (biases[:, 1] - biases[:, 0]) / 2
        has_collapsed = ((status == Status.AT_ROUNDING_LIMIT) & (margins < 1e3 * violations)) | (margins <= 0)
        has_collapsed &= (status != Status.OUT_OF_ITERATIONS) & (status != Status.OUT_OF_TIME)
        units = np.maximum(margins, violations)
        units += units == 0
        intercepts = (biases[:, 0] + biases[:, 1]) / 2 / units
        models = _models(data, problem, solution, alpha / data.segments.spread(units), intercepts, 1 / units)
        models.units = units
        violation, tolerance, objective, gap, steps, _ = models.convergence
        status = np.where(has_collapsed, int(Status.COLLAPSED), status)
        scaled = violation / units, tolerance / units, objective / units**2, gap / units**2
        models.convergence = Convergence(*scaled, steps, status)
        return models


@dataclass
class _Regression(Formulation):
    """Each row has two adjacent variables, which are the positive and the negative part of its coefficient."""

    C: Any

    def _with_tube(self, data: TrainingRows, epsilon: Any) -> Problem:
        centred, scales = _centred(data)
        bounds, details = _bounds(data, self.C, scales)
        signs, linear = np.ones(2 * len(bounds)), centred.repeat(2)
        signs[1::2] = -1
        linear[0::2] -= data.segments.spread(epsilon)
        linear[1::2] += data.segments.spread(epsilon)
        return _signed_box(data.rows.repeat(2), signs, linear, bounds.repeat(2), variables_per_row=2, **details)

    def to_models(self, data: TrainingRows, problem: Problem, solution: Solution) -> BinaryModels:
        coef = solution.variables.alpha[0::2] + solution.variables.alpha[1::2]
        intercepts = data.segments.each(_median, data.targets) + solution.biases.sum(axis=1) / problem.n_groups
        return _models(data, problem, solution, coef, intercepts, self.C)


@dataclass
class EpsilonRegression(_Regression):
    """Maximise y'a - epsilon * sum|a| - a'Ka / 2 subject to |a| <= C * w and sum(a) = 0."""

    epsilon: Any

    def to_problem(self, data: TrainingRows) -> Problem:
        return self._with_tube(data, self.epsilon)

    def lossless_range(self, targets: Vector) -> tuple[Vector, Vector]:
        return targets - self.epsilon, targets + self.epsilon


@dataclass
class NuRegression(_Regression):
    """Maximise y'a - a'Ka / 2 subject to |a| <= C * w, with the parts of each sign summing to C * nu * W / 2."""

    nu: float

    def to_problem(self, data: TrainingRows) -> Problem:
        problem = self._with_tube(data, 0.0)
        problem.groups[1::2], problem.n_groups = 1, 2
        bounds = problem.upper[0::2]
        share = _fill(bounds, self.nu * data.segments.sums(bounds) / 2, data.segments)
        problem.start[0::2], problem.start[1::2] = share, -share
        return problem

    def lossless_range(self, targets: Vector) -> tuple[Vector, Vector]:
        """Only the solution knows the width of the tube, so this takes the narrowest."""
        return targets, targets


@dataclass
class QuantileRegression(Formulation):
    """Maximise y'a - a'Ka / 2 subject to C * (quantile - 1) * w <= a <= C * quantile * w and sum(a) = 0."""

    C: Any
    quantile: Any
    outwards: Any = 0.0  # -1 for the lower end of an interval, and 1 for the upper

    @property
    def tilt(self) -> float:
        return 2 * self.quantile - 1

    def to_problem(self, data: TrainingRows) -> Problem:
        centred, scales = _centred(data)
        widths, details = _bounds(data, self.C, scales)
        quantiles = data.segments.spread(self.quantile)
        problem = _signed_box(data.rows, np.ones(len(widths)), centred, quantiles * widths, **details)
        return replace(problem, lower=(quantiles - 1) * widths, relative_C=problem.relative_C / 2)

    def to_models(self, data: TrainingRows, problem: Problem, solution: Solution) -> BinaryModels:
        """The end of an interval moves out by the errors of the fit and of predict, so the rows on it are inside."""
        intercepts = data.segments.each(_median, data.targets) + solution.biases[:, 0]
        intercepts += self.outwards * 1.5 * solution.tolerances
        models = _models(data, problem, solution, solution.variables.alpha, intercepts, self.C)
        models.bounds *= np.transpose([1 - self.quantile, self.quantile])
        return models

    def lossless_range(self, targets: Vector) -> tuple[Vector, Vector]:
        return targets, targets


@dataclass
class OneClass(Formulation):
    """Minimise a'Ka / 2 subject to 0 <= a <= w and sum(a) = nu * W."""

    nu: float
    contamination: float | None = None  # the share of W that is to be outside the boundary, if nu does not decide that
    keeps_boundary_inside: bool = True  # LIBSVM does not, so rounding decides the side of a row on the boundary
    sums_to_zero = False
    _has_own_size = True

    def to_problem(self, data: TrainingRows) -> Problem:
        segments = data.segments
        problem = _signed_box(data.rows, data.targets, np.zeros_like(data.targets), data.weights)
        problem.start = _fill(data.weights, self.nu * segments.sums(data.weights), segments)
        least = self.nu * segments.sums(data.weights * data.sqrt_diagonal**2) / segments.sizes
        problem.least_scale, problem.scale_slopes = least + (least == 0), (-1.0, 0.0)
        return problem

    def lossless_range(self, targets: Vector) -> tuple[Vector, Vector]:
        return np.zeros_like(targets), np.full_like(targets, np.inf)

    def to_models(self, data: TrainingRows, problem: Problem, solution: Solution) -> BinaryModels:
        """The boundary moves out by about the tolerance, so that every row that lies on it is an inlier."""
        segments = data.segments
        alpha, gradient, _, upper, _ = solution.variables
        biases, tolerances = solution.biases[:, 0], solution.tolerances
        if not self.keeps_boundary_inside:
            return _models(data, problem, solution, alpha, biases, 1.0)
        furthest = np.clip(segments.maxima(np.where(alpha < upper, gradient, -np.inf)), biases, biases + tolerances)
        intercepts = np.maximum(biases + tolerances, furthest + tolerances / 2)
        solution = solution._replace(biases=intercepts[:, None])
        if self.contamination is not None:
            least = -gradient - solution.error_bounds - segments.spread(tolerances) / 2
            intercepts = -segments.each(partial(_threshold, self.contamination), -gradient, least, data.weights)
        return _models(data, problem, solution, alpha, intercepts, 1.0)


def _threshold(share: float, sums: Vector, least: Vector, weights: Vector) -> float:
    """A score below which predict will find at most this share of the weight, if rounding leaves each at its `least`.

    If the errors leave room, it is half way between the last outlier and the first inlier.
    """
    order = np.argsort(least, kind="stable")
    n_outside = np.count_nonzero(weights[order].cumsum() <= share * weights.sum() * (1 + 1e-12))
    outliers, inliers = np.split(order, [n_outside])
    safe = least[inliers[0]]
    return float(min(safe, (sums[outliers].max() + sums[inliers].min()) / 2) if n_outside else safe)


def _median(values: Vector) -> float:
    """On a few hundred values, `np.median` takes ten times as long."""
    middle = [(len(values) - 1) // 2, len(values) // 2]
    return float(np.partition(values, middle)[middle].sum() / 2)


def _centred(data: TrainingRows) -> tuple[Vector, Vector]:
    """Regression targets less their median, and their scale: about a standard deviation, but robust to outliers."""
    centred = data.targets - data.segments.spread(data.segments.each(_median, data.targets))
    return centred, data.segments.each(lambda own: 1.5 * _median(own[own > 0]) if own.any() else 1.0, np.abs(centred))


def _bounds(data: TrainingRows, C: Any, scales: Vector) -> tuple[Vector, dict[str, Any]]:
    """The greatest |alpha| of each row, and what follows for the `Problem`. C is infinite for all or for none."""
    if unbounded := bool((C[0] if isinstance(C, np.ndarray) else C) == np.inf):
        bounds, relative_C = (_HUGE_C * scales / data.typical_diagonal).repeat(data.segments.sizes), _HUGE_C
    else:
        with np.errstate(over="ignore"):
            bounds = np.minimum(data.segments.spread(C) * data.weights, 1e140)  # keeps the objective finite
        relative_C = float(np.add.reduce(bounds)) / len(bounds) * float(data.typical_diagonal[0]) / float(scales[0])
    return bounds, {"least_scale": scales, "relative_C": relative_C, "unbounded": unbounded}


def _signed_box(rows: Array, signs: Vector, linear: Vector, bounds: Vector, **details: Any) -> Problem:
    """A problem with 0 <= signs * a <= bounds and one group, which starts at zero."""
    upper = bounds * (signs > 0)
    return Problem(rows, linear, upper - bounds, upper, np.zeros(len(rows)), np.zeros(len(rows), np.int8), **details)


def _models(
    data: TrainingRows, problem: Problem, solution: Solution, coef: Vector, intercepts: Vector, bound: Any
) -> BinaryModels:
    """The models with these coefficients and intercepts.

    The duality gap is the sum over the variables of (gradient - bias) times the distance to the bound in that
    direction. Where the bounds are infinite it is the sum of |alpha * (gradient - bias)|, which is also 0 at the
    optimum.
    """
    (alpha, gradient, lower, upper, groups), biases, violations, tolerances, steps, status, _ = solution
    segments = problem.variables_of(data.segments)
    first, last = segments.spread(biases[:, 0]), segments.spread(biases[:, -1]) if problem.n_groups > 1 else None
    excess = gradient - (first if last is None else np.where(groups, last, first))
    gaps = segments.sums(np.abs((alpha if problem.unbounded else np.where(excess > 0, upper, lower) - alpha) * excess))
    objectives = segments.sums(alpha * (problem.linear + gradient)) / 2
    convergence = Convergence(violations, tolerances, objectives, gaps, steps, status)
    count = segments.count
    bounds = np.empty((count, 2))
    bounds.T[:] = bound
    defaults = np.ones(count), np.zeros(count), np.zeros(count, bool)
    return BinaryModels(data.segments, data.rows, coef, convergence, intercepts.copy(), bounds, *defaults)


def _fill(capacities: Vector, totals: Vector, segments: Segments) -> Vector:
    """Share out each problem's total by filling its entries one after another. A problem by itself is shuffled."""
    order = scattered(len(capacities)) if segments.count == 1 else slice(None)
    ordered = capacities[order]
    left = segments.spread(totals) - segments.sums_before(ordered)
    shares = np.empty(len(capacities))
    shares[order] = np.where(left >= ordered * (1 - 1e-12), ordered, np.maximum(left, 0))
    return shares


def _with_sums(alpha: Vector, problem: Problem, is_own: Array, segments: Segments) -> Vector:
    """Give one group its sums in `problem.start`: by shrinking free entries, then any, and last by growing others."""
    totals = segments.sums(problem.start * is_own)
    signs = np.where(segments.sums(alpha * is_own) < totals, -1.0, 1.0)  # which turn each sum into one that must fall
    each = segments.spread(signs)
    is_free = (alpha > problem.lower) & (alpha < problem.upper)
    alpha, lowest = each * alpha, np.where(each > 0, problem.lower, -problem.upper)
    for movable, limit in ((is_free & (alpha > 0), 0.0), (alpha > 0, 0.0), (alpha <= 0, lowest)):
        excess = segments.sums(alpha * is_own) - signs * totals
        excess[excess <= 1e-14 * segments.sums(np.abs(alpha) * is_own)] = 0.0
        if not excess.any():
            break
        room = (alpha - limit) * (movable & is_own)
        taken = _fill(room, excess, segments)
        alpha = np.where((taken == room) & (room > 0), limit, alpha - taken)
    return each * alpha
