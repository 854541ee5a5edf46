"""How kernel values are stored and problems are run, as `verbose` reports it; and limits that are not reached."""

import re
import time
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import assert_optimal
from samples import rows, task

from fastsvm import SVC, SVCCV, LocalSVC
from fastsvm._training import solving


def classes(count, n_classes, width=8):
    rng = np.random.default_rng(0)
    y = np.arange(count) % n_classes
    return rng.standard_normal((n_classes, width))[y] + rng.standard_normal((count, width)), y


# The rows, classes and features; the parameters; and what is printed about the problems and about the values.
SCHEDULES = {
    "tiny": ((200, 2), {}, "1, 1 of them in bundles", "float64, held as one block"),
    "small": ((1000, 3), {}, "3, 1 at a time", "float32, held as one block"),
    "cheap": ((3000, 2), {}, "1", "float32, cached if they are needed again and again"),
    "whole": ((3000, 10), {}, "10, 2 at a time", "float32, all cached at once if memory allows"),
    "lockstep": (
        (3000, 10),
        {"cache_size": 10},
        "10, 10 at a time in lockstep",
        "float32, cached if they are needed again and again",
    ),
    "costly, half fit": ((3000, 4, 300), {"cache_size": 20}, "4, 2 at a time", "float32, cached within cache_size"),
    "pairs": (
        (6000, 3),
        {"multiclass": "ovo"},
        "3, 2 at a time",
        "float32, cached if they are needed again and again for each pair",
    ),
    "wide pairs": (
        (3300, 3, 300),
        {"multiclass": "ovo"},
        "3, 2 at a time",
        "float32, cached within cache_size for each class",
    ),
    "small pairs": (
        (200, 20),
        {"multiclass": "ovo"},
        "190, 190 of them in bundles, 1 at a time",
        "float64, held as one block for each pair",
    ),
    "small linear pairs": (
        (3000, 5),
        {"kernel": "linear", "multiclass": "ovo"},
        "10, 2 at a time",
        "float32, held as one block for each pair",
    ),
    "linear": (
        (3000, 2),
        {"kernel": "linear"},
        "1, 1 of them started by the linear solver",
        "float32, computed when needed",
    ),
}


def fitted(model, X, y, capfd):
    """The model, and the schedules that it printed."""
    model.set_params(verbose=True, n_jobs=2).fit(X, y)
    return model, re.findall(r"Binary problems: [^\r\n]*", capfd.readouterr().err)


@pytest.mark.parametrize("case", SCHEDULES)
def test_the_schedule_is_printed_and_no_limit_changes_it_or_a_bit_until_it_is_reached(case, capfd):
    shape, options, problems, values = SCHEDULES[case]
    line = f"Binary problems: {problems}. Kernel values: {values}."
    X, y = classes(*shape)
    options = {"multiclass": "ovr"} | options
    free, printed = fitted(SVC(**options), X, y, capfd)
    assert printed == [line]
    for limit in ({"max_time": 3600}, {"max_iter": int(free.n_iter_.max()) + 1}):
        limited, printed = fitted(SVC(**options, **limit), X, y, capfd)
        assert printed == [line]
        assert_array_equal(limited.dual_coef_, free.dual_coef_)


def test_the_whole_matrix_is_not_begun_if_it_would_overrun_max_time(capfd, monkeypatch):
    monkeypatch.setattr("fastsvm._training.matrix.KernelMatrix.product_seconds", lambda self, n_columns: n_columns)
    for max_time, is_whole in ((4000, True), (2000, False)):
        _, printed = fitted(SVC(multiclass="ovr", max_time=max_time), *classes(3000, 10), capfd)
        assert ("at once" in printed[0]) == is_whole


def test_pairs_of_different_sizes_keep_what_is_printed(capfd, monkeypatch):
    seen, solve = [], solving.solve
    monkeypatch.setattr(solving, "solve", lambda qp, gram, *rest: seen.append(gram) or solve(qp, gram, *rest))
    y = np.repeat(np.arange(4), [50, 50, 500, 2500])
    _, printed = fitted(SVC(), np.random.default_rng(0).standard_normal((len(y), 4)) + y[:, None], y, capfd)
    assert printed[0].split("Kernel values: ")[1].split("; ") == [
        "float64, held as one block for each pair (1 of the problems)",
        "float32, held as one block for each pair (2 of the problems)",
        "float32, cached if they are needed again and again for each pair (3 of the problems).",
    ]
    kinds = Counter(f"{gram.dtype} {type(gram).__name__}" for gram in seen)
    assert "1 of them in bundles" in printed[0]
    assert kinds == {"float32 StoredGram": 2, "float32 CachedGram": 3}


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"gamma": 2.0, "C": 10}, {"C": 3000}], ids=["neighbourhoods", "stages"])
def test_a_limit_on_steps_that_is_only_just_enough_changes_no_bit(options):
    X, y = task("SVC", 6000, n_classes=2 if "gamma" in options else 6)
    free = SVC(multiclass="ovr", **options).fit(X, y)
    limited = SVC(multiclass="ovr", max_iter=int(free.n_iter_.max()) + 1, **options).fit(X, y)
    assert_array_equal(limited.dual_coef_, free.dual_coef_)


@pytest.mark.parametrize("model", [SVCCV(Cs=[1], gammas=[0.1], cv=2), LocalSVC(cell_size=100)], ids=["search", "local"])
def test_a_search_and_a_local_fit_print_one_schedule(model, capfd):
    assert len(fitted(model, *classes(1000, 2), capfd)[1]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("spare", [2.5, 1.5])
def test_one_hard_problem_among_many_gets_the_time_that_it_needs(spare, monkeypatch):
    """The clock here moves only with the steps of the problem that has many support vectors."""
    X, y = task("SVC", 3000)
    rare, names = classes(300, 6, X.shape[1])
    X, y = np.r_[X, 30 + rare], np.r_[y, 2 + names]
    now = [0.0]

    class Timed(solving.Monitor):
        def __init__(self, *arguments):
            super().__init__(*arguments, _began=now[0])  # its default is bound to the real clock

        def record(self, update):
            now[0] += 1e-2 * update.steps * (self.n_support > 200)
            super().record(update)

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(solving, "Monitor", Timed)
    free = SVC(C=100, multiclass="ovo", n_jobs=1).fit(X, y)
    limited = SVC(C=100, multiclass="ovo", n_jobs=1, max_time=spare * now[0]).fit(X, y)
    assert_optimal(limited, X, y)
    assert np.array_equal(limited.dual_coef_, free.dual_coef_) == (spare > 2)


def test_the_cache_saves_computing_costly_rows_again(values_computed):
    X, target = rows(4000, 200)
    counts = []
    for cache_size in ("auto", 0.01):
        values_computed.clear()
        SVC(C=10, cache_size=cache_size).fit(X, target > 0)
        counts.append(sum(values_computed))
    assert counts[0] < 0.6 * counts[1]
