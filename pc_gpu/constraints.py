"""Prior knowledge by variable number, in the forms that the search and the kernels read."""

from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array, round_up
from pc_gpu.graph.neighbours import Candidates, Neighbours

NO_TIER = -1


class Permissions(NamedTuple):
    """Bit y of row rows[x] answers for the pair. Nodes with the same permissions share a row."""

    n_regulators: int  # the regulators are the first nodes
    rows: Array
    parents: Array  # y may be a parent of x
    pairs: Array  # level 0 decides whether x and y are adjacent


class Constraints(NamedTuple):
    regulator: Array  # per node: whether it may have children
    tier: Array
    barred: Array  # sorted keys tail * p + head of the single arrows that are ruled out
    required: Array  # rows of tail and head

    @classmethod
    def none(cls, p: int) -> "Constraints":
        return cls(np.ones(p, bool), np.full(p, NO_TIER), np.empty(0, np.int64), np.empty((0, 2), np.int64))

    @property
    def is_empty(self) -> bool:
        return not len(self.barred) and bool(self.regulator.all() and (self.tier == NO_TIER).all())

    @property
    def leading_regulators(self) -> int:
        """No node from this one on is a regulator."""
        return len(self.regulator) - int(self.regulator[::-1].argmax()) if self.regulator.any() else 0

    def _roles_allow(self, tail: Array, head: Array) -> Array:
        return self.regulator[tail] & ((self.tier[tail] <= self.tier[head]) | (self.tier[head] == NO_TIER))

    def allows(self, tail: Array, head: Array) -> Array:
        allowed = self._roles_allow(tail, head)
        if len(self.barred):
            keys = np.asarray(tail, np.int64) * len(self.tier) + head
            allowed &= self.barred.take(np.searchsorted(self.barred, keys), mode="clip") != keys
        return allowed

    def excludes(self, x: Array, y: Array) -> Array:
        """Whether the pair may have no arrow either way."""
        return ~(self.allows(x, y) | self.allows(y, x))

    def possible_parents(self, graph: Neighbours) -> Candidates:
        return graph.candidates(None if self.is_empty else self.allows(graph.indices, graph.owners))

    def required_slots(self, graph: Neighbours) -> Array:
        slots = graph.find(*self.required.T) if len(self.required) else np.empty(0, np.int64)
        return slots[slots >= 0]

    def testable(self, graph: Neighbours) -> Array:
        """Flags the lower slot of each edge that is not required."""
        flags, required = np.arange(len(graph.mirror)) < graph.mirror, self.required_slots(graph)
        flags[required] = flags[graph.mirror[required]] = False
        return flags

    def merge(self, node: Array, n_nodes: int) -> "Constraints":
        """The constraints on nodes that stand for groups of variables; `node` is -1 for a variable in none.

        A group may do whatever one of its members may, so the members must be held to their own knowledge afterwards.
        """
        members = np.flatnonzero(node >= 0)
        sizes, regulator = np.bincount(node[members], minlength=n_nodes), np.zeros(n_nodes, bool)
        regulator[node[members[self.regulator[members]]]] = True
        tier = np.full(n_nodes, NO_TIER)
        tier[node[members]] = self.tier[members]
        tier[node[members[tier[node[members]] != self.tier[members]]]] = NO_TIER
        barred, required = (
            pairs[(pairs >= 0).all(axis=1)]
            for pairs in (node[np.column_stack(np.divmod(self.barred, len(node)))], node[self.required])
        )
        keys, counts = np.unique(barred @ [n_nodes, 1], return_counts=True)
        for_all = counts == sizes[keys // max(n_nodes, 1)] * sizes[keys % max(n_nodes, 1)]
        return Constraints(regulator, tier, keys[for_all], required[(sizes[required] == 1).all(axis=1)])

    def permissions(self) -> Permissions:
        p, everyone = len(self.tier), np.arange(len(self.tier))
        n_words = round_up(p, 64) // 32 + 1
        if self.is_empty:
            return Permissions(p, np.zeros(p, np.int32), *np.full((2, 1, n_words), 0xFFFFFFFF, np.uint32))
        _, examples, rows = np.unique(2 * self.tier + self.regulator, return_index=True, return_inverse=True)
        tables = np.zeros((2, len(examples), 4 * n_words), np.uint8)
        for row, example in enumerate(examples):
            inward, outward = self._roles_allow(everyone, example), self._roles_allow(example, everyone)
            tables[:, row, : -(-p // 8)] = np.packbits([inward, inward | outward], axis=1, bitorder="little")
        tails, heads = np.divmod(self.barred, p)
        named = np.flatnonzero(np.bincount(np.append(tails, heads)))
        parents, pairs = (np.concatenate([table, table[rows[named]]]).view(np.uint32) for table in tables)
        rows[named] = len(examples) + np.arange(len(named))
        excluded = self.excludes(tails, heads)
        x, y = np.concatenate([[tails[excluded], heads[excluded]], self.required.T], axis=1)
        for table, owner, other in (parents, heads, tails), (pairs, x, y), (pairs, y, x):
            np.bitwise_and.at(table, (rows[owner], other // 32), ~(1 << other % 32).astype(np.uint32))
        return Permissions(int(self.regulator.sum()), rows.astype(np.int32), parents, pairs)
