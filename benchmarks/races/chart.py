"""The results of a race, as a chart."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from benchmarks.races import table

_INK, _FAINT, _LINE, _OURS, _LOSS = "#1f2328", "#656d76", "#d8dee4", "#0b63c5", "#b3261e"
_MARKS = {
    table.OURS: {"marker": "o", "color": _OURS, "markersize": 9, "zorder": 5},
    "scikit-learn-intelex": {"marker": "D", "color": "#e08a00", "markersize": 7, "zorder": 4},
    "scikit-learn": {"marker": "s", "color": "#6e7781", "markersize": 7, "zorder": 3},
}
_STOPPED = {"marker": ">", "markerfacecolor": "white", "markersize": 7}
_DROP = {"scikit-learn-intelex": -0.14, "scikit-learn": 0.14}  # so that peers stopped at one time are both seen
_WIDTH, _ROW, _TOP, _BOTTOM = 11.0, 0.42, 1.25, 0.85  # inches


def require_matplotlib() -> None:
    if importlib.util.find_spec("matplotlib") is None:
        sys.exit('The chart needs matplotlib: run pip install ".[bench]" in a clone.')


def draw(record: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    outcomes = record["workloads"]
    height = _TOP + _ROW * len(outcomes) + _BOTTOM
    figure = Figure(figsize=(_WIDTH, height), facecolor="white")
    margins = {"left": 0.225, "right": 0.915, "wspace": 0.36, "top": 1 - _TOP / height, "bottom": _BOTTOM / height}
    fit, predict = figure.subplots(1, 2, gridspec_kw=margins)
    _panel(fit, record, "fit")
    _panel(predict, record, "predict")
    beside = {"transform": fit.get_yaxis_transform(), "ha": "right"}
    for row, (name, outcome) in enumerate(outcomes.items()):
        fit.text(-0.025, row + 0.02, name, va="bottom", size=10, weight="bold", color=_INK, **beside)
        fit.text(-0.025, row + 0.06, table.description(outcome), va="top", size=8, color=_FAINT, **beside)

    shown = [(label, figures) for outcome in outcomes.values() for label, figures in outcome["results"].items()]
    keys = {label: mark for label, mark in _MARKS.items() if label in dict(shown)}
    if any("fit_over" in figures or "predict_over" in figures for _, figures in shown):
        keys["stopped unfinished"] = {"color": _FAINT} | _STOPPED
    handles = [Line2D([], [], linestyle="", label=label, **mark) for label, mark in keys.items()]
    corner = 0.99, 1 - 0.1 / height
    figure.legend(handles=handles, bbox_to_anchor=corner, ncols=4, frameon=False, handletextpad=0.1, columnspacing=1)
    figure.text(0.015, 1 - 0.36 / height, "Exact SVMs, side by side", size=15, weight="bold", color=_INK)
    guide = "Time on a log scale: further left is faster. Every library has its default multiclass method."
    figure.text(0.015, 1 - 0.58 / height, guide, size=9, color=_FAINT)
    figure.text(0.015, 0.1 / height, "\n".join(table.setting(record)), size=8, color=_FAINT)
    figure.savefig(path, dpi=130)


def _panel(axes: Any, record: dict[str, Any], stage: str) -> None:
    beside = {"transform": axes.get_yaxis_transform(), "ha": "right"}
    every_time = []
    for row, outcome in enumerate(record["workloads"].values()):
        times = []
        for label, mark in _MARKS.items():
            for key, style, drop in ((stage, mark, 0), (f"{stage}_over", mark | _STOPPED, _DROP.get(label, 0))):
                if time := outcome["results"].get(label, {}).get(key):
                    axes.plot(time, row + drop, **style)
                    times.append(time)
        axes.plot(times, [row] * len(times), color=_LINE, linewidth=3, zorder=2)
        every_time += times
        if ratio := table.speed_up(outcome["results"], stage):
            colour = _OURS if ratio.value >= 1 else _LOSS if not ratio.is_bound else _FAINT
            axes.text(1.26, row, str(ratio), va="center", size=10, weight="bold", color=colour, **beside)
    axes.text(1.26, -0.6, "against the\nfaster peer", va="bottom", size=8, color=_FAINT, **beside)
    mean = table.mean_speed_up(record, stage)
    title = f"{stage.capitalize()}: {mean} in geometric mean" if mean else stage.capitalize()
    axes.set_title(title, loc="left", size=11, weight="bold", color=_INK)
    limits = min(every_time, default=1) / 2.5, max(every_time, default=1) * 2.5
    axes.set(xscale="log", xlim=limits, ylim=(len(record["workloads"]) - 0.5, -0.5), yticks=[])
    axes.xaxis.set_major_formatter(lambda time, _: f"{time:g} s" if time >= 1 else f"{1000 * time:g} ms")
    axes.xaxis.set_minor_formatter("")
    axes.tick_params(which="both", color=_LINE, labelcolor=_FAINT, labelsize=9)
    axes.grid(axis="x", color=_LINE, linewidth=0.6)
    axes.spines[["left", "top", "right"]].set_visible(False)
    axes.spines["bottom"].set_color(_LINE)
