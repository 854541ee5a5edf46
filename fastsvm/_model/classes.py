"""How a classifier turns the scores of its binary problems into labels and probabilities."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastsvm._model import pairs
from fastsvm._model.probabilities import pair_probabilities, pairwise_probabilities, softmax_probabilities
from fastsvm._native.arrays import Array, Index, Vector, arange, frozen


@dataclass(frozen=True, eq=False)
class Classes:
    """Two classes have one score, which is positive for the second. More have a score for each class or pair."""

    labels: Array  # sorted
    weights: Vector  # what `class_weight` multiplied each class by
    pairwise: bool  # whether this is one-vs-one on three or more classes
    A: Array = field(default_factory=lambda: np.empty(0))  # the calibration, or empty: see `probabilities`
    B: Vector = field(default_factory=lambda: np.empty(0))
    libsvm_order: Index | None = None  # in a model imported from LIBSVM, where its file's labels are in `labels`
    mixing: Array | None = None  # the scores of one-vs-rest become scores @ mixing[:-1] + mixing[-1]

    def attributes(self) -> dict[str, Any]:
        always = {"classes_": self.labels, "class_weight_": self.weights, "probA_": self.A, "probB_": self.B}
        return always if self.mixing is None else always | {"mixing_": self.mixing}

    def mixed(self, scores: Array) -> Array:
        return scores if self.mixing is None else (self._sparse_mixing @ scores.T).T + self.mixing[-1]

    @cached_property
    def _sparse_mixing(self) -> sp.csr_array:
        """The rounding of a dense product would depend on the number of rows."""
        return sp.csr_array(frozen(self.mixing)[:-1].T)

    @property
    def file_order(self) -> Index:
        """The order in which LIBSVM's files list the labels. svm-train puts +1 before -1."""
        if self.libsvm_order is not None:
            return self.libsvm_order
        return arange(len(self.labels))[:: -1 if self.labels.tolist() == [-1, 1] else 1]

    def probabilities(self, scores: Array) -> Array:
        """The probabilities with shape (rows, classes)."""
        if len(self.labels) == 1:
            return np.ones((len(scores), 1))
        if not self.pairwise and len(self.labels) > 2:
            return softmax_probabilities(self.mixed(scores), self.A, self.B)
        first_wins, order = scores if self.pairwise else -scores, self.libsvm_order
        if order is None:
            return pairwise_probabilities(first_wins, self.A, self.B, as_libsvm=False)
        problems, signs = pairs.reordered(order)
        A, B = self.A[problems], self.B[problems] * signs
        return pairwise_probabilities(first_wins[:, problems] * signs, A, B, as_libsvm=True)[:, np.argsort(order)]

    def predict(self, scores: Array, probability: bool, break_ties: bool) -> Array:
        """The label of each row. An imported model goes by votes, with ties to the first label in its file."""
        n_classes, order = len(self.labels), self.libsvm_order
        if n_classes == 1:  # only an imported model can be
            return self.labels.repeat(len(scores))
        if order is not None and not break_ties:
            problems, signs = pairs.reordered(order)
            first_wins = (scores if self.pairwise else -scores)[:, problems] * signs
            return self.labels[order[pairs.votes(first_wins, n_classes).argmax(axis=1)]]
        if probability and len(self.A) and order is None:
            scores = self.probabilities(scores)
        elif n_classes == 2:
            return self.labels[(scores[:, 0] > 0).astype(np.int64)]
        elif self.pairwise:
            scores = (pairs.class_scores if break_ties else pairs.votes)(scores, n_classes)
        else:
            scores = self.mixed(scores)
        return self.labels[scores.argmax(axis=1)]

    def are_sure(self, scores: Array, errors: Array) -> Array:
        """For each row, whether errors up to these in its scores would leave its label as it is."""
        n_classes = len(self.labels)
        if n_classes <= 2:
            return np.asarray((np.abs(scores) > errors).all(axis=1))
        if self.pairwise:  # some class must win all of its pairs
            as_first, as_second = (pairs.votes(scores + sign * errors, n_classes) for sign in (-1, 1))
            return np.asarray(((as_first == n_classes - 1) & (as_second == n_classes - 1)).any(axis=1))
        mixed = self.mixed(scores)
        winners = mixed.argmax(axis=1)
        leads = mixed.max(axis=1, keepdims=True) - mixed
        if self.mixing is None:
            doubts = errors + errors[arange(len(errors)), winners, None]
        else:
            doubts = np.empty_like(errors)
            for winner in np.unique(winners):
                effects = np.abs(self.mixing[:-1] - self.mixing[:-1, winner, None])
                doubts[winners == winner] = np.einsum("rp,pc->rc", errors[winners == winner], effects)
        return np.asarray((leads > doubts).sum(axis=1) == n_classes - 1)


class Indicators(Classes):
    """A multilabel model. `labels` numbers the columns of y, and each has a score, a sigmoid and a row of `weights`."""

    def probabilities(self, scores: Array) -> Array:
        """For each column, the probability of a 1. As with two classes, the sigmoid is that of the first, the 0."""
        return pair_probabilities(-scores, -self.A, -self.B)

    def predict(self, scores: Array, probability: bool, break_ties: bool) -> Array:
        return (self.probabilities(scores) > 0.5 if probability and len(self.A) else scores > 0).astype(np.int64)

    def are_sure(self, scores: Array, errors: Array) -> Array:
        return np.asarray((np.abs(scores) > errors).all(axis=1))
