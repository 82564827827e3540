"""A plain table: which columns are names, which are annotations, and which are measurements."""

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.diagnostics import warn
from pc_gpu.reading import cells, direction, layout, words
from pc_gpu.reading.grid import Grid
from pc_gpu.reading.table import Table, assemble, note
from pc_gpu.reading.words import Heading

FEATURECOUNTS = ["geneid", "chr", "start", "end", "strand", "length"]
# It takes this many rows for a column to stand out by its values, and the first so many are enough.
FEWEST_ROWS, ENOUGH_ROWS = 20, 500


def interpret(grid: Grid, variables: str | None, form: str, set_aside: list[str]) -> Table:
    everything = range(len(grid.columns))
    headings = grid.headings or [f"column {column + 1}" for column in everything]
    kinds = [words.heading(heading) for heading in headings]
    text = {column: grid.text(column) for column in everything if not grid.is_numeric(column)}
    empty = {column for column in everything if is_empty(grid, column, text.get(column))}
    wordy = {column for column in text if column not in empty and not holds_numbers(text[column])}
    labels = [column for column in everything if kinds[column] in words.NAMING and column not in empty]
    for column in labels:
        if not headings[column] and column not in wordy and column > min(set(everything) - empty):
            raise ValueError(
                f"column {column + 1} has numbers, but no heading; if the header starts a column too early, "
                "put 'gene' or 'sample' in front of it"
            )
    source = name_column(grid, kinds, labels, wordy, variables)
    row_names = None if source is None else grid.text(source)
    unmeasured = {*labels, *wordy, *empty, source}
    numeric = [column for column in everything if column not in unmeasured]

    if [heading.lower() for heading in headings[:6]] == FEATURECOUNTS:
        form, variables, why = "featureCounts table", "rows", "as the format fixes"
    elif row_names and any(map(words.COUNTER.fullmatch, row_names[:5] + row_names[-5:])):
        form, variables, why = "HTSeq or STAR counts", "rows", "as the format fixes"
    else:
        check_not_long(kinds, numeric, row_names)
        evidence = direction.gather(
            row_names if row_names and not words.are_row_numbers(row_names) else [],
            [headings[column] for column in numeric] if grid.headings else [],
            [headings[column] for column in labels],
        )
        if variables is None and evidence.keys() == {"rows"} and source is None:
            return interpret(grid, "rows", form, set_aside)._replace(
                direction=f"variables in rows, because {evidence['rows']}"
            )
        variables, why = direction.decide(variables, evidence)

    # GC and START are genes when the genes are in columns.
    about = (Heading.ABOUT_GENES if variables == "rows" else Heading.ABOUT_SAMPLES, Heading.SUMMARY)
    measured = [column for column in numeric if kinds[column] not in about]
    check_not_long(kinds, measured, row_names)
    values = grid.matrix(measured, row_names)
    if variables == "rows" and (odd := unlike_samples(values)).any():
        names = [headings[measured[place]] for place in np.flatnonzero(odd)]
        warn(*note("these columns look like lengths or ids, not samples, and were set aside", names))
        values, measured = values[:, ~odd], [column for column, out in zip(measured, odd, strict=True) if not out]
    lost = [column for column in sorted(wordy) if measured[0] < column < measured[-1]] + sorted(empty)
    if names := [headings[column] for column in lost if kinds[column] is Heading.OTHER]:
        warn(*note("these columns hold no numbers, and were set aside", names))

    others = sorted(set(everything) - {*measured, *empty, source})
    set_aside = set_aside + note("annotation columns", [headings[column] or "row numbers" for column in others])
    set_aside += note("empty columns", [headings[column] for column in sorted(empty) if headings[column]])
    annotations = None
    if variables == "columns":
        described = {headings[column]: grid.text(column) for column in others if headings[column]}
        annotations = cells.annotation_frame(described, grid.decimal)
    if (summary := summary_rows(values, row_names)).any():
        every_name = np.array(row_names or range(1, len(values) + 1), object)
        set_aside += note("summary rows", every_name[summary].tolist())
        values, row_names = values[~summary], every_name[~summary].tolist() if row_names else None
        annotations = None if annotations is None or annotations.empty else annotations[~summary]
    column_names = [headings[column] for column in measured] if grid.headings else None
    return assemble(values, row_names, column_names, variables, form, why, set_aside, annotations)


def is_empty(grid: Grid, column: int, text: list[str] | None) -> bool:
    if text is None:
        return grid.columns[column].null_count == len(grid.columns[column])
    return cells.MISSING.issuperset(text)


def holds_numbers(text: list[str]) -> bool:
    """Distinct cells are counted, so that a sample with "ND" in most rows is reported, and not taken for text."""
    distinct = set(text) - cells.MISSING
    return 2 * sum(1 for cell in distinct if cells.NUMERIC.fullmatch(cell)) >= len(distinct)


def name_column(
    grid: Grid, kinds: list[Heading], labels: list[int], wordy: set[int], variables: str | None
) -> int | None:
    """The first column that names the rows. Row numbers are the last choice."""
    unheaded = [
        column
        for column in wordy
        if kinds[column] is Heading.OTHER and 2 * len(set(grid.text(column))) > len(grid.columns[column])
    ]
    if kinds[0] is Heading.OTHER and 0 not in wordy and holds_ids(grid, variables == "rows" and not labels + unheaded):
        labels = [0, *labels]
    # An unknown text column, such as notes, comes after a column that is headed as names.
    ranked = sorted(labels + unheaded, key=lambda column: (column > 0 and column not in labels, column))
    return min(ranked, key=lambda column: words.are_row_numbers(grid.text(column)), default=None)


def holds_ids(grid: Grid, names_expected: bool) -> bool:
    """Whether a first column of numbers, under a heading that tells nothing, names the rows."""
    text = grid.text(0)
    if not all(map(str.isdecimal, text)):
        return False
    if layout.is_rising(text) or any(len(cell) > 1 and cell[0] == "0" for cell in text):
        return True
    if not names_expected or 10 * len(set(text)) < 9 * len(text):
        return False
    if all(column.type == "double" for column in grid.columns[1:]):
        return True
    if grid.headings and words.NUMBERED.fullmatch(grid.headings[0]):
        return False
    raise ValueError("the first column may hold gene ids or a sample; head it 'gene_id', or add a column of names")


def check_not_long(kinds: list[Heading], measured: list[int], row_names: list[str] | None) -> None:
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


def summary_rows(values: Array, row_names: list[str] | None) -> Array:
    """Known by name, or as a last row that is the sum of the others."""
    summary = np.array([bool(words.SUMMARY_ROW.fullmatch(name)) for name in row_names or [""] * len(values)])
    some = values[:, :10]
    if len(some) > 4 and np.isfinite(some[-1]).all() and np.count_nonzero(some[:-1], axis=0).min() > 1:
        with np.errstate(invalid="ignore"):
            summary[-1] |= np.allclose(np.nansum(some[:-1], axis=0), some[-1], rtol=1e-4, atol=0)
    return summary
