"""How much each column counts in a distance: the features that it becomes.

What is learnt of a column is a *part*, which is a dict of plain values and scikit-learn's classes. Pickles hold these,
so their keys must not be renamed.
"""

from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer

from fastsvm._native.arrays import Array, Index, Vector, arange
from fastsvm._native.caller import warn
from fastsvm._tables.cells import YEAR_DAYS, each, folded, spelling, values_of

Part = dict[str, Any]

# docs/tables.md states each of these.
_LEAST_OF_WORD, _MOST_WORDS = 2, 2000
_LONGEST_CASED = 2  # letters in a code such as Aa or mW, whose case may be what tells it from another
_LEAST_UNSEEN = 20  # rows
_KNOTS = 256  # between which a rank is interpolated
_OUTLYING_SHARE = 0.005  # at each end of a column, which has no say in its standard deviation
_LIMIT = 4.0  # standard deviations, which a squashed value approaches
_CYCLE_DAYS = {"year": YEAR_DAYS, "week": 7.0, "day": 1.0}
_WORD_SIZE = 0.5  # so that two words lie as far apart in L1 as the values of a flag, or as two typical numbers


def fitted_part(column: pd.Series, kind: str, form: str | None, gaps: Collection[str]) -> Part:
    """Every part has `suffixes`, which follow the column's name in those of its features."""
    if kind == "words":
        return _words_part(column, gaps)
    if kind == "text":
        return _text_part(column)
    if kind == "identifier":
        return {"suffixes": [""]}  # a feature of zeros, so that every column has its place in an explanation
    values = values_of(column, kind, form, gaps)
    known = values[~np.isnan(values)]
    cycles = _cycles(known) if kind == "date" and len(known) else []
    marks_gaps = 0 < len(known) < len(values)
    suffixes = ["", *(f"_{cycle}_{wave}" for cycle in cycles for wave in ("cos", "sin")), *["_missing"] * marks_gaps]
    return _scale(known) | {"form": form, "cycles": cycles, "marks_gaps": marks_gaps, "suffixes": suffixes}


def _linear_scale(centre: float, factor: float, is_flag: bool = False) -> Part:
    return {"centre": centre, "factor": factor, "limit": np.inf, "knots": [0.0], "ranks": [0.0], "is_flag": is_flag}


def _scale(known: Vector) -> Part:
    """The mean of the standardised rank and the standardised value, which is squashed.

    The rank keeps the bulk of a column apart beside a long tail or a -999, and the value keeps the tail apart.
    """
    distinct, counts = np.unique(known, return_counts=True)
    if len(distinct) < 2:
        return _linear_scale(0.0, 0.0, is_flag=distinct.tolist() == [1])
    if len(distinct) == 2:  # dividing a rare flag by its standard deviation would let it swamp every distance
        return _linear_scale(float(known.mean()), 1 / float(np.ptp(known)), distinct.tolist() == [0, 1])
    ranks = counts.cumsum() - counts / 2 - len(known) / 2
    ranks /= 2 * np.sqrt(np.average(ranks**2, weights=counts))
    quantiles = counts.cumsum().searchsorted(np.linspace(0, len(known), _KNOTS))
    kept = np.unique(quantiles) if len(distinct) > _KNOTS else slice(None)
    usual = known.clip(*np.quantile(known, [_OUTLYING_SHARE, 1 - _OUTLYING_SHARE]))
    usual = usual if np.ptp(usual) else known
    size = np.abs(usual).max()  # so that the squares neither overflow nor underflow
    squashed = _linear_scale(float((usual / size).mean() * size), 0.5 / float((usual / size).std() * size))
    return squashed | {"limit": _LIMIT / 2, "knots": distinct[kept], "ranks": ranks[kept]}


def _cycles(days: Vector) -> list[str]:
    return [name for name, length in _CYCLE_DAYS.items() if np.ptp(days) > 2 * length and np.ptp(days % length) > 0.01]


def _words_part(column: pd.Series, gaps: Collection[str]) -> Part:
    """`exact` and `folded` give the feature of a word by its spelling, and `other` is that of any other word."""
    counts: Counter[str] = Counter()
    spellings = Counter(each(spelling, column))
    short = Counter(folded(text) for text in spellings if len(text) <= _LONGEST_CASED and text.isalpha())
    for text, count in spellings.items():
        word = folded(text)
        counts["" if word in gaps else text if short[word] > 1 and len(text) <= _LONGEST_CASED else word] += count
    by_count = sorted(counts, key=lambda word: (-counts[word], word))
    words = sorted(word for word in by_count[:_MOST_WORDS] if counts[word] >= _LEAST_OF_WORD)
    places = {word: place for place, word in enumerate(words)}
    any_case = {folded(word): places[word] for word in by_count[::-1] if word in places}
    other = len(words) if len(words) < len(counts) else None
    return {
        "exact": places,
        "folded": any_case | dict.fromkeys(gaps if "" in places else (), places.get("")),
        "other": other,
        "size": _WORD_SIZE,
        "suffixes": [f"_{word}" for word in words] + ["_other words"] * (other is not None),
    }


def _text_part(column: pd.Series) -> Part:
    """It is that of an identifier if no word tells some rows from others."""
    vectorizer = TfidfVectorizer(min_df=_LEAST_OF_WORD, max_df=0.99, max_features=_MOST_WORDS, sublinear_tf=True)
    try:
        words = vectorizer.fit(_texts(column)).get_feature_names_out()
    except ValueError:
        return {"suffixes": [""]}
    return {"vectorizer": vectorizer, "suffixes": [f"_{word}" for word in words]}


def _texts(column: pd.Series) -> list[str]:
    return each(lambda cell: folded(spelling(cell)), column)


def entries_of(column: pd.Series, kind: str, part: Part, gaps: Collection[str]) -> tuple[Index, Index, Vector]:
    """The row, the feature and the value of each entry of the column's features."""
    if "vectorizer" in part:
        matrix = part["vectorizer"].transform(_texts(column)).tocoo()
        return matrix.row, matrix.col, matrix.data
    if kind == "words":

        def place_of(cell: Any) -> int:
            place = part["exact"].get(text := spelling(cell))
            place = part["folded"].get(folded(text), part["other"]) if place is None else place
            return -1 if place is None else place

        places = np.array(each(place_of, column), np.int64)
        _warn_if_all_unseen(column, places, part)
        rows = np.flatnonzero(places >= 0)
        return rows, places[rows], np.full(len(rows), part["size"], np.float64)
    if not (part.get("factor") or part.get("marks_gaps")):
        return arange(0), arange(0), np.zeros(0)
    features = _of_values(values_of(column, kind, part["form"], gaps, part["is_flag"]), part)
    rows, places = features.nonzero()
    return rows, places, features[rows, places]


def _warn_if_all_unseen(column: pd.Series, places: Index, part: Part) -> None:
    """A few new words are to be expected. Nothing but new ones, or flags and numbers for words, is another spelling."""
    is_unseen = places == (-1 if part["other"] is None else part["other"])
    is_blank = places == part["exact"].get("", -2)
    least = 1 if column.dtype.kind in "bf" and part["other"] is None else _LEAST_UNSEEN
    if is_unseen.sum() >= least and (is_unseen | is_blank).all() and any(part["exact"]) and column.notna().any():
        warn(
            f"The column {column.name!r} holds none of the words that it was fitted on, such as "
            f"{[word for word in part['exact'] if word][:3]}, so it counts for nothing. Is it written in another way?"
        )


def _of_values(values: Vector, part: Part) -> Array:
    """A gap gets zeros, which are the means."""
    scaled = (values - part["centre"]) * part["factor"]
    features = [scaled / np.hypot(1, scaled / part["limit"]) + np.interp(values, part["knots"], part["ranks"])]
    for name in part["cycles"]:
        angles = 2 * np.pi * values / _CYCLE_DAYS[name]
        features += np.cos(angles), np.sin(angles)
    is_tick = part["is_flag"] and not part["factor"]  # it was 1 or nothing, so a later 0 means nothing too
    is_gap = values != 1 if is_tick else np.isnan(values)
    filled = np.where(is_gap, 0.0, features)
    return (np.vstack([filled, is_gap]) if part["marks_gaps"] else filled).T
