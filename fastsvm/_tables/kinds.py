"""Decides what a column is, from its cells alone."""

import re
from collections import Counter
from collections.abc import Collection
from functools import cache

import numpy as np
import pandas as pd

from fastsvm._native.arrays import spaced
from fastsvm._tables.cells import ORDERS, each, folded, has_digit, number_of, spelling, time_of

# docs/tables.md states each of these.
_MOST_CODES = 20  # distinct values that are simply categories, whatever they look like
_YEARS = 1500, 2200
# One number with a symbol or separators. It is never read, as 1,234 has two meanings, but only refused.
_DRESSED_NUMBER = re.compile(r"(\W*|\w{1,3}[$€£¥] ?|\D+(?=\d+[.,]\d))\d[\d.,' ]*\W?")
_LEAST_COUNTS = 5  # distinct numbers, beside which one word is taken for a gap
_TRIED = 50  # values of a column, of which some must be dates before the rest are read


@cache
def gap_words() -> list[str]:
    """The words that skrub reads as gaps, such as "?" and "n/a". As a list, they let a fitted encoder do without it."""
    from skrub import Cleaner

    steps = Cleaner().fit(pd.DataFrame({"words": ["a", "b"]})).all_processing_steps_["words"]
    return sorted({folded(word) for step in steps for word in getattr(step, "null_strings_", ())})


def kind_of(column: pd.Series, gaps: Collection[str]) -> str:
    """One of `TableEncoder`'s kinds or, for dates such as 31/12/2020, one of `ORDERS`."""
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
        if dates := _dates(column.name, texts, is_varied):
            return dates
        if _seem_numbers(texts, ~np.isnan(numbers), is_varied):
            return "number"  # so that what cannot be read is refused
    counts = Counter(map(folded, counts.elements()))
    singles = [text for text, count in counts.items() if count == 1]
    if len(singles) <= max(_MOST_CODES, n_known / 2):
        return "words"
    if 2 * sum(" " in text or "," in text for text in singles) > len(singles):
        return "text"
    return "identifier" if len(singles) > 0.9 * n_known else "words"


def _number_the_rows(values: np.ndarray) -> bool:
    """So many measurements in so short a range would have about ten ties or more. Years need have none."""
    if not len(values) or (values != np.rint(values)).any() or len(np.unique(values)) < len(values):
        return False
    are_years = _YEARS[0] <= values.min() and values.max() <= _YEARS[1]
    return bool(20 * (np.ptp(values) + 1) < len(values) ** 2) and not are_years


def _seem_numbers(texts: list[str], is_read: np.ndarray, is_varied: bool) -> bool:
    """Whether most are numbers, with or without a unit, and hardly any are codes such as V57."""
    unread = [folded(text) for text, read in zip(texts, is_read, strict=True) if not read]
    if not is_varied:
        return len(unread) == 1 and not has_digit(unread[0]) and is_read.sum() >= _LEAST_COUNTS
    others = [text for text in unread if len(text) > 40 or not _DRESSED_NUMBER.fullmatch(text)]
    units = Counter("".join(filter(str.isalpha, text)) for text in others if not text[0].isalpha())
    n_with_unit = max((count for unit, count in units.items() if unit), default=0)
    n_codes = sum(text[0].isalpha() and has_digit(text) for text in others)
    return 2 * (len(others) - n_with_unit) < len(texts) and 10 * n_codes <= len(texts)


def stated_dates(column: pd.Series) -> str:
    """`kind_of`, for a column that the user has said to hold dates."""
    return _dates(column.name, sorted(set(each(spelling, column))), True) or "date"


def _dates(name: object, distinct: list[str], is_varied: bool) -> str | None:
    """The kind or the order that reads most of these, if over a quarter are dates. A few categories must all be."""
    texts = list(filter(has_digit, distinct))
    sample = [texts[place] for place in spaced(len(texts), _TRIED)]
    if not any(np.isfinite(time_of(text, order)) for text in sample for order in ORDERS):
        return None
    plain = np.array([time_of(text, None) for text in texts])
    rest = [text for text, time in zip(texts, plain, strict=True) if np.isnan(time)]
    readings = np.array([[time_of(text, order) for text in rest] for order in ORDERS])
    n_read = np.isfinite(readings).sum(axis=1)
    n_unread = len(rest) - n_read.max()
    if 4 * (len(texts) - n_unread) <= len(distinct) or (n_unread and not is_varied):
        return None
    if (n_read == len(rest)).all() and (differs := readings[0] != readings[1]).any():
        raise ValueError(
            f"The dates in the column {name!r}, such as {rest[differs.argmax()]!r}, have two readings. Say which is "
            f"meant, with TableEncoder(kinds={{{name!r}: 'day first'}}) or 'month first'."
        )
    return ORDERS[n_read.argmax()] if n_read.any() else "date"
