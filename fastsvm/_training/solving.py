"""Solves the binary problems of a fit, as its schedule says."""

import math
import time
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fastsvm._gram.by_class import PairGram
from fastsvm._gram.lockstep import answer_all, run_in_lockstep, sharing_sweeps
from fastsvm._gram.seam import Gram, Request, ScreenedGram, Solving
from fastsvm._native.arrays import Array, Index, Vector, arange
from fastsvm._native.segments import Segments
from fastsvm._solver.qp.models import BinaryModels, Convergence
from fastsvm._solver.qp.problem import KnownProduct, Status
from fastsvm._solver.screening import Screening
from fastsvm._solver.smo.stored import Batch, solve_stored
from fastsvm._solver.solve import solve
from fastsvm._solver.state.monitor import Monitor
from fastsvm._training.fit import Fit, Start
from fastsvm._training.linear.start import linear_starts
from fastsvm._training.matrix import KernelMatrix, Owner
from fastsvm._training.posing import Poser, Solved, starts_of
from fastsvm._training.problems import ClassPair, IndicatorColumn, Members
from fastsvm._training.schedule import Schedule, choose_schedule
from fastsvm._training.timetable import Timetable

_ROUGH_SCORE = 0.02  # a bound on its error, which is about ten times the usual one
_MOST_KNOWN_VALUES = 1 << 21  # in the products that a search carries from one C to the next


# What stands for a problem that `max_time` left no time for. Its constant score loses to any class that has a claim.
_NOT_BEGUN = BinaryModels.constant(-1.0, Convergence.of(math.inf, math.inf, math.nan, math.nan, 0, Status.OUT_OF_TIME))


class Solver:
    """Each problem scores those of its rows that `scored` marks among the distinct rows.

    A fold is given the `schedule` of the fit that it calibrates.
    """

    def __init__(
        self, fit: Fit, matrix: KernelMatrix, scored: Array | None = None, schedule: Schedule | None = None
    ) -> None:
        self._fit, self._matrix, self._scored = fit, matrix, scored
        self._count = len(fit.reduction.problems)
        self._poser = Poser(fit, matrix)
        self._members = Members(fit.reduction.problems, matrix.labels)
        self._bundled: list[Solved] = []
        self._alone: dict[int, Solved] = {}  # by the outer loop
        self._is_done = np.zeros(self._count, bool)
        self._starts = dict(enumerate(fit.starts or ()))
        self._guesses: dict[int, Start] = {}  # from the trial of screening, for the problems that are then screened
        self.schedule = schedule or choose_schedule(fit, matrix, self._members, self._try_screening)
        self.known: dict[int, KnownProduct] = {}

    def solve_all(self) -> Solved:
        fit = self._fit
        schedule = self.schedule
        if len(schedule.by_linear_solver) and not self._starts:
            self._starts = linear_starts(fit, self._matrix.backend.points, schedule.by_linear_solver)  # type: ignore[attr-defined]
        fit.pool.run(self._solve_bundle, len(schedule.bundles), self._matrix.backend.thread_safe)
        left = (~self._is_done).nonzero()[0].tolist()
        self._starts |= {number: start for number, start in self._guesses.items() if schedule.is_screened[number]}
        if left and any(keeping.owner is Owner.CLASS for keeping in schedule.keepings):
            # Pairs with the same remainder have no class in common.
            left.sort(key=lambda number: self._members.pairs[number].sum() % len(self._members.class_sizes))
        while left:
            left = self._take_turns(left)
        return self._in_order([*self._bundled, *self._alone.values()])

    def _in_order(self, pieces: list[Solved]) -> Solved:
        """A model from a bundle counts only if it was solved, and the outer loop's come after those."""
        if len(pieces) == 1 and len(pieces[0].numbers) == self._count and (self._alone or self._is_done.all()):
            return pieces[0]
        pieces = [Solved(arange(0), _NOT_BEGUN, [np.zeros((0, 3))], Segments([0])), *pieces]
        places, first = np.zeros(self._count, np.int64), 1
        for piece in pieces[1:]:
            places[piece.numbers] = arange(first, first := first + len(piece.numbers))
        places[[number for number in np.flatnonzero(~self._is_done).tolist() if number not in self._alone]] = 0
        models = BinaryModels.join([piece.models for piece in pieces]).take(places)
        if self._is_done.all():
            traces: Sequence[Array] | Array = np.concatenate([piece.traces for piece in pieces[1:]])[places - 1]
        else:
            listed = [trace for piece in pieces for trace in piece.traces]
            traces = [listed[place] for place in places.tolist()]
        if self._scored is None:
            return Solved(arange(self._count), models, traces)
        scored, entries = Segments(np.concatenate([each.scored.sizes for each in pieces if each.scored])).take(places)
        scores = np.concatenate([piece.scores for piece in pieces])[entries]
        return Solved(arange(self._count), models, traces, scored, scores)

    def _solve_bundle(self, place: int) -> None:
        """Any problem that this does not solve is left for the outer loop, which goes on from there."""
        fit = self._fit
        matrix = self._matrix
        numbers, members = self.schedule.bundles[place]
        if isinstance(fit.reduction.problems[0], IndicatorColumn):
            numbers = numbers[[not self._poser.constant_side(number) for number in numbers.tolist()]]
        if not len(numbers) or (place and fit.seconds_left < 0):
            return
        posed = _, data, qp, distinct, spent = self._poser.pose(numbers, members, self._starts)
        variables, wanted = qp.variables_of(data.segments), None
        if self._scored is not None:
            segments, own = self._members.of(numbers)
            entries = self._scored[own].nonzero()[0]
            wanted = segments.keep(entries), members.searchsorted(own[entries])
        batch = Batch(qp, variables, [matrix.small_block(members)], [len(numbers)], wanted)
        options, began = fit.settings.options, time.perf_counter()
        results = solve_stored(batch, options.tol, fit.pool, options.max_steps - spent, lambda _: fit.seconds_left > 0)
        factors = matrix.error_factors[matrix.distinct.rows[distinct]].repeat(qp.variables_per_row)
        solution = results.as_solution(factors, variables)
        traces = np.zeros((len(numbers), 2, 3))
        traces[:, 0, 2], traces[:, 1, 0] = results.records["first_violation"], time.perf_counter() - began
        traces[:, 1, 1], traces[:, 1, 2] = solution.steps, solution.violations
        solution.steps[:] += spent
        with np.errstate(all="ignore"):  # the figures of an unsolved problem may be anything
            models = self._poser.models(posed, solution)
            scored = wanted and (wanted[0], members[wanted[1]], results.sums / wanted[0].spread(models.units))
            solved = self._poser.finish(numbers, posed, models, traces, scored)
        self._is_done[numbers] = solution.status == 0
        if len(left := solution.status.nonzero()[0]):
            self._starts.update(zip(numbers[left].tolist(), starts_of(solved.models.take(left)), strict=True))
        self._bundled.append(solved)
        fit.progress.advance(len(numbers) - len(left))

    def _try_screening(self, numbers: Index) -> Vector:
        """See `ScreeningTrial`."""
        fit = self._fit
        shares = np.zeros(len(numbers))

        def guess(place: int) -> None:
            monitor = self._monitor(fit.seconds_left)
            members = self._members[number := int(numbers[place])]
            if fit.seconds_left > 0 and not self._poser.constant_side(number):
                _, _, qp, distinct, spent = self._poser.pose(numbers[place : place + 1], members, self._starts)
                monitor.steps = int(np.sum(spent))
                screening = Screening(qp, self._screened(members), fit.settings.options, monitor)
                alpha, shares[place] = screening.first_guess()
                rows = self._matrix.distinct.rows[distinct[alpha != 0]]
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
        unfinished = [n for n in timetable.given_less if Status.OUT_OF_TIME in self._alone[n].models.convergence.status]
        self._starts |= {number: starts_of(self._alone[number].models)[0] for number in unfinished}
        n_support = sum(len(self._starts[number].rows) for number in unfinished)
        return unfinished if unfinished and 2 * self._matrix.product_seconds(n_support) < fit.seconds_left else []

    def _take_turn(self, number: int, timetable: Timetable) -> Solving[None]:
        if (seconds := timetable.allowance(number)) is not None:
            is_new = number not in self._alone
            self._alone[number] = yield from self._solve(number, self._monitor(seconds))
            self._fit.progress.advance(is_new)

    def _monitor(self, seconds: float) -> Monitor:
        return Monitor(self._fit.pool, self._fit.settings.options.max_steps, seconds, self._fit.progress.report)

    def _solve(self, number: int, monitor: Monitor) -> Solving[Solved]:
        fit = self._fit
        matrix = self._matrix
        options = fit.settings.options
        numbers, members = arange(number, number + 1), self._members[number]
        wanted = arange(0) if self._scored is None else np.flatnonzero(self._scored[members])
        if side := self._poser.constant_side(number):
            model = BinaryModels.constant(side, Convergence.of(0.0, options.tol, 0.0, 0.0, 0, Status.CONVERGED))
            return Solved(numbers, model, [np.zeros((0, 3))], Segments([len(wanted)]), np.full(len(wanted), side))
        posed = _, data, qp, _, spent = self._poser.pose(numbers, members, self._starts)
        monitor.steps = int(np.sum(spent))
        gram = self._shared_gram or self._pair_gram(number, members)
        if isinstance(gram, ScreenedGram):
            solution = yield from Screening(qp, gram, options, monitor).solve()
        else:
            solution = yield from solve(qp, gram, options, monitor)

        alpha, gradient = solution.variables[:2]
        if matrix.is_reused and self._count * len(matrix.labels) <= _MOST_KNOWN_VALUES:
            self.known[number] = KnownProduct(alpha, qp.linear - gradient, solution.error_bounds)
        models = self._poser.models(posed, solution.as_batch())
        sums, is_unknown = np.zeros(len(wanted)), np.ones(len(wanted), bool)
        if fit.span is not None and self._scored is not None:  # the gradient has their scores
            own = np.searchsorted(data.rows, wanted)
            sums = (qp.linear[own] - gradient[own]) / models.units
            # Coarse scores would make the mix depend on the CPU and `cache_size`.
            is_rough = (solution.error_bounds[own] > _ROUGH_SCORE) & (alpha[own] == 0)
            is_unknown = is_rough & isinstance(gram, ScreenedGram)
        if is_unknown.any():
            support = models.without_zeros()
            sums[is_unknown] = yield Request(solution.gram, support.rows, support.coef, wanted[is_unknown])
        if isinstance(solution.gram, PairGram) and not matrix.is_reused and fit.random is None:  # no fold will follow
            solution.gram.release()
        scored = None if self._scored is None else (Segments([len(wanted)]), members[wanted], sums)
        return self._poser.finish(numbers, posed, models, [np.array(monitor.trace)], scored)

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
