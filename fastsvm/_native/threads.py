"""Threads that live for one fit or one predict, so that none outlasts Ctrl-C or is inherited through fork."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cached_property
from types import TracebackType
from typing import Self

from fastsvm._costs import FIRST_THREAD_NS, LONGEST_CHUNK_NS, SHORTEST_CHUNK_NS
from fastsvm._native.machine import thread_count


class _AbandonedError(Exception):
    """Another thread of the pool has failed."""


class ThreadPool:
    """Hands out tasks from a queue to at most `n_jobs` running threads, the caller's included.

    Calls may nest: an inner call is helped by whichever threads are idle. Each new thread first calls `prepare_thread`.
    """

    def __init__(self, n_jobs: int | None) -> None:
        self._n_jobs = n_jobs
        self._name = f"fastsvm-{id(self):x}-"
        self._executor: ThreadPoolExecutor | None = None
        self.prepare_thread: Callable[[], None] | None = None
        self._lock = threading.Lock()
        self._busy = 1
        self._failure: BaseException | None = None

    @cached_property
    def size(self) -> int:
        return thread_count(self._n_jobs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._failure = self._failure or error
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)
            if error is not None:
                self._join_unlisted_threads()
        failure = self._failure
        self._failure = self._executor = None
        if failure is not None and isinstance(error, _AbandonedError):
            raise failure from None

    def _join_unlisted_threads(self) -> None:
        """Ctrl-C inside `submit` can leave a thread that the executor has started but not yet listed."""
        for thread in threading.enumerate():
            if thread.name.startswith(self._name):
                deadline = time.monotonic() + 0.5  # it may never start at all
                while not thread.is_alive() and thread in threading.enumerate() and time.monotonic() < deadline:
                    time.sleep(0.001)
                if thread.is_alive():
                    thread.join()

    def raise_if_failed(self) -> None:
        """Abandon the current task if another thread has failed or was interrupted."""
        if self._failure is not None:
            raise _AbandonedError

    def run(self, task: Callable[[int], None], count: int, in_parallel: bool = True) -> None:
        """Call task(0) to task(count - 1), in any order and on any thread. Unless `in_parallel`, use only this one."""
        if count <= 1 or not in_parallel:
            for number in range(count):
                self.raise_if_failed()
                task(number)
            return
        numbers = iter(range(count))

        def take() -> int | None:
            with self._lock:  # without the GIL, two threads can get the same number from an iterator
                return next(numbers, None)

        def drain() -> None:
            try:
                while (number := take()) is not None:
                    self.raise_if_failed()
                    task(number)
            except BaseException as error:
                self._failure = self._failure or error
                raise
            finally:
                self._count_busy(-1)  # the caller too counts as idle while it waits for its helpers

        with self._lock:
            wanted = max(0, min(count - 1, self.size - self._busy))
            self._busy += wanted
            if wanted and self._executor is None:
                self._executor = ThreadPoolExecutor(self.size, self._name, self.prepare_thread)
        # A helper takes on the caller's context, in which Dask keeps the current client.
        helpers = [self._executor.submit(copy_context().run, drain) for _ in range(wanted)] if self._executor else []
        drain()
        for helper in helpers:
            if helper.cancel():
                self._count_busy(-1)
            else:
                helper.result()
        self._count_busy(+1)

    def threads_for(self, count: int, cost_ns: float) -> int:
        """How many threads, of this one and those that are idle, are worth using on `count` items of `cost_ns` each."""
        worth = min(count, int(count * cost_ns / SHORTEST_CHUNK_NS)) if self._repays_threads(count * cost_ns) else 1
        return min(worth, 1 + max(0, self.size - self._busy)) if worth > 1 else 1

    def _repays_threads(self, total_ns: float) -> bool:
        return total_ns >= (FIRST_THREAD_NS if self._executor is None else 2 * SHORTEST_CHUNK_NS)

    def together(self, task: Callable[[], None], n_threads: int) -> None:
        """Call `task` on several threads at once. The calls must share out the work among themselves."""
        self.run(lambda _: task(), n_threads)

    def split(
        self, task: Callable[[int, int], None], count: int, cost_ns: float, most: int | None = None, least: int = 1
    ) -> None:
        """Call task(start, stop) on ranges that cover `count` items of `cost_ns` each.

        A range has no more than `most` items and, where that allows, no fewer than `least`.
        """
        total = count * cost_ns
        least_chunks = math.ceil(count / most) if most else 1
        if not self._repays_threads(total) and least_chunks <= 1:
            return self.run(lambda _: task(0, count), 1)
        threads = 1 + max(0, self.size - self._busy)
        for_balance = min(total / SHORTEST_CHUNK_NS, 4 * threads) if threads > 1 else 1
        chunks = max(least_chunks, min(count // least, int(max(for_balance, total / LONGEST_CHUNK_NS))))
        chunks = min(count, -(-chunks // threads) * threads) if chunks > threads else chunks  # equal shares
        self.run(lambda chunk: task(chunk * count // chunks, (chunk + 1) * count // chunks), chunks)

    @contextmanager
    def lending_this_core(self) -> Iterator[None]:
        """While this thread waits for others, one more thread may help them."""
        self._count_busy(-1)
        try:
            yield
        finally:
            self._count_busy(+1)

    def _count_busy(self, change: int) -> None:
        with self._lock:
            self._busy += change
