"""A training matrix on a GPU."""

import numpy as np
import scipy.sparse as sp

from fastsvm._engines import card_tiles
from fastsvm._engines.budget import Budget
from fastsvm._engines.card import Card
from fastsvm._engines.card_engine import CardEngine
from fastsvm._engines.datasets import Dataset, HostDataset, require_formula
from fastsvm._engines.formula import AnyKernel
from fastsvm._engines.gram import Engine
from fastsvm._engines.spread import Spread
from fastsvm._native.arrays import Data, Index, Vector, chunks, dense
from fastsvm._native.threads import Team


def to_card(card: Card, X: Data) -> Data:
    """A dense array of floats on the card."""
    xp = card.xp
    if sp.issparse(X) or isinstance(X, np.ndarray):
        needed = 3 * 8 * X.shape[0] * X.shape[1]
        if needed > card.free_bytes():
            raise MemoryError(
                f"X would take {needed / 2**30:,.1f} GiB on the GPU, as a dense array with its working copies, but "
                f'{card.free_bytes() / 2**30:,.1f} GiB is free. Use device="cpu".'
            )
        X = dense(X)
        return card.put(np.ascontiguousarray(X, np.float32 if X.dtype == np.float32 else np.float64))
    X = X if X.dtype == xp.float32 else xp.astype(X, xp.float64, copy=False)
    if not bool(xp.all(xp.isfinite(X))):
        raise ValueError("Input X contains NaN or infinity.")
    return X


class CardDataset(Dataset):
    def __init__(self, X: Data, card: Card) -> None:
        super().__init__(X)
        self._card, self._on_card = card, to_card(card, X)

    def variance(self, weights: Vector) -> float:
        xp, used = self._card.xp, np.flatnonzero(weights)
        X, each, count = self._rows(used), self._card.put(weights[used]), weights.sum() * self.shape[1]
        pieces = chunks(X.shape[0], X.shape[1], card_tiles.tile_values(self._card))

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
