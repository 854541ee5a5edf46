"""Support vector classification."""

from typing import Any

import numpy as np

from fastsvm import _checks
from fastsvm._estimators.base import keep_parameters
from fastsvm._estimators.docstrings import documented
from fastsvm._estimators.multiclass import BaseClassifier
from fastsvm._estimators.session import Task
from fastsvm._native.arrays import Array, Vector
from fastsvm._solver.formulations import CSupport, Formulation, NuSupport


@documented(classifier=True)
class SVC(BaseClassifier):
    """C support vector classification.

    Parameters
    ----------
    C : float, default=1.0
        The penalty on rows inside the margin. ``float("inf")`` is the hard margin.
    multiclass : "ovr" or "ovo", default="ovr"
        One problem a class against all others, or one a pair of classes as in scikit-learn.
    {parameters}

    Attributes
    ----------
    {attributes}
    """

    C: float

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        multiclass: str = "ovr",
        probability: bool = False,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        shrinking: bool = True,
        cache_size: float | str = "auto",
        verbose: bool = False,
        max_iter: int = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        precision: str = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_parameters(self, locals())

    def _formulation(self) -> Formulation:
        return CSupport(_checks.number("C", self.C, above=0, infinite=True))


@documented(classifier=True)
class NuSVC(BaseClassifier):
    """Nu support vector classification.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At most this fraction of the rows lie inside the margin, and at least this fraction are support vectors.
        It cannot exceed ``2 * min(W+, W-) / (W+ + W-)``, in the total weights of a problem's two sides.
    multiclass : "ovo" or "ovr", default="ovo"
        One problem a pair of classes, or one a class against all others, which needs a smaller `nu`.
    {parameters}

    Attributes
    ----------
    {attributes}
    """

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        multiclass: str = "ovo",
        probability: bool = False,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        shrinking: bool = True,
        cache_size: float | str = "auto",
        verbose: bool = False,
        max_iter: int = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        precision: str = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_parameters(self, locals())

    def _formulation(self) -> Formulation:
        return NuSupport(_checks.number("nu", self.nu, above=0, most=1))

    def _check_feasible(self, tasks: list[Task], totals: Vector, classes: Array) -> None:
        positive = totals[[int(task.positive or 0) for task in tasks]]
        negative = np.array(
            [
                totals.sum() - own if task.negative is None else totals[int(task.negative)]
                for task, own in zip(tasks, positive, strict=True)
            ]
        )
        limits = 2 * np.minimum(positive, negative) / (positive + negative)
        if self.nu > limits.min() * (1 + 1e-12):
            task = tasks[limits.argmin()]
            rival = "the rest" if task.negative is None else f"class {classes[int(task.negative)]}"
            raise ValueError(
                f"The specified nu is infeasible: for class {classes[int(task.positive or 0)]} against {rival}, nu "
                f"must be at most 2 * min(W+, W-) / (W+ + W-) = {limits.min():.6g} in total weights; got {self.nu}."
            )
