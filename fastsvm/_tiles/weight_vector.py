"""Products with the linear kernel, which go through the weight vector w and compute no kernel values."""

import numpy as np

from fastsvm._costs import projection_ns
from fastsvm._native.arrays import Array, Index, Vector, chunk_rows, chunks, is_native
from fastsvm._native.jit import compiled
from fastsvm._native.simd import element
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.points import Points, SparsePart


def row_ns(points: Points) -> float:
    return projection_ns(points.dense.shape[1], points.mean_nonzeros)


def project(points: Points, rows: Index, w: Vector, centre: Vector, pool: ThreadPool) -> Vector:
    """(points[rows] - centre) @ w."""
    scores = np.empty(len(rows))

    def task(start: int, stop: int) -> None:
        some = rows[start:stop]
        _project(*points.readable(some), centre, points.sparse, some, w, scores[start:stop])

    pool.split(task, len(rows), row_ns(points), None if is_native(points.dense) else chunk_rows(len(centre)))
    return scores


def weight_vector(points: Points, rows: Index, weights: Vector, centre: Vector) -> Vector:
    """weights @ (points[rows] - centre), with the dense features first and then the sparse ones."""
    w, errors = np.zeros(len(centre) + points.sparse_width), np.zeros(len(centre))
    for chunk in chunks(len(rows), len(centre)):
        _accumulate(*points.readable(rows[chunk]), centre, points.sparse, rows[chunk], weights[chunk], w, errors)
    w[: len(centre)] += errors
    return w


@compiled(dtype_args=1)
def _accumulate(
    X: Array,
    x_rows: Index,
    centre: Vector,
    sparse: SparsePart,
    rows: Index,
    weights: Vector,
    w: Vector,
    errors: Vector,
) -> None:
    for i in range(len(rows)):
        row, weight = x_rows[i], weights[i]
        for column in range(len(centre)):
            # On unscaled data the terms dwarf their sum, so this is a compensated summation.
            term = weight * (X[row, column] - centre[column])
            total = w[column] + term
            kept = total - w[column]
            errors[column] += (w[column] - (total - kept)) + (term - kept)
            w[column] = total
        if len(sparse.starts):
            for entry in range(sparse.starts[rows[i]], sparse.starts[rows[i] + 1]):
                w[np.uint64(len(centre) + element(sparse.features, entry))] += weight * element(sparse.values, entry)


@compiled(dtype_args=1, reorder_sums=True)
def _project(X: Array, x_rows: Index, centre: Vector, sparse: SparsePart, rows: Index, w: Vector, out: Vector) -> None:
    for i in range(len(rows)):
        row = x_rows[i]
        total = 0.0
        for column in range(len(centre)):
            total += (X[row, column] - centre[column]) * w[column]
        if len(sparse.starts):
            for entry in range(sparse.starts[rows[i]], sparse.starts[rows[i] + 1]):
                total += element(sparse.values, entry) * element(w, len(centre) + element(sparse.features, entry))
        out[i] = total
