"""The programs that are timed. Each takes data and the search's depth, and returns the call to time."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from pc_gpu.arrays import Array

ALPHA = 0.01


class Outcome(NamedTuple):
    graph: Any = None  # a matrix that is not zero wherever there is an edge
    seconds: float | None = None  # when the tool's own clock is fairer to it than ours
    result: Any = None  # pc-gpu's


Call = Callable[[], Outcome]


def _pc_gpu(backend: str) -> Callable[..., Call]:
    def prepare(data: Array, depth: int, **options: Any) -> Call:
        import pc_gpu

        def call() -> Outcome:
            result = pc_gpu.pc(data, ALPHA, backend=backend, progress=False, **options)
            return Outcome(result.adjacency, result=result)

        return call

    return prepare


def _drop_in(data: Array, depth: int) -> Call:
    from pc_gpu.causallearn import pc

    return lambda: Outcome(pc(data, ALPHA, show_progress=False, backend="cpu").G.graph)


def _corrcoef(data: Array, depth: int) -> Call:
    def call() -> Outcome:
        np.corrcoef(data, rowvar=False)
        return Outcome()

    return call


def _causal_learn(data: Array, depth: int) -> Call:
    from causallearn.search.ConstraintBased.PC import pc

    return lambda: Outcome(pc(data.astype(float), ALPHA, show_progress=False).G.graph)


def _andrey(data: Array, depth: int) -> Call:
    import andrey

    return lambda: Outcome(andrey.pc(data.astype(float), alpha=ALPHA).structure.to_numpy())


def _gpucsl(data: Array, depth: int) -> Call:
    """The skeleton only, with its kernels compiled beforehand and no level beyond those that the data needs."""
    import cupy
    from gpucsl.pc.kernel_management import Kernels
    from gpucsl.pc.pc import GaussianPC

    vars(cupy).setdefault("float_", cupy.float64)  # gpucsl 0.0.7 predates the removal of this alias
    # Jitify takes minutes under CuPy 14, and serves only to find standard headers of which the kernels use nothing.
    with tempfile.TemporaryDirectory() as headers:
        for name in "algorithm", "assert.h", "cassert", "cmath", "cstdio", "cstring", "stdint.h":
            Path(headers, name).touch()
        module = cupy.RawModule

        def without_jitify(jitify: bool, options: tuple[str, ...], **given: Any) -> Any:
            return module(options=(*options, f"-I{headers}"), **given)

        with mock.patch.object(cupy, "RawModule", without_jitify):
            kernels = [Kernels.for_gaussian_ci(data.shape[1], 1, depth)]

    def call() -> Outcome:
        search = GaussianPC(data.astype(float), depth, ALPHA, kernels=kernels).set_distribution_specific_options()
        return Outcome(search.discover_skeleton()[0][0])

    return call


def _pcalg(data: Array, depth: int) -> Call:
    """The skeleton only, by R's clock, so that R's start and the files do not count."""
    from pc_gpu.machine import usable_cpus

    def call() -> Outcome:
        n, p = data.shape
        with tempfile.TemporaryDirectory() as folder:
            data.astype(float).T.tofile(Path(folder, "data"))
            script = Path(__file__).with_name("pcalg.R")
            command = ["Rscript", *map(str, (script, folder, n, p, ALPHA, usable_cpus()))]
            seconds = float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            return Outcome(np.fromfile(Path(folder, "graph"), np.uint8).reshape(p, p), seconds)

    return call


OURS = {"pc-gpu cpu": _pc_gpu("cpu"), "pc-gpu cuda": _pc_gpu("cuda")}
PEERS = {"pcalg": _pcalg, "andrey-core": _andrey, "causal-learn": _causal_learn, "gpucsl": _gpucsl}
TOOLS: dict[str, Callable[..., Call]] = {**OURS, "drop-in cpu": _drop_in, "np.corrcoef": _corrcoef, **PEERS}


def has_gpu() -> bool:
    from pc_gpu import CudaUnavailableError
    from pc_gpu.backends.cuda.runtime import open_gpu

    try:
        open_gpu()
    except CudaUnavailableError:
        return False
    return True


def installed_tools() -> list[str]:
    gpu = has_gpu()
    probe = ["Rscript", "-e", "library(pcalg)"]
    present = {
        "pc-gpu cuda": gpu,
        "pcalg": shutil.which("Rscript") and subprocess.run(probe, capture_output=True).returncode == 0,
        "andrey-core": find_spec("andrey"),
        "drop-in cpu": find_spec("causallearn"),
        "causal-learn": find_spec("causallearn"),
        "gpucsl": gpu and find_spec("gpucsl"),
    }
    return [tool for tool in TOOLS if present.get(tool, True)]
