"""Finds the support vectors of an earlier model among the rows of a new fit, wherever they have moved."""

from itertools import pairwise

import numpy as np

from fastsvm._backends.cpu.dataset import HostDataset
from fastsvm._model.classes import Classes
from fastsvm._model.expansion import KernelExpansion
from fastsvm._model.model import Model
from fastsvm._native.arrays import Array, Index, arange
from fastsvm._solver.qp.problem import Status
from fastsvm._tiles.duplicates import row_keys
from fastsvm._tiles.kernel_spec import KernelSpec
from fastsvm._training.fit import Fit, Start


def starts_from(model: Model[KernelExpansion] | None, fit: Fit) -> list[Start] | None:
    """The starts for `warm_start`, if the earlier model has problems like these and is worth starting from."""
    reduction = fit.reduction
    if model is None or model.report.status >= Status.UNBOUNDED or len(model.intercepts) != len(reduction.problems):
        return None
    if _kind(model.classes) != _kind(reduction.classes):  # three classes, their pairs and three labels are all three
        return None
    coef = model.function.coefficients()
    rows = _new_places(model.function, fit)[coef.indices]
    exists = rows >= 0
    return [Start(rows[a:b][exists[a:b]], coef.data[a:b][exists[a:b]]) for a, b in pairwise(coef.indptr)]


def _kind(classes: Classes | None) -> tuple[type, bool] | None:
    return None if classes is None else (type(classes), classes.pairwise)


def _new_places(function: KernelExpansion, fit: Fit) -> Index:
    """The row that each support vector now is, or -1. If the features have changed, the rows keep their places."""
    reduction = fit.reduction
    count = len(reduction.weights)
    stayed = np.where(function.support < count, function.support, -1).astype(np.int64)
    if not (len(stayed) and isinstance(function.kernel, KernelSpec) and isinstance(fit.settings.kernel, KernelSpec)):
        return stayed
    old, new = HostDataset(function.vectors).row_keys(arange(len(stayed))), fit.dataset.row_keys(arange(count))
    if len(function.n_support) > 1:  # the same features may occur in several classes
        old += row_keys(arange(len(function.n_support)).repeat(function.n_support)[:, None]) * np.uint64(3)
        new += row_keys(reduction.class_positions(reduction.labels)[:, None]) * np.uint64(3)
    places = np.where((stayed >= 0) & (new[stayed] == old), stayed, -1)
    lost, untaken = np.flatnonzero(places < 0), np.setdiff1d(np.flatnonzero(reduction.weights), places)
    _, ours, theirs = np.intersect1d(_numbered(old[lost]), _numbered(new[untaken]), return_indices=True)
    places[lost[ours]] = untaken[theirs]
    return places if 10 * np.count_nonzero(places >= 0) > len(places) else stayed


def _numbered(keys: Array) -> Array:
    """Distinct keys, so that the second copy of a row matches its second copy elsewhere."""
    order = np.argsort(keys, kind="stable")
    numbered = keys.copy()
    numbered[order] += (arange(len(keys)) - np.searchsorted(keys[order], keys[order])).astype(np.uint64)
    return numbered
