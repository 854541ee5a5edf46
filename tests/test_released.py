"""The models that each release pickled still open. tests/fixtures/write_pickles.py wrote them."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.pipeline import Pipeline

FIXTURES = Path(__file__).parent / "fixtures"
RELEASES = ["release-0.1.0", "release-0.2.0", "release-0.3.0", "release-0.4.0"]
EXPECTED = {
    f"{release}/{name}": expected
    for release in RELEASES
    for name, expected in json.loads((FIXTURES / release / "expected.json").read_text()).items()
}

# A pipeline in a pickle records the version of scikit-learn that it was made with.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def released(name):
    return pickle.loads((FIXTURES / f"{name}.pickle").read_bytes())


def assert_as_released(model, name):
    svm = model[-1] if isinstance(model, Pipeline) else model
    assert [key for key in EXPECTED[name]["attributes"] if not hasattr(svm, key)] == []
    X = EXPECTED[name]["X"]
    for method, expected in EXPECTED[name]["outputs"].items():
        found = getattr(model, method)(pd.DataFrame(X) if isinstance(X, dict) else np.array(X))
        if found.dtype.kind == "f":
            assert_allclose(found, expected, rtol=0, atol=1e-3)
        else:
            assert_array_equal(found, expected)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_released_pickle_opens_whole_and_can_be_pickled_again(name):
    model = released(name)
    assert_as_released(model, name)
    assert_as_released(pickle.loads(pickle.dumps(model)), name)


@pytest.mark.parametrize("name", [name for name in EXPECTED if not name.endswith("precomputed")])
def test_a_released_pickle_can_be_cloned_and_fitted_again(name):
    X, y = load_iris(return_X_y=True)
    model = released(name)
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    assert_array_equal(clone(model).fit(X, y).predict(X), model.fit(X, y).predict(X))


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_a_released_pickle_opens_before_fastsvm_is_imported(release):
    script = "import pickle, sys; print(len(pickle.load(open(sys.argv[1], 'rb')).classes_))"
    command = [sys.executable, "-c", script, FIXTURES / release / "svc.pickle"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "3\n"
