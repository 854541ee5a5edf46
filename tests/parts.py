"""Builds the package's private parts on small inputs, for the tests that call them directly."""

import numpy as np
from oracle import gram

from fastsvm import _checks
from fastsvm._backends.choice import open_backend
from fastsvm._backends.cpu.dataset import HostDataset
from fastsvm._gram.budget import MemoryBudget
from fastsvm._native.arrays import padded
from fastsvm._solver.qp.problem import Variables


def backend_for(X, spec, pool, budget=1 << 30):
    count = X.shape[0]
    return open_backend(HostDataset(X), spec, np.arange(count), np.zeros(count), False, pool, MemoryBudget(budget))[0]


def backend_and_matrix(X, kernel, pool, budget=1 << 30):
    """A CPU back end, and the oracle's kernel matrix."""
    spec = _checks.kernel_spec(kernel, 1 / X.shape[1], 0.5 * (kernel in ("poly", "sigmoid")), 3)
    return backend_for(X, spec, pool, budget), gram(X, X, kernel, **spec.parameters)


def tiny_problem(size, seed, n_groups=1, kernel="rbf", C=2.0):
    """K, the linear term, and feasible variables of a C-SVC or, with two groups, of a nu-SVC."""
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((size, 2)), np.resize([1.0, -1.0], size)
    K, bounds = gram(X, X, kernel), C * rng.uniform(0.5, 1.5, size)
    linear, alpha = (y, np.zeros(size)) if n_groups == 1 else (np.zeros(size), 0.4 * y * bounds)
    groups = ((y < 0) & (n_groups == 2)).astype(np.int8)
    return K, linear, Variables(alpha, linear - K @ alpha, np.minimum(y * bounds, 0), np.maximum(y * bounds, 0), groups)


def as_block(K, dtype=np.float64):
    block = np.zeros((len(K), padded(len(K))), dtype)
    block[:, : len(K)] = K
    return block
