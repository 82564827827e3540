"""What a device computes. It sees correlations and thresholds, and knows nothing of alpha, samples or arrows."""

import threading
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from pc_gpu.arrays import Array, DeviceArray, expand_runs, offsets_of
from pc_gpu.backends.base import Tally
from pc_gpu.config import FACTOR_ROUNDS, FACTORS_PER_MEMBER
from pc_gpu.constraints import Permissions
from pc_gpu.correlations import Correlations
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.machine import free_memory
from pc_gpu.memory import Budget
from pc_gpu.progress import Progress


class Resources(NamedTuple):
    """What a run may use on the host."""

    progress: Progress
    memory: Budget
    threads: int | None = None
    # Runs side by side hold this except in long kernels. Trading the GIL at every NumPy call is slower than waiting.
    turn: "threading.Lock | None" = None

    @classmethod
    def unlimited(cls, threads: int | None = None) -> "Resources":
        return cls(Progress(), Budget(None, free_memory), threads)


# With this tie, a search collects every set within the limit, and may report the limit as their |r|.
ALL_TIE = 1.0

Rules = tuple[Permissions, float, float]


class Marginal(NamedTuple):
    """What the questions of levels 0 and 1 share. A device keeps what it made of the last one that it saw."""

    correlations: Correlations
    permissions: Permissions
    tau0: float
    tau1: float
    is_panel: bool = False  # only each node's correlations with the regulators are held, so no edges can be listed

    @property
    def rules(self) -> "Rules":
        return self.permissions, self.tau0, self.tau1


class Findings(NamedTuple):
    """The tests that a search ran. When it collects, also the members of the sets that ended within an edge's limit."""

    tests: int
    slots: Array = np.empty(0, np.int64)
    members: Array = np.empty(0, np.int64)
    values: Array = np.empty(0)  # the least |r| of the slot's sets that have this member

    @classmethod
    def joined(cls, parts: list["Findings"]) -> "Findings":
        tests, *columns = zip(cls(0), *parts, strict=True)
        return cls(sum(tests), *map(np.concatenate, columns))


def most_factors(level: int) -> int:
    """The rows of loadings that a node with floors needs room for."""
    return FACTOR_ROUNDS * FACTORS_PER_MEMBER * level


class SetSearch(NamedTuple):
    """One level's search for separating sets, and its answers. An edge's entries stand at its lower slot."""

    indptr: Array
    indices: Array
    mirror: Array
    candidate_indptr: Array
    candidates: Array
    level: int
    definite: bool  # whether the correlations are known to be positive semidefinite, as those of data are
    bounded: Array  # per node: whether it has edges to search, and variance floors are worth finding
    pending: Array  # per slot: whether it is still to be searched from its owner's side
    limits: Array  # per edge: the |r| to get within; negative for an edge that is not, or no longer, searched
    undefined: Array  # per edge: whether it met an undefined test
    collect: (
        bool  # False: a hit makes the limit negative. True: it lowers the limit, and is noted for the set's members
    )
    tie: float  # how far above a hit the limit then stays
    offsets: Array  # when collecting: each slot has a place per candidate of its owner. Their starts, and the total

    def owners(self, slots: Array) -> Array:
        return self.indices[self.mirror[slots]]

    def open_among(self, slots: Array) -> Array:
        return slots[self.pending[slots] & (self.limits[np.minimum(slots, self.mirror[slots])] >= 0)]

    def part(self, slots: Array) -> "SetSearch":
        """A search of its own for these sorted slots, which come first in it. Their mirrors follow, in no list."""
        count, owners, n_nodes = len(slots), self.owners(slots), len(self.indptr) - 1
        n_edges = np.bincount(owners, minlength=n_nodes)
        lengths = np.diff(self.candidate_indptr) * (n_edges > 0)
        node, place = expand_runs(lengths)
        return self._replace(
            indptr=offsets_of(n_edges),
            indices=np.append(self.indices[slots], owners),
            mirror=np.roll(np.arange(2 * count), count),
            candidate_indptr=offsets_of(lengths),
            candidates=self.candidates[self.candidate_indptr[node] + place],
            bounded=self.bounded & (n_edges > 0),
            pending=np.arange(2 * count) < count,
            limits=np.tile(self.limits[np.minimum(slots, self.mirror[slots])], 2),
            undefined=np.zeros(2 * count, bool),
            offsets=offsets_of(lengths[owners] * self.collect),
        )

    def merge(self, slots: Array, limits: Array, undefined: Array, found: Findings) -> Findings:
        """Take in the answers of `part(slots)`, and give its findings their slots in this search."""
        edges = np.minimum(slots, self.mirror[slots])
        np.minimum.at(self.limits, edges, limits[: len(slots)])
        self.undefined[edges[undefined[: len(slots)]]] = True
        self.pending[slots] = False
        return found._replace(slots=slots[found.slots])


class Searcher(Protocol):
    """One device, or several that act as one."""

    name: str
    resources: Resources

    def marginal_degrees(self, marginal: Marginal) -> Array:
        """Level 0: for each node, how many regulators stay adjacent."""

    def first_order_edges(self, marginal: Marginal) -> tuple[Array, int]:
        """Level 1: the surviving pairs, as int32 rows, best sorted, and the number of tests."""

    def neighbours(self, n_nodes: int, edges: Array) -> Neighbours:
        """As Neighbours.from_edges, for the edges that level 2 will start from."""

    def best_single(self, marginal: Marginal, x: Array, y: Array, limit: float) -> Array:
        """The least |r(x, y | k)| over level 1's candidates k of either end; infinity if none is within `limit`."""

    def search_sets(self, correlations: Correlations, search: SetSearch, nodes: Array) -> Findings:
        """Search the pending slots, all of which belong to `nodes`.

        Whenever the progress is updated, no slot that has stopped pending has an answer outstanding.
        """

    def tally_subsets(self, correlations: Correlations, pools: Array, tasks: Array, sizes: Array) -> Tally:
        """For each task (x, y, via, n_fixed, mask): test the subsets of via + pools[x], and of via + pools[y].

        Of each pool's first n_fixed members, a subset has exactly those in `mask`. Sets of size s separate within
        sizes[0, s], their statistic is sizes[1, s] atanh |r|, and none is larger than that table allows. Pools are
        padded with -1, and via may be -1.
        """

    def partial_correlations(self, correlations: Correlations, x: Array, y: Array, sets: Array) -> Array:
        """r(x, y | set) for each row of `sets`, which is padded with -1; NaN where undefined."""


class Device(Searcher, Protocol):
    xp: Any  # NumPy or CuPy
    memory: Budget  # where its arrays live

    def activated(self) -> AbstractContextManager[Any]:
        """The calling thread must be inside this to use the device."""

    def release(self) -> None:
        """Give back threads and memory. The device can still be used."""

    def table_bytes(self, n_variables: int, n_regulators: int) -> float:
        """What it builds from standardised rows for levels 0 and 1."""

    def working_bytes(self, n_variables: int) -> float:
        """What it needs besides, before there are neighbour lists."""

    def centre_rows(self, rows: DeviceArray, n: int) -> DeviceArray:
        """Give the first n entries of rows mean 0 and length 1 in place, or make constant ones zero.

        Returns their root mean squares about their means, NaN for a row that is not finite. A row is brought into
        [-1, 1] before any square, so that neither a huge offset nor an extreme scale costs digits.
        """

    def gram(self, rows: DeviceArray) -> DeviceArray:
        """rows @ rows.T, in steps short enough for Ctrl-C."""

    def count_above(self, matrix: DeviceArray, threshold: float) -> Array:
        """For each row of a correlation matrix, the entries off the diagonal whose size is above the threshold."""

    def has_single(self, marginal: Marginal, x: Array, y: Array) -> Array:
        """Whether level 1 separates these pairs."""
