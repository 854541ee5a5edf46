"""Fits on a real cluster of two worker processes."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from linear_oracle import LOSSES, objectives
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_optimal
from samples import ESTIMATORS, KERNELS, estimator, rows, run, task, waves
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ShuffleSplit

from fastsvm import SVC, SVCCV, SVR, kernels
from fastsvm._backends.dask import tasks
from fastsvm._backends.dask.dataset import DaskDataset
from fastsvm._training.local.cells import Corrector
from fastsvm._training.progress import Progress

pytestmark = pytest.mark.slow

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

LARGE = 4400  # too many rows to be fetched as one working set
GRID = {"Cs": [0.1, 10.0], "gammas": [0.05, 0.5], "kernels": ["rbf"]}


@pytest.fixture(scope="module")
def cluster():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    # Even with no dashboard the scheduler serves health pages, by default on a fixed port.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    # By default the cluster gives up on a killed worker after 15 s, and a busy machine takes longer to restart one.
    patience = {"distributed.deploy.lost-worker-timeout": "1h"}
    with dask.config.set(patience), distributed.LocalCluster(n_workers=2, **options) as up:
        yield up


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2, timeout=180)
        yield client


def spread(X, chunks=4):
    return da.from_array(X, chunks=(-(-len(X) // chunks), *X.shape[1:]))


def of_unknown_length(X):
    pieces = np.split(X, [0, 7, len(X) // 2, len(X) // 2])
    return da.concatenate([da.from_delayed(dask.delayed(p), (np.nan, X.shape[1]), X.dtype) for p in pieces])


@contextmanager
def watching(before=lambda asked: None):
    """The (function, rows) of each request to the workers."""
    map_rows, asked = DaskDataset.map_rows, []

    def watched(self, function, rows, *arguments, **named):
        asked.append((function, rows))
        before(asked)
        return map_rows(self, function, rows, *arguments, **named)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DaskDataset, "map_rows", watched)
        yield asked


def products(asked):
    return sum(function in (tasks.kernel_sums, tasks.projections) for function, _ in asked)


def bits(model):
    return model.support_.tobytes(), model.dual_coef_.tobytes(), model.intercept_.tobytes()


@pytest.mark.parametrize(
    "name, kernel", [*((name, "rbf") for name in ESTIMATORS), ("SVC", "linear"), ("OneClassSVM", "linear")]
)
def test_products_on_the_workers_reach_the_optimum(client, name, kernel):
    X, y = task(name, LARGE)
    X += 3
    weights = np.random.default_rng(0).integers(0, 30, LARGE) / 10
    with watching() as asked:
        model = estimator(name, kernel=kernel).fit(spread(X), y, sample_weight=weights)
    assert products(asked)
    assert_optimal(model, X, y, weights)
    assert_array_equal(model.support_vectors_, X[model.support_])


def test_rows_sorted_by_class_lose_no_accuracy(client):
    X, y = task("SVC", LARGE)
    X, y = X[y.argsort()], np.sort(y)
    assert_optimal(SVC(C=10, gamma=0.01).fit(spread(X), y), X, y)


@pytest.mark.parametrize("kernel", ["poly", "sigmoid", "laplacian"])
def test_other_kernels_in_float32_chunks(client, kernel):
    X, y = task("SVC", LARGE)
    X = X.astype(np.float32)
    assert_optimal(SVC(**KERNELS[kernel]).fit(spread(X), y), X, y)


@pytest.mark.parametrize("kernel", ["tanimoto", "chi2", kernels.RBF(0.2) + 0.1 * kernels.Linear()], ids=str)
def test_general_kernels_give_the_model_that_they_give_in_memory(client, kernel):
    X, y = task("SVC", LARGE)
    X = abs(X)
    here, there = (SVC(kernel=kernel).fit(rows, y) for rows in (X, spread(X)))
    assert_allclose(there.decision_function(spread(X)).compute(), here.decision_function(X), atol=1e-2)


@pytest.mark.parametrize("multiclass", ["ovr", "ovo"])
def test_many_classes_with_dask_labels_and_weights(client, multiclass):
    X, y = task("SVC", LARGE, n_classes=3)
    y, weights = np.array(["low", "mid", "top"])[y], 1.0 + np.arange(LARGE) % 2
    model = SVC(multiclass=multiclass, class_weight="balanced", n_jobs=2)
    assert_optimal(model.fit(spread(X), spread(y, 3), sample_weight=spread(weights, 5)), X, y, weights)


def test_chunking_and_cache_size_change_no_bit(client):
    X, y = task("SVC", LARGE)
    expected, unknown = bits(SVC().fit(spread(X), y)), of_unknown_length(X)
    uneven = da.from_array(np.asfortranarray(X), chunks=((0, 1, 3000, 0, LARGE - 3001, 0), (2, 3)))
    assert bits(SVC().fit(uneven, y)) == expected
    assert bits(SVC(cache_size=1e-5).fit(unknown, y)) == expected


def test_gamma_scale_is_the_weighted_variance(client):
    X, y = task("SVR")
    X, weights = (100 * X + 1e9).astype(np.int64), np.arange(len(X)) % 3
    model = SVR().fit(spread(X), y, sample_weight=weights)
    assert model._model.function.kernel.gamma == pytest.approx(1 / (5 * np.repeat(X, weights, axis=0).var()), rel=1e-8)


def test_rows_stay_on_the_workers(client):
    here = os.getpid()

    def load(seed):
        assert os.getpid() != here
        X = rows(10_000, 2, seed=seed)[0]
        return X + 5 * (np.arange(len(X)) % 2)[:, None]

    X = da.concatenate([da.from_delayed(dask.delayed(load)(seed), (10_000, 2), float) for seed in range(6)])
    with watching() as asked:
        model = SVC().fit(X, np.arange(len(X)) % 2)
    fetched = np.concatenate([rows for function, rows in asked if function is tasks.copy_rows])
    assert model.fit_status_ == 0 and products(asked)
    assert len(fetched) < len(X) / 4


@pytest.mark.parametrize("wrap", [spread, of_unknown_length, lambda X: da.from_array(X, chunks=((0, 300), (2, 3)))])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_lazy_answers_equal_eager_ones(client, wrap, n_classes):
    X, y = task("SVC", n_classes=n_classes)
    y = np.array(["a", "bb", "ccc"])[y]
    model = SVC(probability=True, random_state=0).fit(spread(X), y)
    assert model.score(spread(X), spread(y)) == model.score(X, y)
    methods = model.predict, model.decision_function, model.predict_proba, model.predict_log_proba
    pairs = [(method(wrap(X)), method(X)) for method in methods]
    model.fit(-X, y)  # too late to matter
    for lazy, eager in pairs:
        assert isinstance(lazy, da.Array) and (lazy.dtype, lazy.shape[1:]) == (eager.dtype, eager.shape[1:])
        (assert_allclose if eager.dtype.kind == "f" else assert_array_equal)(lazy.compute(), eager)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_predict_reads_nothing_until_asked_and_needs_no_client(name):
    X, y = task(name)
    model, read = estimator(name).fit(X, y), []
    lazy = model.predict(spread(X).map_blocks(lambda chunk: read.append(1) or chunk, meta=X[:0]))
    assert not read
    assert_array_equal(lazy.compute(), model.predict(X))
    assert len(read) == 4


def test_search_spreads_over_joblibs_dask_back_end(client):
    X, y = task("SVC")

    def scoring(model, X, y):
        return {"accuracy": model.score(X, y), "process": os.getpid()}

    local = SVCCV(**GRID, cv=3).fit(X, y)
    with joblib.parallel_config(backend="dask"):
        remote = SVCCV(**GRID, cv=3, scoring=scoring, refit="accuracy").fit(X, y)
    assert set(remote.cv_results_["mean_test_process"]) <= set(client.run(os.getpid).values())
    assert_array_equal(remote.cv_results_["mean_test_accuracy"], local.cv_results_["mean_test_score"])


@pytest.mark.parametrize("cv, scoring", [(2, None), (ShuffleSplit(2, test_size=0.3, random_state=0), "roc_auc")])
def test_search_on_a_dask_array(client, cv, scoring):
    X, y = task("SVC")
    unknown = of_unknown_length(X)
    local, remote = (SVCCV(**GRID, cv=cv, scoring=scoring, tol=1e-6).fit(data, y) for data in (X, unknown))
    assert_allclose(remote.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"])
    assert_optimal(remote.best_estimator_, X, y)
    assert np.isnan(unknown.shape[0]), "the caller's array has changed"


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda X: X.map_blocks(lambda chunk: np.where(chunk > 2, np.nan, chunk)), "NaN"),
        (lambda X: X.map_blocks(lambda chunk: chunk[:, :3], meta=X._meta), "declared to have 5 features"),
        (lambda X: X.map_blocks(lambda chunk: chunk * 1j, meta=X._meta), "real numbers|Complex"),
        (lambda X: X[:, 0], "2D"),
    ],
)
def test_bad_chunks_are_refused_in_fit_and_predict(client, spoil, message):
    X, y = task("SVC")
    with pytest.raises(ValueError, match=message):
        SVC().fit(spoil(spread(X)), y)
    with pytest.raises(ValueError, match=message):
        SVC().fit(X, y).predict(spoil(spread(X))).compute()


def test_other_refusals_name_the_cause(client):
    X, y = task("SVC")
    lazy = spread(X)
    for model, data, labels, message in [
        (SVC(), lazy, y[1:], "inconsistent numbers"),
        (SVC(), lazy[lazy[:, 0] > 99], y[:0], "at least one row"),
        (SVC(), lazy * 1e200, y, "overflows"),
        (SVC(), lazy.map_blocks(sp.csr_array, meta=X[:0]), y, "dense NumPy"),
        (SVC(kernel=lambda A, B: A @ B.T), lazy, y, "built-in kernel"),
        (SVC(kernel="precomputed"), spread(X @ X.T), y, "built-in kernel"),
        (SVC(device="cuda"), lazy, y, "workers' CPUs"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(data, labels)


def test_fit_without_a_client_says_so():
    X, y = task("SVC")
    with pytest.raises(ValueError, match=r"active dask\.distributed\.Client"):
        SVC().fit(spread(X), y)


def test_fit_without_the_extra_names_it(monkeypatch):
    X, y = task("SVC")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match='extra "dask"'):
        SVC().fit(spread(X), y)


def test_importing_fastsvm_does_not_import_dask():
    script = "import sys, fastsvm; sys.exit('dask' in sys.modules or 'distributed' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_leaves_no_thread_and_a_usable_cluster(client):
    X, y = task("SVC", LARGE, n_classes=3)
    model, once = SVC(n_jobs=3), threading.Lock()

    def press(asked):
        if products(asked) >= 2 and once.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with watching(press), pytest.raises(KeyboardInterrupt):
            model.fit(spread(X), y)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("fastsvm")]
    assert not hasattr(model, "support_")
    assert_optimal(model.fit(spread(X[:300]), y[:300]), X[:300], y[:300])


def killer(client, killed, count=1):
    """Kills, at the second product, the workers that hold most. Their nannies start others."""

    def kill(asked):
        if products(asked) == 2 and not killed:
            held = client.has_what()
            victims = sorted(held, key=lambda worker: -len(held[worker]))[:count]
            killed.extend(nanny.pid for nanny in client.cluster.workers.values() if nanny.worker_address in victims)
            for pid in killed:
                os.kill(pid, 9)

    return kill


def test_a_worker_killed_in_mid_fit_changes_no_bit(client):
    X, y = task("SVC", 2 * LARGE)
    expected, killed = bits(SVC().fit(spread(X), y)), []
    with watching(killer(client, killed)):
        assert bits(SVC().fit(spread(X), y)) == expected
    assert killed


@pytest.mark.parametrize("name", ["LocalSVC", "LocalSVR"])
def test_cells_are_solved_on_the_workers_and_outlive_one(client, name, monkeypatch):
    (X, y), weights = waves(name, 9000, n_classes=3), np.arange(9000) % 3
    model, killed = estimator(name, gamma=2, cell_size=300, random_state=0), []
    expected = joblib.hash(model.fit(X, y, weights)._plain_details() | {"traces": None})

    def advance(self, count=1):
        if not killed and self.is_shown:  # the first group of cells has come back
            killed.append(next(iter(client.cluster.workers.values())).pid)
            os.kill(killed[0], 9)

    monkeypatch.setattr(Progress, "advance", advance)
    monkeypatch.setattr(Corrector, "correct", None)  # in this process
    with watching() as asked:
        model.set_params(verbose=True).fit(of_unknown_length(X), y, weights)
    assert killed and joblib.hash(model._plain_details() | {"traces": None}) == expected
    # The search for copies brings back one number for each row, and not the row.
    assert max(len(rows) for function, rows in asked if function is not tasks.row_keys) < len(X) * 2 / 3
    assert_array_equal(model.predict(spread(X)).compute(), model.predict(X))


def test_a_limited_fit_falls_back_on_a_sample(client):
    X, y = task("SVC", 9000)
    with pytest.warns(ConvergenceWarning, match="model is that of a sample.*violation is from a sample"):
        model = SVC(max_iter=600, shrinking=False).fit(spread(X), y)
    assert_array_equal(model.support_vectors_, X[model.support_])
    assert model.score(X, y) > 0.9


def test_scattered_rows_that_die_with_their_worker_are_an_error(client):
    X, y = task("SVC", 2 * LARGE)
    scattered, model = da.from_delayed(client.scatter(X), X.shape, X.dtype), SVC()
    # Both are killed, because Dask may have made the fit's chunk on the worker that was not given the rows.
    with watching(killer(client, [], count=2)), pytest.raises(RuntimeError, match="lost rows"):
        model.fit(scattered, y)
    assert not hasattr(model, "support_")


@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_a_dask_dataframe_stays_on_the_workers(client, name):
    dd, (X, y) = pytest.importorskip("dask.dataframe"), task(name)
    table = pd.DataFrame(X, columns=list("abcde")).assign(e=lambda table: table.e > 0)
    frame, labels = dd.from_pandas(table, npartitions=3), dd.from_pandas(pd.Series(y), npartitions=2)
    with watching() as asked:
        model = estimator(name, tol=1e-6).fit(frame, labels)
    predicted = model.predict(frame)
    assert asked and isinstance(predicted, da.Array) and list(model.feature_names_in_) == list("abcde")
    assert_allclose(predicted.compute(), estimator(name, tol=1e-6).fit(table, y).predict(table), atol=1e-4)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame[list("bacde")])
    with pytest.raises(ValueError, match=r"Dask DataFrame whose columns \['e'\]"):
        model.fit(frame.assign(e="word"), labels)


@pytest.mark.parametrize("imported_first", [True, False])
def test_a_local_cluster_does_not_take_the_threads_of_later_fits(imported_first, monkeypatch):
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    assert run(f"""
        import distributed, joblib{", fastsvm" * imported_first}
        distributed.LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0").close()
        from fastsvm._native.machine import thread_count
        print(thread_count(None) == joblib.cpu_count())
    """) == ["True"]


@pytest.mark.parametrize("loss", LOSSES)
def test_a_linear_model_never_fetches_a_row(client, loss):
    name, options = LOSSES[loss]
    X, y = task(name, 3000, 6, n_classes=2 if loss == "hinge" else 3)
    model = estimator(name, tol=1e-6, **options)
    least = objectives(model.fit(X, y), X, y)
    with watching() as asked:
        model.fit(of_unknown_length(X), spread(y))
    assert tasks.copy_rows not in [function for function, _ in asked]
    assert_allclose(objectives(model, X, y), least, rtol=1e-6)
    assert_array_equal(model.predict(spread(X)).compute(), model.predict(X))


@pytest.mark.parametrize("has_default", [False, True])
def test_a_search_uses_the_client_of_its_data_and_not_the_default_one(cluster, has_default):
    X, y = task("SVC", 600)
    expected = SVCCV(**GRID, cv=2).fit(X, y).cv_results_["mean_test_score"]
    with (
        distributed.Client(cluster, set_as_default=has_default),
        distributed.Client(cluster, set_as_default=False) as own,
        own.as_current(),
    ):
        own.wait_for_workers(2, timeout=180)
        search = SVCCV(**GRID, cv=2, n_jobs=2).fit(spread(X), y)
    assert_allclose(search.cv_results_["mean_test_score"], expected, atol=0.01)
