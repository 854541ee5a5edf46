"""Assembles the ONNX model of an estimator, and checks it against the original."""

import copy
import warnings
from typing import Any

import numpy as np
import onnx
import onnxruntime
import scipy.sparse as sp
from onnx import helper

from fastsvm._backends.function_rows import take_rows
from fastsvm._native.arrays import FLOAT32, FLOAT64, Array, Dtype, chunk_rows, spaced, to_dense
from fastsvm.io._export import onnx_scores
from fastsvm.io._export.onnx_graph import OPSETS, Graph, as_model, run
from fastsvm.io._export.onnx_methods import methods
from fastsvm.io._export.onnx_steps import Steps
from fastsvm.io._export.sklearn_svm import PROBABILITY_ERROR, allowed_error, probes

_BLOCK_VALUES = 1 << 20  # in the largest temporary of a block of rows, unless one row needs more
_MOST_BYTES = 2e9  # Protocol Buffers, in which ONNX is written, hold under 2 GiB
_CHECKED_ROWS = 256
_ROUNDING_ROOM = 20  # times the error that the graph itself is allowed
_METHODS = "predict", "predict_proba", "decision_function"


def onnx_model(steps: list[Any], svm: Any, X: Any, dtype: Dtype) -> onnx.ModelProto:
    """See `to_onnx`."""
    _check_size(svm, FLOAT32)
    count = min(_CHECKED_ROWS, chunk_rows(svm.n_features_in_))
    rows = to_dense(probes(svm)[:count])
    if X is not None:
        X = take_rows(X.tocsr() if sp.issparse(X) else X, spaced(X.shape[0] if hasattr(X, "shape") else len(X), count))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the probes have no feature names
        front = Steps(steps, X, rows, dtype) if steps else None
        if X is not None:
            features = X if front is None else front.features
            svm.predict(features)  # for its errors
            rows = np.vstack([rows, to_dense(features)])
        model = _checked_svm(svm, rows.astype(np.float64), dtype)
    return model if front is None else front.before(model)


def _check_size(svm: Any, dtype: Dtype) -> None:
    if (size := onnx_scores.stored_values(svm) * dtype.itemsize) > _MOST_BYTES:
        raise ValueError(
            f"An ONNX model holds 2 GB, and this one, whose arrays must be dense, would take {size / 1e9:,.1f} GB. "
            "Use to_sklearn, which keeps sparse rows sparse, or a linear model."
        )


def _checked_svm(svm: Any, given: Array, outer_dtype: Dtype) -> onnx.ModelProto:
    """It computes in the type of its input and outputs, or in float64 if float32 proves too coarse."""
    exact = copy.copy(svm).set_params(precision="float64") if hasattr(svm, "precision") else svm
    rows = given.astype(outer_dtype)
    expected = {name: getattr(exact, name)(rows) for name in _METHODS if hasattr(exact, name)}
    scores = exact._map_scores(rows, np.asarray)
    allowed = allowed_error(svm, scores)
    if (error := np.abs(exact._map_scores(given, np.asarray) - scores).max()) > _ROUNDING_ROOM * allowed:
        raise ValueError(
            f'Rounding the rows to float32 moves this model\'s scores by {error:.3g}. Pass dtype="float64".'
        )
    for dtype in dict.fromkeys([rows.dtype, FLOAT64]):
        _check_size(svm, dtype)
        model = _svm_model(svm, rows, dtype, expected | {"scores": scores})
        *found, found_scores = run(model, [rows])
        # The probes are only a sample, so float32 must have room to spare.
        if (error := np.abs(found_scores - scores).max()) <= allowed / (4 if dtype == FLOAT32 else 1):
            break
    else:
        raise RuntimeError(
            f"ONNX does not reproduce this model: the scores differ by {error:.3g}. If the features are far from "
            "zero, centre them."
        )
    for (name, ours), theirs in zip(expected.items(), found, strict=True):
        if ours.dtype.kind == "f":
            agrees = np.abs(ours - theirs) <= (PROBABILITY_ERROR if name == "predict_proba" else 0.001 + 10 * allowed)
        else:
            agrees = ours.astype(str) == theirs.astype(str)
        is_close_call = np.abs(scores).min(axis=1) <= allowed  # a vote may then turn on rounding
        if (agrees.reshape(len(rows), -1).all(axis=1) | is_close_call).mean() < 0.9:
            raise RuntimeError(f"onnxruntime {onnxruntime.__version__} does not reproduce this model's {name}.")
    model.graph.output.pop()
    return model


def _svm_model(svm: Any, rows: Array, dtype: Dtype, expected: dict[str, Array]) -> onnx.ModelProto:
    """Its input is like `rows`, and its outputs are like those that are `expected`."""
    g = Graph(dtype)

    def body(block: str) -> dict[str, str]:
        scores = onnx_scores.scores(g, svm, block)
        return methods(g, svm, scores) | {"scores": scores}

    most_rows = chunk_rows(onnx_scores.values_for_each_row(svm), _BLOCK_VALUES)
    found = g.by_blocks(g.cast("X"), rows.shape[1], most_rows, body)
    outputs = []
    for name, like in expected.items():
        values = g.Squeeze(found[name], [1]) if like.ndim == 1 else found[name]
        if name == "predict" and hasattr(svm, "classes_") and like.ndim == 1:
            like = _labels(svm.classes_)
            values = g.Gather(g.constant(like, exactly=True), values)
        else:
            like = like.astype(rows.dtype if like.dtype.kind == "f" else np.int64)
            values = g.cast(values, like.dtype)
        g.Identity(values, outputs=[name])
        outputs.append(_described(name, like))
    graph = helper.make_graph(g.nodes, type(svm).__name__, [_described("X", rows)], outputs, g.constants)
    return as_model(graph, {"": OPSETS[""]})


def _labels(classes: Array) -> Array:
    labels = np.array(classes.tolist())
    if classes.dtype.kind in "mM" or labels.dtype.kind not in "biufU":
        raise ValueError(f"ONNX's labels are numbers or text, but one of these is {classes[0]!r}. Fit on y as text.")
    return labels.astype(object) if labels.dtype.kind == "U" else labels


def _described(name: str, like: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(like.dtype), [None, *like.shape[1:]])
