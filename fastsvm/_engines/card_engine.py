"""The GPU engine. The data, the row cache and the products stay on the card; blocks and gains come back."""

import itertools
import threading
from functools import cached_property

import numpy as np

from fastsvm._engines.budget import Budget
from fastsvm._engines.card import Card
from fastsvm._engines.card_tiles import CardTiles
from fastsvm._engines.formula import LINEAR
from fastsvm._engines.gram import FormulaEngine, Gram
from fastsvm._engines.row_directory import RowDirectory
from fastsvm._engines.spread import Spread
from fastsvm._engines.tiles import padded
from fastsvm._native.arrays import Array, Data, Index, Vector, chunks
from fastsvm._native.threads import Team

_CACHED_FEATURES = 128  # with fewer, a product is bound by memory, and recomputing a row is as quick as reading it
_FILL_ROWS = 256  # every fill has this shape, so that a value does not depend on what else was missing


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
        for some in chunks(len(at), 1, self._step):
            self.engine.team.check()
            with self._lock:
                totals = totals + xp.astype(cast[some] @ self._kernel_rows(at[some]), xp.float64)
        return card.get(totals) if needed is None else card.get(totals)[needed]

    def subset(self, at: Index) -> Gram:
        roomy = 2 * self._directory.capacity >= len(self.rows)
        return _Window(self, at) if roomy else super().subset(at)

    def _kernel_rows(self, at: Index) -> Data:
        with self._directory.holding(at, self._fill) as slots:
            assert slots is not None  # the capacity is at least one step
            return self.engine.card.xp.take(self._values, self.engine.card.put(slots), axis=0)

    def _fill(self, missing: Index, slots: Index) -> None:
        card = self.engine.card
        for some in chunks(len(missing), 1, _FILL_ROWS):
            columns = card.xp.take(self._targets, card.put(np.resize(missing[some], _FILL_ROWS)), axis=0)
            self._store(self._tiles.tile(columns, self._targets), slots[some])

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
