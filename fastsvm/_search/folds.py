"""The data of each fold of a search."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastsvm import _checks
from fastsvm._backends.cpu.dataset import HostDataset
from fastsvm._backends.dataset import Dataset
from fastsvm._backends.user_kernel import PrecomputedDataset
from fastsvm._native.arrays import Array, Data, Index, Vector, arange
from fastsvm._search.learner import Learner
from fastsvm._search.trials import ALWAYS_SHARED, Split
from fastsvm._search.views import View, stacked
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
        if not (weights := self._weights()).any():
            raise ValueError("A training fold has no row with any weight.")
        try:
            return learner.reduction(self.data.targets, weights)
        except ValueError as error:
            error.args = (f"A training fold cannot be fitted. {error}",)
            raise

    @property
    def is_small(self) -> bool:
        """Whether it can be a `Trial`."""
        dataset, held_out = self.data.dataset, self.held_out
        n_rows = dataset.shape[0] + len(held_out.y) * (held_out.X is not dataset)
        is_plain = type(dataset) is HostDataset or (isinstance(dataset, PrecomputedDataset) and held_out.X is dataset)
        is_at_hand = held_out.rows is None or held_out.X.in_this_process
        return n_rows <= ALWAYS_SHARED and is_plain and is_at_hand and self.data.targets.outputs is None

    def as_split(self, views: dict[Any, View]) -> tuple[Split, Targets]:
        """Folds that hold out rows of the same data share one of the `views`."""
        dataset, targets, count = self.data.dataset, self.data.targets, len(self.held_out.y)
        if self.held_out.X is dataset and self.held_out.rows is not None:
            view = views.setdefault(dataset, View(dataset.shape, lambda: dataset))
            return Split(view, self._weights, self.held_out.rows), targets
        shape = dataset.shape[0] + count, dataset.shape[1]
        view = views[self] = View(shape, lambda: stacked(dataset.X, _checks.matrix(self.held_out.arguments()[0])))
        split = Split(view, lambda: np.append(self._weights(), np.zeros(count)), arange(dataset.shape[0], shape[0]))
        return split, targets._replace(labels=np.append(targets.labels, np.zeros(count)))

    def _weights(self) -> Vector:
        return self.data.weights * np.bincount(self.train, minlength=len(self.data.weights))

    def sample(self, size: int, learner: Learner) -> "Fold":
        """The same fold with about `size` of its training rows."""
        rows, sample = Sampler(self.reduction(learner), seed=0).draw(size)
        if learner.is_precomputed:  # whose held-out rows have a column for each row of the data
            return replace(self, train=rows)
        data = TrainingData(self.data.dataset.subset(rows), sample.targets, sample.sample_weights, self.data.features)
        return replace(self, data=data, train=arange(len(rows)))
