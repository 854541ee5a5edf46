"""Puts rows in the order of a k-d tree's leaves, so that neighbours in the order are neighbours in space."""

from typing import NamedTuple

import numpy as np

from fastsvm._native.arrays import Array, Index, Vector, arange, read_only
from fastsvm._native.jit import compiled, helper
from fastsvm._tiles.points import Points, SparsePart

_LEAVES = 256
_LEAST_LEAF_ROWS, _MOST_LEAF_ROWS = 64, 512
_SAMPLE_ROWS = 24  # of a node, from which its splitting feature is chosen
_DEEPEST = 64
_MOST_LOPSIDED = 64  # a node stays a leaf if its split would leave under 1/64 of its rows on one side


class KDTree(NamedTuple):
    rows: Index  # in the order of the leaves
    node_sizes: Index  # for each position, the size of the node that was split just before it, or 0
    feature_use: Index  # for each dense and then each sparse feature, the total size of the nodes that were split on it


def kd_tree(points: Points, rows: Index) -> KDTree:
    """Compiled code must be able to read the dense part of the points in place."""
    count = len(rows)
    width = points.dense.shape[1] + points.sparse_width
    tree = KDTree(rows.copy(), np.zeros(count, np.int64), np.zeros(width, np.int64))
    leaf_rows = min(max(count // _LEAVES, _LEAST_LEAF_ROWS), _MOST_LEAF_ROWS)
    stack = np.array([[0, count, 0]] * (_DEEPEST + 1), np.int64)  # the start, end and depth of each open node
    _split_nodes(read_only(points.dense), points.sparse, tree, leaf_rows, stack, np.empty(count), np.zeros((2, width)))
    return tree


def kd_order(points: Points, rows: Index) -> Index:
    """The permutation that puts `rows` in the order of their own tree. Repeats stay together."""
    positions = np.empty(len(points.dense), np.int64)
    positions[kd_tree(points, rows).rows] = arange(len(rows))
    return np.argsort(positions[rows], kind="stable")


@compiled(dtype_args=1)
def _split_nodes(
    dense: Array, sparse: SparsePart, tree: KDTree, leaf_rows: int, stack: Array, values: Vector, moments: Array
) -> None:
    """Split each node at the mean of its widest feature. `values` and `moments` are scratch space."""
    rows = tree.rows
    top = 1
    while top:
        top -= 1
        begin, end, depth = stack[top, 0], stack[top, 1], stack[top, 2]
        if end - begin <= leaf_rows or depth == _DEEPEST:
            continue
        feature = _widest_feature(dense, sparse, rows, begin, end, moments)
        total = 0.0
        for i in range(begin, end):
            values[i] = _value(dense, sparse, rows[i], feature)
            total += values[i]
        mean = total / (end - begin)
        middle = begin
        for i in range(begin, end):  # to avoid a branch, always swap, and advance only past a low row
            rows[i], rows[middle] = rows[middle], rows[i]
            middle += values[i] <= mean
        if _MOST_LOPSIDED * (middle - begin) < end - begin or _MOST_LOPSIDED * (end - middle) < end - begin:
            continue
        tree.node_sizes[middle] = end - begin
        tree.feature_use[feature] += end - begin
        stack[top, 1], stack[top, 2] = middle, depth + 1
        stack[top + 1, 0], stack[top + 1, 1], stack[top + 1, 2] = middle, end, depth + 1
        top += 2


@helper
def _widest_feature(dense: Array, sparse: SparsePart, rows: Index, begin: int, end: int, moments: Array) -> int:
    """The feature that varies most in a sample of a node's rows. `moments` is all zeros before and after."""
    width = dense.shape[1]
    step = (end - begin) // _SAMPLE_ROWS
    widest, greatest = 0, -1.0
    for i in range(begin, begin + _SAMPLE_ROWS * step, step):
        row = rows[i]
        for feature in range(width):
            value = np.float64(dense[row, feature]) - dense[rows[begin], feature]
            moments[0, feature] += value
            moments[1, feature] += value * value
        if len(sparse.starts):
            for entry in range(sparse.starts[row], sparse.starts[row + 1]):
                moments[0, width + sparse.features[entry]] += sparse.values[entry]
                moments[1, width + sparse.features[entry]] += sparse.values[entry] * sparse.values[entry]
    for part in range(1 + _SAMPLE_ROWS if len(sparse.starts) else 1):  # the dense part, and then each sparse part
        row = rows[begin + (part - 1) * step] if part else 0
        for entry in range(sparse.starts[row] if part else 0, sparse.starts[row + 1] if part else width):
            feature = width + sparse.features[entry] if part else entry
            variation = moments[1, feature] - moments[0, feature] * moments[0, feature] / _SAMPLE_ROWS
            moments[0, feature] = moments[1, feature] = 0.0
            if variation > greatest:
                widest, greatest = feature, variation
    return widest


@helper
def _value(dense: Array, sparse: SparsePart, row: int, feature: int) -> float:
    if feature < dense.shape[1]:
        return np.float64(dense[row, feature])
    value = 0.0
    for entry in range(sparse.starts[row], sparse.starts[row + 1]):
        value += sparse.values[entry] * (sparse.features[entry] == feature - dense.shape[1])
    return value
