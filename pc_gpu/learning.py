"""One run from a problem to its result, for `pc` and for the analyses that repeat it."""

from typing import Any

from pc_gpu.checkpoint import Checkpoint
from pc_gpu.colliders import judge_triples, margin_tie
from pc_gpu.config import MAX_TRIPLES
from pc_gpu.diagnostics import warn
from pc_gpu.inputs import Dataset
from pc_gpu.options import Options, read_bytes
from pc_gpu.orientation import orient, over_variables
from pc_gpu.problem import Problem
from pc_gpu.progress import OutOfTimeError, Progress
from pc_gpu.result import Result
from pc_gpu.skeleton import find_skeleton
from pc_gpu.study import Study


def learn(problem: Problem, options: Options, progress: Progress, checkpoint: Checkpoint | None = None) -> Result:
    backend, triples, arrows, obstacle = problem.backend, None, None, ""
    held = backend.memory.held
    search = find_skeleton(backend, options.max_level, progress, checkpoint)
    n_triples = search.graph.count_triples(backend.constraints.leading_regulators)
    try:
        if search.complete or n_triples <= MAX_TRIPLES:
            progress.stage("collider evidence")
            backend.memory.require_triples(n_triples)
            triples = judge_triples(backend, search, options.colliders, problem.reduction.searched, problem.names)
            progress.stage("arrows")
            arrows = orient(search.graph, triples, backend.constraints, margin_tie(backend), progress.update)
        else:
            obstacle = f"{n_triples:,} triples are left, and {MAX_TRIPLES:,} are the most. Go deeper or lower alpha"
    except OutOfTimeError:
        if not progress.has_time_limit:
            raise
        obstacle = f"there was no time left to orient them. max_level={len(search.levels) - 1} would take that time"
    except MemoryError as error:
        if search.complete:
            raise
        obstacle = str(error)
    progress.stage("result")
    backend.memory.held = held
    graph = over_variables(search.graph, arrows, problem.reduction, problem.constraints)
    result = Result(problem, search, None if obstacle else triples, graph, options.colliders)
    result._obstacle = obstacle
    return result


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
    result.timings, last = progress.seconds_by_stage(), len(result._search.levels) - 1
    notices = [f"all edges are undirected, because {result._obstacle}"] if result._obstacle else []
    if result.stopped_by == "time_limit":
        notices.insert(
            0, f"time_limit={options.time_limit:g} ended the search after level {last}, so there are too many edges"
        )
    elif result.stopped_by and notices:
        notices.insert(0, f"max_level={last} ended the search")
    if notices:
        warn("; ".join(notices))
    return result
