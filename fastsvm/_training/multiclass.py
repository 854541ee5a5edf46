"""What `multiclass` means for one fit. "auto" is pairs, except on text and with too many classes.

"mixed" is one-vs-rest with a fitted mix of the class scores. Each one-vs-rest problem has its own scale, and a class
that lies between others gets a flat score: it is *masked*. The other classes' scores tell where it is, so a linear mix
of them all recovers it. That fails if the fit interpolates its training rows, whose scores then hide the masking.
"""

import math
from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize_scalar

from fastsvm._backends.dataset import Dataset
from fastsvm._native.arrays import Array, Index, arange, chunks, mean_width, scattered, spaced
from fastsvm._solver.newton.cholesky import Cholesky
from fastsvm._training.calibration import fit_logit_change, log_loss
from fastsvm._training.fit import Fit
from fastsvm._training.held_out import N_FOLDS
from fastsvm._training.reduction import Reduction

# docs/reference.md states each of these.
_MOST_PAIRED = 1000  # classes
_MOST_PAIRED_IN_CELLS = 64  # each of which holds the scores of every pair
_LEAST_TEXT_COLUMNS = 1000
_MOST_TEXT_DENSITY = 0.05
_COUNTED_ROWS = 1000
_PIECE_VALUES = 1 << 16  # so that dense rows show what they are before many have been copied

# To measure these again: python -m benchmarks.tuning 20news
_SAMPLED_ROWS = 200
_RIDGE = 1.5
_STEPS_TIMES_CLASSES = 200  # a step costs more with more classes, and fewer steps regularise the larger matrix


def choose_multiclass(fit: Fit, has_cells: bool = False) -> Fit:
    """The fit by pairs, or with a mix of its class scores, or as it is."""
    way = multiclass_way(fit, has_cells)
    if way == "ovo":
        pairs = fit.reduction.in_pairs()
        fit.progress.restart(len(pairs.problems) * (1 + N_FOLDS * (fit.random is not None)), "problem")
        return replace(fit, reduction=pairs)
    return replace(fit, span=kernel_span(fit)) if way == "mixed" else fit


def multiclass_way(fit: Fit, has_cells: bool = False) -> str | None:
    """What is to become of one-vs-rest problems that are `pending`."""
    if fit.reduction.pending != "auto":
        return fit.reduction.pending
    if fit.settings.kernel.name in ("linear", "precomputed"):  # so that the rows of `coef_` always mean the same
        return "ovo"
    if len(fit.reduction.problems) > (_MOST_PAIRED_IN_CELLS if has_cells else _MOST_PAIRED):
        return "ovr"
    return "mixed" if is_text(fit.dataset, np.flatnonzero(fit.reduction.weights)) else "ovo"


def is_text(dataset: Dataset, rows: Index) -> bool:
    """Whether these rows are wide and nearly all zeros, however they are stored.

    A table of numbers beside one wide one-hot code is too, so most of the nonzeros must lie in mostly empty columns.
    """
    if len(dataset.shape) != 2 or dataset.shape[1] < _LEAST_TEXT_COLUMNS:
        return False
    rows = rows[spaced(len(rows), _COUNTED_ROWS)]
    room = _MOST_TEXT_DENSITY * len(rows) * dataset.shape[1]
    columns = []
    width = mean_width(dataset.X) if sp.issparse(dataset.X) else dataset.shape[1]
    for some in chunks(len(rows), width, _PIECE_VALUES):
        taken = dataset.take(rows[some])
        columns.append((taken if sp.issparse(taken) else np.asarray(taken)).nonzero()[1])
        if (room := room - len(columns[-1])) < 0:
            return False
    counts = np.unique(np.concatenate(columns), return_counts=True)[1]
    return bool(counts[2 * counts <= len(rows)].sum() > counts.sum() / 2)


def kernel_span(fit: Fit) -> float:
    """About how far a row's score moves with its own coefficient, given that its neighbours make up for some.

    The pivots of Cholesky's method are the variance of each row that the rows before it cannot explain.
    """
    K = np.ascontiguousarray(_centred_sample(fit))
    count = len(K)
    ridge = 1e-4 * max(float(K.diagonal().mean()), 1e-100)
    reciprocals = Cholesky.of(K, arange(count), ridge, fit.pool).reciprocal_diagonal()[:count]
    pivots = np.where(reciprocals, reciprocals, np.inf) ** -2  # an indefinite kernel leaves rows out
    unexplained = float(np.median((pivots / (K.diagonal() + 1e-100))[count // 2 :]))
    share = int(3.3 * min(1.0, unexplained)) / 4  # in steps, so that the choice of the sample matters little
    return share * float(np.median(K.diagonal()))


def _centred_sample(fit: Fit) -> Array:
    """The centred kernel matrix of a fixed sample of the distinct rows."""
    used = np.flatnonzero(fit.reduction.weights)
    rows = used[spaced(len(used), _SAMPLED_ROWS)]
    matrix = fit.on_rows(rows, fit.reduction.take(rows)).open_matrix(np.ones(len(rows)))
    K = matrix.backend.small_block(arange(len(rows)))[:, : len(rows)]
    distances = np.abs(K.diagonal() + K.diagonal()[:, None] - 2 * K)
    firsts = np.unique((distances <= 1e-5 * distances.mean()).argmax(axis=1))
    order = firsts[scattered(len(firsts))]  # in case the rows are sorted by class
    K = K[np.ix_(order, order)]
    return K - K.mean(axis=0) - K.mean(axis=1)[:, None] + K.mean()


def fit_mixing(rows: Reduction, scores: Array) -> Array:
    """`Classes.mixing`, from the scores of some rows, with shape (classes, rows).

    This is a multinomial logistic regression whose ridge pulls towards the best multiple of the identity. A ridge
    towards zero would cost accuracy on separable data, whose training scores sit on the margin.
    """
    count = len(scores)
    total = max(len(rows.weights), rows.sample_weights.sum())  # class weights and small weights add no evidence
    weights = (rows.weights * (total / rows.weights.sum())).astype(np.float32)
    targets = (arange(count)[:, None] == rows.class_positions(rows.labels)).astype(np.float32)
    means = np.average(scores, axis=1, weights=rows.weights)
    unit = math.sqrt(np.average((scores - means[:, None]) ** 2, axis=1, weights=rows.weights).mean()) or 1.0
    plain = ((scores - scores.max(axis=0)) / unit).astype(np.float32)

    def loss(power: float) -> float:
        return log_loss(math.exp(power) * plain, targets, weights)[0] + math.exp(2 * power) / 2

    slope = math.exp(minimize_scalar(loss, bounds=(-4, 3), options={"xatol": 0.25}).x)
    standardised = ((scores - means[:, None]) / unit).astype(np.float32)
    n_steps = max(10, _STEPS_TIMES_CLASSES // count)
    change = fit_logit_change(slope * plain, standardised, targets, weights, _RIDGE, n_steps)[0] / slope
    return np.vstack([np.eye(count) + change[:, :-1].T, unit * change[:, -1] - change[:, :-1] @ means])
