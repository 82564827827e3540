"""From a skeleton to a CPDAG: colliders by the margin rule, and then Meek's rules."""

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.base import Backend
from pc_gpu.config import MARGIN_TIE, MAX_TRIPLES
from pc_gpu.evidence import weakest_tests
from pc_gpu.graph.arrows import Arrows, add_groups, no_arrows
from pc_gpu.graph.meek import close_under_meek
from pc_gpu.progress import Progress
from pc_gpu.skeleton import Search, sepset_evidence


def can_orient(search: Search) -> bool:
    return search.complete or search.graph.count_triples() <= MAX_TRIPLES


def orient(backend: Backend, search: Search, progress: Progress) -> Arrows:
    progress.stage("collider evidence")
    graph = search.graph
    arrows = no_arrows(graph)
    triples = graph.unshielded_triples()
    if not len(triples):
        return arrows
    margins = collider_margins(backend, search, triples)
    progress.stage("arrows")
    tie = max(MARGIN_TIE, backend.tie)
    colliders = np.flatnonzero(margins > tie)
    colliders = colliders[np.argsort(-margins[colliders])]
    ranked = margins[colliders]
    starts = np.flatnonzero(np.concatenate([[True], ranked[:-1] - ranked[1:] > tie, [len(ranked) > 0]]))
    add_groups(arrows, graph.mirror[triples[colliders]], starts)
    close_under_meek(arrows)
    return arrows


def collider_margins(backend: Backend, search: Search, triples: Array) -> Array:
    """For each x - y - z: the least statistic among sets with y, minus the least among sets without."""
    graph = search.graph
    x, z, y = graph.indices[triples[:, 0]], graph.indices[triples[:, 1]], graph.owners[triples[:, 0]]
    without_y, with_y = weakest_tests(backend, search, x, z, y).statistic.T
    recorded, inside = sepset_evidence(backend, search, x, z, y)
    return np.where(inside, np.minimum(with_y, recorded) - without_y, with_y - np.minimum(without_y, recorded))
