"""Meek's rules, in rounds."""

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.graph.arrows import Arrows, Pulse, add_groups
from pc_gpu.graph.neighbours import find_slot
from pc_gpu.jit import helper, inline, kernel


def close_under_meek(arrows: Arrows, rule_4: bool = False, ambiguous: Array | None = None, pulse: Pulse = None) -> None:
    """Each round reads the graph as it stood when the round began, so the order of the nodes cannot matter.

    An edge demanded both ways, or one whose arrow would close a cycle, stays undirected and is marked as a conflict.
    Rule 4 can only apply when some arrows come from prior knowledge. No rule runs through a triple of `ambiguous`,
    whose rows are as Neighbours.unshielded_triples gives them, in that order.
    """
    ambiguous = np.empty((0, 2), np.int64) if ambiguous is None else ambiguous
    (undecided,) = (np.arange(len(arrows.mirror)) < arrows.mirror).nonzero()
    demands, is_stirred = np.empty((len(undecided), 2), np.int64), np.ones(len(arrows.height), bool)
    n_undecided = len(undecided)
    while True:
        n_demands, n_undecided = _demand(arrows, undecided[:n_undecided], demands, is_stirred, rule_4, ambiguous)
        if not n_demands:
            return
        add_groups(arrows, demands, np.array([0, n_demands]), pulse)


@inline
def _undirected(arrows: Arrows, slot: int) -> bool:
    return slot >= 0 and not (arrows.directed[slot] or arrows.directed[arrows.mirror[slot]])


@helper
def _is_among(triples: Array, one: int, other: int) -> bool:
    wanted, low, high = (min(one, other), max(one, other)), 0, len(triples)
    while low < high:
        middle = (low + high) // 2
        found = triples[middle, 0], triples[middle, 1]
        if found == wanted:
            return True
        low, high = (middle + 1, high) if found < wanted else (low, middle)
    return False


@inline
def _is_demanded(arrows: Arrows, slot: int, rule_4: bool, ambiguous: Array) -> bool:
    """Whether a rule turns a - b into a -> b."""
    indptr, indices, mirror, directed = arrows.indptr, arrows.indices, arrows.mirror, arrows.directed
    a, b = indices[mirror[slot]], indices[slot]
    for to_c in range(indptr[a], indptr[a + 1]):
        is_apart = directed[mirror[to_c]] and find_slot(indptr, indices, b, indices[to_c]) < 0
        if is_apart and not _is_among(ambiguous, to_c, slot):
            return True  # 1: c -> a, with c and b apart
    for b_to_c in range(indptr[b], indptr[b + 1]):
        c = indices[b_to_c]
        to_c = find_slot(indptr, indices, a, c) if directed[mirror[b_to_c]] else -1
        if to_c >= 0 and directed[to_c]:
            return True  # 2: a -> c -> b
        for to_d in range(indptr[a], indptr[a + 1] if to_c >= 0 else 0):
            d = indices[to_d]
            if d in (b, c) or not _undirected(arrows, to_d):
                continue
            d_to_b, d_to_c = find_slot(indptr, indices, d, b), find_slot(indptr, indices, d, c)
            meet = d_to_b >= 0 and directed[d_to_b] and _undirected(arrows, to_c)
            if meet and d_to_c < 0 and not _is_among(ambiguous, to_c, to_d):
                return True  # 3: a - c -> b and a - d -> b, with c and d apart
            if rule_4 and d_to_b < 0 and d_to_c >= 0 and directed[d_to_c] and not _is_among(ambiguous, to_d, slot):
                return True  # 4: a - d -> c -> b, with d and b apart
    return False


@kernel
def _demand(
    arrows: Arrows, undecided: Array, demands: Array, is_stirred: Array, rule_4: bool, ambiguous: Array
) -> tuple[int, int]:
    """List this round's arrows, and keep at the front of `undecided` the edges that no rule has touched.

    Rules 1 to 3 can newly apply to an edge only if the last round's arrows stirred one of its ends.
    """
    n_demands, kept, indices, mirror = 0, 0, arrows.indices, arrows.mirror
    for i in range(len(undecided)):
        slot, back, ways = undecided[i], mirror[undecided[i]], 0
        if not _undirected(arrows, slot):
            continue
        for way in range(2 if rule_4 or is_stirred[indices[slot]] or is_stirred[indices[back]] else 0):
            ways |= _is_demanded(arrows, back if way else slot, rule_4, ambiguous) << way
        if ways == 3:
            arrows.conflict[slot] = arrows.conflict[back] = True
        elif ways:
            demands[n_demands, 0] = demands[n_demands, 1] = slot if ways == 1 else back
            n_demands += 1
        else:
            undecided[kept] = slot
            kept += 1
    for node in range(len(is_stirred)):
        is_stirred[node] = False
    for i in range(n_demands):
        is_stirred[indices[demands[i, 0]]] = is_stirred[indices[mirror[demands[i, 0]]]] = True
    return n_demands, kept
