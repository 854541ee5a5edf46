"""A command's files: reading them, lining a test file up with its model, and guarding what is overwritten.

A file that can be read, but that would give a poor model or meaningless predictions, gets a warning.
"""

import copy
import os
import re
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier
from sklearn.utils.sparsefuncs import mean_variance_axis

from fastsvm._native.arrays import Array, take_columns
from fastsvm._native.caller import warn
from fastsvm.io._assembly import plain_estimator
from fastsvm.io._container import MAGIC
from fastsvm.io._data import matrices, read_table, targets
from fastsvm.io._libsvm_model import load_libsvm_model
from fastsvm.io._model_file import load
from fastsvm.io._scaling import RangeScaler, split_scaler

_MODEL_STARTS = (MAGIC, b"svm_type")
_NUMBER = r"[+-]?\d+(?:\.\d+)?(?:e[+-]?\d+)?"
_LONGEST_PREDICTION = 1 << 24
_ORDER = "The order is 'fastsvm predict DATA MODEL', and 'fastsvm train DATA MODEL'."
_WIDEST_SPREAD, _MOST_UNEVEN = 5, 100  # in standard deviations, which are 1 or less once features are scaled
_MOST_BEYOND = 0.05  # of a file's values may be in features that the model lacks, as words that are new to it are


def _first_bytes(path: str) -> bytes:
    if not os.path.isfile(path):  # a pipe cannot be read twice
        return b""
    with open(path, "rb") as file:
        return file.read(1024)


def read_model(path: str, zero_based: bool | None) -> tuple[RangeScaler | None, Any, bool | None]:
    """The scaling, the plain estimator, and whether its training file's indices started at 0, if that is known."""
    start = _first_bytes(path)
    if re.match(rb"(\xef\xbb\xbf)?([-+.\deE]+[ \t]+)?\d+:", start):
        raise ValueError(f"{path} seems to be data, and not a model. {_ORDER}")
    is_libsvms = start and not start.startswith(MAGIC[:4])
    scaler, model = split_scaler(load_libsvm_model(path, zero_based=zero_based or "auto") if is_libsvms else load(path))
    vars(plain_estimator(model)).pop("feature_names_in_", None)  # a data file has no column names to compare
    return scaler, plain_estimator(model), getattr(model, "_zero_based_", None)


def read_rows(
    path: str,
    zero_based: bool | None,
    precomputed: bool,
    needs_labels: bool = True,
    width: int = 0,
    multilabel: bool = False,
) -> tuple[Any, Any, bool]:
    """X, y or None, and whether the indices start at 0. If that is not given, a model's `width` must settle it."""
    if _first_bytes(path).startswith(_MODEL_STARTS):
        raise ValueError(f"{path} seems to be a model, and not data. {_ORDER}")
    table = read_table(path, needs_labels, multilabel)
    zero_at = table.place_of(0)
    if zero_at and zero_based is False and not precomputed:
        raise ValueError(
            f"{zero_at}: index 0 appears, but indices are expected to start at 1. If those of the training file "
            "also start at 0, give --zero-based when training, or when predicting with a LIBSVM model."
        )
    if zero_based is None and not (zero_at or precomputed) and 0 < np.max(table.indices, initial=0) < width:
        raise ValueError(
            f"{path} has neither index 0 nor index {width}, and a model saved from Python does not say where indices "
            "start. Give --zero-based (as scikit-learn writes files) or --one-based (as LIBSVM does)."
        )
    [X], [y] = matrices([table], None, bool(precomputed or zero_based or zero_at)), targets([table])
    return X, y if needs_labels or (y.nnz if multilabel else table.has_labels) else None, table.zero_based


def square_kernel(X: Any, path: str) -> tuple[Any, Any]:
    """From rows of `0:serial 1:K(x, x1) 2:K(x, x2) ...`, the kernel between them, and the column of each."""
    serials = X[:, :1].toarray().ravel()
    if ((serials != np.rint(serials)) | (serials < 1) | (serials >= X.shape[1])).any():
        raise ValueError(f"{path}: with a precomputed kernel, each row starts with 0:n, where n is its own column.")
    return take_columns(X, serials.astype(np.int64)), serials.astype(np.int32) - 1


def lined_up(scaler: RangeScaler | None, model: Any, X: Any, path: str) -> tuple[Any, Any]:
    """The model and X at one width. As in LIBSVM, a feature that either of them lacks is zero there."""
    if not hasattr(model, "n_features_in_"):  # it has one label, and takes any width
        return model, X
    width = model.n_features_in_
    if model._is_precomputed():
        if X.shape[1] - 1 < (needed := model.support_.max(initial=0) + 1):
            raise ValueError(f"{path} has kernel values for {X.shape[1] - 1} training rows; the model needs {needed}.")
        return model, with_width(X[:, 1:], width)
    if scaler is not None:  # as in svm-scale, a feature that was constant in training is dropped
        return model, scaler.transform(with_width(X, width))
    if X.shape[1] > width and hasattr(model, "support_vectors_"):
        model = copy.copy(model)
        model.support_vectors_ = with_width(sp.csr_matrix(model.support_vectors_), X.shape[1])
        model.n_features_in_ = X.shape[1]
    return model, with_width(X, model.n_features_in_)


def with_width(X: Any, width: int) -> Any:
    return X[:, :width] if X.shape[1] > width else sp.csr_matrix((X.data, X.indices, X.indptr), (X.shape[0], width))


def check_output(path: str, *inputs: str | None, predictor: Any = None) -> None:
    """Fail before the work and not after it. A model replaces only a model, and predictions only predictions."""
    if os.path.isdir(path) or not os.path.isdir(os.path.dirname(path) or "."):
        raise ValueError(f"Cannot write {path}: {'it is a folder' if os.path.isdir(path) else 'no such folder'}.")
    if not os.path.isfile(path):
        return
    if any(other and os.path.samefile(path, other) for other in inputs):
        raise ValueError(f"{path} is an input, and would be overwritten. Name another file to write.")
    if predictor is not None and not _holds_predictions(path, predictor):
        raise ValueError(f"{path} exists and is not a file of predictions, so it is left alone. Name another file.")
    if predictor is None and (start := _first_bytes(path)) and not start.startswith(_MODEL_STARTS):
        raise ValueError(f"{path} exists and is not a model, so it is left alone. To score a test file, use --test.")


def _holds_predictions(path: str, model: Any) -> bool:
    """Whether every line is one that this model, or any model with one numeric output, could have written."""
    labels = words(getattr(model, "classes_", np.empty(0)))
    names = [re.escape(name) for name in labels if not re.fullmatch(_NUMBER, name)]
    label = f"(?:{'|'.join([_NUMBER, *names])})"
    more = len(model.intercept_) - 1 if model._fitted().has_many_outputs else 0
    with open(path, encoding="utf-8", errors="replace") as file:
        lines = iter(partial(file.readline, _LONGEST_PREDICTION), "")
        if re.fullmatch(f"labels(?: {label})+\n", first := next(lines, "")):
            return all(map(re.compile(f"{label}(?: {_NUMBER})+\n").fullmatch, lines))
        label_set = r"|(?:\d+(?:,\d+)*)?" * bool(more)
        row = re.compile(f"(?:{label}(?:(?: {_NUMBER}){{{more}}})?{label_set})\n")
        return not first or all(map(row.fullmatch, chain([first], lines)))


def words(values: Array) -> list[str]:
    """Whole numbers lose their point, as in LIBSVM, and text stays as it is."""
    if values.dtype.kind == "f":
        return [repr(value).removesuffix(".0") for value in values.tolist()]
    return values.astype(str).tolist()


def suggest_scaling(X: Any, path: str, gamma_is_for_scaled_data: bool, remedy: str) -> None:
    """The spread of a feature that is mostly zero says little, so only the others are compared."""
    columns, counts = np.unique(X.indices, return_counts=True)
    used = sp.csr_array((X.data, np.searchsorted(columns, X.indices), X.indptr), (X.shape[0], len(columns) + 1))
    with np.errstate(all="ignore"):
        spreads = np.sqrt(mean_variance_axis(used, axis=0)[1][:-1])
    common = spreads[(2 * counts > X.shape[0]) & (spreads > 1e-12)]
    is_uneven = common.max(initial=0) > _MOST_UNEVEN * common.min(initial=np.inf)
    if is_uneven or (gamma_is_for_scaled_data and spreads.max(initial=0) > _WIDEST_SPREAD):
        warn(
            f"The features of {path} seem not to be scaled: their standard deviations reach {spreads.max():.3g}. "
            f"The model is likely to be much better, and quicker to fit, {remedy}."
        )


def compare_with_model(model: Any, X: Any, y: Any, path: str) -> None:
    """A file may lack some of a model's features and labels, or have others, so only a gross mismatch is named."""
    width = 0 if model._is_precomputed() else getattr(model, "n_features_in_", 0)
    is_wider = width and np.count_nonzero(X.indices >= width) > _MOST_BEYOND * X.nnz
    is_full = X.shape[0] >= 10 and X.nnz > 0.9 * X.shape[0] * X.shape[1]  # so it would show any further column
    if is_wider or (is_full and X.shape[1] < width):
        warn(f"{path} has {X.shape[1]:,} features, but the model has {width:,}. Is it the right file for this model?")
    if not (isinstance(y, np.ndarray) and y.ndim == 1 and is_classifier(model) and model.classes_.dtype.kind in "fiub"):
        return
    is_unknown = ~np.isin(y, model.classes_)
    shares_none = len(np.setdiff1d(model.classes_, y)) > 0 and is_unknown.any()
    if not model._fitted().has_many_outputs and (shares_none or is_unknown.mean() > 0.5):
        theirs, ours = (
            ", ".join(f"{label:g}" for label in np.unique(each)[:5]) for each in (y[is_unknown], model.classes_)
        )
        warn(
            f"{is_unknown.sum():,} of the {len(y):,} rows of {path} have labels that the model cannot predict, such as "
            f"{theirs}, so they count as wrong. The model has labels such as {ours}."
        )
