"""SMO on all the variables at once, for when the whole Gram matrix is already in memory.

Copying a working set's block out of that matrix costs as much as a thousand steps on the whole matrix. Most problems
of a one-vs-rest fit need only a few thousand, and leave the outer loop nothing to do but check the result.
"""

import numpy as np

from fastsvm._costs import smo_ns
from fastsvm._gram.seam import Gram
from fastsvm._native.arrays import Array, Vector, scattered
from fastsvm._solver.qp.kkt import check_kkt
from fastsvm._solver.qp.problem import Options, Problem, Variables
from fastsvm._solver.smo.steps import smo
from fastsvm._solver.state.monitor import Monitor

# To measure these again: python -m benchmarks.tuning 20news embedded-even
_MARGIN = 0.9  # of the tolerance, which leaves room for the drift of SMO's own gradients
_GREATEST_REDUCTION = 1e-4  # of the violation, in one run
_MOST_RUNS = 4
_SCREENED_MARGIN = 0.4  # which leaves room for the rounding errors of a large float32 block too: see `stopping`
_SCREENED_PASSES = 16
_MOST_VALUES = 1 << 30  # that one run of SMO reads, as nothing can interrupt it


def solve_directly(problem: Problem, alpha: Vector, gram: Gram, options: Options, monitor: Monitor) -> bool:
    """Improve `alpha` in place, and return whether that seems to solve it.

    The problem must have one variable for each of its rows. Any other row of the matrix gets a fixed one. It takes at
    most as many steps as there are rows, or several times that if it is screened, as shrinking would gain little.
    """
    assert gram.matrix is not None
    count = len(gram.indices)

    def on_all_rows(values: Array) -> Array:
        spread = np.zeros(count, values.dtype)
        spread[problem.rows] = values
        return spread

    linear = on_all_rows(problem.linear)
    variables = Variables(*map(on_all_rows, (alpha, problem.linear, problem.lower, problem.upper, problem.groups)))
    passes, margin = (_SCREENED_PASSES, _SCREENED_MARGIN) if options.is_screened else (1, _MARGIN)
    steps_left = monitor.steps_left(passes * count)
    for _ in range(_MOST_RUNS * passes):
        support = np.flatnonzero(variables.alpha)
        support = support[scattered(len(support))]  # rows that are sorted by class would make large partial sums
        variables.gradient[:] = linear - gram.product(support, variables.alpha[support])
        kkt = check_kkt(variables, problem.n_groups)
        tolerance = margin * options.tol * min(1.0, problem.scale(kkt.biases))
        if kkt.violation <= tolerance:
            return True
        monitor.report(kkt.violation)
        for_smo = max(tolerance, _GREATEST_REDUCTION * kkt.violation)
        most_steps = min(steps_left, _MOST_VALUES // count)
        steps, solved = smo(gram.matrix, variables, kkt.biases, kkt.violation, for_smo, most_steps)
        alpha[:] = variables.alpha[problem.rows]
        steps_left -= steps
        monitor.steps += steps
        monitor.work_ns += smo_ns(steps, count, gram.dtype.itemsize)
        if solved and for_smo == tolerance and problem.n_groups == 1:  # with two groups, the scale has moved
            return True
        if not solved and (steps < most_steps or not steps_left or not monitor.has_time_for(0.0)):
            return False
    return False
