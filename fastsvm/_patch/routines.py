"""The private routines through which `sklearn.svm` reaches LIBSVM and LIBLINEAR, and who answers each call of one.

Only these are replaced, so the checks of the input, the errors and the attributes all remain scikit-learn's. The
solvers are imported by the first call that needs them, because Numba takes longer to load than a toy script to run.
"""

import inspect
import math
import sys
import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np
import sklearn

from fastsvm._patch.switch import Settings

# The routines' parameters, in order. A change in any of them turns the whole patch off.
_FIT = "X Y svm_type kernel degree gamma coef0 tol C nu epsilon class_weight sample_weight shrinking probability "
_FIT += "cache_size max_iter random_seed"
_PREDICT = "X support SV nSV sv_coef intercept probA probB svm_type kernel degree gamma coef0 class_weight "
_PREDICT += "sample_weight cache_size"
_SPARSE_FIT = "n_features values indices indptr Y svm_type kernel_type degree gamma coef0 eps C class_weight "
_SPARSE_FIT += "sample_weight nu cache_size p shrinking probability max_iter random_seed"
_SPARSE_PREDICT = "T_data T_indices T_indptr SV_data SV_indices SV_indptr sv_coef intercept svm_type kernel_type "
_SPARSE_PREDICT += "degree gamma coef0 eps C class_weight nu p shrinking probability nSV probA probB"
_LINEAR_FIT = "X Y is_sparse solver_type eps bias C class_weight max_iter random_seed epsilon sample_weight"

C_SVC, NU_SVC, ONE_CLASS, EPSILON_SVR, NU_SVR = range(5)  # LIBSVM's svm_type
_CLASSES = "SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR"  # by svm_type
_KERNELS = "linear", "poly", "rbf", "sigmoid", "precomputed"  # by kernel_type
_LINEAR_CLASSES = dict.fromkeys(range(1, 6), "LinearSVC") | dict.fromkeys(range(11, 14), "LinearSVR")  # by solver_type

# Work is counted in features that LIBSVM reads, each of which takes about half a nanosecond.
# docs/existing-programs.md states each of these.
_KERNEL_WORK = 32  # that a kernel value costs, besides its features
_LINEAR_WORK = 250  # that LIBLINEAR spends on one value of X, in one binary problem
_LEAST_WORK = 5e8  # less than this does not repay loading the solvers
_LEAST_PAIR_WORK = 1e7  # nor does less for each pair of classes repay calibrating them one by one
_LEAST_PREDICTED_WORK, _LEAST_PREDICTED_ROWS = 1e7, 64  # once they are loaded, less does not repay preparing a model
_MOST_STEPS = 10_000_000  # that LIBSVM is given for a small fit
_STATUS = 7  # the place of `fit_status` in what LIBSVM's fits return

_REFUSALS = ValueError, MemoryError, RuntimeError  # the last is for a Numba that has been turned off


class Routine:
    """Stands in for one function of one of scikit-learn's compiled modules."""

    def __init__(self, module: str, name: str, parameters: str, answer: Callable[..., Any]) -> None:
        self.name = name
        self._answer = answer
        try:
            self.module = getattr(import_module("sklearn.svm._base"), module)
            found = inspect.signature(getattr(self.module, name)).parameters
        except (ImportError, AttributeError, ValueError) as error:
            raise LookupError(f"version {sklearn.__version__} has no sklearn.svm._base.{module}.{name}") from error
        if list(found) != parameters.split():
            raise LookupError(f"version {sklearn.__version__} has changed sklearn.svm._base.{module}.{name}")
        self._defaults = {name: parameter.default for name, parameter in found.items()}

    def call(self, settings: Settings, original: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        given = self._defaults | dict(zip(self._defaults, arguments, strict=False)) | named
        call = SimpleNamespace(**given, method=self.name.removeprefix("libsvm_sparse_"))
        if "kernel_type" in given:  # the sparse routines have other names for the same things
            call.is_sparse, call.kernel, call.tol, call.epsilon = True, _KERNELS[call.kernel_type], call.eps, call.p
        vars(call).setdefault("is_sparse", False)
        return self._answer(settings, call, lambda **changes: original(**given | changes))


@cache
def find_routines() -> list[Routine]:
    """All of them if every one is as expected. Otherwise it warns once, and gives none."""
    methods = "predict", "decision_function", "predict_proba"
    try:
        return [
            Routine("libsvm", "fit", _FIT, _fit_kernel),
            Routine("libsvm_sparse", "libsvm_sparse_train", _SPARSE_FIT, _fit_kernel),
            Routine("liblinear", "train_wrap", _LINEAR_FIT, _fit_linear),
            *(Routine("libsvm", method, _PREDICT, _predict) for method in methods),
            *(Routine("libsvm_sparse", f"libsvm_sparse_{method}", _SPARSE_PREDICT, _predict) for method in methods),
        ]
    except LookupError as error:
        warnings.warn(f"fastsvm leaves scikit-learn as it is, because {error}. Upgrade fastsvm.", stacklevel=1)
        return []


def _fit_kernel(settings: Settings, call: Any, theirs: Callable[..., Any]) -> Any:
    report = _Report(settings, _CLASSES[call.svm_type], rows := len(call.Y))
    if call.max_iter != -1:
        reason = "max_iter may stop it early, and fastsvm would stop elsewhere. Remove max_iter to let fastsvm fit it"
        return report.left(theirs, reason)
    if call.kernel == "precomputed":
        return report.left(theirs, "the kernel is precomputed or a function, so its values, the slow part, are given")
    if call.kernel == "sigmoid" or (call.kernel == "poly" and call.coef0 < 0):
        return report.left(theirs, "this kernel is not positive definite, so two solvers can end at different optima")
    values = call.values.size if call.is_sparse else call.X.size
    work = rows * (rows * _KERNEL_WORK + values) * (5 if call.probability else 1)
    calibrated_pairs = math.comb(len(call.class_weight), 2) if call.probability else 0
    if settings.always or work >= max(_LEAST_WORK, calibrated_pairs * _LEAST_PAIR_WORK):
        return report.attempt("kernel_fit", call, theirs)
    # Even a few rows can take LIBSVM hours if they are not scaled, and only trying shows that.
    if (result := theirs(max_iter=_MOST_STEPS))[_STATUS]:
        return report.attempt("kernel_fit", call, theirs, f"LIBSVM had not finished after {_MOST_STEPS:,} steps")
    return report.left(lambda: result, "it is too small to gain")


def _fit_linear(settings: Settings, call: Any, theirs: Callable[..., Any]) -> Any:
    if call.solver_type not in _LINEAR_CLASSES:  # LogisticRegression comes this way too
        return theirs()
    report = _Report(settings, _LINEAR_CLASSES[call.solver_type], len(call.Y))
    if call.solver_type == 4:
        return report.left(theirs, 'fastsvm does not solve multi_class="crammer_singer"')
    if call.max_iter < 1000:
        return report.left(theirs, "max_iter is below its default of 1,000, and may be meant to stop the fit early")
    n_problems = len(call.class_weight) if len(call.class_weight) > 2 else 1
    if call.X.size * n_problems * _LINEAR_WORK < _LEAST_WORK and not settings.always:
        return report.left(theirs, "it is too small to gain")
    return report.attempt("linear_fit", call, theirs)


def _predict(settings: Settings, call: Any, theirs: Callable[..., Any]) -> Any:
    """Both libraries predict in float64, so who answers changes only the last digits."""
    if call.is_sparse:
        rows, vectors, values = len(call.T_indptr) - 1, len(call.SV_indptr) - 1, call.SV_data.size
    else:
        rows, vectors, values = len(call.X), len(call.SV), call.SV.size
    is_loaded = "fastsvm._model.expansion" in sys.modules
    work = rows * (vectors * _KERNEL_WORK + values)
    gains = rows >= _LEAST_PREDICTED_ROWS and work >= (_LEAST_PREDICTED_WORK if is_loaded else _LEAST_WORK)
    if call.kernel == "precomputed" or not (gains or settings.always):
        return theirs()
    try:
        return _ours("predicting", call)
    except _REFUSALS:
        pass  # so that an error of scikit-learn's is not shown as a consequence of ours
    return theirs()


def _ours(module: str, call: Any) -> Any:
    with np.errstate(all="ignore"):  # the program may have asked NumPy to raise, which LIBSVM never heard of
        return import_module(f"fastsvm._patch.{module}").answer(call)


class _Report:
    """Gives a fit to one library or the other, and says so."""

    def __init__(self, settings: Settings, name: str, rows: int) -> None:
        self._subject = f"fastsvm: {name} on {rows:,} rows" if settings.verbose else None
        self._usual_reason = "always=True" if settings.always else "it is large enough to gain"

    def left(self, theirs: Callable[[], Any], reason: str) -> Any:
        self._say(f"is left to scikit-learn, because {reason}")
        return theirs()

    def attempt(self, module: str, call: Any, theirs: Callable[[], Any], reason: str = "") -> Any:
        try:
            result = _ours(module, call)
        except _REFUSALS as error:
            refusal = f"fastsvm would not give its answer: {str(error).removesuffix('.')}"
        else:
            self._say(f"was solved by fastsvm, because {reason or self._usual_reason}")
            return result
        return self.left(theirs, refusal)

    def _say(self, outcome: str) -> None:
        if self._subject:
            sys.stderr.write(f"{self._subject} {outcome}.\n")  # in one piece, as workers share the stream
