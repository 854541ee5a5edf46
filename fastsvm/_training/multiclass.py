"""`multiclass="auto"`: one-vs-rest with a fitted mix of the class scores, or pairs where that would not be enough.

Each one-vs-rest problem has its own scale, and a class that lies between others gets a flat score: it is *masked*. The
other classes' scores tell where it is, so a linear mix of them all recovers it. That fails if the kernel has too few
dimensions to give each class a region of its own, or if there are so many classes that the mix cannot be learnt.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from fastsvm._linear import symmetric
from fastsvm._native.arrays import Array, Vector, arange, scattered, spaced
from fastsvm._tiles.kernel_spec import KernelSpec
from fastsvm._training.calibration import fit_logit_change, log_loss
from fastsvm._training.fit import Fit
from fastsvm._training.held_out import N_FOLDS
from fastsvm._training.reduction import Reduction

_SAMPLED_ROWS = 200  # the thresholds below are for a sample of this size
_INDEPENDENT = 0.8  # with a greater residual, the rows are nearly orthogonal, as texts are, and no class is masked
_DEPENDENT = 0.2
_LEAST_GROWTH = 0.3  # of the degrees of freedom, as a power of C; with less, the kernel has run out of dimensions
_MANY_CLASSES = 32
_MOST_PAIRED = 1000  # classes
_MOST_PAIRED_IN_CELLS = 64  # each of which holds the scores of every pair
_MOST_MIXED_CLASSES = 64
_LEAST_MIXED_ROWS = 256  # and ten for each class
_RIDGE = 1.5
_STEPS_TIMES_CLASSES = 200  # a step costs more with more classes, and fewer steps regularise the larger matrix


class KernelSample:
    """The centred kernel matrix of a fixed sample of the distinct rows, computed when first needed.

    `cached_property` would put a frame of its own between the user's line and a warning about the kernel.
    """

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        self._centred: Array | None = None
        self._residual: float | None = None

    @property
    def _matrix(self) -> Array:
        if self._centred is None:
            self._centred = self._compute()
        return self._centred

    def _compute(self) -> Array:
        used = np.flatnonzero(self._fit.reduction.weights)
        rows = used[spaced(len(used), _SAMPLED_ROWS)]
        matrix = self._fit.on_rows(rows, self._fit.reduction.take(rows)).open_matrix(np.ones(len(rows)))
        K = matrix.backend.block(arange(len(rows)), matrix.dtype(len(used)))[:, : len(rows)].astype(np.float64)
        distances = np.abs(K.diagonal() + K.diagonal()[:, None] - 2 * K)
        firsts = np.unique((distances <= 1e-5 * distances.mean()).argmax(axis=1))
        order = firsts[scattered(len(firsts))]  # in case the rows are sorted by class
        K = K[np.ix_(order, order)]
        return K - K.mean(axis=0) - K.mean(axis=1)[:, None] + K.mean()

    @property
    def variance(self) -> float:
        return max(float(self._matrix.diagonal().mean()), 1e-100)

    @property
    def residual(self) -> float:
        """The share of a typical row's variance that the other rows cannot explain: from 0 for a low rank, to 1."""
        if self._residual is None:
            shares = self._pivots(1e-4) * self.variance / (self._matrix.diagonal() + 1e-100)
            self._residual = float(np.median(shares[len(shares) // 2 :]))
        return self._residual

    @property
    def span(self) -> float:
        """About how far a row's score moves with its own coefficient, given that its neighbours make up for some."""
        share = int(3.3 * min(1.0, self.residual)) / 4  # in steps, so that the choice of the sample matters little
        return share * float(np.median(self._matrix.diagonal()))

    def has_run_out(self, C: float) -> bool:
        """Whether the fit is so little regularised that it already uses all the dimensions that the kernel has.

        The degrees of freedom of a ridge regression are the slope of log det(I + C K) against log C.
        """
        if (relative_C := C * self.variance) <= 1 or self.residual >= _DEPENDENT:
            return False
        ridges = 2 / min(relative_C, 1e4) / np.array([1, 4, 16])  # a smaller one would count rounding errors
        now, at_four_times = np.diff([np.log(self._pivots(ridge) / ridge).sum() for ridge in ridges])
        return bool(at_four_times < 4**_LEAST_GROWTH * now)

    def _pivots(self, ridge: float) -> Vector:
        """Those of Cholesky's method on the matrix over its variance, plus a ridge."""
        count = len(self._matrix)
        matrix = np.pad(self._matrix, (0, symmetric.padded_size(count) - count))
        factor = np.empty_like(matrix)
        symmetric.factorise(matrix, 1 / self.variance, np.full(count, ridge), factor)
        return np.nan_to_num(factor.diagonal()[:count] ** 2, nan=ridge)  # an indefinite kernel can overflow


def choose_multiclass(fit: Fit, sample: KernelSample | None = None, has_cells: bool = False) -> Fit:
    """The fit by pairs if its classes need that, or else with a mix of their scores."""
    reduction = fit.reduction
    kernel = fit.settings.kernel
    count = len(reduction.problems)
    if not reduction.is_automatic:
        return fit
    sample = sample or KernelSample(fit)
    weights = reduction.sample_weights[reduction.weights > 0]
    C = getattr(fit.settings.formulation, "C", 1.0) * min(1.0, weights.mean())
    if kernel.name == "linear" or count > _MANY_CLASSES:
        needs_pairs = sample.residual < _INDEPENDENT
    elif has_cells:  # a masked class's corrections are noise, and the few held-out rows cannot fit a mix that mends it
        needs_pairs = sample.residual < _DEPENDENT
    else:  # a kernel of a distance has a variance below 1
        needs_pairs = not (isinstance(kernel, KernelSpec) and kernel.by_distance and C <= 1) and sample.has_run_out(C)
    if needs_pairs and count <= (_MOST_PAIRED_IN_CELLS if has_cells else _MOST_PAIRED):
        pairs = reduction.in_pairs()
        fit.progress.restart(len(pairs.problems) * (1 + N_FOLDS * (fit.random is not None)), "problem")
        return replace(fit, reduction=pairs)
    has_evidence = max(len(weights), weights.sum()) >= max(_LEAST_MIXED_ROWS, 10 * count)
    # Without a mix, a linear model's scores stay X @ coef_.T + intercept_.
    is_mixed = has_evidence and count <= _MOST_MIXED_CLASSES and kernel.name != "linear"
    return replace(fit, span=sample.span) if is_mixed else fit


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
