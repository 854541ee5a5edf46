"""The one way from data to a kernel model: solve the binary problems, join them, and calibrate."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from fastsvm import _checks
from fastsvm._model import pairs
from fastsvm._model.expansion import KernelExpansion
from fastsvm._model.model import LOOSEST_TOLERANCE, FitReport, Model
from fastsvm._native.arrays import Array, Index, Vector, arange
from fastsvm._solver.qp.models import BinaryModels
from fastsvm._solver.qp.problem import Status
from fastsvm._training import held_out
from fastsvm._training.diagnosis import Findings
from fastsvm._training.fit import Fit, Fitted
from fastsvm._training.limits import within_limits
from fastsvm._training.matrix import KernelMatrix
from fastsvm._training.multiclass import fit_mixing
from fastsvm._training.posing import starts_of
from fastsvm._training.problems import Members
from fastsvm._training.reduction import Reduction
from fastsvm._training.samples import Sampler
from fastsvm._training.schedule import Schedule
from fastsvm._training.solving import Solver

_MIXED_ROWS = 8000
_LEAST_STARTED = 100  # coefficients; with fewer, solving a fold afresh is quicker than preparing its start
_FOLD_TOL = 0.02  # the held-out scores set only a slope and some offsets, so they need not be very accurate


def train(fit: Fit) -> Fitted:
    """A large fit that is watched or limited first runs on samples of its rows, each by the same steps."""
    options = fit.settings.options
    if fit.progress.is_shown or min(options.deadline, options.max_steps) < math.inf:
        return within_limits(fit, _train)
    return _train(fit)


def _train(fit: Fit) -> Fitted:
    reduction = fit.reduction
    tol = fit.settings.options.tol
    matrix = fit.matrix or fit.open_matrix(reduction.weights)
    mixed, scored = (None, None) if fit.span is None else _rows_to_mix(reduction, matrix)
    solver = Solver(fit, matrix, scored)
    fit.progress.announce(solver.schedule)
    _, binary, traces, _, scores = solver.solve_all()
    function = _join(fit, binary)

    classes, count = reduction.classes, binary.segments.count
    findings = Findings(binary.convergence, solver.schedule)
    if classes is not None and mixed is not None and _were_all_begun(binary):
        classes = replace(classes, mixing=fit_mixing(mixed, scores.reshape(count, -1)))
    if classes is not None and fit.random is not None:
        score_fold = partial(_score_fold, fit, matrix, solver.schedule, binary)
        reduction = replace(reduction, classes=classes)
        classes, findings.calibration = held_out.calibrate(fit.dataset, reduction, score_fold, fit.random)
    may_be_constant = fit.settings.kernel.may_be_linear or reduction.targets.outputs is not None
    if classes is not None and count > 1 and not classes.pairwise and may_be_constant:
        findings.unseen = classes.labels[binary.is_constant]

    violations, tolerances, objectives, gaps, steps, _ = binary.convergence
    n_iter = int(steps[0]) if classes is None and count == 1 else steps
    report = FitReport(fit.dataset.shape, findings.status, n_iter, violations, objectives, gaps, traces)
    tolerance = float(tolerances.min()) or tol  # it is 0 if the margin of a nu-SVC has collapsed
    tolerance *= min(1.0, LOOSEST_TOLERANCE / tol)
    result = Model(function, binary.intercepts, tolerance, report, classes)
    if not matrix.is_reused or report.status >= Status.UNBOUNDED:
        return Fitted(result, findings)
    starts = starts_of(binary, counts_steps=False)
    for number, known in solver.known.items():
        starts[number] = starts[number]._replace(known=known)
    return Fitted(result, findings, starts)


def _were_all_begun(models: BinaryModels) -> bool:
    return not np.isnan(models.convergence.objective).any()


def _rows_to_mix(reduction: Reduction, matrix: KernelMatrix) -> tuple[Reduction, Array]:
    """The distinct rows on whose scores the mix is fitted, and a mask of them."""
    rows, sample = Sampler(reduction, seed=0).draw(_MIXED_ROWS)
    weights, sample_weights = (matrix.distinct.merge(rows, each) for each in (sample.weights, sample.sample_weights))
    is_used = weights > 0
    mixed = reduction.take(matrix.distinct.rows[is_used])
    return replace(mixed, sample_weights=sample_weights[is_used], weights=weights[is_used]), is_used


def _score_fold(
    fit: Fit, matrix: KernelMatrix, schedule: Schedule, fitted: BinaryModels, fold: Reduction, rows: Index
) -> tuple[Vector | None, Status]:
    """See `held_out.ScoreFold`. It starts from the `fitted` models, so if cut short it still remembers `rows`."""
    if fit.seconds_left < math.inf and matrix.product_seconds(fitted.segments.sizes.mean()) > fit.seconds_left:
        return None, Status.OUT_OF_TIME
    places = matrix.distinct.index_of[rows]
    scored = np.bincount(places, minlength=len(matrix.labels)) > 0
    settings = fit.settings.with_options(tol=max(fit.settings.options.tol, _FOLD_TOL))
    starts = starts_of(fitted, counts_steps=False) if len(fitted.rows) >= _LEAST_STARTED else None
    fit = replace(fit, reduction=fold, settings=settings, starts=starts, span=None)
    _, models, _, _, found = Solver(fit, matrix, scored, schedule).solve_all()
    if not _were_all_begun(models):
        return None, Status.OUT_OF_TIME
    segments, members = Members(fold.problems, fold.labels[rows]).of(arange(len(fold.problems)))
    scores = np.empty(len(members))
    scores[np.lexsort((places[members], segments.owners))] = found  # which are in the order of the distinct rows
    # With a small C, one row more or less in a class swings the intercept by more than the scores vary.
    scores += segments.spread(fitted.midpoints - models.midpoints)
    return scores, held_out.limit_reached(models.convergence.status.tolist())


def _join(fit: Fit, binary: BinaryModels) -> KernelExpansion:
    """One expansion over the support vectors of all the binary models, laid out as in scikit-learn."""
    reduction = fit.reduction
    classes = fit.reduction.classes
    kernel = fit.settings.kernel
    rows, coef, problems = binary.rows, binary.coef, binary.segments.owners
    support = np.bincount(rows).nonzero()[0]
    n_classes, class_of = 1, np.zeros(len(support), np.int64)
    if classes is not None and reduction.targets.outputs is None:
        n_classes, class_of = len(classes.labels), reduction.class_positions(reduction.labels[support])
        order = class_of.argsort(kind="stable")
        support, class_of = support[order], class_of[order]
    in_pairs = classes is not None and classes.pairwise
    shape = n_classes - 1 if in_pairs else binary.segments.count, len(support)
    _checks.fits_in_memory(8.0 * shape[0] * shape[1], "dual_coef_", "Use fewer classes or fewer rows.")
    column_of = np.empty(fit.dataset.shape[0], np.int64)
    column_of[support] = arange(len(support))
    if in_pairs:
        dual_coef = pairs.to_libsvm_layout(problems, column_of[rows], coef, class_of, n_classes)
    else:
        dual_coef = np.zeros(shape)
        dual_coef[problems, column_of[rows]] = coef
    vectors = np.empty((0, 0)) if kernel.name == "precomputed" else fit.dataset.take(support)
    n_support = np.bincount(class_of, minlength=n_classes).astype(np.int32)
    dual_coef = type(vectors)(dual_coef) if sp.issparse(vectors) else dual_coef
    sums_to_zero = fit.settings.formulation.sums_to_zero
    return KernelExpansion(kernel, fit.as_support(support), vectors, n_support, dual_coef, sums_to_zero)
