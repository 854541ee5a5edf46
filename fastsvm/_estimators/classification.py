"""What the kernel classifiers and `LinearSVC` do alike."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from sklearn.exceptions import NotFittedError

from fastsvm import _checks
from fastsvm._estimators.base import BaseSVM
from fastsvm._native.arrays import Array

# For their docstrings.
CLASSIFIER = """
Attributes
----------
classes_, class_weight_ : ndarray of shape (n_classes,)
    The classes that have any weight, and what `class_weight` multiplied each by.
probA_, probB_ : ndarray of shape (n_problems,)
    The calibration, which is empty without `probability`. For one-vs-rest the probabilities are
    ``softmax(-(scores * probA_ + probB_))``, or use ``scores @ probA_`` if `probA_` is a square matrix.
"""


def labels(svm: BaseSVM, X: Any, break_ties: bool) -> Array:
    classes = svm._classes()
    probability = _checks.wants_probabilities(svm)
    finish = partial(classes.predict, probability=probability, break_ties=break_ties)
    return svm._map_scores(X, finish, None if probability else classes.are_sure)


def has_probabilities(svm: BaseSVM) -> bool:
    if not _checks.wants_probabilities(svm):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


def probabilities(svm: BaseSVM, X: Any) -> Array:
    if len(svm._classes().A) < min(1, len(svm._model.intercepts)):  # a model of one label needs no calibration
        raise NotFittedError("This model was fitted with probability=False. Fit it again for probabilities.")
    return svm._map_scores(X, svm._classes().probabilities)


def check_class_weight(weights: Any) -> None:
    if isinstance(weights, Mapping):
        for label, weight in weights.items():
            _checks.number(f"class_weight[{label!r}]", weight, least=0)
    elif weights is not None and not (isinstance(weights, str) and weights == "balanced"):
        raise ValueError(f'class_weight must be None, "balanced" or a dict; got {weights!r}.')
