"""The syntax of LIBSVM's rows. The compiled `scan` reads those that are well formed; `fault` says why one is not."""

import math
import re
import unicodedata
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.jit import compiled, helper

_INDEX_LIMIT = 10**18
_TAB, _NEWLINE, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _COLON, _E, _Q, _I, _D = b"\t\n #+-.09:eqid"
_LOWER_CASE = 32
_FULL = 10**17  # one more digit may not fit in int64
_GREATEST_POWER = 270  # leaves room for the digits and for the low halves of products

COUNTS = re.compile(r"[ \t]*(\d{1,18})[ \t]+(\d{1,18})[ \t]+(\d{1,18})[ \t]*(?:#.*)?", re.ASCII)
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_INDEX = re.compile(r"\+?0*(\d+)", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f]")
_FIELD = re.compile(r"([^ \t:]*)(?:([ \t]*:)[ \t]*([^ \t]*))?[ \t]*")
FORM = "A row is a label and then index:value pairs, as in '1 1:0.5 3:-2'."
_MULTILABEL = "pass multilabel=True, or --multilabel on the command line."
_TABLE = (
    "This looks like a CSV file or another table: read it with pandas.read_csv, and either use it from Python or "
    f"write it with fastsvm.io.save_libsvm_data. {FORM}"
)


class Rows(NamedTuple):
    labels: Vector
    lines: Index  # counted from 0
    X: sp.csr_array  # with the indices as written, and rising within each row


def scan(lines: str) -> Rows | None:
    """The rows in `lines`, or None if any is malformed, repeats an index or holds a number beyond float64."""
    raw = lines.encode("ascii", "replace") + b"\n"
    text = np.frombuffer(raw, np.uint8)
    most_values = np.count_nonzero(text == _COLON)
    most_rows = np.count_nonzero(text == _NEWLINE)
    numbers = np.zeros(most_values + most_rows)
    spans = np.empty((len(numbers), 2), np.int64)
    indices = np.empty(most_values, np.int64)
    starts = np.zeros(most_rows + 1, np.int64)
    line_numbers = np.empty(most_rows, np.int64)
    count = _scan(text, _powers_of_ten(), numbers, spans, indices, starts, line_numbers)
    if count < 0:
        return None
    undecided = np.flatnonzero(np.isnan(numbers))
    numbers[undecided] = [float(raw[start:stop]) for start, stop in spans[undecided].tolist()]
    if np.isinf(numbers[undecided]).any():
        return None
    size = starts[count]
    block = sp.csr_array((numbers[:size], indices[:size], starts[: count + 1]), shape=(count, _INDEX_LIMIT))
    block.sort_indices()
    if not block.has_canonical_format:
        return None
    return Rows(numbers[most_values : most_values + count], line_numbers[:count], block)


@cache
def _powers_of_ten() -> Array:
    """Each power of ten as the sum of two floats, which is good to 106 bits."""
    exact = [Fraction(10) ** power for power in range(-_GREATEST_POWER, _GREATEST_POWER + 1)]
    return np.array([(float(power), float(power - Fraction(float(power)))) for power in exact])


@helper
def _nearest_float(digits: int, high: float, low: float, cut_short: bool) -> float:
    """The float nearest to digits * (high + low), or NaN where 100 bits of the product cannot tell.

    If `cut_short`, the true digits lie between `digits` and `digits + 1`.
    """
    leading = float(digits)
    product = leading * high
    # Dekker's product: halves of 26 bits multiply exactly, which recovers what rounding took from `product`.
    a, b = leading * 134217729.0, high * 134217729.0
    a, b = a - (a - leading), b - (b - high)
    rest = ((a * b - product) + a * (high - b) + (leading - a) * b) + (leading - a) * (high - b)
    rest += leading * low + (digits - np.int64(leading)) * high
    doubt = product * 1e-29
    least, most = product + (rest - doubt), product + (rest + doubt + (high if cut_short else 0.0))
    return least if least == most else np.nan


@compiled()
def _scan(
    text: Array, powers: Array, numbers: Vector, spans: Index, indices: Index, starts: Index, lines: Index
) -> int:
    """The count of rows, or -1. `text` ends in a newline, which stops every loop.

    `numbers` gets the values and, from `len(indices)` on, the labels. A number that is too hard to round here is
    left as NaN for Python to parse, and `spans` has its place in the text.
    """
    at = row = count = line = 0
    labelled = False
    while at < len(text):
        if text[at] == _SPACE or text[at] == _TAB:
            at += 1
            continue
        if text[at] == _HASH or text[at] == _NEWLINE:
            while text[at] != _NEWLINE:
                at += 1
            if labelled:
                lines[row] = line
                row += 1
                starts[row] = count
            at += 1
            line += 1
            labelled = False
            continue

        slot = len(indices) + row
        if labelled:
            if text[at] == _Q and text[at + 1] == _I and text[at + 2] == _D and text[at + 3] == _COLON:
                at += 4
                while text[at] == _SPACE or text[at] == _TAB:
                    at += 1
                first = at
                while text[at] > _SPACE and text[at] != _HASH and text[at] != _COLON:
                    at += 1
                if at == first:
                    return -1
                continue
            at += text[at] == _PLUS
            first = at
            index = 0
            while _ZERO <= text[at] <= _NINE and index < _FULL:
                index = 10 * index + (text[at] - _ZERO)
                at += 1
            if at == first:
                return -1
            while text[at] == _SPACE or text[at] == _TAB:
                at += 1
            if text[at] != _COLON:
                return -1
            at += 1
            while text[at] == _SPACE or text[at] == _TAB:
                at += 1
            indices[count] = index
            slot = count
            count += 1
        labelled = True

        first = at
        negative = text[at] == _MINUS
        at += negative or text[at] == _PLUS
        digits = power = 0
        any_digit = after_point = cut_short = False
        while True:
            if _ZERO <= text[at] <= _NINE:
                any_digit = True
                if digits < _FULL:
                    digits = 10 * digits + (text[at] - _ZERO)
                    power -= after_point
                else:
                    cut_short |= text[at] != _ZERO
                    power += not after_point
            elif text[at] == _POINT and not after_point:
                after_point = True
            else:
                break
            at += 1
        exponent = 0
        if any_digit and text[at] | _LOWER_CASE == _E:
            sign = -1 if text[at + 1] == _MINUS else 1
            at += 2 if sign < 0 or text[at + 1] == _PLUS else 1
            any_digit = _ZERO <= text[at] <= _NINE
            while _ZERO <= text[at] <= _NINE:
                if exponent < _FULL:
                    exponent = 10 * exponent + (text[at] - _ZERO)
                at += 1
            power += sign * exponent
        if not any_digit or not (text[at] == _SPACE or text[at] == _NEWLINE or text[at] == _TAB or text[at] == _HASH):
            return -1

        number = np.nan
        if -_GREATEST_POWER <= power <= _GREATEST_POWER:
            place = power + _GREATEST_POWER
            number = _nearest_float(digits, powers[place, 0], powers[place, 1], cut_short)
        numbers[slot] = -number if negative else number
        spans[slot, 0], spans[slot, 1] = first, at
    return row


def binary_fault(line: str) -> str | None:
    if control := _CONTROL.search(line):
        return (
            f"it holds the control character {control[0]!r}, so it is not text in UTF-8, or in UTF-16 with a byte "
            "order mark. Only gzip, bzip2, xz and Zstandard are unpacked, so extract a zip archive first."
        )
    return None


def fault(line: str) -> str | None:
    row = line.partition("#")[0].strip(" \t")
    if not row:
        return None
    if cause := binary_fault(row):
        return cause
    label, *rest = re.split(r"[ \t]+", row, maxsplit=1)
    if label == "svm_type":
        return "this is a LIBSVM model, not data. Read it with fastsvm.io.load_libsvm_model."
    if COUNTS.fullmatch(row):
        return f"{_quoted(row)} has no index:value pair. If it counts rows, features and labels, {_MULTILABEL} {_TABLE}"
    if ":" not in row and re.search(r"[,;|\t ]", row):
        return f"{_quoted(row)} has no index:value pair. {_TABLE}"
    if re.search(r"[,;|]\"?\d+:", row):
        return f"the fields of {_quoted(row)} are separated as in a CSV file, and not by spaces. {FORM}"
    if sign := re.search(r"[^\x00-\x7f]", row):
        name = "a byte order mark" if sign[0] == "\ufeff" else unicodedata.name(sign[0], "not ASCII").lower()
        return f"it holds {sign[0]!r} ({name}). Outside a comment, write plain ASCII digits, signs and spaces."
    if ":" in label:
        return f"the label is missing before {_quoted(label)}. {FORM} If a row may have none, {_MULTILABEL}"
    if re.fullmatch(r"[+-]?\d+(,[+-]?\d+)+", label):
        return f"the label {_quoted(label)} has a comma. Decimals take a point. If it is several labels, {_MULTILABEL}"
    if cause := _number_fault(label):
        return f"the label {_quoted(label)} {cause}"
    seen: set[int] = set()
    for field in _FIELD.finditer("".join(rest)):
        if field[0] and (cause := _pair_fault(field, seen)):
            return cause
    return None


def _pair_fault(field: re.Match[str], seen: set[int]) -> str | None:
    name, colon, value = field.groups()
    pair = _quoted(field[0].strip())
    if not colon:
        return f"{pair} is not an index:value pair. {FORM}"
    if not value or ":" in value:
        return f"{_quoted(name + ':')} is not followed by one value, in {pair}."
    if name == "qid" and colon == ":":
        return None
    digits = _INDEX.fullmatch(name)
    if not digits:
        return f"the index in {pair} is {'negative' if re.fullmatch('-[0-9]+', name) else 'not a whole number'}."
    if len(digits[1]) >= len(str(_INDEX_LIMIT)):
        return f"the index in {pair} is too large."
    index = int(digits[1])
    if index in seen:
        return f"index {index} appears twice."
    seen.add(index)
    cause = _number_fault(value)
    return cause and f"the value in {pair} {cause}"


def _number_fault(text: str) -> str | None:
    if _NUMBER.fullmatch(text):
        return None if math.isfinite(float(text)) else "is too large for float64."
    if text.lower().lstrip("+-") in ("nan", "na", "null", "none", "?", "inf", "infinity"):
        return "is missing or infinite. Fill it in, or drop the row."
    if re.fullmatch(r"[+-]?[\d.]*,[\d.,]+([eE][+-]?\d+)?", text):
        return "has a comma. Write decimals with a point, and no thousands separator."
    return "is not a number."


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")
