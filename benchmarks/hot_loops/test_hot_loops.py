"""The inner loops under pytest-benchmark. Each test is the one place that calls its private function."""

import numpy as np
import pytest

from fastsvm import _checks
from fastsvm._engines.evaluator import Evaluator, TargetRows, single_sum
from fastsvm._engines.points import Points
from fastsvm._engines.row_directory import RowDirectory
from fastsvm._engines.spread import Spread
from fastsvm._engines.tiles import padded
from fastsvm._native.threads import Team
from fastsvm._solver import selection
from fastsvm._solver.problem import Variables
from fastsvm._solver.smo import smo

WORKING_SET = 512


def rbf_evaluator(count, features, precise=False):
    points = Points(np.random.default_rng(0).normal(size=(count, features)))
    spread = Spread.measure(_checks.formula("rbf", 1 / features, 0.0, 3), points, np.arange(count))
    return Evaluator(spread, 0, precise), points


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
@pytest.mark.parametrize("precise", [False, True], ids=["float32", "float64"])
@pytest.mark.parametrize("features", [8, 128, 784])
def test_kernel_tile(benchmark, features, precise):
    rows, columns = np.arange(4096), np.arange(256)
    evaluator, points = rbf_evaluator(len(rows), features, precise)
    targets = TargetRows(points, rows, evaluator.pack_targets(points, rows))
    packed, terms = evaluator.pack_columns(points, columns), single_sum(np.ones(len(columns)))

    def sums():
        totals = np.zeros((1, padded(len(rows))))
        evaluator.add_sums(targets, packed, terms, totals, team)
        return totals[0]

    with Team(1) as team:
        totals = timed(benchmark, sums, lambda _: len(rows) * len(columns))
    distances = ((points.head[columns] - points.head[0]) ** 2).sum(axis=1)
    assert totals[0] == pytest.approx(np.exp(-distances / features).sum(), rel=1e-4)


@pytest.mark.benchmark(group="selection: survey, rank and choose", max_time=0.3)
@pytest.mark.parametrize("count", [10_000, 200_000])
def test_selection(benchmark, count):
    variables = fresh_variables(count)
    variables.gain[:] = np.random.default_rng(0).normal(size=count)
    ranks, sides, chosen = np.empty(count, np.int16), np.empty(count, np.int8), np.empty(WORKING_SET, np.int64)

    def select():
        found = selection.survey(variables, 1)
        selection.rank(variables, found.offsets, found.violation, ranks, sides)
        return chosen[: selection.choose(variables, ranks, sides, found.extremes, chosen[:0], 0, chosen)]

    assert np.where(variables.upper > 0, variables.gain, -np.inf).argmax() in timed(benchmark, select, lambda _: count)


@pytest.mark.benchmark(group="SMO: 500 steps", max_time=0.3)
@pytest.mark.parametrize("size", [128, WORKING_SET])
def test_smo_steps(benchmark, size):
    evaluator, points = rbf_evaluator(size, 8)
    with Team(1) as team:
        block = evaluator.square(points, np.arange(size), team)
    variables = fresh_variables(size)

    def steps():
        variables.coef[:] = 0
        return smo(block, variables, np.zeros(1), 2.0, 1e-6, 500)[0]

    assert timed(benchmark, steps, lambda taken: taken) == 500


@pytest.mark.benchmark(group="row cache: look up 256 rows, and admit those missed", max_time=0.3)
@pytest.mark.parametrize("capacity", [1_000, 10_000])
def test_row_cache(benchmark, capacity):
    directory, rng = RowDirectory(2 * capacity, capacity), np.random.default_rng(0)

    def look_up():
        rows = rng.choice(2 * capacity, 256, replace=False)
        with directory.holding(rows, lambda missing, slots: None):
            return rows

    with directory.reading(timed(benchmark, look_up, len)) as slots:
        assert (slots >= 0).all()
