"""From data or a covariance to correlations: ranks first, covariates second."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pc_gpu.arrays import Array, DeviceArray, aligned, round_up, to_host
from pc_gpu.backends.cpu.rows import copy_columns
from pc_gpu.backends.device import Device
from pc_gpu.config import DOT_ROWS, EXPLAINED_VARIANCE, MATRIX, ROW_MULTIPLE, SINE_ROWS
from pc_gpu.correlations import Correlations
from pc_gpu.covariates import design_basis
from pc_gpu.inputs import Dataset
from pc_gpu.names import Names
from pc_gpu.ranks import rank_rows, rank_sparse_columns

# Rounding that a covariance matrix may show, as one computed in float32 or saved to six digits does.
COVARIANCE_SLACK = 1e-5
ENTRIES_PER_STEP = 1 << 23
CACHED_ENTRIES = 1 << 17
_PLAIN_TYPES = np.dtype(np.float32), np.dtype(np.float64)
_FILL_GAPS = 'Fill them in, or drop NaN with missing="drop_samples" or missing="drop_variables"'


class Standardised(NamedTuple):
    correlations: Correlations  # a constant correlates with nothing
    scales: Array  # per variable: its standard deviation given the covariates, which is 0 for a constant
    effective_samples: int  # the samples, less the rank of the covariates


def standardise(dataset: Dataset, device: Device, wants_matrix: bool) -> Standardised:
    """Dense data gives rows, and so does sparse data unless it `wants_matrix`."""
    xp, n = device.xp, dataset.n_samples
    dataset = dataset.to(xp)
    if dataset.is_covariance:
        matrix, scales = _scale_covariance(dataset.values, dataset.names, xp)
        return Standardised(Correlations(matrix, MATRIX, False), scales, n)
    basis, is_spearman = design_basis(dataset), dataset.correlation == "spearman"
    rows = Correlations(None, SINE_ROWS if is_spearman else DOT_ROWS, not is_spearman)
    if dataset.is_sparse and wants_matrix:
        products, scales = _sparse_products(dataset, basis, device)
        correlations = rows.as_matrix(products)
    else:
        table, scales = _unit_rows(dataset, basis, device)
        correlations = rows._replace(table=table)
    left = n - basis.shape[1]
    return Standardised(correlations, scales * np.sqrt(n / (left - 1)), left)


def _require_finite(finite: Array, names: Names, advice: str = "Drop them") -> None:
    if not finite.all():
        raise ValueError(f"these columns hold NaN or infinity: {names.describe(np.flatnonzero(~finite))}. {advice}")


def require_finite_samples(dataset: Dataset) -> None:
    values = dataset.values
    if dataset.is_sparse:
        finite = np.bincount(values.indices[~np.isfinite(values.data)], minlength=dataset.n_variables) == 0
    else:
        finite = to_host(np.isfinite(values).all(axis=0))
    _require_finite(finite, dataset.names, _FILL_GAPS)


def _remove_covariates(rows: DeviceArray, basis: DeviceArray, xp: Any) -> DeviceArray:
    """Unit rows stay so, or become zero if nothing is left of them. Returns the lengths that were left."""
    rows -= rows.dot(basis).dot(basis.T)
    squares = (rows * rows).sum(axis=1)
    lengths = xp.sqrt(squares) * (squares > EXPLAINED_VARIANCE)
    rows *= ((lengths > 0) / (lengths + (lengths == 0)))[:, None]
    return lengths


def _unit_rows(dataset: Dataset, basis: Array, device: Device) -> tuple[DeviceArray, Array]:
    xp, values, (n, p) = device.xp, dataset.values, dataset.values.shape
    values, basis = values.tocsc() if dataset.is_sparse else values, xp.asarray(basis) if basis.size else basis
    width = round_up(n, ROW_MULTIPLE)
    table = aligned(np.zeros, p, width) if xp is np else xp.zeros((p, width))
    scales = xp.empty(p)
    height = max(min(ENTRIES_PER_STEP, CACHED_ENTRIES if xp is np else n * p) // n, 1)
    is_plain = type(values) is np.ndarray and values.dtype in _PLAIN_TYPES and values.flags.carray
    with np.errstate(invalid="ignore", over="ignore"):
        for top in range(0, p, height):
            span = slice(top, top + height)
            rows = table[span, :n]
            if is_plain:
                copy_columns(values, top, table[span])
            else:
                rows[...] = (xp.asarray(values[:, span].toarray()) if dataset.is_sparse else values[:, span]).T
            ranked = None if dataset.correlation == "pearson" else rank_rows(rows, dataset.correlation, xp)
            scales[span] = device.centre_rows(table[span], n)
            if ranked is not None:
                rows[...] = ranked
                device.centre_rows(table[span], n)
            if basis.size:
                scales[span] *= _remove_covariates(rows, basis, xp)
            device.resources.progress.update(top / p)
    scales = to_host(scales)
    _require_finite(np.isfinite(scales), dataset.names, _FILL_GAPS)
    return table, scales


def _shrink_columns(matrix: sparse.csc_array) -> tuple[Array, Array, Array]:
    """Scale by powers of two, which is exact, into [-1, 1]. Returns the powers, and the new means and variances."""
    n, stored = matrix.shape[0], np.diff(matrix.indptr)
    high, low = (extreme(axis=0).toarray().ravel() for extreme in (matrix.max, matrix.min))
    powers = np.frexp(np.maximum(high, -low))[1]
    np.ldexp(matrix.data, -np.repeat(powers, stored), out=matrix.data)
    means = matrix.sum(axis=0) / n
    squares = sparse.csc_array(
        ((matrix.data - np.repeat(means, stored)) ** 2, matrix.indices, matrix.indptr), matrix.shape
    )
    return powers, means, (squares.sum(axis=0) + (n - stored) * means**2) / n * (high > low)


def _sparse_products(dataset: Dataset, basis: Array, device: Device) -> tuple[DeviceArray, Array]:
    """What the dot products of `_unit_rows` would be, summed over blocks of samples so that no more is ever dense."""
    xp, (n, p) = device.xp, dataset.values.shape
    columns = sparse.csc_array(dataset.values).astype(np.float64, copy=False)
    columns.sum_duplicates()
    require_finite_samples(dataset)
    powers, means, variances = _shrink_columns(columns)
    scales = np.ldexp(np.sqrt(variances), powers)
    if dataset.correlation != "pearson":
        rank_sparse_columns(columns, dataset.correlation)
        _, means, variances = _shrink_columns(columns)
    loadings = xp.asarray(columns.T @ basis - np.outer(means, basis.sum(axis=0)))
    samples, means, basis = columns.tocsr(), xp.asarray(means), xp.asarray(basis)
    del columns
    products, height = xp.zeros((p, p)), sparse_block_height(p)
    for top in range(0, n, height):
        block = xp.asarray(samples[top : top + height].toarray())
        block -= means
        if basis.size:
            block -= basis[top : top + height] @ loadings.T
        products += device.gram(block.T)
        device.resources.progress.fraction = top / n
        device.resources.progress.update(top / n)
    squares = np.array(to_host(products.diagonal()))
    varies = (variances > 0) & (squares > EXPLAINED_VARIANCE * n * variances)
    inverse = xp.asarray(varies / np.sqrt(squares + ~varies))
    step = max(CACHED_ENTRIES // p, 1) if xp is np else height
    for top in range(0, p, step):
        products[top : top + step] *= inverse[top : top + step, None] * inverse
    return products, scales * varies * np.sqrt(squares / (n * variances + ~varies))


def sparse_block_height(n_variables: int) -> int:
    """Enough samples for the product to outweigh adding it to the sum."""
    return max(ENTRIES_PER_STEP // n_variables, n_variables // 8)


def _scale_covariance(values: DeviceArray, names: Names, xp: Any) -> tuple[DeviceArray, Array]:
    variances = to_host(values.diagonal()).astype(np.float64)
    # One bad variable spoils an entry of every column, so the diagonal names the culprits best.
    _require_finite(np.isfinite(variances), names)
    _require_finite(to_host(xp.isfinite(values).all(axis=0)), names)
    if (variances < 0).any():
        negative = names.describe(np.flatnonzero(variances < 0))
        raise ValueError(f"the matrix is not a covariance: it has a negative variance for {negative}")
    constant = variances == 0
    # A constant's covariances must be zero, and the huge scale exposes any that is not.
    scale = xp.asarray(1 / np.sqrt(np.where(constant, 1e-300, variances)))
    p = len(scale)
    matrix = xp.empty((p, p))
    height = max(ENTRIES_PER_STEP // p, 1)
    for top in range(0, p, height):
        span = slice(top, top + height)
        with np.errstate(over="ignore", invalid="ignore"):
            rows, columns = (
                part.astype(np.float64) * scale[span, None] * scale for part in (values[span], values.T[span])
            )
            faults = {
                "is not symmetric": abs(rows - columns) > COVARIANCE_SLACK,
                "implies a correlation beyond 1": abs(rows) > 1 + COVARIANCE_SLACK,
            }
        for fault, found in faults.items():
            if found.any():
                i, j = divmod(int(found.argmax()), p)
                raise ValueError(f"the matrix is not a covariance: it {fault} at {names.describe([top + i, j])}")
        matrix[span] = xp.clip((rows + columns) / 2, -1, 1)
    xp.fill_diagonal(matrix, 1)
    return matrix, np.sqrt(variances)
