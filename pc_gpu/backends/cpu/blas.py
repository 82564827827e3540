"""Keeps BLAS to one thread while the CPU back end runs its own."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _let_other_threads_set_limits() -> None:
    """From threadpoolctl 3.8 on, only the first thread to set OpenBLAS's limit can, until it leaves a `with`."""
    with _libraries().limit():
        pass


def limit_this_thread() -> Any:
    """Some libraries have a limit per thread, and others one for the process."""
    limiter = _libraries().limit(limits=1)
    _let_other_threads_set_limits()
    return limiter


class _SharedLimit:
    """Concurrent runs share the limit, and the last one lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limiter: Any = None

    def after_fork(self) -> None:
        """The child has none of the runs that held the limit."""
        self._lock, self._holders = threading.Lock(), 0

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._limiter = limit_this_thread()
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limiter.restore_original_limits()
                    _let_other_threads_set_limits()


_shared = _SharedLimit()
single_threaded = _shared.held
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.after_fork)
