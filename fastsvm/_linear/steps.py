"""What the Newton steps of both penalties share: the Hessian of the loss, kept up to date as its curved rows change."""

from abc import ABC, abstractmethod
from functools import partial

import numpy as np

from fastsvm._linear.design import Design
from fastsvm._linear.objective import Loss
from fastsvm._linear.tracker import Tracker
from fastsvm._native.arrays import Array, Index, Vector, arange

_MOST_TURNOVER = 8  # rows that have come or gone, for each that is held, before rounding calls for a fresh sum


class NewtonSteps(ABC):
    """The steps of one problem."""

    def __init__(self, design: Design, loss: Loss, problem: int, tracker: Tracker) -> None:
        self._design = design
        self._costs_of = partial(loss.costs_of, problem)
        self._tracker = tracker
        self._all_columns = arange(design.width)
        self._matrix = np.zeros((0, 0))  # the last Hessian, and then the columns and the rows that it holds
        self._columns: Index | None = None
        self._held = np.zeros(0, bool)
        self._turnover = 0

    @abstractmethod
    def step(self, w: Vector, gradient: Vector, curved: Array, curvature: float) -> tuple[Vector, float]:
        """The step from w, and the objective's slope along it or a bound on that. `gradient` is the loss's."""

    def _hessian(self, curved: Array, columns: Index) -> Array:
        """The sum of cost * z z' over the `curved` rows z, in these columns and the intercept's."""
        if self._columns is columns:
            changed = np.flatnonzero(curved != self._held)
            count = np.count_nonzero(curved)
            self._turnover += len(changed)
            if len(changed) < count and self._turnover < _MOST_TURNOVER * count:
                if len(changed):
                    self._matrix += self._sum(changed, np.where(curved[changed], 1.0, -1.0), columns)
                self._held[:] = curved
                return self._matrix
        self._matrix = self._sum(np.flatnonzero(curved), 1.0, columns)
        self._columns = columns
        self._held = curved.copy()
        self._turnover = 0
        return self._matrix

    def _sum(self, rows: Index, signs: Array | float, columns: Index) -> Array:
        return self._design.subset(rows).outer_products(signs * self._costs_of(rows), columns)
