"""An estimator in ONNX's plain operators: its scores, and what its methods make of them, as `_model.classes` does."""

import itertools
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from fastsvm._estimators.one_class import OneClassSVM
from fastsvm._model.classes import Classes, Indicators
from fastsvm._model.expansion import KernelExpansion
from fastsvm._model.pairs import class_pairs
from fastsvm._model.probabilities import LEAST_PAIR_PROBABILITY
from fastsvm._native.arrays import Array, Dtype, Vector, arange, to_dense
from fastsvm._tiles.kernel_spec import ABSOLUTE_DIFFERENCES, CHI_SQUARES, PRODUCTS, KernelSpec
from fastsvm.io._assembly import exported_intercepts, is_calibrated

_MOST_BYTES = 2e9  # Protocol Buffers, in which ONNX is written, hold under 2 GiB


class Graph:
    """``graph.Add(x, 1.0)`` adds a node, and returns the name of its output.

    An input is such a name, or else a constant. Those that are floats are stored in `dtype`.
    """

    def __init__(self, dtype: Dtype) -> None:
        self.dtype = dtype
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._names = (f"svm{number}" for number in itertools.count())

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return partial(self._node, operator)

    def _node(self, operator: str, *inputs: Any, outputs: list[str] | None = None, **attributes: Any) -> Any:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        made = outputs or self.new_names(1)
        self.nodes.append(helper.make_node(operator, names, made, **attributes))
        return outputs or made[0]

    def new_names(self, number: int) -> list[str]:
        return [next(self._names) for _ in range(number)]

    def constant(self, values: Any, exactly: bool = False) -> str:
        values = np.asarray(values)
        if not exactly:
            values = values.astype(self.dtype if values.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(values, next(self._names)))
        return self.constants[-1].name

    def cast(self, values: str, dtype: Any = None) -> str:
        return self.Cast(values, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype)))

    def by_blocks(self, X: str, width: int, most_rows: int, body: Callable[[str], dict[str, str]]) -> dict[str, str]:
        """The matrices that `body` makes from the rows of X. It gets at most `most_rows`, which bounds its memory."""
        n_rows = self.Shape(X, end=1)
        n_blocks = self.Max(self._divided_up(n_rows, [most_rows]), [1])
        size = self.Max(self._divided_up(n_rows, n_blocks), [1])
        padding = self.Sub(self.Mul(n_blocks, size), n_rows)  # a scan's blocks must all have one size
        padded = self.Pad(X, self.Concat([0, 0], padding, [0], axis=0))
        blocks = self.Reshape(padded, self.Concat(n_blocks, size, [width], axis=0))

        outer, self.nodes = self.nodes, []
        (block,) = self.new_names(1)
        results = {key: self.Identity(name) for key, name in body(block).items()}  # so that no two are one
        given = helper.make_tensor_value_info(block, helper.np_dtype_to_tensor_dtype(self.dtype), [None, width])
        made = list(map(helper.make_empty_tensor_value_info, results.values()))
        inner, self.nodes = helper.make_graph(self.nodes, "block", [given], made), outer

        stacked = self.Scan(blocks, outputs=self.new_names(len(results)), body=inner, num_scan_inputs=1)
        joined = (self.Slice(self.Flatten(each, axis=2), [0], n_rows) for each in stacked)
        return dict(zip(results, joined, strict=True))

    def _divided_up(self, number: str, divisor: Any) -> str:
        return self.Div(self.Add(number, self.Sub(divisor, [1])), divisor)


def _has_weights(svm: Any) -> bool:
    """Whether a weight vector for each problem stands for the model, and is smaller than its support vectors."""
    function = svm._model.function
    if not isinstance(function, KernelExpansion):
        return True
    return not len(function.support) or (function.kernel.name == "linear" and len(svm.intercept_) <= len(svm.support_))


def check_size(svm: Any, dtype: Dtype) -> None:
    if _has_weights(svm):
        stored = len(svm.intercept_) * svm.n_features_in_
    else:
        stored = len(svm.support_) * (svm.support_vectors_.shape[1] + svm.dual_coef_.shape[0])
    if (size := stored * dtype.itemsize) > _MOST_BYTES:
        raise ValueError(
            f"An ONNX model holds 2 GB, and this one, whose arrays must be dense, would take {size / 1e9:,.1f} GB. "
            "Use to_sklearn, which keeps sparse rows sparse, or a linear model."
        )


def values_for_each_row(svm: Any) -> int:
    """The size of the largest temporary that one row needs."""
    kernel = getattr(svm._model.function, "kernel", None)
    by_feature = isinstance(kernel, KernelSpec) and kernel.compares(ABSOLUTE_DIFFERENCES, CHI_SQUARES)
    compared = 0 if _has_weights(svm) else len(svm.support_) * (svm.n_features_in_ if by_feature else 1)
    return max(compared, 2 * len(svm.intercept_))


def problem_scores(g: Graph, svm: Any, X: str) -> str:
    """With shape (rows, binary problems)."""
    model = svm._model
    function = model.function
    intercepts = exported_intercepts(model) if isinstance(function, KernelExpansion) else model.intercepts
    if _has_weights(svm):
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


def methods(g: Graph, svm: Any, scores: str) -> dict[str, str]:
    """A matrix for each method, by its name. A classifier's `predict` gives the place of each label in `classes_`."""
    classes = svm._model.classes
    if isinstance(svm, OneClassSVM):
        return {"predict": g.Where(g.Less(scores, 0.0), -1, 1), "decision_function": scores}
    if classes is None and np.ndim(getattr(svm, "quantile", 0)):
        return {"predict": g.TopK(scores, [len(svm.intercept_)], largest=0, outputs=g.new_names(2))[0]}
    if classes is None:
        return {"predict": scores}
    if isinstance(classes, Indicators):
        found = {"predict": g.cast(g.Greater(scores, 0.0), np.int64), "decision_function": scores}
        if is_calibrated(svm):
            found["predict_proba"] = _sigmoids(g, scores, classes.A, -classes.B)
            found["predict"] = g.cast(g.Greater(found["predict_proba"], 0.5), np.int64)
        return found
    found = _by_pairs(g, svm, scores) if classes.pairwise else _by_classes(g, classes, scores, is_calibrated(svm))
    if "predict_proba" in found and classes.libsvm_order is None:  # an imported model goes by votes even so
        found["predict"] = g.ArgMax(found["predict_proba"], axis=1)
    return found


def _sigmoids(g: Graph, scores: str, A: Vector, B: Vector) -> str:
    return g.Clip(g.Sigmoid(g.Sub(g.Mul(scores, -A), B)), LEAST_PAIR_PROBABILITY, 1 - LEAST_PAIR_PROBABILITY)


def _by_classes(g: Graph, classes: Classes, scores: str, has_probabilities: bool) -> dict[str, str]:
    if len(classes.labels) == 2:
        found = {"predict": g.cast(g.Greater(scores, 0.0), np.int64), "decision_function": scores}
        if has_probabilities:
            first = _sigmoids(g, scores, -classes.A, classes.B)
            found["predict_proba"] = g.Concat(first, g.Sub(1.0, first), axis=1)
        return found
    if classes.mixing is not None:
        scores = g.Add(g.MatMul(scores, classes.mixing[:-1]), classes.mixing[-1])
    found = {"predict": g.ArgMax(scores, axis=1), "decision_function": scores}
    if has_probabilities:
        scaled = (g.Mul if classes.A.ndim == 1 else g.MatMul)(scores, -classes.A)
        found["predict_proba"] = g.Softmax(g.Sub(scaled, classes.B), axis=1)
    return found


def _by_pairs(g: Graph, svm: Any, scores: str) -> dict[str, str]:
    classes = svm._model.classes
    count = len(classes.labels)
    first, second = class_pairs(count)
    places = np.full((count, count), 2 * len(first), np.int64)
    places[first, second], places[second, first] = arange(2 * len(first)).reshape(2, -1)
    table = g.constant(places)

    def against_rivals(for_first: str, total: float) -> str:
        """With shape (rows, classes, rivals), and zeros on the diagonal. The two sides of a pair add up to `total`."""
        return g.Gather(g.Pad(g.Concat(for_first, g.Sub(total, for_first), axis=1), [0, 0, 0, 1]), table, axis=1)

    votes = g.ReduceSum(against_rivals(g.cast(g.Greater(scores, 0.0)), 1.0), [2], keepdims=0)
    confidence = g.ReduceSum(against_rivals(scores, 0.0), [2], keepdims=0)
    class_scores = g.Add(votes, g.Div(confidence, g.Mul(g.Add(g.Abs(confidence), 1.0), 3.0)))
    by_votes, by_scores = g.ArgMax(votes, axis=1), g.ArgMax(class_scores, axis=1)
    found = {"predict": by_scores if svm.break_ties else by_votes, "decision_function": class_scores}
    if (order := classes.libsvm_order) is not None and not svm.break_ties:  # a tie goes to the first in its file
        found["predict"] = g.Gather(order, g.ArgMax(g.Gather(votes, order, axis=1), axis=1))
    if svm.decision_function_shape == "ovo":
        found["decision_function"] = scores
    elif svm.multiclass == "auto" and not svm.break_ties:  # see `pairs.class_scores`
        is_raised = g.And(g.Equal(by_votes, arange(count)), g.Not(g.Equal(by_votes, by_scores)))
        above_all = g.Mul(g.ReduceMax(class_scores, [1]), 1 + 1e-6)
        found["decision_function"] = g.Where(is_raised, above_all, class_scores)
    if is_calibrated(svm):
        found["predict_proba"] = _coupled(g, against_rivals(_sigmoids(g, scores, classes.A, classes.B), 1.0), count)
    return found


def _coupled(g: Graph, beats: str, count: int) -> str:
    """Solve (Q + 1) p = 1, as `pairwise_probabilities` does. ONNX has no solver, so this is Gauss-Jordan's method."""
    loses = g.Transpose(beats, perm=[0, 2, 1])
    Q = g.Sub(g.Mul(g.ReduceSumSquare(loses, [2]), np.eye(count)), g.Mul(beats, loses))
    system = g.Add(g.Pad(Q, [0, 0, 0, 0, 0, 1]), 1.0)  # the right side is its last column
    for pivot, unit in enumerate(np.eye(count)):  # the matrix is positive definite, so no rows need be exchanged
        row, column = (g.Gather(system, [pivot], axis=axis) for axis in (1, 2))
        factors = g.Div(g.Sub(column, unit[:, None]), g.Gather(row, [pivot], axis=2))
        system = g.Sub(system, g.Mul(factors, row))
    p = g.Max(g.Gather(system, count, axis=2), np.finfo(np.float32).tiny)
    return g.Div(p, g.ReduceSum(p, [1]))
