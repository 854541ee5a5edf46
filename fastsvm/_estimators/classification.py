"""What the kernel classifiers and `LinearSVC` do alike. Both take their predictions and `score` from here."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if

from fastsvm import _checks
from fastsvm._estimators.base import BaseSVM
from fastsvm._estimators.inputs import labels_to_score
from fastsvm._native.arrays import Array

# For their docstrings.
CLASSIFIER = """
Parameters
----------
probability : bool, default=False
    Calibrate probabilities on held-out scores, for `predict_proba`. `predict` then returns the most probable
    class. The probabilities follow the sample weights and `class_weight`, as those of a logistic regression do.
random_state : int, RandomState or None, default=None
    Seeds the folds for `probability`. Nothing else is random.

Attributes
----------
classes_, class_weight_ : ndarray of shape (n_classes,)
    The classes that have any weight, and what `class_weight` multiplied each by.
probA_, probB_ : ndarray of shape (n_problems,)
    The calibration, which is empty without `probability`. For one-vs-rest the probabilities are
    ``softmax(-(scores * probA_ + probB_))``, or use ``scores @ probA_`` if `probA_` is a square matrix.
"""


def predict(self: BaseSVM, X: Any) -> Array:
    """The class of each row. With `probability`, it is the most probable one."""
    break_ties = getattr(self, "break_ties", False)
    if break_ties and self.decision_function_shape == "ovo":
        raise ValueError("break_ties must be False when decision_function_shape is 'ovo'.")
    classes = self._classes()
    probability = _checks.wants_probabilities(self)
    finish = partial(classes.predict, probability=probability, break_ties=break_ties)
    return self._map_scores(X, finish, None if probability else classes.are_sure)


def _has_probabilities(svm: BaseSVM) -> bool:
    if not _checks.wants_probabilities(svm):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


@available_if(_has_probabilities)
def predict_proba(self: BaseSVM, X: Any) -> Array:
    """The probability of each of `classes_`, with shape (rows, classes)."""
    if len(self._classes().A) < min(1, len(self._model.intercepts)):  # a model of one label needs no calibration
        raise NotFittedError("This model was fitted with probability=False. Fit it again for probabilities.")
    return self._map_scores(X, self._classes().probabilities)


@available_if(_has_probabilities)
def predict_log_proba(self: BaseSVM, X: Any) -> Array:
    """The logarithm of `predict_proba`."""
    return np.log(self.predict_proba(X))


def score(self: BaseSVM, X: Any, y: Any, sample_weight: Any = None) -> float:
    """The share of the rows that are predicted correctly."""
    return accuracy_score(labels_to_score(y), self.predict(X), sample_weight=sample_weight)


def check_class_weight(weights: Any) -> None:
    if isinstance(weights, Mapping):
        for label, weight in weights.items():
            _checks.number(f"class_weight[{label!r}]", weight, least=0)
    elif weights is not None and not (isinstance(weights, str) and weights == "balanced"):
        raise ValueError(f'class_weight must be None, "balanced" or a dict; got {weights!r}.')
