"""The compiled loop of exact Shapley values, for a kernel that is a product of one factor for each feature.

For one support vector, let u[l] be the factor of feature l at the row to explain, and v[l] that at a background row.
Weighing every subset of the other features as Shapley does is the same as taking each from the row with a chance t,
and averaging over t. So the value of feature j is

    (u[j] - v[j]) * the integral from 0 to 1 of the product over l != j of (v[l] + t * (u[l] - v[l])) dt

Only the m features in which the two rows differ take part. The integrand has degree m - 1, so Gauss-Legendre
quadrature with m / 2 nodes is exact. Far fewer are nearly always enough: every factor is at most 1, so no derivative of
order k exceeds A**k, where A is the sum of |u - v|, and Gauss's error formula turns that into a bound.

A SIMD vector holds several support vectors. A *player* is a run of columns that count as one feature.
"""

import math
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, roots_legendre

from fastsvm._native import simd
from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.jit import compiled, helper
from fastsvm._native.machine import REGISTER_BYTES
from fastsvm._native.simd import add_product, element, load, multiply, store
from fastsvm._tiles.comparisons import LOG2_E

_WIDTH = 4  # registers in a SIMD vector, which hides the latency of a running product
LANES = _WIDTH * REGISTER_BYTES // 8
_gauss_legendre = lru_cache(maxsize=64)(roots_legendre)


class Rules(NamedTuple):
    """Gauss-Legendre rules on [0, 1] with more and more nodes, end to end."""

    starts: Index
    nodes: Vector
    weights: Vector
    reaches: Vector  # the greatest A for which each is accurate enough
    allowed_error: float


def rules_for(n_players: int, allowed_error: float) -> Rules:
    """The last of them is exact. `allowed_error` is for one support vector with a coefficient of 1."""
    counts = [1]
    while 2 * counts[-1] < n_players:
        counts.append(math.ceil(1.25 * counts[-1]))
    n = np.array(counts)
    log_factors = 4 * gammaln(n + 1) - 3 * gammaln(2 * n + 1) - np.log(2 * n + 1)
    reaches = np.exp((math.log(allowed_error) - log_factors) / (2 * n + 1))  # the sum of u - v gives one more A
    nodes, weights = np.hstack([_gauss_legendre(count) for count in counts])
    return Rules(np.append(0, n.cumsum(dtype=np.int64)), (nodes + 1) / 2, weights / 2, reaches, allowed_error)


@compiled()
def add_shapley_values(
    totals: Array, rows: Array, players: Index, vectors: Array, coef: Array, gammas: Vector, rules: Rules
) -> None:
    """Add to totals[row, player, output] the values against each background row.

    `rows` has the rows to explain and then the background. `players` has the first column of each, and the end.
    `vectors` is (columns, support vectors) and `coef` is (outputs, support vectors), both filled up to a multiple of
    `LANES`. The `gammas` multiply the squared, the absolute and the chi-squared difference in the exponent of a factor.
    """
    n_rows, n_players, n_outputs = totals.shape
    run = n_players * LANES
    factors = np.empty(len(rows) * run)
    sums, work = np.empty(run), np.empty(4 * run)
    differs = np.empty((n_rows, len(rows), n_players), np.bool_)
    places = np.empty(n_players, np.int64)
    for row in range(n_rows):
        for other in range(n_rows, len(rows)):
            for player in range(n_players):
                differs[row, other, player] = False
                for column in range(players[player], players[player + 1]):
                    differs[row, other, player] |= rows[row, column] != rows[other, column]
    for first in range(0, vectors.shape[1], LANES):
        for row in range(len(rows)):
            for player in range(n_players):
                factor = _factor(rows, row, players[player], players[player + 1], vectors, first, gammas)
                store(factors, row * run + player * LANES, factor)
        for row in range(n_rows):
            for at in range(0, run, LANES):
                store(sums, at, simd.filled(sums, 0, _WIDTH))
            for other in range(n_rows, len(rows)):
                _add_pair(sums, factors, row * run, other * run, differs[row, other], rules, places, work)
            for player in range(n_players):
                own = load(sums, player * LANES, _WIDTH)
                for output in range(n_outputs):
                    weights = load(coef, output * coef.shape[1] + first, _WIDTH)
                    totals[row, player, output] += simd.total(multiply(own, weights))


@partial(helper, inline=True)
def _factor(rows: Array, row: int, start: int, stop: int, vectors: Array, first: int, gammas: Vector) -> Any:
    exponent = zero = simd.filled(vectors, 0, _WIDTH)
    for column in range(start, stop):
        theirs = load(vectors, column * vectors.shape[1] + first, _WIDTH)
        difference = simd.absolute(simd.subtract(theirs, rows[row, column]))
        exponent = add_product(exponent, difference, add_product(gammas[1], difference, gammas[0]))
        if gammas[2]:
            exponent = add_product(exponent, simd.add_chi_squared(zero, theirs, rows[row, column]), gammas[2])
    return simd.decay(exponent, -LOG2_E)


@partial(helper, inline=True)
def _add_pair(
    sums: Vector, factors: Vector, ours: int, theirs: int, differs: Array, rules: Rules, places: Index, work: Vector
) -> None:
    """Add the values of the row whose factors start at `ours`, against the one whose factors start at `theirs`."""
    common = greatest = simd.filled(sums, 1, _WIDTH)
    spread = zero = simd.filled(sums, 0, _WIDTH)
    # For each player that differs, `work` has four vectors: v, u - v, a product of the factors before it, and a sum.
    count = 0
    for player in range(len(differs)):
        u, v = load(factors, ours + player * LANES, _WIDTH), load(factors, theirs + player * LANES, _WIDTH)
        if differs[player]:
            at = 4 * LANES * count
            store(work, at, v)
            store(work, at + LANES, simd.subtract(u, v))
            store(work, at + 3 * LANES, zero)
            spread = simd.add_absolute_difference(spread, u, v)
            greatest = multiply(greatest, simd.maximum(u, v))
            places[count] = player * LANES
            count += 1
        else:
            common = multiply(common, u)
    if simd.greatest(multiply(greatest, common)) * count <= rules.allowed_error:
        return
    rule = 0
    reach = simd.greatest(spread)
    while rules.reaches[rule] < reach and 2 * (rules.starts[rule + 1] - rules.starts[rule]) < count:
        rule += 1
    for node in range(rules.starts[rule], rules.starts[rule + 1]):
        t = element(rules.nodes, node)
        before = multiply(common, element(rules.weights, node))
        for at in range(0, 4 * LANES * count, 4 * LANES):
            store(work, at + 2 * LANES, before)
            before = multiply(before, add_product(load(work, at, _WIDTH), load(work, at + LANES, _WIDTH), t))
        after = simd.filled(sums, 1, _WIDTH)
        for at in range(4 * LANES * (count - 1), -1, -4 * LANES):
            total = add_product(load(work, at + 3 * LANES, _WIDTH), load(work, at + 2 * LANES, _WIDTH), after)
            store(work, at + 3 * LANES, total)
            after = multiply(after, add_product(load(work, at, _WIDTH), load(work, at + LANES, _WIDTH), t))
    for place in range(count):
        at = 4 * LANES * place
        value = multiply(load(work, at + LANES, _WIDTH), load(work, at + 3 * LANES, _WIDTH))
        simd.add_into(sums, element(places, place), value)
