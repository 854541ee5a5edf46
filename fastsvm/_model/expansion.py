"""A score function that is a weighted sum of kernel values with the support vectors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastsvm._backends.choice import AnyKernel
from fastsvm._backends.gpu import device
from fastsvm._backends.user_kernel import UserKernel
from fastsvm._costs import weights_are_slower
from fastsvm._model import pairs
from fastsvm._model.linear_predictor import LinearPredictor
from fastsvm._model.predictor import GPUPredictor, Predictor, UserKernelPredictor, ZeroPredictor
from fastsvm._model.tile_predictor import TilePredictor
from fastsvm._native.arrays import Array, Data, arange, frozen, read_only, to_dense
from fastsvm._tiles.kernel_spec import LINEAR
from fastsvm._tiles.pair_sums import PairWeights

ATTRIBUTE_NAMES = "support_", "support_vectors_", "n_support_", "dual_coef_"
_MANY_PAIRS = 1000
_MOST_WEIGHTS = 1 << 26  # in all the weight vectors of a linear model; beyond this it is kept as an expansion


@dataclass(frozen=True, eq=False)
class KernelExpansion:
    """K(X, vectors) @ coefficients().T, held in the arrays that scikit-learn shows to the user."""

    kernel: AnyKernel
    support: Array  # the training rows that are support vectors, grouped by class
    vectors: Data  # those rows, or an empty array for a precomputed kernel
    n_support: Array  # how many belong to each class; a model without classes has one entry
    dual_coef: Data  # a row for each binary problem or, for one-vs-one, LIBSVM's layout as described in `pairs`
    sums_to_zero: bool  # whether each problem's coefficients do

    @property
    def takes_any_rows(self) -> bool:
        return self.kernel.name == "callable"

    def attributes(self) -> dict[str, Any]:
        return dict(zip(ATTRIBUTE_NAMES, (self.support, self.vectors, self.n_support, self.dual_coef), strict=True))

    def coefficients(self) -> sp.csr_array:
        """The coefficients with shape (binary problems, support vectors)."""
        n_classes = len(self.n_support)
        if n_classes <= 2 or self.dual_coef.shape[0] == n_classes:  # one-vs-one has n_classes - 1 rows
            return sp.csr_array(self.dual_coef, copy=True)  # which may be read-only
        return pairs.from_libsvm_layout(to_dense(self.dual_coef), np.repeat(arange(n_classes), self.n_support))

    def predictor(self, allowed_error: float, on_gpu: bool) -> Predictor:
        """The one place that chooses how to predict, from the kind of kernel.

        A model that was fitted on a GPU must still predict on a machine without one, so `on_gpu` is only a wish.
        """
        self._check_sizes()
        for values in self.attributes().values():
            frozen(values)  # a predictor holds copies, so it would not see an edit in place
        kernel, vectors = self.kernel, self.vectors
        coef = self.coefficients()
        if not coef.shape[1]:
            return ZeroPredictor(coef.shape[0])
        if isinstance(kernel, UserKernel):
            return UserKernelPredictor(kernel.function, self.support, vectors, coef)
        if kernel.kind == LINEAR:
            width = min(vectors.shape[1], vectors.nnz) if sp.issparse(vectors) else vectors.shape[1]
            if coef.shape[0] * width <= _MOST_WEIGHTS and not weights_are_slower(coef.shape, coef.nnz, width):
                return LinearPredictor(kernel, vectors, coef, self.sums_to_zero)
        elif on_gpu and not (sp.issparse(vectors) or kernel.is_general) and device.is_present():
            return GPUPredictor(kernel, vectors, coef, device.open_gpu())
        return TilePredictor(kernel, vectors, coef, allowed_error, self._pair_weights(coef))

    def _pair_weights(self, coef: sp.csr_array) -> PairWeights | None:
        """The coefficients for `pair_sums`, if there are many pairs and few of the coefficients are zero."""
        n_rivals, count = self.dual_coef.shape
        if coef.shape[0] < max(_MANY_PAIRS, n_rivals + 1) or 4 * coef.nnz < n_rivals * count:
            return None
        starts = np.minimum(np.append(0, self.n_support.cumsum(dtype=np.int64)), count)
        by_rival = read_only(np.ascontiguousarray(to_dense(self.dual_coef), np.float64))
        return PairWeights(np.array(by_rival.T, order="C"), by_rival, starts, arange(count))

    def _check_sizes(self) -> None:
        """The user may have replaced some of the arrays, and compiled code checks no bounds."""
        name = "support_" if self.kernel.name == "precomputed" else "support_vectors_"
        count = self.attributes()[name].shape[0]
        if self.dual_coef.ndim != 2 or self.dual_coef.shape[1] != count:
            raise ValueError(f"dual_coef_ has shape {self.dual_coef.shape}, but {name} has {count} rows.")
