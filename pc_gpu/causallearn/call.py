"""The drop-in's entry point: what it accepts, what it hands over, and the search."""

import time
from contextlib import closing
from numbers import Integral
from typing import Any

import numpy as np
from causallearn.graph.GraphClass import CausalGraph

from pc_gpu.causallearn.ancestry import trace_ancestry
from pc_gpu.causallearn.background import Background
from pc_gpu.causallearn.colliders import orient_colliders, tests_all_subsets
from pc_gpu.causallearn.marks import known_marks
from pc_gpu.causallearn.meek import apply_meek
from pc_gpu.causallearn.objects import build_causal_graph
from pc_gpu.config import MAX_EXHAUSTIVE_DEGREE
from pc_gpu.constraints import Constraints
from pc_gpu.diagnostics import warn
from pc_gpu.inputs import MIN_SAMPLES
from pc_gpu.names import Names
from pc_gpu.options import Options, check_alpha
from pc_gpu.problem import host_resources, open_problems
from pc_gpu.progress import Progress
from pc_gpu.skeleton import Search, find_skeleton
from pc_gpu.study import read_study

# The priorities that each uc_rule takes, with the one that -1 stands for first.
PRIORITIES = {0: (3, 0, 1, 2, 4), 1: (3, 0, 1, 2, 4), 2: (4, 2, 3)}


class RejectedError(ValueError, AssertionError):
    """causal-learn asserts most of its checks, so scripts may catch either."""


def pc(
    data: np.ndarray,
    alpha: float = 0.05,
    indep_test: str = "fisherz",
    stable: bool = True,
    uc_rule: int = 0,
    uc_priority: int = 2,
    mvpc: bool = False,
    correction_name: str = "MV_Crtn_Fisher_Z",
    background_knowledge: Any = None,
    verbose: bool = False,
    show_progress: bool = True,
    node_names: list[str] | None = None,
    max_k: int | None = None,
    **kwargs: Any,
) -> CausalGraph:
    """causal-learn's `pc`, with its dependence on column order. One more keyword is known: `backend`.

    Fisher's z with `stable=True` is accelerated. Anything else is handed to causal-learn, with a warning.
    """
    start, backend = time.time(), kwargs.pop("backend", "auto")

    def hand_over(what: str) -> CausalGraph:
        from causallearn.search.ConstraintBased.PC import pc as original

        warn(f"pc-gpu does not accelerate {what}, so causal-learn runs this call")
        rest = uc_rule, uc_priority, mvpc, correction_name, background_knowledge, verbose, show_progress
        return original(data, alpha, indep_test, stable, *rest, node_names, max_k, **kwargs)

    unsupported = {
        "mvpc": mvpc,
        f"indep_test={indep_test!r}": indep_test != "fisherz",
        "stable=False": not stable,
        f"max_k={max_k!r}": max_k is not None and not (isinstance(max_k, Integral) and max_k >= 0),
        "so few samples": np.ndim(data) == 2 and len(data) < MIN_SAMPLES,
    }
    if any(unsupported.values()):
        return hand_over(next(what for what, applies in unsupported.items() if applies))
    if uc_rule not in PRIORITIES:
        raise RejectedError(f"uc_rule must be 0, 1 or 2, not {uc_rule!r}")
    priority = PRIORITIES[uc_rule][0] if uc_priority == -1 else uc_priority
    if priority not in PRIORITIES[uc_rule]:
        raise RejectedError(f"uc_rule={uc_rule} takes a uc_priority among {[-1, *sorted(PRIORITIES[uc_rule])]}")
    background = Background(background_knowledge)

    def constrain(names: Names) -> Constraints:
        background.read(names.labels)
        return background.gaps()

    try:
        alpha = check_alpha(alpha)
        options = Options(backend=backend, names=node_names)
        with (
            closing(Progress(None if show_progress else False)) as bar,
            open_problems(read_study(np.asarray(data), options, constrain), options, bar) as pose,
        ):
            problem = pose(alpha)
            search = find_skeleton(problem.backend, max_k, bar)
            too_deep = _outruns_the_samples(search, problem.backend.deepest_level, max_k, uc_rule, priority)
            if not too_deep:
                bar.stage("orienting")
                marks, known = known_marks(search.graph, background.select(problem.reduction.searched))
                traced, definite = orient_colliders(marks, known, problem, search, uc_rule, priority)
                ancestry = trace_ancestry(search.graph.n_nodes, marks, traced, host_resources(options, bar).memory)
                apply_meek(search.graph, marks, ancestry, definite)
    except ValueError as error:
        raise RejectedError(str(error)) from None
    if too_deep:
        return hand_over("sets nearly as large as the sample")
    result = build_causal_graph(np.asarray(data), problem, search, marks, ancestry, definite, kwargs)
    result.PC_elapsed = time.time() - start
    return result


def _outruns_the_samples(search: Search, deepest: int, max_k: int | None, rule: int, priority: int) -> bool:
    """Whether causal-learn would go on to tests with no degree of freedom, whose outcome is its own affair."""
    degree = int(search.graph.degrees.max(initial=0))
    searches_on = len(search.levels) > deepest and degree > deepest + 1 and (max_k is None or max_k > deepest)
    return searches_on or (tests_all_subsets(rule, priority) and deepest < degree <= MAX_EXHAUSTIVE_DEGREE)
