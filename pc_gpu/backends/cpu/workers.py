"""Threads that draw tasks from a shared counter."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import intrinsic

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu import blas
from pc_gpu.jit import inline, kernel
from pc_gpu.lazy import cached_property
from pc_gpu.machine import usable_cpus
from pc_gpu.progress import Progress

T = TypeVar("T")

# Below this many operations, waking threads costs more than it saves.
INLINE_COST = 1e6
# Starting the run's first thread, and waking each beyond the second, take this much to do.
FIRST_THREAD_COST, COST_PER_THREAD = 15e6, 8e6
# The caller does a share of jobs up to this size. In longer ones it stays free, to keep Ctrl-C quick.
BRIEF_COST = 200 * INLINE_COST
# Places in a queue, on separate cache lines.
_NEXT, _STOP = 0, 16


def make_queue() -> Array:
    return np.zeros(2 * _STOP, np.int64)


def _place(context: Any, builder: Any, signature: Any, values: Any, place: int) -> Any:
    queue = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(queue.data, [context.get_constant(numba.int64, place)])


@intrinsic
def claim(typing: Any, queue: Any) -> Any:
    """The next task's number; past the last task once the run is stopped."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        counter = _place(context, builder, signature, values, _NEXT)
        task = builder.atomic_rmw("add", counter, context.get_constant(numba.int64, 1), "monotonic")
        return builder.or_(
            task, builder.load_atomic(_place(context, builder, signature, values, _STOP), "monotonic", 8)
        )

    return numba.int64(queue), emit


@intrinsic
def stopped(typing: Any, queue: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_place(context, builder, signature, values, _STOP), "monotonic", 8)

    return numba.int64(queue), emit


@inline
def claim_span(queue: Array, count: int, size: int) -> range:
    """The next `size` of `count` items; empty when none are left."""
    start = min(claim(queue), count) * size
    return range(start, min(start + size, count))


@kernel
def _claim_from_python(queue: Array) -> int:
    return claim(queue)


class Workers:
    """One run's threads. Nothing outlives the run, so calls are safe side by side and after a fork."""

    def __init__(self, progress: Progress, threads: int | None, turn: "threading.Lock | None") -> None:
        self._threads, self._turn = threads, turn
        self._progress = progress
        self._pool: ThreadPoolExecutor | None = None

    @cached_property
    def count(self) -> int:
        return self._threads or usable_cpus()

    def run(self, work: Callable[[Array], T], n_tasks: int, cost: float) -> list[T]:
        """Call `work(queue)` on each thread. `cost` estimates the operations of all tasks together."""
        queue = make_queue()
        if cost < INLINE_COST:
            return [work(queue)]
        if self._turn is not None:
            self._turn.release()
        try:
            self._progress.update(0)
            if self._pool is None and cost < FIRST_THREAD_COST:
                return [work(queue)]
            threads = min(self.count, max(n_tasks, 1), int(2 + cost / COST_PER_THREAD))
            if cost >= BRIEF_COST:
                return self._watch(self._start(work, queue, threads), n_tasks, queue)
            helpers = self._start(work, queue, threads - 1)
            return [work(queue), *(helper.result() for helper in helpers if not helper.cancel())]
        finally:
            queue[_STOP] = 1 << 62
            if self._turn is not None:
                self._turn.acquire()

    def _start(self, work: Callable[[Array], T], queue: Array, threads: int) -> list[Future[T]]:
        self._pool = self._pool or ThreadPoolExecutor(self.count, "pc-gpu")
        return [self._pool.submit(work, queue) for _ in range(threads)]

    def _watch(self, futures: list[Future[T]], n_tasks: int, queue: Array) -> list[T]:
        while True:
            done, running = wait(futures, 0.1, FIRST_EXCEPTION)
            results = [future.result() for future in done]
            if not running:
                return results
            self._progress.update(max(int(queue[_NEXT]) - len(futures), 0) / max(n_tasks, 1))

    def run_blas(self, work: Callable[[Iterator[int]], None], n_tasks: int, cost: float) -> None:
        """Like `run`, for Python code under `blas.single_threaded`: `work` gets the numbers of its tasks."""

        def tasks(queue: Array) -> Iterator[int]:
            while (task := _claim_from_python(queue)) < n_tasks:
                yield task

        def limited(queue: Array) -> None:
            if threading.get_ident() != caller:
                blas.limit_this_thread()
            work(tasks(queue))

        caller = threading.get_ident()
        self.run(limited, n_tasks, cost)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(wait=False)
            self._pool = None
