"""The problem that the linear solvers minimise, and the duality gap that certifies their answer.

    minimise  penalty(w) + sum over the rows of cost * |residual| ** power,  where the power is 1 or 2

w ends with the intercept. Each row has an interval of scores that cost nothing: [1, inf) or (-inf, -1] for a class, and
[y - epsilon, y + epsilon] for a target. Its *residual* leads from its score to the nearest point of that interval.

A row's *dual* is its signed dual variable divided by its cost. At the optimum that is twice the residual for the power
2, and for the power 1 it is the residual's sign or, on an edge of the interval, a fraction of that. The *gradient*
of the loss is minus the sum of cost * dual * [x, 1]. At the optimum it cancels the gradient of the penalty.
"""

import math
from typing import NamedTuple

import numpy as np

from fastsvm._native.arrays import Index, Vector
from fastsvm._native.jit import inlined
from fastsvm._native.simd import element


class Loss(NamedTuple):
    """The losses of some problems on the same rows."""

    labels: Vector
    costs: Vector  # C times the weight of each row
    positives: Vector  # for each problem, the label that should score above 1; or NaN if the labels are targets
    class_weights: Vector  # for each problem, the class weight, which multiplies the costs of its positive rows
    epsilon: float
    is_squared: bool

    def of_problems(self, problems: Index) -> "Loss":
        return self._replace(positives=self.positives[problems], class_weights=self.class_weights[problems])

    def costs_of(self, problem: int, rows: Index | slice) -> Vector:
        if self.class_weights[problem] == 1:
            return self.costs[rows]
        is_positive = self.labels[rows] == self.positives[problem]
        return self.costs[rows] * np.where(is_positive, self.class_weights[problem], 1.0)

    def feasible(self, problem: int, duals: Vector) -> Vector:
        """The nearest duals that this loss allows."""
        limit = np.inf if self.is_squared else 1.0
        if self.is_regression:
            return duals.clip(-limit, limit)
        return np.where(self.labels == self.positives[problem], duals.clip(0, limit), duals.clip(-limit, 0))

    @property
    def is_regression(self) -> bool:
        return math.isnan(self.positives[0])


@inlined
def row_terms(loss: Loss, positive: float, class_weight: float, row: int) -> tuple[float, float, float]:
    """The two edges of a row's interval, and its cost."""
    label = element(loss.labels, row)
    cost = element(loss.costs, row)
    is_target = positive != positive
    is_positive = label == positive
    low = label - loss.epsilon if is_target else 1.0 if is_positive else -np.inf
    high = label + loss.epsilon if is_target else np.inf if is_positive else -1.0
    return low, high, cost * class_weight if is_positive else cost


@inlined
def outside(to_low: float, to_high: float) -> float:
    """The residual, from the signed distances that lead from a score to the two edges."""
    return (to_low if to_low > 0 else 0.0) + (to_high if to_high < 0 else 0.0)


@inlined
def clipped(dual: float, is_squared: bool) -> float:
    limit = np.inf if is_squared else 1.0
    return limit if dual > limit else -limit if dual < -limit else dual


@inlined
def judge_row(to_low: float, to_high: float, dual: float, is_squared: bool) -> tuple[float, float, float]:
    """A row's loss and its share of the duality gap, both for a cost of 1; and its *slack*.

    The slack is how far the score could move before the dual would have to. If negative, it is a KKT violation.
    """
    residual = abs(outside(to_low, to_high))
    past_edge = to_low if dual > 0 else -to_high if dual < 0 else 0.0
    size = abs(dual)
    loss = residual * residual if is_squared else residual
    gap = loss - size * past_edge + (size * size / 4 if is_squared else 0.0)
    if_free = -abs(past_edge - (size / 2 if is_squared else 0.0))
    if_zero = -to_low if -to_low < to_high else to_high
    return loss, gap, if_zero if size == 0 else past_edge if (size == 1) & (not is_squared) else if_free


def inner(a: Vector, b: Vector) -> float:
    """The dot product, without the threads that BLAS would start."""
    return float(np.einsum("i,i->", a, b))


class Penalty(NamedTuple):
    """sum(weights * w ** 2) / 2, or with `is_l1` sum(weights * |w|). Only the intercept's weight differs from 1."""

    weights: Vector
    is_l1: bool
    has_intercept: bool

    @classmethod
    def of(cls, width: int, is_l1: bool, intercept_scaling: float | None) -> "Penalty":
        """The intercept is `intercept_scaling` times one more weight, which is penalised like the others."""
        inverse = 1.0 if intercept_scaling is None else min(1 / intercept_scaling, 1e100)
        weights = np.append(np.ones(width), inverse if is_l1 else inverse**2)
        return cls(weights, is_l1, intercept_scaling is not None)

    def value(self, w: Vector) -> float:
        return inner(self.weights, np.abs(w)) if self.is_l1 else inner(self.weights * w, w) / 2


class Extent(NamedTuple):
    """The sizes in the data that limit how far a free intercept can be from its optimum."""

    row_norm: float  # the greatest
    edge: float  # the greatest size of a finite edge


def duality_gap(
    penalty: Penalty, w: Vector, gradient: Vector, loss: float, row_gap: float, extent: Extent | None
) -> float:
    """A bound on how far the objective at w is above its minimum. `row_gap` is the rows' share.

    With a free intercept the duals ought to sum to zero. Whatever is left of that sum can lower the objective by at
    most itself times the distance to the best intercept. `extent` bounds that distance, and is None in other cases.
    """
    count = len(w) - (extent is not None)
    weights, penalised, slopes = penalty.weights[:count], w[:count], gradient[:count]
    if penalty.is_l1:  # the loss is squared, and the duals must be scaled down until no slope exceeds its weight
        share = 1 / max(1.0, float((np.abs(slopes) / weights).max()))
        gap = inner(weights, np.abs(penalised)) + share * inner(penalised, slopes) + (1 - share) ** 2 * loss
    else:
        slopes = weights * penalised + slopes
        gap = row_gap + inner(slopes, slopes / weights) / 2
    if extent is None:
        return gap
    slope = penalty.weights[-1] * (np.sign(w[-1]) if penalty.is_l1 else w[-1])
    imbalance = abs(gradient[-1]) + abs(slope) if penalty.is_l1 else abs(gradient[-1] + slope)
    gap += imbalance * (extent.edge + abs(w[-1]) + extent.row_norm * math.sqrt(inner(penalised, penalised)))
    # The best intercept also moves with the rest of w, which is within 2 * objective, or sqrt(2 * gap), of its optimum.
    if penalty.is_l1:
        return gap + imbalance * extent.row_norm * 2 * (penalty.value(w) + loss)
    drift = imbalance * extent.row_norm / math.sqrt(2)
    return float(np.square(drift + math.sqrt(drift * drift + max(gap, 0.0))))
