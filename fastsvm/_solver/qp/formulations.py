"""Each kind of support vector machine as the one QP of `problem`, and its solution as a function K @ coef + intercept.

In the docstrings, a is the signed alpha, y the targets, w the weights of the rows and W their sum.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastsvm._native.arrays import Index, Vector, scattered
from fastsvm._solver.qp.problem import Problem, QPSolution, Status, snap_to_bounds

_HUGE_C = 1e14  # the relative_C that stands in for infinity; a sum of such coefficients has no accurate digits
_FLAT_SCORES = 0.01  # a standard deviation, where the margin is 1
_CANCELLED = 1e-4  # the share of its terms that is left of a sum that has cancelled


@dataclass
class TrainingRows:
    """The rows of one binary problem."""

    rows: Index  # in the Gram matrix
    targets: Vector  # +1 and -1 for classification
    weights: Vector
    sqrt_diagonal: Vector  # sqrt(K[i, i]), or a bound on it

    @property
    def typical_diagonal(self) -> float:
        return float((self.sqrt_diagonal**2).mean()) or 1.0


class Convergence(NamedTuple):
    """How well one binary problem was solved, in the units of its scores."""

    violation: float
    tolerance: float
    objective: float
    duality_gap: float
    steps: int
    status: Status


@dataclass(slots=True)
class BinaryModel:
    """The function K[:, rows] @ coef + intercept, where |coef| <= bound * weight.

    A formulation numbers `rows` as in the Gram matrix. `Solver` renumbers them as in X, and fills in the rest.
    """

    rows: Index
    coef: Vector
    intercept: float
    bound: float | Vector  # one for all the coefficients, or one for each
    convergence: Convergence
    is_constant: bool = False  # whether the optimum has w = 0, as far as the tolerance can show
    midpoint: float = 0.0  # of a classifier: half way between the mean scores of its two classes' training rows
    trace: Vector | None = None  # see `Monitor.trace`
    scores: Vector | None = None  # of the rows that the caller asked for, if any
    unit: float = 1.0  # the QP's alpha and K @ alpha are this many times the model's


class Formulation(ABC):
    sums_to_zero = True  # whether the coefficients do

    @property
    def tilt(self) -> float:
        """A score that is too low costs 1 + tilt for each unit, and one that is too high 1 - tilt."""
        return 0.0

    @abstractmethod
    def to_problem(self, data: TrainingRows) -> Problem: ...

    @abstractmethod
    def to_model(self, data: TrainingRows, problem: Problem, solution: QPSolution) -> BinaryModel: ...

    def lossless_range(self, targets: Vector) -> tuple[Vector, Vector]:
        """The least and the greatest score with which each row needs no coefficient. These are a classifier's."""
        return np.where(targets > 0, 1.0, -np.inf), np.where(targets > 0, np.inf, -1.0)

    def warm_start(self, problem: Problem, coef: Vector) -> None:
        """Set `problem.start` to a feasible point near `coef`, which has an earlier model's value for each row."""
        if problem.unbounded:  # only the stages of a cold start can tell whether a hard margin exists
            return
        alpha = snap_to_bounds(np.repeat(coef, len(problem.rows) // len(coef)), problem.lower, problem.upper)
        for group in range(problem.n_groups):
            own = np.flatnonzero(problem.groups == group)
            alpha[own] = _with_sum(alpha[own], problem.start[own].sum(), problem.lower[own], problem.upper[own])
        problem.start = alpha
        if (nonzero := alpha != 0).any():
            problem.relative_C = 0.0
            if self.sums_to_zero and problem.n_groups == 1:  # C may have grown
                bounds = np.where(alpha > 0, problem.upper, problem.lower)
                problem.max_growth = float((bounds[nonzero] / alpha[nonzero]).min())


@dataclass
class CClassification(Formulation):
    """Maximise y'a - a'Ka / 2 subject to 0 <= y * a <= C * w and sum(a) = 0."""

    C: float

    def to_problem(self, data: TrainingRows) -> Problem:
        bounds, relative_C = _bounds(data, self.C, 1.0)
        problem = _signed_box(data.rows, data.targets, data.targets, bounds)
        return replace(problem, relative_C=relative_C, unbounded=bool(np.isinf(self.C)))

    def to_model(self, data: TrainingRows, problem: Problem, solution: QPSolution) -> BinaryModel:
        model = _model(data, problem, solution, solution.variables.alpha, solution.biases[0], self.C)
        sums = data.targets - solution.variables.gradient
        model.midpoint = _midpoint(data, sums) + model.intercept
        # A tiny C makes the scores flat too. But with w = 0 they are flat because their large terms cancel.
        flat = min(_FLAT_SCORES, _CANCELLED * np.abs(model.coef).sum() * data.typical_diagonal)
        model.is_constant = solution.status == Status.CONVERGED and bool(sums.std() < flat)
        if np.isinf(self.C):  # for a primal value, make w feasible by dividing it by the least margin
            margin = (data.targets * (sums + model.intercept)).min()
            squared_norm = (solution.variables.alpha * sums).sum()
            gap = squared_norm / (2 * margin**2) - model.convergence.objective if margin > 0 else np.inf
            model.convergence = model.convergence._replace(duality_gap=gap)
        return model


@dataclass
class NuClassification(Formulation):
    """Minimise a'Ka / 2 subject to 0 <= y * a <= w, with |sum(a)| = nu * W / 2 in each class.

    The solution is divided by its margin, which puts the margin at 1 as in C-SVC.
    """

    nu: float

    def to_problem(self, data: TrainingRows) -> Problem:
        problem = _signed_box(data.rows, data.targets, np.zeros_like(data.targets), data.weights)
        problem.groups, problem.n_groups = (data.targets < 0).astype(np.int8), 2
        problem.scale = lambda biases: max(0.0, self._margin(biases)) if np.isfinite(biases).all() else 1.0
        problem.degenerate_scale = 1e-4 * data.typical_diagonal * float(data.weights.mean())
        sides = {sign: data.targets == sign for sign in (1, -1)}
        # If nu is only just feasible for all the rows, it may not be for one fold of them.
        total = min(self.nu * data.weights.sum() / 2, *(data.weights[side].sum() for side in sides.values()))
        for sign, side in sides.items():
            problem.start[side] = sign * _fill(data.weights[side], total)
        return problem

    def warm_start(self, problem: Problem, coef: Vector) -> None:
        if (size := np.abs(coef).sum()) > 0:
            super().warm_start(problem, coef * (np.abs(problem.start).sum() / size))

    def to_model(self, data: TrainingRows, problem: Problem, solution: QPSolution) -> BinaryModel:
        margin = self._margin(solution.biases)
        status = solution.status
        if (status == Status.AT_ROUNDING_LIMIT and margin < 1e3 * solution.violation) or margin <= 0:
            status = status if status in (Status.OUT_OF_ITERATIONS, Status.OUT_OF_TIME) else Status.COLLAPSED
        unit = max(margin, solution.violation) or 1.0
        intercept = solution.biases.mean() / unit
        model = _model(data, problem, solution, solution.variables.alpha / unit, intercept, 1 / unit)
        model.unit = unit
        model.midpoint = intercept - _midpoint(data, solution.variables.gradient) / unit
        violation, tolerance, objective, gap, steps, _ = model.convergence
        objective, gap = objective / unit**2, gap / unit**2
        model.convergence = Convergence(violation / unit, tolerance / unit, objective, gap, steps, status)
        return model

    @staticmethod
    def _margin(biases: Vector) -> float:
        return float(biases[1] - biases[0]) / 2


@dataclass
class _Regression(Formulation):
    """Each row has two adjacent variables, which are the positive and the negative part of its coefficient."""

    C: float

    def _with_tube(self, data: TrainingRows, epsilon: float) -> Problem:
        centred, scale = _centred(data.targets)
        bounds, relative_C = _bounds(data, self.C, scale)
        signs = np.tile([1.0, -1.0], len(bounds))
        problem = _signed_box(data.rows.repeat(2), signs, centred.repeat(2) - signs * epsilon, bounds.repeat(2))
        return replace(problem, scale=lambda _: scale, relative_C=relative_C, unbounded=bool(np.isinf(self.C)))

    def to_model(self, data: TrainingRows, problem: Problem, solution: QPSolution) -> BinaryModel:
        coef = solution.variables.alpha[0::2] + solution.variables.alpha[1::2]
        return _model(data, problem, solution, coef, np.median(data.targets) + solution.biases.mean(), self.C)


@dataclass
class EpsilonRegression(_Regression):
    """Maximise y'a - epsilon * sum|a| - a'Ka / 2 subject to |a| <= C * w and sum(a) = 0."""

    epsilon: float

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
        share = _fill(problem.upper[0::2], self.nu * problem.upper.sum() / 2)
        problem.start[0::2], problem.start[1::2] = share, -share
        return problem

    def lossless_range(self, targets: Vector) -> tuple[Vector, Vector]:
        """Only the solution knows the width of the tube, so this takes the narrowest."""
        return targets, targets


@dataclass
class QuantileRegression(Formulation):
    """Maximise y'a - a'Ka / 2 subject to C * (quantile - 1) * w <= a <= C * quantile * w and sum(a) = 0."""

    C: float
    quantile: float
    outwards: float = 0.0  # -1 for the lower end of an interval, and 1 for the upper

    @property
    def tilt(self) -> float:
        return 2 * self.quantile - 1

    def to_problem(self, data: TrainingRows) -> Problem:
        centred, scale = _centred(data.targets)
        widths, relative_C = _bounds(data, self.C, scale)
        problem = _signed_box(data.rows, np.ones(len(widths)), centred, self.quantile * widths)
        return replace(problem, lower=(self.quantile - 1) * widths, scale=lambda _: scale, relative_C=relative_C / 2)

    def to_model(self, data: TrainingRows, problem: Problem, solution: QPSolution) -> BinaryModel:
        """The end of an interval moves out by the errors of the fit and of predict, so the rows on it are inside."""
        intercept = np.median(data.targets) + solution.biases[0] + self.outwards * 1.5 * solution.tolerance
        model = _model(data, problem, solution, solution.variables.alpha, intercept, self.C)
        model.bound = self.C * np.where(model.coef > 0, self.quantile, 1 - self.quantile)
        return model

    def lossless_range(self, targets: Vector) -> tuple[Vector, Vector]:
        return targets, targets


@dataclass
class OneClass(Formulation):
    """Minimise a'Ka / 2 subject to 0 <= a <= w and sum(a) = nu * W."""

    nu: float
    contamination: float | None = None  # the share of W that is to be outside the boundary, if nu does not decide that
    sums_to_zero = False

    def to_problem(self, data: TrainingRows) -> Problem:
        problem = _signed_box(data.rows, data.targets, np.zeros_like(data.targets), data.weights)
        problem.start = _fill(data.weights, self.nu * data.weights.sum())
        least_scale = self.nu * float((data.weights * data.sqrt_diagonal**2).mean()) or 1.0
        problem.scale = lambda biases: max(abs(biases[0]), least_scale)
        return problem

    def lossless_range(self, targets: Vector) -> tuple[Vector, Vector]:
        return np.zeros_like(targets), np.full_like(targets, np.inf)

    def warm_start(self, problem: Problem, coef: Vector) -> None:
        if coef.sum() > 0:
            super().warm_start(problem, coef * (problem.start.sum() / coef.sum()))

    def to_model(self, data: TrainingRows, problem: Problem, solution: QPSolution) -> BinaryModel:
        """The boundary moves out by about the tolerance, so that every row that lies on it is an inlier."""
        alpha, gradient, _, upper, _ = solution.variables
        widened = solution.biases[0] + solution.tolerance
        furthest = min(gradient[alpha < upper].max(initial=solution.biases[0]), widened)
        solution.biases = np.array([max(widened, furthest + solution.tolerance / 2)])
        share = self.contamination
        intercept = solution.biases[0] if share is None else -_threshold(data, solution, share)
        return _model(data, problem, solution, alpha, intercept, 1.0)


def _threshold(data: TrainingRows, solution: QPSolution, share: float) -> float:
    """A score below which predict will find at most this share of the weight, whatever its rounding and the fit's.

    If the errors leave room, it is half way between the last outlier and the first inlier.
    """
    sums = -solution.variables.gradient
    least = sums - solution.error_bounds - solution.tolerance / 2
    order = np.argsort(least, kind="stable")
    n_outside = np.count_nonzero(data.weights[order].cumsum() <= share * data.weights.sum() * (1 + 1e-12))
    outliers, inliers = np.split(order, [n_outside])
    safe = least[inliers[0]]
    return float(min(safe, (sums[outliers].max() + sums[inliers].min()) / 2) if n_outside else safe)


def _midpoint(data: TrainingRows, values: Vector) -> float:
    sides = (data.targets > 0).astype(np.int64)
    totals = np.maximum(np.bincount(sides, data.weights, 2), np.finfo(float).tiny)
    return float((np.bincount(sides, data.weights * values, 2) / totals).mean())


def _centred(targets: Vector) -> tuple[Vector, float]:
    """Regression targets less their median, and their scale: about a standard deviation, but robust to outliers."""
    centred = targets - np.median(targets)
    return centred, 1.5 * float(np.median(np.abs(centred[centred != 0]))) if centred.any() else 1.0


def _bounds(data: TrainingRows, C: float, scale: float) -> tuple[Vector, float]:
    """The greatest |alpha| of each row, and the problem's `relative_C`."""
    if np.isinf(C):
        return np.full(len(data.weights), _HUGE_C * scale / data.typical_diagonal), _HUGE_C
    with np.errstate(over="ignore"):
        bounds = np.minimum(C * data.weights, 1e140)  # keeps the objective finite
    return bounds, float(bounds.mean()) * data.typical_diagonal / scale


def _signed_box(rows: Index, signs: Vector, linear: Vector, bounds: Vector) -> Problem:
    """A problem with 0 <= signs * a <= bounds and one group, which starts at zero."""
    lower, upper = np.where(signs > 0, 0.0, -bounds), np.where(signs > 0, bounds, 0.0)
    return Problem(rows, linear, lower, upper, np.zeros(len(bounds)), np.zeros(len(bounds), np.int8))


def _model(
    data: TrainingRows, problem: Problem, solution: QPSolution, coef: Vector, intercept: float, bound: float
) -> BinaryModel:
    """The model with one entry of `coef` for each row of `data`, keeping only its support vectors.

    The duality gap is the sum over the variables of (gradient - bias) times the distance to the bound in that
    direction. Where the bounds are infinite it is the sum of |alpha * (gradient - bias)|, which is also 0 at the
    optimum.
    """
    alpha, gradient, lower, upper, groups = solution.variables
    excess = gradient - solution.biases[groups]
    gap = float(np.abs((alpha if problem.unbounded else np.where(excess > 0, upper, lower) - alpha) * excess).sum())
    objective = float((alpha * (problem.linear + gradient)).sum() / 2)
    convergence = Convergence(solution.violation, solution.tolerance, objective, gap, solution.steps, solution.status)
    support = np.flatnonzero(coef)
    return BinaryModel(data.rows[support], coef[support], float(intercept), bound, convergence)


def _fill(capacities: Vector, total: float) -> Vector:
    """Share out `total` by filling the entries one after another, in a shuffled order."""
    order = scattered(len(capacities))
    ordered = capacities[order]
    before = np.concatenate([[0.0], ordered[:-1].cumsum()])
    shares = np.empty_like(capacities)
    shares[order] = np.where(total - before >= ordered * (1 - 1e-12), ordered, np.maximum(total - before, 0))
    return shares


def _with_sum(alpha: Vector, total: float, lower: Vector, upper: Vector) -> Vector:
    """Bring the sum of alpha to `total`: by shrinking free entries, then any entries, and last by growing others."""
    if alpha.sum() < total:
        return -_with_sum(-alpha, -total, -upper, -lower)
    free = (alpha > lower) & (alpha < upper)
    for movable, limit in ((free & (alpha > 0), 0.0), (alpha > 0, 0.0), (alpha <= 0, lower)):
        excess = alpha.sum() - total
        if excess > 1e-14 * np.abs(alpha).sum():
            room = np.where(movable, alpha - limit, 0.0)
            taken = _fill(room, excess)
            alpha = np.where(movable & (taken == room), limit, alpha - taken)
    return alpha
