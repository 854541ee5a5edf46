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
