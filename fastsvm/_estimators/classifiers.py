"""Support vector classification."""

from typing import Any

from sklearn.utils import Tags

from fastsvm import _checks
from fastsvm._estimators.base import BaseSVM
from fastsvm._estimators.base_classifier import KernelClassifier
from fastsvm._estimators.docstrings import documented
from fastsvm._estimators.inputs import has_many_columns, output_targets
from fastsvm._estimators.parameters import with_parameters
from fastsvm._native.arrays import Vector
from fastsvm._solver.qp.formulations import CClassification, Formulation, NuClassification
from fastsvm._training.reduction import Reduction, Targets, by_columns, check_nu_is_feasible


@documented
@with_parameters
class SVC(KernelClassifier, BaseSVM):
    """C-support vector classification.

    If y is a multilabel indicator matrix, each column gets the model that it would have alone. They share their kernel
    values and their support vectors, and every method returns a column for each. `classes_` then numbers the columns,
    and `class_weight` weighs the 0 and the 1 of each.

    Parameters
    ----------
    C : float, default=1.0
        The penalty on rows inside the margin. ``float("inf")`` is the hard margin.
    {parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastsvm import SVC
    >>> X, y = load_iris(return_X_y=True)
    >>> SVC(C=10).fit(X, y).predict([[5.0, 3.4, 1.5, 0.2], [6.9, 3.1, 5.8, 2.2]])
    array([0, 2])
    """

    C: float = 1.0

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


@documented
@with_parameters
class NuSVC(KernelClassifier, BaseSVM):
    """Nu-support vector classification. With three or more classes it is one-vs-one by default.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At most this fraction of the rows lie inside the margin, and at least this fraction are support vectors.
        It cannot exceed ``2 * min(W+, W-) / (W+ + W-)``, where W+ and W- are the total weights of a problem's two
        sides. So one-vs-rest needs a smaller `nu` than one-vs-one does.
    {parameters}

    Attributes
    ----------
    {attributes}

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

    def _formulation(self) -> Formulation:
        return NuClassification(_checks.number("nu", self.nu, above=0, most=1))

    def _reduction(self, targets: Targets, weights: Vector) -> Reduction:
        reduction = super()._reduction(targets, weights)
        reduction = reduction.in_pairs() if reduction.pending == "auto" else reduction
        check_nu_is_feasible(reduction, self.nu)
        return reduction
