"""The compiled scanner of LIBSVM rows. It says only whether text is well formed; `_data_faults` says why not."""

from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.jit import compiled, helper

INDEX_LIMIT = 10**18

_TAB, _NEWLINE, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _COLON, _E, _Q, _I, _D = b"\t\n #+-.09:eqid"
_LOWER_CASE = 32
_FULL = 10**17  # one more digit may not fit in int64
_GREATEST_POWER = 270  # leaves room for the digits and for the low halves of products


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
    block = sp.csr_array((numbers[:size], indices[:size], starts[: count + 1]), shape=(count, INDEX_LIMIT))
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
