"""Proximal Newton steps for the L1 penalty. Each minimises a quadratic model of the loss, plus the true penalty."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastsvm import _checks
from fastsvm._costs import LONGEST_CHUNK_NS, cholesky_ns
from fastsvm._linear.design import HostDesign
from fastsvm._linear.matrix import Matrix, add_row, dot, shuffle, span
from fastsvm._linear.objective import inner
from fastsvm._linear.steps import NewtonSteps
from fastsvm._native.arrays import Array, Index, Vector, arange, read_only
from fastsvm._native.jit import compiled
from fastsvm._native.simd import element
from fastsvm._native.threads import ThreadPool
from fastsvm._solver.newton.cholesky import Cholesky
from fastsvm._solver.newton.stepwise import newton
from fastsvm._solver.qp.problem import Variables

# To measure these again: python -m benchmarks.tuning 20news-l1
_FEW_COLUMNS = 128  # so many may always join the nonzero weights in one step
_LARGEST_HESSIAN = 2048
_REDUCTION = 0.03  # of the greatest violation, at which a step is good enough
_EXACT = 1e-3  # of that, for the active-set method: an offset in the features makes one violation dwarf all the others
_DESCENT_ROUNDS = 3  # of coordinate descent and exact solves, before that method takes over
_MOST_SOLVES = 20  # in a row
_USUAL_PASSES, _MOST_PASSES = 100, 1000


class _Model(NamedTuple):
    """The quadratic model in the working set, apart from its Hessian. Solving it updates x."""

    x: Vector
    gradient: Vector  # of the loss, at the first x
    weights: Vector
    tolerance: float  # the greatest violation that may remain


class LassoSteps(NewtonSteps):
    """Each step moves only a working set of columns: the nonzero weights, and the others with the largest gradients."""

    _is_slow = False  # whether coordinate descent has been
    _has_failed = False  # whether it has not found the signs at all, after which the active-set method works alone

    def step(self, w: Vector, gradient: Vector, curved: Array, curvature: float) -> tuple[Vector, float]:
        design = self._design
        columns = self._working_set(w, gradient)
        chosen = np.append(columns, design.width)[: len(columns) + self._tracker.penalty.has_intercept]
        x, gradient, weights = w[chosen], gradient[chosen], self._tracker.penalty.weights[chosen]
        violations = np.where(x == 0, np.abs(gradient) - weights, np.abs(gradient + weights * np.sign(x)))
        model = _Model(x, gradient, weights, _REDUCTION * violations.max(initial=0))
        if isinstance(design, HostDesign) and self._prefers_columns(design, len(columns)):
            curvatures = np.where(curved, curvature * self._costs_of(slice(None)), 0.0)
            self._descend_on_columns(design.columns(columns), curvatures, model)
        elif len(chosen):
            _checks.fits_in_memory(48.0 * len(chosen) ** 2, "The Hessian", "Lower C, or pass X.compute().")
            upper = np.triu(self._hessian(curved, columns)[: len(chosen), : len(chosen)]) * curvature
            self._descend_on_hessian(upper + np.triu(upper, 1).T, model)
        step = np.zeros(len(w))
        step[chosen] = x - w[chosen]
        return step, inner(weights, np.abs(x) - np.abs(w[chosen])) + inner(gradient, step[chosen])

    def _prefers_columns(self, design: HostDesign, count: int) -> bool:
        if count > _LARGEST_HESSIAN:  # such a Hessian is a last resort, and may not be much larger than X
            return not self._has_failed or count**2 > 2 * len(design.rows) * design.costs.values
        return design.is_sparse and design.width > _FEW_COLUMNS and not self._is_slow

    def _working_set(self, w: Vector, gradient: Vector) -> Index:
        if self._design.width <= _FEW_COLUMNS:
            return self._all_columns
        is_nonzero = w[:-1] != 0
        others = np.flatnonzero((np.abs(gradient[:-1]) > 0.9) & ~is_nonzero)
        # The optimum needs no more nonzero weights than there are rows. Rough steps could make many more.
        count = int(np.count_nonzero(is_nonzero))
        room = len(self._design.rows) - count
        self._has_failed |= room < -_FEW_COLUMNS
        if len(others) > (most := max(_FEW_COLUMNS, min(count, room))):
            others = others[np.argpartition(np.abs(gradient[others]), -most)[-most:]]
        return np.sort(np.append(np.flatnonzero(is_nonzero), others))

    def _descend_on_columns(self, columns: Matrix, curvatures: Vector, model: _Model) -> None:
        """Coordinate descent with the Hessian as B B', where B has the `columns` and the intercept's, scaled."""
        room = len(columns.values) + len(curvatures)
        count = len(columns.starts)
        values = np.empty(room)
        rows = np.empty(room, np.int32)
        starts = np.zeros(count + 1, np.int64)
        diagonal = np.zeros(count)
        _scale_columns(columns, np.sqrt(curvatures), values, rows, starts, diagonal)
        B = Matrix(read_only(values), read_only(rows), read_only(starts), len(curvatures))
        moved = np.zeros(len(curvatures))
        order = arange(len(model.x))
        n_passes = min(_USUAL_PASSES, max(1, int(LONGEST_CHUNK_NS / (2 * room))))
        for done in range(0, _MOST_PASSES, n_passes):
            self._design.pool.raise_if_failed()
            self._is_slow |= done >= _USUAL_PASSES
            if _descend(B, False, diagonal, model, moved, order, n_passes) or self._tracker.is_late():
                return
        self._has_failed = True

    def _descend_on_hessian(self, hessian: Array, model: _Model) -> None:
        """Coordinate descent finds the signs, and exact solves with those signs finish.

        On features that are far from centred, or on fewer curved rows than columns, the signs do not settle.
        An active-set method then changes them one by one.
        """
        H = Matrix.of(hessian)
        diagonal = hessian.diagonal().copy()
        count = len(hessian)
        moved = np.zeros(count)
        order = arange(count)
        n_passes = 10 + int(20 * cholesky_ns(count) / (count**2 + 100))
        for done in range(0 if self._has_failed else _DESCENT_ROUNDS):
            # With few columns, an exact solve costs too little to skip.
            if _descend(H, True, diagonal, model, moved, order, n_passes) and (done or count > _FEW_COLUMNS + 1):
                return
            self._repeat(lambda: _solve_with_signs(hessian, model, moved, self._design.pool))
        self._has_failed = True
        self._repeat(lambda: _solve_by_active_set(hessian, model, moved, self._may_go_on))

    def _repeat(self, solve: Callable[[], bool]) -> None:
        for _ in range(_MOST_SOLVES):
            if not self._may_go_on() or solve():
                return

    def _may_go_on(self) -> bool:
        self._design.pool.raise_if_failed()
        return not self._tracker.is_late()


def _solve_with_signs(hessian: Array, model: _Model, moved: Vector, pool: ThreadPool) -> bool:
    """Move the nonzero x towards their optimum, until one of them reaches zero. Return whether none did."""
    x, gradient, weights, _ = model
    free = np.flatnonzero(x)
    factor = Cholesky.of(hessian, free, 1e-14 * len(free) * hessian.diagonal()[free], pool, definite=True)
    step = factor.solve((-gradient - moved - weights * np.sign(x))[free])
    to_zero = np.where((x[free] * step < 0) & (weights[free] > 0), -x[free] / np.where(step, step, 1), np.inf)
    step_size = to_zero.min(initial=1.0)
    x[free] = np.where(to_zero <= step_size, 0.0, x[free] + step_size * step)
    moved += np.einsum("i,ij->j", step_size * step, hessian[free])
    return step_size == 1


def _solve_by_active_set(hessian: Array, model: _Model, moved: Vector, may_go_on: Callable[[], bool]) -> bool:
    """Minimise the model while no x changes its sign. Return whether none is then held at zero against its gradient.

    With fixed signs the penalty is linear, so this is a QP with bounds, which the kernel solver's active-set method
    solves. That keeps the sum of its variables, so a last one, which is free and costs nothing, makes up the sum.
    """
    x, gradient, weights, tolerance = model
    signs = np.where(x != 0, np.sign(x), -np.sign(gradient + moved))
    scales = 1 / np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1.0))
    block = np.zeros((len(x) + 1, len(x) + 1))
    np.multiply(hessian * scales, scales[:, None], out=block[:-1, :-1])
    variables = Variables(
        alpha=np.append(x / scales, 0.0),
        gradient=np.append(-(gradient + moved + weights * signs) * scales, 0.0),
        lower=np.append(np.where(signs < 0, -np.inf, 0.0), -np.inf),
        upper=np.append(np.where(signs > 0, np.inf, 0.0), np.inf),
        groups=np.zeros(len(block), np.int8),
    )
    newton(block, variables, 1, float(_EXACT * tolerance * scales.min()), 4 * len(x) + 64, np.inf, may_go_on)
    solution = variables.alpha[:-1] * scales
    if not np.isfinite(solution).all():  # rounding has left a direction with neither curvature nor a bound
        return True
    moved += np.einsum("i,ij->j", solution - x, hessian)
    x[:] = solution
    return not ((x == 0) & (signs * (gradient + moved) >= 0) & (np.abs(gradient + moved) > weights + tolerance)).any()


@compiled(dtype_args=1)
def _scale_columns(
    columns: Matrix, scales: Vector, values: Vector, rows: Array, starts: Index, squares: Vector
) -> None:
    """Write the CSR arrays of [columns; ones] * scales without its zeros, and the sum of squares of each column."""
    count = np.uint64(0)
    last = len(squares) - 1
    for column in range(last + 1):
        start, stop = span(columns, column) if column < last else (0, len(scales))
        total = 0.0
        for entry in range(start, stop):
            row = element(columns.features, entry) if column < last else entry
            value = element(scales, row) * (element(columns.values, entry) if column < last else 1.0)
            values[count], rows[count] = value, row
            total += value * value
            count += np.uint64(value != 0)
        starts[column + 1] = count
        squares[column] = total


@compiled(dtype_args=1)
def _descend(
    A: Matrix, is_hessian: bool, diagonal: Vector, model: _Model, moved: Vector, order: Index, n_passes: int
) -> bool:
    """Coordinate descent on x, in random order. Return whether a pass found no violation above the tolerance.

    The Hessian is A itself or A A'. `moved` is A' times the change in x so far.
    """
    x, gradient, weights, tolerance = model
    random = np.ones(1, np.uint64)
    for _ in range(n_passes):
        shuffle(order, random)
        worst = 0.0
        for j in order:
            slope = gradient[j] + (moved[j] if is_hessian else dot(A, j, moved))
            curvature = max(diagonal[j], 1e-100)
            unpenalised = curvature * x[j] - slope
            change = np.sign(unpenalised) * max(abs(unpenalised) - weights[j], 0.0) / curvature - x[j]
            if change != 0:
                worst = max(worst, abs(change) * curvature)
                x[j] += change
                add_row(A, j, change, moved)
        if worst <= tolerance:
            return True
    return False
