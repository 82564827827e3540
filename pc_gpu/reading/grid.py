"""Headings over typed columns: what text, worksheets and Parquet have in common."""

import io
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.reading import cells, layout, words
from pc_gpu.reading.source import Line
from pc_gpu.reading.table import note

# pyarrow pays per column and block, so a wide table needs large blocks.
ROWS_PER_BLOCK = 1000


class Grid(NamedTuple):
    headings: list[str] | None
    columns: list[Any]  # of pyarrow
    decimal: str = "."

    def is_numeric(self, column: int) -> bool:
        from pyarrow import types

        kind = self.columns[column].type
        return types.is_floating(kind) or types.is_integer(kind)

    def text(self, column: int) -> list[str]:
        text = ["" if cell is None else str(cell).strip() for cell in self.columns[column].to_pylist()]
        return [cell.replace(".", self.decimal) for cell in text] if self.is_numeric(column) else text

    def matrix(self, columns: Sequence[int], row_names: Sequence[str] | None) -> Array:
        """These columns as numbers. A cell that is none is an error, never a missing value."""
        single = all(self.columns[column].type == "float32" for column in columns)
        values = np.empty((len(columns), len(self.columns[0])), np.float32 if single else np.float64)
        for target, column in zip(values, columns, strict=True):
            if self.is_numeric(column):
                target[:] = self.columns[column].to_numpy()
                continue
            text = self.text(column)
            target[:], strays = cells.to_numbers(text, self.decimal)
            if strays:
                cell, row = text[strays[0]], repr(row_names[strays[0]]) if row_names else strays[0] + 1
                where = f"row {row}, column {repr(self.headings[column]) if self.headings else column + 1}"
                raise ValueError(f"{cell[:40]!r} in {where} {cells.why_no_number(cell)}")
        return values.T


def parse(lines: Sequence[Line], separator: str, headings: list[str] | None, width: int, text: Collection[int]) -> Grid:
    """The rows below a header. The `text` columns are never converted, so that NA and 007 can be names."""
    import pyarrow
    from pyarrow import csv

    if not lines:
        raise ValueError("has a header, but no rows of data")
    first = [row.cells for row in layout.split(layout.head(lines), separator)]
    some = [cell for row in first for column, cell in enumerate(row[:300]) if column not in text]
    decimal = cells.decimal_mark(some, separator)
    body = io.BytesIO()
    body.writelines(line.text.encode() for line in lines)
    body.write(b"\n")
    block = min(max(ROWS_PER_BLOCK * max(len(line.text) for line in lines), 1 << 20), 1 << 30)
    rows = layout.split(lines, separator, strict=True)
    try:
        table = csv.read_csv(
            pyarrow.BufferReader(body.getbuffer()),
            csv.ReadOptions(column_names=[str(column) for column in range(width)], block_size=block),
            csv.ParseOptions(delimiter=separator, newlines_in_values=any('"' in line.text for line in lines)),
            csv.ConvertOptions(
                column_types={str(column): "string" for column in text},
                null_values=list(cells.MISSING),
                decimal_point=decimal,
            ),
        )
    except pyarrow.ArrowInvalid:
        layout.check_widths(rows, width)  # pyarrow does not tell the line
        raise
    if len(table) != len(lines):
        layout.check_widths(rows, width)  # an open quote swallows rows
    return Grid(headings, table.columns, decimal)


def from_lines(lines: list[Line], separator: str | None = None) -> tuple[Grid, list[str]]:
    """A table with anything above it, and a note on what that was."""
    comments = next((place for place, line in enumerate(lines) if not line.text.startswith(("#", '"#'))), 0)
    above, lines = lines[:comments], lines[comments:]
    separator = separator or layout.find_separator(lines)
    if above and is_header_comment(above[-1], lines, separator):
        last = above.pop()
        lines.insert(0, Line(last.number, last.text.replace("#", "", 1)))
    if separator == " ":
        lines = [Line(line.number, " ".join(line.text.split()) + "\n") for line in lines]
    headings, width, start, skipped = layout.find_layout(lines, separator)
    text = {column for column, name in enumerate(headings or ()) if words.heading(name) in words.NAMING}
    grid = parse(lines[start:], separator, headings, width, text | {0})
    return grid, note("lines above the data", [line.number for line in above] + skipped)


def is_header_comment(comment: Line, lines: list[Line], separator: str) -> bool:
    """NumPy and others write the header as the last comment."""
    below = next(layout.split(lines, separator)).cells
    if separator == " " and not all(map(cells.NUMBER.fullmatch, filter(None, below))):
        return False  # any phrase has spaces
    return comment.text[1:].strip(" \n").count(separator) + 1 >= len(below) and layout.is_numeric(below[1:])


def from_parquet(path: Path) -> Grid:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        table = file.read()
    names, columns = table.column_names, table.columns
    # pandas stores its index last, and a plain range not at all.
    index = [name for name in (table.schema.pandas_metadata or {}).get("index_columns", ()) if name in names]
    order = sorted(range(len(names)), key=lambda column: names[column] not in index)
    headings = [names[column].strip() for column in order]
    if not len(table):
        raise ValueError("has no rows of data")
    if index and words.heading(headings[0]) not in words.NAMING:
        headings[0] = ""
    return Grid(headings, [columns[column] for column in order])
