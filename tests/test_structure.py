"""The shape of the package, as docs/solver.md describes it."""

import ast
import doctest
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fastsvm

PACKAGE = Path(fastsvm.__file__).parent
MANUAL = (Path(__file__).parent.parent / "docs" / "solver.md").read_text("utf-8")
# From the top down. A part may import only from the parts after it.
LAYERS = """__main__ _cli __init__ _patch _api plot _plot _explain io _resampling _estimators _search _tables kernels
_training _model _backends _linear _solver _gram _checks _tiles _native _costs""".split()  # noqa: SIM905
SOURCES = {path.relative_to(PACKAGE): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}


def imports(path):
    """The full name of everything that a module imports from fastsvm."""
    for node in ast.walk(ast.parse(SOURCES[path])):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names if (prefix + alias.name).startswith("fastsvm"))


def test_imports_run_one_way():
    def depth(part):
        return LAYERS.index(part.removesuffix(".py") or "__init__")

    upward = [
        (str(path), name)
        for path in SOURCES
        for name in imports(path)
        if depth(f"{name}.".split(".")[1]) < depth(path.parts[0])
    ]
    assert upward == []


def test_the_solvers_folders_import_only_from_those_below():
    below = {"qp": (), "state": ("qp",), "smo": ("qp", "state"), "newton": ("qp", "state")}
    for path in (path for path in SOURCES if path.parts[0] == "_solver" and len(path.parts) > 2):
        folders = {name.split(".")[2] for name in imports(path) if name.startswith("fastsvm._solver")}
        assert folders <= {path.parts[1], *below[path.parts[1]]}, path


def test_the_solver_and_the_back_ends_meet_only_at_the_seam():
    allowed = (
        "fastsvm._solver.",
        "fastsvm._native.",
        "fastsvm._costs.",
        "fastsvm._gram.seam.Request",
        "fastsvm._gram.seam.Solving",
        "fastsvm._gram.seam.Gram",
        "fastsvm._gram.seam.Traits",
        "fastsvm._gram.seam.alone",
        "fastsvm._gram.seam.ScreenedGram",
        "fastsvm._gram.seam.HeldGram",
    )
    for path, text in SOURCES.items():
        if path.parts[0] == "_solver":
            assert [name for name in imports(path) if not name.startswith(allowed)] == [] and "_backend" not in text, (
                path
            )
        if path.parts[0] == "_backends":
            assert [name for name in imports(path) if "._solver" in name] == [], path


def test_modelled_costs_are_defined_in_one_file():
    assert [str(path) for path, text in SOURCES.items() if re.search(r"^\w+_NS\b.* = ", text, re.M)] == ["_costs.py"]


def test_the_commands_that_measure_constants_again_name_real_benchmarks():
    folder = Path(__file__).parent.parent / "benchmarks"
    workloads = (folder / "support" / "workloads.py").read_text("utf-8")
    tracked = "".join(path.read_text("utf-8") for path in (folder / "tracked").glob("*.py"))
    commands = {path: re.findall(r"^# To measure these again: (.*)", text, re.M) for path, text in SOURCES.items()}
    for command in (command.split() for each in commands.values() for command in each):
        if command[0] == "asv":
            assert command[-1] in tracked, command
        else:
            assert (folder.parent / f"{command[2].replace('.', '/')}.py").exists(), command
            assert all(f'"{name}":' in workloads for name in command[3:]), command
    assert all(commands[Path("_solver", f"{name}.py")] for name in ("controller", "shrinking", "screening"))


def test_the_manual_maps_every_part_in_order():
    rows = re.findall(r"^\| `([\w.]+)` \|", MANUAL.split("## A map of the code")[1].split("\n#")[0], re.M)
    assert [row.removesuffix(".py") for row in rows] == [
        part for part in LAYERS if part not in ("__main__", "__init__", "_api", "plot")
    ]


def test_the_pseudocode_has_the_steps_of_the_outer_loop():
    in_code = re.findall(r"  # (\d+)$", SOURCES[Path("_solver/outer_loop.py")], re.M)
    in_manual = re.findall(r"^ ?(\d+)  ", MANUAL.split("## The outer loop")[1].split("```")[1], re.M)
    assert in_code == in_manual == [str(step) for step in range(1, len(in_code) + 1)] and len(in_code) > 10


PUBLIC = [getattr(module, name) for module in (fastsvm, fastsvm.io, fastsvm.kernels) for name in module.__all__]


@pytest.mark.parametrize("cls", list(filter(inspect.isclass, PUBLIC)), ids=lambda cls: cls.__name__)
def test_a_public_class_has_an_example_that_runs(cls):
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(cls.__doc__, {}, cls.__name__, None, 0))
    assert result.attempted and not result.failed


@pytest.mark.parametrize("cls", [cls for cls in PUBLIC if hasattr(cls, "predict")], ids=lambda cls: cls.__name__)
def test_an_estimator_documents_exactly_its_parameters(cls):
    section = cls.__doc__.split("Parameters\n----------\n")[1].split("\n\n")[0]
    described = [name for line in re.findall(r"^\w[\w, ]*", section, re.M) for name in line.strip().split(", ")]
    assert sorted(described) == sorted(cls().get_params()) and "References" in cls.__doc__


@pytest.mark.parametrize("cls", [cls for cls in PUBLIC if hasattr(cls, "predict")], ids=lambda cls: cls.__name__)
def test_an_estimator_is_at_most_four_of_our_classes(cls):
    assert len([base for base in cls.__mro__ if base.__module__.startswith("fastsvm")]) <= 4


@pytest.mark.parametrize(("search", "plain"), [(fastsvm.SVCCV, fastsvm.SVC), (fastsvm.SVRCV, fastsvm.SVR)])
def test_a_search_has_the_parameters_and_defaults_of_its_plain_estimator(search, plain):
    own = search().get_params()
    different = {name for name, value in plain().get_params().items() if own.get(name, "absent") != value}
    assert different - {"epsilon"} == {"C", "gamma", "kernel", "warm_start"}


def test_the_search_calls_no_private_method_of_an_estimator():
    private = {name for name in dir(fastsvm.SVC) if re.match("_[a-z]", name)}
    text = "".join(text for path, text in SOURCES.items() if path.parts[0] == "_search")
    assert len(private) > 20 and private & set(re.findall(r"(?<!self)(?<!remote)\.(\w+)\(", text)) == set()


@pytest.mark.slow
def test_the_estimators_load_without_docstrings():
    command = [sys.executable, "-OO", "-c", "import fastsvm; print(fastsvm.SVCCV())"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "SVCCV()\n"


def test_no_index_array_has_the_platforms_default_integer():
    """It has 32 bits with NumPy 1 on Windows."""
    calls = (node for text in SOURCES.values() for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call))
    making_integers = (text for text in map(ast.unparse, calls) if re.match(r"np\.(arange\(|full\(.*, -?\d+\)$)", text))
    assert [text for text in making_integers if "dtype=" not in text] == []
