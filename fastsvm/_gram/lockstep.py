"""Runs several problems on one Gram matrix in lockstep, so that a kernel value is computed once for all of them.

A solver is a generator, which yields each large product that it needs and is sent the result. In lockstep, every
solver runs until it needs a product with the shared matrix. One sweep over the union of their columns then serves
them all. Which requests meet in a sweep depends only on the problems, and never on the threads.
"""

from collections.abc import Callable, Container, Generator, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fastsvm._gram.seam import Gram, Request, Solving
from fastsvm._native.arrays import Vector, arange, scattered
from fastsvm._native.threads import ThreadPool


def sharing_sweeps(solver: Solving[None], shared: Container[Gram]) -> Solving[None]:
    """The same solver, but only its products with one of the `shared` matrices are yielded."""
    with suppress(StopIteration):
        request = next(solver)
        while True:
            product = (yield request) if request.gram in shared else request.gram.product(*request[1:])
            del request
            request = solver.send(product)


def answer_all(requests: list[Request]) -> list[Vector]:
    """The product for each request, from one sweep for each matrix among them."""
    grams = dict.fromkeys(request.gram for request in requests)
    answers = {gram: iter(sweep(gram, [request for request in requests if request.gram is gram])) for gram in grams}
    return [next(answers[request.gram]) for request in requests]


def sweep(gram: Gram, requests: list[Request]) -> list[Vector]:
    count = len(gram.indices)
    is_row, is_column = np.zeros((2, count), bool)
    for request in requests:
        is_row[slice(None) if request.rows is None else request.rows] = is_column[request.columns] = True
    columns = np.flatnonzero(is_column)
    if not gram.traits.skips_tiles:  # rows that are sorted by class would make large partial sums
        columns = columns[scattered(len(columns))]
    column_of = np.empty(count, np.int64)
    column_of[columns] = arange(len(columns))
    weights = np.zeros((len(requests), len(columns)))
    for own, request in zip(weights, requests, strict=True):
        own[column_of[request.columns]] = request.weights
    totals = gram.products(columns, weights, np.flatnonzero(is_row))
    row_of = is_row.cumsum(dtype=np.int64) - 1
    return [own if rows is None else own[row_of[rows]] for own, (*_, rows) in zip(totals, requests, strict=True)]


def run_in_lockstep(
    solvers: Sequence[Generator[Any, Any, None]],
    answer: Callable[[list[Any]], Iterable[Any]],
    pool: ThreadPool,
    in_parallel: bool,
) -> None:
    """Run each solver until it yields, `answer` all their requests at once, and go round again until all have ended."""
    replies: dict[int, Any] = dict.fromkeys(range(len(solvers)))
    requests: dict[int, Any] = {}

    def resume(place: int) -> None:
        with suppress(StopIteration):
            requests[running[place]] = solvers[running[place]].send(replies.pop(running[place]))

    while running := list(replies):
        pool.run(resume, len(running), in_parallel)
        if waiting := sorted(requests):
            replies.update(zip(waiting, answer([requests.pop(number) for number in waiting]), strict=True))
