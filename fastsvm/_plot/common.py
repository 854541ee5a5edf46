"""What the pictures share: axes, colours, and finding the model inside a search or a pipeline."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from fastsvm.io._assembly import plain_estimator

MOST_LEGEND_ENTRIES = 10


def axes_or_new(ax: Any) -> Any:
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            'fastsvm.plot needs matplotlib, which is in the extra "plot" (fastsvm[plot]). Run: pip install matplotlib'
        ) from error
    return plt.subplots(layout="constrained")[1]


def colours(count: int) -> list[Any]:
    from matplotlib import colormaps

    if count <= 10:
        return [colormaps["tab10"](place) for place in range(count)]
    return [tuple(colour) for colour in colormaps["turbo"](np.linspace(0.05, 0.95, count))]


def unwrapped(model: Any) -> tuple[list[Any], Any]:
    """The transformers that rows pass through, and the fitted fastsvm estimator that they reach."""
    if isinstance(model, Pipeline):
        inner, svm = unwrapped(model[-1])
        return [step for _, step in model.steps[:-1] if step not in (None, "passthrough")] + inner, svm
    if hasattr(model, "best_estimator_"):
        return unwrapped(model.best_estimator_)
    return [], plain_estimator(model)
