"""The questions that the host loop asks. Answers are in |test statistics|: the smaller, the more independent."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from pc_gpu import fisher
from pc_gpu.arrays import Array
from pc_gpu.graph.neighbours import Neighbours


class Verdicts(NamedTuple):
    separated: Array  # per slot, the same at both ends of an edge
    tests: int
    undefined: bool  # whether an edge that stays met an undefined test


class BestSets(NamedTuple):
    statistic: Array  # per pair
    pair: Array  # with `member`: every node of every set that ties for a pair's least statistic
    member: Array


class Weakest(NamedTuple):
    """The least significant tests, indexed [job, whether the set has the job's via]."""

    statistic: Array
    correlation: Array


class Backend(ABC):
    name: str
    n_variables: int
    deepest_level: int
    critical: float  # a statistic at or below this means independence
    tie: float  # statistics this close are equal

    @abstractmethod
    def marginal_degrees(self) -> Array:
        """Run level 0. Its graph is too dense to list, so the back end keeps it."""

    @abstractmethod
    def marginal_edges(self) -> Array:
        """List level 0's graph, for a search that ends there."""

    @abstractmethod
    def first_order_edges(self) -> tuple[Array, int]:
        """Run level 1: the pairs that survive, and the number of tests."""

    @abstractmethod
    def separable(self, graph: Neighbours, level: int) -> Verdicts:
        """Which edges some `level` neighbours of one end separate."""

    @abstractmethod
    def statistics(self, x: Array, y: Array, sets: Array | None = None) -> Array:
        """One test per row of `sets`; marginal tests without it."""

    @abstractmethod
    def best_single(self, x: Array, y: Array) -> Array:
        """The least statistic at level 1, for pairs that level 1 removed."""

    @abstractmethod
    def best_sets(self, graph: Neighbours, level: int, slots: Array) -> BestSets:
        """The best sets for edges of `graph` that `level` removed, each given once by either of its slots."""

    @abstractmethod
    def weakest_in_pools(self, pools: Array, jobs: Array, max_size: int) -> Weakest:
        """For each job (x, y, via), over subsets of pools[x] + via and of pools[y] + via. -1 stands for none."""

    @abstractmethod
    def close(self) -> None:
        """Give back threads and working memory. Only `on_host` may follow."""

    @abstractmethod
    def on_host(self) -> "Backend":
        """The same tests on the CPU, for the small questions that a result is asked later."""

    def single_statistics(self, x: int, y: int) -> Array:
        """The statistic of (x, y | k) for every node k; NO_EVIDENCE where level 1 does not condition on k."""
        others = np.delete(np.arange(self.n_variables), [x, y])
        strengths = [self.statistics(np.full_like(others, end), others) for end in (x, y)]
        neighbours = others[np.maximum(*strengths) > self.critical]
        statistics = np.full(self.n_variables, fisher.NO_EVIDENCE)
        ends = np.full_like(neighbours, x), np.full_like(neighbours, y)
        statistics[neighbours] = self.statistics(*ends, neighbours[:, None])
        return statistics
