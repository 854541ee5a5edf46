"""Decides what a column is, from its cells alone."""

import re
import warnings
from collections import Counter
from collections.abc import Collection
from functools import cache

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from fastsvm._native.arrays import spaced
from fastsvm._tables.cells import each, folded, has_digit, number_of, spelling, time_of

# docs/tables.md states each of these.
_MOST_CODES = 20  # distinct values that are simply categories, whatever they look like
_YEARS = 1500, 2200
# One number with a currency, a unit or separators. It is never read, as 1,234 has two meanings, but only refused.
_DRESSED_NUMBER = re.compile(r"(\W*|\D+(?=\d+[.,]\d))\d[\d.,' ]*\W?[^\d ]{0,6}")
# Spreadsheets write these, and pandas does not guess them.
_SHORT_DATES = "%m/%d/%y", "%d/%m/%y", "%y/%m/%d", "%d.%m.%y", "%d-%b-%y", "%b-%y"
_SHORT_FORMS = *_SHORT_DATES, *(f"{date} %H:%M" for date in _SHORT_DATES), "%H:%M", "%I:%M %p"
_GUESSED, _TRIED = 8, 50  # values of a column


@cache
def gap_words() -> list[str]:
    """The words that skrub reads as gaps, such as "?" and "n/a". As a list, they let a fitted encoder do without it."""
    from skrub import Cleaner

    steps = Cleaner().fit(pd.DataFrame({"words": ["a", "b"]})).all_processing_steps_["words"]
    return sorted({folded(word) for step in steps for word in getattr(step, "null_strings_", ())})


def kind_of(column: pd.Series, gaps: Collection[str]) -> str:
    """One of `TableEncoder`'s kinds or, for dates that do not begin with their year, their format."""
    if column.dtype.kind in "biuf":
        is_whole = column.dtype.kind in "iu" or (column.dtype.kind == "f" and column.hasnans)  # a gap makes floats
        return "identifier" if is_whole and _number_the_rows(column.dropna().to_numpy(float)) else "number"
    counts = Counter(each(spelling, column))
    counts = Counter({text: count for text, count in counts.items() if folded(text) not in gaps})
    texts, n_known = list(counts), counts.total()
    is_varied = len(texts) > min(_MOST_CODES, n_known / 2)
    if column.dtype.type is not pd.CategoricalDtype.type:  # which Arrow's dictionaries have too
        numbers = np.array(list(map(number_of, texts)))
        if not np.isnan(numbers).any():
            return "identifier" if len(texts) == n_known and _number_the_rows(numbers) else "number"
        if dates := _dates(column.name, [text for text in texts if has_digit(text)], len(texts), is_varied):
            return dates
        if is_varied and _seem_numbers(texts, ~np.isnan(numbers)):
            return "number"  # so that what cannot be read is refused
    counts = Counter(map(folded, counts.elements()))
    singles = [text for text, count in counts.items() if count == 1]
    if len(singles) <= max(_MOST_CODES, n_known / 2):
        return "words"
    if 2 * sum(" " in text for text in singles) > len(singles):
        return "text"
    return "identifier" if len(singles) > 0.9 * n_known else "words"


def _number_the_rows(values: np.ndarray) -> bool:
    """So many measurements in so short a range would have about ten ties or more. Years need have none."""
    if not len(values) or (values != np.rint(values)).any() or len(np.unique(values)) < len(values):
        return False
    are_years = _YEARS[0] <= values.min() and values.max() <= _YEARS[1]
    return bool(20 * (np.ptp(values) + 1) < len(values) ** 2) and not are_years


def _seem_numbers(texts: list[str], is_read: np.ndarray) -> bool:
    """Whether most are numbers, and hardly any are codes such as V57."""
    unread = [folded(text) for text, read in zip(texts, is_read, strict=True) if not read]
    others = [text for text in unread if len(text) > 40 or not _DRESSED_NUMBER.fullmatch(text)]
    n_codes = sum(text[0].isalpha() and has_digit(text) for text in others)
    return 2 * len(others) < len(texts) and 10 * n_codes <= len(texts)


def _dates(name: object, texts: list[str], n_distinct: int, is_varied: bool) -> str | None:
    """The kind or the format that reads most of these, if that is most of a column's distinct values."""
    sample = [text for place in spaced(len(texts), _TRIED) if np.isnan(time_of(text := texts[place], None))]
    with warnings.catch_warnings(action="ignore"):  # that a date does not have its day first
        guessed = [text.strip() for text in sample[:: 1 + len(sample) // _GUESSED] if len(text) < 50]
        forms = {guess_datetime_format(text, dayfirst=first) for text in guessed for first in (False, True)}
    forms = {form for form in forms if form and not re.match("%Y.?%d", form)}  # nobody writes that

    def times(some: list[str], form: str | None) -> np.ndarray:
        return np.array([time_of(text, form) for text in some])

    plausible = (form for form in (*sorted(forms), *_SHORT_FORMS) if np.isfinite(times(sample, form)).any())
    readings = {form: times(texts, form) for form in (None, *plausible)}
    most = max(np.isfinite(each).sum() for each in readings.values())
    if 2 * most <= n_distinct or (most < len(texts) and not is_varied):
        return None
    first, *rivals = (form for form, each in readings.items() if np.isfinite(each).sum() == most)
    for rival in rivals if most == len(texts) else ():
        if (differs := readings[first] != readings[rival]).any():
            raise ValueError(
                f"The dates in the column {name!r}, such as {texts[differs.argmax()]!r}, may be written as {first} or "
                f"as {rival}. Say which, as in TableEncoder(kinds={{{name!r}: {rival!r}}})."
            )
    return first or "date"
