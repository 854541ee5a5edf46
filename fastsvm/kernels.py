"""Kernel objects, and a check that a kernel is a valid one.

Each object is called as ``k(X, Y)`` for a float64 Gram matrix. Passed to an estimator as ``kernel=``, it runs
on the same compiled path as the kernel's name does. Sums, products and positive multiples of the objects, such as
``RBF(0.1) + 0.05 * Linear()``, are compiled too.
"""

import dataclasses as _dataclasses
from collections.abc import Callable as _Callable
from numbers import Real as _Real
from typing import Any as _Any
from typing import Self as _Self

import numpy as _np

from fastsvm import _checks
from fastsvm._backends.function_rows import safe_from_overflow as _safe_from_overflow
from fastsvm._backends.user_kernel import call_kernel as _call_kernel
from fastsvm._native.arrays import Array as _Array
from fastsvm._native.arrays import Data as _Data
from fastsvm._native.threads import ThreadPool as _ThreadPool
from fastsvm._tiles.evaluator import kernel_matrix as _kernel_matrix
from fastsvm._tiles.kernel_spec import KERNELS as _KERNELS
from fastsvm._tiles.kernel_spec import KernelSpec as _KernelSpec

__all__ = [
    "RBF",
    "ChiSquared",
    "Combination",
    "KernelReport",
    "Laplacian",
    "Linear",
    "Polynomial",
    "Sigmoid",
    "Tanimoto",
    "check_kernel",
]


class _Kernel:
    __array_ufunc__ = None  # so that a NumPy number times a kernel comes here
    _name: str  # of its record in `_KERNELS`, which says which of its fields the kernel uses

    def __post_init__(self) -> None:
        self._spec()

    def _spec(self) -> _KernelSpec:
        return _checks.kernel_spec(self._name, **{key: getattr(self, key) for key in _KERNELS[self._name].uses})

    def _parameters(self) -> dict[str, _Any]:
        return {field.name: getattr(self, field.name) for field in _dataclasses.fields(self)}  # type: ignore[arg-type]

    def _with(self, **changes: _Any) -> _Self:
        """A copy with other values for some parameters."""
        if unknown := [name for name in changes if name not in self._parameters()]:
            raise ValueError(f"Invalid parameter {unknown[0]!r} for {self}. It has {list(self._parameters())}.")
        if isinstance(self, RBF) and {"gamma", "sigma"} & set(changes):  # either replaces the other
            changes = {"gamma": None, "sigma": None} | changes
        return _dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def _terms(self) -> tuple[tuple[float, tuple["_Kernel", ...]], ...]:
        if _is_function(self):
            raise ValueError(f"{type(self).__name__} has its own __call__, so it can be combined only in a function.")
        return ((1.0, (self,)),)

    def __add__(self, other: _Any) -> "_Kernel":
        if isinstance(other, _Real) and other == 0:  # which is where `sum` starts
            return self
        return Combination(self._terms() + other._terms()) if isinstance(other, _Kernel) else NotImplemented

    def __mul__(self, other: _Any) -> "_Kernel":
        if isinstance(other, _Kernel):
            return Combination(tuple((a * b, ks + ls) for a, ks in self._terms() for b, ls in other._terms()))
        if not isinstance(other, _Real):
            return NotImplemented
        if float(other) <= 0:
            raise ValueError(
                f"A kernel can be multiplied only by a positive number; got {other}. A negative multiple is not "
                "positive semi-definite, so the SVM's problem would not be convex, and a multiple of 0 has no effect."
            )
        return Combination(tuple((float(other) * weight, factors) for weight, factors in self._terms()))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "_Kernel":
        return self * -1

    def __sub__(self, other: "_Kernel") -> "_Kernel":
        return self + other * -1

    def __call__(self, X: _Data, Y: _Data = None) -> _Array:
        """The matrix of kernel values between the rows of X and of Y, which defaults to X."""
        X = _checks.matrix(X)
        Y = X if Y is None else _checks.matrix(Y, "Y")
        if X.shape[1] != Y.shape[1]:
            raise ValueError(f"X has {X.shape[1]} features, but Y has {Y.shape[1]}.")
        n_x, n_y = X.shape[0], Y.shape[0]
        _checks.fits_in_memory(8.0 * n_x * n_y, f"A {n_x:,} by {n_y:,} Gram matrix", "Ask for it in pieces.")
        with _ThreadPool(None) as pool:
            values = _kernel_matrix(self._spec(), X, Y, pool)
        if not _np.isfinite(values).all():
            raise ValueError(f"{self} overflows float64 on this data.")
        return values


def _is_function(kernel: object) -> bool:
    """Whether a kernel's values come from the user's code, as they do for a subclass with its own `__call__`."""
    return callable(kernel) and type(kernel).__call__ is not _Kernel.__call__


@_dataclasses.dataclass(frozen=True)
class Linear(_Kernel):
    """The linear kernel, ``x.y + coef0``.

    Examples
    --------
    >>> from fastsvm.kernels import Linear
    >>> Linear(coef0=1.0)([[1.0, 2.0]], [[3.0, 4.0]])
    array([[12.]])

    References
    ----------
    .. [1] The scikit-learn user guide, "Support Vector Machines", https://scikit-learn.org/stable/modules/svm.html.
    """

    _name = "linear"
    coef0: float = 0.0


@_dataclasses.dataclass(frozen=True)
class Polynomial(_Kernel):
    """The polynomial kernel, ``(gamma * x.y + coef0) ** degree``.

    Examples
    --------
    >>> from fastsvm.kernels import Polynomial
    >>> Polynomial(degree=2)([[1.0, 2.0]], [[3.0, 4.0]])
    array([[121.]])

    References
    ----------
    .. [1] The scikit-learn user guide, "Support Vector Machines", https://scikit-learn.org/stable/modules/svm.html.
    """

    _name = "poly"
    degree: int = 3
    gamma: float = 1.0
    coef0: float = 0.0


@_dataclasses.dataclass(frozen=True)
class RBF(_Kernel):
    """The Gaussian kernel, ``exp(-gamma * |x - y|**2)``.

    Give `gamma` (by default 1), or `sigma` for ``gamma = 1 / (2 * sigma**2)``.

    Examples
    --------
    >>> from fastsvm.kernels import RBF
    >>> RBF(gamma=0.5)([[0.0, 0.0]], [[1.0, 1.0]]).round(3)
    array([[0.368]])

    References
    ----------
    .. [1] The scikit-learn user guide, "Support Vector Machines", https://scikit-learn.org/stable/modules/svm.html.
    """

    _name = "rbf"
    gamma: float | None = None
    sigma: float | None = None

    def _spec(self) -> _KernelSpec:
        if self.sigma is None:
            return _checks.kernel_spec(self._name, 1.0 if self.gamma is None else self.gamma)
        if self.gamma is not None:
            raise ValueError("Give RBF either gamma or sigma, not both.")
        sigma = _checks.number("sigma", self.sigma, above=0)
        return _checks.kernel_spec(self._name, 0.5 / sigma / sigma)


@_dataclasses.dataclass(frozen=True)
class Sigmoid(_Kernel):
    """The sigmoid kernel, ``tanh(gamma * x.y + coef0)``, which is in general not positive semi-definite.

    Examples
    --------
    >>> from fastsvm.kernels import Sigmoid
    >>> Sigmoid(gamma=0.1)([[1.0, 2.0]], [[3.0, 4.0]]).round(3)
    array([[0.8]])

    References
    ----------
    .. [1] The scikit-learn user guide, "Support Vector Machines", https://scikit-learn.org/stable/modules/svm.html.
    """

    _name = "sigmoid"
    gamma: float = 1.0
    coef0: float = 0.0


@_dataclasses.dataclass(frozen=True)
class Laplacian(_Kernel):
    """The Laplacian kernel, ``exp(-gamma * sum(abs(x - y)))``.

    Examples
    --------
    >>> from fastsvm.kernels import Laplacian
    >>> Laplacian(gamma=0.5)([[0.0, 0.0]], [[1.0, 3.0]]).round(3)
    array([[0.135]])
    """

    _name = "laplacian"
    gamma: float = 1.0


@_dataclasses.dataclass(frozen=True)
class Tanimoto(_Kernel):
    """The Tanimoto kernel for fingerprints, ``x.y / (x.x + y.y - x.y)``. Two rows of zeros have a value of 1.

    On booleans it is the Jaccard similarity. It takes counts too.

    Examples
    --------
    >>> from fastsvm.kernels import Tanimoto
    >>> Tanimoto()([[1, 1, 1, 0]], [[0, 1, 1, 1]])
    array([[0.5]])
    """

    _name = "tanimoto"


@_dataclasses.dataclass(frozen=True)
class ChiSquared(_Kernel):
    """The chi-squared kernel for histograms, ``exp(-gamma * sum((x - y)**2 / (x + y)))``. No value may be negative.

    Examples
    --------
    >>> from fastsvm.kernels import ChiSquared
    >>> ChiSquared(gamma=0.5)([[1.0, 0.0]], [[0.0, 1.0]]).round(3)
    array([[0.368]])
    """

    _name = "chi2"
    gamma: float = 1.0


@_dataclasses.dataclass(frozen=True, repr=False)
class Combination(_Kernel):
    """A sum of weighted products of kernels, which is what ``+`` and ``*`` give.

    Each of the `terms` is a positive weight and a tuple of kernel objects. Kernels that need the same dot product or
    distance share it.

    Examples
    --------
    >>> from fastsvm.kernels import RBF, Linear
    >>> kernel = RBF(0.5) + 0.1 * Linear()
    >>> kernel([[1.0, 0.0]], [[2.0, 1.0]]).round(3)
    array([[0.568]])
    """

    terms: tuple[tuple[float, tuple[_Kernel, ...]], ...]

    def _terms(self) -> tuple[tuple[float, tuple[_Kernel, ...]], ...]:
        return tuple((weight, tuple(factors)) for weight, factors in self.terms)

    def _spec(self) -> _KernelSpec:
        if any(not isinstance(each, _Kernel) or _is_function(each) for _, kernels in self.terms for each in kernels):
            raise ValueError("Only the objects of fastsvm.kernels can be combined.")
        return _checks.combination([(weight, [each._spec() for each in kernels]) for weight, kernels in self.terms])

    def __repr__(self) -> str:
        return " + ".join(
            " * ".join(map(repr, [weight] * (weight != 1) + [*kernels])) for weight, kernels in self.terms
        )


@_dataclasses.dataclass(frozen=True)
class KernelReport:
    """What `check_kernel` found. It is true if the Gram matrix is symmetric and positive semi-definite.

    Examples
    --------
    >>> from fastsvm.kernels import RBF, check_kernel
    >>> report = check_kernel(RBF(), [[0.0], [1.0], [3.0]])
    >>> bool(report), report.min_eigenvalue > 0
    (True, True)
    """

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
    X = _safe_from_overflow(kernel, X) if _is_function(kernel) else _checks.matrix(X)
    count = X.shape[0]
    _checks.fits_in_memory(3 * 8 * count**2, f"The Gram matrix of {count:,} rows", "Check a sample of them.")
    if getattr(X, "dtype", None) == _np.float32:  # a function would round in float32, and fail for that alone
        X = X.astype(_np.float64)
    gram = _call_kernel(kernel, X, X)
    eigenvalues = _np.linalg.eigvalsh((gram + gram.T) / 2)
    symmetric = bool(_np.abs(gram - gram.T).max() <= 1e-10 * _np.abs(gram).max())
    definite = bool(eigenvalues[0] >= -1e-12 * _np.abs(eigenvalues).max())
    return KernelReport(symmetric, symmetric and definite, float(eigenvalues[0]))
