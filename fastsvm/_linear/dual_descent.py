"""Coordinate descent on the dual, for the L2 penalty. It is the quickest method for wide, well-scaled rows.

Each round begins with the scores of all the rows, which give the duality gap and show which rows are settled.
It then makes passes over the others in random order, and sets more of them aside as it goes.
"""

import math
from typing import NamedTuple

import numpy as np

from fastsvm._costs import LONGEST_CHUNK_NS, SHORTEST_CHUNK_NS
from fastsvm._gram.lockstep import run_in_lockstep
from fastsvm._linear.design import HostDesign
from fastsvm._linear.matrix import Matrix, add_row, dot, fetch_row, shuffle
from fastsvm._linear.objective import Loss, clipped, inner, judge_row, outside, row_terms
from fastsvm._linear.tracker import Solver, Tracker
from fastsvm._native.arrays import Array, Index, Vector, arange
from fastsvm._native.jit import compiled

# To measure these again: python -m benchmarks.tuning linear
_REDUCTION = 0.1  # of the duality gap in one round
_LONGEST_ROUND = 4  # as much work as this many passes over all the rows
_TRIAL_ROUNDS, _MOST_ROUNDS = 15, 300
_KEPT_SLACK = 0.3  # a row is set aside once its slack is this share of the mean violation
_INTERCEPT_SHARE = 0.02  # how far a step may move its row's score through the intercept, against through the features


def run_dual_descent(design: HostDesign, loss: Loss, trackers: list[Tracker], budget_ns: float) -> None:
    """Improve each problem from its tracker's duals, until the tracker says to stop or it has spent `budget_ns`."""
    typical = float(design.squared_norms.mean()) or 1.0
    solvers = [_solve(design, loss, k, tracker, typical, budget_ns) for k, tracker in enumerate(trackers)]
    in_parallel = len(design.rows) * design.costs.coordinate_ns > SHORTEST_CHUNK_NS
    run_in_lockstep(solvers, lambda W: design.scores(np.array(W)), design.pool, in_parallel)


class _State(NamedTuple):
    """Where the descent of one problem stands.

    An intercept with a weak penalty, or none, would make every step tiny. So it is treated as in the method of
    multipliers: during a pass it moves by only the penalty parameter `sigma` for each unit of `dual_sum`.
    """

    w: Vector  # apart from the intercept, always the sum of cost * dual * x
    duals: Vector
    slacks: Vector
    dual_sum: Vector  # one number: the sum of cost * dual
    random: Array
    sigma: float
    intercept_weight: float


def _solve(design: HostDesign, loss: Loss, problem: int, tracker: Tracker, typical: float, budget_ns: float) -> Solver:
    """Run the rounds of one problem. `typical` is the squared norm of a row."""
    count = len(design.rows)
    weight = float(tracker.penalty.weights[-1])
    sigma = 1 / max(weight, 1 / (_INTERCEPT_SHARE * typical)) if tracker.penalty.has_intercept else 0.0
    w = np.zeros(design.width + 1)
    duals = np.zeros(count) if tracker.duals is None else tracker.duals.copy()
    state = _State(w, duals, np.empty(count), np.zeros(1), np.ones(1, np.uint64), sigma, weight)
    scores = np.zeros(count)
    if duals.any():
        w[:] = design.sums(duals[None] * loss.costs_of(problem, slice(None)))[0]
        state.dual_sum[0] = w[-1]
        w[-1] = tracker.w[-1]
        scores = yield w
    max_violation = tracker.stopping.max_violation
    spent_ns = 0.0
    while True:
        total, row_gap, n_violators = _judge_all(loss, problem, scores, duals, max_violation, state.slacks)
        gradient = -np.append(w[:-1], state.dual_sum * tracker.penalty.has_intercept)
        gap = min(row_gap, tracker.record(w.copy(), gradient, total, row_gap, n_violators))
        is_hopeless = tracker.steps >= _TRIAL_ROUNDS and tracker.relative_gap > 0.9
        if tracker.should_stop() or is_hopeless or spent_ns > budget_ns or tracker.steps >= _MOST_ROUNDS:
            break
        tracker.steps += 1
        round_ns = _round(design, loss, problem, tracker, state, gap, budget_ns - spent_ns)
        spent_ns += round_ns + count * design.costs.row_ns
        scores = yield w
    tracker.duals = duals


def _round(
    design: HostDesign, loss: Loss, problem: int, tracker: Tracker, state: _State, gap: float, budget_ns: float
) -> float:
    """Reduce the gap among the rows that are not settled, and return the modelled cost of that."""
    visit_ns = design.costs.coordinate_ns
    chunk = max(256, int(LONGEST_CHUNK_NS / visit_ns))
    active = arange(len(design.rows))
    spent_ns = 0.0
    while spent_ns < min(budget_ns, _LONGEST_ROUND * len(design.rows) * visit_ns):
        slacks = state.slacks[active]
        violations = slacks[slacks < 0]
        if not len(violations):
            break
        active = active[slacks < -_KEPT_SLACK * violations.mean()]
        n_passes = math.ceil(SHORTEST_CHUNK_NS / (len(active) * visit_ns))
        if len(active) > chunk:
            shuffle_rows(active, state.random)
        found = 0.0
        for first in range(0, len(active), chunk):
            design.pool.raise_if_failed()
            order = active[first : first + chunk]
            found += _descend(design.matrix, design.rows, design.squared_norms, loss, problem, state, order, n_passes)
            if tracker.is_late():
                return spent_ns
        spent_ns += n_passes * len(active) * visit_ns
        objective = tracker.dual or inner(state.w[:-1], state.w[:-1]) / 2
        enough = 0.5 * tracker.tolerance * objective
        if enough < found <= _REDUCTION * min(gap, objective):
            break
        if found <= enough and -violations.min() <= tracker.stopping.max_violation:
            break
    return spent_ns


@compiled()
def _judge_all(
    loss: Loss, problem: int, scores: Vector, duals: Vector, max_violation: float, slacks: Vector
) -> tuple[float, float, float]:
    """Fill `slacks`. Return the loss, the rows' share of the duality gap, and the number of violators."""
    total = total_gap = n_violators = 0.0
    for i in range(len(scores)):
        low, high, cost = row_terms(loss, loss.positives[problem], loss.class_weights[problem], i)
        own, gap, slack = judge_row(low - scores[i], high - scores[i], duals[i], loss.is_squared)
        total += cost * own
        total_gap += cost * gap
        slacks[i] = slack if cost > 0 else np.inf
        n_violators += slacks[i] < -max_violation
    return total, total_gap, n_violators


shuffle_rows = compiled()(shuffle)


@compiled(dtype_args=1)
def _descend(
    X: Matrix, rows: Index, squared_norms: Vector, loss: Loss, problem: int, state: _State, order: Index, n_passes: int
) -> float:
    """Maximise the dual over each row of `order` in turn. Return the gap that the last pass met on its way."""
    w, duals, slacks, dual_sum, random, sigma, intercept_weight = state
    positive, class_weight = loss.positives[problem], loss.class_weights[problem]
    intercept = w[X.width]
    found = 0.0
    for _ in range(n_passes):
        shuffle(order, random)
        found = 0.0
        for place in range(len(order)):
            i = order[place]
            if place + 2 < len(order):
                fetch_row(X, rows[order[place + 2]])
            low, high, cost = row_terms(loss, positive, class_weight, i)
            score = dot(X, rows[i], w) + intercept
            dual = duals[i]
            _, gap, slacks[i] = judge_row(low - score, high - score, dual, loss.is_squared)
            if slacks[i] < 0:
                curvature = max(cost * (squared_norms[i] + sigma), 1e-100)  # how far the score moves with the dual
                unbounded = outside(low - score + curvature * dual, high - score + curvature * dual)
                duals[i] = clipped(unbounded / (curvature + 0.5 * loss.is_squared), loss.is_squared)
                change = cost * (duals[i] - dual)
                add_row(X, rows[i], change, w)
                intercept += sigma * change
                dual_sum[0] += change
                found += cost * gap
        intercept += sigma * (dual_sum[0] - intercept_weight * intercept)
    w[X.width] = intercept
    return found
