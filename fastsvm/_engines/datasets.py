"""A training matrix, wherever it lives, with the few things that a fit asks of it besides kernel values."""

import mmap
import tempfile
from abc import ABC, abstractmethod
from contextlib import suppress

import numpy as np
import scipy.sparse as sp

from fastsvm._engines.budget import Budget
from fastsvm._engines.duplicates import first_copies, without_copies
from fastsvm._engines.formula import LINEAR, AnyKernel, Formula
from fastsvm._engines.given import CallableEngine, PrecomputedEngine
from fastsvm._engines.gram import Engine
from fastsvm._engines.linear import LinearEngine
from fastsvm._engines.points import Layout, Points
from fastsvm._engines.spread import Spread
from fastsvm._engines.tiled import TiledEngine
from fastsvm._native.arrays import Array, Data, Index, Vector, chunks, dense, is_native
from fastsvm._native.threads import Team


class Dataset(ABC):
    portable = False  # whether it can be sent to another process

    def __init__(self, X: Data) -> None:
        self.X = X
        self.shape: tuple[int, ...] = X.shape

    @abstractmethod
    def variance(self, weights: Vector) -> float:
        """Of all the entries, each row counting `weights` times."""

    @abstractmethod
    def take(self, rows: Index) -> Data:
        """A float64 copy of some rows, in host memory."""

    def rows_to_score(self, rows: Index) -> Data:
        """Some rows, as `predict` takes them."""
        return self.X[rows]

    @abstractmethod
    def engine(
        self, kernel: AnyKernel, rows: Index, labels: Vector, movable: bool, team: Team, budget: Budget
    ) -> tuple[Engine, Index]:
        """An engine for `rows`, and for each the position of the first that is known to equal it, label and all.

        `movable` says that the coefficients of every problem will sum to zero.
        """


def require_formula(kernel: AnyKernel, needed_by: str) -> Formula:
    if not isinstance(kernel, Formula):
        raise ValueError(f"{needed_by} needs a built-in kernel, not a precomputed one or a function.")
    return kernel.to_solve_with()


def local_engine(points: Points, spread: Spread, team: Team, budget: Budget, rows: Index | None = None) -> Engine:
    if spread.formula.kind == LINEAR:
        return LinearEngine(points, spread, team, budget)
    return TiledEngine(points, spread, team, budget, rows)


def is_mapped(X: Data) -> bool:
    """Whether X lies in a mapped file. Its class does not tell: views lose it, and copies keep it."""
    while X is not None and not isinstance(X, mmap.mmap):
        X = X.obj if isinstance(X, memoryview) else getattr(X, "base", None)
    return X is not None


def _is_streamed(X: Data, budget: Budget) -> bool:
    """Whether X is a file so large that even its nonzeros might not fit in memory."""
    return is_mapped(X) and X.nbytes > budget.size // 8


def _mapped_copy(X: Array, rows: Index) -> Array:
    """X[rows] in a nameless temporary file, which goes when the array does."""
    with tempfile.TemporaryFile() as file:
        for chunk in chunks(len(rows), X.shape[1]):
            file.write(np.ascontiguousarray(X[rows[chunk]]).data)  # a full disk would kill a write through a map
        file.flush()
        return np.memmap(file, X.dtype, "r", shape=(len(rows), X.shape[1]))


def weighted_sums(X: Data, weights: Vector, origin: float) -> tuple[float, float]:
    """Weighted sums of X - origin and of its square, without a copy of X."""
    first = second = 0.0
    for chunk in chunks(len(X), 8 * X.shape[1]):
        present = weights[chunk] > 0
        deviations = np.subtract(X[chunk] if present.all() else X[chunk][present], origin, dtype=np.float64, order="C")
        first += float((np.einsum("ij->i", deviations) * weights[chunk][present]).sum())
        second += float((np.einsum("ij,ij->i", deviations, deviations) * weights[chunk][present]).sum())
    return first, second


class HostDataset(Dataset):
    """A NumPy array, a memory map, a canonical CSR matrix or, for a kernel function, an array of objects."""

    portable = True

    def variance(self, weights: Vector) -> float:
        X, count = self.X, weights.sum() * self.shape[1]
        with np.errstate(over="ignore", invalid="ignore"):
            if sp.issparse(X):
                each = np.repeat(weights, np.diff(X.indptr))
                values, each = X.data[each > 0].astype(np.float64), each[each > 0]
                mean = (values * each).sum() / count
                zeros = (weights * (self.shape[1] - np.diff(X.indptr).astype(np.int64))).sum()
                return float((((values - mean) ** 2 * each).sum() + zeros * mean**2) / count)
            origin = float(X[weights.argmax()].mean(dtype=np.float64))  # near the mean, so that nothing cancels
            first, second = weighted_sums(X, weights, origin)
            return float(second / count - np.square(first / count))

    def take(self, rows: Index) -> Data:
        if sp.issparse(self.X):
            return self.X[rows].astype(np.float64)
        if self.X.dtype == object:
            return self.X[rows]
        taken = np.empty((len(rows), self.shape[1]))
        for chunk in chunks(len(rows), self.shape[1]):
            taken[chunk] = self.X[rows[chunk]]
        return taken

    def rows_to_score(self, rows: Index) -> Data:
        if is_mapped(self.X) and len(chunks(len(rows), self.shape[1])) > 1:
            if (np.diff(rows) == 1).all():
                return self.X[rows[0] : rows[-1] + 1]
            with suppress(OSError):  # with no room on disk, memory is all there is
                return _mapped_copy(self.X, rows)
        return self.X[rows]

    def engine(
        self, kernel: AnyKernel, rows: Index, labels: Vector, movable: bool, team: Team, budget: Budget
    ) -> tuple[Engine, Index]:
        if not isinstance(kernel, Formula):
            if callable(kernel):
                return CallableEngine(kernel, self.X, team, budget), np.arange(len(rows))
            matrix = dense(self.X)
            return PrecomputedEngine(matrix, team, budget), np.arange(len(rows))
        points = self._points(kernel, budget)
        spread = Spread.measure(kernel.to_solve_with(), points, rows, movable)
        firsts = first_copies(points, rows, labels)
        in_any_order = is_native(points.head) and not _is_streamed(self.X, budget)
        distinct = without_copies(rows, firsts) if in_any_order else None
        return local_engine(points, spread, team, budget, distinct), firsts

    def _points(self, formula: Formula, budget: Budget) -> Points:
        X, mapped = self.X, is_mapped(self.X)
        if _is_streamed(X, budget):
            return Points(X)
        layout = Layout.choose(X, formula.width)
        if layout.columns is None and not mapped and not is_native(X):
            X = np.array(X, np.float32 if X.dtype == np.float32 else np.float64, order="C")
        points = layout.split(X)
        if mapped and points.head is not X:  # what is taken from a file counts as cache
            budget.lend(points, points.head.nbytes + sum(part.nbytes for part in points.tail), 0, share=1.0)
        return points
