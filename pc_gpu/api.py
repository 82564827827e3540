"""`pc`: from data to a CPDAG."""

from collections.abc import Hashable, Iterable
from contextlib import closing
from functools import partial
from typing import Any

from pc_gpu.colliders import check_rule, judge_triples, margin_tie
from pc_gpu.config import MAX_TRIPLES
from pc_gpu.diagnostics import warn
from pc_gpu.knowledge import Knowledge, read_knowledge
from pc_gpu.orientation import can_orient, orient
from pc_gpu.problem import open_problem
from pc_gpu.progress import Progress
from pc_gpu.result import Result
from pc_gpu.skeleton import find_skeleton
from pc_gpu.sources import check_count


def pc(
    data: Any,
    alpha: float = 0.05,
    *,
    backend: str = "auto",
    max_level: int | None = None,
    names: Iterable[Hashable] | None = None,
    progress: bool | None = None,
    colliders: str = "margin",
    knowledge: Knowledge | None = None,
) -> Result:
    """Learn a CPDAG with PC-stable and Fisher's z test.

    Args:
        data: Samples x variables, as a NumPy, CuPy or SciPy sparse array or a DataFrame. It is never modified.
            A `Covariance`, an `Oracle` or a `CustomTest` can stand in its place.
        alpha: The significance level of each test. A smaller one gives a sparser graph, sooner.
        backend: "cuda", "cpu", or "auto", which takes a usable GPU unless the problem is too small to gain.
        max_level: The largest conditioning set. By default there is no limit.
        names: One per variable. By default a DataFrame's columns, or else X1, X2, ...
        progress: Whether to show a bar. By default it appears on slow runs in a terminal or a notebook.
        colliders: The rule for unshielded triples: "margin", "sepset", "conservative" or "majority".
        knowledge: What is known beforehand of regulators, order, arrows and gaps.
    """
    if max_level is not None:
        check_count("max_level", max_level, 0)
    check_rule(colliders)
    with (
        closing(Progress(progress)) as bar,
        open_problem(data, alpha, backend, names, partial(read_knowledge, knowledge), bar) as problem,
    ):
        tests, triples, arrows = problem.backend, None, None
        search = find_skeleton(tests, max_level, bar)
        if can_orient(search, tests.constraints):
            bar.stage("collider evidence")
            triples = judge_triples(tests, search, colliders, problem.reduction.searched, problem.names)
            bar.stage("arrows")
            arrows = orient(search.graph, triples, tests.constraints, margin_tie(tests))
        bar.stage("result")
    if arrows is None:
        warn(
            f"max_level={max_level} left {search.graph.count_triples():,} triples, more than the {MAX_TRIPLES:,} that "
            "are oriented after an early stop, so every edge is undirected. Raise max_level or lower alpha"
        )
    result = Result(problem, search, colliders, triples, arrows)
    result.timings = bar.seconds_by_stage()
    return result
