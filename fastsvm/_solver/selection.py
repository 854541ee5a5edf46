"""Measures the violation and picks the next working set."""

from typing import NamedTuple

import numpy as np

from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.jit import compiled
from fastsvm._solver.problem import Variables

# Variables are ranked by a histogram with 8 ranks an octave, which takes two passes and no sorting.
# Rank 0 is for those that must be chosen, ranks up to NEUTRAL are violators, and the rest have slack.
NEUTRAL = 160
RANKS = 2 * NEUTRAL + 1
_SMALLEST = (127 - 12) << 3  # the leading bits of 2**-12 as a float32


class Survey(NamedTuple):
    violation: float
    free: int
    offsets: Vector
    extremes: Index  # each group's best variable to raise and to lower, or -1


def survey(variables: Variables, n_groups: int) -> Survey:
    offsets, extremes = np.empty(n_groups), np.empty(2 * n_groups, np.int64)
    return Survey(*_survey(variables, offsets, extremes), offsets, extremes)


@compiled()
def _survey(variables: Variables, offsets: Vector, extremes: Index) -> tuple[float, int]:
    coef, gain, lower, upper, groups = variables
    violation, all_free = 0.0, 0
    for group in range(len(offsets)):
        top, bottom, top_at, bottom_at, free, free_sum = -np.inf, np.inf, -1, -1, 0, 0.0
        for i in range(len(coef)):
            rises, falls = (groups[i] == group) & (coef[i] < upper[i]), (groups[i] == group) & (coef[i] > lower[i])
            if (gain[i] > top) & rises:
                top, top_at = gain[i], i
            if (gain[i] < bottom) & falls:
                bottom, bottom_at = gain[i], i
            free += rises & falls
            free_sum += gain[i] * (rises & falls)
        if free:
            offsets[group] = free_sum / free
        elif top_at >= 0 and bottom_at >= 0:
            offsets[group] = (top + bottom) / 2
        else:
            offsets[group] = top if top_at >= 0 else bottom if bottom_at >= 0 else 0.0
        extremes[2 * group], extremes[2 * group + 1] = top_at, bottom_at
        violation = top - bottom if top - bottom > violation else violation
        all_free += free
    return violation, all_free


@compiled()
def rank(variables: Variables, offsets: Vector, violation: float, ranks: Array, sides: Array) -> int:
    """Rank every variable, and say in which direction it would move. Returns how many are free or in violation."""
    coef, gain, lower, upper, groups = variables
    wanted, first, last, unit = 0, offsets[0], offsets[-1], 1 / violation
    for i in range(len(coef)):
        excess = gain[i] - (last if groups[i] else first)
        rises, falls = coef[i] < upper[i], coef[i] > lower[i]
        downward = falls & ((excess < 0) | (not rises))
        urge = (-excess if downward else excess) * unit
        size = int(np.float32(abs(urge)).view(np.int32) >> 20) - _SMALLEST
        size = 0 if size < 0 else NEUTRAL - 1 if size >= NEUTRAL else size
        ranks[i] = NEUTRAL - size if urge >= 0 else NEUTRAL + 1 + size
        sides[i] = 2 * groups[i] + downward
        wanted += urge >= 0
    return wanted


@compiled()
def shuffle_violators(ranks: Array, turn: int) -> None:
    """Rank the violators in a pseudo-random order that depends only on `turn`.

    The worst violators all pull the model the same way, so a few steps satisfy them all. While there are many
    more than a working set holds, a fair sample of them gets much further.
    """
    for i in range(len(ranks)):
        mixed = np.uint32(np.uint32(i + turn * 40503) * np.uint32(2654435761))
        mixed = np.uint32((mixed ^ (mixed >> np.uint32(15))) * np.uint32(2246822519))
        drawn = 1 + np.int32((mixed >> np.uint32(16)) * np.uint32(NEUTRAL - 1) >> np.uint32(16))
        ranks[i] = drawn if ranks[i] <= NEUTRAL else ranks[i]


@compiled()
def choose(
    variables: Variables,
    ranks: Array,
    sides: Array,
    extremes: Index,
    kept: Index,
    turn: int,
    chosen: Index,
) -> int:
    """Fill `chosen` with the extremes, the free ones of `kept`, and the best-ranked of each side alike.

    Ties are broken from a place that moves with `turn`. Returns how many were chosen.
    """
    coef, _, lower, upper, _ = variables
    n_sides, size = len(extremes), len(coef)
    for i in kept:
        if lower[i] < coef[i] < upper[i]:
            ranks[i] = 0
    for i in extremes:
        if i >= 0:
            ranks[i] = 0
    quotas = np.empty(n_sides * RANKS, np.int64)
    for bucket in range(len(quotas)):
        quotas[bucket] = 0
    for i in range(size):
        quotas[np.uint64(sides[i] * RANKS + ranks[i])] += 1
    room = len(chosen)
    for side in range(n_sides):
        room -= quotas[side * RANKS]
    for side in range(n_sides):
        share = room // (n_sides - side)
        for bucket in range(side * RANKS + 1, (side + 1) * RANKS):
            if quotas[bucket] > share:
                quotas[bucket] = share
            share -= quotas[bucket]
            room -= quotas[bucket]
    count, first = 0, int(turn * 0.6180339887498949 % 1 * size)
    for step in range(size):
        place = np.uint64(first + step if first + step < size else first + step - size)
        own = np.uint64(sides[place] * RANKS + ranks[place])
        if quotas[own] > 0 and count < len(chosen):
            quotas[own] -= 1
            chosen[count] = place
            count += 1
    return count


def favour_patch(variables: Variables, ranks: Array, order: Index, count: int, start: float) -> float:
    """Give rank 0 to `count` of the free and violating variables, consecutive in `order` from the fraction `start` on.

    Returns what fraction of them that is.
    """
    free = (variables.coef > variables.lower) & (variables.coef < variables.upper)
    wanted = order[(free | (ranks <= NEUTRAL))[order]]
    first = int(start % 1 * len(wanted))
    ranks[wanted.take(np.arange(first, first + min(count, len(wanted))), mode="wrap")] = 0
    return count / len(wanted)


def most_relevant(ranks: Array, count: int, extremes: Index) -> Index:
    """At least the `count` best-ranked variables and the extremes, in rising order."""
    keep = ranks <= np.searchsorted(np.bincount(ranks).cumsum(), count)
    keep[extremes[extremes >= 0]] = True
    return np.flatnonzero(keep)
