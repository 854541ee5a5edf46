"""The stepwise Newton method: an active-set method on one float64 block, for problems on which SMO is very slow.

The *members* are the variables that may move. Each step is a Newton step on the members that keeps every group's
sum. It is cut short at the first bound that it meets, and that variable stops being a member. Once the members'
gradients are equal within each group, the worst violator among the other variables becomes a member.

A Cholesky factor of K + ridge * S is updated as members come and go, where S[i, j] is 1 if i and j are in the same
group. That term is zero along every feasible direction, but it makes the matrix nonsingular whenever the constrained
problem has a unique solution. If the matrix is singular or indefinite even so, the pivot is raised, and the long step
that results ends at a bound.

No BLAS is called, so the result does not depend on the number of its threads.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastsvm._costs import FLOP_NS
from fastsvm._native import simd
from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.jit import compiled, helper
from fastsvm._native.simd import add_product, element, load, store
from fastsvm._solver.qp.problem import Variables

_AT_ONCE = 4  # vectors in a triangular solve
_CALL_FLOPS = 2e8  # between checks for Ctrl-C
_RAISED_PIVOT, _SOUND_PIVOT = 1e-14, 1e-9  # relative to the diagonal
# The entries of `counters`: the members, the variables tried at the start, the steps, and whether a bound ended one.
_COUNT, _SEEN, _STEPS, _BLOCKED = range(4)


class _Work(NamedTuple):
    """The state that is kept between compiled calls."""

    factor: Array  # lower triangular, with a row for each member
    members: Index
    is_member: Array
    joining: Index  # variables that are about to become members
    vectors: Array  # five rows of scratch space
    counters: Index
    ridge: float


def newton(
    block: Array,
    variables: Variables,
    n_groups: int,
    tolerance: float,
    max_steps: int,
    budget_ns: float,
    may_go_on: Callable[[], bool],
) -> tuple[int, float]:
    """Update `variables.alpha` until the violation is within `tolerance`, while budget is left and `may_go_on()`.

    Return the number of steps and their modelled cost.
    """
    size = len(variables.alpha)
    diagonal = np.abs(block.diagonal())
    work = _Work(
        factor=np.empty((size, size + 8)),
        members=np.empty(size, np.int64),
        is_member=np.zeros(size, bool),
        joining=np.zeros(_AT_ONCE, np.int64),
        vectors=np.zeros((5, size + 8)),
        counters=np.zeros(4, np.int64),
        ridge=float(np.median(diagonal)) or float(diagonal.max()) or 1.0,
    )
    variables = variables._replace(gradient=variables.gradient.copy())
    flops = 0.0
    while True:
        spent, finished = _advance(block, variables, n_groups, work, tolerance, max_steps)
        flops += spent
        if finished or flops * FLOP_NS > budget_ns or not may_go_on():
            return int(work.counters[_STEPS]), flops * FLOP_NS


@helper
def _dot(a: Array, a_start: int, b: Array, b_start: int, count: int) -> float:
    """The dot product of `count` elements of a and b, from those flat offsets."""
    width = simd.lanes(a, 2)
    totals = simd.filled(a, 0, 2)
    in_vectors = count // width * width
    for k in range(0, in_vectors, width):
        totals = add_product(totals, load(a, a_start + k, 2), load(b, b_start + k, 2))
    total = simd.total(totals)
    for k in range(in_vectors, count):
        total += element(a, a_start + k) * element(b, b_start + k)
    return total


@helper
def _add_multiple(out: Vector, factor: float, a: Array, a_start: int, count: int) -> None:
    width = simd.lanes(a, 2)
    in_vectors = count // width * width
    for k in range(0, in_vectors, width):
        store(out, k, add_product(load(out, k, 2), load(a, a_start + k, 2), factor))
    for k in range(in_vectors, count):
        out[k] += factor * element(a, a_start + k)


@helper
def _remove_component(vector: Vector, along: Vector, count: int) -> None:
    multiple = -_dot(vector, 0, along, 0, count) / (_dot(along, 0, along, 0, count) + 1e-300)
    _add_multiple(vector, multiple, along, 0, count)


@helper
def _solve_lower(factor: Array, vectors: Array, count: int) -> None:
    """Solve factor @ x = v in place for all four `vectors`. Reading the factor takes longer than the arithmetic."""
    width = simd.lanes(factor, 1)
    stride = vectors.shape[1]
    for row in range(count):
        a = b = c = d = simd.filled(factor, 0, 1)
        in_vectors = row // width * width
        for k in range(0, in_vectors, width):
            x = load(factor, row * factor.shape[1] + k, 1)
            a, b = add_product(a, x, load(vectors, k, 1)), add_product(b, x, load(vectors, stride + k, 1))
            c = add_product(c, x, load(vectors, 2 * stride + k, 1))
            d = add_product(d, x, load(vectors, 3 * stride + k, 1))
        sums = simd.total(a), simd.total(b), simd.total(c), simd.total(d)
        for v in range(_AT_ONCE):
            total = sums[v]
            for k in range(in_vectors, row):
                total += element(factor, row * factor.shape[1] + k) * element(vectors, v * stride + k)
            vectors[v, row] = (vectors[v, row] - total) / factor[row, row]


@helper
def _add_members(block: Array, groups: Array, work: _Work, n_new: int, only_if_sound: bool) -> None:
    """Make members of the first `n_new` of `work.joining`. With `only_if_sound`, skip those that are dependent."""
    n_old = work.counters[_COUNT]
    for v in range(_AT_ONCE):
        new = work.joining[v if v < n_new else 0]
        for m in range(n_old):
            member = work.members[m]
            work.vectors[v, m] = block[new, member] + work.ridge * (groups[member] == groups[new])
    _solve_lower(work.factor, work.vectors, n_old)
    for v in range(n_new):
        _add_row(block, groups, work, v, n_old, only_if_sound)


@helper
def _add_row(block: Array, groups: Array, work: _Work, v: int, n_solved: int, only_if_sound: bool) -> None:
    """Finish the factor's row for `work.joining[v]`, whose first `n_solved` entries are in `work.vectors[v]`."""
    count = work.counters[_COUNT]
    factor = work.factor
    new = work.joining[v]
    row = factor[count]
    for m in range(n_solved):
        row[m] = work.vectors[v, m]
    for m in range(n_solved, count):
        value = block[new, work.members[m]] + work.ridge * (groups[work.members[m]] == groups[new])
        row[m] = (value - _dot(factor, m * factor.shape[1], row, 0, m)) / factor[m, m]
    scale = abs(block[new, new]) + work.ridge
    pivot = block[new, new] + work.ridge - _dot(row, 0, row, 0, count)
    if pivot > _SOUND_PIVOT * scale or not only_if_sound:
        row[count] = np.sqrt(abs(pivot) if abs(pivot) > _RAISED_PIVOT * scale else _RAISED_PIVOT * scale)
        work.members[count] = new
        work.is_member[new] = True
        work.counters[_COUNT] = count + 1


@helper
def _remove_member(work: _Work, gone: int) -> None:
    """Remove the member in row `gone` of the factor, and make the factor triangular again with Givens rotations."""
    count = work.counters[_COUNT] - 1
    factor = work.factor
    cosines, sines = work.vectors[1], work.vectors[2]
    work.is_member[work.members[gone]] = False
    for row in range(gone, count):
        work.members[row] = work.members[row + 1]
        for column in range(gone):
            factor[row, column] = factor[row + 1, column]
        carried = factor[row + 1, gone]
        for column in range(gone, row):
            following = factor[row + 1, column + 1]
            factor[row, column] = cosines[column] * carried + sines[column] * following
            carried = cosines[column] * following - sines[column] * carried
        last = factor[row + 1, row + 1]
        factor[row, row] = np.sqrt(carried * carried + last * last)
        cosines[row], sines[row] = carried / factor[row, row], last / factor[row, row]
    work.counters[_COUNT] = count


@helper
def _remove_means(vector: Vector, groups: Array, n_groups: int, members: Index, count: int) -> None:
    for group in range(n_groups):
        total, number = 0.0, 0
        for m in range(count):
            if groups[members[m]] == group:
                total += vector[m]
                number += 1
        for m in range(count):
            if groups[members[m]] == group:
                vector[m] -= total / number


@helper
def _direction(groups: Array, n_groups: int, work: _Work) -> None:
    """Turn the members' gradients, in vectors[0], into the Newton step that keeps the sum of each group."""
    count = work.counters[_COUNT]
    factor = work.factor
    step = work.vectors[0]
    for group in range(_AT_ONCE - 1):
        for m in range(count):
            work.vectors[1 + group, m] = 1.0 * (groups[work.members[m]] == group)
    _solve_lower(factor, work.vectors, count)
    for group in range(n_groups):
        normal = work.vectors[1 + group]
        if group:
            _remove_component(normal, work.vectors[1], count)
        _remove_component(step, normal, count)
    for row in range(count - 1, -1, -1):
        step[row] /= factor[row, row]
        _add_multiple(step, -step[row], factor, row * factor.shape[1], row)
    _remove_means(step, groups, n_groups, work.members, count)


@helper
def _violations(variables: Variables, n_groups: int, work: _Work) -> tuple[float, float, int]:
    """The range of the members' gradients, the worst violation among the other variables, and which one has it."""
    alpha, gradient, lower, upper, groups = variables
    imbalance = 0.0
    worst, violator = 0.0, -1
    for group in range(n_groups):
        top, i_top = -np.inf, -1
        bottom, i_bottom = np.inf, -1
        high, low = -np.inf, np.inf
        for i in range(len(alpha)):
            if groups[i] == group and work.is_member[i]:
                high = gradient[i] if gradient[i] > high else high
                low = gradient[i] if gradient[i] < low else low
            elif groups[i] == group:
                if (gradient[i] > top) & (alpha[i] < upper[i]):
                    top, i_top = gradient[i], i
                if (gradient[i] < bottom) & (alpha[i] > lower[i]):
                    bottom, i_bottom = gradient[i], i
        bias = (high + low) / 2 if high >= low else (top + bottom) / 2
        imbalance = high - low if high - low > imbalance else imbalance
        if top - bias > worst:
            worst, violator = top - bias, i_top
        if bias - bottom > worst:
            worst, violator = bias - bottom, i_bottom
    return imbalance, worst, violator


@helper
def _take_step(block: Array, variables: Variables, n_groups: int, work: _Work) -> None:
    """Take one Newton step, with an exact line search that stops at the first bound."""
    alpha, gradient, lower, upper, groups = variables
    members = work.members
    count = work.counters[_COUNT]
    step, change, gradients = work.vectors[0], work.vectors[1], work.vectors[4]
    for m in range(count):
        gradients[m] = gradient[members[m]]
    _remove_means(gradients, groups, n_groups, members, count)
    for m in range(count):
        step[m] = gradients[m]
    _direction(groups, n_groups, work)

    for i in range(len(alpha)):
        change[i] = 0.0
    for m in range(count):
        _add_multiple(change, step[m], block, members[m] * block.shape[1], len(alpha))
    slope = _dot(step, 0, gradients, 0, count)
    curvature = 0.0
    for m in range(count):
        curvature += step[m] * change[members[m]]
    work.counters[_BLOCKED] = 0
    if not 0 < slope < np.inf:
        return
    step_size, blocker = slope / curvature if curvature > 0 else np.inf, -1
    for m in range(count):
        i = members[m]
        room = ((upper[i] if step[m] > 0 else lower[i]) - alpha[i]) / step[m]
        if step[m] != 0 and room <= step_size:
            step_size, blocker = room, m
    for m in range(count):
        i = members[m]
        value = alpha[i] + step_size * step[m] if m != blocker else np.inf * step[m]
        alpha[i] = upper[i] if value > upper[i] else lower[i] if value < lower[i] else value
    _add_multiple(gradient, -step_size, change, 0, len(alpha))
    if blocker >= 0:
        work.counters[_BLOCKED] = 1
        _remove_member(work, blocker)


@compiled()
def _advance(
    block: Array, variables: Variables, n_groups: int, work: _Work, tolerance: float, max_steps: int
) -> tuple[float, bool]:
    """Take steps for a short while. Return the operations spent, and whether the method has finished."""
    alpha, _, lower, upper, groups = variables
    size = len(alpha)
    counters = work.counters
    flops = 0.0
    while flops < _CALL_FLOPS:
        count = counters[_COUNT]
        n_new = 0 * size  # a literal 0 would compile the helpers twice
        starting = counters[_SEEN] < size  # at the start, each free variable joins unless it depends on the members
        while counters[_SEEN] < size and n_new < _AT_ONCE:
            work.joining[n_new] = new = counters[_SEEN]
            n_new += lower[new] < alpha[new] < upper[new]
            counters[_SEEN] += 1
        if not starting:
            imbalance, worst, work.joining[0] = _violations(variables, n_groups, work)
            if (imbalance <= tolerance / 2 and worst <= tolerance / 2) or counters[_STEPS] >= max_steps:
                return flops, True
            n_new += worst > tolerance / 2 and imbalance <= (tolerance / 2 if counters[_BLOCKED] else worst)
        if n_new:
            _add_members(block, groups, work, n_new, starting)
            flops += count * count / 2
        if not starting:
            _take_step(block, variables, n_groups, work)
            counters[_STEPS] += 1
            flops += (count + 8) * (size + 3 * count)
    return flops, False
