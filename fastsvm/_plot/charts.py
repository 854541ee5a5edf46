"""Charts of a search's scores and of a fit's progress."""

import re
from numbers import Real
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from fastsvm._native.arrays import Array, Index, arange
from fastsvm._plot.common import MOST_LEGEND_ENTRIES, axes_or_new, colours, literal
from fastsvm._search.candidates import has_gamma
from fastsvm.io._assembly import problem_names, unwrapped

_MOST_WRITTEN_SCORES = 10  # across or down


def search_heatmap(search: Any, *, ax: Any = None, kernel: Any = None) -> Any:
    """Draw the mean cross-validated score of each C and gamma, with the winner outlined.

    After pruning, the scores are those of the folds that all the coloured candidates share. A hatched candidate was
    cut short, and a grey one was scored only on a sample. If the winner has another kernel, no square is outlined,
    and the title names it.

    Parameters
    ----------
    search : fitted SVCCV or SVRCV
        Or a pipeline that ends in one, or a ``GridSearchCV`` over C and gamma.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.
    kernel : str or kernel object, optional
        One of those searched. By default, the best of those that have a gamma. One without is a single column.

    Returns
    -------
    matplotlib.axes.Axes
    """
    search = search[-1] if isinstance(search, Pipeline) else search
    candidates, scores, ranks, metric = _results(search)
    kernel = _chosen_kernel(candidates, ranks, kernel)
    winner = getattr(search, "best_index_", ranks.argmin())
    Cs, gammas, numbers = _table(candidates, np.where(arange(len(ranks)) == winner, 0, ranks), kernel)
    comparable, label = _comparable(search.cv_results_, scores, metric)
    table = np.append(comparable, np.nan)[numbers]
    if not np.isfinite(np.append(scores, np.nan)[numbers]).any():
        raise ValueError(f"No candidate with the kernel {kernel!r} has a finite score.")
    is_pruned = np.append(search.cv_results_.get("pruned", np.zeros(len(scores), bool)), False)[numbers]
    ax = axes_or_new(ax)
    ax.set_facecolor("0.8")
    finite = table[np.isfinite(table)] if np.isfinite(table).any() else comparable[np.isfinite(comparable)]
    # A few hopeless candidates must not flatten the colours of those that compete.
    median = np.median(finite)
    floor = max(finite.min(), 4 * median - 3 * finite.max()) if median < finite.max() else finite.min()
    image = ax.imshow(table, origin="lower", aspect="auto", cmap="viridis", vmin=floor, vmax=finite.max())
    ax.figure.colorbar(image, ax=ax, label=label, extend="min" if floor > finite.min() else "neither")
    ax.set_xticks(range(len(gammas)), [_short(gamma) for gamma in gammas], rotation=45 if len(gammas) > 6 else 0)
    ax.set_yticks(range(len(Cs)), [_short(C) for C in Cs])
    ax.set(xlabel="gamma" if gammas != [None] else "", ylabel="C")
    if kernel is not None:
        won = f"\nThe {_name(candidates[winner]['kernel'])} kernel won, with {scores[winner]:.3f}"
        ax.set_title(f"{_name(kernel)} kernel{won * (winner not in numbers)}")
    for row, column in np.argwhere(is_pruned):
        _mark(ax, row, column, hatch="///", edgecolor=(1, 1, 1, 0.45), linewidth=0, gid="pruned")
    if is_pruned.any():
        ax.set_xlabel(f"{ax.get_xlabel()} (hatched: cut short; grey: tried only on a sample)".strip())
    if max(table.shape) <= _MOST_WRITTEN_SCORES:
        for (row, column), score in np.ndenumerate(table):
            if np.isfinite(score):
                ink = "black" if image.norm(score) > 0.55 else "white"
                text = f"{score:.3f}" if abs(score) < 10 and abs(finite).max() > 0.1 else f"{score:.3g}"
                size = "small" if len(gammas) <= 7 else "xx-small"
                behind = {"facecolor": image.cmap(image.norm(score)), "linewidth": 0, "pad": 1}
                ax.text(column, row, text, ha="center", va="center", color=ink, size=size, bbox=behind)
    for row, column in np.argwhere(numbers == winner):
        _mark(ax, row, column, edgecolor="crimson", linewidth=2.5, clip_on=False, zorder=3, gid="winner")
    return ax


def _comparable(results: dict[str, Any], means: Array, metric: str) -> tuple[Array, str]:
    """Scores that were measured on the same rows, with NaN for a candidate that has none; and what they are."""
    if not np.any(results.get("pruned", False)):
        return means, f"mean test {metric}"
    is_split = re.compile(rf"split\d+_test_{re.escape(metric)}").fullmatch
    splits = np.array([values for key, values in results.items() if is_split(key)])
    is_scored = np.isfinite(splits)
    is_shared = is_scored[:, is_scored.any(axis=0)].all(axis=1)
    shared = splits[is_shared if is_shared.any() else [is_scored.sum(axis=1).argmax()]]
    return shared.mean(axis=0), f"test {metric} on {len(shared)} of the {len(splits)} folds"


def _mark(ax: Any, row: int, column: int, **style: Any) -> None:
    ax.fill(column + np.array([-0.5, 0.5, 0.5, -0.5]), row + np.array([-0.5, -0.5, 0.5, 0.5]), fill=False, **style)


def _name(kernel: Any) -> str:
    return type(kernel).__name__ if has_gamma(kernel) else str(getattr(kernel, "__name__", kernel))


def _results(search: Any) -> tuple[list[dict[str, Any]], Array, Array, str]:
    """The candidates, their scores and ranks, and the name of the metric."""
    if not hasattr(search, "refit"):
        raise TypeError(f"search must be an SVCCV, an SVRCV or a GridSearchCV; got {type(search).__name__}.")
    check_is_fitted(search, "cv_results_")
    results = search.cv_results_
    metrics = [key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")]
    metric = search.refit if search.refit in metrics else metrics[0]
    candidates = [{name.rpartition("__")[2]: value for name, value in params.items()} for params in results["params"]]
    if not all("C" in candidate for candidate in candidates):
        raise ValueError("This search did not vary C, so it has no C by gamma table.")
    for candidate in candidates:
        if "gamma" in candidate and has_gamma(candidate.get("kernel")):  # one table has all the gammas of an object
            candidate["kernel"] = _without_gamma(candidate["kernel"])
    return candidates, np.asarray(results[f"mean_test_{metric}"], np.float64), results[f"rank_test_{metric}"], metric


def _without_gamma(kernel: Any) -> Any:
    return kernel._with(gamma=1.0) if has_gamma(kernel) else kernel


def _chosen_kernel(candidates: list[dict[str, Any]], ranks: Array, kernel: Any) -> Any:
    kernels = [candidate.get("kernel") for candidate in candidates]
    if kernel is None:
        return kernels[np.lexsort((ranks, np.array(["gamma" not in candidate for candidate in candidates])))[0]]
    for spelling in (kernel, _without_gamma(kernel)):
        if spelling in kernels:
            return spelling
    searched = [each for place, each in enumerate(kernels) if each is not None and each not in kernels[:place]]
    raise ValueError(f"kernel must be one of those searched, {searched}; got {kernel!r}.")


def _table(candidates: list[dict[str, Any]], ranks: Array, kernel: Any) -> tuple[list[Any], list[Any], Index]:
    """The Cs, the gammas, and the number of each square's candidate, or -1. Of several, it is the best."""
    own = [number for number in np.argsort(-ranks) if candidates[number].get("kernel") == kernel]
    Cs, gammas = (_in_order({candidates[number].get(name) for number in own}) for name in ("C", "gamma"))
    numbers = np.full((len(Cs), len(gammas)), -1, dtype=np.int64)
    for number in own:
        numbers[Cs.index(candidates[number]["C"]), gammas.index(candidates[number].get("gamma"))] = number
    return Cs, gammas, numbers


def _in_order(values: set[Any]) -> list[Any]:
    return sorted(values, key=lambda value: (0, value) if isinstance(value, Real | tuple) else (1, str(value)))


def _short(value: Any) -> str:
    if isinstance(value, tuple):  # a C for each output, which all grow together
        return f"{_short(value[0])}, ..."
    if not isinstance(value, Real):
        return value or ""
    return f"{value:.0f}" if 100 <= float(value) < 1e6 else f"{value:.3g}"


def convergence(model: Any, *, ax: Any = None) -> Any:
    """Draw the optimality gap of a fit against time, with a line for each binary problem.

    The gap is the greatest KKT violation among the rows then active, which is what `tol` bounds. It can jump
    when rows that shrinking set aside are checked again. Each problem's time counts from its own start, and
    includes any compiling. A gap below a thousandth of the tolerance is drawn at that height.
    For `LinearSVC` and `LinearSVR` the gap is the duality gap, as a share of the objective.
    For `LocalSVC` and `LocalSVR` it is that of the first global model.

    Parameters
    ----------
    model : fitted estimator
        A fastsvm estimator, or a search or pipeline that ends in one. A model from a file has no record of its fit.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    svm = unwrapped(model)[1]
    traces = [np.reshape(trace, (-1, 3)) for trace in svm._model.report.traces]
    if not any(map(len, traces)):
        raise ValueError("This model has no record of its fit, as happens when it is loaded from a file. Fit it again.")
    ax = axes_or_new(ax)
    floor = svm._model.tolerance / 1000  # a gap of zero has no place on a logarithmic axis
    few = len(traces) <= MOST_LEGEND_ENTRIES
    palette = colours(len(traces)) if few else colours(1) * len(traces)
    rival = " vs rest" * (hasattr(svm, "classes_") and not (svm._model.has_many_outputs or svm._classes().pairwise))
    names = [literal(name) + rival for name in problem_names(svm)] if len(traces) > 1 else [""]
    for trace, name, colour in zip(traces, names, palette, strict=True):
        style = {"label": name, "linewidth": 1.4} if few else {"alpha": 0.35, "linewidth": 0.8}
        marked = None if few and len(trace) <= 30 else [-1] if len(trace) else None
        seconds, gaps = trace[:, 0], np.maximum(trace[:, 2], floor)
        ax.plot(seconds, gaps, "o-", color=colour, markersize=3, markevery=marked, **style)
    ax.axhline(svm._model.tolerance, color="0.3", linestyle="--", linewidth=1, label="tolerance")
    measure = "greatest KKT violation" if hasattr(svm, "support_") else "relative duality gap"
    ax.set(yscale="log", xlabel="seconds", ylabel=f"gap ({measure})")
    ax.set_xlim(left=0)
    ax.locator_params(axis="x", nbins=6)
    ax.ticklabel_format(axis="x", scilimits=(-2, 5), useMathText=True)
    ax.grid(alpha=0.25)
    ax.legend(loc="best", fontsize="small")
    return ax
