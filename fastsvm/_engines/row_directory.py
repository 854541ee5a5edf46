"""The bookkeeping of an LRU cache of rows. Its users hold the values."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from fastsvm._native.arrays import Index


class RowDirectory:
    """Says which slot holds which row, and evicts the least recently used. Safe to share between threads.

    A slot in use is pinned, so its values can be read or written outside the lock.
    """

    def __init__(self, n_rows: int, capacity: int) -> None:
        self.capacity = capacity
        self._slot_of = np.full(n_rows, -1)
        self._row_in = np.full(capacity, -1)
        self._last_used = np.zeros(capacity, np.int64)
        self._pins = np.zeros(capacity, np.int64)
        self._clock = self._touched = 0
        self._lock = threading.Lock()

    @property
    def vacancies(self) -> int:
        """Slots that have never been used."""
        return self.capacity - self._touched

    def absent(self, rows: Index) -> Index:
        return np.unique(rows[self._slot_of[rows] < 0])

    @contextmanager
    def reading(self, rows: Index) -> Iterator[Index]:
        """The slots of `rows`, with -1 for those not held."""
        with self._lock:
            slots = self._slot_of[rows]
            held = slots[slots >= 0]
            self._pin(held)
        try:
            yield slots
        finally:
            self._unpin(held)

    @contextmanager
    def holding(self, rows: Index, fill: Callable[[Index, Index], None]) -> Iterator[Index | None]:
        """The slots of `rows`, once fill(missing rows, their rising slots) has run; or None if too many are pinned."""
        with self.reading(rows) as slots:
            absent = slots < 0
            missing, repeats = np.unique(rows[absent], return_inverse=True)
            with self._lock:
                vacant = self._vacate(len(missing))
                if vacant is not None:
                    self._pin(vacant)
            if vacant is None:
                yield None
                return
            try:
                if len(missing):
                    fill(missing, vacant)
                    self._publish(missing, vacant)
                    slots[absent] = vacant[repeats]
                yield slots
            finally:
                self._unpin(vacant)

    def _publish(self, rows: Index, slots: Index) -> None:
        with self._lock:
            new = self._slot_of[rows] < 0  # another thread may have been quicker
            self._slot_of[rows[new]], self._row_in[slots[new]] = slots[new], rows[new]
            self._last_used[slots[~new]] = 0

    def _unpin(self, slots: Index) -> None:
        with self._lock:
            self._pins[slots] -= 1

    def _pin(self, slots: Index) -> None:
        self._clock += 1
        self._pins[slots] += 1
        self._last_used[slots] = self._clock

    def _vacate(self, count: int) -> Index | None:
        if self._touched + count <= self.capacity:  # in order, so that untouched pages stay unmapped
            self._touched += count
            return np.arange(self._touched - count, self._touched)
        self._touched = self.capacity
        unpinned = np.flatnonzero(self._pins == 0)
        if len(unpinned) < count:
            return None
        slots = np.sort(unpinned[np.argpartition(self._last_used[unpinned], count - 1)[:count]])
        evicted = self._row_in[slots]
        self._slot_of[evicted[evicted >= 0]] = -1
        self._row_in[slots] = -1
        return slots
