"""Meek's rules as causal-learn applies them: one arrow at a time, in the order of its lists."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import compress, starmap

import numpy as np

from pc_gpu.causallearn.colliders import Definite
from pc_gpu.causallearn.marks import Ancestry, Arrow, MarkedGraph

# An arrow to set, the arrows that must stand for that, and the edges that must be undirected.
Step = tuple[Arrow, tuple[Arrow, ...], tuple[Arrow, ...]]


def apply_meek(graph: MarkedGraph, definite: Definite | None) -> Ancestry:
    ancestry = graph.ancestry()
    for verdicts in [definite, None] if definite else [None]:
        steps = _steps(graph, verdicts)
        # Most steps wait for an arrow, round after round, and that is seen at a glance.
        while sum(_take(graph, ancestry, *step) for step in steps if not step[1] or step[1][0] in graph.heads):
            steps = [step for step in steps if graph.is_undirected(*step[0])]
    return ancestry


def _take(
    graph: MarkedGraph, ancestry: Ancestry, arrow: Arrow, arrows: tuple[Arrow, ...], lines: tuple[Arrow, ...]
) -> bool:
    tail, head = arrow
    for one in arrows:
        if not graph.is_arrow(*one):
            return False
    is_open = graph.is_undirected(tail, head) and all(starmap(graph.is_undirected, lines))
    if not is_open or not graph.may_point(tail, head) or head in ancestry.ancestors[tail]:
        return False
    graph.point(tail, head)
    ancestry.add(tail, head)
    return True


def _steps(graph: MarkedGraph, definite: Definite | None) -> list[Step]:
    """Rules 1, 2 and 3. With `definite`, 1 and 3 go by those verdicts and not by the graph."""
    paths, shielded = graph.paths()
    triangles = paths[shielded & graph.are_undirected(paths[:, 0], paths[:, 2])].tolist()
    middles = defaultdict(list)
    for i, j, k in triangles:
        middles[i, k].append(j)
    fans = [(i, j, other, k) for i, j, k in triangles for other in middles[i, k] if j < other]
    kites = list(compress(fans, graph.skeleton.find(*np.array(fans, int).reshape(-1, 4).T[1:3]) < 0))
    chains: Iterable[tuple[int, ...]]
    if definite is None:
        chains = zip(*paths[~shielded & graph.are_undirected(paths[:, 1], paths[:, 2])].T.tolist(), strict=True)
        third: list[Step] = [((i, k), ((j, k), (other, k)), ((i, j), (i, other))) for i, j, other, k in kites]
    else:
        both_ways = (chain for triple in definite.noncolliders for chain in (triple, triple[::-1]))
        chains = [(i, j, k) for i, j, k in both_ways if graph.is_undirected(j, k)]
        meet, part = map(set, definite)
        third = [((i, k), (), ()) for i, j, other, k in kites if (j, k, other) in meet and (j, i, other) in part]
    steps: list[Step] = [((j, k), ((i, j),), ()) for i, j, k in chains]
    steps += [((i, k), ((i, j), (j, k)), ()) for i, j, k in triangles]
    return steps + third
