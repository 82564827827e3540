"""A crew of Dask workers. Dask schedules the jobs, and runs those of a lost worker again."""

import math
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, cast

from distributed import WorkerPlugin, get_worker

from pc_gpu.backends.choice import open_device
from pc_gpu.backends.crew import Crew, Site, Station
from pc_gpu.backends.device import Resources
from pc_gpu.machine import free_memory
from pc_gpu.memory import Budget
from pc_gpu.progress import Progress


class _Supplies(WorkerPlugin):
    """Dask hands a plugin to each worker once, also to one that joins or restarts later."""

    def __init__(self, source: Any, backend: str, gains_from_gpu: bool, memory_limit: float | None) -> None:
        self._source, self._backend, self._gains, self._limit = source, backend, gains_from_gpu, memory_limit

    def setup(self, worker: Any) -> None:
        self._progress, threads = Progress(), worker.state.nthreads
        limit = min(filter(None, (self._limit, worker.memory_manager.memory_limit)), default=None)

        def site(backend: str, sharers: int) -> Site:
            memory = Budget(limit, free_memory, sharers=sharers)
            device = open_device(backend, self._gains, Resources(self._progress, memory, threads=1), self._limit)
            return Site(device, self._source)

        first = site(self._backend, 1)
        self.station = Station(
            [first] if first.device.name == "cuda" else [site("cpu", threads) for _ in range(threads)]
        )

    def teardown(self, worker: Any) -> None:
        self._progress.deadline = -math.inf


def _run_on_worker(supplies: str, job: Callable[..., Any], *arguments: Any) -> Any:
    return cast(_Supplies, get_worker().plugins[supplies]).station.run(job, *arguments)


class ClusterCrew(Crew):
    """`source` is in host memory. It is sent when the first job is, so a run with nothing to share sends nothing."""

    def __init__(
        self,
        client: Any,
        source: Any,
        backend: str,
        gains_from_gpu: bool,
        memory_limit: float | None,
        progress: Progress,
    ) -> None:
        super().__init__(progress)
        self.size = max(sum(client.nthreads().values()), 1)
        self._client, self._executor = client, client.get_executor(pure=False)
        self._supplies = _Supplies(source, backend, gains_from_gpu, memory_limit)
        self._name: str | None = None

    def _in_flight(self) -> int:
        """Enough that no worker waits for a round trip, and that an adaptive cluster sees a reason to grow."""
        return 4 * self.size

    def _submit(self, job: Callable[..., Any], *arguments: Any) -> Future[Any]:
        if self._name is None:
            self._name = f"pc-gpu-{uuid.uuid4().hex}"
            self._client.register_plugin(self._supplies, name=self._name)
        return self._executor.submit(_run_on_worker, self._name, job, *arguments)

    def _abandon(self, futures: list[Future[Any]]) -> None:
        """Dask cannot interrupt a running job, but taking its supplies away does."""
        super()._abandon(futures)
        if futures:
            self.close()

    def close(self) -> None:
        name, self._name = self._name, None
        if name is not None and self._client.status == "running":
            self._client.unregister_worker_plugin(name)
