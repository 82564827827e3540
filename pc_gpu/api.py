"""`pc`: from data to a CPDAG."""

import warnings
from collections.abc import Hashable, Iterable
from contextlib import ExitStack, closing
from numbers import Real
from typing import Any

from pc_gpu import fisher
from pc_gpu.arrays import is_on_gpu
from pc_gpu.backends.base import Backend
from pc_gpu.backends.choice import check_backend, open_device, search_gains_from_gpu
from pc_gpu.backends.cuda.device import search_bytes
from pc_gpu.backends.device import Device
from pc_gpu.backends.gaussian import GaussianBackend
from pc_gpu.backends.plain import PlainBackend
from pc_gpu.config import MAX_TRIPLES
from pc_gpu.correlations import Correlations, read_correlations
from pc_gpu.degenerate import Reduction, find_reduction
from pc_gpu.diagnostics import PCWarning
from pc_gpu.inputs import Dataset, read_dataset
from pc_gpu.names import Names
from pc_gpu.orientation import can_orient, orient
from pc_gpu.progress import Progress
from pc_gpu.result import Result
from pc_gpu.skeleton import find_skeleton
from pc_gpu.sources import CustomTest, check_count

# The float64 matrix is kept while it is at most this many times the data; beyond, dot products are cheap.
MATRIX_TO_DATA = 8


def pc(
    data: Any,
    alpha: float = 0.05,
    *,
    backend: str = "auto",
    max_level: int | None = None,
    names: Iterable[Hashable] | None = None,
    progress: bool | None = None,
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
    """
    if not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise ValueError(f"alpha must be a number between 0 and 1, not {alpha!r}")
    if max_level is not None:
        check_count("max_level", max_level, 0)
    check_backend(backend)
    critical = fisher.critical_value(float(alpha))
    with ExitStack() as stack:
        bar = stack.enter_context(closing(Progress(progress)))
        bar.stage("input")
        tests: Backend
        if isinstance(data, CustomTest):
            if backend == "cuda":
                raise ValueError('an Oracle or a CustomTest runs in Python, so it cannot use backend="cuda"')
            labels, n_samples = Names(data.names if names is None else names, data.n_variables), None
            reduction = Reduction.keep_all(data.n_variables)
            tests = PlainBackend(data.fn, data.n_variables, critical, bar)
        else:
            dataset = read_dataset(data, names)
            labels, n_samples, p = dataset.names, dataset.n_samples, dataset.n_variables
            gains = is_on_gpu(dataset.values) or search_gains_from_gpu(p, n_samples)
            device = stack.enter_context(
                closing(open_device(backend, gains, search_bytes(p, len(dataset.values)), bar))
            )
            correlations, reduction = _prepare(dataset, device)
            _warn_of_degenerate_columns(reduction, labels)
            tests = GaussianBackend(correlations, n_samples, critical, device)
        stack.callback(tests.close)
        search = find_skeleton(tests, max_level, bar)
        arrows = orient(tests, search, bar) if can_orient(search) else None
        bar.stage("result")
    if arrows is None:
        warnings.warn(
            f"max_level={max_level} left {search.graph.count_triples():,} triples, more than the {MAX_TRIPLES:,} that "
            "are oriented after an early stop, so every edge is undirected. Raise max_level or lower alpha",
            PCWarning,
            stacklevel=2,
        )
    result = Result(tests, search, arrows, reduction, labels, float(alpha), n_samples)
    result.timings = bar.seconds_by_stage()
    return result


def _prepare(dataset: Dataset, device: Device) -> tuple[Correlations, Reduction]:
    correlations, constant = read_correlations(dataset, device.xp)
    reduction = find_reduction(correlations, constant, device.xp)
    correlations = correlations.select(reduction.searched)
    if not correlations.is_matrix and correlations.n_variables <= MATRIX_TO_DATA * dataset.n_samples:
        correlations = correlations._replace(table=device.gram(correlations.table), is_matrix=True)
    return correlations, reduction


def _warn_of_degenerate_columns(reduction: Reduction, names: Names) -> None:
    for variables, fate in (
        (reduction.constants(), "constant column(s) get no edges"),
        (reduction.duplicates(), "column(s) duplicate another, and share its edges"),
    ):
        if len(variables):
            warnings.warn(f"{len(variables):,} {fate}: {names.describe(variables)}", PCWarning, stacklevel=3)
