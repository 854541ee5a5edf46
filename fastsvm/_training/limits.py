"""Rehearses a large fit on ever larger samples of its rows, for an estimate of its time and a model to fall back on.

Half way through a large fit, the coefficients are often a worse model than the optimum of a small sample. So a fit that
needs several times `max_time` solves the largest sample that it has time for, and one that is cut short returns a
solved sample's model if that has the smaller loss.

The time has two parts. Checking the rows against the support vectors grows with the product of their numbers, and its
pace is measured by predicting. The rest, which is SMO and Python, grows as a power of the rows that is measured too.
"""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastsvm._backends.function_rows import take_rows
from fastsvm._model.expansion import KernelExpansion
from fastsvm._native.arrays import Data, Index, Vector, chunk_rows, chunks, mean_width, spaced
from fastsvm._native.jit import clock_without_compiling
from fastsvm._solver.qp.problem import Status
from fastsvm._training.fit import Fit, Fitted
from fastsvm._training.problems import Margin
from fastsvm._training.samples import Sampler

# To measure these again: asv run --bench OutOfTime
_LEAST_ROWS = 8000  # a smaller fit is not rehearsed
_FIRST_SIZE, _FIRST_OF_EACH_CLASS = 2000, 16
_CHECKED_ROWS = 4096
_SWEEPS, _SWEEPS_TO_CALIBRATE = 1.5, 3.0  # how many predicts over its own rows the kernel values of a fit cost
_MOST_SWEEPING = 0.8  # the share of a measured time that is put down to them; a fit may skip tiles that predict cannot
_SUPPORT_POWERS, _REST_POWERS = (0.3, 1.0), (1.15, 2.0)

_AMPLE = 4  # a forecast is trusted only if it is this many times less, or more, than the time that is left
_SAMPLE_SHARE = 0.12  # of the limit, which the samples may take if the fit may yet end in time
_LAST_SHARE = 0.7  # of the time that is left, which the largest sample is expected to take if it cannot
_LEAST_GROWTH = 1.2  # a sample must be this much larger than the last one to be worth solving
_FEWEST_ROWS = 100
_ESTIMATE_SECONDS, _ESTIMATE_SHARE = 0.6, 0.01  # a sample that serves only the progress bar takes one of these at most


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


def within_limits(fit: Fit, train: Callable[[Fit], Fitted]) -> Fitted:
    rehearsal = Rehearsal(fit, train)
    if not rehearsal.is_possible:
        return train(fit)
    if fit.starts is not None:  # a sample would throw their progress away, but their first gradient takes time
        matrix = fit.matrix or fit.open_matrix(fit.reduction.weights)
        n_support = len(np.unique(np.concatenate([start.rows for start in fit.starts])))
        if 2 * matrix.product_seconds(n_support) / fit.dataset.speed_up(fit.pool) < fit.seconds_left:
            return train(replace(fit, matrix=matrix))
    if fit.seconds_left < math.inf and not _rehearse_for_deadline(rehearsal):
        return _best(rehearsal, None, Status.OUT_OF_TIME)
    if fit.progress.is_shown:
        _rehearse_for_estimate(rehearsal)
    fitted = train(replace(fit, starts=None))
    status = Status(fitted.findings.solves.status.max())
    if status == Status.OUT_OF_ITERATIONS:
        _rehearse_for_steps(rehearsal)
    return _best(rehearsal, fitted, status) if status in (Status.OUT_OF_TIME, Status.OUT_OF_ITERATIONS) else fitted


def _rehearse_for_deadline(rehearsal: Rehearsal) -> bool:
    """Solve a few samples to fall back on. If the limit is far too short, go on to the largest, and return False."""
    fit = rehearsal.fit
    limit = fit.seconds_left
    fit.progress.expect(limit)
    sample = rehearsal.run(rehearsal.next_size)
    while sample.fitted.model.report.status != Status.OUT_OF_TIME:
        needed, left = rehearsal.seconds_for_all, fit.seconds_left
        if _AMPLE * needed <= left or sample.is_cut_short:  # in the second case max_iter comes first
            return True
        size = rehearsal.next_size
        if 3 * size > rehearsal.n_rows or limit - left + rehearsal.seconds_for(size) > _SAMPLE_SHARE * limit:
            doubt = max(1, _AMPLE / len(rehearsal.samples))  # the first samples are mostly fixed costs
            if needed <= _AMPLE * left or rehearsal.least_seconds_for_all <= doubt * left:
                return True
            fit.progress.mention_length(needed)
            if (size := rehearsal.largest_within(_LAST_SHARE * left)) < _LEAST_GROWTH * len(sample.rows):
                return False
        sample = rehearsal.run(size)
    return False


def _rehearse_for_estimate(rehearsal: Rehearsal) -> None:
    fit = rehearsal.fit
    if not rehearsal.samples:
        rehearsal.run(rehearsal.next_size)
    while 4 * rehearsal.next_size <= rehearsal.n_rows and not rehearsal.samples[-1].is_cut_short:
        needed = rehearsal.seconds_for_all
        for_next = rehearsal.seconds_for(rehearsal.next_size)
        if for_next > _ESTIMATE_SECONDS:
            fit.progress.expect(min(needed, fit.seconds_left))
        if for_next > min(max(_ESTIMATE_SECONDS, _ESTIMATE_SHARE * needed), (fit.seconds_left - needed) / _AMPLE):
            break
        rehearsal.run(rehearsal.next_size)
    fit.progress.expect(min(rehearsal.seconds_for_all, fit.seconds_left))
    fit.progress.mention_length(rehearsal.seconds_for_all)


def _rehearse_for_steps(rehearsal: Rehearsal) -> None:
    """Double the sample until `max_iter` is too few for it."""
    if not rehearsal.samples:  # a row takes about a step
        rehearsal.run(int(np.clip(rehearsal.fit.settings.options.max_steps, _FEWEST_ROWS, rehearsal.next_size)))
    while rehearsal.next_size < rehearsal.n_rows and not any(sample.is_cut_short for sample in rehearsal.samples):
        if rehearsal.fit.seconds_left < rehearsal.seconds_for(rehearsal.next_size):
            break
        rehearsal.run(rehearsal.next_size)


def _best(rehearsal: Rehearsal, unfinished: Fitted | None, status: Status) -> Fitted:
    """The best of the largest solved sample, any larger one that was cut short, and the `unfinished` fit."""
    fit = rehearsal.fit
    rows, X = rehearsal.checked_rows

    def loss(fitted: Fitted) -> float:
        return sum(margin.loss(own, fit.reduction.weights[rows]) for margin, own in _margins(fit, fitted, rows, X))

    samples = [sample for sample in rehearsal.samples if not sample.is_cut_short][-1:]
    if samples and not fit.settings.formulation.sums_to_zero:  # a one-class model's loss says nothing of its quality
        return _as_stand_in(rehearsal, samples[0], status)
    samples += [sample for sample in rehearsal.samples if sample.is_cut_short][-1:]
    candidates = [sample.fitted for sample in samples] + ([unfinished] if unfinished else [])
    best = int(np.argmin(list(map(loss, candidates)))) if len(candidates) > 1 else 0
    return _as_stand_in(rehearsal, samples[best], status) if best < len(samples) else candidates[best]


def _margins(fit: Fit, fitted: Fitted, rows: Index, X: Data) -> Iterator[tuple[Margin, Vector]]:
    """The margin of each problem on some rows, and their scores."""
    scores = fit.scores(fitted.model, X) + (0 if fit.offsets is None else fit.offsets[:, rows])
    for problem, own in zip(fit.reduction.problems, scores, strict=True):
        yield problem.margin(fit.reduction.labels[rows], fit.settings.formulation), own


def _as_stand_in(rehearsal: Rehearsal, sample: Sample, status: Status) -> Fitted:
    """A sample's model, with its report measured against all the rows as far as there is time."""
    fit = rehearsal.fit
    model, findings, _ = sample.fitted
    checked, X = rehearsal.checked_rows
    shortfall = f"The model is that of a sample of {len(sample.rows):,} of the {rehearsal.n_rows:,} rows."
    if fit.dataset.in_this_process and 2 * rehearsal.n_rows * sample.row_seconds < fit.seconds_left:
        checked = np.flatnonzero(fit.reduction.weights)
    else:
        shortfall += f" The violation is from a sample too, of {len(checked):,} rows."
    # The rows outside the sample have no coefficient, so any loss of theirs is a violation.
    rows = np.setdiff1d(checked, sample.rows, assume_unique=True)
    rising, falling = np.zeros((2, len(model.intercepts)))
    for some in chunks(len(rows), len(rising) + mean_width(X), 1 << 23):
        for n, (margin, scores) in enumerate(_margins(fit, sample.fitted, rows[some], fit.dataset.take(rows[some]))):
            shortfalls = margin.shortfalls(scores)
            rising[n], falling[n] = shortfalls.max(initial=rising[n]), shortfalls.min(initial=falling[n])
    violations = np.maximum(rising - falling, findings.solves.violation)
    gaps = np.full(len(violations), np.inf)
    report = replace(model.report, status=int(status), kkt_violation=violations, duality_gap=gaps)
    solves = findings.solves._replace(violation=violations, status=np.full(len(gaps), status, np.int64))
    return Fitted(replace(model, report=report), replace(findings, solves=solves, shortfall=shortfall))
