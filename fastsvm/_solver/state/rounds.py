"""What a round of the outer loop is told to do, and what it reports."""

from enum import Enum, auto
from typing import NamedTuple

from fastsvm._native.arrays import Index, Vector


class Method(Enum):
    SMO = auto()
    STEPWISE_NEWTON = auto()
    PROXIMAL_NEWTON = auto()


class RoundPlan(NamedTuple):
    """The proximal method chooses its own variables, so it reads none of the sizes."""

    method: Method
    size: int  # of the working set
    usual_size: int  # what the size would be if it did not have to hold all the free variables
    takes_all_free: bool
    budget_ns: float = 0.0  # the work that the stepwise method may do

    @property
    def by_smo(self) -> bool:
        return self.method is Method.SMO


class Update(NamedTuple):
    """What solving one working set did."""

    changed: Index  # the variables that moved, as positions in the active set
    before: Vector  # their alpha
    after: Vector
    size: int  # of the working set
    steps: int
    kernel_ns: float  # the modelled cost of the block, and of the product that updates the gradient
    other_ns: float  # the modelled cost of the rest of the round
    solved: bool  # whether SMO reached its tolerance, or a proximal step gained; the stepwise method never says so
    n_switched: int  # the variables that left a bound or reached one
    n_sets: int = 1  # the working sets that were solved side by side
