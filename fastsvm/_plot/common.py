"""What the pictures share: axes, colours and text."""

from typing import Any

import numpy as np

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


def literal(text: str) -> str:
    """Matplotlib would read what lies between two dollar signs as mathematics."""
    return text.replace("$", r"\$")
