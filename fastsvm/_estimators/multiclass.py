"""What the classifiers share: labels, class weights, and the reduction to binary problems."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import assert_all_finite, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from fastsvm import _checks
from fastsvm._estimators import calibration, held_out, pairs
from fastsvm._estimators.base import BaseSVM, Plan, Targets
from fastsvm._estimators.inputs import target_column
from fastsvm._estimators.progress import Progress
from fastsvm._estimators.session import Limits, Result, Session, Task
from fastsvm._native.arrays import Array, Index, Vector, dense
from fastsvm._solver.formulations import Answer

_BYTES_A_PROBLEM = 2000


def _has_probabilities(model: "BaseClassifier") -> bool:
    if not model.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class BaseClassifier(ClassifierMixin, BaseSVM):
    """Adds to a fitted model `_pairwise`, which is true for one-vs-one on three or more classes."""

    multiclass: str
    probability: bool
    class_weight: Any
    decision_function_shape: str
    break_ties: bool
    random_state: Any
    _as_libsvm = False  # an imported model predicts by votes, whatever its probabilities
    _libsvm_order: Index  # and breaks ties in its file's order of `classes_`

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to the rows of X. A weight of 2 is the same as a row twice, and of 0 as no row."""
        return self._fit(X, y, sample_weight)

    def decision_function(self, X: Any) -> Array:
        """Scores: (rows,) for two classes, positive for the second; otherwise see `decision_function_shape`."""
        self._require_fit()
        self._check_shape(self._pairwise, len(self.classes_))
        if len(self.classes_) == 2:
            return self._apply(X, lambda scores: scores[:, 0])
        if self._pairwise and self.decision_function_shape == "ovr":
            return self._apply(X, lambda scores: np.ascontiguousarray(pairs.class_scores(scores, len(self.classes_))))
        return self._apply(X, np.ascontiguousarray)

    def predict(self, X: Any) -> Array:
        """The class of each row. With `probability`, it is the most probable one."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'.")
        return self._apply(X, lambda scores: self.classes_[self._winners(scores)])

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """(rows, classes): the probability of each of `classes_`."""
        self._require_fit()
        if not len(self.probA_):
            raise NotFittedError("This model was fitted with probability=False. Fit it again for probabilities.")
        return self._apply(X, self._probabilities)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def _probabilities(self, scores: Array) -> Array:
        if not self._pairwise and len(self.classes_) > 2:
            return calibration.softmax_probabilities(scores, self.probA_, self.probB_)
        first_wins, A, B = scores if self._pairwise else -scores, self.probA_, self.probB_
        if not self._as_libsvm:
            return calibration.pairwise_probabilities(first_wins, A, B, as_libsvm=False)
        problems, signs = pairs.reordered(self._libsvm_order)
        in_file_order = calibration.pairwise_probabilities(
            first_wins[:, problems] * signs, A[problems], B[problems] * signs, as_libsvm=True
        )
        return in_file_order[:, np.argsort(self._libsvm_order)]

    def _winners(self, scores: Array) -> Index:
        n_classes = len(self.classes_)
        if self._as_libsvm and not self.break_ties:
            problems, signs = pairs.reordered(self._libsvm_order)
            first_wins = (scores if self._pairwise else -scores)[:, problems] * signs
            return self._libsvm_order[pairs.votes(first_wins, n_classes).argmax(axis=1)]
        if self.probability and len(self.probA_) and not self._as_libsvm:
            return self._probabilities(scores).argmax(axis=1)
        if n_classes == 2:
            return (scores[:, 0] > 0).astype(np.int64)
        if self._pairwise:
            scores = (pairs.class_scores if self.break_ties else pairs.votes)(scores, n_classes)
        return scores.argmax(axis=1)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        _checks.option("multiclass", self.multiclass, ["ovr", "ovo"])
        _checks.flag("probability", self.probability)
        _checks.flag("break_ties", self.break_ties)
        if self.random_state is not None:
            check_random_state(self.random_state)
        if isinstance(self.class_weight, Mapping):
            for label, weight in self.class_weight.items():
                _checks.number(f"class_weight[{label!r}]", weight, least=0)
        elif self.class_weight is not None and not (
            isinstance(self.class_weight, str) and self.class_weight == "balanced"
        ):
            raise ValueError(f'class_weight must be None, "balanced" or a dict; got {self.class_weight!r}.')

    def _check_shape(self, pairwise: bool, n_classes: int) -> None:
        shape = _checks.option("decision_function_shape", self.decision_function_shape, ["ovr", "ovo"])
        if shape == "ovo" and n_classes > 2 and not pairwise:
            raise ValueError(
                'A one-vs-rest model has no scores for pairs of classes. For decision_function_shape="ovo", '
                'fit with multiclass="ovo".'
            )

    def _targets(self, y: Any, count: int) -> Targets:
        y = target_column(self, y, count)
        try:
            if y.dtype.kind in "fO":
                assert_all_finite(y, input_name="y")
            classes, labels = np.unique(y, return_inverse=True)
        except TypeError as error:
            raise ValueError(
                f"The labels in y cannot be sorted: some are missing, or of mixed types ({error})."
            ) from error
        if y.dtype.kind == "O" and all(isinstance(label, Real) for label in classes):
            classes = np.array(classes.tolist())  # scikit-learn's splitters and metrics refuse numbers as objects
        if classes.dtype.kind == "f" and (classes != np.rint(classes)).any():
            check_classification_targets(classes)  # raises scikit-learn's message
        if classes.dtype.kind in "mM" and np.isnat(classes).any():
            raise ValueError("Input y contains NaT.")
        return Targets(labels.astype(np.float64), classes)

    def _plan(self, targets: Targets, weights: Vector) -> Plan:
        assert targets.classes is not None
        labels = targets.labels.astype(np.int64)
        totals = np.bincount(labels, weights, len(targets.classes)).astype(float)
        multipliers = self._class_multipliers(targets.classes, totals)
        present = np.flatnonzero(totals * multipliers)
        if len(present) < 2:
            note = " with any weight" if len(targets.classes) > 1 else ""
            raise ValueError(f"The number of classes has to be greater than one; got {len(present)} class{note}.")
        self.classes_, self.class_weight_ = targets.classes[present], multipliers[present]
        self._pairwise, self._as_libsvm = self.multiclass == "ovo" and len(present) > 2, False
        self.probA_, self.probB_ = np.empty(0), np.empty(0)
        self._check_shape(self._pairwise, len(present))
        tasks = self._tasks(present)
        self._check_feasible(tasks, totals * multipliers, targets.classes)
        return Plan(targets, tasks, weights, weights * multipliers[labels])

    def _rounds(self) -> int:
        return 1 + held_out.FOLDS * bool(self.probability)

    def _calibrate(
        self, session: Session, plan: Plan, results: list[Result], limits: Limits, progress: Progress
    ) -> list[Answer]:
        if not self.probability:
            return []
        random = check_random_state(self.random_state)
        self.probA_, self.probB_, cut_short = held_out.calibrate(
            session, self._formulation(), plan, limits, results, random, progress
        )
        return cut_short

    def _class_multipliers(self, classes: Array, totals: Vector) -> Vector:
        if self.class_weight is None:
            return np.ones(len(classes))
        if isinstance(self.class_weight, str):
            return totals.sum() / (np.count_nonzero(totals) * np.where(totals > 0, totals, np.inf))
        labels = classes.tolist()
        known = set(labels)
        unknown = [label for label in self.class_weight if label not in known]
        if unknown and any(label not in self.class_weight for label in labels):
            raise ValueError(f"class_weight names {unknown}, which are not among the classes of y.")
        return np.array([float(self.class_weight.get(label, 1)) for label in labels])

    def _tasks(self, present: Index) -> list[Task]:
        count = len(present)
        problems = count * (count - 1) // 2 if self._pairwise else count
        _checks.fits_in_memory(
            problems * _BYTES_A_PROBLEM + 8.0 * count**2,
            f"A model of {count:,} classes and {problems:,} binary problems",
            "Is y a regression target or an identifier?",
        )
        if self._pairwise:
            first, second = pairs.class_pairs(count)
            return list(map(Task, present[first].tolist(), present[second].tolist()))
        return [Task(label) for label in present[1 if count == 2 else 0 :].tolist()]

    def _check_feasible(self, tasks: list[Task], totals: Vector, classes: Array) -> None:
        """Raise if a problem has no solution with these total class weights."""

    def _order_support(self, support: Index, targets: Targets) -> Index:
        assert targets.classes is not None
        labels = targets.labels[support].astype(np.int64)
        counts = np.bincount(labels, minlength=len(targets.classes))
        self.n_support_ = counts[np.searchsorted(targets.classes, self.classes_)].astype(np.int32)
        return support[np.argsort(labels, kind="stable")]

    def _support_classes(self) -> Index:
        return np.repeat(np.arange(len(self.classes_)), self.n_support_)

    def _coefficient_rows(self) -> int:
        return len(self.classes_) - (self._pairwise or len(self.classes_) == 2)

    def _lay_out(self, problems: Index, vectors: Index, coef: Vector) -> Array:
        if not self._pairwise:
            return super()._lay_out(problems, vectors, coef)
        return pairs.to_libsvm_layout(problems, vectors, coef, self._support_classes(), len(self.classes_))

    def _coefficients(self) -> sp.csr_array:
        if not self._pairwise:
            return super()._coefficients()
        packed = dense(self.dual_coef_)
        return pairs.from_libsvm_layout(packed, self._support_classes())
