"""Approximate kernel machines, whose time and memory are linear in the rows."""

from typing import Any

from sklearn.utils import check_random_state

from fastsvm import _checks
from fastsvm._estimators.classification import CLASSIFIER
from fastsvm._estimators.classifiers import KernelClassifier
from fastsvm._estimators.parameters import public_estimator
from fastsvm._estimators.regressors import KernelRegressor
from fastsvm._solver.qp.formulations import CClassification, EpsilonRegression, Formulation
from fastsvm._training.fit import Fit, Fitted
from fastsvm._training.local.fit import train_locally
from fastsvm.kernels import _is_function

_LEAST_CELL_SIZE = 100

# For the docstrings of both classes.
_LOCAL = """
Parameters
----------
cell_size : int, default=8000
    About how many rows each cell is solved on, at least 100. A larger one takes longer and comes closer to the
    exact model. Data with up to four times this many rows gets the exact model.
kernel : str or kernel object, default="rbf"
    "linear", "poly", "rbf", "sigmoid", "laplacian", "tanimoto" or "chi2", or an object from `fastsvm.kernels`.
max_time : float, default=None
    Seconds within which a fit ends. If that is too few it warns, and some cells get no correction.
verbose : bool, default=False
    Show a progress bar.
random_state : int, RandomState or None, default=None
    Seeds the samples, and so the cells. An int gives the same model every time, for any `n_jobs`.

Attributes
----------
support_ : ndarray of shape (n_SV,)
    The row numbers of the support vectors of the global model and of all the cells.
intercept_ : ndarray of shape (n_problems,)
    The constant in each problem's global score.
n_cells_ : int
    The number of cells. It is 1 if the model is the exact one.
n_iter_ : ndarray of shape (n_problems,) for LocalSVC, and int for LocalSVR
    The number of solver steps, over all the samples and cells.
fit_status_ : int
    0 if every sample and cell was solved. Otherwise it is as in the exact estimator. It never says how close the
    model is to the exact one.
"""


def _check_local(svm: "LocalSVC | LocalSVR") -> None:
    if _is_function(svm.kernel) or svm._is_precomputed():
        raise ValueError(
            f"kernel must be a built-in one, because {type(svm).__name__} divides the rows by their features. For "
            "a function or a precomputed kernel, use SVC or SVR."
        )
    _checks.integer("cell_size", svm.cell_size, least=_LEAST_CELL_SIZE)


@public_estimator(_LOCAL, CLASSIFIER)
class LocalSVC(KernelClassifier):
    """An approximation to `SVC` for more rows than it can afford. Time and memory are linear in the rows.

    It fits a global model to a sample, divides all the rows into overlapping cells, and solves for an exact correction
    in each cell. Nothing certifies how close the result is to `SVC`'s.

    Parameters
    ----------
    C : float, default=1.0
        The penalty on rows inside the margin.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from fastsvm import LocalSVC
    >>> X, y = make_moons(50_000, noise=0.1, random_state=0)
    >>> model = LocalSVC(random_state=0).fit(X, y)
    >>> model.n_cells_, model.predict([[0.0, 1.0], [1.0, -0.5]])
    (13, array([0, 1]))
    """

    C: float = 1.0
    cell_size: int = 8000

    @property
    def n_cells_(self) -> int:
        """The number of cells. It is 1 if the model is the exact one."""
        return self._fitted().function.tree.n_cells

    def _run(self, fit: Fit) -> Fitted:
        return train_locally(fit, int(self.cell_size), check_random_state(self.random_state))

    def _check_parameters(self) -> None:
        _check_local(self)
        super()._check_parameters()

    def _formulation(self) -> Formulation:
        return CClassification(_checks.number("C", self.C, above=0, infinite=True))


@public_estimator(_LOCAL)
class LocalSVR(KernelRegressor):
    """An approximation to `SVR` for more rows than it can afford. Time and memory are linear in the rows.

    It fits a global model to a sample, divides all the rows into overlapping cells, and solves for an exact correction
    in each cell. The prediction can jump a little where two cells meet. Nothing certifies how close it is to `SVR`'s.

    Parameters
    ----------
    C : float, default=1.0
        The penalty on errors beyond `epsilon`.
    epsilon : float, default=0.1
        Errors up to this size cost nothing.

    Examples
    --------
    >>> import numpy as np
    >>> from fastsvm import LocalSVR
    >>> X = np.linspace(0, 6, 50_000)[:, None]
    >>> LocalSVR(C=10, epsilon=0.01, random_state=0).fit(X, np.sin(X[:, 0])).predict([[np.pi / 2]]).round(1)
    array([1.])
    """

    C: float = 1.0
    epsilon: float = 0.1
    cell_size: int = 8000
    random_state: Any = None

    @property
    def n_cells_(self) -> int:
        """The number of cells. It is 1 if the model is the exact one."""
        return self._fitted().function.tree.n_cells

    def _run(self, fit: Fit) -> Fitted:
        return train_locally(fit, int(self.cell_size), check_random_state(self.random_state))

    def _check_parameters(self) -> None:
        _check_local(self)
        super()._check_parameters()

    def _formulation(self) -> Formulation:
        C = _checks.number("C", self.C, above=0, infinite=True)
        return EpsilonRegression(C, _checks.number("epsilon", self.epsilon, least=0))
