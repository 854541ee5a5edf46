"""Warnings about files that can be read, but that would give a poor model or meaningless predictions."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.utils.sparsefuncs import mean_variance_axis

_WIDEST_SPREAD, _MOST_UNEVEN = 5, 100  # in standard deviations, which are 1 or less once features are scaled
_MOST_BEYOND = 0.05  # of a file's values may be in features that the model lacks, as words that are new to it are


def suggest_scaling(X: Any, path: str, gamma_is_for_scaled_data: bool) -> None:
    """The spread of a feature that is mostly zero says little, so only the others are compared."""
    columns, counts = np.unique(X.indices, return_counts=True)
    used = sp.csr_array((X.data, np.searchsorted(columns, X.indices), X.indptr), (X.shape[0], len(columns) + 1))
    with np.errstate(all="ignore"):
        spreads = np.sqrt(mean_variance_axis(used, axis=0)[1][:-1])
    common = spreads[(2 * counts > X.shape[0]) & (spreads > 1e-12)]
    is_uneven = common.max(initial=0) > _MOST_UNEVEN * common.min(initial=np.inf)
    if is_uneven or (gamma_is_for_scaled_data and spreads.max(initial=0) > _WIDEST_SPREAD):
        warnings.warn(
            f"The features of {path} seem not to be scaled: their standard deviations reach {spreads.max():.3g}. "
            "The model is likely to be much better, and quicker to fit, with --scale.",
            stacklevel=1,
        )


def compare_with_model(model: Any, X: Any, y: Any, path: str) -> None:
    """A file may lack some of a model's features and labels, or have others, so only a gross mismatch is named."""
    width = 0 if model._is_precomputed() else getattr(model, "n_features_in_", 0)
    is_wider = width and np.count_nonzero(X.indices >= width) > _MOST_BEYOND * X.nnz
    is_full = X.shape[0] >= 10 and X.nnz > 0.9 * X.shape[0] * X.shape[1]  # so it would show any further column
    if is_wider or (is_full and X.shape[1] < width):
        warnings.warn(
            f"{path} has {X.shape[1]:,} features, but the model has {width:,}. Is it the right file for this model?",
            stacklevel=1,
        )
    if not (isinstance(y, np.ndarray) and y.ndim == 1 and is_classifier(model) and model.classes_.dtype.kind in "fiub"):
        return
    is_unknown = ~np.isin(y, model.classes_)
    shares_none = len(np.setdiff1d(model.classes_, y)) > 0 and is_unknown.any()
    if not model._fitted().has_many_outputs and (shares_none or is_unknown.mean() > 0.5):
        theirs, ours = (
            ", ".join(f"{label:g}" for label in np.unique(each)[:5]) for each in (y[is_unknown], model.classes_)
        )
        warnings.warn(
            f"{is_unknown.sum():,} of the {len(y):,} rows of {path} have labels that the model cannot predict, such as "
            f"{theirs}, so they count as wrong. The model has labels such as {ours}.",
            stacklevel=1,
        )
