"""Which rows each cell of a local fit has, and the correction that they make to the global model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from fastsvm._backends.cpu.dataset import HostDataset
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
        model, findings, _ = train(
            Fit(HostDataset(cell.X), reduction, self.settings, pool, budget, offsets=scores[left])
        )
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
