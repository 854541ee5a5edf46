"""The command compile. It runs small jobs that between them call every compiled function with every type."""

import os
import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from fastsvm._api import SVC, SVR, LinearSVC, LinearSVR, LocalSVC, cross_val_score, explain
from fastsvm._costs import LARGEST_STORED
from fastsvm._linear.dual_descent import shuffle_rows
from fastsvm._native import jit
from fastsvm._native.arrays import FLOAT32, FLOAT64, Array, Data, Dtype, arange
from fastsvm._training.progress import Progress
from fastsvm._training.schedule import LEAST_SCREENED
from fastsvm.io._data_scan import scan

_SMALL, _FEW, _MANY = 100, 1000, 2600  # rows, of which the last are too many to hold the Gram matrix whole
_REDRAW_SECONDS = 3  # seldom, because an image's build log keeps every drawing


def run(options: Namespace) -> None:
    began = time.perf_counter()
    jobs = list(_jobs())
    with (
        Progress(not options.quiet, len(jobs), "Compiling", "job", _REDRAW_SECONDS) as progress,
        warnings.catch_warnings(action="ignore"),
    ):
        for name, job in jobs:
            progress.describe(name)
            job()
            if not all(dispatcher.stats.cache_path for dispatcher in jit.dispatchers):
                raise RuntimeError(
                    "Compiled code cannot be saved. Set NUMBA_CACHE_DIR to a folder that can be written."
                )
            progress.advance()
    if not options.quiet:
        folder = os.path.commonpath([dispatcher.stats.cache_path for dispatcher in jit.dispatchers])
        print(f"The compiled code is ready under {folder}, after {time.perf_counter() - began:.0f} s.")


def _jobs() -> Iterator[tuple[str, Callable[[], Any]]]:
    yield "reading data files", partial(scan, "1 1:1")
    yield "linear model", partial(shuffle_rows, arange(2), np.ones(1, np.uint64))  # only a long fit calls it
    yield "explanations", lambda: explain(SVR().fit(np.eye(2), [0, 1]), np.eye(2), np.eye(2))
    for dtype, (name, *job) in product((FLOAT64, FLOAT32), _fits()):
        yield f"{name}, {job[1]} {dtype}", partial(_fit, dtype, *job)


def _fits() -> Iterator[tuple[str, Any, str, int, int]]:
    """A name, an estimator, the form of its rows, their number, and the number of classes."""
    for kernel in ("rbf", "laplacian", "linear"):
        yield "small data", SVC(kernel=kernel), "dense", _SMALL, 2
    yield "resampling", make_pipeline(StandardScaler(), SVC()), "dense", _SMALL, 2
    for precision in ("auto", "float64"):
        svc = partial(SVC, precision=precision)
        for kernel, form in product(("rbf", "laplacian", "linear", "tanimoto"), ("dense", "sparse", "mostly zero")):
            yield f"{kernel} kernel", svc(kernel=kernel), form, _FEW, 2
        yield "precomputed kernel", svc(kernel="precomputed"), "square", _FEW, 2
        for form in ("dense", "sparse"):
            yield "quantised kernel", svc(), f"{form} pixels", _FEW, 2
            yield "narrow kernel", svc(gamma=300), form, _MANY, 2
            yield "many classes", svc(multiclass="mixed"), form, _MANY, 5
            yield "many pairs", svc(multiclass="ovo"), form, _FEW, 50
        yield "pairs of wide rows", svc(), "embedded", 2 * LARGEST_STORED, 3
    yield "screening", SVC(), "embedded", LEAST_SCREENED + 10, 2
    yield "large C", SVR(kernel="poly", C=100, max_iter=100_000), "dense", _FEW, 2
    yield "many free support vectors", SVR(C=1e7, gamma=0.1), "dense", _MANY, _MANY
    yield "local model", LocalSVC(cell_size=100), "dense", _MANY, 2
    for model in (LinearSVC(), LinearSVC(loss="hinge"), LinearSVC(penalty="l1"), LinearSVR()):
        for form, count in (("dense", _MANY), ("sparse", _MANY), ("wide", 50), ("very sparse", _FEW)):
            yield "linear model", model, form, count, 3
    yield "linear model of many classes", LinearSVC(penalty="l1", max_iter=2), "very sparse", _MANY, 8


def _fit(dtype: Dtype, model: Any, form: str, count: int, n_classes: int) -> None:
    random = np.random.default_rng(0)
    X = _rows(form, count, random).astype(dtype)
    scores: Array = X @ random.standard_normal(X.shape[1])
    y = np.argsort(np.argsort(scores + random.normal(0, scores.std() / 2, count))) * n_classes // count
    model.fit(X, y).predict(X)
    if isinstance(model, Pipeline):
        cross_val_score(model, X, y)
    if n_classes > 2 and isinstance(model, SVC):  # for many pairs, predict may need no scores
        model.decision_function(X)


def _rows(form: str, count: int, random: np.random.Generator) -> Data:
    """The last few are copies of the first."""
    X: Data = random.standard_normal((count, {"wide": 4000, "very sparse": 1}.get(form, 6)))
    if "pixels" in form:
        X = random.integers(256, size=(count, 200)) / 255
    if form == "embedded":
        X = X @ random.standard_normal((6, 256))
    if "sparse" in form or form == "mostly zero":
        width = 200_000 if form == "very sparse" else 300
        nonzeros = 3 * count
        places = random.integers(count, size=nonzeros), random.integers(width, size=nonzeros)
        X = sp.hstack([X, sp.csr_array((random.random(nonzeros) / 10, places), (count, width))], "csr")
    X = X[arange(count) % (count - 10)]
    return X.toarray() if form == "mostly zero" else X @ X.T if form == "square" else X
