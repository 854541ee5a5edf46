"""Back ends for kernels that the user supplies: a precomputed matrix, or a function. They work in float64."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
import scipy.sparse as sp

from fastsvm._backends.cpu.dataset import HostDataset
from fastsvm._backends.function_rows import take_rows
from fastsvm._costs import FUNCTION_COSTS, PRECOMPUTED_COSTS, GramCosts
from fastsvm._gram import row_loops
from fastsvm._gram.budget import MemoryBudget
from fastsvm._gram.cached import CachedGram
from fastsvm._gram.row_backend import RowBackend, RowSource, add_product_by_rows
from fastsvm._gram.seam import Filling, Gram
from fastsvm._native.arrays import FLOAT64, Array, Data, Dtype, Index, Vector, chunks, is_native, spaced, to_dense
from fastsvm._native.caller import warn
from fastsvm._native.threads import ThreadPool

_ASYMMETRY = 1e-5  # relative to the largest value, and loose enough for a matrix that was computed in float32
_CHECKED_ROWS = 256


@dataclass(frozen=True)
class UserKernel:
    """A kernel function, or with None a precomputed kernel. It has the descriptive members of a `KernelSpec`."""

    function: Callable[..., Data] | None = None
    linear_constant = 0.0
    may_be_linear = True

    @property
    def name(self) -> str:
        return "precomputed" if self.function is None else "callable"

    @property
    def parameters(self) -> dict[str, Any]:
        return {} if self.function is None else {"function": self.function}


def call_kernel(kernel: Callable[..., Data], A: Data, B: Data) -> Array:
    """kernel(A, B) as a checked float64 matrix."""
    values = np.asarray(to_dense(kernel(A, B)), dtype=np.float64)
    if values.shape != (A.shape[0], B.shape[0]):
        raise ValueError(
            f"The kernel function returned shape {values.shape} for {A.shape[0]} and {B.shape[0]} rows. "
            "It must take two arrays of rows and return the matrix of their kernel values."
        )
    if not np.isfinite(values).all():
        raise ValueError("The kernel function returned values that are not finite (NaN or overflow).")
    return values


class FunctionDataset(HostDataset):
    """The rows of a kernel function, which keep their type."""

    def take(self, rows: Index) -> Data:
        return take_rows(self.X, rows)

    def rows_to_score(self, rows: Index) -> Data:
        return self.take(rows)

    def row_keys(self, rows: Index) -> Array:
        values = self.X if sp.issparse(self.X) else np.asarray(self.X)
        if values.dtype.kind in "fb" or (values.dtype.kind in "iu" and values.dtype.itemsize < 8):
            return super().row_keys(rows)
        pieces = (to_dense(values[row : row + 1]).tolist() for row in rows.tolist())
        return np.array([int(joblib.hash(piece)[:16], 16) for piece in pieces], np.uint64)


class PrecomputedDataset(HostDataset):
    """A square matrix of kernel values."""

    def subset(self, rows: Index) -> "PrecomputedDataset":
        return PrecomputedDataset(self.X[np.ix_(rows, rows)])

    def row_keys(self, rows: Index) -> Array:
        """The first row at no distance from each. Their values need not be equal, as they were rounded apart."""
        diagonal = self.X.diagonal()
        firsts = []
        for some in chunks(len(rows), len(diagonal)):
            distances = np.abs(diagonal + diagonal[rows[some], None] - 2 * to_dense(self.take(rows[some])))
            firsts.append((distances <= _ASYMMETRY * distances.mean(axis=1, keepdims=True)).argmax(axis=1))
        return np.concatenate(firsts).astype(np.uint64)


class _UserBackend(RowBackend):
    @abstractmethod
    def fill(self, rows: Index, columns: Index, out: Array, out_rows: Index) -> None:
        """`RowSource.fill` for these rows."""

    def source(self, rows: Index, dtype: Dtype, reused: bool = False) -> RowSource:
        return _UserSource(self, rows)

    def error_factors(self, dtype: Dtype) -> Vector:
        return np.sqrt(4 * np.finfo(np.float64).eps) * self.sqrt_diagonal

    def _check_and_measure(self, diagonal: Vector, values: Array, asymmetry: float) -> None:
        """Refuse a matrix that cannot be a kernel, and set `sqrt_diagonal`. `values` may be only a sample of it."""
        least = float(values.min())
        largest = max(float(values.max()), -least)
        if largest > 1e280:
            raise ValueError("The kernel's values are so large that sums of them overflow. Scale them down.")
        if asymmetry > _ASYMMETRY * largest:
            raise ValueError(
                f"The kernel matrix is not symmetric: K[i, j] and K[j, i] differ by up to {asymmetry:.3g}. "
                "If that is rounding, use (K + K.T) / 2."
            )
        if least >= -_ASYMMETRY * largest and np.abs(diagonal).max() < _ASYMMETRY * largest:
            warn(
                "The kernel matrix has a zero diagonal and no negative entry, so it looks like a matrix of "
                "distances. A kernel measures similarity: try exp(-gamma * D**2)."
            )
        # A positive semi-definite matrix is bounded by its diagonal. Any other is bounded only by its largest entry.
        bounded = diagonal.min() >= 0 and largest <= diagonal.max() * (1 + _ASYMMETRY)
        self.sqrt_diagonal = np.sqrt(diagonal if bounded else np.full(len(diagonal), largest))


class _UserSource(RowSource):
    def __init__(self, backend: _UserBackend, rows: Index) -> None:
        self._backend, self._rows = backend, rows

    def fill(self, columns: Index, out: Array, out_rows: Index) -> None:
        self._backend.fill(self._rows, columns, out, out_rows)

    def add_product(self, columns: Index, weights: Vector, totals: Vector) -> None:
        if len(self._rows):
            add_product_by_rows(self.fill, columns, weights, totals, FLOAT64, self._backend.pool)


class PrecomputedBackend(_UserBackend):
    def __init__(self, matrix: Array, pool: ThreadPool, budget: MemoryBudget) -> None:
        super().__init__(pool, budget)
        self._matrix = matrix
        asymmetry = max(
            float(np.abs(matrix[some, some.start :] - matrix[some.start :, some].T.astype(np.float64)).max())
            for some in chunks(len(matrix), len(matrix))
        )
        self._check_and_measure(np.array(matrix.diagonal(), np.float64), matrix, asymmetry)

    def fill(self, rows: Index, columns: Index, out: Array, out_rows: Index) -> None:
        if is_native(self._matrix):
            row_loops.gather(self._matrix, columns, rows, out, out_rows, self.pool)
        else:
            out[out_rows, : len(rows)] = self._matrix[np.ix_(columns, rows)]
            out[out_rows, len(rows) :] = 0

    def costs(self, dtype: Dtype) -> GramCosts:
        return PRECOMPUTED_COSTS


class FunctionBackend(_UserBackend):
    thread_safe = False  # we cannot know that the user's function is

    def __init__(self, kernel: Callable[..., Data], X: Data, pool: ThreadPool, budget: MemoryBudget) -> None:
        super().__init__(pool, budget)
        self._kernel = kernel
        self._X = X
        count = X.shape[0]
        pieces = (take_rows(X, slice(start, start + _CHECKED_ROWS)) for start in range(0, count, _CHECKED_ROWS))
        diagonal = np.concatenate([call_kernel(kernel, piece, piece).diagonal().copy() for piece in pieces])
        checked = take_rows(X, spaced(count, _CHECKED_ROWS))
        sample = call_kernel(kernel, checked, checked)
        self._check_and_measure(diagonal, sample, float(np.abs(sample - sample.T).max()))

    def fill(self, rows: Index, columns: Index, out: Array, out_rows: Index) -> None:
        A = take_rows(self._X, columns)
        for some in chunks(len(rows), len(columns)):
            self.pool.raise_if_failed()
            values = call_kernel(self._kernel, A, take_rows(self._X, rows[some]))
            out[out_rows, some.start : some.start + values.shape[1]] = values
        out[out_rows, len(rows) :] = 0

    def usual_filling(self, dtype: Dtype) -> Filling:
        return Filling.ON_FIRST_USE

    def gram(self, indices: Index, dtype: Dtype, filling: Filling | None) -> Gram:
        return CachedGram(self, indices, dtype, filling)

    def costs(self, dtype: Dtype) -> GramCosts:
        return FUNCTION_COSTS
