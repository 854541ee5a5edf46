"""The public names, which `fastsvm` imports when one of them is first used."""

# ruff: noqa: F401
from fastsvm import io, kernels, plot
from fastsvm._estimators.classifiers import SVC, NuSVC
from fastsvm._estimators.linear import LinearSVC, LinearSVR
from fastsvm._estimators.local import LocalSVC, LocalSVR
from fastsvm._estimators.one_class import OneClassSVM
from fastsvm._estimators.regressors import SVR, NuSVR, QuantileSVR
from fastsvm._estimators.search import SVCCV, SVRCV
from fastsvm._estimators.table import TableEncoder
from fastsvm._explain import explain
from fastsvm.io._model_file import load, save
