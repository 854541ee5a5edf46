"""Kernel objects, and a check that a kernel is a valid one.

Each object is called as ``k(X, Y)`` for a float64 Gram matrix. Passed to an estimator as ``kernel=``, it runs
on the same compiled path as the kernel's name does.
"""

import dataclasses as _dataclasses
from collections.abc import Callable as _Callable

import numpy as _np

from fastsvm import _checks
from fastsvm._engines import formula as _formula
from fastsvm._engines.given import call_kernel as _call_kernel
from fastsvm._engines.predictors import kernel_matrix as _kernel_matrix
from fastsvm._native.arrays import Array as _Array
from fastsvm._native.arrays import Data as _Data
from fastsvm._native.threads import Team as _Team

__all__ = ["RBF", "KernelReport", "Laplacian", "Linear", "Polynomial", "Sigmoid", "check_kernel"]


class _Kernel:
    def __post_init__(self) -> None:
        self._formula()

    def _formula(self) -> _formula.Formula:
        raise NotImplementedError

    def __call__(self, X: _Data, Y: _Data = None) -> _Array:
        """The matrix of kernel values between the rows of X and of Y, which defaults to X."""
        X = _checks.matrix(X)
        Y = X if Y is None else _checks.matrix(Y, "Y")
        if X.shape[1] != Y.shape[1]:
            raise ValueError(f"X has {X.shape[1]} features, but Y has {Y.shape[1]}.")
        _checks.fits_in_memory(
            8.0 * X.shape[0] * Y.shape[0], f"A {X.shape[0]:,} by {Y.shape[0]:,} Gram matrix", "Ask for it in pieces."
        )
        with _Team(None) as team:
            values = _kernel_matrix(self._formula(), X, Y, team)
        if not _np.isfinite(values).all():
            raise ValueError(f"{self} overflows float64 on this data.")
        return values


def _is_function(kernel: object) -> bool:
    """Whether a kernel's values come from the user's code, as they do for a subclass with its own `__call__`."""
    return callable(kernel) and type(kernel).__call__ is not _Kernel.__call__


@_dataclasses.dataclass(frozen=True)
class Linear(_Kernel):
    """``x.y + coef0``."""

    coef0: float = 0.0

    def _formula(self) -> _formula.Formula:
        return _checks.formula("linear", coef0=self.coef0)


@_dataclasses.dataclass(frozen=True)
class Polynomial(_Kernel):
    """``(gamma * x.y + coef0) ** degree``."""

    degree: int = 3
    gamma: float = 1.0
    coef0: float = 0.0

    def _formula(self) -> _formula.Formula:
        return _checks.formula("poly", self.gamma, self.coef0, self.degree)


@_dataclasses.dataclass(frozen=True)
class RBF(_Kernel):
    """``exp(-gamma * |x - y|**2)``. Give `gamma` (by default 1), or `sigma` for ``gamma = 1 / (2 * sigma**2)``."""

    gamma: float | None = None
    sigma: float | None = None

    def _formula(self) -> _formula.Formula:
        if self.sigma is None:
            return _checks.formula("rbf", 1.0 if self.gamma is None else self.gamma)
        if self.gamma is not None:
            raise ValueError("Give RBF either gamma or sigma, not both.")
        sigma = _checks.number("sigma", self.sigma, above=0)
        return _checks.formula("rbf", 0.5 / sigma / sigma)


@_dataclasses.dataclass(frozen=True)
class Sigmoid(_Kernel):
    """``tanh(gamma * x.y + coef0)``, which is in general not positive semi-definite."""

    gamma: float = 1.0
    coef0: float = 0.0

    def _formula(self) -> _formula.Formula:
        return _checks.formula("sigmoid", self.gamma, self.coef0)


@_dataclasses.dataclass(frozen=True)
class Laplacian(_Kernel):
    """``exp(-gamma * sum(abs(x - y)))``."""

    gamma: float = 1.0

    def _formula(self) -> _formula.Formula:
        return _checks.formula("laplacian", self.gamma)


@_dataclasses.dataclass(frozen=True)
class KernelReport:
    """What `check_kernel` found. It is true if the Gram matrix is symmetric and positive semi-definite."""

    symmetric: bool
    positive_semidefinite: bool
    min_eigenvalue: float

    def __bool__(self) -> bool:
        return self.symmetric and self.positive_semidefinite


def check_kernel(kernel: _Callable[..., _Data], X: _Data) -> KernelReport:
    """Test Mercer's condition on the rows of X.

    Parameters
    ----------
    kernel : callable
        A kernel object, or any function ``kernel(X, Y)`` that returns a Gram matrix.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The time taken grows with the cube of `n_samples`, so pass a sample of large data.

    Returns
    -------
    KernelReport
        `min_eigenvalue` is that of the matrix's symmetric part. Both verdicts allow for float64 rounding.
    """
    if not callable(kernel):
        raise ValueError(f"kernel must be a kernel object such as RBF(gamma=1.0), or a function; got {kernel!r}.")
    X = _checks.rows_for_function(X) if _is_function(kernel) else _checks.matrix(X)
    _checks.fits_in_memory(
        3 * 8 * X.shape[0] ** 2, f"The Gram matrix of {X.shape[0]:,} rows", "Check a sample of them."
    )
    if X.dtype == _np.float32:  # a function would round in float32, and fail for that alone
        X = X.astype(_np.float64)
    gram = _call_kernel(kernel, X, X)
    eigenvalues = _np.linalg.eigvalsh((gram + gram.T) / 2)
    symmetric = bool(_np.abs(gram - gram.T).max() <= 1e-10 * _np.abs(gram).max())
    definite = bool(eigenvalues[0] >= -1e-12 * _np.abs(eigenvalues).max())
    return KernelReport(symmetric, symmetric and definite, float(eigenvalues[0]))
