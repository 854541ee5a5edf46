"""Turns an estimator's `kernel`, `gamma`, `degree` and `coef0` into the kernel that training uses."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastsvm import _checks
from fastsvm._backends.choice import AnyKernel
from fastsvm._backends.dataset import Dataset
from fastsvm._backends.user_kernel import UserKernel
from fastsvm._native.arrays import Vector, spaced
from fastsvm._tiles.kernel_spec import KERNEL_NAMES, KERNELS
from fastsvm.kernels import ChiSquared, _is_function, _Kernel

_SUMMED_ROWS = 1024


class KernelChoice(NamedTuple):
    """The defaults are the estimators'."""

    kernel: Any
    gamma: float | str = "scale"
    degree: int = 3
    coef0: float = 0.0

    def check(self) -> None:
        if isinstance(self.kernel, type) and issubclass(self.kernel, _Kernel):
            raise ValueError(f"kernel is a class. Give an object of it, as in {self.kernel.__name__}().")
        if not callable(self.kernel):
            _checks.option("kernel", self.kernel, [*KERNEL_NAMES, "precomputed"])
        by_name = isinstance(self.gamma, str) and _checks.option("gamma", self.gamma, ["scale", "auto"])
        _checks.kernel_spec("poly", 1.0 if by_name else self.gamma, self.coef0, self.degree)  # "poly" uses all three

    def unused(self) -> list[str]:
        """The parameters that were given beside a kernel object that has none of that name."""
        return [name for name in self._beside_object() if name not in self.kernel._parameters()]

    def resolved(self, dataset: Dataset, weights: Vector) -> AnyKernel:
        """The kernel, with gamma as a number."""
        if _is_function(self.kernel):
            return UserKernel(self.kernel)
        if isinstance(self.kernel, _Kernel):
            spec = self.kernel._spec()
            for name, value in self._beside_object().items():
                if name in self.kernel._parameters() and value != getattr(spec, name):
                    raise ValueError(
                        f"{name}={value!r} differs from that of the kernel {self.kernel!r}. Give it to the "
                        f"object alone, or use set_params(kernel__{name}=...)."
                    )
            return spec
        if self.kernel == "precomputed":
            return UserKernel(None)
        if "gamma" not in KERNELS[self.kernel].uses:  # as in LIBSVM, "linear" has no coef0 either
            return _checks.kernel_spec(self.kernel)
        gamma = resolved_gamma(self.gamma, self.kernel, dataset, weights)
        return _checks.kernel_spec(self.kernel, gamma, self.coef0, self.degree)

    def _beside_object(self) -> dict[str, Any]:
        given = self._field_defaults.items() if isinstance(self.kernel, _Kernel) else ()
        return {name: getattr(self, name) for name, default in given if getattr(self, name) != default}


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
