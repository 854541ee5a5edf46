"""The progress bar behind `verbose=True`."""

import sys
import threading
import time
from typing import Any, Self

from fastsvm._training.diagnosis import about_local_class

_LONG_SECONDS = 60
_STEADY_SHARE = 0.8  # a timed bar fills this far at an even pace, and then slows in case the fit is late
_LEAST_LEFT = 0.05  # of the time so far
_TIMED_FORMAT = "{l_bar}{bar}| [{elapsed}, {unit}{postfix}]"


class Progress:
    """A progress bar that does nothing unless it is `shown`. Any thread may call it.

    It counts the units that are done or, once it has been told what to `expect`, the time. A thread of its own draws
    it, because a fit may go for minutes without news.
    """

    def __init__(
        self, shown: bool = False, total: int = 0, name: str = "", unit: str = "problem", redraw_seconds: float = 0.25
    ) -> None:
        self.is_shown = shown
        self._name = name
        self._redraw_seconds = redraw_seconds
        if shown:
            from tqdm.auto import tqdm

            quiet_bar = type("Bar", (tqdm,), {"monitor_interval": 0})  # tqdm's monitor thread would outlive the fit
            self._bar: Any = quiet_bar(total=total, desc=name, unit=unit, smoothing=0)
            self._lock = threading.Lock()
            self._is_over = threading.Event()
            self._has_mentioned = False
            self._expected: tuple[float, float, float] | None = None  # since when, for how long, and from what share
            self._drawer = threading.Thread(target=self._keep_drawing, name="fastsvm-progress", daemon=True)

    def __enter__(self) -> Self:
        if self.is_shown:
            self._drawer.start()
        return self

    def __exit__(self, kind: object, *error: object) -> None:
        if self.is_shown:
            self._is_over.set()
            self._drawer.join()
            if self._expected is not None:
                self._bar.n, self._bar.unit = (1.0, "done") if kind is None else (self._bar.n, "stopped")
            self._bar.close()

    def report(self, violation: float, support: int) -> None:
        self.describe(f"KKT gap={violation:.2g}, support vectors={support}")

    def report_gap(self, relative_gap: float) -> None:
        self.describe(f"relative duality gap={relative_gap:.2g}")

    def describe(self, text: str) -> None:
        if self.is_shown:
            self._bar.set_postfix_str(text, refresh=False)

    def announce(self, line: object) -> None:
        """Print a line above the bar."""
        if self.is_shown:
            self._bar.write(str(line), file=sys.stderr)

    def advance(self, count: int = 1) -> None:
        if self.is_shown:
            with self._lock:
                self._bar.n += count if self._expected is None else 0

    def restart(self, total: int, unit: str) -> None:
        """Count other units from now on."""
        if self.is_shown:
            with self._lock:
                self._bar.unit = unit
                self._bar.reset(total)

    def expect(self, seconds: float) -> None:
        """Fill the rest of the bar over this time."""
        if self.is_shown:
            with self._lock:
                self._expected = time.monotonic(), max(seconds, 1e-3), self._bar.n / self._bar.total
                self._bar.total, self._bar.bar_format = 1.0, _TIMED_FORMAT
            self._draw()

    def mention_length(self, seconds: float) -> None:
        """If an exact fit of all the rows is expected to be long, say once what else there is."""
        if self.is_shown and seconds > _LONG_SECONDS and not self._has_mentioned:
            self._has_mentioned = True
            if hint := about_local_class(self._name):
                self.announce(f"The exact fit should take about {self._bar.format_interval(seconds)}. {hint}")

    def _keep_drawing(self) -> None:
        while not self._is_over.wait(self._redraw_seconds):
            self._draw()

    def _draw(self) -> None:
        with self._lock:
            if self._expected is not None:
                since, seconds, start = self._expected
                used = (time.monotonic() - since) / seconds
                share = used if used <= _STEADY_SHARE else 1 - (1 - _STEADY_SHARE) * (_STEADY_SHARE / used) ** 2
                left = self._bar.format_interval(seconds * max(1 - used, _LEAST_LEFT * used) + 1)
                self._bar.n = start + (1 - start) * share
                self._bar.unit = f"about {left} left" if used < 1 else "later than expected"
            self._bar.refresh()
