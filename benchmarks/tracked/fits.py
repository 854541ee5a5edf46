"""For asv: time, memory and quality of fits that run to convergence, on generated data."""

import time
from functools import cache, partial
from typing import Any

import joblib

import fastsvm
from benchmarks.support import generated, probes, quality
from benchmarks.support.workloads import Generated, Split, Workload

Case = str | int
Tracked = dict[Case, dict[str, float]]

timeout = 600  # the first use compiles


def _workload(make: Any, rows: int, estimator: str = "SVC", **params: Any) -> Workload:
    source = Generated(partial(make, rows + rows // 9))  # a tenth is held out
    return Workload(source, params, estimator, rows=rows, sparse=make is generated.documents)


_DENSE = {
    "linear": _workload(generated.mixture, 8_000, kernel="linear"),
    "poly": _workload(generated.mixture, 8_000, kernel="poly", gamma=1 / 32, coef0=1),
    "rbf": _workload(generated.mixture, 8_000, gamma=1 / 32),
    "sigmoid": _workload(generated.mixture, 8_000, kernel="sigmoid", gamma=1 / 256),
    "laplacian": _workload(generated.mixture, 8_000, kernel="laplacian", gamma=1 / 32),
}
_SPARSE = {
    "sparse linear": _workload(generated.documents, 3_000, kernel="linear"),
    "sparse rbf": _workload(generated.documents, 3_000, gamma=1),
}
_MULTICLASS = {
    way: _workload(partial(generated.mixture, classes=10), 5_000, multiclass=way, gamma=1 / 32)
    for way in ("mixed", "ovr", "ovo")
}
_ESTIMATORS = {
    "SVC": _workload(generated.rings, 10_000, C=10, gamma=0.5),
    "NuSVC": _workload(generated.rings, 10_000, "NuSVC", nu=0.3, gamma=1),
    "SVR": _workload(generated.friedman, 5_000, "SVR", gamma=0.5),
    "NuSVR": _workload(generated.friedman, 5_000, "NuSVR", gamma=0.5),
    "OneClassSVM": _workload(generated.rings, 10_000, "OneClassSVM", nu=0.1, gamma=0.5),
}
_ROWS = {rows: _workload(generated.rings, rows, gamma=1) for rows in (3_000, 10_000, 30_000)}
_CLASSES = {
    f"{classes} {way}": _workload(partial(generated.mixture, classes=classes), rows, multiclass=way, gamma=1 / 32)
    for classes, rows in ((3, 25_000), (30, 6_000), (150, 1_200))
    for way in ("ovr", "ovo")
}
_HARD = {
    "wide floats": _workload(partial(generated.mixture, features=512), 5_000, gamma=1 / 512),
    "embeddings": _workload(partial(generated.mixture, features=512), 16_000, C=10, gamma=1 / 512),
    "embeddings, 4 classes": _workload(
        partial(generated.mixture, features=256, classes=4), 25_000, multiclass="mixed", gamma=1 / 256
    ),
    "embeddings, 45 pairs": _workload(partial(generated.mixture, features=256, classes=10), 15_000, gamma=1 / 256),
    "large C": _workload(generated.rings, 5_000, C=1000, gamma=0.5),
    "narrow kernel": _workload(partial(generated.rings, features=4), 30_000, C=10, gamma=30),
}
_LARGE_C = {  # with thousands of free support vectors
    "regression": _workload(generated.friedman, 10_000, "SVR", C=1000, gamma=0.5),
    "many features": _workload(partial(generated.rings, features=24), 25_000, C=1000, gamma=0.25),
    "many rows": _workload(generated.rings, 80_000, C=300, gamma=2),
}
_THREADS = {
    "binary": _workload(generated.rings, 50_000, C=10, gamma=1),
    "one-vs-rest": _workload(partial(generated.mixture, classes=10), 25_000, multiclass="ovr", gamma=1 / 32),
    "large C": _LARGE_C["regression"],
}
_CASES: dict[Any, Workload] = _DENSE | _SPARSE | _MULTICLASS | _ESTIMATORS | _ROWS | _CLASSES | _HARD | _LARGE_C


@cache
def _problem(case: Case) -> tuple[Any, Split]:
    workload = _CASES[case]
    return getattr(fastsvm, workload.estimator)(**workload.params), workload.load()


def setup_cache() -> Tracked:
    """Fit each case once. That also leaves the compiled code on disk, so the compiler is in no time or peak."""
    tracked = {}
    for case, workload in _CASES.items():
        model, (X, y, X_test, y_test) = _problem(case)
        over_floor = probes.fit_and_count(model, X, y)
        kkt = quality.kkt_violation(model, X, y)
        if model.fit_status_ != 0 or kkt > 2 * model.tol:
            raise RuntimeError(f"{case} did not converge: status {model.fit_status_}, KKT violation {kkt:.1e}.")
        score = quality.score(workload.estimator, y_test, model.predict(X_test))
        tracked[case] = {"score": score, "kkt": kkt, "over_floor": over_floor}
    return tracked


def _warm_up(tracked: Tracked, case: Case) -> None:
    model, data = _problem(case)
    if not hasattr(model, "support_"):
        model.fit(data.X, data.y).predict(data.X_test)


class _Fit:
    def time_fit(self, tracked: Tracked, case: Case) -> None:
        model, data = _problem(case)
        model.fit(data.X, data.y)

    def time_predict(self, tracked: Tracked, case: Case) -> None:
        model, data = _problem(case)
        model.predict(data.X)

    def peakmem_fit(self, tracked: Tracked, case: Case) -> None:
        self.time_fit(tracked, case)

    def track_error(self, tracked: Tracked, case: Case) -> float:
        """Held out: 1 - accuracy, 1 - R squared, or the share of outliers. asv takes a rise for a regression."""
        return 1 - tracked[case]["score"]

    def track_kkt_violation(self, tracked: Tracked, case: Case) -> float:
        return tracked[case]["kkt"]

    def track_kernel_values_over_floor(self, tracked: Tracked, case: Case) -> float:
        """The floor is rows x support vectors. This count has no timing noise."""
        return tracked[case]["over_floor"]

    time_fit.setup = time_predict.setup = _warm_up
    time_fit.repeat = time_predict.repeat = 3, 10, 2.0
    track_error.unit = "1 - score"
    track_kkt_violation.unit = "violation"
    track_kernel_values_over_floor.unit = "x floor"


class Dense(_Fit):
    param_names, params = ["kernel"], [list(_DENSE)]


class Sparse(_Fit):
    param_names, params = ["kernel"], [list(_SPARSE)]


class Multiclass(_Fit):
    param_names, params = ["multiclass"], [list(_MULTICLASS)]


class Estimators(_Fit):
    param_names, params = ["estimator"], [list(_ESTIMATORS)]


class Rows(_Fit):
    param_names, params = ["rows"], [list(_ROWS)]


class Classes(_Fit):
    param_names, params = ["classes"], [list(_CLASSES)]

    def time_predict_one_row(self, tracked: Tracked, case: Case) -> None:
        model, data = _problem(case)
        model.predict(data.X[:1])

    time_predict_one_row.setup = _warm_up


class Hard(_Fit):
    param_names, params = ["problem"], [list(_HARD)]


class LargeC(_Fit):
    param_names, params = ["problem"], [list(_LARGE_C)]


class Threads:
    param_names, params = ["problem", "n_jobs"], [list(_THREADS), [1, 2, 4, 8, 16]]

    def setup(self, tracked: Tracked, case: str, n_jobs: int) -> None:
        if n_jobs > joblib.cpu_count():
            raise NotImplementedError  # asv skips the case
        self.model, self.data = fastsvm.SVC(n_jobs=n_jobs, **_THREADS[case].params), _THREADS[case].load()
        self.time_fit(tracked, case, n_jobs)

    def time_fit(self, tracked: Tracked, case: str, n_jobs: int) -> None:
        self.model.fit(self.data.X, self.data.y)

    def track_idle_share(self, tracked: Tracked, case: str, n_jobs: int) -> float:
        wall, cpu = time.perf_counter(), time.process_time()
        self.time_fit(tracked, case, n_jobs)
        return 1 - (time.process_time() - cpu) / (n_jobs * (time.perf_counter() - wall))

    time_fit.repeat = 3, 10, 2.0
    track_idle_share.unit = "of the threads' time"
