"""Finds the best candidate without scoring every one on every fold.

The candidates that lose are often the dearest, because a large C is slow where it overfits. So all are scored only on a
small sample of the first *heat*. On each larger sample, and then on all of that heat, the search climbs from the best
so far until the leader's neighbours in C and gamma have all been tried. The leaders then race over the other heats, and
the last of them drop out after each. A heat is one fold, or as many as it takes to hold out enough rows.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from fastsvm._native.arrays import Array, mean_width
from fastsvm._search.candidates import Lattice
from fastsvm._search.folds import Fold
from fastsvm._search.results import FoldScore, Outcome, in_order
from fastsvm._search.validation import CrossValidation
from fastsvm._training.progress import Progress

_MOST_FOLD_BYTES = 1 << 29
# To measure these again: python -m benchmarks.races.search
_LEAST_ROWS, _LEAST_OUTSIDE_LARGEST_CLASS = 1000, 100
_LEAST_SAMPLE, _LEAST_OF_EACH_CLASS = 250, 8
_HEAT_SHARE = 1 / 5  # of the least numbers of rows, which each heat must hold out
_SAMPLE_RATIO = 4
_SEEDS = 3  # the best candidates on one sample, from which the climb on the next begins
_RACERS = (5, 4, 3, 2)  # in the second heat, the third, and so on; the last heat has all the folds that are left
# Good candidates lie along a diagonal, because a larger C makes up for a smaller gamma.
_STEPS = (1, 0), (-1, 0), (0, 1), (0, -1), (1, -1), (-1, 1)


def has_enough_rows(labels: Array, are_classes: bool, share: float = 1.0) -> bool:
    """Whether these rows have this `share` of the evidence that pruning needs. A score may rest on a rare class."""
    if len(labels) < share * _LEAST_ROWS or not are_classes:
        return len(labels) >= share * _LEAST_ROWS
    return len(labels) - np.unique(labels, axis=0, return_counts=True)[1].max() >= share * _LEAST_OUTSIDE_LARGEST_CLASS


def _heats(folds: list[Fold], are_classes: bool) -> list[list[Fold]]:
    """Folds that train on few rows come last, as in a time series, because they favour other candidates."""
    most = max(len(fold.train) for fold in folds)
    heats: list[list[Fold]] = [[]]
    for fold in sorted(folds, key=lambda fold: 3 * len(fold.train) < 2 * most):
        labels = [each.held_out.y for each in heats[-1]]
        if labels and len(heats) <= len(_RACERS) and has_enough_rows(np.concatenate(labels), are_classes, _HEAT_SHARE):
            heats.append([])
        heats[-1].append(fold)
    return heats


def score_all(validation: CrossValidation, folds: Iterator[Fold], progress: Progress) -> list[Outcome]:
    """A preprocessor gives each fold rows of its own, so only as many are taken at a time as `cache_size` allows."""
    numbers = range(len(validation.candidates))
    room = min(_MOST_FOLD_BYTES, validation.learner.budget().size / 2)
    scores: list[list[FoldScore]] = []
    while some := list(_within(folds, room)):
        found = validation.score([(number, fold) for number in numbers for fold in some], progress)
        scores += [[found[number, fold] for number in numbers] for fold in some]
        del some, found
    return [Outcome(dict(enumerate(own))) for own in zip(*scores, strict=True)]


def _within(folds: Iterator[Fold], room: float) -> Iterator[Fold]:
    for fold in folds:
        yield fold
        X = fold.data.dataset.X
        if (room := room - (fold.held_out.rows is None) * 8 * X.shape[0] * mean_width(X)) <= 0:
            return


class Race:
    def __init__(self, validation: CrossValidation, folds: list[Fold], metric: str | None, progress: Progress) -> None:
        """`metric` names the score that decides, if the scorer gives several."""
        self._validation = validation
        self._folds = folds
        self._metric = metric
        self._progress = progress
        self._lattice = Lattice(validation.candidates)
        self._numbers = range(len(validation.candidates))
        self._scores: dict[Fold, dict[int, FoldScore]] = defaultdict(dict)
        validation.keeps_starts = True

    def run(self) -> list[Outcome]:
        learner = self._validation.learner
        first, *others = _heats(self._folds, learner.is_classifier)
        on_sample: dict[int, FoldScore] = {}
        rungs = [[fold.sample(size, learner) for fold in first] for size in self._sample_sizes(first[0])] + [first]
        self._score(self._numbers, rungs[0])
        for smaller, rung in pairwise(rungs):
            on_sample |= {number: self._pooled(number, smaller) for number in self._scores[smaller[0]]}
            self._climb(rung, self._seeds(smaller))
        raced = first
        for heat, n_racers in zip(others, _RACERS, strict=False):
            self._score(self._ranked(raced)[:n_racers], heat)
            raced = raced + heat
        self._progress.advance(sum(len(self._numbers) - len(self._scores[fold]) for fold in self._folds))
        splits = list(enumerate(self._scores[fold] for fold in self._folds))
        return [
            Outcome({split: scores[number] for split, scores in splits if number in scores}, on_sample.get(number))
            for number in self._numbers
        ]

    def _sample_sizes(self, first: Fold) -> list[int]:
        sizes: list[int] = []
        classes = first.data.targets.classes
        least = max(_LEAST_SAMPLE, 0 if classes is None else _LEAST_OF_EACH_CLASS * len(classes))
        size = int(np.count_nonzero(first.data.weights[first.train]))
        while size >= 2 * least and (not sizes or size >= _SAMPLE_RATIO * least):
            sizes.append(size := max(least, size // _SAMPLE_RATIO))
        return sizes[::-1]

    def _seeds(self, smaller: list[Fold]) -> list[int]:
        """The best few, and the best of each family."""
        ranked = self._ranked(smaller)
        return ranked[:_SEEDS] + list({self._lattice.families[number]: number for number in ranked[::-1]}.values())

    def _climb(self, heat: list[Fold], numbers: list[int]) -> None:
        while numbers:
            self._score(numbers, heat)
            leader = self._ranked(heat)[0]
            neighbours = (self._lattice.step(leader, *step) for step in _STEPS)
            numbers = [number for number in neighbours if number is not None and number not in self._scores[heat[0]]]

    def _score(self, numbers: Iterable[int], folds: list[Fold]) -> None:
        requests = [(n, fold) for n in sorted({*numbers}) for fold in folds if n not in self._scores[fold]]
        counted = self._progress if folds[0] in self._folds else Progress()
        for (number, fold), score in self._validation.score(requests, counted).items():
            self._scores[fold][number] = score

    def _pooled(self, number: int, folds: list[Fold]) -> FoldScore:
        """A candidate's mean scores on these folds, in which each counts by its held-out rows."""
        each = [self._scores[fold][number] for fold in folds]
        sizes = np.array([len(fold.held_out.y) for fold in folds])
        means = {name: sizes @ [one.scores[name] for one in each] / sizes.sum() for name in each[0].scores}
        return each[0]._replace(scores=means)

    def _ranked(self, folds: list[Fold]) -> list[int]:
        """The candidates that have come as far as the last of these folds, from the best to the worst on them all."""
        pooled = {number: self._pooled(number, folds).scores for number in self._scores[folds[-1]]}
        scores = {number: own.get(self._metric or "", next(iter(own.values()))) for number, own in pooled.items()}
        return in_order(scores, {n: [self._scores[fold][n].discernment for fold in folds] for n in scores})
