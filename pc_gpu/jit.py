"""How Numba kernels are compiled and cached."""

import contextlib
import sys
import time
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event

# Without the runtime a kernel cannot allocate, and threads do not fight over the reference counts of shared arrays.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point on first use, and keep it between processes if some folder is writable."""
    # Numba's cache notices edits to the function's own file only, so the name carries a digest of its neighbours.
    function.__qualname__ += f"_{_digest(Path(function.__code__.co_filename).parent):08x}"
    compiled = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(**_OPTIONS, no_cpython_wrapper=True)(function)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper of an inner loop into its callers."""
    return numba.njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)(function)


@cache
def _digest(folder: Path) -> int:
    sources = [Path(__file__), Path(__file__).with_name("config.py"), *sorted(folder.glob("*.py"))]
    return zlib.crc32(b"".join(source.read_bytes() for source in sources))


class _Compilations(event.Listener):
    """Explains the pause of the first call, and times it. Numba sends no event for a kernel found in the cache."""

    shown = False
    depth = 0
    began = seconds = 0.0

    def on_start(self, started: Any) -> None:
        if not self.depth:
            self.began = time.monotonic()
        self.depth += 1
        if not self.shown and str(started.data["dispatcher"].py_func.__module__).startswith("pc_gpu."):
            self.shown = True
            print("pc-gpu: compiling kernels for this machine; later runs reuse them.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        if self.depth == 1:
            self.seconds += time.monotonic() - self.began
        self.depth = max(self.depth - 1, 0)


def working_clock() -> float:
    """Seconds that stand still while Numba compiles, so that a first run gets as far in its time as any other."""
    return (_compilations.began if _compilations.depth else time.monotonic()) - _compilations.seconds


_compilations = _Compilations()
event.register("numba:compile", _compilations)
