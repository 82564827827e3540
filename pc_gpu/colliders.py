"""Judges each unshielded triple x - y - z by one of the collider rules."""

from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.base import Backend
from pc_gpu.config import MARGIN_TIE, MAX_EXHAUSTIVE_DEGREE, NO_EVIDENCE
from pc_gpu.constraints import Constraints
from pc_gpu.evidence import all_subsets, set_size_limit, small_subsets
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.names import Names
from pc_gpu.sepsets import evidence_among_neighbours, recorded_evidence
from pc_gpu.skeleton import Search

VERDICTS = ("noncollider", "collider", "ambiguous")
NONCOLLIDER, COLLIDER, AMBIGUOUS = range(3)
EXHAUSTIVE_RULES = ("conservative", "majority")


class Triples(NamedTuple):
    slots: Array  # of y -> x and y -> z
    verdict: Array
    margin: Array  # the least statistic among sets with y, minus the least among sets without; NaN if untested
    in_sepset: Array
    separating: Array  # how many of the tested subsets separate: without y, and with it


def margin_tie(backend: Backend) -> float:
    return max(MARGIN_TIE, backend.tie)


def require_low_degrees(degrees: Array, ends: Array, variables: Array, names: Names, rule: str, advice: str) -> None:
    """Refuse before any of 2^degree subsets is tested."""
    hubs = np.unique(ends[degrees[ends] > MAX_EXHAUSTIVE_DEGREE])
    if len(hubs):
        raise ValueError(
            f"{rule} tests every subset of a variable's neighbours, so it takes at most {MAX_EXHAUSTIVE_DEGREE} of "
            f"them, and these have up to {degrees[hubs].max()}: {names.describe(variables[hubs])}. {advice}"
        )


def _untested(slots: Array) -> Triples:
    count = len(slots)
    evidence = np.full(count, np.nan), np.zeros(count, bool), np.zeros((count, 2), np.int64)
    return Triples(slots, np.full(count, NONCOLLIDER, np.int8), *evidence)


def with_target_pairs(triples: Triples, graph: Neighbours, knowledge: Constraints) -> Triples:
    """Add the triples that `judge_triples` leaves out."""
    rest = _untested(graph.unshielded_triples(lowest=knowledge.leading_regulators))
    return Triples(*map(np.concatenate, zip(triples, rest, strict=True)))


def judge_triples(backend: Backend, search: Search, rule: str, variables: Array, names: Names) -> Triples:
    """`variables` and `names` say which variable each node is, for messages."""
    graph, knowledge = search.graph, backend.constraints
    # Two targets of one regulator can be no collider, and a short regulator list makes millions of such triples.
    slots = graph.unshielded_triples(below=knowledge.leading_regulators)
    x, z, y = graph.indices[slots[:, 0]], graph.indices[slots[:, 1]], graph.indices[graph.mirror[slots[:, 0]]]
    tested: Array | slice = slice(None)
    if knowledge.is_empty:
        forced = excluded = np.zeros(len(slots), bool)
    else:
        # Knowledge alone decides where it forces a collider, or rules one out for a pair that no test separated.
        excluded, forced = knowledge.excludes(x, z), ~knowledge.allows(y, x) & ~knowledge.allows(y, z)
        tested = np.flatnonzero(~forced & (~excluded | (knowledge.allows(x, y) & knowledge.allows(z, y))))
        x, z, y, excluded = x[tested], z[tested], y[tested], excluded[tested]
    if rule in EXHAUSTIVE_RULES:
        advice = 'Use colliders="margin", or a smaller alpha'
        require_low_degrees(graph.degrees, np.append(x, z), variables, names, f'colliders="{rule}"', advice)
    judged = _judge(backend, search, rule, x, z, y, excluded) if len(x) else _untested(slots[:0])[1:]
    if len(x) == len(slots):
        return Triples(slots, *judged)
    triples = _untested(slots)
    triples.verdict[forced] = COLLIDER
    for column, values in zip(triples[1:], judged, strict=True):
        column[tested] = values
    return triples


def _judge(
    backend: Backend, search: Search, rule: str, x: Array, z: Array, y: Array, excluded: Array
) -> tuple[Array, ...]:
    """The columns of Triples after the first. `excluded` flags the ends that knowledge keeps apart."""
    graph, max_size = search.graph, set_size_limit(backend, search)
    subsets = (all_subsets if rule in EXHAUSTIVE_RULES else small_subsets)(backend, graph, x, z, y, max_size)
    if not excluded.any():
        sepset, in_sepset = recorded_evidence(backend, search, x, z, y)
    else:
        sepset, in_sepset, kept = np.empty(len(x)), np.empty(len(x), bool), ~excluded
        sepset[kept], in_sepset[kept] = recorded_evidence(backend, search, x[kept], z[kept], y[kept])
        unrecorded = x[excluded], z[excluded], y[excluded]
        sepset[excluded], in_sepset[excluded] = evidence_among_neighbours(backend, graph, *unrecorded, max_size)
    (without_y, with_y), (n_without, n_with) = subsets.statistic.T, subsets.separating.T
    margin = np.where(in_sepset, np.minimum(with_y, sepset) - without_y, with_y - np.minimum(without_y, sepset))
    if rule == "conservative":
        is_collider, is_ambiguous = n_with == 0, (n_with == 0) == (n_without == 0)
    elif rule == "majority":
        is_collider, is_ambiguous = n_with < n_without, n_with == n_without
    else:
        is_collider = margin > margin_tie(backend) if rule == "margin" else ~in_sepset
        is_ambiguous = excluded & (sepset == NO_EVIDENCE)
    verdict = is_collider * np.int8(COLLIDER)
    verdict[is_ambiguous] = AMBIGUOUS
    return verdict, margin, in_sepset, subsets.separating
