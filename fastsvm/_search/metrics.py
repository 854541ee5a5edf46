"""Measures held-out rows, by scikit-learn's scorers and by `discern`: for one model, or for many small fits at once."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import sklearn
from scipy.stats import rankdata
from sklearn.base import RegressorMixin, is_classifier
from sklearn.metrics import check_scoring, get_scorer

from fastsvm import _checks
from fastsvm._native.arrays import Array, Vector
from fastsvm._native.caller import warn
from fastsvm._native.segments import Segments
from fastsvm._search.trials import Batched

_MADE_SCORER = type(get_scorer("accuracy"))  # the class of all that `make_scorer` returns


def apply_scoring(scoring: Any, model: Any, X: Any, y: Any, weights: Any) -> dict[str, float]:
    """The scores by name. Several scorers run apart, as scikit-learn would give them all the first one's scores."""
    if not isinstance(scoring, list | tuple | set | dict):
        return _apply_scorer(check_scoring(model, scoring), model, X, y, weights)
    return {name: apply_scoring(each, model, X, y, weights)["score"] for name, each in _by_name(scoring).items()}


def _by_name(scoring: Any) -> dict[str, Any]:
    if isinstance(scoring, list | tuple | set):
        return {name: name for name in scoring}
    return scoring if isinstance(scoring, dict) else {"score": scoring}


def _apply_scorer(scorer: Callable[..., Any], model: Any, X: Any, y: Any, weights: Any) -> dict[str, float]:
    """As in GridSearchCV, a scorer that takes no weights gets none."""
    try:
        if weights is None:
            scores = scorer(model, X, y)
        else:
            with sklearn.config_context(enable_metadata_routing=False):  # the search has asked for them on its behalf
                scores = scorer(model, X, y, sample_weight=weights)
    except TypeError as error:
        if weights is None or "sample_weight" not in str(error):
            raise
        warn(f"The scoring {scorer} takes no sample_weight, so its scores are unweighted.")
        scores = scorer(model, X, y)
    return {name: float(score) for name, score in (scores if isinstance(scores, dict) else {"score": scores}).items()}


def needs_only_predictions(scoring: Any) -> bool:
    """Any other scorer may look at X or at the fitted model, so it must be given the real ones."""
    return all(each is None or isinstance(each, str | _MADE_SCORER) for each in _by_name(scoring).values())


def score_batch(scoring: Any, batch: Batched, ys: list[Array], weights: list[Any]) -> list[dict[str, float] | None]:
    """`apply_scoring` for each fit, or None where that fails. One call to a scorer takes longer than a small fit."""
    estimator, scores, fits, _ = batch
    y = np.concatenate(ys)
    all_weights = np.ones(len(y)) if weights[0] is None else np.concatenate(weights)
    named, columns = _by_name(scoring), {}
    for name, scorer in named.items():
        if scorer is None and (is_classifier(estimator) or type(estimator).score is RegressorMixin.score):
            scorer = "accuracy" if is_classifier(estimator) else "r2"
        metric = (_OF_CLASSES if is_classifier(estimator) else _OF_TARGETS).get(scorer if type(scorer) is str else "")
        columns[name] = [np.nan] * fits.count
        with suppress(ValueError):
            if metric is not None:
                method = estimator.decision_function if scorer == "roc_auc" else estimator.predict
                columns[name] = metric(y, method(scores), all_weights, fits).tolist()
    found: list[dict[str, float] | None] = []
    for fit, values in enumerate(zip(*columns.values(), strict=True)):
        try:  # the scorer knows what to say where a metric is not defined
            is_known = all(abs(value) < np.inf for value in values)
            own = scores[fits.edges[fit] : fits.edges[fit + 1]], ys[fit], weights[fit]
            found.append(dict(zip(named, values, strict=True)) if is_known else apply_scoring(scoring, estimator, *own))
        except Exception:  # which the ordinary fit will raise again, for its caller to handle
            found.append(None)
    return found


def _mean(values: Array, weights: Vector, fits: Segments) -> Vector:
    return fits.sums(values * weights) / fits.sums(weights)


def _balanced_accuracy(y: Array, predicted: Array, weights: Vector, fits: Segments) -> Vector:
    classes, labels = np.unique(y, return_inverse=True)
    places, size = fits.owners * len(classes) + labels, fits.count * len(classes)
    hits, totals = (
        np.bincount(places, each, size).reshape(fits.count, -1) for each in (weights * (y == predicted), weights)
    )
    return np.nansum(hits / totals, axis=1) / np.count_nonzero(totals, axis=1)


def _roc_auc(y: Array, scores: Array, weights: Vector, fits: Segments) -> Vector:
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) != 2 or scores.ndim != 1 or (weights != 1).any():
        raise ValueError("This is for the scorer.")
    return roc_areas(labels == 1, scores, fits)


def _r2(y: Array, predicted: Array, weights: Vector, fits: Segments) -> Vector:
    """It is not defined where the targets that have any weight are all the same."""
    highest, lowest = (sign * fits.maxima(np.where(weights > 0, sign * y, -np.inf)) for sign in (1, -1))
    variances = _mean(np.square(y - fits.spread(_mean(y, weights, fits))), weights, fits)
    return np.where(highest > lowest, 1 - _mean(np.square(y - predicted), weights, fits) / variances, np.nan)


_Metric = Callable[[Array, Array, Vector, Segments], Vector]
_OF_CLASSES: dict[str, _Metric] = {
    "accuracy": lambda y, predicted, *rest: _mean(y == predicted, *rest),
    "balanced_accuracy": _balanced_accuracy,
    "roc_auc": _roc_auc,
}
_OF_TARGETS: dict[str, _Metric] = {
    "r2": _r2,
    "neg_mean_absolute_error": lambda y, predicted, *rest: -_mean(np.abs(y - predicted), *rest),
    "neg_mean_squared_error": lambda y, predicted, *rest: -_mean(np.square(y - predicted), *rest),
    "neg_root_mean_squared_error": lambda y, predicted, *rest: -np.sqrt(_mean(np.square(y - predicted), *rest)),
}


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
    by_fit_and_score = fits.owners * len(scores) + rankdata(scores, "dense")
    ranks = rankdata(by_fit_and_score) - fits.edges[fits.owners]
    positives = fits.sums(is_positive.astype(np.float64))
    with np.errstate(invalid="ignore", divide="ignore"):
        wins = fits.sums(ranks * is_positive) - positives * (positives + 1) / 2
        return wins / (positives * (fits.sizes - positives))
