"""The labels of a multilabel file: each row begins with none, one or several whole numbers, as in `0,2 1:0.5`."""

import re
from array import array
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastsvm._native.arrays import Data
from fastsvm.io._text import LineError

COUNTS = re.compile(r"[ \t]*(\d{1,18})[ \t]+(\d{1,18})[ \t]+(\d{1,18})[ \t]*(?:#.*)?", re.ASCII)
_LABELS = re.compile(r"[ \t]*(?:([^ \t:#,]+(?:,[ \t]*[^ \t:#,]+)*)(?=[ \t#]|$)(?![ \t]*:))?")
_LABEL = re.compile(r"[ \t]*\+?(\d{1,9})(?:\.0*)?", re.ASCII)


class LabelSets:
    """`counts` has the numbers of rows, features and labels, if a first line gave them."""

    def __init__(self) -> None:
        self.counts: tuple[int, ...] = ()
        self._labels = array("q")
        self._starts = array("q", [0])

    def take_from(self, text: str, first_line: int) -> str:
        """The same lines with the one label 0 in place of each set, as the scanner reads them."""
        lines = text.split("\n")
        for number, line in enumerate(lines):
            if not line.partition("#")[0].strip(" \t"):
                continue
            if len(self._starts) == 1 and not self.counts and (counts := COUNTS.fullmatch(line)):
                self.counts = tuple(map(int, counts.groups()))
                lines[number] = ""
                continue
            found: Any = _LABELS.match(line)
            labels = list(map(_LABEL.fullmatch, found[1].split(","))) if found[1] else []
            if not all(labels):
                cause = f"the labels {found[1][:40]!r} must be whole numbers from 0 on, with commas between them."
                raise LineError(first_line + number, cause)
            self._labels.extend(sorted({int(label[1]) for label in labels if label}))
            self._starts.append(len(self._labels))
            lines[number] = f"0 {line[found.end() :]}"
        return "\n".join(lines)

    @property
    def width(self) -> int:
        return max(max(self._labels, default=-1) + 1, self.counts[2] if self.counts else 0)

    def check_counts(self) -> None:
        if self.counts and self.counts[0] != (count := len(self._starts) - 1):
            raise ValueError(f"its first line counts {self.counts[0]:,} rows, but it has {count:,}. Is it cut short?")

    def matrix(self, width: int) -> sp.csr_matrix:
        """Indicators, with label j in column j."""
        ones = np.ones(len(self._labels), np.int64)
        return sp.csr_matrix((ones, self._labels, self._starts), (len(self._starts) - 1, width))


def label_words(Y: Data) -> list[str]:
    """The labels of each row of an indicator matrix, as a file has them."""
    Y = sp.csr_array(Y != 0).sorted_indices()
    words = list(map(str, Y.indices.tolist()))
    return [",".join(words[start:stop]) for start, stop in pairwise(Y.indptr.tolist())]
