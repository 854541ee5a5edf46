"""Problems that share their sweeps over the kernel matrix."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_optimal
from parts import backend_and_matrix
from samples import estimator, rows

from fastsvm import SVC
from fastsvm._gram import lockstep
from fastsvm._gram.lockstep import answer_all, run_in_lockstep, sharing_sweeps
from fastsvm._gram.seam import Gram, Request, alone
from fastsvm._native.arrays import FLOAT32
from fastsvm._native.threads import ThreadPool

TOO_SMALL = 10  # megabytes, for the whole matrix or for half of its rows


def blobs(count, width, n_classes=5):
    """Classes that overlap a little, sorted by class."""
    rng = np.random.default_rng(0)
    y = np.sort(rng.integers(n_classes, size=count))
    latent = 2 * rng.standard_normal((n_classes, 6))[y] + rng.standard_normal((count, 6))
    return latent @ rng.standard_normal((6, width)), y


@pytest.fixture
def sweeps(monkeypatch):
    """A list that gains the number of requests in each sweep."""
    sizes, answer = [], lockstep.sweep
    monkeypatch.setattr(lockstep, "sweep", lambda gram, asked: sizes.append(len(asked)) or answer(gram, asked))
    return sizes


def asking(shared, K, n_requests, ended):
    """A solver that checks some products with the shared matrix, and with a matrix of its own."""
    rng, own = np.random.default_rng(n_requests), shared.subset(np.arange(100))
    for number in range(n_requests):
        columns, weights = rng.permutation(len(K))[:150], rng.standard_normal(150)
        wanted = np.sort(rng.permutation(len(K))[:200]) if number % 2 else None
        expected = K[:, columns] @ weights
        found = yield Request(shared, columns, weights, wanted)
        assert_allclose(found, expected if wanted is None else expected[wanted], atol=1e-4)
        found = yield Request(own, np.arange(9), weights[:9])
        assert_allclose(found, K[:100, :9] @ weights[:9], atol=1e-4)
    ended.append(n_requests)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian"])
@pytest.mark.parametrize(("width", "density"), [(5, 1.0), (150, 1.0), (150, 0.1)])
def test_each_solver_gets_its_own_products(kernel, width, density, sweeps):
    with ThreadPool(3) as pool:
        backend, K = backend_and_matrix(rows(501, width, density)[0], kernel, pool)
        shared = Gram(backend, np.arange(501), FLOAT32)
        ended = []
        solvers = [sharing_sweeps(asking(shared, K, count, ended), [shared]) for count in (2, 0, 3, 1)]
        run_in_lockstep(solvers, answer_all, pool, in_parallel=True)
        assert ended == [0, 1, 2, 3] and sweeps == [3, 2, 1]
        assert alone(asking(shared, K, 2, ended)) is None and ended[-1] == 2


def test_a_sweep_computes_each_value_once(values_computed):
    with ThreadPool(1) as pool:
        shared = Gram(backend_and_matrix(rows(501)[0], "rbf", pool)[0], np.arange(501), FLOAT32)
        lockstep.sweep(shared, [Request(shared, np.arange(first, first + 100), np.ones(100)) for first in (0, 10, 50)])
    assert sum(values_computed) == 501 * 150


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "width", "options"),
    [
        ("SVC", 8, {"C": 10}),
        ("SVC", 8, {"C": 1000, "gamma": 1e-3}),
        ("NuSVC", 8, {"nu": 0.2}),
    ],
)
def test_classes_in_lockstep_reach_the_optimum_with_the_same_bits_on_any_threads(
    name, width, options, sweeps, monkeypatch
):
    monkeypatch.setattr("fastsvm._solver.shrinking._SAMPLED_SIZE", 2000)
    X, y = blobs(2600, width)
    weights = np.arange(len(y)) % 40 / 20
    options = options | {"multiclass": "ovr", "cache_size": TOO_SMALL}
    one, many = (estimator(name, n_jobs=n, **options).fit(X, y, weights) for n in (1, 4))
    assert max(sweeps) == 5
    assert_array_equal(one.dual_coef_, many.dual_coef_)
    assert_optimal(many, X, y, weights)


@pytest.mark.slow
def test_more_classes_than_run_at_once_and_their_calibration(sweeps):
    X, y = blobs(2200, 8, n_classes=34)
    model = SVC(multiclass="ovr", cache_size=TOO_SMALL, probability=True, random_state=0).fit(X, y)
    whole = SVC(multiclass="ovr", probability=True, random_state=0).fit(X, y)
    assert max(sweeps) == 17
    assert_allclose(model.predict_proba(X), whole.predict_proba(X), atol=0.03)
    assert_optimal(model.set_params(probability=False), X, y)


@pytest.mark.slow
def test_classes_that_need_every_row_reach_the_optimum():
    X, y = sp.csr_array(rows(2400, 130)[0]), np.arange(2400) % 4
    assert_optimal(SVC(multiclass="ovr", cache_size=TOO_SMALL).fit(X, y), X, y)
