"""Starts the linear kernel's problems from the answers of the linear solvers.

With the hinge loss and a free intercept those solve the same problem, far sooner when there are many rows. The kernel
solver then has little to do but confirm the KKT conditions, so the model is what it would have found by itself.
"""

import math
import time
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastsvm._backends.cpu.dataset import HostDataset
from fastsvm._linear.design import Design
from fastsvm._linear.objective import Loss, Penalty
from fastsvm._linear.solve import problem_chunks, solve
from fastsvm._linear.tracker import Stopping
from fastsvm._native.arrays import Index, Vector, arange
from fastsvm._solver.qp.formulations import EpsilonRegression
from fastsvm._tiles.points import Points
from fastsvm._training.fit import Fit, Start
from fastsvm._training.problems import ClassAgainstRest, Members

# To measure these again: python -m benchmarks.tuning mixture-linear-kernel
_MOST_STEPS = 300
_USELESS_GAP = 0.1  # duals that are further from the optimum than this are no better a start than zero
_TIME_SHARE = 0.8
_VIOLATION = 5  # times `tol`; from there SMO finishes sooner


def linear_starts(fit: Fit, points: Points, wanted: Index) -> dict[int, Start]:
    """Starts for as many of the `wanted` problems as it can find, by their numbers."""
    problems = fit.reduction.problems
    labels = fit.reduction.labels
    options = fit.settings.options
    # The order of the features does not matter. They are sparse if X was mostly zero, which makes them quicker.
    X = sp.hstack([sp.csr_array(points.dense), points.sparse_matrix()], "csr") if points.sparse_width else points.dense
    design = HostDataset(X).design(fit.pool)[0]
    penalty = Penalty.of(design.width, False, math.inf)
    deadline = time.perf_counter() + _TIME_SHARE * fit.seconds_left
    max_steps = min(_MOST_STEPS, options.max_steps)
    stopping = Stopping(options.tol, max_steps, deadline, _VIOLATION * options.tol, fit.progress.report_gap)
    members = Members(problems, labels)
    starts = {}

    def solve_some(design: Design, labels: Vector, weights: Vector, positives: Vector, numbers: Index) -> None:
        if time.perf_counter() > deadline:
            return
        formulation: Any = problems[numbers[0]].formulation(fit.settings.formulation)
        costs = formulation.C * np.minimum(weights, 1e140 / formulation.C)
        labels = np.require(labels, requirements=["C", "W"])
        loss = Loss(labels, costs, positives, np.ones(len(numbers)), getattr(formulation, "epsilon", 0.0), False)
        for number, solved in zip(numbers.tolist(), solve(design, loss, penalty, stopping, None), strict=True):
            if solved.duals is not None and solved.relative_gap < _USELESS_GAP:
                support = np.flatnonzero(coef := solved.duals * costs)
                starts[number] = Start(design.rows[support], coef[support], solved.steps)

    def solve_alone(number: int) -> None:
        rows = members[number]
        positive = 1.0
        targets = problems[number].targets(labels[rows])
        weights = problems[number].weights(labels[rows], fit.reduction.weights[rows])
        if isinstance(fit.settings.formulation, EpsilonRegression):
            targets = targets - np.median(targets)
            positive = np.nan  # which changes only the intercept
        if weights.any() and np.ptp(targets[weights > 0]):
            solve_some(design.subset(rows), targets, weights, np.array([positive]), arange(number, number + 1))

    if isinstance(problems[0], ClassAgainstRest):
        positives = [problem.positive for problem in problems]  # type: ignore[attr-defined]
        for numbers in problem_chunks(design, len(problems)):  # they share their passes over the rows
            solve_some(design, labels, fit.reduction.weights, np.array(positives, float)[numbers], numbers)
    else:
        fit.pool.run(lambda place: solve_alone(int(wanted[place])), len(wanted))
    return starts
