"""Meek's rules as causal-learn applies them: one arrow at a time, in the order of its lists."""

from collections import defaultdict

from pc_gpu.causallearn.colliders import Definite
from pc_gpu.causallearn.marks import Ancestry, Arrow, MarkedGraph

# An arrow to set, the arrows that must stand for that, and the edges that must be undirected.
Step = tuple[Arrow, tuple[Arrow, ...], tuple[Arrow, ...]]


def apply_meek(graph: MarkedGraph, definite: Definite | None) -> Ancestry:
    ancestry = graph.ancestry()
    for verdicts in [definite, None] if definite else [None]:
        steps = _steps(graph, verdicts)
        while True:
            steps = [step for step in steps if graph.is_undirected(*step[0])]
            if not sum(_take(graph, ancestry, *step) for step in steps):
                break
    return ancestry


def _take(
    graph: MarkedGraph, ancestry: Ancestry, arrow: Arrow, arrows: tuple[Arrow, ...], lines: tuple[Arrow, ...]
) -> bool:
    tail, head = arrow
    applies = all(graph.is_arrow(*one) for one in arrows) and all(graph.is_undirected(*one) for one in (arrow, *lines))
    if not applies or not graph.may_point(tail, head) or head in ancestry.ancestors[tail]:
        return False
    graph.point(tail, head)
    ancestry.add(tail, head)
    return True


def _steps(graph: MarkedGraph, definite: Definite | None) -> list[Step]:
    """Rules 1, 2 and 3. With `definite`, 1 and 3 go by those verdicts and not by the graph."""
    paths, shielded = graph.paths()
    triangles = [(i, j, k) for i, j, k in paths[shielded].tolist() if graph.is_undirected(i, k)]
    middles = defaultdict(list)
    for i, j, k in triangles:
        middles[i, k].append(j)
    kites = [(i, j, other, k) for i, j, k in triangles for other in middles[i, k] if j < other]
    kites = [(i, j, other, k) for i, j, other, k in kites if other not in graph.skeleton.of(j)]
    steps: list[Step]
    if definite is None:
        chains = paths[~shielded].tolist()
        third: list[Step] = [((i, k), ((j, k), (other, k)), ((i, j), (i, other))) for i, j, other, k in kites]
    else:
        chains = [chain for triple in definite.noncolliders for chain in (triple, triple[::-1])]
        meet, part = map(set, definite)
        third = [((i, k), (), ()) for i, j, other, k in kites if (j, k, other) in meet and (j, i, other) in part]
    steps = [((j, k), ((i, j),), ()) for i, j, k in chains if graph.is_undirected(j, k)]
    steps += [((i, k), ((i, j), (j, k)), ()) for i, j, k in triangles]
    return steps + third
