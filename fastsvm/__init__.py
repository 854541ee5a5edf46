"""Exact support vector machines for large data sets, compiled with Numba."""

from fastsvm import io, kernels, plot
from fastsvm._estimators.classifiers import SVC, NuSVC
from fastsvm._estimators.linear import LinearSVC, LinearSVR
from fastsvm._estimators.local import LocalSVC, LocalSVR
from fastsvm._estimators.one_class import OneClassSVM
from fastsvm._estimators.regressors import SVR, NuSVR, QuantileSVR
from fastsvm._estimators.search import SVCCV, SVRCV
from fastsvm._explain import explain
from fastsvm.io._assembly import ESTIMATORS as _ESTIMATORS
from fastsvm.io._model_file import load, save

__version__ = "0.2.0"

__all__ = [
    "SVC",
    "SVCCV",
    "SVR",
    "SVRCV",
    "LinearSVC",
    "LinearSVR",
    "LocalSVC",
    "LocalSVR",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "QuantileSVR",
    "explain",
    "io",
    "kernels",
    "load",
    "plot",
    "save",
]

for _estimator in _ESTIMATORS.values():
    _estimator.__module__ = __name__  # so that pickles name the public class, and not the module that defines it
