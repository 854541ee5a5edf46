"""Finds repeated rows, so that each is solved for, or summed over, once."""

import numpy as np
import scipy.sparse as sp

from fastsvm._native.arrays import Array, Data, Index, Vector, arange, is_native, read_only
from fastsvm._native.jit import compiled
from fastsvm._tiles.points import Points, SparsePart

LEAST_MERGED = 256  # with fewer rows, repeats are not looked for


def first_copies(points: Points, rows: Index, labels: Vector) -> Index:
    """For each of `rows`, the position in `rows` of the first one with the same features and label."""
    firsts = arange(len(rows))
    if len(rows) >= LEAST_MERGED and is_native(points.dense):
        table = np.full(1 << (2 * len(rows)).bit_length(), -1, np.int64)
        _find_copies(read_only(points.dense), points.sparse, rows, np.array(labels, np.float64), table, firsts)
    return firsts


def may_have_copies(points: Points) -> bool:
    """A quick test with no compiled code, which is true if any two rows are the same."""
    multipliers = np.sqrt(2 + arange(points.dense.shape[1] + points.sparse_width))
    with np.errstate(all="ignore"):
        keys = np.einsum("ij,j->i", points.dense, multipliers[points.sparse_width :])
        if points.sparse_width:
            keys += points.sparse_matrix() @ multipliers[: points.sparse_width]
    return len(np.unique(keys)) < len(keys)


def without_copies(rows: Index, firsts: Index) -> Index:
    return rows[firsts == arange(len(rows))]


def row_keys(X: Data) -> Array:
    """A 64-bit key for each row of numbers, which its copies share. X is dense or CSR, and small enough to copy."""
    if not sp.issparse(X):
        values = np.reshape(X, (len(X), -1))
        return _mixed(values, arange(values.shape[1])).sum(axis=1)
    totals = np.append(np.uint64(0), _mixed(X.data, X.indices).cumsum())
    return np.diff(totals[X.indptr])


def _mixed(values: Array, columns: Array) -> Array:
    """A zero gives 0."""
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # which turns -0.0 into 0.0
    bits = (bits ^ bits >> np.uint64(32)) * ((2 * columns.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15))
    return bits ^ bits >> np.uint64(29)


@compiled(dtype_args=1)
def _find_copies(dense: Array, sparse: SparsePart, rows: Index, labels: Vector, table: Index, firsts: Index) -> None:
    """Hash each row into `table`, with linear probing, and compare it in full with any row of the same hash."""
    mask = np.uint64(len(table) - 1)
    mixer = np.uint64(0x9E3779B97F4A7C15)
    keys = np.empty(len(rows), np.uint64)
    for i in range(len(rows)):
        row = rows[i]
        begin, end = (sparse.starts[row], sparse.starts[row + 1]) if len(sparse.starts) else (0, 0)
        key = np.float64(labels[i]).view(np.uint64)
        for column in range(dense.shape[1]):
            bits = np.float64(dense[row, column]).view(np.uint64) + np.uint64(column)
            key += (bits ^ (bits >> np.uint64(32))) * (mixer + np.uint64(2 * column * column))
        for entry in range(begin, end):
            key = (key ^ (key >> np.uint64(29))) * mixer
            key += np.float64(sparse.values[entry]).view(np.uint64) + np.uint64(sparse.features[entry])
        for _ in range(2):
            key = (key ^ (key >> np.uint64(32))) * mixer
        keys[i] = key
        slot = (key >> np.uint64(24)) & mask
        for _ in range(32):  # giving up only leaves a duplicate unmerged
            other = table[slot]
            if other < 0:
                table[slot] = i
                break
            same = keys[other] == key and labels[other] == labels[i]
            if same:
                twin = rows[other]
                for column in range(dense.shape[1]):
                    same &= dense[row, column] == dense[twin, column]
                if len(sparse.starts):
                    shift = sparse.starts[twin] - begin
                    same &= sparse.starts[twin + 1] - shift == end
                    for entry in range(begin, end if same else begin):
                        same &= sparse.features[entry] == sparse.features[entry + shift]
                        same &= sparse.values[entry] == sparse.values[entry + shift]
            if same:
                firsts[i] = other
                break
            slot = (slot + np.uint64(1)) & mask
