"""What the exact kernel estimators share: warm starts, devices and the user's own kernels."""

import math
from dataclasses import replace
from typing import Any

import scipy.sparse as sp
from sklearn.utils import Tags

from fastsvm import _checks
from fastsvm._backends.dataset import Dataset
from fastsvm._backends.user_kernel import PrecomputedDataset
from fastsvm._estimators import inputs
from fastsvm._estimators.kernel import KernelEstimator
from fastsvm._estimators.parameters import DeviceParameter, with_parameters
from fastsvm._model.linear_predictor import LinearPredictor
from fastsvm._native.arrays import Data, frozen, to_dense
from fastsvm._training.driver import train
from fastsvm._training.fit import Fit, Fitted
from fastsvm._training.multiclass import choose_multiclass
from fastsvm._training.warm_start import starts_from
from fastsvm.kernels import _is_function

_MOST_DENSE_WEIGHTS = 1 << 27


@with_parameters
class BaseSVM(KernelEstimator, DeviceParameter):
    """A subclass supplies the formulation, and checks y.

    Parameters
    ----------
    warm_start : bool, default=False
        Start from the previous fit's coefficients. With a built-in kernel, its rows are found wherever they now are.

    Attributes
    ----------
    support_ : ndarray of shape (n_SV,)
        The row numbers of the support vectors.
    support_vectors_ : ndarray or CSR of shape (n_SV, n_features)
        The support vectors. It is empty for a precomputed kernel.
    n_support_ : ndarray of shape (n_classes,), or (1,) for a model without classes or with many outputs
        The number of support vectors in each class.
    dual_coef_ : ndarray or CSR of shape (n_problems, n_SV)
        The coefficient of each support vector in each binary problem. For one-vs-one it is in LIBSVM's layout, with
        shape (n_classes - 1, n_SV).
    intercept_ : ndarray of shape (n_problems,)
        The constant in each binary problem's score.
    coef_ : ndarray of shape (n_problems, n_features)
        The weight of each feature. Only a linear kernel has it. Beyond 2**27 weights it is as sparse as X was.
    gamma_ : float
        The value of gamma that was used. Only a built-in kernel other than the linear one has it.
    kkt_violation_ : ndarray of shape (n_problems,)
        The violation of the KKT conditions that was reached, over all the training rows unless a warning says not.
    dual_objective_, duality_gap_ : ndarray of shape (n_problems,)
        The value of the dual, as a maximum, and how far above it the value of the primal is.
    n_iter_ : ndarray of shape (n_problems,) for a classifier or many outputs, or else int
        The number of solver steps.
    fit_status_ : int
        0 if the fit converged. Otherwise 1 for `max_iter`, 2 for `max_time`, 3 for a `tol` that rounding puts out of
        reach, 4 for a hard margin that does not exist, and 5 for a margin that has collapsed to zero.
    n_features_in_, feature_names_in_, shape_fit_
        As in scikit-learn.
    """

    warm_start: bool = False

    def _run(self, fit: Fit) -> Fitted:
        fit = choose_multiclass(fit)
        fitted = train(replace(fit, starts=starts_from(self._earlier_model(), fit)))
        fit.progress.report(max(each.violation for each in fitted.findings.solves), len(fitted.model.function.support))
        return fitted

    @property
    def coef_(self) -> Data:
        """The weight of each feature in each binary problem. Only a linear kernel has them."""
        function = self._fitted().function
        if function.kernel.name != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        if isinstance(predictor := self._predictor(), LinearPredictor):
            weights = predictor.weights()
        else:
            weights = function.coefficients() @ function.vectors
        return frozen(to_dense(weights) if math.prod(weights.shape) <= _MOST_DENSE_WEIGHTS else weights)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._is_precomputed()
        return tags

    def _check_machine(self) -> None:
        _checks.option("device", self.device, ["cpu", "cuda"])
        super()._check_machine()

    def _dataset(self, X: Any) -> Dataset:
        dataset = inputs.training_set(self, X, self.kernel if _is_function(self.kernel) else None, self.device)
        if not (self._is_precomputed() and dataset.in_this_process):
            return dataset
        if dataset.shape[0] != dataset.shape[1]:
            raise ValueError(f"A precomputed kernel must be a square matrix, but X has shape {dataset.shape}.")
        if sp.issparse(dataset.X):
            _checks.fits_in_memory(8.0 * math.prod(dataset.shape), "The kernel matrix, made dense,", "Use fewer rows.")
        return PrecomputedDataset(dataset.X)
