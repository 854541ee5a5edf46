"""What all five estimators share: parameters and the course of a fit."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from fastsvm import _checks
from fastsvm._engines.budget import Budget
from fastsvm._engines.datasets import Dataset
from fastsvm._engines.formula import KINDS, LINEAR, AnyKernel, Formula
from fastsvm._estimators import inputs
from fastsvm._estimators.diagnosis import warn_unless_converged
from fastsvm._estimators.fitted import FittedModel, PredictorSlot
from fastsvm._estimators.progress import Progress
from fastsvm._estimators.session import Limits, Result, Session, Task
from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.machine import memory_bytes, worker_share
from fastsvm._native.threads import Team
from fastsvm._solver.formulations import Answer, Formulation
from fastsvm._solver.problem import KnownSums, Status
from fastsvm.kernels import _is_function, _Kernel

_AUTO_CACHE_SHARE = 1 / 3

Start = Sequence[tuple[Index, Vector]]


@dataclass
class Targets:
    labels: Vector  # class numbers, regression targets, or zeros
    classes: Array | None = None


@dataclass
class Plan:
    targets: Targets
    tasks: list[Task]
    weights: Vector  # the rows' own
    solved_weights: Vector  # with class weights
    known: dict[Task, KnownSums] | None = None  # kept if the plan serves fit after fit


def keep_parameters(estimator: BaseEstimator, parameters: dict[str, Any]) -> None:
    """Store a constructor's `locals()` unchanged, as scikit-learn asks."""
    vars(estimator).update({name: value for name, value in parameters.items() if name != "self"})


@contextmanager
def all_or_nothing(estimator: BaseEstimator) -> Iterator[None]:
    """Clear the fitted attributes for a new fit, and put them back if it fails or is interrupted."""
    before = vars(estimator)
    try:
        estimator.__dict__ = {name: value for name, value in before.items() if not name.endswith("_")}
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


class BaseSVM(FittedModel, ABC):
    kernel: Any
    degree: int
    gamma: float | str
    coef0: float
    shrinking: bool
    cache_size: float | str
    verbose: bool
    max_iter: int
    max_time: float | None
    warm_start: bool
    fit_status_: int

    @abstractmethod
    def _formulation(self) -> Formulation:
        """Also checks the parameters that it reads."""

    @abstractmethod
    def _targets(self, y: Any, count: int) -> Targets: ...

    def _plan(self, targets: Targets, weights: Vector) -> Plan:
        return Plan(targets, [Task()], weights, weights)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._is_precomputed()
        tags.input_tags.sparse = True
        return tags

    def _is_precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        began = time.perf_counter()
        self._check_parameters()
        earlier = self._earlier_fit() if self.warm_start else None
        with all_or_nothing(self), Team(self.n_jobs) as team:
            dataset, targets, weights = self._training_data(X, y, sample_weight)
            plan = self._plan(targets, weights)
            session = self._session(
                dataset, self._resolved_kernel(dataset, weights), targets, plan.solved_weights, team
            )
            with Progress(bool(self.verbose), self._rounds() * len(plan.tasks), type(self).__name__) as progress:
                answers = self._learn(session, plan, earlier, began, progress)
                progress.report(float(self.kkt_violation_.max()), len(self.support_))
            warn_unless_converged(type(self).__name__, answers)
        return self

    def _learn(
        self, session: Session, plan: Plan, earlier: Start | None, began: float, progress: Progress
    ) -> list[Answer]:
        start, limits = _start_for(earlier, plan), self._limits(began)
        results = session.solve(
            self._formulation(), plan.tasks, plan.solved_weights, limits, progress, start, known=plan.known
        )
        self._adopt(session, plan.targets, results)
        answers = [result.answer for result in results]
        cut_short = self._calibrate(session, plan, results, limits, progress)
        if cut_short and not self.fit_status_:
            self.fit_status_ = int(max(answer.status for answer in cut_short))
            return answers + cut_short
        return answers

    def _rounds(self) -> int:
        """How many times a fit solves each binary problem."""
        return 1

    def _calibrate(
        self, session: Session, plan: Plan, results: list[Result], limits: Limits, progress: Progress
    ) -> list[Answer]:
        """Only classifiers have anything to do here. Returns the held-out fits that a limit cut short."""
        return []

    def _check_parameters(self) -> None:
        self._formulation()
        if not callable(self.kernel):
            _checks.option("kernel", self.kernel, [*KINDS, "precomputed"])
        by_name = isinstance(self.gamma, str) and _checks.option("gamma", self.gamma, ["scale", "auto"])
        _checks.formula("poly", 1.0 if by_name else self.gamma, self.coef0, self.degree)
        _checks.number("tol", self.tol, above=0)
        _checks.integer("max_iter", self.max_iter, least=-1)
        if self.max_time is not None:
            _checks.number("max_time", self.max_time, above=0, infinite=True)
        self._cache_bytes()
        for name in ("shrinking", "verbose", "warm_start"):
            _checks.flag(name, getattr(self, name))
        _checks.option("precision", self.precision, ["auto", "float64"])
        self._check_machine()

    def _cache_bytes(self) -> int:
        if isinstance(self.cache_size, str):
            _checks.option("cache_size", self.cache_size, ["auto"])
            return int(_AUTO_CACHE_SHARE * memory_bytes() * worker_share())
        return int(min(_checks.number("cache_size", self.cache_size, above=0) * 2**20, 0.75 * memory_bytes()))

    def _limits(self, began: float) -> Limits:
        most_steps = math.inf if self.max_iter == -1 else self.max_iter
        return Limits(float(self.tol), most_steps, began + (self.max_time or math.inf), bool(self.shrinking))

    def _training_data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Dataset, Targets, Vector]:
        dataset = inputs.training_set(self, X, _is_function(self.kernel), self.device)
        count = dataset.shape[0]
        if self._is_precomputed() and sp.issparse(dataset.X):
            _checks.fits_in_memory(8.0 * math.prod(dataset.shape), "The kernel matrix, made dense,", "Use fewer rows.")
        return dataset, self._targets(inputs.on_host(y), count), _checks.weights(inputs.on_host(sample_weight), count)

    def _resolved_kernel(self, dataset: Dataset, weights: Vector) -> AnyKernel:
        if _is_function(self.kernel) or self._is_precomputed():
            return self.kernel
        if isinstance(self.kernel, _Kernel):
            return self.kernel._formula()
        if self.kernel == "linear":
            return Formula(LINEAR)
        return _checks.formula(self.kernel, self._resolved_gamma(dataset, weights), self.coef0, self.degree)

    def _resolved_gamma(self, dataset: Dataset, weights: Vector) -> float:
        if not isinstance(self.gamma, str):
            return self.gamma
        variance = dataset.variance(weights) if self.gamma == "scale" else 1.0
        gamma = 1 / (dataset.shape[1] * variance) if variance > 0 else 1.0
        if not (math.isfinite(variance) and math.isfinite(gamma)):
            raise ValueError('gamma="scale" overflows float64 on this data. Scale the features.')
        return gamma

    def _budget(self) -> Budget:
        return Budget(self._cache_bytes(), chosen=self.cache_size != "auto")

    def _session(
        self,
        dataset: Dataset,
        kernel: AnyKernel,
        targets: Targets,
        weights: Vector,
        team: Team,
        shared: Budget | None = None,
    ) -> Session:
        """A session that will serve many fits passes the budget that it has `shared` with others."""
        budget, reused = shared or self._budget(), shared is not None
        movable, precise = self._formulation().sums_to_zero, self.precision == "float64"
        return Session(dataset, kernel, targets.labels, np.flatnonzero(weights), movable, precise, team, budget, reused)

    def _earlier_fit(self) -> Start | None:
        """Any feasible start leads to the optimum, so this one need only be a likely help."""
        if not hasattr(self, "support_") or self.fit_status_ >= Status.UNBOUNDED:
            return None
        coef = self._coefficients()
        return [
            (self.support_[coef.indices[start:stop]].astype(np.int64), coef.data[start:stop])
            for start, stop in zip(coef.indptr[:-1], coef.indptr[1:], strict=True)
        ]

    def _adopt(self, session: Session, targets: Targets, results: list[Result]) -> None:
        """Set the fitted attributes."""
        dataset, answers = session.dataset, [result.answer for result in results]
        rows = np.concatenate([result.rows for result in results])
        support = self._order_support(np.flatnonzero(np.bincount(rows)), targets)
        _checks.fits_in_memory(
            8.0 * len(support) * self._coefficient_rows(), "dual_coef_", "Use fewer classes or fewer rows."
        )
        place_of = np.empty(dataset.shape[0], np.int64)
        place_of[support] = np.arange(len(support))
        problems = np.repeat(np.arange(len(results)), [len(result.rows) for result in results])
        dual_coef = self._lay_out(problems, place_of[rows], np.concatenate([result.coef for result in results]))

        self._kernel, self._slot = session.kernel, PredictorSlot()
        self._tolerance = min(answer.tolerance for answer in answers) or float(self.tol)
        self._traces = [result.trace for result in results]
        self.shape_fit_ = dataset.shape
        self.support_ = support.astype(np.int32 if dataset.shape[0] < 2**31 else np.int64)
        self.support_vectors_ = np.empty((0, 0)) if self._is_precomputed() else dataset.take(support)
        self.dual_coef_ = type(self.support_vectors_)(dual_coef) if sp.issparse(self.support_vectors_) else dual_coef
        self.intercept_ = np.array([answer.intercept for answer in answers])
        self.kkt_violation_ = np.array([answer.violation for answer in answers])
        self.dual_objective_ = np.array([answer.objective for answer in answers])
        self.duality_gap_ = np.array([answer.duality_gap for answer in answers])
        self.fit_status_ = int(max(answer.status for answer in answers))
        self.n_iter_: Any = (
            np.array([answer.steps for answer in answers]) if targets.classes is not None else answers[0].steps
        )

    def _order_support(self, support: Index, targets: Targets) -> Index:
        self.n_support_ = np.array([len(support)], np.int32)
        return support

    def _coefficient_rows(self) -> int:
        return 1

    def _lay_out(self, problems: Index, vectors: Index, coef: Vector) -> Array:
        dual_coef = np.zeros((self._coefficient_rows(), self.n_support_.sum()))
        dual_coef[problems, vectors] = coef
        return dual_coef


def _start_for(earlier: Start | None, plan: Plan) -> Start | None:
    if earlier is None or len(earlier) != len(plan.tasks):
        return None
    count = len(plan.weights)
    return [(rows[rows < count], coef[rows < count]) for rows, coef in earlier]
