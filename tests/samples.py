"""Seeded data for tests, and a way to run a script."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import fastsvm
from fastsvm._native.machine import HAS_INT16_MULTIPLY_ADD

ESTIMATORS = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]
KERNELS = {
    "linear": {"kernel": "linear"},
    "poly": {"kernel": "poly", "coef0": 1.0},
    "rbf": {"kernel": "rbf"},
    "sigmoid": {"kernel": "sigmoid", "gamma": 0.01},
    "laplacian": {"kernel": "laplacian"},
}
needs_coarse_values = pytest.mark.skipif(not HAS_INT16_MULTIPLY_ADD, reason="this processor has no coarse values")


def rows(count=300, width=5, density=1.0, seed=0):
    """Features, and a noisy curved target."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((count, width))
    X[:, 2:] *= rng.random((count, max(0, width - 2))) < density
    return X, X[:, 0] + X[:, 1] ** 2 - 1 + 0.3 * rng.standard_normal(count)


def embeddings(count, width, n_classes=2):
    """Wide rows near a space of eight dimensions, in which two clusters of each class overlap a little."""
    rng = np.random.default_rng(0)
    centres, embedding = rng.standard_normal((2 * n_classes, 8)), rng.standard_normal((8, width)) / 4
    cluster = rng.integers(len(centres), size=count)
    X = (centres[cluster] + 0.7 * rng.standard_normal((count, 8))) @ embedding
    return X + 0.3 * rng.standard_normal(X.shape), cluster % n_classes


def classes(target, count=2):
    return np.searchsorted(np.quantile(target, np.linspace(0, 1, count + 1)[1:-1]), target)


def task(name, count=300, width=5, n_classes=2, density=1.0, seed=0):
    X, target = rows(count, width, density, seed)
    return X, classes(target, n_classes) if "SVC" in name else target


def waves(name, count, n_classes=2, seed=0):
    """Structure in two of four features that is too fine for a small sample to show."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 1, (count, 4)) * [12, 12, 0.3, 0.3]
    target = np.sin(2 * X[:, 0]) * np.sin(2 * X[:, 1]) + 0.1 * rng.standard_normal(count)
    return X, np.digitize(target, np.linspace(-0.6, 0.6, n_classes + 1)[1:-1]) if "SVC" in name else target


def estimator(name, **options):
    """nu is high enough that no kernel's margin collapses."""
    return getattr(fastsvm, name)(**({"nu": 0.8} if name == "NuSVC" else {}) | options)


def run(script):
    """What a script prints in a new interpreter."""
    script = f"import sys; sys.path.append({str(Path(__file__).parent)!r})\n{textwrap.dedent(script)}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()
