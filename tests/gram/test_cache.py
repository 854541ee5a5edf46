"""The LRU row cache: its bookkeeping, the values that it returns, and the work that it saves."""

import gc
from collections import OrderedDict

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from parts import backend_and_matrix
from samples import rows

from fastsvm._gram.budget import MemoryBudget
from fastsvm._gram.cached import CachedGram
from fastsvm._gram.lru import LRUIndex
from fastsvm._gram.seam import StoredGram
from fastsvm._native.arrays import FLOAT32, FLOAT64, padded
from fastsvm._native.threads import ThreadPool


@pytest.mark.parametrize("capacity", [1, 2, 5, 11])
def test_the_index_misses_exactly_when_a_naive_lru_cache_does(capacity):
    index, naive, values = LRUIndex(12, capacity), OrderedDict(), np.full(capacity, -1)
    for row in np.random.default_rng(capacity).integers(12, size=300).tolist():
        assert len(index.absent(np.array([row]))) == (row not in naive)
        with index.admitting(np.array([row]), lambda missing, slots: values.put(slots, missing)) as slots:
            assert values[slots].tolist() == [row]
        naive[row] = naive.pop(row, None)
        if len(naive) > capacity:
            naive.popitem(last=False)


def test_the_index_evicts_the_least_recently_used_and_never_a_pinned_row():
    index, filled = LRUIndex(n_rows=9, capacity=3), []

    def add(row):
        with index.admitting(np.array([row]), lambda missing, slots: filled.extend(missing)) as slots:
            return slots

    for row in (0, 1, 2):
        add(row)
    add(0)
    add(3)
    assert index.absent(np.arange(4)).tolist() == [1]
    with index.reading(np.array([0, 2, 3])):
        assert add(4) is None
    assert filled == [0, 1, 2, 3]


def test_the_index_forgets_rows_whose_fill_fails():
    index = LRUIndex(n_rows=9, capacity=3)
    with pytest.raises(ZeroDivisionError), index.admitting(np.arange(3), lambda *_: 1 / 0):
        pass
    assert index.absent(np.arange(3)).tolist() == [0, 1, 2]
    with index.admitting(np.array([5, 4, 5, 3]), lambda *_: None) as slots:
        assert slots.tolist() == [2, 1, 2, 0]


def test_the_budget_is_repaid_when_the_borrower_goes():
    budget, borrower = MemoryBudget(100), LRUIndex(1, 1)
    assert budget.reserve(borrower, 500, 10, share=0.8) == 80
    assert budget.reserve(budget, 50, 50, share=1.0) == 0
    del borrower
    gc.collect()
    assert budget.reserve(budget, 50, 50, share=1.0) == 50


@pytest.mark.parametrize("capacity", [0, 200, 400], ids=["no cache", "evictions", "every row"])
@pytest.mark.parametrize("width", [5, 200], ids=["cheap", "costly"])
def test_every_request_matches_the_oracle(width, capacity):
    X, rng, odd = rows(400, width)[0], np.random.default_rng(0), np.arange(1, 400, 2)
    with ThreadPool(1) as pool:
        backend, K = backend_and_matrix(X, "rbf", pool, budget=int(capacity * padded(400) * 8 / 0.7) + 1)
        whole = backend.usual_gram(np.arange(400), FLOAT64)
        stored, cached = whole.subset(odd), whole._large_subset(odd)
        assert (type(stored), type(cached)) == (StoredGram, CachedGram)
        for matrix, expected in [(whole, K), (cached, K[np.ix_(odd, odd)]), (stored, K[np.ix_(odd, odd)])] * 20:
            columns, some = rng.integers(len(expected), size=(2, 60))
            weights = rng.standard_normal(60)
            assert_allclose(matrix.product(columns, weights), expected[:, columns] @ weights, atol=1e-12)
            assert_allclose(matrix.product(columns, weights, some), expected[some][:, columns] @ weights, atol=1e-12)
            assert_allclose(matrix.block(some)[:, :60], expected[np.ix_(some, some)], atol=1e-14)
    assert bool(whole._lru.capacity) == (capacity == 400 or (capacity == 200 and width == 200))


def test_costly_rows_are_computed_once_and_serve_blocks_and_subsets(values_computed):
    columns, weights = np.arange(0, 100, 2), np.ones(50)
    with ThreadPool(1) as pool:
        whole = backend_and_matrix(rows(400, 200)[0], "rbf", pool)[0].usual_gram(np.arange(400), FLOAT32)
        for _ in range(3):
            whole.product(columns, weights)
        whole.block(columns)
        whole._large_subset(np.arange(300)).product(columns, weights)
    assert sum(values_computed) == 400 * 50


def test_cheap_rows_are_cached_only_once_they_are_asked_for_again_and_again(values_computed):
    with ThreadPool(1) as pool:
        whole = backend_and_matrix(rows(400, 5)[0], "rbf", pool)[0].usual_gram(np.arange(400), FLOAT32)
        for _ in range(30):
            whole.product(np.arange(50), np.ones(50))
    assert 2 < len(values_computed) < 15


@pytest.mark.parametrize("width", [5, 200], ids=["cheap", "costly"])
def test_a_cache_of_any_size_changes_no_bit(width):
    X, _ = rows(900, width)

    def requests(budget):
        rng, answers = np.random.default_rng(0), []
        with ThreadPool(2) as pool:
            whole = backend_and_matrix(X, "rbf", pool, budget)[0].usual_gram(np.arange(900), FLOAT32)
            for matrix in [whole, whole._large_subset(np.arange(0, 900, 2))] * 25:
                at, needed = rng.integers(len(matrix.indices), size=(2, 170))
                weights = rng.standard_normal(170)
                answers += [matrix.product(at, weights), matrix.product(at, weights, needed), matrix.block(at)[:, :170]]
        return np.concatenate([answer.ravel() for answer in answers])

    for budget in (2 << 20, 1 << 30):
        assert_array_equal(requests(budget), requests(0))
