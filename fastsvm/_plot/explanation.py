"""Shapley values, as bars for one row or as dots for many."""

import math
from typing import Any

import numpy as np

from fastsvm import _checks
from fastsvm._model import pairs
from fastsvm._native.arrays import Array, Vector, arange, scattered, spaced
from fastsvm._plot.common import axes_or_new, literal

_MOST_FEATURES = 15
_MOST_DOTS = 2000
_RISING, _FALLING = "#b40426", "#3b4cc0"


def explanation(explained: Any, row: int | None = None, *, output: Any = None, ax: Any = None) -> Any:
    """Draw what `fastsvm.explain` found. Beyond the 15 features that matter most, the others are summed.

    One row is drawn as bars that lead from the background's mean score to the row's own. Many rows are drawn as a dot
    for each row and feature, which is coloured by the size of the feature.

    Parameters
    ----------
    explained : the result of `fastsvm.explain`
    row : int, optional
        The position of the one row to draw. By default, all are drawn.
    output : int or str, optional
        If there are several scores: a class, another of the `output_names`, or else a position among them. For one row
        it is by default the greatest or, of pairs, that of the winning class against its nearest rival.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not hasattr(explained, "base_values"):
        raise TypeError(f"Expected the result of fastsvm.explain; got {type(explained).__name__}.")
    cells = getattr(explained, "display_data", None)  # where shap's class has a table's words and dates
    given = explained.values, explained.base_values, explained.data if cells is None else cells
    values, bases, data = map(np.asarray, given)
    if data.ndim == 1:  # shap's class has been indexed by a row
        values, bases, data = values[None], bases[None], data[None]
    if row is not None:
        if _checks.integer("row", row, least=-len(values)) >= len(values):
            raise ValueError(f"row must be below {len(values)}, the number of rows that were explained; got {row}.")
        values, bases, data = values[[row]], bases[[row]], data[[row]]
    title = None
    if values.ndim == 3:
        outputs = list(explained.output_names)
        if output is None and len(values) == 1:
            output = _deciding_output(bases[0] + values[0].sum(axis=0), outputs)
        elif isinstance(output, int | np.integer) and str(output) in outputs:  # a class's label comes before a position
            output = str(output)
        is_position = isinstance(output, int | np.integer) and 0 <= output < len(outputs)
        place = output if is_position else outputs.index(_checks.option("output", output, outputs))
        values, bases, title = values[:, :, place], bases[:, place], outputs[place]
    elif output is not None:
        raise ValueError(f"This model has one score, so there is no output {output!r} to choose.")

    order = np.argsort(-np.abs(values).mean(axis=0), kind="stable")
    shown, rest = np.split(order, [_MOST_FEATURES + (len(order) == _MOST_FEATURES + 1)])
    names = [str(explained.feature_names[feature]) for feature in shown]
    if len(values) == 1:
        names = [f"{name} = {_short(data[0, feature])}" for name, feature in zip(names, shown, strict=True)]
    columns = values[:, shown]
    if len(rest):
        names.append(f"{len(rest):,} other features")
        columns = np.column_stack([columns, values[:, rest].sum(axis=1)])
    ax = axes_or_new(ax)
    if len(values) == 1:
        _draw_steps(ax, columns[0], float(bases[0]))
    else:
        _draw_dots(ax, columns, data[:, shown])
    ax.set_yticks(range(len(names)), list(map(literal, names)))
    ax.set(ylim=(len(names) - 0.4, -0.6), title=literal(title or ""))
    return ax


def _deciding_output(scores: Vector, names: list[str]) -> int:
    """shap's class has nothing but the names to show that the scores are those of pairs."""
    n_classes = math.isqrt(2 * len(scores)) + 1
    first, second = pairs.class_pairs(n_classes)
    if len(first) != len(scores) or not all(" vs " in name for name in names):
        return int(scores.argmax())
    winner = pairs.votes(scores[None], n_classes).argmax()
    return int(np.select([first == winner, second == winner], [scores, -scores], np.inf).argmin())


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)[:24]


def _draw_steps(ax: Any, steps: Vector, base: float) -> None:
    """The least step comes first, at the foot."""
    starts = base + steps[::-1].cumsum()[::-1] - steps
    bars = ax.barh(arange(len(steps)), steps, 0.65, starts, color=np.where(steps > 0, _RISING, _FALLING))
    ax.bar_label(bars, [f"{step:+.3g}" for step in steps], padding=3, fontsize="small")
    score = base + steps.sum()
    for place, style in ((base, ":"), (score, "-")):
        ax.axvline(place, color="0.5", linestyle=style, linewidth=0.8, zorder=0)
    ax.use_sticky_edges = False
    ax.margins(x=0.18)
    ax.set_xlabel(f"score, from the background's {base:.4g} to this row's {score:.4g}")


def _draw_dots(ax: Any, values: Array, data: Array) -> None:
    rows = spaced(len(values), _MOST_DOTS)
    jitter = (scattered(len(rows)) + 0.5) / len(rows) - 0.5
    style = {"s": float(np.clip(1500 / len(rows), 4, 16)), "linewidths": 0}
    dots = None
    for place, own in enumerate(values[rows].T):
        features = data[rows, place].tolist() if place < data.shape[1] else []
        sizes = np.array([each if isinstance(each, int | float) else np.nan for each in features], np.float64)
        if np.isfinite(sizes).any():
            shades = _shades(sizes)
            dots = ax.scatter(own, place + 0.6 * jitter, c=shades, cmap="coolwarm", vmin=0, vmax=1, **style)
        else:  # words, dates or a sum of features
            ax.scatter(own, place + 0.6 * jitter, color="0.55", **style)
    ax.axvline(0, color="0.5", linewidth=0.8, zorder=0)
    ax.set_xlabel("change in the score")
    if dots is not None:
        ax.figure.colorbar(dots, ax=ax, label="feature", aspect=40).set_ticks([0, 1], labels=["low", "high"])


def _shades(sizes: Vector) -> Vector:
    """From 0 to 1, over the range that outliers leave. A gap gets the middle."""
    known = sizes[np.isfinite(sizes)]
    for share in (0.05, 0.0):
        low, high = np.quantile(known, [share, 1 - share])
        if high > low:
            return np.nan_to_num((sizes - low) / (high - low), nan=0.5).clip(0, 1)
    return np.full(len(sizes), 0.5)
