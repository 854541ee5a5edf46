"""Exact interventional Shapley values of a score function. They are linear in it, so each term is taken by itself."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import scipy.sparse as sp

from fastsvm._backends.choice import AnyKernel
from fastsvm._costs import LONGEST_CHUNK_NS, SHAPLEY_NS, SHORTEST_CHUNK_NS
from fastsvm._native.arrays import Array, Data, Index, Vector, arange, chunks, mean_width, take_columns, to_dense
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.kernel_spec import ABSOLUTE_DIFFERENCES, CHI_SQUARES, PRODUCTS, SQUARED_DIFFERENCES, KernelSpec
from fastsvm._tiles.shapley import LANES, add_shapley_values, rules_for

_DISTANCES = SQUARED_DIFFERENCES, ABSOLUTE_DIFFERENCES, CHI_SQUARES
_BLOCK_VALUES = 2048  # rows times features on each side of a block, whose factors should stay in the L2 cache
_FEWEST_ROWS, _MOST_ROWS = 4, 32
_MOST_SHARES = 32  # into which the support vectors are divided for the threads
_SHARE_VALUES = 1 << 17  # in the totals of each


def split_kernel(kernel: AnyKernel) -> tuple[float, list[tuple[float, Vector]]]:
    """The weight of x.y in the kernel; and the weight and the gammas, for `_DISTANCES`, of each other term."""
    linear = 0.0
    products = []
    for weight, factors in kernel.as_terms if isinstance(kernel, KernelSpec) else [(1.0, ())]:
        if len(factors) == 1 and factors[0].may_be_linear:
            linear += weight * factors[0].gamma
        elif factors and not any(factor.compares(PRODUCTS) for factor in factors):
            gammas = [sum(factor.gamma for factor in factors if factor.compares(each)) for each in _DISTANCES]
            products.append((weight, np.array(gammas, np.float64)))
        else:
            name = " times ".join(factor.name for factor in factors) or kernel.name
            raise ValueError(
                f"explain cannot give exact values for the {name} kernel. It takes the linear kernel, products of the "
                "rbf, laplacian and chi2 kernels, and sums of those. For others, use shap's approximate explainers."
            )
    return linear, products


@dataclass
class ShapleyValues:
    """Sums the `values`, which have the shape (rows, players, outputs). `players` has each one's first column."""

    X: Data
    background: Data
    players: Index
    values: Array
    pool: ThreadPool
    advance: Callable[[int], None]  # is told how many more pairs of rows are done

    def add_linear(self, weights: Array) -> None:
        """For the scores X @ weights.T."""
        centre = np.asarray(self.background.mean(axis=0, dtype=np.float64)).ravel()
        for some in chunks(self.X.shape[0], weights.size):
            terms = (to_dense(self.X[some]) - centre)[:, :, None] * weights.T
            self.values[some] += np.add.reduceat(terms, self.players, axis=1)

    def add_product(self, vectors: Data, coef: sp.csr_array, gammas: Vector, allowed_error: float) -> None:
        """For the scores K(X, vectors) @ coef.T, where K has these `gammas`."""
        X, background = self.X, self.background
        if is_sparse := any(map(sp.issparse, (X, background, vectors))):
            X, background, vectors = map(sp.csr_array, (X, background, vectors))
        width = min(X.shape[1], _FEWEST_ROWS * (1 + mean_width(X) + mean_width(background)))
        n_others = int(np.clip(_BLOCK_VALUES // width, _FEWEST_ROWS, _MOST_ROWS))
        n_rows = int(np.clip(_SHARE_VALUES // (width * coef.shape[0]), 1, n_others))
        term = _Term(vectors, sp.csc_array(coef), gammas, allowed_error / (abs(coef).sum(axis=1).max() or 1.0))
        owners = np.searchsorted(self.players, arange(X.shape[1]), "right") - 1
        for ours, theirs in product(chunks(X.shape[0], 1, n_rows), chunks(background.shape[0], 1, n_others)):
            both = X[ours], background[theirs]
            # A column that is zero in all of these rows gets no value.
            columns = np.union1d(*(part.indices for part in both)) if is_sparse else arange(X.shape[1])
            if len(columns):
                rows = np.ascontiguousarray(np.vstack([take_columns(part, columns) for part in both]), np.float64)
                players, firsts = np.unique(owners[columns], return_index=True)
                totals = term.totals(rows, both[0].shape[0], columns, np.append(firsts, len(columns)), self.pool)
                self.values[ours, players] += totals / background.shape[0]
            self.advance(both[0].shape[0] * both[1].shape[0])


@dataclass
class _Term:
    """One product kernel. How its support vectors are shared out never depends on the threads."""

    vectors: Data
    coef: sp.csc_array
    gammas: Vector
    allowed_error: float

    def totals(self, rows: Array, n_rows: int, columns: Index, players: Index, pool: ThreadPool) -> Array:
        """The values of the first `n_rows` of `rows` against the others, which have only these columns of X."""
        n_outputs, count = self.coef.shape
        rules = rules_for(len(players) - 1, self.allowed_error)
        vector_ns = n_rows * (len(rows) - n_rows + n_outputs / 8) * len(columns) * SHAPLEY_NS
        share = LANES * math.ceil(max(count / _MOST_SHARES, 16 * SHORTEST_CHUNK_NS / vector_ns) / LANES)
        step = LANES * math.ceil(min(share, LONGEST_CHUNK_NS / vector_ns) / LANES)
        totals = np.zeros((-(-count // share), n_rows, len(players) - 1, n_outputs))

        def task(number: int) -> None:
            end = min(count, (number + 1) * share)
            for first in range(number * share, end, step):
                pool.raise_if_failed()
                vectors, coef = self._packed(slice(first, min(first + step, end)), columns)
                add_shapley_values(totals[number], rows, players, vectors, coef, self.gammas, rules)

        pool.run(task, len(totals))
        return totals.sum(axis=0)

    def _packed(self, some: slice, columns: Index) -> tuple[Array, Array]:
        """Some support vectors and their coefficients, which take in the factors of all the other columns."""
        vectors = self.vectors[some]
        count = vectors.shape[0]
        packed, coef = (np.zeros((size, -(-count // LANES) * LANES)) for size in (len(columns), self.coef.shape[0]))
        packed[:, :count] = take_columns(vectors, columns).T
        coef[:, :count] = self.coef[:, some].toarray()
        if sp.issparse(vectors):
            entries = vectors.tocoo()
            sizes = np.where(np.isin(entries.col, columns), 0.0, np.abs(entries.data, dtype=np.float64))
            exponents = sizes * (self.gammas[0] * sizes + self.gammas[1] + self.gammas[2])
            coef[:, :count] *= np.exp(-np.bincount(entries.row, exponents, count))
        return packed, coef
