"""What a device computes. It sees correlations and thresholds, and knows nothing of alpha, samples or arrows."""

import math
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from pc_gpu.arrays import Array, DeviceArray
from pc_gpu.constraints import Permissions
from pc_gpu.correlations import Correlations


class SetSearch(NamedTuple):
    """One level's search for separating sets, and its answers. An edge's entries stand at its lower slot."""

    indptr: Array
    indices: Array
    mirror: Array
    candidate_indptr: Array
    candidates: Array
    level: int
    definite: bool  # whether the correlations are known to be positive semidefinite, as those of data are
    bounded: Array  # per node: whether variance floors are worth finding
    limits: Array  # per edge: the |r| to get within; negative for an edge that is not, or no longer, searched
    undefined: Array  # per edge: whether it met an undefined test
    collect: bool  # False: a hit makes the limit negative. True: it lowers the limit, and is noted in `best_with`
    tie: float  # how far above a hit the limit then stays
    offsets: Array  # per slot: its start in `best_with`
    best_with: Array  # per slot and candidate of its owner: the least |r| noted for a set with that candidate


class Device(Protocol):
    name: str
    xp: Any  # NumPy or CuPy

    def close(self) -> None:
        """Give back threads and memory."""

    def gram(self, rows: DeviceArray) -> DeviceArray:
        """rows @ rows.T, in steps short enough for Ctrl-C."""

    def marginal_degrees(self, correlations: Correlations, permissions: Permissions, tau: float) -> Array:
        """Level 0: for each node, how many regulators stay adjacent. Level 1's questions build on this call."""

    def first_order_edges(self, correlations: Correlations, tau: float) -> tuple[Array, int]:
        """Level 1: the surviving pairs, as int32 rows in any order, and the number of tests."""

    def best_single(self, correlations: Correlations, x: Array, y: Array, limit: float) -> Array:
        """The least |r(x, y | k)| over level 1's candidates k of either end; infinity if none is within `limit`."""

    def search_sets(self, correlations: Correlations, search: SetSearch, nodes: Array) -> int:
        """Search the edges of `nodes` from their side, and return the number of tests."""

    def tally_subsets(self, correlations: Correlations, pools: Array, tasks: Array, taus: Array) -> tuple[Array, Array]:
        """For each task (x, y, via, n_fixed, mask): test the subsets of via + pools[x], and of via + pools[y].

        Of each pool's first n_fixed members, a subset has exactly those in `mask`. Sets of size s separate within
        taus[s], and none is larger than that list allows. Pools are padded with -1, and via may be -1.

        Returns the r nearest zero, indexed [task, whether the set has via, size] and NaN where no test is defined;
        and the number of separating sets, indexed [task, whether the set has via].
        """

    def partial_correlations(self, correlations: Correlations, x: Array, y: Array, sets: Array) -> Array:
        """r(x, y | set) for each row of `sets`, which is padded with -1; NaN where undefined."""


def subset_counts(sizes: Array, chosen: int) -> Array:
    """Binomial coefficients as floats, capped far above what any search could finish."""
    return _binomials(1 << int(sizes.max(initial=0)).bit_length(), chosen)[sizes]


@lru_cache(maxsize=256)
def _binomials(count: int, chosen: int) -> Array:
    return np.array([float(min(math.comb(size, chosen), 10**100)) for size in range(count)])
