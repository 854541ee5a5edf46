"""Time small fits and whole studies beside scikit-learn, and print the table. Both may use every core."""

import argparse
from functools import partial

import sklearn.svm
from sklearn import model_selection

import fastsvm
from benchmarks.support import report, studies


def cell(job: str, data: str) -> str:
    libraries = (fastsvm.SVC, fastsvm), (sklearn.svm.SVC, model_selection)
    runs = [partial(studies.JOBS[job], *library, *studies.load(data)) for library in libraries]
    runs[0]()  # compiles
    ours, theirs = (report.best_time(run, patience=3, most=50)[0] for run in runs)
    return report.with_lead(ours, theirs / ours)


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.races.small", description=__doc__).parse_args()
    model_selection.cross_val_score(sklearn.svm.SVC(), *studies.load("iris, 150 x 4"), n_jobs=-1)  # starts its workers
    lines = [[job, *(cell(job, data) for data in studies.DATA)] for job in studies.JOBS]
    print(report.table(["Job", *studies.DATA], lines, text_columns=1))
    print(f"\n{report.processor()}.")


if __name__ == "__main__":
    main()
