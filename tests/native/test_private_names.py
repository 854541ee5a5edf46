"""What the package relies on in Numba and Dask that they do not promise. Each test names the one place that uses it."""

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest

from fastsvm._native import jit, machine


@jit.helper
def _allocating():
    return np.zeros(1)[0]


def test_numba_still_has_the_flag_that_turns_off_reference_counts():
    """If this fails, `jit._register` needs Numba's new name for `_nrt`, or the inner loops will be slower."""
    with pytest.raises(numba.errors.NumbaError, match="NRT"):
        numba.njit(lambda: _allocating())()


def test_numba_still_names_its_cache_files_after_the_function(tmp_path, monkeypatch):
    """If this fails, `jit._discard` needs the new form of the names, or stale and broken files will stay."""

    def doubled(number):
        return 2 * number

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    dispatcher = jit._dispatcher(doubled, "label", {})
    assert dispatcher(2) == 4 and list(tmp_path.rglob("*.*.*"))
    jit._discard(dispatcher, lambda name: dispatcher.py_func.__qualname__ in name)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_numba_still_tells_its_target():
    """If this fails, or importing `machine` does, that module needs Numba's new form of `magic_tuple`."""
    name, *features = machine.TARGET.split(",")
    assert name == (numba.config.CPU_NAME or llvm.get_host_cpu_name())
    assert all(feature[0] in "+-" for feature in features if feature)


def test_a_dask_worker_still_has_its_limit_in_its_memory_manager():
    """If this fails, `machine._dask_worker_bytes` needs Dask's new name for the limit."""
    distributed = pytest.importorskip("distributed")
    options = {"processes": False, "n_workers": 1, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with distributed.Client(memory_limit=1 << 30, protocol="tcp", **options) as client:
        assert client.submit(machine._dask_worker_bytes).result() == 1 << 30
