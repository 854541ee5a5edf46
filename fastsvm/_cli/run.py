"""The command run, which runs a Python program as `python` would, with scikit-learn patched.

It reads its own options, because those of the other commands need NumPy, which the program must be the first to import.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec, module_from_spec
from itertools import takewhile
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from fastsvm._patch.switch import patch_sklearn

RUN_SUMMARY = "Run a Python program, with scikit-learn's SVMs on fastsvm's solvers."


def run(words: Sequence[str]) -> None:
    """The program's errors and its exit status are not caught."""
    usage = "%(prog)s [--always] [--verbose] (SCRIPT | -m MODULE) [ARGS ...]"
    parser = argparse.ArgumentParser("fastsvm run", usage, RUN_SUMMARY, allow_abbrev=False)
    parser.add_argument("--always", action="store_true", help="also take the fits that are too small to gain")
    parser.add_argument("--verbose", action="store_true", help="say who solved each fit, and why")
    parser.add_argument("-m", action="store_true", help="the next word names a module, and not a script")
    own = list(takewhile(lambda word: word.startswith("-"), words))
    options, program = parser.parse_args(own), words[len(own) :]
    if not program:
        parser.error("name a script, or a module after -m")
    patch_sklearn(always=options.always, verbose=options.verbose)
    sys.argv[:] = program
    if not sys.flags.safe_path:  # Python has put a folder first on the path, for fastsvm and not for this program
        sys.path[0] = os.getcwd() if options.m else os.path.dirname(os.path.realpath(program[0]))
    try:
        main, code = _module(program[0]) if options.m else _script(program[0])
    except (ModuleNotFoundError, OSError) as error:
        parser.error(str(error))
    # runpy would put our own __main__ back at the last line, and a thread or atexit could then not pickle the classes.
    sys.modules["__main__"] = main
    exec(code, vars(main))


def _script(path: str) -> tuple[ModuleType, CodeType]:
    main = ModuleType("__main__")
    main.__file__ = os.path.abspath(path)
    return main, compile(Path(path).read_bytes(), main.__file__, "exec")


def _module(name: str) -> tuple[ModuleType, CodeType]:
    spec: Any = find_spec(name)
    if spec is None:
        raise ModuleNotFoundError(f"No module named {name!r}")
    if spec.submodule_search_locations is not None:
        return _module(f"{name}.__main__")
    main = module_from_spec(spec)
    main.__name__, sys.argv[0] = "__main__", spec.origin
    return main, spec.loader.get_code(name)
