"""The one place that decides how kernel values are stored, and how the binary problems of a fit are run."""

import math
import threading
import time
from typing import NamedTuple

import numpy as np

from fastsvm._backends.cpu.backend import CPUBackend, CPULinearBackend
from fastsvm._costs import (
    BY_CLASS_NS,
    LARGEST_SHARED_CACHE,
    LARGEST_STORED,
    LEAST_SCREENED,
    PARALLEL_PROBLEMS_NS,
    UNCACHED_SEARCH_NS,
    Storage,
)
from fastsvm._native.arrays import FLOAT32, Dtype, Index, padded, spaced
from fastsvm._native.jit import clock_without_compiling
from fastsvm._solver.qp.formulations import CClassification, EpsilonRegression
from fastsvm._training.fit import Fit
from fastsvm._training.matrix import TINY_ROWS, KernelMatrix
from fastsvm._training.problems import Members

_MOST_IN_LOCKSTEP = 32  # problems, each of which holds about twenty numbers for every row
_LEAST_SMALL_PAIRS = 100  # fewer do not repay compiling their loop
_BUNDLE_ROWS = 512  # a bundle has the pairs between two runs of classes, each with about this many rows
_SCREENED_PAIR_COST = 3  # screening a pair computes about this many times the values that the classes' caches do
_TIMED_ROWS = 512
_GRACE_SECONDS = 0.25


class Schedule(NamedTuple):
    storage: Storage
    dtype: Dtype
    n_problems: int
    n_at_once: int  # problems under way: in lockstep, or else one for each thread
    bundles: list[Index]  # the numbers of small pairs that one compiled loop solves on one block
    starts_from_linear_solver: bool
    screens: bool  # whether the problems that have enough rows are screened

    def __str__(self) -> str:
        parts = [f"Binary problems: {self.n_problems:,}"]
        if self.bundles:
            parts.append(f"{sum(map(len, self.bundles)):,} of them in bundles")
        if self.n_problems > 1:
            parts.append(f"{self.n_at_once} at a time")
        if self.starts_from_linear_solver:
            parts.append("started by the linear solver")
        return f"{', '.join(parts)}. Kernel values: {self.dtype}, {self.storage.value}."


def choose_schedule(fit: Fit, matrix: KernelMatrix, members: Members) -> Schedule:
    count, n_rows = len(fit.reduction.problems), len(matrix.labels)
    in_pairs = len(members.pairs) > 0
    largest_pair = int(members.class_sizes[members.pairs].sum(axis=1).max()) if in_pairs else 0
    storage = _pair_storage(fit, matrix, largest_pair) if in_pairs else _shared_storage(fit, matrix)
    rows_each = members.class_sizes[members.pairs].sum() / count if in_pairs else n_rows
    dtype = matrix.dtype(rows_each)
    work_ns = count * rows_each**2 * matrix.backend.costs(dtype).value_ns
    if storage.is_in_lockstep:
        n_at_once = math.ceil(count / math.ceil(count / _MOST_IN_LOCKSTEP))
    else:
        n_at_once = min(count, fit.pool.size) if matrix.backend.thread_safe and work_ns > PARALLEL_PROBLEMS_NS else 1
    if storage is Storage.BY_CLASS:  # pairs that evicted each other's rows would compute them again in every round
        n_classes = np.count_nonzero(members.class_sizes)
        n_at_once = min(n_at_once, math.ceil(n_classes / 2) * (matrix.class_caches().capacity // largest_pair))
    has_bundles = in_pairs and fit.dataset.in_this_process and fit.offsets is None
    bundles = _bundles(members) if has_bundles else []
    screens = storage is Storage.SCREENED or (
        storage is Storage.BY_PAIR and _suits_screening(fit, matrix, largest_pair)
    )
    return Schedule(storage, dtype, count, n_at_once, bundles, _suits_linear_solver(fit, matrix), screens)


def storage_for_one(matrix: KernelMatrix, n_rows: int) -> Storage:
    """For a problem that shares its kernel values with no other."""
    largest = max(TINY_ROWS, matrix.backend.costs(matrix.dtype(n_rows)).largest_stored)
    return Storage.BLOCK if n_rows <= largest else Storage.CACHE


def _pair_storage(fit: Fit, matrix: KernelMatrix, largest_pair: int) -> Storage:
    """Large pairs of a costly kernel share their classes' caches, if each has room for all the rows of a pair."""
    backend = matrix.backend
    dtype = matrix.dtype(largest_pair)
    if storage_for_one(matrix, largest_pair) is Storage.BLOCK or not isinstance(backend, CPUBackend):
        return Storage.BY_PAIR
    evaluator = backend.evaluators[dtype]
    if evaluator.value_ns * evaluator.density < BY_CLASS_NS or not evaluator.is_symmetric:
        return Storage.BY_PAIR
    if _suits_screening(fit, matrix, largest_pair) and backend.coarse_speed_up > _SCREENED_PAIR_COST:
        return Storage.BY_PAIR
    return Storage.BY_CLASS if matrix.class_caches().capacity >= largest_pair else Storage.BY_PAIR


def _shared_storage(fit: Fit, matrix: KernelMatrix) -> Storage:
    """For problems that all have the same rows."""
    backend = matrix.backend
    count = len(fit.reduction.problems)
    n_rows = len(matrix.labels)
    if storage_for_one(matrix, n_rows) is Storage.BLOCK:
        return Storage.BLOCK
    dtype = matrix.dtype(n_rows)
    costs = backend.costs(dtype)
    if costs.prefers_whole(n_rows, count):
        fits = n_rows * padded(n_rows) * dtype.itemsize <= min(LARGEST_SHARED_CACHE, 0.9 * backend.budget.size)
        if fits and backend.can_hold_whole:
            return Storage.WHOLE if Storage.WHOLE in matrix.grams or _has_time_for_whole(fit, matrix) else Storage.CACHE
    elif matrix.is_reused:  # one cache serves all the fits of a search
        return Storage.CACHE if costs.value_ns > UNCACHED_SEARCH_NS else Storage.NOTHING
    # Problems that share no values compute each about three times, so a cache is quicker if it holds half of the rows.
    outgrows_cache = count > 2 and n_rows**2 > 2 * backend.cache_room(dtype)
    # The folds that calibrate probabilities would each be screened again, but find their rows in a cache.
    folds_prefer_cache = fit.random is not None and n_rows**2 * dtype.itemsize <= 2 * backend.budget.size
    if (outgrows_cache or not folds_prefer_cache) and _suits_screening(fit, matrix, n_rows, outgrows_cache):
        return Storage.SCREENED
    return Storage.SWEEPS if outgrows_cache and not costs.is_costly else Storage.CACHE


def _suits_screening(fit: Fit, matrix: KernelMatrix, n_rows: int, outgrows_cache: bool = False) -> bool:
    """It is for a soft-margin C-SVC with a costly kernel. A search does better with one cache for all its fits."""
    backend = matrix.backend
    _, formulation, options, _ = fit.settings
    if n_rows < LEAST_SCREENED or matrix.is_reused or not options.shrinking or not isinstance(backend, CPUBackend):
        return False
    is_soft = isinstance(formulation, CClassification) and math.isfinite(formulation.C)
    is_costly = matrix.dtype(n_rows) == FLOAT32 and backend.costs(FLOAT32).is_costly
    return is_soft and is_costly and (outgrows_cache or backend.has_coarse)


def _has_time_for_whole(fit: Fit, matrix: KernelMatrix) -> bool:
    """Nothing can interrupt computing the whole matrix. If that might overrun `max_time`, part of it is timed."""
    rows = matrix.distinct.rows
    if 4 * matrix.product_seconds(len(rows)) < fit.seconds_left:
        return True
    timed = rows[spaced(len(rows), _TIMED_ROWS)]
    began = clock_without_compiling()
    matrix.backend.block(timed, matrix.dtype(len(rows)))
    return (clock_without_compiling() - began) * (len(rows) / len(timed)) ** 2 < fit.seconds_left


def _bundles(members: Members) -> list[Index]:
    sizes = members.class_sizes
    small = np.flatnonzero(sizes[members.pairs].sum(axis=1) <= TINY_ROWS)
    if len(small) < _LEAST_SMALL_PAIRS:
        return []
    # Even the tiniest class counts for a few rows, so that no bundle has too many pairs.
    runs = np.where(sizes < TINY_ROWS, sizes + 4, 0).cumsum()[members.pairs[small]] // _BUNDLE_ROWS
    keys = runs[:, 0] * (runs.max() + 1) + runs[:, 1]
    order = np.argsort(keys, kind="stable")
    return np.split(small[order], np.flatnonzero(np.diff(keys[order])) + 1)


def _suits_linear_solver(fit: Fit, matrix: KernelMatrix) -> bool:
    formulation = fit.settings.formulation
    has_hinge = isinstance(formulation, CClassification | EpsilonRegression) and bool(np.isfinite(formulation.C).all())
    is_cold = fit.starts is None and fit.offsets is None
    is_large = len(fit.reduction.weights) > LARGEST_STORED
    return isinstance(matrix.backend, CPULinearBackend) and has_hinge and is_cold and is_large


class Timetable:
    """Shares `max_time` among problems, on any threads. `given_less` lists those that did not get all that is left."""

    def __init__(self, deadline: float, n_problems: int, n_at_once: int) -> None:
        self._deadline, self._n_problems, self._n_at_once = deadline, n_problems, n_at_once
        self._half_time = (time.perf_counter() + deadline) / 2
        self._closing = math.inf
        self._n_begun = 0
        self._lock = threading.Lock()
        self.given_less: list[int] = []

    def allowance(self, number: int) -> float | None:
        """The seconds for this problem, or None if it must not begin.

        No problem is cut short in the first half of the time, so an ample limit changes nothing. After that, what is
        left is shared equally among the waves of problems that have yet to run. A late problem still gets one round,
        but only during a short grace. That starts with the first late problem and not at the deadline, so that a
        pause to compile does not leave all the other classes without a model.
        """
        with self._lock:
            now = time.perf_counter()
            if now > self._deadline and self._n_begun >= self._n_at_once:
                self._closing = min(self._closing, now + _GRACE_SECONDS)
            if now > self._closing:
                return None
            n_waves = math.ceil(self._n_problems / self._n_at_once) - self._n_begun // self._n_at_once
            self._n_begun += 1
            if n_waves > 1 and self._deadline < math.inf:
                self.given_less.append(number)
            return max(self._half_time - now, (self._deadline - now) / n_waves)
