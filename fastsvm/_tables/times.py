"""Reads a date or a time from text. The parser is dateutil's, as in pandas, but it is kept from guessing."""

import datetime
import math
import re
from contextlib import suppress

import pandas as pd
from dateutil import parser

ORDERS = "day first", "month first"

_EPOCH, _DAY = datetime.datetime(1970, 1, 1), datetime.timedelta(1)
_UNSAID = datetime.datetime(1, 1, 1)  # what the parser takes for the parts that a text lacks
_MONTH = parser.parserinfo().month
_LONGEST = 60  # characters


def time_of(text: str, form: str | None) -> float:
    """Days since 1970 on the clock of its own time zone, or NaN.

    `form` is a format or one of `ORDERS`. A date that begins with its year, or that names its month, needs none.
    """
    text = text.strip()
    if form and form not in ORDERS:
        with suppress(ValueError):  # a file that was read as numbers has lost its leading zeros
            return _days(datetime.datetime.strptime(text.zfill(len(_EPOCH.strftime(form)) * text.isdigit()), form))
    with suppress(ValueError):
        return _days(datetime.datetime.fromisoformat(text))
    with suppress(ValueError, ArithmeticError):
        if len(text) <= _LONGEST and (time := _parsed(text, form)):
            return _days(time)
    return math.nan


def _parsed(text: str, form: str | None) -> datetime.datetime | None:
    """The parser takes almost anything, such as 6-2 or 1234,5, and swaps the day and the month where it must."""
    if re.fullmatch(r"\d{4}.?Q\d", text):
        return pd.Period(f"{text[:4]}Q{text[-1]}").start_time
    if (
        re.match(r"\d\d?:\d\d", text)
        and (time := parser.parse(text, default=_UNSAID, ignoretz=True)).year == _UNSAID.year
    ):
        return time.replace(year=_EPOCH.year)
    is_plain = re.match(r"\d{4}([-/]\d|\.\d+\.\d)|\d\d?[-/]\d{4}$", text) or any(
        map(_MONTH, re.findall("[a-zA-Z]+", text))
    )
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
