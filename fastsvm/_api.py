"""The public names, which `fastsvm` imports when one of them is first used.

Each is repeated after `as`, which tells a type checker that it is exported.
"""

from fastsvm._estimators.classifiers import SVC as SVC
from fastsvm._estimators.classifiers import NuSVC as NuSVC
from fastsvm._estimators.linear import LinearSVC as LinearSVC
from fastsvm._estimators.linear import LinearSVR as LinearSVR
from fastsvm._estimators.local import LocalSVC as LocalSVC
from fastsvm._estimators.local import LocalSVR as LocalSVR
from fastsvm._estimators.one_class import OneClassSVM as OneClassSVM
from fastsvm._estimators.regressors import SVR as SVR
from fastsvm._estimators.regressors import NuSVR as NuSVR
from fastsvm._estimators.regressors import QuantileSVR as QuantileSVR
from fastsvm._estimators.search import SVCCV as SVCCV
from fastsvm._estimators.search import SVRCV as SVRCV
from fastsvm._estimators.table import TableEncoder as TableEncoder
from fastsvm._explain import explain as explain
from fastsvm._resampling.functions import cross_val_predict as cross_val_predict
from fastsvm._resampling.functions import cross_val_score as cross_val_score
from fastsvm._resampling.functions import permutation_test_score as permutation_test_score
from fastsvm.io._model_file import load as load
from fastsvm.io._model_file import save as save
