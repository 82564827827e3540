"""From a skeleton to a CPDAG: the arrows of prior knowledge, then colliders, then Meek's rules."""

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.colliders import AMBIGUOUS, COLLIDER, Triples
from pc_gpu.config import MAX_TRIPLES
from pc_gpu.constraints import Constraints
from pc_gpu.graph.arrows import Arrows, add_groups, add_together, no_arrows
from pc_gpu.graph.meek import close_under_meek
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.skeleton import Search


def can_orient(search: Search, constraints: Constraints) -> bool:
    return search.complete or search.graph.count_triples(constraints.leading_regulators) <= MAX_TRIPLES


def orient(graph: Neighbours, triples: Triples, constraints: Constraints, tie: float) -> Arrows:
    arrows = _known_arrows(graph, constraints)
    # Under every rule, the larger margin wins a clash.
    colliders = np.flatnonzero((triples.verdict == COLLIDER) & ~np.isnan(triples.margin))
    colliders = colliders[np.argsort(-triples.margin[colliders])]
    ranked = triples.margin[colliders]
    starts = np.flatnonzero(np.concatenate([[True], ranked[:-1] - ranked[1:] > tie, [len(ranked) > 0]]))
    add_groups(arrows, graph.mirror[triples.slots[colliders]], starts)
    close_under_meek(arrows, not constraints.is_empty, triples.slots[triples.verdict == AMBIGUOUS])
    return arrows


def _known_arrows(graph: Neighbours, constraints: Constraints) -> Arrows:
    arrows = no_arrows(graph)
    if not constraints.is_empty:
        arrows.barred[:] = ~constraints.allows(graph.owners, graph.indices)
        add_together(arrows, constraints.required_slots(graph))
        forced = np.flatnonzero(arrows.barred[graph.mirror])
        add_together(arrows, forced)
        arrows.barred[forced] = ~arrows.directed[forced]
    return arrows


def enforce(graph: Neighbours, directed: Array, constraints: Constraints) -> tuple[Neighbours, Arrows]:
    """Hold columns that the search never saw, twins and constants, to their own knowledge."""
    edges, required = graph.edges(), constraints.required
    edges = np.concatenate([edges[~constraints.excludes(*edges.T)], required[graph.find(*required.T) < 0]])
    lawful = Neighbours.from_edges(graph.n_nodes, edges)
    arrows = _known_arrows(lawful, constraints)
    inherited = lawful.find(graph.owners[directed], graph.indices[directed])
    add_together(arrows, inherited[inherited >= 0])
    return lawful, arrows
