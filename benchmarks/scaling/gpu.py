"""Check and time device="cuda" beside the CPU back end on the same host. Exits with 1 if a check fails."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np

import fastsvm
from benchmarks.support import quality, report
from benchmarks.support.workloads import WORKLOADS, MissingData, Split

STAND_INS = {"fashion-60k": "mixture-60k", "covtype-93k": "rings-100k"}
GREATEST_KKT = 2e-3
GREATEST_OBJECTIVE_DIFFERENCE = 1e-4
HEADER = "Device", "Fit", "Predict", "Support vectors", "Score", "Dual objective", "KKT reported", "KKT recomputed"


def gpu_name() -> str:
    try:
        fastsvm.SVC(device="cuda").fit([[0.0], [1.0]], [0, 1])
    except (ImportError, RuntimeError) as error:
        sys.exit(str(error))
    import cupy  # the fit has shown that it is installed

    return f"{cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)['name'].decode()}, CuPy {cupy.__version__}"


def available(name: str, folder: Path | None) -> str:
    try:
        WORKLOADS[name].source.files(folder)
    except MissingData as error:
        if name not in STAND_INS:
            sys.exit(f"{name}: {error}.")
        print(f"{name}: {error}. Using the generated {STAND_INS[name]} instead.")
        return STAND_INS[name]
    return name


def measure(name: str, data: Split, device: str, kkt_rows: int) -> tuple[Any, float, list[str]]:
    """The model, its recomputed KKT violation, and its line of the table."""
    workload = WORKLOADS[name]
    model = getattr(fastsvm, workload.estimator)(**workload.params, device=device)
    model.fit(data.X[:5000], data.y[:5000]).predict(data.X_test[:5000])  # compiles
    fit_time, _ = report.best_time(lambda: model.fit(data.X, data.y), patience=8, most=3)
    predict_time, predicted = report.best_time(lambda: model.predict(data.X_test))
    kkt = quality.kkt_violation(model, data.X, data.y, quality.sample_rows(model, len(data.y), kkt_rows))
    line = [
        device,
        report.seconds(fit_time),
        report.seconds(predict_time),
        f"{len(model.support_):,}",
        f"{quality.score(workload.estimator, data.y_test, predicted):.4f}",
        f"{model.dual_objective_.sum():.9g}",
        f"{model.kkt_violation_.max():.1e}",
        f"{kkt:.1e}",
    ]
    return model, kkt, line


def compare(name: str, folder: Path | None, kkt_rows: int) -> bool:
    data = WORKLOADS[name].load(folder, hold_out=False)
    count, features = data.X.shape
    models, violations, lines = zip(*(measure(name, data, device, kkt_rows) for device in ("cuda", "cpu")), strict=True)
    difference = np.abs(models[0].dual_objective_ / models[1].dual_objective_ - 1).max()
    converged = all(model.fit_status_ == 0 for model in models)
    passed = converged and max(violations) <= GREATEST_KKT and difference <= GREATEST_OBJECTIVE_DIFFERENCE
    scored = "training" if np.array_equal(data.y_test, data.y) else "test"
    checked = "all rows" if count <= kkt_rows else f"a sample of {kkt_rows:,} rows, up to half of them support vectors"
    print(f"\n{name}: {count:,} x {features:,}, binary problems: {len(models[0].intercept_)}\n")
    print(report.table(HEADER, lines), end="\n\n")
    print(
        f"Predict and score are on the {len(data.y_test):,} {scored} rows. KKT is recomputed in float64 on {checked}."
    )
    print(f"The dual objectives differ by at most {difference:.1e} of their size.", "PASSED" if passed else "FAILED")
    sys.stdout.flush()
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling.gpu", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(STAND_INS), help="default: fashion-60k covtype-93k")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="where the data files are")
    parser.add_argument("--kkt-rows", type=int, default=20_000, help="the most rows on which to recompute KKT")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.workloads if name not in WORKLOADS]:
        parser.error(f"unknown workloads {unknown}; python -m benchmarks.support.workloads lists them")
    print(f"GPU: {gpu_name()}\nCPU: {report.processor()}")
    print("Times are the best of up to three fits and five predicts after a warm-up, from NumPy float64 input.")
    names = [available(name, arguments.data) for name in arguments.workloads]
    passed = [compare(name, arguments.data, arguments.kkt_rows) for name in names]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
