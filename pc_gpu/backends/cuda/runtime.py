"""Finds a usable GPU and launches kernels on it."""

from functools import cache
from typing import Any

import numpy as np

from pc_gpu.backends.cuda.source import OPTIONS, Shape, kernel_source

_INSTALL = 'From a clone of pc-gpu, run: pip install ".[cuda13]" (".[cuda12]" for a CUDA 12 driver).'


class CudaUnavailableError(RuntimeError):
    """backend="cuda" was asked for, and cannot run here."""


class Gpu:
    """CuPy's current device, with the kernels loaded."""

    def __init__(self, cupy: Any, shape: Shape) -> None:
        self.xp = cupy
        self.shape = shape
        self.multiprocessors = int(cupy.cuda.Device().attributes["MultiProcessorCount"])
        module = cupy.RawModule(code=kernel_source(shape), options=OPTIONS)
        module.compile()
        self._function = cache(module.get_function)

    def require_memory(self, size: int) -> None:
        pooled = self.xp.get_default_memory_pool().free_bytes()
        if size > pooled and size > (free := pooled + self.xp.cuda.Device().mem_info[0]):
            raise MemoryError(
                f"this problem needs about {size / 1e9:.1f} GB of GPU memory, and {free / 1e9:.1f} GB are free; "
                'use fewer variables or backend="cpu"'
            )

    def launch(self, name: str, blocks: int, *arguments: Any) -> None:
        """Every integer parameter of a kernel is 64 bits wide, and every real one a double."""
        typed = (np.int64(value) if isinstance(value, (int, np.integer)) else value for value in arguments)
        self._function(name)((max(int(blocks), 1),), (self.shape.block,), tuple(typed))


def open_gpu() -> Gpu:
    try:
        import cupy
    except ImportError as error:
        raise CudaUnavailableError(
            f"The CUDA back end needs CuPy, which did not import ({error}). {_INSTALL}"
        ) from error
    try:
        device = cupy.cuda.runtime.getDevice()
    except Exception as error:
        raise CudaUnavailableError(
            f"CuPy finds no usable GPU ({error}). Check that nvidia-smi shows a card, that CUDA_VISIBLE_DEVICES "
            f"does not hide it, and that CuPy matches the driver's CUDA version. {_INSTALL}"
        ) from error
    try:
        return _load(cupy, device)
    except Exception as error:
        raise CudaUnavailableError(f"CuPy cannot load kernels or cuBLAS on this GPU ({error}). {_INSTALL}") from error


@cache
def _load(cupy: Any, device: int) -> Gpu:
    gpu = Gpu(cupy, Shape())
    cupy.cuda.device.get_cublas_handle()
    return gpu
