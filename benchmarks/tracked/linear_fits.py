"""For asv: time, memory and quality of the linear estimators, on generated data."""

from functools import cache, partial
from typing import Any

import numpy as np

import fastsvm
from benchmarks.support import generated

timeout = 600  # the first use compiles


def _unscaled(rows: int) -> generated.Rows:
    X, y = generated.mixture(rows)
    return (X + 3) * np.logspace(-2, 4, X.shape[1]), y


_tall, _text = partial(generated.mixture, 200_000), partial(generated.documents, 20_000)
_CASES = {
    "tall": (_tall, fastsvm.LinearSVC()),
    "tall hinge": (_tall, fastsvm.LinearSVC(loss="hinge")),
    "unscaled hinge": (partial(_unscaled, 50_000), fastsvm.LinearSVC(loss="hinge")),
    "30 classes": (partial(generated.mixture, 20_000, classes=30), fastsvm.LinearSVC()),
    "text": (_text, fastsvm.LinearSVC()),
    "text l1": (_text, fastsvm.LinearSVC(penalty="l1")),
    "regression": (partial(generated.friedman, 200_000), fastsvm.LinearSVR()),
    "linear kernel": (_tall, fastsvm.SVC(kernel="linear")),
}


@cache
def _problem(case: str) -> tuple[Any, Any, np.ndarray]:
    make, model = _CASES[case]
    X, y = make()
    if model.fit(X, y).fit_status_ != 0:
        raise RuntimeError(f"{case} did not converge.")
    model.predict(X[:10])
    return model, X, y


class Linear:
    param_names, params = ["problem"], [list(_CASES)]

    def setup(self, case: str) -> None:
        self.model, self.X, self.y = _problem(case)

    def time_fit(self, case: str) -> None:
        self.model.fit(self.X, self.y)

    def time_predict(self, case: str) -> None:
        self.model.predict(self.X)

    def track_relative_gap(self, case: str) -> float:
        return float((self.model.duality_gap_ / self.model.dual_objective_).max())

    time_fit.repeat = time_predict.repeat = 3, 10, 2.0
    track_relative_gap.unit = "of the objective"
