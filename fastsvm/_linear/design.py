"""The seam between the linear solvers and the rows of X, and its implementation for rows in this process."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from fastsvm._costs import LONGEST_CHUNK_NS, SHORTEST_CHUNK_NS, RowCosts
from fastsvm._linear import matrix, smoothing
from fastsvm._linear.matrix import LANES, Matrix
from fastsvm._linear.objective import Loss
from fastsvm._linear.smoothing import N_MEASURES, Smoothing
from fastsvm._native.arrays import Array, Data, Dtype, Index, Vector, aligned_empty, arange, is_native, read_only
from fastsvm._native.threads import ThreadPool

_MOST_PARTS = 32  # partial sums, which are added in a fixed order so that the number of threads changes no bit
_CACHED_WEIGHTS = 1 << 15  # if all the problems have more than this together, a sparse row is slow to score for each


def exact_float(dtype: Dtype) -> Dtype:
    """The smaller of the two float types that holds these values."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def readable(X: Data) -> Data:
    """X itself if `HostDesign` can read it in place, or else a copy."""
    return X if sp.issparse(X) or is_native(X) else np.array(X, exact_float(X.dtype), order="C")


class Design(ABC):
    """Z = [X[rows], 1]. The last column is the intercept's, and `width` does not count it."""

    def __init__(self, rows: Index, width: int, costs: RowCosts, pool: ThreadPool) -> None:
        self.rows = rows
        self.width = width
        self.costs = costs
        self.pool = pool

    def subset(self, rows: Index) -> Self:
        """Some rows of Z. No data is copied."""
        subset = copy.copy(self)
        subset.rows = self.rows[rows]
        for derived in ("squared_norms", "_by_columns"):
            vars(subset).pop(derived, None)
        return subset

    @abstractmethod
    def scores(self, W: Array) -> Array:
        """W @ Z.T, in one pass over the data."""

    @abstractmethod
    def sums(self, factors: Array, of_squares: bool = False) -> Array:
        """factors @ Z, or factors @ Z ** 2."""

    @abstractmethod
    def outer_products(self, factors: Vector, columns: Index) -> Array:
        """Z' diag(factors) Z for some `columns` of X and the intercept's, as a padded upper triangle."""

    @cached_property
    @abstractmethod
    def squared_norms(self) -> Vector:
        """Of the rows of X."""

    def evaluate(self, loss: Loss, state: Smoothing, slots: Index, W: Array, scores: Array) -> Array:
        """Return the totals of `smoothing.score_and_measure` over all the rows."""
        factors = self.scores(W)
        measures = np.zeros((len(W), N_MEASURES))
        scores[slots] = factors
        for slot, own, totals in zip(slots.tolist(), factors, measures, strict=True):
            smoothing.measure(loss, state, slot // 2, scores[slot], own, totals)
        return np.hstack([self.sums(factors), measures])


class HostDesign(Design):
    """Reads a CSR matrix, or a dense one for which `is_native` holds, in place."""

    def __init__(self, X: Data, pool: ThreadPool) -> None:
        self.X = X
        self.matrix = Matrix.of(X)
        self.is_sparse = sp.issparse(X)
        super().__init__(arange(X.shape[0]), self.matrix.width, RowCosts.of(X), pool)

    def scores(self, W: Array) -> Array:
        if not self.is_sparse or len(W) < 3:
            return self.scores_of(W, W[:, -1].copy())
        out = np.empty((len(W), len(self.rows)))

        def score_group(group: int) -> None:
            own = slice(group * LANES, (group + 1) * LANES)
            weights = aligned_empty((self.width + 1, LANES), float)
            matrix.interleave(W[own], weights)
            self._split(lambda a, b: matrix.fill_interleaved_scores(self.matrix, self.rows, weights, a, b, out[own]), 2)

        self.pool.run(score_group, math.ceil(len(W) / LANES), self._is_worth_threads(len(W)))
        return out

    def scores_of(self, W: Array, intercepts: Vector) -> Array:
        """W @ X[rows].T + intercepts. Any columns of W past the last feature are ignored."""
        W = read_only(W)
        out = np.empty((len(W), len(self.rows)))
        self._split(lambda a, b: matrix.fill_scores(self.matrix, self.rows, W, intercepts, a, b, out), len(W))
        return out

    def sums(self, factors: Array, of_squares: bool = False) -> Array:
        out = np.empty((len(factors), self.width + 1))
        add = matrix.add_weighted_squares if of_squares else matrix.add_weighted_rows

        def sum_one(k: int) -> None:
            def task(start: int, stop: int, total: Vector) -> None:
                add(self.matrix, self.rows[start:stop], factors[k, start:stop], total)

            out[k] = self._summed(task, (self.width + 1,), self.costs.row_ns)

        self.pool.run(sum_one, len(factors), self._is_worth_threads(len(factors)))
        return out

    def outer_products(self, factors: Vector, columns: Index) -> Array:
        add: Callable[..., None] = matrix.add_dense_outer_products
        chosen = columns
        if self.is_sparse:
            add = matrix.add_sparse_outer_products
            chosen = np.full(self.width + 1, -1, np.int64)
            chosen[np.append(columns, self.width)] = arange(len(columns) + 1)

        def task(start: int, stop: int, total: Array) -> None:
            add(self.matrix, self.rows[start:stop], factors[start:stop], chosen, total)

        return self._summed(task, (matrix.padded_size(len(columns) + 1),) * 2, self.costs.outer_ns(len(columns)))

    def evaluate(self, loss: Loss, state: Smoothing, slots: Index, W: Array, scores: Array) -> Array:
        if self.is_sparse and len(W) > 2 and W.size > _CACHED_WEIGHTS:
            return super().evaluate(loss, state, slots, W, scores)

        def task(start: int, stop: int, totals: Array) -> None:
            smoothing.score_and_measure(self.matrix, self.rows, loss, state, slots, W, start, stop, scores, totals)

        return self._summed(task, (len(W), self.width + 1 + N_MEASURES), len(W) * self.costs.evaluation_ns)

    def transposed(self) -> Data:
        """A copy of X[rows].T, in a form that this class takes."""
        return self.X[self.rows].T.tocsr() if self.is_sparse else np.ascontiguousarray(self.X[self.rows].T)

    def columns(self, columns: Index) -> Matrix:
        """A sparse copy of X[rows][:, columns].T."""
        if not self.is_sparse:
            return Matrix.of(sp.csr_array(self.X[np.ix_(self.rows, columns)].T))
        return Matrix.of(self._by_columns[columns])

    @cached_property
    def _by_columns(self) -> Data:
        return self.X.T.tocsr() if len(self.rows) == self.X.shape[0] else self.transposed()

    @cached_property
    def squared_norms(self) -> Vector:
        out = np.empty(len(self.rows))
        self._split(lambda a, b: matrix.fill_squared_norms(self.matrix, self.rows[a:b], out[a:b]), 1)
        return out

    def _is_worth_threads(self, n_passes: int) -> bool:
        return n_passes * len(self.rows) * self.costs.row_ns > 2 * SHORTEST_CHUNK_NS

    def _split(self, task: Callable[[int, int], None], n_passes: int) -> None:
        self.pool.split(task, len(self.rows), n_passes * self.costs.row_ns)

    def _summed(self, task: Callable[[int, int, Array], None], shape: tuple[int, ...], row_ns: float) -> Array:
        """The total that task(start, stop, total) adds up over all the rows. Only the data decides how they are cut."""
        count = len(self.rows)
        worth = count * row_ns / (2 * SHORTEST_CHUNK_NS + 8 * math.prod(shape))
        n_parts = min(_MOST_PARTS, 1 << max(0, int(worth).bit_length() - 1))
        totals = np.zeros((n_parts, *shape))
        step = max(64, int(LONGEST_CHUNK_NS / row_ns))

        def sum_part(part: int) -> None:
            start, stop = part * count // n_parts, (part + 1) * count // n_parts
            for first in range(start, stop, step):
                self.pool.raise_if_failed()
                task(first, min(first + step, stop), totals[part])

        self.pool.run(sum_part, n_parts)
        return totals[0] if n_parts == 1 else totals.sum(axis=0)
