"""Predicts with a built-in kernel on the CPU's tiles, in the quickest arithmetic that is accurate enough."""

from dataclasses import replace
from typing import Literal

import numpy as np
import scipy.sparse as sp
from sklearn.metrics.pairwise import pairwise_kernels

from fastsvm._backends.function_rows import take_rows
from fastsvm._costs import prediction_ns
from fastsvm._model.predictor import Labelling, Predictor
from fastsvm._native import arrays
from fastsvm._native.arrays import BATCH, FLOAT32, FLOAT64, PADDING, Array, Data, Index, Vector, arange, padded, spaced
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.bounds import KernelBounds
from fastsvm._tiles.coarse import CoarseEvaluator, product_errors
from fastsvm._tiles.duplicates import first_copies, may_have_copies
from fastsvm._tiles.evaluator import Evaluator, RowSet, many_sums
from fastsvm._tiles.kernel_spec import KINDS, KernelSpec
from fastsvm._tiles.packing import Packed
from fastsvm._tiles.pair_sums import PairWeights, find_unbeaten, pair_sums
from fastsvm._tiles.points import Layout, Points
from fastsvm._tiles.quantisation import GRID_TOLERANCE

# To measure these again: asv run --bench time_predict
_PROBED_ROWS = 64
_MOST_WITHOUT_BLAS = 128  # features; its threads spin for longer than so small a product takes, and slow down ours
_LEAST_COARSE_ROWS, _LEAST_COARSE_VECTORS = 512, 1024  # with fewer, rounding them costs more than it saves
_AFFORDABLE_SUMS = 8  # this many more sums for each batch add little, even to the cheapest kernel

_FAR = 1e30  # stands for a deviation that is unknown, as when a row overflows float32
_Arithmetic = Literal["int16", "float32", "float64"]


class TilePredictor(Predictor):
    """Most rows get the `usual` arithmetic. Whether a row needs a more accurate one depends on that row alone."""

    def __init__(
        self, kernel: KernelSpec, vectors: Data, coef: sp.csr_array, allowed_error: float, by_pairs: PairWeights | None
    ) -> None:
        """With `by_pairs`, which holds the same coefficients, the sums are formed by `pair_sums`."""
        self.n_problems = coef.shape[0]
        self.allowed_error = allowed_error
        self.layout = Layout.choose(vectors, kernel.length_scale)
        self.points = self.layout.split(vectors)
        self.dense_width = self.points.dense.shape[1]
        # Repeated support vectors become one column, with the sum of their coefficients.
        firsts = arange(coef.shape[1])
        if may_have_copies(self.points):
            firsts = first_copies(self.points, firsts, np.zeros(len(firsts)))
        self.distinct, column_of = np.unique(firsts, return_inverse=True)
        if self._shuffling_is_cheap(coef):
            # The vectors come grouped by class. Mixing their signs keeps partial sums, and their rounding, small.
            order = arrays.scattered(len(self.distinct))
            self.distinct = self.distinct[order]
            column_of = np.argsort(order)[column_of]
        self._by_pairs = by_pairs and by_pairs._replace(columns=column_of)
        count = len(self.distinct)
        entries = coef.tocoo()
        coef = sp.csr_array((entries.data, (entries.row, column_of[entries.col])), (self.n_problems, count))
        entries = coef.tocoo()
        self.weights = many_sums(entries.row.astype(np.int64), entries.col.astype(np.int64), entries.data, count)
        self.bounds = KernelBounds.measure(kernel, self.points, self.distinct, kernel.by_distance, allowed_error > 0)
        self._packed: dict[_Arithmetic, tuple[Evaluator, Packed]] = {}
        self.usual = self._quickest_safe_arithmetic(coef)
        self._packed = {self.usual: self._columns(self.usual)}  # drop the copies that were made only to compare
        self._coarse: _CoarsePredictor | None = None  # made when it is first of use
        self.row_ns = prediction_ns(count, self._packed[self.usual][0].value_ns, coef.nnz, self.n_problems)

    def most_rows(self, X: Data) -> int:
        """However wide the rows are, a piece must fill the tiles, or most of their work would go on padding."""
        return max(super().most_rows(X), min(PADDING, arrays.chunk_rows(self.n_problems)))

    def sums(self, X: Data, pool: ThreadPool) -> Array:
        points = self.layout.split(X)
        rows = arange(X.shape[0])
        if self.usual == "int16" and (off_grid := self.bounds.cannot_quantise(points, rows)).any():
            sums = np.empty((self.n_problems, len(rows)))
            sums[:, ~off_grid] = self._evaluate(points, rows[~off_grid], "int16", pool)
            sums[:, off_grid] = self._evaluate(points, rows[off_grid], "float32", pool)
        else:
            sums = self._evaluate(points, rows, self.usual, pool)
        if self.usual != "float64" and len(unusual := self._needing_float64(points, rows)):
            sums[:, unusual] = self._evaluate(points, unusual, "float64", pool)
        return sums

    def labels(self, X: Data, labelling: Labelling, pool: ThreadPool) -> Array:
        if self._by_pairs is not None:
            winners = self._unbeaten(X, self._by_pairs, np.array(labelling.intercepts, np.float64), pool)
            labels = labelling.classes[winners]
            for some in arrays.chunks(len(contested := np.flatnonzero(winners < 0)), arrays.mean_width(X)):
                labels[contested[some]] = self.map(X[contested[some]], labelling.finish, pool)
            return labels
        is_large = X.shape[0] >= _LEAST_COARSE_ROWS and len(self.distinct) >= _LEAST_COARSE_VECTORS
        may_be_coarse = is_large and self.usual != "float64"
        if not (may_be_coarse and CoarseEvaluator.beats(self._columns(self.usual)[0], self.bounds, self.points)):
            return self.map(X, labelling.finish, pool)
        if self._coarse is None:
            self._coarse = _CoarsePredictor(self)
        return self._coarse.labels_beside(self, X, labelling, pool)

    def _unbeaten(self, X: Data, weights: PairWeights, intercepts: Vector, pool: ThreadPool) -> Index:
        """See `find_unbeaten`. A row that needs other arithmetic than the usual gets -1."""
        evaluator, columns = self._columns(self.usual)
        winners = np.empty(X.shape[0], np.int64)

        def task(start: int, stop: int) -> None:
            points, rows, own = self.layout.split(X[start:stop]), arange(stop - start), winners[start:stop]
            values = arrays.aligned_empty((columns.size, PADDING), evaluator.dtype)
            evaluator.fill(RowSet(points, rows), columns, values, arange(columns.size), pool)
            by_row = np.ascontiguousarray(values[weights.columns, : len(rows)].T)
            own[:] = np.searchsorted(weights.class_starts[1:-1], by_row.argmax(axis=1), "right")  # the nearest class
            find_unbeaten(by_row, weights, intercepts, own)
            if self.usual == "int16":
                own[self.bounds.cannot_quantise(points, rows)] = -1
            if self.usual != "float64":
                own[self._needing_float64(points, rows)] = -1

        pool.split(task, X.shape[0], columns.size * evaluator.value_ns, most=PADDING, least=PADDING)
        return winners

    def _shuffling_is_cheap(self, coef: sp.csr_array) -> bool:
        """Each batch of vectors costs a sum for every problem that uses it, and a shuffled batch is used by all."""
        sums_per_batch = np.count_nonzero(np.diff(coef.indices // BATCH)) * BATCH / max(1, coef.shape[1])
        features = self.dense_width + self.points.mean_nonzeros
        return bool(self.n_problems - sums_per_batch <= _AFFORDABLE_SUMS + features / 4)

    def _columns(self, arithmetic: _Arithmetic) -> tuple[Evaluator, Packed]:
        if arithmetic not in self._packed:
            bounds = replace(self.bounds, step=0.0) if arithmetic == "float32" and self.bounds.step else self.bounds
            evaluator = Evaluator(bounds, self.points.sparse_width, FLOAT64 if arithmetic == "float64" else FLOAT32)
            self._packed[arithmetic] = evaluator, evaluator.pack_columns(self.points, self.distinct)
        return self._packed[arithmetic]

    def _evaluate(self, points: Points, rows: Index, arithmetic: _Arithmetic, pool: ThreadPool) -> Array:
        evaluator, columns = self._columns(arithmetic)
        if self._by_pairs is not None:
            values = arrays.aligned_empty((columns.size, PADDING), evaluator.dtype)
            sums = np.empty((len(rows), self.n_problems))
            for some in arrays.chunks(len(rows), 1, PADDING):
                evaluator.fill(RowSet(points, rows[some]), columns, values, arange(columns.size), pool)
                pair_sums(values, self._by_pairs, sums[some])
            return sums.T
        totals = np.zeros((self.n_problems, padded(len(rows))))
        evaluator.add_sums(RowSet(points, rows), columns, self.weights, totals, pool)
        return totals[:, : len(rows)]

    def _probe(self, columns: Index, arithmetic: _Arithmetic) -> Array:
        """The sums at some of the support vectors themselves."""
        with ThreadPool(1) as pool:
            return self._evaluate(self.points, self.distinct[columns], arithmetic, pool)

    def _exact_probe(self, columns: Index, coef: sp.csr_array) -> Array:
        """`_probe` in float64. Where its rows are few enough to copy, matrix products do it with no compiling."""
        kernel = self.bounds.kernel
        in_sklearn = not kernel.terms and KINDS[kernel.kind].in_libsvm and kernel.degree
        if not in_sklearn or self.dense_width * len(columns) > arrays.CHUNK_VALUES:
            return self._probe(columns, "float64")

        def taken(some: Index | slice) -> Data:
            rows = self.distinct[some]
            dense = self.points.dense[rows] - self.bounds.centre
            return sp.hstack([dense, self.points.sparse_matrix()[rows]], "csr") if self.points.sparse_width else dense

        probed = taken(columns)
        by_column = coef.tocsc()
        if self.dense_width <= _MOST_WITHOUT_BLAS:
            probed = sp.csr_array(probed)
        options = {"metric": "poly" if kernel.may_be_linear else kernel.name, "filter_params": True} | kernel.parameters
        pieces = arrays.chunks(len(self.distinct), max(len(columns), self.dense_width))
        return np.asarray(sum(by_column[:, some] @ pairwise_kernels(taken(some), probed, **options) for some in pieces))

    def _quickest_safe_arithmetic(self, coef: sp.csr_array) -> _Arithmetic:
        if not self._float32_is_safe(coef):
            return "float64"
        if not self.bounds.step:
            return "float32"
        # Rounding a row to the grid changes a sum in proportion to its size, so the sums must be modest.
        largest = np.abs(self._probe(spaced(len(self.distinct), _PROBED_ROWS), "int16")).max()
        return "int16" if 16 * GRID_TOLERANCE * largest <= self.allowed_error else "float32"

    def _float32_is_safe(self, coef: sp.csr_array) -> bool:
        if not (self.bounds.fits_float32 and coef.nnz and np.abs(coef.data).max() < 1e15):
            return False
        allowed = self.allowed_error
        factors = self.bounds.error_factors(FLOAT32)[self.distinct]
        of_values = factors.max() * np.sqrt((coef.power(2) @ factors**2).max())
        summed = np.abs(coef.sum(axis=1)).max() + self._partial_sums_size()
        of_sums = arrays.FLOAT32_SUM_ERROR * self.bounds.sqrt_diagonal[self.distinct].max() ** 2 * summed
        if of_values + of_sums <= allowed or of_values > 100 * allowed or len(factors) < 2 * _PROBED_ROWS:
            return bool(of_values + of_sums <= allowed)
        # The bound is cautious. The errors are largest at the support vectors, so measure them there.
        heaviest = np.argsort(factors * np.sqrt(coef.power(2).sum(axis=0)))[-_PROBED_ROWS:]
        probed = np.unique(np.r_[heaviest, np.argsort(factors)[-_PROBED_ROWS:], spaced(len(factors), _PROBED_ROWS)])
        rough, exact = self._probe(probed, "float32"), self._exact_probe(probed, coef)
        return bool(np.abs(rough - exact).max() + arrays.FLOAT32_SUM_ERROR * np.abs(exact).max() <= allowed / 2)

    def _partial_sums_size(self) -> float:
        """The root sum of squares of the running totals of weights that float32 rounds, in the worst problem."""
        weights = self.weights
        lengths = np.diff(weights.run_starts)
        running = np.append(0.0, weights.weights.cumsum())
        totals = running[1:] - running[weights.run_starts[:-1]].repeat(lengths)
        return float(np.sqrt(np.bincount(weights.outputs.repeat(lengths), totals**2).max()))

    def _needing_float64(self, points: Points, rows: Index) -> Index:
        """The rows that break an assumption on which float32 was judged safe, from the support vectors."""
        bounds = self.bounds
        if not bounds.kernel.by_distance:  # no row may be longer than the longest support vector
            norms = points.dense_squares(bounds.centre, rows) + points.sparse_squares()
            return np.flatnonzero(~(norms <= bounds.largest_square))
        if not bounds.sparse_is_integer or not points.sparse_width:
            return rows[:0]
        fractional = np.flatnonzero(points.sparse.values != np.rint(points.sparse.values))
        return np.unique(np.searchsorted(points.sparse.starts, fractional, side="right") - 1)


class _CoarsePredictor(Predictor):
    """Predicts labels from coarse kernel values, and computes exact ones only for the rows whose label is in doubt.

    Its `sums` have one more row, which holds the `deviations` of the rows of X.
    """

    def __init__(self, exact: TilePredictor) -> None:
        self.n_problems, self.dense_width = exact.n_problems, exact.dense_width
        self._layout, self._weights = exact.layout, exact.weights
        with ThreadPool(1) as pool:
            self._evaluator = CoarseEvaluator(exact.bounds, exact.points, pool)
        rounded, columns, coef = self._evaluator.points, exact.distinct, exact.weights.weights
        self._columns = self._evaluator.pack_columns(rounded, columns)
        self.row_ns = prediction_ns(len(columns), self._evaluator.value_ns, len(coef), self.n_problems)
        problems, terms = exact.weights.coordinates()
        self._variances = np.bincount(problems, (coef * rounded.deviations[columns[terms]]) ** 2, self.n_problems)
        # No support vector lies beyond its margin, so |w|^2 is at most the sum of the sizes of the coefficients.
        self._squared_norms = np.bincount(problems, np.abs(coef), self.n_problems)

    def sums(self, X: Data, pool: ThreadPool) -> Array:
        rounded = self._evaluator.rounded(self._layout.split(X), pool)
        count = X.shape[0]
        totals = np.zeros((self.n_problems + 1, padded(count)))
        self._evaluator.add_sums(RowSet(rounded, arange(count)), self._columns, self._weights, totals[:-1], pool)
        totals[-1, :count] = np.where(np.isfinite(rounded.terms).all(axis=1), rounded.deviations, _FAR)
        return np.nan_to_num(totals[:, :count], nan=0.0, posinf=0.0, neginf=0.0)

    def labels_beside(self, exact: TilePredictor, X: Data, labelling: Labelling, pool: ThreadPool) -> Array:
        """The labels that `exact.map` would give."""
        pieces = []
        for some in arrays.chunks(X.shape[0], max(self.n_problems, arrays.mean_width(X) // 16)):
            piece = take_rows(X, some)
            found = self.map(piece, np.asarray, pool)
            sums = found[:, :-1]
            errors = product_errors(found[:, -1:], self._variances, self._squared_norms) + 2 * exact.allowed_error
            if len(doubtful := np.flatnonzero(~labelling.are_sure(sums, errors))):
                settled = exact.map(take_rows(piece, doubtful), np.asarray, pool)
                is_bounded = np.abs(settled - sums[doubtful]) <= errors[doubtful]
                sums[doubtful] = settled
                if not is_bounded.all():  # the bounds are statistical, so these rows test them
                    sums = exact.map(piece, np.asarray, pool)
            pieces.append(labelling.finish(sums))
        return np.concatenate(pieces)
