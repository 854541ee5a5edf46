"""The GPU engine. The data, the row cache and the products stay on the card; blocks and gains come back."""

import itertools
import threading
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from fastsvm._engines import card_tiles
from fastsvm._engines.budget import Budget
from fastsvm._engines.cache import RowDirectory
from fastsvm._engines.card import Card
from fastsvm._engines.card_tiles import CardTiles, row_ranges
from fastsvm._engines.datasets import Dataset, HostDataset, require_formula
from fastsvm._engines.formula import LINEAR, AnyKernel, Formula
from fastsvm._engines.gram import Engine, FormulaEngine, Gram
from fastsvm._engines.predictors import Expansion, Predictor
from fastsvm._engines.spread import Spread
from fastsvm._engines.tiles import padded
from fastsvm._native.arrays import Array, Data, Index, Vector
from fastsvm._native.threads import Team

_CACHED_FEATURES = 128  # with fewer, a product is bound by memory, and recomputing a row is as quick as reading it
_FILL_ROWS = 256  # every fill has this shape, so that a value does not depend on what else was missing


def _to_card(card: Card, X: Data) -> Data:
    """A dense array of floats on the card."""
    xp = card.xp
    if sp.issparse(X) or isinstance(X, np.ndarray):
        needed = 3 * 8 * X.shape[0] * X.shape[1]
        if needed > card.free_bytes():
            raise MemoryError(
                f"X would take {needed / 2**30:,.1f} GiB on the GPU, as a dense array with its working copies, but "
                f'{card.free_bytes() / 2**30:,.1f} GiB is free. Use device="cpu".'
            )
        X = X.toarray() if sp.issparse(X) else X
        return card.put(np.ascontiguousarray(X, np.float32 if X.dtype == np.float32 else np.float64))
    X = X if X.dtype == xp.float32 else xp.astype(X, xp.float64, copy=False)
    if not bool(xp.all(xp.isfinite(X))):
        raise ValueError("Input X contains NaN or infinity.")
    return X


class CardDataset(Dataset):
    def __init__(self, X: Data, card: Card) -> None:
        super().__init__(X)
        self._card, self._on_card = card, _to_card(card, X)

    def variance(self, weights: Vector) -> float:
        xp, used = self._card.xp, np.flatnonzero(weights)
        X, each, count = self._rows(used), self._card.put(weights[used]), weights.sum() * self.shape[1]
        pieces = row_ranges(X.shape[0], X.shape[1], card_tiles.tile_values(self._card))

        def moment(origin: float, power: int) -> float:
            sums = (
                xp.sum((xp.astype(X[some, :], xp.float64) - origin) ** power, axis=1) @ each[some] for some in pieces
            )
            return sum(map(float, sums)) / float(count)

        return moment(moment(0.0, 1), 2)

    def take(self, rows: Index) -> Data:
        if sp.issparse(self.X) or isinstance(self.X, np.ndarray):
            return HostDataset(self.X).take(rows)
        return np.array(self._card.get(self._card.xp.take(self._on_card, self._card.put(rows), axis=0)), np.float64)

    def engine(
        self, kernel: AnyKernel, rows: Index, labels: Vector, movable: bool, team: Team, budget: Budget
    ) -> tuple[Engine, Index]:
        used = card_tiles.measure(self._card, require_formula(kernel, 'device="cuda"'), self._rows(rows), movable)
        norms = np.zeros(self.shape[0])
        norms[rows] = used.head_norms
        spread = Spread(used.formula, used.centre, norms, np.zeros_like(norms))
        return CardEngine(self._card, self._on_card, spread, team, budget), np.arange(len(rows))

    def _rows(self, rows: Index) -> Data:
        return (
            self._on_card
            if len(rows) == self.shape[0]
            else self._card.xp.take(self._on_card, self._card.put(rows), axis=0)
        )


class CardEngine(FormulaEngine):
    call_ns = 200e3

    def __init__(self, card: Card, X: Data, spread: Spread, team: Team, budget: Budget) -> None:
        super().__init__(spread, team, budget)
        self.card, self._X, self._linear = card, X, spread.formula.kind == LINEAR
        self.fits_float32 = self.fits_float32 and card.true_float32 and not self._linear
        self.tiles = {precise: CardTiles(card, spread, precise) for precise in (False, True)}
        room = card.free_bytes() // 2
        self.card_budget = Budget(min(room, budget.size) if budget.chosen else room)
        self._prepared: dict[bool, Data] = {}
        self._lock = threading.Lock()

    def prepared(self, rows: Index, precise: bool) -> Data:
        with self._lock:
            if precise not in self._prepared:
                self._prepared[precise] = self.tiles[precise].prepare(self._X)
        return self.card.xp.take(self._prepared[precise], self.card.put(rows), axis=0)

    def block(self, rows: Index, precise: bool) -> Array:
        points = self.prepared(np.resize(rows, padded(len(rows))), precise)
        return self.card.get(self.tiles[precise].tile(points[: len(rows), :], points))

    def product(self, targets: Index, columns: Index, weights: Vector, precise: bool) -> Vector:
        if not len(targets):
            return np.zeros(0)
        return self.product_at(self.prepared(targets, precise), columns, weights, precise)

    def product_at(self, targets: Data, columns: Index, weights: Vector, precise: bool) -> Vector:
        self.team.check()
        if not len(columns):
            return np.zeros(targets.shape[0])
        points, row = self.prepared(columns, precise), self.card.put(weights[None])
        sums = (row @ points) @ targets.T if self._linear else self.tiles[precise].sums(row, points, targets)
        return self.card.get(sums)[0]

    def gram(self, rows: Index, precise: bool) -> Gram:
        cached = self._X.shape[1] >= _CACHED_FEATURES and not self._linear
        return (_CachedCardGram if cached else _CardGram)(self, rows, precise)

    def value_ns(self, precise: bool) -> float:
        return 0.005 * (1 + precise) + 4e-5 * self._X.shape[1]

    def omitted(self, rows: Index, weights: Vector) -> float:
        if not self._linear or not len(rows):
            return 0.0
        return float(self.card.get(self.card.put(weights) @ self.prepared(rows, True)) @ self.spread.centre)

    def _noise(self, precise: bool) -> Vector:
        return self.tiles[precise].noise()


class _CardGram(Gram):
    engine: CardEngine

    @cached_property
    def _targets(self) -> Data:
        return self.engine.prepared(self.rows, self.precise)

    def product(self, at: Index, weights: Vector, needed: Index | None = None) -> Vector:
        if needed is not None:
            return super().product(at, weights, needed)
        return self.engine.product_at(self._targets, self.rows[at], weights, self.precise)


class _CachedCardGram(_CardGram):
    """Adds an LRU cache of rows. The card runs requests in order, so one lock around queueing them is enough."""

    def __init__(self, engine: CardEngine, rows: Index, precise: bool) -> None:
        super().__init__(engine, rows, precise)
        self._tiles, row_bytes = engine.tiles[precise], len(rows) * (8 if precise else 4)
        self._step = min(2048, len(rows), self._tiles.values // len(rows))
        lent = engine.card_budget.lend(self, len(rows) * row_bytes, max(1, self._step) * row_bytes, share=0.8)
        self._directory = RowDirectory(len(rows), lent // row_bytes if self._step else 0)
        shape = self._directory.capacity, len(rows)
        self._values = engine.card.xp.empty(shape, dtype=self._tiles.dtype, device=engine.card.device)
        self._lock = threading.Lock()

    def product(self, at: Index, weights: Vector, needed: Index | None = None) -> Vector:
        if not self._directory.capacity or not len(at):
            return super().product(at, weights, needed)
        card, xp = self.engine.card, self.engine.card.xp
        cast, totals = xp.astype(card.put(weights), self._tiles.dtype), 0.0
        for some in row_ranges(len(at), 1, self._step):
            self.engine.team.check()
            with self._lock:
                totals = totals + xp.astype(cast[some] @ self._kernel_rows(at[some]), xp.float64)
        return card.get(totals) if needed is None else card.get(totals)[needed]

    def subset(self, at: Index) -> Gram:
        roomy = 2 * self._directory.capacity >= len(self.rows)
        return _Window(self, at) if roomy else super().subset(at)

    def _kernel_rows(self, at: Index) -> Data:
        card, xp = self.engine.card, self.engine.card.xp
        with self._directory.reading(at) as slots:
            missing, repeats = np.unique(at[slots < 0], return_inverse=True)
            with self._directory.writing(len(missing)) as vacant:
                assert vacant is not None  # the capacity is at least one step
                vacant = np.sort(vacant)
                for some in row_ranges(len(missing), 1, _FILL_ROWS):
                    columns = xp.take(self._targets, card.put(np.resize(missing[some], _FILL_ROWS)), axis=0)
                    self._store(self._tiles.tile(columns, self._targets), vacant[some])
                self._directory.publish(missing, vacant)
                slots[slots < 0] = vacant[repeats]
            return xp.take(self._values, card.put(slots), axis=0)

    def _store(self, values: Data, slots: Index) -> None:
        """The array API can assign only to slices, so go by runs of adjacent slots."""
        edges = [0, *(np.flatnonzero(np.diff(slots) != 1) + 1).tolist(), len(slots)]
        for first, last in itertools.pairwise(edges):
            self._values[int(slots[first]) : int(slots[first]) + last - first, :] = values[first:last, :]


class _Window(Gram):
    """Some rows of a Gram matrix whose whole rows are quicker to read than these parts are to compute."""

    def __init__(self, whole: Gram, places: Index) -> None:
        super().__init__(whole.engine, whole.rows[places], whole.precise)
        self._whole, self._places = whole, places

    def product(self, at: Index, weights: Vector, needed: Index | None = None) -> Vector:
        return self._whole.product(self._places[at], weights, self._places if needed is None else self._places[needed])

    def subset(self, at: Index) -> Gram:
        return _Window(self._whole, self._places[at])


class CardPredictor(Predictor):
    """Always float64."""

    concurrent = False

    @staticmethod
    def suits(kernel: AnyKernel, vectors: Data) -> bool:
        return isinstance(kernel, Formula) and kernel.kind != LINEAR and not sp.issparse(vectors) and len(vectors) > 0

    def __init__(self, expansion: Expansion, card: Card) -> None:
        super().__init__(expansion)
        vectors = _to_card(card, expansion.vectors)
        spread = card_tiles.measure(card, require_formula(expansion.kernel, 'device="cuda"'), vectors, movable=False)
        self._card, self._tiles = card, CardTiles(card, spread, precise=True)
        self._columns, self._weights = self._tiles.prepare(vectors), card.put(expansion.coef.toarray())

    def most_rows(self, X: Data) -> int:
        return max(1, self._tiles.values // (8 * max(X.shape[1], self.expansion.coef.shape[0])))

    def sums(self, X: Data, team: Team) -> Array:
        return self._card.get(
            self._tiles.sums(self._weights, self._columns, self._tiles.prepare(_to_card(self._card, X)))
        )
