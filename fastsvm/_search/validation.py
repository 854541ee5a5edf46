"""Fits and scores candidates on folds.

Candidates that differ only in C form a *path*. Along a path, each C starts from the model of the one before. All the
paths with one kernel share a `KernelMatrix` on the folds that have the same data. On small data each path is first
tried as a `Trial`.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import joblib
import numpy as np
import sklearn
from sklearn.utils.parallel import Parallel, delayed

from fastsvm._gram.budget import MemoryBudget
from fastsvm._native.segments import Segments
from fastsvm._native.threads import ThreadPool
from fastsvm._search.candidates import Candidate, family_of
from fastsvm._search.folds import Fold
from fastsvm._search.learner import Learner
from fastsvm._search.metrics import apply_scoring, discern, needs_only_predictions, score_batch
from fastsvm._search.results import FoldScore
from fastsvm._search.trials import Batched, Trial, Trials, threads_for_trials
from fastsvm._search.views import View
from fastsvm._training.diagnosis import Findings
from fastsvm._training.driver import train
from fastsvm._training.fit import Fit, Start
from fastsvm._training.matrix import KernelMatrix
from fastsvm._training.multiclass import choose_multiclass
from fastsvm._training.progress import Progress
from fastsvm.kernels import _is_function

_KERNEL_PARAMETERS = ("kernel", "degree", "coef0", "precision")  # and gamma

Request = tuple[int, Fold]  # the number of a candidate, and where to score it


class _Walk(NamedTuple):
    """Part of a path on one fold."""

    numbers: list[int]  # in order of C
    fold: Fold
    starts: list[Start] | None


class _SharedMatrix:
    """Opens a kernel matrix for the first of the walks that hold this, and lets go of it with the last."""

    def __init__(self) -> None:
        self._matrix: KernelMatrix | None = None
        self._lock = threading.Lock()

    def open(self, fit: Fit, fold: Fold) -> KernelMatrix:
        with self._lock:
            self._matrix = self._matrix or fit.open_matrix(fold.data.weights, is_reused=True)
        return self._matrix


_Step = tuple[FoldScore, list[Start] | None]


@dataclass
class CrossValidation:
    learner: Learner  # whose parameters each candidate changes
    candidates: list[Candidate]
    scoring: Any
    keeps_starts: bool = False  # whether a later call will go on from the models of an earlier one
    _starts: dict[tuple[Any, Fold], dict[Any, list[Start]]] = field(default_factory=dict)  # by path and fold, then C

    def score(self, requests: list[Request], progress: Progress) -> dict[Request, FoldScore]:
        paths = defaultdict(list)
        for number, fold in sorted(requests, key=lambda request: self.candidates[request[0]]["C"]):
            paths[self._path_of(number), fold].append(number)
        scores = self._try_small([_Walk(numbers, fold, None) for (_, fold), numbers in paths.items()], progress)
        by_matrix = defaultdict(list)
        for (path, fold), numbers in paths.items():
            if left := [number for number in numbers if (number, fold) not in scores]:
                family, gamma = path
                rows = fold if gamma == "scale" else fold.data  # that gamma differs from fold to fold
                matrix = rows, gamma, *(entry for entry in family if entry[0] in _KERNEL_PARAMETERS)
                starts = self._nearest_starts(path, fold, self.candidates[left[0]]["C"])
                by_matrix[matrix].append(_Walk(left, fold, starts))
        if not (groups := list(by_matrix.values())):
            return scores
        # The user has chosen a joblib back end.
        if joblib.effective_n_jobs(None) > 1 and all(fold.data.dataset.in_this_process for _, fold in requests):
            remote = replace(self, _starts={})
            results = list(chain(*Parallel()(delayed(remote._run)([walks], Progress()) for walks in groups)))
            progress.advance(len(requests) - len(scores))
        else:
            results = self._run(groups, progress)
        for walk, steps in zip(chain(*groups), results, strict=True):
            for number, (score, starts) in zip(walk.numbers, steps, strict=True):
                scores[number, walk.fold] = score
                if starts is not None:
                    on_path = self._starts.setdefault((self._path_of(number), walk.fold), {})
                    on_path.setdefault(self.candidates[number]["C"], starts)
        return scores

    def _try_small(self, walks: list[_Walk], progress: Progress) -> dict[Request, FoldScore]:
        """The scores that trials give. Where a path becomes too hard for them, it lacks the rest of its Cs."""
        walks = [walk for walk in walks if walk.fold.is_small]
        if not walks or not needs_only_predictions(self.scoring):
            return {}
        views: dict[Any, View] = {}
        splits = {fold: fold.as_split(views) for fold in dict.fromkeys(walk.fold for walk in walks)}
        firsts = {number: self.candidates[number] for number in {walk.numbers[0] for walk in walks}}
        learners = {number: self.learner.with_parameters(candidate) for number, candidate in firsts.items()}
        families = {number: family_of(candidate) for number, candidate in firsts.items()}
        ranks = {key: rank for rank, key in enumerate([*dict.fromkeys(families.values()), *views.values()])}
        walks = [walk for walk in walks if learners[walk.numbers[0]].can_share]
        walks.sort(
            key=lambda walk: (ranks[splits[walk.fold][0].view], ranks[families[walk.numbers[0]]], walk.numbers[0])
        )
        trials = []
        for numbers, fold, _ in walks:
            Cs = tuple(float(C) for number in numbers if (C := self.candidates[number]["C"]) < np.inf)
            trials.append(Trial(learners[numbers[0]], *splits[fold], Cs, families[numbers[0]]))

        def measure(batch: Batched) -> Any:
            held_out = [walks[number].fold.held_out for number in batch.trials]
            ys = [each.y for each in held_out]
            scores = score_batch(self.scoring, batch, ys, [each.weights for each in held_out])
            seen = discern(batch.estimator, batch.scores, np.concatenate(ys), batch.fits)
            return [own and (own, discernment) for own, discernment in zip(scores, seen, strict=True)]

        with self.learner.budget() as budget:
            largest = max((targets for _, targets in splits.values()), key=lambda targets: len(targets.labels))
            if not (n_threads := threads_for_trials(largest, self.learner.n_jobs, budget)):
                return {}
            with ThreadPool(n_threads) as pool:
                results = Trials(pool, budget, progress).measure(trials, measure)
        return {
            (number, walk.fold): FoldScore(scores, seconds, 0.0, Findings(solves), discernment)
            for walk, own in zip(walks, results, strict=True)
            for number, ((scores, discernment), solves, seconds) in zip(walk.numbers, own, strict=False)
        }

    def _path_of(self, number: int) -> Any:
        return family_of(self.candidates[number]), self.candidates[number].get("gamma")

    def _nearest_starts(self, path: Any, fold: Fold, C: Any) -> list[Start] | None:
        """Those on this path with the greatest C up to this one. Another fold's have seen its held-out rows."""
        on_path = self._starts.get((path, fold), {})
        usable = [other for other in on_path if other <= C]
        return on_path[max(usable)] if usable else None

    def _run(self, groups: list[list[_Walk]], progress: Progress) -> list[list[_Step]]:
        """The walks of each group share a matrix."""
        walks = list(chain(*groups))
        matrices = dict(enumerate(chain(*([_SharedMatrix()] * len(group) for group in groups))))
        results: list[list[_Step]] = [[] for _ in walks]
        configuration = sklearn.get_config()

        def prepare_thread() -> None:
            sklearn.set_config(**configuration)
            walks[0].fold.data.dataset.prepare_thread()

        def run(job: int) -> None:
            results[job] = list(self._walk(walks[job], matrices.pop(job), pool, budget, progress))

        with ThreadPool(self.learner.n_jobs) as pool, self.learner.budget() as budget:
            pool.prepare_thread = prepare_thread
            is_thread_safe = not any(_is_function(self.candidates[walk.numbers[0]]["kernel"]) for walk in walks)
            pool.run(run, len(walks), in_parallel=is_thread_safe)
        return results

    def _walk(
        self, walk: _Walk, shared: _SharedMatrix, pool: ThreadPool, budget: MemoryBudget, progress: Progress
    ) -> Iterator[_Step]:
        fold, starts = walk.fold, walk.starts
        held_out = fold.held_out.arguments()
        for candidate in (self.candidates[number] for number in walk.numbers):
            began = time.perf_counter()
            learner = self.learner.with_parameters(candidate)
            fit = choose_multiclass(learner.to_fit(fold.data.dataset, fold.reduction(learner), pool, budget))
            model, findings, starts = train(replace(fit, starts=starts, matrix=shared.open(fit, fold)))
            estimator = learner.to_estimator(model, fold.data.features)
            fitted = time.perf_counter()
            scores = apply_scoring(self.scoring, estimator, *held_out)
            (discernment,) = discern(estimator, *held_out[:2], Segments([len(held_out[1])]))
            kept = [start._replace(known=None) for start in starts] if starts and self.keeps_starts else None
            yield FoldScore(scores, fitted - began, time.perf_counter() - fitted, findings, discernment), kept
            progress.describe(", ".join(f"{name}={value}" for name, value in candidate.items()))
            progress.advance()
