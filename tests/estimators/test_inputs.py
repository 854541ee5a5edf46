"""Refusals, weights, untidy data, and the controls on a fit."""

import pickle
import warnings

import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from samples import ESTIMATORS, estimator, task
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from fastsvm import SVC, SVR, NuSVC, _checks

X, y = task("SVC", 60, n_classes=3)
RIDGE = np.eye(60)


def spoiled(values, value, dtype=float):
    values = np.array(values, dtype)
    values.flat[7] = value
    return values


@pytest.mark.parametrize(
    ("name", "parameter", "values"),
    [
        ("SVC", "C", [0, -1, np.nan, "1", None, True]),
        ("SVC", "kernel", ["gaussian", None, 3]),
        ("SVC", "gamma", [-1, np.inf, "Scale", None]),
        ("SVC", "degree", [-1, 2.5]),
        ("SVC", "coef0", [np.nan]),
        ("SVC", "tol", [0, np.inf]),
        ("SVC", "max_iter", [-2, 1.5, None]),
        ("SVC", "max_time", [0, np.nan, "1s"]),
        ("SVC", "cache_size", [0, "big", None]),
        ("SVC", "n_jobs", [0, 1.5, "all"]),
        ("SVC", "precision", ["float32"]),
        ("SVC", "device", ["gpu"]),
        ("SVC", "multiclass", ["ova"]),
        ("SVC", "decision_function_shape", [None]),
        ("SVC", "class_weight", ["auto", [1, 2, 3], {0: -1}, {0: np.nan}, {"0": 2}]),
        *[("SVC", flag, ["no", None]) for flag in ("shrinking", "probability", "break_ties", "warm_start", "verbose")],
        ("SVR", "epsilon", [-0.1, np.inf]),
        ("NuSVR", "C", [np.inf]),
        *[(name, "nu", [0, 1.1]) for name in ("NuSVC", "NuSVR", "OneClassSVM")],
    ],
)
def test_a_bad_parameter_is_named(name, parameter, values):
    for value in values:
        with pytest.raises(ValueError, match=rf"^{parameter}\b"):
            estimator(name, **{parameter: value}).fit(X, y)


BAD_ROWS = [
    (spoiled(X, np.nan), "NaN"),
    (spoiled(X, np.inf, np.float32), "infinity"),
    (sp.csr_array(spoiled(X, np.nan)), "NaN"),
    (sp.dok_array(spoiled(X, np.nan)), "NaN"),
    (np.ma.masked_greater(X, 2), "masked"),
    (X * 1j, "Complex"),
    (sp.csr_array(X * 1j), "Complex"),
    (spoiled(X, "x", object), "string"),
    (X[:, 0], "2D array"),
    (X[:, :, None], "dim 3"),
    (X[:0], "0 sample"),
    (sp.csr_array(X[:0]), "0 sample"),
    (X[:, :0], "0 feature"),
]


@pytest.mark.parametrize(("rows", "cause"), BAD_ROWS, ids=[cause for _, cause in BAD_ROWS])
def test_bad_rows_are_refused_in_fit_and_predict(rows, cause):
    for name in ESTIMATORS:
        with pytest.raises(ValueError, match=cause):
            estimator(name).fit(rows, y)
        with pytest.raises(ValueError, match=cause):
            estimator(name).fit(X, y).predict(rows)


@pytest.mark.parametrize(
    ("name", "targets", "cause"),
    [
        *[(name, None, "requires y") for name in ("SVC", "SVR")],
        *[(name, y[1:], "inconsistent numbers") for name in ("SVC", "SVR")],
        ("SVC", np.c_[y, y], "indicator matrix"),
        ("NuSVR", np.c_[y, y], "1d array"),
        *[(name, spoiled(y, np.nan), "NaN") for name in ("SVC", "SVR")],
        *[(name, spoiled(y, np.inf), "infinity") for name in ("SVC", "SVR")],
        *[(name, np.ma.masked_equal(y, 2), "masked") for name in ("SVC", "SVR")],
        ("SVC", 0 * y, "1 class"),
        ("SVC", X[:, 0], "continuous"),
        ("SVC", spoiled(np.arange(60), 70.5, object), "continuous"),
        ("SVC", spoiled(y, None, object), "missing"),
        ("SVC", spoiled(y, "a", object), "mixed types"),
        ("SVC", spoiled(y, "NaT", "M8[D]"), "NaT"),
        ("SVC", pd.Series(["a", "b", None] * 20, dtype="string"), "missing|NaN"),
        ("SVR", ["a"] * 60, "string"),
        ("SVR", spoiled(y, None, object), "NaN"),
        ("SVR", y * 1e200, "overflows"),
    ],
)
def test_bad_targets_are_refused(name, targets, cause):
    with pytest.raises(ValueError, match=cause):
        estimator(name).fit(X, targets)


def test_nan_in_the_targets_is_named_although_scikit_learn_is_told_to_assume_there_is_none():
    with config_context(assume_finite=True), pytest.raises(ValueError, match="NaN"):
        SVR().fit(X, spoiled(y, np.nan, float))


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (spoiled(np.ones(60), -1), "negative, but row 7"),
        (spoiled(np.ones(60), np.nan), "NaN"),
        (spoiled(np.ones(60), np.inf), "infinity"),
        (np.full(60, 1e308), "overflows"),
        (np.ma.masked_equal(y + 1, 2), "masked"),
        (np.zeros(60), "zero"),
        (np.ones(59), "shape"),
        (np.ones((60, 1)), "shape"),
    ],
)
def test_bad_weights_are_refused(weights, cause):
    for name in ESTIMATORS:
        with pytest.raises(ValueError, match=cause):
            estimator(name).fit(X, y, sample_weight=weights)


@pytest.mark.parametrize(
    ("options", "rows", "cause"),
    [
        ({"kernel": "precomputed"}, X, "square"),
        ({"kernel": "precomputed"}, np.triu(RIDGE + 1), "not symmetric"),
        ({"kernel": lambda A, B: A @ B.T + A[:, :1]}, X, "not symmetric"),
        ({"kernel": lambda A, B: (A * B).sum()}, X, "returned shape"),
        ({"kernel": lambda A, B: np.nan * A @ B.T}, X, "not finite"),
        ({"kernel": "poly", "gamma": 1e200}, X, "overflow"),
        ({}, X * 1e200, "overflow"),
        ({"class_weight": {0: 0, 1: 0}}, X, "1 class with any weight"),
    ],
)
def test_what_cannot_be_fitted_is_refused(options, rows, cause):
    with pytest.raises(ValueError, match=cause):
        SVC(**options).fit(rows, y)


@pytest.mark.slow
def test_what_cannot_be_predicted_is_refused():
    with pytest.raises(NotFittedError):
        SVC().predict(X)
    with pytest.raises(ValueError, match="has 4 features, but SVC is expecting 5"):
        SVC().fit(X, y).predict(X[:, :4])
    with pytest.raises(ValueError, match="expecting 60"):
        SVC(kernel="precomputed").fit(RIDGE, y).predict(RIDGE[:, :59])
    with pytest.raises(ValueError, match='multiclass="ovo"'):
        SVC(multiclass="ovr").fit(X, y).set_params(decision_function_shape="ovo").decision_function(X)
    with pytest.raises(ValueError, match="break_ties"):
        SVC(multiclass="ovo", decision_function_shape="ovo", break_ties=True).fit(X, y).predict(X)


def test_distances_passed_as_a_kernel_get_a_warning():
    with pytest.warns(UserWarning, match="distances") as caught:
        SVC(kernel="precomputed").fit(np.abs(X[:, :1] - X[:, 0]), y)
    assert caught[0].filename == __file__


def test_nu_is_feasible_up_to_its_limit_in_total_weights():
    weights = np.where(y == 0, 3.0, 1.0)
    oracle.assert_optimal(NuSVC(nu=0.5).fit(X, y, weights), X, y, weights)
    for model in (NuSVC(nu=0.51, class_weight={0: 3}), NuSVC(nu=0.7, multiclass="ovr")):
        with pytest.raises(ValueError, match=r"infeasible.* = 0\.(5|666667) "):
            model.fit(X, y)


def test_jobs_too_large_for_memory_are_refused(monkeypatch):
    monkeypatch.setattr(_checks, "memory_bytes", lambda: 2**33)
    many = np.arange(50_000)
    for mode in ("ovo", "ovr"):
        with pytest.raises(MemoryError, match=r"50,000 classes.*GiB"):
            SVC(multiclass=mode).fit(many[:, None], many)
    with pytest.raises(ValueError, match=r"made dense.*GiB"):
        SVC(kernel="precomputed").fit(sp.identity(50_000), many % 2)


def test_a_failed_fit_leaves_the_estimator_as_it_was():
    model = SVC().fit(pd.DataFrame(X, columns=list("abcde")), y)
    before = dict(vars(model))
    with pytest.raises(ValueError, match="1 class"):
        model.fit(X[:, :3], 0 * y)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())
    fresh = SVC(max_iter=1)
    with warnings.catch_warnings(action="error"), pytest.raises(ConvergenceWarning):
        fresh.fit(X, y)
    assert vars(fresh) == vars(SVC(max_iter=1))


@pytest.mark.slow
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("count", [60, 400])  # repeated rows are merged only in larger sets
@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {}) for name in ESTIMATORS]
    + [("SVC", {"class_weight": "balanced", "multiclass": "ovo"}), ("SVC", {"C": np.inf})],
)
def test_integer_weights_are_repeats(name, options, count, layout):
    X, y = task(name, count, n_classes=3, density=0.5)
    X[-20:], y[-20:] = X[:20], y[:20]
    weights = np.random.default_rng(0).integers(0, 4, count)
    X[np.flatnonzero(weights == 0)[0]] = 1e6  # as good as dropped
    repeats = np.repeat(np.arange(count), weights)
    options = {"tol": 1e-7, **options} | ({"nu": 0.6} if name == "NuSVC" else {})
    weighted = estimator(name, **options).fit(layout(X), y, sample_weight=weights)
    repeated = estimator(name, **options).fit(layout(X[repeats]), y[repeats])
    assert_allclose(oracle.raw_scores(weighted, X), oracle.raw_scores(repeated, X), atol=1e-4)
    assert_allclose(weighted.dual_objective_, repeated.dual_objective_, rtol=1e-5)
    assert_array_equal(oracle.dense(weighted.support_vectors_), X[weighted.support_])
    assert weights[weighted.support_].all()
    if "C" not in options:
        oracle.assert_optimal(weighted, X, y, weights)
        oracle.assert_optimal(repeated, X[repeats], y[repeats])


@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_equal_rows_may_have_different_targets(name):
    X, y = task(name, 400)
    X = np.rint(X[:, :2])
    weights = np.random.default_rng(0).exponential(size=400)
    oracle.assert_optimal(estimator(name).fit(X, y, weights), X, y, weights)


@pytest.mark.parametrize("mode", ["ovr", "ovo"])
@pytest.mark.parametrize("n_classes", [3, 4])
def test_a_class_without_weight_is_never_predicted(mode, n_classes):
    X, y = task("SVC", 120, n_classes=n_classes)
    options = {"multiclass": mode, "gamma": 0.2, "tol": 1e-8}
    dropped = SVC(**options).fit(X[y != 1], y[y != 1])
    for model in (SVC(**options).fit(X, y, y != 1), SVC(class_weight={1: 0}, **options).fit(X, y)):
        assert_array_equal(model.classes_, dropped.classes_)
        assert_array_equal(model.support_, np.flatnonzero(y != 1)[dropped.support_])
        assert_array_equal(model.predict(X), dropped.predict(X))
        assert_allclose(model.decision_function(X), dropped.decision_function(X), atol=1e-6)


def test_class_weights_multiply_sample_weights():
    weights = np.linspace(0.5, 2, 60)
    by_class = SVC(gamma=0.2, class_weight={0: 3, 2: 0.5}).fit(X, y, weights)
    by_row = SVC(gamma=0.2).fit(X, y, weights * np.array([3, 1, 0.5])[y])
    assert_array_equal(by_class.class_weight_, [3, 1, 0.5])
    assert_allclose(by_class.dual_coef_, by_row.dual_coef_)


@pytest.mark.parametrize("writeable", [True, False])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32, bool])
@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.csr_array, sp.csc_array])
def test_untidy_sparse_data_equals_its_dense_form_and_is_left_alone(kind, dtype, writeable):
    rng = np.random.default_rng(0)
    parts = (rng.uniform(0, 3, 1200).astype(dtype), rng.integers(0, 60, 1200, np.int32), np.arange(0, 1201, 20, "i4"))
    untidy = kind(parts, shape=(60, 60))
    untidy.has_canonical_format = True  # as when the indices are edited after SciPy has looked
    arrays = untidy.data, untidy.indices, untidy.indptr
    copies, dense = [array.copy() for array in arrays], untidy.toarray()
    for array in arrays:
        array.flags.writeable = writeable
    scores = SVC(tol=1e-8).fit(untidy, y).decision_function(untidy)
    assert_allclose(scores, SVC(tol=1e-8).fit(dense, y).decision_function(dense), atol=1e-6)
    for now, before in zip((untidy.data, untidy.indices, untidy.indptr), copies, strict=True):
        assert_array_equal(now, before)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("dtype", [float, int])
@pytest.mark.parametrize(
    ("part", "values"),
    [
        ("indptr", [0, 2, 1, 3]),
        ("indptr", [0, 9999, 9999, 0]),
        ("indptr", [0, 1, 2, 9999]),
        ("indptr", [1, 1, 2, 3]),
        ("indptr", [0, 1, 3]),
        ("indices", [0, 1, 3]),
        ("indices", [0, -1, 2]),
        ("indices", [0, 1]),
    ],
)
def test_a_malformed_sparse_matrix_is_refused(kind, dtype, part, values):
    matrix = kind(np.eye(3, dtype=dtype))
    setattr(matrix, part, np.array(values, np.int32))
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        SVR().fit(matrix, [0, 1, 2])


@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_callers_arrays_are_neither_changed_nor_kept(name, kernel):
    X, y = task(name)
    given = [oracle.gram(X, X) if kernel == "precomputed" else X + 1, y, np.linspace(1, 2, len(y))]
    copies = [array.copy() for array in given]
    model = estimator(name, kernel=kernel).fit(*given)
    expected = model.predict(given[0])
    for array, before in zip(given, copies, strict=True):
        assert_array_equal(array, before)
        array[:] = 0
    assert_array_equal(model.predict(copies[0]), expected)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_max_iter_gives_a_usable_model_that_a_warm_start_finishes(name):
    X, y = task(name, 400, n_classes=3)
    model = estimator(name, max_iter=20, warm_start=True)
    with pytest.warns(ConvergenceWarning, match="violation.*max_iter") as caught:
        model.fit(X, y)
    assert [warning.filename for warning in caught] == [__file__]
    assert model.fit_status_ == 1 and np.all(model.n_iter_ == 20)
    assert_allclose(oracle.raw_scores(model, X), oracle.scores(model, X), atol=1e-3)
    model = pickle.loads(pickle.dumps(model)).set_params(max_iter=-1).fit(X, y)
    oracle.assert_optimal(model, X, y)
    cold = estimator(name).fit(X, y)
    assert np.sum(pickle.loads(pickle.dumps(model)).fit(X, y).n_iter_) <= np.sum(cold.n_iter_) / 10


@pytest.mark.parametrize("name", ESTIMATORS)
def test_short_fits_add_up(name):
    X, y = task(name, 200)
    model = estimator(name, max_iter=50, warm_start=True)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        assert any(model.fit(X, y).fit_status_ == 0 for _ in range(40))
    oracle.assert_optimal(model, X, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_warm_start_ends_with_the_strategy_and_the_mix_of_a_cold_fit():
    X, y = task("SVC", 400, 3, n_classes=3)
    warm, strategies = SVC(multiclass="mixed", warm_start=True, tol=1e-6, max_iter=20).fit(X, y), ["ovr"]
    for change in {"max_iter": -1}, {"C": 0.5}, {"multiclass": "auto"}, {"multiclass": "mixed"}:
        cold = clone(warm.set_params(**change)).fit(X, y)
        assert warm.fit(X, y).multiclass_ == cold.multiclass_
        assert_allclose(warm.decision_function(X), cold.decision_function(X), atol=1e-3)
        if cold.multiclass_ != strategies[-1]:  # the earlier problems were others, so they give no start
            assert_array_equal(warm.n_iter_, cold.n_iter_)
        strategies.append(cold.multiclass_)
    assert strategies[1:] == ["ovr", "ovr", "ovo", "ovr"] and hasattr(warm, "mixing_")


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_warm_start_reaches_the_new_optimum(name):
    model = estimator(name, warm_start=True).fit(*task(name, 300, n_classes=3))
    changes = [{"C": 30}, {"C": 0.05}] if hasattr(model, "C") else [{"nu": 0.9}, {"nu": 0.6}]
    for change in [*changes, {"gamma": 1.0}]:
        X, y = task(name, 300, n_classes=3)
        oracle.assert_optimal(model.set_params(**change).fit(X, y), X, y)
    for seed, (count, width, n_classes) in enumerate([(300, 5, 3), (100, 3, 3), (400, 6, 4), (400, 6, 2)], 1):
        X, y = task(name, count, width, n_classes, seed=seed)
        weights = np.arange(count) % 3
        oracle.assert_optimal(model.fit(sp.csr_array(X) if seed % 2 else X, y, weights), X, y, weights)


def test_a_warm_start_to_and_from_the_hard_margin():
    model = SVC(warm_start=True, gamma=1.0, tol=1e-7)
    for C in (1, np.inf, np.inf, 1):
        cold = SVC(C=C, gamma=1.0, tol=1e-7).fit(X, y)
        assert_allclose(model.set_params(C=C).fit(X, y).decision_function(X), cold.decision_function(X), atol=1e-5)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_only_verbose_prints(name, capfd):
    estimator(name).fit(X, y).predict(X)
    assert capfd.readouterr() == ("", "")
    model = estimator(name, verbose=True).fit(X, y)
    printed, done = capfd.readouterr(), len(model.intercept_)
    assert not printed.out
    for part in (f"{done}/{done}", "gap=", f"support vectors={len(model.support_)}"):
        assert part in printed.err


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "linear"])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int8, np.uint64, np.float16])
def test_mostly_zero_rows_of_any_dtype_give_the_model_of_their_floats(dtype, kernel):
    codes = np.random.default_rng(0).random((900, 60)) < 0.1
    labels = codes[:, :5].any(axis=1)
    expected = SVC(kernel=kernel).fit(codes * 1.0, labels).decision_function(codes * 1.0)
    given = codes.astype(dtype)
    assert_allclose(SVC(kernel=kernel).fit(given, labels).decision_function(given), expected, atol=5e-3)


def test_precision_can_be_raised_after_a_prediction(as_if_large):
    rows, labels = task("SVC", 400)
    model = SVC(gamma=0.2).fit(rows, labels)
    rough = model.decision_function(rows)
    expected = oracle.gram(rows, model.support_vectors_, gamma=0.2) @ model.dual_coef_[0] + model.intercept_
    assert np.abs(rough - expected).max() > 1e-9
    assert_allclose(model.set_params(precision="float64").decision_function(rows), expected, rtol=0, atol=1e-11)
