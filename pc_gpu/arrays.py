"""Array types and small helpers used throughout."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

Array = np.ndarray
DeviceArray = Any  # NumPy or CuPy

# glibc keeps freed memory up to twice the largest block that it has freed. Without this one, which is never touched,
# small calls in a loop spend a fifth of their time on page faults.
np.empty(1 << 24, np.uint8)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def aligned(allocate: Callable[..., Array], height: int, width: int, dtype: Any = np.float64) -> Array:
    """A matrix from np.zeros or np.empty that starts on a cache line, so that vector loads straddle none."""
    memory = allocate(height * width * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray((height, width), dtype, memory, -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % 64)


def is_on_gpu(array: object) -> bool:
    return type(array).__module__.partition(".")[0] in ("cupy", "cupyx")


def to_host(array: DeviceArray) -> Array:
    return array if isinstance(array, np.ndarray) else array.get()


def to_device(array: DeviceArray, xp: Any) -> DeviceArray:
    if xp is np:
        return to_host(array)
    if is_on_gpu(array):
        return xp.asarray(array)
    # CuPy takes neither long doubles nor foreign byte orders.
    array = array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
    return upload(array.T, xp).T if array.flags.f_contiguous else upload(array, xp)


def upload(array: Array, xp: Any) -> DeviceArray:
    """`asarray` would take a detour through pinned memory, which costs small arrays twice the time."""
    copy = xp.empty(array.shape, array.dtype)
    copy.set(array)
    return copy


def offsets_of(lengths: Array) -> Array:
    """Where each run starts when runs of these lengths are laid end to end, and then their total."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


def expand_runs(lengths: Array) -> tuple[Array, Array]:
    """For each element of runs laid end to end: its run, and its place in that run."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) - offsets_of(lengths)[run]
