"""Reading and writing data and models. The functions for fastsvm's own format are `fastsvm.save` and `load`."""

from fastsvm.io._data import load_libsvm_data, save_libsvm_data
from fastsvm.io._export.to_onnx import to_onnx
from fastsvm.io._export.to_sklearn import to_sklearn
from fastsvm.io._libsvm_model import load_libsvm_model, save_libsvm_model
from fastsvm.io._scaling import RangeScaler

__all__ = [
    "RangeScaler",
    "load_libsvm_data",
    "load_libsvm_model",
    "save_libsvm_data",
    "save_libsvm_model",
    "to_onnx",
    "to_sklearn",
]
