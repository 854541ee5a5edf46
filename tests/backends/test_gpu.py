"""The GPU back end: on array-api-strict's non-default device everywhere, and on a real GPU if there is one."""

import pickle
import sys
import threading
import weakref
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import array_api_strict
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_optimal, raw_scores
from samples import ESTIMATORS, KERNELS, estimator, task

from fastsvm import SVC, SVCCV, kernels
from fastsvm._backends.gpu import device
from fastsvm._backends.gpu.backend import GPUBackend, _View
from fastsvm._costs import GramCosts

HAS_GPU = device.is_present()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")


class StrictGPU(device.GPU):
    """Refuses anything outside the array API, and any mixing of host and device arrays."""

    xp, device, free = array_api_strict, array_api_strict.Device("device1"), 1 << 28

    def get(self, array):
        return np.array(array.to_device(array_api_strict.Device("CPU_DEVICE")))

    def free_bytes(self):
        return self.free


@pytest.fixture(params=["strict", pytest.param("cuda", marks=needs_gpu)])
def any_gpu(request, monkeypatch):
    if request.param == "strict":
        monkeypatch.setattr(device, "open_gpu", StrictGPU)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("name", ESTIMATORS)
def test_reaches_the_optimum_of_the_cpu_back_end(any_gpu, name, kernel):
    X, y = task(name, 1300)
    model = estimator(name, device="cuda", **KERNELS[kernel]).fit(X, y)
    assert_optimal(model, X, y)
    if kernel != "sigmoid":
        on_cpu = estimator(name, **KERNELS[kernel]).fit(X, y)
        assert_allclose(model.dual_objective_, on_cpu.dual_objective_, rtol=1e-3, atol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("cache_size", ["auto", 20, 0.01])
def test_classes_share_a_row_cache_of_any_size(any_gpu, cache_size):
    X, y = task("SVC", 2500, 130, n_classes=3)
    weights = np.arange(len(y)) % 4
    assert_optimal(SVC(device="cuda", multiclass="ovr", cache_size=cache_size).fit(X, y, weights), X, y, weights)


@pytest.mark.slow
def test_subsets_of_a_well_cached_matrix_read_its_rows(any_gpu, monkeypatch):
    sizes, product = set(), _View.product
    monkeypatch.setattr(_View, "product", lambda self, *given: sizes.add(len(self.indices)) or product(self, *given))
    monkeypatch.setattr(GramCosts, "largest_stored", 256)
    monkeypatch.setattr("fastsvm._solver.shrinking._SAMPLED_SIZE", 1000)
    monkeypatch.setattr("fastsvm._solver.shrinking._SAMPLE_RATIO", 2)
    X, y = task("SVC", 2500, 130)
    assert_optimal(SVC(device="cuda").fit(X, y), X, y)
    assert len(sizes) > 1


@pytest.mark.parametrize(("n_classes", "mode"), [(2, "ovr"), (10, "ovr"), (5, "ovo")])
def test_rows_sorted_by_class_lose_no_accuracy(any_gpu, n_classes, mode):
    X, y = task("SVC", 2000, n_classes=n_classes)
    X, y = X[y.argsort()], np.sort(y)
    assert_optimal(SVC(device="cuda", C=10, gamma=0.01, multiclass=mode).fit(X, y), X, y)


def test_classes_share_their_products(any_gpu, monkeypatch):
    counts, products = [], GPUBackend.products
    monkeypatch.setattr(GPUBackend, "products", lambda *given: counts.append(len(given[3])) or products(*given))
    X, y = task("NuSVC", 2600, n_classes=4)
    assert_optimal(estimator("NuSVC", nu=0.4, multiclass="ovr", device="cuda").fit(X, y), X, y)
    assert max(counts) == 4


def test_tiles_shrink_to_the_free_memory(monkeypatch):
    monkeypatch.setattr(device, "open_gpu", StrictGPU)
    monkeypatch.setattr(StrictGPU, "free", 1 << 24)
    X, y = task("SVC", 1500)
    assert_optimal(SVC(device="cuda").fit(X, y), X, y)
    with pytest.raises(MemoryError, match='device="cpu"'):
        SVC(device="cuda").fit(sp.csr_array((1500, 10**6)), y)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"tol": 1e-8}, {"kernel": "poly"}], ids=str)
@pytest.mark.parametrize("megabytes", [14, 24, 40])
def test_a_fit_stays_within_the_gpus_memory_or_is_refused(megabytes, options, monkeypatch):
    """The arrays on this GPU are NumPy's, so each one that is made can be counted for as long as it lives."""
    held, peak, new = {}, [0], array_api_strict._array_object.Array._new.__func__

    def counted(cls, x, /, device):
        owner = x if getattr(x, "base", None) is None else x.base
        if isinstance(owner, np.ndarray) and id(owner) not in held:
            held[id(owner)] = owner.nbytes
            weakref.finalize(owner, held.pop, id(owner))
            peak[0] = max(peak[0], sum(held.values()))
        return new(cls, x, device=device)

    monkeypatch.setattr(array_api_strict._array_object.Array, "_new", classmethod(counted))
    monkeypatch.setattr(StrictGPU, "free_bytes", lambda self: (megabytes << 20) - sum(held.values()))
    monkeypatch.setattr(device, "open_gpu", StrictGPU)
    monkeypatch.setattr("fastsvm._costs.LARGEST_STORED", 256)
    with pytest.raises(MemoryError, match="working copies") if megabytes == 14 else nullcontext():
        SVC(device="cuda", n_jobs=1, **options).fit(*task("SVC", 4000, 130))
    assert peak[0] <= megabytes << 20


def test_predict_moves_to_the_current_device(monkeypatch):
    current, used = ["device1"], set()

    class MovingGPU(StrictGPU):
        def __init__(self):
            self.device = array_api_strict.Device(current[0])

        def is_current(self):
            return self.device == array_api_strict.Device(current[0])

        def get(self, array):
            used.add(array.device)
            return super().get(array)

    monkeypatch.setattr(device, "open_gpu", MovingGPU)
    X, y = task("SVC")
    model = SVC(device="cuda").fit(X, y)
    expected = model.decision_function(X)
    current[0] = "device2"
    used.clear()
    assert_array_equal(model.decision_function(X), expected)
    assert used == {array_api_strict.Device("device2")}


@pytest.mark.parametrize(
    "shift", [[0, 0, 0, 0, 1.7e9], 1e4 * (np.arange(600) % 2)[:, None]], ids=["offset", "clusters"]
)
@pytest.mark.parametrize("options", [{}, {"tol": 1e-8, "C": 100}], ids=["default", "tight"])
def test_precision_follows_the_problem(any_gpu, shift, options):
    X, y = task("SVC", 600)
    assert_optimal(SVC(device="cuda", gamma=0.2, **options).fit(X + shift, y), X + shift, y)


def test_sparse_input_probabilities_and_search(any_gpu):
    X, y = task("SVC", 400, n_classes=3, density=0.3)
    assert_optimal(SVC(device="cuda", multiclass="ovo").fit(sp.csr_array(X), y), X, y)
    on_gpu, on_cpu = (SVC(device=device, probability=True, random_state=0).fit(X, y) for device in ("cuda", "cpu"))
    assert_allclose(on_gpu.predict_proba(X), on_cpu.predict_proba(X), atol=0.02)
    on_gpu, on_cpu = (SVCCV(Cs=2, gammas=2, cv=2, device=device).fit(X, y) for device in ("cuda", "cpu"))
    assert_allclose(on_gpu.cv_results_["mean_test_score"], on_cpu.cv_results_["mean_test_score"], atol=0.01)


def test_the_model_predicts_where_there_is_no_gpu(any_gpu, monkeypatch):
    X, y = task("SVC", 400)
    model = SVC(device="cuda").fit(X, y)
    expected, stored = raw_scores(model, X), pickle.dumps(model)
    monkeypatch.setattr(device, "is_present", lambda: False)
    assert_allclose(raw_scores(pickle.loads(stored), X), expected, atol=5e-4)


@pytest.mark.parametrize("model", [SVC(multiclass="ovr"), SVCCV(Cs=2, gammas=1, cv=2)], ids=["classes", "search"])
def test_every_thread_takes_on_the_callers_device_and_stream(monkeypatch, model):
    prepared, working = {threading.get_ident()}, set()

    class WatchedGPU(StrictGPU):
        def prepare_thread(self):
            prepared.add(threading.get_ident())

        def put(self, array):
            working.add(threading.get_ident())
            return super().put(array)

    monkeypatch.setattr(device, "open_gpu", WatchedGPU)
    model.set_params(device="cuda", n_jobs=3).fit(*task("SVC", 2600, n_classes=4))
    assert len(working) > 1
    assert working <= prepared


def test_a_gpu_that_cannot_compute_is_not_used(monkeypatch):
    cupy = mock.MagicMock(ndarray=type("ndarray", (), {}))
    cupy.cupy = cupy
    cupy.exp.side_effect = OSError("libnvrtc.so.13: cannot open shared object file")
    for name in ("cupy", "cupyx", "array_api_compat", "array_api_compat.cupy"):
        monkeypatch.setitem(sys.modules, name, cupy)
    assert not device.is_present()
    with pytest.raises(RuntimeError, match=r"no usable GPU \(libnvrtc"):
        SVC(device="cuda").fit(*task("SVC"))


def test_only_built_in_kernels(any_gpu):
    with pytest.raises(ValueError, match="built-in kernel"):
        SVC(device="cuda", kernel="precomputed").fit(np.eye(4), [0, 0, 1, 1])


@pytest.mark.parametrize("kernel", ["tanimoto", "chi2", kernels.RBF() + kernels.Linear()], ids=str)
def test_kernels_of_the_cpu_alone_are_refused_in_fit_and_still_predict(any_gpu, kernel):
    X, y = task("SVC")
    with pytest.raises(ValueError, match='Use device="cpu"'):
        SVC(device="cuda", kernel=kernel).fit(abs(X), y)
    model = SVC(kernel=kernel).fit(abs(X), y)
    expected = model.decision_function(abs(X))
    assert_array_equal(model.set_params(device="cuda").decision_function(abs(X)), expected)


@pytest.mark.skipif(HAS_GPU, reason="needs a machine without a GPU")
def test_no_gpu_is_an_error():
    with pytest.raises((ImportError, RuntimeError), match=r"\[gpu\]|no usable GPU"):
        SVC(device="cuda").fit(*task("SVC"))


@needs_gpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_cupy_input(dtype):
    import cupy

    X, y = task("SVC", 1500, n_classes=3)
    X = (4 * X).astype(dtype)
    model = SVC(device="cuda").fit(cupy.asarray(X), cupy.asarray(y), cupy.ones(len(y)))
    assert_optimal(model, X, y)
    assert_array_equal(model.predict(cupy.asarray(X)), model.predict(X))
    assert SVC(kernel="linear").fit(X, y).predict(cupy.asarray(X)).shape == y.shape
    with pytest.raises(ValueError, match="NaN"):
        model.predict(cupy.full((2, 5), np.nan))
    with pytest.raises(ValueError, match='device="cuda"'):
        SVC().fit(cupy.asarray(X), y)


@needs_gpu
def test_same_bits_for_any_n_jobs():
    X, y = task("SVC", 6000, 130, n_classes=4)
    assert_array_equal(*(SVC(device="cuda", n_jobs=n_jobs).fit(X, y).dual_coef_ for n_jobs in (1, 4)))


@needs_gpu
def test_tf32_is_never_used(monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "1")
    X, y = task("SVC", 1500, 130)
    assert_optimal(SVC(device="cuda", C=10).fit(X, y), X, y)


@pytest.mark.parametrize(("limit", "expected"), [(0, 1030), (400, 300), (5000, 1030)])
def test_the_limit_of_cupys_memory_pool_is_kept(limit, expected):
    pool = SimpleNamespace(get_limit=lambda: limit, used_bytes=lambda: 100, free_bytes=lambda: 30)
    cupy = SimpleNamespace(get_default_memory_pool=lambda: pool)
    assert (
        device._CudaGPU.free_bytes(SimpleNamespace(device=SimpleNamespace(mem_info=(1000, 2000)), _cupy=cupy))
        == expected
    )
