"""Sequential minimal optimisation (SMO) on one block of the Gram matrix, with LIBSVM's second-order choice of pairs.

Each step raises the variable i with the greatest gradient, and lowers the variable j that promises the greatest
improvement with it, which is (gradient[i] - gradient[j])**2 / (K[i, i] + K[j, j] - 2 K[i, j]).

alpha is float64. The gradients that steer the choice are local copies in the block's dtype, centred on the bias and
divided by the violation so that float32 can resolve them. They are thrown away at the end.
"""

import numpy as np

from fastsvm._native import simd
from fastsvm._native.arrays import Array, Vector, aligned_empty
from fastsvm._native.jit import compiled, helper
from fastsvm._native.simd import add_product, element, filled, load, put, store, where_greater
from fastsvm._solver.qp.problem import Variables

_WIDTH = 2  # registers in a SIMD vector
_ROUNDING = 1e-14  # a step that misses a bound by only this share ends on it


def smo(
    block: Array, variables: Variables, biases: Vector, violation: float, tolerance: float, max_steps: int
) -> tuple[int, bool]:
    """Update `variables.alpha` until the violation is at most `tolerance`. Return the steps, and whether it is."""
    return _run_smo(block, variables, biases, violation, tolerance, max_steps, smo_state(block))


def smo_state(block: Array) -> Array:
    """Working memory for `run_smo`."""
    return aligned_empty((6 * block.shape[1],), block.dtype)


@helper
def run_smo(
    block: Array, variables: Variables, biases: Vector, violation: float, tolerance: float, max_steps: int, state: Array
) -> tuple[int, bool]:
    alpha, gradient, lower, upper, groups = variables
    size = len(alpha)
    stride = block.shape[1]
    n_groups = len(biases)
    width = simd.lanes(block, _WIDTH)
    end = -(-size // width) * width
    epsilon = 1e-7 if block.itemsize == 4 else 1e-15

    # `state` has rows of length `end`: the gradients, the diagonal of K, and two masks for each group. A mask is 0
    # where a variable of that group can rise, or fall, and infinite elsewhere, so adding it rules the others out.
    for k in range(0, (2 + 2 * n_groups) * end, width):
        store(state, k, filled(block, 0.0 if k < 2 * end else np.inf, _WIDTH))
    for i in range(size):
        own, value = element(groups, i), element(alpha, i)
        put(state, i, (element(gradient, i) - element(biases, own)) / violation)
        put(state, end + i, element(block, i * stride + i))
        put(state, (2 + 2 * own) * end + i, 0.0 if value < element(upper, i) else np.inf)
        put(state, (3 + 2 * own) * end + i, 0.0 if value > element(lower, i) else np.inf)

    steps = i = j = 0
    last_step = 0.0
    while True:
        # Apply the last step to the gradients, and find the group with the worst violation and its i.
        worst, masks = -np.inf, 0
        top, best_i = 0.0, 0
        for group in range(n_groups):
            tops, bottoms = filled(block, -np.inf, _WIDTH), filled(block, np.inf, _WIDTH)
            positions = best_positions = simd.ramp(filled(block, 0, _WIDTH))
            rise_mask = (2 + 2 * group) * end
            for k in range(0, end, width):
                difference = simd.subtract(load(block, j * stride + k, _WIDTH), load(block, i * stride + k, _WIDTH))
                gradients = add_product(load(state, k, _WIDTH), difference, last_step)
                store(state, k, gradients)
                candidates = simd.subtract(gradients, load(state, rise_mask + k, _WIDTH))
                best_positions = where_greater(candidates, tops, positions, best_positions)
                tops = simd.maximum(candidates, tops)
                bottoms = simd.minimum(simd.add(gradients, load(state, rise_mask + end + k, _WIDTH)), bottoms)
                positions = simd.add(positions, width)
            last_step = 0.0
            group_top = simd.greatest(tops)
            if group_top - simd.least(bottoms) > worst:
                worst, masks = group_top - simd.least(bottoms), rise_mask
                top = group_top
                best_i = int(simd.least(where_greater(group_top, tops, np.inf, best_positions)))
        if not worst * violation > tolerance:
            return steps, True
        if steps >= max_steps:
            return steps, False

        # Choose j. A negative slope gives a negative score, so it is never chosen.
        i = best_i
        k_ii = element(state, end + i)
        least_curvature = epsilon * abs(k_ii) + 1e-30
        scores = filled(block, -1.0, _WIDTH)
        positions = best_positions = simd.ramp(filled(block, 0, _WIDTH))
        for k in range(0, end, width):
            slope = simd.subtract(top, simd.add(load(state, k, _WIDTH), load(state, masks + end + k, _WIDTH)))
            diagonals = simd.add(load(state, end + k, _WIDTH), k_ii)
            curvature = add_product(diagonals, load(block, i * stride + k, _WIDTH), -2)
            score = simd.divide(simd.multiply(slope, simd.absolute(slope)), simd.maximum(curvature, least_curvature))
            best_positions = where_greater(score, scores, positions, best_positions)
            scores = simd.maximum(score, scores)
            positions = simd.add(positions, width)
        if not simd.greatest(scores) > 0:
            return steps, False
        j = int(simd.least(where_greater(simd.greatest(scores), scores, np.inf, best_positions)))

        # Take the step that is best for the pair, as far as their bounds allow.
        eta = np.float64(k_ii) + element(state, end + j) - 2.0 * element(block, i * stride + j)
        step = (top - element(state, j)) * violation / (eta if eta > least_curvature else least_curvature)
        rising, falling = element(alpha, i), element(alpha, j)
        highest, lowest = element(upper, i), element(lower, j)
        room_up, room_down = highest - rising, falling - lowest
        step = room_up if room_up < step else step
        step = room_down if room_down < step else step
        put(alpha, i, highest if room_up - step <= _ROUNDING * (step + highest) else rising + step)
        put(alpha, j, lowest if room_down - step <= _ROUNDING * (step - lowest) else falling - step)
        for moved in (i, j):
            value = element(alpha, moved)
            put(state, masks + moved, 0.0 if value < element(upper, moved) else np.inf)
            put(state, masks + end + moved, 0.0 if value > element(lower, moved) else np.inf)
        last_step = step / violation
        steps += 1


_run_smo = compiled(dtype_args=1, allocates=False)(run_smo)
