"""The resampling functions against scikit-learn's own, which fit the same estimators one by one."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from samples import task
from sklearn import config_context, model_selection
from sklearn.base import is_classifier
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, ShuffleSplit, StratifiedKFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, OneHotEncoder, StandardScaler

import fastsvm
from fastsvm import SVC, SVR, NuSVC, NuSVR, QuantileSVR, cross_val_predict, cross_val_score, permutation_test_score
from fastsvm._estimators.base import BaseSVM
from fastsvm._search import trials, views

X, y = task("SVC", 60, 8, n_classes=3)
TARGET = task("SVR", 60, 8)[1]
GROUPS = np.arange(60) % 6
FOLDS = StratifiedKFold(4, shuffle=True, random_state=0)
TIGHT = {"tol": 1e-9}
SHARED = {
    "rbf": SVC(**TIGHT),
    "linear, balanced": SVC(kernel="linear", class_weight="balanced", **TIGHT),
    "one-vs-rest": SVC(multiclass="ovr", kernel="laplacian", **TIGHT),
    "pairs' scores": SVC(decision_function_shape="ovo", kernel="poly", coef0=1, **TIGHT),
    "combination": SVC(kernel=fastsvm.kernels.RBF(0.2) + fastsvm.kernels.Linear(), **TIGHT),
    "nu": NuSVC(nu=0.6, break_ties=True, **TIGHT),
    "standardised": make_pipeline(StandardScaler(), SVC(C=3, **TIGHT)),
    "standardised, poly": make_pipeline(StandardScaler(), SVC(kernel="poly", **TIGHT)),
    "scaled": make_pipeline(MinMaxScaler(), SVC(**TIGHT)),
    "selected": make_pipeline(StandardScaler(), SelectKBest(k=3), SVC(kernel="linear", **TIGHT)),
    "SVR": make_pipeline(StandardScaler(), SVR(C=3, **TIGHT)),
    "NuSVR": NuSVR(kernel="linear", **TIGHT),
    "median": QuantileSVR(**TIGHT),
}
ALONE = {
    "probabilities": SVC(probability=True, random_state=0),
    "mixed": SVC(multiclass="mixed"),
    "function": SVC(kernel=lambda A, B: A @ B.T),
    "hard margin": SVC(C=np.inf),
    "linear class": fastsvm.LinearSVC(),
    "search": fastsvm.SVCCV(Cs=[1, 10], gammas=[0.1], cv=2),
}


def labels_for(model):
    return y if is_classifier(model) else TARGET


@pytest.fixture
def fits(monkeypatch):
    """A list that gains an entry for each ordinary fit."""
    made, fit = [], BaseSVM.fit
    monkeypatch.setattr(BaseSVM, "fit", lambda *given, **named: made.append(1) or fit(*given, **named))
    return made


@pytest.fixture
def comparisons(monkeypatch):
    """A list that gains an entry each time that rows are compared."""
    made, compare = [], views.compare_rows
    monkeypatch.setattr(views, "compare_rows", lambda *given: made.append(1) or compare(*given))
    return made


@pytest.mark.parametrize("cv", [5, LeaveOneOut()], ids=["five folds", "leave one out"])
@pytest.mark.parametrize("name", SHARED)
def test_shared_fits_leak_nothing(name, cv, fits):
    """The first row is so far out that it would change any scale or gamma that it had a part in."""
    model, rows = SHARED[name], np.r_[8 * X[:1], X[1:]] * [1, 5, 1, 1, 1, 0, 1, 1]
    method = "decision_function" if is_classifier(model) else "predict"
    with warnings.catch_warnings(action="ignore"):  # of the constant feature
        ours = cross_val_predict(model, rows, labels_for(model), cv=cv, method=method)
        assert len(fits) <= (0 if cv == 5 else 10)  # at this tol, a few folds may need Newton's method
        theirs = model_selection.cross_val_predict(model, rows, labels_for(model), cv=cv, method=method)
    assert_allclose(ours, theirs, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("name", [*SHARED, *ALONE])
@pytest.mark.parametrize("options", [{"cv": 3}, {"cv": GroupKFold(3), "groups": GROUPS}], ids=["folds", "groups"])
def test_a_permutation_test_is_scikit_learns(name, options, fits):
    model, options = (SHARED | ALONE)[name], {"n_permutations": 3, "random_state": 5, **options}
    ours = permutation_test_score(model, X, labels_for(model), **options)
    assert (len(fits) <= 2) == (name in SHARED)
    theirs = model_selection.permutation_test_score(model, X, labels_for(model), **options)
    assert_allclose(np.hstack(ours), np.hstack(theirs), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "scoring"),
    [
        *(("rbf", each) for each in ("accuracy", "balanced_accuracy", "roc_auc", "f1", "average_precision")),
        ("rbf", make_scorer(fbeta_score, beta=2)),
        ("rbf", lambda model, X, y: len(model.support_) + X.sum()),
        *(("SVR", f"neg_{each}_error") for each in ("mean_absolute", "mean_squared", "root_mean_squared")),
        ("SVR", "explained_variance"),
    ],
)
def test_any_scorer_gives_its_own_scores(name, scoring):
    arguments = SHARED[name], X, y > 0 if name == "rbf" else TARGET
    options = {"cv": ShuffleSplit(4, test_size=0.4, random_state=0), "scoring": scoring}
    assert_allclose(
        cross_val_score(*arguments, **options), model_selection.cross_val_score(*arguments, **options), 1e-6
    )


def test_a_metric_that_is_not_defined_warns_as_in_scikit_learn():
    with pytest.warns(UserWarning, match="less than two samples"):
        assert np.isnan(cross_val_score(SVR(), X[:9], TARGET[:9], cv=LeaveOneOut())).all()


FRAME = pd.DataFrame(X, index=np.arange(60)[::-1]).add_prefix("x").assign(kind=np.array(list("abc"))[GROUPS % 3])
ENCODER = make_column_transformer((OneHotEncoder(), ["kind"]), remainder=StandardScaler())
WEIGHTS = np.arange(60) % 4


@pytest.mark.parametrize(
    ("model", "rows", "labels", "params"),
    [
        (SVC(**TIGHT), X.tolist(), np.array(list("zyx"))[y].tolist(), None),
        (SVC(**TIGHT), sp.coo_array(X * (X > 0)), y, None),
        (SVC(**TIGHT), np.asfortranarray(X, np.float32), y, {"sample_weight": WEIGHTS}),
        (SVC(class_weight={0: 3, 1: 1, 2: 0.5}, **TIGHT), X, y, None),
        (SVC(kernel="precomputed", **TIGHT), X @ X.T, y, None),
        (SVC(kernel="precomputed", max_iter=10**6, **TIGHT), X @ X.T, y, None),
        (make_pipeline(MaxAbsScaler(), SVC(**TIGHT)), sp.csr_array(X * (X > 0)), y, None),
        (make_pipeline(StandardScaler(), SVC(**TIGHT)), X, y, {"svc__sample_weight": WEIGHTS}),
        (make_pipeline(StandardScaler(), SVC(**TIGHT)), X, y, {"standardscaler__sample_weight": WEIGHTS}),
        (make_pipeline(ENCODER, SVC(**TIGHT)), FRAME, pd.Series(y, FRAME.index), None),
        (SVC(**TIGHT), X, np.c_[y == 0, y > 0, y == 2].astype(int), None),
        (fastsvm.OneClassSVM(**TIGHT), X, None, None),
    ],
)
def test_data_and_weights_of_every_kind(model, rows, labels, params):
    options = {"cv": KFold(3, shuffle=True, random_state=0), "params": params}
    ours, theirs = (each.cross_val_predict(model, rows, labels, **options) for each in (fastsvm, model_selection))
    assert_array_equal(ours, theirs)
    assert ours.dtype == theirs.dtype
    if labels is not None:
        options["n_permutations"] = 2
        both = (each.permutation_test_score(model, rows, labels, **options) for each in (fastsvm, model_selection))
        assert_allclose(*map(np.hstack, both))


@pytest.mark.parametrize("name", ["rbf", "standardised", "selected"])
def test_splits_need_not_be_a_partition(name):
    drawn = np.random.default_rng(0).integers(60, size=60)
    cv = [(drawn, tuple(range(30))), (GROUPS > 1, GROUPS <= 1), *TimeSeriesSplit(2).split(X)]
    ours, theirs = (each.cross_val_score(SHARED[name], X, y, cv=cv) for each in (fastsvm, model_selection))
    assert_allclose(ours, theirs)
    with pytest.raises(ValueError, match="partitions"):
        cross_val_predict(SHARED[name], X, y, cv=cv)


def test_a_fold_that_lacks_a_class_or_cannot_be_fitted():
    labels = np.r_[3, y[1:]]
    assert_array_equal(*(each.cross_val_predict(SVC(), X, labels, cv=KFold(4)) for each in (fastsvm, model_selection)))
    with pytest.warns(RuntimeWarning, match="Number of classes"):
        assert cross_val_predict(SVC(), X, labels, cv=KFold(4), method="decision_function")[0, 3] < -1e300
    with pytest.raises(ValueError, match="Only 2 class"), pytest.warns(RuntimeWarning):
        cross_val_predict(SVC(class_weight={1: 0}), X, y, method="decision_function")
    with pytest.warns(FitFailedWarning, match="greater than one"):
        scores = cross_val_score(SVC(), X, labels == 3, cv=KFold(3), error_score=-1)
    assert scores.tolist() == [-1, 1, 1]
    with pytest.raises(ValueError, match="nu is infeasible"):
        cross_val_score(NuSVC(), X, labels, cv=KFold(3), error_score="raise")


def test_a_fit_that_is_too_hard_to_share_converges_or_warns(fits):
    rows, model = X * np.geomspace(1, 1e3, 8), SVC(kernel="linear", C=100)
    ours = cross_val_predict(model, rows, y > 0, method="decision_function")
    assert fits
    assert_allclose(ours, model_selection.cross_val_predict(model, rows, y > 0, method="decision_function"), atol=0.02)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        cross_val_score(SVC(max_iter=2), X, y)


def test_kernel_values_are_computed_once_for_all_the_fits_that_can_share_them(comparisons):
    for name, cv, expected in (("rbf", FOLDS, 1), ("scaled", KFold(4), 4), ("standardised", KFold(4), 4)):
        comparisons.clear()
        permutation_test_score(SHARED[name], X, y, cv=cv, n_permutations=50)
        assert len(comparisons) == expected


def test_leave_one_out_takes_fewer_steps_than_cold_fits_would(monkeypatch):
    steps, solve = [], trials.solve_stored

    def counting(*given):
        steps.append((results := solve(*given)).records["steps"].sum())
        return results

    monkeypatch.setattr(trials, "solve_stored", counting)
    rows, labels = task("SVC", 400)
    cross_val_score(SVC(gamma=0.2), rows, labels, cv=LeaveOneOut())
    assert sum(steps) < 0.75 * 400 * SVC(gamma=0.2).fit(rows, labels).n_iter_[0]


@pytest.mark.parametrize("cv", [KFold(10), KFold(50), LeaveOneOut()], ids=str)
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_folds_own_labels_leave_no_trace_even_within_tol(kernel, cv):
    """These scores vary by less than tol, so a start that had seen the held-out rows would decide their ranking."""
    rows, labels = np.random.default_rng(0).normal(0, 0.01, (100, 5)), np.arange(100) % 5 == 0
    model, (_, own) = SVC(kernel=kernel, gamma=1), next(cv.split(rows))
    flipped = labels ^ np.isin(np.arange(100), own)
    scores = [cross_val_predict(model, rows, each, cv=cv, method="decision_function") for each in (labels, flipped)]
    assert_array_equal(scores[0][own], scores[1][own])


def test_r2_of_constant_targets_is_scikit_learns():
    rows, target = X[:48], np.r_[np.full(16, 0.1), TARGET[16:48]]
    assert_allclose(
        *(each.cross_val_score(SVR(**TIGHT), rows, target, cv=3) for each in (fastsvm, model_selection)), 1e-6
    )
    search = fastsvm.SVRCV(Cs=[1], kernels=["linear"], epsilon=0.1, cv=3).fit(rows, target)
    expected = model_selection.cross_val_score(search.best_estimator_, rows, target, cv=3)[0]
    assert_allclose(search.cv_results_["split0_test_score"], expected, rtol=0.01)


def test_a_scorer_sees_the_index_of_y():
    labels, scorer = pd.Series(y, FRAME.index), make_scorer(lambda truth, _: getattr(truth, "index", [-1])[0])
    assert cross_val_score(SVC(), X, labels, cv=KFold(2), scoring=scorer).tolist() == [59, 29]


def test_an_indefinite_kernel_starts_every_fold_afresh():
    model, options = (
        SVC(kernel="sigmoid", gamma=2, coef0=-1, C=10),
        {"cv": LeaveOneOut(), "method": "decision_function"},
    )
    ours, theirs = (each.cross_val_predict(model, X, y > 0, **options) for each in (fastsvm, model_selection))
    assert_allclose(ours, theirs, atol=0.05)


def test_a_large_matrix_is_made_only_for_many_fits(fits, monkeypatch):
    monkeypatch.setattr("fastsvm._resampling.study.ALWAYS_SHARED", 20)
    monkeypatch.setattr("fastsvm._resampling.study._ROWS_PER_FIT", 5)
    for gamma, cv, expected in ((0.1, 5, 5), ("scale", LeaveOneOut(), 60), (0.1, LeaveOneOut(), 0)):
        fits.clear()
        cross_val_score(SVC(gamma=gamma), X, y, cv=cv)
        assert len(fits) == expected


def test_threads_change_no_bit():
    rows, target = task("SVR", 150)
    runs = [permutation_test_score(SHARED["SVR"], rows, target, n_permutations=20, n_jobs=n)[1] for n in (1, 3)]
    assert_array_equal(*runs)


@pytest.mark.slow
@pytest.mark.parametrize("step", [StandardScaler(), MinMaxScaler()], ids=str)
def test_memory_does_not_grow_with_the_permutations(step):
    rows, model = np.random.default_rng(0).standard_normal((60, 3000)), make_pipeline(step, SVC())
    cross_val_score(model, rows, y)  # compiles
    tracemalloc.start()
    permutation_test_score(model, rows, y, cv=FOLDS, n_permutations=60, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * rows.nbytes  # of the 244 copies that are made


def test_nothing_is_shared_beyond_cache_size(fits):
    rows, labels = task("SVC", 1000)
    cross_val_score(SVC(), rows, labels)
    assert not fits
    cross_val_score(SVC(cache_size=10), rows, labels)
    assert len(fits) == 5


@pytest.mark.parametrize("model", [SVC(), fastsvm.LinearSVC()], ids=str)
def test_only_verbose_draws_a_bar_and_it_counts_every_fit(model, capfd):
    for function, count in ((cross_val_score, 5), (cross_val_predict, 5), (permutation_test_score, 20)):
        options = {"n_permutations": 3} if count > 5 else {}
        function(model, X, y, **options)
        assert capfd.readouterr() == ("", "")
        function(model, X, y, verbose=1, **options)
        assert f"{count}/{count}" in capfd.readouterr().err.split("\r")[-1]


def test_metadata_is_routed_by_scikit_learn():
    with config_context(enable_metadata_routing=True):
        model = SVC().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        options = {"cv": GroupKFold(3), "params": {"groups": GROUPS, "sample_weight": WEIGHTS}}
        assert_array_equal(*(each.cross_val_score(model, X, y, **options) for each in (fastsvm, model_selection)))


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (cross_val_score, {"scoring": ["accuracy", "f1"]}, "one name or one scorer"),
        (cross_val_score, {"scoring": "acuracy"}, "scoring"),
        (cross_val_score, {"error_score": "skip"}, "error_score"),
        (cross_val_score, {"cv": iter([])}, "no splits"),
        (cross_val_score, {"n_jobs": 0}, "n_jobs"),
        (cross_val_score, {"X": X[1:]}, "inconsistent"),
        (cross_val_score, {"X": X * np.nan}, "NaN"),
        (cross_val_score, {"estimator": SVC(C=-1)}, "C must be"),
        (cross_val_predict, {"method": "transform"}, "method"),
        (permutation_test_score, {"n_permutations": 0}, "n_permutations"),
        (permutation_test_score, {"y": None}, "needs a y"),
    ],
)
def test_refusals(function, options, cause):
    with pytest.raises(ValueError, match=cause):
        function(**{"estimator": SVC(), "X": X, "y": y} | options)
