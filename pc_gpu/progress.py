"""The pulse of a run: its bar, the clock of its stages, its deadline, and whoever watches a level's work."""

import logging
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

from pc_gpu.arrays import Array
from pc_gpu.jit import working_clock

QUIET_SECONDS = 1.5
TICK_SECONDS = 0.5
# Under a time limit, the search gets this share of it, and orienting the rest and the grace.
SEARCH_SHARE, GRACE_SECONDS = 0.9, 2.0

_logger = logging.getLogger("pc_gpu")
Work = dict[str, Array]


class OutOfTimeError(TimeoutError):
    """The run passed its deadline, or was called off."""


class Progress:
    """One bar on stderr for the current stage. With `show=None` it appears on slow, interactive runs only.

    Any thread may call `update`, which is where a run stops. Only the thread that made it draws and calls watchers.
    """

    def __init__(self, show: bool | None = False) -> None:
        interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self.deadline = math.inf  # on the working clock
        self._time_limit: float | None = None
        self.note = ""
        self._watchers: tuple[Callable[[], None], ...] = ()
        self.work: Work = {}  # all that is needed to go on with the current level
        self._wanted = interactive if show is None else show
        self._due = time.monotonic() + (QUIET_SECONDS if show is None else 0)
        self._next_tick = time.monotonic() + TICK_SECONDS
        self._owner = threading.get_ident()
        self._stage = ""
        self._bar: Any = None
        self._starts: list[tuple[str, float]] = []
        self.fraction: float | None = None  # a watcher's better idea of how far the stage is

    def start_clock(self, time_limit: float | None) -> None:
        self._time_limit = time_limit
        self.deadline = math.inf if time_limit is None else working_clock() + time_limit + GRACE_SECONDS

    def restart(self) -> None:
        """For another run under the same limit."""
        self._starts = []
        self.start_clock(self._time_limit)

    @property
    def has_time_limit(self) -> bool:
        """Whether the caller may settle for less when time runs out. Other threads must just stop."""
        return self._time_limit is not None and threading.get_ident() == self._owner

    @contextmanager
    def sparing_time(self, is_optional: bool) -> Iterator[None]:
        """Optional work ends early enough to leave time for what must follow."""
        spared = (1 - SEARCH_SHARE) * self._time_limit + GRACE_SECONDS if is_optional and self._time_limit else 0
        if not 0 < spared < math.inf:
            yield
            return
        self.deadline -= spared
        try:
            yield
        finally:
            self.deadline += spared

    def seconds_by_stage(self) -> dict[str, float]:
        seconds: dict[str, float] = {}
        for (name, start), (_, end) in pairwise([*self._starts, ("", time.perf_counter())]):
            seconds[name] = seconds.get(name, 0) + end - start
        return seconds

    def stage(self, name: str, label: str = "") -> None:
        if threading.get_ident() != self._owner:
            return
        self._starts.append((name, time.perf_counter()))
        self._stage, self.note, self.fraction = label or name, "", None
        if self._bar is not None:
            self._bar.set_description_str(self._stage, refresh=False)
            self._bar.set_postfix_str("", refresh=False)
            self._bar.reset()
        if self._wanted:
            self._next_tick = min(self._next_tick, self._due)
        self._draw(0)

    def log(self, message: str, *values: object) -> None:
        """`message` is filled by str.format, and only if someone listens."""
        if _logger.isEnabledFor(logging.INFO) and threading.get_ident() == self._owner:
            _logger.info(message.format(*values))

    @contextmanager
    def resume(self, **fresh: Array) -> Iterator[Work]:
        """The arrays in which a level keeps its work: a checkpoint's if they match, or else these.

        An exception leaves them in `work`, to be saved.
        """
        if threading.get_ident() != self._owner:
            yield fresh
            return
        if self.work.keys() != fresh.keys():
            self.work = fresh
        yield self.work
        self.work = {}

    @contextmanager
    def watched_by(self, *watchers: Callable[[], None]) -> Iterator[None]:
        if threading.get_ident() != self._owner:
            yield
            return
        self._watchers = watchers
        try:
            yield
        finally:
            self._watchers, self.work = (), {}

    def update(self, fraction: float) -> None:
        if self.deadline < math.inf and working_clock() > self.deadline:
            raise OutOfTimeError(
                f"time_limit={self._time_limit} ran out before there was a graph to return, which takes levels 0 and 1"
            )
        if threading.get_ident() != self._owner:
            return
        if (now := time.monotonic()) >= self._next_tick:
            for watch in self._watchers:
                watch()
            # Watching a huge level is slow, and may take a twentieth of the time at most.
            self._next_tick = now + max(TICK_SECONDS, 20 * (time.monotonic() - now))
        self._draw(fraction if self.fraction is None else self.fraction)

    def _draw(self, fraction: float) -> None:
        if not self._wanted or time.monotonic() < self._due:
            return
        if self._bar is None:
            from tqdm import tqdm

            layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
            self._bar = tqdm(desc=self._stage, total=1000, bar_format=layout, leave=False, miniters=0)
        self._bar.set_postfix_str(self.note, refresh=self.note != (self._bar.postfix or ""))
        self._bar.update(int(1000 * min(fraction, 1)) - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._wanted, self._bar = False, None
