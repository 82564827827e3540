"""Cuts a level's work by estimated cost, in one way for threads, GPUs and cluster workers."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array, expand_runs

# Shares per taker. The estimates cannot foresee early exits, so whoever finishes first must find more to take.
SHARES_EACH = 8
OPERATIONS_PER_TEST = 4


class Tasks(NamedTuple):
    """Task t is every parts[t]-th edge of nodes[t], from edge part[t] on."""

    nodes: Array
    parts: Array
    part: Array

    def slots(self, indptr: Array) -> Array:
        first = indptr[self.nodes] + self.part
        task, place = expand_runs(-((first - indptr[self.nodes + 1]) // self.parts))
        return first[task] + place * self.parts[task]


def subset_count(size: int, chosen: int) -> float:
    """Capped far above what any search could finish."""
    return float(min(math.comb(max(size, 0), chosen), 10**100))


def edge_cost(n_candidates: int, level: int, entry_cost: int) -> float:
    """The operations of searching an edge in full from one end."""
    return subset_count(n_candidates - 1, level) * OPERATIONS_PER_TEST + n_candidates * entry_cost + 200


def subset_counts(sizes: Array, chosen: int) -> Array:
    return _table(subset_count, int(sizes.max(initial=0)).bit_length(), chosen)[sizes]


def edge_costs(n_candidates: Array, level: int, entry_cost: int = 2) -> Array:
    return _table(edge_cost, int(n_candidates.max(initial=0)).bit_length(), level, entry_cost)[n_candidates]


@lru_cache(maxsize=256)
def _table(function: Callable[..., float], bits: int, *arguments: int) -> Array:
    return np.array([function(size, *arguments) for size in range(1 << bits)])


def split_nodes(nodes: Array, n_edges: Array, each_edge: Array, share: float) -> tuple[Tasks, Array]:
    """Tasks that cost at most `share`, or hold one edge, and their costs. Hubs go first, so that all end together."""
    order = np.argsort(-each_edge)
    costs = (n_edges * each_edge)[order]
    parts = np.minimum(costs // share + 1, n_edges[order]).astype(np.int64)
    task, part = expand_runs(parts)
    return Tasks(nodes[order][task], parts[task], part), costs[task] / parts[task]


def bundle(costs: Array, share: float) -> list[slice]:
    """Runs of consecutive items that cost at most `share` together, or hold one item."""
    totals, runs, start = np.cumsum(np.minimum(costs, share)), [], 0
    while start < len(totals):
        end = max(int(np.searchsorted(totals, share + (totals[start - 1] if start else 0), side="right")), start + 1)
        runs.append(slice(start, end))
        start = end
    return runs
