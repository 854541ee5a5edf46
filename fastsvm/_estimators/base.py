"""What every estimator shares: it fits a `Model`, shows it as attributes, predicts with it and pickles it."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state

from fastsvm import _checks
from fastsvm._backends.dask.lazy import map_lazily
from fastsvm._backends.dataset import Dataset
from fastsvm._estimators import inputs, released_pickles
from fastsvm._model.classes import Classes
from fastsvm._model.model import Model
from fastsvm._model.plain import details_of, from_plain
from fastsvm._model.predictor import AreSure, Labelling, Predictor
from fastsvm._native.arrays import Array, Data, Vector
from fastsvm._native.threads import ThreadPool
from fastsvm._training.diagnosis import Findings, warn_unless_converged
from fastsvm._training.fit import Fitted
from fastsvm._training.held_out import N_FOLDS
from fastsvm._training.progress import Progress
from fastsvm._training.reduction import Reduction, Targets, by_columns

_NOT_PICKLED = "_model", "_predictors", "_duals"


@contextmanager
def all_or_nothing(estimator: BaseEstimator) -> Iterator[None]:
    """Clear the fitted attributes for a new fit, and put them back if it fails or is interrupted."""
    before = vars(estimator)
    try:
        estimator.__dict__ = {name: value for name, value in before.items() if name[-1] != "_"}
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


class BaseSVM(BaseEstimator, ABC):
    """All that a fit learns is in `_model`. The public fitted attributes are the same arrays under other names."""

    _model: Model[Any]
    tol: float
    max_iter: int
    max_time: float | None
    n_jobs: int | None
    verbose: Any
    random_state: Any  # of those that have `probability`
    _sums_to_zero = True  # whether the coefficients of each binary problem do

    @abstractmethod
    def _targets(self, y: Any, count: int) -> Targets: ...

    @abstractmethod
    def _train(
        self, dataset: Dataset, reduction: Reduction, pool: ThreadPool, progress: Progress, began: float
    ) -> Fitted: ...

    @abstractmethod
    def _warn_if_useless(self, dataset: Dataset, reduction: Reduction, findings: Findings) -> None: ...

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to the rows of X. A weight of 2 is the same as repeating the row, and a weight of 0 as dropping it."""
        began = time.perf_counter()
        self._check_parameters()
        with all_or_nothing(self), ThreadPool(self.n_jobs) as pool:
            dataset = self._dataset(X)
            pool.prepare_thread = dataset.prepare_thread
            reduction = self._reduction(*self._targets_and_weights(y, sample_weight, dataset.shape[0]))
            n_solves = len(reduction.problems) * (1 + N_FOLDS * _checks.wants_probabilities(self))
            with Progress(bool(self.verbose), n_solves, type(self).__name__) as progress:
                model, findings, _ = self._train(dataset, reduction, pool, progress, began)
            self._adopt(model)
            warn_unless_converged(self, [findings])
            self._warn_if_useless(dataset, reduction, findings)
        return self

    _dataset = inputs.training_set

    def _reduction(self, targets: Targets, weights: Vector) -> Reduction:
        return by_columns(targets, weights)

    def _earlier_model(self) -> Model[Any] | None:
        return vars(self).get("_model") if getattr(self, "warm_start", False) else None

    def _plain_details(self) -> dict[str, Any]:
        return details_of(self._model)

    def _from_plain(self, attributes: Mapping[str, Any], details: Mapping[str, Any]) -> Model[Any]:
        return from_plain(attributes, details, self._sums_to_zero)

    def _targets_and_weights(self, y: Any, sample_weight: Any, count: int) -> tuple[Targets, Vector]:
        return self._targets(inputs.on_host(y), count), _checks.weights(inputs.on_host(sample_weight), count)

    def _calibration_random(self) -> np.random.RandomState | None:
        """What deals the folds for calibrating probabilities, or None if there is to be no calibration."""
        return check_random_state(self.random_state) if _checks.wants_probabilities(self) else None

    def _limits(self, began: float) -> tuple[float, float]:
        """The most steps for each problem, and the deadline."""
        return math.inf if self.max_iter == -1 else self.max_iter, began + (self.max_time or math.inf)

    def _adopt(self, model: Model[Any], **features: Any) -> None:
        """Take a model, and perhaps the `n_features_in_` and `feature_names_in_` of its data."""
        self._model = model
        self._predictors: dict[bool, tuple[float, Predictor]] = {}  # for any that are slow to build
        self.__dict__.update(model.attributes(), **features)

    def __setattr__(self, name: str, value: Any) -> None:
        """Assigning to a fitted attribute changes the model."""
        object.__setattr__(self, name, value)
        if name[-1] == "_" and "_model" in vars(self) and name in self._model.attributes():
            self._adopt(self._from_plain(vars(self), self._plain_details()))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the parameters, the public attributes and `_plain_details`, but no private class."""
        state = {name: value for name, value in super().__getstate__().items() if name not in _NOT_PICKLED}
        return state | {"_details": self._plain_details()} if "_model" in vars(self) else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = released_pickles.upgraded(state)
        details = state.pop("_details", None)
        super().__setstate__(state)
        if details is not None:
            self._adopt(self._from_plain(state, details))

    def _fitted(self) -> Model[Any]:
        if "_model" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")
        return self._model

    def _classes(self) -> Classes:
        classes = self._fitted().classes
        assert classes is not None
        return classes

    def _check_parameters(self) -> None:
        _checks.number("tol", self.tol, above=0)
        _checks.integer("max_iter", self.max_iter, least=-1)
        if self.max_time is not None:
            _checks.number("max_time", self.max_time, above=0, infinite=True)
        for name in ("verbose", "warm_start"):
            _checks.flag(name, getattr(self, name, False))
        _checks.wants_probabilities(self)
        if getattr(self, "random_state", None) is not None:
            check_random_state(self.random_state)
        self._check_machine()

    def _check_machine(self) -> None:
        _checks.option("device", getattr(self, "device", "cpu"), ["cpu", "cuda"])
        is_integer = isinstance(self.n_jobs, Integral) and not isinstance(self.n_jobs, bool)
        if not (self.n_jobs is None or (is_integer and self.n_jobs != 0)):
            raise ValueError(f"n_jobs must be a nonzero integer, or None for all cores; got {self.n_jobs!r}.")

    def _predictor(self, on_gpu: bool = False) -> Predictor:
        return self._model.function.predictor(0.0, on_gpu)

    def _is_precomputed(self) -> bool:
        return False

    def _map_scores(self, X: Any, finish: Callable[[Array], Array], are_sure: AreSure | None = None) -> Array:
        """Check X, and apply `finish` to its (rows, binary problems) scores piece by piece. A Dask array stays lazy.

        With `are_sure`, the scores need only be accurate enough for it to pass them.
        """
        model = self._fitted()
        self._check_machine()
        X = inputs.checked_rows(self, X, model.function.takes_any_rows, reset=False)
        if inputs.is_dask(X):
            return map_lazily(partial(self._map_chunk, finish), X, finish(model.intercepts[None]))
        predictor = self._predictor(on_gpu=getattr(self, "device", "cpu") == "cuda" or inputs.is_cupy(X))
        if inputs.is_cupy(X) and not predictor.takes_gpu_arrays:
            X = _checks.matrix(X.get())
        return self._map(predictor, X, finish, are_sure)

    def _map_chunk(self, finish: Callable[[Array], Array], chunk: Data) -> Array:
        rows = chunk if self._model.function.takes_any_rows else _checks.matrix(chunk)
        return self._map(self._predictor(), rows, finish)

    def _map(
        self, predictor: Predictor, X: Data, finish: Callable[[Array], Array], are_sure: AreSure | None = None
    ) -> Array:
        if (shape := np.shape(self._model.intercepts)) != (predictor.n_problems,):
            raise ValueError(f"The model has {predictor.n_problems} binary problems, but intercept_ has shape {shape}.")
        intercepts = self._model.intercepts

        def of_sums(sums: Array) -> Array:
            return finish(sums + intercepts)

        with ThreadPool(self.n_jobs) as pool:
            if are_sure is None or (classes := self._model.classes) is None:
                return predictor.map(X, of_sums, pool)
            labelling = Labelling(
                of_sums, lambda sums, errors: are_sure(sums + intercepts, errors), intercepts, classes.labels
            )
            return predictor.labels(X, labelling, pool)
