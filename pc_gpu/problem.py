"""Turns what a user passes into a back end that is ready to search."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import closing, contextmanager
from numbers import Real
from typing import Any, NamedTuple

from pc_gpu import fisher
from pc_gpu.arrays import is_on_gpu
from pc_gpu.backends.base import Backend
from pc_gpu.backends.choice import check_backend, open_device, search_gains_from_gpu
from pc_gpu.backends.cuda.device import search_bytes
from pc_gpu.backends.gaussian import GaussianBackend
from pc_gpu.backends.plain import PlainBackend
from pc_gpu.constraints import Constraints
from pc_gpu.correlations import read_correlations
from pc_gpu.degenerate import Reduction, find_reduction
from pc_gpu.diagnostics import warn
from pc_gpu.inputs import read_dataset
from pc_gpu.names import Names
from pc_gpu.progress import Progress
from pc_gpu.sources import CustomTest

# The float64 matrix is kept while it is at most this many times the data; beyond, dot products are cheap.
MATRIX_TO_DATA = 8


class Problem(NamedTuple):
    backend: Backend  # over the searched nodes
    reduction: Reduction
    constraints: Constraints  # over the user's variables
    names: Names
    alpha: float
    n_samples: int | None


@contextmanager
def open_problem(
    data: Any,
    alpha: float,
    backend: str,
    names: Iterable[Hashable] | None,
    constrain: Callable[[Names], Constraints],
    progress: Progress,
) -> Iterator[Problem]:
    if not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise ValueError(f"alpha must be a number between 0 and 1, not {alpha!r}")
    check_backend(backend)
    progress.stage("input")
    critical = fisher.critical_value(float(alpha))
    tests: Backend
    if isinstance(data, CustomTest):
        if backend == "cuda":
            raise ValueError('an Oracle or a CustomTest runs in Python, so it cannot use backend="cuda"')
        labels = Names(data.names if names is None else names, data.n_variables)
        constraints = constrain(labels)
        tests = PlainBackend(data.fn, constraints, critical, progress)
        yield Problem(tests, Reduction.keep_all(data.n_variables), constraints, labels, float(alpha), None)
        return
    dataset = read_dataset(data, names)
    constraints, n, p = constrain(dataset.names), dataset.n_samples, dataset.n_variables
    gains = is_on_gpu(dataset.values) or search_gains_from_gpu(p, n)
    with closing(open_device(backend, gains, search_bytes(p, 0 if dataset.is_covariance else n), progress)) as device:
        correlations, constant = read_correlations(dataset, device.xp)
        reduction = find_reduction(correlations, constant, constraints.regulator, device.xp)
        _warn_of_degenerate_columns(reduction, dataset.names)
        searched = constraints
        if not reduction.is_identity:
            correlations = correlations.select(reduction.searched)
            searched = constraints.merge(reduction.node, len(reduction.searched))
        if not correlations.is_matrix and correlations.n_variables <= MATRIX_TO_DATA * n:
            correlations = correlations._replace(table=device.gram(correlations.table), is_matrix=True)
        with closing(GaussianBackend(correlations, n, searched, critical, device)) as tests:
            yield Problem(tests, reduction, constraints, dataset.names, float(alpha), n)
            if not is_on_gpu(dataset.values):
                tests.on_host()  # results that are kept must not fill the card


def _warn_of_degenerate_columns(reduction: Reduction, names: Names) -> None:
    for variables, fate in (
        (reduction.constants(), "constant column(s) get no edges"),
        (reduction.duplicates(), "column(s) duplicate another, and share its edges"),
    ):
        if len(variables):
            warn(f"{len(variables):,} {fate}: {names.describe(variables)}")
