"""Chooses the device for a problem."""

from pc_gpu.backends.cpu.device import CpuDevice
from pc_gpu.backends.cuda import runtime
from pc_gpu.backends.cuda.device import CudaDevice
from pc_gpu.backends.device import Device, Resources
from pc_gpu.diagnostics import CudaUnavailableError

# "auto" takes a GPU from this many variables on, and sooner when many samples keep edges alive into deep levels.
GPU_VARIABLES = 1000
GPU_DEEP_VARIABLES, GPU_DEEP_SAMPLES = 100, 500


def search_gains_from_gpu(n_variables: int, n_samples: int) -> bool:
    return n_variables >= (GPU_DEEP_VARIABLES if n_samples >= GPU_DEEP_SAMPLES else GPU_VARIABLES)


def open_device(
    backend: str,
    gains_from_gpu: bool,
    resources: Resources,
    memory_limit: float | None = None,
    number: int | None = None,
) -> Device:
    """A GPU's `number` asks for that one, whatever the back end."""
    insists = backend == "cuda" or number is not None
    if insists or (backend == "auto" and gains_from_gpu):
        try:
            return CudaDevice(runtime.open_gpu(number), resources, memory_limit)
        except CudaUnavailableError:
            if insists:
                raise
    return CpuDevice(resources)
