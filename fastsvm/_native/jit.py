"""The one place that sets Numba's flags and decides how compiled code is kept on disk.

Numba's disk cache misses edits to a callee in another file, and two processes that add different signatures
to one function's index can corrupt it. So each signature is compiled from its own copy of the function, whose
name carries a digest of the whole package and of the target CPU. No index ever holds two entries or stale code.
"""

import hashlib
from collections.abc import Callable
from functools import cache, update_wrapper
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from fastsvm._native.machine import TARGET

Function = TypeVar("Function", bound=Callable[..., Any])


def _package_digest() -> str:
    digest = hashlib.sha256(f"{TARGET},{numba.__version__}".encode())
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        source = path.read_bytes()
        if b"_native.jit" in source or b"NamedTuple" in source or path.name in ("simd.py", "machine.py", "jit.py"):
            digest.update(source)
    return digest.hexdigest()[:12]


# Read at import, so that it describes the code in memory even if the files are upgraded later.
_DIGEST = _package_digest()


def helper(function: Function) -> Function:
    """A function that compiled code may call."""
    return cast(Function, register_jitable(error_model="numpy", fastmath=False)(function))


def compiled(variants: int = 0, reorder_sums: bool = False) -> Callable[[Function], Function]:
    """A function that Python calls, compiled on first use and run without the GIL.

    The dtypes of its first `variants` arguments may vary. All else must have the same type in every call.
    `reorder_sums` lets sums vectorise; their order is still fixed once compiled.
    """

    def decorate(function: Function) -> Function:
        @cache
        def variant(*dtypes: Any) -> Any:
            dispatcher = _dispatcher(function, "_".join(dtype.name for dtype in dtypes), reorder_sums)
            dispatchers.append(dispatcher)
            return dispatcher

        def call(*arguments: Any) -> Any:
            return variant(*[argument.dtype for argument in arguments[:variants]])(*arguments)

        return cast(Function, update_wrapper(call, function))

    return decorate


dispatchers: list[Any] = []  # all that were made, so that tests can hold each to one signature


def _dispatcher(function: Any, label: str, reorder_sums: bool) -> Any:
    copy = FunctionType(function.__code__, function.__globals__, function.__name__)
    copy.__qualname__ = f"{function.__name__}_{label}_{_DIGEST}"
    fastmath = {"reassoc", "contract"} if reorder_sums else False
    flags: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
    try:
        return numba.njit(cache=True, **flags)(copy)
    except RuntimeError:  # no writable folder: compile in each process
        return numba.njit(**flags)(copy)
