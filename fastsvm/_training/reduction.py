"""Reduces a fit to binary problems: one, or one for each class, pair of classes or column of y."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastsvm import _checks
from fastsvm._model import pairs
from fastsvm._model.classes import Classes, Indicators
from fastsvm._native.arrays import Array, Index, Vector, arange
from fastsvm._training.problems import BinaryProblem, ClassAgainstRest, ClassPairs, Column, IndicatorColumn

_BYTES_PER_PROBLEM = 2000


class Targets(NamedTuple):
    """y after checking. If it has many columns, `outputs` holds its distinct rows, as booleans for a classifier."""

    labels: Vector  # each row's index in `classes` or in `outputs`, its regression target, or 1 for a one-class model
    classes: Array | None = None
    outputs: Array | None = None

    def as_given(self) -> Array:
        """y as a splitter or a scorer takes it."""
        if (table := self.classes if self.outputs is None else self.outputs) is None:
            return self.labels
        y = table[self.labels.astype(np.int64)]
        return y.astype(np.int64) if y.ndim == 2 and y.dtype == bool else y

    def take(self, rows: Index | slice) -> "Targets":
        return self._replace(labels=self.labels[rows])


@dataclass(frozen=True)
class Reduction:
    """The binary problems of a fit, which are all of one kind, and the labels and weights of its rows."""

    problems: Sequence[BinaryProblem]
    targets: Targets
    sample_weights: Vector
    weights: Vector  # the sample weights times the class weights
    classes: Classes | None = None  # not yet calibrated
    pending: str | None = None  # "auto" or "mixed", if `choose_multiclass` has yet to act on one-vs-rest problems

    @property
    def labels(self) -> Vector:
        return self.targets.labels

    def take(self, rows: Index, factors: Vector | float = 1.0) -> "Reduction":
        """The same problems on some of the rows, whose weights are multiplied by `factors`."""
        return replace(
            self,
            targets=self.targets.take(rows),
            sample_weights=self.sample_weights[rows] * factors,
            weights=self.weights[rows] * factors,
        )

    def in_pairs(self) -> "Reduction":
        """One problem for each pair of classes, in place of one for each class."""
        assert self.classes is not None and self.targets.classes is not None
        present = np.searchsorted(self.targets.classes, self.classes.labels)
        _check_size(len(present), len(present) * (len(present) - 1) // 2, ' If not, use multiclass="ovr".')
        problems = ClassPairs(present[pairs.class_pairs(len(present)).T])
        classes = Classes(self.classes.labels, self.classes.weights, pairwise=True)
        return Reduction(problems, self.targets, self.sample_weights, self.weights, classes)

    def class_positions(self, labels: Vector) -> Index:
        """Where some of `labels` are among the model's classes, which lack those that have no weight."""
        assert self.classes is not None and self.targets.classes is not None
        return np.searchsorted(np.searchsorted(self.targets.classes, self.classes.labels), labels)


def by_classes(targets: Targets, weights: Vector, class_weight: Any, multiclass: str) -> Reduction:
    """A class that has no weight takes no part, and is left out of the model."""
    assert targets.classes is not None
    labels = targets.labels.astype(np.int64)
    totals = np.bincount(labels, weights, len(targets.classes)).astype(float)
    multipliers = _class_multipliers(class_weight, targets.classes, totals)
    present = np.flatnonzero(totals * multipliers)
    if (count := len(present)) < 2:
        note = " with any weight" if len(targets.classes) > 1 else ""
        raise ValueError(f"The number of classes has to be greater than one; got {count} class{note}.")
    _check_size(count, count)
    classes = Classes(targets.classes[present], multipliers[present], pairwise=False)
    problems: list[BinaryProblem] = [ClassAgainstRest(label) for label in present[1 if count == 2 else 0 :].tolist()]
    pending = multiclass if multiclass in ("auto", "mixed") and count > 2 else None
    reduction = Reduction(problems, targets, weights, weights * multipliers[labels], classes, pending)
    return reduction.in_pairs() if multiclass == "ovo" and count > 2 else reduction


def _check_size(n_classes: int, n_problems: int, remedy: str = "") -> None:
    _checks.fits_in_memory(
        n_problems * _BYTES_PER_PROBLEM + 8.0 * n_classes**2,
        f"A model of {n_classes:,} classes and {n_problems:,} binary problems",
        "Is y a regression target or an identifier?" + remedy,
    )


def by_columns(targets: Targets, weights: Vector, class_weight: Any = None) -> Reduction:
    """One problem for each column of y. `class_weight` applies to the 0 and the 1 of each column of indicators."""
    if targets.outputs is None:
        return Reduction([BinaryProblem()], targets, weights, weights)
    columns = np.ascontiguousarray(targets.outputs.T)
    if columns.dtype != bool:
        return Reduction(list(map(Column, range(len(columns)), columns)), targets, weights, weights)
    if not isinstance(class_weight, str | None) and not set(class_weight) <= {0, 1}:
        raise ValueError(
            "With several columns in y, class_weight weighs the 0 and the 1 of every column, so those are its only "
            'keys. For weights that suit each column, use "balanced".'
        )
    by_label = np.bincount(targets.labels.astype(np.int64), weights, columns.shape[1])
    totals = [np.bincount(column, by_label, 2).astype(float) for column in columns]
    multipliers = np.array([_class_multipliers(class_weight, arange(2), each) for each in totals])
    if not multipliers.any():
        raise ValueError("class_weight gives no weight to 0 or to 1.")
    indicators = Indicators(arange(len(columns)), multipliers, pairwise=False)
    problems = list(map(IndicatorColumn, range(len(columns)), columns, multipliers))
    return Reduction(problems, targets, weights, weights, indicators)


def _class_multipliers(class_weight: Any, classes: Array, totals: Vector) -> Vector:
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str):  # "balanced"
        return totals.sum() / (np.count_nonzero(totals) * np.where(totals > 0, totals, np.inf))
    labels = classes.tolist()
    known = set(labels)
    unknown = [label for label in class_weight if label not in known]
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown}, which are not among the classes of y.")
    return np.array([float(class_weight.get(label, 1)) for label in labels])


def check_nu_is_feasible(reduction: Reduction, nu: float) -> None:
    """Each side of a nu-SVC problem must be able to hold nu / 2 of the problem's total weight.

    The lightest class comes nearest to failing: against the rest or, in pairs, against the heaviest.
    """
    assert reduction.classes is not None
    has_weight = reduction.weights > 0
    totals = np.bincount(reduction.class_positions(reduction.labels[has_weight]), reduction.weights[has_weight])
    lightest, heaviest = np.argsort(totals, kind="stable")[[0, -1]]
    names = reduction.classes.labels
    in_pairs = reduction.classes.pairwise
    limit = 2 * totals[lightest] / (totals[lightest] + totals[heaviest] if in_pairs else totals.sum())
    if nu > limit * (1 + 1e-12):
        rival = f"class {names[heaviest]}" if in_pairs else "the rest"
        raise ValueError(
            f"The specified nu is infeasible: for class {names[lightest]} against {rival}, nu "
            f"must be at most 2 * min(W+, W-) / (W+ + W-) = {limit:.6g} in total weights; got {nu}."
        )
