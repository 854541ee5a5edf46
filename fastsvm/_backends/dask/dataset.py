"""A training matrix whose rows stay on Dask's workers.

Every request is an ordinary task on the futures of the chunks, and keeps no state. So if a worker dies, the scheduler
recomputes its chunks and repeats the task, with the same result.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from fastsvm._backends.cpu.dataset import HostDataset
from fastsvm._backends.dask import tasks
from fastsvm._backends.dataset import Dataset, Prepared
from fastsvm._gram.budget import MemoryBudget
from fastsvm._native.arrays import Array, Data, Index, Vector, arange, spaced
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.bounds import KernelBounds
from fastsvm._tiles.kernel_spec import KernelSpec
from fastsvm._tiles.points import Points

_POLL_SECONDS = 0.2
_RELOCATE_SECONDS = 5  # between asking where the chunks are, as workers come and go


def _active_client() -> Any:
    try:
        from distributed import get_client
    except ImportError as error:
        raise ImportError(
            'Fitting a Dask array needs fastsvm\'s extra "dask": run pip install ".[dask]" in a clone.'
        ) from error
    try:
        return get_client()
    except ValueError as error:
        raise ValueError(
            "Fitting a Dask array needs an active dask.distributed.Client. Start one, or pass X.compute()."
        ) from error


class DaskDataset(Dataset):
    description = "A Dask array"

    def __init__(self, X: Data) -> None:
        from dask import delayed

        self.client = _active_client()
        pieces = [delayed(tasks.checked_chunk)(piece, X.shape[1]) for piece in X.rechunk({1: -1}).to_delayed().ravel()]
        self.chunks = self.client.compute(pieces)
        sizes = self.gather(self.client.map(len, self.chunks), None)
        if not any(sizes):
            raise ValueError("X must have at least one row, but all of its chunks are empty.")
        self.starts = np.cumsum([0, *sizes], dtype=np.int64)
        super().__init__(X)
        self.shape = int(self.starts[-1]), X.shape[1]
        self._locate()

    def _locate(self) -> None:
        """Share each worker's chunks among its threads. A request sends one task for each of these groups."""
        holders, threads = self.client.who_has(self.chunks), self.client.nthreads()
        counts: dict[Any, int] = defaultdict(int)
        groups = []
        for chunk in self.chunks:
            worker = min(holders.get(chunk.key) or [""])
            counts[worker] += 1
            groups.append((worker, counts[worker] % threads.get(worker, 1)))
        self._groups = groups
        self._located = time.monotonic()

    def map_rows(
        self, function: Callable[..., Array], rows: Index, *arguments: Any, pool: ThreadPool | None = None
    ) -> Array:
        """Run function(chunk, its share of `rows`, *arguments) on the workers, and join the results in that order."""
        order = np.argsort(rows, kind="stable")
        joined = np.concatenate(self.on_chunks(function, rows[order], *arguments, pool=pool))
        results = np.empty_like(joined)
        results[order] = joined
        return results

    def on_chunks(
        self,
        function: Callable[..., Array],
        ordered: Index,
        *arguments: Any,
        values: Array | None = None,
        pool: ThreadPool | None = None,
    ) -> list[Array]:
        """The result for each chunk that has any of some `ordered` rows.

        If there are `values`, one for each row, the function gets its share of them after the `arguments`.
        """
        if time.monotonic() - self._located > _RELOCATE_SECONDS:
            self._locate()
        edges = np.searchsorted(ordered, self.starts)
        members = defaultdict(list)
        for chunk in np.flatnonzero(np.diff(edges)).tolist():
            members[self._groups[chunk]].append(chunk)

        def share(chunk: int) -> Array | None:
            """The rows wanted from a chunk, in a form that is cheap to send. None stands for all of them."""
            local = ordered[edges[chunk] : edges[chunk + 1]] - self.starts[chunk]
            size = self.starts[chunk + 1] - self.starts[chunk]
            return None if len(local) == size and np.diff(local).all() else local.astype(np.min_scalar_type(size))

        futures = []
        for group in members.values():
            own = [() if values is None else (values[edges[k] : edges[k + 1]],) for k in group]
            chunks = [self.chunks[k] for k in group]
            request = tasks.Request(list(map(share, group)), arguments, own)
            futures.append(self.client.submit(tasks.on_chunks, function, chunks, request, pure=False))
        pieces = dict(zip(chain(*members.values()), chain(*self.gather(futures, pool)), strict=True))
        return [pieces[chunk] for chunk in sorted(pieces)]

    def gather(self, futures: list[Any], pool: ThreadPool | None) -> list[Any]:
        try:
            if pool is not None and threading.current_thread() is not threading.main_thread():
                for future in futures:
                    while not future.done():  # Ctrl-C reaches only the main thread
                        pool.raise_if_failed()
                        with suppress(TimeoutError):
                            future.exception(timeout=_POLL_SECONDS)  # `wait` would ask for the default client
            return self.client.gather(futures)
        except CancelledError as error:
            raise RuntimeError(
                "The cluster has lost rows of X and cannot compute them again. Scattered chunks die with their "
                "worker: build X from tasks, or replicate it."
            ) from error

    def variance(self, weights: Vector) -> float:
        used = np.flatnonzero(weights)
        means, variances = self.map_rows(tasks.row_moments, used).T
        with np.errstate(over="ignore", invalid="ignore"):
            mean = np.average(means, weights=weights[used])
            return float(np.average(variances + (means - mean) ** 2, weights=weights[used]))

    def take(self, rows: Index) -> Data:
        return self.map_rows(tasks.copy_rows, rows) if len(rows) else np.empty((0, self.shape[1]))

    def row_keys(self, rows: Index) -> Array:
        return self.map_rows(tasks.row_keys, rows)

    def subset(self, rows: Index) -> Dataset:
        return HostDataset(self.take(rows))

    @property
    def n_threads(self) -> int:
        """Of all the workers."""
        return max(1, sum(self.client.nthreads().values()))

    def speed_up(self, pool: ThreadPool) -> float:
        return self.n_threads / pool.size

    def rows_to_score(self, rows: Index) -> Data:
        import dask.array as da

        sizes, width = np.diff(self.starts).tolist(), self.shape[1]
        order = np.argsort(rows, kind="stable")
        shares = np.split(rows[order], np.searchsorted(rows[order], self.starts[1:-1]))
        pieces = [  # each is cut from one chunk, so that no row changes worker
            da.from_delayed(chunk, (size, width), self.X.dtype)[share - start]
            for chunk, size, start, share in zip(self.chunks, sizes, self.starts[:-1], shares, strict=True)
            if len(share)
        ]
        ordered = da.concatenate(pieces) if pieces else np.empty((0, width))
        return ordered if (np.diff(order) > 0).all() else ordered[np.argsort(order)]

    def prepare(self, kernel: KernelSpec, rows: Index, labels: Vector, centred: bool, budget: MemoryBudget) -> Prepared:
        centre = np.zeros(self.shape[1])
        norms = np.zeros(self.shape[0])
        if centred:
            sample = self.take(rows[spaced(len(rows), 64)])
            centre = Points(sample).centre(arange(len(sample)))
        norms[rows] = self.map_rows(tasks.dense_squares, rows, centre)
        return Prepared(self, KernelBounds(kernel, centre, norms, np.zeros_like(norms)))
