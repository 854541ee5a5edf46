"""The commands train, predict and tune."""

import os
import sys
import time
from argparse import Namespace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict

import fastsvm
from fastsvm._cli import files
from fastsvm._cli.arguments import TYPES, UsageError
from fastsvm._estimators.inputs import output_targets
from fastsvm._native.caller import warn
from fastsvm._tiles.kernel_spec import KERNELS
from fastsvm.io._assembly import plain_estimator
from fastsvm.io._data import label_words
from fastsvm.io._files import atomic_write
from fastsvm.io._scaling import RangeScaler, split_scaler, with_scaler

_SEARCHES = {"c-svc": fastsvm.SVCCV, "epsilon-svr": fastsvm.SVRCV}
_NOT_PARAMETERS = {"data", "model", "type", "scale", "test", "folds", "zero_based", "multilabel", "quiet", "libsvm"}
_WITH_GAMMA = {"rbf", "poly", "sigmoid", "laplacian", "chi2"}
_KERNELS_THAT_USE = {"degree": {"poly"}, "coef0": {"poly", "sigmoid"}, "gamma": _WITH_GAMMA, "gammas": _WITH_GAMMA}


class _Training(NamedTuple):
    X: Any
    y: Any
    zero_based: bool
    columns: Any  # of a precomputed kernel: each row's column in the file
    test: tuple[Any, Any] | None


def train(options: Namespace) -> None:
    is_linear = options.type.startswith("linear")
    if is_linear and options.kernel not in (None, "linear"):
        raise UsageError(f"{options.type} has no kernel, so it cannot be used with -t {options.kernel}")
    if not is_linear and (options.loss or options.penalty or options.intercept_scaling):
        raise UsageError("--loss, --penalty and --intercept-scaling need -s linear-svc or -s linear-svr")
    if not options.type.startswith("local") and options.cell_size is not None:
        raise UsageError("--cell-size needs -s local-svc or -s local-svr")
    model = _estimator(getattr(fastsvm, TYPES[options.type]), options)
    if options.folds and options.test:
        raise UsageError("-v cross-validates and makes no model, so it cannot be used with --test")
    if options.folds and options.model:
        warn(f"-v only cross-validates, so {options.model} is not written.")
    path = "" if options.folds else _model_path(options)
    data = _read_training(options, model, options.kernel == "precomputed")
    if options.folds:
        _cross_validate(options, model, data)
        return
    began = time.perf_counter()
    scaler = RangeScaler() if options.scale else None
    with_scaler(scaler, model).fit(data.X, data.y)
    count = np.count_nonzero(model.coef_) if is_linear else len(model.support_)
    size = f"{count:,} {'nonzero weights' if is_linear else 'support vectors'}"
    _say(options, f"Trained on {len(data.y):,} rows in {time.perf_counter() - began:.2f} s: {size}")
    _save_and_test(options, path, scaler, model, data)


def tune(options: Namespace) -> None:
    if options.type not in _SEARCHES:
        raise UsageError("tune searches over C, so its type must be c-svc (-s 0) or epsilon-svr (-s 3)")
    if options.libsvm:
        _keep_to_libsvm(options)
    search = _estimator(_SEARCHES[options.type], options)
    path = _model_path(options)
    data = _read_training(options, search, "precomputed" in search.kernels)
    search.set_params(cv=_splitter(options, search, data.y), preprocessor=RangeScaler() if options.scale else None)
    began = time.perf_counter()
    scaler, search = split_scaler(search.fit(data.X, data.y))
    seconds = time.perf_counter() - began
    metric = options.scoring or ("accuracy" if is_classifier(search) else "r2")
    is_pruned = search.cv_results_["pruned"]
    pruned = f", and cut {is_pruned.sum()} of them short" * bool(is_pruned.any())
    _say(options, f"Tried {len(is_pruned)} candidates on {options.folds} folds in {seconds:.1f} s{pruned}")
    best = " ".join(f"{name}={value}" for name, value in search.best_params_.items())
    print(f"Best: {best}, with cross-validated {metric} {search.best_score_:.4f}")
    _save_and_test(options, path, scaler, search, data)


def _keep_to_libsvm(options: Namespace) -> None:
    """Refuse before the search what LIBSVM's format cannot hold, and leave the same out of the defaults."""
    options.kernels = options.kernels or ["linear", "rbf"]
    lacked = [f"-t {name}" for name in options.kernels if name in KERNELS and not KERNELS[name].in_libsvm]
    lacked += [f"--multiclass {options.multiclass}"] * (options.multiclass in ("ovr", "mixed"))
    lacked += [f"--{name}" for name in ("scale", "multilabel") if getattr(options, name)]
    if lacked:
        raise UsageError(f"LIBSVM's format has no place for {lacked[0]}, so that cannot be used with --libsvm")
    if options.type == "c-svc":
        options.multiclass = "ovo"


def predict(options: Namespace) -> None:
    scaler, model, zero_based = files.read_model(options.model, options.zero_based)
    if options.output:
        files.check_output(options.output, options.data, options.model, predictor=model)
    model.set_params(n_jobs=options.n_jobs, **({"device": "cpu"} if hasattr(model, "device") else {}))
    if options.probability and is_regressor(model):
        options.probability = False
        _describe_noise(options, model)
    if options.probability and not hasattr(model, "predict_proba"):
        raise ValueError(f"{options.model} has no class probabilities. Train a classifier with -b 1.")
    if options.zero_based and zero_based is False:
        raise ValueError(f"{options.model} was trained on indices that start at 1. Give --zero-based when training.")
    has_many = model._fitted().has_many_outputs
    takes_sets = has_many and is_classifier(model)
    if options.multilabel and not takes_sets:
        raise ValueError(f"{options.model} is not a multilabel model. Train one with --multilabel.")
    has_sets = bool(options.multilabel) or (takes_sets and zero_based is not None)  # only `train` records an index base
    zero_based = zero_based if options.zero_based is None else options.zero_based
    width = getattr(model, "n_features_in_", 0)
    X, y, _ = files.read_rows(options.data, zero_based, model._is_precomputed(), False, width, has_sets)
    if X.shape[0] > 1 and not X.nnz:
        warn(f"Every row of {options.data} is all zeros. A number alone on a line is a label.")
    files.compare_with_model(model, X, y, options.data)
    model, X = files.lined_up(scaler, model, X, options.data)
    is_scored = y is not None and has_many == has_sets
    if y is not None and not is_scored:
        warn(f"{options.model} has many outputs, so the file's one label is not scored.")
    if options.probability and not has_many:
        probabilities = model.predict_proba(X)
        predicted = model.classes_[probabilities.argmax(axis=1)]
        order = model._classes().file_order
        rows = zip(files.words(predicted), map(files.words, probabilities[:, order]), strict=True)
        lines = [["labels", *files.words(model.classes_[order])], *([label, *row] for label, row in rows)]
    else:
        predicted = model.predict_proba(X) if options.probability else model.predict(X)
        if has_sets and not options.probability:
            lines = [[words] for words in label_words(predicted)]
        else:
            lines = list(map(files.words, predicted.reshape(X.shape[0], -1)))
    text = (" ".join(line) + "\n" for line in lines)
    if options.output:
        with atomic_write(options.output) as file:
            file.writelines(line.encode() for line in text)
    elif not is_scored:  # there would be nothing else to show
        sys.stdout.writelines(text)
        return
    _say(options, *_scores(model, predicted, y) if is_scored else [f"Predicted {X.shape[0]} rows."])


def _describe_noise(options: Namespace, model: Any) -> None:
    """What -b 1 does for a regression model. As in svm-predict, the predictions are the same as without it."""
    if len(sigma := (model._fitted().libsvm_extras or {}).get("probA", ())):
        if not options.quiet:  # standard output may be taking the predictions
            print(f"Target = prediction + z, where z is Laplace noise with sigma={sigma[0]:g}", file=sys.stderr)
    else:
        warn(f"{options.model} is a regression model with no probabilities, so -b 1 is ignored.")


def _estimator(kind: Any, options: Namespace) -> Any:
    model = kind()
    given = {"gamma": "auto"} | {name: value for name, value in vars(options).items() if value is not None}
    given |= {"probability": bool(options.probability), "random_state": options.seed or 0}
    given["verbose"] = not options.quiet and sys.stderr.isatty()
    model.set_params(**{name: given[name] for name in model.get_params() if name in given})
    _warn_of_unused(options, model)
    return model


def _warn_of_unused(options: Namespace, model: Any) -> None:
    """svm-train ignores such options, so its scripts must still run."""
    kernels = getattr(model, "kernels", [getattr(model, "kernel", "linear")])
    used = {*model.get_params(), *_NOT_PARAMETERS, "kernel", *["weight"] * is_classifier(model)}
    if options.folds or getattr(model, "probability", False) or options.type.startswith(("linear", "local")):
        used.add("seed")
    for name, spellings in options.flags.items():
        if getattr(options, name) is None or (name == "probability" and not options.probability):
            continue
        flags = "/".join(spellings)
        if name not in used:
            habit = " For LIBLINEAR's -s 1 or -s 2, use -s linear-svc." if name == "C" else ""
            warn(f"{options.type} has no use for {flags}, so it is ignored.{habit}")
        elif name in _KERNELS_THAT_USE and _KERNELS_THAT_USE[name].isdisjoint(kernels):
            warn(f"The {' or '.join(kernels)} kernel has no use for {flags}, so it is ignored.")


def _model_path(options: Namespace) -> str:
    path = options.model or f"{os.path.basename(options.data)}.model"
    files.check_output(path, options.data, options.test)
    return path


def _read_training(options: Namespace, model: Any, precomputed: bool) -> _Training:
    """Read the training and test files, and give the model the class weights that suit their labels."""
    if precomputed and options.scale:
        raise UsageError("--scale is for features, and cannot be used with a precomputed kernel")
    if options.multilabel and options.type != "c-svc":
        raise UsageError(f"--multilabel needs the type c-svc, and not {options.type}")
    read = partial(files.read_rows, precomputed=precomputed, multilabel=bool(options.multilabel))
    X, y, zero_based = read(options.data, options.zero_based)
    test = read(options.test, zero_based)[:2] if options.test else None
    X, columns = files.square_kernel(X, options.data) if precomputed else (X, None)
    kernels = set(getattr(model, "kernels", [getattr(model, "kernel", "linear")]))
    if not (options.scale or options.quiet or kernels <= {"precomputed", "tanimoto", "chi2"}):
        has_default_gamma = getattr(model, "gamma", None) == "auto" and kernels != {"linear"}
        remedy = "after LIBSVM's svm-scale" if getattr(options, "libsvm", False) else "with --scale"
        files.suggest_scaling(X, options.data, has_default_gamma, remedy)
    if options.multilabel:
        if y.shape[1] < 2:
            raise ValueError(f"{options.data} has no label above 0, so it is not a multilabel file.")
        y = output_targets(y, X.shape[0], are_indicators=True).as_given()
        model.set_params(class_weight=_class_weights(options.weight or [], [0, 1]))
    elif is_classifier(model):
        if (y % 1).any():
            raise ValueError(
                f"{options.data} has the label {y[(y % 1).argmax()]}. For regression, use -s 3 or -s linear-svr."
            )
        y = y.astype(np.int64) if np.abs(y).max() < 2**53 else y
        model.set_params(class_weight=_class_weights(options.weight or [], np.unique(y).tolist()))
    return _Training(X, y, zero_based, columns, test)


def _class_weights(given: list[tuple[float, float]], labels: list[Any]) -> dict[Any, float] | None:
    weights = dict.fromkeys(labels, 1.0)
    for label, weight in given:
        if label in weights:
            weights[label] *= weight
        else:
            warn(f"No row has the label {label:g}, so its weight is ignored.")
    return weights if given else None


def _splitter(options: Namespace, model: Any, y: Any) -> Any:
    stratified = is_classifier(model) and y.ndim == 1 and np.unique(y, return_counts=True)[1].max() >= options.folds
    kind = StratifiedKFold if stratified else KFold
    return kind(min(options.folds, len(y)), shuffle=True, random_state=options.seed or 0)


def _cross_validate(options: Namespace, model: Any, data: _Training) -> None:
    pipeline = with_scaler(RangeScaler() if options.scale else None, model.set_params(verbose=False))
    predicted = cross_val_predict(pipeline, data.X, data.y, cv=_splitter(options, model, data.y))
    if is_regressor(model):
        for name, value in _regression_scores(predicted, data.y).items():
            print(f"Cross Validation {name} = {value:g}")
    else:
        is_right = (predicted == data.y).reshape(len(data.y), -1).all(axis=1)
        print(f"Cross Validation Accuracy = {100 * is_right.mean():g}%")


def _save_and_test(options: Namespace, path: str, scaler: RangeScaler | None, model: Any, data: _Training) -> None:
    if data.columns is not None and data.columns.tolist() != list(range(len(data.columns))):
        model = plain_estimator(model)  # make it read the kernel's columns as the file numbers them
        model.support_ = data.columns[model.support_]
        model.n_features_in_ = int(data.columns.max()) + 1
    model._zero_based_ = data.zero_based
    if getattr(options, "libsvm", False):
        fastsvm.io.save_libsvm_model(model, path, zero_based=data.zero_based)
    else:
        fastsvm.save(with_scaler(scaler, model), path)
    _say(options, f"Saved {path}")
    if data.test is not None:
        files.compare_with_model(plain_estimator(model), *data.test, options.test)
        model, X = files.lined_up(scaler, plain_estimator(model), data.test[0], options.test)
        print(*(f"{options.test}: {line}" for line in _scores(model, model.predict(X), data.test[1])), sep="\n")


def _scores(model: Any, predicted: Any, y: Any) -> list[str]:
    """The lines that report a score. They use svm-predict's words, because scripts look for those."""
    if is_regressor(model):
        return [f"{name} = {value:g} (regression)" for name, value in _regression_scores(predicted, y).items()]
    if sp.issparse(y):  # `predicted` may be probabilities
        width = max(y.shape[1], predicted.shape[1])
        ours, theirs = (files.with_width(sp.csr_matrix(each, dtype=np.int64), width) for each in (predicted > 0.5, y))
        correct = np.count_nonzero(np.diff((ours != theirs).indptr) == 0)
        f1 = 2 * ours.multiply(theirs).sum() / max(1, ours.nnz + theirs.nnz)
        exact = f"Accuracy = {100 * correct / y.shape[0]:g}% ({correct}/{y.shape[0]}) (whole sets of labels)"
        return [exact, f"Micro-averaged F1 = {f1:g}"]
    if not all(isinstance(label, int | float) for label in np.unique(predicted).tolist()):
        return [f"Predicted {len(y)} rows. The model's labels are not numbers, so the file's cannot score them."]
    correct = np.count_nonzero(predicted == y)
    return [f"Accuracy = {100 * correct / len(y):g}% ({correct}/{len(y)}) (classification)"]


def _regression_scores(predicted: Any, y: Any) -> dict[str, float]:
    varied = np.ptp(predicted) > 0 and np.ptp(y) > 0
    return {
        "Mean squared error": np.mean((predicted - y) ** 2),
        "Squared correlation coefficient": np.corrcoef(predicted, y)[0, 1] ** 2 if varied else np.nan,
    }


def _say(options: Namespace, *lines: str) -> None:
    if not options.quiet:
        print(*lines, sep="\n")
