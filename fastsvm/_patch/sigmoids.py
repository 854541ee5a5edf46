"""LIBSVM's calibration for probability=True. It uses the same folds, or the probabilities would differ by chance."""

from dataclasses import dataclass, replace

import numpy as np

from fastsvm._model.pairs import class_pairs
from fastsvm._native.arrays import Array, Index, Vector, arange
from fastsvm._patch.inputs import converged_model
from fastsvm._training.calibration import HeldOutRows, fit_sigmoids
from fastsvm._training.driver import train
from fastsvm._training.fit import Fit
from fastsvm._training.problems import IndicatorColumn
from fastsvm._training.reduction import Reduction, Targets

_N_FOLDS = 5


@dataclass(frozen=True)
class _WithoutFold(IndicatorColumn):
    """A pair of classes without the fold `number`. A row's label is twice its fold, plus 1 in the first class."""

    def weights(self, labels: Vector, weights: Vector) -> Vector:
        return np.where(labels // 2 == self.number, 0.0, weights)


def sigmoids(fit: Fit, seed: int) -> Array:
    """The A and the B of each pair of classes, with shape (2, pairs)."""
    labels, weights = fit.reduction.labels, fit.reduction.weights
    members = [np.flatnonzero((labels == label) & (weights > 0)) for label in range(int(labels.max()) + 1)]
    pairs = class_pairs(len(members)).T
    found = np.empty((2, len(pairs)))

    def calibrate(pair: int) -> None:
        first, second = pairs[pair]
        rows = np.append(members[first], members[second])
        rows = rows[_shuffled(len(rows), seed)]
        is_first = labels[rows] == first
        found[:, pair] = _platt(_held_out_scores(fit, rows, is_first), is_first)

    fit.pool.run(calibrate, len(pairs))
    return found


def _held_out_scores(fit: Fit, rows: Index, is_first: Array) -> Vector:
    """The folds are runs of `rows`. They are the problems of one fit, and so share its kernel values."""
    folds = arange(_N_FOLDS).repeat(np.diff(arange(_N_FOLDS + 1) * len(rows) // _N_FOLDS))
    labels, weights = 2 * folds + is_first, fit.reduction.weights[rows]
    by_fold = np.bincount(labels, weights, 2 * _N_FOLDS).reshape(_N_FOLDS, 2)
    kept = by_fold.sum(axis=0) - by_fold
    if (getattr(fit.settings.formulation, "nu", 0) * kept.mean(axis=1) > kept.min(axis=1)).any():
        raise ValueError("nu is infeasible in a fold of the calibration.")
    sides = arange(2 * _N_FOLDS) % 2 == 1
    problems = [_WithoutFold(fold, sides, np.ones(2)) for fold in range(_N_FOLDS)]
    targets = Targets(labels.astype(np.float64), outputs=np.tile(sides[:, None], _N_FOLDS))
    pair = replace(fit, dataset=fit.dataset.subset(rows), reduction=Reduction(problems, targets, weights, weights))
    return pair.scores(converged_model(train(pair)), pair.dataset.X)[folds, arange(len(rows))]


def _shuffled(count: int, seed: int) -> Index:
    """The order of Fisher and Yates. NumPy has the same generator as scikit-learn's LIBSVM, and bounds it alike."""
    bits = np.random.MT19937()
    bits.state = np.random.RandomState(seed).get_state(legacy=False)  # type: ignore[assignment]
    steps = np.random.Generator(bits).integers(count - arange(count), dtype=np.uint32)
    order = list(range(count))
    for place, step in enumerate(steps.tolist()):
        order[place], order[place + step] = order[place + step], order[place]
    return np.array(order, np.int64)


def _platt(scores: Vector, is_first: Array) -> Vector:
    """The likeliest A and B for Platt's targets. Unlike our estimators, LIBSVM has no weights, penalty or bound."""
    sides = is_first.astype(np.int64)
    rows = HeldOutRows(sides, np.ones(len(sides)), smoothing=1 / (np.bincount(sides)[sides] + 2))
    found = fit_sigmoids(scores, is_first, rows, np.zeros_like(sides), np.ones(1, bool), 1e-12, -np.inf)
    return np.concatenate(found)
