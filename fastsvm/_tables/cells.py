"""Reads the cells of a column as numbers, times or words, whatever type the file or the library gave them."""

import datetime
import math
import re
import unicodedata
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from dateutil import parser

from fastsvm._native.arrays import Vector
from fastsvm._native.caller import warn

ORDERS = "day first", "month first"
YEAR_DAYS = 365.2425

_FLAGS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_DURATION = re.compile(r"-?\d+ days?|(-?\d+ days?,? \+?)?\d+:\d\d:\d\d(\.\d+)?")  # as Python and pandas write one
_EPOCH, _DAY = datetime.datetime(1970, 1, 1), datetime.timedelta(1)
_UNSAID = datetime.datetime(1, 1, 1)  # what the parser takes for the parts that a text lacks
_MONTH = parser.parserinfo().month
_LONGEST_DATE = 60  # characters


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


def time_of(text: str, form: str | None) -> float:
    """Days since 1970 on the clock of its own time zone, or NaN. As in pandas the parser is dateutil's.

    `form` is a format or one of `ORDERS`. A date that begins with its year, or that names its month, needs none.
    """
    text = text.strip()
    if form and form not in ORDERS:
        with suppress(ValueError):  # a file that was read as numbers has lost its leading zeros
            return _days(datetime.datetime.strptime(text.zfill(len(_EPOCH.strftime(form)) * text.isdigit()), form))
    with suppress(ValueError):
        return _days(datetime.datetime.fromisoformat(text))
    with suppress(ValueError, ArithmeticError):
        if len(text) <= _LONGEST_DATE and (time := _parsed_time(text, form)):
            return _days(time)
    return math.nan


def _parsed_time(text: str, form: str | None) -> datetime.datetime | None:
    """Keeps the parser from guessing. It takes even 6-2 or 1234,5, and swaps the day and the month where it must."""
    if re.fullmatch(r"\d{4}.?Q\d", text):
        return pd.Period(f"{text[:4]}Q{text[-1]}").start_time
    starts_with_time = re.match(r"\d\d?:\d\d", text)
    if starts_with_time and (time := parser.parse(text, default=_UNSAID, ignoretz=True)).year == _UNSAID.year:
        return time.replace(year=_EPOCH.year)
    year_is_clear = re.match(r"\d{4}([-/]\d|\.\d+\.\d)|\d\d?[-/]\d{4}$", text)
    is_plain = year_is_clear or any(map(_MONTH, re.findall("[a-zA-Z]+", text)))
    first = None if is_plain else re.match(r"(\d\d?)[-/.]\d\d?[-/.]\d\d", text)
    if not (is_plain or (first and form in ORDERS)):
        return None
    is_day_first = bool(first) and form == ORDERS[0]
    time = parser.parse(text, default=_UNSAID, dayfirst=is_day_first, ignoretz=True)
    is_swapped = first and int(first[1]) != (time.day if is_day_first else time.month)
    # A year of two digits that lands in the future is more likely of another century, or is not the year at all.
    is_doubtful = str(time.year) not in text and not _UNSAID.year < time.year <= datetime.date.today().year + 1
    return None if is_swapped or is_doubtful else time


def _days(time: datetime.datetime) -> float:
    return (time.replace(tzinfo=None) - _EPOCH) / _DAY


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
        warn(
            f"The column {column.name!r} holds {kind}s, so its words {sorted(unread)[:5]} are taken for gaps. If they "
            "are, name them in read_csv's na_values. If not, replace them."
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
        return 1970 + np.array([time_of(text, form) for text in texts]) / YEAR_DAYS
    return np.array(list(map(number_of, texts))) if kind == "number" else pd.factorize(np.array(texts, object), True)[0]
