"""The gradient at the starting point."""

import math

import numpy as np

from fastsvm._gram.seam import Gram, Request, Solving
from fastsvm._native.arrays import Vector
from fastsvm._solver.qp.problem import KnownProduct, Problem, Variables, snap_to_bounds
from fastsvm._solver.state.active_set import ActiveSet
from fastsvm._solver.state.monitor import Monitor
from fastsvm._solver.state.rounding import RoundingErrors

_MOST_STALE = 4  # a known product is used while its error is at most this many times that of a fresh one


def initialise(problem: Problem, gram: Gram, monitor: Monitor) -> Solving[tuple[ActiveSet, RoundingErrors]]:
    """The active set of all the variables, with its gradient, and the record of that gradient's errors.

    `problem.start` is first multiplied in place by the factor from 1 to `max_growth` that improves the objective most.
    """
    alpha, max_growth = problem.start, problem.max_growth
    variables = Variables(alpha, problem.linear.copy(), problem.lower, problem.upper, problem.groups)
    outermost = ActiveSet(variables, gram.traits.error_factors[gram.indices[problem.rows]], gram, problem.rows)
    known = problem.known if problem.known is not None and _is_usable(problem.known, outermost) else None
    product = (yield from _fresh_product(outermost, monitor)) if known is None else known.values
    growth = 1.0
    if max_growth > 1 and alpha.any():
        slope, curvature = (alpha * problem.linear).sum(), (alpha * product).sum()
        best = max(1.0, slope / curvature) if curvature > 0 else 1.0
        growth = float(max_growth if slope >= max_growth * curvature else best)
        alpha[:] = snap_to_bounds(alpha * growth, problem.lower, problem.upper)
    variables.gradient[:] -= growth * product
    monitor.n_support = int(np.count_nonzero(alpha))
    return outermost, RoundingErrors(outermost, problem.linear, None if known is None else growth * known.error_bounds)


def _is_usable(known: KnownProduct, outermost: ActiveSet) -> bool:
    """Whether a known product is for this alpha, and is not much less accurate than a fresh one in float32."""
    alpha = outermost.variables.alpha
    if not outermost.gram.traits.sums_in_float32 or np.abs(alpha - known.alpha).sum() > 1e-11 * np.abs(alpha).sum():
        return False
    factors = outermost.error_factors
    return bool(known.error_bounds.max() <= _MOST_STALE * factors.max() * math.sqrt(((alpha * factors) ** 2).sum()))


def _fresh_product(outermost: ActiveSet, monitor: Monitor) -> Solving[Vector]:
    columns, weights = outermost.support()
    if not len(columns):
        return np.zeros(outermost.size)
    monitor.work_ns += outermost.gram.traits.costs.product_ns(len(outermost.gram.indices), len(columns))
    return (yield Request(outermost.gram, *outermost.mixed(columns, weights)))[outermost.rows]
