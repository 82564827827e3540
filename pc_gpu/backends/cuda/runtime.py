"""Finds a usable GPU and launches kernels on it."""

import os
from functools import cache
from typing import Any

from pc_gpu.arrays import Array, DeviceArray, upload
from pc_gpu.backends.cuda.source import OPTIONS, Shape, kernel_source
from pc_gpu.diagnostics import CudaUnavailableError

_INSTALL = 'From a clone of pc-gpu, run: pip install ".[cuda13]" (".[cuda12]" for a CUDA 12 driver).'


class Gpu:
    """One of CuPy's devices, with the kernels loaded. It must be the current one while this is made."""

    def __init__(self, cupy: Any, shape: Shape) -> None:
        self.xp = cupy
        self.shape = shape
        self.number = int(cupy.cuda.Device().id)
        self.multiprocessors = int(cupy.cuda.Device().attributes["MultiProcessorCount"])
        module = cupy.RawModule(code=kernel_source(shape), options=OPTIONS)
        module.compile()
        self._function = cache(module.get_function)

    def activated(self) -> Any:
        return self.xp.cuda.Device(self.number)

    def free_memory(self) -> int:
        with self.activated() as device:
            return int(self.xp.get_default_memory_pool().free_bytes() + device.mem_info[0])

    def upload(self, *arrays: Array) -> list[DeviceArray]:
        return [upload(array, self.xp) for array in arrays]

    def launch(self, name: str, blocks: int, *arguments: Any) -> None:
        """Every integer parameter of a kernel is 64 bits wide, and every real one a double. None is a null pointer."""
        self._function(name)((blocks or 1,), (self.shape.block,), arguments)

    def blocks_for(self, warps: int) -> int:
        return -(-warps * self.shape.warp // self.shape.block)


def open_gpu(number: int | None = None) -> Gpu:
    """By default, CuPy's current device."""
    try:
        import cupy
    except ImportError as error:
        raise CudaUnavailableError(
            f"The CUDA back end needs CuPy, which did not import ({error}). {_INSTALL}"
        ) from error
    try:
        current, count = cupy.cuda.runtime.getDevice(), cupy.cuda.runtime.getDeviceCount()
    except Exception as error:
        raise CudaUnavailableError(
            f"CuPy finds no usable GPU ({error}). Check that nvidia-smi shows a card, that CUDA_VISIBLE_DEVICES "
            f"does not hide it, and that CuPy matches the driver's CUDA version. {_INSTALL}"
        ) from error
    if number is not None and number >= count:
        raise CudaUnavailableError(f"There is no GPU {number}: CuPy sees {count}, numbered from 0.")
    try:
        return _load(cupy, current if number is None else int(number), os.getpid())
    except Exception as error:
        raise CudaUnavailableError(f"CuPy cannot load kernels or cuBLAS on this GPU ({error}). {_INSTALL}") from error


@cache
def _load(cupy: Any, device: int, process: int) -> Gpu:
    """A forked child cannot use its parent's CUDA context, so it must try, and fail, for itself."""
    with cupy.cuda.Device(device):
        gpu = Gpu(cupy, Shape())
        cupy.cuda.device.get_cublas_handle()
    return gpu
