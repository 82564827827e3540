"""Float32 products of standardised rows. A panel has some samples of a vector's worth of nodes, a sample per row."""

import math
from typing import Any

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.simd import FLOATS, SQUARE, transpose
from pc_gpu.jit import inline, kernel

SAMPLES_PER_PASS = 256


@kernel
def pack_panels(table: Array, nodes: Array, first: int, count: int, panels: Array) -> None:
    """`count` samples from `first` on, in one panel after another."""
    for k in range(0, len(nodes), SQUARE):
        for s in range(0, count, SQUARE):
            transpose(table, nodes[k:], first + s, panels, k // FLOATS * count + s, k % FLOATS)


@inline
def sines(products: Any) -> Any:
    """2 sin(pi / 6 products), to within float32's rounding."""
    angle = products * (math.pi / 6)
    square = angle * angle
    return angle * (2 - square * (1 / 3 - square * (1 / 60 - square * (1 / 2520))))
