"""Turns the fits of a resampling function into trials, as far as they can share anything."""

import math
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn import decomposition, feature_selection, impute, preprocessing
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from fastsvm import _checks
from fastsvm._backends.dataset import Dataset
from fastsvm._backends.function_rows import take_rows
from fastsvm._estimators.classifiers import SVC, NuSVC
from fastsvm._estimators.kernel import KernelSVM
from fastsvm._estimators.regressors import SVR, NuSVR, QuantileSVR
from fastsvm._estimators.searched import PlainLearner
from fastsvm._native.arrays import Array, Index, Vector, arange, count_rows
from fastsvm._native.threads import ThreadPool
from fastsvm._search.candidates import KERNELS_WITH_GAMMA
from fastsvm._search.trials import ALWAYS_SHARED, Batched, Split, Trial, Trials, threads_for_trials
from fastsvm._search.views import Standardised, View, stacked
from fastsvm._training.progress import Progress
from fastsvm._training.reduction import Targets

_ROWS_PER_FIT = 100  # beyond ALWAYS_SHARED rows, a kernel matrix must serve a fit for every so many
_MOST_LEFT_OUT = 0.1  # of the rows, by a fit from which others start
_LEAST_NEIGHBOURS = 3  # folds that share a start; fewer would not repay it
# These never read y. Any other step may, and is fitted again for each permutation.
_BLIND_STEPS = {
    *(getattr(preprocessing, name) for name in ("MaxAbsScaler", "MinMaxScaler", "Normalizer", "OneHotEncoder")),
    *(getattr(preprocessing, name) for name in ("PowerTransformer", "RobustScaler", "StandardScaler")),
    decomposition.PCA,
    feature_selection.VarianceThreshold,
    impute.SimpleImputer,
}

_Measure = Callable[[Batched, list[Array]], Any]


class Job:
    """One fit. Those of one permutation have the same object as their `order`, the row whose label each row gets."""

    def __init__(self, order: Index, train: Index, test: Index) -> None:
        self.order, self.test, self.n_train = order, test, len(train)
        self._train: Index | None = None  # all the other rows, of which leave-one-out would keep a square's worth
        if self.n_train < (1 - _MOST_LEFT_OUT) * len(order) or not np.array_equal(train, self.split[0]):
            self._train = train
        self.key = None if self._train is None else train.tobytes(), test.tobytes()

    @property
    def split(self) -> tuple[Index, Index]:
        return np.delete(arange(len(self.order)), self.test) if self._train is None else self._train, self.test


class Study:
    """An exact estimator, alone or at the end of a pipeline, with its data."""

    @classmethod
    def of(cls, estimator: Any, X: Any, y: Any, params: dict[str, Any], n_jobs: int | None) -> Self | None:
        """None if the fits have nothing to share, or if the input has a fault that an ordinary fit should name."""
        if n_jobs is not None:
            SVC(n_jobs=n_jobs)._check_machine()
        is_pipeline = type(estimator) is Pipeline and len(estimator) > 0
        svm = estimator[-1] if is_pipeline else estimator
        weights_name = f"{estimator.steps[-1][0]}__sample_weight" if is_pipeline else "sample_weight"
        if type(svm) not in (SVC, NuSVC, SVR, NuSVR, QuantileSVR) or params.keys() - {weights_name}:
            return None
        steps = estimator[:-1] if is_pipeline and len(estimator) > 1 else None
        try:
            svm._check_parameters()
            study = cls(clone(svm), steps, X, y, params.get(weights_name), n_jobs)
        except (TypeError, ValueError):
            return None
        return study if study._n_threads else None

    def __init__(self, svm: KernelSVM, steps: Any, X: Any, y: Any, sample_weight: Any, n_jobs: int | None) -> None:
        self._learner = PlainLearner(svm)
        self._steps, self._X, self._y = steps, X, y
        self._count = count_rows(X)
        self._targets, self._weights = svm._targets_and_weights(y, sample_weight, self._count)
        if not self._learner.can_share or self._targets.outputs is not None or svm._kernel_choice().unused():
            raise ValueError("These fits are made one by one.")
        if steps is not None and self._learner.is_precomputed:
            raise ValueError("The steps make a kernel matrix of their own for each fold.")
        self._is_blind = steps is None or all(type(step) in _BLIND_STEPS for _, step in steps.steps)
        # The rows themselves serve unless there are steps to run, whose output has the training rows first.
        is_direct = steps is None or (sample_weight is None and _only_standardises(steps, X))
        self._dataset = dataset = svm._dataset(X) if is_direct else None
        if dataset is not None and not dataset.in_this_process:
            raise ValueError("The rows are not at hand.")
        self._whole = View(dataset.shape, lambda: dataset) if steps is None and dataset is not None else None
        scales_gamma = isinstance(svm.kernel, str) and svm.kernel in KERNELS_WITH_GAMMA and svm.gamma == "scale"
        self._has_one_matrix = steps is None and not scales_gamma
        self._n_threads = threads_for_trials(self._targets, svm.n_jobs if n_jobs is None else n_jobs, svm._budget())

    def run(self, jobs: list[Job], measure: _Measure, progress: Progress) -> dict[Job, Any]:
        """What `measure` makes of a batch and its held-out labels, for each job that need not be fitted alone."""
        by_split: dict[Any, list[Job]] = {}
        for job in jobs:
            by_split.setdefault((job.key, self._is_blind or id(job.order)), []).append(job)
        n_neighbours = self._n_neighbours(jobs)
        least = self._count / _ROWS_PER_FIT if self._count > ALWAYS_SHARED * (2 if n_neighbours else 1) else 0
        groups = [own for own in by_split.values() if len(jobs if self._has_one_matrix else own) >= least]
        ordered, labels = list(chain(*groups)), self._targets.as_given()
        orders = {id(job.order): job.order for job in ordered}
        targets = {key: self._targets.take(order) for key, order in orders.items()}

        def measure_batch(batch: Batched) -> Any:
            return measure(batch, [labels[ordered[number].order[ordered[number].test]] for number in batch.trials])

        with ThreadPool(self._n_threads) as pool, self._learner.budget() as budget:
            # The user's steps run in order on this thread, as they may draw from NumPy's global random numbers.
            runner = Trials(pool, budget, progress, in_parallel=self._dataset is not None)
            starts = self._starts(runner, ordered, n_neighbours, targets) if n_neighbours else {}
            trials = []
            for split, job in ((split, job) for own in groups for split in [self._split(own[0])] for job in own):
                own_targets = targets[id(job.order)]
                own_targets = own_targets if self._dataset else own_targets.take(np.concatenate(job.split))
                trials.append(Trial(self._learner, split, own_targets, start=starts.get(job)))
            results = runner.measure(trials, measure_batch)
        return {job: own[0].value for job, own in zip(ordered, results, strict=True) if own}

    def _n_neighbours(self, jobs: list[Job]) -> int:
        """How many folds should share a start, if any should. The root of their number costs the least in all."""
        n_folds = sum(job.order is jobs[0].order for job in jobs)
        most = _MOST_LEFT_OUT * self._count / max(1, self._count - min(job.n_train for job in jobs))
        count = int(min(math.sqrt(n_folds), most))
        return count if self._whole is not None and count >= _LEAST_NEIGHBOURS else 0

    def _starts(self, runner: Trials, jobs: list[Job], count: int, targets: dict[int, Targets]) -> dict[Job, Any]:
        """Each run of `count` folds starts from a fit on only those rows on which all of them train."""
        by_order: dict[int, list[Job]] = {}
        for job in jobs:
            by_order.setdefault(id(job.order), []).append(job)
        runs = [own[first : first + count] for own in by_order.values() for first in range(0, len(own), count)]

        def trial(run: list[Job]) -> Trial:
            assert self._whole is not None
            split = Split(self._whole, lambda: np.min([self._weights_in(job) for job in run], axis=0), run[0].test)
            return Trial(self._learner, split, targets[id(run[0].order)])

        found = runner.solutions(list(map(trial, runs)))
        return {job: start for run, start in zip(runs, found, strict=True) for job in run}

    def _weights_in(self, job: Job) -> Vector:
        return self._weights * np.bincount(job.split[0], minlength=self._count)

    def _split(self, job: Job) -> Split:
        if (dataset := self._dataset) is not None:
            view = self._whole or View(dataset.shape, lambda: Standardised(dataset.X, job.split[0]))
            return Split(view, partial(self._weights_in, job), job.test)
        count = job.n_train + len(job.test)
        weights = np.append(self._weights[job.split[0]], np.zeros(len(job.test)))
        return Split(View((count, 1), partial(self._transformed, job)), lambda: weights, arange(job.n_train, count))

    def _transformed(self, job: Job) -> Dataset:
        train, test = job.split
        steps = clone(self._steps)
        try:
            training = steps.fit_transform(take_rows(self._X, train), take_rows(self._y, job.order[train]))
            training, held_out = map(_checks.matrix, (training, steps.transform(take_rows(self._X, test))))
        except Exception as error:  # which the ordinary fit will raise again, for `error_score` to handle
            raise ValueError("A step has failed.") from error
        if (training.shape[0], held_out.shape[0]) != (len(train), len(test)):
            raise ValueError("A step has changed the number of rows.")
        return stacked(training, held_out)


def _only_standardises(steps: Any, X: Any) -> bool:
    is_scaler = len(steps) == 1 and type(steps[0]) is preprocessing.StandardScaler
    return bool(is_scaler and steps[0].with_mean is True and steps[0].with_std is True and not sp.issparse(X))
