"""Large exact fits that are watched or cut short. Expected times are faked, so that nothing here depends on speed."""

import re
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_optimal, gram, violations
from samples import ESTIMATORS, estimator, task
from sklearn.exceptions import ConvergenceWarning

from fastsvm import SVC
from fastsvm._training import progress
from fastsvm._training.limits import Rehearsal
from fastsvm._training.matrix import KernelMatrix

ROWS = 12_000


def expect(monkeypatch, seconds_for):
    """Make the forecasts follow this function of the rows, with no doubt about how it grows."""
    monkeypatch.setattr(Rehearsal, "seconds_for", lambda self, size: seconds_for(size))
    monkeypatch.setattr(Rehearsal, "least_seconds_for_all", Rehearsal.seconds_for_all)


@pytest.fixture
def slow(monkeypatch):
    """A fit of 5,000 rows is expected to take 700 s, and one of 8,000 over six times as long."""
    expect(monkeypatch, lambda size: 700 * (size / 5000) ** 4)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_fit_that_cannot_end_in_time_solves_the_largest_sample_that_can(name, slow):
    X, y = task(name, ROWS, n_classes=3)
    with pytest.warns(ConvergenceWarning, match=r"sample of [45],\d+ of the 12,000 rows.*max_time") as caught:
        model = estimator(name, max_time=1000).fit(X, y)
    message = str(caught[0].message)
    assert ("Local" in message) == (name != "OneClassSVM") and "violation is from a sample" not in message
    assert model.fit_status_ == 2 and model.shape_fit_ == X.shape and np.isinf(model.duality_gap_).all()
    assert_array_equal(model.support_vectors_, X[model.support_])
    if name == "OneClassSVM":
        assert abs((model.predict(X) < 0).mean() - 0.5) < 0.03
    else:
        assert model.score(X, y) > estimator(name).fit(X[:4000], y[:4000]).score(X, y) - 0.01


@pytest.mark.parametrize("forecast", [900, 1500, 3500])
def test_a_forecast_that_is_not_several_times_the_limit_does_not_stop_the_fit(forecast, monkeypatch):
    expect(monkeypatch, lambda size: forecast * (size / ROWS) ** 2)
    X, y = task("SVC", ROWS)
    assert_array_equal(SVC(max_time=1000).fit(X, y).dual_coef_, SVC().fit(X, y).dual_coef_)


def test_a_long_forecast_is_not_believed_if_the_samples_were_quick(monkeypatch):
    monkeypatch.setattr(Rehearsal, "seconds_for", lambda self, size: 1e6 * (size / ROWS) ** 2)
    assert SVC(max_time=1000).fit(*task("SVC", ROWS)).fit_status_ == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_the_violation_is_that_of_all_the_rows_and_a_warm_start_finishes(name, slow):
    X, y = task(name, 8000)
    with pytest.warns(ConvergenceWarning, match="that of a sample"):
        model = estimator(name, max_time=1000, warm_start=True).fit(X, y)
    assert_allclose(model.kkt_violation_, violations(model, X, y), atol=3e-3)
    assert_optimal(model.fit(X, y), X, y)


def test_without_time_to_check_every_row_it_says_so(slow, monkeypatch):
    monkeypatch.setattr(Rehearsal, "row_seconds", lambda self, function: 1.0)
    monkeypatch.setattr(KernelMatrix, "product_seconds", lambda self, n_columns: 1e4 * (len(self.labels) == ROWS))
    X, y = task("SVC", ROWS)
    model = SVC(max_time=1000, probability=True, warm_start=True)
    for _ in range(2):  # and there is no time for a warm start's first gradient either
        with pytest.warns(ConvergenceWarning, match="violation is from a sample too, of 4,096 rows"):
            assert (model.fit(X, y).predict_proba(X).argmax(axis=1) == y).mean() > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["precomputed", "function"])
def test_a_kernel_of_the_users_is_sampled_too(kernel, slow):
    X, y = task("SVC", 8000)
    X, kernel = (gram(X, X, gamma=0.2), kernel) if kernel == "precomputed" else (X, lambda A, B: gram(A, B, gamma=0.2))
    with pytest.warns(ConvergenceWarning, match="that of a sample"):
        assert SVC(kernel=kernel, max_time=300).fit(X, y).score(X, y) > 0.9


def test_max_iter_returns_the_last_sample_that_it_was_enough_for():
    X, y = task("SVC", 40_000)
    with pytest.warns(ConvergenceWarning, match="that of a sample.*max_iter"):
        model = SVC(max_iter=600, shrinking=False, warm_start=True).fit(X, y)
    assert model.fit_status_ == 1 and model.n_iter_[0] <= 600 and model.score(X, y) > 0.91
    with pytest.warns(ConvergenceWarning) as caught:  # a sample must not undo the progress of a warm start
        before, after = model.dual_objective_, model.fit(X, y).dual_objective_
    assert "sample" not in str(caught[0].message) and after > before


@pytest.mark.parametrize("options", [{"verbose": True}, {"max_iter": 10**9}, {"max_time": 1e6}])
def test_rehearsing_changes_no_result(options):
    X, y = task("SVC", ROWS)
    models = (SVC(probability=True, random_state=np.random.RandomState(0), **each).fit(X, y) for each in ({}, options))
    assert_array_equal(*(model.predict_proba(X) for model in models))


def test_the_bar_tells_the_time_left_and_mentions_the_local_class_once(slow, capfd):
    SVC(verbose=True).fit(*task("SVC", ROWS))
    printed = capfd.readouterr().err
    assert re.search(r"about 6:27:0\d left", printed) and printed.count("LocalSVC") == 1
    assert "100%" in printed.split("\r")[-1]


def test_a_short_fit_does_not_mention_it(monkeypatch, capfd):
    monkeypatch.setattr(Rehearsal, "seconds_for", lambda self, size: 5.0)
    SVC(verbose=True).fit(*task("SVC", ROWS))
    assert "Local" not in capfd.readouterr().err


def test_the_bar_moves_without_news_and_never_fills_early():
    with progress.Progress(True, 1, redraw_seconds=0.001) as shown:
        shown.expect(0.02)
        shares = [0.0]
        while shares[-1] < 0.97:
            time.sleep(0.002)
            shares.append(shown._bar.n)
        assert shares == sorted(shares) and shares[-1] < 1 and shown._bar.unit == "later than expected"
