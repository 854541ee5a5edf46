"""fastsvm's own model file. docs/file-format.md describes the format."""

import os
import warnings
from typing import Any

from fastsvm import _checks
from fastsvm._model.plain import LOCAL_DETAILS
from fastsvm._native.arrays import Array
from fastsvm._tiles.kernel_spec import COMBINATION_NAME, KERNEL_NAMES
from fastsvm.io._assembly import ESTIMATORS, assemble, assemble_scaler, assemble_search, fitted_attributes
from fastsvm.io._container import Decoder, Encoder, read, write
from fastsvm.io._files import FilePath
from fastsvm.io._scaling import split_scaler, with_scaler

# What building a model raises when a header has the wrong structure.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError)
_STATE = ("tolerance", "pairwise", "libsvm_order", "libsvm_extras")  # the details that a file keeps, with the kernel


def save(model: Any, path: FilePath) -> None:
    """Write a fitted estimator to a file that holds no code. If this fails, `path` is left as it was.

    Parameters
    ----------
    model : any of fastsvm's estimators or searches
        Its kernel must not be a function. If a search's `scoring` is a function, or its `cv` is neither one of
        scikit-learn's splitters nor a list of splits, the search is saved without it, with a warning.
    path : str or path-like
    """
    scaler, model = split_scaler(model)
    encoder = Encoder()
    header = {
        "model": _describe(model, encoder),
        "zero_based": getattr(model, "_zero_based_", None),
        "scaling": None if scaler is None else encoder.fields({"scale": scaler.scale_, "shift": scaler.shift_}),
    }
    _rebuild(header, encoder.arrays)  # never write what could not be read back
    if encoder.lost:
        warnings.warn(
            f"A model file cannot hold the functions or custom objects in {', '.join(dict.fromkeys(encoder.lost))}, "
            "so a note is saved in their place. The loaded search predicts as before; to fit or score with it, "
            "first put them back with set_params.",
            stacklevel=2,
        )
    write(path, header, encoder.arrays)


def load(path: FilePath) -> Any:
    """Read a model that `save` or the command line wrote. This never runs code from the file.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    estimator
        A model trained with the command line's ``--scale`` is a `Pipeline` of its scaling and the estimator.

    Raises
    ------
    ValueError
        If the file is damaged, is of a newer version, or is not a model file.
    """
    try:
        return _rebuild(*read(path))
    except ValueError as error:
        raise ValueError(f"Cannot load {os.fspath(path)}: {str(error).rstrip('.')}.") from error
    except _MALFORMED as error:
        raise ValueError(f"Cannot load {os.fspath(path)}: its header does not describe a model ({error!r}).") from error


def _describe(model: Any, encoder: Encoder) -> dict[str, Any]:
    if (kind := type(model)) not in ESTIMATORS.values():
        raise TypeError(
            f"A model file holds one of fastsvm's own estimators, not a {kind.__module__}.{kind.__name__}. "
            "Save a pipeline or a subclass with skops or pickle."
        )
    attributes = fitted_attributes(model)
    entry: dict[str, Any] = {"estimator": kind.__name__}
    if is_search := kind.__name__.endswith("CV"):
        if model.preprocessor is not None:
            raise ValueError("A model file cannot hold a search's preprocessor. Use skops or pickle.")
        best = attributes.pop("best_estimator_", None)
        entry["best_estimator"] = None if best is None else _describe(best, encoder)
    else:
        details = model._plain_details()
        entry["state"] = encoder.fields({name: details[name] for name in (*_STATE, *LOCAL_DETAILS) if name in details})
        if "kernel" in details:
            entry["kernel"] = details["kernel"]
            if entry["kernel"]["name"] == "callable":
                raise ValueError(
                    "A model file holds no code, so it cannot hold a callable kernel. Use a kernel from "
                    'fastsvm.kernels or kernel="precomputed", or save the model with pickle.'
                )
    entry["parameters"] = encoder.fields(model.get_params(deep=False), lossy=is_search)
    return entry | {"attributes": encoder.fields(attributes, lossy=is_search)}


def _rebuild(header: dict[str, Any], arrays: list[Array]) -> Any:
    decoder = Decoder(arrays)
    model = _estimator(header["model"], decoder)
    if header["zero_based"] is not None:
        model._zero_based_ = _checks.flag("zero_based", header["zero_based"])
    if header["scaling"] is None:
        return model
    return with_scaler(assemble_scaler(decoder.fields(header["scaling"]), model.n_features_in_), model)


def _estimator(entry: dict[str, Any], decoder: Decoder) -> Any:
    name = _checks.option("the estimator", entry["estimator"], ESTIMATORS)
    parameters, attributes = (decoder.fields(entry[part]) for part in ("parameters", "attributes"))
    if name.endswith("CV"):
        best = entry["best_estimator"]
        return assemble_search(name, parameters, attributes, None if best is None else _estimator(best, decoder))
    state = decoder.fields(entry["state"])
    if name.startswith("Linear"):
        return assemble(name, parameters, attributes, {"tolerance": state["tolerance"]})
    kernel = {"name": "precomputed"} if entry["kernel"]["name"] == "precomputed" else entry["kernel"]
    _checks.option("the kernel", kernel["name"], [*KERNEL_NAMES, COMBINATION_NAME, "precomputed"])
    keys = (*_STATE, *LOCAL_DETAILS) if name.startswith("Local") else _STATE
    return assemble(name, parameters, attributes, {"kernel": kernel} | {key: state[key] for key in keys})
