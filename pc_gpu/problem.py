"""Turns a study into back ends that are ready to search."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from pc_gpu import fisher
from pc_gpu.arrays import Array, is_on_gpu
from pc_gpu.backends.base import Backend
from pc_gpu.backends.choice import open_device, search_gains_from_gpu
from pc_gpu.backends.cpu.device import CpuDevice
from pc_gpu.backends.crew import Crew, LocalCrew, Site
from pc_gpu.backends.device import Device, Resources, Searcher
from pc_gpu.backends.gaussian import GaussianBackend
from pc_gpu.backends.plain import PlainBackend
from pc_gpu.backends.plan import Plan, plan_memory
from pc_gpu.backends.spread import Spread
from pc_gpu.constraints import Constraints
from pc_gpu.correlations import Correlations
from pc_gpu.degenerate import Reduction, find_reduction
from pc_gpu.diagnostics import warn
from pc_gpu.inputs import Dataset
from pc_gpu.machine import free_memory
from pc_gpu.memory import Budget
from pc_gpu.names import Names
from pc_gpu.options import Options, read_bytes
from pc_gpu.progress import Progress
from pc_gpu.sources import CustomTest
from pc_gpu.standardising import Standardised, standardise
from pc_gpu.study import Study

# With this many samples per variable, duplicates are found sooner in the matrix than in the rows.
MATRIX_FIRST = 8
# The host turns this many values into rows, and checks them for duplicates, sooner than a GPU can be told to.
HOST_ENTRIES = 150_000


class Problem(NamedTuple):
    backend: Backend  # over the searched nodes
    reduction: Reduction
    constraints: Constraints  # over the user's variables
    names: Names
    alpha: float
    n_samples: int | None
    effective_samples: int | None  # less the rank of the covariates
    scales: Array  # per variable: its standard deviation given the covariates


Pose = Callable[[float], Problem]


@contextmanager
def open_problems(study: Study, options: Options, progress: Progress) -> Iterator[Pose]:
    """Yields a function from alpha to its problem. All of them share the correlations."""
    resources, source = host_resources(options, progress), study.source
    if isinstance(source, CustomTest):
        progress.start_clock(options.time_limit)
        reduction, constraints = Reduction.keep_all(source.n_variables), study.constraints

        def pose(alpha: float) -> Problem:
            tests = PlainBackend(source.fn, constraints, fisher.critical_value(alpha), resources)
            return Problem(tests, reduction, constraints, study.names, alpha, None, None, np.ones(source.n_variables))

        yield pose
        return
    devices, plan = open_devices(
        source, partial(plan_memory, source, int(study.constraints.regulator.sum())), options, resources
    )
    progress.start_clock(options.time_limit)
    with problems_on(devices, plan, source, study.constraints, options, warns=True) as pose_on_devices:
        yield pose_on_devices


def host_resources(options: Options, progress: Progress, sharers: int = 1) -> Resources:
    return Resources(progress, Budget(read_bytes(options.memory_limit), free_memory, sharers=sharers), options.threads)


def gains_from_gpu(dataset: Dataset) -> bool:
    return is_on_gpu(dataset.values) or search_gains_from_gpu(dataset.n_variables, dataset.n_samples)


def open_devices(
    dataset: Dataset, plan_on: Callable[[Device], Plan], options: Options, resources: Resources
) -> tuple[list[Device], Plan]:
    limit = read_bytes(options.memory_limit)
    numbers = [None] if options.devices is None else options.devices
    devices = [open_device(options.backend, gains_from_gpu(dataset), resources, limit, number) for number in numbers]
    try:
        plans = [plan_on(device) for device in devices]
    except MemoryError:
        if options.backend != "auto" or options.devices is not None or devices[0].name == "cpu":
            raise
        devices = [CpuDevice(resources)]
        plans = [plan_on(devices[0])]
    return devices, min(plans, key=lambda plan: (plan.keeps_matrix, plan.tile or np.inf))


@contextmanager
def problems_on(
    devices: list[Device],
    plan: Plan,
    dataset: Dataset,
    constraints: Constraints,
    options: Options,
    known: Standardised | None = None,
    warns: bool = False,
) -> Iterator[Pose]:
    """`known` spares standardising the data."""
    device, posed = devices[0], []
    with ExitStack() as stack:
        for each in devices:
            stack.callback(each.release)
        stack.enter_context(device.activated())
        is_small = (
            not (plan.keeps_matrix or is_on_gpu(dataset.values)) and math.prod(dataset.values.shape) <= HOST_ENTRIES
        )
        preparer = CpuDevice(device.resources) if is_small else device
        correlations, scales, n = known or standardise(dataset, preparer, plan.keeps_matrix)
        if plan.keeps_matrix and MATRIX_FIRST * correlations.n_variables <= n:
            correlations = correlations.formed(device.gram)
        reduction, searched = find_reduction(correlations, scales == 0, constraints.regulator, preparer), constraints
        if not reduction.is_identity:
            if warns:
                warn_of_degenerate_columns(dataset.names, reduction.constants(), reduction.duplicates())
            if correlations.is_matrix:
                device.memory.require(correlations.table.nbytes, "setting columns aside", "Drop constant columns first")
            correlations = correlations.select(reduction.searched)
            searched = constraints.merge(reduction.node, len(reduction.searched))
        if plan.keeps_matrix:
            correlations = correlations.formed(device.gram)
        prepared, correlations = correlations, correlations.to(device.xp)
        tile = plan.tile if plan.tile and plan.tile < correlations.n_variables else None
        searcher = _combine(devices, tile, correlations, gains_from_gpu(dataset), options, stack)

        def pose(alpha: float) -> Problem:
            posed.append(GaussianBackend(correlations, n, searched, fisher.critical_value(alpha), searcher))
            return Problem(posed[-1], reduction, constraints, dataset.names, alpha, dataset.n_samples, n, scales)

        yield pose
        # Results that are kept must not fill the card.
        kept = prepared if is_on_gpu(dataset.values) else prepared.to(np)
        for backend in posed:
            backend.detach(kept)


def _combine(
    devices: list[Device], tile: int | None, correlations: Correlations, gains: bool, options: Options, stack: ExitStack
) -> Searcher:
    if tile is None and len(devices) == 1 and options.client is None:
        return devices[0]
    progress = devices[0].resources.progress
    copy = correlations.to(np) if len(devices) > 1 or options.client is not None else None
    sites = [Site(device, copy if i else correlations) for i, device in enumerate(devices)]
    local = stack.enter_context(closing(LocalCrew(sites, progress)))
    deep: Crew | None = local if len(devices) > 1 else None
    if options.client is not None:
        deep = stack.enter_context(closing(open_cluster(options, copy, gains, progress)))
    return Spread(devices[0], tile, local, deep)


def open_cluster(options: Options, source: object, gains: bool, progress: Progress) -> Crew:
    from pc_gpu.backends.cluster import ClusterCrew  # needs Dask

    return ClusterCrew(options.client, source, options.backend, gains, read_bytes(options.memory_limit), progress)


def warn_of_degenerate_columns(names: Names, constants: Array, duplicates: Array, when: str = "") -> None:
    for variables, fate in (
        (constants, "constant column(s) get no edges"),
        (duplicates, "column(s) duplicate another, and share its edges"),
    ):
        if len(variables):
            warn(f"{when}{len(variables):,} {fate}: {names.describe(variables)}")
