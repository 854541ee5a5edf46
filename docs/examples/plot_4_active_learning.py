"""
Embeddings and active learning
==============================

You have many embeddings from a pretrained network, and labels cost time. Which rows should be labelled next? Those
on which the model's two best classes are closest teach it the most.

These embeddings are generated: 10,000 rows of 256 floats, in ten classes that each have several clusters.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.preprocessing import normalize

import fastsvm

random = np.random.default_rng(0)
shares = random.dirichlet(np.full(100, 0.7))  # some clusters are rare
cluster = random.choice(100, 10_000, p=shares)
vectors = random.normal(size=(100, 256))[cluster] + random.normal(0, 1.8, (10_000, 256))

# %%
# Scale each row to length 1, and do not standardise the columns. The RBF kernel is then a function of the cosine
# similarity. Keep the rows as float32, which halves their memory.

X, y = normalize(vectors).astype(np.float32), cluster % 10
pool, test = np.arange(8000), slice(8000, None)

# %%
# Label in rounds
# ---------------
#
# With ``warm_start``, each fit begins from the one before, and finds its rows wherever they now are.


def learn(choose):
    model = fastsvm.SVC(C=10, gamma=1, multiclass="ovr", warm_start=True)
    labelled, accuracy = pool[:100], {}
    for _ in range(12):
        accuracy[len(labelled)] = model.fit(X[labelled], y[labelled]).score(X[test], y[test])
        labelled = np.append(labelled, choose(model, np.setdiff1d(pool, labelled))[:50])
    return accuracy


def least_sure_first(model, rows):
    scores = np.sort(model.decision_function(X[rows]), axis=1)
    return rows[np.argsort(scores[:, -1] - scores[:, -2])]


def at_random(model, rows):
    return random.permutation(rows)


_, ax = plt.subplots(layout="constrained")
for choose in (least_sure_first, at_random):
    accuracy = learn(choose)
    ax.plot(list(accuracy), list(accuracy.values()), "o-", label=choose.__name__.replace("_", " "))
ax.set(xlabel="labelled rows", ylabel="accuracy on held-out rows")
ax.legend()
plt.show()
