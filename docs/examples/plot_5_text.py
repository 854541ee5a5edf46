"""
Sorting text by topic
=====================

Which part of scikit-learn does a piece of its documentation come from? For bags of words a plane is enough, so this
uses ``LinearSVC``, and keeps the matrix sparse.

The documents are the paragraphs of the docstrings in five of scikit-learn's packages.
"""

import importlib
import inspect

import matplotlib.pyplot as plt
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline

import fastsvm

sources = {}  # by paragraph, so that one which is repeated counts once
for package in ("cluster", "datasets", "ensemble", "linear_model", "metrics"):
    for name, member in inspect.getmembers(importlib.import_module(f"sklearn.{package}"), callable):
        for paragraph in (inspect.getdoc(member) or "").split("\n\n"):
            if len(paragraph.split()) >= 15 and ">>>" not in paragraph:
                sources[paragraph] = package, name
texts, (topics, owners) = list(sources), np.array(list(sources.values())).T

# %%
# Score it
# --------
#
# The paragraphs of one function resemble each other, so they stay together in one fold.

model = make_pipeline(TfidfVectorizer(sublinear_tf=True, stop_words="english"), fastsvm.LinearSVC())
scores = fastsvm.cross_val_score(model, texts, topics, groups=owners, cv=GroupKFold(5))
print(f"{len(texts)} paragraphs, accuracy {scores.mean():.2f}")
print(model.fit(texts, topics).predict(["The distance from each sample to the nearest centroid"]))

# %%
# The words that decide
# ---------------------
#
# ``coef_`` has a row for each class. With two classes it would have only one, for the second.

words, svm = model[0].get_feature_names_out(), model[-1]
_, axes = plt.subplots(1, 5, figsize=(12, 3.2), layout="constrained")
for ax, topic, weights in zip(axes, svm.classes_, svm.coef_, strict=True):
    top = weights.argsort()[-8:]
    ax.barh(words[top], weights[top])
    ax.set(title=topic, xlabel="weight")
plt.show()
