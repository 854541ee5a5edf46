"""multiclass="auto": which way it chooses, how accurate that is, and that everything else follows the choice."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from oracle import gram
from samples import classes
from sklearn.datasets import load_digits
from sklearn.metrics import recall_score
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


CASES = {
    "ordered": (bands, {}, "ovr"),
    "ordered, and wide": (lambda: bands(4000, 5, 50), {}, "ovr"),
    "ordered, linear": (bands, {"kernel": "linear"}, "ovo"),
    "ordered, a polynomial of low rank": (bands, {"kernel": "poly", "degree": 2, "coef0": 1}, "ovo"),
    "digits": (digits, {}, "ovr"),
    "digits, linear": (digits, {"kernel": "linear"}, "ovo"),
    "many classes in few dimensions": (lambda: clusters(50, 6), {}, "ovo"),
    "many classes far apart": (lambda: clusters(50, 300), {}, "ovr"),
    "texts": (texts, {}, "ovr"),
    "texts, linear": (texts, {"kernel": "linear"}, "ovr"),
}


@pytest.mark.filterwarnings("ignore:SVC has learnt nothing")
@pytest.mark.parametrize("case", CASES)
def test_it_is_about_as_accurate_as_the_better_way(case):
    load, options, chosen = CASES[case]
    X, y = load()
    half = len(y) // 2
    auto, *others = (SVC(multiclass=way, **options).fit(X[:half], y[:half]) for way in ("auto", "ovr", "ovo"))
    assert auto.multiclass_ == chosen and [other.multiclass_ for other in others] == ["ovr", "ovo"]
    assert auto.score(X[half:], y[half:]) > max(other.score(X[half:], y[half:]) for other in others) - 0.012
    assert_array_equal(auto.classes_[auto.decision_function(X).argmax(axis=1)], auto.predict(X))
    assert abs(auto.dual_coef_ - others[chosen == "ovo"].dual_coef_).max() == 0


def test_the_mix_is_applied_to_the_scores_of_one_vs_rest():
    X, y = bands(1500)
    auto, plain = SVC().fit(X, y), SVC(multiclass="ovr").fit(X, y)
    assert not hasattr(plain, "mixing_") and auto.score(X, y) > plain.score(X, y) + 0.03
    scores = auto.decision_function(X)
    assert_allclose(scores, plain.decision_function(X) @ auto.mixing_[:-1] + auto.mixing_[-1], atol=1e-9)
    assert_array_equal(auto.decision_function(X[7:8]), scores[7:8])


def test_a_linear_model_keeps_the_scores_of_its_weights():
    X, y = texts()
    model = SVC(kernel="linear").fit(X, y)
    assert_allclose(model.decision_function(X), X @ model.coef_.T + model.intercept_, atol=1e-9)


def test_pairs_vote_as_scikit_learns_do_even_in_a_tie(tmp_path):
    X, y = clusters(12, 3)
    new = 2 * np.random.default_rng(1).standard_normal((3000, 3))
    ours, theirs = (library.SVC(kernel="linear", tol=1e-8).fit(X, y) for library in (fastsvm, sklearn.svm))
    assert (theirs.decision_function(new).argmax(axis=1) != theirs.predict(new)).any()
    assert_array_equal(ours.decision_function(new).argmax(axis=1), theirs.predict(new))
    save_libsvm_model(ours, tmp_path / "model")
    assert_array_equal(load_libsvm_model(tmp_path / "model").predict(new), ours.predict(new))


@pytest.mark.parametrize("options", [{}, {"kernel": "poly", "coef0": 1}, {"probability": True, "random_state": 0}])
def test_it_is_one_model_however_it_is_fitted_or_kept(options, tmp_path):
    X, y = bands(2500, 5)
    model = SVC(**options).fit(X, y)
    fastsvm.save(model, tmp_path / "model")
    same = [fastsvm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), SVC(**options, n_jobs=1).fit(X, y)]
    for other in same:
        assert_array_equal(other.decision_function(X), model.decision_function(X))
    near = [SVC(**options).fit(sp.csr_array(X), y), SVC(**options, cache_size=1, max_time=1e4).fit(X, y)]
    assert {other.multiclass_ for other in same + near} == {model.multiclass_}
    assert min(np.mean(other.predict(X) == model.predict(X)) for other in [*near, to_sklearn(model)]) > 0.995


def test_a_precomputed_kernel_and_weights_give_the_model_of_the_rows():
    X, y = bands(900, 4)
    weights = np.arange(len(y)) % 3
    expected = SVC(gamma=0.2, tol=1e-7).fit(X.repeat(weights, axis=0), y.repeat(weights)).decision_function(X)
    assert_allclose(SVC(gamma=0.2, tol=1e-7).fit(X, y, weights).decision_function(X), expected, atol=0.02)
    K = gram(X, X, gamma=0.2)
    assert_allclose(SVC(kernel="precomputed", tol=1e-7).fit(K, y, weights).decision_function(K), expected, atol=0.02)


def test_the_mix_keeps_class_weights_and_rare_classes():
    X, y = clusters(4, 3, each=2000)
    kept = np.flatnonzero((y != 3) | (np.arange(len(y)) % 40 == 0))
    models = (SVC(multiclass=way, class_weight="balanced").fit(X[kept], y[kept]) for way in ("auto", "ovr", "ovo"))
    auto, *others = (recall_score(y, model.predict(X), average=None) for model in models)
    assert auto[3] > min(other[3] for other in others) - 0.02 and auto.mean() > np.mean(others) - 0.01


def test_a_search_may_change_its_way_along_a_path():
    X, y = bands(900, 3, width=3)
    ways = set()

    def scoring(model, X, y):
        ways.add(model.multiclass_)
        return model.score(X, y)

    search = SVCCV(Cs=[1, 100], gammas=[0.1], kernels="rbf", cv=2, scoring=scoring).fit(X, y)
    assert ways == {"ovr", "ovo"} and search.multiclass_ == search.best_estimator_.multiclass_


@pytest.mark.parametrize("width", [6, 50])
def test_a_local_model_of_ordered_classes_is_as_good_as_its_pairs(width):
    X, y = bands(16_000, 5, width)
    auto, pairs = (LocalSVC(multiclass=way, cell_size=800, random_state=0) for way in ("auto", "ovo"))
    scores = [model.fit(X[:12_000], y[:12_000]).score(X[12_000:], y[12_000:]) for model in (auto, pairs)]
    assert auto.n_cells_ > 1 and scores[0] > scores[1] - 0.01


def test_for_nu_it_means_pairs():
    assert NuSVC(multiclass="auto").fit(*bands(300, 4)).multiclass_ == "ovo"
