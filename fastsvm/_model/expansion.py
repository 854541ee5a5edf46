"""A score function that is a weighted sum of kernel values with the support vectors."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastsvm._backends.choice import AnyKernel
from fastsvm._backends.gpu import device
from fastsvm._backends.user_kernel import UserKernel
from fastsvm._costs import SMALL_ROWS, weights_are_slower
from fastsvm._model import pairs
from fastsvm._model.linear_predictor import LinearPredictor
from fastsvm._model.predictor import GPUPredictor, Predictor, SmallPredictor, Terms, UserKernelPredictor, ZeroPredictor
from fastsvm._model.tile_predictor import TilePredictor
from fastsvm._native.arrays import Array, Data, arange, frozen, read_only, to_dense
from fastsvm._native.segments import Segments
from fastsvm._tiles.kernel_spec import LINEAR
from fastsvm._tiles.pair_sums import PairWeights
from fastsvm._tiles.points import ALWAYS_DENSE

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
        names = "support_", "support_vectors_", "n_support_", "dual_coef_"
        return dict(zip(names, (self.support, self.vectors, self.n_support, self.dual_coef), strict=True))

    def coefficients(self, terms: Terms | None = None) -> sp.csr_array:
        """The coefficients with shape (binary problems, support vectors)."""
        problems, columns, coef = terms or self._terms()
        return sp.csr_array((coef, columns, problems.edges), (problems.count, self.dual_coef.shape[1]))

    def _terms(self) -> Terms:
        """The arrays of `coefficients`. To wrap them takes SciPy as long as a small prediction."""
        n_classes, count = len(self.n_support), self.dual_coef.shape[0]
        if n_classes > 2 and count != n_classes:  # one-vs-one has n_classes - 1 rows
            classes, count = arange(n_classes).repeat(self.n_support), n_classes * (n_classes - 1) // 2
            problems, columns, coef = pairs.from_libsvm_layout(to_dense(self.dual_coef), classes)
        elif sp.issparse(self.dual_coef):
            matrix = sp.csr_array(self.dual_coef)
            return Terms(Segments(np.diff(matrix.indptr)), matrix.indices.astype(np.int64), matrix.data.astype(float))
        else:
            problems, columns = self.dual_coef.nonzero()
            coef = self.dual_coef[problems, columns]
        return Terms(Segments(np.bincount(problems, minlength=count)), columns.copy(), coef.astype(float, copy=False))

    def predictor(self, allowed_error: float, on_gpu: bool) -> Predictor:
        """The one place that chooses how to predict, from the kind of kernel.

        A model that was fitted on a GPU must still predict on a machine without one, so `on_gpu` is only a wish.
        """
        kernel, vectors = self.kernel, self.vectors
        # The user may have replaced some of the arrays, and compiled code checks no bounds.
        name, rows = ("support_", self.support) if kernel.name == "precomputed" else ("support_vectors_", vectors)
        if self.dual_coef.shape[1:] != (rows.shape[0],):
            raise ValueError(f"dual_coef_ has shape {self.dual_coef.shape}, but {name} has {rows.shape[0]} rows.")
        for values in (self.support, self.vectors, self.n_support, self.dual_coef):
            frozen(values)  # a predictor holds copies, so it would not see an edit in place
        terms = self._terms()
        shape = terms.problems.count, self.dual_coef.shape[1]
        if not shape[1]:
            return ZeroPredictor(shape[0])
        if isinstance(kernel, UserKernel):
            return UserKernelPredictor(kernel.function, self.support, vectors, self.coefficients(terms))
        is_sparse = sp.issparse(vectors)
        if kernel.kind == LINEAR:
            width = min(vectors.shape[1], vectors.nnz) if is_sparse else vectors.shape[1]
            if shape[0] * width <= _MOST_WEIGHTS and not weights_are_slower(shape, len(terms.coef), width):
                return LinearPredictor(kernel, vectors, terms, self.sums_to_zero)
        elif on_gpu and not (is_sparse or kernel.is_general) and device.is_present():
            return GPUPredictor(kernel, vectors, self.coefficients(terms), device.open_gpu())
        by_pairs = self._pair_weights(terms)
        is_small = max(shape[1] - 1, self.support.max(initial=0)) < SMALL_ROWS  # as it is if the training rows were few
        is_small &= not is_sparse or math.prod(vectors.shape) < ALWAYS_DENSE
        if is_small and not (by_pairs or kernel.is_general):
            return SmallPredictor(kernel, to_dense(vectors), terms)
        return TilePredictor(kernel, vectors, self.coefficients(terms), allowed_error, by_pairs)

    def _pair_weights(self, terms: Terms) -> PairWeights | None:
        """The coefficients for `pair_sums`, if there are many pairs and few of the coefficients are zero."""
        n_rivals, count = self.dual_coef.shape
        if terms.problems.count < max(_MANY_PAIRS, n_rivals + 1) or 4 * len(terms.coef) < n_rivals * count:
            return None
        starts = np.minimum(np.append(0, self.n_support.cumsum(dtype=np.int64)), count)
        by_rival = read_only(np.ascontiguousarray(to_dense(self.dual_coef), np.float64))
        return PairWeights(np.array(by_rival.T, order="C"), by_rival, starts, arange(count))
