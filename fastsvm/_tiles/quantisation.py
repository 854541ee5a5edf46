"""Lossless int16 quantisation, for data such as pixels and counts whose values lie on an evenly spaced grid.

Each dense feature is then an integer number of steps from the centre. In 16 bits these integers take half the
memory of float32, and they multiply faster and without rounding.
"""

import numpy as np

from fastsvm._native.arrays import Array, Index, Vector, chunks, spaced
from fastsvm._native.jit import compiled
from fastsvm._native.machine import HAS_INT16_MULTIPLY_ADD
from fastsvm._tiles.kernel_spec import POLYNOMIAL, RBF, SIGMOID, KernelSpec
from fastsvm._tiles.points import Points

MOST_STEPS = 2047  # from the centre, so that twice a sum of 256 products still fits in 32 bits
GRID_TOLERANCE = 2.0**-21  # relative to a typical value; input that was once float32 is this far off the grid
_LEAST_ROWS, _LEAST_WIDTH = 512, 96  # on smaller data, looking for a grid costs more than it saves
_SAMPLE_ROWS = 32


def guess_step(
    kernel: KernelSpec, points: Points, rows: Index, centre: Vector, centred: bool
) -> tuple[float, Vector] | None:
    """The grid's step as a sample of `rows` suggests it, and the grid point nearest to `centre`; or None.

    If the rows are not to be `centred`, the grid must pass through the origin.
    """
    if not HAS_INT16_MULTIPLY_ADD or kernel.kind not in (POLYNOMIAL, SIGMOID, RBF):
        return None
    if len(rows) < _LEAST_ROWS or len(centre) < _LEAST_WIDTH:
        return None
    sample = np.asarray(points.dense[rows[spaced(len(rows), _SAMPLE_ROWS)]], np.float64)
    origin = sample[0] if centred else centre
    with np.errstate(all="ignore"):
        distances = np.abs(sample - origin)
        widest = distances.max()
        distances = distances[distances > widest / (8 * MOST_STEPS)]
        if not len(distances):
            return None
        # Take the least distance to be one step, and refine the step by least squares.
        steps = np.rint(distances * (np.rint(widest / distances.min()) / widest))
        step = float((steps * distances).sum() / (steps * steps).sum())
        if not np.abs(distances - steps * step).max() <= GRID_TOLERANCE * widest:
            return None
        return step, origin + step * np.rint((centre - origin) / step)


def off_grid(points: Points, rows: Index, centre: Vector, step: float, typical: float) -> Array:
    """For each row, whether a dense feature is off the grid. `typical` is a usual distance from `centre`."""
    counts = np.empty(len(rows), np.int64)
    for chunk in chunks(len(rows), len(centre)):
        _count_off_grid(*points.readable(rows[chunk]), centre, 1 / step, GRID_TOLERANCE * typical / step, counts[chunk])
    return counts > 0


@compiled(dtype_args=1)
def _count_off_grid(X: Array, rows: Index, centre: Vector, per_step: float, tolerance: float, counts: Index) -> None:
    for i in range(len(rows)):
        row = rows[i]
        count = 0
        for feature in range(len(centre)):
            steps = (X[row, feature] - centre[feature]) * per_step
            count += not ((abs(steps - np.rint(steps)) <= tolerance) & (abs(steps) <= MOST_STEPS))
        counts[i] = count
