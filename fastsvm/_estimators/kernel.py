"""What the kernel estimators share: their parameters, and how those reach the solver."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import scipy.sparse as sp
from sklearn.utils import Tags

from fastsvm import _checks
from fastsvm._backends.dataset import Dataset
from fastsvm._backends.user_kernel import PrecomputedDataset
from fastsvm._estimators.base import BaseSVM
from fastsvm._estimators.kernel_choice import KernelChoice
from fastsvm._estimators.parameters import with_parameters
from fastsvm._gram.budget import MemoryBudget
from fastsvm._model.expansion import KernelExpansion
from fastsvm._model.linear_predictor import LinearPredictor
from fastsvm._model.model import LOOSEST_TOLERANCE
from fastsvm._model.predictor import Predictor
from fastsvm._native.arrays import Data, frozen, to_dense
from fastsvm._native.caller import warn
from fastsvm._native.threads import ThreadPool
from fastsvm._solver.qp.formulations import Formulation
from fastsvm._solver.qp.problem import Options
from fastsvm._training.driver import train
from fastsvm._training.fit import Fit, Fitted, Settings
from fastsvm._training.multiclass import choose_multiclass
from fastsvm._training.progress import Progress
from fastsvm._training.reduction import Reduction
from fastsvm._training.warm_start import starts_from
from fastsvm.kernels import _Kernel

_MOST_DENSE_WEIGHTS = 1 << 27

# For the docstrings of the exact estimators. Each declares these two parameters, which the local ones lack.
EXACT = """
Parameters
----------
device : "cpu" or "cuda", default="cpu"
    Where kernel values are computed. "cuda" needs the extra `gpu`. Without a GPU, `fit` is then an error, but a
    fitted model still predicts.
warm_start : bool, default=False
    Start from the previous fit's coefficients. With a built-in kernel, its rows are found wherever they now are.

Attributes
----------
support_ : ndarray of shape (n_SV,)
    The row numbers of the support vectors. With a precomputed kernel, `support_vectors_` is empty.
n_support_ : ndarray of shape (1,)
    The number of support vectors.
dual_coef_ : ndarray or CSR of shape (n_problems, n_SV)
    The coefficient of each support vector in each problem. A fit solves one problem for each of its outputs.
intercept_ : ndarray of shape (n_problems,)
    The constant in each problem's score.
coef_ : ndarray of shape (n_problems, n_features)
    The weight of each feature. Only a linear kernel has it. Beyond 2**27 weights it is as sparse as X was.
kkt_violation_ : ndarray of shape (n_problems,)
    The violation of the KKT conditions that was reached, over all the training rows unless a warning says not.
dual_objective_, duality_gap_ : ndarray of shape (n_problems,)
    The value of the dual, as a maximum, and how far above it the value of the primal is.
n_iter_ : int, or ndarray of shape (n_problems,) if there are several
    The number of solver steps.
fit_status_ : int
    0 if the fit converged. Otherwise 1 for `max_iter`, 2 for `max_time`, and 3 for a `tol` that is lost in rounding.
    Only `SVC` and `SVR` can have 4, for an infinite C that no model meets, and only `NuSVC` 5, for a margin of zero.
"""


@with_parameters
class KernelSVM(BaseSVM):
    """A subclass supplies the formulation, and checks y.

    Parameters
    ----------
    kernel : str, kernel object or callable, default="rbf"
        "linear", "poly", "rbf", "sigmoid", "laplacian", "tanimoto", "chi2" or "precomputed"; an object from
        `fastsvm.kernels`, which carries its own parameters; or a function ``kernel(A, B)`` that returns a Gram
        matrix.
    gamma : "scale", "auto" or float, default="scale"
        The kernel's coefficient. "scale" is ``1 / (n_features * X.var())``, counting sample weights, and "auto" is
        ``1 / n_features``. For "chi2", "scale" is one over the mean sum of a row.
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
        The most solver steps for each problem that the fit solves, or -1 for no limit.
    max_time : float, default=None
        Seconds within which a fit ends. If that is too few, it warns, and returns the best model that it has had, which
        on large data is often that of a sample of the rows.
    precision : "auto" or "float64", default="auto"
        "auto" computes kernel values in float32 wherever their error bounds allow it.
    n_jobs : int, default=None
        Threads for fit and predict. None and -1 mean all that are available. It never changes a result.

    Attributes
    ----------
    support_vectors_ : ndarray or CSR of shape (n_SV, n_features)
        The support vectors.
    gamma_ : float
        The value of gamma that was used. Only a built-in kernel other than the linear one has it.
    n_features_in_, feature_names_in_, shape_fit_
        As in scikit-learn.
    """

    kernel: Any = "rbf"
    gamma: float | str = "scale"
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

    @abstractmethod
    def _formulation(self) -> Formulation:
        """The problem to solve. This also checks the parameters that it reads."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters. With `deep`, they include those of a kernel object, such as ``kernel__gamma``."""
        nested = self.kernel._parameters() if deep and isinstance(self.kernel, _Kernel) else {}
        return super().get_params(deep) | {f"kernel__{name}": value for name, value in nested.items()}

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A kernel object cannot change, so one such as ``kernel__gamma`` replaces it with a copy."""
        kernel = params.get("kernel", self.kernel)
        nested = [name for name in params if name.startswith("kernel__")]
        if nested and isinstance(kernel, _Kernel):
            params["kernel"] = kernel._with(**{name.removeprefix("kernel__"): params.pop(name) for name in nested})
        elif nested and not hasattr(kernel, "set_params"):
            raise ValueError(f"{nested[0]} needs a kernel object, such as fastsvm.kernels.RBF(); got {kernel!r}.")
        return super().set_params(**params)

    @property
    def gamma_(self) -> float:
        """The value of gamma that was used."""
        kernel = self._fitted().function.kernel
        if kernel.name == "linear" or "gamma" not in kernel.parameters:
            raise AttributeError(f"A {kernel.name} kernel has no gamma_")
        return kernel.parameters["gamma"]

    @property
    def coef_(self) -> Data:
        """The weight of each feature in each problem. Only an exact model with a linear kernel has them."""
        function = self._fitted().function
        if function.kernel.name != "linear" or not isinstance(function, KernelExpansion):
            raise AttributeError("coef_ is only available when using a linear kernel, and an exact model")
        if isinstance(predictor := self._predictor(), LinearPredictor):
            weights = predictor.weights()
        else:
            weights = function.coefficients() @ function.vectors
        return frozen(to_dense(weights) if math.prod(weights.shape) <= _MOST_DENSE_WEIGHTS else weights)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._is_precomputed()
        return tags

    def _train(
        self, dataset: Dataset, reduction: Reduction, pool: ThreadPool, progress: Progress, began: float
    ) -> Fitted:
        settings = self._settings(dataset, reduction, began)
        if unused := self._kernel_choice().unused():
            message = f"The kernel {self.kernel!r} has no {' or '.join(unused)} of its own, so that has no effect."
            warn(message)
        with self._budget() as budget:
            return self._run(Fit(dataset, reduction, settings, pool, budget, self._calibration_random(), progress))

    def _run(self, fit: Fit) -> Fitted:
        fit = choose_multiclass(fit)
        starts = starts_from(self._earlier_model(), fit)
        fitted = train(fit if starts is None else replace(fit, starts=starts))
        if fit.progress.is_shown:
            fit.progress.report(fitted.findings.solves.violation.max(), len(fitted.model.function.support))
        return fitted

    def _settings(self, dataset: Dataset, reduction: Reduction, began: float) -> Settings:
        kernel = self._kernel_choice().resolved(dataset, reduction.sample_weights)
        options = Options(float(self.tol), bool(self.shrinking), *self._limits(began))
        return Settings(kernel, self._formulation(), options, self.precision != "float64")

    def _budget(self) -> MemoryBudget:
        return MemoryBudget.for_cache_size(self._cache_megabytes())

    def _cache_megabytes(self) -> float | None:
        if isinstance(self.cache_size, str):
            _checks.option("cache_size", self.cache_size, ["auto"])
            return None
        return _checks.number("cache_size", self.cache_size, above=0)

    def _dataset(self, X: Any) -> Dataset:
        dataset = super()._dataset(X)
        if not (self._is_precomputed() and dataset.in_this_process):
            return dataset
        if dataset.shape[0] != dataset.shape[1]:
            raise ValueError(f"A precomputed kernel must be a square matrix, but X has shape {dataset.shape}.")
        if sp.issparse(dataset.X):
            _checks.fits_in_memory(8.0 * math.prod(dataset.shape), "The kernel matrix, made dense,", "Use fewer rows.")
        return PrecomputedDataset(dataset.X)

    def _kernel_choice(self) -> KernelChoice:
        return KernelChoice(self.kernel, self.gamma, self.degree, self.coef0)

    def _is_precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def _check_parameters(self) -> None:
        self._formulation()
        self._kernel_choice().check()
        self._cache_megabytes()
        _checks.flag("shrinking", self.shrinking)
        _checks.option("precision", self.precision, ["auto", "float64"])
        super()._check_parameters()

    def _predictor(self, on_gpu: bool = False) -> Predictor:
        """The CPU's predictor and the GPU's are kept, and built again if `precision` or the GPU has changed."""
        allowed = 0.0 if self.precision == "float64" else min(self._model.tolerance, LOOSEST_TOLERANCE) / 2
        kept = self._predictors.get(on_gpu)
        if kept is None or kept[0] != allowed or kept[1].is_stale():
            kept = self._predictors[on_gpu] = allowed, self._model.function.predictor(allowed, on_gpu)
        return kept[1]
