"""NumPy standing in for CuPy. RawModule builds the kernels for the host, and checks every launch's arguments."""

import ctypes
import re
import subprocess
import tempfile
import threading
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from pc_gpu.backends.cuda.runtime import Gpu
from pc_gpu.backends.cuda.source import Shape
from tests.emulation.device_array import DeviceArray, on_device

# Small enough that small inputs cross every boundary, and that warps hand their work back all the time.
TINY = Shape(
    warp=4,
    block=8,
    strong=8,
    swept=2,
    block_row_multiple=2,
    search_blocks=1,
    work_per_launch=300,
    work_per_task=10,
    split=2,
)
SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g")
# The shim keeps its threads in static memory.
ONE_LAUNCH_AT_A_TIME = threading.Lock()
C_TYPES = {
    "double": np.float64,
    "float": np.float32,
    "int": np.int32,
    "unsigned": np.uint32,
    "int64": np.int64,
    "uint64": np.uint64,
    "bool": np.bool_,
}


def kernel_signatures(code):
    found = re.findall(r'extern "C" __global__ void __launch_bounds__\(.*?\) (\w+)\((.*?)\) \{', code, re.DOTALL)
    return {name: [part.strip() for part in parameters.split(",")] for name, parameters in found}


def as_c_value(parameter, value):
    dtype = C_TYPES[re.match(r"(?:const )?(\w+)", parameter)[1]]
    if "*" not in parameter:
        # CuPy passes Python's int and float as 64 bits, and NumPy's scalars as they are.
        assert np.isscalar(value) and np.asarray(value).dtype == dtype, f"{parameter} got {value!r}"
        return np.ctypeslib.as_ctypes_type(dtype)(value)
    if value is None:
        return ctypes.c_void_p()
    assert isinstance(value, DeviceArray), f"{parameter} got host memory"
    assert value.dtype == dtype and value.flags.c_contiguous, f"{parameter} got {value.dtype}, {value.strides}"
    return ctypes.c_void_p(value.memory.ctypes.data)


class RawModule:
    def __init__(self, code, options, shape):
        self.code, self.options, self.shape = code, options, shape
        self.signatures = kernel_signatures(code)

    def compile(self):
        entries = [
            f'extern "C" [[gnu::visibility("default")]] bool launch_{name}(unsigned blocks, void** arguments) '
            f"{{ return host::launch({name}, blocks, arguments, std::make_index_sequence<{len(parameters)}>()); }}"
            for name, parameters in self.signatures.items()
        ]
        shim = Path(__file__).with_name("cuda_on_host.h")
        sizes = f"-DEMULATED_WARP={self.shape.warp}", f"-DEMULATED_BLOCK={self.shape.block}"
        with tempfile.TemporaryDirectory() as folder:
            library = str(Path(folder, "kernels.so"))
            # Visible shared memory would be one object for all the shapes that a process loads.
            flags = "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", *sizes, *self.options
            command = ["c++", *flags, "-include", shim, "-x", "c++", "-", "-o", library]
            subprocess.run(command, input="\n".join([self.code, *entries]), text=True, check=True)
            self.library = ctypes.CDLL(library)

    def get_function(self, name):
        entry = getattr(self.library, f"launch_{name}")
        entry.restype = ctypes.c_bool

        def launch(grid, block, arguments):
            assert block == (self.shape.block,) and 0 < grid[0] < 2**31
            values = [as_c_value(*pair) for pair in zip(self.signatures[name], arguments, strict=True)]
            addresses = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            with ONE_LAUNCH_AT_A_TIME:
                assert entry(grid[0], addresses), f"{name} deadlocked at a barrier"

        return launch


class FakeDevice(nullcontext):
    def __init__(self):
        super().__init__(self)
        self.id, self.attributes, self.mem_info = 0, {"MultiProcessorCount": 2}, (1 << 33, 1 << 33)


class FakeCupy:
    def __init__(self, shape, flags):
        device, stream = FakeDevice(), SimpleNamespace(synchronize=lambda: None)
        self.cuda = SimpleNamespace(Device=lambda number=None: device, get_current_stream=lambda: stream)
        self.RawModule = lambda code, options: RawModule(code, (*options, *flags), shape)

    def __getattr__(self, name):
        return on_device(getattr(np, name))

    def get_default_memory_pool(self):
        return SimpleNamespace(free_bytes=lambda: 0, total_bytes=lambda: 0)

    def asarray(self, array):
        return array if isinstance(array, DeviceArray) else DeviceArray(np.array(array))

    def empty(self, shape, dtype=float):
        return DeviceArray(np.full(shape, np.nan if np.dtype(dtype).kind == "f" else np.int32(0x40404040), dtype))


@cache
def emulated_gpu(shape=TINY, flags=()):
    return Gpu(FakeCupy(shape, flags), shape)
