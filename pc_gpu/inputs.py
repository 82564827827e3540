"""Checks the shape and types of users' data, before any work is spent on it."""

import sys
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pc_gpu.arrays import Array, DeviceArray, is_on_gpu, to_device
from pc_gpu.names import Names, first_few
from pc_gpu.options import check_count
from pc_gpu.sources import Covariance

MIN_SAMPLES = 4


class Covariates(NamedTuple):
    names: list[str]
    values: Array  # samples x covariates; a category is its number, and NaN is missing
    categorical: Array


class Dataset(NamedTuple):
    """`values` is the user's own memory, so it is never written."""

    values: Any  # samples x variables, dense or SciPy sparse; or variables x variables
    names: Names
    n_samples: int
    is_covariance: bool = False
    covariates: Covariates | None = None
    correlation: str = "pearson"

    @property
    def n_variables(self) -> int:
        return int(self.values.shape[1])

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.values))

    def take(self, samples: Array) -> "Dataset":
        covariates = self.covariates and self.covariates._replace(values=self.covariates.values[samples])
        return self._replace(values=self.values[samples], n_samples=len(samples), covariates=covariates)

    def to(self, xp: Any) -> "Dataset":
        """Sparse data stays on the host, from where it goes to a device a block at a time."""
        return self if self.is_sparse else self._replace(values=to_device(self.values, xp))


def is_instance(data: Any, module: str, *classes: str) -> bool:
    """Without importing the module, which is slow: if it is not loaded, nothing can be one of its classes."""
    return module in sys.modules and isinstance(data, tuple(getattr(sys.modules[module], name) for name in classes))


def read_dataset(data: Any, names: Iterable[Hashable] | None, layer: str | None = None) -> Dataset:
    given = data.matrix if isinstance(data, Covariance) else data
    if is_instance(given, "anndata", "AnnData"):
        values, own_names = _array_values(_layer_of(given, layer)), given.var_names
    elif layer is not None:
        raise ValueError(f"layer is for an AnnData, and the data is a {type(data).__name__}")
    elif is_instance(given, "pandas", "DataFrame"):
        values, own_names = _frame_values(given), given.columns
    else:
        values, own_names = _array_values(given), None
    n, p = values.shape
    if p == 0:
        raise ValueError("the data has no variables (columns)")
    labels = Names(own_names if names is None else names, p)
    if not isinstance(data, Covariance):
        if n < MIN_SAMPLES:
            raise ValueError(f"the test needs at least {MIN_SAMPLES} samples (rows), and the data has {n}")
        return Dataset(values, labels, n)
    if n != p:
        raise ValueError(f"a covariance matrix must be square, not {n} x {p}")
    matrix = values.toarray() if sparse.issparse(values) else values
    return Dataset(matrix, labels, check_count("n_samples", data.n_samples, MIN_SAMPLES), is_covariance=True)


def _layer_of(annotated: Any, layer: str | None) -> Any:
    if layer is not None and layer not in annotated.layers:
        raise ValueError(f"the AnnData has no layer {layer!r}; it has {first_few(list(annotated.layers)) or 'none'}")
    matrix = annotated.X if layer is None else annotated.layers[layer]
    if matrix is None:
        raise ValueError(f"the AnnData has no X; choose a layer among {first_few(list(annotated.layers)) or 'none'}")
    return matrix.to_memory() if hasattr(matrix, "to_memory") else matrix


def _frame_values(frame: Any) -> DeviceArray:
    dtypes = set(frame.dtypes)
    if any(dtype.kind not in "biuf" for dtype in dtypes):
        frame = frame.infer_objects()
        if text := [i for i, dtype in enumerate(frame.dtypes) if dtype.kind not in "biuf"]:
            columns = Names(map(str, frame.columns), frame.shape[1]).describe(text)
            raise ValueError(
                f"these columns do not hold real numbers: {columns}. Drop them, make them the index, or name them "
                "as covariates"
            )
    if dtypes and all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
        return _array_values(frame.sparse.to_coo())
    return frame.to_numpy() if dtypes == {np.dtype(np.float32)} else frame.to_numpy(np.float64, na_value=np.nan)


def _array_values(given: Any) -> DeviceArray:
    if is_on_gpu(given) and hasattr(given, "toarray"):
        given = given.get()
    elif isinstance(given, np.ma.MaskedArray) and given.dtype.kind in "biuf":
        given = np.ma.filled(given.astype(np.float64), np.nan)
    try:
        values = given if is_on_gpu(given) or sparse.issparse(given) else np.asarray(given)
    except ValueError:
        raise ValueError(
            f"the data must be a table of samples x variables; this {type(given).__name__} is not"
        ) from None
    if values.ndim != 2:
        found = f"{values.ndim} dimension(s)" if values.ndim else f"a {type(given).__name__}"
        raise ValueError(f"the data must be a table of samples x variables; got {found}")
    if values.dtype.kind == "O":
        import pandas

        return _frame_values(pandas.DataFrame(values, columns=Names(None, values.shape[1]).labels))
    if values.dtype.kind not in "biuf":
        kind = "text" if values.dtype.kind in "SUT" else values.dtype
        raise ValueError(f"the data must hold real numbers, not {kind}")
    return sparse.csr_array(values) if sparse.issparse(values) else values
