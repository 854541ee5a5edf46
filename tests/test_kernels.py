"""Kernel objects and `check_kernel`."""

import math
import pickle

import numpy as np
import oracle
import pytest
import samples
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel

from fastsvm import SVC, OneClassSVM
from fastsvm.kernels import RBF, ChiSquared, Laplacian, Linear, Polynomial, Sigmoid, Tanimoto, check_kernel

NAMED = [
    (Linear(), {"kernel": "linear"}),
    (Polynomial(2, 0.5, 1.0), {"kernel": "poly", "degree": 2, "gamma": 0.5, "coef0": 1.0}),
    (RBF(gamma=0.3), {"kernel": "rbf", "gamma": 0.3}),
    (RBF(sigma=2), {"kernel": "rbf", "gamma": 0.125}),
    (Sigmoid(0.05, -1.0), {"kernel": "sigmoid", "gamma": 0.05, "coef0": -1.0}),
    (Laplacian(0.2), {"kernel": "laplacian", "gamma": 0.2}),
    (Tanimoto(), {"kernel": "tanimoto"}),
]
X, y = samples.task("SVC", 70, 12, density=0.2)
Y = samples.rows(33, 12, density=0.2, seed=1)[0]


@pytest.mark.parametrize(("kernel", "named"), NAMED, ids=repr)
def test_gram_matrices(kernel, named):
    for left in (X, sp.csr_array(X), X.tolist()):
        assert_allclose(kernel(left), oracle.gram(X, X, **named), atol=1e-12)
        for right in (Y, sp.csc_matrix(Y)):
            assert_allclose(kernel(left, right), oracle.gram(X, Y, **named), atol=1e-12)
    rough = X.astype(np.float32)
    assert_allclose(kernel(rough, Y[:1]), oracle.gram(rough, Y[:1], **named), atol=1e-12)


@pytest.mark.parametrize(("kernel", "named"), NAMED, ids=repr)
def test_an_object_gives_the_same_bits_as_its_name(kernel, named):
    model = pickle.loads(pickle.dumps(clone(SVC(kernel=kernel)).fit(X, y)))
    assert model.kernel == kernel
    assert_array_equal(model.decision_function(Y), SVC(**named).fit(X, y).decision_function(Y))


def test_the_linear_constant():
    assert_allclose(Linear(3.0)(X, Y), X @ Y.T + 3, atol=1e-12)
    assert_allclose(SVC(kernel=Linear(3.0)).fit(X, y).coef_, SVC(kernel="linear").fit(X, y).coef_)
    ours = OneClassSVM(kernel=Linear(3.0), tol=1e-9).fit(X + 1)
    given = OneClassSVM(kernel="precomputed", tol=1e-9).fit(Linear(3.0)(X + 1))
    assert_allclose(ours.score_samples(Y), given.score_samples(Linear(3.0)(Y, X + 1)), atol=1e-5)
    assert_allclose(ours.offset_, given.offset_)
    assert_allclose(ours.dual_objective_, given.dual_objective_)


def test_a_subclass_keeps_its_own_values():
    class Doubled(RBF):
        def __call__(self, X, Y=None):
            return 2 * super().__call__(X, Y)

    scores = SVC(kernel=Doubled(0.3), tol=1e-8).fit(X, y).decision_function(Y)
    assert_allclose(scores, SVC(C=2, gamma=0.3, tol=1e-8).fit(X, y).decision_function(Y), atol=1e-6)


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda: RBF(gamma=1, sigma=1), "not both"),
        (lambda: RBF(sigma=0), "sigma"),
        (lambda: RBF(gamma="scale"), "gamma"),
        (lambda: Laplacian(-1), "gamma"),
        (lambda: Polynomial(2.5), "degree"),
        (lambda: Linear(np.nan), "coef0"),
        (lambda: -1 * RBF(), "positive semi-definite"),
        (lambda: RBF() - Linear(), "positive semi-definite"),
        (lambda: RBF() * np.nan, "weight"),
        (lambda: math.prod([RBF() + Linear()] * 9), "may have 256"),
        (lambda: ChiSquared()(X), "no negative value"),
        (lambda: SVC(kernel="chi2").fit(sp.csr_array(X), y), "no negative value"),
        (lambda: SVC(kernel="chi2").fit(abs(X), y).predict(X), "no negative value"),
        (lambda: RBF()(X, Y[:, :3]), "12 features, but Y has 3"),
        (lambda: RBF()(X, Y * np.nan), "Y contains NaN"),
        (lambda: RBF()(X[0]), "2D"),
        (lambda: Polynomial(3, 1e200)(X), "overflow"),
        (lambda: RBF()(np.zeros((3_000_000, 1))), "GiB"),
        (lambda: check_kernel(RBF(), np.zeros((3_000_000, 1))), "sample"),
        (lambda: check_kernel("rbf", X), "kernel object"),
        (lambda: check_kernel(lambda A, B: A, X), "shape"),
    ],
)
def test_refusals(action, cause):
    with pytest.raises(ValueError, match=cause):
        action()


@pytest.mark.parametrize("kernel", [Linear(), Polynomial(3, 10.0, 1.0), RBF(1e-6), Laplacian(), rbf_kernel])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_valid_kernels_pass_even_when_singular(kernel, dtype):
    report = check_kernel(kernel, np.vstack([X, X])[:, :2].astype(dtype))
    assert report and report.symmetric and report.positive_semidefinite
    assert abs(report.min_eigenvalue) < 1e-6


def test_invalid_kernels_fail():
    report = check_kernel(Sigmoid(1.0, -1.0), X)
    assert not report and report.symmetric and not report.positive_semidefinite
    assert report.min_eigenvalue == pytest.approx(np.linalg.eigvalsh(np.tanh(X @ X.T - 1))[0])
    report = check_kernel(lambda A, B: A @ B.T + A[:, :1], X)
    assert not report and not report.symmetric
