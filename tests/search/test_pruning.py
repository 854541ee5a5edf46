"""A pruned search, against the same search run in full."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import task

import fastsvm
from fastsvm import SVCCV
from fastsvm._search import validation


@pytest.mark.slow
@pytest.mark.parametrize(("name", "n_classes"), [("SVC", 2), ("SVC", 3), ("SVR", 2)])
def test_pruning_finds_as_good_a_candidate_and_keeps_the_table(name, n_classes):
    X, y = task(name, 1000, n_classes=n_classes)
    pruned, full = (getattr(fastsvm, f"{name}CV")(prune=prune, cv=3).fit(X, y) for prune in ("auto", False))
    table, is_cut = pruned.cv_results_, pruned.cv_results_["pruned"]
    assert table.keys() == full.cv_results_.keys() and table["params"] == full.cv_results_["params"]
    assert 0.8 < is_cut.mean() < 1 and not is_cut[pruned.best_index_]
    assert np.isfinite(table["mean_test_score"]).all() and np.isfinite(table["std_test_score"]).all()
    assert table["rank_test_score"][is_cut].min() > table["rank_test_score"][~is_cut].max()
    assert_allclose(table["mean_test_score"][~is_cut], full.cv_results_["mean_test_score"][~is_cut], atol=3e-3)
    assert pruned.best_score_ > full.best_score_ - 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "options", "prunes"),
    [
        (300, {"Cs": None}, False),
        (1000, {"Cs": [0.1, 1, 10]}, False),
        (1000, {"Cs": None, "refit": lambda results: 0, "kernels": ["linear"]}, False),
        (1000, {"Cs": None, "scoring": ["accuracy", "f1"], "refit": "f1"}, True),
        (500, {"Cs": [0.1, 1, 10], "prune": True}, True),
        (100, {"Cs": [0.1, 1, 10], "prune": True}, False),  # one fold is too little evidence
    ],
)
def test_when_a_search_prunes(count, options, prunes):
    assert SVCCV(cv=2, **options).fit(*task("SVC", count)).cv_results_["pruned"].any() == prunes


def test_a_rare_class_turns_pruning_off():
    X, _ = task("SVC", 1000)
    assert not SVCCV(kernels=["linear"], cv=2).fit(X, X[:, 0] > np.sort(X[:, 0])[-60]).cv_results_["pruned"].any()


def test_the_result_does_not_depend_on_the_threads():
    X, y = task("SVC", 1200)
    one, many = (SVCCV(cv=3, n_jobs=n_jobs).fit(X, y).cv_results_ for n_jobs in (1, 3))
    assert_array_equal(one["mean_test_score"], many["mean_test_score"])


@pytest.mark.slow
def test_a_sample_keeps_a_rare_class_and_other_parameters_take_part():
    X, y = task("SVC", 1500)
    y = (X[:, 0] + X[:, 1] ** 2 + np.random.default_rng(0).standard_normal(1500) > 6).astype(int)
    search = SVCCV(param_grid={"class_weight": [None, "balanced"]}, scoring="balanced_accuracy", cv=3).fit(X, y)
    assert y.mean() < 0.05 and search.best_params_["class_weight"] == "balanced"


def test_a_precomputed_kernel_is_pruned_too():
    X, y = task("SVC", 1000)
    given, named = (SVCCV(kernels=[kernel], cv=3) for kernel in ("precomputed", "linear"))
    assert given.fit(X @ X.T, y).best_score_ == pytest.approx(named.fit(X, y).best_score_, abs=5e-3)
    assert given.cv_results_["pruned"].any()


def test_a_pruned_search_is_saved_whole(tmp_path):
    X, y = task("SVC", 100)
    search = SVCCV(Cs=3, gammas=3, prune=True, param_grid={"class_weight": [None, {0: 2}]}, cv=2).fit(X, y)
    fastsvm.save(search, tmp_path / "model")
    loaded = fastsvm.load(tmp_path / "model")
    assert loaded.get_params() == search.get_params() and loaded.cv_results_["params"] == search.cv_results_["params"]
    assert_array_equal(loaded.cv_results_["pruned"], search.cv_results_["pruned"])
    assert_array_equal(loaded.decision_function(X), search.decision_function(X))


def test_no_fit_starts_from_a_row_that_its_fold_holds_out(monkeypatch):
    seen, train = [], validation.train

    def watched(fit):
        seen.extend(fit.reduction.weights[start.rows].all() for start in fit.starts or ())
        return train(fit)

    monkeypatch.setattr(validation, "train", watched)
    SVCCV(kernels=["rbf"], Cs=[1, 4], gammas=[0.1, 0.2], prune=True, cv=3).fit(*task("SVC", 1200))
    assert seen and all(seen)
