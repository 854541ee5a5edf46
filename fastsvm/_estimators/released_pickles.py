"""Opens the pickles of earlier releases whose form was different. Nothing else in the package knows those forms.

Those of 0.1.0 name two private classes that no longer exist, so importing this module registers stand-ins under the
old module names. They also name the estimators and `RangeScaler` by the modules that define them. If one of those
moves, add its old module to `_OLD_MODULES`. The fixtures in tests/fixtures/release-0.1.0 will show the need.
"""

import math
import sys
from collections import namedtuple
from types import ModuleType
from typing import Any

_Formula = namedtuple("_Formula", "kind gamma coef0 degree")
_KINDS = ("linear", "poly", "sigmoid", "rbf", "laplacian")  # as that release numbered them

_OLD_MODULES: dict[str, dict[str, Any]] = {
    "fastsvm._engines": {},
    "fastsvm._engines.formula": {"Formula": _Formula},
    "fastsvm._estimators.fitted": {"PredictorSlot": object},
}
for _name, _members in _OLD_MODULES.items():
    sys.modules[_name] = ModuleType(_name)
    vars(sys.modules[_name]).update(_members)


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """A copy of an estimator's pickled state, in the form that `BaseSVM.__getstate__` gives today."""
    state = dict(state)
    if "_slot" not in state:  # it is already in that form, or was never fitted
        return state
    kernel = state.pop("_kernel")
    order = state.pop("_libsvm_order", None)
    if isinstance(kernel, _Formula):
        kernel = {"name": _KINDS[kernel.kind], "gamma": kernel.gamma, "coef0": kernel.coef0, "degree": kernel.degree}
    else:
        kernel = {"name": "callable", "function": kernel} if callable(kernel) else {"name": "precomputed"}
    state["_details"] = {
        "kernel": kernel,
        "tolerance": state.pop("_tolerance"),
        "pairwise": state.pop("_pairwise", False),
        "libsvm_order": order if state.pop("_as_libsvm", False) else None,
        "libsvm_extras": state.pop("_libsvm_extras_", None),
        "traces": state.pop("_traces", []),
    }
    del state["_slot"]
    return state


def upgraded_encoder(state: dict[str, Any]) -> dict[str, Any]:
    """That of a `TableEncoder` of 0.3.0, whose numbers are only standardised, and whose words must match exactly."""
    if "kinds" in state:
        return state
    if "_parts" not in state:
        return state | {"kinds": None}
    names = list(state.get("feature_names_in_", range(state["n_features_in_"])))
    parts = list(map(_upgraded_part, state["_parts"]))
    return state | {"kinds": None, "_names": names, "_parts": parts, "_gap_words": ["?"]}


def _upgraded_part(part: dict[str, Any]) -> dict[str, Any]:
    if (encoder := part.get("encoder")) is None:
        suffixes = ["", *(f"_{cycle}_{wave}" for cycle in part["cycles"] for wave in ("cos", "sin"))]
        unchanged = {"limit": math.inf, "knots": [0.0], "ranks": [0.0], "is_flag": False, "marks_gaps": False}
        return part | unchanged | {"form": None, "suffixes": suffixes}
    rare = encoder.infrequent_categories_[0]
    words = sorted(set(encoder.categories_[0]).difference(() if rare is None else rare))
    return {
        "exact": {word: place for place, word in enumerate(words)},
        "folded": {},
        "size": 1.0,
        "other": None if rare is None else len(words),
        "suffixes": [f"_{word}" for word in words] + ["_infrequent_sklearn"] * (rare is not None),
    }
