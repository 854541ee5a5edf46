"""What an estimator's methods make of its scores, in ONNX's plain operators. It follows `_model.classes`."""

from typing import Any

import numpy as np

from fastsvm._estimators.one_class import OneClassSVM
from fastsvm._model.classes import Classes, Indicators
from fastsvm._model.pairs import class_pairs
from fastsvm._model.probabilities import LEAST_PAIR_PROBABILITY
from fastsvm._native.arrays import Vector, arange
from fastsvm.io._assembly import is_calibrated
from fastsvm.io._export.onnx_graph import Graph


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
