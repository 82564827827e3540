"""The progress bar, and the clock of a run's stages."""

import sys
import time
from itertools import pairwise
from typing import Any

QUIET_SECONDS = 1.5


class Progress:
    """One bar on stderr for the current stage. With `show=None` it appears on slow, interactive runs only."""

    def __init__(self, show: bool | None = False) -> None:
        interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._wanted = interactive if show is None else show
        self._due = time.monotonic() + (QUIET_SECONDS if show is None else 0)
        self._stage = ""
        self._bar: Any = None
        self._starts: list[tuple[str, float]] = []

    def seconds_by_stage(self) -> dict[str, float]:
        seconds: dict[str, float] = {}
        for (name, start), (_, end) in pairwise([*self._starts, ("", time.perf_counter())]):
            seconds[name] = seconds.get(name, 0) + end - start
        return seconds

    def stage(self, name: str, label: str = "") -> None:
        self._starts.append((name, time.perf_counter()))
        self._stage = label or name
        if self._bar is not None:
            self._bar.set_description_str(self._stage, refresh=False)
            self._bar.reset()
        self.update(0)

    def update(self, fraction: float) -> None:
        if not self._wanted or time.monotonic() < self._due:
            return
        if self._bar is None:
            from tqdm import tqdm

            layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
            self._bar = tqdm(desc=self._stage, total=1000, bar_format=layout, leave=False, miniters=0)
        self._bar.update(int(1000 * min(fraction, 1)) - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._wanted, self._bar = False, None
