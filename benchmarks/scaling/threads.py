"""How much sooner some fits end as their threads are doubled, up to the number of cores."""

import argparse
from pathlib import Path

import joblib

import fastsvm
from benchmarks.support import report
from benchmarks.support.workloads import GROUPS, WORKLOADS


def line(name: str, folder: Path | None, thread_counts: list[int]) -> list[str]:
    workload = WORKLOADS[name]
    model, data = getattr(fastsvm, workload.estimator)(**workload.params), workload.load(folder)
    model.fit(data.X, data.y)  # compiles
    alone, *others = (
        report.best_time(lambda n=n: model.set_params(n_jobs=n).fit(data.X, data.y), patience=3, most=3)[0]
        for n in thread_counts
    )
    return [name, report.seconds(alone), *(f"{alone / seconds:.1f}x" for seconds in others)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling.threads", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["generated"], help="names or groups, as for the race")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="where the data files are")
    arguments, cores = parser.parse_args(), joblib.cpu_count()
    if cores < 2:
        parser.error("this needs two cores or more")
    names = [name for asked in arguments.workloads for name in GROUPS.get(asked, [asked])]
    if unknown := [name for name in names if name not in WORKLOADS]:
        parser.error(f"unknown workloads {unknown}; python -m benchmarks.support.workloads lists them")
    counts = sorted({min(2**power, cores) for power in range(cores.bit_length() + 1)})
    titles = ["Workload", "One thread", *(f"{count} threads" for count in counts[1:])]
    print(report.table(titles, [line(name, arguments.data, counts) for name in names], text_columns=1))
    print(f"\n{report.processor()}.")


if __name__ == "__main__":
    main()
