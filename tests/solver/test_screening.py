"""Screening reaches the optimum that the plain solver does, from far fewer exact values."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_optimal, violations
from samples import embeddings, needs_coarse_values
from sklearn.exceptions import ConvergenceWarning

from fastsvm import SVC
from fastsvm._gram.screen import _Screened
from fastsvm._solver import screening
from fastsvm._solver.state.monitor import Monitor
from fastsvm._tiles.coarse import CoarseEvaluator
from fastsvm._tiles.evaluator import Evaluator
from fastsvm._training.held_out import N_FOLDS

pytestmark = needs_coarse_values
NO_ROOM_FOR_WHOLE = 30  # megabytes


@pytest.fixture(autouse=True)
def screened(monkeypatch):
    """Lets small problems be screened. It is a list that gains the status of each one that screening solved."""
    monkeypatch.setattr("fastsvm._training.schedule.LEAST_SCREENED", 2100)
    statuses, solution = [], screening.Screening._solution

    def recording(self):
        statuses.append(self._status)
        return solution(self)

    monkeypatch.setattr(screening.Screening, "_solution", recording)
    return statuses


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n_classes", "options"),
    [
        (2, {"C": 10}),
        (2, {"C": 0.2}),
        (2, {"C": 10, "tol": 1e-5}),
        (2, {"C": 10, "tol": 0.1}),
        (2, {"C": 10, "cache_size": 5}),
        (2, {"class_weight": {0: 5}}),
        (3, {"C": 10, "multiclass": "ovo"}),
        (4, {"C": 10, "multiclass": "mixed", "cache_size": NO_ROOM_FOR_WHOLE}),
        (4, {"C": 10, "multiclass": "mixed", "cache_size": 3}),
        (4, {"C": 10, "multiclass": "mixed", "cache_size": 1}),  # which has no room for coarse rows
    ],
)
def test_it_reaches_the_optimum_with_the_same_bits_on_any_threads(n_classes, options, screened):
    X, y = embeddings(3600, 160, n_classes)
    weights = np.arange(len(y)) % 40 / 20
    one, many = (SVC(n_jobs=n, **options).fit(X, y, weights) for n in (1, 4))
    assert len(screened) == 2 * len(one.intercept_)
    assert_array_equal(one.dual_coef_, many.dual_coef_)
    assert_optimal(many, X, y, weights)


@pytest.mark.slow
@pytest.mark.parametrize(
    "form", ["sorted by class", "repeated", "sparse", "pixels", "rare class", "outliers", "float32"]
)
def test_each_kind_of_data_gets_the_model_of_the_plain_solver(form, screened, monkeypatch):
    monkeypatch.setattr(CoarseEvaluator, "beats", lambda *_: True)  # exact pixels may be nearly as quick
    X, y = embeddings(2800, 260)
    rng = np.random.default_rng(0)
    if form in ("sorted by class", "repeated"):
        order = np.argsort(y) if form == "sorted by class" else np.arange(len(y)) % 2300
        X, y = X[order], y[order]
    X = {
        "sparse": sp.csr_array(np.maximum(X - 0.3, 0)),
        "pixels": np.rint(40 * X + 100).clip(0, 255) / 255,
        "outliers": X * np.where(rng.random((len(X), 1)) < 0.01, 8, 1),
        "float32": X.astype(np.float32),
    }.get(form, X)
    y = y * (rng.random(len(y)) < 0.02) if form == "rare class" else y
    model, plain = SVC(C=3).fit(X, y), SVC(C=3, shrinking=False).fit(X, y)
    assert_optimal(model, X, y)
    assert_allclose(model.decision_function(X), plain.decision_function(X), atol=5e-3)
    assert screened == [0]


def test_with_no_free_variable_the_intercept_is_the_plain_solvers(screened, monkeypatch):
    monkeypatch.setattr("fastsvm._training.schedule._MOST_SHARE", 1.0)
    X, y = embeddings(3000, 160)
    y = y * (np.arange(len(y)) % 4 == 0)
    model, plain = (SVC(C=1e-3, tol=1e-5, shrinking=each).fit(X, y) for each in (True, False))
    assert screened == [0]
    assert_allclose(model.intercept_, plain.intercept_, atol=2e-5)


@pytest.mark.slow
def test_the_final_check_mends_a_choice_that_missed_support_vectors(screened, monkeypatch):
    for name in ("_NEAR_ERRORS", "_POOL", "_POOL_ERRORS"):
        monkeypatch.setattr(screening, name, 0.0)
    monkeypatch.setattr(screening, "_MANY_NEW", ())
    X, y = embeddings(3600, 160)
    assert_optimal(SVC(C=10).fit(X, y), X, y)
    assert screened == [0]


@pytest.mark.slow
def test_bounds_that_prove_wrong_are_no_longer_trusted(screened, monkeypatch):
    monkeypatch.setattr("fastsvm._tiles.coarse._DEVIATIONS", 0.05)
    monkeypatch.setattr("fastsvm._model.tile_predictor._LEAST_COARSE_VECTORS", 100)
    X, y = embeddings(3600, 160)
    model = SVC(C=100).fit(X, y)
    assert screened == [0]
    assert_optimal(model, X, y)
    new = (X + np.roll(X, 1, axis=0)) / 2
    assert_array_equal(model.predict(new), model.decision_function(new) > 0)


def test_the_mix_of_classes_is_that_of_the_plain_solver(screened):
    X, y = embeddings(3600, 160, 4)
    model, plain = (SVC(C=30, multiclass="mixed", cache_size=size).fit(X, y) for size in (NO_ROOM_FOR_WHOLE, "auto"))
    assert screened == [0] * 4
    assert_allclose(model.decision_function(X), plain.decision_function(X), atol=0.02)


def test_most_values_are_coarse(monkeypatch):
    counts, sweep = {Evaluator: 0, CoarseEvaluator: 0}, Evaluator._sweep

    def counting(self, rows, columns, *rest, upper_only=False):
        counts[type(self)] += len(rows.indices) * columns.size / (1 + upper_only)
        sweep(self, rows, columns, *rest, upper_only=upper_only)

    monkeypatch.setattr(Evaluator, "_sweep", counting)
    X, y = embeddings(8000, 160)
    floor = len(X) * len(SVC(C=10).fit(X, y).support_)
    assert counts[Evaluator] < 0.5 * floor < counts[CoarseEvaluator] < 4 * floor


@pytest.mark.slow
@pytest.mark.parametrize(("n_classes", "options"), [(2, {}), (4, {"cache_size": NO_ROOM_FOR_WHOLE})])
def test_a_cache_is_chosen_and_announced_if_every_row_is_needed(n_classes, options, screened, capfd):
    X, y = embeddings(3000, 160)[0], np.arange(3000) % n_classes
    assert_optimal(SVC(multiclass="ovr", verbose=True, **options).fit(X, y), X, y)
    printed = capfd.readouterr().err
    assert not screened and "screened" not in printed and "cached within cache_size" in printed


@pytest.mark.slow
def test_each_pair_is_screened_or_not_as_announced(screened, capfd):
    X, y = embeddings(5400, 160, 2)
    y = np.where(y == 0, 0, 1 + np.arange(len(y)) % 2)  # nothing tells the last two classes apart
    assert_optimal(SVC(C=10, verbose=True).fit(X, y), X, y)
    printed = capfd.readouterr().err
    assert screened == [0, 0] and "2 of them screened" in printed and "for each pair (1 of the problems)" in printed


@pytest.mark.slow
def test_a_warm_start_is_screened(screened):
    X, y = embeddings(3600, 160)
    model = SVC(warm_start=True).fit(X, y).set_params(C=5).fit(X, y)
    assert screened == [0, 0]
    assert_optimal(model, X, y)


def test_probabilities_are_those_of_the_plain_solver(screened):
    X, y = embeddings(3600, 160, 4)
    model, plain = (
        SVC(multiclass="mixed", probability=True, random_state=0, cache_size=size).fit(X, y) for size in (10, "auto")
    )
    assert len(screened) == 4 * (1 + N_FOLDS)
    assert_allclose(model.predict_proba(X), plain.predict_proba(X), atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [5, 300, 800, 1000])
def test_max_iter_leaves_a_feasible_model_whose_violation_is_not_understated(steps):
    X, y = embeddings(3600, 160)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = SVC(C=10, max_iter=steps).fit(X, y)
    assert model.n_iter_.max() <= steps and abs(model.dual_coef_.sum()) < 1e-9
    assert model.kkt_violation_[0] >= violations(model, X, y)[0] - 1e-4


@pytest.mark.parametrize("n_checks", [0, 1])
def test_time_may_run_out_at_any_step(n_checks, monkeypatch, screened):
    answers = iter([True] * n_checks)
    monkeypatch.setattr(Monitor, "has_time_for", lambda self, work_ns: self.closing_ns == 0 or next(answers, False))
    X, y = embeddings(3600, 160)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = SVC(C=10, max_time=1000).fit(X, y)
    assert screened == [model.fit_status_] and model.fit_status_ == 2
    assert model.score(X, y) > 0.8


def test_no_block_is_computed_once_the_trial_has_used_up_max_iter(monkeypatch):
    sizes, held = [], _Screened.held
    monkeypatch.setattr(_Screened, "held", lambda self, rows: sizes.append(len(rows)) or held(self, rows))
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        SVC(max_iter=5).fit(*embeddings(3600, 160))
    assert sizes == [300]


def test_limits_that_are_not_reached_change_no_bit():
    X, y = embeddings(3600, 160, 4)
    free, limited = (
        SVC(multiclass="mixed", cache_size=10, **each).fit(X, y) for each in ({}, {"max_time": 1e4, "max_iter": 10**7})
    )
    assert_array_equal(free.dual_coef_, limited.dual_coef_)


def test_blocks_stay_within_cache_size(screened):
    X, y = embeddings(12_000, 160, 4)
    model = SVC(C=10, multiclass="mixed", cache_size=20, n_jobs=4).fit(X[:3000], y[:3000])
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert screened[-4:] == [0] * 4
    assert peak < (20 + 40) * 2**20  # working sets and the model are not counted
