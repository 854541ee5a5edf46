"""Assembles the ONNX model of an estimator and of the steps before it, and checks each against the original."""

import copy
import warnings
from functools import reduce
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from sklearn.pipeline import make_pipeline

from fastsvm._native.arrays import FLOAT32, FLOAT64, Array, Dtype, chunk_rows, to_dense
from fastsvm.io._export import onnx_scores
from fastsvm.io._export.onnx_graph import OPSETS, Graph
from fastsvm.io._export.onnx_methods import methods
from fastsvm.io._export.sklearn_svm import PROBABILITY_ERROR, allowed_error, probes
from fastsvm.io._export.to_sklearn import without_fastsvm

_BLOCK_VALUES = 1 << 20  # in the largest temporary of a block of rows, unless one row needs more
_MOST_BYTES = 2e9  # Protocol Buffers, in which ONNX is written, hold under 2 GiB
_CHECKED_ROWS = 256
_STEP_ERROR = 1e-3  # relative to the greatest feature
_METHODS = "predict", "predict_proba", "decision_function"


def onnx_model(steps: list[Any], svm: Any, X: Any) -> onnx.ModelProto:
    """See `to_onnx`."""
    _check_size(svm, FLOAT32)
    count = min(_CHECKED_ROWS, chunk_rows(svm.n_features_in_))
    if X is not None:
        X = X.iloc[:count] if hasattr(X, "iloc") else np.asarray(to_dense(X[:count]))
    dtype = FLOAT64 if X is not None and np.asarray(X).dtype == np.float64 else FLOAT32
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the probes have no feature names
        front, inputs, features = _checked_steps(steps, X) if steps else (None, [], X)
        rows = to_dense(probes(svm)[:count])
        if X is not None:
            svm.predict(features)  # for its errors
            rows = np.vstack([rows, to_dense(features)])
        model = _checked_svm(svm, rows.astype(dtype))
    if front is not None:
        _run(model := _joined(front, model), inputs)
    return model


def _check_size(svm: Any, dtype: Dtype) -> None:
    if (size := onnx_scores.stored_values(svm) * dtype.itemsize) > _MOST_BYTES:
        raise ValueError(
            f"An ONNX model holds 2 GB, and this one, whose arrays must be dense, would take {size / 1e9:,.1f} GB. "
            "Use to_sklearn, which keeps sparse rows sparse, or a linear model."
        )


def _checked_svm(svm: Any, rows: Array) -> onnx.ModelProto:
    """It computes in the type of `rows`, or in float64 if float32 proves too coarse."""
    exact = copy.copy(svm).set_params(precision="float64") if hasattr(svm, "precision") else svm
    expected = {name: getattr(exact, name)(rows) for name in _METHODS if hasattr(exact, name)}
    scores = exact._map_scores(rows, np.asarray)
    allowed = allowed_error(svm, scores)
    for dtype in dict.fromkeys([rows.dtype, FLOAT64]):
        _check_size(svm, dtype)
        model = _svm_model(svm, rows, dtype, expected | {"scores": scores})
        *found, found_scores = _run(model, [rows])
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
    return _as_model(graph, {"": OPSETS[""]})


def _labels(classes: Array) -> Array:
    labels = np.array(classes.tolist())
    if classes.dtype.kind in "mM" or labels.dtype.kind not in "biufU":
        raise ValueError(f"ONNX's labels are numbers or text, but one of these is {classes[0]!r}. Fit on y as text.")
    return labels.astype(object) if labels.dtype.kind == "U" else labels


def _described(name: str, like: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(like.dtype), [None, *like.shape[1:]])


def _as_model(graph: onnx.GraphProto, opsets: dict[str, int]) -> onnx.ModelProto:
    """It asks for the oldest format that has these operators, so that older runtimes open it."""
    imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
    return helper.make_model_gen_version(graph, opset_imports=imports, producer_name="fastsvm")


def _checked_steps(steps: list[Any], X: Any) -> tuple[onnx.ModelProto, list[Array], Any]:
    """skl2onnx's model of the steps, X as the inputs of that, and the features that the steps make of X."""
    from skl2onnx import to_onnx

    pipeline = make_pipeline(*without_fastsvm(steps))
    names = ", ".join(type(step).__name__ for step in steps)
    hint = " If they take anything but a matrix of floats, give to_onnx some rows as X." * (X is None)
    try:
        if X is None:
            X = np.random.default_rng(0).random((_CHECKED_ROWS, steps[0].n_features_in_), np.float32)
        features = reduce(lambda rows, step: step.transform(rows), steps, X)
        model = to_onnx(pipeline, X[:1], target_opset=OPSETS)
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"The steps before the SVM ({names}) cannot be converted.{hint} {error}") from error
    inputs = [column.to_numpy()[:, None] for _, column in X.items()] if hasattr(X, "iloc") else [X]
    expected, found = np.asarray(to_dense(features), np.float64), _run(model, inputs)[0]
    if not (found.shape == expected.shape and np.abs(found - expected).max() <= _STEP_ERROR * np.abs(expected).max()):
        raise RuntimeError(f"skl2onnx's model of the steps before the SVM ({names}) gives other features than they do.")
    return model, inputs, features


def _joined(front: onnx.ModelProto, back: onnx.ModelProto) -> onnx.ModelProto:
    """`onnx.compose` would insist on equal versions, where skl2onnx names the oldest that has its operators."""
    graph = front.graph
    back.graph.node[0].input[0] = graph.output[0].name  # which casts them
    del graph.output[:]
    graph.MergeFrom(onnx.GraphProto(node=back.graph.node, initializer=back.graph.initializer, output=back.graph.output))
    graph.name = back.graph.name
    return _as_model(graph, {opset.domain: opset.version for opset in front.opset_import} | OPSETS)


def _run(model: onnx.ModelProto, inputs: list[Array]) -> list[Array]:
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {each.name: values for each, values in zip(model.graph.input, inputs, strict=True)})
