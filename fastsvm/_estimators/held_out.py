"""Calibrates a classifier on the scores that its rows get from fits that left them out."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from fastsvm._engines.duplicates import LEAST_MERGED
from fastsvm._estimators import calibration
from fastsvm._estimators.base import Plan
from fastsvm._estimators.progress import Progress
from fastsvm._estimators.session import Limits, Result, Session
from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._solver.formulations import Answer, Formulation
from fastsvm._solver.problem import Status

FOLDS = 4
_LOOSEST_TOL = 0.02  # these scores set only a slope and offsets


def calibrate(
    session: Session,
    formulation: Formulation,
    plan: Plan,
    limits: Limits,
    fitted: list[Result],
    random: np.random.RandomState,
    progress: Progress,
) -> tuple[Array, Vector, list[Answer]]:
    """probA_, probB_, and the fits that a limit cut short, whose scores still remember the rows left out.

    Rows count by their own weights, without class weights, so that the probabilities are true ones.
    """
    tasks, weights, solved_weights = plan.tasks, plan.weights, plan.solved_weights
    labels, distinct = session.labels, session.distinct
    own_weights = distinct.merge(np.arange(len(weights)), np.where(solved_weights > 0, weights, 0))
    firsts = _first_copies(session)
    own_weights = np.bincount(firsts, own_weights, len(labels)).astype(float)
    folds, alone = _deal_folds(labels, own_weights > 0, random)
    folds, alone, counted = folds[firsts], alone[firsts], own_weights > 0
    members = [session.members(task) for task in tasks]
    scores = [np.zeros(len(places)) for places in members]
    starts = [(result.rows, result.coef) for result in fitted]
    limits = replace(limits, tol=max(limits.tol, _LOOSEST_TOL))
    cut_short = []
    for fold in range(FOLDS):
        scored = folds == fold
        left_out = np.append(scored & ~alone, False)[distinct.place_of]
        results = session.solve(
            formulation, tasks, np.where(left_out, 0, solved_weights), limits, progress, starts, scored
        )
        for places, score, result in zip(members, scores, results, strict=True):
            score[scored[places]] = result.scores
            if result.answer.status in (Status.OUT_OF_ITERATIONS, Status.OUT_OF_TIME):
                cut_short.append(result.answer.summary())

    if len(tasks) > 1 and tasks[0].negative is None:
        used, classes = counted, [task.positive or 0.0 for task in tasks]
        A, B = calibration.fit_one_vs_rest(
            np.array(scores).T[used], np.searchsorted(classes, labels[used]), own_weights[used]
        )
        return A, B, cut_short
    sigmoids = []
    for task, places, score in zip(tasks, members, scores, strict=True):
        used, is_positive = counted[places], labels[places] == task.positive
        if task.negative is None:  # with two classes it is the second that scores above zero
            score, is_positive = -score, ~is_positive
        sigmoids.append(calibration.fit_sigmoid(score[used], is_positive[used], own_weights[places][used]))
    A, B = np.array(sigmoids).T
    return A.copy(), B.copy(), cut_short


def _first_copies(session: Session) -> Index:
    """Copies of a row must be left out together, or each is scored by a fit that has seen it.

    With more rows, this relies on the engine to have merged them.
    """
    rows = session.distinct.rows
    if len(rows) >= LEAST_MERGED or session.dataset.X.dtype == object:
        return np.arange(len(rows))
    X = session.dataset.take(rows)
    if sp.issparse(X):
        X.eliminate_zeros()
        contents = [X.indices[a:b].tobytes() + X.data[a:b].tobytes() for a, b in pairwise(X.indptr)]
    else:
        contents = [row.tobytes() for row in X + 0.0]  # which turns -0.0 into 0.0
    seen: dict[tuple[float, bytes], int] = {}
    keys = zip(session.labels, contents, strict=True)
    return np.array([seen.setdefault(key, place) for place, key in enumerate(keys)])


def _deal_folds(labels: Vector, used: np.ndarray, random: np.random.RandomState) -> tuple[Index, np.ndarray]:
    """Stratified folds, with -1 for unused rows; and which rows are all of their class, so cannot be left out."""
    places = random.permutation(np.flatnonzero(used))
    places = places[np.argsort(labels[places], kind="stable")]
    folds, classes = np.full(len(labels), -1), labels.astype(np.int64)
    folds[places] = np.arange(len(places)) % FOLDS
    return folds, np.bincount(classes, used)[classes] == 1
