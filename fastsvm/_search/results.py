"""What the scores of a search show: the table that GridSearchCV gives, the order of the candidates, and any doubts.

The score decides the order, except where a rare class has left it nothing to choose by. Accuracy is then greatest for
always saying "no", and very different models tie there. Some of them rank the rows well, and others have scores that
are only the solver's rounding.
"""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from fastsvm._native.arrays import Array
from fastsvm._native.caller import warn
from fastsvm._search.candidates import Candidate, Lattice, rounded
from fastsvm._search.metrics import Discernment
from fastsvm._training.diagnosis import Findings, listed

_LEAST_GAIN = 0.005  # of the size of the best score, over the next candidate inwards
_LEAST_STANDARD_ERRORS = 2


class FoldScore(NamedTuple):
    """The result of one candidate on one fold."""

    scores: dict[str, float]  # by the name of the metric
    fit_time: float
    score_time: float
    findings: Findings
    discernment: Discernment | None


class Outcome(NamedTuple):
    """What is known about one candidate."""

    folds: dict[int, FoldScore]  # by the number of the split
    on_sample: FoldScore | None = None  # on part of the first split's training rows

    @property
    def discernments(self) -> list[Discernment | None]:
        return [fold.discernment for fold in self.folds.values()]


def tabulate(candidates: list[Candidate], outcomes: list[Outcome], n_splits: int) -> dict[str, Any]:
    """`cv_results_`. A candidate that lacks some splits has the means of the rest, or else those of its sample."""
    table: dict[str, Any] = {}
    known = [[*outcome.folds.values()] or [*filter(None, [outcome.on_sample])] for outcome in outcomes]

    def summarise(name: str, values: list[list[float]]) -> None:
        table[f"mean_{name}"], table[f"std_{name}"] = (np.array(list(map(each, values))) for each in (np.mean, np.std))

    for name in ("fit_time", "score_time"):
        summarise(name, [[getattr(fold, name) for fold in folds] for folds in known])
    for name in sorted({name for candidate in candidates for name in candidate}):
        given = {i: candidate[name] for i, candidate in enumerate(candidates) if name in candidate}
        dtype: Any = object
        if all(isinstance(value, Real) for value in given.values()):
            dtype = float if name in ("C", "gamma") else np.array([*given.values()]).dtype
        table[f"param_{name}"] = np.ma.MaskedArray(np.zeros(len(candidates), dtype), mask=True)
        for i, value in given.items():
            table[f"param_{name}"][i] = value
    table["params"] = candidates
    is_pruned = np.array([len(outcome.folds) < n_splits for outcome in outcomes])
    for metric in known[0][0].scores:
        for split in range(n_splits):
            scores = [outcome.folds[split].scores[metric] if split in outcome.folds else np.nan for outcome in outcomes]
            table[f"split{split}_test_{metric}"] = np.array(scores)
        summarise(f"test_{metric}", [[fold.scores[metric] for fold in folds] for folds in known])
        losses = np.nan_to_num(-table[f"mean_test_{metric}"], nan=np.inf)
        ranks = np.empty(len(known), np.int32)
        ranks[~is_pruned] = rankdata(losses[~is_pruned], "min")
        ranks[is_pruned] = rankdata(losses[is_pruned], "min") + np.count_nonzero(~is_pruned)
        table[f"rank_test_{metric}"] = ranks
    return table | {"pruned": is_pruned}


def in_order(scores: Mapping[int, float], seen: Mapping[int, Sequence[Discernment | None]]) -> list[int]:
    """The candidates from best to worst, given the mean score of each and what its folds showed.

    Flat ones come last. A tie with one that always predicts the same class goes by the area under the ROC curve, and
    any other tie goes to the first.
    """
    known = {number: list(filter(None, folds)) for number, folds in seen.items()}
    losses = {number: math.inf if math.isnan(score) else -score for number, score in scores.items()}
    blind = [losses[number] for number, folds in known.items() if folds and len(_ever_predicted(folds)) == 1]

    def key(number: int) -> tuple[Any, ...]:
        is_flat = bool(known[number]) and all(fold.is_flat for fold in known[number])
        tied = next((loss for loss in blind if math.isclose(loss, losses[number], rel_tol=1e-12)), None)
        areas = [fold.area for fold in known[number] if tied is not None and not math.isnan(fold.area)]
        loss = losses[number] if tied is None else tied
        return loss == math.inf, is_flat, loss, -sum(areas) / max(1, len(areas)), number

    return sorted(scores, key=key)


def _ever_predicted(folds: Sequence[Discernment]) -> Array:
    return np.unique(np.concatenate([fold.predicted for fold in folds]))


def warn_of_missed_classes(name: str, folds: Sequence[Discernment | None], held_out: Array) -> None:
    """`folds` are the winner's, and `held_out` has the labels of the rows that they scored."""
    if all(folds) and len(missed := np.setdiff1d(held_out, _ever_predicted(list(filter(None, folds))))):
        warn(
            f"The best candidate of {name} never predicts the class{'es' * (len(missed) > 1)} {listed(missed)} for a "
            'held-out row. If a rare class matters, pass class_weight="balanced" and scoring="balanced_accuracy", or '
            "rank the rows by decision_function."
        )


def warn_if_on_edge(name: str, results: dict[str, Any], metric: str, best: int, axes: list[str]) -> None:
    """The best candidate may lie beyond the default grid. `axes` are C and gamma, if the search chose their range."""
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
        warn(
            f"The best candidate of {name} is on the edge of the default grid, and the score is still climbing there. "
            f"{' '.join(sentences)} Features of very different sizes often cause this; if yours are not scaled, try "
            "preprocessor=StandardScaler()."
        )


def _shown(value: Any) -> str:
    return str(rounded(value)) if np.ndim(value) else f"{value:g}"
