"""From a user's data and options to the samples, variables and knowledge that a search gets."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pc_gpu.arrays import Array, to_host
from pc_gpu.constraints import Constraints
from pc_gpu.covariates import encode_covariates, split_annotations
from pc_gpu.diagnostics import warn
from pc_gpu.inputs import MIN_SAMPLES, Dataset, read_dataset
from pc_gpu.knowledge import read_knowledge
from pc_gpu.names import Names, first_few
from pc_gpu.options import Options
from pc_gpu.sources import Covariance, CustomTest

_FOR_SAMPLES = ("layer", "missing", "covariates", "correlation")
_FOR_NUMBERS = ("memory_limit", "checkpoint", "devices", "client")


class Study(NamedTuple):
    source: Dataset | CustomTest
    names: Names
    constraints: Constraints
    groups: Array | None = None  # per sample: the number of its group


def read_study(
    data: Any, options: Options, constrain: Callable[[Names], Constraints] | None = None, groups: Any = None
) -> Study:
    """`constrain` stands in for the option `knowledge`."""
    constrain = constrain or (lambda names: read_knowledge(options.knowledge, names))
    if isinstance(data, CustomTest):
        _refuse(options, _FOR_SAMPLES + _FOR_NUMBERS, "an Oracle or a CustomTest")
        if options.backend == "cuda":
            raise ValueError('an Oracle or a CustomTest runs in Python, so it cannot use backend="cuda"')
        names = Names(data.names if options.names is None else options.names, data.n_variables)
        return Study(data, names, constrain(names))
    if isinstance(data, Covariance):
        _refuse(options, _FOR_SAMPLES, "a Covariance, which has no samples")
    annotations, own_columns = {}, []
    for what, given in ("covariates", options.covariates), ("groups", groups):
        if given is not None:
            columns, annotations[what] = split_annotations(data, given, what)
            own_columns += columns
    dataset = read_dataset(data.drop(columns=own_columns) if own_columns else data, options.names, options.layer)
    covariates = encode_covariates(annotations["covariates"]) if "covariates" in annotations else None
    dataset = dataset._replace(covariates=covariates, correlation=options.correlation)
    constraints, numbers = constrain(dataset.names), None if groups is None else _number_groups(annotations["groups"])
    if options.missing == "drop_samples":
        kept = _complete_samples(dataset)
        if len(kept) < dataset.n_samples:
            dataset, numbers = dataset.take(kept), None if numbers is None else numbers[kept]
    elif covariates is not None and (gaps := np.isnan(covariates.values).any(axis=0)).any():
        culprits = first_few([name for name, has_gap in zip(covariates.names, gaps, strict=True) if has_gap])
        raise ValueError(f'these covariates have missing values: {culprits}. Fill them, or use missing="drop_samples"')
    elif options.missing == "drop_variables":
        dataset, constraints = _complete_variables(dataset, constraints)
    return Study(dataset, dataset.names, constraints, numbers)


def _refuse(options: Options, names: tuple[str, ...], source: str) -> None:
    for name in names:
        value, default = getattr(options, name), getattr(Options, name)
        if value is not None and (default is None or value != default):
            raise ValueError(f"{name} does not apply to {source}")


def _number_groups(table: Any) -> Array:
    if table.shape[1] != 1 or table.isna().any(axis=None):
        raise ValueError("groups must have exactly one label per sample, and none missing")
    return table.iloc[:, 0].factorize()[0]


def _has_gaps(dataset: Dataset, axis: int) -> Array:
    """Per sample (axis 0) or per variable (axis 1)."""
    values = dataset.values
    if not dataset.is_sparse:
        return to_host(np.isnan(values).any(axis=1 - axis))
    gaps = np.flatnonzero(np.isnan(values.data))
    places = values.indices[gaps] if axis else np.searchsorted(values.indptr, gaps, side="right") - 1
    return np.bincount(places, minlength=values.shape[axis]) > 0


def _complete_samples(dataset: Dataset) -> Array:
    gaps, n = _has_gaps(dataset, 0), dataset.n_samples
    if dataset.covariates is not None:
        gaps |= np.isnan(dataset.covariates.values).any(axis=1)
    if n - gaps.sum() < MIN_SAMPLES:
        raise ValueError(
            f"only {n - gaps.sum()} of the {n:,} samples have no missing value, and the test needs {MIN_SAMPLES}; "
            'try missing="drop_variables"'
        )
    if gaps.any():
        warn(f"{gaps.sum():,} of the {n:,} samples have missing values, and are left out")
    return np.flatnonzero(~gaps)


def _complete_variables(dataset: Dataset, constraints: Constraints) -> tuple[Dataset, Constraints]:
    gaps = _has_gaps(dataset, 1)
    if not gaps.any():
        return dataset, constraints
    if gaps.all():
        raise ValueError('every variable has missing values; try missing="drop_samples"')
    if not constraints.regulator[~gaps].any():
        raise ValueError('every regulator has missing values; try missing="drop_samples"')
    dropped, kept = dataset.names.describe(np.flatnonzero(gaps)), np.flatnonzero(~gaps)
    warn(f"{gaps.sum():,} variable(s) have missing values, and are left out: {dropped}")
    names = Names([dataset.names.labels[variable] for variable in kept], len(kept))
    renumbered = constraints.merge(np.where(gaps, -1, np.cumsum(~gaps) - 1), len(kept))
    return dataset._replace(values=dataset.values[:, kept], names=names), renumbered
