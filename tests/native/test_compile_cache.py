"""Compiled code on disk is sound, never stale and never needed. Each test works on its own copy of the package."""

import ast
import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fastsvm
from fastsvm._native import jit

pytestmark = pytest.mark.slow

PACKAGE = Path(fastsvm.__file__).parent
PROBE = """
from fastsvm._native.jit import compiled
from fastsvm._solver.far_away import FACTOR

@compiled(dtype_args=1)
def scaled(values):
    return FACTOR * values[0]
"""
CALL_PROBE = """
import sys, numpy as np
from fastsvm._native import jit, probe
results = {int(probe.scaled(np.ones(1, dtype))) for dtype in sys.argv[1:] or ["f8"]}
print(*results, "compiled" if any(d.stats.cache_misses for d in jit.dispatchers) else "loaded")
"""


class Install:
    """Unless it is `complete`, the package imports nothing of itself, and so starts quickly."""

    def __init__(self, folder, complete=False):
        self.package = Path(shutil.copytree(PACKAGE, folder / "fastsvm", ignore=shutil.ignore_patterns("__pycache__")))
        if not complete:
            (self.package / "__init__.py").write_text("")
        (self.package / "_native/probe.py").write_text(PROBE)
        self.set_factor(2)
        self.env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        self.env |= {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}

    def set_factor(self, factor):
        (self.package / "_solver/far_away.py").write_text(f"FACTOR = {factor}\n")

    def start(self, script=CALL_PROBE, *arguments, **env):
        command, folder = [sys.executable, "-c", script, *arguments], self.package.parent
        return subprocess.Popen(command, cwd=folder, env=self.env | env, stdout=subprocess.PIPE, text=True)

    def run(self, *arguments, **env):
        return finish(self.start(*arguments, **env))

    def cached(self):
        return sorted(self.package.parent.rglob("*.nb[ci]"))


def finish(process):
    try:
        output = process.communicate(timeout=300)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return output.strip()


def test_code_is_kept_for_each_processor_until_any_core_file_changes(tmp_path):
    install = Install(tmp_path)
    assert [install.run(), install.run(NUMBA_CPU_NAME="generic"), install.run()] == ["2 compiled"] * 2 + ["2 loaded"]
    old = install.cached()
    install.set_factor(3)
    assert install.run() == "3 compiled"
    assert len(install.cached()) == 2 and not set(old) & set(install.cached())


def test_the_digest_covers_all_that_compiled_code_can_import():
    def imported(path):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("fastsvm"):
                module = PACKAGE.parent.joinpath(*node.module.split("."))
                named = [module, *(module / alias.name for alias in node.names)]
                yield from filter(Path.exists, (name.with_suffix(".py") for name in named))

    reached = {
        path
        for path in PACKAGE.rglob("*.py")
        if re.search(r"jit import .*(compiled|helper|inlined)", path.read_text(encoding="utf-8"))
    }
    while more := {found for path in reached for found in imported(path)} - reached:
        reached |= more
    assert PACKAGE / "_native/simd.py" in reached
    assert reached <= set(jit.SOURCES)


def test_the_cache_survives_racing_processes_and_files_cut_short(tmp_path):
    install, dtypes = Install(tmp_path), ["f4", "f8", "i8"]
    racing = [install.start(CALL_PROBE, *dtypes[first:], *dtypes[:first]) for first in range(3)]
    assert [finish(process).split()[0] for process in racing] == ["2"] * 3
    assert install.run(CALL_PROBE, *dtypes) == "2 loaded"
    assert len(install.cached()) == 2 * len(dtypes)
    for path in install.cached()[::3]:  # one function's code, and another's index
        path.write_bytes(path.read_bytes()[:50])
    assert [install.run(CALL_PROBE, *dtypes) for _ in range(2)] == ["2 compiled", "2 loaded"]


def test_code_from_another_process_is_not_linked_to_the_wrong_helper(tmp_path):
    install = Install(tmp_path, complete=True)
    script = (
        "import sys; from fastsvm import kernels\n"
        "print(*(getattr(kernels, name)()([[1.0, 5]], [[2.0, 3]])[0, 0] for name in sys.argv[1:]))"
    )
    install.run(script, "Linear")
    for path in install.package.rglob("sweep.*.nb[ci]"):  # now each process numbers its first tile's helpers alike
        path.unlink()
    assert install.run(script, "Linear") == "17.0"
    values = install.run(script, "Laplacian", "Linear").split()
    assert [float(value) for value in values] == pytest.approx([math.exp(-3), 17])


def test_a_nested_function_cannot_be_a_helper():
    with pytest.raises(TypeError, match="specialised"):
        jit.helper(lambda: 0)


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
def test_a_full_disk_is_no_obstacle(tmp_path):
    install = Install(tmp_path)
    limit = "import numba, joblib, resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    showing = "; import warnings; warnings.showwarning = lambda message, *more: print(message)"
    assert re.fullmatch(
        r"fastsvm cannot keep .*NUMBA_CACHE_DIR.*\n2 compiled", install.run(limit + showing + CALL_PROBE)
    )
    assert not install.cached()


@pytest.mark.skipif(os.name != "posix", reason="needs HOME")
def test_fits_from_a_read_only_install_with_no_home(tmp_path):
    install, no_folder = Install(tmp_path, complete=True), tmp_path / "file"
    # Permissions do not stop root, but nobody can make a folder where a file is.
    for path in [no_folder, *(init.with_name("__pycache__") for init in install.package.rglob("__init__.py"))]:
        path.touch()
    before = sorted(tmp_path.rglob("*"))
    script = "import fastsvm; print(*fastsvm.SVC().fit([[0], [1]], [4, 7]).predict([[0.1], [0.9]]))"
    assert install.run(script, HOME=str(no_folder), XDG_CACHE_HOME=str(no_folder)) == "4 7"
    assert sorted(tmp_path.rglob("*")) == before


def test_the_names_of_cached_files_are_short_enough_for_windows(tmp_path):
    install = Install(tmp_path)
    install.run()
    assert max(len(path.name) - len("probe") for path in install.cached()) < 42


def test_turning_numba_off_is_named_as_the_cause(tmp_path):
    script = "import fastsvm\ntry: fastsvm.SVC().fit([[0], [1]], [0, 1])\nexcept RuntimeError as error: print(error)"
    assert "Unset NUMBA_DISABLE_JIT" in Install(tmp_path, complete=True).run(script, NUMBA_DISABLE_JIT="1")
