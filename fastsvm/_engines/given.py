"""Engines for kernels that the user supplies: a precomputed matrix, or a function."""

import warnings
from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from fastsvm._engines import stored
from fastsvm._engines.budget import Budget
from fastsvm._engines.cached import cached_gram
from fastsvm._engines.gram import Gram
from fastsvm._engines.rowwise import RowEngine, RowSource
from fastsvm._native.arrays import Array, Data, Index, Vector, chunks, dense, is_native, spaced
from fastsvm._native.caller import depth_of_caller
from fastsvm._native.threads import Team

_ASYMMETRY = 1e-5  # relative; a matrix computed in float32 passes
_CHECKED_ROWS = 256


def call_kernel(kernel: Callable[..., Data], A: Data, B: Data) -> Array:
    """kernel(A, B) as a checked float64 matrix."""
    values = kernel(A, B)
    values = np.asarray(dense(values), dtype=np.float64)
    if values.shape != (A.shape[0], B.shape[0]):
        raise ValueError(
            f"The kernel function returned shape {values.shape} for {A.shape[0]} and {B.shape[0]} rows. "
            "It must take two arrays of rows and return the matrix of their kernel values."
        )
    if not np.isfinite(values).all():
        raise ValueError("The kernel function returned values that are not finite (NaN or overflow).")
    return values


class _GivenEngine(RowEngine):
    _lengths: Vector

    @abstractmethod
    def fill(self, targets: Index, columns: Index, matrix: Array, matrix_rows: Index) -> None: ...

    def source(self, targets: Index, precise: bool, reused: bool = False) -> RowSource:
        return _GivenSource(self, targets)

    def lengths(self, rows: Index) -> Vector:
        return self._lengths[rows]

    def noise(self, rows: Index, precise: bool) -> Vector:
        return np.sqrt(4 * np.finfo(np.float64).eps) * self._lengths[rows]

    def _judge(self, diagonal: Vector, least: float, greatest: float, asymmetry: float) -> None:
        largest = max(greatest, -least)
        if largest > 1e280:
            raise ValueError("The kernel's values are so large that sums of them overflow. Scale them down.")
        if asymmetry > _ASYMMETRY * largest:
            raise ValueError(
                f"The kernel matrix is not symmetric: K[i, j] and K[j, i] differ by up to {asymmetry:.3g}. "
                "If that is rounding, use (K + K.T) / 2."
            )
        if least >= -_ASYMMETRY * largest and np.abs(diagonal).max() < _ASYMMETRY * largest:
            warnings.warn(
                "The kernel matrix has a zero diagonal and no negative entry, so it looks like a matrix of "
                "distances. A kernel measures similarity: try exp(-gamma * D**2).",
                UserWarning,
                stacklevel=depth_of_caller(),
            )
        # The diagonal bounds a positive semi-definite matrix; any other has only its largest entry.
        bounded = diagonal.min() >= 0 and largest <= diagonal.max() * (1 + _ASYMMETRY)
        self._lengths = np.sqrt(diagonal if bounded else np.full(len(diagonal), largest))


class _GivenSource(RowSource):
    def __init__(self, engine: _GivenEngine, targets: Index) -> None:
        self._engine, self._targets = engine, targets

    def fill(self, columns: Index, matrix: Array, matrix_rows: Index) -> None:
        self._engine.fill(self._targets, columns, matrix, matrix_rows)

    def add_product(self, columns: Index, weights: Vector, totals: Vector) -> None:
        if len(self._targets):
            self._engine.add_product_by_rows(self.fill, columns, weights, totals, precise=True)


class PrecomputedEngine(_GivenEngine):
    def __init__(self, matrix: Array, team: Team, budget: Budget) -> None:
        super().__init__(team, budget)
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"A precomputed kernel must be a square matrix, but X has shape {matrix.shape}.")
        self._matrix = matrix
        asymmetry = max(
            float(np.abs(matrix[some, some.start :] - matrix[some.start :, some].T.astype(np.float64)).max())
            for some in chunks(len(matrix), len(matrix))
        )
        self._judge(np.array(matrix.diagonal(), np.float64), float(matrix.min()), float(matrix.max()), asymmetry)

    def fill(self, targets: Index, columns: Index, matrix: Array, matrix_rows: Index) -> None:
        if is_native(self._matrix):
            stored.gather(self._matrix, columns, targets, matrix, matrix_rows, self.team)
        else:
            matrix[matrix_rows, : len(targets)] = self._matrix[np.ix_(columns, targets)]
            matrix[matrix_rows, len(targets) :] = 0

    def value_ns(self, precise: bool) -> float:
        return 2.0


class CallableEngine(_GivenEngine):
    concurrent = False  # the user's function need not be thread-safe
    call_ns = 200e3
    working_set = 512

    def __init__(self, kernel: Callable[..., Data], X: Data, team: Team, budget: Budget) -> None:
        super().__init__(team, budget)
        self._kernel, self._X = kernel, X
        count = X.shape[0]
        pieces = (X[start : start + _CHECKED_ROWS] for start in range(0, count, _CHECKED_ROWS))
        diagonal = np.concatenate([call_kernel(kernel, piece, piece).diagonal().copy() for piece in pieces])
        checked = spaced(count, _CHECKED_ROWS)
        sample = call_kernel(kernel, X[checked], X[checked])
        self._judge(diagonal, float(sample.min()), float(sample.max()), float(np.abs(sample - sample.T).max()))

    def fill(self, targets: Index, columns: Index, matrix: Array, matrix_rows: Index) -> None:
        A = self._X[columns]
        for some in chunks(len(targets), len(columns)):
            self.team.check()
            values = call_kernel(self._kernel, A, self._X[targets[some]])
            matrix[matrix_rows, some.start : some.start + values.shape[1]] = values
        matrix[matrix_rows, len(targets) :] = 0

    def gram(self, rows: Index, precise: bool) -> Gram:
        return cached_gram(self, rows, precise)

    def value_ns(self, precise: bool) -> float:
        return 20.0
