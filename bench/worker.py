"""Times one tool on one data set, in a process of its own. Arguments: tool, data file, depth, options, report file."""

import json
import re
import resource
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from bench.tools import OURS, PEERS, TOOLS

MAX_REPEATS, REPEAT_SECONDS = 1001, 2.0
SLOW_SECONDS = 20


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    outcome = call()
    return time.perf_counter() - start, outcome


def peak_bytes() -> int:
    """Linux's ru_maxrss starts from the parent's size, so this process's own peak is read from /proc there."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    if sys.platform != "linux":
        return max(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, children)
    return 1024 * max(int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]), children)


def details(result: Any, with_queries: bool) -> dict[str, Any]:
    queries = {
        "edges()": result.edges,
        "sepset()": lambda: result.sepset(0, len(result.names) - 1),
        "to_networkx()": result.to_networkx,
        "to_dag()": result.to_dag,
    }
    return {
        "levels": result.levels.to_dict("records"),
        "stages": result.timings,
        "queries": {name: min(timed(query)[0] for _ in range(2)) for name, query in queries.items() if with_queries},
    }


def main(tool: str, data_file: str, depth: str, options: str, report_file: str) -> None:
    warnings.simplefilter("ignore")
    call = TOOLS[tool](np.load(data_file), int(depth), **json.loads(options))
    is_quick = tool not in PEERS and timed(call)[0] < SLOW_SECONDS
    print("ready", flush=True)
    times: list[float] = []
    began = time.perf_counter()
    while len(times) < (3 if is_quick else 1) or (
        len(times) < MAX_REPEATS and time.perf_counter() - began < REPEAT_SECONDS
    ):
        outcome = None  # or it would count towards the next call's peak
        seconds, outcome = timed(call)
        times.append(outcome.seconds or seconds)
    # A peer's first call may be its only one, so peers get their best time, and we get our median.
    report: dict[str, Any] = {"seconds": min(times) if tool in PEERS else np.median(times), "peak_bytes": peak_bytes()}
    assert outcome is not None
    if outcome.graph is not None:
        ends = np.sort(np.column_stack(sparse.coo_array(outcome.graph).nonzero()), axis=1)
        report["edges"] = np.unique(ends[ends[:, 0] < ends[:, 1]], axis=0).tolist()
    if tool in OURS:
        report |= details(outcome.result, with_queries=outcome.result.complete)
    if tool == "pc-gpu cuda":
        report["gpu_bytes"] = sys.modules["cupy"].get_default_memory_pool().total_bytes()
    Path(report_file).write_text(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
