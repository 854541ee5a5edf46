"""fastsvm as a guest in the user's process: Ctrl-C, threads, fork, memory and limits."""

import gc
import os
import pickle
import signal
import sys
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import joblib
import numba
import numpy as np
import pytest
import scipy.sparse as sp
import threadpoolctl
from samples import estimator, run, task

from fastsvm import SVC, SVCCV, permutation_test_score
from fastsvm._native import machine
from fastsvm._tiles import sweep as tiles

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")


def bits(model, X):
    scores = getattr(model, "decision_function", model.predict)(X)
    return joblib.hash([model.support_, sp.csr_array(model.dual_coef_).data, model.intercept_, model.n_iter_, scores])


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("fastsvm")]


@pytest.fixture
def ctrl_c(monkeypatch):
    """Calls a function, and presses Ctrl-C at its third sweep of tiles."""
    handler, sweep = signal.signal(signal.SIGINT, signal.default_int_handler), tiles.sweep_for

    def interrupt(action):
        begun, lock = [], threading.Lock()

        def counted(variant, *arguments):
            with lock:
                begun.append(None)
                if len(begun) == 3:
                    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            sweep(*variant)(*arguments)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(tiles, "sweep_for", lambda *variant: partial(counted, variant))
            action()
        assert not our_threads()

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread gets signals")
    yield interrupt
    signal.signal(signal.SIGINT, handler)


@posix_only
@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize("model", [SVC(multiclass="ovr"), SVC(), SVCCV(kernels=["rbf"])], ids=["ovr", "ovo", "search"])
def test_ctrl_c_in_fit_leaves_no_thread_and_no_model(ctrl_c, model, n_jobs):
    X, y = task("SVC", 20_000, 50, n_classes=4)
    SVC().fit(X[:3000], y[:3000])
    ctrl_c(lambda: model.set_params(n_jobs=n_jobs).fit(X, y))
    assert not [name for name in vars(model) if name.endswith("_")]


@posix_only
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_ctrl_c_stops_a_permutation_test(ctrl_c, n_jobs):
    X, y = task("SVC", 400, 50)
    model = SVC(kernel="linear", n_jobs=n_jobs)
    permutation_test_score(model, X, y, n_permutations=1)
    ctrl_c(lambda: permutation_test_score(model, X, y, n_permutations=10**6))


@posix_only
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_ctrl_c_in_refit_or_predict_leaves_the_model_as_it_was(ctrl_c, n_jobs):
    X, y = task("SVC", 100_000, 50)
    model = SVC(n_jobs=n_jobs).fit(X[:3000], y[:3000])
    before = bits(model, X[:100])
    ctrl_c(lambda: model.fit(X[:, :9], 1 - y))
    ctrl_c(lambda: model.predict(X))
    assert bits(model, X[:100]) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, shape, options",
    [
        ("SVC", {"count": 12_000, "width": 8}, {"C": 10}),
        ("SVC", {"count": 4000, "width": 240}, {}),
        (
            "SVC",
            {"count": 3000, "width": 200, "n_classes": 4},
            {"multiclass": "mixed", "probability": True, "random_state": 0},
        ),
        ("SVC", {"count": 5000, "width": 150, "n_classes": 3}, {}),
        ("SVC", {"count": 5000, "width": 30, "n_classes": 3}, {"kernel": "linear"}),
        ("SVC", {"count": 3000, "width": 900, "density": 0.1}, {"kernel": "laplacian"}),
        ("NuSVC", {"count": 4000, "width": 100}, {"precision": "float64"}),
        ("SVR", {"count": 3000, "width": 200}, {"kernel": "poly"}),
        ("NuSVR", {"count": 4000, "width": 5}, {"C": 10}),
        ("OneClassSVM", {"count": 5000, "width": 200}, {"nu": 0.2}),
    ],
)
def test_same_bits_for_any_n_jobs_and_cache_size(name, shape, options):
    X, y = task(name, **shape)
    X = sp.csr_array(X) if "density" in shape else X
    # The size of the cache decides how the problems of one-vs-rest, and the pairs of wider data, share their values.
    is_one_vs_rest = "multiclass" in options
    settings = [(1, 14 if is_one_vs_rest else "auto"), (2, 12), (5, 0.5)]
    found = [bits(estimator(name, n_jobs=n, cache_size=size, **options).fit(X, y), X) for n, size in settings]
    assert found == [found[0]] * len(settings)


def test_same_bits_from_concurrent_threads():
    X, y = task("SVC", 3000, 10, n_classes=3)
    model = SVC().fit(X, y)
    shared = pickle.loads(pickle.dumps(model))  # has yet to predict
    with ThreadPoolExecutor(4) as pool:
        found = set(pool.map(lambda job: bits(shared if job < 4 else SVC().fit(X, y), X), range(8)))
    assert found == {bits(model, X)}
    assert not our_threads()


@pytest.mark.slow
@posix_only
def test_same_bits_after_fork_and_nothing_printed():
    assert run("""
        import multiprocessing
        from samples import estimator, run, task
        X, y = task("SVC", 3000, 10, n_classes=3)
        def fit(_):
            return estimator("SVC", n_jobs=2).fit(X, y).decision_function(X).tobytes()
        results = [fit(0)]
        with multiprocessing.get_context("fork").Pool(2) as pool:
            results += pool.map_async(fit, range(2)).get(120)
        print(len(results), len(set(results)))
    """) == ["3", "1"]


def global_settings():
    return {
        "numpy": (np.geterr(), np.get_printoptions(), joblib.hash(np.random.get_state())),  # noqa: NPY002
        "subnormals": np.float32(1e-38) / np.float32(100) > 0,
        "threads": {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()},
        "numba": {name: repr(value) for name, value in vars(numba.config).items() if name.isupper()},
        "python": (dict(os.environ), list(warnings.filters), signal.getsignal(signal.SIGINT), sys.getswitchinterval()),
    }


def test_no_global_setting_is_left_changed():
    X, y = task("SVC", 1000, n_classes=3)
    models = [SVC(probability=True, random_state=0), SVC(kernel="linear", C=1e4), SVCCV(Cs=2, gammas=2, cv=2)] * 2
    with threadpoolctl.threadpool_limits(2, "blas"):  # the suite runs with one, which would hide a limit left behind
        before = global_settings()
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda model: pickle.loads(pickle.dumps(model)).fit(X, y).predict(X), models))
        SVC(kernel="linear", C=1e4).fit(X, y).predict(X)
        assert global_settings() == before


@pytest.mark.slow
@pytest.mark.parametrize("count, width, fits", [(60, 5, 300), (2200, 120, 8)])
def test_memory_does_not_grow_over_many_fits(count, width, fits):
    X, y = task("SVC", count, width)

    def held_after(fits):
        for _ in range(fits):
            SVC().fit(X, y).predict(X)
        return tracemalloc.get_traced_memory()[0]

    held_after(2)
    gc.disable()  # a cache that waits for the collector is as bad as a leak
    tracemalloc.start()
    try:
        before = held_after(2)
        assert held_after(fits) - before < 300_000
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("n_jobs, threads", [(None, 8), (-1, 8), (-2, 7), (-99, 1), (3, 3), (12, 12)])
def test_n_jobs_counts_as_in_joblib(eight_cores, n_jobs, threads):
    assert machine.thread_count(n_jobs) == threads


@pytest.mark.parametrize("limit, threads", [("2", 2), ("4,2", 4), (" 3", 3), ("99", 8), ("0", 8), ("", 8), ("²", 8)])
def test_the_default_obeys_omp_num_threads(eight_cores, monkeypatch, limit, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert machine.thread_count(None) == threads


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_one_allowed_core_starts_no_thread(monkeypatch):
    X, y = task("SVC", 5000, 20)
    allowed, started, start = os.sched_getaffinity(0), [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(thread) or start(thread))
    os.sched_setaffinity(0, {min(allowed)})
    try:
        SVC().fit(X, y).predict(X)
        assert not started
        SVC(n_jobs=2).fit(X, y)
        assert started
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.slow
def test_joblibs_workers_share_the_cores():
    assert run("""
        from joblib import Parallel, delayed, parallel_config
        from fastsvm._native.machine import thread_count
        with parallel_config("loky", inner_max_num_threads=1):
            print(*Parallel(2)(delayed(thread_count)(None) for _ in range(2)))
    """) == ["1", "1"]
