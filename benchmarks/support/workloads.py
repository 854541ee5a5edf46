"""Named training problems. `python -m benchmarks.support.workloads` lists them, with their makers and sources."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_files
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler

from benchmarks.support import generated

LIBSVM_PAGES = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets"
DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
HELD_OUT_SHARE = 0.1


class MissingData(Exception):
    """Its message says where to get the files."""


class Split(NamedTuple):
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray


class Source(Protocol):
    @property
    def origin(self) -> str: ...

    def files(self, folder: Path | None) -> list[Path]:
        """Raises MissingData."""

    def read(self, folder: Path | None) -> list[generated.Rows]:
        """The training rows, then the test rows if there are any."""


@dataclass(frozen=True)
class Generated:
    make: Callable[[], generated.Rows]
    origin: str = "generated"

    def files(self, folder: Path | None) -> list[Path]:
        return []

    def read(self, folder: Path | None) -> list[generated.Rows]:
        return [self.make()]


@dataclass(frozen=True)
class LibsvmFile:
    names: tuple[str, ...]  # the first that is found is read; the last is its name on the LIBSVM pages
    page: str
    makers: str

    @property
    def origin(self) -> str:
        return f"{self.names[-1]}, by {self.makers}, at {LIBSVM_PAGES}/{self.page}.html"

    def files(self, folder: Path | None) -> list[Path]:
        for name in self.names:
            if training := _present(folder, name):
                return training + _present(folder, f"{name}.t")
        raise MissingData(f"the --data folder needs the file {self.origin} (plain or .bz2)")

    def read(self, folder: Path | None) -> list[generated.Rows]:
        parts = load_svmlight_files([str(path) for path in self.files(folder)])
        return list(zip(parts[::2], parts[1::2], strict=True))


def _present(folder: Path | None, name: str) -> list[Path]:
    return [path for path in (folder / name, folder / f"{name}.bz2") if path.is_file()][:1] if folder else []


class FashionMnist:
    origin = (
        "Fashion-MNIST, by Zalando Research, at https://github.com/zalandoresearch/fashion-mnist "
        "or in Debian's package dataset-fashion-mnist"
    )

    def files(self, folder: Path | None) -> list[Path]:
        names = [f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
        for place in filter(None, (folder, DEBIAN_FASHION)):
            if all((place / name).is_file() for name in names):
                return [place / name for name in names]
        raise MissingData(f"the --data folder needs the four idx .gz files of {self.origin}")

    def read(self, folder: Path | None) -> list[generated.Rows]:
        arrays = [_read_idx(path) for path in self.files(folder)]
        return [(X.reshape(len(X), -1) / 255, y.astype(int)) for X, y in (arrays[:2], arrays[2:])]


class FashionEmbeddings:
    name = "fashion-resnet18.npz"
    model = "resnet18.a1_in1k"
    origin = f"Fashion-MNIST, by Zalando Research, through {model} from timm, by Wightman, Touvron and Jégou"

    def files(self, folder: Path | None) -> list[Path]:
        if folder and (folder / self.name).is_file():
            return [folder / self.name]
        raise MissingData(f"the --data folder needs {self.name}, which python -m benchmarks.support.embed writes")

    def read(self, folder: Path | None) -> list[generated.Rows]:
        with np.load(self.files(folder)[0]) as stored:
            return [(stored[f"X_{part}"].astype(float), stored[f"y_{part}"]) for part in ("train", "test")]


def _read_idx(path: Path) -> np.ndarray:
    content = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


@dataclass(frozen=True)
class Workload:
    source: Source
    params: dict[str, Any]
    estimator: str = "SVC"
    scaler: Callable[[], Any] | None = None
    target: Callable[[np.ndarray], np.ndarray] = np.asarray
    rows: int | None = None  # the most to train on
    sparse: bool = False

    def load(self, folder: Path | None = None, hold_out: bool = True) -> Split:
        """Float64 rows, shuffled and scaled.

        Data with no test file gives up a tenth of its rows, or without `hold_out` is tested on its training rows.
        """
        (X, y), *test = self.source.read(folder)
        order = np.random.default_rng(0).permutation(len(y))  # many files are grouped by class
        if test:
            training, (X_test, y_test) = order[: self.rows], test[0]
        else:
            held = int(HELD_OUT_SHARE * min(len(y), self.rows or len(y))) if hold_out else 0
            training = order[held:][: self.rows]
            testing = order[:held] if hold_out else training
            X_test, y_test = X[testing], y[testing]
        X, X_test = self._laid_out(X[training]), self._laid_out(X_test)
        if self.scaler:
            scaler = self.scaler().fit(X)
            X, X_test = self._laid_out(scaler.transform(X)), self._laid_out(scaler.transform(X_test))
        return Split(X, self.target(y[training]), X_test, self.target(y_test))

    def _laid_out(self, X: Any) -> Any:
        if not self.sparse:
            return X.toarray() if sp.issparse(X) else X
        X = X.sorted_indices()  # LIBSVM also needs 32-bit indices
        return sp.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), shape=X.shape)


_ADULT = LibsvmFile(("a9a",), "binary", "Becker and Kohavi, encoded by Platt")
_WEB = LibsvmFile(("w8a",), "binary", "Platt")
_IJCNN = LibsvmFile(("ijcnn1",), "binary", "Prokhorov, transformed by Chang and Lin")
_RNA = LibsvmFile(("cod-rna",), "binary", "Uzilov, Keegan and Mathews")
_SKIN = LibsvmFile(("skin", "skin_nonskin"), "binary", "Bhatt and Dhall")
_COVER = LibsvmFile(("covtype-93k", "covtype"), "multiclass", "Blackard, Dean and Anderson")
_LETTER = LibsvmFile(("letter", "letter.scale"), "multiclass", "Slate")
_SHUTTLE = LibsvmFile(("shuttle", "shuttle.scale"), "multiclass", "the Statlog project")
_NEWS = LibsvmFile(("20news", "news20"), "multiclass", "Lang")
_HOUSES = LibsvmFile(("cadata",), "regression", "Pace and Barry")

_covtype = Workload(_COVER, {"C": 32, "gamma": 32}, scaler=MinMaxScaler, target=lambda y: (y == 2).astype(int))
_cadata = Workload(_HOUSES, {"C": 10, "gamma": 0.25}, "SVR", StandardScaler, target=lambda dollars: dollars / 1e5)
_fashion = Workload(FashionMnist(), {"C": 10, "gamma": 0.015})

CORE = {
    "a9a": Workload(_ADULT, {"C": 1, "gamma": 0.05}),
    "w8a": Workload(_WEB, {"C": 8, "gamma": 0.05}),
    "ijcnn1": Workload(_IJCNN, {"C": 32, "gamma": 2}),
    "ijcnn1-poly": Workload(_IJCNN, {"kernel": "poly", "C": 8, "gamma": 0.5, "coef0": 1}),
    "cod-rna": Workload(_RNA, {"C": 8, "gamma": 0.125}, scaler=StandardScaler),
    "covtype-30k": replace(_covtype, rows=30_000),
    "fashion-even": replace(_fashion, rows=20_000, target=lambda y: y % 2),
    "letter": Workload(_LETTER, {"C": 10, "gamma": 0.25}, scaler=StandardScaler),
    "shuttle": Workload(_SHUTTLE, {"C": 100, "gamma": 0.5}, scaler=StandardScaler),
    "20news": Workload(
        _NEWS, {"C": 10, "gamma": 0.5}, scaler=partial(TfidfTransformer, sublinear_tf=True), sparse=True
    ),
    "cadata": _cadata,
}
NU = {
    "ijcnn1-nu": Workload(_IJCNN, {"nu": 0.05, "gamma": 2}, "NuSVC"),
    "cadata-nu": replace(_cadata, estimator="NuSVR", params={"nu": 0.5, "C": 1, "gamma": 0.25}),
    "cod-rna-one-class": Workload(_RNA, {"nu": 0.05, "gamma": 0.125}, "OneClassSVM", StandardScaler),
}
LARGE = {
    "covtype-93k": replace(_covtype, rows=92_962),
    "skin": Workload(_SKIN, {"C": 1, "gamma": 0.3}, scaler=StandardScaler),
}
STIFF = {
    "cadata-C1000": replace(_cadata, params={"C": 1000, "gamma": 0.25}),
    "a9a-C1000": Workload(_ADULT, {"C": 1000, "gamma": 0.05}),
    "covtype-C10000": replace(_covtype, params={"C": 10_000, "gamma": 2}, rows=30_000),
}
_embedded = Workload(FashionEmbeddings(), {"C": 10, "gamma": 1 / 512}, scaler=StandardScaler)
WIDE = {
    "fashion-60k": _fashion,
    "embedded-60k": _embedded,
    "embedded-unit": replace(_embedded, params={"C": 1, "gamma": 2}, scaler=Normalizer, rows=30_000),
    "embedded-even": replace(_embedded, rows=40_000, target=lambda y: y % 2),
}

_rings, _friedman = Generated(partial(generated.rings, 30_000)), Generated(partial(generated.friedman, 10_000))
GENERATED = {
    "rings": Workload(_rings, {"C": 10, "gamma": 1}),
    "mixture": Workload(Generated(partial(generated.mixture, 10_000, 64, 10)), {"C": 3, "gamma": 1 / 64}),
    "documents": Workload(Generated(partial(generated.documents, 5_000)), {"C": 10, "gamma": 0.5}, sparse=True),
    "friedman": Workload(_friedman, {"C": 3, "gamma": 0.5}, "SVR"),
    "rings-nu": Workload(_rings, {"nu": 0.2, "gamma": 1}, "NuSVC"),
    "friedman-nu": Workload(_friedman, {"nu": 0.5, "C": 3, "gamma": 0.5}, "NuSVR"),
    "rings-one-class": Workload(_rings, {"nu": 0.1, "gamma": 1}, "OneClassSVM"),
}
GENERATED_LARGE = {
    "mixture-60k": Workload(Generated(partial(generated.mixture, 60_000, 784, 10)), {"C": 10, "gamma": 1 / 784}),
    "rings-100k": Workload(Generated(partial(generated.rings, 100_000, 54)), {"C": 10, "gamma": 0.5}),
}
_few_rings, _few_friedman = Generated(partial(generated.rings, 5000)), Generated(partial(generated.friedman, 3000))
GENERATED_STIFF = {
    "rings-C100000": Workload(_few_rings, {"C": 1e5, "gamma": 0.3}),
    "friedman-C10000": Workload(_few_friedman, {"C": 1e4, "gamma": 0.1}, "SVR"),
    "friedman-poly": Workload(_few_friedman, {"C": 100, "kernel": "poly", "coef0": 1}, "SVR"),
    "friedman-nu-C1000": Workload(_few_friedman, {"C": 1000, "gamma": 0.1}, "NuSVR"),
}
OTHER_SOLVERS = {  # for benchmarks.tuning
    "mixture-linear-kernel": Workload(Generated(partial(generated.mixture, 100_000)), {"kernel": "linear"}),
    "waves-local": Workload(Generated(partial(generated.waves, 500_000)), {"gamma": 1, "random_state": 0}, "LocalSVC"),
}


def _linear(workload: Workload, estimator: str = "LinearSVC", **params: Any) -> Workload:
    return replace(workload, estimator=estimator, params=params)


LINEAR = {  # for benchmarks.races.linear
    "20news-linear": _linear(CORE["20news"]),
    "20news-l1": _linear(CORE["20news"], penalty="l1"),
    "a9a-linear": _linear(replace(CORE["a9a"], sparse=True)),
    "w8a-hinge": _linear(replace(CORE["w8a"], sparse=True), loss="hinge"),
    "covtype-linear": _linear(LARGE["covtype-93k"]),
    "letter-linear": _linear(CORE["letter"]),
    "fashion-10k-linear": _linear(replace(_fashion, rows=10_000), C=0.01),
    "cadata-linear": _linear(_cadata, "LinearSVR"),
    "mixture-2m-linear": _linear(Workload(Generated(partial(generated.mixture, 2_000_000, 20)), {})),
}

GROUPS = {"core": CORE, "nu": NU, "large": LARGE, "wide": WIDE, "stiff": STIFF, "linear": LINEAR}
GROUPS |= {"generated": GENERATED, "generated-large": GENERATED_LARGE, "generated-stiff": GENERATED_STIFF}
WORKLOADS = {name: workload for group in GROUPS.values() for name, workload in group.items()} | OTHER_SOLVERS


def main() -> None:
    for title, group in GROUPS.items():
        print(title)
        for name, workload in group.items():
            params = ", ".join(f"{key}={value!r}" for key, value in workload.params.items())
            print(f"  {name:18} {workload.estimator}({params}) on {workload.source.origin}")


if __name__ == "__main__":
    main()
