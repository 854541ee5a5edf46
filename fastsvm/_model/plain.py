"""A model as two dictionaries of arrays, numbers and strings, which is how pickles and model files hold it.

The first is the public `attributes`. The second has the *details* that those do not show: `kernel`, `tolerance`,
`pairwise`, `libsvm_order`, `libsvm_extras`, `traces` and the `LOCAL_DETAILS`. A linear model has only `tolerance` and
`traces`. Stored models use these keys, so they must not be renamed.
The classes in this package are never stored, and may change freely.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastsvm import _checks
from fastsvm._backends.user_kernel import UserKernel
from fastsvm._model.classes import Classes, Indicators
from fastsvm._model.expansion import KernelExpansion
from fastsvm._model.local import LocalExpansion
from fastsvm._model.model import REPORT_ATTRIBUTES, FitReport, Model
from fastsvm._model.weights import WeightVectors
from fastsvm._tiles.split_tree import SplitTree

LOCAL_DETAILS = "coef", "cell_intercepts", "columns", "basis", "normals", "thresholds"


def details_of(model: Model[Any]) -> dict[str, Any]:
    function, classes = model.function, model.classes
    details = {"tolerance": float(model.tolerance), "traces": model.report.traces}
    if isinstance(function, WeightVectors):
        return details
    if isinstance(function, LocalExpansion):
        details |= {"coef": function.coef, "cell_intercepts": function.cell_intercepts, **function.tree._asdict()}
    return details | {
        "kernel": {"name": function.kernel.name, **function.kernel.parameters},
        "pairwise": bool(classes and classes.pairwise),
        "libsvm_order": classes.libsvm_order if classes else None,
        "libsvm_extras": model.libsvm_extras,
    }


def from_plain(attributes: Mapping[str, Any], details: Mapping[str, Any], sums_to_zero: bool) -> Model[Any]:
    """The inverse of `Model.attributes` and `details_of`. It trusts the shapes of the arrays."""
    classes = None
    if "classes_" in attributes:
        labels, weights, A, B = (attributes[name] for name in ("classes_", "class_weight_", "probA_", "probB_"))
        kind = Indicators if np.ndim(weights) == 2 else Classes
        pairwise, order = details.get("pairwise", False), details.get("libsvm_order")
        classes = kind(labels, weights, pairwise, A, B, order, attributes.get("mixing_"))
    measures: dict[str, Any] = {member: attributes.get(name) for name, member in REPORT_ATTRIBUTES.items()}
    report = FitReport(**measures, traces=details.get("traces", []))
    function, intercepts = _function(attributes, details, sums_to_zero), attributes["intercept_"]
    return Model(function, intercepts, details["tolerance"], report, classes, details.get("libsvm_extras"))


def _function(attributes: Mapping[str, Any], details: Mapping[str, Any], sums_to_zero: bool) -> Any:
    if (stored := details.get("kernel")) is None:
        return WeightVectors(attributes["coef_"])
    support, vectors = attributes["support_"], attributes["support_vectors_"]
    if "cell_intercepts" in details:
        coef, intercepts, *tree = (details[name] for name in LOCAL_DETAILS)
        return LocalExpansion(_checks.kernel_spec(**stored), support, vectors, coef, intercepts, SplitTree(*tree))
    is_users = stored["name"] in ("precomputed", "callable")
    kernel = UserKernel(stored.get("function")) if is_users else _checks.kernel_spec(**stored)
    return KernelExpansion(kernel, support, vectors, attributes["n_support_"], attributes["dual_coef_"], sums_to_zero)
