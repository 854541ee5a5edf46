"""The SIMD code is right for each shape of register. Numba picks its target at import, so each gets a process."""

import os
import platform
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import assert_optimal, gram
from samples import embeddings, rows, task
from test_coarse import check_bounds

from fastsvm import SVC, NuSVC, _checks
from fastsvm._model import tile_predictor
from fastsvm._native import jit, machine
from fastsvm._native.arrays import FLOAT32, FLOAT64, padded
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.bounds import KernelBounds
from fastsvm._tiles.coarse import CoarseEvaluator
from fastsvm._tiles.evaluator import Evaluator, RowSet, single_sum
from fastsvm._tiles.kernel_spec import KERNEL_NAMES
from fastsvm._tiles.points import Layout
from fastsvm._training import schedule

pytestmark = pytest.mark.slow

# Given only a name, Numba would keep the host's features.
X86_TARGETS = {
    "haswell": ("+avx,+avx2,+fma,+bmi2", 32),
    "alderlake": ("+avx,+avx2,+fma,+bmi2,+avxvnni", 32),
    "skylake-avx512": ("+avx,+avx2,+fma,+bmi2,+avx512f,+avx512dq,+avx512bw,+avx512vl", 64),
}
needs_x86 = pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="needs an x86 host")


def check_tiles(kernel, width, density, dtype, step=0.0):
    X, options = rows(203, width, density)[0], {"gamma": 0.5 / width, "coef0": 0.5 * (kernel != "linear"), "degree": 3}
    X = np.rint(X / step) * step if step else abs(X) if kernel == "chi2" else X
    data = X if density == 1 else sp.csr_array(X)
    spec, everyone = _checks.kernel_spec(kernel, **options), np.arange(len(X))
    points = Layout.choose(data, spec.length_scale).split(data)
    assert bool(points.sparse_width) == (density < 1)
    bounds = KernelBounds.measure(spec, points, everyone, spec.by_distance)
    if step:
        bounds = replace(bounds, step=step, centre=np.zeros(width))
    evaluator = Evaluator(bounds, points.sparse_width, dtype)
    weights, totals = np.cos(np.arange(101)), np.zeros((1, padded(len(X))))
    with ThreadPool(1) as pool:
        square = evaluator.block(points, everyone, pool)
        columns = evaluator.pack_columns(points, everyone[:101])
        evaluator.add_sums(RowSet(points, everyone), columns, single_sum(weights), totals, pool)
    expected = gram(X, X, kernel, **options)
    error = (1e-13 if dtype == FLOAT64 else 3e-6) * np.abs(expected).max()
    assert square.dtype == dtype
    np.testing.assert_allclose(square[:, : len(X)], expected, rtol=0, atol=error)
    np.testing.assert_allclose(totals[0, : len(X)], expected[:, :101] @ weights, rtol=0, atol=10 * error)


def check_every_tile():
    for kernel in KERNEL_NAMES:
        for width, density in [(3, 1), (70, 1), (70, 0.1)]:
            for dtype in (FLOAT32, FLOAT64):
                check_tiles(kernel, width, density, dtype)
    check_tiles("rbf", 301, 1, FLOAT32, step=0.01)


def check_each_comparison():
    """Every SIMD operation, in half the variants, because each takes seconds to compile."""
    check_tiles("rbf", 3, 1, FLOAT32)
    check_tiles("rbf", 70, 1, FLOAT64)
    check_tiles("sigmoid", 70, 0.1, FLOAT32)
    check_tiles("poly", 70, 0.1, FLOAT32)
    check_tiles("laplacian", 70, 0.1, FLOAT64)
    check_tiles("tanimoto", 70, 0.1, FLOAT32)
    check_tiles("chi2", 70, 1, FLOAT32)
    check_tiles("rbf", 301, 1, FLOAT32, step=0.01)


def check_solvers():
    X, y = task("SVC", 700)
    for model in (SVC(), NuSVC(), SVC(precision="float64")):
        assert_optimal(model.fit(X, y), X, y)
    X, y = X[:200] * [1, 10, 100, 1000, 0.1], y[:200]
    assert_optimal(SVC(kernel="linear", C=100).fit(X, y), X, y)
    assert any("newton" in each.py_func.__module__ for each in jit.dispatchers)


def check_screening():
    """Without AVX2 there are no coarse values, and classes that outgrow the cache are screened with exact ones."""
    schedule.LEAST_SCREENED = tile_predictor._LEAST_COARSE_VECTORS = 500
    X, y = embeddings(2400, 160, 3)
    model = SVC(C=10, multiclass="mixed", cache_size=8).fit(X, y)
    assert_optimal(model, X, y)
    np.testing.assert_array_equal(model.predict(X), model.decision_function(X).argmax(axis=1))
    compiled = " ".join(each.py_func.__name__ for each in jit.dispatchers)
    assert "_copy_rows_to_columns" in compiled and ("_sweep_coarse" in compiled) == machine.HAS_INT16_MULTIPLY_ADD
    if machine.HAS_INT16_MULTIPLY_ADD:
        check_bounds()


def compile_without_running():
    compile_for_real = jit._compile

    def compile_only(*arguments):
        signatures.extend(compile_for_real(*arguments).signatures)
        return lambda *_: None

    signatures, jit._compile = [], compile_only
    X = rows(64, 20)[0]
    points, everyone, spec = Layout().split(X), np.arange(len(X)), _checks.kernel_spec("rbf")
    for dtype, step in [(FLOAT32, 0.0), (FLOAT64, 0.0), (FLOAT32, 0.1)]:
        with ThreadPool(1) as pool:
            Evaluator(KernelBounds(spec, X[0], X[:, 0], X[:, 0], step=step), 0, dtype).block(points, everyone, pool)
    if machine.HAS_INT16_MULTIPLY_ADD:
        with ThreadPool(1) as pool:
            coarse = CoarseEvaluator(KernelBounds(spec, X[0], X[:, 0], X[:, 0]), points, pool)
            coarse.block(coarse.points, everyone, pool)
    assert len(signatures) >= 6


def run_for(name, features, register_bytes, action):
    run_with({"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}, register_bytes, action)


def run_with(settings, register_bytes, action):
    env = os.environ | settings
    env["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[1]), *filter(None, [env.get("PYTHONPATH")])])
    command = [sys.executable, __file__, str(register_bytes), action]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


def test_tiles_on_this_processor():
    check_every_tile()


def test_generic_processor():
    run_for("generic", "", 16, "run")


@needs_x86
@pytest.mark.parametrize("name", X86_TARGETS)
def test_x86_processor(name):
    features, register_bytes = X86_TARGETS[name]
    runnable = set(features.split(",")) <= set(machine.TARGET.split(","))
    run_for(name, features, register_bytes, "run" if runnable else "compile")


@needs_x86
def test_numbas_setting_that_turns_off_avx():
    """Features that Numba leaves on, such as FMA, can bring back the registers of AVX, but not those of AVX-512."""
    run_with({"NUMBA_ENABLE_AVX": "0"}, "16 32", "tile")


@needs_x86
@pytest.mark.parametrize(
    ("name", "features", "register_bytes"),
    [("haswell", "", 32), ("skylake-avx512", "+avx512dq,-avx512f", 32), ("skylake-avx512", "+avx512dq", 64)],
)
def test_features_that_others_imply_or_rule_out(name, features, register_bytes):
    run_for(name, features, register_bytes, "compile")


if __name__ == "__main__":
    assert str(machine.REGISTER_BYTES) in sys.argv[1].split()
    if sys.argv[2] == "run":
        check_each_comparison()
        check_solvers()
        check_screening()
    elif sys.argv[2] == "tile":
        check_tiles("rbf", 70, 1, FLOAT32)
    else:
        compile_without_running()
