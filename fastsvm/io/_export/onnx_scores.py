"""The scores of a model's binary problems, in ONNX's plain operators."""

from functools import cache, reduce
from typing import Any

import numpy as np

from fastsvm._model.expansion import KernelExpansion
from fastsvm._model.pairs import class_pairs
from fastsvm._native.arrays import Array, to_dense
from fastsvm._tiles.kernel_spec import ABSOLUTE_DIFFERENCES, CHI_SQUARES, PRODUCTS, KernelSpec
from fastsvm.io._assembly import exported_intercepts
from fastsvm.io._export.onnx_graph import Graph


def has_weights(svm: Any) -> bool:
    """Whether a weight vector for each problem stands for the model, and is smaller than its support vectors."""
    function = svm._model.function
    if not isinstance(function, KernelExpansion):
        return True
    return not len(function.support) or (function.kernel.name == "linear" and len(svm.intercept_) <= len(svm.support_))


def stored_values(svm: Any) -> int:
    if has_weights(svm):
        return len(svm.intercept_) * svm.n_features_in_
    return len(svm.support_) * (svm.support_vectors_.shape[1] + svm.dual_coef_.shape[0])


def values_for_each_row(svm: Any) -> int:
    """The size of the largest temporary that one row needs."""
    kernel = getattr(svm._model.function, "kernel", None)
    by_feature = isinstance(kernel, KernelSpec) and kernel.compares(ABSOLUTE_DIFFERENCES, CHI_SQUARES)
    compared = 0 if has_weights(svm) else len(svm.support_) * (svm.n_features_in_ if by_feature else 1)
    return max(compared, 2 * len(svm.intercept_))


def scores(g: Graph, svm: Any, X: str) -> str:
    """With shape (rows, binary problems)."""
    model = svm._model
    function = model.function
    intercepts = exported_intercepts(model) if isinstance(function, KernelExpansion) else model.intercepts
    if has_weights(svm):
        weights = to_dense(getattr(svm, "coef_", np.zeros((len(intercepts), svm.n_features_in_))))
        return g.Add(g.MatMul(X, np.atleast_2d(weights).T.astype(float)), intercepts)
    if function.kernel.name == "precomputed":
        values = g.Gather(X, function.support, axis=1)
    else:
        values = _kernel_values(g, function.kernel.without_linear_constant(), to_dense(function.vectors), X)
    coef = to_dense(function.dual_coef).T
    if model.classes and model.classes.pairwise:
        return g.Add(_pair_sums(g, values, coef, function.n_support), intercepts)
    return g.Add(g.MatMul(values, coef), intercepts)


def _pair_sums(g: Graph, values: str, coef: Array, sizes: Array) -> str:
    """From LIBSVM's layout, which has no zeros for the pairs that a vector has no part in. See `_model.pairs`."""
    by_class = g.Split(values, sizes, axis=1, outputs=g.new_names(len(sizes)))
    against_rivals = g.Concat(*map(g.MatMul, by_class, np.split(coef, sizes.cumsum()[:-1])), axis=1)
    first, second = class_pairs(len(sizes))
    places = first * (len(sizes) - 1) + second - 1, second * (len(sizes) - 1) + first
    return g.Add(*(g.Gather(against_rivals, each, axis=1) for each in places))


def _kernel_values(g: Graph, kernel: KernelSpec, vectors: Array, X: str) -> str:
    """With shape (rows, support vectors). The factors of a combination share the vectors and their comparisons."""
    if not kernel.compares(PRODUCTS, CHI_SQUARES):  # distances stay the same, and lose fewer digits
        centre = vectors.mean(axis=0).astype(g.dtype)
        X, vectors = g.Sub(X, centre), vectors - centre
    V = g.constant(vectors.T)

    @cache
    def products() -> str:
        return g.MatMul(X, V)

    def squares() -> str:
        return g.Add(g.ReduceSumSquare(X, [1]), g.ReduceSumSquare(V, [0]))

    def ratio(above: str, below: str, for_zero: float) -> str:
        return g.Where(g.Equal(below, 0.0), for_zero, g.Div(above, below))

    def distances(name: str) -> str:
        if name == "rbf":
            return g.Relu(g.Add(squares(), g.Mul(products(), -2.0)))
        column = g.Unsqueeze(X, [2])
        differences = g.Sub(column, V)
        if name == "laplacian":
            return g.ReduceSum(g.Abs(differences), [1], keepdims=0)
        return g.ReduceSum(ratio(g.Mul(differences, differences), g.Add(column, V), 0.0), [1], keepdims=0)

    def of_factor(factor: KernelSpec) -> str:
        if factor.name == "tanimoto":
            return ratio(products(), g.Sub(squares(), products()), 1.0)
        if not factor.compares(PRODUCTS):
            return g.Exp(g.Mul(distances(factor.name), -factor.gamma))
        line = g.Add(g.Mul(products(), factor.gamma), factor.coef0)
        return g.Tanh(line) if factor.name == "sigmoid" else g.Pow(line, float(factor.degree))

    if not kernel.terms:
        return of_factor(kernel)
    return reduce(g.Add, (reduce(g.Mul, map(of_factor, own), g.constant(weight)) for weight, own in kernel.terms))
