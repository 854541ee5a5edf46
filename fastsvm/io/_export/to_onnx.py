"""The public function for ONNX, which can be imported without it."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from fastsvm._native.arrays import FLOAT32, FLOAT64
from fastsvm.io._assembly import class_name, unwrapped


def to_onnx(model: Any, X: Any = None, *, dtype: Any = "float32") -> Any:
    """A fitted model in ONNX's plain operators, to be served with no Python. It needs the extra `onnx`.

    The result is run and compared with the model before it is returned.

    Parameters
    ----------
    model : fitted estimator, or a pipeline or a search around one
        skl2onnx converts the earlier steps of a pipeline.
    X : array or DataFrame, default=None
        Some rows as the model takes them, on which the result is checked too. A pipeline needs them if it takes
        anything but a matrix of numbers. Each column of a DataFrame then becomes an input of its own.
    dtype : "float32" or "float64", default="float32"
        That of the numbers that go in and come out. Many of skl2onnx's steps have only float32.

    Returns
    -------
    onnx.ModelProto
        Its outputs are named after the model's methods: `predict`, and then `predict_proba` and `decision_function`
        if it has them.
    """
    if (dtype := np.dtype(dtype)) not in (FLOAT32, FLOAT64):
        raise ValueError(f'dtype must be "float32" or "float64"; got {dtype}.')
    steps, svm = unwrapped(model)
    class_name(svm)  # which refuses a local model
    if svm._model.function.takes_any_rows:
        raise ValueError('ONNX cannot call a kernel function. Use a built-in kernel, or kernel="precomputed".')
    if not len(svm.intercept_):
        raise ValueError("This model has only one label, so it has no scores to export.")
    if not all(map(find_spec, ["onnx", "onnxruntime"] + ["skl2onnx"] * bool(steps))):
        raise ImportError('to_onnx needs the extra onnx. In a clone of fastsvm, run: pip install ".[onnx]"')
    from fastsvm.io._export.onnx_model import onnx_model

    return onnx_model(steps, svm, X, dtype)
