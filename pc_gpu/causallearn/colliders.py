"""causal-learn's three collider rules (`uc_rule`) and five ways to settle their clashes (`uc_priority`)."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from pc_gpu.arrays import Array
from pc_gpu.causallearn.marks import Marks, is_arrow, is_undirected, list_paths
from pc_gpu.colliders import require_low_degrees
from pc_gpu.evidence import all_subsets
from pc_gpu.jit import kernel
from pc_gpu.problem import Problem
from pc_gpu.sepsets import recorded_evidence
from pc_gpu.skeleton import Search

SEPSET, MAX_P, DEFINITE_MAX_P = range(3)
OVERWRITE, BOTH_WAYS, FIRST_STAYS, BY_P_WITH, BY_P_WITHOUT = range(5)
# What became of a collider's arrow. Ancestry does not take in one that points both ways, or was not set again.
WITHHELD, ONE_WAY, UNTRACED = range(3)


class Definite(NamedTuple):
    """The verdicts that uc_rule 2 passes to Meek's rules. A triple x - y - z is the slots of x -> y and z -> y."""

    colliders: Array
    noncolliders: Array


def nodes_of(marks: Marks, triples: Array) -> tuple[Array, Array, Array]:
    return marks.tails[triples[:, 0]], marks.heads[triples[:, 0]], marks.tails[triples[:, 1]]


def tests_all_subsets(rule: int, priority: int) -> bool:
    return rule != SEPSET or priority in (BY_P_WITH, BY_P_WITHOUT)


def orient_colliders(
    marks: Marks, known: Array, problem: Problem, search: Search, rule: int, priority: int
) -> tuple[Array, Definite | None]:
    """Returns the arrows that causal-learn's ancestry has taken in by then, in order. It starts with the `known`."""
    first, second, shield = list_paths(search.graph, marks.has_head)
    is_triple = (shield < 0) & (marks.tails[first] < marks.heads[second])
    triples = np.column_stack([first[is_triple], marks.mirror[second[is_triple]]])
    noncolliders = triples[:0]
    if rule == SEPSET:
        x, y, z = nodes_of(marks, triples)
        # A pair that knowledge removed has the empty sepset.
        tested, chosen = ~problem.backend.constraints.excludes(x, z), np.ones(len(x), bool)
        chosen[tested] = ~recorded_evidence(
            problem.backend, search, x[tested], z[tested], y[tested], every=True
        ).has_via
        triples = triples[chosen]
    if tests_all_subsets(rule, priority):
        without_y, with_y = _largest_p_values(problem, search, *nodes_of(marks, triples)).T
        chosen = np.full(len(triples), rule == SEPSET) | (without_y > with_y)
        if rule == DEFINITE_MAX_P:
            noncolliders = triples[~chosen & (without_y <= problem.alpha)]
            chosen &= with_y <= problem.alpha
        keys = {BY_P_WITH: with_y, BY_P_WITHOUT: -without_y}.get(priority, np.zeros(len(triples)))
        triples = triples[chosen][np.argsort(keys[chosen], kind="stable")]
    traced, applied = _apply_colliders(marks, known, triples, int(priority))
    return traced, Definite(triples[applied], noncolliders) if rule == DEFINITE_MAX_P else None


def _apply_colliders(marks: Marks, known: Array, triples: Array, priority: int) -> tuple[Array, Array]:
    """causal-learn traces ancestry afresh, last edge first, whenever it replaces an arrow. Only the last counts."""
    before, fates = marks._replace(has_head=marks.has_head.copy()), np.zeros(triples.size, np.int8)
    arrows = triples.ravel()
    last = _point(marks, arrows, priority, fates, len(arrows))
    if last >= 0:
        _point(before, arrows, priority, fates, last)
        standing = before.has_head & ~before.has_head[marks.mirror]
        standing[[arrows[last], marks.mirror[arrows[last]]]] = False
        (known,) = standing.nonzero()
        known = known[np.argsort(-np.minimum(known, marks.mirror[known]))]
    since = max(last, 0)
    return np.append(known, arrows[since:][fates[since:] == ONE_WAY]), fates[::2] != WITHHELD


@kernel
def _point(marks: Marks, arrows: Array, priority: int, fates: Array, count: int) -> int:
    """Set the first `count` arrows, of which each two are a collider. Returns the last to replace an arrow, or -1."""
    last, is_applied = -1, False
    for i in range(count):
        arrow, back = arrows[i], marks.mirror[arrows[i]]
        if i % 2 == 0:
            yields = priority >= FIRST_STAYS and (is_arrow(marks, back) or is_arrow(marks, marks.mirror[arrows[i + 1]]))
            is_applied = not yields and marks.is_allowed[arrow] and marks.is_allowed[arrows[i + 1]]
        if is_applied and priority == BOTH_WAYS and marks.has_head[arrow]:
            fates[i] = UNTRACED
        elif is_applied:
            last = last if is_undirected(marks, arrow) else i
            marks.has_head[arrow], marks.has_head[back] = True, priority == BOTH_WAYS and marks.has_head[back]
            fates[i] = UNTRACED if marks.has_head[back] else ONE_WAY
    return last


def _largest_p_values(problem: Problem, search: Search, x: Array, y: Array, z: Array) -> Array:
    """Over all subsets of the ends' neighbours: without the middle node, and with it."""
    backend = problem.backend
    blame = problem.reduction.searched, problem.names, "this uc_rule or uc_priority", "Use uc_rule=0, uc_priority=2"
    require_low_degrees(search.graph.degrees, np.append(x, z), *blame)
    statistics = all_subsets(backend, search.graph, x, z, y, backend.deepest_level).statistic.ravel()
    # causal-learn tests a set once, so triples that share their best set tie exactly, and keep their order.
    order = np.argsort(statistics)
    starts = np.diff(statistics[order], prepend=-1) > backend.tie
    statistics[order] = statistics[order][starts][np.cumsum(starts) - 1]
    # In this form, as there, small p-values round to zero and tie as well.
    return 2 * (1 - ndtr(statistics.reshape(-1, 2)))
