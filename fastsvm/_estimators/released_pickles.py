"""Opens the pickles that release 0.1.0 wrote. Nothing else in the package knows their form.

They name two private classes that no longer exist, so importing this module registers stand-ins under the old module
names. They also name the estimators and `RangeScaler` by the modules that define them. If one of those moves, add
its old module to `_OLD_MODULES`. The fixtures in tests/fixtures/release-0.1.0 will show that it is needed.
"""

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
