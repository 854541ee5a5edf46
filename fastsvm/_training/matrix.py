"""The kernel matrix of one training set, which all of its classes, folds and values of C share."""

import math
import threading
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from fastsvm._backends.choice import open_backend
from fastsvm._costs import ROUND_NS, SMALL_ROWS
from fastsvm._gram.by_class import ClassCaches, PairGram
from fastsvm._gram.row_backend import RowBackend
from fastsvm._gram.screen import Screen
from fastsvm._gram.seam import Filling, Gram, StoredGram
from fastsvm._native.arrays import FLOAT32, FLOAT64, Array, Dtype, Index, Vector, arange
from fastsvm._training.distinct import DistinctRows
from fastsvm._training.problems import ClassPair

if TYPE_CHECKING:
    from fastsvm._training.fit import Fit

_CLASS_SHARE = 0.8  # of the memory budget, for the classes' caches; the packed rows need some too
_SEARCHED_CLASS_SHARE = 0.2  # as a search has several matrices at once
_SEARCHED_FITS = 16  # that a search may be expected to make on one matrix


class Owner(Enum):
    """Whose kernel values are kept together. The values are the words for that."""

    FIT = ""
    CLASS = " for each class"
    PAIR = " for each pair"


class Keeping(NamedTuple):
    """What is kept of one problem's kernel values: one block, or a cache with a `filling`, or nothing."""

    dtype: Dtype
    filling: Filling | None = None
    owner: Owner = Owner.FIT
    is_block: bool = False

    def __str__(self) -> str:
        if not self.is_block and not self.filling:
            return f"{self.dtype}, computed when needed"
        return f"{self.dtype}, {self.filling.value if self.filling else 'held as one block'}{self.owner.value}"


class KernelMatrix:
    """Its rows are the distinct rows: see `DistinctRows`. docs/solver.md lists the ways in which rows are numbered."""

    def __init__(self, fit: "Fit", rows: Index, is_reused: bool) -> None:
        """Only these `rows` of X may ever have weight.

        It `is_reused` in a search, which solves each problem again and again, beside other matrices.
        """
        kernel, formulation, _, allow_float32 = fit.settings
        labels = fit.reduction.labels
        n_solves = len(fit.reduction.problems) * _SEARCHED_FITS if is_reused else 1
        self.backend, first_copies = open_backend(
            fit.dataset, kernel, rows, labels[rows], formulation.sums_to_zero, fit.pool, fit.budget, n_solves
        )
        self.distinct = DistinctRows(rows, first_copies, len(labels), self.backend.row_order)
        self.labels = labels[self.distinct.rows]
        self.is_reused = is_reused
        self.grams: dict[Keeping | ClassPair, Gram] = {}
        self.screen: Screen | None = None  # which the schedule opens
        self.small_rows = self._most_small_rows()
        is_large = len(self.labels) > self.small_rows
        self._dtype = FLOAT32 if is_large and allow_float32 and self.backend.fits_float32 else FLOAT64
        self._small_block: Array | None = None
        self._class_caches: ClassCaches | None = None
        self._lock = threading.Lock()

    def _most_small_rows(self) -> int:
        """Among many wide rows, a pair's block in float64 may cost more than the outer loop's rounds in float32."""
        if len(self.labels) <= SMALL_ROWS:
            return SMALL_ROWS
        break_even = int(math.sqrt(20 * ROUND_NS / self.backend.costs(FLOAT64).value_ns))
        return min(SMALL_ROWS, max(SMALL_ROWS // 2, break_even))

    def dtype(self, n_rows: float) -> Dtype:
        return FLOAT64 if n_rows <= self.small_rows else self._dtype

    @cached_property
    def error_factors(self) -> Vector:
        """Those of float64, for each row of X."""
        return self.backend.error_factors(FLOAT64)

    def small_block(self, members: Index) -> Array:
        """The values among some distinct rows, in float64. Those among all of them are kept."""
        if len(members) < len(self.labels):
            return self.backend.small_block(self.distinct.rows[members])
        if self._small_block is None:
            self._small_block = self.backend.small_block(self.distinct.rows)
        return self._small_block

    def shared_gram(self, keeping: Keeping) -> Gram:
        """The Gram matrix of all the distinct rows."""
        with self._lock:
            if keeping not in self.grams:
                self.grams[keeping] = self._open(keeping, self.distinct.rows)
        return self.grams[keeping]

    def pair_gram(self, keeping: Keeping, pair: ClassPair, members: Index) -> Gram:
        """The Gram matrix of some distinct rows. It is kept for the next fit, if there is one and memory allows."""
        if keeping.owner is Owner.CLASS:
            return PairGram(self.class_caches(), (pair.positive, pair.negative), self.labels[members])
        if pair in self.grams:
            return self.grams[pair]
        gram = self._open(keeping, self.distinct.rows[members])
        size = gram.unbudgeted_bytes
        is_worth_keeping = self.is_reused and len(members) > self.small_rows
        if is_worth_keeping and self.backend.budget.reserve(gram, size, size, 0.5) == size:
            return self.grams.setdefault(pair, gram)
        return gram

    def class_caches(self) -> ClassCaches:
        """What the pairs of classes share, in a fit and in every fold."""
        assert isinstance(self.backend, RowBackend)
        with self._lock:
            if self._class_caches is None:
                share = _SEARCHED_CLASS_SHARE if self.is_reused else _CLASS_SHARE
                self._class_caches = ClassCaches(self.backend, self.distinct.rows, self.labels, self._dtype, share)
        return self._class_caches

    def _open(self, keeping: Keeping, indices: Index) -> Gram:
        if keeping.is_block:
            return StoredGram(Gram(self.backend, indices, keeping.dtype), arange(len(indices)))
        return self.backend.gram(indices, keeping.dtype, keeping.filling)

    def product_seconds(self, n_columns: float) -> float:
        """The modelled time of one product over all the rows, which no time limit can interrupt."""
        costs = self.backend.costs(self._dtype)
        return 1e-9 * costs.product_ns(len(self.labels), int(n_columns)) / self.backend.pool.size
