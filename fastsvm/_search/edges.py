"""Warns when the best candidate may lie beyond the default grid."""

import warnings
from typing import Any

import numpy as np

from fastsvm._native.caller import depth_of_caller
from fastsvm._search.candidates import Lattice, rounded

_LEAST_GAIN = 0.005  # of the size of the best score, over the next candidate inwards
_LEAST_STANDARD_ERRORS = 2


def _shown(value: Any) -> str:
    return str(rounded(value)) if np.ndim(value) else f"{value:g}"


def warn_if_on_edge(name: str, results: dict[str, Any], metric: str, best: int, axes: list[str]) -> None:
    """`axes` are those of C and gamma whose range the search chose."""
    lattice = Lattice(results["params"])
    sentences = []
    splits = np.array(
        [column for key, column in results.items() if key.startswith("split") and key.endswith(f"_test_{metric}")]
    )
    for axis, outwards in ((axis, outwards) for axis in axes for outwards in (1, -1)):
        step = np.array([axis == "C", axis == "gamma"]) * outwards
        if lattice.step(best, *step) is not None or (inner := lattice.step(best, *-step)) is None:
            continue
        gains = (gains := splits[:, best] - splits[:, inner])[np.isfinite(gains)]
        noise = gains.std(ddof=1) / np.sqrt(len(gains)) if len(gains) > 1 else np.inf
        if len(gains) and gains.mean() > max(_LEAST_GAIN * abs(splits[:, best].mean()), _LEAST_STANDARD_ERRORS * noise):
            value = results["params"][best][axis]
            word = "greatest" if outwards > 0 else "least"
            further = ", ".join(_shown(np.multiply(value, 4.0 ** (outwards * power))) for power in range(4))
            sentences.append(f"{axis}={_shown(value)} is the {word} that it tried, so try {axis}s=[{further}].")
    if sentences:
        warnings.warn(
            f"The best candidate of {name} is on the edge of the default grid, and the score is still climbing there. "
            f"{' '.join(sentences)} Features of very different sizes often cause this; if yours are not scaled, try "
            "preprocessor=StandardScaler().",
            stacklevel=depth_of_caller(),
        )
