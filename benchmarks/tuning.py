"""Measures other values of fastsvm's tuned constants, beside the present ones and in the same run.

    python -m benchmarks.tuning core --data FOLDER --set shrinking._HEADROOM=1.2 --set shrinking._HEADROOM=2

Each module with tuned constants names the workloads that exercise them. One --set is one variant, and may join several
assignments with semicolons. A ratio above 1 means that the variant is quicker.
"""

import argparse
import ast
import inspect
import math
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean
from types import ModuleType
from typing import Any
from unittest import mock

import fastsvm
from benchmarks.races.kernel import runnable
from benchmarks.support import report
from benchmarks.support.workloads import GROUPS, WORKLOADS, Workload

_COMPILERS = ("compiled", "helper", "inlined")


def patches(variant: str) -> list[Any]:
    """What gives each constant its value, in its own module and in those that import it."""
    modules = [module for name, module in sys.modules.items() if name.startswith("fastsvm.")]
    found = []
    for assignment in filter(None, variant.split(";")):
        path, _, value = assignment.strip().partition("=")
        ending, _, name = path.rpartition(".")
        homes = [module for module in modules if module.__name__.endswith(f".{ending}") and hasattr(module, name)]
        if len(homes) != 1:
            raise SystemExit(f"{path} must name one constant, as shrinking._HEADROOM does; it names {len(homes)}.")
        users = homes + [module for module in modules if _imports(module, homes[0].__name__, name)]
        if any(_is_compiled_in(module, name) for module in users):
            raise SystemExit(f"{path} is compiled in. Edit it, and compare the two with `asv continuous`.")
        found += [mock.patch.object(module, name, _value(path, value)) for module in users]
    return found


def _value(path: str, text: str) -> Any:
    try:
        return math.inf if text == "inf" else ast.literal_eval(text)
    except (SyntaxError, ValueError):
        raise SystemExit(f"{path} needs a value: a number, a tuple of numbers, or inf; got {text!r}.") from None


def _imports(module: ModuleType, home: str, name: str) -> bool:
    nodes = (node for node in ast.parse(_source(module)).body if isinstance(node, ast.ImportFrom))
    return any(node.module == home and name in (alias.name for alias in node.names) for node in nodes)


def _source(module: ModuleType) -> str:
    return inspect.getsource(module) if hasattr(module, "__file__") else ""


def _is_compiled_in(module: ModuleType, name: str) -> bool:
    source = _source(module)
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef) and any(getattr(each, "id", "") == name for each in ast.walk(node)):
            is_decorated = any(ast.unparse(each).startswith(_COMPILERS) for each in node.decorator_list)
            if is_decorated or f"helper({node.name}" in source:
                return True
    return False


def compare(workload: Workload, variants: list[str], data: Path | None, repeats: int) -> list[tuple[float, float]]:
    """The least seconds and the held-out score of each variant. They take turns, so that noise falls on them alike."""
    X, y, X_test, y_test = workload.load(data)
    seconds, scores = [math.inf] * len(variants), [math.nan] * len(variants)
    for _ in range(repeats):
        for number, variant in enumerate(variants):
            model = getattr(fastsvm, workload.estimator)(**workload.params)
            with ExitStack() as stack:
                for patch in patches(variant):
                    stack.enter_context(patch)
                began = time.perf_counter()
                model.fit(X, y)
                seconds[number] = min(seconds[number], time.perf_counter() - began)
            if hasattr(model, "score") and math.isnan(scores[number]):
                scores[number] = model.score(X_test, y_test)
    return list(zip(seconds, scores, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="+", choices=[*GROUPS, *WORKLOADS], metavar="WORKLOAD", help="or a group")
    parser.add_argument("--set", action="append", required=True, metavar="MODULE.NAME=VALUE")
    parser.add_argument("--data", type=Path, metavar="FOLDER")
    parser.add_argument("--repeats", type=int, default=3, help="of which the first also compiles (default: 3)")
    options = parser.parse_args()
    fastsvm.SVC()  # which imports every module that a fit uses
    for variant in options.set:  # so that a wrong name is refused at once
        patches(variant)
    print(report.table(["Workload", "Now", *options.set], []))
    ratios = []
    for name in runnable(options.workloads, options.data):
        (now, score), *others = compare(WORKLOADS[name], ["", *options.set], options.data, options.repeats)
        ratios.append([now / seconds for seconds, _ in others])
        cells = (f"{now / seconds:.2f}x, score {own - score:+.4f}" for seconds, own in others)
        print(f"| {name} | {report.seconds(now)} | {' | '.join(cells)} |", flush=True)
    print(f"| Mean | | {' | '.join(f'{geometric_mean(each):.2f}x' for each in zip(*ratios, strict=True))} |")
    print(f"\nOn {report.processor()}.")


if __name__ == "__main__":
    main()
