"""The thread pool."""

import threading
import time

import pytest

from fastsvm._native import threads
from fastsvm._native.threads import ThreadPool


def test_a_pool_runs_nested_tasks_once_and_passes_on_errors():
    seen = []
    with ThreadPool(3) as pool:
        pool.run(lambda i: pool.split(lambda a, b: seen.extend(range(100 * i + a, 100 * i + b)), 100, 1e5), 7)
    assert sorted(seen) == list(range(700))
    with pytest.raises(ZeroDivisionError), ThreadPool(3) as pool:
        pool.run(lambda i: 1 / (i - 5), 50)


def test_a_pool_interrupted_while_starting_a_thread_still_waits_for_it(monkeypatch):
    start, started = threading.Thread.start, []

    def interrupted(thread):
        start(thread)
        started.append(thread)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt), ThreadPool(2) as pool:
        pool.run(lambda _: time.sleep(0.05), 2)
    assert [thread.is_alive() for thread in started] == [False]


class UnguardedRange:
    """Lets other threads in between reading its place and advancing it, as a range's iterator does without the GIL."""

    def __init__(self, count):
        self.place = 0
        self.count = count

    def __iter__(self):
        return self

    def __next__(self):
        place = self.place
        time.sleep(0.001)
        if place >= self.count:
            raise StopIteration
        self.place = place + 1
        return place


def test_each_task_runs_once_without_the_gil(monkeypatch):
    monkeypatch.setattr(threads, "range", UnguardedRange, raising=False)
    seen = []
    with ThreadPool(4) as pool:
        pool.run(seen.append, 50)
    assert sorted(seen) == list(range(50))
