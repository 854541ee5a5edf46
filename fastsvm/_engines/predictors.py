"""Evaluates a fitted model: K(X, support vectors) @ coefficients, for all of its binary problems at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import scipy.sparse as sp

from fastsvm._engines import lattice, linear
from fastsvm._engines.duplicates import first_copies
from fastsvm._engines.evaluator import Evaluator, TargetRows, many_sums, partial_sums_size
from fastsvm._engines.formula import LINEAR, AnyKernel, Formula
from fastsvm._engines.given import call_kernel
from fastsvm._engines.packing import Packed
from fastsvm._engines.points import Layout, Points
from fastsvm._engines.spread import FLOAT32_BIAS, Spread
from fastsvm._engines.tiles import BATCH, padded
from fastsvm._native.arrays import Array, Data, Index, Vector, chunk_rows, dense, scattered, spaced
from fastsvm._native.threads import Team

_PROBED_ROWS = 64
_SPARE_RUNS = 8  # of terms, that a batch of even the cheapest kernel values can afford
_MOST_WEIGHTS = 1 << 26  # in all the weight vectors of a linear model

_Way = Literal["lattice", "float32", "float64"]


@dataclass(frozen=True)
class Expansion:
    kernel: AnyKernel
    vectors: Data  # the support vectors; for a precomputed kernel, their column numbers
    coef: sp.csr_array  # (problems, support vectors)
    sums_to_zero: bool
    allowed_error: float  # in a score


class Predictor(ABC):
    row_ns: float
    concurrent = True

    def __init__(self, expansion: Expansion) -> None:
        self.expansion = expansion

    @abstractmethod
    def sums(self, X: Data, team: Team) -> Array:
        """(problems, rows) for a piece of X small enough to copy."""

    def map(self, X: Data, finish: Callable[[Array], Array], team: Team) -> Array:
        """Apply `finish` to the (rows, problems) sums of X, piece by piece, and join the results."""
        pieces: dict[int, Array] = {}

        def task(start: int, stop: int) -> None:
            sums = self.sums(X if stop - start == X.shape[0] else X[start:stop], team)
            if not np.isfinite(sums).all():
                raise ValueError("The kernel overflows float64 on some rows of X. Are they scaled as in training?")
            pieces[start] = finish(sums.T)

        most = self.most_rows(X)
        if self.concurrent:
            team.split(task, X.shape[0], self.row_ns, most, least=256)
        else:
            for start in range(0, X.shape[0], most):
                task(start, min(start + most, X.shape[0]))
        return pieces[0] if len(pieces) == 1 else np.concatenate([pieces[start] for start in sorted(pieces)])

    def most_rows(self, X: Data) -> int:
        width = X.nnz // X.shape[0] if sp.issparse(X) else X.size // X.shape[0]
        return chunk_rows(max(width, self.expansion.coef.shape[0]))


def make_predictor(expansion: Expansion) -> Predictor:
    kernel, vectors = expansion.kernel, expansion.vectors
    if not isinstance(kernel, Formula):
        return _GivenPredictor(expansion)
    width = min(vectors.shape[1], vectors.nnz) if sp.issparse(vectors) else vectors.shape[1]
    if kernel.kind == LINEAR and expansion.coef.shape[0] * width <= _MOST_WEIGHTS:
        return LinearPredictor(expansion, kernel)
    return TiledPredictor(expansion, kernel)


class _GivenPredictor(Predictor):
    concurrent = False

    def most_rows(self, X: Data) -> int:
        return min(super().most_rows(X), 4 * chunk_rows(self.expansion.coef.shape[1]))

    def sums(self, X: Data, team: Team) -> Array:
        kernel, vectors, coef = self.expansion.kernel, self.expansion.vectors, self.expansion.coef
        if not coef.shape[1]:
            return np.zeros((coef.shape[0], X.shape[0]))
        if not callable(kernel):
            values = X[:, vectors]
            return coef @ dense(values).T
        if sp.issparse(X) != sp.issparse(vectors):  # the function gets the kind of array it was trained with
            X = X.toarray() if sp.issparse(X) else type(vectors)(X)
        return coef @ call_kernel(kernel, X, vectors).T


class LinearPredictor(Predictor):
    def __init__(self, expansion: Expansion, formula: Formula) -> None:
        super().__init__(expansion)
        self._layout, coef = Layout.choose(expansion.vectors), expansion.coef
        points = self._layout.split(expansion.vectors)
        self._origin = np.zeros(points.head.shape[1])
        centre = points.centre(np.arange(coef.shape[1])) if expansion.sums_to_zero else self._origin
        self._w = np.array(
            [
                linear.weight_vector(points, coef.indices[start:stop].astype(np.int64), coef.data[start:stop], centre)
                for start, stop in zip(coef.indptr[:-1], coef.indptr[1:], strict=True)
            ]
        )
        self._constants = 0.0 if expansion.sums_to_zero else formula.coef0 * coef.sum(axis=1)[:, None]
        self.row_ns = len(self._w) * linear.row_ns(points)

    def sums(self, X: Data, team: Team) -> Array:
        points, rows = self._layout.split(X), np.arange(X.shape[0])
        return np.array([linear.project(points, rows, w, self._origin, team) for w in self._w]) + self._constants

    def weights(self) -> Data:
        """(problems, features), sparse if the support vectors are."""
        vectors = self.expansion.vectors
        columns, shape = self._layout.original_columns(vectors.shape[1]), (len(self._w), vectors.shape[1])
        problems, places = np.nonzero(self._w[:, : len(columns)])
        weights = sp.coo_array((self._w[problems, places], (problems, columns[places])), shape)
        return type(vectors)(weights) if sp.issparse(vectors) else weights.toarray()


class TiledPredictor(Predictor):
    """Uses float32 where its error is known to be small. Which precision a row gets depends on that row alone."""

    def __init__(self, expansion: Expansion, formula: Formula) -> None:
        super().__init__(expansion)
        self._layout = Layout.choose(expansion.vectors, formula.width)
        self._points, everyone = self._layout.split(expansion.vectors), np.arange(expansion.coef.shape[1])
        self._rows, merged = np.unique(first_copies(self._points, everyone, everyone * 0.0), return_inverse=True)
        if self._mixing_is_cheap():
            # Vectors come grouped by class. Mixing the signs keeps partial sums, and their rounding, small.
            order = scattered(len(self._rows))
            self._rows, merged = self._rows[order], np.argsort(order)[merged]
        entries = expansion.coef.tocoo()
        coef = sp.csr_array((entries.data, (entries.row, merged[entries.col])), (entries.shape[0], len(self._rows)))
        entries = coef.tocoo()
        self._terms = many_sums(
            entries.row.astype(np.int64), entries.col.astype(np.int64), entries.data, len(self._rows)
        )
        self._spread = Spread.measure(formula, self._points, self._rows, precise=not expansion.allowed_error)
        self._prepared: dict[_Way, tuple[Evaluator, Packed]] = {}
        self.usual_way = self._quickest_safe_way(coef)
        evaluator, columns = self._columns(self.usual_way)
        self._prepared = {self.usual_way: (evaluator, columns)}  # copies made only to compare with can go
        self.row_ns = (len(self._rows) + 32) * evaluator.value_ns + 0.1 * coef.nnz + 2 * coef.shape[0]

    def sums(self, X: Data, team: Team) -> Array:
        points, rows = self._layout.split(X), np.arange(X.shape[0])
        if self.usual_way == "lattice" and (strays := self._spread.off_lattice(points, rows)).any():
            sums = np.empty((self.expansion.coef.shape[0], len(rows)))
            sums[:, ~strays] = self._evaluate(points, rows[~strays], "lattice", team)
            sums[:, strays] = self._evaluate(points, rows[strays], "float32", team)
        else:
            sums = self._evaluate(points, rows, self.usual_way, team)
        if self.usual_way != "float64" and len(unusual := self._unusual(points, rows)):
            sums[:, unusual] = self._evaluate(points, unusual, "float64", team)
        return sums

    def _mixing_is_cheap(self) -> bool:
        """A batch of vectors pays for each problem that it serves, and a mixed batch serves them all."""
        coef, points = self.expansion.coef, self._points
        runs_now = np.count_nonzero(np.diff(coef.indices // BATCH)) * BATCH / max(1, coef.shape[1])
        return bool(coef.shape[0] - runs_now <= _SPARE_RUNS + (points.head.shape[1] + points.tail_length) / 4)

    def _columns(self, way: _Way) -> tuple[Evaluator, Packed]:
        if way not in self._prepared:
            spread = replace(self._spread, step=0.0) if way == "float32" and self._spread.step else self._spread
            evaluator = Evaluator(spread, self._points.tail_width, precise=way == "float64")
            self._prepared[way] = evaluator, evaluator.pack_columns(self._points, self._rows)
        return self._prepared[way]

    def _evaluate(self, points: Points, rows: Index, way: _Way, team: Team) -> Array:
        evaluator, columns = self._columns(way)
        totals = np.zeros((self.expansion.coef.shape[0], padded(len(rows))))
        evaluator.add_sums(TargetRows(points, rows), columns, self._terms, totals, team)
        return totals[:, : len(rows)]

    def _probe(self, places: Index, way: _Way) -> Array:
        """The sums at some of the support vectors."""
        with Team(1) as team:
            return self._evaluate(self._points, self._rows[places], way, team)

    def _quickest_safe_way(self, coef: sp.csr_array) -> _Way:
        if not self._float32_is_safe(coef):
            return "float64"
        if not self._spread.step:
            return "float32"
        # Moving a row onto the lattice changes a sum in proportion to its size, which must be modest.
        largest = np.abs(self._probe(spaced(len(self._rows), _PROBED_ROWS), "lattice")).max()
        return "lattice" if 16 * lattice.SLACK * largest <= self.expansion.allowed_error else "float32"

    def _float32_is_safe(self, coef: sp.csr_array) -> bool:
        if not (self._spread.fits_float32 and coef.nnz and np.abs(coef.data).max() < 1e15):
            return False
        allowed, noise = self.expansion.allowed_error, self._spread.noise(precise=False)[self._rows]
        bound = noise.max() * np.sqrt((coef.power(2) @ noise**2).max())
        summed = np.abs(coef.sum(axis=1)).max() + partial_sums_size(self._terms)
        summing = FLOAT32_BIAS * self._spread.lengths[self._rows].max() ** 2 * summed
        if bound + summing <= allowed or bound > 100 * allowed or len(noise) < 2 * _PROBED_ROWS:
            return bool(bound + summing <= allowed)
        # The bound is cautious. Errors peak at the support vectors, so measure them there.
        feared = np.argsort(noise * np.sqrt(coef.power(2).sum(axis=0)))[-_PROBED_ROWS:]
        noisiest = np.argsort(noise)[-_PROBED_ROWS:]
        probed = np.unique(np.concatenate([feared, noisiest, spaced(len(noise), _PROBED_ROWS)]))
        rough, precise = self._probe(probed, "float32"), self._probe(probed, "float64")
        return bool(np.abs(rough - precise).max() + FLOAT32_BIAS * np.abs(precise).max() <= allowed / 2)

    def _unusual(self, points: Points, rows: Index) -> Index:
        """Rows unlike the support vectors, on which the choice of float32 rests."""
        spread = self._spread
        if not spread.formula.by_distance:
            norms: Vector = points.head_norms(spread.centre, rows) + points.tail_norms()
            return np.flatnonzero(~(norms <= spread.largest_norm))
        if not spread.whole_tail or not points.tail_width:
            return rows[:0]
        fractional = np.flatnonzero(points.tail.values != np.rint(points.tail.values))
        return np.unique(np.searchsorted(points.tail.starts, fractional, side="right") - 1)


def kernel_matrix(formula: Formula, X: Data, Y: Data, team: Team) -> Array:
    """K(X, Y) in float64."""
    layout = Layout.choose(Y, formula.width)
    columns, targets = layout.split(X), layout.split(Y)
    rows = np.arange(Y.shape[0])
    evaluator = Evaluator(Spread.measure(formula, targets, rows, precise=True), targets.tail_width, precise=True)
    matrix, places = np.empty((X.shape[0], padded(len(rows)))), np.arange(X.shape[0])
    evaluator.fill(TargetRows(targets, rows), evaluator.pack_columns(columns, places), matrix, places, team)
    return np.ascontiguousarray(matrix[:, : len(rows)])
