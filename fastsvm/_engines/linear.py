"""The engine for the linear kernel: a product goes through the weight vector w, and forms no kernel rows."""

import numpy as np

from fastsvm._engines.budget import Budget
from fastsvm._engines.evaluator import Evaluator
from fastsvm._engines.gram import FormulaEngine
from fastsvm._engines.points import Points, Tail
from fastsvm._engines.spread import Spread
from fastsvm._native.arrays import Array, Index, Vector, chunk_rows, chunks, is_native
from fastsvm._native.jit import compiled
from fastsvm._native.simd import element
from fastsvm._native.threads import Team


class LinearEngine(FormulaEngine):
    def __init__(self, points: Points, spread: Spread, team: Team, budget: Budget) -> None:
        super().__init__(spread, team, budget)
        self._points, self._centre = points, spread.centre
        self._evaluators = {precise: Evaluator(spread, points.tail_width, precise) for precise in (False, True)}

    def block(self, rows: Index, precise: bool) -> Array:
        return self._evaluators[precise].square(self._points, rows, self.team)

    def product(self, targets: Index, columns: Index, weights: Vector, precise: bool) -> Vector:
        w = weight_vector(self._points, columns, weights, self._centre)
        return project(self._points, targets, w, self._centre, self.team)

    def value_ns(self, precise: bool) -> float:
        return self._evaluators[precise].value_ns

    def product_ns(self, targets: int, columns: int, precise: bool) -> float:
        return (targets + 3 * columns) * row_ns(self._points) + self._points.tail_width

    def omitted(self, rows: Index, weights: Vector) -> float:
        w = weight_vector(self._points, rows, weights, self._centre)
        return float((w[: len(self._centre)] * self._centre).sum())


def row_ns(points: Points) -> float:
    return 4 + 0.4 * points.head.shape[1] + points.tail_length


def project(points: Points, rows: Index, w: Vector, centre: Vector, team: Team) -> Vector:
    """(rows - centre) @ w."""
    scores = np.empty(len(rows))

    def task(start: int, stop: int) -> None:
        some = rows[start:stop]
        _project(*points.readable(some), centre, points.tail, some, w, scores[start:stop])

    team.split(task, len(rows), row_ns(points), None if is_native(points.head) else chunk_rows(len(centre)))
    return scores


def weight_vector(points: Points, rows: Index, weights: Vector, centre: Vector) -> Vector:
    """The sum of weights * (rows - centre): the head's columns, then the tail's."""
    w, lost = np.zeros(len(centre) + points.tail_width), np.zeros(len(centre))
    for chunk in chunks(len(rows), len(centre)):
        _accumulate(*points.readable(rows[chunk]), centre, points.tail, rows[chunk], weights[chunk], w, lost)
    w[: len(centre)] += lost
    return w


@compiled(variants=1)
def _accumulate(
    X: Array, head_rows: Index, centre: Vector, tail: Tail, rows: Index, weights: Vector, w: Vector, lost: Vector
) -> None:
    for place in range(len(rows)):
        row, weight = head_rows[place], weights[place]
        for column in range(len(centre)):
            # On unscaled data the terms dwarf their sum, so keep what each addition rounds away.
            term = weight * (X[row, column] - centre[column])
            total = w[column] + term
            kept = total - w[column]
            lost[column] += (w[column] - (total - kept)) + (term - kept)
            w[column] = total
        if len(tail.starts):
            for entry in range(tail.starts[rows[place]], tail.starts[rows[place] + 1]):
                w[np.uint64(len(centre) + element(tail.features, entry))] += weight * element(tail.values, entry)


@compiled(variants=1, reorder_sums=True)
def _project(X: Array, head_rows: Index, centre: Vector, tail: Tail, rows: Index, w: Vector, out: Vector) -> None:
    for place in range(len(rows)):
        row, total = head_rows[place], 0.0
        for column in range(len(centre)):
            total += (X[row, column] - centre[column]) * w[column]
        if len(tail.starts):
            for entry in range(tail.starts[rows[place]], tail.starts[rows[place] + 1]):
                total += element(tail.values, entry) * element(w, len(centre) + element(tail.features, entry))
        out[place] = total
