"""Solves many small classification problems on one kernel matrix, in one compiled loop.

A problem of a few dozen rows takes SMO some microseconds, and the Python of the outer loop a hundred times as long.
Here the problems lie end to end in one `Problem`, and each is solved as one block, in float64. Any that turns out to
be hard is left for the outer loop.
"""

from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np

from fastsvm._native.arrays import PADDING, Array, Index, Vector, arange, padded
from fastsvm._native.jit import compiled, helper
from fastsvm._solver.qp.formulations import BinaryModel, Convergence, Formulation, NuClassification, TrainingRows
from fastsvm._solver.qp.kkt import measure_kkt
from fastsvm._solver.qp.problem import Problem, Status, Variables
from fastsvm._solver.smo.steps import run_smo
from fastsvm._solver.state.rounding import ALLOWED_ERROR, MARGIN

_MOST_PASSES = 8
_STEPS_PER_VARIABLE = 30  # in one pass; a problem that needs more is ill-conditioned, and Newton's method is quicker


class Bundle(NamedTuple):
    """Problem p has the entries of `data` from starts[p] to starts[p + 1]. A row with no weight is only scored."""

    data: TrainingRows
    starts: Index
    error_factors: Vector  # see `Traits`; this and the rest have a number for each entry
    offsets: Vector  # what centring has taken off every score, for each unit of the entry's coefficient
    names: Index  # what the models' `rows` should call the entry


class _Results(NamedTuple):
    biases: Array  # (problems, groups)
    violations: Vector
    tolerances: Vector
    steps: Index


def solve_bundle(
    bundle: Bundle, matrix: Array, formulation: Formulation, tol: float, scored: Array | None
) -> list[BinaryModel | None]:
    """A model for each problem, or None if it was not solved. `bundle.data.rows` are rows of `matrix`.

    `scored` marks the entries whose scores are wanted.
    """
    data, starts, *_ = bundle
    sizes = np.diff(starts)
    count = len(sizes)
    owner = arange(count).repeat(sizes)
    sides = 2 * owner + (data.targets < 0)
    problem = formulation.to_problem(data)
    side_weights = np.bincount(sides, data.weights, 2 * count).reshape(count, 2)
    if problem.unbounded or not side_weights.all():
        return [None] * count
    if isinstance(formulation, NuClassification):  # each side of each problem starts with its own total
        totals = np.minimum(formulation.nu * side_weights.sum(axis=1) / 2, side_weights.min(axis=1))
        problem.start = data.targets * data.weights * (totals[:, None] / side_weights).ravel()[sides]
    variables = Variables(problem.start, np.empty(len(owner)), problem.lower, problem.upper, problem.groups)
    results = _Results(np.empty((count, problem.n_groups)), np.empty(count), np.empty(count), np.zeros(count, np.int64))
    scratch = np.zeros(padded(int(sizes.max())) ** 2)
    extremes = np.empty(2 * problem.n_groups, np.int64)
    _solve_each(matrix, data.rows, starts, problem.linear, variables, tol, results, scratch, extremes)
    with np.errstate(all="ignore"):  # the figures of an unsolved problem may be anything
        return _models(bundle, problem, variables, results, owner, sides, scored)


def _models(
    bundle: Bundle,
    problem: Problem,
    variables: Variables,
    results: _Results,
    owner: Index,
    sides: Index,
    scored: Array | None,
) -> list[BinaryModel | None]:
    """`Formulation.to_model` for all the problems at once. A nu-SVC is divided by its margin."""
    alpha, gradient, lower, upper, groups = variables
    data, starts, factors, offsets, names = bundle

    def sums(values: Vector) -> Vector:
        return np.add.reduceat(values, starts[:-1])

    biases, violations, tolerances, steps = results
    errors = np.maximum.reduceat(factors, starts[:-1]) * np.sqrt(sums((alpha * factors) ** 2))
    is_solved = (violations <= tolerances) & (errors < ALLOWED_ERROR * tolerances)
    units = (biases[:, 1] - biases[:, 0]) / 2 if problem.n_groups == 2 else np.ones(len(steps))
    excess = gradient - biases[owner, groups]
    coef = alpha / units[owner]
    intercepts = biases.mean(axis=1) / units
    gaps = sums(np.abs((np.where(excess > 0, upper, lower) - alpha) * excess)) / units**2
    objectives = sums(alpha * (problem.linear + gradient)) / (2 * units**2)
    scores = (problem.linear - gradient) / units[owner] + intercepts[owner]
    side_means = np.bincount(sides, data.weights * scores) / np.bincount(sides, data.weights)
    violations = violations / units
    support = np.flatnonzero(coef)
    ends = np.searchsorted(support, starts)
    measures = (values.tolist() for values in (violations, tolerances / units, objectives, gaps, steps))
    models = map(
        BinaryModel,
        _pieces(names[support], ends),
        _pieces(coef[support], ends),
        (intercepts - sums(coef * offsets)).tolist(),
        ((upper - lower).max() / data.weights.max() / units).tolist(),  # the bounds
        map(Convergence, *measures, repeat(Status.CONVERGED)),
        repeat(False),  # none is constant
        side_means.reshape(-1, 2).mean(axis=1).tolist(),  # the midpoints
        np.column_stack([np.zeros(len(steps)), steps, violations])[:, None],  # traces of one point
        repeat(None) if scored is None else _pieces(scores[scored], np.searchsorted(np.flatnonzero(scored), starts)),
    )
    return [model if solved else None for model, solved in zip(models, is_solved.tolist(), strict=True)]


def _pieces(values: Array, edges: Index) -> list[Array]:
    return [values[first:last] for first, last in pairwise(edges.tolist())]


@helper
def _set_gradient(block: Array, linear: Vector, variables: Variables) -> None:
    alpha, gradient, _, _, _ = variables
    for i in range(len(alpha)):
        gradient[i] = linear[i]
    for j in range(len(alpha)):
        for i in range(len(alpha) if alpha[j] else 0):
            gradient[i] -= alpha[j] * block[j, i]


@compiled()
def _solve_each(
    matrix: Array,
    rows: Index,
    starts: Index,
    linear: Vector,
    variables: Variables,
    tol: float,
    results: _Results,
    scratch: Vector,
    extremes: Index,
) -> None:
    alpha, gradient, lower, upper, groups = variables
    for p in range(len(starts) - 1):
        a, b = starts[p], starts[p + 1]
        biases = results.biases[p]
        size = b - a
        stride = -(-size // PADDING) * PADDING
        block = scratch[: size * stride].reshape(size, stride)
        for i in range(size):
            for j in range(size):
                block[i, j] = matrix[rows[a + i], rows[a + j]]
        own = Variables(alpha[a:b], gradient[a:b], lower[a:b], upper[a:b], groups[a:b])
        may_go_on = True
        for passes in range(_MOST_PASSES + 1):
            _set_gradient(block, linear[a:b], own)
            violation, _ = measure_kkt(own, biases, extremes)
            # The margin of a nu-SVC tightens its tolerance, and is itself only as accurate as the solution.
            scale = (biases[1] - biases[0]) / 2 if len(biases) == 2 else 1.0
            tolerance = tol * scale if scale < 1 else tol
            results.violations[p] = violation
            results.tolerances[p] = tolerance
            if violation <= tolerance or passes == _MOST_PASSES or not may_go_on:
                break
            for_smo = MARGIN * tolerance if tolerance > 0 else violation / 16
            steps, may_go_on = run_smo(block, own, biases, violation, for_smo, _STEPS_PER_VARIABLE * (size + 8))
            results.steps[p] += steps
