"""Runs jobs on several devices side by side, each with its own copy of the data."""

import math
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from queue import SimpleQueue
from typing import Any, TypeVar

from pc_gpu.backends.device import Device
from pc_gpu.lazy import cached_property
from pc_gpu.progress import Progress

Label = TypeVar("Label")


class Site:
    """A device, and the data on it."""

    def __init__(self, device: Device, source: Any) -> None:
        self.device = device
        self._source = source

    @cached_property
    def data(self) -> Any:
        return self._source.to(self.device.xp)


class Station:
    """The sites of one process. A job gets whichever is idle."""

    def __init__(self, sites: list[Site]) -> None:
        self._idle: SimpleQueue[Site] = SimpleQueue()
        for site in sites:
            self._idle.put(site)

    def run(self, job: Callable[..., Any], *arguments: Any) -> Any:
        site = self._idle.get()
        try:
            with site.device.activated():
                return job(site, *arguments)
        finally:
            self._idle.put(site)


class Crew:
    """`map` deals out jobs, while the calling thread stays free for progress, checkpoints and Ctrl-C."""

    size: int

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def _submit(self, job: Callable[..., Any], *arguments: Any) -> Future[Any]:
        raise NotImplementedError

    def _abandon(self, futures: list[Future[Any]]) -> None:
        for future in futures:
            future.cancel()

    def close(self) -> None:
        raise NotImplementedError

    def map(
        self, job: Callable[..., Any], items: Iterable[tuple[Label, tuple[Any, ...]]], count: int
    ) -> Generator[tuple[Label, Any], None, None]:
        """For each (label, arguments), yields (label, job(site, *arguments)), as they finish. Close it after use."""
        waiting, done = iter(items), 0
        running: dict[Future[Any], Label] = {}
        try:
            while True:
                for label, arguments in islice(waiting, max(self._in_flight() - len(running), 0)):
                    running[self._submit(job, *arguments)] = label
                if not running:
                    return
                for future in wait(running, 0.1, FIRST_COMPLETED).done:
                    done += 1
                    yield running.pop(future), future.result()
                if running or done < count:
                    self._progress.update(done / max(count, 1))
        finally:
            self._abandon(list(running))

    def _in_flight(self) -> int:
        return self.size


class LocalCrew(Crew):
    """A thread per site. The sites' devices share the run's progress, and so its deadline."""

    def __init__(self, sites: list[Site], progress: Progress) -> None:
        super().__init__(progress)
        self.size = len(sites)
        self._station = Station(sites)
        self._pool = ThreadPoolExecutor(self.size, "pc-gpu-site")

    def _submit(self, job: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._pool.submit(self._station.run, job, *arguments)

    def _abandon(self, futures: list[Future[Any]]) -> None:
        """The devices may be needed again, so their jobs are stopped and waited for."""
        if futures:
            deadline, self._progress.deadline = self._progress.deadline, -math.inf
            wait(futures)
            self._progress.deadline = deadline

    def close(self) -> None:
        self._pool.shutdown(wait=False)
