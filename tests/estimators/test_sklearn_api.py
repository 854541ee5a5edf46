"""The estimators behave as scikit-learn's do, and report their own quality truly."""

import pickle

import numpy as np
import oracle
import pandas as pd
import pytest
import samples
import scipy.sparse as sp
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from samples import ESTIMATORS, estimator, task
from sklearn import svm
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastsvm
from fastsvm import SVC, SVCCV, SVR, SVRCV, NuSVC, NuSVR, OneClassSVM

TIGHT = {"tol": 1e-9}
GRID = {"Cs": [1.0], "gammas": ["scale"], "cv": 2}


def expected_failures(model):
    return {"check_class_weight_classifiers": "its weights make nu infeasible"} if isinstance(model, NuSVC) else {}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [
        SVC(**TIGHT),
        SVC(multiclass="ovo", **TIGHT),
        SVC(kernel="precomputed", **TIGHT),
        NuSVC(nu=0.2, **TIGHT),
        SVR(**TIGHT),
        NuSVR(**TIGHT),
        fastsvm.QuantileSVR(C=10, **TIGHT),
        OneClassSVM(**TIGHT),
        SVCCV(**GRID, **TIGHT),
        SVRCV(**GRID, **TIGHT),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_defaults_are_scikit_learns(name):
    ours, theirs = type(estimator(name))().get_params(), getattr(svm, name)().get_params()
    for parameter in theirs.keys() - {"cache_size", "probability"}:
        assert ours[parameter] == theirs[parameter]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_pickle_and_clone(name):
    X, y = task(name, n_classes=3)
    model = estimator(name).fit(X, y)
    size, expected = len(pickle.dumps(model)), oracle.raw_scores(model, X)
    assert len(pickle.dumps(model)) <= size + 16  # what predicting derives is not pickled
    assert_array_equal(oracle.raw_scores(pickle.loads(pickle.dumps(model)), X), expected)
    assert not hasattr(clone(model), "support_")
    assert_array_equal(oracle.raw_scores(clone(model).fit(X, y), X), expected)


@pytest.mark.slow
def test_pipeline_in_a_parallel_grid_search():
    X, y = task("SVC", 120)
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), kind(**TIGHT)), {"svc__C": [0.1, 10]}, cv=2, n_jobs=jobs).fit(X, y)
        for kind, jobs in ((SVC, 2), (svm.SVC, 1))
    )
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_data_frames(name):
    X, y = task(name, 100)
    frame = pd.DataFrame(X, columns=list("abcde"), index=np.arange(100)[::-1])
    model = estimator(name).fit(frame, pd.Series(y), sample_weight=pd.Series(np.ones(100)))
    assert list(model.feature_names_in_) == list("abcde")
    assert_allclose(model.predict(frame), estimator(name).fit(X, y).predict(X), atol=1e-9)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("bacde")])
    with pytest.warns(UserWarning, match="valid feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


LABELS = {
    "strings": lambda y: np.array(["a", "b", "c"])[y],
    "list": lambda y: ["abc"[label] for label in y],
    "objects": lambda y: np.array(["a", "b", "c"], object)[y],
    "numbers as objects": lambda y: y.astype(object),
    "floats": lambda y: y - 1.0,
    "huge": lambda y: y + 2**62,
    "unsigned": lambda y: y.astype(np.uint8),
    "dates": lambda y: np.datetime64("2020-01-01") + y,
    "categorical": lambda y: pd.Series(pd.Categorical.from_codes(y, ["a", "b", "c", "unused"])),
    "nullable": lambda y: pd.Series(y, dtype="Int64"),
}


@pytest.mark.parametrize("kind", LABELS)
def test_label_types(kind):
    X, y = task("SVC", 90, n_classes=3)
    expected = LABELS[kind](SVC().fit(X, y).predict(X))
    assert_array_equal(SVC().fit(X, LABELS[kind](y)).predict(X), np.asarray(expected))


def test_boolean_labels_stay_boolean():
    X, y = task("SVC", 90)
    assert SVC().fit(X, y > 0).predict(X).dtype == bool


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def wide_indices(X):
    X = sp.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "read-only": read_only,
    "list": np.ndarray.tolist,
    "int64 indices": wide_indices,
    "sparse integers": lambda X: sp.csr_array(X.astype(np.int8)),
    "sparse frame": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0.0)),
    **{dtype: lambda X, dtype=dtype: X.astype(dtype) for dtype in ("f2", "f4", "g", ">f8", "i1", "i8", "O")},
    **{kind.__name__: kind for kind in (sp.csr_matrix, sp.csc_array, sp.coo_array, sp.lil_matrix, sp.bsr_array)},
}


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_and_dtypes_cross_with_dense(layout, kernel):
    X, y = task("SVC", density=0.3)
    X = np.rint(4 * X)
    other = LAYOUTS[layout](X)
    plain, model = (SVC(kernel=kernel, tol=1e-7).fit(rows, y) for rows in (X, other))
    for scores in (model.decision_function(other), model.decision_function(X), plain.decision_function(other)):
        assert_allclose(scores, plain.decision_function(X), atol=1e-5)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(("name", "n_classes"), [(name, 2) for name in ESTIMATORS] + [("SVC", 4), ("NuSVC", 4)])
def test_attributes_and_scores_are_scikit_learns(name, n_classes, kernel, layout):
    X, y = task(name, 80, n_classes=n_classes, density=0.5, seed=1)
    if name == "NuSVC":  # or its linear margin collapses
        X[:, :4] += 1.5 * np.eye(4)[y]
    X = layout(X + 2.0 * (name == "OneClassSVM"))
    # A nu that fills a whole number of rows would leave the intercept free.
    options = {"kernel": kernel, "tol": 1e-8} | ({} if name in ("SVC", "SVR") else {"nu": 0.613})
    ours = estimator(name, **options, **({"multiclass": "ovo"} if "SVC" in name else {})).fit(X, y)
    theirs = getattr(svm, name)(**options).fit(X, y)
    assert ours.shape_fit_ == theirs.shape_fit_
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    attributes = ["support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_"]
    attributes += ["coef_"] * (kernel == "linear") + ["offset_"] * (name == "OneClassSVM")
    for attribute in attributes:
        mine, peer = getattr(ours, attribute), getattr(theirs, attribute)
        assert sp.issparse(mine) == (sp.issparse(peer) and attribute != "coef_"), attribute
        assert_allclose(oracle.dense(mine), oracle.dense(peer), atol=2e-3, rtol=1e-3, err_msg=attribute)
    new = samples.rows(200, seed=2)[0]
    for method in ("predict", "decision_function", "score_samples"):
        assert hasattr(ours, method) == hasattr(theirs, method)
        if hasattr(theirs, method):
            assert_allclose(getattr(ours, method)(new), getattr(theirs, method)(new), atol=1e-3, err_msg=method)
    assert hasattr(ours, "coef_") == (kernel == "linear")


@pytest.mark.parametrize("options", [{}, {"break_ties": True}, {"decision_function_shape": "ovo"}])
def test_one_vs_one_votes_and_ties(options):
    X, y = samples.rows(100)[0], np.arange(100) % 5  # noise, so that many votes tie
    new = samples.rows(300, seed=1)[0]
    ours, theirs = SVC(multiclass="ovo", **TIGHT, **options).fit(X, y), svm.SVC(**TIGHT, **options).fit(X, y)
    assert_allclose(ours.decision_function(new), theirs.decision_function(new), atol=1e-5)
    assert_array_equal(ours.predict(new), theirs.predict(new))
    if not options:
        assert (ours.predict(new) != ours.decision_function(new).argmax(axis=1)).any()


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(("name", "options"), [("SVC", {}), ("NuSVC", {"nu": 0.613})])
def test_one_vs_rest(name, options, kernel):
    X, y = task(name, 150, n_classes=3)
    X[:, 2] += 2 * (y == 1)
    options = {"kernel": kernel, **TIGHT, **options}
    ours = estimator(name, multiclass="ovr", **options).fit(X, y)
    theirs = OneVsRestClassifier(getattr(svm, name)(**options)).fit(X, y)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)
    assert_array_equal(ours.predict(X), ours.decision_function(X).argmax(axis=1))
    assert ours.dual_coef_.shape == (3, len(ours.support_))
    assert set(ours.support_) == set(np.concatenate([part.support_ for part in theirs.estimators_]))
    assert_array_equal(y[ours.support_], np.repeat(ours.classes_, ours.n_support_))
    if kernel == "linear":
        assert_allclose(X @ ours.coef_.T + ours.intercept_, ours.decision_function(X), atol=1e-9)


def test_two_classes_are_one_problem_in_either_mode():
    X, y = task("SVC")
    one, other = (SVC(multiclass=mode, decision_function_shape="ovo").fit(X, y) for mode in ("ovr", "ovo"))
    assert_array_equal(one.dual_coef_, other.dual_coef_)
    assert one.decision_function(X).shape == (len(X),)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_model_without_support_vectors_predicts_a_constant(kernel, layout):
    X, y = task("SVR", 50)
    model = SVR(kernel=kernel, epsilon=100).fit(layout(X), y)
    assert model.support_vectors_.shape == (0, 5)
    assert_allclose(model.predict(layout(X)), (y.min() + y.max()) / 2)
    if kernel == "linear":
        assert_array_equal(oracle.dense(model.coef_), np.zeros((1, 5)))


def rbf(A, B):
    return oracle.gram(A, B, gamma=0.2)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_precomputed_and_callable_kernels(name):
    (X, y), new = task(name, 400, n_classes=3), samples.rows(50, seed=1)[0]
    expected = oracle.raw_scores(estimator(name, gamma=0.2, tol=1e-7).fit(X, y), new)
    for kernel, train, test in (
        ("precomputed", rbf(X, X), rbf(new, X)),
        ("precomputed", sp.csr_array(rbf(X, X)), sp.csr_array(rbf(new, X))),
        (rbf, X, new),
        (rbf, sp.csr_array(X), new),
    ):
        model = estimator(name, kernel=kernel, tol=1e-7).fit(train, y)
        assert_allclose(oracle.raw_scores(model, test), expected, atol=1e-4)


def test_cross_validation_slices_a_precomputed_kernel():
    X, y = task("SVC", 90)
    assert_allclose(cross_val_score(SVC(kernel="precomputed"), rbf(X, X), y), cross_val_score(SVC(gamma=0.2), X, y))


def test_a_callable_gets_blocks_and_then_only_support_vectors():
    X, y = task("SVC", 3000, 2)
    calls = []

    def kernel(A, B):
        calls.append((A, B))
        return rbf(A, B)

    model = SVC(kernel=kernel).fit(X, y)
    assert max(len(A) * len(B) for A, B in calls) < len(X) ** 2 / 4
    assert len(calls) < len(X) / 10
    calls.clear()
    model.predict(X[:7])
    ((A, B),) = calls
    assert_array_equal(A, X[:7])
    assert_array_equal(B, X[model.support_])


@pytest.mark.parametrize("as_row", ["".join, lambda letters: [ord(letter) for letter in letters]])
def test_a_callable_takes_any_objects(as_row):
    rng = np.random.default_rng(0)
    rows = [as_row(rng.choice(list("abc" if i % 2 else "cde"), 3 + i % 5)) for i in range(40)]

    def shared(A, B):
        assert all(type(row) is type(rows[0]) for row in (*A, *B))
        return [[len(set(a) & set(b)) for b in B] for a in A]

    y = np.arange(40) % 2
    model = SVC(kernel=shared).fit(rows, y)
    assert_array_equal(model.predict(rows), y)
    assert model.predict(rows[1:2]) == [1]  # one row always looks like a matrix


def primal_and_dual(model, K, coef, intercept, y, w):
    """From the textbook forms. `epsilon` and the margin are the best for the model's w and intercept."""
    norm, f, name = coef @ K @ coef, K @ coef + intercept, type(model).__name__
    if name == "SVC":
        loss = model.C * w @ np.maximum(1 - y * f, 0) if np.inf > model.C else 0
        shrink = 1 if np.inf > model.C else (y * f).min()
        return norm / (2 * shrink**2) + loss, y @ coef - norm / 2
    if name == "NuSVC":
        total = np.abs(coef).sum()
        return norm / 2 - total + total / (model.nu * w.sum()) * w @ np.maximum(1 - y * f, 0), -norm / 2
    if name == "OneClassSVM":
        return norm / 2 + model.nu * w.sum() * intercept + w @ np.maximum(-f, 0), -norm / 2
    errors = np.abs(y - f)
    if name == "SVR":
        dual = y @ coef - model.epsilon * np.abs(coef).sum() - norm / 2
        return norm / 2 + model.C * w @ np.maximum(errors - model.epsilon, 0), dual
    losses = [model.nu * w.sum() * epsilon + w @ np.maximum(errors - epsilon, 0) for epsilon in [0, *errors]]
    return norm / 2 + model.C * min(losses), y @ coef - norm / 2


@pytest.mark.parametrize("tol", [0.05, 1e-6])
@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {}) for name in ESTIMATORS] + [("SVC", {"multiclass": "ovo"}), ("SVC", {"C": np.inf})],
)
def test_objective_and_gap_match_an_independent_primal(name, options, tol):
    X, y = task(name, 200, n_classes=3)
    w = np.random.default_rng(0).uniform(0.8, 1.2, 200)
    model = estimator(name, gamma=0.5, tol=tol, **options).fit(X, y, sample_weight=w)
    K, problems = oracle.gram(X, X, gamma=0.5), oracle.problems(model, y, 200)
    assert model.dual_objective_.shape == model.duality_gap_.shape == model.kkt_violation_.shape == (len(problems),)
    for number, (rows, targets, coef) in enumerate(problems):
        primal, dual = primal_and_dual(model, K[np.ix_(rows, rows)], coef, model.intercept_[number], targets, w[rows])
        assert model.dual_objective_[number] == pytest.approx(dual, rel=1e-9)
        # NuSVR's own epsilon is not public, and is a little worse than the best.
        assert model.duality_gap_[number] == pytest.approx(primal - dual, 0.3 if name == "NuSVR" else 1e-4, 1e-8)
        assert -1e-9 <= model.duality_gap_[number] <= 10 * tol * abs(dual)


def test_a_row_on_the_one_class_boundary_is_an_inlier():
    X = samples.rows()[0]
    model = OneClassSVM(nu=0.1).fit(X)
    free = model.support_[model.dual_coef_[0] < 1]
    assert len(free) and (model.predict(X[free]) == 1).all()
    assert (model.predict(X) == -1).mean() <= 0.1


@pytest.mark.parametrize(
    "model",
    [
        fastsvm.SVC(probability=True, multiclass="ovo"),
        fastsvm.NuSVR(kernel=fastsvm.kernels.RBF(0.2) + 0.1 * fastsvm.kernels.Tanimoto()),
        fastsvm.OneClassSVM(),
        fastsvm.LinearSVC(probability=True),
        fastsvm.LocalSVC(cell_size=100),
        fastsvm.SVCCV(Cs=2, gammas=2, cv=2, prune=True, preprocessor=StandardScaler()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_pipeline_survives_skops_with_only_public_names_to_trust(model):
    X, y = task("SVC", 500, n_classes=3)
    pipeline = make_pipeline(fastsvm.io.RangeScaler(), clone(model)).fit(X, y)
    expected, saved = pipeline.predict(X), skops.io.dumps(pipeline)
    untrusted = skops.io.get_untrusted_types(data=saved)
    assert not [name for name in untrusted if "._" in name and not name.startswith("scipy.sparse")]
    assert (skops.io.loads(saved, trusted=untrusted).predict(X) == expected).all()
