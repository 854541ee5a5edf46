"""Finds the user's line, for a warning to point at."""

import inspect
from itertools import takewhile
from traceback import walk_stack


def depth_of_caller() -> int:
    """That of the first frame outside this package and scikit-learn, whose mixins and pipelines may have called us."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(inspect.currentframe()))
    inside = (name.partition(".")[0] in ("fastsvm", "sklearn") for name in modules)
    return sum(1 for _ in takewhile(bool, inside))
