"""The serial seconds of some fits, and the speed-up on many cores that they would allow."""

import argparse
import time
from pathlib import Path
from typing import Any

import joblib

import fastsvm
from benchmarks.support import report
from benchmarks.support.workloads import GROUPS, WORKLOADS

_PROJECTED_CORES = 16


def timed(model: Any, X: Any, y: Any) -> tuple[float, float]:
    """The wall and processor seconds of one fit."""
    wall, cpu = time.perf_counter(), time.process_time()
    model.fit(X, y)
    return time.perf_counter() - wall, time.process_time() - cpu


def line(name: str, folder: Path | None, n_jobs: int) -> list[str]:
    """With `serial` seconds on one thread and the rest on all, cpu = serial + n_jobs * (wall - serial)."""
    workload = WORKLOADS[name]
    model, data = getattr(fastsvm, workload.estimator)(n_jobs=n_jobs, **workload.params), workload.load(folder)
    wall, cpu = min(timed(model, data.X, data.y) for _ in range(4))
    serial = min(wall, cpu, max(0.0, (n_jobs * wall - cpu) / (n_jobs - 1)))
    projected = cpu / (serial + (cpu - serial) / _PROJECTED_CORES)
    return [name, *map(report.seconds, (wall, cpu, serial)), f"{serial / cpu:.2f}", f"{projected:.1f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling.threads", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["generated"], help="names or groups, as for the race")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="where the data files are")
    arguments, n_jobs = parser.parse_args(), joblib.cpu_count()
    if n_jobs < 2:
        parser.error("this needs two cores or more")
    names = [name for asked in arguments.workloads for name in GROUPS.get(asked, [asked])]
    if unknown := [name for name in names if name not in WORKLOADS]:
        parser.error(f"unknown workloads {unknown}; python -m benchmarks.support.workloads lists them")
    titles = ["Workload", "Fit", "Processor time", "Serial", "Serial share", f"{_PROJECTED_CORES} cores, projected"]
    print(report.table(titles, [line(name, arguments.data, n_jobs) for name in names], text_columns=1))
    print(f"\n{report.processor()}.")


if __name__ == "__main__":
    main()
