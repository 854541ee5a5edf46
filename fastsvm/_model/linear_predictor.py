"""Predicts with a linear kernel, through one weight vector for each binary problem."""

from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from fastsvm._model.predictor import Predictor
from fastsvm._native.arrays import Array, Data, arange
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.kernel_spec import KernelSpec
from fastsvm._tiles.points import Layout
from fastsvm._tiles.weight_vector import project, row_ns, weight_vector


class LinearPredictor(Predictor):
    def __init__(self, kernel: KernelSpec, vectors: Data, coef: sp.csr_array, sums_to_zero: bool) -> None:
        self._vectors = vectors
        self._layout = Layout.choose(vectors)
        points = self._layout.split(vectors)
        self.dense_width = points.dense.shape[1]
        self._origin = np.zeros(self.dense_width)
        # If the coefficients sum to zero, centring leaves w the same and makes it more accurate.
        centre = points.centre(arange(coef.shape[1])) if sums_to_zero else self._origin
        problems = ((coef.indices[a:b].astype(np.int64), coef.data[a:b]) for a, b in pairwise(coef.indptr))
        self._w = np.array([weight_vector(points, columns, weights, centre) for columns, weights in problems])
        self._constants = 0.0 if sums_to_zero else kernel.linear_constant * coef.sum(axis=1)[:, None]
        self.n_problems = len(self._w)
        self.row_ns = len(self._w) * row_ns(points)

    def sums(self, X: Data, pool: ThreadPool) -> Array:
        points = self._layout.split(X)
        rows = arange(X.shape[0])
        return np.array([project(points, rows, w, self._origin, pool) for w in self._w]) + self._constants

    def weights(self) -> Data:
        """w with shape (problems, features). It is sparse if the support vectors are."""
        vectors = self._vectors
        columns = self._layout.original_columns(vectors.shape[1])
        problems, features = np.nonzero(self._w[:, : len(columns)])
        entries = self._w[problems, features], (problems, columns[features])
        weights = sp.coo_array(entries, (len(self._w), vectors.shape[1]))
        return type(vectors)(weights) if sp.issparse(vectors) else weights.toarray()
