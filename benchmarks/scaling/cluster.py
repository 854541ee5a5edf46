"""Two one-thread Dask workers against the local two-thread fit. Exits with 1 unless both reach the same optimum."""

import argparse
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np

import fastsvm
from benchmarks.support import generated, quality, report

WORKERS = 2
CHUNKS = 8
KKT_ROWS = 10_000
GREATEST_OBJECTIVE_DIFFERENCE = 1e-4


@contextmanager
def counting_rounds() -> Iterator[list[tuple[int, int]]]:
    """A list that gains, for each request to the workers, the bytes of its arguments to them all and of its answer."""
    from fastsvm._backends.dask.dataset import DaskDataset

    map_rows, rounds = DaskDataset.map_rows, []

    def counted(self: DaskDataset, function: Any, rows: Any, *arguments: Any, **named: Any) -> Any:
        answer = map_rows(self, function, rows, *arguments, **named)
        rounds.append((WORKERS * len(pickle.dumps(arguments)), answer.nbytes))
        return answer

    with patch.object(DaskDataset, "map_rows", counted):
        yield rounds


@contextmanager
def local_cluster() -> Iterator[Any]:
    from distributed import Client, LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    with LocalCluster(n_workers=WORKERS, **options) as cluster, Client(cluster) as client:
        yield client


def fit_on_cluster(model: fastsvm.SVC, X: np.ndarray, y: np.ndarray) -> tuple[float, list[tuple[int, int]]]:
    """The seconds and the rounds of a fit whose rows are already on the workers."""
    import dask.array as da
    from distributed import wait

    with local_cluster() as client:
        pieces, workers = np.array_split(X, CHUNKS), list(client.nthreads())
        sent = [client.scatter(piece, workers=[workers[n % WORKERS]], hash=False) for n, piece in enumerate(pieces)]
        wait(sent)
        distributed_X = da.concatenate(
            [da.from_delayed(f, p.shape, p.dtype) for f, p in zip(sent, pieces, strict=True)]
        )
        with counting_rounds() as rounds:
            model.fit(distributed_X, y)  # which also compiles what only this size needs
        return report.best_time(lambda: model.fit(distributed_X, y), patience=30, most=3)[0], rounds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling.cluster", description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--features", type=int, default=32)
    arguments = parser.parse_args()
    X, y = generated.mixture(arguments.rows, arguments.features)
    local, remote = (fastsvm.SVC(C=1, gamma=1 / arguments.features, n_jobs=WORKERS) for _ in range(2))
    local.fit(X, y)
    local_time, _ = report.best_time(lambda: local.fit(X, y), patience=30, most=3)
    remote_time, rounds = fit_on_cluster(remote, X, y)

    lines, exact = [], True
    for name, model, time in (("Two threads", local, local_time), ("Two one-thread workers", remote, remote_time)):
        kkt = quality.kkt_violation(model, X, y, quality.sample_rows(model, len(y), KKT_ROWS))
        exact &= model.fit_status_ == 0 and kkt <= 2 * model.tol
        optimum = f"{model.dual_objective_[0]:.9g}", f"{model.kkt_violation_[0]:.1e}", f"{kkt:.1e}"
        lines.append((name, report.seconds(time), f"{len(model.support_):,}", *optimum))
    difference = abs(remote.dual_objective_[0] / local.dual_objective_[0] - 1)
    passed = exact and difference <= GREATEST_OBJECTIVE_DIFFERENCE
    sent, received = np.mean(rounds, axis=0) / 1024

    print(f"{local} on {len(X):,} x {X.shape[1]}, {report.megabytes(X.nbytes)}; {report.processor()}.\n")
    print(report.table(["", "Fit", "Support vectors", "Dual objective", "KKT reported", "KKT recomputed"], lines))
    print(f"\nThe cluster takes {remote_time / local_time:.2f} times as long, in {len(rounds):,} rounds.")
    print(
        f"A round sends {sent:,.0f} kB and gets back {received:,.0f} kB on average: {report.megabytes(np.sum(rounds))}",
        end=" ",
    )
    print("in all, besides row numbers and Dask's own messages.")
    print(f"KKT is recomputed in float64 on {min(len(y), KKT_ROWS):,} rows, up to half of them support vectors.")
    print(f"The dual objectives differ by {difference:.1e} of their size.", "PASSED" if passed else "FAILED")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
