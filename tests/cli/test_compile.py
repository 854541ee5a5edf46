"""After `fastsvm compile`, nothing is left to compile."""

import re
from pathlib import Path

import pytest
from samples import run

import fastsvm
from fastsvm._native.machine import HAS_INT16_MULTIPLY_ADD

pytestmark = pytest.mark.slow

ONLY_WITH_INT16 = "pack_quantised", "_count_off_grid", "_round", "_interleave"
SOURCE = "\n".join(path.read_text(encoding="utf-8") for path in Path(fastsvm.__file__).parent.rglob("*.py"))


def test_it_calls_every_compiled_function_with_both_kinds_of_float():
    names = run("""
        from fastsvm._cli import main
        from fastsvm._native import jit
        assert main(["compile", "-q"]) == 0
        print(*(each.py_func.__name__ for each in jit.dispatchers))
    """)
    declared = re.findall(r"@compiled\((dtype_args)?.*\ndef (\w+)", SOURCE)
    assert len(declared) > 30
    for has_dtypes, function in declared:
        own = " ".join(
            name.removeprefix(function) for name in names if re.match(rf"{function}_(\d|u?int|float|$)", name)
        )
        needs_int16 = function in ONLY_WITH_INT16
        has_all = own and (not has_dtypes or ("float32" in own and "float64" in own))
        assert has_all or (needs_int16 and not HAS_INT16_MULTIPLY_ADD), function
    kinds = {
        f"_sweep_{comparison}_{sparse}_{dtype}_{dtype}"
        for comparison in range(3)
        for sparse in (False, True)
        for dtype in ("float32", "float64")
    }
    assert kinds <= set(names)


def test_it_fails_if_the_cache_cannot_be_written():
    assert run("""
        import numba
        from fastsvm._cli import main
        compile = numba.njit
        numba.njit = lambda cache=False, **flags: compile(**flags)
        print(main(["compile", "-q"]))
    """) == ["1"]
