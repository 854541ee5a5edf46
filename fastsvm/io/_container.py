"""How a model file holds Python values: as a JSON header and plain arrays, with a version and a checksum.

Only the types that `Decoder` allows are ever built from a file.
"""

import datetime
import hashlib
import inspect
import json
import math
import re
import struct
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import model_selection

from fastsvm import kernels
from fastsvm._native.arrays import Array, Data
from fastsvm.io._files import FilePath, atomic_write

MAGIC = b"\x89fastsvm"
NEWEST_VERSION = 5

_PREFIX = struct.Struct("<8sIQ")  # magic, version, bytes of header
_DIGEST_BYTES = 32
_SMALL_SIZE = 4096
_DTYPES = re.compile(r"[<|](b1|[iu][1248]|f[248]|[US][1-9]\d{0,7}|[Mm]8\[\w+\])")

_KERNELS = {name: kind for name in kernels.__all__ if hasattr(kind := getattr(kernels, name), "_parameters")}
_SPLITTERS = {
    name: kind
    for name in model_selection.__all__
    if hasattr(kind := vars(model_selection).get(name), "split") and not name.startswith("Base")
}
_SPARSE = {"csr_array": sp.csr_array, "csr_matrix": sp.csr_matrix}
_TWISTER_WORDS = 624
_MAY_HOLD_RANGES = ("Cs", "gammas", "cv", "param_grid")


def write(path: FilePath, header: dict[str, Any], arrays: list[Array], version: int = NEWEST_VERSION) -> None:
    arrays = [np.asarray(array, array.dtype.newbyteorder("<"), order="C") for array in arrays]
    table = [{"dtype": array.dtype.str, "shape": array.shape} for array in arrays]
    text = json.dumps({**header, "arrays": table}, allow_nan=False).encode("ascii")
    contents: list[Any] = [array.reshape(-1).view(np.uint8).data for array in arrays]
    digest = hashlib.sha256()
    with atomic_write(path) as file:
        for piece in (_PREFIX.pack(MAGIC, version, len(text)), text, *contents):
            digest.update(piece)
            file.write(piece)
        file.write(digest.digest())


def read(path: FilePath) -> tuple[dict[str, Any], list[Array]]:
    """Nothing is allocated on the file's word: every size is first compared with the bytes that are there."""
    with open(path, "rb") as file:
        prefix = file.read(_PREFIX.size)
        if not prefix.startswith(MAGIC):
            hint = ". For a LIBSVM model, use fastsvm.io.load_libsvm_model" if b"svm_type" in prefix else ""
            raise ValueError(f"it is not a fastsvm model file{hint}" if prefix else "it is empty")
        if len(prefix) < _PREFIX.size:
            raise ValueError("it is cut short")
        rest = memoryview(file.read())
    _, version, header_bytes = _PREFIX.unpack(prefix)
    if not 1 <= version <= NEWEST_VERSION:
        remedy = "Upgrade fastsvm to read a newer version" if version else "The file is damaged"
        raise ValueError(f"it has format version {version}, and this release reads up to {NEWEST_VERSION}. {remedy}")
    body = rest[:-_DIGEST_BYTES]
    digest = hashlib.sha256(prefix)
    digest.update(body)
    if digest.digest() != rest[-_DIGEST_BYTES:]:
        raise ValueError("it is damaged or cut short, as its checksum does not match")
    if header_bytes > len(body):
        raise ValueError("its header is longer than the file")
    header = json.loads(bytes(body[:header_bytes]))
    return header, _arrays(header["arrays"], body[header_bytes:])


def _arrays(table: list[dict[str, Any]], contents: memoryview) -> list[Array]:
    arrays: list[Array] = []
    start = 0
    for entry in table:
        shape = entry["shape"]
        if not _DTYPES.fullmatch(entry["dtype"]) or len(shape) > 8 or not all(type(n) is int and n >= 0 for n in shape):
            raise ValueError(f"array {len(arrays)} has a type or shape that the format does not allow")
        dtype = np.dtype(entry["dtype"])
        stop = start + math.prod(shape) * dtype.itemsize
        # Even an empty array takes memory, by the size of an item in NumPy's buffers and by its rows if it is walked.
        if stop > len(contents) or max([dtype.itemsize, *shape[:1]]) > len(contents) + _SMALL_SIZE:
            raise ValueError("the sizes of its arrays add up to more than the file holds")
        if dtype.kind == "U" and np.frombuffer(contents[start:stop], "<u4").max(initial=0) > sys.maxunicode:
            raise ValueError(f"array {len(arrays)} is not valid text")
        arrays.append(np.frombuffer(contents[start:stop], dtype).reshape(shape).astype(dtype.newbyteorder("=")))
        start = stop
    if start != len(contents):
        raise ValueError("the sizes of its arrays add up to less than the file holds")
    return arrays


class Encoder:
    """Collects in `arrays` what the JSON refers to by number."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.lost: list[str] = []

    def fields(self, values: Mapping[str, Any], lossy: bool = False) -> dict[str, Any]:
        """With `lossy`, an object that cannot be held becomes a note, and its field is listed in `lost`."""
        return {name: self._encode(value, name, lossy) for name, value in values.items()}

    def _encode(self, value: Any, field: str, lossy: bool) -> Any:
        def each(*items: Any) -> list[Any]:
            return [self._encode(item, field, lossy) for item in items]

        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if kind is list:
            return each(*value)
        if kind is tuple:
            return {"tuple": each(*value)}
        if kind is range:
            return {"range": [value.start, value.stop, value.step]}
        if kind is bytes:
            return {"bytes": value.hex()}
        if kind in (datetime.date, datetime.datetime):
            return {kind.__name__: value.isoformat()}
        if isinstance(value, Mapping):
            return {"dict": [each(*pair) for pair in value.items()]}
        if isinstance(value, np.ma.MaskedArray):
            mask = np.ma.getmaskarray(value)
            data = np.zeros(value.shape, value.dtype)  # what lies under a mask may be uninitialised memory
            data[~mask] = value.data[~mask]
            return {"masked": each(data, mask)}
        if isinstance(value, np.ndarray | np.generic) and _can_hold(np.asarray(value).dtype):
            self.arrays.append(np.asarray(value))
            return {"array" if isinstance(value, np.ndarray) else "scalar": len(self.arrays) - 1}
        if isinstance(value, np.ndarray) and value.dtype.kind in "OT" and value.ndim == 1:
            return {"objects": each(*value)}
        if kind in _SPARSE.values():
            return {kind.__name__: each([*map(int, value.shape)], value.data, value.indices, value.indptr)}
        if kind in _KERNELS.values():
            return {"kernel": [kind.__name__, self.fields(value._parameters(), lossy)]}
        if kind in _SPLITTERS.values():
            return {"splitter": [kind.__name__, self.fields(_splitter_parameters(value), lossy)]}
        if kind is np.random.RandomState and value.get_state(legacy=False)["bit_generator"] == "MT19937":
            return {"random_state": each(*value.get_state()[1:])}
        if not lossy:
            raise ValueError(
                f"A model file cannot hold the {kind.__name__} in {field}. "
                "Use plain numbers or strings there, or save the model with pickle."
            )
        self.lost.append(field)
        return f"<not saved: {getattr(value, '__name__', kind.__name__)}>"


def _can_hold(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufUSMm" and bool(_DTYPES.fullmatch(dtype.newbyteorder("<").str))


def _splitter_parameters(splitter: Any) -> dict[str, Any]:
    held = {**getattr(splitter, "cvargs", {}), **vars(splitter)}
    return {name: held[name] for name in inspect.signature(type(splitter)).parameters}


class Decoder:
    """Builds values that take no more memory than a small multiple of their bytes in the file.

    So each array may be used only once. And a range, which anything that walks it would expand, is allowed only in
    the parameters of a search, which loading never walks.
    """

    def __init__(self, arrays: list[Array]) -> None:
        self._unused = dict(enumerate(arrays))

    def fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self._decode(value, name in _MAY_HOLD_RANGES) for name, value in fields.items()}

    def _decode(self, value: Any, allow_range: bool) -> Any:
        if isinstance(value, list):
            return [self._decode(item, allow_range) for item in value]
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        if tag in ("kernel", "splitter"):
            name, fields = content
            arguments = {key: self._decode(item, allow_range=False) for key, item in fields.items()}
            return (_KERNELS if tag == "kernel" else _SPLITTERS)[name](**arguments)
        match tag, self._decode(content, allow_range and tag in ("tuple", "objects", "dict")):
            case "float", "inf" | "-inf" | "nan":
                return float(content)
            case "tuple", list(items):
                return tuple(items)
            case "range", [int(start), int(stop), int(step)] if allow_range:
                return range(start, stop, step)
            case "bytes", str(digits):
                return bytes.fromhex(digits)
            case "date" | "datetime", str(text):
                return getattr(datetime, tag).fromisoformat(text)
            case "dict", list(items) if all(type(item) is list for item in items):
                return dict(items)
            case "array" | "scalar", int(number) if number in self._unused:
                return self._unused.pop(number) if tag == "array" else self._unused.pop(number)[()]
            case "objects", list(items):
                return np.fromiter(items, object, len(items))
            case "masked", [np.ndarray() as data, np.ndarray() as mask] if data.shape == mask.shape:
                return np.ma.MaskedArray(data, mask)
            case "csr_array" | "csr_matrix", [[int(rows), int(columns)], data, indices, starts]:
                return _sparse(_SPARSE[tag], (rows, columns), data, indices, starts)
            case "random_state", [np.ndarray() as key, int(position), int(has_gauss), float(gauss)] if (
                key.shape == (_TWISTER_WORDS,) and 0 <= position <= _TWISTER_WORDS
            ):
                generator = np.random.RandomState(0)
                generator.set_state(("MT19937", key, position, has_gauss, gauss))
                return generator
        raise ValueError(f"it holds a value tagged {tag[:40]!r} that is not valid")


def _sparse(kind: type, shape: tuple[int, int], data: Array, indices: Array, starts: Array) -> Data:
    """SciPy's own check passes some bad row starts, so all are checked here before its compiled code sees them."""
    valid = (
        data.dtype == np.float64
        and indices.dtype.kind == starts.dtype.kind == "i"
        and data.shape == indices.shape == (data.size,)
        and starts.shape == (shape[0] + 1,)
        and starts[0] == 0
        and starts[-1] == data.size
        and (starts[1:] >= starts[:-1]).all()
        and ((indices >= 0) & (indices < shape[1])).all()
    )
    if not valid or not (matrix := kind((data, indices, starts), shape=shape)).has_canonical_format:
        raise ValueError("it holds a sparse matrix whose indices are out of range or out of order")
    return matrix
