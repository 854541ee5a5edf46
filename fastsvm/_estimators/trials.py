"""Runs the fits of a search.

Candidates that differ only in C form a *path*. Its folds share one session, and so its kernel values: a fold is
the whole training set with no weight on the rows left out. Along a path, each C starts from the last
one's coefficients and sums.
"""

import copy
import threading
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np

from fastsvm._engines.budget import Budget
from fastsvm._engines.datasets import Dataset
from fastsvm._engines.formula import AnyKernel, Formula
from fastsvm._estimators.base import BaseSVM, Start, Targets
from fastsvm._estimators.progress import Progress
from fastsvm._estimators.session import Session
from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.threads import Team
from fastsvm._solver.formulations import Answer
from fastsvm.kernels import _is_function

Candidate = dict[str, Any]

_MOST_KEPT_SUMS = 1 << 21


@dataclass
class Outcome:
    scores: dict[str, float]
    fit_time: float
    score_time: float
    answers: list[Answer]


def apply_scorer(scorer: Callable[..., Any], model: BaseSVM, X: Any, y: Any, weights: Any) -> dict[str, float]:
    """Scores by name. As in GridSearchCV, a scorer that takes no weights gets none."""
    try:
        scores = scorer(model, X, y) if weights is None else scorer(model, X, y, sample_weight=weights)
    except TypeError as error:
        if weights is None or "sample_weight" not in str(error):
            raise
        warnings.warn(f"The scoring {scorer} takes no sample_weight, so its scores are unweighted.", stacklevel=2)
        scores = scorer(model, X, y)
    return {name: float(score) for name, score in (scores if isinstance(scores, dict) else {"score": scores}).items()}


@dataclass
class Trials:
    template: BaseSVM
    dataset: Dataset
    targets: Targets
    y: Array
    weights: Vector
    weighted: bool
    splits: list[tuple[Index, Index]]
    scorer: Callable[..., Any]

    def run(self, candidates: list[Candidate], progress: Progress) -> list[list[Outcome]]:
        """An outcome for each candidate and split."""
        by_setting: dict[Any, list[int]] = {}
        for number in sorted(range(len(candidates)), key=lambda number: candidates[number]["C"]):
            setting = id(candidates[number]["kernel"]), candidates[number].get("gamma")
            by_setting.setdefault(setting, []).append(number)
        paths = [[candidates[number] for number in numbers] for numbers in by_setting.values()]
        if joblib.effective_n_jobs(None) > 1 and self.dataset.portable:  # the user has chosen a joblib back end
            walked = joblib.Parallel()(joblib.delayed(_run_elsewhere)(self, path) for path in paths)
            progress.advance(len(candidates) * len(self.splits))
        else:
            walked = self.run_paths(paths, progress)
        outcomes = {
            number: [fold[step] for fold in folds]
            for numbers, folds in zip(by_setting.values(), walked, strict=True)
            for step, number in enumerate(numbers)
        }
        return [outcomes[number] for number in range(len(candidates))]

    def run_paths(self, paths: list[list[Candidate]], progress: Progress) -> list[list[list[Outcome]]]:
        """Outcomes by path, split and step."""
        n_splits, budget = len(self.splits), self.template._budget()
        outcomes: list[list[list[Outcome]]] = [[[] for _ in self.splits] for _ in paths]
        with Team(self.template.n_jobs) as team:
            sessions = [_SharedSession(self, team, budget) for _ in paths]

            def walk(job: int) -> None:
                path, split = divmod(job, n_splits)
                outcomes[path][split] = self._walk(paths[path], *self.splits[split], sessions[path], progress)

            if not any(_is_function(path[0]["kernel"]) for path in paths):
                team.run(walk, len(paths) * n_splits)
            else:  # the user's kernel function need not be thread-safe
                for job in range(len(paths) * n_splits):
                    walk(job)
        return outcomes

    def _walk(
        self, path: list[Candidate], train: Index, test: Index, shared: "_SharedSession", progress: Progress
    ) -> list[Outcome]:
        began = time.perf_counter()
        weights = self.weights * np.bincount(train, minlength=len(self.weights))
        if not weights.any():
            raise ValueError("A training fold has no row with any weight.")
        planned = copy.copy(self.template)
        planned.__dict__.update(path[0], n_jobs=1 if shared.team.size <= len(self.splits) else self.template.n_jobs)
        try:
            plan = planned._plan(self.targets, weights)
        except ValueError as error:
            error.args = (f"A training fold cannot be fitted. {error}",)
            raise
        plan.known = {} if len(plan.tasks) * len(train) <= _MOST_KEPT_SUMS else None
        session = shared.take(planned._resolved_kernel(self.dataset, weights))
        held_out = self.dataset.rows_to_score(test), self.y[test], self.weights[test] if self.weighted else None
        outcomes: list[Outcome] = []
        start: Start | None = None
        for candidate in path:
            model = copy.copy(planned)
            model.__dict__.update(candidate)
            if isinstance(random := getattr(model, "random_state", None), np.random.RandomState):
                model.__dict__["random_state"] = copy.deepcopy(random)  # or the threads' order would decide its draws
            answers = model._learn(session, plan, start, began, Progress())
            fitted = time.perf_counter()
            scores = apply_scorer(self.scorer, model, *held_out)
            outcomes.append(
                Outcome(scores, fitted - began, time.perf_counter() - fitted, [a.summary() for a in answers])
            )
            start, began = model._earlier_fit(), time.perf_counter()
            progress.describe(", ".join(f"{name}={value}" for name, value in candidate.items()))
            progress.advance()
        return outcomes


def _run_elsewhere(trials: Trials, path: list[Candidate]) -> list[list[Outcome]]:
    return trials.run_paths([path], Progress())[0]


class _SharedSession:
    """Opens a path's session for its first fold, and lets go of it once the last has taken it."""

    def __init__(self, trials: Trials, team: Team, budget: Budget) -> None:
        self.team, self._trials, self._budget = team, trials, budget
        self._session: Session | None = None
        self._folds_left, self._lock = len(trials.splits), threading.Lock()

    def take(self, kernel: AnyKernel) -> Session:
        trials = self._trials
        with self._lock:
            session = self._session
            # gamma="scale" differs from fold to fold.
            if session is None or (isinstance(kernel, Formula) and session.kernel != kernel):
                session = trials.template._session(
                    trials.dataset, kernel, trials.targets, trials.weights, self.team, self._budget
                )
            self._folds_left -= 1
            self._session = session if self._folds_left else None
        return session
