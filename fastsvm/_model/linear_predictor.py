"""Predicts with a linear kernel, through one weight vector for each binary problem."""

import numpy as np
import scipy.sparse as sp

from fastsvm._model.predictor import Predictor, Terms
from fastsvm._native.arrays import Array, Data, arange
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.kernel_spec import LINEAR, KernelSpec
from fastsvm._tiles.points import Layout
from fastsvm._tiles.small_tile import compare_rows
from fastsvm._tiles.weight_vector import project, row_ns, weight_vector

_LEAST_TILED = 6  # problems; with fewer, packing a row takes longer than its products


class LinearPredictor(Predictor):
    def __init__(self, kernel: KernelSpec, vectors: Data, terms: Terms, sums_to_zero: bool) -> None:
        self._vectors = vectors
        self._layout = Layout.choose(vectors)
        points = self._layout.split(vectors)
        self.dense_width = points.dense.shape[1]
        self._origin = np.zeros(self.dense_width)
        # If the coefficients sum to zero, centring leaves w the same and makes it more accurate.
        centre = points.centre(arange(vectors.shape[0])) if sums_to_zero else self._origin
        problems, columns, coef = terms
        self._w = weight_vector(points, columns, coef, centre, problems)
        constant = 0.0 if sums_to_zero else kernel.linear_constant
        self._constants = constant and constant * problems.totals(coef)[:, None]
        self.n_problems = len(self._w)
        self.row_ns = len(self._w) * row_ns(points)

    def sums(self, X: Data, pool: ThreadPool) -> Array:
        points = self._layout.split(X)
        rows = arange(X.shape[0])
        if self.n_problems >= _LEAST_TILED and not points.sparse_width:
            dense = np.ascontiguousarray(points.dense, np.float64)
            products = compare_rows(KernelSpec(LINEAR), dense, rows, self._origin, pool, Y=self._w)
            return products[:, : len(rows)] + self._constants
        return project(points, rows, self._w, self._origin, pool) + self._constants

    def weights(self) -> Data:
        """w with shape (problems, features). It is sparse if the support vectors are."""
        vectors = self._vectors
        if self._layout.columns is None:
            return self._w.view()
        columns = self._layout.original_columns(vectors.shape[1])
        problems, features = np.nonzero(self._w[:, : len(columns)])
        entries = self._w[problems, features], (problems, columns[features])
        weights = sp.coo_array(entries, (len(self._w), vectors.shape[1]))
        return type(vectors)(weights) if sp.issparse(vectors) else weights.toarray()
