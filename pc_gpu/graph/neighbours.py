"""An undirected graph as sorted neighbour lists."""

import copy
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pc_gpu.arrays import Array
from pc_gpu.jit import inline, kernel
from pc_gpu.lazy import cached_property

ITEMS_PER_CALL = 1 << 22  # so that Ctrl-C gets through


class Candidates(NamedTuple):
    """For each node, the sorted nodes that its tests may condition on."""

    indptr: Array
    indices: Array
    degrees: Array


class Neighbours:
    """Compressed rows. Position s of `indices` is the slot of owners[s] -> indices[s]; mirror[s] is the way back."""

    def __init__(self, indptr: Array, indices: Array, mirror: Array) -> None:
        self.indptr, self.indices, self.mirror = self.lists = indptr, indices, mirror
        self.n_nodes = len(indptr) - 1
        self.n_edges = len(indices) // 2
        self.degrees = indptr[1:] - indptr[:-1]

    @classmethod
    def from_edges(cls, n_nodes: int, edges: Array) -> "Neighbours":
        """`edges` has each pair once. Any order will do, and sorted rows with the lower end first are quickest."""
        edges, (indptr, cursor) = np.ascontiguousarray(edges, np.int32), np.zeros((2, n_nodes + 1), np.int64)
        if not _count_ends(edges, indptr, cursor):
            x, y = edges.T
            keys = np.sort(np.minimum(x, y).astype(np.int64) << 32 | np.maximum(x, y))
            edges = np.empty_like(edges)
            edges[:, 0], edges[:, 1] = keys >> 32, keys & 0xFFFFFFFF
        indices, mirror = np.empty(2 * len(edges), np.int32), np.empty(2 * len(edges), np.int64)
        for start in range(0, len(edges), ITEMS_PER_CALL):
            _place_edges(edges[start : start + ITEMS_PER_CALL], cursor, indices, mirror)
        return cls(indptr, indices, mirror)

    @cached_property
    def owners(self) -> Array:
        return np.arange(self.n_nodes, dtype=np.int32).repeat(self.degrees)

    def of(self, node: int) -> Array:
        return self.indices[self.indptr[node] : self.indptr[node + 1]]

    def edge_slots(self) -> Array:
        """One slot per edge, the one that its lower end owns."""
        return np.flatnonzero(self.owners < self.indices)

    def edges(self) -> Array:
        slots = self.edge_slots()
        return np.column_stack([self.owners[slots], self.indices[slots]])

    def find(self, x: Array, y: Array) -> Array:
        """The slots of x -> y, or -1."""
        slots = np.empty(len(x), np.int64)
        _find_all(self.indptr, self.indices, np.array(x, np.int32), np.array(y, np.int32), slots)
        return slots

    def without(self, removed: Array) -> "Neighbours":
        """`removed` flags both slots of each edge to drop."""
        (kept,) = (~removed).nonzero()
        if len(kept) == len(removed):
            return self
        lists = np.zeros(self.n_nodes + 1, np.int64), np.empty(len(kept), np.int32), np.empty(len(kept), np.int64)
        _keep_slots(self.indices, kept, *lists)
        return Neighbours(*lists)

    def candidates(self, present: Array | None = None) -> Candidates:
        """The lists of all slots, or of those flagged."""
        if present is None:
            return Candidates(self.indptr, self.indices, self.degrees)
        (kept,) = present.nonzero()
        indptr = kept.searchsorted(self.indptr)
        return Candidates(indptr, self.indices[kept], indptr[1:] - indptr[:-1])

    def can_test(self, candidates: Candidates, level: int) -> Array:
        """Per node: whether `level` of its candidates, which are among its neighbours, leave a neighbour to test."""
        return (candidates.degrees >= level) & (self.degrees > level)

    def to_sparse(self, present: Array | None = None) -> sparse.csr_array:
        """A boolean matrix of all slots, or of those flagged."""
        indptr, indices, _ = self.candidates(present)
        matrix = copy.copy(_empty_matrix(self.n_nodes))
        # SciPy's graph routines want 32-bit indices.
        kind = np.int32 if len(indices) < 2**31 else np.int64
        matrix.data, matrix.indices, matrix.indptr = (
            np.ones(len(indices), bool),
            indices.astype(kind),
            indptr.astype(kind),
        )
        return matrix

    def unshielded_triples(self, lowest: int = 0, below: int | None = None) -> Array:
        """Every x - y - z with x < z not adjacent and x in the given range, as the slots of y -> x and y -> z."""
        below = self.n_nodes if below is None else below
        triples = np.empty((self.count_triples(below), 2), np.int64)
        return triples[: _list_unshielded(self.indptr, self.indices, lowest, below, triples)]

    def count_triples(self, below: int | None = None) -> int:
        """Pairs of edges that share a node, shielded or not, and whose lower end is below the given node."""
        count = int(self.degrees @ (self.degrees - 1))
        if below is not None and below < self.n_nodes:
            beyond = self.candidates(self.indices >= below).degrees
            count -= int(beyond @ (beyond - 1))
        return count // 2


@lru_cache(maxsize=4)
def _empty_matrix(size: int) -> sparse.csr_array:
    """To be copied and filled, since SciPy's checks take a twentieth of a small call."""
    return sparse.csr_array((size, size), dtype=bool)


@inline
def find_slot(indptr: Array, indices: Array, x: int, y: int) -> int:
    """With masks, since no branch of a binary search can be predicted."""
    low = indptr[np.uint64(x)]
    length = indptr[np.uint64(x + 1)] - low
    if not length:
        return -1
    while length > 1:
        half = length >> 1
        low, length = low + (half & (np.int64(indices[np.uint64(low + half)]) - y - 1) >> 63), length - half
    return low | -np.int64(indices[np.uint64(low)] != y)


@kernel
def _find_all(indptr: Array, indices: Array, x: Array, y: Array, slots: Array) -> None:
    for i in range(len(x)):
        slots[i] = find_slot(indptr, indices, x[i], y[i])


@kernel
def _count_ends(edges: Array, indptr: Array, cursor: Array) -> bool:
    """Fill `indptr`, and `cursor` with a copy. Returns whether the edges are sorted."""
    disorder, last = 0, np.int64(-1)
    for i in range(len(edges)):
        low, high = np.int64(edges[i, 0]), np.int64(edges[i, 1])
        indptr[np.uint64(low + 1)] += 1
        indptr[np.uint64(high + 1)] += 1
        disorder, last = disorder + int((low > high) | (low << 32 | high < last)), low << 32 | high
    for x in range(1, len(indptr)):
        cursor[x] = indptr[x] = indptr[x] + indptr[x - 1]
    return disorder == 0


@kernel
def _place_edges(edges: Array, cursor: Array, indices: Array, mirror: Array) -> None:
    """Sorted edges reach each list in its order."""
    for i in range(len(edges)):
        x, y = np.uint32(edges[i, 0]), np.uint32(edges[i, 1])
        there, back = np.uint64(cursor[x]), np.uint64(cursor[y])
        cursor[x] += 1
        cursor[y] += 1
        indices[there], indices[back], mirror[there], mirror[back] = y, x, back, there


@kernel
def _keep_slots(indices: Array, kept: Array, new_indptr: Array, new_indices: Array, new_mirror: Array) -> None:
    """Sorted lists meet the slots that lead to a node in the order of that node's own list."""
    for i in range(len(kept)):
        y = indices[np.uint64(kept[i])]
        new_indices[i] = y
        new_indptr[np.uint64(y + 1)] += 1
    start = 0
    for x in range(1, len(new_indptr)):
        new_indptr[x], start = start, start + new_indptr[x]
    for i in range(len(kept)):
        end = np.uint64(new_indices[i] + 1)
        new_mirror[i] = new_indptr[end]
        new_indptr[end] += 1


@kernel
def _list_unshielded(indptr: Array, indices: Array, lowest: int, below: int, triples: Array) -> int:
    count = 0
    for y in range(len(indptr) - 1):
        for first in range(indptr[y], indptr[y + 1]):
            for second in range(first + 1, indptr[y + 1] if lowest <= indices[first] < below else 0):
                triples[np.uint64(count), 0], triples[np.uint64(count), 1] = first, second
                count += find_slot(indptr, indices, indices[first], indices[np.uint64(second)]) < 0
    return count
