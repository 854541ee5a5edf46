"""Solves binary problems on one training set and kernel. Classes, folds and values of C share its engine."""

import math
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from fastsvm._engines.budget import Budget
from fastsvm._engines.datasets import Dataset
from fastsvm._engines.formula import LINEAR, AnyKernel, Formula
from fastsvm._engines.gram import Gram, StoredGram
from fastsvm._estimators.distinct import DistinctRows
from fastsvm._estimators.progress import Progress
from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.threads import Team
from fastsvm._solver.formulations import Answer, Formulation, Sample
from fastsvm._solver.monitor import Monitor
from fastsvm._solver.problem import KnownSums
from fastsvm._solver.solve import solve

_ONE_BLOCK_ROWS = 256
_WORTH_THREADS_NS = 4e6


@dataclass(frozen=True)
class Task:
    """A binary problem, in terms of the session's labels."""

    positive: float | None = None  # None: the labels are the targets
    negative: float | None = None  # None: all the others


@dataclass(frozen=True)
class Limits:
    tol: float
    most_steps: float
    deadline: float  # by time.perf_counter
    shrinking: bool


@dataclass
class Result:
    rows: Index  # the support vectors, as the caller's rows
    coef: Vector
    answer: Answer
    trace: Array
    scores: Vector | None  # of the rows asked for


class Session:
    def __init__(
        self,
        dataset: Dataset,
        kernel: AnyKernel,
        labels: Vector,
        rows: Index,
        movable: bool,
        precise: bool,
        team: Team,
        budget: Budget,
        reused: bool,
    ) -> None:
        """Only `rows` may ever have weight. `reused` keeps the kernel rows of class pairs from fit to fit."""
        self.dataset, self.kernel, self.team, self._reused = dataset, kernel, team, reused
        self.engine, firsts = dataset.engine(kernel, rows, labels[rows], movable, team, budget)
        self.distinct = DistinctRows(rows, firsts, len(labels), self.engine.order)
        self.labels, self._lengths = labels[self.distinct.rows], self.engine.lengths(self.distinct.rows)
        self._precise = precise or not self.engine.fits_float32
        self._grams: dict[Hashable, Gram] = {}

    def solve(
        self,
        formulation: Formulation,
        tasks: Sequence[Task],
        weights: Vector,
        limits: Limits,
        progress: Progress,
        starts: Sequence[tuple[Index, Vector]] | None = None,
        scored: Array | None = None,
        known: dict[Task, KnownSums] | None = None,
    ) -> list[Result]:
        """`weights`, and the rows and coefficients in `starts`, refer to the caller's rows.

        `scored` marks the distinct rows whose scores are wanted, from each problem that they belong to.
        `known` carries each problem's last sums from call to call, while the weights stay the same.
        """
        merged = self.distinct.merge(np.arange(len(weights)), weights)
        results: dict[int, Result] = {}
        pairs = tasks[0].negative is not None
        rows_each = len(merged) * (2 / math.sqrt(2 * len(tasks)) if pairs else 1)
        work_ns = len(tasks) * rows_each**2 * self.engine.value_ns(self._precise)
        together = self.engine.concurrent and len(tasks) > 1 and work_ns > _WORTH_THREADS_NS
        begun = count()
        if not pairs:
            self._gram(None, np.arange(len(merged)))  # before the threads start, so that there is only one

        def run(number: int) -> None:
            waves = math.ceil((len(tasks) - next(begun)) / (self.team.size if together else 1))
            monitor = Monitor(
                self.team,
                limits.most_steps,
                (limits.deadline - time.perf_counter()) / waves,
                progress.report,
                limits.shrinking,
            )
            start = None if starts is None else self.distinct.merge(*starts[number])
            results[number] = self._solve(
                formulation, tasks[number], weights, merged, start, limits.tol, monitor, scored, known
            )
            progress.advance()

        if together:
            self.team.run(run, len(tasks))
        else:
            for number in range(len(tasks)):
                run(number)
        return [results[number] for number in range(len(tasks))]

    def _solve(
        self,
        formulation: Formulation,
        task: Task,
        weights: Vector,
        merged: Vector,
        start: Vector | None,
        tol: float,
        monitor: Monitor,
        scored: Array | None,
        known: dict[Task, KnownSums] | None,
    ) -> Result:
        members, key = self.members(task), None if task.negative is None else task
        spots = np.flatnonzero(merged[members])
        places = members[spots]
        labels = self.labels[places]
        targets = labels if task.positive is None else np.where(labels == task.positive, 1.0, -1.0)
        sample = Sample(spots, targets, merged[places], self._lengths[places])
        problem = formulation.pose(sample)
        if start is not None:
            formulation.resume(problem, start[places])
        problem.known = None if known is None else known.get(task)
        solution = solve(problem, self._gram(key, members), tol, monitor)
        if known is not None:
            known[task] = KnownSums(solution.variables.coef, problem.linear - solution.variables.gain, solution.errors)
        answer = formulation.read(sample, problem, solution)
        support, scores = np.flatnonzero(answer.coef), None
        places, answer.coef = places[support], answer.coef[support]
        if scored is not None:
            scores = (
                solution.gram.product(spots[support], answer.coef, np.flatnonzero(scored[members])) + answer.intercept
            )
        answer.intercept -= self.engine.omitted(self.distinct.rows[places], answer.coef)
        if isinstance(self.kernel, Formula) and self.kernel.kind == LINEAR and not formulation.sums_to_zero:
            answer.intercept -= self.kernel.coef0 * answer.coef.sum()
            answer.objective -= self.kernel.coef0 * answer.coef.sum() ** 2 / 2
        rows, coef = self.distinct.share_out(places, answer.coef, answer.bound, weights)
        return Result(rows, coef, answer, np.array(monitor.trace), scores)

    def members(self, task: Task) -> Index:
        """The distinct rows that take part in a task."""
        if task.negative is None:
            return np.arange(len(self.labels))
        return np.flatnonzero((self.labels == task.positive) | (self.labels == task.negative))

    def _gram(self, key: Hashable, members: Index) -> Gram:
        gram = self._grams.get(key)
        if gram is None:
            rows = self.distinct.rows[members]
            if len(rows) <= _ONE_BLOCK_ROWS:
                gram = StoredGram(Gram(self.engine, rows, precise=True), np.arange(len(rows)))
            elif len(rows) <= self.engine.worth_storing(self._precise):
                gram = StoredGram(Gram(self.engine, rows, self._precise), np.arange(len(rows)))
            else:
                gram = self.engine.gram(rows, self._precise)
            if key is None or (self._reused and len(rows) > _ONE_BLOCK_ROWS):
                gram = self._grams.setdefault(key, gram)
        return gram
