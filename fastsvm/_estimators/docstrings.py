"""The parts of the estimators' docstrings that they share."""

from collections.abc import Callable
from typing import TypeVar

Class = TypeVar("Class", bound=type)

_PARAMETERS = """kernel : str, kernel object or callable, default="rbf"
        "linear", "poly", "rbf", "sigmoid", "laplacian" or "precomputed"; an object from `fastsvm.kernels`,
        which carries its own parameters; or a function ``kernel(A, B)`` that returns a Gram matrix.
    degree : int, default=3
        Degree of the "poly" kernel.
    gamma : "scale", "auto" or float, default="scale"
        Kernel coefficient. "scale" is ``1 / (n_features * X.var())``, counting sample weights, and "auto" is
        ``1 / n_features``.
    coef0 : float, default=0.0
        Constant term of the "poly" and "sigmoid" kernels.
    tol : float, default=1e-3
        The greatest KKT violation at which to stop, as in LIBSVM. It is tightened where the problem's own
        scale is small.
    shrinking : bool, default=True
        Set settled rows aside for a while. This changes the time taken, not the optimum.
    cache_size : "auto" or float, default="auto"
        Megabytes for cached kernel rows, taken only as needed. "auto" is a third of the memory of the
        machine or container.
    verbose : bool, default=False
        Show a progress bar.
    max_iter : int, default=-1
        The most updates for each binary problem, or -1 for no limit.
    max_time : float, default=None
        Seconds after which to stop with the model so far, and a warning.
    warm_start : bool, default=False
        Start from the previous fit's coefficients.
    precision : "auto" or "float64", default="auto"
        "auto" computes kernel values in float32 where that is shown to be safe.
    n_jobs : int, default=None
        Threads for fit and predict. None and -1 are all that are available. It never changes a result.
    device : "cpu" or "cuda", default="cpu"
        Where kernel values are computed. "cuda" needs the extra `gpu`; with no card, only `fit` is an error."""

_ATTRIBUTES = """support_ : ndarray of shape (n_SV,)
        Row numbers of the support vectors.
    support_vectors_ : ndarray or CSR of shape (n_SV, n_features)
        Empty for a precomputed kernel.
    intercept_ : ndarray of shape (n_problems,)
        The constant in each binary problem's score.
    coef_ : ndarray or CSR of shape (n_problems, n_features)
        Feature weights, for a linear kernel only.
    kkt_violation_ : ndarray of shape (n_problems,)
        The stopping measure reached, over all training rows.
    dual_objective_, duality_gap_ : ndarray of shape (n_problems,)
        The dual's value, as a maximum, and how far above it the primal's is.
    fit_status_ : int
        0 if converged. Otherwise 1: max_iter, 2: max_time, 3: rounding, 4: no hard margin, 5: collapsed margin.
    n_features_in_, feature_names_in_, shape_fit_
        As in scikit-learn."""

_CLASSIFIER_PARAMETERS = """probability : bool, default=False
        Calibrate on held-out scores, for `predict_proba`. `predict` then returns the most probable class.
        The probabilities are those of the data as given, so they undo most of `class_weight`'s shift.
    class_weight : dict or "balanced", default=None
        Multiplies the weight of each row, by the row's own class.
    decision_function_shape : "ovr" or "ovo", default="ovr"
        One score a class, or one a pair of classes. "ovo" needs ``multiclass="ovo"``.
    break_ties : bool, default=False
        For one-vs-one, break tied votes by confidence instead of taking the first class.
    random_state : int, RandomState or None, default=None
        Seeds the folds for `probability`. Nothing else is random."""

_CLASSIFIER_ATTRIBUTES = """classes_, class_weight_, n_support_ : ndarray of shape (n_classes,)
        The classes that have weight, their multipliers, and the support vectors of each.
    dual_coef_ : ndarray or CSR
        Shape (1, n_SV) for two classes, (n_classes, n_SV) for one-vs-rest, and (n_classes - 1, n_SV) in
        LIBSVM's layout for one-vs-one.
    probA_, probB_ : ndarray of shape (n_problems,)
        The calibration, or empty without `probability`. For one-vs-rest the probabilities are
        ``softmax(-(scores * probA_ + probB_))``, or with ``scores @ probA_`` where `probA_` is a square matrix.
    n_iter_ : ndarray of shape (n_problems,)
        Updates made."""

_SINGLE_ATTRIBUTES = """dual_coef_ : ndarray or CSR of shape (1, n_SV)
        The coefficient of each support vector.
    n_support_ : ndarray of shape (1,)
        The number of support vectors.
    n_iter_ : int
        Updates made."""


def documented(classifier: bool) -> Callable[[Class], Class]:
    """Fill in a docstring's {parameters} and {attributes}."""

    def fill(cls: Class) -> Class:
        parameters = f"{_CLASSIFIER_PARAMETERS}\n    {_PARAMETERS}" if classifier else _PARAMETERS
        attributes = f"{_CLASSIFIER_ATTRIBUTES if classifier else _SINGLE_ATTRIBUTES}\n    {_ATTRIBUTES}"
        cls.__doc__ = (cls.__doc__ or "").format(parameters=parameters, attributes=attributes)
        return cls

    return fill


_SEARCH_SECTIONS = """Parameters
    ----------
    Cs : sequence of float, int or None, default=None
        The values of C. An integer asks for that many from 1/16 to 1024 on a log scale; None is 8, in steps
        of 4.
    gammas : sequence, int or None, default=None
        The values of gamma, for the kernels named that have one. An integer asks for that many from 1/64 to
        16 times ``gamma="scale"`` on a log scale; None is 6, in steps of 4.
    kernels : sequence, default=("linear", "rbf")
        Anything that the plain estimator's `kernel` takes. Of candidates that tie, the first wins.
    cv, scoring, refit
        As in `sklearn.model_selection.GridSearchCV`. `max_iter` and `max_time` apply to each fit.

    Attributes
    ----------
    best_estimator_, best_params_, best_score_, best_index_, cv_results_, n_splits_, refit_time_
        As in `GridSearchCV`."""


def documented_search(cls: Class) -> Class:
    cls.__doc__ = (cls.__doc__ or "").format(sections=_SEARCH_SECTIONS)
    return cls
