"""The parameters that several estimators take, with their defaults and their documentation.

Every estimator is a dataclass. Its generated constructor stores the arguments unchanged, as scikit-learn asks, and a
pickle from before a parameter existed gets that parameter's default.
"""

from dataclasses import dataclass
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(kw_only_default=True, eq_default=False)
def with_parameters(cls: type[T]) -> type[T]:
    """Make the annotated attributes of a class, and those of its decorated bases, its keyword parameters."""
    return dataclass(kw_only=True, eq=False, repr=False)(cls)


@with_parameters
class CommonParameters:
    """The parameters of every kernel estimator and every search.

    Parameters
    ----------
    degree : int, default=3
        The degree of the "poly" kernel.
    coef0 : float, default=0.0
        The constant term of the "poly" and "sigmoid" kernels.
    tol : float, default=1e-3
        The greatest violation of the KKT conditions at which to stop, as in LIBSVM. It is tightened if the problem's
        own scale is below 1, as it is for regression targets that vary very little.
    shrinking : bool, default=True
        Set aside, for a while, the rows whose coefficients seem settled. This changes the time taken, not the optimum.
    cache_size : "auto" or float, default="auto"
        Megabytes for stored kernel values, which are taken only as needed. "auto" is a third of the memory that
        this process may use, which fits that run side by side share.
    verbose : bool, default=False
        Show a progress bar. On large data it has an estimate of the time that is left.
    max_iter : int, default=-1
        The most solver steps for each binary problem, or -1 for no limit.
    max_time : float, default=None
        Seconds within which a fit ends. If that is too few, it warns, and returns the best model that it has had, which
        on large data is often that of a sample of the rows.
    precision : "auto" or "float64", default="auto"
        "auto" computes kernel values in float32 wherever their error bounds allow it.
    n_jobs : int, default=None
        Threads for fit and predict. None and -1 mean all that are available. It never changes a result.
    """

    degree: int = 3
    coef0: float = 0.0
    tol: float = 1e-3
    shrinking: bool = True
    cache_size: float | str = "auto"
    verbose: bool = False
    max_iter: int = -1
    max_time: float | None = None
    precision: str = "auto"
    n_jobs: int | None = None


@with_parameters
class DeviceParameter:
    """The parameter of the exact kernel estimators, and of their searches.

    Parameters
    ----------
    device : "cpu" or "cuda", default="cpu"
        Where kernel values are computed. "cuda" needs the extra `gpu`. Without a GPU, `fit` is then an error, but a
        fitted model still predicts.
    """

    device: str = "cpu"


@with_parameters
class ClassifierParameters:
    """The parameters of the classifiers, and of their search.

    Parameters
    ----------
    multiclass : "auto", "ovo", "ovr" or "mixed", default="auto", but "ovo" for NuSVC
        With three or more classes, "ovo" solves one problem for each pair of classes, as scikit-learn does, and "ovr"
        one for each class against all the others. "mixed" is "ovr" with a fitted mix of the class scores. "auto" is
        "ovo", except that text (1,000 columns or more, and 95% zeros) gets "mixed", and over 1,000 classes get "ovr".
        For NuSVC, and with a linear or precomputed kernel, it is always "ovo".
    probability : bool, default=False
        Calibrate probabilities on held-out scores, for `predict_proba`. `predict` then returns the most probable
        class. The probabilities follow the sample weights and `class_weight`, as those of a logistic regression do.
    class_weight : dict or "balanced", default=None
        Multiplies the weight of each row by the value for its own class.
    decision_function_shape : "ovr" or "ovo", default="ovr"
        Return one score for each class, or one for each pair of classes. "ovo" implies ``multiclass="ovo"``.
    break_ties : bool, default=False
        For one-vs-one, break a tied vote by the sums of the scores instead of taking the first class.
    random_state : int, RandomState or None, default=None
        Seeds the folds for `probability`. Nothing else is random.
    """

    multiclass: str = "auto"
    probability: bool = False
    class_weight: dict[Any, float] | str | None = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None
