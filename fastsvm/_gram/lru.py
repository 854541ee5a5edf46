"""The bookkeeping of a least-recently-used cache of rows. The values are held by whoever uses it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from fastsvm._native.arrays import Index, arange


class LRUIndex:
    """Says which slot holds which row, and evicts the least recently used. Threads may share it.

    A slot in use is pinned, so its values can be read or written outside the lock.
    """

    def __init__(self, n_rows: int, capacity: int) -> None:
        self.capacity = capacity
        self._slot_of = np.full(n_rows, -1, np.int64)
        self._row_in = np.full(capacity, -1, np.int64)
        self._last_used = np.zeros(capacity, np.int64)
        self._pins = np.zeros(capacity, np.int64)
        self._clock = self._n_used = 0
        self._lock = threading.Lock()

    @property
    def vacancies(self) -> int:
        """The number of slots that have never been used."""
        return self.capacity - self._n_used

    def absent(self, rows: Index) -> Index:
        return np.unique(rows[self._slot_of[rows] < 0])

    def has_room_for(self, rows: Index) -> bool:
        """Whether all of `rows` can be held without an eviction."""
        return self.vacancies >= len(self.absent(rows))

    @contextmanager
    def reading(self, rows: Index) -> Iterator[Index]:
        """Pin and yield the slots of `rows`, with -1 for each row that is not held."""
        with self._lock:
            slots = self._slot_of[rows]
            held = slots[slots >= 0]
            self._pin(held)
        try:
            yield slots
        finally:
            self._unpin(held)

    @contextmanager
    def admitting(self, rows: Index, fill: Callable[[Index, Index], None]) -> Iterator[Index | None]:
        """Pin and yield a slot for each of `rows`, after calling fill(missing rows, their slots in increasing order).

        Yield None instead if too many slots are pinned to make room.
        """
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

    def forget(self, rows: Index) -> None:
        """Empty the slots of rows that will not be asked for again, so that no fresh page is touched in their place."""
        with self._lock:
            slots = self._slot_of[rows]
            slots = slots[slots >= 0]
            self._slot_of[rows] = self._row_in[slots] = -1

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
        """The first empty slots, so that untouched pages stay unmapped, and then the least recently used ones."""
        near = slice(self._n_used + count)
        empty = np.flatnonzero((self._row_in[near] < 0) & (self._pins[near] == 0))[:count] if count else arange(0)
        if len(empty) == count:
            self._n_used = max(self._n_used, int(empty.max(initial=-1)) + 1)
            return empty
        self._n_used = self.capacity
        self._last_used[empty] = 0
        unpinned = np.flatnonzero(self._pins == 0)
        if len(unpinned) < count:
            return None
        slots = np.sort(unpinned[np.argpartition(self._last_used[unpinned], count - 1)[:count]])
        evicted = self._row_in[slots]
        self._slot_of[evicted[evicted >= 0]] = -1
        self._row_in[slots] = -1
        return slots
