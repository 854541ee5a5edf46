"""The one place that sets Numba's flags and decides how compiled code is kept on disk.

Numba's disk cache misses edits to a callee in another file, and two processes that add different signatures
to one function's index can corrupt it. So each signature is compiled from its own copy of the function, whose
name carries a digest of the sources, and one of itself and the target. No index ever holds two entries or stale code.
"""

import gc
import hashlib
import pickle
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import update_wrapper
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

from fastsvm._native.machine import TARGET

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent.parent
# No compiled function is in these or imports from them, so they are not in the digest.
_ABOVE_COMPILED = """_api.py _cli _estimators _explain.py _model _patch _plot _resampling _search _tables _training
io/_export"""


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:10]


# Read at import, so that the digest describes the code in memory even if the files are upgraded later.
_MODULES = (path for path in _PACKAGE.rglob("*.py") if path.stem.isidentifier())
_LEFT_OUT = {_PACKAGE / part for part in _ABOVE_COMPILED.split()}
SOURCES = sorted(path for path in _MODULES if _LEFT_OUT.isdisjoint([path, *path.parents]))
_SOURCE_MARK = f"s{_digest(path.read_bytes() for path in SOURCES)}"
_TARGET = f"{TARGET},{numba.__version__},{np.__version__}"

dispatchers: list[Any] = []  # every one in use, so that tests and benchmarks can count what was compiled
# The wall time in which any thread was compiling or loading compiled code, and when the last of them ended. They are
# replaced as one, so that no overlap is counted twice.
_compile_time = 0.0, 0.0


def clock_without_compiling() -> float:
    """Seconds on a clock that stands still while code is compiled, for timing work that will be repeated."""
    return time.perf_counter() - _compile_time[0]


def helper(function: Function, inline: bool = False) -> Function:
    """A function that compiled code may call. It has no reference counts, so it must make no array."""
    return _register(function, fastmath=False, forceinline=inline)


def inlined(function: Function) -> Function:
    """A `helper` for inner loops. It is always inlined, and its sums may be reordered, so that they can vectorise."""
    return _register(function, fastmath={"reassoc", "contract"}, forceinline=True)


def _register(function: Function, **flags: Any) -> Function:
    # Numba links by name and a serial number, and code from the disk cache has the numbers of another process.
    # Two helpers of one name could thus be called in each other's place.
    if "<locals>" in function.__qualname__:
        raise TypeError(f"{function.__qualname__} needs a name of its own. Make it with `specialised`.")
    register = register_jitable(error_model="numpy", no_cfunc_wrapper=True, _nrt=False, **flags)  # no public flag
    return cast(Function, register(function))


def specialised(function: Function, label: str, **constants: Any) -> Function:
    """A copy of a function with other values for some global names. Branches that they rule out are not compiled."""
    original = cast(FunctionType, function)
    copy = FunctionType(original.__code__, original.__globals__ | constants)
    copy.__name__ = copy.__qualname__ = f"{function.__name__}_{label}"
    return cast(Function, copy)


def compiled(dtype_args: int = 0, reorder_sums: bool = False, allocates: bool = True) -> Callable[[Function], Function]:
    """A function that Python calls, compiled on first use and run without the GIL.

    The dtypes of its first `dtype_args` arguments may vary, and each combination is compiled separately. All else
    must have the same type in every call.
    `reorder_sums` lets sums vectorise; their order is still fixed once compiled. A function that never `allocates` an
    array needs no reference counts, and compiles sooner.
    """
    fastmath = {"reassoc", "contract"} if reorder_sums else False
    flags = {"nogil": True, "error_model": "numpy", "fastmath": fastmath, "no_cfunc_wrapper": True, "_nrt": allocates}

    def decorate(function: Function) -> Function:
        begun: dict[tuple[Any, ...], Any] = {}  # so that threads that arrive together compile once
        ready: dict[tuple[Any, ...], Any] = {}

        def call(*arguments: Any) -> Any:
            dtypes = tuple([argument.dtype for argument in arguments[:dtype_args]])
            if dtypes not in ready:
                if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
                    raise RuntimeError("fastsvm's SIMD code cannot run as plain Python. Unset NUMBA_DISABLE_JIT.")
                with _compiling():
                    label = "_".join(dtype.name for dtype in dtypes)
                    dispatcher = begun.setdefault(dtypes, _dispatcher(function, label, flags))
                    ready[dtypes] = _compile(dispatcher, tuple(map(numba.typeof, arguments)), flags)
                dispatchers.append(ready[dtypes])
            return ready[dtypes](*arguments)

        return cast(Function, update_wrapper(call, function))

    return decorate


@contextmanager
def _compiling() -> Iterator[None]:
    """Stops `clock_without_compiling`, and the garbage collector."""
    global _compile_time
    began, was_enabled = time.perf_counter(), gc.isenabled()
    gc.disable()  # the compiler makes so many objects that Python would search all of the program's own for garbage
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
    seconds, last_end = _compile_time
    now = time.perf_counter()
    _compile_time = seconds + now - max(began, last_end), now


def _dispatcher(function: Any, label: str, flags: dict[str, Any]) -> Any:
    copy = FunctionType(function.__code__, function.__globals__, f"{function.__name__}_{label}")
    # The name is short, because it is part of the cache's paths, and Windows allows those only 260 characters.
    copy.__qualname__ = f"{_SOURCE_MARK}_t{_digest(part.encode() for part in (_TARGET, copy.__name__))}"
    try:
        return numba.njit(cache=bool(SOURCES), **flags)(copy)  # a zipped install has no sources to digest
    except RuntimeError:  # no writable folder: compile in each process
        return numba.njit(**flags)(copy)


def _compile(dispatcher: Any, signature: tuple[Any, ...], flags: dict[str, Any]) -> Any:
    """A dispatcher that holds `signature`. A fault in the disk cache costs a compile, and is never an error."""
    for _ in range(2):
        try:
            dispatcher.compile(signature)
            break
        except TimeoutError:  # an OSError, but from the caller's alarm
            raise
        except (OSError, EOFError, pickle.UnpicklingError) as error:  # a full disk, or a file cut short
            if dispatcher.signatures:  # it was compiled, and could not be saved
                warnings.warn(
                    f"fastsvm cannot keep its compiled code ({getattr(error, 'strerror', error)}), so every process "
                    "will compile it again. Set NUMBA_CACHE_DIR to a short path on a disk with room.",
                    stacklevel=1,
                )
            _discard(dispatcher, lambda name: dispatcher.py_func.__qualname__ in name)
    else:
        return numba.njit(**flags)(dispatcher.py_func)
    if dispatcher.stats.cache_misses:
        _discard(dispatcher, lambda name: _SOURCE_MARK not in name)
    return dispatcher


def _discard(dispatcher: Any, unwanted: Callable[[str], bool]) -> None:
    """Delete some of our own files from a dispatcher's cache folder. Numba does not promise the form of their names."""
    if folder := dispatcher.stats.cache_path:
        with suppress(OSError):
            for path in Path(folder).glob(f"*.s{'?' * 10}_t{'?' * 10}-*.nb[ci]"):
                if unwanted(path.name):
                    path.unlink(missing_ok=True)
