"""Meek's rules as causal-learn applies them: one arrow at a time, in the order of its lists."""

import numpy as np

from pc_gpu.arrays import Array, expand_runs, offsets_of
from pc_gpu.causallearn.ancestry import Ancestry, add_arrow, is_ancestor
from pc_gpu.causallearn.colliders import Definite
from pc_gpu.causallearn.marks import Marks, is_arrow, is_undirected, list_paths
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.jit import kernel

# A step's slots: an arrow to set, two arrows that must stand for that, and two edges that must be undirected; or -1.
ARROW, STANDING, UNDIRECTED, WIDTH = 0, 1, 3, 5


def apply_meek(skeleton: Neighbours, marks: Marks, ancestry: Ancestry, definite: Definite | None) -> None:
    for verdicts in [definite, None] if definite else [None]:
        steps = _list_steps(skeleton, marks, verdicts)
        while _take_steps(marks, ancestry, steps):
            steps = steps.compress(~marks.has_head[steps[:, ARROW]], axis=0)


@kernel
def _take_steps(marks: Marks, ancestry: Ancestry, steps: Array) -> bool:
    """Whether any set an arrow."""
    changed = False
    for step in steps:
        arrow = step[ARROW]
        is_due = is_undirected(marks, arrow) and marks.is_allowed[arrow]
        for i in range(STANDING, WIDTH):
            if is_due and step[i] >= 0:
                is_due = is_arrow(marks, step[i]) if i < UNDIRECTED else is_undirected(marks, step[i])
        if is_due and not is_ancestor(ancestry, marks.heads[arrow], marks.tails[arrow]):
            marks.has_head[arrow] = changed = True
            add_arrow(ancestry, marks.tails[arrow], marks.heads[arrow])
    return changed


def _steps(*columns: Array) -> Array:
    steps = np.full((len(columns[0]), WIDTH), -1, np.int64)
    steps.T[: len(columns)] = columns
    return steps


def _list_steps(skeleton: Neighbours, marks: Marks, definite: Definite | None) -> Array:
    """Rules 1, 2 and 3. With `definite`, 1 and 3 go by those verdicts and not by the graph."""
    paths, mirror = list_paths(skeleton, marks.has_head), marks.mirror
    is_open = ~(marks.has_head | marks.has_head[mirror])
    is_triangle = (paths.shield >= 0) & is_open[paths.shield]
    first, second, shield = (slots[is_triangle] for slots in paths)
    # A kite is two triangles on one shield whose middles are not adjacent.
    order, counts = shield.argsort(kind="stable"), np.bincount(shield)
    one, place = expand_runs(counts[shield])
    other = order[offsets_of(counts)[shield[one]] + place]
    middle, other_middle = marks.heads[first[one]], marks.heads[first[other]]
    is_kite = (middle < other_middle) & (skeleton.find(middle, other_middle) < 0)
    one, other = one[is_kite], other[is_kite]
    if definite is None:
        is_chain = (paths.shield < 0) & is_open[paths.second]
        chains = _steps(paths.second[is_chain], paths.first[is_chain])
        kites = _steps(shield[one], second[one], second[other], first[one], first[other])
    else:
        chains = _steps(mirror[definite.noncolliders[:, ::-1]].ravel(), definite.noncolliders.ravel())
        meet, part = (
            np.isin(inward[one] * len(mirror) + inward[other], triples @ [len(mirror), 1])
            for inward, triples in zip((second, mirror[first]), definite, strict=True)
        )
        kites = _steps(shield[one][meet & part])
    return np.concatenate([chains, _steps(shield, first, second), kites])
