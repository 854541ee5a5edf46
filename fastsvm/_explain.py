"""`explain`: finds the score function inside a model, and names what its Shapley values belong to."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastsvm import _checks
from fastsvm._estimators import inputs
from fastsvm._estimators.table import TableEncoder
from fastsvm._model.local import LocalExpansion
from fastsvm._model.shapley import ShapleyValues, split_kernel
from fastsvm._model.weights import WeightVectors
from fastsvm._native.arrays import Array, Data, Index, arange, to_dense
from fastsvm._native.threads import ThreadPool
from fastsvm._training.progress import Progress
from fastsvm.io._assembly import problem_names, unwrapped

_ERROR_SHARE = 1e-3  # of the fit's tolerance


@dataclass(frozen=True, eq=False)
class Explanation:
    """The fields that `shap.Explanation` takes, under the same names."""

    values: Array
    base_values: Array
    data: Array
    feature_names: list[str]
    output_names: list[str] | None


def explain(model: Any, X: Any, background: Any, *, verbose: bool = False) -> Any:
    """Exact interventional Shapley values: how much each feature of each row moves the model's score.

    A feature that is left out takes its value from each background row in turn. The score is `decision_function`, or
    a regressor's `predict`. For one-vs-one it is that of each pair of classes, as votes are not sums of scores.

    Parameters
    ----------
    model : fitted estimator
        A fastsvm estimator, or a search or pipeline that ends in one. Earlier steps transform X and the background,
        and the values are those of the features that they give or, after a `TableEncoder`, of the table's columns. The
        kernel must be linear, a product of RBF, Laplacian and chi-squared kernels, or a sum of those.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows to explain.
    background : array-like or sparse matrix of shape (n_background, n_features)
        The rows to compare them with. The time grows with their number, and 50 to 100 typical rows are usually enough.
    verbose : bool, default=False
        Show a progress bar, as a model with ``verbose=True`` does too.

    Returns
    -------
    explanation
        `values` has the shape (n_samples, n_features), or (n_samples, n_features, n_scores) with the `output_names`.
        `base_values` is the background's mean score for each row, so that adding a row's values gives its score.
        `data` has the features, as they were given wherever the earlier steps keep a column, and `feature_names` their
        names. If shap has been imported, this is a `shap.Explanation`, which shap's plots insist on. They also need
        numbers, so a table's words are then numbered in `data`, its dates are in years, and `display_data` has both.

    Examples
    --------
    >>> import numpy as np
    >>> from fastsvm import SVR, explain
    >>> X = np.random.default_rng(0).standard_normal((300, 3))
    >>> found = explain(SVR(C=10).fit(X, X[:, 1] ** 2), X[:20], background=X[:50])
    >>> found.feature_names[abs(found.values).mean(axis=0).argmax()]
    'x1'
    """
    steps, svm = unwrapped(model)
    svm._check_machine()
    function = _without_cells(svm)
    linear, products = (1.0, []) if isinstance(function, WeightVectors) else split_kernel(function.kernel)
    rows, last_input = _features("X", X, steps, svm)
    others, _ = _features("background", background, steps, svm)
    n_outputs = len(svm.intercept_)
    size = 8.0 * rows.shape[0] * rows.shape[1] * (n_outputs + 1)
    _checks.fits_in_memory(size, "The explanation", "Explain fewer rows at a time.")
    scores = svm._map(svm._model.function.predictor(0.0, False), others, np.asarray)
    svm._map(svm._predictor(), rows, lambda own: own[:, :0])  # which refuses rows that the kernel cannot take

    if steps and isinstance(steps[-1], TableEncoder):
        players, names, numbers, cells = _table_columns(steps[-1], last_input)
    else:
        players, cells = arange(rows.shape[1]), None
        names, numbers = _names_and_numbers(X, rows, steps, svm)
    values = np.zeros((rows.shape[0], len(players), n_outputs))
    is_shown = (_checks.flag("verbose", verbose) or bool(svm.verbose)) and bool(products)
    n_pairs = len(products) * rows.shape[0] * others.shape[0]
    with ThreadPool(svm.n_jobs) as pool, Progress(is_shown, n_pairs, "explain", "pair") as progress:
        found = ShapleyValues(rows, others, players, values, pool, progress.advance)
        if isinstance(function, WeightVectors):
            found.add_linear(np.atleast_2d(to_dense(function.coef)))
        elif linear:
            found.add_linear(linear * to_dense(function.coefficients() @ function.vectors))
        for weight, gammas in products if n_outputs else []:
            coef = sp.csr_array(weight * function.coefficients())
            found.add_product(function.vectors, coef, gammas, _ERROR_SHARE * svm._model.tolerance)

    base = scores.mean(axis=0)
    if (mixing := getattr(svm, "mixing_", None)) is not None:
        values, base = np.einsum("rfp,pc->rfc", values, mixing[:-1]), svm._classes().mixed(base[None])[0]
    base_values = np.tile(base, (len(values), 1))
    outputs = problem_names(svm) if n_outputs > 1 or np.ndim(getattr(svm, "quantile", 0)) else None
    if outputs is None:
        values, base_values = values.sum(axis=2), base_values.sum(axis=1)
    fields = {"values": values, "base_values": base_values, "feature_names": names, "output_names": outputs}
    if shap_class := getattr(sys.modules.get("shap"), "Explanation", None):
        shown = {} if cells is None else {"display_data": np.frompyfunc(_printable, 1, 1)(cells)}
        return shap_class(data=numbers, **fields, **shown)
    return Explanation(data=numbers if cells is None else cells, **fields)  # type: ignore[arg-type]


def _printable(cell: Any) -> float | str:
    """shap's plots take no other types."""
    return float(cell) if isinstance(cell, Real) else str(cell)


def _without_cells(svm: Any) -> Any:
    if not isinstance(function := svm._model.function, LocalExpansion):
        return function
    if function.tree.n_cells > 1:
        raise ValueError(
            f"explain cannot give exact values for a {type(svm).__name__} with cells, whose score jumps at their "
            "borders. Explain an exact model of a sample, or use shap's approximate explainers."
        )
    return function.part(0)


def _features(name: str, X: Any, steps: list[Any], svm: Any) -> tuple[Data, Any]:
    """The rows that the estimator takes, and what the last step made them from."""
    X = last_input = inputs.on_host(X)
    try:
        for step in steps:
            last_input, X = X, step.transform(X)
        return inputs.checked_rows(svm, X, for_function=False, reset=False), last_input
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be rows that the model can predict. {error}") from error


def _table_columns(encoder: TableEncoder, table: Any) -> tuple[Index, list[str], Array, Array]:
    """Each column gets one value. These are its first feature, its name, and its cells as numbers and as given."""
    sizes = np.array([len(part["suffixes"]) for part in encoder._parts], np.int64)
    names = _names(table, [], encoder) or _numbered(len(sizes))
    return sizes.cumsum() - sizes, names, *encoder._numbers_and_cells(table)


def _names_and_numbers(X: Any, rows: Data, steps: list[Any], svm: Any) -> tuple[list[str], Array]:
    """A feature that has kept its name, perhaps after a `ColumnTransformer`'s, gets the numbers that X has for it."""
    names, numbers = _names(X, steps, svm), np.array(to_dense(rows), np.float64)
    if not (names and steps):
        return names or _numbered(rows.shape[1]), numbers
    X = X if hasattr(X, "shape") else np.array(X, object)
    if len(X.shape) == 2:  # which texts are not
        places = {name: place for place, name in enumerate(_column_names(X) or _numbered(X.shape[1]))}
        given = X.tocsc() if sp.issparse(X) else np.asarray(X)
        for feature, name in enumerate(names):
            if (place := places.get(name, places.get(name.partition("__")[2]))) is not None:
                with suppress(TypeError, ValueError):  # words keep the numbers that a step gave them
                    numbers[:, [feature]] = to_dense(given[:, [place]]).astype(np.float64)
    return names, numbers


def _names(X: Any, steps: list[Any], last: Any) -> list[str] | None:
    """Those of the features that `last` takes. Each step makes its names from those that it is given, if it can."""
    names = getattr(last, "feature_names_in_", None)
    if names is None:
        names = _column_names(X)
        try:
            for step in steps:
                names = step.get_feature_names_out(getattr(step, "feature_names_in_", names))
        except AttributeError:
            return None
    return None if names is None else list(map(str, names))


def _column_names(X: Any) -> list[str] | None:
    """Arrow's `columns` are the columns themselves."""
    return list(map(str, getattr(X, "column_names", getattr(X, "columns", ())))) or None


def _numbered(count: int) -> list[str]:
    return [f"x{column}" for column in range(count)]
