"""A score function that is a global kernel expansion, plus a correction from the one cell in which a row lies."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastsvm._costs import SHORTEST_CHUNK_NS
from fastsvm._model.expansion import KernelExpansion
from fastsvm._model.predictor import Predictor
from fastsvm._native.arrays import CHUNK_VALUES, Array, Data, chunk_rows, chunks, frozen, mean_width
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.kernel_spec import KernelSpec
from fastsvm._tiles.split_tree import SplitTree


@dataclass(frozen=True, eq=False)
class LocalExpansion:
    """The *parts* are the global expansion and then that of each cell. They share one list of support vectors."""

    kernel: KernelSpec
    support: Array
    vectors: Data
    coef: sp.csr_array  # a row for each binary problem of each part, and a column for each support vector
    cell_intercepts: Array  # (cells, binary problems)
    tree: SplitTree
    takes_any_rows = False

    @classmethod
    def without_corrections(cls, function: KernelExpansion) -> "LocalExpansion":
        assert isinstance(function.kernel, KernelSpec)
        coef = function.coefficients()
        padded, intercepts = sp.vstack([coef, sp.csr_array(coef.shape)], "csr"), np.zeros((1, coef.shape[0]))
        tree = SplitTree.of_one_cell()
        return cls(function.kernel, function.support, function.vectors, sp.csr_array(padded), intercepts, tree)

    def attributes(self) -> dict[str, Any]:
        return {"support_": self.support, "support_vectors_": self.vectors}

    def part(self, number: int) -> KernelExpansion:
        """The global expansion for 0, and otherwise that of the cell `number` - 1."""
        n_problems = self.cell_intercepts.shape[1]
        starts = self.coef.indptr[number * n_problems : (number + 1) * n_problems + 1]
        own = slice(starts[0], starts[-1])
        used, columns = np.unique(self.coef.indices[own], return_inverse=True)
        coef = sp.csr_array((self.coef.data[own], columns, starts - starts[0]), (n_problems, len(used)))
        return KernelExpansion(self.kernel, used, self.vectors[used], np.array([len(used)]), coef, True)

    def predictor(self, allowed_error: float, on_gpu: bool) -> Predictor:
        if self.vectors.ndim != 2 or self.vectors.shape[0] != self.coef.shape[1]:  # the user may have replaced them
            raise ValueError(f"The model has {self.coef.shape[1]} support vectors, but support_vectors_ does not.")
        frozen(self.vectors)  # the parts hold copies, so they would not see an edit in place
        return LocalPredictor(self, allowed_error)


class LocalPredictor(Predictor):
    """Prepares each part when a row first needs it. `most_kept` limits how many stay prepared."""

    thread_safe = False  # `sums` shares out the work itself, so that it visits each cell once

    def __init__(self, function: LocalExpansion, allowed_error: float, most_kept: int | None = None) -> None:
        self._function, self.n_problems = function, function.cell_intercepts.shape[1]
        each_error = allowed_error / min(2, function.tree.n_cells)
        self._part = lru_cache(most_kept)(lambda number: function.part(number).predictor(each_error, False))

    def most_rows(self, X: Data) -> int:
        return chunk_rows(self.n_problems + self._function.tree.basis.shape[1], 4 * CHUNK_VALUES)

    def sums(self, X: Data, pool: ThreadPool) -> Array:
        function, sums = self._function, self._part(0).map(X, np.array, pool)
        if function.tree.n_cells == 1:
            return sums.T
        cells = function.tree.cells_of(X)
        order = np.argsort(cells, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(cells[order])) + 1)
        width = mean_width(X)

        def correct(group: int) -> None:
            cell = int(cells[groups[group][0]])
            for some in chunks(len(groups[group]), width):
                rows = groups[group][some]
                sums[rows] += self._part(cell + 1).map(X[rows], np.asarray, pool) + function.cell_intercepts[cell]

        # Where a cell has few rows its time goes on Python, which threads cannot share.
        values_each = len(cells) / len(groups) * function.coef.shape[1] / function.tree.n_cells
        pool.run(correct, len(groups), values_each * (1 + width / 16) > 4 * SHORTEST_CHUNK_NS)
        return sums.T
