"""The scaling that the command line's --scale fits, and stores with the model."""

import copy
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import validate_data

from fastsvm._native.arrays import Data, take_columns, to_dense

_LEAST_DENSITY = 0.25
_WIDEST_DENSE = 1 << 20


class RangeScaler(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """``X * scale_ - shift_``, which puts each training feature within [-1, 1]. It takes sparse rows.

    As in svm-scale, a feature's least value becomes -1 and its greatest 1, and a constant feature becomes 0.
    Data that is mostly zeros is only divided by each feature's greatest magnitude, so that it stays sparse.
    If it has over a million features and few of them are used, `scale_` and `shift_` are sparse matrices of one row.

    `fastsvm.load` returns one as the first step of a model that was trained with the command line's ``--scale``.

    Examples
    --------
    >>> from fastsvm.io import RangeScaler
    >>> RangeScaler().fit_transform([[1.0], [2.0], [5.0]]).ravel()
    array([-1. , -0.5,  1. ])
    """

    __module__ = "fastsvm.io"  # so that pickles name the public class

    def fit(self, X: Data, y: Any = None) -> Self:
        X = sp.csr_array(validate_data(self, X, accept_sparse="csr", dtype=np.float64))
        count, width = X.shape
        columns, column_of = np.unique(X.indices, return_inverse=True)  # so that nothing is allocated by the width
        used = sp.csr_array((X.data, column_of, X.indptr), (count, max(1, len(columns))))
        least, greatest = (bound.toarray().ravel()[: len(columns)] for bound in (used.min(axis=0), used.max(axis=0)))
        if np.count_nonzero(X.data) >= _LEAST_DENSITY * count * width:
            middle, reach = least / 2 + greatest / 2, greatest / 2 - least / 2
        else:
            middle, reach = np.zeros(len(columns)), np.maximum(greatest, -least)
        scale = np.divide(1, reach, out=np.zeros(len(reach)), where=(greatest > least) & (reach > 1e-300))
        rows = [
            sp.csr_array((part, columns, [0, len(columns)]), (1, width), copy=True) for part in (scale, middle * scale)
        ]
        for row in rows:
            row.eliminate_zeros()
        is_hashed = width > max(4 * X.nnz, _WIDEST_DENSE)
        self.scale_, self.shift_ = rows if is_hashed else (row.toarray().ravel() for row in rows)
        return self

    def transform(self, X: Data) -> Data:
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False, copy=True)
        if sp.issparse(self.scale_):
            X = X if sp.issparse(X) else sp.csr_array(X)
            X.data *= take_columns(self.scale_, X.indices)[0]
        elif sp.issparse(X) and not self.shift_.any():
            X.data *= self.scale_[X.indices]
        else:
            X = to_dense(X)
            X *= self.scale_
            X -= self.shift_
        return X


def with_scaler(scaler: RangeScaler | None, model: Any) -> Any:
    return model if scaler is None else Pipeline([("scale", scaler), ("svm", model)])


def split_scaler(model: Any) -> tuple[RangeScaler | None, Any]:
    """The inverse of `with_scaler`. It also takes the scaling out of a search that has it as its preprocessor."""
    if type(model) is Pipeline and len(model) == 2 and type(model[0]) is RangeScaler:
        return model[0], model[1]
    if type(getattr(model, "preprocessor", None)) is RangeScaler and hasattr(model, "best_estimator_"):
        search = copy.copy(model).set_params(preprocessor=None)
        scaler, search.best_estimator_ = split_scaler(model.best_estimator_)
        return scaler, search
    return None, model
