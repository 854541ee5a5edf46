"""Says why a fit stopped short or learnt nothing, and what to do about it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastsvm._native.arrays import Array
from fastsvm._native.caller import warn
from fastsvm._solver.qp.models import Convergence
from fastsvm._solver.qp.problem import Status

_MOST_NAMED = 10
_EXPLANATIONS = {
    Status.OUT_OF_ITERATIONS: "It ran out of iterations (max_iter). {raise_it} Scaling the features often helps.",
    Status.OUT_OF_TIME: "It ran out of time (max_time). {raise_it} Scaling the features often helps.",
    Status.AT_ROUNDING_LIMIT: (
        "Rounding in float64 is too coarse to confirm a smaller one: tol is too tight for the size of the "
        "numbers. Scale the features (and targets) and centre them, lower C or a kernel's degree, or raise tol."
    ),
    Status.UNBOUNDED: (
        "With C=inf every row must be fitted, but this kernel cannot: the classes probably overlap and are "
        "not separable, or the targets are noisier than epsilon. Use a finite C."
    ),
    Status.COLLAPSED: (
        "The margin has collapsed to zero, because the classes overlap in more than a fraction nu of the "
        "rows. Raise nu, or use a more flexible kernel."
    ),
}


@dataclass
class Findings:
    """What the user may need to be told about one fit."""

    solves: Convergence  # for each binary problem; in a local fit, for those of each sample and cell
    schedule: object = ""  # which `verbose` prints
    measure: str = "KKT violation"  # what their `violation` is
    calibration: Status = Status.CONVERGED  # the limit that cut the calibration short, if one did
    unseen: Array | None = None  # the classes, or the columns of y, that have a constant score
    shortfall: str = ""  # sentences on the rows that a limit left out

    @property
    def status(self) -> int:
        worst = max(self.calibration, int(np.maximum.reduce(self.solves.status)))
        return int(worst or Status.OUT_OF_TIME * bool(self.shortfall))


def warn_unless_converged(estimator: Any, fits: Sequence[Findings]) -> None:
    """One warning for all the fits, about the worst of them."""
    if not any(fit.status for fit in fits):
        return
    name = type(estimator).__name__
    sentences = []
    solves = Convergence.join([fit.solves for fit in fits])
    count, n_failed = len(solves.status), np.count_nonzero(solves.status)
    shortfall = max(fit.shortfall for fit in fits)
    begun = np.flatnonzero((solves.status != Status.CONVERGED) & ~np.isnan(solves.objective))
    if len(begun):
        worst = begun[np.lexsort((solves.violation[begun], solves.status[begun]))[-1]]
        status = Status(solves.status[worst])
        share = f" on {len(begun)} of its {count} binary problems" if count > 1 else ""
        against = "" if status == Status.COLLAPSED else f", against a tolerance of {solves.tolerance[worst]:.3g}"
        reached = f"it reached a {fits[0].measure} of {solves.violation[worst]:.3g}{against}"
        resume = ", or fit again with warm_start=True to carry on" * hasattr(estimator, "warm_start")
        sentences.append(f"{name} did not converge{share}: {reached}.")
        if shortfall:
            sentences += [shortfall, about_local_class(name)]
        sentences.append(_EXPLANATIONS[status].format(raise_it=f"Raise it{resume}."))
    elif shortfall:
        sentences.append(shortfall)
    if n_failed > len(begun):
        sentences.append(
            f"{name} had no time to begin {n_failed - len(begun)} of its {count} binary problems, so their "
            "scores are constants and it cannot tell those classes apart. Raise max_time."
        )
    if calibration := max(fit.calibration for fit in fits):
        limit = "max_time" if calibration == Status.OUT_OF_TIME else "max_iter"
        sentences.append(f"The probabilities of {name} are rough, because {limit} cut its calibration short. Raise it.")
    warn(" ".join(filter(None, sentences)), ConvergenceWarning)


def about_local_class(name: str) -> str:
    """What to tell someone whose exact fit is too long, if anything."""
    if name.removeprefix("Nu") not in ("SVC", "SVR"):
        return ""
    return f"Local{name[-3:]} fits an approximate model to all the rows, in time that is linear in their number."


def listed(labels: Array) -> str:
    return ", ".join(map(str, labels[:_MOST_NAMED])) + ", ..." * (len(labels) > _MOST_NAMED)
