"""Predicts labels from coarse kernel values, and computes exact ones only for the rows whose label is in doubt."""

from collections.abc import Callable

import numpy as np

from fastsvm._backends.function_rows import take_rows
from fastsvm._costs import prediction_ns
from fastsvm._model.predictor import AreSure, Predictor
from fastsvm._native.arrays import Array, Data, Index, arange, chunks, mean_width, padded
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.bounds import KernelBounds
from fastsvm._tiles.coarse import CoarseEvaluator, product_errors
from fastsvm._tiles.evaluator import RowSet
from fastsvm._tiles.points import Layout, Points
from fastsvm._tiles.sweep import SumWeights

_FAR = 1e30  # stands for a deviation that is unknown, as when a row overflows float32


class CoarsePredictor(Predictor):
    """Its `sums` have one more row, which holds the `deviations` of the rows of X."""

    def __init__(
        self,
        layout: Layout,
        bounds: KernelBounds,
        points: Points,
        columns: Index,
        weights: SumWeights,
        n_problems: int,
        exact_error: float,
    ) -> None:
        """The support vectors are the `columns` of `points`. The exact sums may be wrong by `exact_error`."""
        self._layout = layout
        self._weights = weights
        self._exact_error = exact_error
        with ThreadPool(1) as pool:
            self._evaluator = CoarseEvaluator(bounds, points, pool)
        rounded = self._evaluator.points
        self._columns = self._evaluator.pack_columns(rounded, columns)
        self.n_problems = n_problems
        self.dense_width = points.dense.shape[1]
        self.row_ns = prediction_ns(len(columns), self._evaluator.value_ns, len(weights.weights), self.n_problems)
        problems, terms = weights.coordinates()
        variances = (weights.weights * rounded.deviations[columns[terms]]) ** 2
        self._variances = np.bincount(problems, variances, self.n_problems)
        # No support vector lies beyond its margin, so |w|^2 is at most the sum of the sizes of the coefficients.
        self._squared_norms = np.bincount(problems, np.abs(weights.weights), self.n_problems)

    def sums(self, X: Data, pool: ThreadPool) -> Array:
        rounded = self._evaluator.rounded(self._layout.split(X), pool)
        count = X.shape[0]
        totals = np.zeros((self.n_problems + 1, padded(count)))
        self._evaluator.add_sums(RowSet(rounded, arange(count)), self._columns, self._weights, totals[:-1], pool)
        totals[-1, :count] = np.where(np.isfinite(rounded.terms).all(axis=1), rounded.deviations, _FAR)
        return np.nan_to_num(totals[:, :count], nan=0.0, posinf=0.0, neginf=0.0)

    def labels_beside(
        self, exact: Predictor, X: Data, finish: Callable[[Array], Array], are_sure: AreSure, pool: ThreadPool
    ) -> Array:
        """The labels that `exact.map` would give."""
        pieces = []
        for some in chunks(X.shape[0], max(self.n_problems, mean_width(X) // 16)):
            piece = take_rows(X, some)
            found = self.map(piece, np.asarray, pool)
            sums = found[:, :-1]
            errors = product_errors(found[:, -1:], self._variances, self._squared_norms) + 2 * self._exact_error
            if len(doubtful := np.flatnonzero(~are_sure(sums, errors))):
                settled = exact.map(take_rows(piece, doubtful), np.asarray, pool)
                is_bounded = np.abs(settled - sums[doubtful]) <= errors[doubtful]
                sums[doubtful] = settled
                if not is_bounded.all():  # the bounds are statistical, so these rows test them
                    sums = exact.map(piece, np.asarray, pool)
            pieces.append(finish(sums))
        return np.concatenate(pieces)
