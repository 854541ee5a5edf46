"""Products with the linear kernel, which go through the weight vector w and compute no kernel values."""

import numpy as np

from fastsvm._costs import projection_ns
from fastsvm._native.arrays import Array, Index, Vector, chunk_rows, chunks, is_native
from fastsvm._native.jit import compiled
from fastsvm._native.segments import Segments
from fastsvm._native.simd import element
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.points import Points, SparsePart


def row_ns(points: Points) -> float:
    return projection_ns(points.dense.shape[1], points.mean_nonzeros)


def project(points: Points, rows: Index, w: Array, centre: Vector, pool: ThreadPool) -> Array:
    """(points[rows] - centre) @ w. For a matrix with a weight vector in each row, the result has a row for each."""
    W = w.reshape(-1, w.shape[-1])
    scores = np.empty((len(W), len(rows)))

    def task(start: int, stop: int) -> None:
        some = rows[start:stop]
        _project(*points.readable(some), centre, points.sparse, some, W, scores, start)

    most = None if is_native(points.dense) else chunk_rows(len(centre))
    pool.split(task, len(rows), len(W) * row_ns(points), most)
    return scores if w.ndim == 2 else scores[0]


def weight_vector(
    points: Points, rows: Index, weights: Vector, centre: Vector, segments: Segments | None = None
) -> Array:
    """weights @ (points[rows] - centre), with the dense features first and then the sparse ones.

    With `segments`, the result has a row for each problem.
    """
    edges = np.array([0, len(rows)], np.int64) if segments is None else segments.edges
    W, errors = np.zeros((len(edges) - 1, len(centre) + points.sparse_width)), np.zeros(len(centre))
    for some in chunks(len(rows), len(centre)):
        X, places = points.readable(rows[some])
        _accumulate(X, places, centre, points.sparse, rows[some], weights[some], edges - some.start, W, errors)
    return W[0] if segments is None else W


@compiled(dtype_args=1, allocates=False)
def _accumulate(
    X: Array,
    x_rows: Index,
    centre: Vector,
    sparse: SparsePart,
    rows: Index,
    weights: Vector,
    edges: Index,
    W: Array,
    errors: Vector,
) -> None:
    """`edges` count from the first of these rows. `errors` carries over from one call to the next."""
    for problem in range(len(W)):
        w = W[problem]
        for i in range(max(edges[problem], 0), min(edges[problem + 1], len(rows))):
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
                    feature = np.uint64(len(centre) + element(sparse.features, entry))
                    w[feature] += weight * element(sparse.values, entry)
            for column in range(len(centre) if i + 1 == edges[problem + 1] else 0):
                w[column] += errors[column]
                errors[column] = 0.0


@compiled(dtype_args=1, reorder_sums=True, allocates=False)
def _project(
    X: Array, x_rows: Index, centre: Vector, sparse: SparsePart, rows: Index, W: Array, out: Array, first: int
) -> None:
    for problem in range(len(W)):
        w = W[problem]
        for i in range(len(rows)):
            row = x_rows[i]
            total = 0.0
            for column in range(len(centre)):
                total += (X[row, column] - centre[column]) * w[column]
            if len(sparse.starts):
                for entry in range(sparse.starts[rows[i]], sparse.starts[rows[i] + 1]):
                    total += element(sparse.values, entry) * element(w, len(centre) + element(sparse.features, entry))
            out[problem, first + i] = total
