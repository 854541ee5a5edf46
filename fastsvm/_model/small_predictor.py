"""Predicts with a model of few dense rows, for which preparing a `TilePredictor` would take longer than the fit."""

import numpy as np

from fastsvm._costs import prediction_ns, tile_value_ns
from fastsvm._model.predictor import Predictor, Terms
from fastsvm._native.arrays import Array, Data, arange, chunk_rows, to_dense
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.kernel_spec import KernelSpec
from fastsvm._tiles.small_tile import compare_rows, kernel_values, weighted_sums

_PIECE_VALUES = 1 << 18  # kernel values; with fewer the Python counts, and more would leave the processor's cache


class SmallPredictor(Predictor):
    """It works in float64, on the support vectors as they are."""

    def __init__(self, kernel: KernelSpec, vectors: Array, terms: Terms) -> None:
        self._kernel = kernel
        self._vectors = np.ascontiguousarray(vectors, np.float64)
        self._terms = terms
        self.n_problems = terms.problems.count
        count, self.dense_width = vectors.shape
        self.row_ns = prediction_ns(
            count, tile_value_ns(self.dense_width, 0, False, 8), len(terms.coef), self.n_problems
        )

    def most_rows(self, X: Data) -> int:
        return min(4 * super().most_rows(X), chunk_rows(len(self._vectors), _PIECE_VALUES))

    def sums(self, X: Data, pool: ThreadPool) -> Array:
        rows = np.ascontiguousarray(to_dense(X), np.float64)
        if rows.shape[1] != self.dense_width:  # the user may have replaced them, and compiled code checks no bounds
            raise ValueError(f"support_vectors_ has {self.dense_width} features, but X has {rows.shape[1]}.")
        compared = compare_rows(
            self._kernel, rows, arange(len(rows)), np.zeros(self.dense_width), pool, Y=self._vectors
        )
        return weighted_sums(kernel_values(self._kernel, compared, False), *self._terms)[:, : len(rows)]
