"""What the driver takes and gives. A fold, a sample, a cell and a search's candidate are each one more `Fit`."""

import time
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fastsvm._backends.choice import AnyKernel
from fastsvm._backends.dataset import Dataset
from fastsvm._gram.budget import MemoryBudget
from fastsvm._model.model import LOOSEST_TOLERANCE, Model
from fastsvm._native.arrays import Array, Data, Index, Vector
from fastsvm._native.threads import ThreadPool
from fastsvm._solver.qp.formulations import Formulation
from fastsvm._solver.qp.problem import KnownProduct, Options
from fastsvm._training.diagnosis import Findings
from fastsvm._training.matrix import KernelMatrix
from fastsvm._training.progress import Progress
from fastsvm._training.reduction import Reduction


class Settings(NamedTuple):
    """What an estimator's parameters say about every problem that it solves. It can be sent to another process."""

    kernel: AnyKernel
    formulation: Formulation
    options: Options
    allow_float32: bool

    @property
    def allowed_error(self) -> float:
        """In a score that training computes from a fitted model."""
        return self.allow_float32 * min(self.options.tol, LOOSEST_TOLERANCE) / 2

    def with_options(self, **changes: Any) -> "Settings":
        return self._replace(options=replace(self.options, **changes))


class Start(NamedTuple):
    """Where one binary problem begins. Any start leads to the optimum, so it may even come from other data."""

    rows: Index  # of X
    coef: Vector
    steps: int = 0  # that were spent on finding it, and that count against `max_iter`
    known: KnownProduct | None = None


class Fitted(NamedTuple):
    model: Model[Any]
    findings: Findings
    starts: list[Start] | None = None  # from which a fit with a larger C can go on


@dataclass(frozen=True)
class Fit:
    dataset: Dataset
    reduction: Reduction
    settings: Settings
    pool: ThreadPool
    budget: MemoryBudget
    random: np.random.RandomState | None = None  # deals the folds, if probabilities are to be calibrated
    progress: Progress = field(default_factory=Progress)
    starts: list[Start] | None = None  # for each problem
    offsets: Array | None = None  # (problems, rows): scores that the rows already have, and that the fit adds to
    matrix: KernelMatrix | None = None  # kernel values that other fits share
    span: float | None = None  # if the class scores are to be mixed: see `multiclass.kernel_span`

    @property
    def seconds_left(self) -> float:
        return self.settings.options.deadline - time.perf_counter()

    def open_matrix(self, weights: Vector, is_reused: bool = False) -> KernelMatrix:
        """The kernel matrix of the rows that have any of these `weights`."""
        return KernelMatrix(self, np.flatnonzero(weights), is_reused)

    def on_rows(self, rows: Index, reduction: Reduction) -> "Fit":
        """A fit like this one, from a cold start, on a copy of some rows."""
        offsets = None if self.offsets is None else self.offsets[:, rows]
        subset = self.dataset.subset(rows)
        return Fit(subset, reduction, self.settings, self.pool, self.budget, offsets=offsets, span=self.span)

    def renumbered(self, fitted: Fitted, rows: Index) -> Fitted:
        """Turn the result of a fit `on_rows` into a model of all the rows."""
        model = fitted.model
        function = replace(model.function, support=self.as_support(rows[model.function.support]))
        report = replace(model.report, shape=self.dataset.shape)
        return Fitted(replace(model, function=function, report=report), fitted.findings)

    def as_support(self, rows: Index) -> Array:
        """In the dtype of scikit-learn's `support_`, if that can hold them."""
        return rows.astype(np.int32 if self.dataset.shape[0] < 2**31 else np.int64)

    def scores(self, model: Model[Any], X: Data) -> Array:
        """With shape (binary problems, rows)."""
        if not X.shape[0]:
            return np.zeros((len(model.intercepts), 0))
        predictor = model.function.predictor(self.settings.allowed_error, False)
        return (predictor.map(X, np.asarray, self.pool) + model.intercepts).T
