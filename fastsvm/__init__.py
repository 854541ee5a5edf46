"""Exact support vector machines for large data sets, compiled with Numba."""

import importlib as _importlib
import typing as _typing

__version__ = "0.4.0.dev0"

__all__ = [  # noqa: F405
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
    "TableEncoder",
    "cross_val_predict",
    "cross_val_score",
    "explain",
    "io",
    "kernels",
    "load",
    "permutation_test_score",
    "plot",
    "save",
]


if _typing.TYPE_CHECKING:  # which must not see `__getattr__`, or it would accept any name
    from fastsvm import io, kernels, plot
    from fastsvm._api import *  # noqa: F403
else:

    def __getattr__(name: str) -> _typing.Any:
        """Numba and scikit-learn take seconds to import, so they wait for a first name. `--help` asks for none."""
        if name not in __all__:
            raise AttributeError(f"module 'fastsvm' has no attribute {name!r}")
        is_module = name in ("io", "kernels", "plot")
        module = _importlib.import_module(f"fastsvm.{name if is_module else '_api'}")
        return globals().setdefault(name, module if is_module else getattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
