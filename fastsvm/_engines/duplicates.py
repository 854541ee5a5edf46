"""Finds repeated rows, so that each is solved for, or summed over, once."""

import numpy as np

from fastsvm._engines.points import Points, Tail
from fastsvm._native.arrays import Array, Index, Vector, is_native, read_only
from fastsvm._native.jit import compiled

LEAST_MERGED = 256  # rows


def first_copies(points: Points, rows: Index, labels: Vector) -> Index:
    """For each of `rows`, the position of the first with the same features and label."""
    firsts = np.arange(len(rows))
    if len(rows) >= LEAST_MERGED and is_native(points.head):
        table = np.full(1 << (2 * len(rows)).bit_length(), -1)
        _find_copies(read_only(points.head), points.tail, rows, np.array(labels, np.float64), table, firsts)
    return firsts


def without_copies(rows: Index, firsts: Index) -> Index:
    return rows[firsts == np.arange(len(rows))]


@compiled(variants=1)
def _find_copies(head: Array, tail: Tail, rows: Index, labels: Vector, table: Index, firsts: Index) -> None:
    mask, mixer = np.uint64(len(table) - 1), np.uint64(0x9E3779B97F4A7C15)
    keys = np.empty(len(rows), np.uint64)
    for place in range(len(rows)):
        row = rows[place]
        begin, end = (tail.starts[row], tail.starts[row + 1]) if len(tail.starts) else (0, 0)
        key = np.float64(labels[place]).view(np.uint64)
        for column in range(head.shape[1]):
            bits = np.float64(head[row, column]).view(np.uint64) + np.uint64(column)
            key += (bits ^ (bits >> np.uint64(32))) * (mixer + np.uint64(2 * column * column))
        for entry in range(begin, end):
            key = (key ^ (key >> np.uint64(29))) * mixer
            key += np.float64(tail.values[entry]).view(np.uint64) + np.uint64(tail.features[entry])
        for _ in range(2):
            key = (key ^ (key >> np.uint64(32))) * mixer
        keys[place] = key
        slot = (key >> np.uint64(24)) & mask
        for _ in range(32):  # giving up only leaves a duplicate unmerged
            other = table[slot]
            if other < 0:
                table[slot] = place
                break
            same = keys[other] == key and labels[other] == labels[place]
            if same:
                twin = rows[other]
                for column in range(head.shape[1]):
                    same &= head[row, column] == head[twin, column]
                if len(tail.starts):
                    shift = tail.starts[twin] - begin
                    same &= tail.starts[twin + 1] - shift == end
                    for entry in range(begin, end if same else begin):
                        same &= tail.features[entry] == tail.features[entry + shift]
                        same &= tail.values[entry] == tail.values[entry + shift]
            if same:
                firsts[place] = other
                break
            slot = (slot + np.uint64(1)) & mask
