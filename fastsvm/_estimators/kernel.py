"""What the exact and the local kernel estimators share: the kernel, and how their parameters reach the solver."""

import math
import warnings
from abc import abstractmethod
from typing import Any, Self

import numpy as np

from fastsvm import _checks
from fastsvm._backends.choice import AnyKernel
from fastsvm._backends.dataset import Dataset
from fastsvm._backends.user_kernel import UserKernel
from fastsvm._estimators.parameters import CommonParameters, with_parameters
from fastsvm._estimators.predicting import PredictingEstimator
from fastsvm._gram.budget import MemoryBudget
from fastsvm._model.model import LOOSEST_TOLERANCE
from fastsvm._model.predictor import Predictor
from fastsvm._native.arrays import Vector, spaced
from fastsvm._native.caller import depth_of_caller
from fastsvm._native.threads import ThreadPool
from fastsvm._solver.qp.formulations import Formulation
from fastsvm._solver.qp.problem import Options
from fastsvm._tiles.kernel_spec import KERNEL_NAMES, KERNELS
from fastsvm._training.fit import Fit, Fitted, Settings
from fastsvm._training.progress import Progress
from fastsvm._training.reduction import Reduction
from fastsvm.kernels import ChiSquared, _is_function, _Kernel

_SUMMED_ROWS = 1024


@with_parameters
class KernelEstimator(PredictingEstimator, CommonParameters):
    """A subclass supplies the formulation, checks y, and fits.

    Parameters
    ----------
    kernel : str, kernel object or callable, default="rbf"
        "linear", "poly", "rbf", "sigmoid", "laplacian", "tanimoto", "chi2" or "precomputed"; an object from
        `fastsvm.kernels`, which carries its own parameters; or a function ``kernel(A, B)`` that returns a Gram
        matrix.
    gamma : "scale", "auto" or float, default="scale"
        The kernel's coefficient. "scale" is ``1 / (n_features * X.var())``, counting sample weights, and "auto" is
        ``1 / n_features``. For "chi2", "scale" is one over the mean sum of a row.
    """

    kernel: Any = "rbf"
    gamma: float | str = "scale"

    @abstractmethod
    def _formulation(self) -> Formulation:
        """The problem to solve. This also checks the parameters that it reads."""

    @abstractmethod
    def _run(self, fit: Fit) -> Fitted: ...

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

    def _is_precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def _check_parameters(self) -> None:
        self._formulation()
        if isinstance(self.kernel, type) and issubclass(self.kernel, _Kernel):
            raise ValueError(f"kernel is a class. Give an object of it, as in {self.kernel.__name__}().")
        if not callable(self.kernel):
            _checks.option("kernel", self.kernel, [*KERNEL_NAMES, "precomputed"])
        by_name = isinstance(self.gamma, str) and _checks.option("gamma", self.gamma, ["scale", "auto"])
        _checks.kernel_spec("poly", 1.0 if by_name else self.gamma, self.coef0, self.degree)  # "poly" uses all three
        self._budget()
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

    def _budget(self) -> MemoryBudget:
        if isinstance(self.cache_size, str):
            _checks.option("cache_size", self.cache_size, ["auto"])
            return MemoryBudget.for_cache_size(None)
        return MemoryBudget.for_cache_size(_checks.number("cache_size", self.cache_size, above=0))

    def _train(
        self, dataset: Dataset, reduction: Reduction, pool: ThreadPool, progress: Progress, began: float
    ) -> Fitted:
        settings = self._settings(dataset, reduction, began)
        if unused := [name for name in self._beside_kernel_object() if name not in self.kernel._parameters()]:
            message = f"The kernel {self.kernel!r} has no {' or '.join(unused)} of its own, so that has no effect."
            warnings.warn(message, stacklevel=depth_of_caller())
        with self._budget() as budget:
            return self._run(Fit(dataset, reduction, settings, pool, budget, self._calibration_random(), progress))

    def _settings(self, dataset: Dataset, reduction: Reduction, began: float) -> Settings:
        kernel = self._resolved_kernel(dataset, reduction.sample_weights)
        options = Options(float(self.tol), bool(self.shrinking), *self._limits(began))
        return Settings(kernel, self._formulation(), options, self.precision != "float64")

    def _beside_kernel_object(self) -> dict[str, Any]:
        """The kernel's parameters that were given to the estimator, although its kernel is an object."""
        given = {name: getattr(self, name) for name in ("gamma", "degree", "coef0")}
        is_object = isinstance(self.kernel, _Kernel)
        return {name: value for name, value in given.items() if is_object and value != getattr(KernelEstimator, name)}

    def _resolved_kernel(self, dataset: Dataset, weights: Vector) -> AnyKernel:
        """The kernel that the parameters describe, with gamma as a number."""
        if _is_function(self.kernel) or self._is_precomputed():
            return UserKernel(None if self._is_precomputed() else self.kernel)
        if isinstance(self.kernel, _Kernel):
            spec = self.kernel._spec()
            for name, value in self._beside_kernel_object().items():
                if name in self.kernel._parameters() and value != getattr(spec, name):
                    raise ValueError(
                        f"{name}={value!r} differs from that of the kernel {self.kernel!r}. Give it to the "
                        f"object alone, or use set_params(kernel__{name}=...)."
                    )
            return spec
        if "gamma" not in KERNELS[self.kernel].uses:  # as in LIBSVM, "linear" has no coef0 either
            return _checks.kernel_spec(self.kernel)
        gamma = resolved_gamma(self.gamma, self.kernel, dataset, weights)
        return _checks.kernel_spec(self.kernel, gamma, self.coef0, self.degree)


def resolved_gamma(gamma: float | str, kernel: Any, dataset: Dataset, weights: Vector) -> float:
    if not isinstance(gamma, str):
        return gamma
    is_scale = _checks.option("gamma", gamma, ["scale", "auto"]) == "scale"
    if is_scale and (kernel == "chi2" or isinstance(kernel, ChiSquared)):  # whose distances grow with the rows' sums
        rows = np.flatnonzero(weights)[spaced(int(np.count_nonzero(weights)), _SUMMED_ROWS)]
        return 1 / (float(np.average(np.ravel(abs(dataset.take(rows)).sum(axis=1)), weights=weights[rows])) or 1.0)
    variance = dataset.variance(weights) if is_scale else 1.0
    gamma = 1 / (dataset.shape[1] * variance) if variance > 0 else 1.0
    if not (math.isfinite(variance) and math.isfinite(gamma)):
        raise ValueError('gamma="scale" overflows float64 on this data. Scale the features.')
    return gamma
