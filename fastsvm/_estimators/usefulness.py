"""Warns of a model that is optimal but of no use. A search does this only for the one that it keeps."""

import numpy as np

from fastsvm._backends.dataset import Dataset
from fastsvm._estimators.base import BaseSVM
from fastsvm._native.arrays import Vector, spaced
from fastsvm._native.caller import warn
from fastsvm._training.diagnosis import Findings, listed
from fastsvm._training.reduction import Reduction

_CHECKED_ROWS = 512
_SMALL_C = 0.1  # relative to the size of the targets; a larger C is never what holds a model back
_STRETCHES = np.append(0, 3.0 ** np.arange(20.0, dtype=float))
_LEAST_GAIN = 0.1
_ROWS_FOR_OUTLIERS = 2048
_LEAST_EXPECTED = 20  # outliers among them; with fewer, a shortfall may be chance


def warn_of_unseen_classes(svm: BaseSVM, reduction: Reduction, findings: Findings, remedy: str) -> None:
    if findings.unseen is None or not len(findings.unseen):
        return
    name = type(svm).__name__
    count = len(reduction.problems)
    unseen = findings.unseen
    if reduction.targets.outputs is None:
        message = (
            f"{name} has learnt nothing about {len(unseen)} of its {count} classes ({listed(unseen)}). No "
            f"hyperplane cuts them from all the others, so one-vs-rest gives them w = 0 and a constant score. " + remedy
        )
    else:
        message = (
            f"{name} predicts a constant for {len(unseen)} of the {count} columns of y ({listed(unseen)}). Either "
            'they have only one value, or the other is too rare for this kernel: try class_weight="balanced".'
        )
    warn(message)


def warn_of_flat_regression(svm: BaseSVM, dataset: Dataset, reduction: Reduction, findings: Findings) -> None:
    name = type(svm).__name__
    count = len(reduction.problems)
    used = np.flatnonzero(reduction.weights)
    rows = used[spaced(len(used), _CHECKED_ROWS)]
    given = getattr(svm, "quantile", 0.5), getattr(svm, "C", 0), getattr(svm, "epsilon", 0)
    quantiles, Cs, epsilons = (np.zeros(count) + each for each in given)
    remedy = "C and epsilon are in the units of y: raise them"
    remedy = remedy if hasattr(svm, "epsilon") else "C is in the units of y: raise it"
    predicted = None
    for number, problem in enumerate(reduction.problems):
        column = f"column {number} of y" if reduction.targets.outputs is not None else "y"
        targets = problem.targets(reduction.labels[rows])
        if 0 < (span := np.ptp(problem.targets(reduction.labels[used]))) <= 2 * epsilons[number]:
            warn(
                f"{name} predicts a constant, because {column} spans only {span:.3g} and a tube of "
                f"epsilon={epsilons[number]:g} holds every target. epsilon and C are in the units of y: lower "
                "them, or standardise y."
            )
        # The C of a squared loss has no unit, and a fit that was cut short has had its warning.
        is_in_doubt = findings.status == 0 and not getattr(svm, "loss", "").startswith("squared")
        if is_in_doubt and Cs[number] * reduction.weights[used].mean() < _SMALL_C * np.abs(targets).mean():
            if predicted is None:
                predicted = svm._map_chunk(np.asarray, dataset.take(rows))
            if _is_held_back(predicted[:, number], targets, epsilons[number], quantiles[number]):
                size = np.abs(targets - np.median(targets)).mean() or np.abs(targets).mean()
                warn(
                    f"{name} has learnt little, because C={Cs[number]:g} is far too small for {column}, which "
                    f"varies by about {size:.3g} around {np.median(targets):.3g}. {remedy}, or standardise y as "
                    "TransformedTargetRegressor can."
                )


def _is_held_back(predicted: Vector, targets: Vector, epsilon: float, quantile: float) -> bool:
    """Whether stretching and shifting the predictions would lower their loss by much. That is not so for noise."""

    def loss(errors: Vector, epsilon: float = epsilon) -> float:
        return float((np.abs(errors) + (2 * quantile - 1) * errors - epsilon).clip(0).sum())

    stretched = (targets - factor * predicted for factor in _STRETCHES)
    gain = loss(targets - predicted) - min(loss(errors - np.quantile(errors, quantile)) for errors in stretched)
    return gain > _LEAST_GAIN * max(loss(targets - predicted), loss(targets - np.quantile(targets, quantile), 0.0))


def warn_of_few_outliers(svm: BaseSVM, dataset: Dataset, reduction: Reduction, contamination: float) -> None:
    used = np.flatnonzero(reduction.weights)
    rows = used[spaced(len(used), _ROWS_FOR_OUTLIERS)]
    if contamination * len(rows) < _LEAST_EXPECTED:
        return
    is_outlier = svm._map_chunk(np.asarray, dataset.take(rows))[:, 0] < 0
    if (share := np.average(is_outlier, weights=reduction.weights[rows])) < contamination / 4:
        warn(
            f"{type(svm).__name__} flags only {share:.1%} of the rows for contamination={contamination:g}, "
            "because the lowest scores tie to within tol. Raise nu, or lower gamma."
        )
