"""The one place that decides what is kept of the kernel values, how the problems run, and by which algorithm."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastsvm._backends.cpu.backend import CoarseBackend, CPUBackend, CPULinearBackend
from fastsvm._costs import BY_CLASS_NS, LARGEST_SHARED_CACHE, LARGEST_STORED, PARALLEL_PROBLEMS_NS
from fastsvm._gram.screen import Screen
from fastsvm._gram.seam import Filling
from fastsvm._native.arrays import FLOAT32, FLOAT64, Array, Dtype, Index, Vector, arange, chunks, padded, spaced
from fastsvm._solver.qp.formulations import CClassification, EpsilonRegression
from fastsvm._training.fit import Fit
from fastsvm._training.matrix import Keeping, KernelMatrix, Owner
from fastsvm._training.problems import Members

# To measure these again: python -m benchmarks.tuning wide letter
LEAST_SCREENED = 10_000  # rows; with fewer, the rounds of screening cost more than they save
_MOST_SHARE = 0.7  # of a sample that are support vectors; beyond this, there is little to screen out
_MOST_SQUARED_SHARES = 2.0  # beyond this, the problems' own blocks cost more than the matrix of all the rows
_SCREENED_PAIR_COST = 3  # screening a pair computes about this many times the values that the classes' caches do
_MOST_IN_LOCKSTEP = 32  # problems, each of which holds about twenty numbers for every row
_BUNDLE_ROWS = 512  # a bundle has the pairs between two runs of classes, each with about this many rows
_BUNDLE_VALUES = 1 << 18  # the most rows that its problems may have between them

ScreeningTrial = Callable[[Index], Vector]  # for each of these problems, the share from `Screening.first_guess`


class Bundle(NamedTuple):
    """Small problems that `solve_stored` tries on one block."""

    numbers: Index
    members: Index  # the distinct rows of that block


class Schedule(NamedTuple):
    # What is kept: problem p has keepings[keeping_of[p]].
    keepings: list[Keeping]
    keeping_of: Index
    # How the problems run.
    in_lockstep: bool
    n_at_once: int  # problems under way: in lockstep, or else one for each thread
    # By which algorithm.
    is_screened: Array  # for each problem
    bundles: list[Bundle]
    by_linear_solver: Index  # the numbers of the problems that it starts

    def __str__(self) -> str:
        count = len(self.keeping_of)
        parts = [f"Binary problems: {count:,}"]
        ways = {"in bundles": sum(len(bundle.numbers) for bundle in self.bundles), "screened": self.is_screened.sum()}
        ways["started by the linear solver"] = len(self.by_linear_solver)
        parts += [f"{n:,} of them {way}" for way, n in ways.items() if n]
        if count > 1:
            parts.append(f"{self.n_at_once} at a time" + " in lockstep" * self.in_lockstep)
        used = zip(self.keepings, np.bincount(self.keeping_of), strict=False)
        kept = [str(keeping) + f" ({n:,} of the problems)" * bool(n < count) for keeping, n in used if n]
        return f"{', '.join(parts)}. Kernel values: {'; '.join(kept)}."


def choose_schedule(fit: Fit, matrix: KernelMatrix, members: Members, trial: ScreeningTrial) -> Schedule:
    """Only a sample can show whether screening would pay, so this may call for a `trial`."""
    count, n_rows = len(fit.reduction.problems), len(matrix.labels)
    if n_rows <= matrix.small_rows and _may_bundle(fit):
        size = n_rows if not len(members.pairs) else 1 + int(n_rows * math.sqrt(2 / count))  # on average
        bundles = [
            Bundle(arange(some.start, some.stop), arange(n_rows)) for some in chunks(count, size, _BUNDLE_VALUES)
        ]
        keeping = Keeping(FLOAT64, owner=Owner.PAIR if len(members.pairs) else Owner.FIT, is_block=True)
        return Schedule([keeping], np.zeros(count, int), False, 1, np.zeros(count, bool), bundles, arange(0))
    if len(members.pairs):
        return _for_pairs(fit, matrix, members, trial)
    keeping, in_lockstep, screens = _for_shared_rows(fit, matrix, trial)
    if in_lockstep:
        n_at_once = math.ceil(count / math.ceil(count / _MOST_IN_LOCKSTEP))
    else:
        n_at_once = _n_threads(fit, matrix, len(matrix.labels))
    by_linear = _for_linear_solver(fit, matrix, np.full(count, len(fit.reduction.weights)))
    return Schedule([keeping], np.zeros(count, int), in_lockstep, n_at_once, np.full(count, screens), [], by_linear)


def _for_shared_rows(fit: Fit, matrix: KernelMatrix, trial: ScreeningTrial) -> tuple[Keeping, bool, bool]:
    """What problems that all have the same rows keep, whether they run in lockstep, and whether they are screened."""
    backend = matrix.backend
    count, n_rows = len(fit.reduction.problems), len(matrix.labels)
    dtype = matrix.dtype(n_rows)
    costs = backend.costs(dtype)
    if n_rows <= _largest_block(matrix, dtype):
        return Keeping(dtype, is_block=True), False, False
    usual, nothing = Keeping(dtype, backend.usual_filling(dtype)), Keeping(dtype)
    if costs.prefers_whole(n_rows, count):
        fits = n_rows * padded(n_rows) * dtype.itemsize <= min(LARGEST_SHARED_CACHE, 0.9 * backend.budget.size)
        if fits and backend.can_hold_whole:
            whole = Keeping(dtype, Filling.AT_ONCE)
            has_time = matrix.product_seconds(n_rows) < fit.seconds_left  # nothing can interrupt computing it
            return whole if has_time or whole in matrix.grams else usual, False, False
    elif matrix.is_reused:  # one cache serves all the fits of a search
        return usual, False, False
    # Problems that share no values compute each about three times, so a cache is quicker if it holds half of the rows.
    outgrows_cache = count > 2 and n_rows**2 > 2 * backend.cache_room(dtype)
    # The folds that calibrate probabilities would each be screened again, but find their rows in a cache.
    folds_prefer_cache = fit.random is not None and n_rows**2 * dtype.itemsize <= 2 * backend.budget.size
    if (outgrows_cache or not folds_prefer_cache) and _open_screen(fit, matrix, n_rows, outgrows_cache):
        if np.mean(trial(spaced(count, _MOST_IN_LOCKSTEP)) ** 2) <= min(_MOST_SHARE**2, _MOST_SQUARED_SHARES / count):
            return nothing, True, True
        matrix.screen = None
    if outgrows_cache and not costs.is_costly:  # the sweeps bypass a cache, so it must not take memory unasked
        return usual if usual.filling is Filling.ON_REUSE else nothing, True, False
    return usual, False, False


def _for_pairs(fit: Fit, matrix: KernelMatrix, members: Members, trial: ScreeningTrial) -> Schedule:
    """A small pair is one block. A larger one is screened, or shares its classes' caches, or has a cache of its own."""
    backend = matrix.backend
    sizes = members.class_sizes[members.pairs].sum(axis=1)
    largest = int(sizes.max())
    dtype = matrix.dtype(largest)
    is_large = sizes > _largest_block(matrix, dtype)
    by_class = bool(is_large.any()) and _suits_class_caches(matrix, largest)
    is_screened = np.zeros(len(sizes), bool)
    prefers_caches = by_class and isinstance(backend, CPUBackend) and backend.coarse_speed_up <= _SCREENED_PAIR_COST
    if not prefers_caches and _open_screen(fit, matrix, largest):
        tried = np.flatnonzero(sizes >= LEAST_SCREENED)
        is_screened[tried] = trial(tried) <= _MOST_SHARE
        matrix.screen = matrix.screen if is_screened.any() else None
    n_at_once = _n_threads(fit, matrix, sizes.mean())
    cached = Keeping(dtype, backend.usual_filling(dtype), Owner.PAIR)
    if by_class and not is_screened.any():
        cached = Keeping(dtype, Filling.ON_FIRST_USE, Owner.CLASS)
        # Pairs that evicted each other's rows would compute them again in every round.
        n_classes = np.count_nonzero(members.class_sizes)
        n_at_once = min(n_at_once, math.ceil(n_classes / 2) * (matrix.class_caches().capacity // largest))
    tiny, small = (Keeping(each, owner=Owner.PAIR, is_block=True) for each in (FLOAT64, dtype))
    keepings = [tiny, small, cached, Keeping(dtype)]
    keeping_of = np.select([is_screened, is_large, (sizes > matrix.small_rows) & (small != tiny)], [3, 2, 1], 0)
    bundles = _bundles(matrix, members, np.flatnonzero(sizes <= matrix.small_rows)) if _may_bundle(fit) else []
    by_linear = _for_linear_solver(fit, matrix, sizes)
    return Schedule(keepings, keeping_of, False, n_at_once, is_screened, bundles, by_linear)


def _largest_block(matrix: KernelMatrix, dtype: Dtype) -> int:
    return max(matrix.small_rows, matrix.backend.costs(dtype).largest_stored)


def _n_threads(fit: Fit, matrix: KernelMatrix, rows_each: float) -> int:
    """How many problems run side by side, if they are not in lockstep."""
    count = len(fit.reduction.problems)
    work_ns = count * rows_each**2 * matrix.backend.costs(matrix.dtype(rows_each)).value_ns
    return min(count, fit.pool.size) if matrix.backend.thread_safe and work_ns > PARALLEL_PROBLEMS_NS else 1


def _suits_class_caches(matrix: KernelMatrix, largest_pair: int) -> bool:
    """They are for a costly kernel, and each must have room for all the rows of a pair."""
    if not isinstance(matrix.backend, CPUBackend):
        return False
    evaluator = matrix.backend.evaluators[matrix.dtype(largest_pair)]
    is_costly = evaluator.value_ns * evaluator.density >= BY_CLASS_NS
    return is_costly and evaluator.is_symmetric and matrix.class_caches().capacity >= largest_pair


def _open_screen(fit: Fit, matrix: KernelMatrix, n_rows: int, outgrows_cache: bool = False) -> bool:
    """Do so for a soft-margin C-SVC with a costly kernel. A search does better with one cache for all its fits."""
    backend = matrix.backend
    _, formulation, options, _ = fit.settings
    if n_rows < LEAST_SCREENED or matrix.is_reused or not options.shrinking or not isinstance(backend, CPUBackend):
        return False
    is_soft = isinstance(formulation, CClassification) and math.isfinite(formulation.C)
    is_costly = matrix.dtype(n_rows) == FLOAT32 and backend.costs(FLOAT32).is_costly
    if is_soft and is_costly and (outgrows_cache or backend.has_coarse):
        coarse = CoarseBackend(backend) if backend.has_coarse else None
        matrix.screen = Screen(backend, coarse, len(fit.reduction.problems))
    return matrix.screen is not None


def _may_bundle(fit: Fit) -> bool:
    """The problems of a bundle must all have a hard margin, or none."""
    C = getattr(fit.settings.formulation, "C", None)
    return fit.dataset.in_this_process and not (isinstance(C, tuple) and math.inf in C)


def _bundles(matrix: KernelMatrix, members: Members, small: Index) -> list[Bundle]:
    if not len(small):
        return []
    sizes, pairs = members.class_sizes, members.pairs[small]
    # Even the tiniest class counts for a few rows, so that no bundle has too many pairs.
    runs = np.where(sizes < matrix.small_rows, sizes + 4, 0).cumsum()[pairs] // _BUNDLE_ROWS
    keys = runs[:, 0] * (runs.max() + 1) + runs[:, 1]
    order = np.argsort(keys, kind="stable")
    labels = matrix.labels.astype(np.int64)
    return [
        Bundle(small[some], np.flatnonzero(np.bincount(pairs[some].ravel(), minlength=len(sizes))[labels]))
        for some in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    ]


def _for_linear_solver(fit: Fit, matrix: KernelMatrix, sizes: Index) -> Index:
    formulation = fit.settings.formulation
    has_hinge = isinstance(formulation, CClassification | EpsilonRegression) and bool(np.isfinite(formulation.C).all())
    is_cold = fit.starts is None and fit.offsets is None
    suits = isinstance(matrix.backend, CPULinearBackend) and has_hinge and is_cold
    return np.flatnonzero(suits & (sizes > LARGEST_STORED))
