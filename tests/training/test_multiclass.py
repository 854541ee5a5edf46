"""The rule behind multiclass="auto", the mix, and that everything else follows the way that was taken."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from oracle import gram
from samples import classes
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.metrics import recall_score
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import normalize

import fastsvm
from fastsvm import SVC, SVCCV, LocalSVC, NuSVC
from fastsvm.io import load_libsvm_model, save_libsvm_model, to_sklearn


def bands(count=4000, n_classes=8, width=6):
    """Ordered classes, of which the inner ones are masked."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((count, width))
    return X, classes(X[:, 0] + X[:, 1] / 2 + np.sin(2 * X[:, 2]) / 2 + 0.15 * rng.standard_normal(count), n_classes)


def clusters(n_classes, width, each=30):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.arange(n_classes).repeat(each))
    return rng.standard_normal((n_classes, width))[y] + rng.standard_normal((len(y), width)), y


def texts(count=1200, n_classes=6):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=count)
    words = np.where(rng.random((count, 40)) < 0.12, 100 * y[:, None] + rng.integers(100, size=(count, 40)), -1)
    words = np.where(words < 0, rng.integers(20_000, size=words.shape), words)
    return normalize(sp.csr_matrix((np.ones(words.size), (np.arange(count).repeat(40), words.ravel())))), y


def digits():
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    return X[order], y[order]


def mislabelled():
    X, y = clusters(12, 8, each=200)
    return X, np.where((np.arange(len(y)) < 1200) & (np.arange(len(y)) % 5 < 2), y[::-1], y)


def beside_one_hot():
    """Wide and nearly all zeros, but its nonzeros are mostly those of a table."""
    X, y = bands(1200)
    return sp.hstack([X, sp.eye(1200)], "csr"), y


PAIRED = {
    "ordered": (bands, {}),
    "ordered, with a large C": (lambda: bands(3000, 10, 20), {"C": 100}),
    "ordered, with few rows": (lambda: bands(500, 12, 3), {}),
    "wrong labels": (mislabelled, {"C": 10}),
    "digits, which are half zeros": (digits, {}),
    "wide and dense": (lambda: clusters(4, 2000), {}),
    "many classes": (lambda: clusters(50, 300), {}),
    "a table beside a one-hot code": (beside_one_hot, {}),
    "texts, linear": (texts, {"kernel": "linear"}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", PAIRED)
def test_the_default_is_scikit_learns_model(case):
    load, options = PAIRED[case]
    X, y = load()
    half = len(y) // 2
    ours, theirs = (library.SVC(tol=1e-6, **options).fit(X[:half], y[:half]) for library in (fastsvm, sklearn.svm))
    assert ours.multiclass_ == "ovo"
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-3)
    assert np.mean(ours.predict(X) == theirs.predict(X)) > 0.998
    assert_array_equal(ours.classes_[ours.decision_function(X).argmax(axis=1)], ours.predict(X))


@pytest.mark.parametrize("count", [60, 600])
def test_text_gets_the_mix_however_it_is_stored(count):
    X, y = texts(count + 600)
    mixed, pairs = (SVC(multiclass=way).fit(X[:count], y[:count]) for way in ("mixed", "ovo"))
    assert mixed.score(X[count:], y[count:]) >= pairs.score(X[count:], y[count:])
    for form in (X[:count], X[:count].tocsc(), X[:count].toarray(), X[:count].toarray().astype(np.float32)):
        assert_allclose(SVC().fit(form, y[:count]).decision_function(X), mixed.decision_function(X), atol=0.02)


@pytest.mark.parametrize(("width", "nonzeros", "way"), [(1000, 50, "ovr"), (1000, 51, "ovo"), (999, 5, "ovo")])
def test_text_has_a_thousand_columns_and_one_nonzero_in_twenty(width, nonzeros, way):
    X = np.random.default_rng(0).permuted(np.tile(np.arange(width) < nonzeros, (90, 1)), axis=1).astype(float)
    with_stored_zeros = sp.csr_array(X + 1)
    with_stored_zeros.data -= 1
    for form in (X, sp.csr_array(X), with_stored_zeros):
        assert SVC().fit(form, np.arange(90) % 3).multiclass_ == way


def test_too_many_classes_get_one_vs_rest_unless_the_kernel_is_linear_or_precomputed(monkeypatch):
    monkeypatch.setattr("fastsvm._training.multiclass._MOST_PAIRED", 5)
    X, y = clusters(6, 4)
    assert SVC().fit(X[y < 5], y[y < 5]).multiclass_ == "ovo" and SVC().fit(X, y).multiclass_ == "ovr"
    for kernel, given in (("linear", X), (fastsvm.kernels.Linear(), X), ("precomputed", X @ X.T)):
        assert SVC(kernel=kernel).fit(given, y).multiclass_ == "ovo"


@pytest.mark.parametrize("n_classes", [3, 4])
@pytest.mark.parametrize("width", [5, 2000])
def test_the_rows_of_coef_are_scikit_learns_at_any_width(n_classes, width):
    X, y = clusters(n_classes, width)
    assert_allclose(*(lib.SVC(kernel="linear", tol=1e-7).fit(X, y).coef_ for lib in (fastsvm, sklearn.svm)), atol=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:SVC has learnt nothing")
@pytest.mark.parametrize(
    ("model", "count", "n_classes"),
    [(SVC(), 1500, 8), (SVC(), 150, 8), (SVC(), 1500, 70), (SVC(kernel="linear"), 1500, 8), (NuSVC(nu=0.22), 1500, 8)],
    ids=["usual", "few rows", "many classes", "linear", "nu"],
)
def test_the_mix_is_applied_to_the_scores_of_one_vs_rest(model, count, n_classes):
    X, y = bands(count + 2000, n_classes)
    mixed, plain = (clone(model).set_params(multiclass=way).fit(X[:count], y[:count]) for way in ("mixed", "ovr"))
    assert_array_equal(mixed.dual_coef_, plain.dual_coef_)
    assert not hasattr(plain, "mixing_") and mixed.score(X[count:], y[count:]) > plain.score(X[count:], y[count:])
    scores = mixed.decision_function(X)
    assert_allclose(scores, plain.decision_function(X) @ mixed.mixing_[:-1] + mixed.mixing_[-1], atol=1e-9)
    assert_array_equal(mixed.decision_function(X[7:8]), scores[7:8])
    assert np.mean(to_sklearn(mixed).predict(X) == mixed.predict(X)) > 0.995


def test_the_mix_of_a_nu_model_is_that_of_the_same_c_model():
    """Three classes that are rotations of each other have one margin, and so one C."""
    points = np.random.default_rng(0).standard_normal((200, 2)) @ [1, 1j] + 1
    turned = np.concatenate([points * np.exp(2j * np.pi * k / 3) for k in range(3)])
    X, y = np.c_[turned.real, turned.imag], np.arange(3).repeat(200)
    by_nu = NuSVC(nu=0.5, gamma=0.5, tol=1e-8, multiclass="mixed").fit(X, y)
    by_C = SVC(C=np.abs(by_nu.dual_coef_).max(), gamma=0.5, tol=1e-8, multiclass="mixed").fit(X, y)
    assert_allclose(by_nu.mixing_, by_C.mixing_, atol=1e-2)


def test_pairs_vote_as_scikit_learns_do_even_in_a_tie(tmp_path):
    X, y = clusters(12, 3)
    new = 2 * np.random.default_rng(1).standard_normal((3000, 3))
    ours, theirs = (library.SVC(kernel="linear", tol=1e-8).fit(X, y) for library in (fastsvm, sklearn.svm))
    assert (theirs.decision_function(new).argmax(axis=1) != theirs.predict(new)).any()
    assert_array_equal(ours.decision_function(new).argmax(axis=1), theirs.predict(new))
    save_libsvm_model(ours, tmp_path / "model")
    assert_array_equal(load_libsvm_model(tmp_path / "model").predict(new), ours.predict(new))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"kernel": "poly", "coef0": 1}, {"probability": True, "random_state": 0}])
@pytest.mark.parametrize("way", ["auto", "mixed"])
def test_it_is_one_model_however_it_is_fitted_or_kept(way, options, tmp_path):
    options = options | {"multiclass": way}
    X, y = bands(2500, 5)
    model = SVC(**options).fit(X, y)
    fastsvm.save(model, tmp_path / "model")
    same = [fastsvm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), SVC(**options, n_jobs=1).fit(X, y)]
    for other in same:
        assert_array_equal(other.decision_function(X), model.decision_function(X))
    near = [SVC(**options).fit(sp.csr_array(X), y), SVC(**options, cache_size=1, max_time=1e4).fit(X, y)]
    assert {other.multiclass_ for other in same + near} == {model.multiclass_}
    assert min(np.mean(other.predict(X) == model.predict(X)) for other in [*near, to_sklearn(model)]) > 0.995


def test_a_precomputed_kernel_and_weights_give_the_mix_of_the_rows():
    X, y = bands(900, 4)
    weights = np.arange(len(y)) % 3
    model = SVC(gamma=0.2, tol=1e-7, multiclass="mixed")
    expected = model.fit(X.repeat(weights, axis=0), y.repeat(weights)).decision_function(X)
    assert_allclose(model.fit(X, y, weights).decision_function(X), expected, atol=0.02)
    K = gram(X, X, gamma=0.2)
    assert_allclose(model.set_params(kernel="precomputed").fit(K, y, weights).decision_function(K), expected, atol=0.02)


def test_the_mix_keeps_class_weights_and_rare_classes():
    X, y = clusters(4, 3, each=2000)
    kept = np.flatnonzero((y != 3) | (np.arange(len(y)) % 40 == 0))
    models = (SVC(multiclass=way, class_weight="balanced").fit(X[kept], y[kept]) for way in ("mixed", "ovr", "ovo"))
    mixed, *others = (recall_score(y, model.predict(X), average=None) for model in models)
    assert mixed[3] > min(other[3] for other in others) - 0.02 and mixed.mean() > np.mean(others) - 0.01


def test_a_search_measures_each_way_as_grid_search_does():
    X, y = bands(900, 3, width=3)
    ways = {"multiclass": ["ovo", "mixed", "ovr"]}
    search = SVCCV(Cs=[1, 100], gammas=[0.1], kernels="rbf", cv=2, param_grid=ways).fit(X, y)
    for params, score in zip(search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True):
        assert score == pytest.approx(cross_val_score(SVC(**params), X, y, cv=2).mean(), abs=0.005)
    assert search.multiclass_ == search.best_estimator_.multiclass_


@pytest.mark.slow
def test_a_local_model_has_pairs_by_default_and_a_mix_if_asked():
    X, y = bands(16_000, 5)
    models = [LocalSVC(multiclass=way, cell_size=800, random_state=0) for way in ("auto", "mixed", "ovr")]
    scores = [model.fit(X[:12_000], y[:12_000]).score(X[12_000:], y[12_000:]) for model in models]
    assert [model.multiclass_ for model in models] == ["ovo", "ovr", "ovr"] and models[0].n_cells_ > 1
    assert min(scores[:2]) > scores[2]


def test_for_nu_it_means_pairs():
    assert NuSVC(multiclass="auto").fit(*bands(300, 4)).multiclass_ == "ovo"
