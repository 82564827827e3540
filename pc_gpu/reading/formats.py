"""The way in: picks the reader for a file."""

from pathlib import Path

import numpy as np
import pandas as pd

from pc_gpu.reading import direction, gct, geo, grid, plain, single_cell, source
from pc_gpu.reading.source import PathLike
from pc_gpu.reading.table import Table, assemble

UNREAD = {
    *(".rds", ".rda", ".rdata", ".pkl", ".pickle", ".xls", ".ods", ".h5", ".loom", ".gctx", ".npz", ".feather"),
    *(".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst"),
}
BINARY = (*source.WORKBOOKS, ".h5ad", ".npy", ".parquet", ".pq")


def read(
    path: PathLike, variables: str | None = None, *, layer: str | None = None, sheet: str | int | None = None
) -> pd.DataFrame:
    """Read an expression file as a samples x variables DataFrame.

    `variables` says where a plain table has its variables: in "rows" or in "columns". Without it, the table must show
    that clearly. `layer` picks a matrix of an h5ad file, and `sheet` a sheet of a workbook. The frame's `attrs` hold
    the "format", the "direction" with its reason, and what was "set_aside". A sparse matrix gives a sparse frame.
    """
    return read_table(path, variables, layer, sheet).to_frame()


def read_table(
    path: PathLike, variables: str | None = None, layer: str | None = None, sheet: str | int | None = None
) -> Table:
    """As `read`, but with the bare matrix and the samples' annotations."""
    if variables not in (None, "rows", "columns"):
        raise ValueError(f"variables must be 'rows', 'columns' or None; got {variables!r}")
    with source.reading(path) as file:
        table = by_format(file, variables, layer, sheet)
        if variables and not table.direction.startswith(f"variables in {variables}"):
            raise ValueError(f"{table.format} has its {table.direction}; leave out --variables or variables=")
        return table


def by_format(path: Path, variables: str | None, layer: str | None, sheet: str | int | None) -> Table:
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if layer is not None and suffix != ".h5ad":
        raise ValueError("only h5ad files have layers; leave out --layer or layer=")
    if sheet is not None and suffix not in source.WORKBOOKS:
        raise ValueError("only Excel workbooks have sheets; leave out --sheet or sheet=")
    if path.is_dir() or name.endswith(single_cell.MATRICES):
        return single_cell.read_10x(path)
    if suffix in UNREAD:
        raise ValueError(f"{suffix} files are not read; unpack or export it to CSV, TSV, xlsx, Parquet or h5ad")
    if suffix in BINARY and name.endswith(".gz"):
        raise ValueError(f"a gzipped {suffix} file must be unpacked first, with gunzip")
    if suffix == ".h5ad":
        return single_cell.read_h5ad(path, layer)
    if suffix == ".npy":
        variables, why = direction.decide(variables, {})
        with path.open("rb") as file:
            return assemble(np.lib.format.read_array(file, allow_pickle=False), None, None, variables, "npy", why)
    if suffix in (".parquet", ".pq"):
        return plain.interpret(grid.from_parquet(path), variables, "Parquet", [])
    if suffix in source.WORKBOOKS:
        cells, set_aside = grid.from_lines(source.sheet_lines(path, sheet), ",")
        return plain.interpret(cells, variables, "Excel workbook", set_aside)
    lines = source.text_lines(path)
    if lines[0].text.lstrip('"').lower().startswith(("!series_", "!sample_")):
        return geo.read_series_matrix(lines)
    if gct.VERSION.fullmatch(lines[0].text):
        return gct.read_gct(lines)
    cells, set_aside = grid.from_lines(lines)
    return plain.interpret(cells, variables, "text table", set_aside)
