"""The CPUs and the memory that this process may really use, inside a container or a batch job too."""

import contextlib
import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

CGROUP_ROOT, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# The limit, the usage, and the entries of memory.stat for file cache that the kernel would give back: v2, then v1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ("inactive_file", "active_file")),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_inactive_file", "total_active_file")),
)


def usable_cpus() -> int:
    if chosen := os.environ.get("NUMBA_NUM_THREADS"):
        return int(chosen)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, _cpu_quota() or allowed)


@cache
def _cpu_quota() -> int | None:
    quotas = []
    for folder in _control_groups("cpu"):
        for files in ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"):
            with contextlib.suppress(OSError, ValueError):
                quota, period = (int(word) for name in files for word in (folder / name).read_text().split())
                quotas += [math.ceil(quota / period)] if quota > 0 else []
    return min(quotas, default=None)


def free_memory() -> int:
    import psutil

    amounts = [int(psutil.virtual_memory().available)]
    for folder in _control_groups("memory"):
        for limit, usage, caches in _MEMORY_FILES:
            with contextlib.suppress(OSError, ValueError):
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                entries = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                amounts.append(room + sum(int(entries.get(name, 0)) for name in caches))
    if hasattr(psutil, "RLIMIT_AS") and (space := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        amounts.append(space - psutil.Process().memory_info().vms)
    return max(min(amounts), 0)


def _control_groups(controller: str) -> Iterator[Path]:
    """The process's group and those above it, since Slurm sets a job's limits some levels up."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / group for group in (own, *own.parents))
