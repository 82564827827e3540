"""The level loop of PC-stable."""

import time
from typing import NamedTuple

from pc_gpu.backends.base import Backend
from pc_gpu.graph.neighbours import Candidates, Neighbours
from pc_gpu.progress import Progress


class Level(NamedTuple):
    level: int
    edges: int
    tests: int
    seconds: float


class Search(NamedTuple):
    graph: Neighbours
    frozen: dict[int, tuple[Neighbours, Candidates]]  # what each level from 2 on started from
    levels: list[Level]
    complete: bool
    undefined_tests: bool


def find_skeleton(backend: Backend, max_level: int | None, progress: Progress) -> Search:
    p, constraints = backend.n_variables, backend.constraints
    graph: Neighbours | None = None  # while the back end holds the dense graph of level 0
    frozen: dict[int, tuple[Neighbours, Candidates]] = {}
    levels: list[Level] = []
    n_edges, has_tests, complete, undefined = p * (p - 1) // 2, p > 1, True, False
    while has_tests and (level := len(levels)) <= backend.deepest_level:
        if max_level is not None and level > max_level:
            complete = False
            break
        progress.stage(f"level {level}" if level < 2 else "deeper levels", f"level {level}, {n_edges:,} edges")
        start = time.perf_counter()
        if level == 0:
            n_edges, tests, has_tests = backend.marginal_level()
        else:
            if graph is None:
                edges, tests = backend.first_order_edges()
                progress.stage("neighbour lists")
                graph = Neighbours.from_edges(p, edges)
            else:
                separated, tests, met_undefined = backend.separable(*frozen[level], level)
                progress.stage("neighbour lists")
                graph, undefined = graph.without(separated), undefined or met_undefined
            candidates = constraints.possible_parents(graph)
            n_edges, has_tests = graph.n_edges, bool(graph.can_test(candidates, level + 1).any())
            frozen[level + 1] = graph, candidates
        levels.append(Level(level, n_edges, tests, time.perf_counter() - start))
    frozen.pop(len(levels), None)
    if graph is None:
        progress.stage("neighbour lists")
        graph = Neighbours.from_edges(p, backend.marginal_edges())
    return Search(graph, frozen, levels, complete, undefined or backend.met_undefined_early(graph))
