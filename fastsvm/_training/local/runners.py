"""Gathers the rows of each cell and solves it: on this process's threads, or on Dask's workers."""

import math
import pickle
import time
import warnings
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from fastsvm._backends.dask.dataset import DaskDataset
from fastsvm._gram.budget import MemoryBudget
from fastsvm._native.arrays import Array, Vector, arange, chunks
from fastsvm._native.threads import ThreadPool
from fastsvm._training.fit import Fit
from fastsvm._training.local.cells import Cell, Correction, Corrector, Partition, Routed

_SPAN_ROWS = 1 << 19  # are routed to their cells at a time
_GROUP_VALUES = 1 << 25  # of X, in the group of cells that one of Dask's tasks solves
_GROUPS_PER_THREAD = 4
_POLL_SECONDS = 0.02


def correct_cells(fit: Fit, weights: Vector, partition: Partition, corrector: Corrector) -> dict[int, Correction]:
    """The corrections of the cells that were reached before the deadline, by their numbers."""
    if isinstance(fit.dataset, DaskDataset):
        return _collect(fit, fit.dataset, _submit(fit, fit.dataset, weights, partition, corrector))
    spans = chunks(len(weights), 1, _SPAN_ROWS)
    routed: dict[int, Routed] = {}
    corrections: dict[int, Correction] = {}

    def route(span: int) -> None:
        if fit.seconds_left > 0:
            routed[span] = partition.route(fit.dataset.X[spans[span]], weights[spans[span]])

    def solve(number: int) -> None:
        if fit.seconds_left > 0:
            rows = np.concatenate([routed[k].of_cells(number, number + 1) + s.start for k, s in enumerate(spans)])
            cell = Cell(number, rows, fit.dataset.take(rows), fit.reduction.labels[rows], weights[rows])
            corrections[number] = corrector.correct(cell, fit.pool, fit.budget)
            fit.progress.advance()

    fit.pool.run(route, len(spans))
    fit.pool.run(solve, partition.tree.n_cells)
    return corrections


@dataclass
class _Span:
    """Some consecutive rows of one chunk. This and `_Piece` are not tuples, so Dask does not search them for tasks."""

    first_row: int  # of all the training data
    in_chunk: slice
    labels: Vector
    weights: Vector


@dataclass
class _Piece:
    """The rows that one span gives to a group of cells, grouped by cell."""

    starts: Array
    columns: tuple[Array, ...]  # the members of a `Cell` that have an entry for each row


def _submit(fit: Fit, dataset: DaskDataset, weights: Vector, partition: Partition, corrector: Corrector) -> list[Any]:
    """A future for each group of cells. No task has state, so the scheduler can repeat what a dead worker had done."""
    n_cells = partition.tree.n_cells
    n_groups = max(_GROUPS_PER_THREAD * dataset.n_threads, math.ceil(2 * math.prod(dataset.shape) / _GROUP_VALUES))
    edges = np.unique(arange(n_groups + 1) * n_cells // n_groups).tolist()

    def submit(function: Any, *arguments: Any) -> Any:
        return dataset.client.submit(function, *arguments, pure=False)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # scattered data would be lost with its worker
        timeless = replace(corrector, settings=fit.settings.with_options(deadline=math.inf))  # a worker's clock differs
        sent_partition, sent_corrector = (submit(pickle.loads, pickle.dumps(each)) for each in (partition, timeless))
    routed = []
    for chunk, (start, end) in zip(dataset.chunks, pairwise(dataset.starts.tolist()), strict=True):
        for some in chunks(end - start, 1, _SPAN_ROWS):
            rows = slice(start + some.start, start + some.stop)
            span = _Span(rows.start, some, fit.reduction.labels[rows], weights[rows])
            routed.append((chunk, submit(_route, chunk, span, sent_partition)))
    cache_size = fit.budget.size / 2**20 if fit.budget.set_by_user else None
    return [
        submit(_solve_group, first, [submit(_cut, *each, first, end) for each in routed], sent_corrector, cache_size)
        for first, end in pairwise(edges)
    ]


def _collect(fit: Fit, dataset: DaskDataset, groups: list[Any]) -> dict[int, Correction]:
    corrections: dict[int, Correction] = {}
    try:
        while groups and fit.seconds_left > 0:
            if not (done := {future for future in groups if future.done()}):
                time.sleep(_POLL_SECONDS)
            for solved in map(pickle.loads, dataset.gather(list(done), None) if done else ()):
                corrections |= solved
                fit.progress.advance(len(solved))
            groups = [future for future in groups if future not in done]
    finally:
        dataset.client.cancel(groups)
    return corrections


def _route(chunk: Array, span: _Span, partition: Partition) -> tuple[_Span, Routed]:
    return span, partition.route(chunk[span.in_chunk], span.weights)


def _cut(chunk: Array, routed: tuple[_Span, Routed], first: int, end: int) -> _Piece:
    span, members = routed
    rows = members.of_cells(first, end)
    columns = span.first_row + rows, chunk[span.in_chunk][rows], span.labels[rows], span.weights[rows]
    return _Piece(members.starts[first : end + 1] - members.starts[first], columns)


def _solve_group(first: int, pieces: list[_Piece], corrector: Corrector, cache_size: float | None) -> bytes:
    corrections = {}
    with ThreadPool(1) as pool, MemoryBudget.for_cache_size(cache_size) as budget:
        for place in range(len(pieces[0].starts) - 1):
            parts = [[column[slice(*piece.starts[place : place + 2])] for column in piece.columns] for piece in pieces]
            rows, X, labels, weights = map(np.concatenate, zip(*parts, strict=True))
            cell = Cell(first + place, rows, X.astype(np.float64), labels, weights)
            corrections[cell.number] = corrector.correct(cell, pool, budget)
    return pickle.dumps(corrections)  # Dask would turn the named tuples into plain ones
