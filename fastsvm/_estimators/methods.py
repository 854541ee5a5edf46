"""The public methods that the kernel and the linear estimators share, and their checks of y."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from fastsvm import _checks
from fastsvm._backends.dataset import Dataset
from fastsvm._estimators.inputs import class_targets, labels_to_score, regression_values, target_column
from fastsvm._estimators.predicting import PredictingEstimator
from fastsvm._model.classes import Classes
from fastsvm._native.arrays import Array, Vector, spaced
from fastsvm._native.caller import depth_of_caller
from fastsvm._training.diagnosis import Findings, listed
from fastsvm._training.reduction import Reduction, Targets

_CHECKED_ROWS = 512
_SMALL_C = 0.1  # relative to the size of the targets; a larger C is never what holds a model back
_STRETCHES = np.append(0, 3.0 ** np.arange(20.0, dtype=float))
_LEAST_GAIN = 0.1


def _has_probabilities(model: "ClassifierMethods") -> bool:
    if not _checks.wants_probabilities(model):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class ClassifierMethods(ClassifierMixin, PredictingEstimator):
    """A classifier of two or more classes.

    Attributes
    ----------
    classes_, class_weight_ : ndarray of shape (n_classes,)
        The classes that have any weight, and what `class_weight` multiplied each by.
    probA_, probB_ : ndarray of shape (n_problems,)
        The calibration, which is empty without `probability`. For one-vs-rest the probabilities are
        ``softmax(-(scores * probA_ + probB_))``, or use ``scores @ probA_`` if `probA_` is a square matrix.
    """

    class_weight: dict[Any, float] | str | None
    random_state: Any
    _remedy_for_unseen: str

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to the rows of X. A weight of 2 is the same as repeating the row, and a weight of 0 as dropping it."""
        return self._fit(X, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """The class of each row, or its indicators. With `probability`, it is the most probable one."""
        classes = self._classes()
        break_ties = self._breaks_ties()
        probability = _checks.wants_probabilities(self)
        finish = partial(classes.predict, probability=probability, break_ties=break_ties)
        return self._map_scores(X, finish, None if probability else classes.are_sure)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`, with shape (rows, classes)."""
        if len(self._classes().A) < min(1, len(self._model.intercepts)):  # a model of one label needs no calibration
            raise NotFittedError("This model was fitted with probability=False. Fit it again for probabilities.")
        return self._map_scores(X, self._classes().probabilities)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows that are predicted correctly."""
        return super().score(X, labels_to_score(y), sample_weight)

    def _breaks_ties(self) -> bool:
        return False

    def _classes(self) -> Classes:
        classes = self._fitted().classes
        assert classes is not None
        return classes

    def _targets(self, y: Any, count: int) -> Targets:
        return class_targets(self, y, count)

    def _calibration_random(self) -> np.random.RandomState | None:
        return check_random_state(self.random_state) if _checks.wants_probabilities(self) else None

    def _warn_if_nothing_learnt(self, dataset: Dataset, reduction: Reduction, findings: Findings) -> None:
        if findings.unseen is None or not len(findings.unseen):
            return
        name = type(self).__name__
        count = len(reduction.problems)
        unseen = findings.unseen
        if reduction.targets.outputs is None:
            message = (
                f"{name} has learnt nothing about {len(unseen)} of its {count} classes ({listed(unseen)}). No "
                "hyperplane cuts them from all the others, so one-vs-rest gives them w = 0 and a constant score. "
                + self._remedy_for_unseen
            )
        else:
            message = (
                f"{name} predicts a constant for {len(unseen)} of the {count} columns of y ({listed(unseen)}). Either "
                'they have only one value, or the other is too rare for this kernel: try class_weight="balanced".'
            )
        warnings.warn(message, stacklevel=depth_of_caller())

    def _check_parameters(self) -> None:
        super()._check_parameters()
        _checks.wants_probabilities(self)
        if self.random_state is not None:
            check_random_state(self.random_state)
        weights = self.class_weight
        if isinstance(weights, Mapping):
            for label, weight in weights.items():
                _checks.number(f"class_weight[{label!r}]", weight, least=0)
        elif weights is not None and not (isinstance(weights, str) and weights == "balanced"):
            raise ValueError(f'class_weight must be None, "balanced" or a dict; got {weights!r}.')


class RegressorMethods(RegressorMixin, PredictingEstimator):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to the rows of X. A weight of 2 is the same as repeating the row, and 0 as dropping it."""
        return self._fit(X, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """The predicted target of each row."""
        has_many = self._fitted().has_many_outputs
        return self._map_scores(X, np.ascontiguousarray if has_many else lambda scores: scores[:, 0])

    def _targets(self, y: Any, count: int) -> Targets:
        return Targets(regression_values(target_column(self, y, count)))

    def _warn_if_nothing_learnt(self, dataset: Dataset, reduction: Reduction, findings: Findings) -> None:
        name = type(self).__name__
        count = len(reduction.problems)
        used = np.flatnonzero(reduction.weights)
        rows = used[spaced(len(used), _CHECKED_ROWS)]
        quantiles = np.broadcast_to(getattr(self, "quantile", 0.5), count)
        Cs, epsilons = (np.broadcast_to(getattr(self, key, 0), count) for key in ("C", "epsilon"))
        remedy = "C and epsilon are in the units of y: raise them"
        remedy = remedy if hasattr(self, "epsilon") else "C is in the units of y: raise it"
        predicted = None
        for number, problem in enumerate(reduction.problems):
            column = f"column {number} of y" if reduction.targets.outputs is not None else "y"
            targets = problem.targets(reduction.labels[rows])
            if 0 < (span := np.ptp(problem.targets(reduction.labels[used]))) <= 2 * epsilons[number]:
                warnings.warn(
                    f"{name} predicts a constant, because {column} spans only {span:.3g} and a tube of "
                    f"epsilon={epsilons[number]:g} holds every target. epsilon and C are in the units of y: lower "
                    "them, or standardise y.",
                    stacklevel=depth_of_caller(),
                )
            # The C of a squared loss has no unit, and a fit that was cut short has had its warning.
            is_in_doubt = findings.status == 0 and not getattr(self, "loss", "").startswith("squared")
            if is_in_doubt and Cs[number] * reduction.weights[used].mean() < _SMALL_C * np.abs(targets).mean():
                if predicted is None:
                    predicted = self._map_chunk(np.asarray, dataset.take(rows))
                if _is_held_back(predicted[:, number], targets, epsilons[number], quantiles[number]):
                    size = np.abs(targets - np.median(targets)).mean() or np.abs(targets).mean()
                    warnings.warn(
                        f"{name} has learnt little, because C={Cs[number]:g} is far too small for {column}, which "
                        f"varies by about {size:.3g} around {np.median(targets):.3g}. {remedy}, or standardise y as "
                        "TransformedTargetRegressor can.",
                        stacklevel=depth_of_caller(),
                    )


def _is_held_back(predicted: Vector, targets: Vector, epsilon: float, quantile: float) -> bool:
    """Whether stretching and shifting the predictions would lower their loss by much. That is not so for noise."""

    def loss(errors: Vector, epsilon: float = epsilon) -> float:
        return float((np.abs(errors) + (2 * quantile - 1) * errors - epsilon).clip(0).sum())

    stretched = (targets - factor * predicted for factor in _STRETCHES)
    gain = loss(targets - predicted) - min(loss(errors - np.quantile(errors, quantile)) for errors in stretched)
    return gain > _LEAST_GAIN * max(loss(targets - predicted), loss(targets - np.quantile(targets, quantile), 0.0))
