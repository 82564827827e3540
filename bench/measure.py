"""Runs workers under a time limit, and compares their skeletons."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np

from bench.targets import CPU_LEAD, PEER_VARIABLES
from bench.tools import PEERS
from bench.worker import timed
from pc_gpu.arrays import Array

ROOT = Path(__file__).parents[1]
LEAST_TIME_LIMIT, PREPARING_SECONDS = 20, 300
Report = dict[str, Any]


def measure_all(tools: list[str], data: Array, time_limit: float, **options: Any) -> dict[str, Report]:
    """A report per tool. `differing` counts the edges on which it disagrees with the first. `options` go to pc."""
    reports: dict[str, Report] = {}
    reference, depth = None, 1
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "data.npy"), data)
        for tool in tools:
            ours = reports.get("pc-gpu cpu", {}).get("seconds", time_limit) if data.shape[1] >= PEER_VARIABLES else 0
            # Long enough to tell whether the target is met.
            limit = min(time_limit, max(LEAST_TIME_LIMIT, round(1.25 * CPU_LEAD * ours))) if tool in PEERS else None
            report = reports[tool] = _measure(tool, Path(folder), depth, limit, options)
            depth = max(depth, len(report.get("levels", [])) - 1)
            if "edges" in report:
                edges = set(map(tuple, report["edges"]))
                reference = edges if reference is None else reference
                report["edges"], report["differing"] = len(edges), len(edges ^ reference)
    return reports


def _measure(tool: str, folder: Path, depth: int, time_limit: float | None, options: dict[str, Any]) -> Report:
    report_file, log_file = folder / "report.json", folder / "log"
    arguments = tool, folder / "data.npy", depth, json.dumps(options), report_file
    command = [sys.executable, "-m", "bench.worker", *map(str, arguments)]
    with (
        log_file.open("w") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, cwd=ROOT, process_group=0) as worker,
    ):
        watchdog = threading.Timer(PREPARING_SECONDS, worker.kill)
        try:
            if time_limit is not None:
                watchdog.start()
            # The limit starts once imports and compilation are over.
            while worker.stdout and worker.stdout.readline().strip() not in (b"ready", b""):
                pass
            watchdog.cancel()
            worker.communicate(timeout=time_limit)
        except subprocess.TimeoutExpired:
            return {"over": time_limit}
        finally:
            watchdog.cancel()
            if worker.poll() is None:
                os.killpg(worker.pid, signal.SIGKILL)
    if worker.returncode:
        return {"failed": (log_file.read_text().strip().splitlines() or [f"exit status {worker.returncode}"])[-1]}
    return dict(json.loads(report_file.read_text()))


def start_up_seconds() -> dict[str, float]:
    """New processes: to a first small result with kernels cached, and a bare import of the libraries."""
    programs = {
        "first result": "import numpy, pc_gpu; x = numpy.random.default_rng(0).normal(size=(7466, 14)); "
        "pc_gpu.pc(x[:, :11] + x[:, 1:12] + x[:, 3:], 0.01)",
        "import numba, scipy.sparse, pandas": "import numba, scipy.sparse, pandas",
    }

    def seconds(code: str, **environment: str) -> float:
        command = [sys.executable, "-c", code]
        return timed(lambda: subprocess.run(command, cwd=ROOT, env=os.environ | environment, check=True))[0]

    times = {name: float(np.median([seconds(code) for _ in range(5)])) for name, code in programs.items()}
    with tempfile.TemporaryDirectory() as empty:
        return times | {"first result ever, with compiling": seconds(programs["first result"], NUMBA_CACHE_DIR=empty)}
