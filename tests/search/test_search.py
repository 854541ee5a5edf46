"""SVCCV and SVRCV against GridSearchCV over the plain estimators."""

import pickle
import threading
import tracemalloc
import warnings

import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from samples import estimator, task
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import fastsvm
from fastsvm import SVC, SVCCV, SVRCV
from fastsvm._search import validation
from fastsvm._solver.state import start
from fastsvm.kernels import RBF, Polynomial

CS, GAMMAS = [4.0, 0.5], [0.1, "scale"]
SMALL = {"Cs": CS, "gammas": [0.1], "cv": 3}
both = pytest.mark.parametrize("name", ["SVC", "SVR"])


def assert_same_search(name, X, y, kernels=("linear", "rbf"), options=None, fit=None, atol=1e-5, **search):
    options, search = {"tol": 1e-8, **(options or {})}, {"cv": 3, **search}
    options |= {"epsilon": options.get("epsilon", 0.1)} if name == "SVR" else {}
    grids = [{"kernel": [k], "C": CS} | ({"gamma": GAMMAS} if k in ("rbf", "poly") else {}) for k in kernels]
    ours = getattr(fastsvm, f"{name}CV")(Cs=CS, gammas=GAMMAS, kernels=kernels, **options, **search)
    ours.fit(X, y, **fit or {})
    plain, weighted = estimator(name, **options), "sample_weight" in (fit or {})
    with config_context(enable_metadata_routing=weighted):  # scikit-learn 1.6 weighs scores only this way
        if weighted:
            plain.set_fit_request(sample_weight=True)
            search["scoring"] = get_scorer(search["scoring"]).set_score_request(sample_weight=True)
        theirs = GridSearchCV(plain, grids, **search).fit(X, y, **fit or {})
    assert ours.cv_results_.keys() == theirs.cv_results_.keys() | {"pruned"}
    assert not ours.cv_results_["pruned"].any()
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key, column in theirs.cv_results_.items():
        if key.startswith("param_"):
            assert ours.cv_results_[key].tolist() == column.tolist()
        elif "_test_" in key:
            assert_allclose(ours.cv_results_[key], column, atol=atol, err_msg=key)
    assert (ours.best_params_, ours.best_index_) == (theirs.best_params_, theirs.best_index_)
    assert ours.n_splits_ == theirs.n_splits_
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert ours.score(X, y) == theirs.score(X, y)


@pytest.mark.slow
@both
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array, lambda X: pd.DataFrame(X, columns=list("abcde"))])
def test_layouts(name, layout, either_way):
    X, y = task(name, 330, n_classes=3, density=0.4)
    X[-30:], y[-30:] = X[:30], y[:30]  # copies of a row fall into different folds
    assert_same_search(name, layout(X), y)


@pytest.mark.parametrize(
    ("name", "scoring", "options"),
    [("SVC", "accuracy", {"class_weight": "balanced"}), ("SVC", "f1_macro", {"multiclass": "ovo"}), ("SVR", "r2", {})],
)
def test_weights_and_groups(name, scoring, options, either_way):
    X, y = task(name, 150, n_classes=3)
    fit = {"sample_weight": np.random.default_rng(0).integers(0, 4, 150) * 0.7, "groups": np.arange(150) % 7}
    assert_same_search(name, X, y, options=options, fit=fit, cv=GroupKFold(3), scoring=scoring)


@pytest.mark.slow
@pytest.mark.parametrize(
    "search",
    [
        {"scoring": "roc_auc"},
        {"scoring": ["accuracy", "f1"], "refit": "f1"},
        {"scoring": lambda model, X, y: -np.abs(model.decision_function(X) - y).mean()},
        {"scoring": "neg_log_loss", "options": {"probability": True, "random_state": 0}, "atol": 5e-3},
        {"refit": lambda results: 3},
        {"cv": TimeSeriesSplit(2)},
        {"cv": ShuffleSplit(2, train_size=0.5, test_size=0.2, random_state=0)},
        {"cv": [(np.arange(200) % 80, np.arange(80, 120))]},
        {"kernels": ["poly", Polynomial(2) + RBF(sigma=2), oracle.gram], "options": {"degree": 2, "coef0": 1.0}},
    ],
)
def test_scorings_splitters_and_kernels(search, either_way):
    assert_same_search("SVC", *task("SVC", 120), **search)


@both
def test_precomputed(name, either_way):
    X, y = task(name, 120)
    assert_same_search(name, oracle.gram(X, X, gamma=0.2), y, kernels=["precomputed"])


@pytest.mark.parametrize("mode", ["ovr", "ovo"])
def test_a_fold_may_lack_a_class(mode, either_way):
    X, y = task("SVC", 120, n_classes=3)
    y = np.array(list("acd"))[y]
    y[:12] = "b"
    fit = {"groups": np.arange(120) // 40}
    assert_same_search("SVC", X, y, ["rbf"], options={"multiclass": mode}, fit=fit, cv=GroupKFold(3))


@pytest.mark.parametrize(("name", "n_classes"), [("SVC", 2), ("SVC", 3), ("SVR", 2)])
def test_sums_carried_from_one_c_to_the_next_leave_every_fit_optimal(name, n_classes, monkeypatch):
    X, y = task(name, 1000, n_classes=n_classes)
    in_fold, Cs, carried, checked = np.arange(1000) % 5 > 0, 2.0 ** np.arange(-3, 7), [], []
    is_usable = start._is_usable
    monkeypatch.setattr(start, "_is_usable", lambda *args: carried.append(is_usable(*args)) or carried[-1])

    def check(model, *_):
        oracle.assert_optimal(model, X, y, in_fold)
        checked.append(model.C)
        return 0.0

    search = getattr(fastsvm, f"{name}CV")(Cs=Cs, gammas=[0.2], kernels="rbf", scoring=check, refit=False, n_jobs=1)
    search.set_params(cv=[(np.flatnonzero(in_fold), np.flatnonzero(~in_fold))]).fit(X, y)
    assert checked == list(Cs) and sum(carried) > len(carried) / 2


def test_the_default_grid_is_in_steps_of_four_around_the_plain_defaults():
    X, y = task("SVC", 80)
    search = SVCCV(cv=2).fit(10 * X, y)
    results = search.cv_results_
    assert results["param_kernel"].tolist()[:104] == ["linear"] * 8 + ["rbf"] * 48 + ["laplacian"] * 48
    assert_allclose(np.unique(results["param_C"]), 4.0 ** np.arange(-2, 6))
    gammas = np.unique(results["param_gamma"][:56].compressed())
    assert_allclose(gammas * 5 * (10 * X).var(), 4.0 ** np.arange(-3, 3), rtol=1e-3)
    assert search.best_params_["kernel"] != "linear" and type(search.best_estimator_) is SVC
    assert_array_equal(pickle.loads(pickle.dumps(search)).decision_function(X), search.decision_function(X))


def test_numbers_as_objects_are_stratified_and_scored():
    X, y = task("SVC", 90)
    X, y = X[y.argsort()], np.sort(y)
    assert SVCCV(**SMALL).fit(X, y.astype(object)).best_score_ == SVCCV(**SMALL).fit(X, y).best_score_


def test_a_splitter_sees_the_data_frame():
    class BySign:
        def get_n_splits(self, *_):
            return 1

        def split(self, X, y, groups):
            yield (X["e"] > 0).to_numpy(), (X["e"] <= 0).to_numpy()

    X, y = task("SVC", 90)
    search = SVCCV(Cs=[1], kernels="linear", cv=BySign()).fit(pd.DataFrame(X, columns=list("abcde")), y)
    train = X[:, 4] > 0
    assert search.best_score_ == SVC(kernel="linear").fit(X[train], y[train]).score(X[~train], y[~train])


def test_every_fit_gets_the_same_random_state():
    X, y = task("SVC", 90)
    by_seed, by_state = (
        SVCCV(**SMALL, scoring="neg_log_loss", probability=True, random_state=seed).fit(X, y)
        for seed in (0, np.random.RandomState(0))
    )
    assert_array_equal(by_seed.cv_results_["mean_test_score"], by_state.cv_results_["mean_test_score"])
    assert_array_equal(by_seed.predict_proba(X), by_state.predict_proba(X))


def test_without_refit_there_is_no_model():
    X, y = task("SVR", 60)
    search = SVRCV(**SMALL).fit(X, y).set_params(refit=False).fit(X, y)
    assert search.best_params_["C"] in CS
    with pytest.raises(NotFittedError, match="refit=False"):
        search.predict(X)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"Cs": []}, "Cs"),
        ({"Cs": 0}, "Cs"),
        ({"Cs": [1, -1]}, "C must"),
        ({"gammas": ["wide"]}, "gamma"),
        ({"kernels": []}, "kernels"),
        ({"kernels": ["rbf", "gauss"]}, "kernel must"),
        ({"kernels": ["rbf", "precomputed"]}, "cannot mix"),
        ({"param_grid": {"C": [1]}}, "Use Cs"),
        ({"param_grid": {"epsilon": [1]}}, "may have.*class_weight"),
        ({"param_grid": {"degree": 2}}, "dict of lists"),
        ({"param_grid": {"degree": [2, -1]}}, "degree must"),
        ({"preprocessor": StandardScaler}, "transformer"),
        ({"prune": "yes"}, "prune"),
        ({"cv": iter([])}, "no splits"),
        ({"cv": [([0], [1])]}, "training fold.*1 class"),
        ({"scoring": "best"}, "scoring"),
        ({"scoring": lambda *_: np.nan}, "NaN"),
        ({"scoring": {"a": lambda *_: pytest.fail("refused too late"), "b": "f1"}}, "refit"),
        ({"refit": lambda _: -1}, "index"),
    ],
)
def test_refusals(options, cause):
    search = SVCCV(**SMALL | options)
    with pytest.raises(ValueError, match=cause):
        search.fit(*task("SVC", 60))
    assert not [name for name in vars(search) if name.endswith("_")]


def test_unfinished_fits_get_one_warning():
    with pytest.warns(ConvergenceWarning, match="SVCCV.*max_iter") as caught:
        SVCCV(**SMALL, max_iter=2, refit=False).fit(*task("SVC", 60))
    assert len(caught) == 1


def test_only_verbose_prints(capfd):
    X, y = task("SVC", 60)
    SVCCV(**SMALL).fit(X, y)
    assert capfd.readouterr() == ("", "")
    SVCCV(**SMALL, verbose=True).fit(X, y)
    assert "18/18" in capfd.readouterr().err


def mean_scores(search, names):
    results = search.cv_results_
    cells = ({key.rpartition("__")[2]: value for key, value in cell.items()} for cell in results["params"])
    keys = (tuple(repr(cell[name]) for name in names) for cell in cells)
    return dict(zip(keys, results["mean_test_score"], strict=True))


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("SVC", {"class_weight": [None, {0: 9}], "multiclass": ["ovr", "ovo"]}),
        ("SVC", {"degree": [2, 3]}),
        ("SVR", {"epsilon": [0.05, 0.8]}),
    ],
)
def test_other_parameters_are_crossed_with_the_grid(name, more):
    X, y = task(name, 150, n_classes=3)
    options, names = {"tol": 1e-8, "coef0": 1.0}, ["C", *more]
    ours = getattr(fastsvm, f"{name}CV")(**SMALL, kernels=["poly"], param_grid=more, **options).fit(X, y)
    plain = GridSearchCV(estimator(name, kernel="poly", gamma=0.1, **options), {"C": CS, **more}, cv=3).fit(X, y)
    assert mean_scores(ours, names) == pytest.approx(mean_scores(plain, names), abs=1e-5)
    assert len(set(mean_scores(ours, names).values())) > len(CS)
    assert ours.best_params_.items() <= ours.best_estimator_.get_params().items()


class CountedScaler(StandardScaler):
    sizes = []  # noqa: RUF012

    def fit(self, X, y=None):
        self.sizes.append(len(X))
        return super().fit(X)


@both
def test_a_preprocessor_is_fitted_once_on_each_training_fold(name, either_way):
    X, y = task(name, 150)
    X[0] *= 1000  # which moves the scaling of only the folds that train on it
    CountedScaler.sizes.clear()
    options = {"tol": 1e-8} | ({"epsilon": 0.1} if name == "SVR" else {})
    given = CountedScaler()
    ours = getattr(fastsvm, f"{name}CV")(**SMALL, kernels=["rbf"], preprocessor=given, **options).fit(X, y)
    assert sorted(CountedScaler.sizes) == [100, 100, 100, 150] and not hasattr(given, "scale_")
    pipeline = Pipeline([("scale", StandardScaler()), ("svm", estimator(name, gamma=0.1, **options))])
    plain = GridSearchCV(pipeline, {"svm__C": CS}, cv=3).fit(X, y)
    assert mean_scores(ours, ["C"]) == pytest.approx(mean_scores(plain, ["C"]), abs=1e-5)
    assert_allclose(pickle.loads(pickle.dumps(ours)).predict(X), plain.predict(X), atol=1e-5)


@pytest.mark.parametrize("prune", [False, True])
def test_the_preprocessors_parameters_are_crossed_with_the_grid(prune, either_way):
    X, y = task("SVC", 200, 12, n_classes=3)
    steps, values = make_pipeline(StandardScaler(), SelectKBest()), {"preprocessor__selectkbest__k": [1, 3, 12]}
    ours = SVCCV(kernels=["rbf"], preprocessor=steps, param_grid=values, tol=1e-8, prune=prune, **SMALL).fit(X, y)
    grid = values | {"svm__C": CS, "svm__gamma": [0.1]}
    theirs = GridSearchCV(Pipeline([("preprocessor", steps), ("svm", SVC(tol=1e-8))]), grid, cv=3).fit(X, y)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert_array_equal(*(each.cv_results_["param_preprocessor__selectkbest__k"] for each in (ours, theirs)))
    assert ours.best_estimator_[0][-1].k == ours.best_params_["preprocessor__selectkbest__k"] != steps[-1].k
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-5)
    for preprocessor, cause in ((None, "there is no preprocessor"), (StandardScaler(), "Invalid parameter")):
        with pytest.raises(ValueError, match=cause):
            SVCCV(preprocessor=preprocessor, param_grid=values).fit(X, y)


def test_a_small_search_makes_ordinary_fits_only_where_a_path_becomes_hard(monkeypatch):
    Cs, train = [], validation.train
    monkeypatch.setattr(validation, "train", lambda fit: Cs.append(fit.settings.formulation.C) or train(fit))
    X, y = task("SVC", 200)
    search = SVCCV(kernels=["linear"], Cs=[0.1, 1, 1e6, 1e7], cv=3).fit(X, y)
    assert sorted(Cs) == [1e6] * 3 + [1e7] * 3
    expected = GridSearchCV(SVC(kernel="linear"), {"C": search.Cs}, cv=3).fit(X, y).cv_results_["mean_test_score"]
    assert_allclose(search.cv_results_["mean_test_score"], expected, atol=0.011)


def test_the_folds_of_a_preprocessor_are_not_all_held_at_once():
    X, y = task("SVC", 40, 20_000)
    search = SVCCV(kernels=["linear"], Cs=[1], cache_size=40, preprocessor=StandardScaler(), cv=2).fit(X, y)
    tracemalloc.start()
    search.set_params(cv=KFold(40)).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * X.nbytes and search.n_splits_ == 40


def test_a_preprocessor_may_take_text_and_give_each_fold_its_own_width():
    texts = [f"{'good' if row % 2 else 'bad'} word{row}" for row in range(60)]
    search = SVCCV(**SMALL, preprocessor=TfidfVectorizer()).fit(texts, np.arange(60) % 2)
    assert search.best_score_ == 1 and search.predict(["good thing", "bad thing"]).tolist() == [1, 0]


def test_a_kernel_object_gets_only_the_gammas_that_are_given():
    X, y = task("SVC", 90)
    named, given = (SVCCV(Cs=CS, gammas=[0.1, 2], kernels=[kernel], cv=3).fit(X, y) for kernel in ("rbf", RBF(sigma=9)))
    assert mean_scores(given, ["C", "gamma"]) == mean_scores(named, ["C", "gamma"])
    assert given.best_estimator_.gamma_ == named.best_params_["gamma"]
    assert SVCCV(Cs=CS, kernels=[RBF(0.7)], cv=3).fit(X, y).gamma_ == 0.7


def test_a_kernel_objects_parameters_are_nested_ones():
    kernel = RBF(sigma=2)
    search = GridSearchCV(SVC(kernel=kernel), {"kernel__gamma": [1e-9, 0.3]}, cv=3).fit(*task("SVC", 90))
    assert search.best_estimator_.gamma_ == 0.3 and kernel == RBF(sigma=2)
    assert SVC(kernel=kernel).set_params(kernel__gamma=3).get_params()["kernel__gamma"] == 3 and kernel == RBF(sigma=2)


def test_other_parameters_reach_a_kernel_object_and_their_ranges_are_saved(tmp_path):
    points, labels = task("SVC", 200)
    options = {"Cs": [1, 10], "gammas": [0.3], "param_grid": {"degree": range(1, 4), "coef0": [1.0]}, "cv": 2}
    by_name, by_object = (
        SVCCV(kernels=[k], **options).fit(points, labels) for k in ("poly", fastsvm.kernels.Polynomial())
    )
    assert_allclose(by_object.cv_results_["mean_test_score"], by_name.cv_results_["mean_test_score"])
    assert [each["kernel"].degree for each in by_object.cv_results_["params"]] == [1, 2, 3] * 2
    fastsvm.save(by_object, tmp_path / "search")
    assert fastsvm.load(tmp_path / "search").param_grid == options["param_grid"]


@pytest.mark.slow
def test_a_winner_on_the_edge_warns_only_while_the_score_climbs():
    points = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    with pytest.warns(UserWarning, match=r"edge of the default grid.*try Cs=\["):
        SVRCV(cv=3, kernels=["rbf"]).fit(points * [1, 1000], points[:, 0])
    with warnings.catch_warnings(action="error"):
        SVRCV(cv=3).fit(points, points[:, 0])
        SVRCV(Cs=[1, 2], gammas=[1e-6, 2e-6], kernels=["rbf"], cv=3).fit(points * [1, 1000], points[:, 0])


def test_groups_and_weights_are_routed():
    X, y = task("SVC", 120)
    groups, weights = np.arange(120) % 6, 1.0 + np.arange(120) % 3
    direct = SVCCV(**SMALL | {"cv": GroupKFold(3)}).fit(X, y, weights, groups)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(clone(direct).set_fit_request(sample_weight=True))
        pipeline.fit(X, y, groups=groups, sample_weight=weights)
    assert_array_equal(pipeline[-1].cv_results_["mean_test_score"], direct.cv_results_["mean_test_score"])


def test_only_a_linear_winner_has_weights():
    X, y = task("SVC", 90)
    search = SVCCV(**SMALL, kernels=["linear"]).fit(X, y)
    assert_allclose(X @ search.coef_[0] + search.intercept_, search.decision_function(X), atol=1e-9)
    assert not hasattr(SVCCV(**SMALL, kernels=["rbf"]).fit(X, y), "coef_")


def test_threads_are_counted_and_see_the_callers_configuration():
    before, counts = threading.active_count(), []

    def scorer(model, X, y):
        model.predict(np.tile(X, (100, 1)))
        counts.append(threading.active_count() - before)
        return get_config()["working_memory"]

    with config_context(working_memory=7):
        search = SVCCV(**SMALL, scoring=scorer, n_jobs=3).fit(*task("SVC", 300))
    assert set(search.cv_results_["mean_test_score"]) == {7} and 1 <= max(counts) <= 3


@pytest.mark.slow
def test_the_matrices_of_pairs_keep_to_the_cache_size():
    X, y = task("SVC", 2400, n_classes=12)  # whose 66 matrices take 45 MB
    search = SVCCV(**SMALL, kernels=["rbf"], multiclass="ovo", cache_size=2, n_jobs=1).fit(X, y)
    tracemalloc.start()
    try:
        search.fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_a_linear_search_on_text_computes_each_kernel_value_about_once(values_computed):
    count = 2400
    X = sp.random_array((count, 5000), density=0.02, format="csr", random_state=0)
    y = (X @ np.random.default_rng(0).standard_normal((5000, 5))).argmax(axis=1)
    search = SVCCV(kernels=["linear"], Cs=[0.1, 1, 10], cv=3, refit=False, multiclass="ovr").fit(X, y)
    assert sum(values_computed) < 1.5 * count**2
    grid = GridSearchCV(SVC(kernel="linear", multiclass="ovr"), {"C": [0.1, 1, 10]}, cv=3).fit(X, y)
    assert_allclose(search.cv_results_["mean_test_score"], grid.cv_results_["mean_test_score"], atol=2e-3)
    assert type(grid.best_estimator_.coef_) is np.ndarray  # as that of LinearSVC is
