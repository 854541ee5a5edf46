"""What the back ends for built-in kernels share."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from fastsvm._backends.dataset import Prepared
from fastsvm._gram.budget import MemoryBudget
from fastsvm._gram.seam import Backend
from fastsvm._native.arrays import Dtype, Index, Vector
from fastsvm._native.threads import ThreadPool


class BuiltInBackend(Backend):
    """Takes the sizes and errors of its kernel values from the data's `KernelBounds`."""

    def __init__(self, prepared: Prepared, pool: ThreadPool, budget: MemoryBudget) -> None:
        super().__init__(pool, budget)
        self.bounds = prepared.bounds
        self.bounds.refuse_overflow()
        self.sqrt_diagonal = self.bounds.sqrt_diagonal

    @cached_property
    def fits_float32(self) -> bool:  # type: ignore[override]
        return self.bounds.fits_float32

    def error_factors(self, dtype: Dtype) -> Vector:
        return self.bounds.error_factors(dtype)


class LinearBackend(BuiltInBackend):
    """Forms K[rows, columns] @ weights as X[rows] @ w, where w = weights @ X[columns]. That is always float64."""

    @abstractmethod
    def _weight_vector(self, columns: Index, weights: Vector) -> Vector:
        """weights @ (X[columns] - centre)."""

    @abstractmethod
    def _project(self, rows: Index, w: Vector) -> Vector:
        """(X[rows] - centre) @ w."""

    def product(self, rows: Index, columns: Index, weights: Vector, dtype: Dtype) -> Vector:
        return self._project(rows, self._weight_vector(columns, weights)) if len(rows) else np.zeros(0)

    def error_factors(self, dtype: Dtype) -> Vector:
        return np.sqrt(np.finfo(np.float64).eps) * self.sqrt_diagonal

    def centring_offset(self, rows: Index, weights: Vector) -> float:
        centre = self.bounds.centre
        return float((self._weight_vector(rows, weights)[: len(centre)] * centre).sum())
