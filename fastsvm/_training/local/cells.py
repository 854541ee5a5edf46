"""Gathers the rows of each cell of a local fit, and solves for the correction that they make to the global model.

The cells are solved on this process's threads, or on Dask's workers.
"""

import math
import pickle
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastsvm._backends.cpu.dataset import HostDataset
from fastsvm._backends.dask.dataset import DaskDataset
from fastsvm._gram.budget import MemoryBudget
from fastsvm._model.expansion import KernelExpansion
from fastsvm._model.model import Model
from fastsvm._model.predictor import Predictor
from fastsvm._native.arrays import Array, Data, Index, Vector, arange, chunks, mean_width
from fastsvm._native.threads import ThreadPool
from fastsvm._solver.qp.models import Convergence
from fastsvm._tiles.split_tree import SplitTree
from fastsvm._training.driver import train
from fastsvm._training.fit import Fit, Settings
from fastsvm._training.problems import BinaryProblem, some_of
from fastsvm._training.reduction import Reduction, Targets
from fastsvm._training.samples import Sampler

_MOST_OVERFULL = 4  # times `cell_size`; where no hyperplane can part more rows than that, a sample stands for them

_SPAN_ROWS = 1 << 19  # are routed to their cells at a time
_GROUP_VALUES = 1 << 25  # of X, in the group of cells that one of Dask's tasks solves
_GROUPS_PER_THREAD = 4
_POLL_SECONDS = 0.02


class Routed(NamedTuple):
    """Which of a span of rows belong to each cell."""

    rows: Array  # counted from the start of the span, and grouped by cell
    starts: Array  # of each cell's group, and then the end

    def of_cells(self, first: int, end: int) -> Index:
        return self.rows[self.starts[first] : self.starts[end]].astype(np.int64)


class Partition(NamedTuple):
    """A cell has the rows that lie in it, and those that are within its reach. So each row is in about two cells."""

    tree: SplitTree
    reaches: Vector

    def route(self, X: Data, weights: Vector) -> Routed:
        rows, cells = [arange(0)], [arange(0)]
        for some in chunks(X.shape[0], max(64, mean_width(X))):
            nearby = self.tree.nearby(self.tree.positions(X[some]), self.reaches)
            has_weight = weights[some][nearby.rows] > 0
            rows.append(some.start + nearby.rows[has_weight])
            cells.append(nearby.cells[has_weight])
        cell_of = np.concatenate(cells).astype(np.min_scalar_type(self.tree.n_cells))  # small integers sort sooner
        starts = np.append(0, np.bincount(cell_of, minlength=self.tree.n_cells).cumsum())
        return Routed(np.concatenate(rows)[np.argsort(cell_of, kind="stable")].astype(np.uint32), starts)


class Cell(NamedTuple):
    number: int
    rows: Index  # of all the training data
    X: Data
    labels: Vector
    weights: Vector


class Correction(NamedTuple):
    coef: sp.csr_array  # (binary problems, all the training rows)
    intercepts: Vector
    solves: list[tuple[Index, Convergence]]  # the binary problems that needed solving, if any did


@dataclass
class Corrector:
    """Solves cells, on any thread of any process."""

    settings: Settings
    problems: Sequence[BinaryProblem]
    global_model: Model[KernelExpansion]
    cell_size: int
    n_rows: int

    @cached_property
    def _predictor(self) -> Predictor:
        return self.global_model.function.predictor(self.settings.allowed_error, False)

    def nothing(self) -> Correction:
        return Correction(sp.csr_array((len(self.problems), self.n_rows)), np.zeros(len(self.problems)), [])

    def correct(self, cell: Cell, pool: ThreadPool, budget: MemoryBudget) -> Correction:
        """The exact SVM of a cell's rows, given that the global model's scores are added to its own."""
        if not len(cell.rows):
            return self.nothing()
        cell = self._within_size(cell)
        scores = (self._predictor.map(cell.X, np.asarray, pool) + self.global_model.intercepts).T
        # A shift settles every problem with only one class in the cell, and so most problems of many classes.
        margins = (problem.margin(cell.labels, self.settings.formulation) for problem in self.problems)
        intercepts = np.array([margin.lossless_shift(own) for margin, own in zip(margins, scores, strict=True)], float)
        if not len(left := np.flatnonzero(np.isnan(intercepts))):
            return self.nothing()._replace(intercepts=intercepts)
        reduction = Reduction(some_of(self.problems, left), Targets(cell.labels), cell.weights, cell.weights)
        fit = Fit(HostDataset(cell.X), reduction, self.settings, pool, budget, offsets=scores[left])
        model, findings, _ = train(fit)
        intercepts[left] = model.intercepts
        entries = model.function.coefficients().tocoo()
        places = left[entries.row], cell.rows[model.function.support[entries.col]]
        coef = sp.csr_array((entries.data, places), (len(self.problems), self.n_rows))
        return Correction(coef, intercepts, [(left, findings.solves)])

    def _within_size(self, cell: Cell) -> Cell:
        if len(cell.rows) <= (most := _MOST_OVERFULL * self.cell_size):
            return cell
        sampler = Sampler(Reduction(self.problems, Targets(cell.labels), cell.weights, cell.weights), cell.number)
        kept, sample = sampler.draw(most)
        return Cell(cell.number, cell.rows[kept], cell.X[kept], sample.labels, sample.weights * len(cell.rows) / most)


def correct_cells(fit: Fit, weights: Vector, partition: Partition, corrector: Corrector) -> dict[int, Correction]:
    """The corrections of the cells that were reached before the deadline, by their numbers."""
    if isinstance(fit.dataset, DaskDataset):
        return _collect(fit, fit.dataset, _submit(fit, fit.dataset, weights, partition, corrector))
    spans = chunks(len(weights), 1, _SPAN_ROWS)
    routed: dict[int, Routed] = {}
    corrections: dict[int, Correction] = {}

    def route(span: int) -> None:
        if fit.seconds_left > 0:
            routed[span] = partition.route(fit.dataset.X[spans[span]], weights[spans[span]])

    def solve(number: int) -> None:
        if fit.seconds_left > 0:
            rows = np.concatenate([routed[k].of_cells(number, number + 1) + s.start for k, s in enumerate(spans)])
            cell = Cell(number, rows, fit.dataset.take(rows), fit.reduction.labels[rows], weights[rows])
            corrections[number] = corrector.correct(cell, fit.pool, fit.budget)
            fit.progress.advance()

    fit.pool.run(route, len(spans))
    fit.pool.run(solve, partition.tree.n_cells)
    return corrections


@dataclass
class _Span:
    """Some consecutive rows of one chunk. This and `_Piece` are not tuples, so Dask does not search them for tasks."""

    first_row: int  # of all the training data
    in_chunk: slice
    labels: Vector
    weights: Vector


@dataclass
class _Piece:
    """The rows that one span gives to a group of cells, grouped by cell."""

    starts: Array
    columns: tuple[Array, ...]  # the members of a `Cell` that have an entry for each row


def _submit(fit: Fit, dataset: DaskDataset, weights: Vector, partition: Partition, corrector: Corrector) -> list[Any]:
    """A future for each group of cells. No task has state, so the scheduler can repeat what a dead worker had done."""
    n_cells = partition.tree.n_cells
    n_groups = max(_GROUPS_PER_THREAD * dataset.n_threads, math.ceil(2 * math.prod(dataset.shape) / _GROUP_VALUES))
    edges = np.unique(arange(n_groups + 1) * n_cells // n_groups).tolist()

    def submit(function: Any, *arguments: Any) -> Any:
        return dataset.client.submit(function, *arguments, pure=False)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # scattered data would be lost with its worker
        timeless = replace(corrector, settings=fit.settings.with_options(deadline=math.inf))  # a worker's clock differs
        sent_partition, sent_corrector = (submit(pickle.loads, pickle.dumps(each)) for each in (partition, timeless))
    routed = []
    for chunk, (start, end) in zip(dataset.chunks, pairwise(dataset.starts.tolist()), strict=True):
        for some in chunks(end - start, 1, _SPAN_ROWS):
            rows = slice(start + some.start, start + some.stop)
            span = _Span(rows.start, some, fit.reduction.labels[rows], weights[rows])
            routed.append((chunk, submit(_route, chunk, span, sent_partition)))
    cache_size = fit.budget.size / 2**20 if fit.budget.set_by_user else None
    return [
        submit(_solve_group, first, [submit(_cut, *each, first, end) for each in routed], sent_corrector, cache_size)
        for first, end in pairwise(edges)
    ]


def _collect(fit: Fit, dataset: DaskDataset, groups: list[Any]) -> dict[int, Correction]:
    corrections: dict[int, Correction] = {}
    try:
        while groups and fit.seconds_left > 0:
            if not (done := {future for future in groups if future.done()}):
                time.sleep(_POLL_SECONDS)
            for solved in map(pickle.loads, dataset.gather(list(done), None) if done else ()):
                corrections |= solved
                fit.progress.advance(len(solved))
            groups = [future for future in groups if future not in done]
    finally:
        dataset.client.cancel(groups)
    return corrections


def _route(chunk: Array, span: _Span, partition: Partition) -> tuple[_Span, Routed]:
    return span, partition.route(chunk[span.in_chunk], span.weights)


def _cut(chunk: Array, routed: tuple[_Span, Routed], first: int, end: int) -> _Piece:
    span, members = routed
    rows = members.of_cells(first, end)
    columns = span.first_row + rows, chunk[span.in_chunk][rows], span.labels[rows], span.weights[rows]
    return _Piece(members.starts[first : end + 1] - members.starts[first], columns)


def _solve_group(first: int, pieces: list[_Piece], corrector: Corrector, cache_size: float | None) -> bytes:
    corrections = {}
    with ThreadPool(1) as pool, MemoryBudget.for_cache_size(cache_size) as budget:
        for place in range(len(pieces[0].starts) - 1):
            parts = [[column[slice(*piece.starts[place : place + 2])] for column in piece.columns] for piece in pieces]
            rows, X, labels, weights = map(np.concatenate, zip(*parts, strict=True))
            cell = Cell(first + place, rows, X.astype(np.float64), labels, weights)
            corrections[cell.number] = corrector.correct(cell, pool, budget)
    return pickle.dumps(corrections)  # Dask would turn the named tuples into plain ones
