"""Keeps BLAS to one thread while the CPU back end runs its own."""

import itertools
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


@cache
def _controllers() -> tuple[list[Any], Any]:
    """Those of the BLAS libraries, and one of no library."""
    from threadpoolctl import ThreadpoolController

    every = ThreadpoolController()
    return every.select(user_api="blas").lib_controllers, every.select(user_api=[])


def _set_limits(limits: Iterable[int]) -> None:
    libraries, none = _controllers()
    # From threadpoolctl 3.8 on, only the first thread to set OpenBLAS's limit can, until it leaves such a `with`.
    with none.limit():
        for library, limit in zip(libraries, limits, strict=False):
            library.set_num_threads(limit)


def limit_this_thread() -> None:
    """Some libraries have a limit per thread, and others one for the process."""
    _set_limits(itertools.repeat(1))


class _SharedLimit:
    """Concurrent runs share the limit, and the last one lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._before: list[int] = []

    def after_fork(self) -> None:
        """The child has none of the runs that held the limit."""
        self._lock, self._holders = threading.Lock(), 0

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._before = [library.get_num_threads() for library in _controllers()[0]]
                limit_this_thread()
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    _set_limits(self._before)


_shared = _SharedLimit()
single_threaded = _shared.held
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.after_fork)
