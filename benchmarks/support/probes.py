"""What a fit uses besides time: kernel values and memory."""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

_STATUS = Path("/proc/self/status")


def fit_and_count(model: Any, X: Any, y: Any) -> float:
    """Fit a fastsvm model. Return the kernel values computed over the floor, which is rows x support vectors.

    Values that a narrow kernel skips as zero are counted too.
    """
    from fastsvm._tiles.evaluator import Evaluator  # here, so that a peer's process never loads Numba

    sweep, counts = Evaluator._sweep, []

    def counted(self: Evaluator, rows: Any, columns: Any, *rest: Any, upper_only: bool = False) -> Any:
        counts.append(len(rows.indices) * columns.size / (2 if upper_only else 1))
        return sweep(self, rows, columns, *rest, upper_only=upper_only)

    with patch.object(Evaluator, "_sweep", counted):
        model.fit(X, y)
    return sum(counts) / (X.shape[0] * len(model.support_))


def has_compiled() -> bool:
    """Whether fastsvm has had to compile in this process, which would spoil a time or a peak."""
    jit = sys.modules.get("fastsvm._native.jit")
    return jit is not None and any(dispatcher.stats.cache_misses for dispatcher in jit.dispatchers)


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """The function's result. If it had to compile, it is run once more, with the compiled code on disk."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes:
        result, compiled = processes.submit(_call, function, *arguments).result()
        return processes.submit(function, *arguments).result() if compiled else result


def _call(function: Callable[..., Any], *arguments: Any) -> tuple[Any, bool]:
    return function(*arguments), has_compiled()


def _status_bytes(field: str) -> int | None:
    lines = _STATUS.read_text().splitlines() if _STATUS.exists() else []
    return next((1024 * int(line.split()[1]) for line in lines if line.startswith(f"{field}:")), None)


def peak_bytes() -> int:
    """The most that this process has had resident."""
    if peak := _status_bytes("VmHWM"):  # unlike ru_maxrss on Linux, it is not inherited from the parent
        return peak
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def private_bytes() -> int:
    """Resident memory that no file backs."""
    if (count := _status_bytes("RssAnon")) is None:
        raise OSError("Measuring private memory needs Linux's RssAnon in /proc/self/status.")
    return count


@contextmanager
def watching_private_bytes() -> Iterator[list[int]]:
    """A list that gains a reading every 5 ms, since the system keeps no peak of this kind."""
    readings, finished = [private_bytes()], threading.Event()

    def watch() -> None:
        while not finished.wait(0.005):
            readings.append(private_bytes())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield readings
    finally:
        finished.set()
        watcher.join()
