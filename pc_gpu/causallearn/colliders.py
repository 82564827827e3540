"""causal-learn's three collider rules (`uc_rule`) and five ways to settle their clashes (`uc_priority`)."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from pc_gpu.arrays import Array
from pc_gpu.causallearn.marks import MarkedGraph
from pc_gpu.colliders import require_low_degrees
from pc_gpu.evidence import all_subsets
from pc_gpu.problem import Problem
from pc_gpu.sepsets import recorded_evidence
from pc_gpu.skeleton import Search

SEPSET, MAX_P, DEFINITE_MAX_P = range(3)
OVERWRITE, BOTH_WAYS, FIRST_STAYS, BY_P_WITH, BY_P_WITHOUT = range(5)

Triple = tuple[int, int, int]


class Definite(NamedTuple):
    """The verdicts that uc_rule 2 passes to Meek's rules."""

    colliders: list[Triple]
    noncolliders: list[Triple]


def tests_all_subsets(rule: int, priority: int) -> bool:
    return rule != SEPSET or priority in (BY_P_WITH, BY_P_WITHOUT)


def orient_colliders(graph: MarkedGraph, problem: Problem, search: Search, rule: int, priority: int) -> Definite | None:
    paths, shielded = graph.paths()
    triples = paths[~shielded & (paths[:, 0] < paths[:, 2])]
    noncolliders = triples[:0]
    if rule == SEPSET:
        x, y, z = triples.T
        # A pair that knowledge removed has the empty sepset.
        tested, chosen = ~problem.backend.constraints.excludes(x, z), np.ones(len(x), bool)
        chosen[tested] = ~recorded_evidence(
            problem.backend, search, x[tested], z[tested], y[tested], every=True
        ).has_via
        triples = triples[chosen]
    if tests_all_subsets(rule, priority):
        without_y, with_y = _largest_p_values(problem, search, triples).T
        chosen = np.full(len(triples), rule == SEPSET) | (without_y > with_y)
        if rule == DEFINITE_MAX_P:
            noncolliders = triples[~chosen & (without_y <= problem.alpha)]
            chosen &= with_y <= problem.alpha
        keys = {BY_P_WITH: with_y, BY_P_WITHOUT: -without_y}.get(priority, np.zeros(len(triples)))
        triples = triples[chosen][np.argsort(keys[chosen], kind="stable")]

    applied = []
    for x, y, z in zip(*triples.T.tolist(), strict=True):
        yields = priority >= FIRST_STAYS and (graph.is_arrow(y, x) or graph.is_arrow(y, z))
        if yields or not (graph.may_point(x, y) and graph.may_point(z, y)):
            continue
        applied.append((x, y, z))
        for parent in x, z:
            if priority != BOTH_WAYS or (parent, y) not in graph.heads:
                graph.point(parent, y, keep_reverse=priority == BOTH_WAYS)
    return Definite(applied, list(map(tuple, noncolliders.tolist()))) if rule == DEFINITE_MAX_P else None


def _largest_p_values(problem: Problem, search: Search, triples: Array) -> Array:
    """Over all subsets of the ends' neighbours: without the middle node, and with it."""
    backend, (x, y, z) = problem.backend, triples.T
    blame = problem.reduction.searched, problem.names, "this uc_rule or uc_priority", "Use uc_rule=0, uc_priority=2"
    require_low_degrees(search.graph.degrees, np.append(x, z), *blame)
    statistics = all_subsets(backend, search.graph, x, z, y, backend.deepest_level).statistic.ravel()
    # causal-learn tests a set once, so triples that share their best set tie exactly, and keep their order.
    order = np.argsort(statistics)
    starts = np.diff(statistics[order], prepend=-1) > backend.tie
    statistics[order] = statistics[order][starts][np.cumsum(starts) - 1]
    # In this form, as there, small p-values round to zero and tie as well.
    return 2 * (1 - ndtr(statistics.reshape(-1, 2)))
