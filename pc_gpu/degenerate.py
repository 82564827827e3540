"""Sets constant and duplicate columns aside before the search, and puts them back after it."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from pc_gpu.arrays import Array, expand_runs, to_device, to_host
from pc_gpu.backends.device import Device
from pc_gpu.config import DUPLICATE_GAP
from pc_gpu.correlations import Correlations
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.jit import kernel

PROJECTIONS = 4
ENTRIES_PER_STEP = 1 << 20


class Reduction(NamedTuple):
    searched: Array  # the variables that the search sees, regulators first
    node: Array  # per variable: the searched node that stands for it, or -1 for a constant
    sign: Array  # per variable: of its correlation with that node

    @classmethod
    def keep_all(cls, n_variables: int) -> "Reduction":
        return cls(np.arange(n_variables), np.arange(n_variables), np.ones(n_variables))

    @property
    def is_identity(self) -> bool:
        return len(self.searched) == len(self.node) and bool((self.node == np.arange(len(self.node))).all())

    def constants(self) -> Array:
        return np.flatnonzero(self.node < 0)

    def duplicates(self) -> Array:
        """The variables for which a twin stands."""
        set_aside = self.node >= 0
        set_aside[self.searched] = False
        return np.flatnonzero(set_aside)

    def restore(self, graph: Neighbours) -> Neighbours:
        """Give each twin the edges of its node, and join the twins."""
        if self.is_identity:
            return graph
        sizes, members = np.bincount(self.node + 1), self.node.argsort()
        starts, sizes, ends = sizes.cumsum(), sizes[1:], graph.edges()
        (shared,) = (sizes > 1).nonzero()
        u, v = np.concatenate([ends[:, 0], shared]), np.concatenate([ends[:, 1], shared])
        link, place = expand_runs(sizes[u] * sizes[v])
        u, v = u[link], v[link]
        of_u, of_v = np.divmod(place, sizes[v])
        edges = np.array([members[starts[u] + of_u], members[starts[v] + of_v]])
        return Neighbours.from_edges(len(self.node), edges.compress((u != v) | (of_u < of_v), axis=1).T)


def find_reduction(correlations: Correlations, constant: Array, regulator: Array, device: Device) -> Reduction:
    p, xp = correlations.n_variables, device.xp
    if correlations.is_matrix:
        suspects = device.count_above(correlations.table, 1 - 1.01 * DUPLICATE_GAP) > 0
    else:
        suspects = _suspects_in_rows(correlations.table, xp)
    if not (suspects | constant | ~regulator).any():
        return Reduction.keep_all(p)
    stand_in, sign, waiting = np.arange(p), np.ones(p), np.flatnonzero(suspects & ~constant)
    if len(waiting):
        # Twins differ a little, so the one that is searched is chosen by its values and not by its place.
        ranked = waiting[np.argsort(-_summed_squares(correlations, waiting).round(8), kind="stable")]
        # A GPU would spend the loop waiting for transfers.
        local, places = (
            (correlations, ranked) if xp is np else (correlations.select(ranked).to(np), np.arange(len(ranked)))
        )
        leaders, sign[ranked] = _link_twins(local, places)
        stand_in[ranked] = ranked[leaders]
    searched = np.flatnonzero((stand_in == np.arange(p)) & ~constant)
    searched = searched[np.argsort(np.bincount(stand_in, regulator, p)[searched] == 0, kind="stable")]
    node = np.full(p, -1)
    node[searched] = np.arange(len(searched))
    return Reduction(searched, node[stand_in], sign)


def _link_twins(correlations: Correlations, variables: Array) -> tuple[Array, Array]:
    """For each variable: the place in this list of the first of its group, and the sign of their correlation."""
    leaders, sign, waiting = np.arange(len(variables)), np.ones(len(variables)), np.arange(len(variables))
    while len(waiting):
        leader, frontier, waiting = waiting[0], waiting[:1], waiting[1:]
        while len(frontier) and len(waiting):
            member, frontier = frontier[:1], frontier[1:]
            row = correlations.block(variables[member], variables[waiting])[0]
            linked = np.abs(row) >= 1 - DUPLICATE_GAP
            leaders[waiting[linked]], sign[waiting[linked]] = leader, sign[member] * np.sign(row[linked])
            frontier, waiting = np.append(frontier, waiting[linked]), waiting[~linked]
    return leaders, sign


def _summed_squares(correlations: Correlations, variables: Array) -> Array:
    """Of each variable's correlations, which is the same from the matrix and from rows."""
    table, height = correlations.table, max(ENTRIES_PER_STEP // correlations.n_variables, 1)
    if not correlations.is_matrix and len(variables) > table.shape[1]:
        rows = table[variables]
        return np.einsum("ij,ij->i", to_host(rows.dot(table.T.dot(table))), to_host(rows))
    blocks = (table[variables[top : top + height]] for top in range(0, len(variables), height))
    entries = (to_host(rows if correlations.is_matrix else rows.dot(table.T)) for rows in blocks)
    return np.concatenate([np.einsum("ij,ij->i", block, block) for block in entries])


def _suspects_in_rows(rows: Any, xp: Any) -> Array:
    """Twins are near each other, up to sign, along every direction; sorting along one finds them without p^2 work."""
    shadows = np.abs(to_host(rows.dot(to_device(_directions(rows.shape[1]), xp))))
    order = np.argsort(shadows[:, 0])
    near = np.zeros(len(rows), bool)
    # The margin covers Spearman's sine, which brings rows 5% closer.
    _mark_near(shadows.take(order, axis=0), order, 1.06 * math.sqrt(2 * DUPLICATE_GAP), near)
    return near


@lru_cache(maxsize=4)
def _directions(size: int) -> Array:
    directions = np.random.default_rng(0).random((PROJECTIONS, size)) - 0.5
    return np.ascontiguousarray(directions.T / np.linalg.norm(directions, axis=1))


@kernel
def _mark_near(shadows: Array, order: Array, distance: float, near: Array) -> None:
    for i in range(len(order)):
        j = i + 1
        while j < len(order) and shadows[j, 0] - shadows[i, 0] <= distance:
            gap = 0.0
            for k in range(1, PROJECTIONS):
                gap = max(gap, abs(shadows[j, k] - shadows[i, k]))
            if gap <= distance:
                near[order[i]] = near[order[j]] = True
                if gap == 0:
                    break  # j takes over, which keeps thousands of identical columns linear
            j += 1
