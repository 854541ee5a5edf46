"""Solves the binary problems of a fit, as its schedule says."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from fastsvm._gram.by_class import PairGram
from fastsvm._gram.lockstep import answer_all, run_in_lockstep, sharing_sweeps
from fastsvm._gram.seam import Gram, Request, ScreenedGram, Solving
from fastsvm._native.arrays import FLOAT64, Array, Index, Vector, arange
from fastsvm._solver.qp.formulations import BinaryModel, Convergence, TrainingRows
from fastsvm._solver.qp.problem import KnownProduct, Problem, Status
from fastsvm._solver.screening import Screening
from fastsvm._solver.smo.bundle import Bundle, solve_bundle
from fastsvm._solver.solve import solve
from fastsvm._solver.state.monitor import Monitor
from fastsvm._training.fit import Fit, Start
from fastsvm._training.linear.start import linear_starts
from fastsvm._training.matrix import KernelMatrix, Owner
from fastsvm._training.problems import ClassPair, IndicatorColumn, Members
from fastsvm._training.schedule import Schedule, choose_schedule
from fastsvm._training.timetable import Timetable

_ROUGH_SCORE = 0.02  # a bound on its error, which is about ten times the usual one
_MOST_KNOWN_VALUES = 1 << 21  # in the products that a search carries from one C to the next

# What stands for a problem that `max_time` left no time for. Its constant score loses to any class that has a claim.
_UNMEASURED = Convergence(math.inf, math.inf, math.nan, math.nan, 0, Status.OUT_OF_TIME)
_NOT_BEGUN = BinaryModel(np.zeros(0, np.int64), np.zeros(0), -1.0, 0.0, _UNMEASURED, trace=np.zeros((0, 3)))


class Solver:
    """Each model has the `scores` of those of its rows that `scored` marks among the distinct rows.

    With `Fit.span`, a row that was trained on is scored roughly as if it had been left out. A fold is given the
    `schedule` of the fit that it calibrates.
    """

    def __init__(
        self, fit: Fit, matrix: KernelMatrix, scored: Array | None = None, schedule: Schedule | None = None
    ) -> None:
        self._fit, self._matrix, self._scored = fit, matrix, scored
        self._weights = matrix.distinct.merge(arange(len(fit.reduction.weights)), fit.reduction.weights)
        self._members = Members(fit.reduction.problems, matrix.labels)
        self._models = [_NOT_BEGUN] * len(fit.reduction.problems)
        self._starts = dict(enumerate(fit.starts or ()))
        self._guesses: dict[int, Start] = {}  # from the trial of screening, for the problems that are then screened
        self.schedule = schedule or choose_schedule(fit, matrix, self._members, self._try_screening)
        self.known: dict[int, KnownProduct] = {}

    def solve_all(self) -> list[BinaryModel]:
        fit = self._fit
        schedule = self.schedule
        fit.pool.run(self._solve_bundle, len(schedule.bundles), self._matrix.backend.thread_safe)
        left = [number for number, model in enumerate(self._models) if model is _NOT_BEGUN]
        if len(schedule.by_linear_solver) and not self._starts:
            self._starts = linear_starts(fit, self._matrix.backend.points, schedule.by_linear_solver)  # type: ignore[attr-defined]
        self._starts |= {number: start for number, start in self._guesses.items() if schedule.is_screened[number]}
        if any(keeping.owner is Owner.CLASS for keeping in schedule.keepings):
            # Pairs with the same remainder have no class in common.
            left.sort(key=lambda number: self._members.pairs[number].sum() % len(self._members.class_sizes))
        while left:
            left = self._take_turns(left)
        return self._models

    def _try_screening(self, numbers: Index) -> Vector:
        """See `Trial`."""
        fit = self._fit
        shares = np.zeros(len(numbers))

        def guess(place: int) -> None:
            monitor = self._monitor(fit.seconds_left)
            members = self._members[number := int(numbers[place])]
            if fit.seconds_left > 0 and not self._constant_side(number):
                _, qp = self._pose(number, members, monitor)
                screening = Screening(qp, self._screened(members), fit.settings.options, monitor)
                alpha, shares[place] = screening.first_guess()
                rows = self._matrix.distinct.rows[members[qp.rows[alpha != 0]]]
                self._guesses[number] = Start(rows, alpha[alpha != 0], monitor.steps)

        fit.pool.run(guess, len(numbers))
        return shares

    def _take_turns(self, numbers: list[int]) -> list[int]:
        """Run each of these problems. Return those that gave way to the others, if there is time to go on with them."""
        fit = self._fit
        in_lockstep, n_at_once = self.schedule.in_lockstep, self.schedule.n_at_once
        timetable = Timetable(fit.settings.options.deadline, len(numbers), n_at_once)
        shared = self._shared_gram  # which all the threads can help with now
        swept = [shared] if shared and in_lockstep else []
        swept += [shared.coarse] if isinstance(shared, ScreenedGram) else []
        step = n_at_once if in_lockstep else len(numbers)
        for first in range(0, len(numbers), step):
            solvers = [sharing_sweeps(self._take_turn(n, timetable), swept) for n in numbers[first : first + step]]
            run_in_lockstep(solvers, answer_all, fit.pool, n_at_once > 1)
        unfinished = [n for n in timetable.given_less if self._models[n].convergence.status == Status.OUT_OF_TIME]
        for number in unfinished:
            model = self._models[number]
            self._starts[number] = Start(model.rows, model.coef, model.convergence.steps)
        n_support = sum(len(self._starts[number].rows) for number in unfinished)
        return unfinished if unfinished and 2 * self._matrix.product_seconds(n_support) < fit.seconds_left else []

    def _take_turn(self, number: int, timetable: Timetable) -> Solving[None]:
        if (seconds := timetable.allowance(number)) is not None:
            is_new = self._models[number] is _NOT_BEGUN
            self._models[number] = yield from self._solve(number, self._monitor(seconds))
            self._fit.progress.advance(is_new)

    def _monitor(self, seconds: float) -> Monitor:
        return Monitor(self._fit.pool, self._fit.settings.options.max_steps, seconds, self._fit.progress.report)

    def _constant_side(self, number: int) -> float | None:
        """The one target of a column of indicators that are all the same."""
        problem, labels = self._fit.reduction.problems[number], self._matrix.labels
        if not isinstance(problem, IndicatorColumn):
            return None
        sides = np.unique(problem.targets(labels[problem.weights(labels, self._weights) > 0]))
        return None if len(sides) == 2 else float(sides.max(initial=-1.0))

    def _pose(self, number: int, members: Index, monitor: Monitor) -> tuple[TrainingRows, Problem]:
        """The QP of a problem whose distinct rows are `members`, from its start. That start's steps are counted."""
        fit = self._fit
        matrix = self._matrix
        problem = fit.reduction.problems[number]
        formulation = problem.formulation(fit.settings.formulation)
        weights = problem.weights(matrix.labels, self._weights)
        positions = np.flatnonzero(weights[members])  # in the Gram matrix; a row without weight gets no variable
        used = members[positions]  # the same rows, numbered as distinct rows
        sqrt_diagonal = matrix.backend.sqrt_diagonal[matrix.distinct.rows[used]]
        data = TrainingRows(positions, problem.targets(matrix.labels[used]), weights[used], sqrt_diagonal)
        qp = formulation.to_problem(data)
        if fit.offsets is not None:
            qp.linear = qp.linear - fit.offsets[number, matrix.distinct.rows[members[qp.rows]]]
        if start := self._starts.get(number):
            formulation.warm_start(qp, matrix.distinct.merge(start.rows, start.coef)[used])
            qp.known, monitor.steps = start.known, start.steps
        return data, qp

    def _solve(self, number: int, monitor: Monitor) -> Solving[BinaryModel]:
        fit = self._fit
        matrix = self._matrix
        distinct = self._matrix.distinct
        kernel, common, options, _ = fit.settings
        formulation = fit.reduction.problems[number].formulation(common)
        members = self._members[number]
        wanted = arange(0) if self._scored is None else np.flatnonzero(self._scored[members])
        if side := self._constant_side(number):
            solved = Convergence(0.0, options.tol, 0.0, 0.0, 0, Status.CONVERGED)
            scores = np.full(len(wanted), side)
            return replace(_NOT_BEGUN, intercept=side, convergence=solved, is_constant=True, scores=scores)
        data, qp = self._pose(number, members, monitor)
        gram = self._shared_gram or self._pair_gram(number, members)
        if isinstance(gram, ScreenedGram):
            solution = yield from Screening(qp, gram, options, monitor).solve()
        else:
            solution = yield from solve(qp, gram, options, monitor)

        if matrix.is_reused and len(self._models) * len(matrix.labels) <= _MOST_KNOWN_VALUES:
            alpha, gradient = solution.variables[:2]
            self.known[number] = KnownProduct(alpha, qp.linear - gradient, solution.error_bounds)
        model = formulation.to_model(data, qp, solution)
        model.trace = np.array(monitor.trace)
        if fit.span is not None and self._scored is not None:  # the gradient has their scores
            own = np.searchsorted(data.rows, wanted)
            alpha, gradient = solution.variables.alpha[own], solution.variables.gradient[own]
            if isinstance(gram, ScreenedGram):  # coarse scores would make the mix depend on the CPU and `cache_size`
                rough = np.flatnonzero((solution.error_bounds[own] > _ROUGH_SCORE) & (alpha == 0))
                if len(rough):
                    sums = yield Request(solution.gram, model.rows, model.coef, wanted[rough])
                    gradient[rough] = qp.linear[own[rough]] - sums
            own_terms = (fit.span * alpha / model.unit / np.maximum(data.weights[own], 1)).clip(-1, 1)
            model.scores = (qp.linear[own] - gradient) / model.unit + model.intercept - own_terms
        elif self._scored is not None:
            model.scores = (yield Request(solution.gram, model.rows, model.coef, wanted)) + model.intercept
        if isinstance(solution.gram, PairGram) and not matrix.is_reused and fit.random is None:  # no fold will follow
            solution.gram.release()
        # The solver saw centred data and no constant in a linear kernel. Account for both.
        support = members[model.rows]
        model.intercept -= matrix.backend.centring_offset(distinct.rows[support], model.coef)
        if (constant := kernel.linear_constant) and not formulation.sums_to_zero:
            model.intercept -= constant * model.coef.sum()
            objective = model.convergence.objective - constant * model.coef.sum() ** 2 / 2
            model.convergence = model.convergence._replace(objective=objective)
        return self._on_rows_of_X(number, model, support)

    @cached_property
    def _shared_gram(self) -> Gram | None:
        """That of problems that all have the same rows."""
        if len(self._members.pairs):
            return None
        is_screened = self.schedule.is_screened[0]
        return self._screened(self._members[0]) if is_screened else self._matrix.shared_gram(self.schedule.keepings[0])

    def _pair_gram(self, number: int, members: Index) -> Gram:
        pair = self._fit.reduction.problems[number]
        assert isinstance(pair, ClassPair)
        if self.schedule.is_screened[number]:
            return self._screened(members)
        return self._matrix.pair_gram(self.schedule.keepings[self.schedule.keeping_of[number]], pair, members)

    def _screened(self, members: Index) -> ScreenedGram:
        assert self._matrix.screen is not None
        return self._matrix.screen.gram(self._matrix.distinct.rows[members])

    def _solve_bundle(self, place: int) -> None:
        """Each pair starts cold. Any that is not solved, or not within `max_iter`, is left for the outer loop."""
        fit = self._fit
        matrix = self._matrix
        backend = self._matrix.backend
        if fit.seconds_left < 0:
            return
        _, formulation, options, _ = fit.settings
        numbers = self.schedule.bundles[place]
        members, owners = self._members.of(numbers)
        is_used = np.bincount(members) > 0
        rows, positions = matrix.distinct.rows[np.flatnonzero(is_used)], (is_used.cumsum(dtype=np.int64) - 1)[members]
        targets = np.where(matrix.labels[members] == self._members.pairs[numbers[owners], 0], 1.0, -1.0)
        data = TrainingRows(positions, targets, self._weights[members], backend.sqrt_diagonal[rows][positions])
        starts = np.searchsorted(owners, arange(len(numbers) + 1))
        factors = backend.error_factors(FLOAT64)[rows][positions]
        bundle = Bundle(data, starts, factors, backend.centring_offsets(rows)[positions], rows[positions])
        scored = None if self._scored is None else self._scored[members]
        models = solve_bundle(bundle, backend.block(rows, FLOAT64), formulation, options.tol, scored)
        for number, model in zip(numbers.tolist(), models, strict=True):
            if model is not None and model.convergence.steps <= options.max_steps:
                if matrix.distinct.has_repeats:
                    model = self._on_rows_of_X(number, model, matrix.distinct.index_of[model.rows])
                self._models[number] = model
        fit.progress.advance(sum(self._models[number] is not _NOT_BEGUN for number in numbers.tolist()))

    def _on_rows_of_X(self, number: int, model: BinaryModel, support: Index) -> BinaryModel:
        """`support` has the model's distinct rows."""
        reduction = self._fit.reduction
        weights = reduction.problems[number].weights(reduction.labels, reduction.weights)
        model.rows, model.coef = self._matrix.distinct.share_out(support, model.coef, model.bound, weights)
        return model
