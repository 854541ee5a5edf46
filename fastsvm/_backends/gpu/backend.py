"""The GPU back ends. The data, the row cache and the products stay on the GPU; only blocks and sums come back."""

import itertools
import threading
from functools import cached_property

import numpy as np

from fastsvm._backends.builtin import BuiltInBackend
from fastsvm._backends.dataset import Prepared
from fastsvm._backends.gpu.tiles import GPUEvaluator, copies_bytes
from fastsvm._costs import GramCosts, LinearCosts, gpu_costs
from fastsvm._gram.budget import MemoryBudget
from fastsvm._gram.lru import LRUIndex
from fastsvm._gram.seam import Filling, Gram
from fastsvm._native.arrays import FLOAT32, FLOAT64, Array, Data, Dtype, Index, Vector, chunks, padded
from fastsvm._native.threads import ThreadPool

_CACHED_FEATURES = 128  # with fewer, a product is bound by memory, and recomputing a row is as quick as reading it
_FILL_ROWS = 256  # every fill has this shape, so that a value does not depend on which other rows were missing
_FILL_TILES = 4  # the arrays of that shape that a fill holds at once


class GPUBackend(BuiltInBackend):
    _costs_class = GramCosts

    def __init__(self, prepared: Prepared, pool: ThreadPool, budget: MemoryBudget) -> None:
        super().__init__(prepared, pool, budget)
        self.gpu = prepared.data.gpu
        self._X = prepared.data.on_gpu
        self.fits_float32 = self.fits_float32 and self.gpu.true_float32 and self._costs_class.forms_rows
        self.evaluators = {dtype: GPUEvaluator(self.gpu, self.bounds, dtype) for dtype in (FLOAT32, FLOAT64)}
        half_free = max(0, self.gpu.free_bytes() - copies_bytes(self._X.shape)) // 2  # the copies are yet to be made
        self.gpu_budget = MemoryBudget(min(half_free, budget.size) if budget.set_by_user else half_free)
        self._packed: dict[Dtype, Data] = {}
        self._lock = threading.Lock()

    def packed(self, rows: Index, dtype: Dtype) -> Data:
        """Some training rows as the evaluator takes them. All of X is packed on first use."""
        with self._lock:
            if dtype not in self._packed:
                self._packed[dtype] = self.evaluators[dtype].pack(self._X)
        return self.gpu.xp.take(self._packed[dtype], self.gpu.put(rows), axis=0)

    def block(self, rows: Index, dtype: Dtype) -> Array:
        points = self.packed(np.resize(rows, padded(len(rows))), dtype)  # the padding repeats the first rows
        evaluator = self.evaluators[dtype]
        pieces = chunks(len(rows), points.shape[0], evaluator.tile_values)
        tiles = [self.gpu.get(evaluator.tile(points[some, :], points)) for some in pieces]
        return tiles[0] if len(tiles) == 1 else np.concatenate(tiles)

    def product(self, rows: Index, columns: Index, weights: Vector, dtype: Dtype) -> Vector:
        return self.packed_product(self.packed(rows, dtype), columns, weights, dtype) if len(rows) else np.zeros(0)

    def packed_product(self, rows: Data, columns: Index, weights: Vector, dtype: Dtype) -> Vector:
        self.pool.raise_if_failed()
        if not len(columns):
            return np.zeros(rows.shape[0])
        return self.gpu.get(self._sums(self.gpu.put(weights[None]), self.packed(columns, dtype), rows, dtype))[0]

    def products(self, rows: Index, columns: Index, weights: Array, dtype: Dtype) -> Array:
        if not (len(rows) and len(columns)):
            return np.zeros((len(weights), len(rows)))
        packed = self.packed(columns, dtype), self.packed(rows, dtype)
        return self.gpu.get(self._sums(self.gpu.put(weights), *packed, dtype))

    def _sums(self, weights: Data, columns: Data, rows: Data, dtype: Dtype) -> Data:
        return self.evaluators[dtype].sums(weights, columns, rows)

    def usual_filling(self, dtype: Dtype) -> Filling | None:
        return Filling.ON_FIRST_USE if self._costs_class.forms_rows and self.cache_room(dtype) else None

    def gram(self, indices: Index, dtype: Dtype, filling: Filling | None) -> Gram:
        return _GPUGram(self, indices, dtype, cached=filling is not None)

    def cache_room(self, dtype: Dtype) -> float:
        return self.gpu_budget.size / dtype.itemsize if self._X.shape[1] >= _CACHED_FEATURES else 0

    def costs(self, dtype: Dtype) -> GramCosts:
        return gpu_costs(self._costs_class, self._X.shape[1], dtype.itemsize)

    def error_factors(self, dtype: Dtype) -> Vector:
        return self.evaluators[dtype].error_factors()


class GPULinearBackend(GPUBackend):
    """For the linear kernel. It works in float64, and forms its products through w."""

    _costs_class = LinearCosts

    def _sums(self, weights: Data, columns: Data, rows: Data, dtype: Dtype) -> Data:
        return (weights @ columns) @ rows.T

    def centring_offset(self, rows: Index, weights: Vector) -> float:
        if not len(rows):
            return 0.0
        return float(self.gpu.get(self.gpu.put(weights) @ self.packed(rows, FLOAT64)) @ self.bounds.centre)


class _GPUGram(Gram):
    """Keeps its rows packed and, if `cached`, an LRU cache of kernel rows in the GPU's memory."""

    _backend: GPUBackend

    def __init__(self, backend: GPUBackend, indices: Index, dtype: Dtype, cached: bool) -> None:
        super().__init__(backend, indices, dtype)
        self._gpu = backend.gpu
        self._evaluator = backend.evaluators[dtype]
        count = len(indices)
        self._step = min(2048, count, self._evaluator.tile_values // count)
        row_bytes = count * dtype.itemsize
        fill_bytes = _FILL_TILES * _FILL_ROWS * row_bytes
        wanted = count * row_bytes + fill_bytes if cached and self._step else 0
        granted = backend.gpu_budget.reserve(self, wanted, self._step * row_bytes + fill_bytes, share=0.8)
        capacity = max(0, granted - fill_bytes) // row_bytes
        self._lru = LRUIndex(count, capacity)
        self._lock = threading.Lock()
        self._values = self._gpu.xp.empty((capacity, count), dtype=self._evaluator.dtype, device=self._gpu.device)

    @cached_property
    def _packed(self) -> Data:
        return self._backend.packed(self.indices, self.dtype)

    def product(self, columns: Index, weights: Vector, rows: Index | None = None) -> Vector:
        if not self._lru.capacity or not len(columns):
            if rows is not None:
                return super().product(columns, weights, rows)
            return self._backend.packed_product(self._packed, self.indices[columns], weights, self.dtype)
        gpu = self._gpu
        xp = self._gpu.xp
        cast = xp.astype(gpu.put(weights), self._evaluator.dtype)
        totals = 0.0
        for some in chunks(len(columns), 1, self._step):
            self._backend.pool.raise_if_failed()
            # The GPU runs requests in order, so it is enough to lock while they are queued.
            with self._lock, self._lru.admitting(columns[some], self._store) as slots:
                totals = totals + xp.astype(cast[some] @ xp.take(self._values, gpu.put(slots), axis=0), xp.float64)
        return gpu.get(totals) if rows is None else gpu.get(totals)[rows]

    def _large_subset(self, rows: Index) -> Gram:
        if 2 * self._lru.capacity >= len(self.indices):
            return _View(self, rows)
        return super()._large_subset(rows)

    def _store(self, columns: Index, slots: Index) -> None:
        for some in chunks(len(columns), 1, _FILL_ROWS):
            packed = self._gpu.xp.take(self._packed, self._gpu.put(np.resize(columns[some], _FILL_ROWS)), axis=0)
            values = self._evaluator.tile(packed, self._packed)
            own = slots[some]
            # The array API can assign only to slices, so this goes by runs of adjacent slots.
            for first, last in itertools.pairwise([0, *(np.flatnonzero(np.diff(own) != 1) + 1).tolist(), len(own)]):
                self._values[int(own[first]) : int(own[first]) + last - first, :] = values[first:last, :]


class _View(Gram):
    """A subset of a well-cached matrix, for which reading full cached rows is quicker than computing parts."""

    def __init__(self, parent: Gram, positions: Index) -> None:
        super().__init__(parent._backend, parent.indices[positions], parent.dtype)
        self._parent = parent
        self._positions = positions

    def product(self, columns: Index, weights: Vector, rows: Index | None = None) -> Vector:
        wanted = self._positions if rows is None else self._positions[rows]
        return self._parent.product(self._positions[columns], weights, wanted)

    def _large_subset(self, rows: Index) -> Gram:
        return _View(self._parent, self._positions[rows])
