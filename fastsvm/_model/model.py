"""A fitted model: one immutable object of plain data, which predicting, saving and exporting all read."""

from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from fastsvm._model.classes import Classes, Indicators
from fastsvm._model.predictor import Predictor
from fastsvm._native.arrays import Array, Vector

LOOSEST_TOLERANCE = 1e-3  # a fit with a looser tol still predicts as accurately as one with this


class ScoreFunction(Protocol):
    """Maps a row to one score for each binary problem, before the intercepts. See `expansion`, `weights`, `local`."""

    @property
    def takes_any_rows(self) -> bool:
        """Whether rows go to the user's own code, and so need not be numbers."""

    def predictor(self, allowed_error: float, on_gpu: bool) -> Predictor:
        """Something that computes the scores to within `allowed_error`. It may be slow to build."""

    def attributes(self) -> dict[str, Any]:
        """The public fitted attributes that show this function to the user."""


Function = TypeVar("Function", bound=ScoreFunction)


@dataclass(frozen=True, eq=False)
class FitReport:
    """How the fit went. Predicting does not need it. Each array has one entry for each binary problem."""

    shape: tuple[int, ...] | None  # of the training data; only a kernel model has it
    status: int
    n_iter: Array | int
    kkt_violation: Vector | None  # only an exact kernel model has it
    dual_objective: Vector | None  # a local model has neither of these
    duality_gap: Vector | None
    traces: Any = field(default_factory=list)  # a `Monitor.trace` for each; a model file does not keep them


@dataclass(frozen=True, eq=False)
class Model(Generic[Function]):
    """The scores of rows X are function(X) + intercepts, with one column for each binary problem."""

    function: Function
    intercepts: Vector
    tolerance: float  # that the fit aimed for; predicting may add half as much rounding error to a score
    report: FitReport
    classes: Classes | None = None  # how a classifier turns scores into labels
    libsvm_extras: dict[str, Vector] | None = None  # header lines of an imported model, kept only to be written back

    @property
    def has_many_outputs(self) -> bool:
        """Whether y was a matrix, with a binary problem for each column."""
        return len(self.intercepts) > 1 if self.classes is None else isinstance(self.classes, Indicators)

    def attributes(self) -> dict[str, Any]:
        """The public fitted attributes, under scikit-learn's names. They share their arrays with this model."""
        measures = {name: getattr(self.report, member) for name, member in REPORT_ATTRIBUTES.items()}
        return {
            **self.function.attributes(),
            **(self.classes.attributes() if self.classes else {}),
            "intercept_": self.intercepts,
            **{name: value for name, value in measures.items() if value is not None},
        }


REPORT_ATTRIBUTES = {
    "shape_fit_": "shape",
    "fit_status_": "status",
    "n_iter_": "n_iter",
    "kkt_violation_": "kkt_violation",
    "dual_objective_": "dual_objective",
    "duality_gap_": "duality_gap",
}
