"""The scores of a search, as the table that GridSearchCV gives."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from fastsvm._search.candidates import Candidate
from fastsvm._search.choosing import Discernment
from fastsvm._training.diagnosis import Findings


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
