"""The Dask engine. Rows stay on the workers, which compute kernel products for their own chunks.

Every request is an ordinary task on the chunks' futures and keeps no state, so if a worker dies the scheduler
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

from fastsvm._engines import cluster_tasks as tasks
from fastsvm._engines import linear
from fastsvm._engines.budget import Budget
from fastsvm._engines.datasets import Dataset, local_engine, require_formula
from fastsvm._engines.evaluator import Evaluator
from fastsvm._engines.formula import LINEAR, AnyKernel
from fastsvm._engines.gram import Engine, FormulaEngine, Gram
from fastsvm._engines.points import Points
from fastsvm._engines.row_directory import RowDirectory
from fastsvm._engines.spread import Spread
from fastsvm._engines.tiles import BATCH
from fastsvm._native.arrays import Array, Data, Index, Vector, spaced
from fastsvm._native.threads import Team

_LOCAL_ROWS = 4096  # a level this small is fetched as one working set
_LOCAL_SHARE = 0.2  # of all rows: the most that a larger one may have, to be fetched too
_REQUEST_BYTES = 1 << 22
_POLL_SECONDS = 0.2
_RELOCATE_SECONDS = 5  # workers come and go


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


class ClusterDataset(Dataset):
    def __init__(self, X: Data) -> None:
        from dask import delayed

        self._client = _active_client()
        pieces = [delayed(tasks.checked_chunk)(piece, X.shape[1]) for piece in X.rechunk({1: -1}).to_delayed().ravel()]
        self._chunks = self._client.compute(pieces)
        sizes = self._gather(self._client.map(len, self._chunks), None)
        if not any(sizes):
            raise ValueError("X must have at least one row, but all of its chunks are empty.")
        self._starts = np.concatenate([[0], np.cumsum(sizes)])
        super().__init__(X)
        self.shape = int(self._starts[-1]), X.shape[1]
        self._locate()

    def _locate(self) -> None:
        """Deal the chunks into one group for each thread of the worker that holds them: a group is one task."""
        holders, threads = self._client.who_has(self._chunks), self._client.nthreads()
        counts: dict[Any, int] = defaultdict(int)
        groups = []
        for chunk in self._chunks:
            worker = min(holders.get(chunk.key) or [""])
            counts[worker] += 1
            groups.append((worker, counts[worker] % threads.get(worker, 1)))
        self._groups, self._located = groups, time.monotonic()

    def ask(self, function: Callable[..., Array], rows: Index, *arguments: Any, team: Team | None = None) -> Array:
        """Join function(chunk, its share of rows, *arguments) over the chunks, in the order of `rows`."""
        if time.monotonic() - self._located > _RELOCATE_SECONDS:
            self._locate()
        order = np.argsort(rows, kind="stable")
        ordered = rows[order]
        edges = np.searchsorted(ordered, self._starts)
        members = defaultdict(list)
        for chunk in np.flatnonzero(np.diff(edges)).tolist():
            members[self._groups[chunk]].append(chunk)

        def share(chunk: int) -> Array | None:
            local = ordered[edges[chunk] : edges[chunk + 1]] - self._starts[chunk]
            size = self._starts[chunk + 1] - self._starts[chunk]
            return None if len(local) == size and np.diff(local).all() else local.astype(np.min_scalar_type(size))

        futures = [
            self._client.submit(
                tasks.on_chunks,
                function,
                [self._chunks[chunk] for chunk in group],
                tasks.Request([share(chunk) for chunk in group], arguments),
                pure=False,
            )
            for group in members.values()
        ]
        pieces = dict(zip(chain(*members.values()), chain(*self._gather(futures, team)), strict=True))
        joined = np.concatenate([pieces[chunk] for chunk in sorted(pieces)])
        answer = np.empty_like(joined)
        answer[order] = joined
        return answer

    def _gather(self, futures: list[Any], team: Team | None) -> list[Any]:
        from distributed import wait

        try:
            if team is not None and threading.current_thread() is not threading.main_thread():
                while not all(future.done() for future in futures):  # Ctrl-C reaches only the main thread
                    team.check()
                    with suppress(TimeoutError):
                        wait(futures, timeout=_POLL_SECONDS)
            return self._client.gather(futures)
        except CancelledError as error:
            raise RuntimeError(
                "The cluster has lost rows of X and cannot compute them again. Scattered chunks die with their "
                "worker: build X from tasks, or replicate it."
            ) from error

    def variance(self, weights: Vector) -> float:
        used = np.flatnonzero(weights)
        means, variances = self.ask(tasks.row_moments, used).T
        with np.errstate(over="ignore", invalid="ignore"):
            mean = np.average(means, weights=weights[used])
            return float(np.average(variances + (means - mean) ** 2, weights=weights[used]))

    def take(self, rows: Index) -> Data:
        return self.ask(tasks.copy_rows, rows) if len(rows) else np.empty((0, self.shape[1]))

    def rows_to_score(self, rows: Index) -> Data:
        import dask.array as da

        sizes, width = np.diff(self._starts).tolist(), self.shape[1]
        order = np.argsort(rows, kind="stable")
        shares = np.split(rows[order], np.searchsorted(rows[order], self._starts[1:-1]))
        pieces = [  # each is cut from one chunk, so that no row changes worker
            da.from_delayed(chunk, (size, width), self.X.dtype)[share - start]
            for chunk, size, start, share in zip(self._chunks, sizes, self._starts[:-1], shares, strict=True)
            if len(share)
        ]
        ordered = da.concatenate(pieces) if pieces else np.empty((0, width))
        return ordered if (np.diff(order) > 0).all() else ordered[np.argsort(order)]

    def engine(
        self, kernel: AnyKernel, rows: Index, labels: Vector, movable: bool, team: Team, budget: Budget
    ) -> tuple[Engine, Index]:
        formula = require_formula(kernel, "A Dask array")
        centre, norms = np.zeros(self.shape[1]), np.zeros(self.shape[0])
        if Spread.is_centred(formula, movable):
            sample = self.take(rows[spaced(len(rows), 64)])
            centre = Points(sample).centre(np.arange(len(sample)))
        norms[rows] = self.ask(tasks.head_norms, rows, centre)
        spread = Spread(formula, centre, norms, np.zeros_like(norms))
        return ClusterEngine(self, spread, team, budget), np.arange(len(rows))


class ClusterEngine(FormulaEngine):
    call_ns = 20e6
    working_set: int = 2048

    def __init__(self, dataset: ClusterDataset, spread: Spread, team: Team, budget: Budget) -> None:
        super().__init__(spread, team, budget)
        self._dataset, (count, width) = dataset, dataset.shape
        self._evaluators = {precise: Evaluator(spread, 0, precise) for precise in (False, True)}
        self._step = max(1, _REQUEST_BYTES // (8 * width) // BATCH) * BATCH
        # Rows that were in a working set are soon wanted again, as columns.
        capacity = budget.lend(self, 8 * count * width, 0, share=0.25) // (8 * width)
        self._directory, self._fetched = RowDirectory(count, capacity), np.empty((capacity, width))

    def fetch(self, rows: Index) -> Points:
        def keep(missing: Index, slots: Index) -> None:
            self._fetched[slots] = self._dataset.ask(tasks.copy_rows, missing, team=self.team)

        with self._directory.holding(rows, keep) as slots:
            if slots is not None:
                return Points(self._fetched[slots])
        head = np.empty((len(rows), self._dataset.shape[1]))  # more than the cache has room for
        with self._directory.reading(rows) as slots:
            held = slots >= 0
            head[held] = self._fetched[slots[held]]
        if not held.all():
            head[~held] = self._dataset.ask(tasks.copy_rows, rows[~held], team=self.team)
        return Points(head)

    def block(self, rows: Index, precise: bool) -> Array:
        return self._evaluators[precise].square(self.fetch(rows), np.arange(len(rows)), self.team)

    def product(self, targets: Index, columns: Index, weights: Vector, precise: bool) -> Vector:
        totals = np.zeros(len(targets))
        if not len(targets):
            return totals
        if self.spread.formula.kind == LINEAR:
            return self._dataset.ask(
                tasks.projections, targets, self._weight_vector(columns, weights), self.spread.centre, team=self.team
            )
        for start in range(0, len(columns), self._step):
            some = slice(start, start + self._step)
            request = self._evaluators[precise], self.fetch(columns[some]).head, weights[some]
            totals += self._dataset.ask(tasks.kernel_sums, targets, *request, team=self.team)
        return totals

    def gram(self, rows: Index, precise: bool) -> Gram:
        return _ClusterGram(self, rows, precise)

    def value_ns(self, precise: bool) -> float:
        return self._evaluators[precise].value_ns

    def product_ns(self, targets: int, columns: int, precise: bool) -> float:
        return super().product_ns(targets, 8 if self.spread.formula.kind == LINEAR else columns, precise)

    def worth_fetching(self, precise: bool) -> int:
        """The most rows on which a round costs this process less than the waits for the workers would."""
        quicker_here = 3 * self.call_ns / (self.working_set / 2 * self.value_ns(precise))
        return max(_LOCAL_ROWS, int(min(quicker_here, self._dataset.shape[0] * _LOCAL_SHARE)))

    def omitted(self, rows: Index, weights: Vector) -> float:
        if self.spread.formula.kind != LINEAR:
            return 0.0
        return float((self._weight_vector(rows, weights) * self.spread.centre).sum())

    def _weight_vector(self, rows: Index, weights: Vector) -> Vector:
        return linear.weight_vector(self.fetch(rows), np.arange(len(rows)), weights, self.spread.centre)


class _ClusterGram(Gram):
    engine: ClusterEngine

    def subset(self, at: Index) -> Gram:
        engine, rows = self.engine, self.rows[at]
        if len(rows) > engine.worth_fetching(self.precise):
            return super().subset(at)
        local = local_engine(engine.fetch(rows), engine.spread.take(rows), engine.team, engine.budget)
        return local.gram(np.arange(len(rows)), self.precise)
