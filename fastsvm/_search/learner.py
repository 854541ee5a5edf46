"""All that a search knows of the estimator whose parameters it tries."""

from typing import Any, Protocol, Self

from fastsvm._backends.dataset import Dataset
from fastsvm._gram.budget import MemoryBudget
from fastsvm._model.model import Model
from fastsvm._native.arrays import Vector
from fastsvm._native.threads import ThreadPool
from fastsvm._search.candidates import Candidate
from fastsvm._training.fit import Fit
from fastsvm._training.reduction import Reduction, Targets


class Learner(Protocol):
    """It can be sent to another process."""

    is_classifier: bool
    is_precomputed: bool
    n_jobs: int | None

    @property
    def can_share(self) -> bool:
        """Whether its fits can be trials, which have no limits, no calibration and no kernel function."""

    @property
    def weighs_classes(self) -> bool:
        """Whether the labels may decide which rows have any weight."""

    def budget(self) -> MemoryBudget: ...

    def with_parameters(self, candidate: Candidate) -> Self: ...

    def reduction(self, targets: Targets, weights: Vector) -> Reduction: ...

    def to_fit(self, dataset: Dataset, reduction: Reduction, pool: ThreadPool, budget: MemoryBudget) -> Fit:
        """What the driver takes. Its `max_time` counts from now."""

    def to_estimator(self, model: Model[Any], features: dict[str, Any]) -> Any:
        """What a scorer takes. `features` are its `n_features_in_` and `feature_names_in_`."""
