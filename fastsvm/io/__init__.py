"""Data and models in other programs' formats."""

from fastsvm.io._data import load_libsvm_data, save_libsvm_data

__all__ = ["load_libsvm_data", "save_libsvm_data"]
