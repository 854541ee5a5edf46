"""Tiles of kernel values on a GPU, written against the array API."""

import math

import numpy as np

from fastsvm._backends.gpu.device import GPU
from fastsvm._native.arrays import FLOAT64, Data, Dtype, Vector, chunks
from fastsvm._tiles.bounds import KernelBounds
from fastsvm._tiles.kernel_spec import LAPLACIAN, POLYNOMIAL, PRODUCTS, RBF, SIGMOID, SQUARED_DIFFERENCES, KernelSpec

_COMPACT = 1e4  # gamma * |x - centre|^2 up to which a float64 distance may be expanded into products


def tile_values(gpu: GPU) -> int:
    """How many float64 values one temporary array may hold."""
    return max(1 << 10, min(1 << 27, gpu.free_bytes() // (64 * 8)))


def _packed_width(n_features: int) -> int:
    return -(-(n_features + 2) // 8) * 8  # aligned rows are faster


def copies_bytes(shape: tuple[int, ...]) -> int:
    """What a fit may hold of X besides X: all its packed rows in float32 and in float64, and two takes of those."""
    return shape[0] * _packed_width(shape[1]) * (4 + 8 + 2 * 8)


def measure(gpu: GPU, kernel: KernelSpec, X: Data, centred: bool) -> KernelBounds:
    """`KernelBounds.measure` for an array on the GPU."""
    xp = gpu.xp
    pieces = chunks(X.shape[0], X.shape[1], tile_values(gpu))
    centre = xp.zeros(X.shape[1], dtype=xp.float64, device=gpu.device)
    if centred:
        centre = sum(xp.sum(xp.astype(X[some, :], xp.float64, copy=False), axis=0) for some in pieces) / X.shape[0]
    squares = ((xp.astype(X[some, :], xp.float64, copy=False) - centre) ** 2 for some in pieces)
    norms = gpu.get(xp.concat([xp.sum(values, axis=1) for values in squares]))
    return KernelBounds(kernel, gpu.get(centre), norms, np.zeros_like(norms))


class GPUEvaluator:
    """Evaluates one kernel in one dtype."""

    def __init__(self, gpu: GPU, bounds: KernelBounds, dtype: Dtype) -> None:
        self._gpu = gpu
        self._kernel = bounds.kernel
        self._bounds = bounds
        self._host_dtype = dtype
        self.dtype = getattr(gpu.xp, dtype.name)
        far_apart = self._kernel.kind == RBF and self._kernel.gamma * bounds.largest_square > _COMPACT
        self._by_differences = far_apart or self._kernel.kind == LAPLACIAN
        uncentred = dtype == FLOAT64 and self._by_differences  # such differences are most accurate from X as it is
        self._centre = gpu.put(np.zeros_like(bounds.centre) if uncentred else bounds.centre)
        self.tile_values = tile_values(gpu)
        width = _packed_width(len(bounds.centre))
        self._padding = width - len(bounds.centre) - 2
        self._swapped = gpu.put(np.r_[: width - 2, width - 1, width - 2])

    def error_factors(self) -> Vector:
        """The CPU's error factors, with twice the variance because float32 sums run longer here."""
        comparison = SQUARED_DIFFERENCES if self._by_differences else PRODUCTS
        return math.sqrt(2) * self._bounds.error_factors(self._host_dtype, comparison)

    def pack(self, X: Data) -> Data:
        """Rows as `tile` takes them.

        For RBF, a row x becomes (zeros, z, -|z|^2 / 2, 1), where z = sqrt(2 * gamma) * (x - centre). Its dot product
        with another such row whose last two entries are swapped is then the exponent.
        """
        xp = self._gpu.xp
        pieces = []
        for some in chunks(X.shape[0], X.shape[1], self.tile_values):
            rows = xp.astype(X[some, :], xp.float64, copy=False) - self._centre
            if self._kernel.kind == RBF and not self._by_differences:
                rows = rows * math.sqrt(2 * self._kernel.gamma)
                half_norms = xp.sum(rows * rows, axis=1, keepdims=True) * -0.5
                padding = xp.zeros((rows.shape[0], self._padding), dtype=xp.float64, device=self._gpu.device)
                rows = xp.concat([padding, rows, half_norms, xp.ones_like(half_norms)], axis=1)
            pieces.append(xp.astype(rows, self.dtype, copy=False))
        return pieces[0] if len(pieces) == 1 else xp.concat(pieces)

    def tile(self, columns: Data, rows: Data) -> Data:
        """The kernel values of packed points, with shape (columns, rows)."""
        xp = self._gpu.xp
        kind, gamma, coef0, degree, _ = self._kernel
        if self._by_differences:
            return xp.exp(self._distances(columns, rows) * -gamma)
        if kind == RBF:
            return xp.exp(xp.take(columns, self._swapped, axis=1) @ rows.T)
        products = columns @ rows.T
        if kind == POLYNOMIAL:
            return (products * gamma + coef0) ** degree
        return xp.tanh(products * gamma + coef0) if kind == SIGMOID else products

    def sums(self, weights: Data, columns: Data, rows: Data) -> Data:
        """weights @ K in float64, for `weights` of shape (outputs, columns)."""
        xp = self._gpu.xp
        weights = xp.astype(weights, self.dtype, copy=False)
        runs = chunks(columns.shape[0], 1, min(2048, math.isqrt(self.tile_values)))
        pieces = []
        for some in chunks(rows.shape[0], runs[0].stop, self.tile_values):
            run_sums = (weights[:, run] @ self.tile(columns[run, :], rows[some, :]) for run in runs)
            pieces.append(sum(xp.astype(values, xp.float64) for values in run_sums))
        return pieces[0] if len(pieces) == 1 else xp.concat(pieces, axis=1)

    def _distances(self, columns: Data, rows: Data) -> Data:
        xp = self._gpu.xp
        total = xp.zeros((columns.shape[0], rows.shape[0]), dtype=self.dtype, device=self._gpu.device)
        for feature in range(columns.shape[1]):
            differences = columns[:, feature : feature + 1] - rows[:, feature]
            total += xp.abs(differences) if self._kernel.kind == LAPLACIAN else differences * differences
        return total
