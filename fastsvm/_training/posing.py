"""The way from a fit's binary problems to the solver's QPs, and from their solutions back to models."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.segments import Segments
from fastsvm._solver.qp.formulations import Formulation
from fastsvm._solver.qp.models import BinaryModels, TrainingRows
from fastsvm._solver.qp.problem import Problem, Solution
from fastsvm._training.fit import Fit, Start
from fastsvm._training.matrix import KernelMatrix
from fastsvm._training.problems import ClassPairs, IndicatorColumn, formulation_of, some_of, training_rows


class Solved(NamedTuple):
    """The models of some problems, with `rows` numbered as in X."""

    numbers: Index
    models: BinaryModels
    traces: Sequence[Array] | Array  # see `Monitor.trace`
    scored: Segments | None = None  # how many rows each problem has scored, in the order of the distinct rows
    scores: Vector = np.zeros(0)


class Posed(NamedTuple):
    formulation: Formulation
    data: TrainingRows
    problem: Problem
    distinct: Index  # the rows of `data`, numbered as distinct rows
    steps: Index | int  # that were spent on each problem's start


class Poser:
    """Its methods take one problem or many. With `Fit.span`, a row that was trained on is scored as if left out."""

    def __init__(self, fit: Fit, matrix: KernelMatrix) -> None:
        self._fit, self._matrix = fit, matrix
        self._count = len(fit.reduction.problems)
        self._weights = matrix.distinct.totals(fit.reduction.weights)

    def pose(self, numbers: Index, members: Index, all_starts: dict[int, Start]) -> Posed:
        """Some problems, from their starts, on a Gram matrix of the distinct rows `members`."""
        fit = self._fit
        matrix = self._matrix
        problems = fit.reduction.problems if len(numbers) == self._count else some_of(fit.reduction.problems, numbers)
        formulation = formulation_of(problems, fit.settings.formulation)
        segments, rows, targets, weights = training_rows(problems, matrix.labels[members], self._weights[members])
        if len(numbers) == 1 and isinstance(problems, ClassPairs):  # the outer loop takes its rows in increasing order
            order = rows.argsort()
            rows, targets, weights = rows[order], targets[order], weights[order]
        distinct = members[rows]
        of_X = matrix.distinct.rows[distinct]
        data = TrainingRows(segments, rows, targets, weights, matrix.backend.sqrt_diagonal[of_X])
        qp = formulation.to_problem(data)
        if fit.offsets is not None:
            qp.linear = qp.linear - fit.offsets[numbers[segments.owners], of_X].repeat(qp.variables_per_row)
        starts = [all_starts.get(number) for number in numbers.tolist()] if all_starts else []
        if not starts or not all(starts):
            return Posed(formulation, data, qp, distinct, 0)
        of_X, coef, steps, known = zip(*starts, strict=True)
        owners = Segments(list(map(len, coef))).owners
        found = self._on_rows(segments, distinct, owners, matrix.distinct.index_of[np.concatenate(of_X)])
        formulation.warm_start(data, qp, np.bincount(found + 1, np.concatenate(coef), len(rows) + 1)[1:].astype(float))
        qp.known = known[0]
        return Posed(formulation, data, qp, distinct, np.array(steps))

    def _on_rows(self, segments: Segments, distinct: Index, owners: Index, wanted: Index) -> Index:
        """Where the distinct rows `wanted` of the problems `owners` are among the entries `distinct`, or -1."""
        stride = len(self._weights) + 1  # so that a row of -1 is no problem's
        keys, wanted = segments.owners * stride + distinct, owners * stride + wanted
        order = keys.argsort(kind="stable")
        found = order[keys.searchsorted(wanted, sorter=order).clip(max=len(keys) - 1)]
        return np.where(keys[found] == wanted, found, -1)

    def constant_side(self, number: int) -> float | None:
        """The one target of a column of indicators that are all the same."""
        problem, labels = self._fit.reduction.problems[number], self._matrix.labels
        if not isinstance(problem, IndicatorColumn):
            return None
        sides = np.unique(problem.targets(labels[problem.weights(labels, self._weights) > 0]))
        return None if len(sides) == 2 else float(sides.max(initial=-1.0))

    def models(self, posed: Posed, solution: Solution) -> BinaryModels:
        """Only calibration, and the warning of a class that one-vs-rest cannot see, need them described."""
        formulation, data, qp, _, _ = posed
        models, classes = formulation.to_models(data, qp, solution), self._fit.reduction.classes
        if classes is not None and (self._fit.random is not None or (self._count > 1 and not classes.pairwise)):
            models.describe(data, (qp.linear - solution.variables.gradient) / data.segments.spread(models.units))
        return models

    def finish(
        self,
        numbers: Index,
        posed: Posed,
        models: BinaryModels,
        traces: Sequence[Array] | Array,
        scored: tuple[Segments, Index, Vector] | None,
    ) -> Solved:
        """Turn a formulation's models into those of the rows of X. `scored` has K @ coef at some distinct rows."""
        fit = self._fit
        distinct = self._matrix.distinct
        formulation, data, _, rows, _ = posed
        wanted, scores = None, np.zeros(0)
        if scored is not None:
            wanted, places, sums = scored
            scores = sums + wanted.spread(models.intercepts)
            if fit.span is not None:
                own = self._on_rows(data.segments, rows, wanted.owners, places)
                scores -= (fit.span * models.coef[own] / np.maximum(data.weights[own], 1)).clip(-1, 1)
        support = models.coef.nonzero()[0]
        segments = models.segments = data.segments.keep(support)
        models.rows, models.coef = distinct.rows[rows[support]], models.coef[support]
        # The solver saw centred data and no constant in a linear kernel. Account for both.
        models.intercepts -= self._matrix.backend.centring_offsets(segments, models.rows, models.coef)
        if (constant := fit.settings.kernel.linear_constant) and not formulation.sums_to_zero:
            totals = segments.totals(models.coef)
            models.intercepts -= constant * totals
            models.convergence.objective[:] -= constant * totals**2 / 2
        if distinct.has_repeats and len(support):
            # A problem's own class weights multiply those of all the copies of a row alike.
            bounds = models.bounds[segments.owners, (models.coef > 0).astype(np.int64)]
            bounds *= data.weights[support] / self._weights[rows[support]]
            shared = distinct.share_out(rows[support], models.coef, bounds, fit.reduction.weights)
            models.segments, models.rows, models.coef = segments.keep(shared[0]), *shared[1:]
        return Solved(numbers, models, traces, wanted, scores)


def starts_of(models: BinaryModels, counts_steps: bool = True) -> list[Start]:
    rows, coef = models.segments.split(models.rows), models.segments.split(models.coef)
    return list(map(Start, rows, coef, (models.convergence.steps * counts_steps).tolist()))
