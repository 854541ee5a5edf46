"""The text of a LIBSVM model: header lines, and then a line for each support vector."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from fastsvm._native.arrays import Array, Index, Vector
from fastsvm.io._data import Table, format_rows
from fastsvm.io._data_faults import binary_fault
from fastsvm.io._text import LineError

KEYS = (  # in the order in which LIBSVM writes them
    "svm_type",
    "kernel_type",
    "degree",
    "gamma",
    "coef0",
    "nr_class",
    "total_sv",
    "rho",
    "label",
    "probA",
    "probB",
    "prob_density_marks",
    "nr_sv",
)

Lines = Iterator[tuple[int, str]]

_LINES_PER_SCAN = 1024
_EXPECTED = "A model starts with svm_type. Read data with load_libsvm_data, and fastsvm's own format with fastsvm.load."


def numbered_lines(runs: Lines) -> Lines:
    """The lines that hold more than spaces and a comment, with their numbers."""
    lines = (pair for first, run in runs for pair in enumerate(run.split("\n"), first))
    return ((number, text) for number, line in lines if (text := line.partition("#")[0].strip()))


class Header:
    """Reads `lines` up to and including "SV"."""

    def __init__(self, lines: Lines) -> None:
        self._fields: dict[str, tuple[int, list[str]]] = {}
        for number, line in lines:
            key, *words = line.split()
            if line == "SV":
                return
            if key not in KEYS:
                cause = binary_fault(line) or f"{key[:40]!r} is not in a LIBSVM model's header."
                raise LineError(number, cause if self._fields else f"{cause} {_EXPECTED}")
            if key in self._fields:
                raise LineError(number, f"{key} appears twice.")
            self._fields[key] = number, words
        raise ValueError("there is no line 'SV', so the file is empty or cut short.")

    def __contains__(self, key: str) -> bool:
        return key in self._fields

    def error(self, key: str, cause: str) -> LineError:
        return LineError(self._fields[key][0], f"{key} {cause}.")

    def words(self, key: str, count: int | None) -> list[str]:
        if key not in self._fields:
            raise ValueError(f"the header has no {key} line.")
        words = self._fields[key][1]
        if count not in (None, len(words)):
            raise self.error(key, f"has {len(words)} values, where this model needs {count}")
        return words

    def choice(self, key: str, options: dict[str, str]) -> str:
        (word,) = self.words(key, 1)
        if word not in options:
            raise self.error(key, f"must be one of {', '.join(options)}; got {word[:40]!r}")
        return options[word]

    def numbers(self, key: str, count: int | None) -> Vector:
        return np.array([_number(self._fields[key][0], key, word) for word in self.words(key, count)])

    def integers(self, key: str, count: int, least: int = -(2**31)) -> Index:
        values = self.numbers(key, count)
        if (wrong := (values != np.rint(values)) | (values < least) | (values >= 2**31)).any():
            raise self.error(key, f"must be whole, and from {least} to {2**31 - 1}; got {values[wrong][0]:g}")
        return values.astype(np.int64)


def read_body(lines: Lines, coefficients: int, vectors: Table) -> Array:
    """Add the support vectors to `vectors`, and return their coefficients with shape (coefficients, vectors)."""
    coef = []
    while some := dict(islice(lines, _LINES_PER_SCAN)):
        rows = []
        for number, line in some.items():
            words = line.split(maxsplit=coefficients)
            pairs = words.pop() if len(words) > coefficients else ""
            if len(words) < coefficients or ":" in "".join(words) or not re.match(r"$|[^\s:]*\s*:", pairs):
                raise LineError(number, f"expected {coefficients} coefficient(s) and then index:value pairs.")
            coef.append(np.array([_number(number, "a support vector", word) for word in words]))
            rows.append(f"0 {pairs}")  # with a label, it is a line of data
        vectors.add("\n".join(rows), np.array(list(some)))
    return np.reshape(coef, (len(coef), coefficients)).T.copy()


def _number(line: int, what: str, word: str) -> float:
    with suppress(ValueError):
        if "_" not in word and math.isfinite(value := float(word)):
            return value
    hint = " Write decimals with a point." if "," in word else ""
    raise LineError(line, f"{what} has {word[:40]!r}, which is not a finite number.{hint}")


def format_model(header: dict[str, Any], coef: Array, vectors: Any, base: int) -> Iterator[str]:
    for key in KEYS:
        if key in header:
            yield " ".join([key, *map(str, np.ravel(header[key]).tolist())]) + "\n"
    yield "SV\n"
    for lines in format_rows(coef.T, vectors, base):
        yield lines.replace("\n", " \n")  # as LIBSVM ends them
