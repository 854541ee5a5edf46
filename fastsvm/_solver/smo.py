"""Sequential minimal optimisation on one square block, with second-order choice of pairs.

The rule is that of Fan, Chen and Lin (2005): raise the variable with the greatest gain, and lower the partner
that promises the greatest improvement. Coefficients are float64. The gains that steer the choice are local
copies in the block's precision, centred and scaled to about one, and are thrown away afterwards.
"""

import numpy as np

from fastsvm._native import simd
from fastsvm._native.arrays import Array, Vector
from fastsvm._native.jit import compiled
from fastsvm._native.simd import add_product, element, filled, load, store, where_greater
from fastsvm._solver.problem import Variables

_WIDTH = 2  # registers


@compiled(variants=1)
def smo(
    block: Array, variables: Variables, offsets: Vector, violation: float, target: float, most_steps: int
) -> tuple[int, bool]:
    """Update `variables.coef` until the violation is at most `target`. Returns the steps, and whether it is."""
    coef, gain, lower, upper, groups = variables
    size, stride, n_groups = len(coef), block.shape[1], len(offsets)
    width = simd.lanes(block, _WIDTH)
    end = -(-size // width) * width
    epsilon = 1e-7 if block.itemsize == 4 else 1e-15

    # Rows of `state`: gains, the diagonal, then for each group a bar on rising and a bar on falling.
    scratch = np.empty((2 + 2 * n_groups) * end + 16, block.dtype)
    state = scratch[-np.int64(scratch.ctypes.data) % 64 // scratch.itemsize :]
    for at in range(0, (2 + 2 * n_groups) * end, width):
        store(state, at, filled(block, 0.0 if at < 2 * end else np.inf, _WIDTH))
    for i in range(size):
        state[i], state[end + i] = (gain[i] - offsets[groups[i]]) / violation, block[i, i]
        state[(2 + 2 * groups[i]) * end + i] = 0.0 if coef[i] < upper[i] else np.inf
        state[(3 + 2 * groups[i]) * end + i] = 0.0 if coef[i] > lower[i] else np.inf

    steps, i, j, pending = 0, 0, 0, 0.0
    while True:
        # Apply the last step to the gains, and find the worst group and its best variable to raise.
        worst, top, riser, bars = -np.inf, 0.0, 0, 0
        for group in range(n_groups):
            tops, bottoms = filled(block, -np.inf, _WIDTH), filled(block, np.inf, _WIDTH)
            places = best_places = simd.ramp(filled(block, 0, _WIDTH))
            rising = (2 + 2 * group) * end
            for at in range(0, end, width):
                difference = simd.subtract(load(block, j * stride + at, _WIDTH), load(block, i * stride + at, _WIDTH))
                gains = add_product(load(state, at, _WIDTH), difference, pending)
                store(state, at, gains)
                candidates = simd.subtract(gains, load(state, rising + at, _WIDTH))
                best_places = where_greater(candidates, tops, places, best_places)
                tops = simd.maximum(candidates, tops)
                bottoms = simd.minimum(simd.add(gains, load(state, rising + end + at, _WIDTH)), bottoms)
                places = simd.add(places, width)
            pending = 0.0
            group_top = simd.greatest(tops)
            if group_top - simd.least(bottoms) > worst:
                worst, top, bars = group_top - simd.least(bottoms), group_top, rising
                riser = int(simd.least(where_greater(group_top, tops, np.inf, best_places)))
        if not worst * violation > target:
            return steps, True
        if steps >= most_steps:
            return steps, False

        i = riser
        own = element(state, end + i)
        least_curvature = epsilon * abs(own) + 1e-30
        scores = filled(block, -1.0, _WIDTH)
        places = best_places = simd.ramp(filled(block, 0, _WIDTH))
        for at in range(0, end, width):
            slope = simd.subtract(top, simd.add(load(state, at, _WIDTH), load(state, bars + end + at, _WIDTH)))
            curvature = add_product(
                simd.add(load(state, end + at, _WIDTH), own), load(block, i * stride + at, _WIDTH), -2
            )
            score = simd.divide(simd.multiply(slope, simd.absolute(slope)), simd.maximum(curvature, least_curvature))
            best_places = where_greater(score, scores, places, best_places)
            scores = simd.maximum(score, scores)
            places = simd.add(places, width)
        if not simd.greatest(scores) > 0:
            return steps, False
        j = int(simd.least(where_greater(simd.greatest(scores), scores, np.inf, best_places)))

        bend = np.float64(own) + element(state, end + j) - 2.0 * element(block, i * stride + j)
        step = (top - element(state, j)) * violation / (bend if bend > least_curvature else least_curvature)
        room_up, room_down = upper[i] - coef[i], coef[j] - lower[j]
        step = room_up if room_up < step else step
        step = room_down if room_down < step else step
        coef[i] = upper[i] if step == room_up else coef[i] + step
        coef[j] = lower[j] if step == room_down else coef[j] - step
        for moved in (i, j):
            state[bars + moved] = 0.0 if coef[moved] < upper[moved] else np.inf
            state[bars + end + moved] = 0.0 if coef[moved] > lower[moved] else np.inf
        pending = step / violation
        steps += 1
