"""Reading and writing rows in LIBSVM's text format, with one label each or a set of them."""

import os
import re
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any, TypeAlias, overload

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array, column_or_1d

from fastsvm import _checks
from fastsvm._estimators.inputs import has_many_columns
from fastsvm._native.arrays import Array, Data, Index, arange, chunks, mean_width
from fastsvm._native.caller import warn
from fastsvm.io._data_scan import COUNTS, FORM, fault, scan
from fastsvm.io._files import FilePath, LineError, read_text, write_text

Pair: TypeAlias = tuple[sp.csr_matrix, Data]

_VALUES_PER_WRITE = 1 << 16
_FIRST_WORD = re.compile(r"^[ \t]*([^\s#]+)", re.MULTILINE)
_START_OF_ROW = re.compile(r"^(?![ \t]*#|\Z)", re.MULTILINE)
_LABELS = re.compile(r"[ \t]*(?:([^ \t:#,]+(?:,[ \t]*[^ \t:#,]+)*)(?=[ \t#]|$)(?![ \t]*:))?")
_LABEL = re.compile(r"[ \t]*\+?(\d{1,9})(?:\.0*)?", re.ASCII)


@overload
def load_libsvm_data(  # type: ignore[overload-overlap]
    path: FilePath, *, n_features: int | None = None, zero_based: bool | str = "auto", multilabel: bool = False
) -> Pair: ...
@overload
def load_libsvm_data(
    path: Iterable[FilePath],
    *,
    n_features: int | None = None,
    zero_based: bool | str = "auto",
    multilabel: bool = False,
) -> list[Pair]: ...
def load_libsvm_data(
    path: FilePath | Iterable[FilePath],
    *,
    n_features: int | None = None,
    zero_based: bool | str = "auto",
    multilabel: bool = False,
) -> Pair | list[Pair]:
    """Read rows in the LIBSVM (or SVMlight) text format, ``label index:value index:value ...``.

    Parameters
    ----------
    path : path, or list of paths
        Plain, or compressed with gzip, bzip2, xz or Zstandard. The files of a list get one width and one index
        base, so read a training file and its test file in one call.
    n_features : int, optional
        The width of X. By default it is just enough for the greatest index.
    zero_based : bool or "auto", default="auto"
        Whether indices start at 0 and not at 1. With "auto" they start at 0 only if a 0 appears, and there is a
        warning if `n_features` fits either choice.
    multilabel : bool, default=False
        Whether a row has a set of labels, as in ``0,2``, which may be empty. A first line may give the numbers of
        rows, features and labels.

    Returns
    -------
    X : scipy.sparse.csr_matrix of shape (n_samples, n_features), float64
    y : ndarray of shape (n_samples,), float64
        With `multilabel`, a CSR matrix of zeros and ones, with label j in column j. For a list of paths, a list
        of such pairs.

    Raises
    ------
    ValueError
        For anything that is not such a row, with the file, the line and the cause.
    """
    if isinstance(path, str | bytes | os.PathLike):
        return load_libsvm_data([path], n_features=n_features, zero_based=zero_based, multilabel=multilabel)[0]
    if hasattr(path, "read") or not isinstance(path, Iterable):
        raise TypeError(f"path must be a file's name or a list of names; got {type(path).__name__}.")
    tables = [read_table(each, multilabel=_checks.flag("multilabel", multilabel)) for each in path]
    return list(zip(matrices(tables, n_features, zero_based), targets(tables), strict=True))


class LabelSets:
    """The labels of a multilabel file: each row begins with none, one or several whole numbers, as in `0,2 1:0.5`."""

    def __init__(self) -> None:
        self.counts: tuple[int, ...] = ()  # of rows, features and labels, if a first line gave them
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

    def matrix(self, width: int) -> sp.csr_matrix:
        """Indicators, with label j in column j."""
        ones = np.ones(len(self._labels), np.int64)
        return sp.csr_matrix((ones, self._labels, self._starts), (len(self._starts) - 1, width))


class Table:
    """A file's rows, with their indices as written. Its arrays grow in place, so that they are never held twice."""

    def __init__(self, path: FilePath, multilabel: bool = False) -> None:
        self.sets = LabelSets() if multilabel else None
        self.name = os.fsdecode(path)
        self.has_labels = True
        self.zero_based = False  # as `matrices` decides
        self.labels = array("d")
        self.lines = array("q")
        self.starts = array("q", [0])
        self.indices = array("i")
        self.values = array("d")

    def add(self, text: str, lines: Index) -> None:
        """`lines` has the number of each line of `text`."""
        if (rows := scan(text)) is None:
            line, cause = next(pair for pair in zip(lines, map(fault, text.split("\n")), strict=True) if pair[1])
            form = FORM if self.has_labels else "The first row has no label, so no row may have one."
            raise LineError(line, str(cause).replace(FORM, form))
        if rows.X.indices.max(initial=0) >= 2**31 and self.indices.typecode == "i":
            self.indices = array("q", self.indices)
        _extend(self.labels, rows.labels)
        _extend(self.lines, lines[rows.lines])
        _extend(self.starts, rows.X.indptr[1:] + len(self.indices))
        _extend(self.indices, rows.X.indices)
        _extend(self.values, rows.X.data)

    def place_of(self, index: int) -> str | None:
        """The file and the line where this index first appears."""
        if not (found := np.asarray(self.indices) == index).any():
            return None
        return f"{self.name}, line {self.lines[np.searchsorted(self.starts, found.argmax(), 'right') - 1]}"


def _extend(store: "array[Any]", values: Array) -> None:
    store.frombytes(np.asarray(values, store.typecode).tobytes())


def read_table(path: FilePath, needs_labels: bool = True, multilabel: bool = False) -> Table:
    table = Table(path, multilabel)
    is_settled = needs_labels or multilabel
    with read_text(path) as runs:
        for line, text in runs:
            if not is_settled and (first_word := _FIRST_WORD.search(text)):
                table.has_labels = not re.fullmatch(r"(\+?\d+|qid):.*", first_word[1])
                is_settled = True
            text = text if table.has_labels else _START_OF_ROW.sub("0 ", text)
            text = text if table.sets is None else table.sets.take_from(text, line)
            table.add(text, line + arange(text.count("\n") + 1))
        if table.sets and table.sets.counts and table.sets.counts[0] != len(table.labels):
            counted, found = table.sets.counts[0], len(table.labels)
            raise ValueError(f"its first line counts {counted:,} rows, but it has {found:,}. Is it cut short?")
    if not table.labels:
        raise ValueError(f"{table.name} holds no rows: it is empty, or has only comments and blank lines.")
    if not table.has_labels:  # blank lines have been read as empty rows; those that end the file are harmless
        del table.starts[table.starts.index(table.starts[-1]) + 1 :]
        if (is_blank := np.diff(table.starts) == 0).any():
            raise ValueError(
                f"{table.name}, line {table.lines[is_blank.argmax()]}: in a file with no labels, a blank line may or "
                "may not be a row of zeros. Delete it, or write that row as 1:0."
            )
    return table


def targets(tables: list[Table]) -> list[Data]:
    """Each table's labels. Matrices of indicators get one width."""
    width = max((table.sets.width for table in tables if table.sets), default=0)
    return [np.asarray(table.labels) if table.sets is None else table.sets.matrix(width) for table in tables]


def matrices(tables: list[Table], n_features: int | None, zero_based: bool | str) -> list[sp.csr_matrix]:
    """Each table's rows, with one width and one index base. They take over the tables' arrays."""
    zero_at = next(filter(None, (table.place_of(0) for table in tables)), None)
    if not (isinstance(zero_based, np.bool_ | int) or zero_based == "auto"):
        raise ValueError(f"zero_based must be True, False or 'auto'; got {zero_based!r}.")
    if zero_at and not zero_based:
        raise ValueError(f"{zero_at}: index 0 appears, but indices are expected to start at 1 (zero_based=False).")
    base = int(not (zero_at if zero_based == "auto" else zero_based))
    greatest = [int(np.max(table.indices, initial=base)) for table in tables]
    counted = [table.sets.counts[1] for table in tables if table.sets and table.sets.counts]
    if n_features is None:
        n_features = max(counted) if counted else max(greatest, default=base) + 1 - base
    width = _checks.integer("n_features", n_features, least=1)
    for table, index in zip(tables, greatest, strict=True):
        if index - base >= width:
            raise ValueError(
                f"{table.place_of(index)}: index {index} is beyond n_features={width}, with indices that start "
                f"at {base}{f' (a 0 appears in {zero_at})' if zero_at else ''}."
            )
        np.asarray(table.indices)[:] -= base
        table.zero_based = base == 0
    if zero_based == "auto" and not zero_at and any(table.indices for table in tables) and max(greatest) < width:
        warn(
            f"{tables[0].name} has neither index 0 nor index {width}, so it does not show where its indices start. "
            "They are read as starting at 1. Pass zero_based=False if that is right, or else zero_based=True."
        )
    return [
        sp.csr_matrix((np.asarray(t.values), np.asarray(t.indices), t.starts), (len(t.starts) - 1, width))
        for t in tables
    ]


def save_libsvm_data(X: Any, y: Any, path: FilePath, *, zero_based: bool = False, multilabel: bool = False) -> None:
    """Write rows in the LIBSVM text format, so that `load_libsvm_data` gives back exactly X and y.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        Zeros are left out, except where the first row needs one to show the width or the index base.
    y : array-like of shape (n_samples,), or a matrix of shape (n_samples, n_labels)
        Numeric labels or targets; or zeros and ones, dense or sparse, for a multilabel file.
    path : path
        Written whole or not at all, and compressed if it ends in .gz, .bz2, .xz or .zst.
    zero_based : bool, default=False
        Whether indices start at 0 and not at 1.
    multilabel : bool, default=False
        Whether to write sets of labels. A y of several columns implies it.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"The arguments are (X, y, path), and path must be a file's name; got {type(path).__name__}.")
    base = 0 if _checks.flag("zero_based", zero_based) else 1
    X = _checks.matrix(X)
    if not (_checks.flag("multilabel", multilabel) or has_many_columns(y)):
        return write_text(path, format_rows(_numeric_labels(y, X.shape[0])[:, None], X, base))
    Y = sp.csr_array(_checks.matrix(y, "y"))
    if Y.shape[0] != X.shape[0] or not np.isin(Y.data, (0, 1)).all():
        raise ValueError(f"A multilabel y must be a matrix of zeros and ones, with a row for each of X's {X.shape[0]}.")
    counts = [] if _is_used(Y, Y.shape[1] - 1) else [f"{X.shape[0]} {X.shape[1]} {Y.shape[1]}\n"]  # to show its width
    write_text(path, chain(counts, format_rows(np.array(label_words(Y), object)[:, None], X, base)))


def _numeric_labels(y: Any, count: int) -> Array:
    if np.ma.is_masked(y):
        raise ValueError("y has masked entries. Fill them in, or drop their rows.")
    y = column_or_1d(y)
    if len(y) != count:
        raise ValueError(f"y has {len(y)} labels, but X has {count} rows.")
    if y.dtype.kind not in "fiubO" or (y.dtype.kind == "O" and any(isinstance(label, str) for label in y)):
        raise ValueError("The LIBSVM format holds only numeric labels. Number them, as LabelEncoder does.")
    labels = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    if y.dtype.kind != "f" and np.abs(labels).max() >= 2**53 and labels.tolist() != y.tolist():
        raise ValueError("y has integers too large for the format's float64. Number them, as LabelEncoder does.")
    return labels


def format_rows(leading: Array, X: Data, base: int) -> Iterator[str]:
    """Each row's `leading` values and then its pairs. Zeros in the first row show the width and base, if they must."""
    width = X.shape[1]
    for part in chunks(X.shape[0], mean_width(X), _VALUES_PER_WRITE):
        block = sp.csr_array(X[part].astype(np.float64))
        block.eliminate_zeros()
        pairs = list(map("{}:{!r}".format, (block.indices.astype(np.int64) + base).tolist(), block.data.tolist()))
        rows = [pairs[first:last] for first, last in pairwise(block.indptr.tolist())]
        if part.start == 0 and not _is_used(X, width - 1):
            rows[0].append(f"{width - 1 + base}:0")
        if part.start == 0 and base == 0 and width > 1 and not _is_used(X, 0):
            rows[0].insert(0, "0:0")
        lines = zip(leading[part].tolist(), rows, strict=True)
        text = "".join((" ".join([*map(str, numbers), *row]) or f" {base}:0") + "\n" for numbers, row in lines)
        yield text.replace(".0 ", " ").replace(".0\n", "\n")


def _is_used(X: Data, column: int) -> bool:
    return bool((X.data[X.indices == column] if sp.issparse(X) else X[:, column]).any())


def label_words(Y: Data) -> list[str]:
    """The labels of each row of an indicator matrix, as a file has them."""
    Y = sp.csr_array(Y != 0).sorted_indices()
    words = list(map(str, Y.indices.tolist()))
    return [",".join(words[start:stop]) for start, stop in pairwise(Y.indptr.tolist())]
