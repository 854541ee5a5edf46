"""The outer layer of a model file: a JSON header and plain arrays, with a version and a checksum."""

import hashlib
import json
import math
import re
import struct
import sys
from typing import Any

import numpy as np

from fastsvm._native.arrays import Array
from fastsvm.io._atomic import FilePath, atomic_write

MAGIC = b"\x89fastsvm"
NEWEST_VERSION = 5

_PREFIX = struct.Struct("<8sIQ")  # magic, version, bytes of header
_DIGEST_BYTES = 32
_SMALL_SIZE = 4096
_DTYPES = re.compile(r"[<|](b1|[iu][1248]|f[248]|[US][1-9]\d{0,7}|[Mm]8\[\w+\])")


def can_hold(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufUSMm" and bool(_DTYPES.fullmatch(dtype.newbyteorder("<").str))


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
