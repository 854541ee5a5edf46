"""Tiles of kernel values on a GPU, written against the array API."""

import math

import numpy as np

from fastsvm._engines import tiles
from fastsvm._engines.card import Card
from fastsvm._engines.formula import LAPLACIAN, POLYNOMIAL, RBF, SIGMOID, Formula
from fastsvm._engines.spread import Spread
from fastsvm._native.arrays import Data, Vector, chunks

_COMPACT = 1e4  # gamma * |x - centre|^2 up to which a float64 distance may be expanded into products


def tile_values(card: Card) -> int:
    """How many float64 values one temporary array may hold."""
    return max(1 << 10, min(1 << 27, card.free_bytes() // (64 * 8)))


def measure(card: Card, formula: Formula, X: Data, movable: bool) -> Spread:
    xp, pieces = card.xp, chunks(X.shape[0], X.shape[1], tile_values(card))
    centre = xp.zeros(X.shape[1], dtype=xp.float64, device=card.device)
    if Spread.is_centred(formula, movable):
        centre = sum(xp.sum(xp.astype(X[some, :], xp.float64, copy=False), axis=0) for some in pieces) / X.shape[0]
    norms = card.get(
        xp.concat([xp.sum((xp.astype(X[some, :], xp.float64, copy=False) - centre) ** 2, axis=1) for some in pieces])
    )
    return Spread(formula, card.get(centre), norms, np.zeros_like(norms))


class CardTiles:
    """One kernel in one precision."""

    def __init__(self, card: Card, spread: Spread, precise: bool) -> None:
        self._card, self._formula, self._spread, self._precise = card, spread.formula, spread, precise
        self.dtype = card.xp.float64 if precise else card.xp.float32
        scattered = self._formula.kind == RBF and self._formula.gamma * spread.largest_norm > _COMPACT
        self._by_differences = scattered or self._formula.kind == LAPLACIAN
        self._centre = card.put(spread.centre * (not (precise and self._by_differences)))
        self.values = tile_values(card)
        width = -(-(len(spread.centre) + 2) // 8) * 8  # aligned rows are faster
        self._spare, self._swapped = width - len(spread.centre) - 2, card.put(np.r_[: width - 2, width - 1, width - 2])

    def noise(self) -> Vector:
        """Twice the variance of the CPU's tiles, for the longer float32 sums."""
        by_differences = tiles.SQUARED_DIFFERENCES if self._by_differences else tiles.PRODUCTS
        return math.sqrt(2) * self._spread.noise(self._precise, by_differences)

    def prepare(self, X: Data) -> Data:
        """Rows as `tile` takes them. For RBF they are extended so that one product gives the whole exponent."""
        xp, pieces = self._card.xp, []
        for some in chunks(X.shape[0], X.shape[1], self.values):
            rows = xp.astype(X[some, :], xp.float64, copy=False) - self._centre
            if self._formula.kind == RBF and not self._by_differences:
                rows = rows * math.sqrt(2 * self._formula.gamma)
                half_norms = xp.sum(rows * rows, axis=1, keepdims=True) * -0.5
                spare = xp.zeros((rows.shape[0], self._spare), dtype=xp.float64, device=self._card.device)
                rows = xp.concat([spare, rows, half_norms, xp.ones_like(half_norms)], axis=1)
            pieces.append(xp.astype(rows, self.dtype, copy=False))
        return pieces[0] if len(pieces) == 1 else xp.concat(pieces)

    def tile(self, columns: Data, targets: Data) -> Data:
        """K as (columns, targets)."""
        xp, (kind, gamma, coef0, degree) = self._card.xp, self._formula
        if self._by_differences:
            return xp.exp(self._distances(columns, targets) * -gamma)
        if kind == RBF:
            return xp.exp(xp.take(columns, self._swapped, axis=1) @ targets.T)
        products = columns @ targets.T
        if kind == POLYNOMIAL:
            return (products * gamma + coef0) ** degree
        return xp.tanh(products * gamma + coef0) if kind == SIGMOID else products

    def sums(self, weights: Data, columns: Data, targets: Data) -> Data:
        """weights @ K in float64, for `weights` of shape (outputs, columns)."""
        xp, weights = self._card.xp, self._card.xp.astype(weights, self.dtype, copy=False)
        batches = chunks(columns.shape[0], 1, min(2048, math.isqrt(self.values)))
        pieces = [
            sum(
                xp.astype(weights[:, batch] @ self.tile(columns[batch, :], targets[some, :]), xp.float64)
                for batch in batches
            )
            for some in chunks(targets.shape[0], batches[0].stop, self.values)
        ]
        return pieces[0] if len(pieces) == 1 else xp.concat(pieces, axis=1)

    def _distances(self, columns: Data, targets: Data) -> Data:
        xp = self._card.xp
        total = xp.zeros((columns.shape[0], targets.shape[0]), dtype=self.dtype, device=self._card.device)
        for feature in range(columns.shape[1]):
            differences = columns[:, feature : feature + 1] - targets[:, feature]
            total += xp.abs(differences) if self._formula.kind == LAPLACIAN else differences * differences
        return total
