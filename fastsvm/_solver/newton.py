"""An active-set Newton method on one float64 block, for problems on which SMO crawls.

The *members* are the variables allowed to move. Each step is a Newton step on them that keeps every group's
sum, cut short by the first bound it meets; that variable then leaves. When the members' gains are level, the
worst violator joins. A Cholesky factor of K + ridge * (same group) is updated as they come and go. The ridge
changes nothing along feasible directions, but makes the matrix regular when the constrained problem is.
Where it is singular or indefinite even so, the pivot is raised, and the long step that results ends at a bound.

No BLAS is called, so the result does not depend on its threads.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastsvm._native import simd
from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.jit import compiled, helper
from fastsvm._native.simd import add_product, element, load, store
from fastsvm._solver.problem import Variables

FLOP_NS = 0.25
_CALL_FLOPS = 2e8  # between checks for Ctrl-C
_RAISED_PIVOT, _SOUND_PIVOT = 1e-14, 1e-9  # relative to the diagonal
_COUNT, _SEEN, _STEPS, _BLOCKED = range(4)


class _Work(NamedTuple):
    factor: Array  # lower triangular, by rows
    members: Index
    is_member: Array
    vectors: Array  # scratch
    counters: Index
    ridge: float


def newton_ns(size: int, free: int) -> float:
    """A guess at the cost of `newton` on a block with `free` free variables."""
    return FLOP_NS * (free**3 / 6 + (32 + size / 4) * (free + 8) * (size + 3 * free))


def newton(
    block: Array,
    variables: Variables,
    n_groups: int,
    target: float,
    most_steps: int,
    allowance_ns: float,
    carry_on: Callable[[], bool],
) -> tuple[int, float, int]:
    """Update `variables.coef` towards a violation of `target`. Returns the steps, their cost, and the members."""
    size = len(variables.coef)
    diagonal = np.abs(block.diagonal())
    ridge = float(np.median(diagonal)) or float(diagonal.max()) or 1.0
    work = _Work(
        np.empty((size, size + 8)),
        np.empty(size, np.int64),
        np.zeros(size, bool),
        np.zeros((4, size + 8)),
        np.zeros(4, np.int64),
        ridge,
    )
    variables = variables._replace(gain=variables.gain.copy())
    flops, finished = 0.0, False
    while not finished:
        spent, finished = _advance(block, variables, n_groups, work, target, most_steps)
        flops += spent
        finished = finished or flops * FLOP_NS > allowance_ns or not carry_on()
    return int(work.counters[_STEPS]), flops * FLOP_NS, int(work.counters[_COUNT])


@helper
def _dot(a: Array, a_at: int, b: Array, b_at: int, count: int) -> float:
    width, totals = simd.lanes(a, 2), simd.filled(a, 0, 2)
    whole = count // width * width
    for at in range(0, whole, width):
        totals = add_product(totals, load(a, a_at + at, 2), load(b, b_at + at, 2))
    total = simd.total(totals)
    for at in range(whole, count):
        total += element(a, a_at + at) * element(b, b_at + at)
    return total


@helper
def _add_multiple(out: Vector, factor: float, a: Array, a_at: int, count: int) -> None:
    width = simd.lanes(a, 2)
    whole = count // width * width
    for at in range(0, whole, width):
        store(out, at, add_product(load(out, at, 2), load(a, a_at + at, 2), factor))
    for at in range(whole, count):
        out[at] += factor * element(a, a_at + at)


@helper
def _forward(factor: Array, vector: Vector, count: int) -> None:
    for row in range(count):
        vector[row] = (vector[row] - _dot(factor, row * factor.shape[1], vector, 0, row)) / factor[row, row]


@helper
def _join(block: Array, groups: Array, work: _Work, new: int, only_if_sound: bool) -> None:
    count, factor = work.counters[_COUNT], work.factor
    row = factor[count]
    for place in range(count):
        member = work.members[place]
        row[place] = block[new, member] + work.ridge * (groups[member] == groups[new])
    _forward(factor, row, count)
    scale = abs(block[new, new]) + work.ridge
    pivot = block[new, new] + work.ridge - _dot(row, 0, row, 0, count)
    if pivot > _SOUND_PIVOT * scale or not only_if_sound:
        row[count] = np.sqrt(abs(pivot) if abs(pivot) > _RAISED_PIVOT * scale else _RAISED_PIVOT * scale)
        work.members[count], work.is_member[new] = new, True
        work.counters[_COUNT] = count + 1


@helper
def _leave(work: _Work, gone: int) -> None:
    """Delete a row of the factor, and rotate those below back into a triangle."""
    count, factor, cosines, sines = work.counters[_COUNT] - 1, work.factor, work.vectors[1], work.vectors[2]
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
        for place in range(count):
            if groups[members[place]] == group:
                total, number = total + vector[place], number + 1
        for place in range(count):
            if groups[members[place]] == group:
                vector[place] -= total / number


@helper
def _direction(groups: Array, n_groups: int, work: _Work) -> None:
    """Turn the members' gains, in vectors[0], into the Newton step that keeps the group sums."""
    count, factor, step = work.counters[_COUNT], work.factor, work.vectors[0]
    _forward(factor, step, count)
    for group in range(n_groups):
        normal = work.vectors[1 + group]
        for place in range(count):
            normal[place] = 1.0 * (groups[work.members[place]] == group)
        _forward(factor, normal, count)
        if group:
            first = work.vectors[1]
            _add_multiple(
                normal, -_dot(normal, 0, first, 0, count) / (_dot(first, 0, first, 0, count) + 1e-300), first, 0, count
            )
        _add_multiple(
            step, -_dot(step, 0, normal, 0, count) / (_dot(normal, 0, normal, 0, count) + 1e-300), normal, 0, count
        )
    for row in range(count - 1, -1, -1):
        step[row] /= factor[row, row]
        _add_multiple(step, -step[row], factor, row * factor.shape[1], row)
    _remove_means(step, groups, n_groups, work.members, count)


@helper
def _worst(variables: Variables, n_groups: int, work: _Work) -> tuple[float, float, int]:
    """How uneven the members' gains are; the worst violation outside them; and whose it is."""
    coef, gain, lower, upper, groups = variables
    uneven, worst, violator = 0.0, 0.0, -1
    for group in range(n_groups):
        top, bottom, top_at, bottom_at, high, low = -np.inf, np.inf, -1, -1, -np.inf, np.inf
        for i in range(len(coef)):
            if groups[i] == group:
                if work.is_member[i]:
                    high, low = gain[i] if gain[i] > high else high, gain[i] if gain[i] < low else low
                else:
                    if (gain[i] > top) & (coef[i] < upper[i]):
                        top, top_at = gain[i], i
                    if (gain[i] < bottom) & (coef[i] > lower[i]):
                        bottom, bottom_at = gain[i], i
        level = (high + low) / 2 if high >= low else (top + bottom) / 2
        uneven = high - low if high - low > uneven else uneven
        if top - level > worst:
            worst, violator = top - level, top_at
        if level - bottom > worst:
            worst, violator = level - bottom, bottom_at
    return uneven, worst, violator


@helper
def _move(block: Array, variables: Variables, n_groups: int, work: _Work) -> None:
    coef, gain, lower, upper, groups = variables
    count, members, size = work.counters[_COUNT], work.members, len(coef)
    step, gains, change = work.vectors[0], work.vectors[3], work.vectors[1]
    for place in range(count):
        gains[place] = gain[members[place]]
    _remove_means(gains, groups, n_groups, members, count)
    for place in range(count):
        step[place] = gains[place]
    _direction(groups, n_groups, work)

    for i in range(size):
        change[i] = 0.0
    for place in range(count):
        _add_multiple(change, step[place], block, members[place] * block.shape[1], size)
    slope, curvature = _dot(step, 0, gains, 0, count), 0.0
    for place in range(count):
        curvature += step[place] * change[members[place]]
    work.counters[_BLOCKED] = 0
    if not 0 < slope < np.inf:
        return
    length, blocker = slope / curvature if curvature > 0 else np.inf, -1
    for place in range(count):
        i = members[place]
        room = ((upper[i] if step[place] > 0 else lower[i]) - coef[i]) / step[place]
        if step[place] != 0 and room <= length:
            length, blocker = room, place
    for place in range(count):
        i = members[place]
        value = coef[i] + length * step[place] if place != blocker else np.inf * step[place]
        coef[i] = upper[i] if value > upper[i] else lower[i] if value < lower[i] else value
    _add_multiple(gain, -length, change, 0, size)
    if blocker >= 0:
        work.counters[_BLOCKED] = 1
        _leave(work, blocker)


@compiled()
def _advance(
    block: Array, variables: Variables, n_groups: int, work: _Work, target: float, most_steps: int
) -> tuple[float, bool]:
    """Work for a bounded time. Returns the operations spent, and whether there is no more to do."""
    coef, _, lower, upper, groups = variables
    size, counters, flops = len(coef), work.counters, 0.0
    while flops < _CALL_FLOPS:
        count, seen = counters[_COUNT], counters[_SEEN]
        starting = seen < size  # first all free variables join, as far as they are independent
        if starting:
            counters[_SEEN] += 1
            new = seen if lower[seen] < coef[seen] < upper[seen] else -1
        else:
            uneven, worst, new = _worst(variables, n_groups, work)
            if (uneven <= target / 2 and worst <= target / 2) or counters[_STEPS] >= most_steps:
                return flops, True
            if worst <= target / 2 or uneven > (target / 2 if counters[_BLOCKED] else worst):
                new = -1
        if new >= 0:
            _join(block, groups, work, new, starting)
            flops += count * count / 2
        if not starting:
            _move(block, variables, n_groups, work)
            counters[_STEPS] += 1
            flops += (count + 8) * (size + 3 * count)
    return flops, False
