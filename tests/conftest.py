import pytest

from fastsvm._native import jit


@pytest.fixture(scope="session", autouse=True)
def one_signature_each():
    """A second signature costs users a compile, and lets two processes corrupt one cache index."""
    yield
    assert not {each.py_func.__qualname__: each.signatures for each in jit.dispatchers if len(each.signatures) > 1}
