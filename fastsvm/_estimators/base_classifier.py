"""What the kernel classifiers share: the choice between one-vs-rest and pairs of classes."""

from functools import partial
from typing import Any

import numpy as np

from fastsvm import _checks
from fastsvm._estimators.kernel import KernelEstimator
from fastsvm._estimators.methods import ClassifierMethods
from fastsvm._estimators.parameters import ClassifierParameters
from fastsvm._model import pairs
from fastsvm._model.classes import Classes
from fastsvm._native.arrays import Array, Vector
from fastsvm._training.reduction import Reduction, Targets, by_classes


class KernelClassifier(ClassifierMethods, KernelEstimator, ClassifierParameters):
    """A classifier with a kernel.

    Attributes
    ----------
    multiclass_ : "ovr" or "ovo"
        Which binary problems were solved.
    mixing_ : ndarray of shape (n_classes + 1, n_classes)
        Only for "mixed", which "auto" is on text. The scores of the binary problems become those of the classes as
        ``scores @ mixing_[:-1] + mixing_[-1]``.
    """

    _remedy_for_unseen = (
        'Fit with multiclass="ovo", which compares the classes in pairs, or with a more flexible kernel.'
    )

    def decision_function(self, X: Any) -> Array:
        """One score a row for two classes, positive for the second. For more, see `decision_function_shape`."""
        classes = self._classes()
        if self._model.has_many_outputs:
            return self._map_scores(X, np.ascontiguousarray)
        self._check_shape(classes)
        if (count := len(classes.labels)) == 2:
            return self._map_scores(X, lambda scores: scores[:, 0])
        if classes.pairwise and self.decision_function_shape == "ovr":
            agrees = self.multiclass == "auto" and not self.break_ties
            return self._map_scores(X, partial(pairs.class_scores, n_classes=count, first_wins_ties=agrees))
        return self._map_scores(X, lambda scores: np.ascontiguousarray(classes.mixed(scores)))

    @property
    def multiclass_(self) -> str:
        return "ovo" if self._classes().pairwise else "ovr"

    def _breaks_ties(self) -> bool:
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'.")
        return self.break_ties

    def _reduction(self, targets: Targets, weights: Vector) -> Reduction:
        multiclass = "ovo" if self.decision_function_shape == "ovo" else self.multiclass
        return by_classes(targets, weights, self.class_weight, multiclass)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        _checks.option("multiclass", self.multiclass, ["auto", "ovo", "ovr", "mixed"])
        _checks.option("decision_function_shape", self.decision_function_shape, ["ovr", "ovo"])
        _checks.flag("break_ties", self.break_ties)

    def _check_shape(self, classes: Classes) -> None:
        shape = _checks.option("decision_function_shape", self.decision_function_shape, ["ovr", "ovo"])
        if shape == "ovo" and len(classes.labels) > 2 and not classes.pairwise:
            raise ValueError(
                'A one-vs-rest model has no scores for pairs of classes. For decision_function_shape="ovo", '
                'fit it again, which implies multiclass="ovo".'
            )
