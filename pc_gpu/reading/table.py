"""What every reader returns."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pandas as pd
from scipy import sparse

from pc_gpu.diagnostics import warn
from pc_gpu.names import first_few
from pc_gpu.reading import words

FIXED = "as the format fixes"


class Table(NamedTuple):
    values: Any  # samples x variables: an ndarray or a SciPy sparse array
    samples: list[str]
    variables: list[str]
    format: str
    direction: str
    set_aside: list[str]
    annotations: pd.DataFrame | None

    def to_frame(self) -> pd.DataFrame:
        if sparse.issparse(self.values):
            # Absent entries are 0, but from_spmatrix fills floats with NaN from pandas 3 on.
            stored = (column.array for _, column in pd.DataFrame.sparse.from_spmatrix(self.values).items())
            dtype = pd.SparseDtype(self.values.dtype, 0)
            arrays = (pd.arrays.SparseArray(each.sp_values, each.sp_index, dtype=dtype) for each in stored)
            frame = pd.DataFrame(dict(zip(self.variables, arrays, strict=True)), index=self.samples, copy=False)
        else:
            frame = pd.DataFrame(self.values, index=self.samples, columns=self.variables, copy=False)
        frame.attrs.update(format=self.format, direction=self.direction, set_aside=self.set_aside)
        return frame


def assemble(
    stored: Any,
    row_names: list[str] | None,
    column_names: list[str] | None,
    variables: str,
    form: str,
    why: str = FIXED,
    set_aside: Iterable[str] = (),
    annotations: pd.DataFrame | None = None,
) -> Table:
    """A table from a matrix as the file stores it, with its variables in "rows" or "columns"."""
    if stored.ndim != 2 or stored.dtype.kind not in "biuf" or 0 in stored.shape:
        raise ValueError(f"holds an array of {stored.dtype} with shape {stored.shape}, not a matrix of numbers")
    values, samples, names = (
        (stored.T, column_names, row_names) if variables == "rows" else (stored, row_names, column_names)
    )
    if dates := list(filter(words.DATE.fullmatch, names or ())):
        warn(f"a spreadsheet seems to have turned gene names such as MARCH1 into dates: {first_few(dates)}")
    samples = unique(samples, "sample") if samples else [str(number + 1) for number in range(values.shape[0])]
    names = unique(names, "variable") if names else [f"X{number + 1}" for number in range(values.shape[1])]
    annotations = None if annotations is None or annotations.empty else annotations.set_axis(samples)
    return Table(values, samples, names, form, f"variables in {variables}, {why}", list(set_aside), annotations)


def unique(names: list[str], kind: str) -> list[str]:
    """Repeats get .1, .2 and so on, as in R and pandas."""
    if not all(names):
        warn(f"{names.count(''):,} {kind} name(s) are empty, and became 'unnamed'")
        names = [name or "unnamed" for name in names]
    taken = set(names)
    if len(taken) == len(names):
        return names
    repeats: dict[str, int] = {}
    result = []
    for name in names:
        new = name
        while name in repeats and new in taken:
            repeats[name] += 1
            new = f"{name}.{repeats[name]}"
        repeats.setdefault(name, 0)
        taken.add(new)
        result.append(new)
    repeated = [name for name, count in repeats.items() if count]
    warn(f"repeated {kind} names were made unique with .1, .2 and so on: {first_few(repeated)}")
    return result


def note(what: str, items: Sequence[object]) -> list[str]:
    """A phrase for `set_aside`, if there is anything to say."""
    return [f"{what}: {first_few(items)}"] if items else []
