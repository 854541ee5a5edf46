"""One local fit. docs/reference.md describes the method.

There are two estimates of the exact model: the model of one sample plus each cell's correction to it, and the mean of
the models of several samples. The first is better where the data has fine structure, and the second where it is smooth
and noisy. The result is the blend of the two that has the least loss on some held-out rows.
"""

import math
import time
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from fastsvm import _checks
from fastsvm._model.classes import Classes
from fastsvm._model.local import LocalExpansion, LocalPredictor
from fastsvm._model.model import FitReport, Model
from fastsvm._native.arrays import Array, Vector, arange, chunk_rows, chunks, mean_width
from fastsvm._solver.qp.models import Convergence
from fastsvm._solver.qp.problem import Status
from fastsvm._tiles.kernel_spec import KernelSpec
from fastsvm._tiles.split_tree import SplitTree
from fastsvm._training.diagnosis import Findings
from fastsvm._training.distinct import copy_keys
from fastsvm._training.driver import train
from fastsvm._training.fit import Fit, Fitted
from fastsvm._training.held_out import fit_to_scores
from fastsvm._training.local.cells import Correction, Corrector, Partition, correct_cells
from fastsvm._training.multiclass import choose_multiclass, fit_mixing
from fastsvm._training.problems import Members
from fastsvm._training.samples import Sampler

# To measure these again: python -m benchmarks.tuning waves-local
_SAMPLE_CELLS = 2.5  # the size of a global model's sample, in cells
_EXACT_CELLS = 4  # data of up to this many cells is fitted exactly, which is no slower
_MOST_AVERAGED = 8  # global models; each adds to the cost of predicting
_TRUSTED = 0.85  # corrections with this share of the blend leave too little for more global models to gain
_HELD_OUT_SHARE, _MOST_HELD_OUT = 1 / 32, 16384
_LEAST_EVIDENCE = 30  # held-out rows on each side of a problem; with fewer, its corrections are taken in full
_SHARES = np.linspace(1, 0, 11)  # the first wins a tie
_SCALES = np.geomspace(1, 2, 6)
_TREE_ROWS = 64  # for each cell, in the sample from which the tree is grown
_BASIS_ROWS = 2048  # from which the directions that the tree may use are found
_TIME_SHARE = 0.85  # of `max_time`, by which the cells must be solved


def train_locally(fit: Fit, cell_size: int, random: np.random.RandomState) -> Fitted:
    if np.count_nonzero(fit.reduction.weights) > _EXACT_CELLS * cell_size:
        return _LocalFit(choose_multiclass(fit, has_cells=True), cell_size, int(random.randint(2**31 - 1))).run()
    model, findings, _ = train(choose_multiclass(fit))
    report = replace(model.report, kkt_violation=None, dual_objective=None, duality_gap=None)
    return Fitted(replace(model, function=LocalExpansion.without_corrections(model.function), report=report), findings)


class _LocalFit:
    def __init__(self, fit: Fit, cell_size: int, seed: int) -> None:
        self._n_problems = len(fit.reduction.problems)
        _checks.fits_in_memory(
            16.0 * self._n_problems * cell_size * fit.pool.size,
            f"The scores of the cells in {self._n_problems:,} binary problems",
            'Lower cell_size, or use multiclass="ovr".',
        )
        deadline = time.perf_counter() + _TIME_SHARE * fit.seconds_left
        self._fit = replace(fit, settings=fit.settings.with_options(deadline=deadline))
        self._cell_size, self._sample_size = cell_size, int(_SAMPLE_CELLS * cell_size)
        self._sampler = Sampler(fit.reduction, seed)
        n_held = min(int(_HELD_OUT_SHARE * self._sampler.n_rows), _MOST_HELD_OUT, chunk_rows(self._n_problems, 1 << 24))
        self._held_rows = self._sampler.hold_out(n_held, partial(copy_keys, fit.dataset, fit.reduction.labels))
        self._held, self._held_X = fit.reduction.take(self._held_rows), fit.dataset.take(self._held_rows)
        self._samples: list[Fitted] = []
        self._sample_scores: list[Array] = []  # of the held-out rows

    def run(self) -> Fitted:
        fit = self._fit
        n_cells = math.ceil(2 * self._sampler.n_rows / self._cell_size)
        fit.progress.restart(n_cells, "cell")
        began = time.perf_counter()
        first = self._fit_sample()
        sample_seconds = time.perf_counter() - began
        fit.progress.announce(f"{first.findings.schedule} That is for the first sample.")

        partition = self._partition(n_cells)
        weights = fit.reduction.weights.copy()
        weights[self._held_rows] = 0
        fit.progress.describe("correcting")
        corrector = Corrector(fit.settings, fit.reduction.problems, first.model, self._cell_size, len(weights))
        in_time = {
            number: correction
            for number, correction in correct_cells(fit, weights, partition, corrector).items()
            if all(Status.OUT_OF_TIME not in solves.status for _, solves in correction.solves)
        }
        nothing = corrector.nothing()
        cells = [in_time.get(number, nothing) for number in range(n_cells)]

        corrected = self._sample_scores[0] + self._held_out_scores(self._expansion(nothing.coef, cells, partition.tree))
        if self._best_shares(corrected).mean() < _TRUSTED:
            n_wanted = min(_MOST_AVERAGED, math.ceil(self._sampler.n_rows / self._sample_size))
            while len(self._samples) < n_wanted and 2 * sample_seconds <= fit.seconds_left:
                self._fit_sample()
        shares = self._best_shares(corrected)
        coef, intercepts = self._blended_samples(shares)
        function = self._expansion(coef, cells, partition.tree, shares)
        scores = shares[:, None] * corrected + (1 - shares[:, None]) * np.mean(self._sample_scores, axis=0)
        classes = self._combined(scores)

        solves = [(arange(self._n_problems), sample.findings.solves) for sample in self._samples]
        solves += [each for cell in cells for each in cell.solves]
        findings = Findings(Convergence.join([each for _, each in solves]))
        if (unseen := first.findings.unseen) is not None and classes is not None:  # a cell may have learnt them
            findings.unseen = np.setdiff1d(unseen, classes.predict(scores.T, False, False))
        if len(in_time) < n_cells:
            findings.shortfall = (
                f"There was no time for {n_cells - len(in_time)} of its {n_cells} cells, so there the model is only "
                "that of a sample. Raise max_time, or lower cell_size."
            )
        steps = np.bincount(np.concatenate([numbers for numbers, _ in solves]), findings.solves.steps).astype(np.int64)
        n_iter = steps if classes else int(steps[0])
        report = FitReport(fit.dataset.shape, findings.status, n_iter, None, None, None, first.model.report.traces)
        return Fitted(Model(function, intercepts, first.model.tolerance, report, classes), findings)

    def _combined(self, scores: Array) -> Classes | None:
        """The classes with their mix and their calibration, from the scores of the held-out rows."""
        held = self._held
        if held.classes is not None and self._fit.span is not None and len(held.labels):
            held = replace(held, classes=replace(held.classes, mixing=fit_mixing(held, scores)))
        if self._fit.random is None:
            return held.classes
        segments, members = Members(held.problems, held.labels).of(arange(self._n_problems))
        return fit_to_scores(held, scores[segments.owners, members])

    def _fit_sample(self) -> Fitted:
        fit = self._fit
        fit.progress.describe(f"fitting sample {len(self._samples) + 1}")
        rows, reduction = self._sampler.draw(self._sample_size, len(self._samples))
        fitted = fit.renumbered(train(replace(fit.on_rows(rows, reduction), span=None)), rows)
        self._samples.append(fitted)
        self._sample_scores.append(fit.scores(fitted.model, self._held_X))
        return fitted

    def _partition(self, n_cells: int) -> Partition:
        dataset = self._fit.dataset
        size = max(self._sample_size, _TREE_ROWS * n_cells)
        rows = self._sampler.draw(size)[0]
        pieces = chunks(len(rows), mean_width(self._samples[0].model.function.vectors) or dataset.shape[1], 1 << 23)
        tree = SplitTree.spanning(dataset.take(self._sampler.draw(min(size, _BASIS_ROWS))[0]))
        positions = np.concatenate([tree.positions(dataset.take(rows[some])) for some in pieces])
        tree = tree.split(positions, n_cells)
        return Partition(tree, tree.reaches(positions))

    def _expansion(
        self, global_coef: sp.csr_array, cells: list[Correction], tree: SplitTree, shares: Vector | float = 1.0
    ) -> LocalExpansion:
        """Each problem's corrections are multiplied by its share. The global intercepts belong to the `Model`."""
        kernel = self._fit.settings.kernel
        assert isinstance(kernel, KernelSpec)
        coef = sp.vstack([global_coef, *(cell.coef for cell in cells)], "csr")
        factors = np.append(np.ones(self._n_problems), np.resize(shares, len(cells) * self._n_problems))
        coef.data *= factors.repeat(np.diff(coef.indptr))
        coef.eliminate_zeros()
        support, columns = np.unique(coef.indices.astype(np.int64), return_inverse=True)
        coef = sp.csr_array((coef.data, columns, coef.indptr), (coef.shape[0], len(support)))
        coef.sum_duplicates()  # which also sorts each row
        intercepts = np.array([cell.intercepts for cell in cells]) * shares
        return LocalExpansion(kernel, support, self._fit.dataset.take(support), coef, intercepts, tree)

    def _held_out_scores(self, function: LocalExpansion) -> Array:
        if not len(self._held_rows):
            return np.zeros((self._n_problems, 0))
        predictor = LocalPredictor(function, self._fit.settings.allowed_error, most_kept=1)
        return predictor.map(self._held_X, np.asarray, self._fit.pool).T

    def _best_shares(self, corrected: Array) -> Vector:
        """For each binary problem, the share of the `corrected` scores in the blend with the least held-out loss.

        A sample's model is more regularised than the exact one, so its scores are smaller. That does a classifier no
        harm, and so each of its blends is judged at its best scale.
        """
        shares = np.ones(self._n_problems)
        means = np.mean(self._sample_scores, axis=0)
        scales = _SCALES if self._held.classes else _SCALES[:1]
        for number, problem in enumerate(self._held.problems):
            margin = problem.margin(self._held.labels, self._fit.settings.formulation)
            if min(np.isfinite(margin.low).sum(), np.isfinite(margin.high).sum()) >= _LEAST_EVIDENCE:
                blends = (share * corrected[number] + (1 - share) * means[number] for share in _SHARES)
                losses = [min(margin.loss(scale * blend, self._held.weights) for scale in scales) for blend in blends]
                shares[number] = _SHARES[np.argmin(losses)]
        return shares

    def _blended_samples(self, shares: Vector) -> tuple[sp.csr_array, Vector]:
        """The global part of the blend, on all the training rows. The first sample's model is in both estimates."""
        coef, intercepts = sp.csr_array((self._n_problems, self._fit.dataset.shape[0])), np.zeros(self._n_problems)
        for number, (model, *_) in enumerate(self._samples):
            factors = (1 - shares) / len(self._samples) + shares * (number == 0)
            entries = model.function.coefficients().tocoo()
            places = entries.row, model.function.support[entries.col]
            coef = coef + sp.csr_array((entries.data * factors[entries.row], places), coef.shape)
            intercepts += factors * model.intercepts
        return coef, intercepts
