"""Calibrates a classifier on the scores that its rows get from fits that left them out."""

from dataclasses import replace

import numpy as np

from fastsvm._estimators import calibration
from fastsvm._estimators.progress import Progress
from fastsvm._estimators.session import Limits, Result, Session, Task
from fastsvm._native.arrays import Index, Vector
from fastsvm._solver.formulations import Formulation

FOLDS = 4
_LOOSEST_TOL = 0.02  # these scores set only a slope and offsets


def calibrate(
    session: Session,
    formulation: Formulation,
    tasks: list[Task],
    weights: Vector,
    solved_weights: Vector,
    limits: Limits,
    fitted: list[Result],
    random: np.random.RandomState,
    progress: Progress,
) -> tuple[Vector, Vector]:
    """probA_ and probB_. `weights` are the rows' own, without class weights, so that probabilities are true ones."""
    labels, distinct = session.labels, session.distinct
    own_weights = distinct.merge(np.arange(len(weights)), np.where(solved_weights > 0, weights, 0))
    folds, alone = _deal_folds(labels, own_weights > 0, random)
    members = [session.members(task) for task in tasks]
    scores = [np.zeros(len(places)) for places in members]
    starts, limits = (
        [(result.rows, result.coef) for result in fitted],
        replace(limits, tol=max(limits.tol, _LOOSEST_TOL)),
    )
    for fold in range(FOLDS):
        scored = folds == fold
        left_out = np.append(scored & ~alone, False)[distinct.place_of]
        results = session.solve(
            formulation, tasks, np.where(left_out, 0, solved_weights), limits, progress, starts, scored
        )
        for places, score, result in zip(members, scores, results, strict=True):
            score[scored[places]] = result.scores

    if len(tasks) > 1 and tasks[0].negative is None:
        used, classes = folds >= 0, [task.positive or 0.0 for task in tasks]
        return calibration.fit_softmax(
            np.array(scores).T[used], np.searchsorted(classes, labels[used]), own_weights[used]
        )
    sigmoids = []
    for task, places, score in zip(tasks, members, scores, strict=True):
        used, is_positive = folds[places] >= 0, labels[places] == task.positive
        if task.negative is None:  # with two classes it is the second that scores above zero
            score, is_positive = -score, ~is_positive
        sigmoids.append(calibration.fit_sigmoid(score[used], is_positive[used], own_weights[places][used]))
    A, B = np.array(sigmoids).T
    return A.copy(), B.copy()


def _deal_folds(labels: Vector, used: np.ndarray, random: np.random.RandomState) -> tuple[Index, np.ndarray]:
    """Stratified folds, with -1 for unused rows; and which rows are all of their class, so cannot be left out."""
    places = random.permutation(np.flatnonzero(used))
    places = places[np.argsort(labels[places], kind="stable")]
    folds, classes = np.full(len(labels), -1), labels.astype(np.int64)
    folds[places] = np.arange(len(places)) % FOLDS
    return folds, np.bincount(classes, used)[classes] == 1
