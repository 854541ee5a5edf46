"""Shrinking, through the estimators."""

from collections import namedtuple

import numpy as np
import pytest
from oracle import assert_optimal
from samples import ESTIMATORS, estimator, task

from fastsvm import SVC
from fastsvm._solver.state.active_set import ActiveSet

Round = namedtuple("Round", ["size", "values"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_start_on_samples_and_every_depth_of_shrinking(name):
    X, y = task(name, 8200)
    order = np.argsort(y, kind="stable")  # as files often come
    assert_optimal(estimator(name, cache_size=1).fit(X[order], y[order]), X[order], y[order])


@pytest.fixture
def work(monkeypatch):
    """The size of the active set in each round, and how many kernel values its update of the gradient takes."""
    rounds = []
    apply = ActiveSet.apply

    def counted(active, update, biases):
        rounds.append(Round(active.size, active.size * len(update.changed)))
        return apply(active, update, biases)

    monkeypatch.setattr(ActiveSet, "apply", counted)

    def of_fit(count, **options):
        rounds.clear()
        SVC(C=10, **options).fit(*task("SVC", count))
        return Round(*np.array(rounds).T)

    return of_fit


def test_shrinking_spares_most_updates_of_the_gradient(work):
    count = 7000  # too few for a start on samples, which would spare some too
    shrunk, plain = work(count), work(count, shrinking=False)
    assert (plain.size == count).all()
    assert shrunk.size[0] == count and shrunk.size.min() < count / 4
    assert shrunk.values.sum() < plain.values.sum() / 2


def test_a_large_cold_start_begins_on_a_sample(work):
    assert work(8200).size[0] == 8200 // 8
    assert work(8200, shrinking=False).size[0] == 8200
