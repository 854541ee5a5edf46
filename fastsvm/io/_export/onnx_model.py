"""Assembles the ONNX model of an estimator and the steps before it, and checks it against the original."""

import copy
import warnings
from functools import reduce
from typing import Any

import numpy as np
import onnx
import onnxruntime
import scipy.sparse as sp
from onnx import helper
from sklearn.pipeline import make_pipeline

from fastsvm._backends.function_rows import take_rows
from fastsvm._native.arrays import FLOAT32, FLOAT64, Array, Dtype, chunk_rows, count_rows, spaced, to_dense
from fastsvm.io._export.onnx_graph import Graph, check_size, methods, problem_scores, values_for_each_row
from fastsvm.io._export.sklearn_svm import PROBABILITY_ERROR, allowed_error, probes
from fastsvm.io._export.to_sklearn import without_fastsvm

_OPSETS = {"": 18, "ai.onnx.ml": 3}  # the second is only for the steps that skl2onnx converts
_FORMAT = 8  # the oldest that has those, so that older runtimes open the model
_BLOCK_VALUES = 1 << 20  # in the largest temporary of a block of rows, unless one row needs more
_CHECKED_ROWS = 256
_ROUNDING_ROOM = 20  # times the error that the graph itself is allowed
_METHODS = "predict", "predict_proba", "decision_function"
_FEATURE_ERROR = 1e-3  # relative to the greatest feature


def onnx_model(steps: list[Any], svm: Any, X: Any, dtype: Dtype) -> onnx.ModelProto:
    """See `to_onnx`."""
    check_size(svm, FLOAT32)
    count = min(_CHECKED_ROWS, chunk_rows(svm.n_features_in_))
    rows = to_dense(probes(svm)[:count])
    if X is not None:
        X = take_rows(X.tocsr() if sp.issparse(X) else X, spaced(count_rows(X), count))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the probes have no feature names
        front = _Steps(steps, X, rows, dtype) if steps else None
        if X is not None:
            features = X if front is None else front.features
            svm.predict(features)  # for its errors
            rows = np.vstack([rows, to_dense(features)])
        model = _checked_svm(svm, rows.astype(np.float64), dtype)
    return model if front is None else front.before(model)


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
        check_size(svm, dtype)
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
        scores = problem_scores(g, svm, block)
        return methods(g, svm, scores) | {"scores": scores}

    most_rows = chunk_rows(values_for_each_row(svm), _BLOCK_VALUES)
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
    return _as_model(graph, {"": _OPSETS[""]})


def _labels(classes: Array) -> Array:
    labels = np.array(classes.tolist())
    if classes.dtype.kind in "mM" or labels.dtype.kind not in "biufU":
        raise ValueError(f"ONNX's labels are numbers or text, but one of these is {classes[0]!r}. Fit on y as text.")
    return labels.astype(object) if labels.dtype.kind == "U" else labels


def _described(name: str, like: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(like.dtype), [None, *like.shape[1:]])


def _as_model(graph: onnx.GraphProto, opsets: dict[str, int], functions: Any = ()) -> onnx.ModelProto:
    imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
    return helper.make_model(
        graph, opset_imports=imports, functions=functions, ir_version=_FORMAT, producer_name="fastsvm"
    )


def _run(model: onnx.ModelProto, inputs: list[Array]) -> list[Array]:
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        return session.run(None, {each.name: values for each, values in zip(model.graph.input, inputs, strict=True)})
    except Exception as error:  # its errors have no base class of their own
        raise RuntimeError(f"onnxruntime cannot run the result. {error}") from error


class _Steps:
    """The steps before the SVM in a pipeline, as skl2onnx converts them. It errs on some, so they are checked.

    `features` are what the steps make of X or, if that is None, of rows from which they might have made `probes`.
    """

    def __init__(self, steps: list[Any], X: Any, probes: Array, dtype: Dtype) -> None:
        from skl2onnx import to_onnx

        pipeline = make_pipeline(*without_fastsvm(steps))
        subject = f"The steps before the SVM ({', '.join(type(step).__name__ for step in steps)})"
        hint = " If they take anything but a matrix of numbers, give to_onnx some rows as X." * (X is None)
        try:
            X = reduce(_rows_before, steps[::-1], probes) if X is None else X
            self.features = reduce(lambda rows, step: step.transform(rows), steps, X)
            rounded, self._inputs = _as_inputs(X, dtype)
            self._model = to_onnx(pipeline, rounded[:1], target_opset=_OPSETS)
            found = _run(self._model, self._inputs)[0]
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"{subject} cannot be converted in {dtype}.{hint} {error}") from error
        expected = np.asarray(to_dense(self.features), np.float64)
        allowed = _FEATURE_ERROR * np.abs(expected).max()
        if not (found.shape == expected.shape and np.abs(found - expected).max() <= allowed):
            remedy = ' If float32 is too coarse for the rows, pass dtype="float64".' * (dtype == FLOAT32)
            raise RuntimeError(f"{subject} give other features than skl2onnx's model of them does.{remedy}")

    def before(self, svm: onnx.ModelProto) -> onnx.ModelProto:
        """`onnx.compose` would insist on equal versions, where skl2onnx names the oldest that has its operators."""
        graph, rest = self._model.graph, svm.graph
        if clashes := {each.name for each in graph.input} & {each.name for each in rest.output}:
            raise ValueError(f"The column {clashes.pop()!r} has the name of an output. Rename it, and fit again.")
        rest.node[0].input[0] = graph.output[0].name  # that node casts the features
        del graph.output[:]
        graph.MergeFrom(
            onnx.GraphProto(name=rest.name, node=rest.node, initializer=rest.initializer, output=rest.output)
        )
        opsets = {opset.domain: opset.version for opset in self._model.opset_import} | _OPSETS
        _run(joined := _as_model(graph, opsets, self._model.functions), self._inputs)
        return joined


def _rows_before(rows: Any, step: Any) -> Any:
    try:
        return step.inverse_transform(rows)
    except (AttributeError, ValueError):  # it has no inverse
        return np.random.default_rng(0).standard_normal((rows.shape[0], step.n_features_in_))


def _as_inputs(X: Any, dtype: Dtype) -> tuple[Any, list[Array]]:
    """X with its numbers in `dtype`, and the same as one input or, for a table with names, as one for each column."""
    if hasattr(X, "iloc") and X.ndim == 2 and isinstance(X.columns[0], str):
        table = X.astype(dict.fromkeys(X.select_dtypes(["number", "bool"]), dtype))
        table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), object))
        return table, [column.to_numpy()[:, None] for _, column in table.items()]
    rows = np.asarray(to_dense(X))
    rows = rows.astype(dtype if rows.dtype.kind in "biuf" else object)
    return rows, [rows]
