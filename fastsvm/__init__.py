"""Exact support vector machines for large data sets, compiled with Numba."""

import importlib as _importlib
import typing as _typing

__version__ = "0.4.0"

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
    "patch_sklearn",
    "permutation_test_score",
    "plot",
    "save",
    "unpatch_sklearn",
]


if _typing.TYPE_CHECKING:  # which must not see `__getattr__`, or it would accept any name
    from fastsvm import io, kernels, plot
    from fastsvm._api import *  # noqa: F403
    from fastsvm._patch.switch import patch_sklearn, unpatch_sklearn
else:

    def __getattr__(name: str) -> _typing.Any:
        """Numba and scikit-learn take seconds to import, so they wait for a first name. `--help` asks for none."""
        if name not in __all__:
            raise AttributeError(f"module 'fastsvm' has no attribute {name!r}")
        is_module = name in ("io", "kernels", "plot")
        home = name if is_module else "_patch.switch" if name.endswith("patch_sklearn") else "_api"
        module = _importlib.import_module(f"fastsvm.{home}")
        return globals().setdefault(name, module if is_module else getattr(module, name))


def load_ipython_extension(shell: object) -> None:
    """IPython calls this for ``%load_ext fastsvm``."""
    _importlib.import_module("fastsvm._patch.switch").patch_sklearn()


def unload_ipython_extension(shell: object) -> None:
    """IPython calls this for ``%unload_ext fastsvm``."""
    _importlib.import_module("fastsvm._patch.switch").unpatch_sklearn()


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
