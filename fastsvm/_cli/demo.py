"""The same fit by fastsvm and by scikit-learn, on generated data."""

import time
from argparse import Namespace

import numpy as np
import sklearn.svm
from sklearn.datasets import make_classification
from sklearn.preprocessing import scale

import fastsvm

_FEATURES = 30


def run(options: Namespace) -> None:
    rows = options.rows
    held_out = rows // 4
    X, y = make_classification(
        rows + held_out, _FEATURES, n_informative=12, n_clusters_per_class=8, flip_y=0.05, random_state=0
    )
    X = scale(X)
    print(f"SVC with an RBF kernel: {rows:,} generated rows of {_FEATURES} features, and {held_out:,} more to test.")
    print("Compiling for this processor, in an untimed fit. The first time, this takes about 12 s ...", flush=True)
    fastsvm.SVC().fit(X[:rows], y[:rows]).predict(X[rows:])

    print(f"\n{'':14}{'fit':>10}{'predict':>11}{'accuracy':>10}{'support vectors':>17}", flush=True)
    seconds = []
    predicted = []
    for name, model in (("fastsvm", fastsvm.SVC()), ("scikit-learn", sklearn.svm.SVC())):
        began = time.perf_counter()
        model.fit(X[:rows], y[:rows])
        fitted = time.perf_counter()
        predicted.append(model.predict(X[rows:]))
        seconds.append((fitted - began, time.perf_counter() - fitted))
        times = "{:8.3f} s{:9.3f} s".format(*seconds[-1])
        print(f"{name:14}{times}{np.mean(predicted[-1] == y[rows:]):10.2%}{len(model.support_):17,}", flush=True)
    to_fit, to_predict = np.divide(seconds[1], seconds[0])
    print(f"\nfastsvm was {to_fit:.1f} times as fast to fit, and {to_predict:.1f} times as fast to predict.")
    print(f"The two agree on {np.count_nonzero(predicted[0] == predicted[1]):,} of {held_out:,} test rows.")
