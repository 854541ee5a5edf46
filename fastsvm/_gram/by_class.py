"""The kernel values that the pairs of a one-vs-one fit share, if the kernel is costly.

A pair's kernel row for column j has a half for each of the two classes, and the half for j's own class is the same in
every pair that has j. So each class keeps an LRU cache of its halves, and a pair reads from two such caches. As with
any cache, what they hold changes the time taken, and never a result.
"""

import threading
from contextlib import ExitStack

import numpy as np

from fastsvm._costs import LARGEST_STORED, Storage
from fastsvm._gram import row_loops
from fastsvm._gram.cached import product_through_cache
from fastsvm._gram.lru import LRUIndex
from fastsvm._gram.row_backend import RowBackend
from fastsvm._gram.seam import Gram
from fastsvm._native.arrays import Array, Dtype, Index, Vector, aligned_empty, arange, padded


class _ClassCache:
    """K[rows, j], where `rows` are the training rows of one class, for up to `capacity` training rows j."""

    def __init__(self, backend: RowBackend, rows: Index, dtype: Dtype, capacity: int) -> None:
        self.rows = rows
        self._pool = backend.pool
        self._source = backend.source(rows, dtype, reused=True)
        self.values = backend.budget.allocate_rows(self, (capacity, padded(len(rows))), dtype, 1, share=1.0)
        self.lru = LRUIndex(len(backend.sqrt_diagonal), len(self.values))

    def product(self, columns: Index, weights: Vector) -> Vector:
        cache = self.lru, self.values, self._store
        return product_through_cache(*cache, self._source.add_product, columns, weights, self._pool)[: len(self.rows)]

    def _store(self, columns: Index, slots: Index) -> None:
        self._source.fill(columns, self.values, slots)


class ClassCaches:
    """A cache for each of the `labels` of some training `rows`. Together they take a `share` of the budget."""

    def __init__(self, backend: RowBackend, rows: Index, labels: Vector, dtype: Dtype, share: float) -> None:
        self.backend = backend
        self.dtype = dtype
        self._rows, self._labels = rows, labels
        sizes = np.unique(labels, return_counts=True)[1].tolist()
        room = int(share * backend.budget.size) - 8 * len(sizes) * len(backend.sqrt_diagonal)  # less the indexes
        self.capacity = min(len(rows), room // (dtype.itemsize * sum(map(padded, sizes))))  # in kernel rows
        self._caches: dict[int, _ClassCache] = {}
        self._lock = threading.Lock()
        self._of_thread = threading.local()

    def __getitem__(self, label: int) -> _ClassCache:
        with self._lock:
            if label not in self._caches:
                rows = self._rows[self._labels == label]
                self._caches[label] = _ClassCache(self.backend, rows, self.dtype, self.capacity)
            return self._caches[label]

    def empty_block(self, size: int) -> Array:
        """One that is too large to be stored is only a working set's, so this thread's next one takes its memory.

        That is because touching fresh pages costs about as much as copying the values.
        """
        shape = size, padded(size)
        if size <= LARGEST_STORED:
            return aligned_empty(shape, self.dtype)
        if len(getattr(self._of_thread, "memory", ())) < shape[0] * shape[1]:
            self._of_thread.memory = aligned_empty((3 * shape[0] * shape[1] // 2,), self.dtype)
        return self._of_thread.memory[: shape[0] * shape[1]].reshape(shape)


class PairGram(Gram):
    """The Gram matrix of the two classes in `pair`. `labels` are those of its rows, which are all that they have."""

    _storage = Storage.CACHE
    _reads_whole_rows = True

    def __init__(self, caches: ClassCaches, pair: tuple[int, int], labels: Vector) -> None:
        self._empty_block = caches.empty_block
        self._caches = [caches[label] for label in pair]
        self._sides = sides = (labels == pair[1]).astype(np.int64)
        self._in_class = np.where(sides, sides.cumsum(), (1 - sides).cumsum()) - 1
        self._in_both = self._in_class + sides * len(self._caches[0].rows)
        indices = np.concatenate([cache.rows for cache in self._caches])[self._in_both]
        super().__init__(caches.backend, indices, caches.dtype)

    def product(self, columns: Index, weights: Vector, rows: Index | None = None) -> Vector:
        totals = np.concatenate([cache.product(self.indices[columns], weights) for cache in self._caches])
        return totals[self._in_both if rows is None else self._in_both[rows]]

    def block(self, rows: Index) -> Array:
        """Only the values between two rows that are not cached are computed. The others are copied, or mirrored."""
        pool = self._backend.pool
        with ExitStack() as pins:
            slots = [pins.enter_context(cache.lru.reading(self.indices[rows])) for cache in self._caches]
            is_held = (slots[0] >= 0) & (slots[1] >= 0)
            held, missing = np.flatnonzero(is_held), np.flatnonzero(~is_held)
            if not len(held):
                return super().block(rows)
            block = self._empty_block(len(rows))
            block[:, len(rows) :] = 0
            for side, cache in enumerate(self._caches):
                own = np.flatnonzero(self._sides[rows] == side)
                row_loops.scatter(cache.values, slots[side][held], self._in_class[rows[own]], block, held, own, pool)
        if len(missing):
            row_loops.copy_rows_to_columns(block, held, pool)
            numbers = arange(len(missing))
            row_loops.scatter(super().block(rows[missing]), numbers, numbers, block, missing, missing, pool)
        return block

    def release(self) -> None:
        """Let the next pairs have the memory of the halves that only this one can use."""
        for cache, other in zip(self._caches, self._caches[::-1], strict=True):
            cache.lru.forget(other.rows)
