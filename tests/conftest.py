import os
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from pc_gpu import CudaUnavailableError, degenerate, problem, standardising
from pc_gpu.backends import gaussian, shared_floors
from pc_gpu.backends.cpu import gathering, products, search, workers
from pc_gpu.backends.cuda import device, pacing, runtime
from pc_gpu.backends.cuda.runtime import Gpu
from pc_gpu.backends.cuda.source import Shape
from pc_gpu.graph import neighbours
from tests.emulation.fake_cupy import emulated_gpu


@cache
def why_no_gpu():
    try:
        runtime.open_gpu()
    except CudaUnavailableError as error:
        return str(error)
    return None


def require_gpu():
    if why_no_gpu():
        pytest.skip("needs a GPU")


def on_card(name):
    return pytest.param(name, marks=pytest.mark.gpu)


def require_compiler():
    if not shutil.which("c++"):
        pytest.skip("emulating the kernels needs a C++ compiler")


@cache
def restless_gpu():
    """The real card, with warps that hand their work back all the time."""
    return Gpu(runtime.open_gpu().xp, Shape(work_per_launch=40, work_per_task=2))


def shrink_batches(monkeypatch):
    monkeypatch.setattr(gaussian, "MIN_BOUNDED_PREFIXES", 1)
    monkeypatch.setattr(gaussian, "ENTRIES_PER_BLOCK", 100)
    monkeypatch.setattr(standardising, "ENTRIES_PER_STEP", 2000)
    monkeypatch.setattr(degenerate, "ENTRIES_PER_STEP", 2000)
    monkeypatch.setattr(gaussian, "CANDIDATES_PER_TASK", 3)
    monkeypatch.setattr(gaussian, "TASKS_PER_BATCH", 50)
    monkeypatch.setattr(neighbours, "ITEMS_PER_CALL", 7)
    monkeypatch.setattr(products, "TILE", 32)
    monkeypatch.setattr(gathering, "CACHED_SCREEN_BYTES", 0)
    monkeypatch.setattr(workers, "INLINE_COST", 1)
    monkeypatch.setattr(search, "SPLIT_COST", 1)
    monkeypatch.setattr(search, "ROUGH_DEGREE", 6)
    monkeypatch.setattr(search, "ROUGH_NODES", 1)
    monkeypatch.setattr(shared_floors, "LEAST_DEGREE", 4)
    monkeypatch.setattr(shared_floors, "TESTS_PER_ENTRY", 0)
    monkeypatch.setattr(shared_floors, "SAMPLE_SIZE", 40)
    monkeypatch.setattr(workers, "BRIEF_COST", 100_000)
    monkeypatch.setattr(workers, "usable_cpus", lambda: 3)
    monkeypatch.setattr(device, "LEAST_EDGES_LISTED", 20)
    monkeypatch.setattr(problem, "HOST_ENTRIES", 0)
    monkeypatch.setattr(pacing, "OPERATIONS_PER_LAUNCH", 30_000)
    monkeypatch.setattr(pacing, "SCRATCH_DOUBLES", 3000)
    monkeypatch.setattr(workers, "FIRST_THREAD_COST", 1)
    monkeypatch.setattr(workers, "COST_PER_THREAD", 1)


@pytest.fixture(params=["cpu", "cpu-shrunk", "emulated", on_card("gpu"), on_card("gpu-shrunk")])
def backend(request, monkeypatch):
    """The `backend=` argument, with each way of running it set up."""
    kind = request.param
    if kind.startswith("gpu"):
        require_gpu()
    if kind == "emulated":
        require_compiler()
    if kind in ("emulated", "gpu-shrunk"):
        gpu = emulated_gpu() if kind == "emulated" else restless_gpu()
        monkeypatch.setattr(runtime, "open_gpu", lambda number=None: gpu)
    if kind not in ("cpu", "gpu"):
        shrink_batches(monkeypatch)
    return "cpu" if kind.startswith("cpu") else "cuda"


@pytest.fixture(params=["cpu", on_card("gpu")])
def real_backend(request):
    """For inputs too large to emulate."""
    if request.param == "gpu":
        require_gpu()
    return "cpu" if request.param == "cpu" else "cuda"


@pytest.fixture
def cupy():
    require_gpu()
    return runtime.open_gpu().xp


@pytest.fixture
def data_set():
    """Loads a real data set from the `data` folder under PC_GPU_DATA."""

    def load(name):
        path = Path(os.environ.get("PC_GPU_DATA", ""), "data", f"{name}.npz")
        if "PC_GPU_DATA" not in os.environ or not path.exists():
            pytest.skip(f"{name} is not under PC_GPU_DATA")
        return np.load(path)

    return load
