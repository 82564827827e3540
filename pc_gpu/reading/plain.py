"""A plain table: which columns are names, which are annotations, and which are measurements."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.diagnostics import warn
from pc_gpu.names import first_few
from pc_gpu.reading import cells, direction, layout, words
from pc_gpu.reading.grid import Grid
from pc_gpu.reading.table import FIXED, Table, assemble, note
from pc_gpu.reading.words import Heading

FEATURECOUNTS = ["geneid", "chr", "start", "end", "strand", "length"]
# It takes this many rows for a column to stand out by its values, and the first so many are enough.
FEWEST_ROWS, ENOUGH_ROWS = 20, 500


class Columns(NamedTuple):
    """A grid's columns by what they hold, as far as that shows without the direction."""

    headings: list[str]
    kinds: list[Heading]
    labels: list[int]  # headed as names or ids
    wordy: list[int]
    empty: list[int]
    source: int | None  # of the row names
    numeric: list[int]


def interpret(grid: Grid, variables: str | None, form: str, set_aside: list[str]) -> Table:
    columns = sort_columns(grid)
    row_names = None if columns.source is None else grid.text(columns.source)
    check_shape(columns.kinds, columns.numeric, row_names)
    if tool := counting_tool(columns.headings, row_names or []):
        form, variables, why = tool, "rows", FIXED
    else:
        variables, why = direction.decide(variables, find_evidence(grid, columns, row_names))
    if variables == "rows" and columns.source is None and starts_with_ids(grid):
        columns, row_names = columns._replace(source=0, numeric=columns.numeric[1:]), grid.text(0)

    headings = columns.headings
    values, measured = measurements(grid, columns, variables, row_names)
    others = sorted(set(range(len(headings))) - {*measured, *columns.empty, columns.source})
    set_aside = set_aside + note("annotation columns", [headings[column] or "row numbers" for column in others])
    set_aside += note("empty columns", [headings[column] for column in columns.empty if headings[column]])
    described = {headings[column]: grid.text(column) for column in others if variables == "columns"}
    described.pop("", None)
    if (summary := summary_rows(values, row_names, variables)).any():
        set_aside += note("summary rows", [row_names[row] if row_names else row + 1 for row in np.flatnonzero(summary)])
        values, row_names = values[~summary], row_names and list(compress(row_names, ~summary))
        described = {name: list(compress(text, ~summary)) for name, text in described.items()}
    column_names = [headings[column] for column in measured] if grid.headings else None
    annotations = cells.annotation_frame(described, grid.decimal)
    return assemble(values, row_names, column_names, variables, form, why, set_aside, annotations)


def sort_columns(grid: Grid) -> Columns:
    headings = grid.headings or [f"column {column + 1}" for column in range(len(grid.columns))]
    kinds = [words.heading(heading) for heading in headings]
    labels: list[int] = []
    wordy: list[int] = []
    empty: list[int] = []
    numeric: list[int] = []
    for column, heading in enumerate(headings):
        text = None if grid.is_numeric(column) else grid.text(column)
        if is_empty(grid, column, text):
            empty.append(column)
            continue
        is_wordy = text is not None and not cells.holds_numbers(text)
        if not heading and not is_wordy and column > len(empty):
            raise ValueError(
                f"column {column + 1} has numbers, but no heading; if the header starts a column too early, "
                "put 'gene' or 'sample' in front of it"
            )
        # Fractions under "protein" or "cells" are measurements, not ids.
        if kinds[column] in words.NAMING and not (heading and words.mostly(cells.FRACTION, grid.text(column))):
            labels.append(column)
        else:
            (wordy if is_wordy else numeric).append(column)
    source = name_column(grid, kinds, labels, wordy)
    return Columns(headings, kinds, labels, wordy, empty, source, [column for column in numeric if column != source])


def counting_tool(headings: list[str], row_names: list[str]) -> str | None:
    if [heading.lower() for heading in headings[:6]] == FEATURECOUNTS:
        return "featureCounts table"
    return "HTSeq or STAR table" if any(map(words.COUNTER.fullmatch, row_names[:5] + row_names[-5:])) else None


def find_evidence(grid: Grid, columns: Columns, row_names: list[str] | None) -> dict[str, str]:
    if not row_names or words.are_row_numbers(row_names):
        first = grid.text(columns.numeric[0])
        row_names = first if may_be_ids(first) else []
    column_names = [columns.headings[column] for column in columns.numeric] if grid.headings else []
    return direction.gather(row_names, column_names, [columns.headings[column] for column in columns.labels])


def measurements(grid: Grid, columns: Columns, variables: str, row_names: list[str] | None) -> tuple[Array, list[int]]:
    """The matrix, and the columns that it comes from."""
    # GC and START are genes when the genes are in columns.
    about = (Heading.ABOUT_GENES if variables == "rows" else Heading.ABOUT_SAMPLES, Heading.SUMMARY)
    measured = [column for column in columns.numeric if columns.kinds[column] not in about]
    check_shape(columns.kinds, measured, row_names)
    values = grid.matrix(measured, row_names)
    if variables == "rows" and (odd := unlike_samples(values)).any():
        names = first_few([columns.headings[column] for column in compress(measured, odd)])
        warn(f"these columns look like lengths or ids, not samples, and were set aside: {names}")
        values, measured = values[:, ~odd], list(compress(measured, ~odd))
    among = [column for column in columns.wordy if measured[0] < column < measured[-1] and column != columns.source]
    if lost := [columns.headings[column] for column in among + columns.empty if columns.kinds[column] is Heading.OTHER]:
        warn(f"these columns hold no numbers, and were set aside: {first_few(lost)}")
    return values, measured


def is_empty(grid: Grid, column: int, text: list[str] | None) -> bool:
    if text is None:
        return grid.columns[column].null_count == len(grid.columns[column])
    return cells.MISSING.issuperset(text)


def name_column(grid: Grid, kinds: list[Heading], labels: list[int], wordy: list[int]) -> int | None:
    """The first column that names the rows. Row numbers are the last choice."""
    height = len(grid.columns[0])
    unheaded = [
        column for column in wordy if kinds[column] is Heading.OTHER and 2 * len(set(grid.text(column))) > height
    ]
    first = grid.text(0)
    are_codes = layout.is_numbering(first) or (all(map(str.isdecimal, first)) and any(map(cells.CODE.match, first)))
    leading = [0] if 0 in unheaded or (kinds[0] is Heading.OTHER and are_codes) else []
    # Further on, text under an unknown heading may be notes.
    return min(leading + labels + unheaded, key=lambda column: words.are_row_numbers(grid.text(column)), default=None)


def may_be_ids(text: list[str]) -> bool:
    return all(map(str.isdecimal, text)) and 10 * len(set(text)) >= 9 * len(text)


def starts_with_ids(grid: Grid) -> bool:
    """Whether a first column of numbers, under a heading that tells nothing, names the genes."""
    if not may_be_ids(grid.text(0)):
        return False
    if all(column.type == "double" for column in grid.columns[1:]):
        return True
    if grid.headings and any(pattern.fullmatch(grid.headings[0]) for pattern in (words.NUMBERED, words.SAMPLE_ID)):
        return False
    raise ValueError("the first column may hold gene ids or a sample; head it 'gene_id', or add a column of names")


def check_shape(kinds: list[Heading], measured: list[int], row_names: list[str] | None) -> None:
    repeats = row_names and 2 * len(set(row_names)) <= len(row_names)
    if repeats and (len(measured) == 1 or {Heading.GENES, Heading.SAMPLES} <= set(kinds)):
        raise ValueError("seems to have a row per gene and sample; pivot it to a matrix of genes by samples")
    if len(measured) < 2:
        raise ValueError(f"has {len(measured)} column(s) of measurements; all samples must be in one table")


def unlike_samples(values: Array) -> Array:
    """Up to two columns of positive whole numbers, where all the others have fractions or many zeros."""
    first = values[:ENOUGH_ROWS]
    suspect = np.min(first, axis=0) > 0
    suspect[suspect] = (first[:, suspect] == np.round(first[:, suspect])).all(axis=0)
    if len(first) >= FEWEST_ROWS and 0 < suspect.sum() <= min(2, len(suspect) // 3):
        others = first[:, ~suspect]
        if (((others == 0) | (np.abs(others - np.round(others)) > 0)).mean(axis=0) > 0.2).all():
            return suspect
    return np.zeros_like(suspect)


def summary_rows(values: Array, row_names: list[str] | None, variables: str) -> Array:
    """Known by name, or as a last row that is the sum of the others."""
    summary = np.array([bool(words.SUMMARY_ROW.fullmatch(name)) for name in row_names or [""] * len(values)])
    about = Heading.ABOUT_SAMPLES if variables == "rows" else Heading.ABOUT_GENES
    for row, name in enumerate((row_names or [])[:10]):
        summary[row] |= words.heading(name) is about
    some = values[:, :10]
    if len(some) > 4 and np.isfinite(some[-1]).all() and np.count_nonzero(some[:-1], axis=0).min() > 1:
        with np.errstate(invalid="ignore"):
            summary[-1] |= np.allclose(np.nansum(some[:-1], axis=0), some[-1], rtol=1e-4, atol=0)
    return summary
