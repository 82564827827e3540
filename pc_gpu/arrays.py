"""Array types and small helpers used throughout."""

from typing import Any

import numpy as np

Array = np.ndarray
DeviceArray = Any  # NumPy or CuPy


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def is_on_gpu(array: object) -> bool:
    return type(array).__module__.partition(".")[0] in ("cupy", "cupyx")


def to_host(array: DeviceArray) -> Array:
    return array if isinstance(array, np.ndarray) else array.get()


def offsets_of(lengths: Array) -> Array:
    """Where each run starts when runs of these lengths are laid end to end, and then their total."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def expand_runs(lengths: Array) -> tuple[Array, Array]:
    """For each element of runs laid end to end: its run, and its place in that run."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) - offsets_of(lengths)[run]
