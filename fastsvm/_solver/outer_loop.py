"""The decomposition method. The numbered steps are those of the pseudocode in docs/solver.md."""

from fastsvm._gram.seam import Gram, Solving
from fastsvm._native.arrays import FLOAT32
from fastsvm._solver.controller import Controller
from fastsvm._solver.newton.proximal import ProximalNewton
from fastsvm._solver.qp.kkt import check_kkt
from fastsvm._solver.qp.problem import Options, Problem, QPSolution, Status
from fastsvm._solver.shrinking import Shrinker
from fastsvm._solver.smo.selection import WorkingSetSelector
from fastsvm._solver.state.active_set import ActiveSet
from fastsvm._solver.state.monitor import Monitor
from fastsvm._solver.state.rounds import Method
from fastsvm._solver.state.start import initialise
from fastsvm._solver.stopping import StoppingRule
from fastsvm._solver.subproblem import solve_subproblems


def outer_loop(problem: Problem, gram: Gram, options: Options, monitor: Monitor) -> Solving[QPSolution | None]:
    """Solve from `problem.start`, which is updated in place.

    If `gram` is float32 and that proves too coarse, return None. The caller can then go on from there in float64.

    The loop is Python around short compiled calls, which is what lets Ctrl-C, progress bars and time limits work.
    It yields the products of steps 1 and 4, so that problems in lockstep can share them.
    """
    outermost, rounding = yield from initialise(problem, gram, monitor)  # 1
    shrinker = Shrinker(options.shrinking, problem.n_groups, monitor)
    stopping = StoppingRule(problem, outermost, rounding, options, monitor)
    controller = Controller(monitor)
    selector = WorkingSetSelector(gram.traits)
    proximal = ProximalNewton(outermost, monitor)
    stopped: Status | None = None
    while True:
        is_cold = selector.n_rounds == 0 and monitor.n_support == 0
        active: ActiveSet | None = shrinker.first_active_set(outermost, stopping.begin_pass(), is_cold)  # 2
        while active is not None:
            kkt = check_kkt(active.variables, problem.n_groups)  # 3
            resolution = rounding.resolution(kkt.biases)
            if stopped is not None or shrinker.is_finished(active, kkt.violation, resolution):  # 4
                if active.parent is not None:
                    proximal.forget_factor()  # other problems may need its memory while this one waits for a sweep
                active = yield from shrinker.unshrink(active)
                continue
            monitor.report(kkt.violation)
            n_violators = active.rank(kkt)  # 5
            plan = controller.plan(active, kkt, n_violators)  # 6
            if plan.method is Method.PROXIMAL_NEWTON and shrinker.recall(active, controller.least_size):  # 7
                continue
            if (smaller := shrinker.shrink(active, kkt, n_violators, controller.least_size)) is not None:
                active = smaller
                continue
            if (stopped := monitor.limit_reached(active)) is not None:  # 8
                continue
            if plan.method is Method.PROXIMAL_NEWTON:
                update = proximal.solve(active, kkt, n_violators)  # 9
            else:
                working_sets = selector.select(active, kkt, n_violators, plan)  # 10
                update = solve_subproblems(active, working_sets, kkt, plan, resolution, monitor)
            update, improvement, best_step_size = active.apply(update, kkt.biases)  # 11
            monitor.record(update)  # 12
            rounding.record(update, active)
            selector.record(update, best_step_size, n_violators, plan)
            controller.record(plan, update, improvement)
            if rounding.prevents_progress(improvement, controller.idle_rounds, active.tolerance, kkt.violation):  # 13
                if gram.dtype == FLOAT32:
                    active.pass_alpha_up()
                    return None
                stopped = Status.AT_ROUNDING_LIMIT
        if (solution := stopping.end_pass(stopped)) is not None:  # 14
            return None if gram.dtype == FLOAT32 and solution.status == Status.AT_ROUNDING_LIMIT else solution  # 15
