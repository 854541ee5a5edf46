"""Reads the cells of a column as numbers, times or words, whatever type the file or the library gave them."""

import math
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from fastsvm._native.arrays import Vector
from fastsvm._native.caller import depth_of_caller
from fastsvm._tables.times import time_of

_FLAGS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_DURATION = re.compile(r"-?\d+ days?|(-?\d+ days?,? \+?)?\d+:\d\d:\d\d(\.\d+)?")  # as Python and pandas write one


def each(read: Callable[[Any], Any], column: pd.Series) -> list[Any]:
    """`read` for every cell. It is called once for each distinct one."""
    try:
        return list(map(cache(read), column.tolist()))
    except TypeError as error:
        raise ValueError(f"The column {column.name!r} holds lists or the like. Give each part a column.") from error


def spelling(cell: Any) -> str:
    """A gap is empty. A number goes by its value, as pandas may read it as text in one file alone."""
    if not isinstance(cell, str) and pd.isna(cell):
        return ""
    text = str(cell.start_time if isinstance(cell, pd.Period) else cell)
    value = _decimal(text)
    is_long_code = abs(value) >= 2**53 and text.isdigit()  # whose last digits a float would lose
    return text if math.isnan(value) or is_long_code else f"{value:.16g}"


def folded(text: str) -> str:
    """Without regard to case, spacing or the encoding of accents."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _decimal(text: str) -> float:
    with suppress(ValueError):
        return math.nan if "_" in text else float(text)  # which would take 1_2 for 12
    return math.nan


def number_of(text: str) -> float:
    """NaN if it cannot be read. A flag is 0 or 1, and a duration is in days."""
    if _DURATION.fullmatch(text):
        with suppress(ValueError, OverflowError):
            return pd.Timedelta(text).total_seconds() / 86_400
    return _FLAGS.get(text.strip().lower(), _decimal(text))


def values_of(
    column: pd.Series, kind: str, form: str | None, gap_words: Collection[str], is_flag: bool = False
) -> Vector:
    """A column of numbers or dates as floats, with NaN for a gap."""
    dtype, unread = column.dtype, []
    if kind == "number" and dtype.kind in "biuf":
        values = column.to_numpy(np.float64) if isinstance(dtype, np.dtype) else column.to_numpy(float, na_value=np.nan)
    elif kind == "date" and dtype.kind == "M" and isinstance(dtype, np.dtype):
        values = (column.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    else:
        from_text = number_of if kind == "number" else partial(time_of, form=form)

        def read(cell: Any) -> float:
            if math.isnan(value := from_text(text := spelling(cell))) and text and folded(text) not in gap_words:
                unread.append(text)
            return value

        values = np.array(each(read, column), np.float64)
    if wrong := [text for text in unread if is_flag or has_digit(text)] or values[np.isinf(values)].tolist():
        raise ValueError(f"The column {column.name!r} holds {str(wrong[0])!r}, {_remedy(column.name, kind, form)}")
    if unread:
        warnings.warn(
            f"The column {column.name!r} holds {kind}s, so its words {sorted(unread)[:5]} are taken for gaps. If they "
            "are, name them in read_csv's na_values. If not, replace them.",
            stacklevel=depth_of_caller(),
        )
    return values


def _remedy(name: Any, kind: str, form: str | None) -> str:
    if kind == "date":
        return (
            f"but a date must be in the form {form or '2020-12-31'!r}, with its century if that is in doubt. Use "
            f"pandas.to_datetime, or state its format, as in TableEncoder(kinds={{{name!r}: '%d/%m/%y'}})."
        )
    return (
        "but a number must be finite, and written as 1234.5 is. Use read_csv's decimal, thousands and na_values, or "
        f"pandas.to_numeric. If it holds something else, say what, as in TableEncoder(kinds={{{name!r}: 'words'}})."
    )


def numbers_to_draw(column: pd.Series, kind: str, form: str | None) -> Vector:
    """Numbers as they are, dates in years, and anything else numbered in alphabetical order."""
    texts = each(spelling, column)
    if kind == "date":
        return 1970 + np.array([time_of(text, form) for text in texts]) / 365.2425
    return np.array(list(map(number_of, texts))) if kind == "number" else pd.factorize(np.array(texts, object), True)[0]
