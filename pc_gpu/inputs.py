"""Checks the shape and types of users' data, before any work is spent on it."""

import sys
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pc_gpu.arrays import DeviceArray, is_on_gpu
from pc_gpu.names import Names
from pc_gpu.sources import Covariance, check_count

MIN_SAMPLES = 4


class Dataset(NamedTuple):
    values: DeviceArray  # samples x variables, or variables x variables; the user's own memory, so never written
    names: Names
    n_samples: int
    is_covariance: bool

    @property
    def n_variables(self) -> int:
        return int(self.values.shape[1])


def read_dataset(data: Any, names: Iterable[Hashable] | None) -> Dataset:
    given = data.matrix if isinstance(data, Covariance) else data
    pandas = sys.modules.get("pandas")
    is_frame = pandas is not None and isinstance(given, pandas.DataFrame)
    values = _frame_values(given) if is_frame else _array_values(given)
    if values.shape[1] == 0:
        raise ValueError("the data has no variables (columns)")
    labels = Names(given.columns if is_frame and names is None else names, values.shape[1])
    if not isinstance(data, Covariance):
        if len(values) < MIN_SAMPLES:
            raise ValueError(f"the test needs at least {MIN_SAMPLES} samples (rows), and the data has {len(values)}")
        return Dataset(values, labels, len(values), is_covariance=False)
    if values.shape[0] != values.shape[1]:
        raise ValueError(f"a covariance matrix must be square, not {values.shape[0]} x {values.shape[1]}")
    return Dataset(values, labels, check_count("n_samples", data.n_samples, MIN_SAMPLES), is_covariance=True)


def _frame_values(frame: Any) -> DeviceArray:
    if any(dtype.kind not in "biuf" for dtype in set(frame.dtypes)):
        frame = frame.infer_objects()
        if text := [i for i, dtype in enumerate(frame.dtypes) if dtype.kind not in "biuf"]:
            columns = Names(map(str, frame.columns), frame.shape[1]).describe(text)
            raise ValueError(f"these columns do not hold real numbers: {columns}. Drop them, or make them the index")
    return frame.to_numpy(np.float64, na_value=np.nan)


def _array_values(given: Any) -> DeviceArray:
    if sparse.issparse(given) or (is_on_gpu(given) and hasattr(given, "toarray")):
        given = given.toarray()
    elif isinstance(given, np.ma.MaskedArray) and given.dtype.kind in "biuf":
        given = np.ma.filled(given.astype(np.float64), np.nan)
    try:
        values = given if is_on_gpu(given) else np.asarray(given)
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
    return values
