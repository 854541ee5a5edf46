import pytest
from threadpoolctl import threadpool_limits

from fastsvm._native import jit
from fastsvm._tiles.evaluator import Evaluator


@pytest.fixture(scope="session", autouse=True)
def one_signature_each():
    """A second signature costs users a compile, and lets two processes corrupt one cache index."""
    yield
    assert not {each.py_func.__name__: each.signatures for each in jit.dispatchers if len(each.signatures) > 1}


@pytest.fixture(scope="session", autouse=True)
def one_blas_thread():
    """The oracles make many small products, after each of which BLAS's other threads would spin on a busy core."""
    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture
def values_computed(monkeypatch):
    """A list that gains the number of kernel values in each request to the CPU's tiles."""
    counted, sweep = [], Evaluator._sweep

    def counting(self, rows, columns, *rest, **named):
        counted.append(len(rows.indices) * columns.size)
        sweep(self, rows, columns, *rest, **named)

    monkeypatch.setattr(Evaluator, "_sweep", counting)
    return counted


@pytest.fixture
def as_if_large(monkeypatch):
    """Small data goes the way of large data: to the outer loop, and to the packed tiles in predict."""
    monkeypatch.setattr("fastsvm._training.schedule._may_bundle", lambda fit: False)
    monkeypatch.setattr("fastsvm._search.folds.ALWAYS_SHARED", 0)
    monkeypatch.setattr("fastsvm._model.expansion.SMALL_ROWS", 0)
    for module in ("_training.matrix", "_backends.cpu.dataset"):
        monkeypatch.setattr(f"fastsvm.{module}.SMALL_ROWS", 256)


@pytest.fixture(params=["small", "as if large"])
def either_way(request):
    if request.param != "small":
        request.getfixturevalue("as_if_large")
