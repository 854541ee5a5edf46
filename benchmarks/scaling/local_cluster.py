"""LocalSVC on two one-thread Dask workers, of which one is then killed. Exits with 1 unless the models are the same."""

import argparse
import os
import sys
import threading
from typing import Any

import numpy as np

import fastsvm
from benchmarks.scaling.cluster import WORKERS, counting_rounds, local_cluster
from benchmarks.support import generated, report

CHUNK_ROWS = 250_000


def made_on_workers(rows: int) -> tuple[Any, Any]:
    import dask.array as da
    from dask import delayed

    chunks = [delayed(generated.rings)(CHUNK_ROWS, seed=seed) for seed in range(rows // CHUNK_ROWS)]
    X = da.concatenate([da.from_delayed(chunk[0], (CHUNK_ROWS, 8), float) for chunk in chunks])
    return X, da.concatenate([da.from_delayed(chunk[1], (CHUNK_ROWS,), int) for chunk in chunks])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling.local_cluster", description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    rows, (new_X, new_y) = parser.parse_args().rows, generated.rings(50_000, seed=10**6)
    model, lines, scores = fastsvm.LocalSVC(C=10, gamma=1, random_state=0, n_jobs=WORKERS), [], []

    def fit(name: str, X: Any, y: Any) -> float:
        seconds, _ = report.best_time(lambda: model.fit(X, y), most=1)
        lines.append((name, report.seconds(seconds), f"{len(model.support_):,}", f"{model.score(new_X, new_y):.4f}"))
        scores.append(model.decision_function(new_X))
        return seconds

    with local_cluster() as client:
        model.fit(*made_on_workers(CHUNK_ROWS))
        X, y = made_on_workers(rows)
        with counting_rounds() as requests:
            seconds = fit("Two one-thread workers", X, y)
        threading.Timer(seconds / 2, os.kill, (next(iter(client.cluster.workers.values())).pid, 9)).start()
        fit("The same, with one killed half way", X, y)
        X, y = X.compute(), y.compute()
    fit("Two threads, in memory", X, y)
    passed = all(np.array_equal(scores[0], each) for each in scores)
    print(f"{model} on {len(X):,} x {X.shape[1]}, {report.megabytes(X.nbytes)}; {report.processor()}.\n")
    print(report.table(["", "Fit", "Support vectors", "Accuracy"], lines))
    fetched = report.megabytes(max(received for _, received in requests))
    print(f"\nThe most of X that the client fetched at a time was {fetched}.", "PASSED" if passed else "FAILED")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
