"""Opens a level's search and reads its answers, in one pass over the slots each: a graph can have millions."""

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.graph.neighbours import Candidates, Neighbours
from pc_gpu.jit import kernel
from pc_gpu.progress import Work


def fresh_work(graph: Neighbours, has_sets: Array, limit: float) -> Work:
    """As SetSearch describes. A checkpoint copies these in order while threads write them, so `pending` comes first."""
    n_slots = len(graph.indices)
    work = {"pending": np.empty(n_slots, bool), "limits": np.empty(n_slots), "undefined": np.zeros(n_slots, bool)}
    _open(graph.indptr, graph.indices, has_sets, limit, work["pending"], work["limits"])
    return work


def nodes_with_sets(graph: Neighbours, candidates: Candidates, level: int) -> Array:
    """Flags. Among a node's own neighbours, one is the far end of the edge."""
    return (candidates.degrees >= level + (candidates.indices is graph.indices)) & (graph.degrees > 0)


def read_verdicts(graph: Neighbours, work: Work) -> tuple[Array, bool]:
    """The slots whose edge has a negative limit, and whether another met an undefined test.

    Which tests a removed edge met depends on the order of the search; an edge that stays met them all.
    """
    separated = np.ones(len(graph.indices), bool)
    return separated, _clear_survivors(graph.mirror, work["limits"], work["undefined"], separated)


@kernel
def _open(indptr: Array, indices: Array, has_sets: Array, limit: float, pending: Array, limits: Array) -> None:
    for x in range(len(has_sets)):
        is_pending = has_sets[x]
        for slot in range(np.uint64(indptr[x]), np.uint64(indptr[x + 1])):
            pending[slot], limits[slot] = is_pending, limit if indices[slot] > x else -1.0


@kernel
def _clear_survivors(mirror: Array, limits: Array, undefined: Array, separated: Array) -> bool:
    met_undefined = False
    for slot in range(len(limits)):
        if limits[slot] >= 0:
            separated[slot] = separated[mirror[slot]] = False
            met_undefined |= undefined[slot]
    return met_undefined
