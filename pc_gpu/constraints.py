"""Prior knowledge by variable number, in the forms that the search and the kernels read."""

from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array, round_up
from pc_gpu.graph.neighbours import Candidates, Neighbours
from pc_gpu.lazy import cached_property

NO_TIER = -1


class Permissions(NamedTuple):
    """Bit y of row rows[x] answers for the pair. Nodes with the same permissions share a row."""

    n_regulators: int  # the regulators are the first nodes
    rows: Array
    parents: Array  # y may be a parent of x
    pairs: Array  # level 0 decides whether x and y are adjacent

    @classmethod
    def all(cls, p: int) -> "Permissions":
        everyone = np.full((1, _words(p)), 0xFFFFFFFF, np.uint32)
        return cls(p, np.zeros(p, np.int32), everyone, everyone)

    def select(self, nodes: Array, n_regulators: int) -> "Permissions":
        """For these nodes, in this order."""
        used, rows = np.unique(self.rows[nodes], return_inverse=True)
        tables = (_pack(table[used][:, nodes // 32] >> (nodes % 32).astype(np.uint32) & 1) for table in self[2:])
        return Permissions(n_regulators, rows.astype(np.int32), *tables)

    def without_pairs(self, x: Array, y: Array) -> "Permissions":
        """Closes the pairs of a flagged x with a flagged y, as seen from x."""
        rows = (self.rows + len(self.pairs) * x).astype(np.int32)
        return self._replace(
            rows=rows,
            parents=np.tile(self.parents, (2, 1)),
            pairs=np.vstack([self.pairs, self.pairs & ~_pack(y[None])]),
        )


def _words(n_nodes: int) -> int:
    """Kernels read whole vectors, and so a little past the last node."""
    return round_up(n_nodes, 64) // 32 + 1


def _pack(flags: Array) -> Array:
    table = np.zeros((len(flags), 4 * _words(flags.shape[1])), np.uint8)
    table[:, : -(-flags.shape[1] // 8)] = np.packbits(flags, axis=1, bitorder="little")
    return table.view(np.uint32)


class _Facts(NamedTuple):
    regulator: Array  # per node: whether it may have children
    tier: Array
    barred: Array  # sorted keys tail * p + head of the single arrows that are ruled out
    required: Array  # rows of tail and head


class Constraints(_Facts):
    """A class of its own, since a named tuple cannot cache."""

    @classmethod
    def none(cls, p: int) -> "Constraints":
        return cls(np.ones(p, bool), np.full(p, NO_TIER), np.empty(0, np.int64), np.empty((0, 2), np.int64))

    @cached_property
    def is_empty(self) -> bool:
        return not len(self.barred) and np.count_nonzero(self.regulator & (self.tier == NO_TIER)) == len(self.tier)

    @cached_property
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
        flags = np.arange(len(graph.mirror)) < graph.mirror
        if len(required := self.required_slots(graph)):
            flags[required] = flags[graph.mirror[required]] = False
        return flags

    def merge(self, node: Array, n_nodes: int) -> "Constraints":
        """The constraints on nodes that stand for groups of variables; `node` is -1 for a variable in none.

        A group may do whatever one of its members may, so the members must be held to their own knowledge afterwards.
        """
        if self.is_empty:
            return self.none(n_nodes)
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

    def repeated(self, times: int) -> "Constraints":
        """For so many copies of the variables, one after another."""
        p = len(self.tier)
        shifts = p * np.arange(times)[:, None, None]
        barred = (np.column_stack(np.divmod(self.barred, p)) + shifts).reshape(-1, 2) @ [p * times, 1]
        return Constraints(
            np.tile(self.regulator, times), np.tile(self.tier, times), barred, (self.required + shifts).reshape(-1, 2)
        )

    def count_open_pairs(self, nodes: Array) -> int:
        """Among these nodes: the pairs whose adjacency is left to the tests."""
        _, rows, _, pairs = self.permissions().select(nodes, 0)
        return int(np.bitwise_count(pairs).sum(axis=1)[rows].sum() - self.regulator[nodes].sum()) // 2

    def permissions(self) -> Permissions:
        if self.is_empty:
            return Permissions.all(len(self.tier))
        p, everyone = len(self.tier), np.arange(len(self.tier))
        _, examples, rows = np.unique(2 * self.tier + self.regulator, return_index=True, return_inverse=True)
        tables = np.zeros((2, len(examples), _words(p)), np.uint32)
        for row, example in enumerate(examples):
            inward, outward = self._roles_allow(everyone, example), self._roles_allow(example, everyone)
            tables[:, row] = _pack(np.array([inward, inward | outward]))
        tails, heads = np.divmod(self.barred, p)
        named = np.flatnonzero(np.bincount(np.append(tails, heads)))
        parents, pairs = (np.concatenate([table, table[rows[named]]]) for table in tables)
        rows[named] = len(examples) + np.arange(len(named))
        excluded = self.excludes(tails, heads)
        x, y = np.concatenate([[tails[excluded], heads[excluded]], self.required.T], axis=1)
        for table, owner, other in (parents, heads, tails), (pairs, x, y), (pairs, y, x):
            np.bitwise_and.at(table, (rows[owner], other // 32), ~(1 << other % 32).astype(np.uint32))
        return Permissions(int(self.regulator.sum()), rows.astype(np.int32), parents, pairs)
