"""
A study with a p-value
======================

With more features than rows, as with genes or brain images, it is easy to report a score that new data will not bear
out. This example reports an honest score, tests it against chance, and finds which features can be trusted.

There are 80 subjects and 1,000 features, of which only the first ten matter.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import LeaveOneGroupOut, RepeatedStratifiedKFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastsvm

y = np.arange(80) % 2
X = np.random.default_rng(0).normal(size=(80, 1000))
X[:, :10] += 1.2 * y[:, None]
folds = StratifiedKFold(5, shuffle=True, random_state=0)

# %%
# An honest score
# ---------------
#
# A search's ``best_score_`` is too high on average, because it chose the luckiest candidate. So score the whole
# search on rows that it has not seen, and let it choose the features too.

steps = make_pipeline(StandardScaler(), SelectKBest())
grid = {"preprocessor__selectkbest__k": [10, 100]}
search = fastsvm.SVCCV(kernels=["linear"], Cs=[0.01, 1], preprocessor=steps, param_grid=grid)
print(f"Accuracy: {fastsvm.cross_val_score(search, X, y, cv=folds).mean():.2f}")

# %%
# A p-value
# ---------
#
# The p-value is the share of shuffled labels that score as well as the true ones. Here the labels are shuffled within
# each fold. That keeps the folds both fixed and stratified, so each fold's kernel values serve all the shuffles.
#
# Do not fix stratified folds and then shuffle across them. Only the true labels would be balanced in each fold, and
# the p-value would be too small. If several rows come from one subject, pass the subjects as ``groups``, with
# ``GroupKFold``. That tests labels which vary within a subject.

fold = np.empty(len(y), int)
for number, (_, test) in enumerate(folds.split(X, y)):
    fold[test] = number

model = make_pipeline(StandardScaler(), fastsvm.SVC(kernel="linear"))
score, shuffled, p = fastsvm.permutation_test_score(model, X, y, cv=LeaveOneGroupOut(), groups=fold, n_permutations=999)

_, ax = plt.subplots(layout="constrained")
ax.hist(shuffled, bins=(np.arange(20, 70) + 0.5) / 80, color="0.7", label="shuffled labels")
ax.axvline(score, color="tab:red", label=f"true labels, p = {p:.3f}")
ax.set(xlabel="accuracy of a linear SVM on all the features", ylabel="shuffles")
ax.legend()

# %%
# Stable weights
# --------------
#
# One fit's largest weights are partly luck. Count how often each feature is among the largest, in fits to random halves
# of the rows.

halves = RepeatedStratifiedKFold(n_splits=2, n_repeats=50, random_state=0).split(X, y)
weights = np.abs([model.fit(X[rows], y[rows])[-1].coef_[0] for rows, _ in halves])
share = (weights >= np.sort(weights)[:, [-20]]).mean(axis=0)

_, ax = plt.subplots(layout="constrained")
ax.plot(np.arange(10, 1000), share[10:], ".", color="0.7", label="noise")
ax.plot(share[:10], "o", color="tab:red", label="the ten that matter")
ax.set(xlabel="feature", ylabel="share of fits in which it is in the top 20")
ax.legend()
plt.show()
