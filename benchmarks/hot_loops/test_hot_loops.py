"""The inner loops under pytest-benchmark. Each test is the one place that calls its private function."""

import numpy as np
import pytest

from fastsvm import _checks
from fastsvm._costs import FLOP_NS
from fastsvm._gram import row_loops
from fastsvm._gram.lru import LRUIndex
from fastsvm._native.arrays import FLOAT32, FLOAT64, padded
from fastsvm._native.threads import ThreadPool
from fastsvm._solver.newton.cholesky import Cholesky
from fastsvm._solver.newton.stepwise import newton
from fastsvm._solver.qp.kkt import check_kkt, rank_variables
from fastsvm._solver.qp.problem import Variables
from fastsvm._solver.smo.selection import take_best
from fastsvm._solver.smo.steps import smo
from fastsvm._tiles.bounds import KernelBounds
from fastsvm._tiles.coarse import CoarseEvaluator
from fastsvm._tiles.evaluator import Evaluator, RowSet, single_sum
from fastsvm._tiles.points import Points
from fastsvm._tiles.weight_vector import project

WORKING_SET = 512


def rbf_evaluator(count, features, dtype=FLOAT32):
    points = Points(np.random.default_rng(0).normal(size=(count, features)))
    bounds = KernelBounds.measure(
        _checks.kernel_spec("rbf", 1 / features, 0.0, 3), points, np.arange(count), centred=True
    )
    if dtype is not None:
        return Evaluator(bounds, 0, dtype), points
    with ThreadPool(1) as pool:
        coarse = CoarseEvaluator(bounds, points, pool)
    return coarse, coarse.points


def fresh_variables(count):
    """A two-class problem with C=10, before its first step."""
    signs = np.resize([1.0, -1.0], count)
    return Variables(np.zeros(count), signs, 10 * signs.clip(max=0), 10 * signs.clip(min=0), np.zeros(count, np.int8))


def timed(benchmark, action, units):
    """Time `action` once compiled. `units(result)` is the work that a call does."""
    action()
    result = benchmark(action)
    if benchmark.stats:
        benchmark.extra_info["ns_a_unit"] = 1e9 * benchmark.stats["min"] / units(result)
    return result


@pytest.mark.benchmark(group="kernel tile: 4096 x 256 values", max_time=0.3)
@pytest.mark.parametrize("dtype", [None, FLOAT32, FLOAT64], ids=["coarse", "float32", "float64"])
@pytest.mark.parametrize("features", [8, 128, 784])
def test_kernel_tile(benchmark, features, dtype):
    rows, columns = np.arange(4096), np.arange(256)
    evaluator, points = rbf_evaluator(len(rows), features, dtype)
    row_set = RowSet(points, rows, evaluator.pack_rows(points, rows))
    packed, weights = evaluator.pack_columns(points, columns), single_sum(np.ones(len(columns)))

    def sums():
        totals = np.zeros((1, padded(len(rows))))
        evaluator.add_sums(row_set, packed, weights, totals, pool)
        return totals[0]

    with ThreadPool(1) as pool:
        totals = timed(benchmark, sums, lambda _: len(rows) * len(columns))
    X = rbf_evaluator(len(rows), features)[1].dense
    distances = ((X[columns] - X[0]) ** 2).sum(axis=1)
    assert totals[0] == pytest.approx(np.exp(-distances / features).sum(), rel=1e-2 if dtype is None else 1e-4)


@pytest.mark.benchmark(group="selection: check, rank and take the best", max_time=0.3)
@pytest.mark.parametrize("count", [10_000, 200_000])
def test_selection(benchmark, count):
    variables = fresh_variables(count)
    variables.gradient[:] = np.random.default_rng(0).normal(size=count)
    ranks, sides, chosen = np.empty(count, np.int16), np.empty(count, np.int8), np.empty(WORKING_SET, np.int64)

    def select():
        kkt = check_kkt(variables, 1)
        rank_variables(variables, kkt.biases, kkt.violation, ranks, sides)
        return chosen[: take_best(variables, ranks, sides, kkt.extremes, chosen[:0], 0, chosen)]

    assert np.where(variables.upper > 0, variables.gradient, -np.inf).argmax() in timed(
        benchmark, select, lambda _: count
    )


@pytest.mark.benchmark(group="SMO: 500 steps", max_time=0.3)
@pytest.mark.parametrize("size", [128, WORKING_SET])
def test_smo_steps(benchmark, size):
    evaluator, points = rbf_evaluator(size, 8)
    with ThreadPool(1) as pool:
        block = evaluator.block(points, np.arange(size), pool)
    variables = fresh_variables(size)

    def steps():
        variables.alpha[:] = 0
        return smo(block, variables, np.zeros(1), 2.0, 1e-6, 500)[0]

    assert timed(benchmark, steps, lambda taken: taken) == 500


@pytest.mark.benchmark(group="row cache: look up 256 rows, and admit those missed", max_time=0.3)
@pytest.mark.parametrize("capacity", [1_000, 10_000])
def test_row_cache(benchmark, capacity):
    index, rng = LRUIndex(2 * capacity, capacity), np.random.default_rng(0)

    def look_up():
        rows = rng.choice(2 * capacity, 256, replace=False)
        with index.admitting(rows, lambda missing, slots: None):
            return rows

    with index.reading(timed(benchmark, look_up, len)) as slots:
        assert (slots >= 0).all()


@pytest.mark.benchmark(group="Newton: 100 steps, in modelled operations", max_time=0.3)
def test_newton(benchmark):
    evaluator, points = rbf_evaluator(WORKING_SET, 8, FLOAT64)
    with ThreadPool(1) as pool:
        block = evaluator.block(points, np.arange(WORKING_SET), pool)
    variables = fresh_variables(WORKING_SET)

    def steps():
        variables.alpha[:] = (variables.lower + variables.upper) / 2
        return newton(block, variables, 1, 1e-9, 100, np.inf, lambda: True)

    assert timed(benchmark, steps, lambda result: result[1] / FLOP_NS)[0] == 100


@pytest.mark.benchmark(group="Cholesky: 2,048 rows, in multiply-adds", max_time=0.3)
def test_cholesky(benchmark):
    evaluator, points = rbf_evaluator(2048, 8, FLOAT64)
    rows = np.arange(2048)
    with ThreadPool(1) as pool:
        block = evaluator.block(points, rows, pool)

        factor = timed(benchmark, lambda: Cholesky.of(block, rows, 1e-6, pool), lambda _: len(rows) ** 3 / 6)
    assert factor.reciprocal_diagonal().all()


@pytest.mark.benchmark(group="stored rows: 256 of 32,768 values", max_time=0.3)
@pytest.mark.parametrize("action", ["read", "copy", "store"])
def test_stored_rows(benchmark, action):
    matrix, rows, some = np.ones((2048, 32_768), np.float32), np.arange(0, 2048, 8), np.arange(0, 32_768, 8)
    out = np.empty((len(rows), len(some)), np.float32)

    def read():
        totals = np.zeros(matrix.shape[1])
        row_loops.add_rows(matrix, rows, np.full(len(rows), 1 / len(rows)), totals, pool)
        return totals[0], len(rows) * len(totals)

    def copy():
        row_loops.gather(matrix, rows, some, out, np.arange(len(rows)), pool)
        return out[0, 0], out.size

    def store():
        return np.ones(matrix.shape, np.float32)[0, 0], matrix.size

    with ThreadPool(1) as pool:
        assert timed(benchmark, {"read": read, "copy": copy, "store": store}[action], lambda result: result[1])[0] == 1


@pytest.mark.benchmark(group="packing: 4096 x 128 features", max_time=0.3)
def test_packing(benchmark):
    evaluator, points = rbf_evaluator(4096, 128)
    assert timed(benchmark, lambda: evaluator.pack_rows(points, np.arange(4096)), lambda _: 4096 * 128).size == 4096


@pytest.mark.benchmark(group="projection onto w: 20,000 rows", max_time=0.3)
@pytest.mark.parametrize("features", [8, 128])
def test_projection(benchmark, features):
    points, w, rows = rbf_evaluator(20_000, features)[1], np.ones(features), np.arange(20_000)
    with ThreadPool(1) as pool:
        scores = timed(benchmark, lambda: project(points, rows, w, np.zeros(features), pool), len)
    assert scores == pytest.approx(points.dense.sum(axis=1))
