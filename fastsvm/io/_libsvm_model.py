"""Models in LIBSVM's format, to and from estimators. A file has header lines, and then one for each support vector."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from fastsvm import _checks
from fastsvm._model import pairs
from fastsvm._model.classes import Classes
from fastsvm._native.arrays import Array, Data, Index, Vector, arange, to_dense
from fastsvm.io._assembly import assemble, class_name, exported_intercepts, is_calibrated, plain_estimator
from fastsvm.io._data import Table, format_rows, matrices
from fastsvm.io._data_scan import binary_fault
from fastsvm.io._files import FilePath, LineError, naming, read_text, write_text

_ESTIMATORS = {"c_svc": "SVC", "nu_svc": "NuSVC", "one_class": "OneClassSVM", "epsilon_svr": "SVR", "nu_svr": "NuSVR"}
_KERNELS = {"linear": "linear", "polynomial": "poly", "rbf": "rbf", "sigmoid": "sigmoid", "precomputed": "precomputed"}
_KERNEL_KEYS = {"poly": ("degree", "gamma", "coef0"), "rbf": ("gamma",), "sigmoid": ("gamma", "coef0")}
_TOLERANCE = 1e-3  # LIBSVM's default; its file does not say
# In the order in which LIBSVM writes them.
_HEADER_KEYS = """svm_type kernel_type degree gamma coef0 nr_class total_sv rho label probA probB prob_density_marks
nr_sv""".split()  # noqa: SIM905
_LINES_PER_SCAN = 1024
_EXPECTED = "A model starts with svm_type. Read data with load_libsvm_data, and fastsvm's own format with fastsvm.load."


def load_libsvm_model(path: FilePath, *, n_features: int | None = None, zero_based: bool | str = "auto") -> Any:
    """Read a model that LIBSVM wrote, as a fitted estimator that predicts as LIBSVM does.

    Parameters
    ----------
    path : path
        Plain or compressed.
    n_features : int, optional
        The width of the rows to predict. By default it is just enough for the support vectors' greatest index.
        For a precomputed kernel it is the number of training rows.
    zero_based : bool or "auto", default="auto"
        Whether feature indices start at 0 and not at 1. With "auto" they start at 0 only if a 0 appears, and
        there is a warning if `n_features` fits either choice.

    Returns
    -------
    SVC, NuSVC, OneClassSVM, SVR or NuSVR
        The file records nothing of the training, so `C`, `nu` and `epsilon` have their defaults, and the measures
        of the fit's quality are NaN. A classifier that was trained on one label always predicts that label.

    Raises
    ------
    ValueError
        For anything that is not such a model, with the file, the line and the cause.
    """
    table = Table(path)
    with read_text(path) as runs:
        numbered = (pair for first, run in runs for pair in enumerate(run.split("\n"), first))
        # A line of only spaces and a comment is passed over.
        lines = ((number, text) for number, line in numbered if (text := line.partition("#")[0].strip()))
        header = _Header(lines)
        coef = _read_body(lines, _class_count(header) - 1, table)
        is_precomputed = header.choice("kernel_type", _KERNELS) == "precomputed"
    [vectors] = matrices([table], n_features, is_precomputed or zero_based)
    with naming(path):
        rows = _training_rows(vectors, table, n_features) if is_precomputed else _support_vectors(vectors)
        if not (len(coef) or n_features):  # a model of one label takes rows of any width
            del rows["n_features_in_"]
        model = _import(header, coef, rows)
    if table.indices:  # without any, it has no index base
        model._zero_based_ = table.zero_based
    return model


def save_libsvm_model(model: Any, path: FilePath, *, zero_based: bool | str = "auto") -> None:
    """Write a fitted estimator as a model that LIBSVM can read.

    Parameters
    ----------
    model : fitted estimator
        Of a search, the best estimator is written. Three or more classes must be one-vs-one, labels must
        be integers, and the kernel must be one that LIBSVM has. Anything else is a ValueError that names the fix.
    path : path
        Written whole or not at all, and compressed if it ends in .gz, .bz2, .xz or .zst.
    zero_based : bool or "auto", default="auto"
        Whether feature indices start at 0 and not at 1, as in the data files that LIBSVM will be given. With "auto",
        a model from the command line or from LIBSVM's format keeps its own base, and any other starts at 1.
    """
    zero_based = getattr(model, "_zero_based_", False) if zero_based == "auto" else zero_based
    base = 0 if _checks.flag("zero_based", zero_based) else 1
    estimator = plain_estimator(model)
    if (name := class_name(estimator)) not in _ESTIMATORS.values():
        raise ValueError(f"A LIBSVM model holds support vectors, and {name} keeps none. Use fastsvm.save.")
    if (fitted := estimator._fitted()).has_many_outputs:
        raise ValueError(
            "A LIBSVM model has one output, and this has many. Use fastsvm.save, or fit each column alone."
        )
    header = _kernel_header(name, fitted.function.kernel)
    vectors = estimator.support_vectors_
    coef = to_dense(estimator.dual_coef_)
    rho = -exported_intercepts(fitted)
    if header["kernel_type"] == "precomputed":  # a support vector is its row's serial number, at index 0
        vectors = estimator.support_[:, None] + 1.0
        base = 0
    if name == "OneClassSVM":
        rho = np.nextafter(rho, -np.inf)  # see _import
    header |= {"nr_class": 2, "total_sv": coef.shape[1], "rho": rho, **(fitted.libsvm_extras or {})}
    if (classes := fitted.classes) is not None:
        labels = _integer_labels(classes, estimator.break_ties)
        sign = 1.0 if classes.pairwise else -1.0
        header |= {"nr_class": len(labels), "label": labels, "nr_sv": estimator.n_support_, "rho": sign * rho}
        if is_calibrated(estimator):
            header |= {"probA": classes.A, "probB": classes.B}
        header, coef, moved = _reorder(header, sign * coef, classes.file_order)
        vectors = vectors[moved]
    write_text(path, _format_model(header, coef, vectors, base))


class _Header(dict[str, tuple[int, list[str]]]):
    """The number of each key's line, and the words after the key. It reads `lines` up to and including "SV"."""

    def __init__(self, lines: Iterator[tuple[int, str]]) -> None:
        for number, line in lines:
            key, *words = line.split()
            if line == "SV":
                return
            if key not in _HEADER_KEYS:
                cause = binary_fault(line) or f"{key[:40]!r} is not in a LIBSVM model's header."
                raise LineError(number, cause if self else f"{cause} {_EXPECTED}")
            if key in self:
                raise LineError(number, f"{key} appears twice.")
            self[key] = number, words
        raise ValueError("there is no line 'SV', so the file is empty or cut short.")

    def error(self, key: str, cause: str) -> LineError:
        return LineError(self[key][0], f"{key} {cause}.")

    def words(self, key: str, count: int | None) -> list[str]:
        if key not in self:
            raise ValueError(f"the header has no {key} line.")
        words = self[key][1]
        if count not in (None, len(words)):
            raise self.error(key, f"has {len(words)} values, where this model needs {count}")
        return words

    def choice(self, key: str, options: dict[str, str]) -> str:
        (word,) = self.words(key, 1)
        if word not in options:
            raise self.error(key, f"must be one of {', '.join(options)}; got {word[:40]!r}")
        return options[word]

    def numbers(self, key: str, count: int | None) -> Vector:
        return np.array([_number(self[key][0], key, word) for word in self.words(key, count)])

    def integers(self, key: str, count: int, least: int = -(2**31)) -> Index:
        values = self.numbers(key, count)
        if (wrong := (values != np.rint(values)) | (values < least) | (values >= 2**31)).any():
            raise self.error(key, f"must be whole, and from {least} to {2**31 - 1}; got {values[wrong][0]:g}")
        return values.astype(np.int64)


def _class_count(header: _Header) -> int:
    count = int(header.integers("nr_class", 1, least=1)[0])
    if count == 1 and header.integers("total_sv", 1, least=0)[0]:
        raise header.error("nr_class", "is 1, but a model of one label has no support vectors")
    if count != 2 and not header.choice("svm_type", _ESTIMATORS).endswith("SVC"):
        raise header.error("nr_class", f"must be 2 in a model that is not a classifier; got {count}")
    return count


def _import(header: _Header, coef: Array, rows: dict[str, Any]) -> Any:
    """`rows` has the fitted attributes that describe the support vectors, in the file's order."""
    estimator = header.choice("svm_type", _ESTIMATORS)
    kernel = header.choice("kernel_type", _KERNELS)
    if header.integers("total_sv", 1, least=0)[0] != (count := coef.shape[1]):
        raise header.error("total_sv", f"does not match the {count} support vectors that follow")
    settings = {
        key: (header.integers(key, 1, least=0) if key == "degree" else header.numbers(key, 1)).item()
        for key in _KERNEL_KEYS.get(kernel, ())
    }
    parameters = {"kernel": kernel, "precision": "float64", **settings}
    details: dict[str, Any] = {"kernel": {"name": kernel, **settings}, "tolerance": _TOLERANCE}
    classes = len(coef) + 1
    rho = header.numbers("rho", classes * (classes - 1) // 2)
    if estimator == "OneClassSVM":  # a score of exactly 0 is an inlier here, and an outlier in LIBSVM
        rho = np.nextafter(rho, np.inf)
    fitted = rows | {"dual_coef_": coef, "intercept_": -rho, "n_support_": np.array([count], np.int32)}
    fitted |= {key: np.full(len(rho), np.nan) for key in ("kkt_violation_", "dual_objective_", "duality_gap_")}
    fitted |= {"n_iter_": 0, "fit_status_": 0}
    if not estimator.endswith("SVC"):
        extras = {key: header.numbers(key, None) for key in ("probA", "prob_density_marks") if key in header}
        return assemble(estimator, parameters, fitted, details | {"libsvm_extras": extras or None})

    fields = _class_fields(header, classes, count)
    order = np.argsort(fields["label"])
    fields, coef, moved = _reorder(fields, coef, order)
    listed = "support_" if kernel == "precomputed" else "support_vectors_"
    sign = 1.0 if classes > 2 else -1.0  # two classes score positive for the second
    fitted |= {listed: rows[listed][moved], "dual_coef_": sign * coef, "intercept_": -sign * fields["rho"]}
    fitted |= {"classes_": fields["label"], "n_support_": fields["nr_sv"].astype(np.int32)}
    fitted |= {"probA_": fields.get("probA", np.empty(0)), "probB_": fields.get("probB", np.empty(0))}
    fitted |= {"class_weight_": np.ones(classes), "n_iter_": np.zeros(len(rho), np.int64)}
    parameters |= {"multiclass": "ovo", "probability": "probA" in fields}
    details |= {"pairwise": classes > 2, "libsvm_order": np.argsort(order)}
    return assemble(estimator, parameters, fitted, details)


def _class_fields(header: _Header, classes: int, count: int) -> dict[str, Any]:
    if len(set(labels := header.integers("label", classes))) < classes:
        raise header.error("label", "names a class twice")
    if (sizes := header.integers("nr_sv", classes, least=0)).sum() != count:
        raise header.error("nr_sv", f"adds up to {sizes.sum()}, but there are {count} support vectors")
    keys = ("rho", "probA", "probB") if "probA" in header or "probB" in header else ("rho",)
    return {"label": labels, "nr_sv": sizes, **{key: header.numbers(key, classes * (classes - 1) // 2) for key in keys}}


def _reorder(header: dict[str, Any], coef: Array, order: Index) -> tuple[dict[str, Any], Array, Index]:
    """The header and coefficients of the same model with its classes in `order`, and each vector's old position."""
    count = len(order)
    problems, signs = pairs.reordered(order)
    old_classes = np.repeat(arange(count), header["nr_sv"])
    classes = np.argsort(order)[old_classes]
    moved = np.argsort(classes, kind="stable")
    old_problems, columns, values = pairs.from_libsvm_layout(coef, old_classes)
    owners = np.argsort(problems)[old_problems]
    coef = pairs.to_libsvm_layout(owners, np.argsort(moved)[columns], values * signs[owners], classes[moved], count)
    changed = {key: header[key][order] for key in ("label", "nr_sv")}
    for key, factor in (("rho", signs), ("probA", 1.0), ("probB", signs)):
        if key in header:
            changed[key] = header[key][problems] * factor
    return header | changed, coef, moved


def _support_vectors(X: Data) -> dict[str, Any]:
    count, width = X.shape
    vectors = X.toarray() if 2 * X.nnz >= count * width else X
    support = np.arange(count, dtype=np.int32)
    return {"support_": support, "support_vectors_": vectors, "shape_fit_": X.shape, "n_features_in_": width}


def _training_rows(X: Data, table: Table, n_features: int | None) -> dict[str, Any]:
    """With a precomputed kernel, the support vectors are numbers of training rows."""
    serials = X[:, :1].toarray().ravel()
    most = n_features or 2**31 - 1
    if (wrong := (serials != np.rint(serials)) | (serials < 1) | (serials > most)).any():
        limit = f"n_features={most}" if n_features else most
        cause = f"with a precomputed kernel, a support vector is 0:n for a training row n from 1 to {limit}."
        raise LineError(table.lines[wrong.argmax()], cause)
    width = int(n_features or serials.max(initial=1))
    support = serials.astype(np.int32) - 1
    vectors = np.empty((0, 0))
    return {"support_": support, "support_vectors_": vectors, "shape_fit_": (width, width), "n_features_in_": width}


def _kernel_header(estimator: str, kernel: Any) -> dict[str, Any]:
    names = {ours: theirs for theirs, ours in (_ESTIMATORS | _KERNELS).items()}
    if kernel.name not in names:
        keeper = "pickle" if kernel.name == "callable" else "fastsvm.save"
        raise ValueError(
            f'LIBSVM has no {kernel.name} kernel. Fit with kernel="precomputed" on its values, or use {keeper}.'
        )
    parameters = {key: kernel.parameters[key] for key in _KERNEL_KEYS.get(kernel.name, ())}
    return {"svm_type": names[estimator], "kernel_type": names[kernel.name], **parameters}


def _integer_labels(classes: Classes, break_ties: bool) -> Index:
    """The labels as LIBSVM holds them. This also refuses a classifier that LIBSVM would predict with differently."""
    labels = classes.labels
    if len(labels) > 2 and not classes.pairwise:
        raise ValueError(
            'LIBSVM\'s format cannot hold a one-vs-rest model. Fit with multiclass="ovo", or use fastsvm.save.'
        )
    if classes.pairwise and break_ties:
        raise ValueError("LIBSVM's format cannot hold break_ties=True. First call set_params(break_ties=False).")
    for label in labels.tolist():
        is_number = labels.dtype.kind not in "Mm" and isinstance(label, Real)
        if not is_number or label % 1 or not -(2**31) <= float(label) < 2**31:
            raise ValueError(
                f"LIBSVM's labels are 32-bit integers, and {label!r} is not. Number the labels before fitting, as "
                "LabelEncoder does, or use fastsvm.save."
            )
    return labels.astype(np.int64)


def _read_body(lines: Iterator[tuple[int, str]], coefficients: int, vectors: Table) -> Array:
    """Add the support vectors to `vectors`, and return their coefficients with shape (coefficients, vectors)."""
    coef = []
    while some := dict(islice(lines, _LINES_PER_SCAN)):
        rows = []
        for number, line in some.items():
            words = line.split(maxsplit=coefficients)
            pairs = words.pop() if len(words) > coefficients else ""
            if len(words) < coefficients or ":" in "".join(words) or not re.match(r"$|[^\s:]*\s*:", pairs):
                raise LineError(number, f"expected {coefficients} coefficient(s) and then index:value pairs.")
            coef.append(np.array([_number(number, "a support vector", word) for word in words]))
            rows.append(f"0 {pairs}")  # with a label, it is a line of data
        vectors.add("\n".join(rows), np.array(list(some)))
    return np.reshape(coef, (len(coef), coefficients)).T.copy()


def _number(line: int, what: str, word: str) -> float:
    with suppress(ValueError):
        if "_" not in word and math.isfinite(value := float(word)):
            return value
    hint = " Write decimals with a point." if "," in word else ""
    raise LineError(line, f"{what} has {word[:40]!r}, which is not a finite number.{hint}")


def _format_model(header: dict[str, Any], coef: Array, vectors: Any, base: int) -> Iterator[str]:
    for key in _HEADER_KEYS:
        if key in header:
            yield " ".join([key, *map(str, np.ravel(header[key]).tolist())]) + "\n"
    yield "SV\n"
    for lines in format_rows(coef.T, vectors, base):
        yield lines.replace("\n", " \n")  # as LIBSVM ends them
