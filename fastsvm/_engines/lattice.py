"""Finds whether rows lie on a lattice, as pixels and counts do.

Their heads are then whole numbers of steps from a centre. As 16-bit integers these take half the room of
float32, and multiply faster and without rounding.
"""

import numpy as np

from fastsvm._engines.formula import LAPLACIAN, LINEAR, Formula
from fastsvm._engines.points import Points
from fastsvm._native.arrays import Array, Index, Vector, chunks, spaced
from fastsvm._native.jit import compiled
from fastsvm._native.machine import MULTIPLIES_PAIRS

MOST_LEVELS = 2047  # from the centre; a run of products of these, doubled, just fits 32 bits
_LEAST_ROWS, _LEAST_WIDTH = 512, 96  # with fewer, a lattice is not worth finding
_SAMPLE_ROWS = 32
SLACK = 2.0**-21  # of a typical value: what float32 may already have done to the input


def guess_lattice(
    formula: Formula, points: Points, rows: Index, centre: Vector, centred: bool
) -> tuple[float, Vector] | None:
    """The step that a sample suggests, and the lattice's point nearest to `centre`. Unless `centred`, that is zero."""
    if not MULTIPLIES_PAIRS or formula.kind in (LINEAR, LAPLACIAN):
        return None
    if len(rows) < _LEAST_ROWS or len(centre) < _LEAST_WIDTH:
        return None
    sample = np.asarray(points.head[rows[spaced(len(rows), _SAMPLE_ROWS)]], np.float64)
    origin = sample[0] if centred else centre
    with np.errstate(all="ignore"):
        offsets = np.abs(sample - origin)
        widest = offsets.max()
        offsets = offsets[offsets > widest / (8 * MOST_LEVELS)]
        if not len(offsets):
            return None
        levels = np.rint(offsets * (np.rint(widest / offsets.min()) / widest))
        step = float((levels * offsets).sum() / (levels * levels).sum())
        if not np.abs(offsets - levels * step).max() <= SLACK * widest:
            return None
        return step, origin + step * np.rint((centre - origin) / step)


def off_lattice(points: Points, rows: Index, centre: Vector, step: float, typical: float) -> Array:
    """For each row, whether its head is other than whole steps from `centre`. `typical` is a usual distance."""
    strays = np.empty(len(rows), np.int64)
    for chunk in chunks(len(rows), len(centre)):
        _count_strays(*points.readable(rows[chunk]), centre, 1 / step, SLACK * typical / step, strays[chunk])
    return strays > 0


@compiled(variants=1)
def _count_strays(X: Array, rows: Index, centre: Vector, per_step: float, slack: float, strays: Index) -> None:
    for place in range(len(rows)):
        row, count = rows[place], 0
        for column in range(len(centre)):
            level = (X[row, column] - centre[column]) * per_step
            count += not ((abs(level - np.rint(level)) <= slack) & (abs(level) <= MOST_LEVELS))
        strays[place] = count
