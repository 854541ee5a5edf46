"""The Tanimoto and chi-squared kernels, and combinations of kernels, against the oracle."""

import pickle

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from samples import estimator, task
from sklearn.metrics.pairwise import chi2_kernel, linear_kernel, polynomial_kernel, rbf_kernel

import fastsvm
from fastsvm import SVC, SVCCV
from fastsvm._native.arrays import FLOAT32
from fastsvm._native.threads import ThreadPool
from fastsvm._tiles.bounds import KernelBounds
from fastsvm._tiles.evaluator import Evaluator
from fastsvm._tiles.points import Layout
from fastsvm.io import save_libsvm_model
from fastsvm.kernels import RBF, ChiSquared, Laplacian, Linear, Polynomial, Sigmoid, Tanimoto

KERNELS = [
    Tanimoto(),
    ChiSquared(0.2),
    RBF(0.1) + 0.05 * Linear(),
    RBF(0.1) * Polynomial(2, 0.1, 1.0),
    (Tanimoto() + 2 * Laplacian(0.1)) * (ChiSquared(0.1) + RBF(0.05)) + 0.1 * Sigmoid(0.01),
]
each_kernel = pytest.mark.parametrize("kernel", KERNELS, ids=["tanimoto", "chi2", "sum", "product", "all"])


def counts(count, width, density, name="SVC"):
    X, y = task(name, count, width, density=density)
    return np.abs(X + 3 * np.eye(width)[0]), y


@each_kernel
@pytest.mark.parametrize(("width", "density"), [(3, 1), (70, 1), (300, 0.03)])
def test_values_are_exact_in_float64_and_within_their_bound_in_float32(kernel, width, density):
    X = counts(131, width, density)[0]
    X[:2], everyone = 0, np.arange(131)
    data, expected = sp.csr_array(X), oracle.gram(X, X, kernel)
    assert_allclose(kernel(data), expected, rtol=1e-11, atol=1e-12)
    assert_allclose(kernel(X[:7], data), expected[:7], rtol=1e-11, atol=1e-12)
    points = Layout.choose(data, kernel._spec().length_scale).split(data)
    bounds = KernelBounds.measure(kernel._spec(), points, everyone, centred=False)
    with ThreadPool(1) as pool:
        block = Evaluator(bounds, points.sparse_width, FLOAT32).block(points, everyone, pool)[:, :131]
    assert (np.abs(block - expected) <= np.outer(*[bounds.error_factors(FLOAT32)] * 2)).all()


def test_the_values_are_scikit_learns():
    X = counts(40, 6, 0.5)[0]
    assert_allclose(ChiSquared(2.0)(X), chi2_kernel(X, gamma=2.0))
    assert_allclose(KERNELS[2](X), rbf_kernel(X, gamma=0.1) + 0.05 * linear_kernel(X))
    assert_allclose(KERNELS[3](X), rbf_kernel(X, gamma=0.1) * polynomial_kernel(X, degree=2, gamma=0.1))
    assert_allclose(sum([RBF(1.0), np.float64(2) * RBF(1.0)])(X), 3 * rbf_kernel(X, gamma=1.0))


@pytest.mark.slow
@each_kernel
@pytest.mark.parametrize(
    ("name", "count", "width", "density"), [("SVC", 2200, 6, 1), ("SVR", 400, 200, 0.05), ("OneClassSVM", 300, 9, 1)]
)
def test_fits_are_optimal_and_are_stored(kernel, name, count, width, density, tmp_path):
    X, y = counts(count, width, density, name)
    X = X if density == 1 else sp.csr_array(X)
    model = estimator(name, kernel=kernel).fit(X, y)
    oracle.assert_optimal(model, X, y)
    method, some = "predict" if name == "SVR" else "decision_function", X[:50] * 1.5
    expected = oracle.gram(some, model.support_vectors_, kernel) @ oracle.dense(model.dual_coef_)[0] + model.intercept_
    assert_allclose(getattr(model, method)(some), expected, atol=5e-4)
    fastsvm.save(model, tmp_path / "model")
    for copy in (fastsvm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.kernel == kernel
        assert_array_equal(getattr(copy, method)(some), getattr(model, method)(some))


def test_a_sum_with_rbf_stays_accurate_far_from_the_origin():
    X, y = task("SVC", 600)
    model = SVC(kernel=RBF(0.3) + RBF(2.0)).fit(X + 1e4, y)
    assert_allclose(
        model.decision_function(X + 1e4), SVC(kernel=model.kernel).fit(X, y).decision_function(X), atol=5e-3
    )


def test_fingerprints_may_be_booleans_and_kernels_go_by_name():
    X, y = counts(200, 40, 0.5)
    bits = X > 0.5
    assert_array_equal(
        SVC(kernel="tanimoto").fit(bits, y).dual_coef_, SVC(kernel=Tanimoto()).fit(1.0 * bits, y).dual_coef_
    )
    assert SVC(kernel="chi2").fit(X, y).gamma_ == pytest.approx(1 / X.sum(axis=1).mean())
    search = SVCCV(Cs=[1], gammas=2, kernels=["tanimoto", "chi2", KERNELS[2]], cv=2).fit(X, y)
    assert ["gamma" in cell for cell in search.cv_results_["params"]] == [False, True, True, False]


@each_kernel
def test_libsvm_files_cannot_hold_them(kernel, tmp_path):
    with pytest.raises(ValueError, match="LIBSVM has no"):
        save_libsvm_model(SVC(kernel=kernel).fit(*counts(40, 4, 1)), tmp_path / "model")


def test_a_kernel_class_without_its_brackets_is_refused():
    with pytest.raises(ValueError, match=r"Tanimoto\(\)"):
        fastsvm.SVC(kernel=fastsvm.kernels.Tanimoto).fit([[0], [1]], [0, 1])
