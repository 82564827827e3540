"""Runs PC on half-samples, wherever a crew puts them."""

from collections.abc import Iterator
from contextlib import nullcontext
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from pc_gpu import fisher
from pc_gpu.analyses.effects import cause_bounds
from pc_gpu.arrays import Array
from pc_gpu.backends.crew import Site
from pc_gpu.backends.device import Device
from pc_gpu.backends.plan import Plan, plan_memory
from pc_gpu.config import MATRIX
from pc_gpu.constraints import Constraints
from pc_gpu.diagnostics import warn
from pc_gpu.inputs import MIN_SAMPLES, Dataset
from pc_gpu.learning import learn
from pc_gpu.names import Names
from pc_gpu.options import Options
from pc_gpu.problem import problems_on
from pc_gpu.result import Result
from pc_gpu.standardising import Standardised, require_finite_samples, standardise

FORWARD, BACKWARD, UNDIRECTED, KINDS = range(4)
# Small problems are searched as the independent parts of one with up to this many variables.
STACKED_VARIABLES = 768
# Of the whole data, times the resamples of a stack. It keeps a stack's time and memory small.
STACKED_ENTRIES = 1 << 22
LEAST_STACKED = 3
FEW_SAMPLES = 7


class Recipe(NamedTuple):
    """All that a worker needs. Resample i depends on nothing else but i."""

    dataset: Dataset
    constraints: Constraints
    groups: Array | None
    seed: int
    alpha: float
    options: Options
    target: int | None
    stack_scale: int = 1  # of STACKED_VARIABLES

    def to(self, xp: Any) -> "Recipe":
        return self._replace(dataset=self.dataset.to(xp))

    def samples(self, number: int) -> Array:
        rng, n = np.random.default_rng([self.seed, number]), self.dataset.n_samples
        if self.groups is None:
            return np.sort(rng.choice(n, n // 2, replace=False))
        labels = np.unique(self.groups)
        return np.flatnonzero(np.isin(self.groups, rng.choice(labels, len(labels) // 2, replace=False)))

    def check(self) -> None:
        require_finite_samples(self.dataset)
        sizes = np.ones(self.dataset.n_samples) if self.groups is None else np.unique_counts(self.groups).counts
        if (least := int(np.sort(sizes)[: len(sizes) // 2].sum())) < MIN_SAMPLES:
            unit = "samples" if self.groups is None else "group(s)"
            raise ValueError(
                f"half of the {len(sizes):,} {unit} can be {least} samples, and the test needs {MIN_SAMPLES}"
            )
        if least < FEW_SAMPLES:
            warn(
                f"a half can have only {least} samples, too few to test sets of more than "
                f"{fisher.deepest_level(least)}, so many edges will look stable that are not"
            )

    @property
    def per_stack(self) -> int:
        """Only a whole graph can be stopped early, and effects need a result of their own."""
        n, p = self.dataset.values.shape
        count = min(self.stack_scale * STACKED_VARIABLES // p, STACKED_ENTRIES // (n * p))
        is_plain = self.options.max_level is None and self.target is None and self.options.memory_limit is None
        return count if is_plain and count >= LEAST_STACKED else 1


class Outcome(NamedTuple):
    """Of one resample, or of a stack of them."""

    keys: Array  # per edge: (lower end * p + higher end) * KINDS + kind
    constants: Array
    duplicates: Array
    n_unoriented: int
    lower_bounds: Array | None  # per variable, of its standardised effect on the target


def plan_half(recipe: Recipe, half: Dataset, device: Device) -> Plan:
    values = recipe.dataset.values
    copies = 1.5 * (12 * values.nnz if half.is_sparse else values.nbytes)
    held = copies / 3 if device.name == "cpu" else 0 if half.is_sparse else copies
    return plan_memory(half, int(recipe.constraints.regulator.sum()), device, held)


def run_halves(site: Site, numbers: range) -> list[Outcome]:
    recipe, device = site.data, site.device
    halves = (recipe.dataset.take(recipe.samples(number)) for number in numbers)
    with device.resources.turn or nullcontext():
        if recipe.per_stack > 1:
            return list(_run_stacked(recipe, halves, device))
        return [
            _run(recipe, half, recipe.constraints, device, plan_half(recipe, half, device), None) for half in halves
        ]


def _run_stacked(recipe: Recipe, halves: Iterator[Dataset], device: Device) -> Iterator[Outcome]:
    """Blocks of a block-diagonal matrix part at level 0, so one search serves all that have the same thresholds."""
    p, parts = recipe.dataset.n_variables, [standardise(half, device, wants_matrix=True) for half in halves]
    for n, alike in groupby(
        sorted(parts, key=lambda part: part.effective_samples), lambda part: part.effective_samples
    ):
        blocks = list(alike)
        size = len(blocks) * p
        matrix = device.xp.zeros((size, size))
        for top, (correlations, _, _) in zip(range(0, size, p), blocks, strict=True):
            matrix[top : top + p, top : top + p] = correlations.formed(device.gram).table
        stacked = blocks[0].correlations._replace(table=matrix, form=MATRIX)
        known = Standardised(stacked, np.concatenate([block.scales for block in blocks]), n)
        dataset = Dataset(matrix, Names(recipe.dataset.names.labels * len(blocks), size, may_repeat=True), n)
        yield _run(recipe, dataset, recipe.constraints.repeated(len(blocks)), device, Plan(keeps_matrix=True), known)


def _run(
    recipe: Recipe, dataset: Dataset, constraints: Constraints, device: Device, plan: Plan, known: Standardised | None
) -> Outcome:
    with problems_on([device], plan, dataset, constraints, recipe.options, known) as pose:
        result = learn(pose(recipe.alpha), recipe.options, device.resources.progress)
    p, reduction = recipe.dataset.n_variables, result._reduction
    bounds = None if recipe.target is None else np.nan_to_num(cause_bounds(result, recipe.target, True)[:, 2])
    return Outcome(_keys(result, p), reduction.constants() % p, reduction.duplicates() % p, not result.oriented, bounds)


def _keys(result: Result, p: int) -> Array:
    graph, directed = result._graph, result._directed
    slots = graph.edge_slots()
    kinds = np.where(directed[slots], FORWARD, np.where(directed[graph.mirror[slots]], BACKWARD, UNDIRECTED))
    return (graph.owners[slots].astype(np.int64) % p * p + graph.indices[slots] % p) * KINDS + kinds
