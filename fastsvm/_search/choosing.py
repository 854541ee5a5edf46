"""Puts candidates in order. The score decides, except where a rare class has left it nothing to choose by.

Accuracy is then greatest for always saying "no", and very different models tie there. Some of them rank the rows well,
and others have scores that are only the solver's rounding.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from fastsvm import _checks
from fastsvm._native.arrays import Array, Vector
from fastsvm._native.caller import depth_of_caller
from fastsvm._native.segments import Segments
from fastsvm._training.diagnosis import listed


class Discernment(NamedTuple):
    """What a classifier's scores on the held-out rows of one fold show, whatever the scoring is."""

    is_flat: bool  # whether they are within `tol` of a constant
    area: float  # under the ROC curve, of the largest class against the others; NaN if it is alone
    predicted: Array  # the classes that any row gets


def discern(estimator: Any, X: Any, y: Array, fits: Segments) -> Sequence[Discernment | None]:
    """For each of the fits whose held-out rows these are. There is none unless y is one column of classes."""
    if not is_classifier(estimator) or y.ndim > 1:
        return [None] * fits.count
    estimator.decision_function_shape = "ovr"  # it has been scored, and is not kept
    classes, scores = estimator.classes_, estimator.decision_function(X)
    scores = scores if scores.ndim == 2 else np.column_stack([-scores, scores])
    chosen = (estimator.predict_proba(X) if _checks.wants_probabilities(estimator) else scores).argmax(axis=1)
    is_predicted = np.zeros((fits.count, len(classes)), bool)
    is_predicted[fits.owners, chosen] = True
    deviations = scores - (fits.sums(scores) / fits.sizes[:, None])[fits.owners]
    is_flat = fits.sums(np.square(deviations)).max(axis=1) <= fits.sizes * estimator.tol**2
    places = np.searchsorted(classes, y).clip(max=len(classes) - 1)
    largest = np.bincount(places).argmax()
    areas = roc_areas(places == largest, scores[:, largest], fits)
    return list(map(Discernment, is_flat.tolist(), areas.tolist(), (classes[own] for own in is_predicted)))


def roc_areas(is_positive: Array, scores: Vector, fits: Segments) -> Vector:
    """For each fit, from the sum of the ranks of its positive rows. Rows that tie share their ranks."""
    order = np.lexsort((scores, fits.owners))
    is_new = np.append(True, np.diff(scores[order]) != 0)
    is_new[fits.edges[:-1]] = True
    ties = Segments(np.diff(np.append(np.flatnonzero(is_new), len(order))))
    ranks = (ties.edges[:-1] + (ties.sizes + 1) / 2)[ties.owners] - fits.edges[fits.owners]
    positives = fits.sums(is_positive.astype(np.float64))
    with np.errstate(invalid="ignore", divide="ignore"):
        wins = fits.sums(ranks * is_positive[order]) - positives * (positives + 1) / 2
        return wins / (positives * (fits.sizes - positives))


def in_order(scores: Mapping[int, float], seen: Mapping[int, Sequence[Discernment | None]]) -> list[int]:
    """The candidates from best to worst, given the mean score of each and what its folds showed.

    Flat ones come last. A tie with one that always predicts the same class goes by the area under the ROC curve, and
    any other tie goes to the first.
    """
    known = {number: list(filter(None, folds)) for number, folds in seen.items()}
    losses = {number: math.inf if math.isnan(score) else -score for number, score in scores.items()}
    blind = [losses[number] for number, folds in known.items() if folds and len(_ever_predicted(folds)) == 1]

    def key(number: int) -> tuple[Any, ...]:
        is_flat = bool(known[number]) and all(fold.is_flat for fold in known[number])
        tied = next((loss for loss in blind if math.isclose(loss, losses[number], rel_tol=1e-12)), None)
        areas = [fold.area for fold in known[number] if tied is not None and not math.isnan(fold.area)]
        loss = losses[number] if tied is None else tied
        return loss == math.inf, is_flat, loss, -sum(areas) / max(1, len(areas)), number

    return sorted(scores, key=key)


def _ever_predicted(folds: Sequence[Discernment]) -> Array:
    return np.unique(np.concatenate([fold.predicted for fold in folds]))


def warn_of_missed_classes(name: str, folds: Sequence[Discernment | None], held_out: Array) -> None:
    """`folds` are the winner's, and `held_out` has the labels of the rows that they scored."""
    if all(folds) and len(missed := np.setdiff1d(held_out, _ever_predicted(list(filter(None, folds))))):
        warnings.warn(
            f"The best candidate of {name} never predicts the class{'es' * (len(missed) > 1)} {listed(missed)} for a "
            'held-out row. If a rare class matters, pass class_weight="balanced" and scoring="balanced_accuracy", or '
            "rank the rows by decision_function.",
            stacklevel=depth_of_caller(),
        )
