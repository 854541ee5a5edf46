"""The Gram matrices that screening works on, and the memory that their blocks share: see `_solver.screening`."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from fastsvm._gram import row_loops
from fastsvm._gram.cached import CachedGram
from fastsvm._gram.row_backend import RowBackend
from fastsvm._gram.seam import HeldGram, ScreenedGram
from fastsvm._native.arrays import FLOAT32, Array, Index, padded
from fastsvm._native.threads import ThreadPool

_BUDGET_SHARE = 0.75  # of the memory budget, for the blocks


class Screen:
    """The exact back end, the coarse one, and the memory in which the problems take turns to hold their blocks.

    They borrow parts of one array, as touching a fresh page can cost as much as the values to fill it.
    """

    def __init__(self, exact: RowBackend, coarse: RowBackend | None, n_problems: int) -> None:
        self._exact, self._coarse = exact, coarse
        count = len(exact.sqrt_diagonal)
        shape = count * n_problems, padded(count)
        self._memory = exact.budget.allocate_rows(self, shape, FLOAT32, 1, _BUDGET_SHARE).ravel()
        self.size = len(self._memory)  # in values
        self._taken: list[tuple[int, int]] = []
        self._changed = threading.Condition()

    def gram(self, indices: Index) -> ScreenedGram:
        coarse = None if self._coarse is None else _Screened(self._coarse, indices, self, None)
        return _Screened(self._exact, indices, self, coarse)

    @contextmanager
    def borrowed(self, size: int, pool: ThreadPool) -> Iterator[Array]:
        """A part of this size, once other threads leave room for it. So they change the time taken, and no result."""
        with self._changed:
            while (start := self._first_gap(size)) is None:
                with pool.lending_this_core():
                    self._changed.wait(0.1)
                pool.raise_if_failed()
            self._taken.append((start, start + size))
        try:
            yield self._memory[start : start + size]
        finally:
            with self._changed:
                self._taken.remove((start, start + size))
                self._changed.notify_all()

    def _first_gap(self, size: int) -> int | None:
        end = 0
        for start, stop in [*sorted(self._taken), (self.size, 0)]:
            if start - end >= size:
                return end
            end = stop
        return None


class _Screened(ScreenedGram):
    _backend: RowBackend

    def __init__(self, backend: RowBackend, indices: Index, screen: Screen, coarse: ScreenedGram | None) -> None:
        super().__init__(backend, indices, FLOAT32)
        self._screen = screen
        self._coarse = coarse

    @property
    def coarse(self) -> ScreenedGram:
        return self._coarse or self

    @contextmanager
    def held(self, rows: Index) -> Iterator[HeldGram]:
        width = padded(len(rows))
        capacity = min(len(rows), self._screen.size // width)
        with self._screen.borrowed(capacity * width, self._backend.pool) as memory:
            yield _Held(self._backend, self.indices[rows], memory.reshape(capacity, width))


class _Held(CachedGram, HeldGram):
    def __init__(self, backend: RowBackend, indices: Index, memory: Array) -> None:
        super().__init__(backend, indices, FLOAT32, None)
        if len(memory) == len(indices):
            self._hold(backend.block(indices, FLOAT32, memory))
        else:
            self._cache_in(memory)

    def exchange(self, places: Index, indices: Index) -> None:
        """Unless the matrix is held whole, that empties the cache."""
        self.indices[places] = indices
        vars(self).pop("_source", None)
        if self.matrix is None:
            self._cache_in(self._values)
        else:
            self._backend.source(self.indices, self.dtype).fill(indices, self.matrix, places)
            row_loops.copy_rows_to_columns(self.matrix, np.sort(places), self._backend.pool)
