"""`pc-gpu info`: what this machine offers."""

import platform
from argparse import Namespace
from importlib.metadata import version

import pc_gpu
from pc_gpu.backends.cuda import runtime
from pc_gpu.cli.console import show
from pc_gpu.diagnostics import CudaUnavailableError
from pc_gpu.machine import free_memory, usable_cpus
from pc_gpu.memory import in_units


def info(arguments: Namespace) -> None:
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "pandas", "numba"))
    facts = {
        "pc-gpu": f"{pc_gpu.__version__} on Python {platform.python_version()}; {libraries}",
        "cpu": f"ready: {usable_cpus()} thread(s), {in_units(free_memory())} of memory free",
    }
    try:
        cupy = runtime.open_gpu().xp
    except CudaUnavailableError as error:
        show(facts | {"cuda": f"not available. {error}"})
        return
    cuda = cupy.cuda.runtime
    driver = cuda.driverGetVersion()
    facts["cuda"] = f"ready: CuPy {cupy.__version__}, a driver for CUDA {driver // 1000}.{driver % 1000 // 10}"
    for number in range(cuda.getDeviceCount()):
        card = cuda.getDeviceProperties(number)
        facts[f"GPU {number}"] = f"{card['name'].decode()}, {in_units(card['totalGlobalMem'])}"
    show(facts)
