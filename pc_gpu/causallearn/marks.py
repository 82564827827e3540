"""A graph that changes as causal-learn's does: arrows may be overwritten or point both ways, and order matters."""

from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array, expand_runs
from pc_gpu.causallearn.background import Rules
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.jit import inline


class Marks(NamedTuple):
    """An arrow is the slot from its tail to its head."""

    tails: Array
    heads: Array
    mirror: Array
    has_head: Array
    is_allowed: Array


class Paths(NamedTuple):
    """The slots of i -> j, of j -> k, and of i -> k or -1."""

    first: Array
    second: Array
    shield: Array


def known_marks(skeleton: Neighbours, rules: Rules | None) -> tuple[Marks, Array]:
    """With the arrows that knowledge sets, which are also listed in their order."""
    tails, heads, mirror = skeleton.owners, skeleton.indices, skeleton.mirror
    marks = Marks(tails, heads, mirror, np.zeros(len(mirror), bool), np.ones(len(mirror), bool))
    if rules is None:
        return marks, mirror[:0]
    forbidden, required, up = rules.forbidden[tails, heads], rules.required[tails, heads], skeleton.edge_slots()
    marks.is_allowed[:], down = ~(forbidden | required[mirror]), mirror[up]
    arrows = np.select([forbidden[down], forbidden[up], required[down], required[up]], [up, down, down, up], -1)
    marks.has_head[arrows[arrows >= 0]] = True
    return marks, arrows[arrows >= 0]


def list_paths(skeleton: Neighbours, has_head: Array) -> Paths:
    """Every i - j - k in the order in which causal-learn visits them."""
    # Its list of adjacencies has tails before heads, each by the node that they touch and then by the other.
    listed = skeleton.mirror[has_head[skeleton.mirror].argsort(kind="stable")]
    onward = (2 * skeleton.owners + has_head).argsort(kind="stable")
    step, place = expand_runs(skeleton.degrees[skeleton.indices[listed]])
    first = listed[step]
    second = onward[skeleton.indptr[skeleton.indices[first]] + place]
    goes_on = second != skeleton.mirror[first]
    first, second = first[goes_on], second[goes_on]
    return Paths(first, second, skeleton.find(skeleton.owners[first], skeleton.indices[second]))


@inline
def is_undirected(marks: Marks, slot: int) -> bool:
    return not (marks.has_head[slot] or marks.has_head[marks.mirror[slot]])


@inline
def is_arrow(marks: Marks, slot: int) -> bool:
    return marks.has_head[slot] and not marks.has_head[marks.mirror[slot]]
