"""The results of a race, as Markdown."""

from statistics import geometric_mean
from typing import Any, NamedTuple

from benchmarks.races.contender import LIBRARIES, Figures
from benchmarks.support import report

OURS, OURS_OVR = "fastsvm", "fastsvm, one-vs-rest"
PEERS = [name for name in LIBRARIES if name != OURS]
LABELS = [OURS, OURS_OVR, *PEERS]
_SHORTEST_FIT = 0.2  # seconds, of a workload that counts in the means

_METHOD = """\
- fastsvm has its defaults and float64 input. The peers have a 2000 MB cache, and scikit-learn-intelex has float32 \
input. With more than two classes, every library solves one-vs-one, except that fastsvm's default on text is \
one-vs-rest with a mix. The rows marked one-vs-rest have `multiclass="ovr"`, and are not in the means.
- The means leave out any workload that fastsvm fits in under 0.2 s, because nobody waits for it.
- Each runs in a process of its own, after a warm-up. A time is the best of up to five runs; a fit of over 2 s is \
timed once. "Over" marks a peer that was stopped; if that was in its fit, it has no predict time to compare.
- Predict and score are on at most 10,000 held-out rows. The score is accuracy, R² for regression, or the share of \
inliers for one class.
- KKT is the greatest violation of the optimality conditions, recomputed in float64 from the model's coefficients. \
All were asked for `tol=1e-3`. "≥" marks a figure from a sample of the rows, up to half of them support vectors.
- Memory is the peak of the whole process, with its imports and the data."""


class Ratio(NamedTuple):
    value: float
    is_bound: bool  # a peer was stopped, so the true ratio is greater

    def __str__(self) -> str:
        return f"{'over ' * self.is_bound}{self.value:.{2 if self.value < 1 else 1}f}x"


def speed_up(results: dict[str, Figures], stage: str, ours: str = OURS) -> Ratio | None:
    """The fastest peer's time over ours."""
    keys = (stage, False), (f"{stage}_over", True)
    times = [(results[peer][key], over) for peer in PEERS for key, over in keys if key in results.get(peer, {})]
    if not times or stage not in results.get(ours, {}):
        return None
    fastest, over = min(times)
    return Ratio(fastest / results[ours][stage], over)


def _counted_ratios(record: dict[str, Any], stage: str) -> list[Ratio]:
    results = [outcome["results"] for outcome in record["workloads"].values()]
    waited_for = [each for each in results if each.get(OURS, {}).get("fit", 0) >= _SHORTEST_FIT]
    return [ratio for each in waited_for if (ratio := speed_up(each, stage))]


def mean_speed_up(record: dict[str, Any], stage: str) -> Ratio | None:
    ratios = _counted_ratios(record, stage)
    return Ratio(geometric_mean(r.value for r in ratios), any(r.is_bound for r in ratios)) if ratios else None


def summary(record: dict[str, Any]) -> str:
    means, outcomes = [], record["workloads"].values()
    for stage in ("fit", "predict"):
        if compared := len(_counted_ratios(record, stage)):
            means.append(f"{stage} {mean_speed_up(record, stage)} (on {compared} of {len(outcomes)} workloads)")
    return f"Speed against the faster peer, in geometric mean: {', '.join(means)}." if means else ""


def setting(record: dict[str, Any]) -> list[str]:
    return [record["processor"], ", ".join(f"{name} {number}" for name, number in record["versions"].items())]


def description(outcome: dict[str, Any]) -> str:
    classes = f", {outcome['classes']} classes" if outcome["classes"] > 2 else ""
    return "{}, {:,} x {:,}{}".format(outcome["estimator"], *outcome["shape"], classes)


def cells(figures: Figures) -> list[str]:
    """Fit, predict, score, KKT and memory."""
    absent = "failed" if figures.get("failed") else ""

    def timed(stage: str) -> str:
        if stage in figures:
            return report.seconds(figures[stage])
        return f"over {figures[f'{stage}_over']:g} s" if f"{stage}_over" in figures else absent

    return [
        timed("fit"),
        timed("predict"),
        f"{figures['score']:.4f}" if "score" in figures else "",
        f"{'≥ ' * figures['kkt_sampled']}{figures['kkt']:.1e}" if "kkt" in figures else absent,
        report.megabytes(figures["memory"]) if "memory" in figures else "",
    ]


def markdown(record: dict[str, Any]) -> str:
    lines = []
    for name, outcome in record["workloads"].items():
        results, heading = outcome["results"], f"**{name}**: {description(outcome)}"
        for label in filter(results.__contains__, LABELS):
            shown = cells(results[label])
            for column, stage in enumerate(("fit", "predict")):
                if label not in PEERS and (ratio := speed_up(results, stage, label)):
                    shown[column] += f" (**{ratio}**)"
            lines.append([heading, label, *shown])
            heading = ""
    paragraphs = [
        "![Fit and predict times of each library on each workload](figures/race.png)",
        summary(record),
        report.table(["Workload", "Library", "Fit", "Predict", "Score", "KKT", "Memory"], lines, text_columns=2),
        _METHOD,
        "Measured on {}, with {}:".format(*setting(record)),
        "\n".join(["```sh", *record["commands"], "```"]),
    ]
    return "\n\n".join(filter(None, paragraphs))
