"""The Dask back ends. The workers compute each product for their own rows, and the client computes the blocks."""

from functools import cached_property

import numpy as np

from fastsvm._backends.builtin import BuiltInBackend, LinearBackend
from fastsvm._backends.cpu.backend import CPUBackend, CPULinearBackend
from fastsvm._backends.dask import tasks
from fastsvm._backends.dask.dataset import DaskDataset
from fastsvm._backends.dataset import Prepared
from fastsvm._costs import DASK_CALL_NS, DaskLinearCosts, GramCosts, RowCosts
from fastsvm._gram.budget import MemoryBudget
from fastsvm._gram.lru import LRUIndex
from fastsvm._gram.seam import Filling, Gram
from fastsvm._linear.design import Design
from fastsvm._linear.matrix import padded_size
from fastsvm._native.arrays import BATCH, FLOAT32, FLOAT64, Array, Dtype, Index, Vector, arange
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.evaluator import Evaluator
from fastsvm._tiles.points import Points
from fastsvm._tiles.weight_vector import weight_vector

_WORKING_SET = 2048
_LOCAL_ROWS = 4096  # an active set of up to this many rows is always fetched, and solved on the client
_LOCAL_SHARE = 0.2  # a larger one may be fetched too, but never more than this share of all the rows
_REQUEST_BYTES = 1 << 22


class DaskBackend(BuiltInBackend):
    _local_backend: type[BuiltInBackend] = CPUBackend
    _costs_class = GramCosts

    def __init__(self, prepared: Prepared, pool: ThreadPool, budget: MemoryBudget) -> None:
        super().__init__(prepared, pool, budget)
        self._dataset: DaskDataset = prepared.data
        count, width = self._dataset.shape
        self._evaluators = {dtype: Evaluator(self.bounds, 0, dtype) for dtype in (FLOAT32, FLOAT64)}
        self._step = max(1, _REQUEST_BYTES // (8 * width) // BATCH) * BATCH
        # The rows of a working set are soon wanted again as the columns of a product, so fetched rows are cached.
        self._fetched = budget.allocate_rows(self, (count, width), FLOAT64, least=0, share=0.25)
        self._lru = LRUIndex(count, len(self._fetched))

    def block(self, rows: Index, dtype: Dtype) -> Array:
        return self._evaluators[dtype].block(self._fetch(rows), arange(len(rows)), self.pool)

    def product(self, rows: Index, columns: Index, weights: Vector, dtype: Dtype) -> Vector:
        totals = np.zeros(len(rows))
        for start in range(0, len(columns) if len(rows) else 0, self._step):
            some = slice(start, start + self._step)
            request = self._evaluators[dtype], self._fetch(columns[some]).dense, weights[some]
            totals += self._dataset.map_rows(tasks.kernel_sums, rows, *request, pool=self.pool)
        return totals

    def gram(self, indices: Index, dtype: Dtype, filling: Filling | None) -> Gram:
        return _DaskGram(self, indices, dtype)

    def costs(self, dtype: Dtype) -> GramCosts:
        return self._costs_class(self._evaluators[dtype].value_ns, call_ns=DASK_CALL_NS, working_set=_WORKING_SET)

    def subset_gram(self, indices: Index, dtype: Dtype) -> Gram:
        """Bring a subset to the client if a round on it takes less time there than three requests would."""
        quicker_here = 3 * DASK_CALL_NS / (_WORKING_SET / 2 * self._evaluators[dtype].value_ns)
        if len(indices) > max(_LOCAL_ROWS, int(min(quicker_here, self._dataset.shape[0] * _LOCAL_SHARE))):
            return self.usual_gram(indices, dtype)
        local = self._local_backend(Prepared(self._fetch(indices), self.bounds.take(indices)), self.pool, self.budget)
        return local.usual_gram(arange(len(indices)), dtype)

    def _fetch(self, rows: Index) -> Points:
        def store(missing: Index, slots: Index) -> None:
            self._fetched[slots] = self._dataset.map_rows(tasks.copy_rows, missing, pool=self.pool)

        with self._lru.admitting(rows, store) as slots:
            if slots is not None:
                return Points(self._fetched[slots])
        values = np.empty((len(rows), self._dataset.shape[1]))  # the cache is too small, but may hold some of them
        with self._lru.reading(rows) as slots:
            hit = slots >= 0
            values[hit] = self._fetched[slots[hit]]
        if not hit.all():
            values[~hit] = self._dataset.map_rows(tasks.copy_rows, rows[~hit], pool=self.pool)
        return Points(values)


class DaskLinearBackend(LinearBackend, DaskBackend):
    """For the linear kernel. The client forms w, and the workers project their rows onto it."""

    _local_backend = CPULinearBackend
    _costs_class = DaskLinearCosts

    def _weight_vector(self, columns: Index, weights: Vector) -> Vector:
        return weight_vector(self._fetch(columns), arange(len(columns)), weights, self.bounds.centre)

    def _project(self, rows: Index, w: Vector) -> Vector:
        return self._dataset.map_rows(tasks.projections, rows, w, self.bounds.centre, pool=self.pool)


class _DaskGram(Gram):
    _backend: DaskBackend

    def _large_subset(self, rows: Index) -> Gram:
        return self._backend.subset_gram(self.indices[rows], self.dtype)


class DaskDesign(Design):
    """The rows of a linear problem, left on the workers. Only weights, scores and sums travel."""

    def __init__(self, dataset: DaskDataset, pool: ThreadPool) -> None:
        count, width = dataset.shape
        super().__init__(arange(count), width, RowCosts(width, is_sparse=False, request_ns=2 * DASK_CALL_NS), pool)
        self._dataset = dataset

    def scores(self, W: Array) -> Array:
        if not len(self.rows):
            return np.zeros((len(W), 0))
        return np.ascontiguousarray(self._dataset.map_rows(tasks.linear_scores, self.rows, W, pool=self.pool).T)

    def sums(self, factors: Array, of_squares: bool = False) -> Array:
        pieces = self._dataset.on_chunks(tasks.linear_sums, self.rows, of_squares, values=factors.T, pool=self.pool)
        return sum(pieces, np.zeros((len(factors), self.width + 1)))

    def outer_products(self, factors: Vector, columns: Index) -> Array:
        pieces = self._dataset.on_chunks(tasks.outer_products, self.rows, columns, values=factors, pool=self.pool)
        return sum(pieces, np.zeros((padded_size(len(columns) + 1),) * 2))

    @cached_property
    def squared_norms(self) -> Vector:
        return self._dataset.map_rows(tasks.dense_squares, self.rows, np.zeros(self.width), pool=self.pool)
