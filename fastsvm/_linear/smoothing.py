"""The loss as Newton's method sees it, in which each row's dual is a piecewise linear function of its score.

    dual = clipped(outside(multiplier + curvature * (low - score), multiplier + curvature * (high - score)))

With no multipliers and a curvature of 2, that is exactly the squared loss. Otherwise it is one stage of the augmented
Lagrangian method, in which a *proximal term* holds the duals near the *multipliers*. For the power 1 that rounds the
corners of the loss over a width of 1 / curvature. A row is *curved* where its dual changes with its score.
"""

from typing import NamedTuple

import numpy as np

from fastsvm._linear.matrix import Matrix, score_rows, sum_rows
from fastsvm._linear.objective import Loss, clipped, judge_row, outside, row_terms
from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.jit import compiled, inlined
from fastsvm._native.simd import element

# The smoothed loss, its proximal term, the true loss, the rows' share of the duality gap, and the number of violators.
N_MEASURES = 5
_MOST_TRIALS = 200  # in a line search


class Smoothing(NamedTuple):
    """The state of some problems, with a row for each."""

    multipliers: Array
    curvature: Vector
    curved: Array  # at the scores that were measured last
    max_violation: float  # a row that violates the KKT conditions by more than this is a violator


@inlined
def _raw_dual(to_low: float, to_high: float, multiplier: float, curvature: float) -> float:
    return outside(multiplier + curvature * to_low, multiplier + curvature * to_high)


@inlined
def _measure_rows(
    loss: Loss, state: Smoothing, problem: int, first: int, scores: Vector, factors: Vector, measures: Vector
) -> None:
    """For the rows from `first` on, write cost * dual to `factors`, and add to the `measures`."""
    positive, class_weight = loss.positives[problem], loss.class_weights[problem]
    multipliers = state.multipliers[problem]
    curvature = state.curvature[problem]
    is_exact = loss.is_squared and curvature == 2  # then the multipliers need not be read
    curved = state.curved[problem, first:]
    half_width = 0.5 / curvature
    linear = proximal = total = total_gap = violators = 0.0
    for i in range(len(scores)):
        factors[i] = 0.0 if is_exact else element(multipliers, first + i)
    for i in range(len(scores)):
        low, high, cost = row_terms(loss, positive, class_weight, first + i)
        to_low, to_high = low - scores[i], high - scores[i]
        multiplier = factors[i]
        raw = _raw_dual(to_low, to_high, multiplier, curvature)
        dual = clipped(raw, loss.is_squared)
        own, gap, slack = judge_row(to_low, to_high, dual, loss.is_squared)
        to_edge = to_low if dual > 0 else to_high if dual < 0 else 0.0
        linear += cost * dual * to_edge
        proximal += cost * (dual - multiplier) * (dual - multiplier)
        total += cost * own
        total_gap += cost * gap
        violators += 1.0 if (slack < -state.max_violation) & (cost > 0) else 0.0
        factors[i] = cost * dual
        curved[i] = (dual == raw) & (cost * dual != 0)
    measures[0] += linear - half_width * proximal
    measures[1] += half_width * proximal
    measures[2] += total
    measures[3] += total_gap
    measures[4] += violators


@compiled()
def measure(loss: Loss, state: Smoothing, problem: int, scores: Vector, factors: Vector, measures: Vector) -> None:
    _measure_rows(loss, state, problem, 0, scores, factors, measures)


@compiled(dtype_args=1)
def score_and_measure(
    X: Matrix,
    rows: Index,
    loss: Loss,
    state: Smoothing,
    slots: Index,
    W: Array,
    start: int,
    stop: int,
    scores: Array,
    totals: Array,
) -> None:
    """Evaluate all of W on one block of rows after another, while that block is in the cache.

    W[k] belongs to problem slots[k] // 2, and its scores go to scores[slots[k]]. totals[k] gets minus its gradient,
    and then its measures.
    """
    block = 256 if len(X.starts) else min(256, max(16, 8192 // X.width))
    factors = np.empty(block)
    kept = np.empty(block, np.int64)
    for first in range(start, stop, block):
        last = min(first + block, stop)
        for k in range(len(W)):
            own = scores[slots[k], first:last]
            score_rows(X, rows[first:last], W[k], W[k, X.width], own)
            _measure_rows(loss, state, slots[k] // 2, first, own, factors, totals[k, X.width + 1 :])
            sum_rows(X, rows[first:last], factors, kept, totals[k])


@compiled()
def fill_duals(loss: Loss, state: Smoothing, problem: int, scores: Vector, duals: Vector) -> None:
    """`duals` may be the multipliers themselves."""
    for i in range(len(scores)):
        low, high, _ = row_terms(loss, loss.positives[problem], loss.class_weights[problem], i)
        raw = _raw_dual(low - scores[i], high - scores[i], state.multipliers[problem, i], state.curvature[problem])
        duals[i] = clipped(raw, loss.is_squared)


@compiled(reorder_sums=True)
def line_search(
    loss: Loss, state: Smoothing, problem: int, before: Vector, after: Vector, penalty: Vector, kinks: Array
) -> float:
    """The best step size t, from 0 to 1, for a step that changes the scores from `before` to `after`.

    The penalty's slope is penalty[0] + t * penalty[1], and rises by kinks[1, j] at t = kinks[0, j].
    Most rows stay on one linear piece, so their slopes are summed once. The search then looks only at the others.
    """
    positive, class_weight = loss.positives[problem], loss.class_weights[problem]
    curvature = state.curvature[problem]
    first_slope, rise = penalty[0], penalty[1]
    count = 0
    bending = np.empty((len(before) + 1, 4))
    for i in range(len(before)):
        low, high, cost = row_terms(loss, positive, class_weight, i)
        multiplier = state.multipliers[problem, i]
        change = after[i] - before[i]
        raw_low, raw_high = multiplier + curvature * (low - before[i]), multiplier + curvature * (high - before[i])
        old, new = outside(raw_low, raw_high), outside(raw_low - curvature * change, raw_high - curvature * change)
        old_dual, new_dual = clipped(old, loss.is_squared), clipped(new, loss.is_squared)
        bends = (old_dual != new_dual) & ((old * new <= 0) | (old_dual != old) | (new_dual != new))
        weight = 0.0 if bends else cost * change
        first_slope -= weight * old_dual
        rise -= weight * (new_dual - old_dual)
        if bends:
            bending[count, 0], bending[count, 1] = raw_low, raw_high
            bending[count, 2], bending[count, 3] = curvature * change, cost * change
            count += 1
    # The slope rises with the step size. Find its zero by false position, and bisect whenever that is slow.
    short, long = 0.0, 1.0
    short_slope = long_slope = steepest = step_size = 0.0
    for trial in range(_MOST_TRIALS):
        slope = first_slope + step_size * rise
        for j in range(kinks.shape[1]):
            slope += kinks[1, j] if step_size > kinks[0, j] else 0.0
        for i in range(count):
            moved = step_size * bending[i, 2]
            slope -= bending[i, 3] * clipped(outside(bending[i, 0] - moved, bending[i, 1] - moved), loss.is_squared)
        steepest = slope if trial == 0 else steepest
        if slope <= 0:
            short, short_slope = step_size, slope
        else:
            long, long_slope = step_size, slope
        if not steepest < 0 or short_slope > 0.01 * steepest or long - short <= 1e-3 * short:
            break
        if trial == 0:
            step_size = 1.0
        elif trial % 2:
            step_size = short + (long - short) * short_slope / (short_slope - long_slope)
        else:
            step_size = np.sqrt(short * long) if short > 0 else long / 8
    return short
