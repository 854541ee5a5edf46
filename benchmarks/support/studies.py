"""The jobs of someone with few rows. Each takes a library's SVC and its module of resampling functions."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from sklearn import datasets, model_selection
from sklearn.feature_selection import RFE
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import fastsvm
from benchmarks.support import generated

N_PERMUTATIONS = 200
_FOLDS = model_selection.StratifiedKFold(5, shuffle=True, random_state=0)


def _faint_classes(rows: int, features: int, classes: int, strength: float) -> generated.Rows:
    """Noise with a faint pattern for each class, as in genes or voxels."""
    rng = np.random.default_rng(0)
    y = np.arange(rows) % classes
    return rng.standard_normal((rows, features)) + strength * rng.standard_normal((classes, features))[y], y


DATA: dict[str, Callable[[], generated.Rows]] = {
    "iris, 150 x 4": lambda: (scale(datasets.load_iris().data), datasets.load_iris().target),
    "breast cancer, 569 x 30": lambda: (
        scale(datasets.load_breast_cancer().data),
        datasets.load_breast_cancer().target,
    ),
    "7 classes, 189 x 500": lambda: _faint_classes(189, 500, 7, 0.3),
    "2 classes, 100 x 10,000": lambda: _faint_classes(100, 10_000, 2, 0.1),
}


@cache
def load(name: str) -> generated.Rows:
    return DATA[name]()


def _one_fit(SVC: Any, resampling: Any, X: Any, y: Any) -> None:
    is_held_out = np.arange(len(y)) % 5 == 0
    SVC().fit(X[~is_held_out], y[~is_held_out]).predict(X[is_held_out])


def _elimination(SVC: Any, resampling: Any, X: Any, y: Any) -> None:
    RFE(SVC(kernel="linear"), step=0.05).fit(X, y)


def _nested(SVC: Any, resampling: Any, X: Any, y: Any) -> None:
    Cs, gammas = 4.0 ** np.arange(5), 4.0 ** np.arange(-2, 2) / X.shape[1]
    search = fastsvm.SVCCV(kernels=["rbf"], Cs=Cs, gammas=gammas, cv=4, preprocessor=StandardScaler())
    if SVC is not fastsvm.SVC:
        grid = {"svc__C": Cs, "svc__gamma": gammas}
        search = model_selection.GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid, cv=4, n_jobs=-1)
    resampling.cross_val_score(search, X, y, cv=_FOLDS)


def _leave_one_out(SVC: Any, resampling: Any, X: Any, y: Any) -> None:
    resampling.cross_val_score(SVC(), X, y, cv=model_selection.LeaveOneOut(), n_jobs=-1)


def _permutations(SVC: Any, resampling: Any, X: Any, y: Any, **options: Any) -> None:
    model, options = make_pipeline(StandardScaler(), SVC()), options or {"cv": _FOLDS}
    resampling.permutation_test_score(model, X, y, n_permutations=N_PERMUTATIONS, n_jobs=-1, **options)


def _permutations_within_folds(SVC: Any, resampling: Any, X: Any, y: Any) -> None:
    fold = np.empty(len(y), int)
    for number, (_, test) in enumerate(_FOLDS.split(X, y)):
        fold[test] = number
    _permutations(SVC, resampling, X, y, cv=model_selection.LeaveOneGroupOut(), groups=fold)


JOBS = {
    "Fit and predict": _one_fit,
    "Feature elimination": _elimination,
    "Nested search": _nested,
    "Leave-one-out": _leave_one_out,
    "Permutations, fixed folds": _permutations_within_folds,
    "Permutations, stratified": _permutations,
}
