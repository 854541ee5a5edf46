"""The rows, labels and weights of a call to LIBSVM or LIBLINEAR, as our solvers take them.

Whatever they would treat differently raises ValueError, which leaves the call to scikit-learn.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from fastsvm import _checks
from fastsvm._native.arrays import Array, Data, Index, Vector, arange
from fastsvm._solver.qp.problem import Status
from fastsvm._training.fit import Fitted
from fastsvm._training.reduction import Reduction, Targets, by_classes, by_columns


def sparse_rows(values: Array, indices: Index, starts: Index, width: int) -> Data:
    rows = sp.csr_array((values.view(), indices.view(), starts.view()), (len(starts) - 1, width))
    if not rows.has_canonical_format:  # LIBSVM does not add them up
        raise ValueError("A row of X has two entries for one column.")
    return rows


def reduction_of(labels: Vector, sample_weight: Vector, class_weight: Vector, multiclass: str) -> Reduction:
    """`class_weight` has an entry for each class, and is empty if there are no classes."""
    weights = _checks.weights(sample_weight.clip(0) if len(sample_weight) else None, len(labels))
    if not len(class_weight):
        return by_columns(Targets(_checks.regression_values(labels).copy()), weights)
    totals = class_weight * np.bincount(labels.astype(np.int64), weights, len(class_weight))
    if not (np.isfinite(totals) & (totals > 0)).all():
        raise ValueError("A class has no weight, or an infinite one.")
    targets = Targets(labels.copy(), arange(len(class_weight)))
    return by_classes(targets, weights, dict(enumerate(class_weight)), multiclass)


def converged_model(fitted: Fitted) -> Any:
    if status := fitted.findings.status:
        raise ValueError(f"Its solver did not converge ({Status(status).name.lower().replace('_', ' ')}).")
    return fitted.model
