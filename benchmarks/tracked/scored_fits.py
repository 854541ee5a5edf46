"""For asv: time, memory and held-out error of the fits whose optimality `fits.py` cannot recompute.

They are the local estimators, the default searches, other kernels, many outputs, quantiles, and a fit that runs out of
time. Explanations are timed here too.
"""

import time
import warnings
from functools import cache, partial
from typing import Any

import numpy as np

import fastsvm
from benchmarks.races import precomputed
from benchmarks.support import generated

timeout = 600  # the first use compiles

_TEST_ROWS = 10_000


def _many_labels(rows: int) -> generated.Rows:
    X, clusters = generated.mixture(rows, classes=12)
    return X, (clusters[:, None] + np.arange(8)) % 12 < 3


_LOCAL = {
    "rings 50,000": (partial(generated.rings, 60_000), fastsvm.LocalSVC(C=10, gamma=1)),
    "rings 200,000": (partial(generated.rings, 210_000), fastsvm.LocalSVC(C=10, gamma=1)),
    "10 classes": (partial(generated.mixture, 50_000, classes=10), fastsvm.LocalSVC(gamma=1 / 32, cell_size=4000)),
    "regression": (partial(generated.friedman, 60_000), fastsvm.LocalSVR(gamma=0.5, cell_size=4000)),
}
_SEARCHES = {
    "SVCCV": (partial(generated.rings, 14_000), fastsvm.SVCCV()),
    "SVRCV": (partial(generated.friedman, 12_000), fastsvm.SVRCV()),
}
_KERNELS = {name: (partial(case.make, 16_000), precomputed.ours(name)) for name, case in precomputed.CASES.items()}
_OUTPUTS = {"8 labels": (partial(_many_labels, 18_000), fastsvm.SVC(gamma=1 / 32))}
_QUANTILES = {
    "median": (partial(generated.friedman, 20_000), fastsvm.QuantileSVR(C=3, gamma=0.5)),
    "3 quantiles": (
        partial(generated.friedman, 20_000),
        fastsvm.QuantileSVR(quantile=[0.05, 0.5, 0.95], C=3, gamma=0.5),
    ),
}
_EXPLAINED = {
    "8 features": (partial(generated.rings, 15_000), fastsvm.SVC(C=10, gamma=1)),
    "256 features": (partial(generated.mixture, 12_000, 256, 4), fastsvm.SVC(gamma=1 / 256)),
}
_CASES = _LOCAL | _SEARCHES | _KERNELS | _OUTPUTS | _QUANTILES | _EXPLAINED


@cache
def _problem(case: str) -> tuple[Any, Any, Any]:
    make, model = _CASES[case]
    X, y = make()
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    return model, (X[_TEST_ROWS:], y[_TEST_ROWS:]), (X[:_TEST_ROWS], y[:_TEST_ROWS])


def setup_cache() -> dict[str, float]:
    """Fit each case once, which also keeps the compiler out of the times and peaks."""
    return {case: 1 - model.fit(*train).score(*test) for case in _CASES for model, train, test in [_problem(case)]}


def _warm_up(errors: dict[str, float], case: str) -> None:
    model, train, test = _problem(case)
    if not hasattr(model, "n_features_in_"):
        model.fit(*train).predict(test[0])


class _Fit:
    def time_fit(self, errors: dict[str, float], case: str) -> None:
        model, train, _ = _problem(case)
        model.fit(*train)

    def time_predict(self, errors: dict[str, float], case: str) -> None:
        model, _, test = _problem(case)
        model.predict(test[0])

    def peakmem_fit(self, errors: dict[str, float], case: str) -> None:
        self.time_fit(errors, case)

    def track_error(self, errors: dict[str, float], case: str) -> float:
        return errors[case]

    time_fit.setup = time_predict.setup = _warm_up
    time_fit.repeat = time_predict.repeat = 2, 5, 5.0
    track_error.unit = "1 - score"


class Local(_Fit):
    param_names, params = ["problem"], [list(_LOCAL)]


class DefaultSearch(_Fit):
    param_names, params = ["search"], [list(_SEARCHES)]


class OtherKernels(_Fit):
    param_names, params = ["kernel"], [list(_KERNELS)]


class ManyOutputs(_Fit):
    param_names, params = ["outputs"], [list(_OUTPUTS)]


class Quantiles(_Fit):
    param_names, params = ["quantiles"], [list(_QUANTILES)]


class Explain:
    """20 rows against a background of 50."""

    param_names, params = ["problem"], [list(_EXPLAINED)]

    def setup(self, errors: dict[str, float], case: str) -> None:
        _warm_up(errors, case)
        self.model, (self.X, _), _ = _problem(case)
        fastsvm.explain(self.model, self.X[:1], self.X[:1])

    def time_explain(self, errors: dict[str, float], case: str) -> None:
        fastsvm.explain(self.model, self.X[:20], self.X[-50:])

    def peakmem_explain(self, errors: dict[str, float], case: str) -> None:
        self.time_explain(errors, case)

    time_explain.repeat = 2, 5, 5.0


class OutOfTime:
    """An exact fit of a million rows that is given two seconds."""

    def setup(self, errors: dict[str, float]) -> None:
        X, y = generated.rings(1_000_000)
        fastsvm.SVC(C=10, gamma=1).fit(X[:20_000], y[:20_000]).predict(X[:100])
        with warnings.catch_warnings(action="ignore"):
            began = time.perf_counter()
            model = fastsvm.SVC(C=10, gamma=1, max_time=2).fit(X[_TEST_ROWS:], y[_TEST_ROWS:])
        self.share, self.error = (time.perf_counter() - began) / 2, 1 - model.score(X[:_TEST_ROWS], y[:_TEST_ROWS])

    def track_error(self, errors: dict[str, float]) -> float:
        return self.error

    def track_time_used(self, errors: dict[str, float]) -> float:
        return self.share

    track_error.unit = "1 - score"
    track_time_used.unit = "of max_time"
