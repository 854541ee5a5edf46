"""The steps before the SVM in a pipeline, as skl2onnx converts them. It errs on some, so they are checked."""

from functools import reduce
from typing import Any

import numpy as np
import onnx
from sklearn.pipeline import make_pipeline

from fastsvm._native.arrays import FLOAT32, Array, Dtype, to_dense
from fastsvm.io._export.onnx_graph import OPSETS, as_model, run
from fastsvm.io._export.to_sklearn import without_fastsvm

_ERROR = 1e-3  # relative to the greatest feature


class Steps:
    """`features` are what the steps make of X or, if that is None, of rows from which they might have made `probes`."""

    def __init__(self, steps: list[Any], X: Any, probes: Array, dtype: Dtype) -> None:
        from skl2onnx import to_onnx

        pipeline = make_pipeline(*without_fastsvm(steps))
        subject = f"The steps before the SVM ({', '.join(type(step).__name__ for step in steps)})"
        hint = " If they take anything but a matrix of numbers, give to_onnx some rows as X." * (X is None)
        try:
            X = reduce(_rows_before, steps[::-1], probes) if X is None else X
            self.features = reduce(lambda rows, step: step.transform(rows), steps, X)
            rounded, self._inputs = _as_inputs(X, dtype)
            self._model = to_onnx(pipeline, rounded[:1], target_opset=OPSETS)
            found = run(self._model, self._inputs)[0]
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"{subject} cannot be converted in {dtype}.{hint} {error}") from error
        expected = np.asarray(to_dense(self.features), np.float64)
        if not (found.shape == expected.shape and np.abs(found - expected).max() <= _ERROR * np.abs(expected).max()):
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
        opsets = {opset.domain: opset.version for opset in self._model.opset_import} | OPSETS
        run(joined := as_model(graph, opsets, self._model.functions), self._inputs)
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
