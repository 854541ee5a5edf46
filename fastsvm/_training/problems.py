"""The kinds of binary problem. Each says which rows it has, and turns their `Targets.labels` into its own targets."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fastsvm._native.arrays import Array, Index, Vector, arange
from fastsvm._solver.qp.formulations import Formulation


@dataclass(frozen=True)
class BinaryProblem:
    """The base class is the one problem of a regressor or a one-class model, whose labels are its targets."""

    def rows(self, labels: Vector) -> Index:
        return arange(len(labels))

    def targets(self, labels: Vector) -> Vector:
        return labels

    def weights(self, labels: Vector, weights: Vector) -> Vector:
        """The weights of some rows, times any class weights that are this problem's own."""
        return weights

    def formulation(self, common: Formulation) -> Formulation:
        return common

    def margin(self, labels: Vector, formulation: Formulation) -> "Margin":
        rows = self.rows(labels)
        own = self.formulation(formulation)
        return Margin(rows, *own.lossless_range(self.targets(labels[rows])), own.tilt)


@dataclass(frozen=True)
class ClassProblem(BinaryProblem):
    positive: int

    def targets(self, labels: Vector) -> Vector:
        return np.where(labels == self.positive, 1.0, -1.0)


class ClassAgainstRest(ClassProblem):
    pass


@dataclass(frozen=True)
class ClassPair(ClassProblem):
    negative: int

    def rows(self, labels: Vector) -> Index:
        return np.flatnonzero((labels == self.positive) | (labels == self.negative))


@dataclass(frozen=True)
class Output(BinaryProblem):
    """One of several problems whose parameters may differ, such as the quantiles of one target."""

    number: int

    def formulation(self, common: Formulation) -> Formulation:
        """A parameter that is a tuple has a value for each output."""
        return replace(common, **{key: own[self.number] for key, own in vars(common).items() if type(own) is tuple})  # type: ignore[type-var]


@dataclass(frozen=True)
class Column(Output):
    """One of many columns of regression targets."""

    values: Array = field(compare=False)  # that column of `Targets.outputs`

    def targets(self, labels: Vector) -> Vector:
        return self.values[labels.astype(np.int64)]


@dataclass(frozen=True)
class IndicatorColumn(Column):
    """One column of a multilabel y."""

    class_weights: Vector = field(compare=False)  # those of 0 and of 1

    def targets(self, labels: Vector) -> Vector:
        return np.where(super().targets(labels), 1.0, -1.0)

    def weights(self, labels: Vector, weights: Vector) -> Vector:
        return weights * self.class_weights[super().targets(labels).astype(np.int64)]


class Members:
    """Finds the rows of many problems at once, in time that does not grow with the rows that they lack."""

    def __init__(self, problems: list[BinaryProblem], labels: Vector) -> None:
        self._n_rows = len(labels)
        self.pairs = np.fromiter(
            ((p.positive, p.negative) for p in problems if isinstance(p, ClassPair)), (np.int64, 2)
        )
        if len(self.pairs):
            self.class_sizes = np.bincount(labels.astype(np.int64), minlength=self.pairs.max() + 1)
            self._class_starts = self.class_sizes.cumsum() - self.class_sizes
            self._by_class = np.argsort(labels, kind="stable")

    def of(self, numbers: Index) -> tuple[Index, Index]:
        """The rows of these problems end to end, each in increasing order; and the place in `numbers` of each."""
        if not len(self.pairs):
            return np.tile(arange(self._n_rows), len(numbers)), arange(len(numbers)).repeat(self._n_rows)
        classes = self.pairs[numbers].ravel()
        sizes = self.class_sizes[classes]
        owners = (arange(len(classes)) // 2).repeat(sizes)
        shifts = self._class_starts[classes] - (sizes.cumsum() - sizes)
        rows = self._by_class[arange(len(owners)) + shifts.repeat(sizes)]
        return np.sort(owners * self._n_rows + rows) - owners * self._n_rows, owners

    def __getitem__(self, number: int) -> Index:
        return self.of(arange(number, number + 1))[0]


class Margin(NamedTuple):
    """The rows of a problem, and the range of scores in which each of them has no loss."""

    rows: Index
    low: Vector
    high: Vector
    tilt: float  # see `Formulation.tilt`

    def shortfalls(self, scores: Vector) -> Vector:
        """How far the score of each of `rows` would have to rise to have no loss. It is negative if it must fall."""
        return np.clip(scores[self.rows], self.low, self.high) - scores[self.rows]

    def loss(self, scores: Vector, weights: Vector) -> float:
        """The hinge loss, or the epsilon-insensitive one, or twice the pinball loss."""
        shortfalls = self.shortfalls(scores)
        return float(((np.abs(shortfalls) + self.tilt * shortfalls) * weights[self.rows]).sum())

    def lossless_shift(self, scores: Vector) -> float | None:
        """The smallest constant that can be added to all the scores to leave no loss, if there is one."""
        least = (self.low - scores[self.rows]).max(initial=-np.inf)
        most = (self.high - scores[self.rows]).min(initial=np.inf)
        return float(np.clip(0.0, least, most)) if least <= most else None
