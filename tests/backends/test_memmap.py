"""A memory map is streamed, never copied whole."""

import tempfile
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_optimal
from samples import ESTIMATORS, estimator, task
from sklearn.model_selection import KFold, ShuffleSplit

from fastsvm import SVC, SVCCV
from fastsvm._backends.cpu.dataset import HostDataset, is_mapped

MB = 2**20
ROWS, WIDTH = 40_000, 1600
SCRATCH = 72 * MB  # two threads' blocks, and the vectors of length ROWS
VIEWS = {"whole": np.s_[:], "rows": np.s_[10:], "strided": np.s_[::-2], "columns": np.s_[:, 1:]}


def mapped(path, X, dtype=None, order="C"):
    np.save(path, np.asarray(X, dtype, order=order))
    return np.load(path, mmap_mode="r")


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Files of 244 MB by dtype and order. The rows lie near a plane, so that few are support vectors."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("maps")
    y = np.arange(ROWS) // 2 % 2
    plane = (rng.standard_normal((ROWS, 2)) + 6 * y[:, None]).astype(np.float32)
    X = plane @ rng.standard_normal((2, WIDTH), np.float32)

    def open_map(dtype="float32", order="C"):
        path = folder / f"{dtype}-{order}.npy"
        if not path.exists():
            mapped(path, X[:, : WIDTH * 4 // np.dtype(dtype).itemsize], dtype, order)
        return np.load(path, mmap_mode="r"), y

    yield open_map
    for path in folder.iterdir():
        path.unlink()


def assert_streamed(model, X, y):
    model.fit(X[:3000], y[:3000]).predict(X[:3000])  # the compiler's memory is not the fit's
    assert peak_bytes(lambda: model.fit(X, y)) < model.cache_size * MB + SCRATCH < X.nbytes / 3
    assert peak_bytes(lambda: model.predict(X)) < SCRATCH
    assert model.score(X, y) > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize(
    "dtype, order, view",
    [("float32", "C", "whole"), ("float64", "C", "rows"), ("float32", "C", "columns"), ("float64", "F", "whole")],
)
def test_fit_and_predict_keep_to_cache_size(large, dtype, order, view, kernel):
    X, y = large(dtype, order)
    X = X[VIEWS[view]]
    assert_streamed(SVC(kernel=kernel, cache_size=8, n_jobs=2), X, y[-len(X) :])


@pytest.mark.slow
def test_probabilities_are_streamed(large):
    X, y = large()
    model = SVC(probability=True, random_state=0, cache_size=8, n_jobs=2)
    model.fit(X[:3000], y[:3000])
    assert peak_bytes(lambda: model.fit(X, y).predict_proba(X)) < X.nbytes / 4
    assert_array_equal(model.predict_proba(X[:99]), model.predict_proba(np.array(X[:99])))


@pytest.mark.slow
def test_a_search_holds_no_fold_in_memory(large):
    X, y = large()
    search = SVCCV(Cs=[1.0], gammas=1, kernels=["rbf"], cv=KFold(2, shuffle=True, random_state=0))
    search.set_params(cache_size=8, n_jobs=2).fit(X[:3000], y[:3000])
    assert peak_bytes(lambda: search.fit(X, y)) < X.nbytes / 3
    assert search.best_score_ > 0.99


@pytest.mark.parametrize("cv", [KFold(2), ShuffleSplit(1, test_size=0.5, random_state=0)])
@pytest.mark.parametrize("room_on_disk", [True, False])
def test_folds_hold_the_right_rows(tmp_path, monkeypatch, cv, room_on_disk):
    X = mapped(tmp_path / "X.npy", np.arange(3e6).reshape(-1, 100), order="F")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path if room_on_disk else tmp_path / "absent"))
    for _, test in cv.split(X):
        fold = HostDataset(X).rows_to_score(test)
        assert_array_equal(fold, X[test])
        assert is_mapped(fold) or not room_on_disk
    assert [path.name for path in tmp_path.iterdir()] == ["X.npy"]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    "dtype, order", [("f4", "C"), ("f8", "C"), ("f4", "F"), ("f8", "F"), (">f8", "C"), ("i2", "C")]
)
def test_any_layout_reaches_the_optimum(tmp_path, dtype, order, view):
    X, y = task("SVC", 700, 20, n_classes=3)
    X = mapped(tmp_path / "X.npy", 10 * X, dtype, order)[VIEWS[view]]
    y = y if view == "columns" else y[VIEWS[view]]
    model = SVC(cache_size=0.1).fit(X, y)
    assert_optimal(model, X, y)
    assert_allclose(model.dual_objective_, SVC().fit(np.array(X, float), y).dual_objective_, rtol=1e-5)
    assert not is_mapped(model.support_vectors_)


@pytest.mark.slow
@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("kernel, cache_size", [("rbf", 1), ("rbf", "auto"), ("linear", 1)])
def test_every_estimator_on_weighted_mostly_zero_rows(tmp_path, name, kernel, cache_size):
    X, y = task(name, 2400, 30, density=0.1)
    X, weights = mapped(tmp_path / "X.npy", X + 3 * (np.arange(30) == 0), "f4"), np.arange(len(X)) % 30 / 10
    model = estimator(name, kernel=kernel, cache_size=cache_size).fit(X, y, sample_weight=weights)
    assert_optimal(model, X, y, weights)


def test_a_map_is_known_by_its_memory_and_not_its_class(tmp_path):
    X = mapped(tmp_path / "X.npy", np.ones((4, 3)))
    assert all(map(is_mapped, [X, np.asarray(X).T[1:], np.frombuffer(X.base, np.uint8)]))
    assert not any(map(is_mapped, [X.copy(), X + 1, X[[0, 2]], np.ones(3)]))


def test_a_late_nan_is_found(tmp_path):
    X = np.ones((30_000, 100), np.float32)
    X[-1, -1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        SVC().fit(mapped(tmp_path / "X.npy", X), np.arange(len(X)) % 2)
