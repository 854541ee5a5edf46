"""What Dask workers run on their own chunks. Nothing here keeps state, so any task may be repeated elsewhere."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from fastsvm._backends.cpu.dataset import HostDataset
from fastsvm._linear.design import HostDesign, readable
from fastsvm._native.arrays import Array, Data, Index, Vector, arange, chunks, padded
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.evaluator import Evaluator, RowSet, single_sum
from fastsvm._tiles.points import Points
from fastsvm._tiles.weight_vector import project


def require_width(chunk: Data, width: int) -> None:
    """Check a chunk's shape, because Dask takes the declared one on trust and compiled code checks no bounds."""
    if chunk.shape[1:] != (width,):
        raise ValueError(f"X is declared to have {width} features, but one of its chunks has shape {chunk.shape}.")


def checked_chunk(chunk: Any, width: int) -> Array:
    if not isinstance(chunk, np.ndarray) or np.ma.is_masked(chunk):
        raise ValueError(f"The chunks of a Dask array must be dense NumPy arrays; got {type(chunk).__name__}.")
    require_width(chunk, width)
    if chunk.dtype.kind not in "fiub":
        raise ValueError(f"X must hold real numbers, but one of its chunks has dtype {chunk.dtype}.")
    if not all(np.isfinite(chunk[some]).all() for some in chunks(len(chunk), width)):
        raise ValueError("Input X contains NaN or infinity.")
    return np.asarray(chunk)


class Request:
    """The rows wanted of each chunk, or None for all. It is a class so that Dask does not search it for tasks."""

    def __init__(self, rows: list[Array | None], arguments: tuple[Any, ...], own: list[tuple[Any, ...]]) -> None:
        self.rows = rows
        self.arguments = arguments
        self.own = own  # `own` has more arguments for each chunk


def on_chunks(function: Callable[..., Array], arrays: list[Array], request: Request) -> list[Array]:
    return [
        function(array, arange(len(array)) if rows is None else rows.astype(np.int64), *request.arguments, *own)
        for array, rows, own in zip(arrays, request.rows, request.own, strict=True)
    ]


def copy_rows(chunk: Array, rows: Index) -> Array:
    return HostDataset(chunk).take(rows)


def row_keys(chunk: Array, rows: Index) -> Array:
    return HostDataset(chunk).row_keys(rows)


def row_moments(chunk: Array, rows: Index) -> Array:
    """The mean and variance of each row."""
    pieces = (copy_rows(chunk, rows[some]) for some in chunks(len(rows), chunk.shape[1]))
    with np.errstate(over="ignore", invalid="ignore"):
        return np.concatenate([np.column_stack([piece.mean(axis=1), piece.var(axis=1)]) for piece in pieces])


def dense_squares(chunk: Array, rows: Index, centre: Vector) -> Array:
    return Points(chunk).dense_squares(np.array(centre), rows)


def kernel_sums(chunk: Array, rows: Index, evaluator: Evaluator, columns: Array, weights: Vector) -> Array:
    totals = np.zeros((1, padded(len(rows))))
    evaluator = copy.deepcopy(evaluator)  # what arrives may be read-only
    packed = evaluator.pack_columns(Points(columns), arange(len(columns)))
    with ThreadPool(1) as pool:
        evaluator.add_sums(RowSet(Points(chunk), rows), packed, single_sum(np.array(weights)), totals, pool)
    return totals[0, : len(rows)]


def projections(chunk: Array, rows: Index, w: Vector, centre: Vector) -> Array:
    with ThreadPool(1) as pool:
        return project(Points(chunk), rows, np.array(w), np.array(centre), pool)


def _design(chunk: Array, rows: Index) -> HostDesign:
    return HostDesign(readable(chunk), ThreadPool(1)).subset(rows)


def linear_scores(chunk: Array, rows: Index, W: Array) -> Array:
    return _design(chunk, rows).scores(np.array(W)).T


def linear_sums(chunk: Array, rows: Index, of_squares: bool, factors: Array) -> Array:
    return _design(chunk, rows).sums(np.array(factors.T, order="C"), of_squares)


def outer_products(chunk: Array, rows: Index, columns: Index, factors: Vector) -> Array:
    return _design(chunk, rows).outer_products(np.array(factors), np.array(columns))
