"""From data or a covariance to float64 correlations, on whichever device the search runs."""

from typing import Any, NamedTuple

import numpy as np

from pc_gpu.arrays import Array, DeviceArray, aligned, is_on_gpu, round_up, to_host
from pc_gpu.config import ROW_MULTIPLE
from pc_gpu.inputs import Dataset
from pc_gpu.names import Names

# Rounding that a covariance matrix may show, as one computed in float32 or saved to six digits does.
COVARIANCE_SLACK = 1e-5
ENTRIES_PER_STEP = 1 << 23
CACHED_ENTRIES = 1 << 16


class Correlations(NamedTuple):
    """The matrix itself, or one row per variable whose dot products are its entries."""

    table: DeviceArray
    is_matrix: bool
    definite: bool  # positive semidefinite for certain; a given matrix may not be

    @property
    def n_variables(self) -> int:
        return len(self.table)

    @property
    def operands(self) -> tuple[DeviceArray, bool]:
        return self.table, self.is_matrix

    @property
    def entry_cost(self) -> int:
        """Roughly the operations that reading one correlation takes."""
        return 2 if self.is_matrix else 2 + self.table.shape[1] // ROW_MULTIPLE

    def block(self, rows: Any, columns: Any) -> DeviceArray:
        return self.table[rows][:, columns] if self.is_matrix else self.table[rows] @ self.table[columns].T

    def select(self, variables: Array) -> "Correlations":
        table = self.table[variables]
        return self._replace(table=table.take(variables, axis=1) if self.is_matrix else table)

    def on_host(self) -> "Correlations":
        return self._replace(table=to_host(self.table))


def read_correlations(dataset: Dataset, xp: Any) -> tuple[Correlations, Array]:
    """The correlations, and which variables are constant. Those correlate with nothing."""
    values = dataset.values
    if xp is np:
        values = to_host(values)
    elif not is_on_gpu(values):
        # CuPy takes neither long doubles nor foreign byte orders.
        values = xp.asarray(values if values.dtype == np.float32 else values.astype(np.float64, copy=False))
    table, constant = (_scale_covariance if dataset.is_covariance else _standardise)(values, dataset.names, xp)
    return Correlations(table, dataset.is_covariance, not dataset.is_covariance), constant


def _require_finite(finite: Array, names: Names) -> None:
    if not finite.all():
        columns = names.describe(np.flatnonzero(~finite))
        raise ValueError(f"these columns hold NaN or infinity: {columns}. Drop or impute the missing values")


def _standardise(values: DeviceArray, names: Names, xp: Any) -> tuple[DeviceArray, Array]:
    n, p = values.shape
    width = round_up(n, ROW_MULTIPLE)
    table = aligned(np.zeros, p, width) if xp is np else xp.zeros((p, width))
    spread = xp.empty(p)
    height = max(min(ENTRIES_PER_STEP, CACHED_ENTRIES if xp is np else n * p) // n, 1)
    buffer = xp.empty((min(height, p), n))
    with np.errstate(invalid="ignore", over="ignore"):
        for top in range(0, p, height):
            rows = buffer[: p - top]
            rows[...] = values[:, top : top + height].T
            # Into [-1, 1] before any square, so that neither a huge offset nor an extreme scale costs digits.
            high, low = rows.max(axis=1, keepdims=True), rows.min(axis=1, keepdims=True)
            middle = xp.where(high == low, high, high / 2 + low / 2)
            half_range = xp.maximum(high - middle, middle - low)
            spread[top : top + height], constant = half_range[:, 0], half_range == 0
            rows -= middle
            rows /= half_range + constant
            rows -= rows.sum(axis=1, keepdims=True) / n
            rows *= 1 / (xp.sqrt(xp.einsum("ij,ij->i", rows, rows))[:, None] + constant)
            table[top : top + height, :n] = rows
    spread = to_host(spread)
    _require_finite(np.isfinite(spread), names)
    return table, spread == 0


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
    return matrix, constant
