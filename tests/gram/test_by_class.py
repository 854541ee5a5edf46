"""The caches that the pairs of wide data share: their values, the work that they save, and the fits on them."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_optimal
from parts import backend_and_matrix
from samples import embeddings, needs_coarse_values, rows

from fastsvm import SVC, SVCCV, NuSVC
from fastsvm._gram import by_class
from fastsvm._gram.by_class import ClassCaches, PairGram
from fastsvm._gram.seam import Gram
from fastsvm._native.arrays import FLOAT32, FLOAT64
from fastsvm._native.machine import REGISTER_BYTES
from fastsvm._native.threads import ThreadPool


@pytest.fixture
def opened(monkeypatch):
    """Lets pairs of a few hundred rows use the caches. It is a list that gains each pair that does."""
    monkeypatch.setattr("fastsvm._costs.LARGEST_STORED", 256)
    monkeypatch.setattr(by_class, "LARGEST_STORED", 256)
    pairs, init = [], PairGram.__init__
    monkeypatch.setattr(PairGram, "__init__", lambda *given: pairs.append(given[2]) or init(*given))
    return pairs


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize("budget", [20_000, 400_000, 1 << 30], ids=["no room", "evictions", "every row"])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian"])
def test_every_request_has_the_bits_of_a_matrix_with_no_cache(kernel, budget, dtype, opened):
    rng = np.random.default_rng(0)
    X, labels = rows(600, 40)[0], rng.choice([0.0, 2, 3], 600, p=[0.5, 0.4, 0.1])
    with ThreadPool(2) as pool:
        backend, K = backend_and_matrix(X, kernel, pool, budget)
        caches = ClassCaches(backend, np.arange(600), labels, dtype, 0.8)
        for pair in [(0, 2), (3, 0), (2, 3)] * 2:
            members = np.flatnonzero(np.isin(labels, pair))
            shared, plain = PairGram(caches, pair, labels[members]), Gram(backend, members, dtype)
            for size in (1, 30, 100, 280, 270):
                columns, some = rng.permutation(len(members))[:size], rng.permutation(len(members))[:size]
                weights = rng.standard_normal(size)
                assert_array_equal(shared.product(columns, weights), plain.product(columns, weights))
                assert_array_equal(shared.product(columns, weights, some), plain.product(columns, weights, some))
                block = shared.block(some)
                assert_array_equal(block[:, :size], plain.block(some)[:, :size])
                assert_allclose(block[:, :size], K[np.ix_(members[some], members[some])], rtol=1e-5, atol=1e-5)
                lanes = 2 * REGISTER_BYTES // dtype.itemsize  # SMO reads this many at a time, also from the padding
                assert np.isfinite(block[:, : -(-size // lanes) * lanes]).all()
            shared.release()


def test_a_class_computes_its_own_values_once_and_reuses_the_memory_of_the_others(values_computed):
    labels, everyone = np.arange(400) % 4 * 1.0, np.arange(200)
    with ThreadPool(1) as pool:
        backend = backend_and_matrix(rows(400, 200)[0], "rbf", pool)[0]
        caches = ClassCaches(backend, np.arange(400), labels, FLOAT32, 0.8)
        for other in (1, 2, 3):
            gram = PairGram(caches, (0, other), labels[np.isin(labels, (0, other))])
            gram.product(everyone, np.ones(200))
            gram.block(everyone)
            gram.release()
    assert sum(values_computed) == (4 + 2 * 3) * 100**2
    assert caches[0].lru.vacancies == 200


MODELS = {
    "rbf": SVC(C=10),
    "small C": SVC(C=0.05),
    "large C": SVC(C=1e4, gamma=2e-4),
    "hard margin": SVC(C=np.inf),
    "tight": SVC(C=10, tol=1e-7),
    "float64": SVC(C=10, precision="float64"),
    "no shrinking": SVC(shrinking=False),
    "poly": SVC(kernel="poly", coef0=1),
    "nu": NuSVC(nu=0.2),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_it_reaches_the_optimum_with_the_same_bits_on_any_threads(name, opened):
    X, y = embeddings(1600, 256, 4)
    X, y, weights = X[np.argsort(y)], np.sort(y), None if name == "hard margin" else np.arange(len(y)) % 40 / 20
    one = MODELS[name].set_params(n_jobs=1).fit(X, y, weights).dual_coef_
    many = MODELS[name].set_params(n_jobs=4).fit(X, y, weights)
    assert len(opened) == 2 * 6
    assert_array_equal(one, many.dual_coef_)
    assert_optimal(many, X, y, weights)


@pytest.mark.slow
def test_small_pairs_beside_large_ones_are_blocks_and_a_class_may_have_no_weight(opened):
    X, y = embeddings(3000, 256, 5)
    weights = (y == 4) | ((y != 1) & (np.arange(len(y)) % 10 == 0))
    assert_optimal(SVC().fit(X, y, weights), X, y, weights)
    assert sorted(opened) == [(0, 4), (2, 4), (3, 4)]


@pytest.mark.slow
@pytest.mark.parametrize(("kernel", "n_pairs"), [("rbf", 3), ("laplacian", 0)])
def test_sparse_rows_share_their_values_only_if_those_can_be_mirrored(kernel, n_pairs, opened):
    X, y = embeddings(1200, 700, 3)
    X = sp.csr_array(np.maximum(X - 0.5, 0))
    assert_optimal(SVC(kernel=kernel).fit(X, y), X, y)
    assert len(opened) == n_pairs


def test_folds_and_searches_agree_with_pairs_that_share_nothing(opened, monkeypatch, values_computed):
    X, y = embeddings(1600, 256, 4)

    def results():
        values_computed.clear()
        model = SVC(probability=True, random_state=0).fit(X, y)
        search = SVCCV(kernels="rbf", Cs=[1, 10], gammas=[0.004], cv=2).fit(X, y)
        return sum(values_computed), model.predict_proba(X), search.cv_results_["mean_test_score"]

    shared = results()
    assert opened
    monkeypatch.setattr("fastsvm._training.schedule.BY_CLASS_NS", np.inf)
    alone = results()
    assert shared[0] < alone[0]
    assert_allclose(shared[1], alone[1], atol=0.03)
    assert_allclose(shared[2], alone[2], atol=0.003)


@pytest.mark.slow
def test_the_caches_stay_within_cache_size_or_are_not_used(opened):
    X, y = embeddings(4000, 256, 8)
    model = SVC(C=10, cache_size=10).fit(X, y)
    assert not opened
    model.set_params(cache_size=30).fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(opened) == 2 * 28 and peak < (30 + 15) * 2**20  # working sets and the model are not counted
    assert_optimal(model, X, y)


@needs_coarse_values
@pytest.mark.parametrize(("speed_up", "n_pairs"), [(2.0, 3), (4.0, 0)])
def test_large_pairs_are_screened_instead_if_coarse_values_are_far_quicker(speed_up, n_pairs, opened, monkeypatch):
    monkeypatch.setattr("fastsvm._training.schedule.LEAST_SCREENED", 500)
    monkeypatch.setattr("fastsvm._backends.cpu.backend.CPUBackend.has_coarse", True)
    monkeypatch.setattr("fastsvm._backends.cpu.backend.CPUBackend.coarse_speed_up", speed_up)
    X, y = embeddings(1200, 256, 3)
    assert_optimal(SVC().fit(X, y), X, y)
    assert len(opened) == n_pairs
