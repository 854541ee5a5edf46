"""The command run, which runs a Python program as `python` would, with scikit-learn patched.

It reads its own options, because those of the other commands need NumPy, which the program must be the first to import.
"""

import argparse
import os
import runpy
import sys
from collections.abc import Sequence
from itertools import takewhile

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
    if not (options.m or os.path.exists(program[0])):
        parser.error(f"there is no file {program[0]}")

    patch_sklearn(always=options.always, verbose=options.verbose)
    sys.argv[:] = program
    if not sys.flags.safe_path:  # Python has put a folder first on the path, for fastsvm and not for this program
        sys.path[0] = os.getcwd() if options.m else os.path.dirname(os.path.realpath(program[0]))
    if options.m:
        runpy.run_module(program[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(os.path.abspath(program[0]), run_name="__main__")
