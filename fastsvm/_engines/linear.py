"""The engine for the linear kernel: a product goes through the weight vector w, and forms no kernel rows."""

import numpy as np

from fastsvm._engines.budget import Budget
from fastsvm._engines.evaluator import Evaluator, Spread, Targets, working_dtype
from fastsvm._engines.formula import LINEAR, Formula
from fastsvm._engines.gram import Engine
from fastsvm._engines.points import Points, Tail, chunk_rows, chunks, is_native
from fastsvm._engines.tiles import padded
from fastsvm._native.arrays import Array, Index, Vector, aligned_empty
from fastsvm._native.jit import compiled
from fastsvm._native.simd import element
from fastsvm._native.threads import Team


class LinearEngine(Engine):
    """If every problem's coefficients sum to zero (`movable`), rows are centred: it shifts only the intercept."""

    definite = True

    def __init__(
        self, formula: Formula, points: Points, rows: Index, movable: bool, team: Team, budget: Budget
    ) -> None:
        super().__init__(team, budget)
        self._points, self._constant = points, formula.coef0
        self._centre = points.centre(rows) if movable else np.zeros(points.head.shape[1])
        spread = Spread.measure(Formula(LINEAR), points, rows, self._centre)
        spread.refuse_overflow()
        self._lengths, self.fits_float32 = spread.lengths, spread.fits_float32
        self._evaluators = {precise: Evaluator(spread, points.tail_width, precise) for precise in (False, True)}

    def block(self, rows: Index, precise: bool) -> Array:
        evaluator = self._evaluators[precise]
        block = aligned_empty((len(rows), padded(len(rows))), working_dtype(precise))
        columns = evaluator.pack_columns(self._points, rows)
        evaluator.fill(Targets(self._points, rows), columns, block, np.arange(len(rows)), self.team)
        return block

    def product(self, targets: Index, columns: Index, weights: Vector, precise: bool) -> Vector:
        w = weight_vector(self._points, columns, weights, self._centre)
        return project(self._points, targets, w, self._centre, self.team)

    def lengths(self, rows: Index) -> Vector:
        return self._lengths[rows]

    def noise(self, rows: Index, precise: bool) -> Vector:
        return np.sqrt(np.finfo(np.float64).eps) * self._lengths[rows]  # only blocks are ever float32

    def value_ns(self, precise: bool) -> float:
        return self._evaluators[precise].value_ns

    def product_ns(self, targets: int, columns: int, precise: bool) -> float:
        return (targets + 3 * columns) * row_ns(self._points) + self._points.tail_width

    def omitted(self, rows: Index, weights: Vector) -> float:
        w = weight_vector(self._points, rows, weights, self._centre)
        return float((w[: len(self._centre)] * self._centre).sum() + self._constant * weights.sum())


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
