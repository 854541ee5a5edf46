"""An estimator and its input in the form that `_search` takes: a `Learner`, the folds, and the units of the grid."""

import copy
import time
from collections.abc import Iterator, Mapping
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import indexable

from fastsvm import _checks
from fastsvm._backends.dataset import Dataset
from fastsvm._backends.function_rows import take_rows
from fastsvm._estimators.kernel import KernelSVM
from fastsvm._estimators.kernel_choice import resolved_gamma
from fastsvm._estimators.table import TableEncoder
from fastsvm._gram.budget import MemoryBudget
from fastsvm._model.model import Model
from fastsvm._native.arrays import Array, Index, Vector, arange, count_rows, scattered, spaced
from fastsvm._native.threads import ThreadPool
from fastsvm._search.candidates import KERNELS_WITH_GAMMA, Candidate, grid_values, has_gamma, is_default_range
from fastsvm._search.folds import Fold, HeldOut, TrainingData
from fastsvm._training.fit import Fit
from fastsvm._training.multiclass import multiclass_way
from fastsvm._training.reduction import Reduction, Targets
from fastsvm.kernels import Laplacian, _is_function

_MEASURED_ROWS = 256


class PlainLearner:
    def __init__(self, svm: KernelSVM) -> None:
        self._svm = svm
        self._parameters: Candidate = svm.get_params(deep=False) | {"n_jobs": 1}  # or predict would add threads
        self.is_classifier = is_classifier(svm)
        self.is_precomputed = svm._is_precomputed()
        self.n_jobs = svm.n_jobs

    @property
    def can_share(self) -> bool:
        svm = self._svm
        is_plain = svm.max_iter == -1 and svm.max_time is None and getattr(svm, "device", "cpu") == "cpu"
        is_single = all(isinstance(getattr(svm, name, 0), Real) for name in ("C", "epsilon", "quantile"))
        return is_plain and is_single and not (_checks.wants_probabilities(svm) or _is_function(svm.kernel))

    @property
    def weighs_classes(self) -> bool:
        return isinstance(getattr(self._svm, "class_weight", None), Mapping)

    def budget(self) -> MemoryBudget:
        return self._svm._budget()

    def with_parameters(self, candidate: Candidate) -> Self:
        changed = copy.copy(self)
        changed._parameters = self._parameters | candidate
        changed._svm = type(self._svm)(**changed._parameters)
        return changed

    def reduction(self, targets: Targets, weights: Vector) -> Reduction:
        return self._svm._reduction(targets, weights)

    def to_fit(self, dataset: Dataset, reduction: Reduction, pool: ThreadPool, budget: MemoryBudget) -> Fit:
        random = copy.deepcopy(self._svm._calibration_random())  # or the threads' order would decide its draws
        settings = self._svm._settings(dataset, reduction, time.perf_counter())
        return Fit(dataset, reduction, settings, pool, budget, random)

    def to_estimator(self, model: Model[Any], features: dict[str, Any]) -> KernelSVM:
        self._svm._adopt(model, **features)
        return self._svm


class SearchData:
    """`labels` is y as a scorer takes it."""

    def __init__(
        self, first: KernelSVM, preprocessor: Any, cv: Any, X: Any, y: Any, sample_weight: Any, groups: Any
    ) -> None:
        """`first` is the plain estimator with the first of the kernels."""
        self._first = first
        self._X = X
        self._sample_weight = sample_weight
        is_auto = isinstance(preprocessor, str) and preprocessor == "auto"
        self._preprocessor = TableEncoder() if is_auto else preprocessor
        if preprocessor is None:
            self._dataset = first._dataset(X)
            if not (self._dataset.in_this_process and hasattr(X, "columns")):
                X = self._dataset.X if self._dataset.in_this_process else np.empty((self._dataset.shape[0], 0))
        elif hasattr(self._preprocessor, "transform") and not isinstance(preprocessor, type):
            X = self._X = indexable(X)[0]
        else:
            raise ValueError(
                f'preprocessor must be a transformer, as StandardScaler() is, or "auto"; got {preprocessor!r}.'
            )
        everyone = arange(count_rows(X))
        self.targets, self.weights = first._targets_and_weights(y, sample_weight, len(everyone))
        self.labels = self.targets.as_given()
        splitter = check_cv(cv, self.labels, classifier=is_classifier(first))
        self.splits = [(everyone[a], everyone[b]) for a, b in splitter.split(X, self.labels, groups)]  # or masks
        if not self.splits:
            raise ValueError("cv gave no splits. Is it an iterator that has been used already?")

    def with_preprocessor(self, parameters: dict[str, Any]) -> Self:
        """The same data, for some of `param_grid`'s values. What the new preprocessor makes of it is not kept here."""
        if not parameters:
            return self
        if self._preprocessor is None:
            raise ValueError(f"param_grid has {next(iter(parameters))!r}, but there is no preprocessor.")
        changed = copy.copy(self)
        vars(changed).pop("_on_all_rows", None)
        own = {name.removeprefix("preprocessor__"): clone(value, safe=False) for name, value in parameters.items()}
        changed._preprocessor = clone(self._preprocessor).set_params(**own)
        return changed

    @property
    def features(self) -> dict[str, Any]:
        """The search's `n_features_in_` and `feature_names_in_`."""
        return _features(self._first if self._preprocessor is None else self._on_all_rows[0])

    def automatic_way(self, estimator: KernelSVM) -> str | None:
        """How ``multiclass="auto"`` combines the classes of all the rows, if this estimator leaves that to it."""
        if (reduction := estimator._reduction(self.targets, self.weights)).pending != "auto":
            return None
        fit = PlainLearner(estimator).to_fit(self.whole(estimator), reduction, ThreadPool(1), estimator._budget())
        return multiclass_way(fit)

    @property
    def held_out_labels(self) -> Array:
        """Those of the rows with any weight that a split holds out."""
        rows = np.concatenate([test for _, test in self.splits])
        return self.labels[rows[self.weights[rows] > 0]]

    def whole(self, template: KernelSVM) -> Dataset:
        """All the rows, in the form that `template`'s kernel takes."""
        if self._preprocessor is not None:
            return clone(template)._dataset(self._on_all_rows[1])
        is_alike = form_of_rows(template.kernel) == form_of_rows(self._first.kernel)
        return self._dataset if is_alike else clone(template)._dataset(self._X)

    def folds(self, template: KernelSVM) -> Iterator[Fold]:
        """The folds in the form that `template`'s kernel takes. The preprocessor is fitted as each is asked for."""
        if self._preprocessor is None:
            dataset = self.whole(template)
            features = dict(self.features)
            if not hasattr(dataset.X, "columns"):  # the folds are scored on bare arrays
                features.pop("feature_names_in_", None)
            data = TrainingData(dataset, self.targets, self.weights, features)
            yield from (Fold(data, train, self._held_out(dataset, test, test)) for train, test in self.splits)
            return
        unfitted = self._preprocessor
        if isinstance(unfitted, TableEncoder):  # the rows of one fold may not show what a column is
            unfitted = self._on_all_rows[0]._with_its_kinds()
        for train, test in self.splits:
            preprocessor, checker = clone(unfitted), clone(template)  # each fold may have its own features
            own = checker._dataset(_fit_transform(preprocessor, take_rows(self._X, train), self.labels[train]))
            if own.shape[0] != len(train):
                raise ValueError(f"preprocessor turned {len(train)} rows into {own.shape[0]}.")
            data = TrainingData(own, self.targets.take(train), self.weights[train], _features(checker))
            held_out = self._held_out(preprocessor.transform(take_rows(self._X, test)), None, test)
            yield Fold(data, arange(len(train)), held_out)

    def refitted(self, estimator: KernelSVM) -> Any:
        """The estimator fitted to all the rows, behind the preprocessor if there is one."""
        if self._preprocessor is None:
            return estimator.fit(self._X, self.labels, self._sample_weight)
        preprocessor, X = self._on_all_rows
        return Pipeline([("preprocessor", preprocessor), ("svm", estimator.fit(X, self.labels, self._sample_weight))])

    @cached_property
    def _on_all_rows(self) -> tuple[Any, Any]:
        preprocessor = clone(self._preprocessor)
        return preprocessor, _fit_transform(preprocessor, self._X, self.labels)

    def _held_out(self, X: Dataset | Any, rows: Index | None, test: Index) -> HeldOut:
        return HeldOut(X, rows, self.labels[test], None if self._sample_weight is None else self.weights[test])


def form_of_rows(kernel: Any) -> int | None:
    """A function may want the rows in a form of its own. Built-in kernels share one."""
    return id(kernel) if _is_function(kernel) else None


def Cs_to_try(given: Any, units: Vector) -> list[Any]:
    """`units` multiplies the default Cs. If it has a value for each column of y, so has each C."""
    return grid_values("Cs", given, 8, units / 16, units * 1024)


def gammas_to_try(given: Any, kernel: Any, dataset: Dataset, weights: Vector) -> list[Any]:
    """There are none for a kernel that has no gamma, or for an object that keeps its own."""
    if not (kernel in KERNELS_WITH_GAMMA if isinstance(kernel, str) else given is not None and has_gamma(kernel)):
        return []
    if not is_default_range(given):
        unit = 1.0
    elif kernel == "laplacian" or isinstance(kernel, Laplacian):
        unit = 1 / _mean_distance(dataset, weights)  # "scale" is in the units of a squared distance
    else:
        unit = resolved_gamma("scale", kernel, dataset, weights)
    gammas = grid_values("gammas", given, 6, unit / 64, unit * 16)
    return [resolved_gamma(gamma, kernel, dataset, weights) for gamma in gammas] if has_gamma(kernel) else gammas


def _mean_distance(dataset: Dataset, weights: Vector) -> float:
    """The L1 distance between two rows, on average over some pairs. It is 1 if they are all the same."""
    used = np.flatnonzero(weights)
    rows = dataset.take(used[spaced(len(used), _MEASURED_ROWS)])
    return float(abs(rows - rows[scattered(rows.shape[0])]).sum()) / rows.shape[0] or 1.0


def spread(y: Vector, weights: Vector) -> float:
    """The standard deviation of y, or less if a few outliers have inflated it. It is 1 for a constant."""
    y, weights = y[weights > 0], weights[weights > 0] / weights.max()
    deviations = np.abs(y - _quantile(y, weights, 0.5))
    if not (varies := deviations > 0).any():
        return 1.0
    without_outliers = _quantile(deviations[varies], weights[varies], 0.98)
    centred = (y - np.average(y, weights=weights)) / deviations.max()  # so that its square cannot underflow
    return float(min(deviations.max() * np.sqrt(np.average(centred**2, weights=weights)), without_outliers))


def _quantile(values: Vector, weights: Vector, share: float) -> float:
    order = np.argsort(values)
    totals = weights[order].cumsum()
    return float(values[order[np.searchsorted(totals, share * totals[-1])]])


def _fit_transform(transformer: Any, X: Any, y: Any) -> Any:
    """As in a `Pipeline`. The two ways differ for a transformer such as `TargetEncoder`."""
    if hasattr(transformer, "fit_transform"):
        return transformer.fit_transform(X, y)
    return transformer.fit(X, y).transform(X)


def _features(source: Any) -> dict[str, Any]:
    return {name: getattr(source, name) for name in ("n_features_in_", "feature_names_in_") if hasattr(source, name)}
