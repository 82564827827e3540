"""Float64 correlations, on whichever device the search runs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pc_gpu.arrays import Array, DeviceArray, to_device
from pc_gpu.config import MATRIX, ROW_MULTIPLE, SINE_ROWS


class Correlations(NamedTuple):
    """The matrix itself, or one row per variable whose dot products give its entries."""

    table: DeviceArray
    form: int  # MATRIX, DOT_ROWS or SINE_ROWS
    definite: bool  # positive semidefinite for certain; a given matrix, or Spearman's, may not be

    @property
    def n_variables(self) -> int:
        return len(self.table)

    @property
    def is_matrix(self) -> bool:
        return self.form == MATRIX

    @property
    def operands(self) -> tuple[DeviceArray, int]:
        return self.table, self.form

    @property
    def entry_cost(self) -> int:
        """Roughly the operations that reading one correlation takes."""
        return 2 if self.is_matrix else 2 + self.table.shape[1] // ROW_MULTIPLE

    def finish(self, products: DeviceArray) -> DeviceArray:
        """Turn dot products of rows into correlations, in place."""
        if self.form == SINE_ROWS:
            products *= np.pi / 6
            np.sin(products, out=products)
            products *= 2
        return products

    def as_matrix(self, products: DeviceArray) -> "Correlations":
        """From the dot products of all rows."""
        return self._replace(table=self.finish(products), form=MATRIX)

    def formed(self, gram: Callable[[DeviceArray], DeviceArray]) -> "Correlations":
        """As the matrix, which a device's `gram` forms if this still holds rows."""
        return self if self.is_matrix else self.as_matrix(gram(self.table))

    def block(self, rows: Any, columns: Any) -> DeviceArray:
        if self.is_matrix:
            return self.table[rows][:, columns]
        return self.finish(self.table[rows] @ self.table[columns].T)

    def select(self, variables: Array) -> "Correlations":
        return self._replace(table=self.table[(variables[:, None], variables) if self.is_matrix else variables])

    def to(self, xp: Any) -> "Correlations":
        return self._replace(table=to_device(self.table, xp))
