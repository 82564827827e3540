"""What a device computes. It sees correlations and thresholds, and knows nothing of alpha, samples or arrows."""

import math
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from pc_gpu.arrays import Array, DeviceArray
from pc_gpu.correlations import Correlations


class SetSearch(NamedTuple):
    """One level's search for separating sets, and its answers. An edge's entries stand at its lower slot."""

    indptr: Array
    indices: Array
    mirror: Array
    level: int
    definite: bool  # whether the correlations are known to be positive semidefinite, as those of data are
    bounded: Array  # per node: whether variance floors are worth finding
    limits: Array  # per edge: the |r| to get within; negative for an edge that is not, or no longer, searched
    undefined: Array  # per edge: whether it met an undefined test
    collect: bool  # False: a hit makes the limit negative. True: it lowers the limit, and is noted in `best_with`
    offsets: Array  # per slot: its start in `best_with`
    best_with: Array  # per slot and neighbour of its owner: the least |r| noted for a set with that neighbour


class Device(Protocol):
    name: str
    xp: Any  # NumPy or CuPy

    def close(self) -> None:
        """Give back threads and memory."""

    def gram(self, rows: DeviceArray) -> DeviceArray:
        """rows @ rows.T, in steps short enough for Ctrl-C."""

    def marginal_degrees(self, correlations: Correlations, tau: float) -> Array:
        """Level 0: how many |correlations| of each node are above tau. Level 1's questions build on this call."""

    def first_order_edges(self, correlations: Correlations, tau: float) -> tuple[Array, int]:
        """Level 1: the surviving pairs, as int32 rows in any order, and the number of tests."""

    def best_single(self, correlations: Correlations, x: Array, y: Array, limit: float) -> Array:
        """The least |r(x, y | k)| over level 1's neighbours k of either end; infinity if none is within `limit`."""

    def search_sets(self, correlations: Correlations, search: SetSearch, nodes: Array) -> int:
        """Search the edges of `nodes` from their side, and return the number of tests."""

    def weakest_in_pools(self, correlations: Correlations, pools: Array, jobs: Array, max_size: int) -> Array:
        """For each job (x, y, via): the r nearest zero among subsets of pools[x] + via, or of pools[y] + via.

        The answer is indexed [job, whether the set has via, set size], and is NaN where no test is defined.
        Pools are padded with -1, and via may be -1.
        """

    def partial_correlations(self, correlations: Correlations, x: Array, y: Array, sets: Array) -> Array:
        """r(x, y | set) for each row of `sets`, which is padded with -1; NaN where undefined."""


def subset_counts(sizes: Array, chosen: int) -> Array:
    """Binomial coefficients as floats, capped far above what any search could finish."""
    return _binomials(1 << int(sizes.max(initial=0)).bit_length(), chosen)[sizes]


@lru_cache(maxsize=256)
def _binomials(count: int, chosen: int) -> Array:
    return np.array([float(min(math.comb(size, chosen), 10**100)) for size in range(count)])
