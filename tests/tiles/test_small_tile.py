"""The tile for few dense rows, against the oracle."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import gram

from fastsvm import _checks
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles import small_tile
from fastsvm._tiles.points import Points


@pytest.mark.parametrize("kernel", ["linear", "poly", "sigmoid", "rbf", "laplacian"])
@pytest.mark.parametrize(("count", "width"), [(1, 1), (7, 3), (33, 128), (70, 300)])
def test_squares_and_rectangles_have_the_oracles_values(kernel, count, width):
    rng = np.random.default_rng(count)
    X, Y, (centre, scale) = rng.normal(size=(2 * count, width)), rng.normal(size=(13, width)), rng.random((2, width))
    rows = rng.permutation(2 * count)[:count]
    spec = _checks.kernel_spec(kernel, 1 / width, 0.5 * (kernel != "linear"), 3)
    seen, other = (X[rows] - centre) * scale, (Y - centre) * scale
    with ThreadPool(1) as pool:
        triangle, rectangle = (small_tile.compare_rows(spec, X, rows, centre, pool, scale, each) for each in (None, Y))
    for in_place in (False, True):
        square = small_tile.kernel_values(spec, triangle, True, in_place)
        assert_allclose(square[:, :count], gram(seen, seen, kernel, **spec.parameters), rtol=1e-11, atol=1e-12)
        assert_array_equal(square[:, :count], square[:, :count].T)
        assert np.isfinite(square).all()
    values = small_tile.kernel_values(spec, rectangle, False)[:, :count]
    assert_allclose(values, gram(other, seen, kernel, **spec.parameters), rtol=1e-11, atol=1e-12)


def test_threads_and_pieces_change_no_bit(monkeypatch):
    X, spec = np.random.default_rng(0).normal(size=(150, 200)), _checks.kernel_spec("rbf", 0.01)

    def values(n_jobs, Y):
        with ThreadPool(n_jobs) as pool:
            compared = small_tile.compare_rows(spec, X, np.arange(150), np.zeros(200), pool, Y=Y)
        return small_tile.kernel_values(spec, compared, Y is None)[:, :150]

    expected = values(1, None)
    monkeypatch.setattr(small_tile, "tile_value_ns", lambda *_: 1e5)
    for n_jobs, Y in ((1, None), (3, None), (3, X)):
        assert_array_equal(values(n_jobs, Y), expected)


def test_the_moments_of_columns_survive_an_offset():
    X, rows = np.random.default_rng(0).normal(size=(50, 4)) * [1, 1e-3, 0, 1] + [0, 1e6, 7, -1e9], np.arange(3, 40)
    means, variances = Points(X).column_moments(rows)
    assert_allclose(means, X[rows].mean(axis=0), rtol=1e-13)
    assert_allclose(variances, (X[rows] - X[3]).var(axis=0), rtol=1e-12)
