"""Calibrates a classifier on the scores that its rows get from fits that left them out.

Held-out scores are one vector, with each problem's scores for its own rows end to end, as `Members.of` lists them.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from fastsvm._backends.dataset import Dataset
from fastsvm._model import pairs
from fastsvm._model.classes import Classes
from fastsvm._native.arrays import Array, Index, Vector, arange
from fastsvm._solver.qp.problem import Status
from fastsvm._training.calibration import HeldOutRows, fit_one_vs_rest, fit_sigmoids
from fastsvm._training.distinct import DistinctRows, copy_keys
from fastsvm._training.problems import IndicatorColumn, Members
from fastsvm._training.reduction import Reduction

N_FOLDS = 4
_LEAST_FOR_OFFSET = 2 * N_FOLDS  # held-out rows of a class
_UNCALIBRATED_SLOPE = 2.0  # with no held-out scores, a row on the margin gets a probability of 0.88

# Fits a reduction, and scores some rows of X, which are in increasing order.
# It returns None if there was no time, and any limit that it reached.
ScoreFold: TypeAlias = Callable[[Reduction, Index], tuple[Vector | None, Status]]


def calibrate(
    dataset: Dataset, reduction: Reduction, score_fold: ScoreFold, random: np.random.RandomState
) -> tuple[Classes, Status]:
    """The calibrated classes, and the limit that cut the folds short, if one did.

    Copies of a row are left out together, or each would be scored by a fit that has seen it.
    """
    used = np.flatnonzero(reduction.weights)
    _, firsts, groups = np.unique(copy_keys(dataset, reduction.labels, used), return_index=True, return_inverse=True)
    distinct = DistinctRows(used, firsts[groups], len(reduction.weights), None)
    weights = distinct.totals(reduction.sample_weights)
    held = replace(reduction.take(distinct.rows), sample_weights=weights)
    folds, is_alone = _deal_folds(held.labels, random)
    is_alone &= reduction.targets.outputs is None  # a row whose set of labels is unique is not alone in any of them
    members = Members(reduction.problems, held.labels).of(arange(len(reduction.problems)))[1]
    scores = np.zeros(len(members))
    is_scored = np.zeros(len(folds), bool)
    status = Status.CONVERGED
    for fold in range(N_FOLDS):
        in_fold = folds == fold
        left_out = np.append(in_fold & ~is_alone, False)[distinct.index_of]
        without = replace(reduction, weights=np.where(left_out, 0, reduction.weights))
        found, limit = score_fold(without, distinct.rows[in_fold])
        status = max(status, limit)
        if found is None:
            break
        scores[in_fold[members]] = found
        is_scored |= in_fold
    return fit_to_scores(held.take(np.flatnonzero(is_scored)), scores[is_scored[members]]), status


def limit_reached(statuses: Iterable[int]) -> Status:
    limits = {Status.OUT_OF_ITERATIONS, Status.OUT_OF_TIME}.intersection(statuses)
    return Status(max(limits, default=Status.CONVERGED))


def fit_to_scores(held: Reduction, scores: Vector) -> Classes:
    """The classes with their calibration, from the scores of the rows of `held`.

    Rows count by their sample weights times their class weights, so the probabilities keep the balance between the
    classes that the user asked for.
    """
    classes = held.classes
    count = len(held.problems)
    assert classes is not None
    if not len(held.labels):
        return replace(classes, A=np.full(count, -_UNCALIBRATED_SLOPE), B=np.zeros(count))
    if isinstance(held.problems[0], IndicatorColumn):
        sigmoids = map(_fit_column, held.problems, [held] * count, scores.reshape(count, -1))
        A, B = map(np.concatenate, zip(*sigmoids, strict=True))
        return replace(classes, A=A, B=B)
    rows, has_offset = _weighted(held.class_positions(held.labels), held.sample_weights, classes.weights)
    if classes.pairwise or count == 1:
        segments, members = Members(held.problems, held.labels).of(arange(count))
        first_wins = scores if classes.pairwise else -scores  # see `Classes`
        A, B = _fit_pairs(first_wins, rows.take(members), segments.owners, has_offset)
    else:
        A, B = fit_one_vs_rest(np.ascontiguousarray(classes.mixed(scores.reshape(count, -1).T)), rows, has_offset)
    return replace(classes, A=A, B=B)


def _fit_pairs(scores: Vector, rows: HeldOutRows, pair_of: Index, has_offset: Array) -> tuple[Vector, Vector]:
    """Each score is that of one of `rows`, in a pair that has the row's class."""
    first, second = pairs.class_pairs(len(has_offset))
    rows = rows._replace(smoothing=rows.smoothing / (len(has_offset) - 1))  # a row's doubt is shared among its pairs
    return fit_sigmoids(scores, rows.labels == first[pair_of], rows, pair_of, has_offset[first] & has_offset[second])


def _fit_column(column: Any, held: Reduction, scores: Vector) -> tuple[Vector, Vector]:
    """The sigmoid of one column of indicators, as if it were a problem with two classes."""
    used = np.flatnonzero(column.weights(held.labels, held.sample_weights))
    labels = (column.targets(held.labels[used]) > 0).astype(np.int64)
    if len(np.unique(labels)) < 2:  # its score is always on the margin, so Platt's target sets the slope
        return np.array([-np.log(2 + len(used))]), np.zeros(1)
    rows, has_offset = _weighted(labels, held.sample_weights[used], column.class_weights)
    return _fit_pairs(-scores[used], rows, np.zeros_like(labels), has_offset)


def _weighted(labels: Index, sample_weights: Vector, class_weights: Vector) -> tuple[HeldOutRows, Array]:
    """The rows as the loss takes them, and which classes have enough of them for an offset.

    Class weights move weight between the classes, but add no evidence, so the total weight stays the same.
    As in Platt's method, the target of a class of n rows is (n + 1) / (n + 2) and not 1.
    """
    has_offset = np.bincount(labels, minlength=len(class_weights)) >= _LEAST_FOR_OFFSET
    weights = sample_weights * (class_weights / class_weights.max())[labels]
    sizes = np.bincount(labels, np.maximum(sample_weights, 1))  # every row counts at least once
    return HeldOutRows(labels, weights * (sample_weights.sum() / weights.sum()), 1 / (sizes[labels] + 2)), has_offset


def _deal_folds(labels: Vector, random: np.random.RandomState) -> tuple[Index, Array]:
    """Stratified folds; and which rows are alone in their class, and so cannot be left out."""
    rows = random.permutation(len(labels))
    folds = np.empty(len(labels), np.int64)
    folds[rows[np.argsort(labels[rows], kind="stable")]] = arange(len(rows)) % N_FOLDS
    classes = labels.astype(np.int64)
    return folds, np.bincount(classes)[classes] == 1
