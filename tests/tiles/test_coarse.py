"""Coarse kernel values stay within their error bounds, which are not much too wide."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import gram
from samples import embeddings, needs_coarse_values

from fastsvm import _checks
from fastsvm._native.arrays import padded
from fastsvm._native.machine import HAS_INT8_MULTIPLY_ADD
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.bounds import KernelBounds
from fastsvm._tiles.coarse import CoarseEvaluator, product_errors
from fastsvm._tiles.evaluator import RowSet, single_sum
from fastsvm._tiles.points import Layout

pytestmark = needs_coarse_values


def errors_and_bounds(X, gamma, new=None, weights=None):
    """Of a product whose columns are X, and whose rows are `new` or else X."""
    new = X if new is None else new
    spec, columns, rows = _checks.kernel_spec("rbf", gamma=gamma), np.arange(X.shape[0]), np.arange(new.shape[0])
    weights = np.random.default_rng(1).standard_normal(len(columns)) if weights is None else weights
    layout = Layout.choose(X, spec.length_scale)
    points = layout.split(X)
    totals = np.zeros((1, padded(len(rows))))
    with ThreadPool(2) as pool:
        evaluator = CoarseEvaluator(KernelBounds.measure(spec, points, columns, True), points, pool)
        rounded = evaluator.rounded(layout.split(new), pool)
        packed = evaluator.pack_columns(evaluator.points, columns)
        evaluator.add_sums(RowSet(rounded, rows), packed, single_sum(weights), totals, pool)
    variance = ((weights * evaluator.points.deviations) ** 2).sum()
    bounds = product_errors(rounded.deviations, variance, weights @ gram(X, X, gamma=gamma) @ weights)
    return np.abs(totals[0, : len(rows)] - gram(new, X, gamma=gamma) @ weights), bounds


def pixels(count=600, width=201):
    return np.random.default_rng(0).integers(256, size=(count, width)) / 255


def check_bounds(width=130, gamma=0.3):
    errors, bounds = errors_and_bounds(embeddings(500, width)[0], gamma / width)
    assert (errors <= bounds).all() and bounds.mean() < 0.3
    assert errors.mean() > bounds.mean() / 100


@pytest.mark.parametrize("width", [97, 130, 256, 770])
@pytest.mark.parametrize("gamma", [0.05, 0.3, 1.0])
def test_errors_are_within_their_bounds(width, gamma):
    check_bounds(width, gamma)


@pytest.mark.parametrize(
    "form", ["one large feature", "uneven lengths", "far from the origin", "mostly zero", "float32"]
)
def test_awkward_rows(form):
    X = embeddings(500, 200)[0]
    rng = np.random.default_rng(0)
    X = {
        "one large feature": X * np.where(np.arange(200) == 7, 15, 0.3),
        "uneven lengths": X * rng.lognormal(sigma=0.7, size=(500, 1)),
        "far from the origin": X + 1e6,
        "mostly zero": sp.csr_array(2 * X * (rng.random(X.shape) < np.linspace(0.05, 0.6, 200))),
        "float32": X.astype(np.float32),
    }[form]
    errors, bounds = errors_and_bounds(X, 0.3 / 200)
    assert (errors <= bounds).all() and np.median(bounds) < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("width", [256, 300])
@pytest.mark.parametrize("n_large", [1, 2, 5])
def test_features_that_dwarf_the_others_do_not_err_together(n_large, width):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1500, width))
    X[:, :n_large] = 1e5 * rng.uniform(-1.7, 1.7, (1500, n_large))
    for weights in (rng.standard_normal(1500), np.sign(np.sin(5e-5 * X[:, 0]))):
        errors, bounds = errors_and_bounds(X, 1e-10 / n_large, weights=weights)
        assert (errors <= bounds).all()


def test_near_copies_of_one_sign_do_not_err_together():
    X, new = embeddings(420, 200)[0][[0, 1]], embeddings(420, 200)[0][2:]
    X = X.repeat(400, axis=0) + 1e-5 * np.random.default_rng(0).standard_normal((800, 200))
    errors, bounds = errors_and_bounds(X, 0.3 / 200, new, np.repeat([1.0, -1.0], 400))
    assert (errors <= bounds).all()


def test_new_rows_may_use_columns_that_were_empty():
    X = 3 * embeddings(500, 300)[0] * (np.random.default_rng(0).random((500, 300)) < 0.2)
    errors, bounds = errors_and_bounds(sp.csr_array(X * (np.arange(300) < 200)), 1 / 1000, sp.csr_array(X))
    assert (errors <= bounds).all()


@pytest.mark.skipif(not HAS_INT8_MULTIPLY_ADD, reason="needs 8-bit products")
def test_pixels_lose_nothing_and_a_row_off_their_grid_has_no_bound():
    X = pixels()
    errors, bounds = errors_and_bounds(X, 0.03, np.vstack([X, X[0] + 1e-3, X[1] + 1]))
    assert (errors[:-2] <= bounds[:-2]).all() and bounds[:-2].max() < 1e-3
    assert np.isinf(bounds[-2:]).all()


@pytest.mark.slow
def test_one_value_beyond_a_byte_is_noticed_outside_the_sample():
    X = pixels(3000)
    X[1, 5] = 300 / 255
    errors, bounds = errors_and_bounds(X, 0.03)
    assert (errors <= bounds).all() and np.isfinite(bounds).all()
