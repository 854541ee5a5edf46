"""Python values as JSON and a list of plain arrays. Only the types allowed here are ever built from a file."""

import datetime
import inspect
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import model_selection

from fastsvm import kernels
from fastsvm._native.arrays import Array, Data
from fastsvm.io._container import can_hold

_KERNELS = {name: kind for name in kernels.__all__ if hasattr(kind := getattr(kernels, name), "_parameters")}
_SPLITTERS = {
    name: kind
    for name in model_selection.__all__
    if hasattr(kind := vars(model_selection).get(name), "split") and not name.startswith("Base")
}
_SPARSE = {"csr_array": sp.csr_array, "csr_matrix": sp.csr_matrix}
_TWISTER_WORDS = 624
_MAY_HOLD_RANGES = ("Cs", "gammas", "cv", "param_grid")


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
        if isinstance(value, np.ndarray | np.generic) and can_hold(np.asarray(value).dtype):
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
