"""Whether the feature indices in a file start at 0 or at 1."""

import numpy as np


def check_choice(zero_based: bool | str) -> None:
    if not (isinstance(zero_based, bool | np.bool_ | int) or zero_based == "auto"):
        raise ValueError(f"zero_based must be True, False or 'auto'; got {zero_based!r}.")


def first_index(zero_based: bool | str, has_zero: bool) -> int:
    return int(not (has_zero if zero_based == "auto" else zero_based))


def unexpected_zero(reason: str | None = None) -> str:
    return f"index 0 appears, but indices are expected to start at 1 {reason or '(zero_based=False).'}"
