"""The one place that checks a model that was read from a file, and builds an estimator around it."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline

from fastsvm import _checks
from fastsvm._estimators.base import BaseSVM
from fastsvm._estimators.classifiers import SVC, NuSVC
from fastsvm._estimators.linear import BaseLinear, LinearSVC, LinearSVR
from fastsvm._estimators.local import LocalSVC, LocalSVR
from fastsvm._estimators.one_class import OneClassSVM
from fastsvm._estimators.regressors import SVR, NuSVR, QuantileSVR
from fastsvm._estimators.search import SVCCV, SVRCV
from fastsvm._model.expansion import KernelExpansion
from fastsvm._model.model import Model
from fastsvm._model.pairs import class_pairs
from fastsvm._native.arrays import Data, Vector, arange
from fastsvm.io._scaling import RangeScaler

_CLASSES = SVC, NuSVC, OneClassSVM, SVR, NuSVR, QuantileSVR, LinearSVC, LinearSVR, LocalSVC, LocalSVR, SVCCV, SVRCV
ESTIMATORS: dict[str, Any] = {kind.__name__: kind for kind in _CLASSES}
_REMEDIES = {
    "Pipeline": " Pass its last step, and apply the other steps to the data.",
    "CalibratedClassifierCV": " Fit the classifier with probability=True instead.",
}


def fitted_attributes(model: BaseEstimator) -> dict[str, Any]:
    attributes = {name: value for name, value in vars(model).items() if _is_fitted_name(name)}
    if not attributes:
        raise NotFittedError(f"This {type(model).__name__} instance is not fitted yet. Call 'fit' first.")
    return attributes


def plain_estimator(model: Any) -> Any:
    """The estimator that does the predicting: the model itself, or a search's best."""
    if hasattr(model, "refit"):
        if "best_estimator_" not in fitted_attributes(model):
            raise NotFittedError("This search was fitted with refit=False, so it has no best_estimator_.")
        model = model.best_estimator_
    if not isinstance(model, BaseSVM):
        hint = _REMEDIES.get(type(model).__name__, "")
        raise TypeError(f"Expected a fastsvm estimator; got {type(model).__module__}.{type(model).__name__}.{hint}")
    model._fitted()
    return model


def unwrapped(model: Any) -> tuple[list[Any], Any]:
    """The transformers that rows pass through, and the fitted fastsvm estimator that they reach."""
    if isinstance(model, Pipeline):
        inner, svm = unwrapped(model[-1])
        # imbalanced-learn's samplers act only in a fit.
        steps = (step for _, step in model.steps[:-1] if not hasattr(step, "fit_resample"))
        return [step for step in steps if step not in (None, "passthrough")] + inner, svm
    if hasattr(model, "best_estimator_"):
        return unwrapped(model.best_estimator_)
    return [], plain_estimator(model)


def problem_names(svm: Any) -> list[str]:
    """What each score is of, for a model that has several."""
    if isinstance(svm, QuantileSVR):
        return [f"quantile {quantile:g}" for quantile in svm.quantile]
    if svm._model.has_many_outputs:
        return [f"output {column}" for column in range(len(svm.intercept_))]
    if svm._classes().pairwise:
        sides = (svm.classes_[side] for side in class_pairs(len(svm.classes_)))
        return [f"{first} vs {second}" for first, second in zip(*sides, strict=True)]
    return list(map(str, svm.classes_))


def class_name(estimator: BaseSVM) -> str:
    """The name of the fastsvm class that an estimator is, or is derived from, for exporting it."""
    for name in ("predict", "decision_function", "predict_proba"):
        owner = next((kind for kind in type(estimator).__mro__ if name in vars(kind)), BaseSVM)
        if owner.__module__.partition(".")[0] != "fastsvm":
            raise ValueError(f"{owner.__name__} has a {name} of its own, which an export would lose. Use pickle.")
    if isinstance(estimator, QuantileSVR):  # which is the same sum of kernel values
        return "SVR"
    if isinstance(estimator, LocalSVC | LocalSVR):
        raise ValueError(
            f"Other libraries have no model with cells, so a {type(estimator).__name__} cannot be exported. Use "
            "fastsvm.save or pickle."
        )
    return next(name for name, kind in ESTIMATORS.items() if isinstance(estimator, kind))


def is_calibrated(estimator: Any) -> bool:
    return len(getattr(estimator, "probA_", ())) > 0 and _checks.wants_probabilities(estimator)


def exported_intercepts(model: Model[KernelExpansion]) -> Vector:
    """The intercepts for a program whose linear kernel has no constant."""
    return model.intercepts + model.function.kernel.linear_constant * model.function.coefficients().sum(axis=1)


def assemble(name: str, parameters: dict[str, Any], attributes: dict[str, Any], details: dict[str, Any]) -> Any:
    """The estimator for a model in the form of `_model.plain`.

    It raises ValueError unless every size and index agrees, because compiled code will trust them. It edits `details`.
    """
    estimator = _with_attributes(name, parameters, attributes)
    estimator._check_parameters()
    details["tolerance"] = _checks.number("the tolerance", details["tolerance"], least=0)
    n_classes = n_problems = 1
    is_linear = isinstance(estimator, BaseLinear)
    if isinstance(estimator, SVC) and np.ndim(attributes.get("class_weight_", 0)) == 2:
        n_problems = _check_indicators(attributes, details)
    elif is_classifier(estimator):
        n_classes, n_problems = _check_classes(attributes, details)
    elif "classes_" in attributes:
        raise ValueError(f"{name} has no classes_")
    elif isinstance(estimator, SVR):  # which may have many outputs
        n_problems = max(1, len(_checked(attributes, "intercept_", "f", None)))
    elif isinstance(estimator, QuantileSVR):
        n_problems = np.size(estimator.quantile)
    _checked(attributes, "intercept_", "f", n_problems)
    if "mixing_" in attributes:
        if n_classes < 3 or details["pairwise"] or is_linear:
            raise ValueError("only a one-vs-rest model with a kernel has mixing_")
        _checked(attributes, "mixing_", "f", n_classes + 1, n_classes)
    _checks.integer("fit_status_", attributes.get("fit_status_"), least=0)
    if is_linear:
        shape = [n_problems] * is_classifier(estimator)
        _checked(attributes, "coef_", "f", *shape, _checked_width(attributes))
    elif isinstance(estimator, LocalSVC | LocalSVR):
        _check_cells(attributes, details, n_problems)
    else:
        _check_expansion(attributes, details, n_classes, n_problems)
    estimator._adopt(estimator._from_plain(attributes, details))
    return estimator


def _check_expansion(attributes: dict[str, Any], details: dict[str, Any], n_classes: int, n_problems: int) -> None:
    count = _check_vectors(attributes, details["kernel"]["name"] == "precomputed")
    sizes = _checked(attributes, "n_support_", "i", n_classes)
    if sizes.min() < 0 or sum(sizes.tolist()) != count:
        raise ValueError(f"n_support_ does not add up to the {count} support vectors")
    n_rows = n_classes - 1 if details.get("pairwise") and n_problems > 1 else n_problems
    _checked(attributes, "dual_coef_", "f", n_rows, count)
    if extras := details.get("libsvm_extras"):
        details["libsvm_extras"] = {key: _checked(extras, key, "f", None) for key in extras}


def _check_cells(attributes: dict[str, Any], details: dict[str, Any], n_problems: int) -> None:
    count = _check_vectors(attributes, precomputed=False)
    n_cells = len(_checked(details, "thresholds", "f", None)) + 1
    columns = _checked(details, "columns", "i", None)
    if columns.min(initial=0) < 0 or columns.max(initial=0) >= _checked_width(attributes):
        raise ValueError("the tree of cells reads a feature that is out of range")
    _checked(details, "normals", "f", n_cells - 1, _checked(details, "basis", "f", len(columns), None).shape[1])
    _checked(details, "cell_intercepts", "f", n_cells, n_problems)
    details["coef"] = sp.csr_array(_checked(details, "coef", "f", (n_cells + 1) * n_problems, count))


def assemble_search(estimator: str, parameters: dict[str, Any], attributes: dict[str, Any], best: Any) -> Any:
    search = _with_attributes(estimator, parameters, attributes)
    lengths = {len(column) for column in attributes["cv_results_"].values()}
    if len(lengths) != 1 or not 0 <= attributes.get("best_index_", 0) < lengths.pop():
        raise ValueError("the columns of cv_results_ differ in length, or best_index_ is not among them")
    if "best_estimator_" in attributes or not (best is None or type(best) is search._plain):
        raise ValueError(f"best_estimator_ is not what {estimator} fits")
    if best is not None:
        search.best_estimator_ = best
    return search


def assemble_scaler(parts: dict[str, Any], width: int) -> RangeScaler:
    scaler = RangeScaler()
    scaler.n_features_in_ = width
    shape = (1, width) if sp.issparse(parts["scale"]) else (width,)
    scaler.scale_, scaler.shift_ = (_checked(parts, name, "f", *shape) for name in ("scale", "shift"))
    if sp.issparse(scaler.scale_) and scaler.shift_.nnz:
        raise ValueError("a sparse scaling has a shift")
    return scaler


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _with_attributes(estimator: str, parameters: dict[str, Any], attributes: dict[str, Any]) -> Any:
    for name in attributes:
        if not _is_fitted_name(name) or hasattr(ESTIMATORS[estimator], name):
            raise ValueError(f"{name[:40]!r} is not a fitted attribute of {estimator}")
    model = ESTIMATORS[estimator](**parameters)
    vars(model).update(attributes)
    return model


def _check_classes(attributes: dict[str, Any], details: dict[str, Any]) -> tuple[int, int]:
    """Return the numbers of classes and of binary problems."""
    labels = _checked(attributes, "classes_", "biufUSMmOT", None)
    _checked(attributes, "class_weight_", "f", len(labels))
    if (count := len(labels)) < 1 or not (labels[:-1] < labels[1:]).all():
        raise ValueError("classes_ must be one or more distinct labels in rising order")
    pairwise = details["pairwise"] = _checks.flag("pairwise", details.get("pairwise", False)) and count > 2
    if details.get("libsvm_order") is not None:
        order = _checked(details, "libsvm_order", "i", count)
        if (np.sort(order) != arange(count)).any() or not (pairwise or count <= 2):
            raise ValueError("LIBSVM's order of labels does not match classes_")
    n_problems = count * (count - 1) // 2 if pairwise or count <= 2 else count
    _check_calibration(attributes, n_problems, may_be_matrix=count > 2 and not pairwise)
    return count, n_problems


def _check_indicators(attributes: dict[str, Any], details: dict[str, Any]) -> int:
    """Return the number of outputs of a multilabel model."""
    count = len(_checked(attributes, "classes_", "i", len(_checked(attributes, "class_weight_", "f", None, 2))))
    if count < 2 or details.get("pairwise") or details.get("libsvm_order") is not None:
        raise ValueError("a multilabel model has two or more outputs, and no pairs of classes")
    _check_calibration(attributes, count, may_be_matrix=False)
    return count


def _check_calibration(attributes: dict[str, Any], n_problems: int, may_be_matrix: bool) -> None:
    size = n_problems if len(_checked(attributes, "probB_", "f", None)) else 0
    is_matrix = size and may_be_matrix and np.ndim(attributes.get("probA_", 0)) == 2
    _checked(attributes, "probA_", "f", *([size, size] if is_matrix else [size]))
    _checked(attributes, "probB_", "f", size)


def _checked_width(attributes: dict[str, Any]) -> int:
    takes_any_width = not len(attributes["intercept_"])  # as a model of one label may
    width = _checks.integer("n_features_in_", attributes.get("n_features_in_", int(takes_any_width) or None), least=1)
    if "feature_names_in_" in attributes:
        _checked(attributes, "feature_names_in_", "O", width)
    return width


def _check_vectors(attributes: dict[str, Any], precomputed: bool) -> int:
    """Return the number of support vectors."""
    width = _checked_width(attributes)
    support = _checked(attributes, "support_", "i", None)
    if support.min(initial=0) < 0 or (precomputed and support.max(initial=0) >= width):
        raise ValueError("support_ holds a row number that is out of range")
    _checked(attributes, "support_vectors_", "f", *((0, 0) if precomputed else (len(support), width)))
    return len(support)


def _checked(values: dict[str, Any], name: str, kinds: str, *shape: int | None) -> Data:
    """values[name], which must be an array with one of these kinds of dtype and this shape. None is any length."""
    value: Any = values.get(name)
    sparse = sp.issparse(value) and len(shape) == 2
    if not (sparse or type(value) is np.ndarray) or value.dtype.kind not in kinds:
        raise ValueError(f"{name} is missing, or is not an array of the right type")
    if value.ndim != len(shape) or any(size not in (None, real) for size, real in zip(shape, value.shape, strict=True)):
        raise ValueError(f"{name} has shape {value.shape}, where the model's other sizes call for {shape}")
    if kinds == "f" and not (value.dtype == np.float64 and np.isfinite(value.data if sparse else value).all()):
        raise ValueError(f"{name} must hold finite float64 numbers")
    return value
