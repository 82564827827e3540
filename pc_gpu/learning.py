"""One run from a problem to its result, for `pc` and for the analyses that repeat it."""

from typing import Any

from pc_gpu.checkpoint import Checkpoint
from pc_gpu.colliders import judge_triples, margin_tie
from pc_gpu.config import MAX_TRIPLES
from pc_gpu.diagnostics import warn
from pc_gpu.inputs import Dataset
from pc_gpu.options import Options, read_bytes
from pc_gpu.orientation import can_orient, orient, over_variables
from pc_gpu.problem import Problem
from pc_gpu.progress import OutOfTimeError, Progress
from pc_gpu.result import Result
from pc_gpu.skeleton import find_skeleton
from pc_gpu.study import Study


def learn(problem: Problem, options: Options, progress: Progress, checkpoint: Checkpoint | None = None) -> Result:
    backend, triples, arrows = problem.backend, None, None
    held = backend.memory.held
    search = find_skeleton(backend, options.max_level, progress, checkpoint)
    if can_orient(search, backend.constraints):
        try:
            progress.stage("collider evidence")
            backend.memory.require_triples(search.graph.count_triples(backend.constraints.leading_regulators))
            triples = judge_triples(backend, search, options.colliders, problem.reduction.searched, problem.names)
            progress.stage("arrows")
            arrows = orient(search.graph, triples, backend.constraints, margin_tie(backend), progress.update)
        except OutOfTimeError:
            if not progress.has_time_limit:
                raise
            triples = None
    progress.stage("result")
    backend.memory.held = held
    graph = over_variables(search.graph, arrows, problem.reduction, problem.constraints)
    return Result(problem, search, triples, graph, options.colliders)


def record_options(study: Study, options: Options, alpha: float, backend: str) -> dict[str, Any]:
    """What ran, as plain values. It is written into every output, so it holds no data and no paths."""
    knowledge, covariates = options.knowledge, study.source.covariates if isinstance(study.source, Dataset) else None
    counts = knowledge and {
        kind: len(given) for kind, given in vars(knowledge).items() if given is not None and len(given)
    }
    plain = "colliders", "layer", "missing", "correlation"
    numbers = {"max_level": int, "threads": int, "time_limit": float}
    return {
        "alpha": alpha,
        "backend": backend,
        **{name: getattr(options, name) for name in plain},
        "knowledge": counts or None,
        "covariates": covariates.names if covariates else None,
        **{name: None if (value := getattr(options, name)) is None else kind(value) for name, kind in numbers.items()},
        "memory_limit": read_bytes(options.memory_limit),
        "devices": None if options.devices is None else list(map(int, options.devices)),
        "checkpoint": options.checkpoint is not None,
        "client": options.client is not None,
    }


def finish(result: Result, study: Study, options: Options, progress: Progress) -> Result:
    """Note how a result came about, and tell the user of whatever cut it short."""
    result.options = record_options(study, options, result.alpha, result.backend)
    result.timings, search = progress.seconds_by_stage(), result._search
    last, unoriented = len(search.levels) - 1, ""
    if not result.oriented and can_orient(search, result._problem.backend.constraints):
        unoriented = (
            f"there was no time left to orient the edges, so all are undirected. max_level={last} takes that time"
        )
    elif not result.oriented:
        unoriented = (
            f"level {last} left {search.graph.count_triples():,} triples, more than the {MAX_TRIPLES:,} that are "
            "oriented after an early stop, so every edge is undirected. Go deeper or lower alpha"
        )
    if result.stopped_by == "time_limit":
        stopped = (
            f"time_limit={options.time_limit:g} ended the search after level {last}, so the graph has too many edges"
        )
        warn("; ".join(filter(None, [stopped, unoriented])))
    elif unoriented:
        warn(f"with max_level={last}, {unoriented}" if result.stopped_by else unoriented)
    return result
