"""A training matrix, wherever it lives, and the few things that a fit asks of it besides kernel values."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from fastsvm._gram.budget import MemoryBudget
from fastsvm._native.arrays import Array, Data, Index, Vector, chunks, mean_width, spaced
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.bounds import KernelBounds
from fastsvm._tiles.duplicates import row_keys
from fastsvm._tiles.kernel_spec import KernelSpec


class Prepared(NamedTuple):
    """A data set that is ready for the back end of a built-in kernel."""

    data: Any  # what that back end reads: `Points` on the CPU, and otherwise the data set itself
    bounds: KernelBounds
    first_copies: Index | None = None  # if repeated rows were looked for, see `duplicates.first_copies`
    reorderable: Index | None = None  # the distinct rows, if they are quick to read in any order


class Dataset(ABC):
    in_this_process = False  # whether X can be given to the user's code, or sent to one of joblib's workers
    description: str  # for error messages

    def __init__(self, X: Data) -> None:
        self.X = X
        self.shape: tuple[int, ...] = X.shape

    @abstractmethod
    def variance(self, weights: Vector) -> float:
        """The variance of all the entries, with each row counted `weights` times."""

    @abstractmethod
    def take(self, rows: Index) -> Data:
        """A float64 copy of some rows, in host memory."""

    @abstractmethod
    def subset(self, rows: Index) -> "Dataset":
        """A copy of some rows, to be fitted by this process."""

    def row_keys(self, rows: Index) -> Array:
        """An integer for each of `rows`, which is the same for copies of a row."""
        width = mean_width(self.take(rows[spaced(len(rows), 64)]))
        return np.concatenate([row_keys(self.take(rows[some])) for some in chunks(len(rows), 8 * width)])

    def speed_up(self, pool: ThreadPool) -> float:
        """How much sooner kernel values are computed on this data than on a `subset`."""
        return 1.0

    def rows_to_score(self, rows: Index) -> Data:
        """Some rows in a form that `predict` takes, without moving more data than it must."""
        return self.X[rows]

    def prepare_thread(self) -> None:  # noqa: B027
        """Make a new thread ready to work on this data."""

    @abstractmethod
    def prepare(self, kernel: KernelSpec, rows: Index, labels: Vector, centred: bool, budget: MemoryBudget) -> Prepared:
        """Measure `rows` for `kernel`. Rows count as repeats only if their `labels` are equal too."""
