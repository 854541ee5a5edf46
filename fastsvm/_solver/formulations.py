"""Each kind of support vector machine as the one QP, and its answer as a function K @ coef + intercept."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from fastsvm._native.arrays import Index, Vector, scattered
from fastsvm._solver.problem import Problem, Solution, Status, snapped

_CEILING = 1e14  # over the size of the kernel: coefficients this large leave no digits in a sum


@dataclass
class Sample:
    """The rows of one binary problem."""

    spots: Index  # in the Gram matrix
    targets: Vector  # +1 and -1 for classification
    weights: Vector
    lengths: Vector  # sqrt(K[i, i])


@dataclass
class Answer:
    coef: Vector  # for each row of the sample
    intercept: float
    bound: float  # |coef| <= bound * weight
    violation: float
    tolerance: float
    objective: float
    duality_gap: float
    steps: int
    status: Status

    def summary(self) -> "Answer":
        """The same without its coefficients, for keeping many."""
        return replace(self, coef=np.empty(0))


class Formulation(ABC):
    sums_to_zero = True

    @abstractmethod
    def pose(self, sample: Sample) -> Problem: ...

    @abstractmethod
    def read(self, sample: Sample, problem: Problem, solution: Solution) -> Answer: ...

    def resume(self, problem: Problem, coef: Vector) -> None:
        """Start `problem` from a feasible point much like an earlier answer's `coef`."""
        guess = snapped(np.repeat(coef, len(problem.spots) // len(coef)), problem.lower, problem.upper)
        for group in range(problem.n_groups):
            inside = np.flatnonzero(problem.groups == group)
            guess[inside] = _with_sum(
                guess[inside], problem.start[inside].sum(), problem.lower[inside], problem.upper[inside]
            )
        problem.start, moved = guess, guess != 0
        if moved.any() and not problem.unbounded:
            problem.stiffness = 0.0
            if self.sums_to_zero and problem.n_groups == 1:  # C may have grown
                problem.stretch = float(((problem.lower + problem.upper)[moved] / guess[moved]).min())
        elif problem.unbounded:  # only its stages can tell whether it has an answer
            problem.start = np.zeros_like(guess)


@dataclass
class CSupport(Formulation):
    """Maximise y'a - a'Ka / 2 subject to 0 <= y * a <= C * weights and sum(a) = 0."""

    C: float

    def pose(self, sample: Sample) -> Problem:
        size, stiffness = _bounds(sample, self.C, 1.0)
        problem = _signed_box(sample, sample.targets, size)
        problem.stiffness, problem.unbounded = stiffness, bool(np.isinf(self.C))
        return problem

    def read(self, sample: Sample, problem: Problem, solution: Solution) -> Answer:
        answer = _answer(problem, solution, solution.variables.coef, solution.offsets[0], self.C)
        if np.isinf(self.C):  # divide w by the least margin, which makes it feasible
            coef, gain = solution.variables.coef, solution.variables.gain
            margin = (sample.targets * (sample.targets - gain + answer.intercept)).min()
            squared_norm = (coef * (sample.targets - gain)).sum()
            answer.duality_gap = squared_norm / (2 * margin**2) - answer.objective if margin > 0 else np.inf
        return answer


@dataclass
class NuSupport(Formulation):
    """Minimise a'Ka subject to 0 <= y * a <= weights, with |sum(a)| = nu * sum(weights) / 2 in each class.

    The answer is divided by its margin, which puts the margin at 1 as in C-SVC.
    """

    nu: float

    def pose(self, sample: Sample) -> Problem:
        problem = _signed_box(sample, np.zeros_like(sample.targets), sample.weights)
        problem.groups, problem.n_groups = (sample.targets < 0).astype(np.int8), 2
        problem.scale = lambda offsets: max(0.0, self._margin(offsets)) if np.isfinite(offsets).all() else 1.0
        sides = {sign: sample.targets == sign for sign in (1, -1)}
        # A fold of a problem that is only just feasible may not be.
        total = min(self.nu * sample.weights.sum() / 2, *(sample.weights[side].sum() for side in sides.values()))
        problem.doubtful_scale = 1e-4 * _kernel_size(sample) * float(sample.weights.mean())
        for sign, side in sides.items():
            problem.start[side] = sign * _fill(sample.weights[side], total)
        return problem

    def resume(self, problem: Problem, coef: Vector) -> None:
        size = np.abs(coef).sum()
        if size > 0:
            super().resume(problem, coef * (np.abs(problem.start).sum() / size))

    def read(self, sample: Sample, problem: Problem, solution: Solution) -> Answer:
        margin, status = self._margin(solution.offsets), solution.status
        if (status == Status.AT_ROUNDING_LIMIT and margin < 1e3 * solution.violation) or margin <= 0:
            status = status if status in (Status.OUT_OF_ITERATIONS, Status.OUT_OF_TIME) else Status.COLLAPSED
        unit = max(margin, solution.violation) or 1.0
        raw = _answer(problem, solution, solution.variables.coef / unit, solution.offsets.mean() / unit, 1 / unit)
        return Answer(
            raw.coef,
            raw.intercept,
            raw.bound,
            raw.violation / unit,
            raw.tolerance / unit,
            raw.objective / unit**2,
            raw.duality_gap / unit**2,
            raw.steps,
            status,
        )

    @staticmethod
    def _margin(offsets: Vector) -> float:
        return float(offsets[1] - offsets[0]) / 2


@dataclass
class EpsilonRegression(Formulation):
    """Maximise y'a - epsilon * sum|a| - a'Ka / 2 subject to |a| <= C * weights and sum(a) = 0.

    Each row has two variables, for the positive and the negative part of its coefficient.
    """

    C: float
    epsilon: float

    def pose(self, sample: Sample) -> Problem:
        return _twins(sample, self.C, self.epsilon)

    def read(self, sample: Sample, problem: Problem, solution: Solution) -> Answer:
        return _regression_answer(sample, problem, solution, self.C)


@dataclass
class NuRegression(Formulation):
    """Maximise y'a - a'Ka / 2 subject to |a| <= C * weights, with each sign's parts summing to C * nu * W / 2."""

    C: float
    nu: float

    def pose(self, sample: Sample) -> Problem:
        problem = _twins(sample, self.C, 0.0)
        problem.groups[1::2], problem.n_groups = 1, 2
        share = _fill(problem.upper[0::2], self.nu * problem.upper.sum() / 2)
        problem.start[0::2], problem.start[1::2] = share, -share
        return problem

    def read(self, sample: Sample, problem: Problem, solution: Solution) -> Answer:
        return _regression_answer(sample, problem, solution, self.C)


@dataclass
class OneClass(Formulation):
    """Minimise a'Ka / 2 subject to 0 <= a <= weights and sum(a) = nu * sum(weights)."""

    nu: float
    sums_to_zero = False

    def pose(self, sample: Sample) -> Problem:
        problem = _signed_box(sample, np.zeros_like(sample.targets), sample.weights)
        problem.start = _fill(sample.weights, self.nu * sample.weights.sum())
        least_scale = self.nu * float((sample.weights * sample.lengths**2).mean()) or 1.0
        problem.scale = lambda offsets: max(abs(offsets[0]), least_scale)
        return problem

    def resume(self, problem: Problem, coef: Vector) -> None:
        if coef.sum() > 0:
            super().resume(problem, coef * (problem.start.sum() / coef.sum()))

    def read(self, sample: Sample, problem: Problem, solution: Solution) -> Answer:
        # Move the boundary out past every row that the tolerance cannot tell from it.
        coef, gain = solution.variables.coef, solution.variables.gain
        offset, inside = solution.offsets[0], gain[coef < problem.upper]
        outermost = min(inside.max(initial=offset), offset + solution.tolerance)
        solution.offsets = np.array([max(offset + solution.tolerance, outermost + solution.tolerance / 2)])
        return _answer(problem, solution, coef, solution.offsets[0], 1.0)


def _kernel_size(sample: Sample) -> float:
    return float((sample.lengths**2).mean()) or 1.0


def _bounds(sample: Sample, C: float, scale: float) -> tuple[Vector, float]:
    """The greatest size of each coefficient, and the problem's stiffness."""
    if np.isinf(C):
        return np.full(len(sample.weights), _CEILING * scale / _kernel_size(sample)), _CEILING
    size = min(C, 1e140) * np.minimum(sample.weights, 1e140 / min(max(C, 1.0), 1e140))
    return size, float(size.mean()) * _kernel_size(sample) / scale


def _signed_box(sample: Sample, linear: Vector, size: Vector) -> Problem:
    positive = sample.targets > 0
    lower, upper = np.where(positive, 0.0, -size), np.where(positive, size, 0.0)
    return Problem(sample.spots, linear, lower, upper, np.zeros(len(size)), np.zeros(len(size), np.int8))


def _twins(sample: Sample, C: float, epsilon: float) -> Problem:
    centred = sample.targets - np.median(sample.targets)
    # The typical deviation, which a few outliers cannot inflate.
    spread = 1.5 * float(np.median(np.abs(centred[centred != 0]))) if centred.any() else 1.0
    size, stiffness = _bounds(sample, C, spread)
    zeros = np.zeros_like(size)
    pairs = (centred - epsilon, centred + epsilon), (zeros, -size), (size, zeros), (zeros, zeros)
    linear, lower, upper, start = (np.column_stack(pair).ravel() for pair in pairs)
    return Problem(
        sample.spots.repeat(2),
        linear,
        lower,
        upper,
        start,
        np.zeros(len(linear), np.int8),
        scale=lambda _: spread,
        stiffness=stiffness,
        unbounded=bool(np.isinf(C)),
    )


def _regression_answer(sample: Sample, problem: Problem, solution: Solution, C: float) -> Answer:
    coef = solution.variables.coef
    return _answer(problem, solution, coef[0::2] + coef[1::2], np.median(sample.targets) + solution.offsets.mean(), C)


def _answer(problem: Problem, solution: Solution, coef: Vector, intercept: float, bound: float) -> Answer:
    """The duality gap is the sum of what each variable would gain, to first order, by going to its far bound.

    Where that bound is infinite, it is the sum of |coefficient * excess|, which also vanishes at the optimum.
    """
    raw, gain, lower, upper, groups = solution.variables
    excess = gain - solution.offsets[groups]
    gap = np.abs((raw if problem.unbounded else np.where(excess > 0, upper, lower) - raw) * excess).sum()
    objective = (raw * (problem.linear + gain)).sum() / 2
    return Answer(
        coef,
        float(intercept),
        bound,
        solution.violation,
        solution.tolerance,
        float(objective),
        float(gap),
        solution.steps,
        solution.status,
    )


def _fill(room: Vector, total: float) -> Vector:
    """Share out `total`, filling places one after another in a scattered order."""
    order = scattered(len(room))
    ordered, shares = room[order], np.empty_like(room)
    before = np.concatenate([[0.0], ordered[:-1].cumsum()])
    shares[order] = np.where(total - before >= ordered * (1 - 1e-12), ordered, np.maximum(total - before, 0))
    return shares


def _with_sum(coef: Vector, total: float, lower: Vector, upper: Vector) -> Vector:
    """Correct the sum of `coef`, first by shrinking coefficients and then by growing them."""
    if coef.sum() < total:
        return -_with_sum(-coef, -total, -upper, -lower)
    free = (coef > lower) & (coef < upper)
    for movable, limit in ((free & (coef > 0), 0.0), (coef > 0, 0.0), (coef <= 0, lower)):
        excess = coef.sum() - total
        if excess > 1e-14 * np.abs(coef).sum():
            room = np.where(movable, coef - limit, 0.0)
            taken = _fill(room, excess)
            coef = np.where(movable & (taken == room), limit, coef - taken)
    return coef
