"""A fitted estimator as plain parts, and the one place that checks such parts and builds an estimator from them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline

from fastsvm import _checks
from fastsvm._engines.formula import KINDS, LINEAR, AnyKernel, Formula
from fastsvm._estimators.base import BaseSVM
from fastsvm._estimators.classifiers import SVC, NuSVC
from fastsvm._estimators.fitted import PredictorSlot
from fastsvm._estimators.multiclass import BaseClassifier
from fastsvm._estimators.one_class import OneClassSVM
from fastsvm._estimators.regressors import SVR, NuSVR
from fastsvm._estimators.search import SVCCV, SVRCV
from fastsvm._native.arrays import Data, Index, Vector

PLAIN: dict[str, Any] = {kind.__name__: kind for kind in (SVC, NuSVC, OneClassSVM, SVR, NuSVR)}
SEARCHES: dict[str, Any] = {kind.__name__: kind for kind in (SVCCV, SVRCV)}
KERNEL_NAMES = {kind: name for name, kind in KINDS.items()}


@dataclass
class Parts:
    estimator: str
    parameters: dict[str, Any]
    attributes: dict[str, Any]  # the public fitted ones
    kernel: AnyKernel
    tolerance: float
    pairwise: bool = False
    libsvm_order: Index | None = None  # of an imported classifier: where the file's labels are in classes_
    libsvm_extras: dict[str, Vector] | None = None  # header lines that only LIBSVM uses, kept to be written back

    @property
    def kernel_name(self) -> str:
        if isinstance(self.kernel, Formula):
            return KERNEL_NAMES[self.kernel.kind]
        return "callable" if callable(self.kernel) else "precomputed"

    def without_linear_constant(self, coefficients: sp.csr_array) -> Vector:
        """The intercepts for a program whose linear kernel has no coef0."""
        constant = self.kernel.coef0 if isinstance(self.kernel, Formula) and self.kernel.kind == LINEAR else 0.0
        return self.attributes["intercept_"] + constant * coefficients.sum(axis=1)


def fitted_attributes(model: BaseEstimator) -> dict[str, Any]:
    attributes = {name: value for name, value in vars(model).items() if _is_fitted_name(name)}
    if not attributes:
        raise NotFittedError(f"This {type(model).__name__} instance is not fitted yet. Call 'fit' first.")
    return attributes


def plain_model(model: Any) -> BaseSVM:
    """The estimator that does the predicting: the model itself, or a search's best."""
    if isinstance(model, SVCCV | SVRCV):
        if "best_estimator_" not in fitted_attributes(model):
            raise NotFittedError("This search has no best_estimator_. Fit it with refit=True.")
        return model.best_estimator_
    if not isinstance(model, BaseSVM):
        hint = " Pass its last step, and apply the other steps to the data." if isinstance(model, Pipeline) else ""
        raise TypeError(f"Expected a fastsvm estimator; got {type(model).__module__}.{type(model).__name__}.{hint}")
    return model


def take_apart(model: BaseSVM) -> Parts:
    attributes = fitted_attributes(model)
    return Parts(
        next(name for name, kind in PLAIN.items() if isinstance(model, kind)),
        model.get_params(deep=False),
        attributes,
        model._kernel,
        float(model._tolerance),
        bool(getattr(model, "_pairwise", False)),
        vars(model)["_libsvm_order"] if getattr(model, "_as_libsvm", False) else None,
        getattr(model, "_libsvm_extras_", None),
    )


def assemble(parts: Parts) -> Any:
    """Raises ValueError unless every size and index agrees, as compiled code will trust them."""
    model = _with_attributes(PLAIN[parts.estimator], parts.parameters, parts.attributes)
    model._check_parameters()
    model._kernel, model._slot = parts.kernel, PredictorSlot()
    model._tolerance = _checks.number("the tolerance", parts.tolerance, least=0)
    count = len(_checked(model, "support_", "i", None))
    problems = _set_up_classifier(model, parts) if isinstance(model, BaseClassifier) else 1
    sizes = _checked(model, "n_support_", "i", len(model.classes_) if isinstance(model, BaseClassifier) else 1)
    if sizes.min() < 0 or sum(sizes.tolist()) != count:
        raise ValueError(f"n_support_ does not add up to the {count} support vectors")
    _checked(model, "dual_coef_", "f", model._coefficient_rows(), count)
    _checked(model, "intercept_", "f", problems)
    _checks.integer("fit_status_", getattr(model, "fit_status_", None), least=0)
    _check_vectors(model, count)
    if parts.libsvm_extras:
        model._libsvm_extras_ = {name: np.asarray(row, float).ravel() for name, row in parts.libsvm_extras.items()}
    return model


def assemble_search(estimator: str, parameters: dict[str, Any], attributes: dict[str, Any], best: Any) -> Any:
    search = _with_attributes(SEARCHES[estimator], parameters, attributes)
    lengths = {len(column) for column in attributes["cv_results_"].values()}
    if len(lengths) != 1 or not 0 <= attributes.get("best_index_", 0) < lengths.pop():
        raise ValueError("the columns of cv_results_ differ in length, or best_index_ is not among them")
    if "best_estimator_" in attributes or not (best is None or f"{type(best).__name__}CV" == estimator):
        raise ValueError(f"best_estimator_ is not what {estimator} fits")
    if best is not None:
        search.best_estimator_ = best
    return search


def widened(model: BaseSVM, width: int) -> Any:
    """The same model for rows of more features, all of which are zero in its support vectors."""
    parts = take_apart(model)
    vectors = sp.csr_array(model.support_vectors_)
    wider = sp.csr_array((vectors.data, vectors.indices, vectors.indptr), (vectors.shape[0], width))
    parts.attributes.update(n_features_in_=width, support_vectors_=wider)
    return assemble(parts)


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _with_attributes(kind: type, parameters: dict[str, Any], attributes: dict[str, Any]) -> Any:
    for name in attributes:
        if not _is_fitted_name(name) or hasattr(kind, name):
            raise ValueError(f"{name[:40]!r} is not a fitted attribute of {kind.__name__}")
    model = kind(**parameters)
    vars(model).update(attributes)
    return model


def _set_up_classifier(model: BaseClassifier, parts: Parts) -> int:
    """Returns the number of binary problems."""
    count = len(_checked(model, "classes_", "biufUSMmOT", None))
    if count < 2 or not (model.classes_[:-1] < model.classes_[1:]).all():
        raise ValueError("classes_ must be two or more distinct labels in rising order")
    model._pairwise = _checks.flag("pairwise", parts.pairwise) and count > 2
    model._as_libsvm = parts.libsvm_order is not None
    if parts.libsvm_order is not None:
        model._libsvm_order = parts.libsvm_order
        order = _checked(model, "_libsvm_order", "i", count)
        if (np.sort(order) != np.arange(count)).any() or not (model._pairwise or count == 2):
            raise ValueError("LIBSVM's order of labels does not match classes_")
    problems = count * (count - 1) // 2 if model._pairwise or count == 2 else count
    calibrated = len(_checked(model, "probB_", "f", None)) > 0
    mixed = calibrated and count > 2 and not model._pairwise and np.ndim(vars(model).get("probA_", 0)) == 2
    _checked(model, "probA_", "f", *([count, count] if mixed else [problems * calibrated]))
    _checked(model, "probB_", "f", problems * calibrated)
    return problems


def _check_vectors(model: BaseSVM, count: int) -> None:
    width = _checks.integer("n_features_in_", getattr(model, "n_features_in_", None), least=1)
    if hasattr(model, "feature_names_in_"):
        _checked(model, "feature_names_in_", "O", width)
    precomputed = model._kernel == "precomputed"
    if model.support_.min(initial=0) < 0 or (precomputed and model.support_.max(initial=0) >= width):
        raise ValueError("support_ holds a row number that is out of range")
    _checked(model, "support_vectors_", "f", *((0, 0) if precomputed else (count, width)))


def _checked(model: BaseSVM, name: str, kinds: str, *shape: int | None) -> Data:
    """An attribute that is an array of this shape, where None is any length."""
    value: Any = vars(model).get(name)
    sparse = sp.issparse(value) and len(shape) == 2
    if not (sparse or type(value) is np.ndarray) or value.dtype.kind not in kinds:
        raise ValueError(f"{name} is missing, or is not an array of the right type")
    if value.ndim != len(shape) or any(size not in (None, real) for size, real in zip(shape, value.shape, strict=True)):
        raise ValueError(f"{name} has shape {value.shape}, where the model's other sizes call for {shape}")
    if kinds == "f" and not (value.dtype == np.float64 and np.isfinite(value.data if sparse else value).all()):
        raise ValueError(f"{name} must hold finite float64 numbers")
    return value
