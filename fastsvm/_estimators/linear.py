"""Linear support vector machines, whose models are their weights alone."""

from abc import abstractmethod
from dataclasses import field
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin, RegressorMixin

from fastsvm import _checks
from fastsvm._backends.dataset import Dataset
from fastsvm._estimators import classification
from fastsvm._estimators.base import BaseSVM
from fastsvm._estimators.inputs import class_targets, regression_targets
from fastsvm._estimators.parameters import public_estimator, with_parameters
from fastsvm._estimators.usefulness import warn_of_flat_regression, warn_of_unseen_classes
from fastsvm._linear.tracker import Stopping
from fastsvm._native.arrays import Array, Vector, to_dense
from fastsvm._native.threads import ThreadPool
from fastsvm._training.diagnosis import Findings
from fastsvm._training.fit import Fitted
from fastsvm._training.linear.fit import LinearFit, Objective
from fastsvm._training.progress import Progress
from fastsvm._training.reduction import Reduction, Targets, by_classes


@with_parameters
class BaseLinear(BaseSVM):
    """Turns the parameters into what `_training.linear` takes.

    Parameters
    ----------
    C : float, default=1.0
        What the loss is multiplied by. It must be finite.
    tol : float, default=1e-4
        The duality gap at which to stop, as a share of the objective. So by default the objective is certain to be
        within 0.01% of its minimum. A problem that takes only milliseconds is solved far more accurately.
    fit_intercept : bool, default=True
        Whether the scores have a constant term.
    intercept_scaling : float, default=1.0
        The intercept is this times one more weight, which is penalised like the others. ``float("inf")`` leaves it
        unpenalised, as it is in `SVC` and `SVR`. Use that if the features or the targets are far from zero.
    dual : "auto" or bool, default="auto"
        It has no effect, because the solver is chosen from the data.
    max_iter : int, default=1000
        The most Newton steps or rounds of coordinate descent for each problem that the fit solves, or -1 for no limit.
    max_time : float, default=None
        Seconds after which a fit stops with the best model so far, and a warning.
    warm_start : bool, default=False
        Start from the previous fit's solution.
    n_jobs : int, default=None
        Threads for fit and predict. None and -1 mean all that are available. It never changes a result.
    verbose : bool, default=0
        Show a progress bar.
    random_state : int, RandomState or None, default=None
        It has no effect, because nothing is random.

    Attributes
    ----------
    coef_ : ndarray of shape (n_problems, n_features)
        The weight of each feature.
    intercept_ : ndarray of shape (n_problems,)
        The constant in each problem's score. It is 0 without `fit_intercept`.
    dual_objective_, duality_gap_ : ndarray of shape (n_problems,)
        A lower bound on the least value of the objective, and how far above that this model's value is.
    n_iter_ : int
        The most iterations that any problem took.
    fit_status_ : int
        0 if the fit converged. Otherwise 1 for `max_iter`, 2 for `max_time`, and 3 for a `tol` lost in rounding.
    n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    C: float = 1.0
    tol: float = 1e-4
    fit_intercept: bool = True
    intercept_scaling: float = 1.0
    dual: bool | str = "auto"
    max_iter: int = 1000
    max_time: float | None = None
    warm_start: bool = False
    n_jobs: int | None = None
    verbose: int = 0
    random_state: Any = None

    @abstractmethod
    def _objective(self, C: float, intercept_scaling: float | None) -> Objective:
        """This also checks the parameters that it reads."""

    def _checked_objective(self) -> Objective:
        has_intercept = _checks.flag("fit_intercept", self.fit_intercept)
        scaling = _checks.number("intercept_scaling", self.intercept_scaling, above=0, infinite=True)
        return self._objective(_checks.number("C", self.C, above=0), scaling if has_intercept else None)

    def _check_parameters(self) -> None:
        self._checked_objective()
        if not (isinstance(self.dual, str) and _checks.option("dual", self.dual, ["auto"])):
            _checks.flag("dual", self.dual)
        super()._check_parameters()

    def _train(
        self, dataset: Dataset, reduction: Reduction, pool: ThreadPool, progress: Progress, began: float
    ) -> Fitted:
        stopping = Stopping(
            float(self.tol), *self._limits(began), on_progress=progress.report_gap, on_finish=progress.advance
        )
        fit = LinearFit(dataset, reduction, self._checked_objective(), stopping, pool)
        fitted, duals = fit.train(self._earlier_model(), vars(self).get("_duals", []), self._calibration_random())
        # The duals make the next warm start quicker. They are no part of the model, and are never stored.
        self._duals = duals if self.warm_start else []
        return fitted


@public_estimator(classification.CLASSIFIER)
class LinearSVC(ClassifierMixin, BaseLinear):
    """Linear support vector classification, with scikit-learn's objective. More than two classes are one-vs-rest.

    Each binary problem minimises ``penalty(w) + C * sum(weight * loss)``.

    Parameters
    ----------
    penalty : "l2" or "l1", default="l2"
        Half the sum of the squares of the weights, or the sum of their sizes. "l1" sets many weights to exactly zero,
        and needs the squared hinge.
    loss : "squared_hinge" or "hinge", default="squared_hinge"
        The hinge is ``max(0, 1 - y * score)``, as in `SVC`.
    multi_class : "ovr", default="ovr"
        scikit-learn's "crammer_singer" is refused.
    class_weight : dict or "balanced", default=None
        Multiplies the weights of a class's rows. With three or more classes, as in scikit-learn, it does so only in
        that class's own problem.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastsvm import LinearSVC
    >>> X, y = load_iris(return_X_y=True)
    >>> LinearSVC().fit(X, y).predict([[5.0, 3.4, 1.5, 0.2], [6.9, 3.1, 5.8, 2.2]])
    array([0, 2])
    """

    penalty: str = field(default="l2", kw_only=False)
    loss: str = field(default="squared_hinge", kw_only=False)
    multi_class: str = "ovr"
    class_weight: dict[Any, float] | str | None = None
    probability: bool = False

    def decision_function(self, X: Any) -> Array:
        """One score a row for two classes, positive for the second; or else a score for each class."""
        is_binary = len(self._classes().labels) == 2
        return self._map_scores(X, (lambda scores: scores[:, 0]) if is_binary else np.ascontiguousarray)

    predict = classification.predict
    predict_proba = classification.predict_proba
    predict_log_proba = classification.predict_log_proba
    score = classification.score
    _targets = class_targets

    def sparsify(self) -> Self:
        """Hold `coef_` as a CSR matrix, which is smaller if most weights are zero."""
        self.coef_ = sp.csr_matrix(self._fitted().function.coef)
        return self

    def densify(self) -> Self:
        """Undo `sparsify`."""
        self.coef_ = to_dense(self._fitted().function.coef)
        return self

    def _objective(self, C: float, intercept_scaling: float | None) -> Objective:
        if isinstance(self.multi_class, str) and self.multi_class == "crammer_singer":
            raise ValueError('LinearSVC does not solve multi_class="crammer_singer". Use multi_class="ovr".')
        _checks.option("multi_class", self.multi_class, ["ovr"])
        classification.check_class_weight(self.class_weight)
        is_l1 = _checks.option("penalty", self.penalty, ["l2", "l1"]) == "l1"
        is_squared = _checks.option("loss", self.loss, ["squared_hinge", "hinge"]) == "squared_hinge"
        if is_l1 and not is_squared:
            raise ValueError(
                "The combination of penalty='l1' and loss='hinge' is not supported. Use loss='squared_hinge'."
            )
        return Objective(C, is_squared, intercept_scaling, is_l1)

    def _reduction(self, targets: Targets, weights: Vector) -> Reduction:
        return by_classes(targets, weights, self.class_weight, "ovr")

    def _warn_if_useless(self, dataset: Dataset, reduction: Reduction, findings: Findings) -> None:
        remedy = 'Fit with loss="squared_hinge", or use SVC with multiclass="ovo", which compares pairs.'
        warn_of_unseen_classes(self, reduction, findings, remedy)


@public_estimator()
class LinearSVR(RegressorMixin, BaseLinear):
    """Linear support vector regression, with scikit-learn's objective.

    It minimises ``sum(w ** 2) / 2 + C * sum(weight * loss)``.

    Parameters
    ----------
    epsilon : float, default=0.0
        Errors up to this size cost nothing.
    loss : "epsilon_insensitive" or "squared_epsilon_insensitive", default="epsilon_insensitive"
        ``max(0, abs(y - score) - epsilon)``, as in `SVR`, or its square.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The weight of each feature. There is only one problem, so `n_problems` is 1.

    Examples
    --------
    >>> import numpy as np
    >>> from fastsvm import LinearSVR
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> LinearSVR().fit(X, 3 * X[:, 0] + 1).predict([[2.0]]).round(2)
    array([7.])
    """

    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"

    def predict(self, X: Any) -> Array:
        """The predicted target of each row."""
        return self._map_scores(X, lambda scores: scores[:, 0])

    def _objective(self, C: float, intercept_scaling: float | None) -> Objective:
        loss = _checks.option("loss", self.loss, ["epsilon_insensitive", "squared_epsilon_insensitive"])
        epsilon = _checks.number("epsilon", self.epsilon, least=0)
        return Objective(C, loss.startswith("squared"), intercept_scaling, epsilon=epsilon)

    _targets = regression_targets
    _warn_if_useless = warn_of_flat_regression
