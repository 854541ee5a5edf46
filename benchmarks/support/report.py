"""Timing, and the words and tables in which results are given."""

import os
import platform
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any


def best_time(action: Callable[[], Any], patience: float = 2.0, most: int = 5) -> tuple[float, Any]:
    """The least seconds of up to `most` runs, and the last result. No run starts after `patience` seconds."""
    times: list[float] = []
    while not times or (len(times) < most and sum(times) < patience):
        began = time.perf_counter()
        result = action()
        times.append(time.perf_counter() - began)
    return min(times), result


def processor() -> str:
    details = Path("/proc/cpuinfo")
    lines = details.read_text().splitlines() if details.exists() else []
    names = [line.split(":", 1)[1].strip() for line in lines if line.startswith("model name")]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{names[0] if names else platform.processor() or platform.machine()}, {cores} cores"


def seconds(value: float) -> str:
    return f"{value:.0f} s" if value >= 100 else f"{value:#.3g} s" if value >= 1 else f"{value:#.2g} s"


def with_lead(value: float, lead: float) -> str:
    return f"{seconds(value)} (**{lead:.{int(lead < 10)}f}x**)"


def megabytes(count: float) -> str:
    return f"{count / 2**20:,.{int(count < 10 * 2**20)}f} MB"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> str:
    """Markdown, with numbers to the right."""
    rule = ["---" if column < text_columns else "---:" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, rule, *rows))
