"""The questions that the host loop asks. Answers are in |test statistics|: the smaller, the more independent."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.config import NO_EVIDENCE
from pc_gpu.constraints import Constraints
from pc_gpu.graph.neighbours import Candidates, Neighbours
from pc_gpu.memory import Budget


class MarginalLevel(NamedTuple):
    n_edges: int
    tests: int
    has_next: bool  # whether level 1 can have anything to test


class Verdicts(NamedTuple):
    separated: Array  # per slot, the same at both ends of an edge
    tests: int
    undefined: bool  # whether an edge that stays met an undefined test


class BestSets(NamedTuple):
    statistic: Array  # per pair
    pair: Array  # with `member`: every node of every set that ties for a pair's least statistic
    member: Array
    end: Array  # whose candidate the member was: 0 for the pair's lower end, 1 for the other


class Tally(NamedTuple):
    """Indexed [job, whether the set has the job's via]."""

    statistic: Array  # of the least significant test
    correlation: Array  # of the same test
    separating: Array  # how many sets separate; one that both ends have counts twice


class Backend(ABC):
    name: str
    constraints: Constraints
    memory: Budget  # on the host
    n_variables: int
    deepest_level: int
    critical: float  # a statistic at or below this means independence
    tie: float  # statistics this close are equal

    @abstractmethod
    def marginal_level(self) -> MarginalLevel:
        """Run level 0. Its graph is too dense to list, so the back end keeps it."""

    @abstractmethod
    def marginal_edges(self) -> Array:
        """List level 0's graph, for a search that ends there."""

    @abstractmethod
    def first_order_edges(self) -> tuple[Array, int]:
        """Run level 1: the pairs that survive, and the number of tests."""

    def neighbours(self, edges: Array) -> Neighbours:
        """The lists of level 1's survivors."""
        return Neighbours.from_edges(self.n_variables, edges)

    @abstractmethod
    def separable(self, graph: Neighbours, candidates: Candidates, level: int) -> Verdicts:
        """Which edges some `level` candidates of one end separate. Required edges are not tested."""

    @abstractmethod
    def met_undefined_early(self, graph: Neighbours) -> bool:
        """Whether an edge of the final graph had an undefined test at level 0 or 1."""

    @abstractmethod
    def statistics(self, x: Array, y: Array, sets: Array | None = None) -> Array:
        """One test per row of `sets`; marginal tests without it."""

    @abstractmethod
    def best_single(self, x: Array, y: Array) -> Array:
        """The least statistic at level 1, for pairs that level 1 removed."""

    @abstractmethod
    def best_sets(self, candidates: Candidates, level: int, pairs: Array, every: bool = False) -> BestSets:
        """The best sets for pairs that `level` separates, given as sorted rows with the lower end first.

        With `every`, all sets that separate, and a statistic that need not be the least.
        """

    @abstractmethod
    def tally_subsets(self, pools: Array, jobs: Array, max_size: int) -> Tally:
        """For each job (x, y, via), over subsets of pools[x] + via and of pools[y] + via. -1 stands for none."""

    @abstractmethod
    def on_host(self) -> AbstractContextManager["Backend"]:
        """The same tests on the CPU, for the small questions that a result is asked later."""

    def single_statistics(self, x: int, y: int) -> Array:
        """The statistic of (x, y | k), indexed [end, k]; NO_EVIDENCE where k is no candidate of that end at level 1."""
        others, required = np.delete(np.arange(self.n_variables), [x, y]), self.constraints.required
        is_candidate = np.zeros((2, self.n_variables), bool)
        for row, end in zip(is_candidate, (x, y), strict=True):
            allowed = others[self.constraints.allows(others, np.array(end))]
            row[allowed] = self.statistics(np.full_like(allowed, end), allowed) > self.critical
            row[required[required[:, 1] == end, 0]] = True
        tried = np.flatnonzero(is_candidate.any(axis=0))
        statistics = np.full(self.n_variables, NO_EVIDENCE)
        statistics[tried] = self.statistics(np.full_like(tried, x), np.full_like(tried, y), tried[:, None])
        return np.where(is_candidate, statistics, NO_EVIDENCE)
