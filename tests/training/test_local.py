"""LocalSVC and LocalSVR. The cells are tiny here, so that a few thousand rows make many of them."""

import pickle
import signal
import threading
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import dense, gram, qp_violation, raw_scores
from samples import KERNELS, estimator, task, waves
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, recall_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastsvm
from fastsvm import SVC, LocalSVC, LocalSVR
from fastsvm._training.local.cells import Corrector
from fastsvm._training.reduction import Targets, by_classes
from fastsvm._training.samples import Sampler
from fastsvm.io import _container, save_libsvm_model, to_sklearn

NAMES = ["LocalSVC", "LocalSVR"]


def local(name="LocalSVC", **options):
    return estimator(name, **{"gamma": 2.0, "cell_size": 300, "random_state": 0} | options)


def bits(model):
    return joblib.hash([model._plain_details() | {"traces": None}, model.support_, model.intercept_])


def naive_scores(model, X):
    """Every part's score of every row in float64, from which each row takes the global one and its own cell's."""
    function, n_problems = model._model.function, len(model.intercept_)
    K = gram(dense(X), dense(model.support_vectors_), function.kernel.name, **function.kernel.parameters)
    parts, cells = (function.coef @ K.T).T.reshape(len(K), -1, n_problems), function.tree.cells_of(X)
    return parts[:, 0] + parts[np.arange(len(K)), cells + 1] + function.cell_intercepts[cells] + model.intercept_


@pytest.fixture
def solved_cells(monkeypatch):
    seen, correct = [], Corrector.correct

    def watched(self, cell, *rest):
        seen.append((self, cell, correct(self, cell, *rest)))
        return seen[-1][2]

    monkeypatch.setattr(Corrector, "correct", watched)
    return seen


@parametrize_with_checks([LocalSVC(tol=1e-9), LocalSVR(tol=1e-9)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name, options", [("SVR", {}), ("SVC", {"probability": True}), ("SVC", {"multiclass": "ovo", "kernel": "poly"})]
)
def test_a_few_cells_of_data_get_the_exact_model(name, options):
    X, y = task(name, 1200, n_classes=3)
    model = local(f"Local{name}", **options).fit(X, y)
    exact = estimator(name, gamma=2.0, **options, **({"random_state": 0} if options else {})).fit(X, y)
    assert model.n_cells_ == 1 and not hasattr(model, "kkt_violation_") and not isinstance(model, type(exact))
    for method in ("predict", "decision_function", "predict_proba"):
        if hasattr(exact, method):
            assert_array_equal(getattr(model, method)(X), getattr(exact, method)(X))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, n_classes, options", [("SVC", 2, {}), ("SVC", 4, {}), ("SVC", 4, {"multiclass": "ovo"}), ("SVR", 0, {})]
)
def test_it_gets_most_of_the_way_from_a_sample_to_the_exact_model(name, n_classes, options):
    (X, y), test = waves(name, 8000, n_classes), waves(name, 4000, n_classes, seed=1)
    model = local(f"Local{name}", **options).fit(X, y)
    exact, sampled = (estimator(name, gamma=2.0, **options).fit(X[:n], y[:n]).score(*test) for n in (8000, 750))
    assert model.n_cells_ == 52 and model.fit_status_ == 0 and exact - sampled > 0.05
    assert exact - model.score(*test) < (exact - sampled) / 5


def test_smooth_noisy_data_gets_the_mean_of_several_samples():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((24_000, 30))
    y = X[:, :10].sum(axis=1) + 2 * rng.standard_normal(len(X)) > 0
    model = local(gamma=0.03, cell_size=400).fit(X[:16_000], y[:16_000])
    sampled, exact = (SVC(gamma=0.03).fit(X[:n], y[:n]).score(X[16_000:], y[16_000:]) for n in (1000, 16_000))
    assert len(model._model.function.part(0).support) > 2000
    assert model.score(X[16_000:], y[16_000:]) > max(sampled, exact - 0.006)


@pytest.mark.parametrize("name", NAMES)
def test_each_correction_is_the_optimum_of_its_cell(name, solved_cells):
    X, y = waves(name, 3000)
    local(name, C=3).fit(X, y, sample_weight=1 + np.arange(3000) % 2)
    for corrector, cell, correction in solved_cells:
        function, coef = corrector.global_model.function, correction.coef.toarray()[0, cell.rows]
        offsets = gram(cell.X, function.vectors, gamma=2.0) @ function.dual_coef[0] + corrector.global_model.intercepts
        K, bounds = gram(cell.X, cell.X, gamma=2.0), 3 * cell.weights
        if name == "LocalSVC":
            signs = 2 * cell.labels - 1
            problem = K, signs - offsets, coef, np.minimum(0, signs * bounds), np.maximum(0, signs * bounds)
        else:
            linear, alpha = np.r_[cell.labels - offsets - 0.1, cell.labels - offsets + 0.1], np.r_[coef, coef]
            lower, upper = np.r_[0 * bounds, -bounds], np.r_[bounds, 0 * bounds]
            problem = np.tile(K, (2, 2)), linear, np.clip(alpha, lower, upper), lower, upper
        assert qp_violation(*problem, np.zeros(len(problem[1]), int)) < 2e-3 and abs(coef.sum()) < 1e-9
    assert len(solved_cells) == 20


@pytest.mark.slow
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", KERNELS)
def test_scores_match_float64_and_do_not_depend_on_the_batch(kernel, layout):
    X, y = task("SVC", 2000, 40, n_classes=3, density=0.2)
    model = local(**{"gamma": 0.1} | KERNELS[kernel], multiclass="ovo").fit(layout(X), y)
    scores = raw_scores(model, layout(X[:400]))
    assert_allclose(scores, naive_scores(model, layout(X[:400])), atol=5e-4)
    assert_array_equal(np.vstack([raw_scores(model, layout(X[[row]])) for row in range(20)]), scores[:20])
    assert_array_equal(dense(model.support_vectors_), X[model.support_])
    assert model.n_cells_ > 10 and model.score(X, y) > 0.5


def test_only_the_seed_changes_the_model(tmp_path):
    X, y = waves("SVC", 4000, 3)
    np.save(tmp_path / "X.npy", np.asfortranarray(X))
    expected, mapped = bits(local(n_jobs=1).fit(X, y)), np.load(tmp_path / "X.npy", mmap_mode="r")
    assert bits(local(n_jobs=3, verbose=True).fit(mapped, y)) == bits(local().fit(pd.DataFrame(X), y)) == expected
    assert bits(local(random_state=1).fit(X, y)) != expected


def test_rows_are_routed_in_spans(monkeypatch):
    X, y = waves("SVC", 3000)
    expected = bits(local().fit(X, y))
    monkeypatch.setattr("fastsvm._training.local.cells._SPAN_ROWS", 700)
    assert bits(local().fit(X, y)) == expected


@pytest.mark.parametrize("options", [{}, {"multiclass": "ovo"}, {"probability": True}])
def test_many_classes_rare_ones_and_cells_of_one_class(options):
    sizes = [2500, 2500, *[200] * 10, 12, 3]
    centres = [(4 * (k % 4), 4 * (k // 4)) for k in range(len(sizes))]
    X, y = make_blobs(sizes, centers=centres, cluster_std=0.4, random_state=0)
    model = local(gamma=0.5, C=10, **options).fit(X, y)
    assert recall_score(y, model.predict(X), average=None).min() > 0.98


def test_weights_count():
    X, y = waves("SVC", 6000)
    is_junk = np.arange(6000) % 3 == 0
    model = local().fit(X, np.where(is_junk, 2, y), sample_weight=~is_junk)
    assert list(model.classes_) == [0, 1] and not is_junk[model.support_].any() and model.score(X, y) > 0.8
    by_class, by_row = local(class_weight={1: 8}).fit(X, y), local().fit(X, y, sample_weight=1 + 7 * y)
    assert bits(by_class) == bits(by_row) and by_class.predict(X).mean() > model.predict(X).mean() + 0.05


@pytest.mark.slow
@pytest.mark.parametrize("n_classes, multiclass", [(2, "ovr"), (3, "ovr"), (3, "ovo")])
def test_probabilities_are_nearly_as_good_as_the_exact_model_gives(n_classes, multiclass):
    (X, y), (new_X, new_y) = waves("SVC", 8000, n_classes), waves("SVC", 3000, n_classes, seed=1)
    model = local(probability=True, multiclass=multiclass).fit(X, y)
    exact = SVC(gamma=2.0, probability=True, multiclass=multiclass, random_state=0).fit(X, y)
    probabilities = model.predict_proba(new_X)
    assert log_loss(new_y, probabilities) < log_loss(new_y, exact.predict_proba(new_X)) + 0.05
    assert_array_equal(model.predict(new_X), probabilities.argmax(axis=1))
    assert_array_equal(raw_scores(model, X), raw_scores(local(multiclass=multiclass).fit(X, y), X))


@pytest.mark.slow
def test_the_work_is_linear_in_the_rows_and_flat_for_predicting(values_computed):
    counts = []
    for count in (3000, 24_000):
        X, y = np.random.default_rng(0).uniform(size=(count, 2)), np.arange(count) % 2
        values_computed.clear()
        model = local(cell_size=100).fit(X, y)
        fitting = sum(values_computed)
        model.predict(X[:200])
        values_computed.clear()
        model.predict(X[:200])
        counts.append((fitting / count, sum(values_computed)))
    assert (np.array(counts[1]) < 1.5 * np.array(counts[0])).all()


@pytest.mark.slow
def test_rows_that_no_hyperplane_parts_do_not_make_one_huge_cell(values_computed):
    X, y = sp.identity(20_000, format="csr"), np.arange(20_000) % 2
    assert local(cell_size=100).fit(X, y).fit_status_ == 0 and sum(values_computed) < 20_000**2 / 10
    assert local("LocalSVR", cell_size=100).fit(np.ones((5000, 2)), np.arange(5000) % 3).predict([[1, 1]]).round() == 1


def test_samples_keep_rare_classes_and_the_balance():
    labels = np.repeat([0.0, 1, 2], [90_000, 10_000, 5])
    sampler = Sampler(by_classes(Targets(labels, np.arange(3)), np.ones(len(labels)), None, "ovr"), seed=0)
    held, (small, _), (rows, plan) = sampler.hold_out(3000, np.asarray), sampler.draw(1000), sampler.draw(5000)
    assert {*small} < {*rows} and not {*held} & {*rows} and 2 not in labels[held]
    assert_array_equal(np.intersect1d(rows, sampler.draw(5000, 1)[0]), np.arange(100_000, 100_005))
    assert_allclose(np.bincount(labels[rows].astype(int), plan.weights) * 97 / 5, [87_300, 9700, 5], rtol=0.1)


def test_holding_out_rows_takes_their_copies_and_little_memory():
    count = 8_000_000
    sampler = Sampler(by_classes(Targets(np.arange(count) % 2.0, np.arange(2)), np.ones(count), None, "ovr"), seed=0)
    held = sampler.hold_out(3000, lambda rows: np.minimum(rows, count // 2) // 2)
    in_twos, alike = held[held < count // 2], held[held >= count // 2]
    assert_array_equal(in_twos[::2] + 1, in_twos[1::2])
    assert 1300 < len(in_twos) < 1700 and 1300 < len(alike) < 1700  # a row with so many copies goes alone

    tracemalloc.start()
    sampler.hold_out(3000, np.asarray)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * count


@pytest.mark.parametrize("limit, status", [({"max_iter": 5}, 1), ({"max_time": 1e-9}, 2)])
def test_a_limit_warns(limit, status):
    X, y = waves("SVC", 3000)
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))) as caught:
        model = local(probability=True, **limit).fit(X, y)
    assert model.fit_status_ == status and np.isfinite(model.predict_proba(X)).all()
    assert "warm_start" not in str(caught[0].message) and caught[0].filename == __file__


def test_ctrl_c_leaves_nothing_behind(monkeypatch):
    correct, model = Corrector.correct, local(verbose=True)

    def pressed(self, cell, *rest):
        if cell.number == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return correct(self, cell, *rest)

    monkeypatch.setattr(Corrector, "correct", pressed)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(*waves("SVC", 6000))
    finally:
        signal.signal(signal.SIGINT, handler)
    assert not hasattr(model, "support_") and not [t for t in threading.enumerate() if t.name.startswith("fastsvm")]


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("name", NAMES)
def test_it_is_saved_and_pickled_whole(name, layout, tmp_path):
    X, y = waves(name, 2000, 3)
    model = local(name, kernel=fastsvm.kernels.RBF(gamma=2)).fit(layout(X), y)
    fastsvm.save(model, tmp_path / "model")
    assert b"fastsvm._" not in pickle.dumps(model)
    for copy in (fastsvm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.get_params() == model.get_params() and copy.n_cells_ == model.n_cells_
        assert_array_equal(raw_scores(copy, X), raw_scores(model, X))
    for export in (to_sklearn, lambda model: save_libsvm_model(model, tmp_path / "libsvm")):
        with pytest.raises(ValueError, match=f"{name} cannot be exported"):
            export(model)


@pytest.mark.parametrize("detail", ["columns", "basis", "normals", "thresholds", "cell_intercepts"])
def test_a_file_whose_cells_do_not_add_up_is_refused(detail, tmp_path):
    fastsvm.save(local().fit(*waves("SVC", 1500)), path := tmp_path / "model")
    header, arrays = _container.read(path)
    number = header["model"]["state"][detail]["array"]
    arrays[number] = arrays[number] + 1 if detail == "columns" else arrays[number][1:]
    _container.write(path, header, arrays, 4)
    with pytest.raises(ValueError, match="Cannot load"):
        fastsvm.load(path)


@pytest.mark.parametrize("name", NAMES)
def test_the_plots_draw_it(name):
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("Agg")
    X, y = waves(name, 1500)
    X = X[:, : 2 if name == "LocalSVC" else 1]
    model = local(name).fit(X, y)
    assert fastsvm.plot.decision_boundary(model, X, y).get_legend_handles_labels()[1][-1].endswith("support vectors")
    assert "KKT" in fastsvm.plot.convergence(model).get_ylabel()
    plt.close("all")


@pytest.mark.parametrize(
    "options", [{"cell_size": 99}, {"cell_size": 1e4}, {"kernel": "precomputed"}, {"kernel": np.dot}, {"C": 0}]
)
def test_a_bad_parameter_is_named(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must"):
        local(**options).fit(*task("SVC"))
