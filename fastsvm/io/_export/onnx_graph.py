"""Writes ONNX's operators as method calls, and runs some of them on a block of rows at a time."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from fastsvm._native.arrays import Array, Dtype

OPSETS = {"": 18, "ai.onnx.ml": 3}  # the second is only for the steps that skl2onnx converts
_FORMAT = 8  # the oldest that has those, so that older runtimes open the model


class Graph:
    """``graph.Add(x, 1.0)`` adds a node, and returns the name of its output.

    An input is such a name, or else a constant. Those that are floats are stored in `dtype`.
    """

    def __init__(self, dtype: Dtype) -> None:
        self.dtype = dtype
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._names = (f"svm{number}" for number in count())

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return partial(self._node, operator)

    def _node(self, operator: str, *inputs: Any, outputs: list[str] | None = None, **attributes: Any) -> Any:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        made = outputs or self.new_names(1)
        self.nodes.append(helper.make_node(operator, names, made, **attributes))
        return outputs or made[0]

    def new_names(self, number: int) -> list[str]:
        return [next(self._names) for _ in range(number)]

    def constant(self, values: Any, exactly: bool = False) -> str:
        values = np.asarray(values)
        if not exactly:
            values = values.astype(self.dtype if values.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(values, next(self._names)))
        return self.constants[-1].name

    def cast(self, values: str, dtype: Any = None) -> str:
        return self.Cast(values, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype)))

    def by_blocks(self, X: str, width: int, most_rows: int, body: Callable[[str], dict[str, str]]) -> dict[str, str]:
        """The matrices that `body` makes from the rows of X. It gets at most `most_rows`, which bounds its memory."""
        n_rows = self.Shape(X, end=1)
        n_blocks = self.Max(self._divided_up(n_rows, [most_rows]), [1])
        size = self.Max(self._divided_up(n_rows, n_blocks), [1])
        padding = self.Sub(self.Mul(n_blocks, size), n_rows)  # a scan's blocks must all have one size
        padded = self.Pad(X, self.Concat([0, 0], padding, [0], axis=0))
        blocks = self.Reshape(padded, self.Concat(n_blocks, size, [width], axis=0))

        outer, self.nodes = self.nodes, []
        (block,) = self.new_names(1)
        results = {key: self.Identity(name) for key, name in body(block).items()}  # so that no two are one
        given = helper.make_tensor_value_info(block, helper.np_dtype_to_tensor_dtype(self.dtype), [None, width])
        made = list(map(helper.make_empty_tensor_value_info, results.values()))
        inner, self.nodes = helper.make_graph(self.nodes, "block", [given], made), outer

        stacked = self.Scan(blocks, outputs=self.new_names(len(results)), body=inner, num_scan_inputs=1)
        joined = (self.Slice(self.Flatten(each, axis=2), [0], n_rows) for each in stacked)
        return dict(zip(results, joined, strict=True))

    def _divided_up(self, number: str, divisor: Any) -> str:
        return self.Div(self.Add(number, self.Sub(divisor, [1])), divisor)


def as_model(graph: onnx.GraphProto, opsets: dict[str, int], functions: Any = ()) -> onnx.ModelProto:
    imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
    return helper.make_model(
        graph, opset_imports=imports, functions=functions, ir_version=_FORMAT, producer_name="fastsvm"
    )


def run(model: onnx.ModelProto, inputs: list[Array]) -> list[Array]:
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        return session.run(None, {each.name: values for each, values in zip(model.graph.input, inputs, strict=True)})
    except Exception as error:  # its errors have no base class of their own
        raise RuntimeError(f"onnxruntime cannot run the result. {error}") from error
