"""Scores the held-out rows of very many small fits, with no model made for any of them.

A *trial* is one fit, or one path of C, on one split of one `View`. Trials that are alike are posed together, and
solved by `solve_stored` on matrices that they share. Whatever goes wrong with a trial, it just has no result. The
caller then fits it in the ordinary way, which raises the error, gives the warning or calls the outer loop.
"""

import os
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import sklearn

from fastsvm._costs import SMALL_ROWS, TRIALS_NS, smo_ns, tile_value_ns
from fastsvm._gram.budget import MemoryBudget
from fastsvm._model.model import FitReport, Model
from fastsvm._model.weights import WeightVectors
from fastsvm._native.arrays import Array, Index, Vector, arange
from fastsvm._native.machine import thread_count
from fastsvm._native.segments import Segments
from fastsvm._native.threads import ThreadPool
from fastsvm._search.learner import Learner
from fastsvm._search.views import Matrix, OpenView, View
from fastsvm._solver.qp.models import BinaryModels, Convergence, TrainingRows
from fastsvm._solver.smo.stored import Batch, solve_stored
from fastsvm._tiles.kernel_spec import SIGMOID, KernelSpec
from fastsvm._training.fit import Settings
from fastsvm._training.multiclass import multiclass_way
from fastsvm._training.problems import training_rows
from fastsvm._training.progress import Progress
from fastsvm._training.reduction import Reduction, Targets

ALWAYS_SHARED = 2 * SMALL_ROWS  # with more rows, a whole matrix in float64 repays only many fits
_MOST_VALUES = 1 << 19  # in the matrices of one batch, unless it has only one
_MOST_ENTRIES = 1 << 16  # the rows and held-out scores of all its problems, unless it has only one trial
_BYTES_PER_ENTRY = 250


@dataclass(frozen=True, eq=False)
class Split:
    view: View
    weights: Callable[[], Vector]  # for each row of the view; zero unless it is trained on
    test: Index


class Start(NamedTuple):
    """The solution of the same problems on some of a trial's training rows. Any other row would leak into the fit."""

    is_used: Array  # for each row of the view
    coef: Vector


class Trial(NamedTuple):
    learner: Learner
    split: Split
    targets: Targets  # of the view's rows
    Cs: tuple[float, ...] = ()  # finite and rising, in place of the learner's own
    family: Hashable = None  # the same for learners that differ only in C and gamma
    start: Start | None = None


class Batched(NamedTuple):
    """What a `Measure` is given. A *fit* is one C of one trial."""

    estimator: Any  # as it would be after any of the fits, except that it takes `scores` in place of X
    scores: Array  # (held-out rows, binary problems)
    fits: Segments  # of those rows
    trials: list[int]  # the number of each fit's trial


Measure = Callable[[Batched], Sequence[Any]]  # a value for each fit, or None


class Result(NamedTuple):
    value: Any
    solves: Convergence
    seconds: float  # an equal share of those of its batch


def threads_for_trials(targets: Targets, n_jobs: int | None, budget: MemoryBudget) -> int:
    """`n_jobs`, or fewer threads if `cache_size` has no room for so many. It is 0 if it has none for one.

    Each holds the distances of one view, the kernel values of two batches, and one batch's problems. Regression has
    two variables for each row, and so four more values.
    """
    n_rows, n_classes = len(targets.labels), 2 if targets.classes is None else len(targets.classes)
    n_values = (7 if targets.classes is None else 3) * max(n_rows * (n_rows + 64), _MOST_VALUES)
    room = int(budget.size // (8 * n_values + _BYTES_PER_ENTRY * max(_MOST_ENTRIES, n_rows * n_classes**2 / 8)))
    return (n_jobs or -1) if room >= (os.cpu_count() or 1) + max(0, n_jobs or 0) else min(room, thread_count(n_jobs))


class _Ready(NamedTuple):
    number: int
    trial: Trial
    reduction: Reduction
    settings: Settings
    matrix: Matrix


class Trials:
    """Runs trials on threads. Those with one view should be next to each other, as it is dropped after the last."""

    def __init__(self, pool: ThreadPool, budget: MemoryBudget, progress: Progress, in_parallel: bool = True) -> None:
        self._pool, self._budget, self._progress, self._in_parallel = pool, budget, progress, in_parallel

    def measure(self, trials: list[Trial], measure: Measure) -> list[list[Result]]:
        """For each trial, the results of its first few fits: all of them, unless something went wrong."""
        results: list[list[Result]] = [[] for _ in trials]

        def finish(batch: list[_Ready], began: float) -> None:
            models, sums, wanted = self._solve(batch)
            first, n_Cs = batch[0], len(batch[0].trial.Cs) or 1
            count = len(first.reduction.problems)
            flat = sums / wanted.spread(models.units) + wanted.spread(models.intercepts)
            tests = Segments([len(each.trial.split.test) for each in batch])
            pieces = Segments(tests.sizes * count * n_Cs).split(flat)
            scores = np.concatenate([piece.reshape(count, -1) for piece in pieces], axis=1).T
            is_solved = ~models.convergence.status.reshape(-1, count, n_Cs).any(axis=1).ravel()
            fits = Segments(tests.sizes.repeat(n_Cs))
            scores[~is_solved[fits.owners] | ~(is_finite := np.isfinite(scores).all(axis=1))] = 0.0
            is_solved &= fits.sums(~is_finite) == 0
            numbers = [each.number for each in batch for _ in range(n_Cs)]
            values = measure(Batched(_reader(first), scores, fits, numbers))
            seconds = (time.perf_counter() - began) / len(numbers)
            solves = models.convergence.take(slice(count))  # which stand for those of any fit
            solves = solves._replace(status=np.zeros(count, np.int64))
            for fit, (number, value, solved) in enumerate(zip(numbers, values, is_solved.tolist(), strict=True)):
                if solved and value is not None and len(results[number]) == fit % n_Cs:
                    results[number].append(Result(value, solves, seconds))
            self._progress.advance(sum(len(results[each.number]) for each in batch))

        self._run(trials, finish)
        return results

    def solutions(self, trials: list[Trial]) -> list[Start | None]:
        """For trials with more rows to start from. With an indefinite kernel, a start could change the solution."""
        found: list[Start | None] = [None] * len(trials)

        def finish(batch: list[_Ready], began: float) -> None:
            models = self._solve(batch)[0]
            by_trial = Segments(models.segments.sizes.reshape(len(batch), -1).sum(axis=1)).split(models.coef)
            for (number, _, reduction, (kernel, *_), _), coef in zip(batch, by_trial, strict=True):
                if isinstance(kernel, KernelSpec) and all(k.kind != SIGMOID and k.coef0 >= 0 for k in kernel.factors):
                    found[number] = Start(reduction.weights > 0, coef)

        self._run(trials, finish)
        return found

    def _run(self, trials: list[Trial], finish: Callable[[list[_Ready], float], None]) -> None:
        opened = {trial.split.view: OpenView(trial.split.view, self._pool, self._budget) for trial in trials}
        tasks = dict(enumerate([(n, trials[n], opened[trials[n].split.view]) for n in some] for some in _tasks(trials)))
        del opened
        configuration = sklearn.get_config()

        def run(task: int) -> None:
            began = time.perf_counter()
            with sklearn.config_context(**configuration), np.errstate(all="ignore"):
                for batch in _batches(self._prepare(tasks.pop(task))):
                    finish(batch, began)
                    began = time.perf_counter()

        self._pool.run(run, len(tasks), self._in_parallel)

    def _prepare(self, task: list[tuple[int, Trial, OpenView]]) -> Iterator[_Ready]:
        """The settings come from a split's training rows, and not from their labels. So permutations share them."""
        last = None
        task.reverse()
        while task:  # which lets go of each view as soon as it can
            number, trial, view = task.pop()
            learner, split = trial[:2]
            try:
                reduction = learner.reduction(trial.targets, split.weights())
                if last != (key := (learner, split, reduction.pending)) or learner.weighs_classes:
                    last, fit = None, learner.to_fit(view.dataset(), reduction, self._pool, self._budget)
                    way, settings, matrix = multiclass_way(fit), fit.settings, view.matrix(fit.settings.kernel)
                    last = key
            except ValueError:
                continue
            is_hard = not trial.Cs and getattr(settings.formulation, "C", 0) == np.inf
            if way != "mixed" and len(split.test) and not is_hard:
                yield _Ready(number, trial, reduction.in_pairs() if way == "ovo" else reduction, settings, matrix)

    def _solve(self, batch: list[_Ready]) -> tuple[BinaryModels, Vector, Segments]:
        """The models, and K @ alpha at their held-out rows. They are in the order of trial, problem and C."""
        _, first, reduction, (_, formulation, options, _), _ = batch[0]
        n_rows, n_Cs, count = len(reduction.weights), len(first.Cs) or 1, len(reduction.problems)
        labels, weights = np.array([[each.reduction.labels, each.reduction.weights] for each in batch]).swapaxes(0, 1)
        segments, places, targets, weights = training_rows(reduction.problems, labels, weights)
        if first.Cs:
            segments, entries = segments.take(arange(segments.count).repeat(n_Cs))
            places, targets, weights = places[entries], targets[entries], weights[entries]
            formulation = replace(formulation, C=np.tile(first.Cs, len(batch) * count))  # type: ignore[type-var]
        sqrt_diagonal, factors = np.array([each.matrix[1:] for each in batch]).swapaxes(0, 1).reshape(2, -1)[:, places]
        data = TrainingRows(segments, places % n_rows, targets, weights, sqrt_diagonal)
        problem = formulation.to_problem(data)
        if starts := [each.trial.start for each in batch if each.trial.start is not None]:
            is_known, known = (np.concatenate(each) for each in zip(*starts, strict=True))
            if np.count_nonzero(is_known := is_known[places]) == len(known):  # or else a start lacks a class
                coef = np.zeros(len(places))
                coef[is_known] = known
                formulation.warm_start(data, problem, coef)
        tests = [each.trial.split.test for each in batch]
        wanted, entries = Segments(list(map(len, tests))).take(arange(len(batch)).repeat(count * n_Cs))
        runs = [list(run) for _, run in groupby(batch, lambda each: id(each.matrix))]
        matrices, n_on_each = [run[0].matrix.values for run in runs], [len(run) * count * n_Cs for run in runs]
        follows = arange(segments.count) % n_Cs > 0 if problem.n_groups == 1 else None
        variables = problem.variables_of(segments)
        stored = Batch(problem, variables, matrices, n_on_each, (wanted, np.concatenate(tests)[entries]), follows)
        results = solve_stored(stored, options.tol, self._pool)
        solution = results.as_solution(factors.repeat(problem.variables_per_row), variables)
        return formulation.to_models(data, problem, solution), results.sums, wanted


def _tasks(trials: list[Trial]) -> Iterator[range]:
    """Runs of trials with about equal work. They do not depend on the threads, as a batch can change the last bits."""
    first, work_ns, entries, view = 0, 0.0, 0, None
    for number, (_, split, targets, Cs, *_) in enumerate(trials):
        (n_rows, width), n_classes = split.view.shape, 2 if targets.classes is None else len(targets.classes)
        n_problems, size = (len(Cs) or 1) * n_classes * (n_classes - 1) // 2, 2 * n_rows // n_classes
        if work_ns > TRIALS_NS or entries > _MOST_ENTRIES:
            yield range(first, number)
            first, work_ns, entries = number, 0.0, 0
        work_ns += (split.view is not view) * n_rows**2 / 2 * tile_value_ns(width, 0, False, 8)
        work_ns += n_problems * smo_ns(min(size, SMALL_ROWS // 2), size, 8)
        entries, view = entries + n_problems * (size + len(split.test) // 4), split.view
    if trials:
        yield range(first, len(trials))


def _batches(prepared: Iterator[_Ready]) -> Iterator[list[_Ready]]:
    """Runs of trials that are alike in all but their rows, labels, weights and gamma."""

    def kind(each: _Ready) -> tuple[Any, ...]:
        classes = each.reduction.classes
        alike = each.trial.family, each.trial.Cs, each.matrix.values.shape, each.trial.start is None
        return *alike, classes and classes.labels.tolist(), classes and classes.pairwise

    for _, alike in groupby(prepared, kind):
        batch: list[_Ready] = []
        n_values = 0
        for each in alike:
            is_new = not batch or each.matrix is not batch[-1].matrix
            if batch and is_new and n_values + each.matrix.values.size > _MOST_VALUES:
                yield batch
                batch, n_values = [], 0
            batch.append(each)
            n_values += is_new * each.matrix.values.size
        yield batch


def _reader(each: _Ready) -> Any:
    """The estimator, with a model whose scores are the very rows that it is given."""
    count = len(each.reduction.problems)
    function = WeightVectors(sp.csr_array((np.ones(count), arange(count), arange(count + 1))))
    model = Model(function, np.zeros(count), 0.0, FitReport(None, 0, 0, None, None, None), each.reduction.classes)
    return each.trial.learner.with_parameters({}).to_estimator(model, {"n_features_in_": count})
