"""Fits the calibration that `_model.probabilities` applies, to held-out scores.

One-vs-rest gets a softmax with one slope, and an offset for each class. Where the data call for it, each class also
draws on the scores of the others. A pair of classes gets Platt's sigmoid.

The held-out scores of a class of very few rows say little about the model that has seen all of those rows, and an
offset fitted to them can lose the class altogether. So such a class gets none, and its boundaries stay where the
scores put them.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.special import expit

from fastsvm._native.arrays import Array, Index, Vector, arange, chunks

_LEAST_SLOPE = 1e-3  # on standardised scores; a negative one would only be fitting noise
_RIDGE = 1e-3
_SERIAL_PRODUCT = 1 << 18  # a larger one wakes BLAS's threads, which `n_jobs` does not control and which then spin
_LEAST_LOGIT = -50.0  # which keeps float32 clear of slow subnormal numbers
_MIXING_RIDGE = 1.0
_SHARPENING, _SHARP_SLOPE = 2.0, 6.0  # the slope that small pairs share is multiplied by the first, up to the second
_MOST_MIXED_CLASSES = 64
_NEWTON_CLASSES, _NEWTON_WORK = 8, 15e6  # up to these, it takes about as long as conjugate gradients do
_MOST_STEPS, _MOST_HALVINGS = 100, 30


class HeldOutRows(NamedTuple):
    """What the loss needs to know about each row that has held-out scores."""

    labels: Index  # the position of its class among the model's classes
    weights: Vector
    smoothing: Vector  # the probability that its target leaves to the other classes

    def take(self, rows: Index) -> "HeldOutRows":
        return HeldOutRows(self.labels[rows], self.weights[rows], self.smoothing[rows])

    def targets(self, n_classes: int) -> Array:
        """The probabilities to fit, with shape (classes, rows)."""
        is_own = arange(n_classes)[:, None] == self.labels
        return np.where(is_own, 1 - self.smoothing, self.smoothing / (n_classes - 1))


def fit_sigmoids(
    scores: Vector,
    is_first: Array,
    rows: HeldOutRows,
    pair_of: Index,
    has_offset: Array,
    ridge: float = _RIDGE,
    least_slope: float = _LEAST_SLOPE,
) -> tuple[Vector, Vector]:
    """For each pair of classes, A and B such that the first has probability 1 / (1 + exp(A * score + B)).

    Each score belongs to the pair `pair_of`. The pairs without an offset have too few rows for a slope each, so they
    share one. This is Newton's method on the log loss, for all the sigmoids at once.
    """
    sigmoid_of_pair = np.where(has_offset, np.cumsum(has_offset), 0)
    sigmoid_of = sigmoid_of_pair[pair_of]
    count = int(sigmoid_of_pair.max()) + 1
    weights = rows.weights
    is_free = arange(count) > 0
    targets = np.where(is_first, 1 - rows.smoothing, rows.smoothing)

    def sums(values: Vector) -> Vector:
        return np.bincount(sigmoid_of, values, count).astype(float, copy=False)

    totals = np.maximum(sums(weights), np.finfo(float).tiny)
    means = is_free * sums(weights * scores) / totals
    units = np.sqrt(sums(weights * (scores - means[sigmoid_of]) ** 2) / totals)
    units[units == 0] = 1.0
    x = (scores - means[sigmoid_of]) / units[sigmoid_of]
    ridge *= min(1.0, weights.mean())

    def evaluate(slopes: Vector, offsets: Vector) -> tuple[Vector, Vector]:
        logits = slopes[sigmoid_of] * x + offsets[sigmoid_of]
        losses = sums(weights * (np.logaddexp(0, logits) - targets * logits))
        return losses + ridge * (slopes**2 + offsets**2) / 2, logits

    slopes = np.ones(count)
    offsets = np.zeros(count)
    is_open = np.ones(count, bool)
    losses, logits = evaluate(slopes, offsets)
    for _ in range(_MOST_STEPS):
        p = expit(logits)
        residual = (p - targets) * weights
        curvature = p * (1 - p) * weights
        damping = ridge + 1e-12 * totals
        by_slope, by_offset = sums(residual * x) + ridge * slopes, is_free * (sums(residual) + ridge * offsets)
        moves = (slopes > least_slope) | (by_slope < 0)  # otherwise the slope is held at its bound
        # Solve with the Hessian [[a, b], [b, c]] by elimination.
        a, b, c = sums(curvature * x**2) + damping, is_free * moves * sums(curvature * x), sums(curvature) + damping
        slope_steps = moves * (by_slope - b / c * by_offset) / (a - b / c * b)
        offset_steps = (by_offset - b * slope_steps) / c
        is_open &= slope_steps * by_slope + offset_steps * by_offset > 1e-10 * losses
        if not is_open.any():
            break
        lengths = is_open.astype(float)
        for halvings in range(_MOST_HALVINGS + 1):
            trial = np.maximum(slopes - lengths * slope_steps, least_slope), offsets - lengths * offset_steps
            trial_losses, logits = evaluate(*trial)
            if not (is_worse := (lengths > 0) & ~(trial_losses < losses)).any():
                break
            lengths[is_worse] *= 0.5 if halvings < _MOST_HALVINGS - 1 else 0.0
        (slopes, offsets), losses, is_open = trial, trial_losses, lengths > 0
    slopes /= units
    if len(has_offset) > 1:  # coupling overrules a class that wins all its pairs, if it wins them only faintly
        slopes[0] = max(slopes[0], min(_SHARPENING * slopes[0], _SHARP_SLOPE))
    return -slopes[sigmoid_of_pair], (slopes * means - offsets)[sigmoid_of_pair]


def fit_softmax(scores: Array, rows: HeldOutRows, has_offset: Array) -> tuple[Vector, Vector]:
    """A and B such that class c has probability in proportion to exp(-(A[c] * scores[c] + B[c])).

    A class without an offset of its own gets the mean of the others', because only their differences matter.
    This is Newton's method on the log loss, with a backtracking line search.
    """
    count = scores.shape[1]
    weights = rows.weights
    targets = rows.targets(count)
    own = has_offset if has_offset.any() else arange(count) == 0
    spread = np.where(own[:, None], np.eye(count)[:, own], 1 / own.sum())  # from the fitted offsets to those of all
    means = spread @ ((scores.T * weights).sum(axis=1) / weights.sum())[own]
    x = np.ascontiguousarray(scores.T) - means[:, None]
    unit = math.sqrt((x**2 * weights).sum() / (count * weights.sum())) or 1.0
    x /= unit
    ridge = _RIDGE * min(1.0, weights.mean())

    def evaluate(parameters: Vector) -> tuple[float, Array]:
        loss, p = log_loss(parameters[0] * x + (spread @ parameters[1:])[:, None], targets, weights)
        return loss + ridge * (parameters**2).sum() / 2, p

    parameters = np.append(1.0, np.zeros(own.sum()))  # the slope, then the offsets
    loss, p = evaluate(parameters)
    for _ in range(_MOST_STEPS):
        residual = (p - targets) * weights
        weighted = p * weights
        centred = x - (p * x).sum(axis=0)
        gradient = np.append((residual * x).sum(), residual.sum(axis=1) @ spread) + ridge * parameters
        hessian = np.empty((len(parameters), len(parameters)))
        hessian[0, 0] = (weighted * centred**2).sum()
        hessian[0, 1:] = hessian[1:, 0] = (weighted * centred).sum(axis=1) @ spread
        hessian[1:, 1:] = spread.T @ (np.diag(weighted.sum(axis=1)) - weighted @ p.T) @ spread
        if parameters[0] <= _LEAST_SLOPE and gradient[0] > 0:  # hold the slope at its bound
            gradient[0] = hessian[0, 1:] = hessian[1:, 0] = 0
        step = np.linalg.solve(hessian + (ridge + 1e-12 * weights.sum()) * np.eye(len(parameters)), gradient)
        if step @ gradient <= 1e-10 * loss:
            break
        least = np.append(_LEAST_SLOPE, np.full(len(step) - 1, -np.inf))
        if (better := _backtrack(evaluate, parameters, step, loss, least)) is None:
            break
        parameters, loss, p = better
    slope = parameters[0] / unit
    return np.full(count, -slope), slope * means - spread @ parameters[1:]


def fit_one_vs_rest(scores: Array, rows: HeldOutRows, has_offset: Array) -> tuple[Array, Vector]:
    """A and B for `softmax_probabilities`. A is a full matrix if Akaike's criterion prefers that.

    A class that lies between others, as grades do, has a poor score of its own. Their scores identify it better.
    """
    A, B = fit_softmax(scores, rows, has_offset)
    weights = rows.weights / rows.weights.max()
    weights *= weights.sum() / (weights**2).sum()  # sum to the effective sample size, as repeats add no evidence
    count = len(A)
    targets = rows.targets(len(A))
    logits = -(A * scores + B).T
    plain_loss = log_loss(logits.copy(), targets, weights)[0]
    if not has_offset.all():  # noise in the others' offsets would take rows from the small classes
        slopes, offsets = fit_softmax(scores, rows, np.zeros(count, bool))
        loss = log_loss(-(slopes * scores + offsets).T, targets, weights)[0]
        return (A, B) if loss - plain_loss > 2 * has_offset.sum() else (slopes, offsets)
    if count > _MOST_MIXED_CLASSES:
        return A, B
    means = (scores.T * weights).sum(axis=1) / weights.sum()
    x = np.ascontiguousarray(scores.T) - means[:, None]
    extra_parameters = (count - 1) ** 2 + 2
    unit = math.sqrt((x**2 * weights).sum() / (count * weights.sum())) or 1.0
    if plain_loss < 4 * extra_parameters or -A[0] * unit < 2 * _LEAST_SLOPE:  # too little to gain, or only noise to fit
        return A, B
    change, loss = fit_logit_change(logits, x / unit, targets, weights, _MIXING_RIDGE, 50)
    if not plain_loss - loss > extra_parameters:
        return A, B
    mixing = change[:, :-1].T / unit
    return np.diag(A) - mixing, B + means @ mixing - change[:, -1]


def fit_logit_change(
    logits: Array, x: Array, targets: Array, weights: Vector, ridge: float, most_steps: int
) -> tuple[Array, float]:
    """The matrix for which logits + matrix @ [x; 1] has the least log loss plus ridge, and that least value."""
    count = len(x)
    x = np.vstack([x, np.ones_like(weights)])
    if count <= _NEWTON_CLASSES and (count * len(x)) ** 2 * len(weights) <= _NEWTON_WORK:
        return _exact_logit_change(logits, x.astype(np.float64), targets, weights.astype(np.float64), ridge)
    # With many classes, a piece that leaves BLAS's threads asleep would have too few rows to be quick.
    pieces = chunks(len(weights), count * len(x), _SERIAL_PRODUCT) if count <= _MOST_MIXED_CLASSES else [slice(None)]

    def with_x(factors: Array) -> Array:
        return np.array([factors[:, some] @ x[:, some].T for some in pieces], np.float64).sum(axis=0)

    # Search in whitened coordinates, which takes far fewer steps.
    whiten = np.linalg.inv(np.linalg.cholesky(with_x(x * weights) / count + ridge * np.eye(len(x))))

    def evaluate(parameters: Vector) -> tuple[float, Vector]:
        change = parameters.reshape(count, -1) @ whiten
        cast = change.astype(x.dtype)
        loss, p = log_loss(logits + np.hstack([cast @ x[:, some] for some in pieces]), targets, weights)
        p -= targets
        p *= weights
        return loss + ridge * (change**2).sum() / 2, ((with_x(p) + ridge * change) @ whiten.T).ravel()

    # L-BFGS-B would wake BLAS's threads too.
    options = {"maxiter": most_steps, "gtol": 0.01, "c2": 0.6}
    found = minimize(evaluate, np.zeros(count * len(x)), jac=True, method="CG", options=options)
    return found.x.reshape(count, -1) @ whiten, found.fun


def _exact_logit_change(logits: Array, x: Array, targets: Array, weights: Vector, ridge: float) -> tuple[Array, float]:
    """Newton's method. Where conjugate gradients stop, after many steps, depends on the last bits of the scores."""
    size = len(logits) * len(x)

    def evaluate(change: Array) -> tuple[float, Array]:
        moved = np.hstack([change @ x[:, some] for some in chunks(len(weights), size, _SERIAL_PRODUCT)])
        loss, p = log_loss(logits + moved, targets, weights)
        return loss + ridge * (change**2).sum() / 2, p

    def product(A: Array, B: Array) -> Array:
        pieces = chunks(len(weights), len(A) * len(B), _SERIAL_PRODUCT)
        return np.sum([A[:, some] @ B[:, some].T for some in pieces], axis=0)

    change = np.zeros((len(logits), len(x)))
    rooted = x * np.sqrt(weights)
    loss, p = evaluate(change)
    for _ in range(_MOST_STEPS):
        gradient = (product((p - targets) * weights, x) + ridge * change).ravel()
        terms = (p[:, None] * rooted).reshape(size, -1)
        hessian = block_diag(*np.split(product(terms, rooted), len(p))) - product(terms, terms)
        step = np.linalg.solve(hessian + (ridge + 1e-12 * weights.sum()) * np.eye(size), gradient)
        if step @ gradient <= 1e-5 * loss:  # so near that a whole step is safe, and leaves next to nothing
            return change - step.reshape(change.shape), loss
        if (better := _backtrack(evaluate, change, step.reshape(change.shape), loss)) is None:
            break
        change, loss, p = better
    return change, loss


def _backtrack(
    evaluate: Callable[[Array], tuple[float, Array]], start: Array, step: Array, loss: float, least: Any = -np.inf
) -> tuple[Array, float, Array] | None:
    """Halve a step until it lowers the loss. Return where it ends, with what `evaluate` gives there."""
    for length in 0.5 ** arange(_MOST_HALVINGS):
        trial = np.maximum(start - length * step, least)
        if (found := evaluate(trial))[0] < loss:
            return trial, *found
    return None


def log_loss(logits: Array, targets: Array, weights: Vector) -> tuple[float, Array]:
    """The loss and the probabilities. `logits` is (classes, rows), and is overwritten."""
    logits -= logits.max(axis=0)
    own = np.einsum("ij,ij->j", targets, logits)
    odds = np.exp(logits.clip(_LEAST_LOGIT, out=logits), out=logits)
    total = odds.sum(axis=0)
    odds /= total
    return float((weights * (np.log(total) - own)).sum(dtype=np.float64)), odds
