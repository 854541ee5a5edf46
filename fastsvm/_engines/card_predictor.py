"""Evaluates a fitted model on a GPU."""

import scipy.sparse as sp

from fastsvm._engines import card_tiles
from fastsvm._engines.card import Card
from fastsvm._engines.card_dataset import to_card
from fastsvm._engines.card_tiles import CardTiles
from fastsvm._engines.datasets import require_formula
from fastsvm._engines.formula import LINEAR, AnyKernel, Formula
from fastsvm._engines.predictors import Expansion, Predictor
from fastsvm._native.arrays import Array, Data
from fastsvm._native.threads import Team


class CardPredictor(Predictor):
    """Always float64."""

    concurrent = False

    @staticmethod
    def suits(kernel: AnyKernel, vectors: Data) -> bool:
        return isinstance(kernel, Formula) and kernel.kind != LINEAR and not sp.issparse(vectors) and len(vectors) > 0

    def __init__(self, expansion: Expansion, card: Card) -> None:
        super().__init__(expansion)
        vectors = to_card(card, expansion.vectors)
        spread = card_tiles.measure(card, require_formula(expansion.kernel, 'device="cuda"'), vectors, movable=False)
        self._card, self._tiles = card, CardTiles(card, spread, precise=True)
        self._columns, self._weights = self._tiles.prepare(vectors), card.put(expansion.coef.toarray())

    def most_rows(self, X: Data) -> int:
        return max(1, self._tiles.values // (8 * max(X.shape[1], self.expansion.coef.shape[0])))

    def sums(self, X: Data, team: Team) -> Array:
        return self._card.get(
            self._tiles.sums(self._weights, self._columns, self._tiles.prepare(to_card(self._card, X)))
        )
