"""Seeded data that needs no download. Each function returns X and y, in random order."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import make_friedman1
from sklearn.preprocessing import normalize

Rows = tuple[Any, np.ndarray]


def rings(rows: int, features: int = 8, seed: int = 0) -> Rows:
    """Two classes in alternate rings with blurred edges. Only the first two features matter."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    X[:, 2:] *= 0.1
    radius = np.hypot(X[:, 0], X[:, 1]) + rng.normal(scale=0.05, size=rows)
    return X, (radius // 0.6).astype(int) % 2


def disc(rows: int, features: int, seed: int) -> Rows:
    """A disc with a clear gap around it, in a tilted plane of float32 features. It needs few support vectors."""
    plane = np.linalg.qr(np.random.default_rng(0).normal(size=(features, 2)))[0].T
    points = np.random.default_rng(seed).uniform(-1, 1, size=(rows, 2))
    outside = np.hypot(*points.T) > 0.8
    points[outside] *= 1.25
    return points.astype(np.float32) @ plane.astype(np.float32), outside.astype(int)


def mixture(rows: int, features: int = 32, classes: int = 2) -> Rows:
    """Four overlapping clusters a class in twelve dimensions, embedded with noise. Features have variance near 1."""
    rng = np.random.default_rng(0)
    centres, embedding = rng.normal(size=(4 * classes, 12)), rng.normal(size=(12, features)) / np.sqrt(24)
    cluster = rng.integers(len(centres), size=rows)
    X = (centres[cluster] + rng.normal(scale=0.8, size=(rows, 12))) @ embedding
    X += rng.normal(scale=0.4, size=X.shape)
    return X, cluster % classes


def waves(rows: int, features: int = 6) -> Rows:
    """A rugged boundary through every feature, under noise. Even a million rows do not show all of it."""
    rng = np.random.default_rng(0)
    frequencies, phases = rng.normal(scale=1.2, size=(features, 24)), rng.uniform(0, 2 * np.pi, 24)
    X = rng.normal(size=(rows, features))
    heights = np.concatenate([np.sin(part @ frequencies + phases).sum(axis=1) for part in np.array_split(X, 16)])
    return X, (heights + rng.normal(size=rows) > 0).astype(int)


def documents(rows: int) -> Rows:
    """Sparse bags of 80 words with Zipf's frequencies, a few of them on the class's topic. Rows have length 1."""
    rng, vocabulary, classes = np.random.default_rng(0), 30_000, 2
    y = rng.integers(classes, size=rows)
    words = (vocabulary ** rng.random((rows, 80))).astype(np.int32)
    topics = rng.integers(100, vocabulary, size=(classes, 100))
    on_topic = rng.random(words.shape) < 0.05
    words[on_topic] = topics[y[on_topic.nonzero()[0]], rng.integers(100, size=on_topic.sum())]
    starts = np.arange(0, words.size + 1, 80, dtype=np.int32)
    X = sp.csr_matrix((np.ones(words.size), words.ravel(), starts), shape=(rows, vocabulary))
    X.sum_duplicates()
    return normalize(X.log1p()), y


def fingerprints(rows: int) -> Rows:
    """Rows of 2,048 booleans, like molecular fingerprints. Each has eight fragments of seven bits."""
    rng, n_fragments = np.random.default_rng(0), 600
    bits, effects = rng.integers(2048, size=(n_fragments, 7)), rng.normal(size=n_fragments)
    fragments = (n_fragments * rng.random((rows, 8)) ** 2).astype(int)
    X = np.zeros((rows, 2048), bool)
    np.put_along_axis(X, bits[fragments].reshape(rows, -1), True, axis=1)
    return X, (effects[fragments].sum(axis=1) + rng.normal(size=rows) > 0).astype(int)


def histograms(rows: int) -> Rows:
    """The shares of 100 draws in 64 bins, from one of ten similar distributions in each of two classes."""
    rng = np.random.default_rng(0)
    sources, chosen = rng.dirichlet(np.full(64, 10.0), 20), rng.integers(20, size=rows)
    return rng.multinomial(100, sources[chosen]) / 100, chosen % 2


def friedman(rows: int) -> Rows:
    """Friedman's first regression problem, with targets of variance near 1."""
    X, y = make_friedman1(rows, noise=0.5, random_state=0)
    return X, y / 5
