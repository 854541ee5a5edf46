"""Puts rows in the order of a k-d tree's leaves, so that neighbours in the order are neighbours in space."""

from typing import NamedTuple

import numpy as np

from fastsvm._engines.points import Points, Tail
from fastsvm._native.arrays import Array, Index, Vector, read_only
from fastsvm._native.jit import compiled, helper

_LEAVES, _LEAST_LEAF_ROWS, _MOST_LEAF_ROWS = 256, 64, 512
_SAMPLE_ROWS = 24  # that choose a node's cut
_DEEPEST = 64
_MOST_LOPSIDED = 64  # cutting off a smaller share than this says nothing about the rest


class Ordering(NamedTuple):
    rows: Index
    node_sizes: Index  # for each place, the size of the node that was cut just before it, or 0
    cuts: Index  # for each column of the head and then each feature of the tail, how many rows were cut along it


def order_rows(points: Points, rows: Index) -> Ordering:
    """The head must be readable in place."""
    width = points.head.shape[1] + points.tail_width
    ordering = Ordering(rows.copy(), np.zeros(len(rows), np.int64), np.zeros(width, np.int64))
    leaf_rows = min(max(len(rows) // _LEAVES, _LEAST_LEAF_ROWS), _MOST_LEAF_ROWS)
    pending = np.array([[0, len(rows), 0]] * (_DEEPEST + 1))
    _cut_nodes(
        read_only(points.head), points.tail, ordering, leaf_rows, pending, np.empty(len(rows)), np.zeros((2, width))
    )
    return ordering


@compiled(variants=1)
def _cut_nodes(
    head: Array, tail: Tail, ordering: Ordering, leaf_rows: int, pending: Array, values: Vector, moments: Array
) -> None:
    rows, waiting = ordering.rows, 1
    while waiting:
        waiting -= 1
        begin, end, depth = pending[waiting, 0], pending[waiting, 1], pending[waiting, 2]
        if end - begin <= leaf_rows or depth == _DEEPEST:
            continue
        feature, total = _widest_feature(head, tail, rows, begin, end, moments), 0.0
        for place in range(begin, end):
            values[place] = _value(head, tail, rows[place], feature)
            total += values[place]
        mean, middle = total / (end - begin), begin
        for place in range(begin, end):  # no branch: swap always, advance only past a low row
            rows[place], rows[middle] = rows[middle], rows[place]
            middle += values[place] <= mean
        if _MOST_LOPSIDED * (middle - begin) < end - begin or _MOST_LOPSIDED * (end - middle) < end - begin:
            continue
        ordering.node_sizes[middle] = end - begin
        ordering.cuts[feature] += end - begin
        pending[waiting, 1], pending[waiting, 2] = middle, depth + 1
        pending[waiting + 1, 0], pending[waiting + 1, 1], pending[waiting + 1, 2] = middle, end, depth + 1
        waiting += 2


@helper
def _widest_feature(head: Array, tail: Tail, rows: Index, begin: int, end: int, moments: Array) -> int:
    """The feature that varies most in a sample of a node's rows. `moments` is all zeros before and after."""
    width, step, widest, greatest = head.shape[1], (end - begin) // _SAMPLE_ROWS, 0, -1.0
    for place in range(begin, begin + _SAMPLE_ROWS * step, step):
        row = rows[place]
        for feature in range(width):
            value = np.float64(head[row, feature]) - head[rows[begin], feature]
            moments[0, feature] += value
            moments[1, feature] += value * value
        if len(tail.starts):
            for entry in range(tail.starts[row], tail.starts[row + 1]):
                moments[0, width + tail.features[entry]] += tail.values[entry]
                moments[1, width + tail.features[entry]] += tail.values[entry] * tail.values[entry]
    for turn in range(1 + _SAMPLE_ROWS if len(tail.starts) else 1):  # the head, and then each tail
        row = rows[begin + (turn - 1) * step] if turn else 0
        for entry in range(tail.starts[row] if turn else 0, tail.starts[row + 1] if turn else width):
            feature = width + tail.features[entry] if turn else entry
            variation = moments[1, feature] - moments[0, feature] * moments[0, feature] / _SAMPLE_ROWS
            moments[0, feature] = moments[1, feature] = 0.0
            if variation > greatest:
                widest, greatest = feature, variation
    return widest


@helper
def _value(head: Array, tail: Tail, row: int, feature: int) -> float:
    if feature < head.shape[1]:
        return np.float64(head[row, feature])
    value = 0.0
    for entry in range(tail.starts[row], tail.starts[row + 1]):
        value += tail.values[entry] * (tail.features[entry] == feature - head.shape[1])
    return value
