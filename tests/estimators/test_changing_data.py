"""Warm starts on rows that have moved, and a one-class threshold that is set apart from nu."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_optimal
from samples import ESTIMATORS, estimator, rows, task

import fastsvm
from fastsvm import SVC, OneClassSVM


@pytest.mark.slow
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_shuffled_sliding_window_takes_far_fewer_steps(name, layout):
    X, y = task(name, 3030, n_classes=3)
    window = np.random.default_rng(0).permutation(np.arange(30, 3030))
    warm = estimator(name, gamma=1, warm_start=True).fit(X[:3000], y[:3000]).fit(layout(X[window]), y[window])
    cold = estimator(name, gamma=1).fit(layout(X[window]), y[window])
    assert np.sum(warm.n_iter_) < 0.8 * np.sum(cold.n_iter_)
    assert_optimal(warm, layout(X[window]), y[window])


@pytest.mark.parametrize("multiclass", ["ovr", "ovo"])
def test_a_shuffle_of_rows_that_repeat_in_several_classes_costs_next_to_nothing(multiclass):
    X, y = task("SVC", 1500, n_classes=3)
    X, order = np.rint(X), np.random.default_rng(0).permutation(1500)
    model = SVC(gamma=0.3, multiclass=multiclass, warm_start=True).fit(X, y)
    first = model.n_iter_.sum()
    assert model.fit(X[order], y[order]).n_iter_.sum() < first / 20
    assert_optimal(model, X[order], y[order])


@pytest.mark.parametrize("way", ["ovr", "mixed", "ovo"])
def test_a_warm_start_from_another_kind_of_y_is_a_cold_fit(way):
    X, y = task("SVC", n_classes=3)
    model = SVC(multiclass=way, warm_start=True).fit(X, y)
    for other in (np.eye(3, dtype=int)[y], y):
        assert_array_equal(model.fit(X, other).dual_coef_, SVC(multiclass=way).fit(X, other).dual_coef_)


def test_rows_whose_features_were_rescaled_keep_their_places():
    X, y = task("SVC", 3000)
    model = SVC(gamma=1, C=10, warm_start=True).fit(X, y)
    first = model.n_iter_.sum()
    assert model.fit(1.0001 * X, y).n_iter_.sum() < first / 2


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("count", [200, 6000])
def test_contamination_moves_only_the_threshold(kernel, count, tmp_path):
    X, weights = rows(count)[0] + 3, np.arange(count) % 3
    plain, moved = (OneClassSVM(kernel=kernel, contamination=share).fit(X, None, weights) for share in (None, 0.07))
    assert np.average(moved.predict(X) < 0, weights=weights) == pytest.approx(0.07, abs=2.01 / count)
    assert_allclose(moved.score_samples(X), plain.score_samples(X))
    fastsvm.save(moved, tmp_path / "model")
    for other in (fastsvm.load(tmp_path / "model"), fastsvm.io.to_sklearn(moved)):
        assert_array_equal(other.predict(X), moved.predict(X))


def test_rows_that_tie_at_the_threshold_are_inliers():
    assert (OneClassSVM(contamination=0.1).fit_predict(np.ones((50, 2))) == 1).all()


def test_a_contamination_that_ties_leave_unmet_gets_a_warning(recwarn):
    X = rows(300, 3)[0]
    assert np.sum(OneClassSVM(contamination=0.1).fit_predict(X) == -1) == 30 and not recwarn
    with pytest.warns(UserWarning, match=r"flags only 0\.0% of the rows.*Raise nu"):
        OneClassSVM(contamination=0.1, nu=0.05, gamma=1).fit(X)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:OneClassSVM flags only")
@pytest.mark.parametrize("options", [{}, {"precision": "float64"}, {"tol": 0.1}, {"nu": 0.02}], ids=str)
@pytest.mark.parametrize("gamma", [1e-7, 0.5, 5.0])
def test_contamination_is_never_exceeded_where_scores_nearly_tie(gamma, options):
    X = rows(3000, 20)[0]
    assert np.mean(OneClassSVM(contamination=0.05, gamma=gamma, **options).fit_predict(X) == -1) <= 0.05


@pytest.mark.parametrize("share", [0, 0.6, "auto"])
def test_a_bad_contamination_is_refused(share):
    with pytest.raises(ValueError, match="contamination must be"):
        OneClassSVM(contamination=share).fit(np.eye(3))
