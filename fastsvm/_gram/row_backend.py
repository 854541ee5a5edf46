"""Back ends that compute rows of the kernel matrix in this process, so that the rows can be cached.

K is symmetric, so a *kernel row* here holds K[rows, j] for one column j, as it does in LIBSVM.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from fastsvm._gram import row_loops
from fastsvm._gram.seam import Backend
from fastsvm._native.arrays import BATCH, Array, Dtype, Index, Vector, aligned_empty, arange, padded
from fastsvm._native.threads import ThreadPool

_SCRATCH_VALUES = 1 << 21


class RowSource(ABC):
    """Computes K[rows, j] for one fixed list of rows, and any training rows j."""

    @abstractmethod
    def fill(self, columns: Index, out: Array, out_rows: Index) -> None:
        """Store K[rows, columns[k]] in the padded row out[out_rows[k]]."""

    @abstractmethod
    def add_product(self, columns: Index, weights: Vector, totals: Vector) -> None:
        """Add K[rows, columns] @ weights to the padded `totals`, with the same rounding as `row_loops.add_rows`."""


class RowBackend(Backend):
    @abstractmethod
    def source(self, rows: Index, dtype: Dtype, reused: bool = False) -> RowSource:
        """A source that will be `reused` may spend memory on keeping its rows ready."""

    def block(self, rows: Index, dtype: Dtype, out: Array | None = None) -> Array:
        block = aligned_empty((len(rows), padded(len(rows))), dtype) if out is None else out
        self.source(rows, dtype).fill(rows, block, arange(len(rows)))
        return block

    def product(self, rows: Index, columns: Index, weights: Vector, dtype: Dtype) -> Vector:
        totals = np.zeros(padded(len(rows)))
        self.source(rows, dtype).add_product(columns, weights, totals)
        return totals[: len(rows)]


def add_product_by_rows(
    fill: Callable[[Index, Array, Index], None],
    columns: Index,
    weights: Vector,
    totals: Vector,
    dtype: Dtype,
    pool: ThreadPool,
) -> None:
    """`RowSource.add_product` by way of a `fill`, which writes a few kernel rows at a time to a scratch matrix."""
    step = max(1, _SCRATCH_VALUES // max(1, len(totals)) // BATCH) * BATCH
    scratch = aligned_empty((min(step, len(columns)), len(totals)), dtype)
    for start in range(0, len(columns), step):
        pool.raise_if_failed()
        some = columns[start : start + step]
        fill(some, scratch, arange(len(some)))
        row_loops.add_rows(scratch, arange(len(some)), weights[start : start + step], totals, pool)
