"""Whatever the estimator, kernel, layout, scale and weights: the optimum, or a warning."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from oracle import assert_margin_collapsed, assert_optimal
from samples import ESTIMATORS, KERNELS, estimator, task
from sklearn.exceptions import ConvergenceWarning

LAYOUTS = {"C": np.array, "F": np.asfortranarray, "float32": np.float32, "csr": sp.csr_array, "csc": sp.csc_matrix}
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)


@st.composite
def cases(draw):
    name, kernel = draw(st.sampled_from(ESTIMATORS)), draw(st.sampled_from(list(KERNELS)))
    count, seed = draw(st.sampled_from([12, 90, 400, 2300])), draw(st.integers(0, 1000))
    width, density = draw(st.sampled_from([(2, 1.0), (7, 1.0), (40, 1.0), (40, 0.1)]))
    X, y = task(name, count, width, draw(st.integers(2, 3)), density, seed)
    rng = np.random.default_rng(seed)
    if draw(st.booleans()):
        X = np.round(X)  # ties, repeated rows, and sparse parts of whole numbers
    options = dict(KERNELS[kernel], tol=draw(st.sampled_from([1e-3, 1e-3, 1e-6])), shrinking=draw(st.booleans()))
    if "C" in estimator(name).get_params():
        options["C"] = draw(st.sampled_from([0.01, 1.0, 30.0]))
    if "SVC" in name:
        options["multiclass"] = "ovo" if name == "NuSVC" else draw(st.sampled_from(["ovr", "ovo"]))
        options["class_weight"] = "balanced" if name == "NuSVC" else draw(st.sampled_from([None, "balanced"]))
    if kernel in ("rbf", "laplacian"):
        options["gamma"] = draw(st.sampled_from([0.01, 1.0, 10.0])) / width
        scale = draw(st.sampled_from([1.0, 1e-9, 1e7]))
        X[:, 0] += draw(st.sampled_from([0.0, 1e3, 1e9])) * (rng.random(count) < draw(st.sampled_from([0.2, 1.0])))
        X *= scale
        options["gamma"] /= scale ** (2 if kernel == "rbf" else 1)
    weights = draw(st.sampled_from([None, rng.integers(0, 4, count), rng.lognormal(0, 1, count)]))
    if weights is not None:
        weights[np.unique(y, return_index=True)[1][:3]] = 1  # every class keeps some weight
    return estimator(name, **options), LAYOUTS[draw(st.sampled_from(list(LAYOUTS)))](X), y, weights


@pytest.mark.slow
@seeded
@given(cases())
def test_optimal_or_says_why_not(case):
    model, X, y, weights = case
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model.fit(X, y, sample_weight=weights)
    if any(warning.category is ConvergenceWarning for warning in caught):
        assert_margin_collapsed(model, X, y, weights)  # of these problems, only a nu-SVC can lack a solution
    else:
        assert_optimal(model, X, y, weights)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("count", [90, 2300])
def test_only_a_true_collapse_excuses_a_nu_svc(count):
    X, y = task("NuSVC", count)
    assert_margin_collapsed(estimator("NuSVC", nu=0.05, kernel="linear").fit(X, y), X, y)
    unfinished = estimator("NuSVC", max_iter=3).fit(X, y)
    unfinished.fit_status_ = 5
    with pytest.raises(AssertionError, match="it has a margin"):
        assert_margin_collapsed(unfinished, X, y)
