"""One library on one problem, in a process of its own."""

import importlib
import importlib.util
import multiprocessing
import pickle
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.support import probes, quality, report

Figures = dict[str, Any]

_WARM_UP_ROWS = 2000
_PATIENCE = 2.0  # seconds of fitting after which no further fit is timed


@dataclass(frozen=True)
class Library:
    module: str
    options: dict[str, Any]
    dtype: type = np.float64

    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.module.partition(".")[0]) is not None


# By the names of their distributions. Each peer gets its best case; fastsvm gets its defaults.
LIBRARIES = {
    "fastsvm": Library("fastsvm", {}),
    "scikit-learn-intelex": Library("sklearnex.svm", {"cache_size": 2000}, np.float32),
    "scikit-learn": Library("sklearn.svm", {"cache_size": 2000}),
}


@dataclass(frozen=True)
class Entry:
    library: Library
    estimator: str
    params: dict[str, Any]
    data: Path  # a pickled Split, already in the library's dtype, so that no other copy counts towards its memory
    kkt_rows: int


def run(entry: Entry, timeout: float | None = None) -> Figures | None:
    """The figures, or None if the library lacks this estimator.

    A first fit or predict that outlasts `timeout` is stopped, and gives "fit_over" or "predict_over" instead.
    """
    figures = _attempt(entry, timeout)
    return _attempt(entry, timeout) if figures and figures.get("compiled") else figures


def _attempt(entry: Entry, timeout: float | None) -> Figures | None:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_compete, args=(entry, sender))
    process.start()
    sender.close()
    figures: Figures = {}
    try:
        if not receiver.recv():
            return None
        for stage in ("fit", "predict"):
            if not receiver.poll(timeout):
                return figures | {f"{stage}_over": timeout}
            figures |= receiver.recv()
        return figures | receiver.recv()
    except EOFError:  # its traceback is on the terminal, unless the system killed it
        return figures | {"failed": True}
    finally:
        process.kill()
        process.join()


def _compete(entry: Entry, sender: Connection) -> None:
    estimator = getattr(importlib.import_module(entry.library.module), entry.estimator, None)
    if estimator is None:
        sender.send(False)
        return
    with entry.data.open("rb") as file:
        X, y, X_test, y_test = pickle.load(file)
    model = estimator(**entry.params, **entry.library.options)
    model.fit(X[:_WARM_UP_ROWS], y[:_WARM_UP_ROWS]).predict(X_test[:_WARM_UP_ROWS])
    sender.send(True)

    fit, _ = report.best_time(lambda: model.fit(X, y), most=1)
    sender.send({"fit": fit, "support_vectors": len(model.support_)})
    predict, predicted = report.best_time(lambda: model.predict(X_test), most=1)
    score = quality.score(entry.estimator, y_test, predicted)
    sender.send({"predict": predict, "score": score, "memory": probes.peak_bytes(), "compiled": probes.has_compiled()})

    if fit < _PATIENCE:
        fit = min(fit, report.best_time(lambda: model.fit(X, y), _PATIENCE - fit, most=4)[0])
    if predict < _PATIENCE / 2:
        predict = min(predict, report.best_time(lambda: model.predict(X_test), _PATIENCE / 2 - predict, most=4)[0])
    kkt = quality.kkt_violation(model, X, y, quality.sample_rows(model, len(y), entry.kkt_rows))
    sender.send({"fit": fit, "predict": predict, "kkt": kkt, "kkt_sampled": len(y) > entry.kkt_rows})
