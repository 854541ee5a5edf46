"""Run other projects' own tests with and without the patch, and list those that pass only without it.

It needs `pip install nilearn numpydoc pytest-timeout`, and takes some minutes, so CI does not run it. It exits with 1
if under 95% of a project's tests still pass. docs/existing-programs.md explains the failures that are expected.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

SUITES = {
    "scikit-learn": ["sklearn.svm", "sklearn.tests.test_calibration", "sklearn.feature_selection.tests.test_rfe"],
    "nilearn": ["nilearn.decoding"],
}


def outcomes(modules):
    """Without the patch and then with it, the report of each test by its name."""
    with tempfile.TemporaryDirectory() as folder:
        runs = {}
        for name, runner in {"plain": [], "patched": ["-m", "fastsvm", "run", "--always", "--verbose"]}.items():
            (own := Path(folder, name)).mkdir()
            options = ["--junit-xml=report.xml", "-o", "junit_logging=system-err", "--pyargs", *modules]
            command = [sys.executable, *runner, "-m", "pytest", *options]
            runs[own] = subprocess.Popen(command, cwd=own, stdout=subprocess.DEVNULL)
        for own, process in runs.items():
            process.wait()
            cases = ElementTree.parse(own / "report.xml").iter("testcase")
            yield {f"{case.get('classname')}::{case.get('name')}": case for case in cases}


def fault(case):
    if case is None:
        return "It was not run."
    faults = (each.get("message", each.tag) for each in case if each.tag in ("failure", "error", "skipped"))
    return next(faults, None)


def holds(project):
    plain, patched = outcomes(SUITES[project])
    passing = [name for name, case in plain.items() if fault(case) is None]
    broken = {name: fault(patched.get(name)) for name in passing if fault(patched.get(name)) is not None}
    for name, message in broken.items():
        print(f"{name}\n    {' '.join(message.split())[:400]}")
    said = "".join(case.findtext("system-err", "") for case in patched.values())
    print(
        f"{project}: {len(passing) - len(broken)} of {len(passing)} tests still pass. fastsvm solved "
        f"{said.count('was solved by fastsvm'):,} fits, and left {said.count('is left to scikit-learn'):,}."
    )
    return bool(passing) and len(broken) <= 0.05 * len(passing)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SUITES, help="one project (default: all)")
    only = parser.parse_args().only
    sys.exit(0 if all([holds(project) for project in SUITES if only in (None, project)]) else 1)  # noqa: C419
