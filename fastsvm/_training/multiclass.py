"""`multiclass="auto"`: one-vs-rest with a fitted mix of the class scores, or pairs where that would not be enough.

Each one-vs-rest problem has its own scale, and a class that lies between others gets a flat score: it is *masked*. The
other classes' scores tell where it is, so a linear mix of them all recovers it. That fails if the kernel has too few
dimensions to give each class a region of its own, or if there are so many classes that the mix cannot be learnt.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.optimize import minimize_scalar

from fastsvm._native.arrays import Array, Vector, arange, spaced
from fastsvm._tiles.kernel_spec import KernelSpec
from fastsvm._training.calibration import fit_logit_change, log_loss
from fastsvm._training.fit import Fit
from fastsvm._training.held_out import N_FOLDS
from fastsvm._training.reduction import Reduction

_SAMPLED_ROWS = 200  # the thresholds on the spectrum are for a sample of this size
_INDEPENDENT_TAIL = 0.29  # with more, the rows are nearly orthogonal, as texts are, and no class lies between others
_SHORT_TAIL = 0.09
_LEAST_GROWTH = 0.3  # of the degrees of freedom, as a power of C; with less, the kernel has run out of dimensions
_MANY_CLASSES = 32
_MOST_PAIRED = 1000  # classes
_MOST_PAIRED_IN_CELLS = 64  # each of which holds the scores of every pair
_MOST_MIXED_CLASSES = 64
_LEAST_MIXED_ROWS = 256  # and ten for each class
_RIDGE = 1.5
_STEPS_TIMES_CLASSES = 300  # a step costs more with more classes, and fewer steps regularise the larger matrix


class Spectrum:
    """The eigenvalues of the centred kernel matrix of a fixed sample of the rows, computed when first needed."""

    def __init__(self, fit: Fit) -> None:
        self._fit = fit

    @cached_property
    def values(self) -> Vector:
        """In increasing order."""
        used = np.flatnonzero(self._fit.reduction.weights)
        rows = used[spaced(len(used), _SAMPLED_ROWS)]
        matrix = self._fit.on_rows(rows, self._fit.reduction.take(rows)).open_matrix(np.ones(len(rows)))
        K = matrix.backend.block(arange(len(rows)), matrix.dtype(len(used)))[:, : len(rows)].astype(np.float64)
        distances = K.diagonal() + K.diagonal()[:, None] - 2 * K
        is_first = ~np.tril(np.abs(distances) <= 1e-5 * np.abs(distances).mean(), -1).any(axis=1)  # of its copies
        K = K[np.ix_(is_first, is_first)]
        return np.linalg.eigvalsh(K - K.mean(axis=0) - K.mean(axis=1)[:, None] + K.mean()).clip(1e-100)

    @property
    def tail(self) -> float:
        """The share of the variance in the smaller half of the eigenvalues: 0 for a low rank, and at most 1/2."""
        return float(self.values[: len(self.values) // 2].sum() / self.values.sum())

    def has_run_out(self, C: float) -> bool:
        """Whether the fit is so little regularised that it already uses all the dimensions that the kernel has."""
        scaled = C * self.values[self.values > 1e-6 * self.values.mean()]  # the rest are rounding errors
        now, at_four_times = ((factor * scaled / (factor * scaled + 1)).sum() for factor in (1, 4))
        return C * self.values.mean() > 1 and self.tail < _SHORT_TAIL and at_four_times < 4**_LEAST_GROWTH * now

    @property
    def span(self) -> float:
        """About how far a row's score moves with its own coefficient, given that its neighbours make up for some."""
        return float(self.values.mean()) * round(6 * self.tail) / 4  # in steps, so that the sample matters little


def choose_multiclass(fit: Fit, spectrum: Spectrum | None = None, has_cells: bool = False) -> Fit:
    """The fit by pairs if its classes need that, or else with a mix of their scores."""
    reduction = fit.reduction
    kernel = fit.settings.kernel
    count = len(reduction.problems)
    if not reduction.is_automatic:
        return fit
    spectrum = spectrum or Spectrum(fit)
    weights = reduction.sample_weights[reduction.weights > 0]
    C = min(getattr(fit.settings.formulation, "C", 1.0) * min(1.0, weights.mean()), 1e12)
    if kernel.name == "linear" or count > _MANY_CLASSES:
        needs_pairs = spectrum.tail < _INDEPENDENT_TAIL
    elif has_cells:  # a masked class's corrections are noise, and the few held-out rows cannot fit a mix that mends it
        needs_pairs = spectrum.tail < _SHORT_TAIL
    else:  # a kernel of a distance has a variance below 1
        needs_pairs = not (isinstance(kernel, KernelSpec) and kernel.by_distance and C <= 1) and spectrum.has_run_out(C)
    if needs_pairs and count <= (_MOST_PAIRED_IN_CELLS if has_cells else _MOST_PAIRED):
        pairs = reduction.in_pairs()
        fit.progress.restart(len(pairs.problems) * (1 + N_FOLDS * (fit.random is not None)), "problem")
        return replace(fit, reduction=pairs)
    has_evidence = max(len(weights), weights.sum()) >= max(_LEAST_MIXED_ROWS, 10 * count)
    # Without a mix, a linear model's scores stay X @ coef_.T + intercept_.
    is_mixed = has_evidence and count <= _MOST_MIXED_CLASSES and kernel.name != "linear"
    return replace(fit, span=spectrum.span) if is_mixed else fit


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

    slope = math.exp(minimize_scalar(loss, bounds=(-6, 4), options={"xatol": 0.1}).x)
    standardised = ((scores - means[:, None]) / unit).astype(np.float32)
    n_steps = max(10, _STEPS_TIMES_CLASSES // count)
    change = fit_logit_change(slope * plain, standardised, targets, weights, _RIDGE, n_steps)[0] / slope
    return np.vstack([np.eye(count) + change[:, :-1].T, unit * change[:, -1] - change[:, :-1] @ means])
