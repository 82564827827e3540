"""Chooses the device for a problem."""

from pc_gpu.backends.cpu.device import CpuDevice
from pc_gpu.backends.cuda import runtime
from pc_gpu.backends.cuda.device import CudaDevice
from pc_gpu.backends.device import Device
from pc_gpu.progress import Progress

BACKENDS = ("auto", "cuda", "cpu")
# "auto" takes a GPU from this many variables on, and sooner when many samples keep edges alive into deep levels.
GPU_VARIABLES = 1000
GPU_DEEP_VARIABLES, GPU_DEEP_SAMPLES = 100, 500


def check_backend(backend: str) -> None:
    if not isinstance(backend, str) or backend not in BACKENDS:
        raise ValueError(f'backend must be "auto", "cuda" or "cpu", not {backend!r}')


def search_gains_from_gpu(n_variables: int, n_samples: int) -> bool:
    return n_variables >= (GPU_DEEP_VARIABLES if n_samples >= GPU_DEEP_SAMPLES else GPU_VARIABLES)


def open_device(backend: str, gains_from_gpu: bool, gpu_bytes: int, progress: Progress) -> Device:
    if backend == "cpu" or (backend == "auto" and not gains_from_gpu):
        return CpuDevice(progress)
    try:
        gpu = runtime.open_gpu()
        gpu.require_memory(gpu_bytes)
    except (runtime.CudaUnavailableError, MemoryError):
        if backend == "cuda":
            raise
        return CpuDevice(progress)
    return CudaDevice(gpu, progress)
