"""Choosing the kernel, C and gamma by cross-validation."""

import time
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import fields
from itertools import chain, groupby
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import check_scoring
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from fastsvm import _checks
from fastsvm._estimators import inputs
from fastsvm._estimators.base import all_or_nothing
from fastsvm._estimators.classifiers import SVC
from fastsvm._estimators.kernel import KernelSVM
from fastsvm._estimators.parameters import public_estimator, with_parameters
from fastsvm._estimators.regressors import SVR, NuSVR, QuantileSVR
from fastsvm._estimators.searched import Cs_to_try, PlainLearner, SearchData, form_of_rows, gammas_to_try, spread
from fastsvm._native.arrays import Array, Vector
from fastsvm._search.candidates import Candidate, as_list, family_of, is_default_range, make_candidates, rounded
from fastsvm._search.metrics import apply_scoring
from fastsvm._search.pruning import Race, has_enough_rows, score_all
from fastsvm._search.results import Outcome, in_order, tabulate, warn_if_on_edge, warn_of_missed_classes
from fastsvm._search.validation import CrossValidation
from fastsvm._training.diagnosis import warn_unless_converged
from fastsvm._training.progress import Progress

_SEARCH_PARAMETERS = ("Cs", "gammas", "kernels", "param_grid", "preprocessor", "prune", "cv", "scoring", "refit")
_SEARCHED_BY = {"C": "Cs", "gamma": "gammas", "kernel": "kernels"}
_NOT_OF_THE_MODEL = ("cache_size", "device", "n_jobs", "verbose", "warm_start")

_Grid = list[Candidate]  # whose folds have the same rows


def _apart(candidate: Candidate) -> tuple[Candidate, Candidate]:
    """The parameters of the preprocessor, and those of the plain estimator."""
    own = {name: value for name, value in candidate.items() if name.startswith("preprocessor__")}
    return own, {name: value for name, value in candidate.items() if name not in own}


def _of_best_plain(name: str) -> property:
    def read(search: "_Search") -> Any:
        best = search._best()
        return getattr(best[-1] if isinstance(best, Pipeline) else best, name)

    return property(read)


@with_parameters
class _Search(BaseEstimator):
    """Scores a grid of plain estimators by cross-validation, and refits the best.

    Parameters
    ----------
    Cs : sequence of float, int or None, default=None
        The values of C. An integer asks for that many from 1/16 to 1024 on a log scale. None asks for 8, which are
        in steps of 4.
    gammas : sequence, int or None, default=None
        The values of gamma, for those kernels that have one. An integer asks for that many from 1/64 to 16 times
        ``gamma="scale"`` on a log scale, or for the Laplacian kernel times one over the mean distance between rows.
        None asks for 6, which are in steps of 4, and leaves a kernel object its own.
    kernels : sequence, default=("linear", "rbf", "laplacian")
        Anything that the plain estimator's `kernel` takes. Of candidates that tie, the first wins.
    param_grid : dict, list of dicts or None, default=None
        Values for other parameters of the plain estimator, as in ``{"degree": [2, 3]}``, and
        for those of the preprocessor, as in ``{"preprocessor__k": [10, 100]}``. Each combination is crossed with every
        kernel, C and gamma.
    preprocessor : transformer, "auto" or None, default=None
        It is cloned and fitted once on each training fold, for all the candidates that leave it the same.
        `best_estimator_` is then a `Pipeline` of it and the plain estimator. "auto" is a `TableEncoder`, which takes a
        raw DataFrame.
    prune : "auto" or bool, default="auto"
        Score the candidates on samples first, and finish only the leaders. "auto" does so if `Cs` and `gammas` are
        None, there are at least 1,000 rows, and one named score decides.
    cv, scoring, refit
        As in `sklearn.model_selection.GridSearchCV`. `max_iter` and `max_time` apply to each fit.

    Attributes
    ----------
    best_estimator_, best_params_, best_score_, best_index_, cv_results_, n_splits_, refit_time_
        As in `GridSearchCV`. ``cv_results_["pruned"]`` marks the candidates that were cut short, which rank last.
    coef_, intercept_, gamma_, n_iter_
        Those of the best plain estimator.
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}  # as scikit-learn's group splitters do
    Cs: Any = None
    gammas: Any = None
    kernels: Any = ("linear", "rbf", "laplacian")
    param_grid: Any = None
    preprocessor: Any = None
    prune: bool | str = "auto"
    cv: Any = None
    scoring: Any = None
    refit: Any = True
    # The rest are passed on to the plain estimator.
    degree: int = 3
    coef0: float = 0.0
    tol: float = 1e-3
    shrinking: bool = True
    cache_size: float | str = "auto"
    verbose: bool = False
    max_iter: int = -1
    max_time: float | None = None
    precision: str = "auto"
    n_jobs: int | None = None
    device: str = "cpu"

    @property
    @abstractmethod
    def _plain(self) -> type[KernelSVM]: ...

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = self._plain is SVR
        tags.input_tags.pairwise = any(isinstance(k, str) and k == "precomputed" for k in as_list(self.kernels))
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every candidate on every split, and refit the best on all rows.

        `sample_weight` weighs both the fits and the scores. `groups` goes to the splitter.
        """
        kernels = self._kernels()
        others = self._other_parameters()
        first = self._estimator(kernel=kernels[0])
        check_scoring(first, self.scoring)
        if isinstance(self.scoring, list | tuple | set | dict):
            self._metric_among(list(self.scoring))
        with all_or_nothing(self):
            data = SearchData(first, self.preprocessor, self.cv, X, *map(inputs.on_host, (y, sample_weight, groups)))
            self.__dict__.update(data.with_preprocessor(_apart(others[0])[0]).features)
            prunes = self._prunes(has_enough_rows(data.targets.labels, self._plain is SVC))
            units, defaults = self._defaults_from(data.labels, data.weights)
            grids = list(self._grids(data, kernels, Cs_to_try(self.Cs, units), [defaults | other for other in others]))
            candidates = list(chain(*grids))
            self.n_splits_ = len(data.splits)
            with Progress(bool(self.verbose), len(candidates) * self.n_splits_, type(self).__name__, "fit") as progress:
                outcomes = [outcome for grid in grids for outcome in self._score(data, grid, prunes, progress)]
            self._choose_best(candidates, outcomes)
            best_of_grid = self.best_index_
            if rival := self._other_way(data):
                outcomes += self._score(data, [rival], False, Progress())
                self._choose_best([*candidates, rival], outcomes)
            warn_unless_converged(self, [fold.findings for outcome in outcomes for fold in outcome.folds.values()])
            warn_of_missed_classes(type(self).__name__, outcomes[self.best_index_].discernments, data.held_out_labels)
            axes = [name for name, given in (("C", self.Cs), ("gamma", self.gammas)) if is_default_range(given)]
            warn_if_on_edge(type(self).__name__, self.cv_results_, self._metric(), best_of_grid, axes)
            if self.refit:
                began = time.perf_counter()
                own, plain = _apart(self.best_params_)
                self.best_estimator_ = data.with_preprocessor(own).refitted(self._estimator(**plain))
                self.refit_time_ = time.perf_counter() - began
        return self

    def _grids(self, data: SearchData, kernels: list[Any], Cs: list[Any], others: list[Candidate]) -> Iterator[_Grid]:
        by_preprocessor: dict[Any, list[Candidate]] = {}
        for other in others:
            by_preprocessor.setdefault(family_of(_apart(other)[0]), []).append(other)
        for alike in by_preprocessor.values():
            prepared = data.with_preprocessor(_apart(alike[0])[0])
            for some in (list(group) for _, group in groupby(kernels, form_of_rows)):
                dataset = prepared.whole(self._estimator(kernel=some[0]))
                grid: _Grid = []
                for kernel in some:
                    gammas = gammas_to_try(self.gammas, kernel, dataset, data.weights)
                    grid += make_candidates(kernel, Cs, gammas, alike)
                for candidate in grid:
                    self._estimator(**_apart(candidate)[1])  # which checks its parameters
                yield grid

    def _score(self, data: SearchData, grid: _Grid, prunes: bool, progress: Progress) -> list[Outcome]:
        template = self._estimator(kernel=grid[0]["kernel"], verbose=False)
        validation = CrossValidation(PlainLearner(template), [_apart(each)[1] for each in grid], self.scoring)
        folds = data.with_preprocessor(_apart(grid[0])[0]).folds(template)
        if prunes:
            return Race(validation, list(folds), self.refit if isinstance(self.refit, str) else None, progress).run()
        return score_all(validation, folds, progress)

    def _other_way(self, data: SearchData) -> Candidate | None:
        """For the default grid, the winner with the way of combining three or more classes that "auto" did not take."""
        if self.Cs is not None or self.gammas is not None or "multiclass" in self.best_params_:
            return None
        own, plain = _apart(self.best_params_)
        way = data.with_preprocessor(own).automatic_way(self._estimator(**plain))
        other = {"ovo": "mixed", "mixed": "ovo"}.get(way or "")  # one-vs-rest alone is for too many classes for either
        return dict(sorted((self.best_params_ | {"multiclass": other}).items())) if other else None

    def _prunes(self, is_large: bool) -> bool:
        if not isinstance(self.prune, str):
            return _checks.flag("prune", self.prune)
        if self.prune != "auto":
            raise ValueError(f'prune must be "auto", True or False; got {self.prune!r}.')
        has_several = isinstance(self.scoring, list | tuple | set | dict) and len(self.scoring) > 1
        is_undecided = callable(self.refit) or (has_several and not self.refit)
        return self.Cs is None and self.gammas is None and is_large and not is_undecided

    def _other_parameters(self) -> list[Candidate]:
        """The combinations of `param_grid`."""
        try:
            others = list(ParameterGrid({} if self.param_grid is None else self.param_grid)) or [{}]
        except TypeError as error:
            raise ValueError(f"param_grid must be a dict of lists, or a list of those. {error}") from error
        allowed = sorted(set(self._plain().get_params()) - {*_SEARCHED_BY, *_NOT_OF_THE_MODEL, "quantile"})
        for name in (name for other in others for name in _apart(other)[1] if name not in allowed):
            remedy = f"Use {_SEARCHED_BY[name]}." if name in _SEARCHED_BY else f"It may have {', '.join(allowed)}"
            remedy += ", and the preprocessor's parameters as preprocessor__NAME." * (name not in _SEARCHED_BY)
            raise ValueError(f"param_grid cannot have {name!r}. {remedy}")
        return others

    def predict(self, X: Any) -> Array:
        """The predictions of `best_estimator_`."""
        return self._best().predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score of `best_estimator_`, by `scoring`."""
        y = inputs.labels_to_score(y)
        return apply_scoring(self.scoring, self._best(), X, y, sample_weight)[self._metric()]

    n_iter_ = _of_best_plain("n_iter_")
    gamma_ = _of_best_plain("gamma_")
    coef_ = _of_best_plain("coef_")
    intercept_ = _of_best_plain("intercept_")

    def _best(self) -> Any:
        if not hasattr(self, "best_estimator_"):
            cause = "was fitted with refit=False" if hasattr(self, "cv_results_") else "is not fitted yet"
            raise NotFittedError(f"This {type(self).__name__} instance {cause}, so it has no model to predict with.")
        return self.best_estimator_

    def _defaults_from(self, y: Vector, weights: Vector) -> tuple[Vector, Candidate]:
        """The units of the default Cs, and the options of the plain estimator whose defaults depend on y."""
        return np.ones(1), {}

    def _estimator(self, **changes: Any) -> KernelSVM:
        options = {each.name: getattr(self, each.name) for each in fields(self) if each.name not in _SEARCH_PARAMETERS}
        for name in ("epsilon", "quantile"):  # the first may be waiting for `_defaults_from`
            if options.get(name, 0) is None:
                del options[name]
        if {"epsilon", "quantile"} <= options.keys():
            raise ValueError("The pinball loss of a quantile has no epsilon. Leave out one of the two.")
        estimator = self._plain(**options | changes)
        estimator._check_parameters()
        return estimator

    def _kernels(self) -> list[Any]:
        kernels = as_list(self.kernels)
        if not kernels:
            raise ValueError("kernels must name at least one kernel.")
        if len(kernels) > 1 and self.__sklearn_tags__().input_tags.pairwise:
            raise ValueError('kernels cannot mix "precomputed" with others, because X would mean two things.')
        if self.preprocessor is not None and self.__sklearn_tags__().input_tags.pairwise:
            raise ValueError("preprocessor cannot be used with a precomputed kernel, which has no features.")
        return kernels

    def _metric(self) -> str:
        ranks = [key for key in self.cv_results_ if key.startswith("rank_test_")]
        return self._metric_among([key.removeprefix("rank_test_") for key in ranks])

    def _metric_among(self, several: list[str]) -> str:
        if several == ["score"] or not self.refit or callable(self.refit):
            return several[0]
        return _checks.option("With several metrics, refit", self.refit, several)

    def _choose_best(self, candidates: list[Candidate], outcomes: list[Outcome]) -> None:
        self.cv_results_ = tabulate(candidates, outcomes, self.n_splits_)
        means = self.cv_results_[f"mean_test_{self._metric()}"]
        finished = np.flatnonzero(~self.cv_results_["pruned"]).tolist()
        if np.isnan(means[finished]).all():
            raise ValueError("Every candidate scored NaN. Are the test folds too small for this scoring?")
        order = in_order({n: means[n] for n in finished}, {n: outcomes[n].discernments for n in finished})
        best = self.refit(self.cv_results_) if callable(self.refit) else order[0]
        if not (isinstance(best, Integral) and 0 <= int(best) < len(candidates)):
            raise ValueError(f"refit must return the index of one of the {len(candidates)} candidates; got {best!r}.")
        self.best_index_ = int(best)
        self.best_params_ = candidates[self.best_index_]
        self.best_score_ = float(means[self.best_index_])


@public_estimator(like=SVC)
class SVCCV(ClassifierMixin, _Search):
    """`SVC` with its kernel, C and gamma chosen by cross-validation.

    On the default grid, ``multiclass="auto"`` also tries the winner with the other way of combining three or more
    classes, pairs or "mixed". The search passes over a candidate that gives every row the same score, to within `tol`.
    If one of the candidates that tie always predicts the same class, the one whose scores rank the rows best wins.
    ``prune="auto"`` also needs 100 rows outside the largest class.

    Attributes
    ----------
    classes_, multiclass_
        Those of the best plain estimator.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> from fastsvm import SVCCV
    >>> X, y = make_circles(200, noise=0.05, random_state=0)
    >>> SVCCV(Cs=[1, 10], cv=3).fit(X, y).best_params_["kernel"]
    'rbf'
    """

    _plain = SVC
    score = _Search.score  # in place of the mixin's
    multiclass: str = "auto"
    probability: bool = False
    class_weight: dict[Any, float] | str | None = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None

    multiclass_ = _of_best_plain("multiclass_")
    classes_ = _of_best_plain("classes_")

    def decision_function(self, X: Any) -> Array:
        """The scores of `best_estimator_`."""
        return self._best().decision_function(X)

    @available_if(_checks.wants_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """The probabilities of `best_estimator_`."""
        return self._best().predict_proba(X)

    @available_if(_checks.wants_probabilities)
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        return self._best().predict_log_proba(X)


@public_estimator(like=NuSVR)
class SVRCV(RegressorMixin, _Search):
    """`SVR` with its kernel, C and gamma chosen by cross-validation.

    Parameters
    ----------
    epsilon : float or None, default=None
        Errors up to this size cost nothing. None is a tenth of the spread of y, which `best_params_` then has.
        The spread is the standard deviation, but no more than the 98th percentile of the deviations from the median.
        The default `Cs` are multiplied by it too, so the search does not depend on the unit of y. If y has many
        columns, each has its own spread, and so its own C and epsilon.
    quantile : float, sequence or None, default=None
        If it is given, the plain estimator is a `QuantileSVR` for it, which is scored by its pinball loss.

    Examples
    --------
    >>> import numpy as np
    >>> from fastsvm import SVRCV
    >>> X = np.random.default_rng(0).uniform(0, 6, (200, 1))
    >>> SVRCV(Cs=[1, 10], cv=3).fit(X, np.sin(X[:, 0])).best_params_["kernel"]
    'rbf'
    """

    score = _Search.score  # in place of the mixin's
    epsilon: float | None = None
    quantile: Any = None

    @property
    def _plain(self) -> type[KernelSVM]:
        return SVR if self.quantile is None else QuantileSVR

    def _defaults_from(self, y: Vector, weights: Vector) -> tuple[Vector, Candidate]:
        units = np.array([spread(column, weights) for column in y.reshape(len(y), -1).T])
        return units, {"epsilon": rounded(units / 10)} if self.epsilon is None and self.quantile is None else {}
