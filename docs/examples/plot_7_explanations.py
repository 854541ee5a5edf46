"""
Explaining a prediction
=======================

Why does the model expect this patient's diabetes to progress? ``fastsvm.explain`` gives exact Shapley values. Each is
what one feature adds to the prediction for one row, compared with some typical rows. Fifty of those are usually enough.

The data is that of Efron, Hastie, Johnstone and Tibshirani, as scikit-learn ships it.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastsvm

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
model = make_pipeline(StandardScaler(), fastsvm.SVR(C=100, gamma=0.03)).fit(X, y)
found = fastsvm.explain(model, X[:200], background=X.sample(50, random_state=0))

# %%
# One patient
# -----------
#
# The values lead from the mean prediction for the typical rows to this row's own. The labels show the measurements as
# they were given, and not as the scaler made them.

print(np.allclose(found.base_values + found.values.sum(axis=1), model.predict(X[:200]), atol=1e-3))
fastsvm.plot.explanation(found, 0)

# %%
# All the patients
# ----------------
#
# This shows which features matter, and in which direction. To use shap's own plots, ``import shap`` before you call
# ``explain``. The result is then a ``shap.Explanation``.

fastsvm.plot.explanation(found)
plt.show()
