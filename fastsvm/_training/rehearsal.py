"""Rehearses a large fit on ever larger samples of its rows, which tells how long it will take.

The time has two parts. Checking the rows against the support vectors grows with the product of their numbers, and its
pace is measured by predicting. The rest, which is SMO and Python, grows as a power of the rows that is measured too.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastsvm._backends.function_rows import take_rows
from fastsvm._model.expansion import KernelExpansion
from fastsvm._native.arrays import Data, Index, chunk_rows, spaced
from fastsvm._native.jit import clock_without_compiling
from fastsvm._solver.qp.problem import Status
from fastsvm._training.fit import Fit, Fitted
from fastsvm._training.samples import Sampler

# To measure these again: asv run --bench OutOfTime
_LEAST_ROWS = 8000  # a smaller fit is not rehearsed
_FIRST_SIZE, _FIRST_OF_EACH_CLASS = 2000, 16
_CHECKED_ROWS = 4096
_SWEEPS, _SWEEPS_TO_CALIBRATE = 1.5, 3.0  # how many predicts over its own rows the kernel values of a fit cost
_MOST_SWEEPING = 0.8  # the share of a measured time that is put down to them; a fit may skip tiles that predict cannot
_SUPPORT_POWERS, _REST_POWERS = (0.3, 1.0), (1.15, 2.0)


class Sample(NamedTuple):
    rows: Index
    fitted: Fitted  # as a model of all the rows
    sweeping_seconds: float
    other_seconds: float
    row_seconds: float  # to predict one row

    @property
    def is_cut_short(self) -> bool:
        return self.fitted.model.report.status in (Status.OUT_OF_TIME, Status.OUT_OF_ITERATIONS)

    @property
    def n_support(self) -> int:
        return max(1, len(self.fitted.model.function.support))


class Rehearsal:
    """`samples` has those that have been fitted, from the smallest to the largest."""

    def __init__(self, fit: Fit, train: Callable[[Fit], Fitted]) -> None:
        self.fit = fit
        self._train = train
        self.n_rows = int(np.count_nonzero(fit.reduction.weights))
        self.samples: list[Sample] = []
        classes = fit.reduction.classes
        self.next_size = max(_FIRST_SIZE, _FIRST_OF_EACH_CLASS * len(classes.labels if classes else ()))
        self.is_possible = self.n_rows >= max(_LEAST_ROWS, 4 * self.next_size)

    @cached_property
    def checked_rows(self) -> tuple[Index, Data]:
        """Some rows on which to compare models, and a copy of them."""
        count = min(_CHECKED_ROWS, max(256, chunk_rows(len(self.fit.reduction.problems), 1 << 22)))
        rows = np.flatnonzero(self.fit.reduction.weights)[spaced(self.n_rows, count)]
        return rows, self.fit.dataset.take(rows)

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.fit.reduction, seed=0)

    def run(self, size: int) -> Sample:
        fit = self.fit
        rows, reduction = self._sampler.draw(size)
        fit.progress.describe(f"trying {len(rows):,} rows first")
        began = clock_without_compiling()
        # The folds of the real fit must not depend on whether it was rehearsed.
        sampled = replace(fit.on_rows(rows, reduction), random=copy.deepcopy(fit.random))
        fitted = fit.renumbered(self._train(sampled), rows)
        seconds = clock_without_compiling() - began
        row_seconds = self.row_seconds(fitted.model.function)
        sweeps = _SWEEPS if fit.random is None else _SWEEPS + _SWEEPS_TO_CALIBRATE
        sweeping = min(sweeps * len(rows) * row_seconds, _MOST_SWEEPING * seconds)
        self.samples.append(Sample(rows, fitted, sweeping, seconds - sweeping, row_seconds))
        self.next_size = 2 * len(rows)
        return self.samples[-1]

    def row_seconds(self, function: KernelExpansion) -> float:
        """The time that a model takes to predict one row."""
        predictor = function.predictor(self.fit.settings.allowed_error, False)
        X = take_rows(self.checked_rows[1], slice(_CHECKED_ROWS // 2))
        began = clock_without_compiling()
        predictor.map(X, np.asarray, self.fit.pool)
        return (clock_without_compiling() - began) / X.shape[0]

    def seconds_for(self, size: float) -> float:
        """How long a fit of this many rows is expected to take in this process."""
        last, before = self.samples[-1], self.samples[-3:][0]

        def power(now: float, then: float, limits: tuple[float, float]) -> float:
            if len(last.rows) <= len(before.rows):
                return limits[1]
            return float(np.clip(math.log(now / then) / math.log(len(last.rows) / len(before.rows)), *limits))

        growth = size / len(last.rows)
        rest_power = power(last.other_seconds, before.other_seconds, _REST_POWERS)
        support_power = power(last.n_support, before.n_support, _SUPPORT_POWERS)
        if self.fit.settings.kernel.name == "linear":  # whose products go through w
            support_power = 0.0
        return last.sweeping_seconds * growth ** (1 + support_power) + last.other_seconds * growth**rest_power

    @property
    def seconds_for_all(self) -> float:
        return self.seconds_for(self.n_rows) / self.fit.dataset.speed_up(self.fit.pool)

    @property
    def least_seconds_for_all(self) -> float:
        """How long all the rows would take if the time grew as slowly as it ever does."""
        last = self.samples[-1]
        growth = (self.n_rows / len(last.rows)) ** _REST_POWERS[0]
        return (last.sweeping_seconds + last.other_seconds) * growth / self.fit.dataset.speed_up(self.fit.pool)

    def largest_within(self, seconds: float) -> int:
        """The most rows that are expected to be fitted in this time."""
        sizes = np.geomspace(1, self.n_rows, 400)
        return int(max((size for size in sizes if self.seconds_for(size) <= seconds), default=0))
