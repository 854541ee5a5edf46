"""The kinds of binary problem. Each says which rows it has, and turns their `Targets.labels` into its own targets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastsvm._native.arrays import Array, Index, Vector, arange
from fastsvm._native.segments import Segments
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


class ClassPairs(Sequence[BinaryProblem]):
    """The problems of one-vs-one, which may be too many to make an object for each."""

    def __init__(self, classes: Index) -> None:
        self.classes = classes  # (problems, 2): the positive class and the negative

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, number: Any) -> Any:
        return ClassPair(*self.classes[number].tolist())


def some_of(problems: Sequence[BinaryProblem], numbers: Index) -> Sequence[BinaryProblem]:
    if isinstance(problems, ClassPairs):
        return ClassPairs(problems.classes[numbers])
    return [problems[number] for number in numbers.tolist()]


def formulation_of(problems: Sequence[BinaryProblem], common: Formulation) -> Formulation:
    """`BinaryProblem.formulation` for many at once. A parameter that differs among them becomes an array."""
    differing = [name for name, value in vars(common).items() if type(value) is tuple]
    each = [problem.formulation(common) for problem in problems] if differing else []
    arrays = {name: np.array([getattr(own, name) for own in each]) for name in differing}
    return replace(common, **arrays) if differing else common  # type: ignore[type-var]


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

    def __init__(self, problems: Sequence[BinaryProblem], labels: Vector) -> None:
        self._n_rows = len(labels)
        self.pairs = problems.classes if isinstance(problems, ClassPairs) else np.zeros((0, 2), np.int64)
        self._labels = labels

    @cached_property
    def _by_class(self) -> tuple[Segments, Index]:
        labels = self._labels.astype(np.int64)
        return Segments(np.bincount(labels, minlength=self.pairs.max() + 1)), labels.argsort(kind="stable")

    @property
    def class_sizes(self) -> Index:
        return self._by_class[0].sizes

    def by_side(self, numbers: Index | slice) -> tuple[Segments, Index]:
        """The rows of the positive class and then of the negative, for each of these pairs."""
        classes, rows = self._by_class
        sides, entries = classes.take(self.pairs[numbers].ravel())
        return sides, rows[entries]

    def of(self, numbers: Index) -> tuple[Segments, Index]:
        """The rows of these problems end to end, each in increasing order."""
        if not len(self.pairs):
            return Segments([self._n_rows] * len(numbers)), np.tile(arange(self._n_rows), len(numbers))
        sides, rows = self.by_side(numbers)
        segments = Segments(sides.sizes[0::2] + sides.sizes[1::2])
        shifts = segments.owners * self._n_rows
        return segments, np.sort(shifts + rows) - shifts

    def __getitem__(self, number: int) -> Index:
        return self.of(arange(number, number + 1))[1]


def training_rows(
    problems: Sequence[BinaryProblem], labels: Array, weights: Array
) -> tuple[Segments, Index, Vector, Vector]:
    """The rows with any weight of each problem, end to end, with their targets and weights.

    `labels` and `weights` may have a row for each of several fits. The problems of the first then come first, and the
    rows are numbered as in those arrays when flattened.
    """
    count = labels.shape[-1]
    labels, weights = labels.reshape(-1, count), weights.reshape(-1, count)
    if isinstance(problems, ClassPairs):
        used = weights.ravel().nonzero()[0]
        classes = problems.classes
        if len(labels) > 1:  # the classes of each fit get numbers of their own
            shifts = (int(labels.max()) + 1) * arange(len(labels))[:, None]
            labels, classes = labels + shifts, (classes.ravel() + shifts).reshape(-1, 2)
        sides, places = Members(ClassPairs(classes), labels.ravel()[used]).by_side(slice(None))
        rows, signs = used[places], np.ones(sides.count)
        signs[1::2] = -1
        return Segments(sides.sizes[0::2] + sides.sizes[1::2]), rows, signs.repeat(sides.sizes), weights.ravel()[rows]
    targets, own = np.empty((2, len(labels), len(problems), count))
    for number, problem in enumerate(problems):
        targets[:, number], own[:, number] = problem.targets(labels), problem.weights(labels, weights)
    used = own.ravel().nonzero()[0]
    rows = used if len(problems) == 1 else used // (count * len(problems)) * count + used % count
    segments = Segments([count] * (len(labels) * len(problems)))
    return segments if len(used) == own.size else segments.keep(used), rows, targets.ravel()[used], own.ravel()[used]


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
