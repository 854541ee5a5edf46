"""`fastsvm run`, and the patch in joblib's workers."""

import os
import subprocess
import sys
from pathlib import Path

import joblib
import pytest
from joblib.externals.loky import get_reusable_executor

import fastsvm

FACTS = """
import atexit, os, pickle, sys
print("numpy" in sys.modules, __name__, __package__, sys.argv, os.path.abspath(sys.path[0]), __file__)
class Own: ...
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Own()))) is Own))
sys.exit(3)
"""
TOY = """
import sys
from sklearn.datasets import load_digits
from sklearn.svm import SVC, LinearSVC
X, y = load_digits(return_X_y=True)
print([model.fit(X / 16, y).score(X / 16, y) for model in (SVC(), LinearSVC())], "numba" in sys.modules)
"""
SEARCH = """
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
GridSearchCV(SVC(), {"C": [1, 2]}, cv=2, n_jobs=2, refit=False).fit(*load_iris(return_X_y=True))
"""


def python(folder, *words):
    environment = os.environ | {"PYTHONPATH": str(Path(fastsvm.__file__).parent.parent)}
    return subprocess.run([sys.executable, *words], cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("program", [["study/facts.py"], ["-m", "study.facts"], ["-m", "study"]], ids=" ".join)
def test_a_program_sees_what_python_would_show_it(program, tmp_path):
    (tmp_path / "study").mkdir()
    for name in ("facts.py", "__main__.py"):
        (tmp_path / "study" / name).write_text(FACTS)
    words = [*program, "--help", "--", "--always", "-m", "-w1", "-1e-3"]
    plain, run = python(tmp_path, *words), python(tmp_path, "-m", "fastsvm", "run", *words)
    assert (run.returncode, run.stdout, run.stderr) == (3, plain.stdout, "")


def test_a_programs_errors_and_warnings_are_its_own(tmp_path):
    (tmp_path / "broken.py").write_text("import warnings\nwarnings.warn('careful')\nraise ValueError('broken')")
    result = python(tmp_path, "-m", "fastsvm", "run", "broken.py")
    assert result.returncode == 1 and "broken.py:2: UserWarning: careful" in result.stderr
    assert result.stderr.endswith("ValueError: broken\n") and 'broken.py", line 3' in result.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [("", "name a script"), ("absent.py", "'absent.py'"), ("-m absent", "No module named 'absent'"), ("-x a.py", "-x")],
)
def test_a_mistake_is_named(words, cause, tmp_path):
    result = python(tmp_path, "-m", "fastsvm", "run", *words.split())
    assert result.returncode == 2 and cause in result.stderr.splitlines()[-1] and "Traceback" not in result.stderr


@pytest.mark.slow
def test_a_toy_script_never_loads_the_compiler(tmp_path):
    (tmp_path / "toy.py").write_text(TOY)
    output = python(tmp_path, "-m", "fastsvm", "run", "toy.py").stdout
    assert output == python(tmp_path, "toy.py").stdout and output.endswith("False\n")


@pytest.mark.slow
def test_the_options_reach_the_workers_of_a_search(tmp_path):
    (tmp_path / "search.py").write_text(SEARCH)
    result = python(tmp_path, "-m", "fastsvm", "run", "--always", "--verbose", "search.py")
    assert result.stderr.splitlines() == ["fastsvm: SVC on 75 rows was solved by fastsvm, because always=True."] * 4


@pytest.mark.slow
def test_workers_that_are_kept_follow_the_patch_on_and_off():
    def is_patched():
        from sklearn.svm import _base

        return hasattr(_base.libsvm.fit, "__wrapped__")

    def in_workers():
        return set(joblib.Parallel(2)(joblib.delayed(is_patched)() for _ in range(4)))

    try:
        seen = [in_workers()]
        fastsvm.patch_sklearn()
        seen.append(in_workers())
        fastsvm.unpatch_sklearn()
        assert [*seen, in_workers()] == [{False}, {True}, {False}]
    finally:
        fastsvm.unpatch_sklearn()
        get_reusable_executor().shutdown()
