"""Choosing the kernel, C and gamma by cross-validation."""

import time
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import check_scoring
from sklearn.model_selection import ParameterGrid, check_cv
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from fastsvm import _checks
from fastsvm._engines.datasets import Dataset
from fastsvm._estimators import inputs
from fastsvm._estimators.base import BaseSVM, all_or_nothing, keep_parameters
from fastsvm._estimators.classifiers import SVC
from fastsvm._estimators.diagnosis import warn_unless_converged
from fastsvm._estimators.docstrings import documented_search
from fastsvm._estimators.progress import Progress
from fastsvm._estimators.regressors import SVR
from fastsvm._estimators.trials import Outcome, Trials, apply_scorer
from fastsvm._native.arrays import Array, Vector

_SEARCH_PARAMETERS = ("Cs", "gammas", "kernels", "cv", "scoring", "refit")
_KERNELS_WITH_GAMMA = ("rbf", "poly", "sigmoid", "laplacian")


class _Search(BaseEstimator):
    _plain: ClassVar[type[BaseSVM]]
    Cs: Any
    gammas: Any
    kernels: Any
    cv: Any
    scoring: Any
    refit: Any
    verbose: bool

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = any(isinstance(k, str) and k == "precomputed" for k in _listed(self.kernels))
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every candidate on every split, and refit the best on all rows.

        `sample_weight` weighs both the fits and the scores. `groups` goes to the splitter.
        """
        kernels = self._kernels()
        template = self._estimator(kernel=kernels[0], verbose=False)
        scorer = check_scoring(template, self.scoring)
        if isinstance(self.scoring, list | tuple | set | dict):
            self._metric_among(list(self.scoring))
        with all_or_nothing(self):
            y, sample_weight = inputs.on_host(y), inputs.on_host(sample_weight)
            dataset, targets, weights = template._training_data(X, y, sample_weight)
            self.__dict__.update({name: value for name, value in vars(template).items() if name.endswith("_in_")})
            template.__dict__.pop("feature_names_in_", None)  # folds are scored on bare arrays
            y = targets.labels if targets.classes is None else targets.classes[targets.labels.astype(np.int64)]
            candidates = self._candidates(kernels, dataset, weights)
            splitter = check_cv(self.cv, y, classifier=is_classifier(self))
            rows = X if hasattr(X, "columns") else dataset.X if dataset.portable else np.empty((len(y), 0))
            splits = [
                (np.arange(len(y))[train], np.arange(len(y))[test])
                for train, test in splitter.split(rows, y, inputs.on_host(groups))
            ]
            if not splits:
                raise ValueError("cv gave no splits. Is it an iterator that has been used already?")
            trials = Trials(template, dataset, targets, y, weights, sample_weight is not None, splits, scorer)
            with Progress(bool(self.verbose), len(candidates) * len(splits), type(self).__name__, "fit") as progress:
                outcomes = trials.run(candidates, progress)
            answers = [answer for row in outcomes for outcome in row for answer in outcome.answers]
            warn_unless_converged(type(self).__name__, answers)
            self.cv_results_, self.n_splits_ = _tabulate(candidates, outcomes), len(splits)
            self._choose_best(candidates)
            if self.refit:
                began = time.perf_counter()
                self.best_estimator_ = self._estimator(**self.best_params_)._fit(X, y, sample_weight)
                self.refit_time_ = time.perf_counter() - began
        return self

    def predict(self, X: Any) -> Array:
        """The predictions of `best_estimator_`."""
        return self._best().predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score of `best_estimator_`, by `scoring`."""
        best = self._best()
        scores = apply_scorer(check_scoring(best, self.scoring), best, X, y, sample_weight)
        return scores[self._metric()]

    @property
    def n_iter_(self) -> Any:
        return self._best().n_iter_

    def _best(self) -> Any:
        if not hasattr(self, "best_estimator_"):
            cause = "was fitted with refit=False" if hasattr(self, "cv_results_") else "is not fitted yet"
            raise NotFittedError(f"This {type(self).__name__} instance {cause}, so it has no model to predict with.")
        return self.best_estimator_

    def _estimator(self, **changes: Any) -> BaseSVM:
        options = {name: value for name, value in self.get_params(deep=False).items() if name not in _SEARCH_PARAMETERS}
        estimator = self._plain(**options | changes)
        estimator._check_parameters()
        return estimator

    def _kernels(self) -> list[Any]:
        kernels = _listed(self.kernels)
        if not kernels:
            raise ValueError("kernels must name at least one kernel.")
        if len(kernels) > 1 and self.__sklearn_tags__().input_tags.pairwise:
            raise ValueError('kernels cannot mix "precomputed" with others, because X would mean two things.')
        return kernels

    def _candidates(self, kernels: list[Any], dataset: Dataset, weights: Vector) -> list[dict[str, Any]]:
        grids, Cs = [], _grid("Cs", self.Cs, 8, 1 / 16, 1024)
        for kernel in kernels:
            grid = {"kernel": [kernel], "C": Cs}
            if isinstance(kernel, str) and kernel in _KERNELS_WITH_GAMMA:
                unit = 1.0
                if self.gammas is None or isinstance(self.gammas, Integral):
                    unit = self._estimator()._resolved_gamma(dataset, weights)
                grid["gamma"] = _grid("gammas", self.gammas, 6, unit / 64, unit * 16)
            grids.append(grid)
        candidates = list(ParameterGrid(grids))
        for candidate in candidates:
            self._estimator(**candidate)
        return candidates

    def _metric(self) -> str:
        ranks = [key for key in self.cv_results_ if key.startswith("rank_test_")]
        return self._metric_among([key.removeprefix("rank_test_") for key in ranks])

    def _metric_among(self, several: list[str]) -> str:
        if several == ["score"] or not self.refit or callable(self.refit):
            return several[0]
        return _checks.option("With several metrics, refit", self.refit, several)

    def _choose_best(self, candidates: list[dict[str, Any]]) -> None:
        means = self.cv_results_[f"mean_test_{self._metric()}"]
        if np.isnan(means).all():
            raise ValueError("Every candidate scored NaN. Are the test folds too small for this scoring?")
        best = self.refit(self.cv_results_) if callable(self.refit) else np.nanargmax(means)
        if not (isinstance(best, Integral) and 0 <= int(best) < len(candidates)):
            raise ValueError(f"refit must return the index of one of the {len(candidates)} candidates; got {best!r}.")
        self.best_index_ = int(best)
        self.best_params_, self.best_score_ = candidates[self.best_index_], float(means[self.best_index_])


def _listed(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | Real) or callable(values) or not np.iterable(values) else list(values)


def _grid(name: str, given: Any, count: int, least: float, most: float) -> list[Any]:
    if given is None or isinstance(given, Integral):
        count = count if given is None else _checks.integer(name, given, least=1)
        spaced = np.geomspace(least, most, count) if count > 1 else [np.sqrt(least * most)]
        return [float(f"{value:.4g}") for value in spaced]
    if not (values := _listed(given)):
        raise ValueError(f"{name} must hold at least one value.")
    return values


def _tabulate(candidates: list[dict[str, Any]], outcomes: list[list[Outcome]]) -> dict[str, Any]:
    """Results in the form of GridSearchCV's `cv_results_`."""
    table: dict[str, Any] = {}
    for name in ("fit_time", "score_time"):
        times = np.array([[getattr(outcome, name) for outcome in row] for row in outcomes])
        table[f"mean_{name}"], table[f"std_{name}"] = times.mean(axis=1), times.std(axis=1)
    for name in sorted({name for candidate in candidates for name in candidate}):
        given = {place: candidate[name] for place, candidate in enumerate(candidates) if name in candidate}
        numeric = all(isinstance(value, Real) for value in given.values())
        table[f"param_{name}"] = np.ma.MaskedArray(np.zeros(len(candidates), float if numeric else object), mask=True)
        for place, value in given.items():
            table[f"param_{name}"][place] = value
    table["params"] = candidates
    for metric in outcomes[0][0].scores:
        scores = np.array([[outcome.scores[metric] for outcome in row] for row in outcomes])
        table |= {f"split{split}_test_{metric}": column.copy() for split, column in enumerate(scores.T)}
        means = scores.mean(axis=1)
        table[f"mean_test_{metric}"], table[f"std_test_{metric}"] = means, scores.std(axis=1)
        table[f"rank_test_{metric}"] = rankdata(np.where(np.isnan(means), np.inf, -means), "min").astype(np.int32)
    return table


@documented_search
class SVCCV(ClassifierMixin, _Search):
    """`SVC` with its kernel, C and gamma chosen by cross-validation. It also takes SVC's other options.

    {sections}
    """

    _plain = SVC
    probability: bool

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        kernels: Any = ("linear", "rbf"),
        cv: Any = None,
        scoring: Any = None,
        refit: Any = True,
        degree: int = 3,
        coef0: float = 0.0,
        tol: float = 1e-3,
        multiclass: str = "ovr",
        probability: bool = False,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        shrinking: bool = True,
        cache_size: float | str = "auto",
        verbose: bool = False,
        max_iter: int = -1,
        max_time: float | None = None,
        precision: str = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_parameters(self, locals())

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score of `best_estimator_`, by `scoring`."""
        return _Search.score(self, X, y, sample_weight)

    @property
    def classes_(self) -> Array:
        return self._best().classes_

    def decision_function(self, X: Any) -> Array:
        """The scores of `best_estimator_`."""
        return self._best().decision_function(X)

    @available_if(lambda search: search.probability)
    def predict_proba(self, X: Any) -> Array:
        """The probabilities of `best_estimator_`."""
        return self._best().predict_proba(X)

    @available_if(lambda search: search.probability)
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        return self._best().predict_log_proba(X)


@documented_search
class SVRCV(RegressorMixin, _Search):
    """`SVR` with its kernel, C and gamma chosen by cross-validation. It also takes SVR's other options.

    {sections}
    """

    _plain = SVR

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        kernels: Any = ("linear", "rbf"),
        cv: Any = None,
        scoring: Any = None,
        refit: Any = True,
        degree: int = 3,
        coef0: float = 0.0,
        tol: float = 1e-3,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float | str = "auto",
        verbose: bool = False,
        max_iter: int = -1,
        max_time: float | None = None,
        precision: str = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_parameters(self, locals())

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score of `best_estimator_`, by `scoring`."""
        return _Search.score(self, X, y, sample_weight)
