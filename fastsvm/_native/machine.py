"""The cores, memory and vector registers that this process may use."""

import math
import multiprocessing
import os
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import joblib
import llvmlite.binding as llvm
import psutil
from numba.core.registry import cpu_target

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def thread_count(n_jobs: int | None) -> int:
    """Threads for an `n_jobs` value: None and -1 are all that are available, -2 all but one."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    available = joblib.cpu_count()  # knows affinity and container quotas
    openmp_limit = (_USERS_ENVIRONMENT if _has_local_cluster() else os.environ).get("OMP_NUM_THREADS", "")
    for value in (openmp_limit, os.environ.get("NUMBA_NUM_THREADS", "")):  # joblib sets these in its workers
        limit = value.split(",")[0].strip()  # OpenMP allows a count for each level
        if limit.isdecimal() and int(limit) > 0:
            available = min(available, int(limit))
    return max(1, available + 1 + (n_jobs or -1))


def _has_local_cluster() -> bool:
    """Whether Dask has left OMP_NUM_THREADS=1 here for its workers to inherit. It sets the malloc variable with it."""
    is_limited = os.environ.get("OMP_NUM_THREADS") == "1" and "MALLOC_TRIM_THRESHOLD_" in os.environ
    return is_limited and "distributed" in sys.modules and multiprocessing.parent_process() is None


_USERS_ENVIRONMENT = psutil.Process().environ() if _has_local_cluster() else dict(os.environ)


def memory_bytes() -> int:
    """The most memory that this process may hold: the least of the limits of its machine, container and worker."""
    return int(min(_container_bytes(), _dask_worker_bytes(), *(limit for limit, _ in _resource_limits())))


def memory_share_bytes() -> int:
    """`memory_bytes`, but in one of joblib's workers no greater a share of the machine's than it has of the cores."""
    is_worker = multiprocessing.parent_process() is not None and "OMP_NUM_THREADS" in os.environ
    share = thread_count(None) / joblib.cpu_count() if is_worker else 1.0
    return min(memory_bytes(), int(share * _container_bytes()))


def address_space_left() -> float:
    """The bytes that can still be allocated under `ulimit -v` and `ulimit -d`, which count untouched pages too."""
    left = (limit - getattr(psutil.Process().memory_info(), usage, 0) for limit, usage in _resource_limits())
    return max(0, min(left, default=math.inf))


def _resource_limits() -> list[tuple[int, str]]:
    """Each limit that is set, with psutil's name for the usage that it limits."""
    if sys.platform == "win32":
        return []
    import resource

    limits = [(resource.getrlimit(resource.RLIMIT_AS)[0], "vms"), (resource.getrlimit(resource.RLIMIT_DATA)[0], "data")]
    return [(limit, usage) for limit, usage in limits if limit != resource.RLIM_INFINITY]


def _dask_worker_bytes() -> float:
    """Dask has no other name for the limit than its worker's `memory_manager`."""
    if sys.modules.get("distributed"):
        with suppress(ValueError):  # this is not one of Dask's tasks
            return sys.modules["distributed"].get_worker().memory_manager.memory_limit or math.inf
    return math.inf


@cache
def _container_bytes() -> int:
    """The least of the machine's memory and the limits of this process's cgroup and of each above it.

    Neither psutil nor joblib reads these. Dask reads only the root's, and so misses the limit of a Slurm job.
    """
    limits = [int(psutil.virtual_memory().total)]
    own = Path()
    with suppress(OSError, IndexError):  # version 1 names the controller, and comes before version 2
        own = Path(re.findall(r"^\d+:(?:[^:]*memory[^:]*)?:/(.*)", _OWN_CGROUPS.read_text(), re.MULTILINE)[0])
    for group in (own, *own.parents):
        for name in ("{}/memory.max", "{}/memory.high", "memory/{}/memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # absent, or "max"
                limits.append(int((_CGROUP_ROOT / name.format(group)).read_text()))
    return min(limits)


# We look at what LLVM makes of this. The list of features is no guide, because the name and each feature imply others.
_PROBE = """
define <16 x float> @floats(<16 x float> %x) { %y = fadd <16 x float> %x, %x  ret <16 x float> %y }
define <8 x i32> @integers(<8 x i32> %x) { %y = mul <8 x i32> %x, %x  ret <8 x i32> %y }
define <8 x double> @conversion(<8 x i64> %x) { %y = sitofp <8 x i64> %x to <8 x double>  ret <8 x double> %y }
declare i32 @llvm.vector.reduce.add.v32i32(<32 x i32>)
define i32 @bytes(<32 x i8> %x, <32 x i8> %y) {
  %u = zext <32 x i8> %x to <32 x i32>  %s = sext <32 x i8> %y to <32 x i32>  %p = mul <32 x i32> %u, %s
  %sum = call i32 @llvm.vector.reduce.add.v32i32(<32 x i32> %p)  ret i32 %sum
}
"""
# Numba has no public name for the target that its settings lead to. Asking also fixes it for this process.
_TRIPLE, _NAME, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
_MACHINE = llvm.Target.from_triple(_TRIPLE).create_target_machine(_NAME, _FEATURES)
_ASSEMBLY = _MACHINE.emit_assembly(llvm.parse_assembly(_PROBE))

TARGET = f"{_NAME},{_FEATURES}"
REGISTER_BYTES = 64 if "%zmm" in _ASSEMBLY else 32 if "%ymm" in _ASSEMBLY else 16
REGISTER_COUNT = 32 if REGISTER_BYTES == 64 or _TRIPLE.startswith(("arm64", "aarch64")) else 16
HAS_INT16_MULTIPLY_ADD = bool(re.search(r"vpmulld.*%ymm", _ASSEMBLY))  # AVX2
HAS_INT8_MULTIPLY_ADD = "vpdpbusd" in _ASSEMBLY  # VNNI
HAS_FLOAT_SCALING = bool(re.search(r"vcvtqq2pd.*%zmm", _ASSEMBLY))  # AVX-512DQ, which can split a power of two
