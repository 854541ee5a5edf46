"""QuantileSVR: its optimum, its intervals, and its way through searches, files and exports."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import quantile_violations
from samples import rows
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import mean_pinball_loss
from sklearn.model_selection import GridSearchCV

import fastsvm
from fastsvm import SVRCV, QuantileSVR

QUANTILES = [0.1, 0.5, 0.9]


def widening(count, seed=0):
    """The noise grows with the first feature."""
    X, target = rows(count, 3, seed=seed)
    return X, target + np.exp(X[:, 0] / 2) * np.random.default_rng(seed + 1).standard_normal(count) / 2


@pytest.mark.slow
@pytest.mark.parametrize("count", [200, 2500])
@pytest.mark.parametrize("quantile", [0.02, 0.7, QUANTILES], ids=str)
@pytest.mark.parametrize("options", [{}, {"C": 2000}, {"kernel": "linear"}, {"kernel": "laplacian"}], ids=str)
def test_the_optimum_with_weights_and_repeated_rows(count, quantile, options):
    X, y = widening(count)
    X[-80:], y[-80:] = np.tile(X[:20], (4, 1)), np.tile(y[:20], 4)
    weights = np.random.default_rng(0).integers(0, 30, count) / 10
    X = sp.csr_array(X) if quantile == 0.7 else X
    model = QuantileSVR(quantile=quantile, **options).fit(X, y, weights)
    assert quantile_violations(model, X, y, weights).max() <= 1.25 * model.tol
    alone = QuantileSVR(quantile=(last := np.max(quantile)), **options).fit(X, y, weights).predict(X)
    assert np.average(y < alone - 2e-3, weights=weights) <= last <= np.average(y < alone + 2e-3, weights=weights)


def test_an_interval_covers_quiet_and_noisy_rows_alike():
    (X, y), (new, truth) = widening(9000), widening(6000, seed=5)
    low, high = QuantileSVR(quantile=[0.05, 0.95], C=3).fit(X, y).predict(new).T
    for part in (new[:, 0] < -0.5, new[:, 0] > 0.5):
        assert ((low <= truth) & (truth <= high))[part].mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("ends", [(0.05, 0.95), (0.5, 0.95), (0.55, 0.9)], ids=str)
def test_an_interval_covers_a_target_that_is_often_exactly_zero(ends, sign):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 10, (3000, 1))
    y = sign * X[:, 0] * rng.lognormal(0, 0.3, 3000) * (rng.random(3000) < 0.3)
    ends = ends if sign > 0 else (1 - ends[1], 1 - ends[0])
    low, high = QuantileSVR(quantile=ends, C=10).fit(X[:1000], y[:1000]).predict(X).T
    assert ((low <= y) & (y <= high))[y == 0].mean() > 0.99
    outer = ends[0 if sign > 0 else 1]
    if abs(outer - 0.5) > 0.4:  # a model of that end alone knows which end it is
        alone = QuantileSVR(quantile=outer, C=10).fit(X[:1000], y[:1000]).predict(X)
        assert np.mean(sign * alone[y == 0] <= 0) > 0.99


def test_quantiles_whose_curves_cross_are_sorted_also_when_exported():
    X, y = widening(150)
    model, new = QuantileSVR(quantile=[0.4, 0.5, 0.6], C=10).fit(X, y), widening(500, seed=5)[0]
    curves = model._map_scores(new, np.asarray)
    assert (np.diff(curves) < 0).any()
    assert_array_equal(model.predict(new), np.sort(curves))
    exported = fastsvm.io.to_sklearn(model)
    assert b"fastsvm" not in pickle.dumps(exported)
    assert_allclose(exported.predict(new), model.predict(new), atol=1e-3)


@pytest.mark.parametrize("quantile", [0.8, [0.8], np.array(QUANTILES)], ids=str)
def test_files_and_exports_keep_the_predictions_and_their_shape(quantile, tmp_path):
    X, y = widening(200)
    model = QuantileSVR(quantile=quantile).fit(X, y)
    expected = model.predict(X)
    assert expected.shape == (200, *np.shape(quantile))
    fastsvm.save(model, tmp_path / "model")
    for other in (fastsvm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), fastsvm.io.to_sklearn(model)):
        assert other.predict(X).shape == expected.shape
        assert_allclose(other.predict(X), expected, atol=1e-3)


@pytest.mark.slow
def test_one_quantile_is_written_for_libsvm_and_several_are_refused(tmp_path):
    X, y = widening(200)
    fastsvm.io.save_libsvm_model(model := QuantileSVR(quantile=0.8).fit(X, y), tmp_path / "model")
    assert_allclose(fastsvm.io.load_libsvm_model(tmp_path / "model").predict(X), model.predict(X), atol=1e-3)
    with pytest.raises(ValueError, match="one output"):
        fastsvm.io.save_libsvm_model(QuantileSVR(quantile=QUANTILES).fit(X, y), tmp_path / "model")


def test_the_score_is_the_share_of_the_pinball_loss_that_is_removed():
    X, y = widening(401)
    model = QuantileSVR(quantile=[0.25, 0.75]).fit(X, y)
    left = [
        mean_pinball_loss(y, own, alpha=q) / mean_pinball_loss(y, 0 * y + np.quantile(y, q), alpha=q)
        for q, own in zip(model.quantile, model.predict(X).T, strict=True)
    ]
    assert model.score(X, y) == pytest.approx(1 - np.mean(left))


def test_a_search_scores_as_grid_search_does_and_is_saved(tmp_path):
    X, y = widening(300)
    search = SVRCV(quantile=QUANTILES, Cs=[1, 10], gammas=[0.1, 1], kernels=["rbf"], cv=3, tol=1e-6).fit(X, y)
    grid = GridSearchCV(QuantileSVR(quantile=QUANTILES, tol=1e-6), {"C": [1, 10], "gamma": [0.1, 1]}, cv=3).fit(X, y)
    assert_allclose(search.cv_results_["mean_test_score"], grid.cv_results_["mean_test_score"], atol=2e-3)
    fastsvm.save(search, tmp_path / "search")
    assert_array_equal(fastsvm.load(tmp_path / "search").predict(X), search.predict(X))


def test_the_default_search_follows_the_unit_of_y():
    X, y = widening(1200)
    search = SVRCV(quantile=0.9).fit(X, 1e4 * y)
    assert search.cv_results_["pruned"].any() and np.mean(1e4 * y < search.predict(X)) == pytest.approx(0.9, abs=0.03)
    rebuilt = QuantileSVR(quantile=0.9, **search.best_params_).fit(X, 1e4 * y)
    assert_array_equal(rebuilt.predict(X), search.predict(X))


def test_a_warm_start_follows_a_larger_c_and_another_quantile():
    X, y = widening(2500)
    model = QuantileSVR(quantile=0.9, warm_start=True).fit(X, y)
    for change in ({"C": 10}, {"quantile": 0.2}, {"C": 0.5}):
        assert quantile_violations(model.set_params(**change).fit(X, y), X, y, np.ones(len(y)))[0] <= 1.25e-3


def test_a_fit_that_is_cut_short_still_gives_about_the_quantile():
    X, y = widening(20_000)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = QuantileSVR(quantile=0.9, max_iter=3000).fit(X, y)
    assert np.mean(y < model.predict(X)) == pytest.approx(0.9, abs=0.04)


def test_only_a_c_that_holds_the_model_back_gets_a_warning(recwarn):
    X, y = widening(500)
    QuantileSVR(quantile=[0.05, 0.95]).fit(X, y + 1000)
    assert not recwarn
    with pytest.warns(UserWarning, match="C is in the units of y"):
        QuantileSVR(quantile=0.9).fit(X, 1e5 * y)


@pytest.mark.parametrize("quantile", [0, 1, 90, [], [0.9, 0.1], [0.5, 0.5], [0.5, 1], "median", None], ids=str)
def test_bad_quantiles_are_refused(quantile):
    with pytest.raises(ValueError, match="quantile must be"):
        QuantileSVR(quantile=quantile).fit(*widening(20))


@pytest.mark.parametrize("options", [{"epsilon": 0.1}, {"param_grid": {"quantile": [0.1, 0.9]}}], ids=str)
def test_a_search_refuses_what_a_quantile_cannot_use(options):
    with pytest.raises(ValueError, match=r"no epsilon|cannot have 'quantile'"):
        SVRCV(quantile=0.9, **options).fit(*widening(50))
