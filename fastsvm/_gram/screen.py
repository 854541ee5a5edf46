"""What the problems of a fit share while they screen their rows: see `_solver.screening`."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fastsvm._gram.budget import MemoryBudget
from fastsvm._gram.cached import CachedGram
from fastsvm._gram.lockstep import LockstepGram
from fastsvm._gram.row_backend import RowBackend
from fastsvm._gram.seam import Gram
from fastsvm._native.arrays import FLOAT32, Array, Index, padded
from fastsvm._native.threads import ThreadPool

_ARENA_SHARE = 0.75  # of the memory budget
_MOST_SHARE = 0.7  # of a sample that are support vectors; beyond this, there is little to screen out
_MOST_SQUARED_SHARES = 2.0  # beyond this, the problems' own blocks cost more than the matrix of all the rows


class _Arena:
    """One array of which problems borrow parts, as touching a fresh page can cost as much as the values to fill it."""

    def __init__(self, budget: MemoryBudget, shape: tuple[int, int]) -> None:
        self._memory = budget.allocate_rows(self, shape, FLOAT32, 1, _ARENA_SHARE).ravel()
        self.size = len(self._memory)
        self._taken: list[tuple[int, int]] = []
        self._changed = threading.Condition()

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


class Screen:
    """The exact back end, the coarse one, and the memory in which the problems take turns to hold their blocks."""

    def __init__(self, exact: RowBackend, shared_rows: Index | None, n_problems: int) -> None:
        """Problems that all have the `shared_rows` must run in lockstep. Pairs of classes have none."""
        self._exact = exact
        self._coarse = exact.coarse()
        self._n_problems = n_problems
        self._in_lockstep = None
        if shared_rows is not None:
            self._in_lockstep = {each: LockstepGram(each, shared_rows, FLOAT32) for each in (exact, self._coarse)}
        self._support_shares: list[float] = []
        count = len(exact.sqrt_diagonal)
        self._arena: _Arena | None = _Arena(exact.budget, (count * n_problems, padded(count)))

    def grams(self, indices: Index) -> tuple[Gram, Gram]:
        """The exact and the coarse Gram matrix of one problem's rows. They keep no values."""
        exact = Gram(self._exact, indices, FLOAT32)
        return exact, exact if self._coarse is self._exact else Gram(self._coarse, indices, FLOAT32)

    def in_lockstep(self, gram: Gram) -> Gram:
        """One of the `grams` in a form whose requests are shared with the other problems, if they have its rows."""
        return gram if self._in_lockstep is None else self._in_lockstep[self._backend_of(gram)]

    def _backend_of(self, gram: Gram) -> RowBackend:
        return self._exact if gram._backend is self._exact else self._coarse

    @property
    def is_open(self) -> bool:
        return self._arena is not None

    def report(self, support_share: float) -> None:
        """Note the share of a sample that one problem needs. Problems in lockstep all do so before any asks `pays`."""
        self._support_shares.append(support_share)

    def pays(self, support_share: float) -> bool:
        """Whether screening is likely to beat a cache. If not, problems in lockstep all give it up, for one cache."""
        if self._in_lockstep is None:
            return support_share <= _MOST_SHARE
        mean = math.fsum(share**2 for share in self._support_shares) / len(self._support_shares)
        if mean > min(_MOST_SHARE**2, _MOST_SQUARED_SHARES / self._n_problems):
            self._arena = None
        return self.is_open

    @contextmanager
    def held(self, like: Gram, indices: Index) -> Iterator[Gram]:
        """A matrix `like` one of the `grams`, of these training rows. It has all its values or else a cache."""
        backend = self._backend_of(like)
        assert self._arena is not None
        width = padded(len(indices))
        capacity = min(len(indices), self._arena.size // width)
        with self._arena.borrowed(capacity * width, backend.pool) as memory:
            gram = CachedGram(backend, indices, FLOAT32, opens=False)
            values = memory.reshape(capacity, width)
            is_whole = capacity == len(indices)
            yield gram.holding(backend.block(indices, FLOAT32, values)) if is_whole else gram.caching_in(values)
