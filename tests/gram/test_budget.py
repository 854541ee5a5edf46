"""The memory that a fit takes for its caches."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_array_equal
from samples import run, task

from fastsvm import SVC
from fastsvm._gram import budget
from fastsvm._gram.budget import MemoryBudget
from fastsvm._native import machine


@pytest.mark.skipif(sys.platform == "win32", reason="has no cgroups")
@pytest.mark.parametrize(
    "own, files, megabytes",
    [
        ("0::/", {"memory.max": 300 << 20}, 300),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 200 << 20, "c/memory.max": 1}, 200),
        (
            "5:memory:/a\n4:cpu,cpuacct:/b",
            {"memory/a/memory.limit_in_bytes": 100 << 20, "memory/b/memory.limit_in_bytes": 1},
            100,
        ),
        ("5:memory:/outside", {"memory/memory.limit_in_bytes": 400 << 20}, 400),
        ("5:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, None),
        ("0::/a", {"a/memory.max": 900 << 20, "a/memory.high": 500 << 20}, 500),
        ("9:pids:/b\n5:cpu,memory:/a\n0::/b", {"memory/a/memory.limit_in_bytes": 600 << 20}, 600),
        ("nonsense", {}, None),
    ],
)
def test_the_cache_is_a_share_of_the_containers_memory(tmp_path, monkeypatch, request, own, files, megabytes):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    machine._container_bytes.cache_clear()
    request.addfinalizer(machine._container_bytes.cache_clear)
    memory = megabytes << 20 if megabytes else os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    assert SVC()._budget().size == pytest.approx(memory / 3, abs=1)
    assert SVC(cache_size=1e9)._budget().size < memory


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(("limit", "usage"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_fit_keeps_to_ulimit(limit, usage):
    assert run(f"""
        import psutil, resource, fastsvm
        from samples import task
        X, y = task("SVC", 14_000, 150)  # all of its kernel rows would take 750 MB
        fastsvm.SVC(n_jobs=2).fit(X[:3000], y[:3000])
        most = psutil.Process().memory_info().{usage} + (600 << 20)
        resource.setrlimit(resource.{limit}, (most, most))
        for size in "auto", 1e6:
            print(fastsvm.SVC(n_jobs=2, cache_size=size).fit(X, y).fit_status_)
    """) == ["0", "0"]


def test_a_failed_allocation_means_a_smaller_cache(monkeypatch):
    X, y = task("SVC", 3000, 200)
    expected, allocate, granted = SVC().fit(X, y).dual_coef_, budget.aligned_empty, []

    def limited(shape, dtype):
        if shape[0] > 1000:
            raise MemoryError
        granted.append(shape[0])
        return allocate(shape, dtype)

    monkeypatch.setattr(budget, "aligned_empty", limited)
    assert_array_equal(SVC().fit(X, y).dual_coef_, expected)
    assert granted[0] == 750


def test_fits_on_several_threads_share_the_automatic_budget():
    def begin(_):
        entered = MemoryBudget(1000, set_by_user=False).__enter__()
        return entered, entered.reserve(entered, 1000, 0, share=0.9)

    with ThreadPoolExecutor(1) as threads:
        budgets, sizes = zip(*threads.map(begin, range(3)), strict=True)
    with MemoryBudget(1000) as own:
        assert own.reserve(own, 1000, 0, share=0.9) == 900
    for each in budgets:
        each.__exit__()
    assert sum(sizes) <= 1000 and min(sizes) > 0
    with MemoryBudget(1000, set_by_user=False) as later:
        assert later.reserve(later, 1000, 0, share=0.9) == 900


def test_a_fit_in_a_dask_task_keeps_to_its_workers_limit():
    distributed = pytest.importorskip("distributed")
    options = {
        "processes": False,
        "n_workers": 1,
        "dashboard_address": "127.0.0.1:0",
        "host": "127.0.0.1",
        "protocol": "tcp",
    }
    with distributed.Client(memory_limit=3 << 30, **options) as client:
        size = client.submit(lambda: SVC()._budget().size).result()
    assert size == min(3 << 30, machine.memory_bytes()) // 3
