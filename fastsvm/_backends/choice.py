"""The one place that chooses the back end of a fit, from the kind of data and the kind of kernel."""

from typing import Any, TypeAlias

import scipy.sparse as sp

from fastsvm._backends.cpu.backend import CPUBackend, CPULinearBackend
from fastsvm._backends.cpu.dataset import HostDataset
from fastsvm._backends.dask.backend import DaskBackend, DaskDesign, DaskLinearBackend
from fastsvm._backends.dask.dataset import DaskDataset
from fastsvm._backends.dataset import Dataset
from fastsvm._backends.gpu.backend import GPUBackend, GPULinearBackend
from fastsvm._backends.gpu.dataset import GPUDataset
from fastsvm._backends.user_kernel import FunctionBackend, PrecomputedBackend, UserKernel
from fastsvm._costs import LARGEST_SHARED_CACHE
from fastsvm._gram.budget import MemoryBudget
from fastsvm._gram.seam import Backend
from fastsvm._linear.design import Design
from fastsvm._native.arrays import Index, Vector, to_dense
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.kernel_spec import LINEAR, KernelSpec

AnyKernel: TypeAlias = KernelSpec | UserKernel

_MANY_SOLVES = 80

# For each kind of data, the back end for the nonlinear kernels and the one for the linear kernel.
_BUILT_IN: dict[type[Dataset], tuple[Any, Any]] = {
    HostDataset: (CPUBackend, CPULinearBackend),
    GPUDataset: (GPUBackend, GPULinearBackend),
    DaskDataset: (DaskBackend, DaskLinearBackend),
}


def open_backend(
    dataset: Dataset,
    kernel: AnyKernel,
    rows: Index,
    labels: Vector,
    sums_to_zero: bool,
    pool: ThreadPool,
    budget: MemoryBudget,
    n_solves: float = 1,
) -> tuple[Backend, Index | None]:
    """The back end for the training `rows`, and their `duplicates.first_copies` if it has looked for repeats.

    `sums_to_zero` says that the coefficients of every problem will sum to zero. Moving the data then changes only
    the intercept of a linear model, so the data may be centred as it is for a kernel of a distance.
    `n_solves` is about how many problems a search will solve on these rows.
    """
    if isinstance(kernel, UserKernel):
        if not dataset.in_this_process:
            raise ValueError(f"{dataset.description} needs a built-in kernel, not a precomputed one or a function.")
        if kernel.function is None:
            return PrecomputedBackend(to_dense(dataset.X), pool, budget), None
        return FunctionBackend(kernel.function, dataset.X, pool, budget), None
    is_linear = kernel.kind == LINEAR and not _repays_whole_matrix(dataset, len(rows), n_solves, budget)
    centred = kernel.by_distance or (is_linear and sums_to_zero)
    prepared = dataset.prepare(kernel.without_linear_constant(), rows, labels, centred, budget)
    return _BUILT_IN[type(dataset)][is_linear](prepared, pool, budget), prepared.first_copies


def _repays_whole_matrix(dataset: Dataset, n_rows: int, n_solves: float, budget: MemoryBudget) -> bool:
    """Whether the linear kernel should be treated as any other. On text, every solve would compute large blocks."""
    is_text = type(dataset) is HostDataset and sp.issparse(dataset.X) and dataset.shape[1] > n_rows
    return is_text and n_solves >= _MANY_SOLVES and 4 * n_rows**2 <= min(LARGEST_SHARED_CACHE, budget.size / 2)


def open_design(dataset: Dataset, pool: ThreadPool) -> tuple[Design, Index | slice]:
    """`HostDataset.design`, for data in this process or on Dask's workers."""
    if isinstance(dataset, DaskDataset):
        return DaskDesign(dataset, pool), slice(None)
    assert isinstance(dataset, HostDataset)
    return dataset.design(pool)
