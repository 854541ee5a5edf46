"""scikit-learn's three resampling functions. Any fit that a `Study` does not make is handed to scikit-learn's own."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import sklearn
from sklearn import model_selection
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.utils import check_random_state, get_tags, indexable
from sklearn.utils.parallel import Parallel, delayed

from fastsvm import _checks
from fastsvm._backends.function_rows import take_rows
from fastsvm._native.arrays import Array, Index, Vector, arange, chunk_rows, count_rows
from fastsvm._resampling.study import Job, Study
from fastsvm._search.metrics import needs_only_predictions, score_batch
from fastsvm._search.trials import Batched
from fastsvm._training.progress import Progress

_METHODS = "predict", "decision_function", "predict_proba", "predict_log_proba"
_MOST_INDICES = 1 << 20  # in the splits of the permutations that are under way, or more if the matrices are large


def cross_val_score(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str | None = "2*n_jobs",
    error_score: float | str = np.nan,
) -> Vector:
    """The score of a fit on each split, as `sklearn.model_selection.cross_val_score` gives it.

    Small fits share their kernel values, and those of leave-one-out start from a fit on nearly the same rows.
    Everything that a fit learns, ``gamma="scale"`` and the steps of a pipeline included, comes from its training rows.

    Parameters
    ----------
    estimator : estimator
        A fastsvm estimator or search, or a pipeline that ends in one. Any other is simply fitted on each split.
    X, y, groups, scoring, cv, params, pre_dispatch, error_score
        As in scikit-learn.
    n_jobs : int, default=None
        Threads for the fits that share, where None leaves that to the estimator. For any others it is as in
        scikit-learn.
    verbose : int, default=0
        Show a progress bar.

    Returns
    -------
    ndarray of shape (n_splits,)

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import LeaveOneOut
    >>> from fastsvm import SVC, cross_val_score
    >>> print(cross_val_score(SVC(), *load_iris(return_X_y=True), cv=LeaveOneOut()).mean().round(2))
    0.97
    """
    options = {"scoring": scoring, "n_jobs": n_jobs, "params": params, "pre_dispatch": pre_dispatch}
    options["error_score"] = error_score
    if _routes_metadata():
        return model_selection.cross_val_score(estimator, X, y, groups=groups, cv=cv, verbose=verbose, **options)
    X, y, groups = indexable(X, y, groups)
    _check_scoring(estimator, scoring)
    if error_score != "raise" and not isinstance(error_score, float):
        _checks.number('error_score, unless it is "raise",', error_score)
    jobs = _jobs(model_selection.check_cv(cv, y, classifier=is_classifier(estimator)), X, y, groups)
    with _progress(verbose, len(jobs), "cross_val_score") as progress:
        scores = _shared_scores(_scored_study(estimator, X, y, params, n_jobs, scoring), jobs, scoring, progress)
        if left := [job for job in jobs if job not in scores]:
            # scikit-learn raises an error if every fit fails, so it also gets one that is known not to.
            left += [job for job in jobs if job in scores][:1]
            values = model_selection.cross_val_score(estimator, X, y, cv=_Splits(left, progress), **options)
            scores.update(zip(left, values, strict=True))
    return np.array([scores[job] for job in jobs])


def cross_val_predict(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str | None = "2*n_jobs",
    method: str = "predict",
) -> Any:
    """Each row's prediction by the fit that held it out, as `sklearn.model_selection.cross_val_predict` gives it.

    Parameters
    ----------
    estimator, n_jobs, verbose
        As in `cross_val_score`.
    X, y, groups, cv, params, pre_dispatch, method
        As in scikit-learn.

    Returns
    -------
    ndarray of shape (n_samples,) or (n_samples, n_columns)

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastsvm import SVC, cross_val_predict
    >>> cross_val_predict(SVC(), *load_iris(return_X_y=True), method="decision_function").shape
    (150, 3)
    """
    options = {"n_jobs": n_jobs, "pre_dispatch": pre_dispatch}
    given = {"params": params, "method": _checks.option("method", method, _METHODS)} | options
    if _routes_metadata():
        return model_selection.cross_val_predict(estimator, X, y, groups=groups, cv=cv, verbose=verbose, **given)
    X, y, groups = indexable(X, y, groups)
    jobs = _jobs(model_selection.check_cv(cv, y, classifier=is_classifier(estimator)), X, y, groups)
    held_out = np.concatenate([job.test for job in jobs])
    if not np.array_equal(np.sort(held_out), jobs[0].order):
        raise ValueError("cross_val_predict only works for partitions: cv must hold out each row exactly once.")
    is_one_column = y is not None and np.shape(y)[1:] in ((), (1,))
    predict = partial(_predict, method, len(np.unique(y)) if is_one_column and method != "predict" else None)

    def predict_batch(batch: Batched, _: Any) -> Any:
        predicted = predict(batch.estimator, batch.scores)
        return [None] * batch.fits.count if predicted is None else batch.fits.split(predicted)

    with _progress(verbose, len(jobs), "cross_val_predict") as progress:
        study = Study.of(estimator, X, y, params or {}, n_jobs) if hasattr(estimator, method) else None
        found = study.run(jobs, predict_batch, progress) if study else {}
        left = [job for job in jobs if job not in found]
        calls = (delayed(_predict_alone)(estimator, X, y, job, params, predict) for job in left)
        for job, predicted in zip(left, _in_order(calls, **options), strict=True):
            found[job] = predicted
            progress.advance()
    if any(predicted is None for predicted in found.values()):
        return model_selection.cross_val_predict(estimator, X, y, cv=_Splits(jobs, Progress()), **given)
    return np.concatenate([found[job] for job in jobs])[np.argsort(held_out)]


def permutation_test_score(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    cv: Any = None,
    n_permutations: int = 100,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: int = 0,
    scoring: Any = None,
    params: dict[str, Any] | None = None,
) -> tuple[float, Vector, float]:
    """Test a cross-validated score against those of shuffled labels, as scikit-learn's `permutation_test_score` does.

    The shuffles and their folds are scikit-learn's, for the same `random_state`. A step of a pipeline that may read y
    is fitted again for each shuffle. So is every step if the folds change with the labels, as stratified ones do; with
    fixed folds, such as those of `KFold` or `GroupKFold`, a fold's kernel values serve all the shuffles.

    Parameters
    ----------
    estimator, n_jobs, verbose
        As in `cross_val_score`.
    X, y, groups, cv, n_permutations, random_state, scoring, params
        As in scikit-learn. With `groups`, labels are shuffled only within each group.

    Returns
    -------
    score : float
        The mean score with the true labels.
    permutation_scores : ndarray of shape (n_permutations,)
        The same for each shuffle.
    pvalue : float
        The share of all these scores, the true one included, that are at least as high as it.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastsvm import SVC, permutation_test_score
    >>> print(permutation_test_score(SVC(), *load_iris(return_X_y=True), n_permutations=999)[2])
    0.001
    """
    if _routes_metadata():
        options = {"groups": groups, "cv": cv, "n_permutations": n_permutations, "n_jobs": n_jobs, "params": params}
        options |= {"random_state": random_state, "verbose": verbose, "scoring": scoring}
        return model_selection.permutation_test_score(estimator, X, y, **options)
    count = 1 + _checks.integer("n_permutations", n_permutations, least=1)
    X, y, groups = indexable(X, y, groups)
    _check_scoring(estimator, scoring)
    if y is None:
        raise ValueError("permutation_test_score needs a y to shuffle.")
    splitter = model_selection.check_cv(cv, y, classifier=is_classifier(estimator))
    first = _jobs(splitter, X, y, groups)
    shuffles = _shuffles(len(first[0].order), groups, check_random_state(random_state))
    permutations = chain([first], (_jobs(splitter, X, y, groups, order) for order in islice(shuffles, count - 1)))
    study = _scored_study(estimator, X, y, params, n_jobs, scoring)
    options = {"scoring": scoring, "params": params, "error_score": "raise"}
    n_rows, means = len(first[0].order), []
    n_at_once = chunk_rows(len(first) * n_rows, max(_MOST_INDICES, min(n_rows**2 // 8, 16 * _MOST_INDICES)))
    with _progress(verbose, count * len(first), "permutation_test_score") as progress:
        while some := list(islice(permutations, n_at_once)):
            scores = _shared_scores(study, list(chain(*some)), scoring, progress)
            left = [own for jobs in some if (own := [job for job in jobs if job not in scores])]
            calls = (delayed(_score_alone)(estimator, X, y, jobs, options) for jobs in left)
            for jobs, values in zip(left, _in_order(calls, n_jobs=n_jobs), strict=True):
                scores.update(zip(jobs, values, strict=True))
                progress.advance(len(jobs))
            means += [np.mean([scores[job] for job in jobs]) for jobs in some]
    score, null = means[0], np.array(means[1:])
    return score, null, (np.sum(null >= score) + 1.0) / count


def _routes_metadata() -> bool:
    """Only scikit-learn can then tell which of `params` go to the splitter, the scorer and each step."""
    return bool(sklearn.get_config()["enable_metadata_routing"])


def _progress(verbose: Any, n_fits: int, name: str) -> Progress:
    return Progress(_checks.flag("verbose", verbose), n_fits, name, "fit")


def _check_scoring(estimator: Any, scoring: Any) -> None:
    if isinstance(scoring, list | tuple | set | dict):
        raise ValueError(f"scoring must be one name or one scorer; got {scoring!r}.")
    check_scoring(estimator, scoring)


def _jobs(splitter: Any, X: Any, y: Any, groups: Any, order: Index | None = None) -> list[Job]:
    """One for each split of the rows, when they have the labels y[order]."""
    rows = arange(count_rows(X))
    splits = splitter.split(X, y if order is None else take_rows(y, order), groups)
    # A split may be any sequence of row numbers, or a mask.
    jobs = [Job(rows if order is None else order, rows[train,], rows[test,]) for train, test in splits]
    if not jobs:
        raise ValueError("cv gave no splits. Is it an iterator that has been used already?")
    return jobs


def _shuffles(count: int, groups: Any, random: np.random.RandomState) -> Iterator[Index]:
    """scikit-learn's, from the same random numbers."""
    members = [arange(count)] if groups is None else [np.flatnonzero(np.ravel(groups) == g) for g in np.unique(groups)]
    while True:
        order = arange(count)
        for own in members:
            order[own] = random.permutation(own)
        yield order


def _scored_study(estimator: Any, X: Any, y: Any, params: Any, n_jobs: Any, scoring: Any) -> Study | None:
    may_read_index = hasattr(y, "iloc") and not isinstance(scoring, str | None)  # which a study's labels lack
    is_shared = needs_only_predictions(scoring) and not may_read_index
    return Study.of(estimator, X, y, params or {}, n_jobs) if is_shared else None


def _shared_scores(study: Study | None, jobs: list[Job], scoring: Any, progress: Progress) -> dict[Job, Any]:
    """It lacks the fits that are still to be made."""
    if study is None:
        return {}
    found = study.run(jobs, lambda batch, ys: score_batch(scoring, batch, ys, [None] * len(ys)), progress)
    return {job: scores["score"] for job, scores in found.items() if "score" in scores}


class _Splits:
    """A splitter for some jobs, which moves the progress bar as its splits are taken."""

    def __init__(self, jobs: list[Job], progress: Progress) -> None:
        self._jobs, self._progress = jobs, progress

    def get_n_splits(self, *_: Any, **__: Any) -> int:
        return len(self._jobs)

    def split(self, *_: Any, **__: Any) -> Iterator[tuple[Index, Index]]:
        for job in self._jobs:
            yield job.split
            self._progress.advance()


def _predict(method: str, n_classes: int | None, fitted: Any, X: Any) -> Array | None:
    """None unless the result is an array that lacks no class's column. scikit-learn knows how to join any other."""
    if n_classes is not None and len(getattr(fitted, "classes_", range(n_classes))) != n_classes:
        return None
    return predicted if isinstance(predicted := getattr(fitted, method)(X), np.ndarray) else None


def _in_order(calls: Iterator[Any], **options: Any) -> Iterator[Any]:
    """Their results as they come. joblib starts no process unless there is a call."""
    for first in calls:
        yield from Parallel(return_as="generator", **options)(chain([first], calls))


def _score_alone(estimator: Any, X: Any, y: Any, jobs: list[Job], options: dict[str, Any]) -> Vector:
    """The jobs are those of one permutation."""
    splits = _Splits(jobs, Progress())
    return model_selection.cross_val_score(estimator, X, take_rows(y, jobs[0].order), cv=splits, **options)


def _predict_alone(estimator: Any, X: Any, y: Any, job: Job, params: Any, predict: Callable[..., Any]) -> Any:
    """`cross_validate` knows how to cut `params` down to the training rows."""
    options = {"params": params, "scoring": lambda *_: 0.0, "return_estimator": True, "error_score": "raise"}
    (fitted,) = model_selection.cross_validate(estimator, X, y, cv=[job.split], **options)["estimator"]
    rows = take_rows(X, job.test)
    return predict(fitted, _checks.matrix(rows)[:, job.split[0]] if get_tags(estimator).input_tags.pairwise else rows)
