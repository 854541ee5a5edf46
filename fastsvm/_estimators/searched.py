"""A kernel estimator as the `Learner` that a search takes."""

import copy
import time
from collections.abc import Mapping
from numbers import Real
from typing import Any, Self

from sklearn.base import is_classifier

from fastsvm import _checks
from fastsvm._backends.dataset import Dataset
from fastsvm._estimators.kernel import KernelSVM
from fastsvm._gram.budget import MemoryBudget
from fastsvm._model.model import Model
from fastsvm._native.arrays import Vector
from fastsvm._native.threads import ThreadPool
from fastsvm._search.candidates import Candidate
from fastsvm._training.fit import Fit
from fastsvm._training.reduction import Reduction, Targets
from fastsvm.kernels import _is_function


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
