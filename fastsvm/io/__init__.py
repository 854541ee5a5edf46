"""Reading and writing data and models. Other programs' formats are exported here, and our own by `fastsvm`."""

from fastsvm.io._data import load_libsvm_data, save_libsvm_data
from fastsvm.io._libsvm_model import load_libsvm_model, save_libsvm_model
from fastsvm.io._sklearn import to_sklearn

__all__ = ["load_libsvm_data", "load_libsvm_model", "save_libsvm_data", "save_libsvm_model", "to_sklearn"]
