"""The data of each fold of a search."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastsvm._backends.dataset import Dataset
from fastsvm._native.arrays import Array, Data, Index, Vector, arange
from fastsvm._search.learner import Learner
from fastsvm._training.reduction import Reduction, Targets
from fastsvm._training.samples import Sampler


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Rows on which some folds train. Those folds share their kernel values."""

    dataset: Dataset
    targets: Targets
    weights: Vector
    features: dict[str, Any]  # the `n_features_in_` and `feature_names_in_` of a model that is scored on a fold


@dataclass(frozen=True, eq=False)
class HeldOut:
    """What a scorer takes. The rows are `X` itself or, to put off copying them, its `rows`."""

    X: Dataset | Data
    rows: Index | None
    y: Array
    weights: Vector | None  # None unless the user gave some

    def arguments(self) -> tuple[Data, Array, Vector | None]:
        return self.X if self.rows is None else self.X.rows_to_score(self.rows), self.y, self.weights


@dataclass(frozen=True, eq=False)
class Fold:
    """A fold is all of its `data`, with no weight on the rows that it leaves out."""

    data: TrainingData
    train: Index
    held_out: HeldOut

    def reduction(self, learner: Learner) -> Reduction:
        weights = self.data.weights * np.bincount(self.train, minlength=len(self.data.weights))
        if not weights.any():
            raise ValueError("A training fold has no row with any weight.")
        try:
            return learner.reduction(self.data.targets, weights)
        except ValueError as error:
            error.args = (f"A training fold cannot be fitted. {error}",)
            raise

    def sample(self, size: int, learner: Learner) -> "Fold":
        """The same fold with about `size` of its training rows."""
        rows, sample = Sampler(self.reduction(learner), seed=0).draw(size)
        if learner.is_precomputed:  # whose held-out rows have a column for each row of the data
            return replace(self, train=rows)
        data = TrainingData(self.data.dataset.subset(rows), sample.targets, sample.sample_weights, self.data.features)
        return replace(self, data=data, train=arange(len(rows)))
