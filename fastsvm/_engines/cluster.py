"""The Dask engine. Rows stay on the workers, which compute kernel products for their own chunks.

Every request is an ordinary task on the chunks' futures and keeps no state, so if a worker dies the scheduler
recomputes its chunks and repeats the task, with the same result.
"""

import copy
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from fastsvm._engines import linear
from fastsvm._engines.budget import Budget
from fastsvm._engines.cache import RowDirectory
from fastsvm._engines.datasets import Dataset, HostDataset, local_engine, require_formula
from fastsvm._engines.evaluator import Evaluator, Targets, single_sum
from fastsvm._engines.formula import LINEAR, AnyKernel
from fastsvm._engines.gram import Engine, FormulaEngine, Gram
from fastsvm._engines.points import Points, chunks
from fastsvm._engines.spread import Spread
from fastsvm._engines.tiles import BATCH, padded
from fastsvm._native.arrays import Array, Data, Index, Vector, spaced
from fastsvm._native.threads import Team

_LOCAL_ROWS = 4096  # a level this small is fetched as one working set
_REQUEST_BYTES = 1 << 22
_POLL_SECONDS = 0.2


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


def _checked_chunk(chunk: Any) -> Array:
    if not isinstance(chunk, np.ndarray) or np.ma.is_masked(chunk):
        raise ValueError(f"The chunks of a Dask array must be dense NumPy arrays; got {type(chunk).__name__}.")
    if not all(np.isfinite(chunk[some]).all() for some in chunks(*chunk.shape)):
        raise ValueError("Input X contains NaN or infinity.")
    return np.asarray(chunk)


def _on_chunks(function: Callable[..., Array], arrays: list[Array], request: "_Request") -> list[Array]:
    return [
        function(array, np.arange(len(array)) if rows is None else rows.astype(np.int64), *request.arguments)
        for array, rows in zip(arrays, request.rows, strict=True)
    ]


class _Request:
    """Opaque to Dask, which would otherwise search the arguments for tasks."""

    def __init__(self, rows: list[Array | None], arguments: tuple[Any, ...]) -> None:
        self.rows, self.arguments = rows, arguments


def _copy_rows(chunk: Array, rows: Index) -> Array:
    return HostDataset(chunk).take(rows)


def _row_moments(chunk: Array, rows: Index) -> Array:
    """The mean and variance of each row."""
    pieces = (chunk[rows[some]].astype(np.float64) for some in chunks(len(rows), chunk.shape[1]))
    return np.concatenate([np.column_stack([piece.mean(axis=1), piece.var(axis=1)]) for piece in pieces])


def _head_norms(chunk: Array, rows: Index, centre: Vector) -> Array:
    return Points(chunk).head_norms(np.array(centre), rows)


def _kernel_sums(chunk: Array, rows: Index, evaluator: Evaluator, columns: Array, weights: Vector) -> Array:
    totals, evaluator = np.zeros((1, padded(len(rows)))), copy.deepcopy(evaluator)  # what arrives may be read-only
    packed = evaluator.pack_columns(Points(columns), np.arange(len(columns)))
    with Team(1) as team:
        evaluator.add_sums(Targets(Points(chunk), rows), packed, single_sum(np.array(weights)), totals, team)
    return totals[0, : len(rows)]


def _projections(chunk: Array, rows: Index, w: Vector, centre: Vector) -> Array:
    with Team(1) as team:
        return linear.project(Points(chunk), rows, np.array(w), np.array(centre), team)


class ClusterDataset(Dataset):
    def __init__(self, X: Data) -> None:
        from dask import delayed

        self._client = _active_client()
        pieces = [delayed(_checked_chunk)(piece) for piece in X.rechunk({1: -1}).to_delayed().ravel()]
        self._chunks = self._client.compute(pieces)
        sizes = self._client.gather(self._client.map(len, self._chunks))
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
        if time.monotonic() - self._located > 5:  # workers come and go
            self._locate()
        order = np.argsort(rows, kind="stable")
        ordered = rows[order]
        edges = np.searchsorted(ordered, self._starts)
        members = defaultdict(list)
        for chunk in np.flatnonzero(np.diff(edges)):
            members[self._groups[chunk]].append(chunk)

        def share(chunk: int) -> Array | None:
            local = ordered[edges[chunk] : edges[chunk + 1]] - self._starts[chunk]
            size = self._starts[chunk + 1] - self._starts[chunk]
            return None if len(local) == size and np.diff(local).all() else local.astype(np.min_scalar_type(size))

        futures = [
            self._client.submit(
                _on_chunks,
                function,
                [self._chunks[chunk] for chunk in group],
                _Request([share(chunk) for chunk in group], arguments),
                pure=False,
            )
            for group in members.values()
        ]
        pieces = dict(zip(chain(*members.values()), chain(*self._gather(futures, team)), strict=True))
        joined = np.concatenate([pieces[chunk] for chunk in sorted(pieces)])
        answer = np.empty_like(joined)
        answer[order] = joined
        return answer

    def _gather(self, futures: list[Any], team: Team | None) -> list[list[Array]]:
        if team is not None and threading.current_thread() is not threading.main_thread():
            from distributed import wait

            while not all(future.done() for future in futures):  # Ctrl-C reaches only the main thread
                team.check()
                with suppress(TimeoutError):
                    wait(futures, timeout=_POLL_SECONDS)
        return self._client.gather(futures)

    def variance(self, weights: Vector) -> float:
        used = np.flatnonzero(weights)
        means, variances = self.ask(_row_moments, used).T
        return float(
            np.average(variances + (means - np.average(means, weights=weights[used])) ** 2, weights=weights[used])
        )

    def take(self, rows: Index) -> Data:
        return self.ask(_copy_rows, rows) if len(rows) else np.empty((0, self.shape[1]))

    def rows_to_score(self, rows: Index) -> Data:
        return (self.X.compute_chunk_sizes() if np.isnan(self.X.shape[0]) else self.X)[rows]

    def engine(
        self, kernel: AnyKernel, rows: Index, labels: Vector, movable: bool, team: Team, budget: Budget
    ) -> tuple[Engine, Index]:
        formula, centre, norms = (
            require_formula(kernel, "A Dask array"),
            np.zeros(self.shape[1]),
            np.zeros(self.shape[0]),
        )
        if Spread.is_centred(formula, movable):
            centre = self.take(rows[spaced(len(rows), 64)]).mean(axis=0)
        norms[rows] = self.ask(_head_norms, rows, centre)
        return ClusterEngine(self, Spread(formula, centre, norms, np.zeros_like(norms)), team, budget), np.arange(
            len(rows)
        )


class ClusterEngine(FormulaEngine):
    call_ns = 8e6
    working_set = 2048

    def __init__(self, dataset: ClusterDataset, spread: Spread, team: Team, budget: Budget) -> None:
        super().__init__(spread, team, budget)
        self._dataset, (count, width) = dataset, dataset.shape
        self._evaluators = {precise: Evaluator(spread, 0, precise) for precise in (False, True)}
        self._step = max(1, _REQUEST_BYTES // (8 * width) // BATCH) * BATCH
        # Rows that were in a working set are soon wanted again, as columns.
        capacity = budget.lend(self, 8 * count * width, 0, share=0.25) // (8 * width)
        self._directory, self._fetched = RowDirectory(count, capacity), np.empty((capacity, width))

    def fetch(self, rows: Index) -> Points:
        with self._directory.reading(rows) as slots:
            absent, copies = slots < 0, np.empty((len(rows), self._fetched.shape[1]))
            copies[~absent] = self._fetched[slots[~absent]]
        if absent.any():
            missing, repeats = np.unique(rows[absent], return_inverse=True)
            arrived = self._dataset.ask(_copy_rows, missing, team=self.team)
            copies[absent] = arrived[repeats]
            with self._directory.writing(len(missing)) as vacant:
                if vacant is not None:
                    self._fetched[vacant] = arrived
                    self._directory.publish(missing, vacant)
        return Points(copies)

    def block(self, rows: Index, precise: bool) -> Array:
        return self._evaluators[precise].square(self.fetch(rows), np.arange(len(rows)), self.team)

    def product(self, targets: Index, columns: Index, weights: Vector, precise: bool) -> Vector:
        totals = np.zeros(len(targets))
        if not len(targets):
            return totals
        if self.spread.formula.kind == LINEAR:
            return self._dataset.ask(
                _projections, targets, self._weight_vector(columns, weights), self.spread.centre, team=self.team
            )
        for start in range(0, len(columns), self._step):
            some = slice(start, start + self._step)
            request = self._evaluators[precise], self.fetch(columns[some]).head, weights[some]
            totals += self._dataset.ask(_kernel_sums, targets, *request, team=self.team)
        return totals

    def gram(self, rows: Index, precise: bool) -> Gram:
        return _ClusterGram(self, rows, precise)

    def value_ns(self, precise: bool) -> float:
        return self._evaluators[precise].value_ns

    def product_ns(self, targets: int, columns: int, precise: bool) -> float:
        return super().product_ns(targets, 8 if self.spread.formula.kind == LINEAR else columns, precise)

    def omitted(self, rows: Index, weights: Vector) -> float:
        if self.spread.formula.kind != LINEAR:
            return 0.0
        return float((self._weight_vector(rows, weights) * self.spread.centre).sum())

    def _weight_vector(self, rows: Index, weights: Vector) -> Vector:
        return linear.weight_vector(self.fetch(rows), np.arange(len(rows)), weights, self.spread.centre)


class _ClusterGram(Gram):
    engine: ClusterEngine

    def subset(self, at: Index) -> Gram:
        if len(at) > _LOCAL_ROWS:
            return super().subset(at)
        engine, rows = self.engine, self.rows[at]
        local = local_engine(engine.fetch(rows), engine.spread.take(rows), engine.team, engine.budget)
        return local.gram(np.arange(len(rows)), self.precise)


def map_lazily(function: Callable[[Array], Array], X: Data, example: Array) -> Data:
    """A Dask array of `function` on each chunk of rows. `example` is its result for one row."""
    import cloudpickle
    from dask import delayed

    # Pickled now, so that a later refit cannot change the answer; and loaded once for each worker.
    loaded = delayed(cloudpickle.loads)(cloudpickle.dumps((function, example[:0])))
    X = X.rechunk({1: -1})
    if example.ndim == 1:
        return X.map_blocks(_map_chunk, loaded, drop_axis=1, meta=example[:0])
    return X.map_blocks(_map_chunk, loaded, chunks=(X.chunks[0], (example.shape[1],)), meta=example[:0])


def _map_chunk(chunk: Array, loaded: tuple[Callable[[Array], Array], Array]) -> Array:
    function, nothing = loaded
    return function(chunk) if chunk.shape[0] else nothing
