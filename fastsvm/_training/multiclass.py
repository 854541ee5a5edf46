"""What `multiclass` means for one fit. "auto" is pairs, except on text and with too many classes."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from fastsvm._backends.dataset import Dataset
from fastsvm._native.arrays import Index, chunks, mean_width, spaced
from fastsvm._training.fit import Fit
from fastsvm._training.held_out import N_FOLDS
from fastsvm._training.mixing import kernel_span

# docs/reference.md states each of these.
_MOST_PAIRED = 1000  # classes
_MOST_PAIRED_IN_CELLS = 64  # each of which holds the scores of every pair
_LEAST_TEXT_COLUMNS = 1000
_MOST_TEXT_DENSITY = 0.05
_COUNTED_ROWS = 1000
_PIECE_VALUES = 1 << 16  # so that dense rows show what they are before many have been copied


def choose_multiclass(fit: Fit, has_cells: bool = False) -> Fit:
    """The fit by pairs, or with a mix of its class scores, or as it is."""
    way = multiclass_way(fit, has_cells)
    if way == "ovo":
        pairs = fit.reduction.in_pairs()
        fit.progress.restart(len(pairs.problems) * (1 + N_FOLDS * (fit.random is not None)), "problem")
        return replace(fit, reduction=pairs)
    return replace(fit, span=kernel_span(fit)) if way == "mixed" else fit


def multiclass_way(fit: Fit, has_cells: bool = False) -> str | None:
    """What is to become of one-vs-rest problems that are `pending`."""
    if fit.reduction.pending != "auto":
        return fit.reduction.pending
    if fit.settings.kernel.name in ("linear", "precomputed"):  # so that the rows of `coef_` always mean the same
        return "ovo"
    if len(fit.reduction.problems) > (_MOST_PAIRED_IN_CELLS if has_cells else _MOST_PAIRED):
        return "ovr"
    return "mixed" if is_text(fit.dataset, np.flatnonzero(fit.reduction.weights)) else "ovo"


def is_text(dataset: Dataset, rows: Index) -> bool:
    """Whether these rows are wide and nearly all zeros, however they are stored.

    A table of numbers beside one wide one-hot code is too, so most of the nonzeros must lie in mostly empty columns.
    """
    if len(dataset.shape) != 2 or dataset.shape[1] < _LEAST_TEXT_COLUMNS:
        return False
    rows = rows[spaced(len(rows), _COUNTED_ROWS)]
    room = _MOST_TEXT_DENSITY * len(rows) * dataset.shape[1]
    columns = []
    width = mean_width(dataset.X) if sp.issparse(dataset.X) else dataset.shape[1]
    for some in chunks(len(rows), width, _PIECE_VALUES):
        taken = dataset.take(rows[some])
        columns.append((taken if sp.issparse(taken) else np.asarray(taken)).nonzero()[1])
        if (room := room - len(columns[-1])) < 0:
            return False
    counts = np.unique(np.concatenate(columns), return_counts=True)[1]
    return bool(counts[2 * counts <= len(rows)].sum() > counts.sum() / 2)
