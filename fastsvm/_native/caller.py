"""Warnings that point at the user's line."""

import inspect
import warnings
from itertools import takewhile
from traceback import walk_stack


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Blame the first frame outside this package and scikit-learn, whose mixins and pipelines may have called us."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(inspect.currentframe()))
    inside = (name.partition(".")[0] in ("fastsvm", "sklearn") for name in modules)
    warnings.warn(message, category, stacklevel=1 + sum(1 for _ in takewhile(bool, inside)))
