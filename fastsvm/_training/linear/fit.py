"""The fit of a linear estimator: from its binary problems to the weights, and their calibration."""

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastsvm import _checks
from fastsvm._backends.choice import open_design
from fastsvm._backends.dataset import Dataset
from fastsvm._linear.objective import Loss, Penalty
from fastsvm._linear.solve import Start, problem_chunks, solve
from fastsvm._linear.tracker import Stopping, Tracker
from fastsvm._model.model import FitReport, Model
from fastsvm._model.weights import WeightVectors
from fastsvm._native.arrays import Array, Index, Vector, to_dense
from fastsvm._native.threads import ThreadPool
from fastsvm._solver.qp.models import Convergence
from fastsvm._solver.qp.problem import Status
from fastsvm._training import held_out
from fastsvm._training.diagnosis import Findings
from fastsvm._training.fit import Fitted
from fastsvm._training.reduction import Reduction
from fastsvm._training.timetable import Timetable

_FOLD_TOL = 1e-3  # the held-out scores set only a slope and some offsets


class Objective(NamedTuple):
    """What the parameters of a linear estimator say about the problem."""

    C: float
    is_squared: bool
    intercept_scaling: float | None  # None for no intercept
    is_l1: bool = False
    epsilon: float = 0.0


@dataclass
class LinearFit:
    dataset: Dataset
    reduction: Reduction
    objective: Objective
    stopping: Stopping
    pool: ThreadPool

    def __post_init__(self) -> None:
        self._count = len(self.reduction.problems)
        _checks.fits_in_memory(8.0 * self._count * self.dataset.shape[1], "coef_", "Use fewer features or classes.")
        self._design, self._columns = open_design(self.dataset, self.pool)
        self._penalty = Penalty.of(self._design.width, self.objective.is_l1, self.objective.intercept_scaling)

    def train(
        self, earlier: Model[WeightVectors] | None, duals: list[Vector | None], random: np.random.RandomState | None
    ) -> tuple[Fitted, list[Vector | None]]:
        """The model and its duals. It starts from the `earlier` ones, as far as they suit this data."""
        loss = self._loss(self.reduction)
        classes = self.reduction.classes
        solved = self._solve_all(loss, self.stopping, self._starts(earlier, duals))
        solves = Convergence.join(list(map(_convergence, solved)))
        findings = Findings(solves, measure="relative duality gap", unseen=self._unseen(loss, solved))
        if classes is not None and random is not None:
            score_fold = partial(self._score_fold, [Start(each.w, each.duals) for each in solved])
            classes, findings.calibration = held_out.calibrate(self.dataset, self.reduction, score_fold, random)
        W = np.array([each.w for each in solved])
        coef = np.zeros((self._count, self.dataset.shape[1]))
        coef[:, self._columns] = W[:, :-1]
        objectives, gaps = np.array([each.dual for each in solved]), np.array([each.gap for each in solved])
        traces = [np.array(each.trace) for each in solved]
        report = FitReport(None, findings.status, max(each.steps for each in solved), None, objectives, gaps, traces)
        model = Model(WeightVectors(coef if classes else coef[0]), W[:, -1].copy(), self.stopping.tol, report, classes)
        return Fitted(model, findings), [each.duals for each in solved]

    def _loss(self, reduction: Reduction) -> Loss:
        weights, class_weights = reduction.weights, np.ones(self._count)
        if reduction.classes is not None and self._count > 1:
            # As in LIBLINEAR, a class's weight counts only in that class's own problem.
            weights, class_weights = np.where(weights > 0, reduction.sample_weights, 0.0), reduction.classes.weights
        positives = np.array([getattr(problem, "positive", np.nan) for problem in reduction.problems], float)
        with np.errstate(over="ignore"):
            costs = weights if self.objective.C == 1 else self.objective.C * weights
        labels = np.require(reduction.labels, requirements=["C", "W"])
        return Loss(labels, costs, positives, class_weights, self.objective.epsilon, self.objective.is_squared)

    def _starts(self, earlier: Model[WeightVectors] | None, duals: list[Vector | None]) -> list[Start] | None:
        if earlier is None:
            return None
        coef = np.atleast_2d(to_dense(earlier.function.coef))
        if coef.shape != (self._count, self.dataset.shape[1]) or np.shape(earlier.intercepts) != (self._count,):
            return None
        W = np.column_stack([coef[:, self._columns], earlier.intercepts * self._penalty.has_intercept])
        duals = duals if len(duals) == self._count else [None] * self._count
        return list(map(Start, np.ascontiguousarray(W, np.float64), duals)) if np.isfinite(W).all() else None

    def _solve_all(self, loss: Loss, stopping: Stopping, starts: list[Start] | None) -> list[Tracker]:
        groups = problem_chunks(self._design, self._count)
        solved = []
        timetable = Timetable(stopping.deadline, len(groups), 1)
        for number, group in enumerate(groups):
            if (seconds := timetable.allowance(number)) is None:
                solved += [Tracker.not_begun(self._penalty, stopping) for _ in group]
                continue
            own_stopping = replace(stopping, deadline=time.perf_counter() + seconds)
            own_starts = starts and [starts[problem] for problem in group]
            solved += solve(self._design, loss.of_problems(group), self._penalty, own_stopping, own_starts)
        return solved

    def _score_fold(self, starts: list[Start], fold: Reduction, rows: Index) -> tuple[Vector | None, Status]:
        """See `held_out.ScoreFold`."""
        if time.perf_counter() > self.stopping.deadline:
            return None, Status.OUT_OF_TIME
        stopping = replace(self.stopping, tol=max(self.stopping.tol, _FOLD_TOL))
        solved = self._solve_all(self._loss(fold), stopping, starts)
        if not all(each.trace for each in solved):  # some were never begun
            return None, Status.OUT_OF_TIME
        scores = self._design.subset(rows).scores(np.array([each.w for each in solved]))
        return scores.ravel(), held_out.limit_reached([each.status for each in solved])

    def _unseen(self, loss: Loss, solved: list[Tracker]) -> Array | None:
        """With the hinge loss, a class that lies among the others can do no better than w = 0 and a score of -1."""
        if self.reduction.classes is None or self._count == 1 or loss.is_squared:
            return None
        class_costs = np.bincount(loss.labels.astype(np.int64), loss.costs)
        totals = class_costs[loss.positives.astype(np.int64)] * loss.class_weights
        is_unseen = np.array([each.dual for each in solved]) >= (1 - 2 * _FOLD_TOL) * 2 * totals
        if is_unseen.any():  # a tiny C has the same effect, without any fault in the method
            is_unseen &= totals * self._design.squared_norms.mean() > 10
        return self.reduction.classes.labels[is_unseen]


def _convergence(solved: Tracker) -> Convergence:
    objective = solved.dual if solved.trace else math.nan
    return Convergence.of(solved.relative_gap, solved.stopping.tol, objective, solved.gap, solved.steps, solved.status)
