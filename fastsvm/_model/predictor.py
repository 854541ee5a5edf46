"""Evaluates a score function on new rows, piece by piece, for all of its binary problems at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from fastsvm._backends.function_rows import in_form_of, take_rows
from fastsvm._backends.gpu.dataset import to_gpu
from fastsvm._backends.gpu.device import GPU
from fastsvm._backends.gpu.tiles import GPUEvaluator, measure
from fastsvm._backends.user_kernel import call_kernel
from fastsvm._costs import prediction_ns, tile_value_ns
from fastsvm._native import arrays
from fastsvm._native.arrays import FLOAT64, Array, Data, Index, Vector, arange, chunk_rows, mean_width, to_dense
from fastsvm._native.segments import Segments
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.kernel_spec import KernelSpec
from fastsvm._tiles.small_tile import compare_rows, kernel_values, weighted_sums

_PIECE_VALUES = 1 << 18  # kernel values of a small model; with fewer the Python counts, and more leave the cache

# From (rows, problems) sums and bounds on their errors, which rows' labels those errors cannot change.
AreSure: TypeAlias = Callable[[Array, Array], Array]


class Terms(NamedTuple):
    """The coefficients of each binary problem, end to end."""

    problems: Segments
    columns: Index  # the support vector of each
    coef: Vector


class Labelling(NamedTuple):
    """How a classifier's (rows, problems) sums become labels."""

    finish: Callable[[Array], Array]
    are_sure: AreSure
    intercepts: Vector
    classes: Array


class Predictor(ABC):
    """Holds whatever is worth preparing once. A row's scores never depend on the other rows that come with it."""

    n_problems: int
    row_ns: float  # the modelled cost of one row, by which the work is shared among threads
    dense_width = 0  # the values in a copy of a row, however sparse the row is
    thread_safe = True
    takes_gpu_arrays = False

    @abstractmethod
    def sums(self, X: Data, pool: ThreadPool) -> Array:
        """The scores without intercepts, with shape (problems, rows), for a piece of X that is small enough to copy."""

    def is_stale(self) -> bool:
        """Whether it must be built again, because the caller has moved to another GPU."""
        return False

    def cost_ns(self, X: Data) -> float:
        """`row_ns`, for a predictor whose cost depends on the rows."""
        return self.row_ns

    def most_rows(self, X: Data) -> int:
        """The size of a piece for `sums`."""
        return chunk_rows(max(mean_width(X), self.dense_width, self.n_problems))

    def labels(self, X: Data, labelling: Labelling, pool: ThreadPool) -> Array:
        """`map`, for labels, which need only some of the sums, and accurate ones only where they are close."""
        return self.map(X, labelling.finish, pool)

    def map(self, X: Data, finish: Callable[[Array], Array], pool: ThreadPool) -> Array:
        """Apply `finish` to the (rows, problems) sums of each piece of X, and join the results."""
        pieces: dict[int, Array] = {}

        def task(start: int, stop: int) -> None:
            sums = self.sums(X if stop - start == X.shape[0] else take_rows(X, slice(start, stop)), pool)
            if not np.isfinite(sums).all():
                raise ValueError("The kernel overflows float64 on some rows of X. Are they scaled as in training?")
            pieces[start] = finish(sums.T)

        most = self.most_rows(X)
        if self.thread_safe:
            pool.split(task, X.shape[0], self.cost_ns(X), most, least=256)
        else:
            for start in range(0, X.shape[0], most):
                task(start, min(start + most, X.shape[0]))
        return pieces[0] if len(pieces) == 1 else np.concatenate([pieces[start] for start in sorted(pieces)])


class ZeroPredictor(Predictor):
    """For a model with no support vectors, whose scores are its intercepts."""

    row_ns = 1.0

    def __init__(self, n_problems: int) -> None:
        self.n_problems = n_problems

    def sums(self, X: Data, pool: ThreadPool) -> Array:
        return np.zeros((self.n_problems, X.shape[0]))


class SmallPredictor(Predictor):
    """Works in float64 on few dense rows as they are, where preparing a `TilePredictor` would outlast the fit."""

    def __init__(self, kernel: KernelSpec, vectors: Array, terms: Terms) -> None:
        self._kernel = kernel
        self._vectors = np.ascontiguousarray(vectors, np.float64)
        self._terms = terms
        self.n_problems = terms.problems.count
        count, self.dense_width = vectors.shape
        value_ns = tile_value_ns(self.dense_width, 0, False, 8)
        self.row_ns = prediction_ns(count, value_ns, len(terms.coef), self.n_problems)

    def most_rows(self, X: Data) -> int:
        return min(4 * super().most_rows(X), chunk_rows(len(self._vectors), _PIECE_VALUES))

    def sums(self, X: Data, pool: ThreadPool) -> Array:
        rows = np.ascontiguousarray(to_dense(X), np.float64)
        if rows.shape[1] != self.dense_width:  # the user may have replaced them, and compiled code checks no bounds
            raise ValueError(f"support_vectors_ has {self.dense_width} features, but X has {rows.shape[1]}.")
        origin = np.zeros(self.dense_width)
        compared = compare_rows(self._kernel, rows, arange(len(rows)), origin, pool, Y=self._vectors)
        return weighted_sums(kernel_values(self._kernel, compared, False), *self._terms)[:, : len(rows)]


class UserKernelPredictor(Predictor):
    """Calls the user's function or, with None, picks the support vectors' columns out of a precomputed X."""

    thread_safe = False

    def __init__(self, function: Callable[..., Data] | None, support: Array, vectors: Data, coef: sp.csr_array) -> None:
        self._function = function
        self._support = support
        self._vectors = vectors
        self._coef = coef
        self.n_problems = coef.shape[0]

    def most_rows(self, X: Data) -> int:
        return min(super().most_rows(X), 4 * chunk_rows(self._coef.shape[1]))

    def sums(self, X: Data, pool: ThreadPool) -> Array:
        if self._function is None:
            return self._coef @ arrays.take_columns(X, self._support).T
        return self._coef @ call_kernel(self._function, in_form_of(self._vectors, X), self._vectors).T


class GPUPredictor(Predictor):
    """For a nonlinear built-in kernel, always in float64."""

    thread_safe = False
    takes_gpu_arrays = True

    def __init__(self, kernel: KernelSpec, vectors: Data, coef: sp.csr_array, gpu: GPU) -> None:
        vectors = to_gpu(gpu, vectors)
        self.n_problems = coef.shape[0]
        self._gpu = gpu
        self._evaluator = GPUEvaluator(gpu, measure(gpu, kernel, vectors, kernel.by_distance), FLOAT64)
        self._columns = self._evaluator.pack(vectors)
        self._weights = gpu.put(coef.toarray())

    def is_stale(self) -> bool:
        return not self._gpu.is_current()

    def most_rows(self, X: Data) -> int:
        return max(1, self._evaluator.tile_values // (8 * max(X.shape[1], self.n_problems)))

    def sums(self, X: Data, pool: ThreadPool) -> Array:
        rows = self._evaluator.pack(to_gpu(self._gpu, X))
        return self._gpu.get(self._evaluator.sums(self._weights, self._columns, rows))
