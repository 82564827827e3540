"""From a skeleton to a CPDAG: the arrows of prior knowledge, then colliders, then Meek's rules."""

from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.colliders import AMBIGUOUS, COLLIDER, Triples
from pc_gpu.constraints import Constraints
from pc_gpu.degenerate import Reduction
from pc_gpu.graph.arrows import Arrows, Pulse, add_groups, add_together, no_arrows
from pc_gpu.graph.meek import close_under_meek
from pc_gpu.graph.neighbours import Neighbours


class MarkedGraph(NamedTuple):
    graph: Neighbours
    directed: Array  # per slot
    conflict: Array


def orient(graph: Neighbours, triples: Triples, constraints: Constraints, tie: float, pulse: Pulse) -> Arrows:
    arrows = _known_arrows(graph, constraints)
    # Under every rule, the larger margin wins a clash.
    colliders = np.flatnonzero((triples.verdict == COLLIDER) & ~np.isnan(triples.margin))
    colliders = colliders[np.argsort(-triples.margin[colliders])]
    ranked = triples.margin[colliders]
    starts = np.flatnonzero(np.concatenate([[True], ranked[:-1] - ranked[1:] > tie, [len(ranked) > 0]]))
    add_groups(arrows, graph.mirror[triples.slots.take(colliders, axis=0)], starts, pulse)
    close_under_meek(
        arrows, not constraints.is_empty, triples.slots.compress(triples.verdict == AMBIGUOUS, axis=0), pulse
    )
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


def over_variables(
    searched: Neighbours, arrows: Arrows | None, reduction: Reduction, constraints: Constraints
) -> MarkedGraph:
    """The searched graph with its arrows and conflicts, renumbered and with the columns that were set aside."""
    unset = np.zeros(len(searched.indices), bool)
    directed, conflict = (unset, unset) if arrows is None else (arrows.directed, arrows.conflict)
    if reduction.is_identity:
        return MarkedGraph(searched, directed, conflict)

    def inherited(graph: Neighbours) -> Array:
        """The searched slots, or -1."""
        x, y = reduction.node[graph.owners], reduction.node[graph.indices]
        return np.where(x < 0, -1, searched.find(np.maximum(x, 0), y))

    graph = reduction.restore(searched)
    slots = inherited(graph)
    directed, new_conflict = np.append(directed, False)[slots], np.zeros(len(slots), bool)
    if len(reduction.searched) < graph.n_nodes and not constraints.is_empty:
        graph, lawful = _enforce(graph, directed, constraints)
        directed, new_conflict = (flags & (arrows is not None) for flags in (lawful.directed, lawful.conflict))
        slots = inherited(graph)
    return MarkedGraph(graph, directed, new_conflict | np.append(conflict, False)[slots])


def _enforce(graph: Neighbours, directed: Array, constraints: Constraints) -> tuple[Neighbours, Arrows]:
    """Hold columns that the search never saw, twins and constants, to their own knowledge."""
    edges, required = graph.edges(), constraints.required
    edges = np.concatenate([edges[~constraints.excludes(*edges.T)], required[graph.find(*required.T) < 0]])
    lawful = Neighbours.from_edges(graph.n_nodes, edges)
    arrows = _known_arrows(lawful, constraints)
    kept = lawful.find(graph.owners[directed], graph.indices[directed])
    add_together(arrows, kept[kept >= 0])
    return lawful, arrows
