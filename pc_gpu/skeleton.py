"""The level loop of PC-stable."""

import time
from typing import NamedTuple

import numpy as np

from pc_gpu.backends.base import Backend
from pc_gpu.checkpoint import Checkpoint
from pc_gpu.forecast import Forecast, Level
from pc_gpu.graph.neighbours import Candidates, Neighbours
from pc_gpu.journal import Answer, Journal
from pc_gpu.memory import BYTES_PER_EDGE
from pc_gpu.progress import OutOfTimeError, Progress

# Level 0's graph can be listed in a second or two up to these sizes. Beyond, a time limit needs level 1.
QUICKLY_LISTED_VARIABLES, QUICKLY_LISTED_EDGES = 10_000, 5_000_000

Frozen = dict[int, tuple[Neighbours, Candidates]]  # what each level from 2 on started from


class Search(NamedTuple):
    graph: Neighbours
    frozen: Frozen
    levels: list[Level]
    complete: bool
    undefined_tests: bool


def find_skeleton(
    backend: Backend, max_level: int | None, progress: Progress, checkpoint: Checkpoint | None = None
) -> Search:
    p, constraints, journal = backend.n_variables, backend.constraints, Journal(checkpoint, progress)
    graph: Neighbours | None = None  # while the back end holds the dense graph of level 0
    frozen: Frozen = {}
    levels: list[Level] = []
    n_edges, has_tests, undefined = p * (p - 1) // 2, p > 1, False
    with progress.watched_by(Forecast(levels, frozen, progress), journal.record_work_if_due):
        while has_tests and (level := len(levels)) <= backend.deepest_level:
            if max_level is not None and level > max_level:
                break
            progress.stage(f"level {level}" if level < 2 else "deeper levels", f"level {level}, {n_edges:,} edges")
            can_stop = level > 1 or (level == 1 and progress.has_time_limit and _is_quickly_listed(backend, n_edges))
            answer = journal.recall(level) or _run_level(backend, level, frozen, can_stop, progress, journal)
            if answer is None:
                break
            if level == 0:
                n_edges, has_tests = answer.found.tolist()
            else:
                progress.stage("neighbour lists")
                graph = backend.neighbours(answer.found) if graph is None else graph.without(answer.found)
                candidates = constraints.possible_parents(graph)
                n_edges, has_tests = graph.n_edges, bool(graph.can_test(candidates, level + 1).any())
                frozen[level + 1] = graph, candidates
                backend.memory.held += graph.indices.nbytes + graph.mirror.nbytes
            levels.append(Level(level, n_edges, answer.tests, answer.seconds))
            progress.log("level {}: {:,} edges left after {:,} tests in {:.3f} s", *levels[-1])
            undefined |= answer.undefined
    frozen.pop(len(levels), None)
    if graph is None:
        progress.stage("neighbour lists")
        backend.memory.require_edges(n_edges)
        graph = Neighbours.from_edges(p, backend.marginal_edges())
    complete = not has_tests or len(levels) > backend.deepest_level
    return Search(graph, frozen, levels, complete, undefined or backend.met_undefined_early(graph))


def _is_quickly_listed(backend: Backend, n_edges: int) -> bool:
    is_small = backend.n_variables <= QUICKLY_LISTED_VARIABLES and n_edges <= QUICKLY_LISTED_EDGES
    return is_small and backend.memory.fits(n_edges * BYTES_PER_EDGE)


def _run_level(
    backend: Backend, level: int, frozen: Frozen, can_stop: bool, progress: Progress, journal: Journal
) -> Answer | None:
    """None if time ran out, and the search can stop before this level."""
    start, is_optional = time.perf_counter(), can_stop and progress.has_time_limit
    try:
        with progress.sparing_time(is_optional):
            if level == 0:
                n_edges, tests, has_tests = backend.marginal_level()
                answer = Answer(np.array([n_edges, has_tests]), tests)
            elif level == 1:
                answer = Answer(*backend.first_order_edges())
            else:
                progress.update(0)
                answer = Answer(*backend.separable(*frozen[level], level))
    except BaseException as error:
        journal.record_work()
        if is_optional and isinstance(error, OutOfTimeError):
            return None
        raise
    answer = answer._replace(seconds=time.perf_counter() - start)
    journal.record(level, answer)
    return answer
