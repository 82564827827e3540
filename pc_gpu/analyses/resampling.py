"""`stability`: PC on many half-samples."""

import threading
from collections.abc import Hashable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

import numpy as np

from pc_gpu.analyses.frequencies import Stability, Tally
from pc_gpu.analyses.halves import Outcome, Recipe, plan_half, run_halves
from pc_gpu.backends.cpu.device import CpuDevice
from pc_gpu.backends.crew import Crew, LocalCrew, Site
from pc_gpu.backends.device import Device
from pc_gpu.backends.splitting import SHARES_EACH
from pc_gpu.checkpoint import Checkpoint, digest, identify
from pc_gpu.diagnostics import warn
from pc_gpu.forecast import in_words
from pc_gpu.inputs import Dataset
from pc_gpu.jit import working_clock
from pc_gpu.learning import record_options
from pc_gpu.machine import usable_cpus
from pc_gpu.options import DEFAULT_ALPHA, DEFAULT_RESAMPLES, Options, check_alpha, check_count
from pc_gpu.problem import gains_from_gpu, host_resources, open_cluster, open_devices, warn_of_degenerate_columns
from pc_gpu.progress import OutOfTimeError, Progress
from pc_gpu.study import read_study

# Larger problems keep all threads busy one at a time, so there is no reason to hold several.
SIDE_BY_SIDE_BYTES = 2e9
QUICK_VARIABLES, QUICK_SAMPLES, MOST_PER_JOB = 5000, 300, 5
# A GPU spends a small search waiting for the host, so it takes larger stacks, if it has ample room for them.
GPU_STACK_SCALE, GPU_STACK_BYTES = 12, 3e9


def stability(
    data: Any,
    alpha: float = DEFAULT_ALPHA,
    *,
    n_resamples: int = DEFAULT_RESAMPLES,
    seed: int = 0,
    groups: Any = None,
    target: Hashable | None = None,
    top: int | None = None,
    **options: Any,
) -> Stability:
    """How often each edge is found in half-samples, drawn without replacement.

    Args:
        seed: The same one gives the same answer on any back end.
        groups: A label per sample, or the name of a column. Half of the groups are drawn, each whole.
        target: A variable whose causes are also ranked in each resample (CStaR); see `Stability.causes`.
        top: How many causes each resample selects. By default the square root of the number of variables.
        options: As for `pc`. `time_limit` and `checkpoint` count in finished resamples.
    """
    alpha, chosen = check_alpha(alpha), Options(**options)
    n_resamples, seed = check_count("n_resamples", n_resamples, 1), check_count("seed", seed, 0)
    if top is not None and target is None:
        raise ValueError("top counts the causes of a target, and no target is given")
    with closing(Progress(chosen.progress)) as progress, ExitStack() as stack:
        study = read_study(data, chosen, groups=groups)
        dataset, p = study.source, len(study.names)
        if not isinstance(dataset, Dataset) or dataset.is_covariance:
            raise ValueError("stability draws samples, so it needs the data itself")
        try:
            index = None if target is None else study.names.index(target)
        except LookupError as error:
            raise ValueError(f"the target is not among the variables that are searched: {error.args[0]}") from None
        top = round(p**0.5) if top is None else check_count("top", top, 1)
        each = Options(max_level=chosen.max_level, colliders=chosen.colliders, memory_limit=chosen.memory_limit)
        recipe = Recipe(dataset, study.constraints, study.groups, seed, alpha, each, index)
        recipe.check()
        checkpoint = None
        if chosen.checkpoint is not None:
            own = {
                "alpha": alpha,
                "max_level": each.max_level and int(each.max_level),
                "n_resamples": n_resamples,
                "seed": seed,
                "groups": None if study.groups is None else digest([study.groups]),
                "target": index,
                "top": top,
            }
            checkpoint = Checkpoint(chosen.checkpoint, identify(study, chosen, "stability") | own)
        tally = Tally(p, top, checkpoint.arrays if checkpoint else {})
        crew, backend, recipe = _open_crew(recipe, n_resamples, chosen, progress, stack)
        progress.start_clock(chosen.time_limit)
        with suppress(OutOfTimeError), progress.sparing_time(True):
            _count(tally, _per_job(recipe, -(-n_resamples // crew.size)), n_resamples, crew, progress, checkpoint)
    if not tally.n_resamples:
        raise TimeoutError(f"time_limit={chosen.time_limit:g} ran out before the first resample was finished")
    if tally.n_resamples < n_resamples:
        warn(f"time_limit={chosen.time_limit:g} ended the run after {tally.n_resamples} of {n_resamples} resamples")
    if tally.n_unoriented:
        warn(
            f"max_level left {tally.n_unoriented} resample(s) too dense to orient, and their edges count as undirected"
        )
    constants, duplicates = map(np.flatnonzero, tally.degenerate)
    warn_of_degenerate_columns(study.names, constants, duplicates, "in one or more resamples, ")
    record = record_options(study, chosen, alpha, backend) | {"n_resamples": tally.n_resamples, "seed": seed}
    record |= {"groups": groups is not None} | (
        {} if index is None else {"target": str(study.names.labels[index]), "top": top}
    )
    return Stability(tally, study.names, study.constraints, index, record, tally.n_resamples == n_resamples)


def _open_crew(
    recipe: Recipe, count: int, options: Options, progress: Progress, stack: ExitStack
) -> tuple[Crew, str, Recipe]:
    """The crew, the name of its back end, and the recipe as it suits them."""
    half = recipe.dataset.take(recipe.samples(0))
    if options.client is not None:
        cluster = open_cluster(options, recipe.to(np), gains_from_gpu(half), progress)
        return stack.enter_context(closing(cluster)), "cluster", recipe
    devices, _ = open_devices(half, partial(plan_half, recipe, half), options, host_resources(options, progress))
    if devices[0].name == "cpu":
        devices = _share_cpus(recipe, half, -(-count // recipe.per_stack), options, progress) or devices
    # A time limit or a checkpoint keeps only finished stacks.
    elif options.time_limit is options.checkpoint is None and all(one.memory.fits(GPU_STACK_BYTES) for one in devices):
        recipe = recipe._replace(stack_scale=GPU_STACK_SCALE)
    # A GPU can read another's arrays only through the host.
    sites = [Site(device, recipe.to(np) if len(devices) > 1 else recipe) for device in devices]
    return stack.enter_context(closing(LocalCrew(sites, progress))), devices[0].name, recipe


def _share_cpus(recipe: Recipe, half: Dataset, n_jobs: int, options: Options, progress: Progress) -> list[Device]:
    """As many devices as can work side by side without tiles."""
    threads, turn = options.threads or usable_cpus(), threading.Lock()
    count = min(threads, n_jobs, int(SIDE_BY_SIDE_BYTES / (10 * half.n_variables**2)))
    while count > 1:
        shares = (
            host_resources(options, progress, count)._replace(threads=threads // count, turn=turn) for _ in range(count)
        )
        devices: list[Device] = [CpuDevice(share) for share in shares]
        with suppress(MemoryError):
            if all(plan_half(recipe, half, device).tile is None for device in devices):
                return devices
        count //= 2
    return []


def _per_job(recipe: Recipe, each: int) -> int:
    """Quick resamples go several to a job, since a GPU waits while they are handed out and counted."""
    is_quick = recipe.dataset.n_variables <= QUICK_VARIABLES and recipe.dataset.n_samples <= QUICK_SAMPLES
    if recipe.per_stack > 1 or not is_quick:
        return min(recipe.per_stack, each)
    return min(max(each // SHARES_EACH, 1), MOST_PER_JOB)


def _count(tally: Tally, step: int, total: int, crew: Crew, progress: Progress, checkpoint: Checkpoint | None) -> None:
    """In the order of their numbers, so that sums repeat exactly, and a run that is cut short is a shorter run."""
    first, start = tally.n_resamples, working_clock()
    batches = [range(number, min(number + step, total)) for number in range(first, total, step)]
    early: dict[int, tuple[range, list[Outcome]]] = {}

    def save() -> None:
        if checkpoint is not None:
            checkpoint.arrays = tally.arrays()
            checkpoint.save()

    progress.stage("resamples")
    try:
        with closing(crew.map(run_halves, ((batch, (batch,)) for batch in batches), len(batches))) as answers:
            for batch, outcomes in answers:
                early[batch.start], before = (batch, outcomes), tally.n_resamples
                while tally.n_resamples in early:
                    numbers, due = early.pop(tally.n_resamples)
                    tally.add(due, len(numbers))
                if done := tally.n_resamples - first:
                    progress.note = f"about {in_words((working_clock() - start) * (total - first - done) / done)} left"
                if 10 * tally.n_resamples // total > 10 * before // total:
                    progress.log("{:,} of {:,} resamples done", tally.n_resamples, total)
                if checkpoint is not None and checkpoint.is_due:
                    save()
    finally:
        if tally.n_resamples > first:
            save()
