"""The memory that `cache_size` allows, shared by everything that a fit keeps for speed."""

import math
import os
import threading
import weakref
from typing import Any, ClassVar, Self

from fastsvm._native.arrays import Array, aligned_empty
from fastsvm._native.machine import address_space_left, memory_bytes, memory_share_bytes
from fastsvm._native.threads import ThreadPool

_AUTO_SHARE, _LARGEST_SHARE = 1 / 3, 3 / 4  # of the memory


class _Loan:
    """Only its borrower holds it. The memory itself may be held a little longer, by a cancelled task in a queue."""


class MemoryBudget:
    """Enter it for the length of a fit. Automatic budgets that are entered at the same time share one `size`."""

    _sharing: ClassVar[set["MemoryBudget"]] = set()
    _lock = threading.RLock()  # a finaliser may run inside `reserve`

    def __init__(self, size: int, set_by_user: bool = True) -> None:
        self.size = size
        self._reserved = self._borrowed = 0
        self._repaid = threading.Condition()
        self._most_at_once = math.inf
        self.set_by_user = set_by_user  # as opposed to worked out from this machine's memory

    @classmethod
    def for_cache_size(cls, megabytes: float | None) -> Self:
        """None stands for "auto"."""
        if megabytes is None:
            return cls(int(_AUTO_SHARE * memory_share_bytes()), set_by_user=False)
        return cls(int(min(megabytes * 2**20, _LARGEST_SHARE * memory_bytes())))

    def __enter__(self) -> Self:
        if not self.set_by_user:
            if threading.current_thread() is not threading.main_thread():  # leave some for fits on other threads
                self._most_at_once = self.size // 2
            with self._lock:
                self._sharing.add(self)
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._sharing.discard(self)

    def reserve(self, owner: object, wanted: int, least: int, share: float) -> int:
        """Reserve bytes for as long as `owner` lives, and return how many.

        That is `wanted`, or `share` of what is left if that is less. It is 0 if it would be under `least`.
        """
        with self._lock:
            sharers = self._sharing if self in self._sharing else [self]
            left = self.size - sum(budget._reserved for budget in sharers)
            # Threads and the compiler need address space too, and abort if there is none.
            granted = min(wanted, int(share * min(left, self._most_at_once, address_space_left() / 2)))
            if granted < least:
                return 0
            self._reserved += granted
        weakref.finalize(owner, self._release, granted)
        return granted

    def borrow(self, size: int, pool: ThreadPool) -> object:
        """Take working memory until the result is let go of. Wait while other threads have too much of it.

        Unlike a cache, it changes the result. So a refusal would make that depend on the threads, and waiting does not.
        """
        with pool.lending_this_core(), self._repaid:
            while self._borrowed and self._borrowed + size > self.size // 2:
                pool.raise_if_failed()
                self._repaid.wait(0.05)
            self._borrowed += size
        weakref.finalize(loan := _Loan(), self._repay, size)
        return loan

    def allocate_rows(self, owner: object, shape: tuple[int, int], dtype: Any, least: int, share: float) -> Array:
        """An uninitialised array with as many of the rows of `shape` as can be had, or with none if not `least`."""
        row_bytes = shape[1] * dtype.itemsize
        count = self.reserve(owner, shape[0] * row_bytes, least * row_bytes, share) // row_bytes
        while count >= max(1, least):
            try:
                return aligned_empty((count, shape[1]), dtype)
            except MemoryError:  # a limit that we cannot see; stay well under it, for the sake of the rest of the fit
                count //= 4
        return aligned_empty((0, shape[1]), dtype)

    def _release(self, size: int) -> None:
        with self._lock:
            self._reserved -= size

    def _repay(self, size: int) -> None:
        with self._repaid:
            self._borrowed -= size
            self._repaid.notify_all()

    @classmethod
    def _forget_other_threads(cls) -> None:
        cls._sharing = set()
        cls._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=MemoryBudget._forget_other_threads)
