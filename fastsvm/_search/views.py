"""The rows that a small fit trains on and holds out, and the kernel matrices among all of them.

A kernel value depends only on its two rows, so having the held-out rows in the same matrix tells the fit nothing. The
rows may be centred on a point that those have helped to choose, but only where no centre changes the model.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastsvm._backends.choice import AnyKernel, open_backend
from fastsvm._backends.cpu.dataset import HostDataset
from fastsvm._backends.dataset import Dataset
from fastsvm._gram.budget import MemoryBudget
from fastsvm._native.arrays import FLOAT64, Array, Data, Index, Vector, arange
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.bounds import KernelBounds
from fastsvm._tiles.kernel_spec import KINDS, LINEAR, KernelSpec
from fastsvm._tiles.points import Points
from fastsvm._tiles.small_tile import compare_rows, kernel_values


class View:
    """Some rows as the SVM sees them. They are made only while they are needed, because there may be many views."""

    def __init__(self, shape: tuple[int, ...], make: Callable[[], Dataset]) -> None:
        """`make` may raise ValueError. The width in `shape` need only be a guess."""
        self.shape = shape
        self.make = make


def stacked(training: Data, held_out: Data) -> Dataset:
    """Two checked matrices as one."""
    if training.shape[1] != held_out.shape[1]:
        raise ValueError("The held-out rows have other features than the training rows.")
    if sp.issparse(training) or sp.issparse(held_out):
        return HostDataset(sp.vstack([sp.csr_array(training), sp.csr_array(held_out)], "csr"))
    return HostDataset(np.concatenate([training, held_out]))


class Standardised(HostDataset):
    """Dense rows after a `StandardScaler` that was fitted on some of them. The tile scales them as it reads them.

    Stratified folds change with each permutation of y, and the scaler itself would then take most of the time.
    """

    def __init__(self, X: Array, training: Index) -> None:
        super().__init__(X)
        self.centre, variances = Points(X).column_moments(training)
        if not np.isfinite(variances).all():
            raise ValueError("The variance of a feature overflows float64.")
        # The scaler leaves a feature as it is if its variance is within the error of computing it.
        self._varies = variances > np.square(len(training) * np.finfo(np.float64).eps * self.centre)
        self.scale = 1 / np.sqrt(np.where(self._varies, variances, 1.0))

    def variance(self, weights: Vector) -> float:
        return float(self._varies.mean())

    def take(self, rows: Index) -> Data:
        return (self.X[rows] - self.centre) * self.scale


class Matrix(NamedTuple):
    values: Array  # in float64, with padded rows
    sqrt_diagonal: Vector
    error_factors: Vector


class OpenView:
    """Makes a view's rows for the first task that holds this, and lets go of them with the last."""

    def __init__(self, view: View, pool: ThreadPool, budget: MemoryBudget) -> None:
        self._view, self._pool, self._budget = view, pool, budget
        self._kept: dict[str, tuple[Any, Any]] = {}
        self._lock = threading.RLock()

    def dataset(self) -> Dataset:
        return self._last("dataset", None, self._view.make)

    def matrix(self, kernel: AnyKernel) -> Matrix:
        """The products or distances of dense rows serve every value of gamma."""
        dataset = self.dataset()
        if not isinstance(kernel, KernelSpec) or kernel.is_general or sp.issparse(dataset.X):
            return self._last("matrix", kernel, lambda: self._by_backend(dataset, kernel))
        kernel = kernel.without_linear_constant()
        if (kept := self._kept.get("matrix")) is not None and kept[0] == kernel:
            return kept[1]
        way = KINDS[kernel.kind].comparison, kernel.kind == LINEAR
        compared = self._last("compared", way, lambda: self._compare(dataset, kernel))
        # No row is further from the first than twice its distance from the middle.
        squares = (compared[:, 0] if kernel.by_distance else compared.diagonal()).copy()
        bounds = KernelBounds(kernel, np.zeros(dataset.shape[1]), squares, np.zeros(len(squares)))
        bounds.refuse_overflow()
        matrix = Matrix(
            kernel_values(kernel, compared, True, False), bounds.sqrt_diagonal, bounds.error_factors(FLOAT64)
        )
        self._kept["matrix"] = kernel, matrix
        return matrix

    def _compare(self, dataset: Dataset, kernel: KernelSpec) -> Array:
        points, rows = Points(dataset.X), arange(dataset.shape[0])
        if isinstance(dataset, Standardised):
            return compare_rows(kernel, *points.readable(rows), dataset.centre, self._pool, dataset.scale)
        centre = points.centre(rows) if kernel.kind == LINEAR else np.zeros(dataset.shape[1])
        return compare_rows(kernel, *points.readable(rows), centre, self._pool)

    def _by_backend(self, dataset: Dataset, kernel: AnyKernel) -> Matrix:
        rows = arange(dataset.shape[0])
        dataset = HostDataset(dataset.take(rows)) if isinstance(dataset, Standardised) else dataset
        backend, _ = open_backend(dataset, kernel, rows, np.zeros(len(rows)), True, self._pool, self._budget)
        return Matrix(backend.small_block(rows), backend.sqrt_diagonal, backend.error_factors(FLOAT64))

    def _last(self, name: str, key: Any, make: Callable[[], Any]) -> Any:
        """What `make` gave, if it was last called with this key. Other threads wait for it, and lend their cores."""
        if not self._lock.acquire(blocking=False):
            with self._pool.lending_this_core():
                self._lock.acquire()
        try:
            if name not in self._kept or self._kept[name][0] != key:
                self._kept[name] = key, make()
            return self._kept[name][1]
        finally:
            self._lock.release()
