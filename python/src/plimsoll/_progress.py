"""A line on stderr that says how far a `map` has come."""

from __future__ import annotations

import sys
import time
from datetime import timedelta

# Between two lines: on a terminal or in a notebook, where each replaces the last, and in a log.
_LIVE_SECONDS, _LOGGED_SECONDS = 0.1, 10.0


class ProgressLine:
    def __init__(self, title: str) -> None:
        self._title = title
        self._is_live = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._start = self._shown = time.monotonic()
        self._done = self._width = 0
        self._total: int | None = None

    def __call__(self, done: int, total: int | None) -> None:
        self._done, self._total = done, total
        pause = _LIVE_SECONDS if self._is_live else _LOGGED_SECONDS
        if time.monotonic() - self._shown >= pause:
            self._show("" if self._is_live else "\n")

    def close(self) -> None:
        self._show("\n")

    def _show(self, end: str) -> None:
        self._shown = time.monotonic()
        done, total, seconds = self._done, self._total, self._shown - self._start
        text = f"{self._title}: {done:,}" + (f" of {total:,}" if total is not None else "")
        text += f" in {timedelta(seconds=round(seconds))}"
        if total and 0 < done < total:
            text += f", {timedelta(seconds=round(seconds * (total - done) / done))} left"
        if self._is_live:
            text, self._width = f"\r{text:{self._width}}", len(text)
        print(text, end=end, file=sys.stderr, flush=True)
