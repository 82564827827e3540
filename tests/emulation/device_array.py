"""An array that, like CuPy's, is no ndarray and does not mix with one."""

import numpy as np


def unwrap(value, allow_host=False):
    if isinstance(value, np.ndarray) and not allow_host:
        raise TypeError("a host array was given to an operation on the device")
    if isinstance(value, (tuple, list)):
        return type(value)(unwrap(item, allow_host) for item in value)
    return value.memory if isinstance(value, DeviceArray) else value


def wrap(value):
    if isinstance(value, tuple):
        return tuple(map(wrap, value))
    return DeviceArray(np.asarray(value)) if isinstance(value, (np.ndarray, np.generic)) else value


def on_device(function):
    return lambda *values, **named: wrap(function(*unwrap(values), **{key: unwrap(one) for key, one in named.items()}))


class DeviceArray:
    __module__ = "cupy"

    def __init__(self, memory):
        self.memory = memory

    def get(self, out=None):
        if out is None:
            return np.array(self.memory, order="C")
        assert (out.shape, out.dtype) == (self.shape, self.dtype) and out.flags.c_contiguous
        out[...] = self.memory
        return out

    def set(self, array):
        assert (array.shape, array.dtype) == (self.shape, self.dtype) and self.flags.forc
        self.memory[...] = array

    def __array__(self, *_, **__):
        raise TypeError("a device array was converted to the host without get()")

    def __array_ufunc__(self, ufunc, method, *values, **named):
        return on_device(getattr(ufunc, method))(*values, **named)

    def __array_function__(self, function, types, values, named):
        return on_device(function)(*values, **named)

    def __getitem__(self, index):
        return wrap(self.memory[unwrap(index, allow_host=True)])

    def __setitem__(self, index, value):
        self.memory[unwrap(index, allow_host=True)] = unwrap(value)

    def __getattr__(self, name):
        if name.startswith("__") or name == "memory":
            raise AttributeError(name)
        found = getattr(self.memory, name)
        return on_device(found) if callable(found) else wrap(found)


ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
OTHERS = ["lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert", "len", "bool", "int", "float"]
for operator in [*(side + name for name in ARITHMETIC for side in ("", "r", "i")), *OTHERS]:
    setattr(DeviceArray, f"__{operator}__", on_device(getattr(np.ndarray, f"__{operator}__")))
