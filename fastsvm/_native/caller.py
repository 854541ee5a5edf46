"""Finds the user's line, for a warning to point at."""

import inspect
from itertools import takewhile
from pathlib import Path
from traceback import walk_stack


def depth_of_caller() -> int:
    package = Path(__file__).parent.parent
    inside = (Path(frame.f_code.co_filename).is_relative_to(package) for frame, _ in walk_stack(inspect.currentframe()))
    return sum(1 for _ in takewhile(bool, inside))
