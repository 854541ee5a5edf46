"""Which candidate a default search picks, where the mean score alone does not say."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris, make_blobs
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

from fastsvm import SVC, SVCCV, SVRCV
from fastsvm._native.segments import Segments
from fastsvm._search.metrics import Discernment, roc_areas
from fastsvm._search.results import in_order

pytestmark = pytest.mark.filterwarnings("ignore:The best candidate .* edge")


def rare_class(count, seed=0):
    """No row is more likely to be "yes" than "no", but some are thirty times as likely as others."""
    random = np.random.default_rng(seed)
    X = random.integers(2, size=(count, 2)).astype(float)
    return X, np.where(random.random(count) < np.where(X[:, 0] == X[:, 1], 0.3, 0.01), "yes", "no")


def test_the_areas_of_many_fits_are_scikit_learns():
    random = np.random.default_rng(0)
    fits, labels, scores = Segments([30, 2, 50]), random.random(82) < 0.3, random.integers(5, size=82) / 2
    labels[30:32] = True
    pieces = list(zip(fits.split(labels), fits.split(scores), strict=True))
    assert_allclose(roc_areas(labels, scores, fits), [roc_auc_score(*pieces[0]), np.nan, roc_auc_score(*pieces[2])])


def test_the_order_of_candidates():
    def fold(is_flat=False, area=0.5, predicted="ny"):
        return [Discernment(is_flat, area, np.array(list(predicted)))]

    candidates = [
        (0.95, fold(is_flat=True, area=0.99)),
        (np.nan, fold()),
        (0.9, fold(area=0.6, predicted="n")),
        (0.9 + 1e-16, fold(area=0.5)),
        (0.9, fold(area=0.7)),
        (0.91, fold(area=0.4)),
        (0.91, fold(area=0.8)),
    ]
    assert in_order(*(dict(enumerate(each)) for each in zip(*candidates, strict=True))) == [5, 6, 4, 2, 3, 0, 1]


@pytest.mark.parametrize("count", [400, 1500], ids=["trials", "pruned"])
@pytest.mark.parametrize("options", [{}, {"probability": True, "random_state": 0}], ids=["plain", "calibrated"])
def test_a_rare_class_is_ranked_where_accuracy_cannot_choose(count, options):
    X, y = rare_class(count)
    X += np.random.default_rng(1).normal(0, 0.01, X.shape)
    with pytest.warns(UserWarning, match='never predicts the class yes .*class_weight="balanced"'):
        search = SVCCV(**options).fit(X, y)
    new, labels = rare_class(4000, seed=2)
    assert np.ptp(scores := search.decision_function(new)) > 2 * search.tol
    assert roc_auc_score(labels, scores) > 0.7


def test_a_flat_model_loses_even_with_the_better_score():
    X, y = load_iris(return_X_y=True)
    search = SVCCV(kernels=["rbf"], Cs=[1], gammas=[1e-9, 1e3], scoring="roc_auc").fit(X, y == 0)
    flat, narrow = search.cv_results_["mean_test_score"]
    assert flat > narrow and search.best_params_["gamma"] == 1e3


def test_the_remedy_silences_the_warning_and_regression_may_be_flat():
    X, y = rare_class(400)
    with warnings.catch_warnings(action="error"):
        SVCCV(Cs=[1], class_weight="balanced", scoring="balanced_accuracy").fit(X, y)
    noise = np.random.default_rng(0).standard_normal((100, 2))
    assert SVRCV(kernels=["rbf"], Cs=[1e-6, 1e3], gammas=[10]).fit(noise[:, :1], noise[:, 1]).best_params_["C"] == 1e-6


def test_the_winner_is_also_tried_with_the_mix_which_wins_only_if_it_is_better():
    outcomes = set()
    for seed in range(4):
        X, y = make_blobs(120, 12, centers=5, cluster_std=7.0, random_state=seed)
        search = SVCCV(kernels=["rbf"], cv=3).fit(X, y)
        *grid, last = search.cv_results_["params"]
        *scores, mixed = search.cv_results_["mean_test_score"]
        assert last == grid[np.argmax(scores)] | {"multiclass": "mixed"}
        assert mixed == pytest.approx(cross_val_score(SVC(**last), X, y, cv=3).mean(), abs=0.01)
        outcomes.add(wins := bool(mixed > max(scores)))
        assert (search.best_params_ == last) == hasattr(search.best_estimator_, "mixing_") == wins
    assert outcomes == {True, False}


def test_on_text_the_other_way_is_pairs():
    X, y = sp.random(60, 2000, density=0.01, format="csr", random_state=0), np.arange(60) % 3
    with warnings.catch_warnings(action="ignore"):
        assert SVCCV(kernels=["rbf"], cv=2).fit(X, y).cv_results_["params"][-1]["multiclass"] == "ovo"


@pytest.mark.parametrize(
    "options",
    [{"Cs": 2}, {"multiclass": "ovo"}, {"decision_function_shape": "ovo"}, {"param_grid": {"multiclass": ["auto"]}}],
)
def test_a_grid_or_a_way_that_was_given_gets_no_other_candidate(options):
    search = SVCCV(kernels=["linear"], cv=2, **options).fit(*load_iris(return_X_y=True))
    assert len(search.cv_results_["params"]) == options.get("Cs", 8)


def test_the_laplacian_grid_follows_the_unit_of_the_features():
    X, y = load_iris(return_X_y=True)
    plain, large = (SVCCV(kernels=["laplacian"], Cs=[1], cv=2).fit(unit * X, y).cv_results_ for unit in (1, 1000))
    assert_allclose(plain["param_gamma"], 1000 * large["param_gamma"], rtol=1e-3)
    assert 1 / plain["param_gamma"][3] == pytest.approx(np.abs(X[:, None] - X).sum(axis=2).mean(), rel=0.1)
