"""Why a line that the scanner refused is not a LIBSVM row, in words."""

import math
import re
import unicodedata

from fastsvm.io._data_scan import INDEX_LIMIT
from fastsvm.io._multilabel import COUNTS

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
    if len(digits[1]) >= len(str(INDEX_LIMIT)):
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
