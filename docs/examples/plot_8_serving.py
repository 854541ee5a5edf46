"""
Serving a model
===============

A model that reads handwritten digits has to run in a service that has no fastsvm, and perhaps no Python. Export the
whole pipeline to ONNX, check it on rows that it has not seen, and measure how long a request takes.
"""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import onnxruntime
from sklearn.datasets import load_digits
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import fastsvm

X, y = load_digits(return_X_y=True)
model = make_pipeline(MinMaxScaler(), fastsvm.SVC(C=10, probability=True, random_state=0)).fit(X[:1200], y[:1200])

# %%
# Export
# ------
#
# ``to_onnx`` runs its result on the rows that you pass, and raises an error if it differs from the model.

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "digits.onnx")
    path.write_bytes(fastsvm.io.to_onnx(model, X[:1200]).SerializeToString())
    session = onnxruntime.InferenceSession(path)  # this is all that the service needs

# %%
# Ask it
# ------
#
# The input is a matrix of float32, and the outputs are named after the model's methods.

new = X[1200:].astype(np.float32)
labels, probabilities = session.run(["predict", "predict_proba"], {"X": new})
print(f"The same label on {np.mean(labels == model.predict(new)):.1%} of the new rows")
print(f"The probabilities differ by at most {np.abs(probabilities - model.predict_proba(new)).max():.0e}")

# %%
# Time a request
# --------------

sizes = [1, 8, 64, 512]
ways = {"fastsvm": model.predict_proba, "onnxruntime": lambda rows: session.run(["predict_proba"], {"X": rows})}
_, ax = plt.subplots(layout="constrained")
for name, answer in ways.items():
    seconds = [min(timeit.repeat(partial(answer, new[:size]), number=1, repeat=20)) for size in sizes]
    ax.loglog(sizes, 1000 * np.array(seconds), "o-", label=name)
ax.set(xlabel="rows in the request", ylabel="milliseconds, on the machine that built this page")
ax.legend()
plt.show()
