"""A training matrix on a GPU."""

import numpy as np
import scipy.sparse as sp

from fastsvm._backends.cpu.dataset import HostDataset
from fastsvm._backends.dataset import Dataset, Prepared
from fastsvm._backends.gpu import tiles
from fastsvm._backends.gpu.device import GPU
from fastsvm._gram.budget import MemoryBudget
from fastsvm._native.arrays import Data, Index, Vector, chunks, to_dense
from fastsvm._tiles.bounds import KernelBounds
from fastsvm._tiles.kernel_spec import KernelSpec


def to_gpu(gpu: GPU, X: Data) -> Data:
    """X as a dense array of floats on the GPU, if there is room for that and for its working copies."""
    xp = gpu.xp
    is_on_host = sp.issparse(X) or isinstance(X, np.ndarray)
    is_copied = is_on_host or X.dtype not in (xp.float32, xp.float64)
    itemsize = 4 if is_on_host and X.dtype == np.float32 else 8
    needed = is_copied * itemsize * X.shape[0] * X.shape[1] + tiles.copies_bytes(X.shape)
    if needed > gpu.free_bytes():
        raise MemoryError(
            f"X would take {needed / 2**30:,.1f} GiB on the GPU, as a dense array with its working copies, but "
            f'{gpu.free_bytes() / 2**30:,.1f} GiB is free. Use device="cpu".'
        )
    if is_on_host:
        X = to_dense(X)
        return gpu.put(np.ascontiguousarray(X, np.float32 if X.dtype == np.float32 else np.float64))
    X = X if X.dtype == xp.float32 else xp.astype(X, xp.float64, copy=False)
    if not bool(xp.all(xp.isfinite(X))):
        raise ValueError("Input X contains NaN or infinity.")
    return X


class GPUDataset(Dataset):
    description = 'device="cuda"'

    def __init__(self, X: Data, gpu: GPU) -> None:
        super().__init__(X)
        self.gpu = gpu
        self.on_gpu = to_gpu(gpu, X)

    def variance(self, weights: Vector) -> float:
        xp = self.gpu.xp
        used = np.flatnonzero(weights)
        X = self._rows(used)
        each = self.gpu.put(weights[used])
        count = weights.sum() * self.shape[1]
        pieces = chunks(X.shape[0], X.shape[1], tiles.tile_values(self.gpu))

        def moment(origin: float, power: int) -> float:
            powers = ((xp.astype(X[some, :], xp.float64) - origin) ** power for some in pieces)
            sums = (xp.sum(values, axis=1) @ each[some] for values, some in zip(powers, pieces, strict=True))
            return sum(map(float, sums)) / float(count)

        return moment(moment(0.0, 1), 2)

    def take(self, rows: Index) -> Data:
        if sp.issparse(self.X) or isinstance(self.X, np.ndarray):
            return HostDataset(self.X).take(rows)
        taken = np.empty((len(rows), self.shape[1]))
        for some in chunks(*taken.shape):
            taken[some] = self.gpu.get(self.gpu.xp.take(self.on_gpu, self.gpu.put(rows[some]), axis=0))
        return taken

    def subset(self, rows: Index) -> Dataset:
        return GPUDataset(self.take(rows), self.gpu)

    def prepare_thread(self) -> None:
        self.gpu.prepare_thread()

    def prepare(self, kernel: KernelSpec, rows: Index, labels: Vector, centred: bool, budget: MemoryBudget) -> Prepared:
        if kernel.is_general:
            raise ValueError(f'device="cuda" cannot compute a {kernel.name} kernel. Use device="cpu".')
        used = tiles.measure(self.gpu, kernel, self._rows(rows), centred)
        norms = np.zeros(self.shape[0])
        norms[rows] = used.dense_squares
        return Prepared(self, KernelBounds(kernel, used.centre, norms, np.zeros_like(norms)))

    def _rows(self, rows: Index) -> Data:
        return self.on_gpu if len(rows) == self.shape[0] else self.gpu.xp.take(self.on_gpu, self.gpu.put(rows), axis=0)
