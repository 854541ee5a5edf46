"""Support vector classification."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from fastsvm import _checks
from fastsvm._backends.dataset import Dataset
from fastsvm._estimators import classification
from fastsvm._estimators.classification import CLASSIFIER
from fastsvm._estimators.inputs import class_targets, has_many_columns, output_targets
from fastsvm._estimators.kernel import EXACT, KernelSVM
from fastsvm._estimators.parameters import public_estimator, with_parameters
from fastsvm._estimators.usefulness import warn_of_unseen_classes
from fastsvm._model import pairs
from fastsvm._native.arrays import Array, Vector
from fastsvm._solver.qp.formulations import CClassification, Formulation, NuClassification
from fastsvm._training.diagnosis import Findings
from fastsvm._training.reduction import Reduction, Targets, by_classes, by_columns, check_nu_is_feasible

# For the docstrings of the exact classifiers, in place of what `EXACT` says of a model without classes.
_BY_CLASS = """
Attributes
----------
n_support_ : ndarray of shape (n_classes,), or (1,) for many outputs
    The number of support vectors in each class.
dual_coef_ : ndarray or CSR of shape (n_problems, n_SV)
    The coefficient of each support vector in each binary problem. For one-vs-one it is in LIBSVM's layout, with
    shape (n_classes - 1, n_SV).
n_iter_ : ndarray of shape (n_problems,)
    The number of solver steps.
"""


@with_parameters
class KernelClassifier(ClassifierMixin, KernelSVM):
    """A classifier with a kernel.

    Parameters
    ----------
    multiclass : "auto", "ovo", "ovr" or "mixed", default="auto", but "ovo" for NuSVC
        With three or more classes, "ovo" solves one problem for each pair of classes, as scikit-learn does, and "ovr"
        one for each class against all the others. "mixed" is "ovr" with a fitted mix of the class scores. "auto" is
        "ovo", except that text (1,000 columns or more, and 95% zeros) gets "mixed", and over 1,000 classes get "ovr",
        as over 64 do in a LocalSVC with cells. For NuSVC, and with a linear or precomputed kernel, "auto" is "ovo".
    class_weight : dict or "balanced", default=None
        Multiplies the weight of each row by the value for its own class.
    decision_function_shape : "ovr" or "ovo", default="ovr"
        Return one score for each class, or one for each pair of classes. "ovo" implies ``multiclass="ovo"``.
    break_ties : bool, default=False
        For one-vs-one, break a tied vote by the sums of the scores instead of taking the first class.

    Attributes
    ----------
    multiclass_ : "ovr" or "ovo"
        Which binary problems were solved.
    mixing_ : ndarray of shape (n_classes + 1, n_classes)
        Only for "mixed", which "auto" is on text. The scores of the binary problems become those of the classes as
        ``scores @ mixing_[:-1] + mixing_[-1]``.
    """

    multiclass: str = "auto"
    probability: bool = False
    class_weight: dict[Any, float] | str | None = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None

    def decision_function(self, X: Any) -> Array:
        """One score a row for two classes, positive for the second. For more, see `decision_function_shape`."""
        classes = self._classes()
        if self._model.has_many_outputs:
            return self._map_scores(X, np.ascontiguousarray)
        shape = _checks.option("decision_function_shape", self.decision_function_shape, ["ovr", "ovo"])
        if shape == "ovo" and len(classes.labels) > 2 and not classes.pairwise:
            raise ValueError(
                'A one-vs-rest model has no scores for pairs of classes. For decision_function_shape="ovo", '
                'fit it again, which implies multiclass="ovo".'
            )
        if (count := len(classes.labels)) == 2:
            return self._map_scores(X, lambda scores: scores[:, 0])
        if classes.pairwise and shape == "ovr":
            by_class = partial(pairs.class_scores, n_classes=count, first_wins_ties=self._raises_tied_winner)
            return self._map_scores(X, by_class)
        return self._map_scores(X, lambda scores: np.ascontiguousarray(classes.mixed(scores)))

    predict = classification.predict
    predict_proba = classification.predict_proba
    predict_log_proba = classification.predict_log_proba
    score = classification.score
    _targets = class_targets

    @property
    def multiclass_(self) -> str:
        return "ovo" if self._classes().pairwise else "ovr"

    @property
    def _raises_tied_winner(self) -> bool:
        """Whether `decision_function` departs from scikit-learn's, so that its argmax is what `predict` gives."""
        sums_votes = self._classes().pairwise and self.decision_function_shape == "ovr"
        return sums_votes and self.multiclass == "auto" and not self.break_ties

    def _reduction(self, targets: Targets, weights: Vector) -> Reduction:
        multiclass = "ovo" if self.decision_function_shape == "ovo" else self.multiclass
        return by_classes(targets, weights, self.class_weight, multiclass)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        _checks.option("multiclass", self.multiclass, ["auto", "ovo", "ovr", "mixed"])
        _checks.option("decision_function_shape", self.decision_function_shape, ["ovr", "ovo"])
        _checks.flag("break_ties", self.break_ties)
        classification.check_class_weight(self.class_weight)

    def _warn_if_useless(self, dataset: Dataset, reduction: Reduction, findings: Findings) -> None:
        remedy = 'Fit with multiclass="ovo", which compares the classes in pairs, or with a more flexible kernel.'
        warn_of_unseen_classes(self, reduction, findings, remedy)


@public_estimator(CLASSIFIER, _BY_CLASS, EXACT)
class SVC(KernelClassifier):
    """C-support vector classification.

    If y is a multilabel indicator matrix, each column gets the model that it would have alone. They share their kernel
    values and their support vectors, and every method returns a column for each. `classes_` then numbers the columns,
    and `class_weight` weighs the 0 and the 1 of each.

    Parameters
    ----------
    C : float, default=1.0
        The penalty on rows inside the margin. ``float("inf")`` is the hard margin.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastsvm import SVC
    >>> X, y = load_iris(return_X_y=True)
    >>> SVC(C=10).fit(X, y).predict([[5.0, 3.4, 1.5, 0.2], [6.9, 3.1, 5.8, 2.2]])
    array([0, 2])
    """

    C: float = 1.0
    device: str = "cpu"
    warm_start: bool = False

    def _formulation(self) -> Formulation:
        return CClassification(_checks.number("C", self.C, above=0, infinite=True))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _targets(self, y: Any, count: int) -> Targets:
        return output_targets(y, count, are_indicators=True) if has_many_columns(y) else super()._targets(y, count)

    def _reduction(self, targets: Targets, weights: Vector) -> Reduction:
        if targets.outputs is None:
            return super()._reduction(targets, weights)
        return by_columns(targets, weights, self.class_weight)


@public_estimator(CLASSIFIER, _BY_CLASS, EXACT)
class NuSVC(KernelClassifier):
    """Nu-support vector classification. With three or more classes it is one-vs-one by default.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At most this fraction of the rows lie inside the margin, and at least this fraction are support vectors.
        It cannot exceed ``2 * min(W+, W-) / (W+ + W-)``, where W+ and W- are the total weights of a problem's two
        sides. So one-vs-rest needs a smaller `nu` than one-vs-one does.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastsvm import NuSVC
    >>> X, y = load_iris(return_X_y=True)
    >>> NuSVC(nu=0.2).fit(X, y).predict([[5.0, 3.4, 1.5, 0.2], [6.9, 3.1, 5.8, 2.2]])
    array([0, 2])
    """

    nu: float = 0.5
    multiclass: str = "ovo"
    device: str = "cpu"
    warm_start: bool = False

    def _formulation(self) -> Formulation:
        return NuClassification(_checks.number("nu", self.nu, above=0, most=1))

    def _reduction(self, targets: Targets, weights: Vector) -> Reduction:
        reduction = super()._reduction(targets, weights)
        reduction = reduction.in_pairs() if reduction.pending == "auto" else reduction
        check_nu_is_feasible(reduction, self.nu)
        return reduction
