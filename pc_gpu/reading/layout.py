"""Where the table is in a text: its separator, and which line is its header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from pc_gpu.reading import words
from pc_gpu.reading.cells import MISSING, NUMBER, NUMERIC
from pc_gpu.reading.source import Line

# The layout is taken from the first lines: as many as fit in so many characters, within these limits.
HEAD_CHARACTERS, FEWEST_LINES, MOST_LINES = 60_000, 12, 300
# Fewer numbers than this can be in rising order by chance.
RISING = 8


class Row(NamedTuple):
    number: int  # of its line in the file
    end: int  # position of the next row in the list of lines
    cells: list[str]


class Layout(NamedTuple):
    headings: list[str] | None
    width: int
    start: int  # position of the first line of data
    skipped: list[int]  # line numbers


def split(lines: Sequence[Line], separator: str, strict: bool = False) -> Iterator[Row]:
    reader = csv.reader((line.text for line in lines), delimiter=separator, skipinitialspace=True, strict=strict)
    start = 0
    try:
        for cells in reader:
            yield Row(lines[start].number, reader.line_num, [cell.strip() for cell in cells])
            start = reader.line_num
    except csv.Error:
        raise ValueError(f"line {lines[start].number} has a quote that is not closed, or is not a table row") from None


def head(lines: Sequence[Line]) -> Sequence[Line]:
    longest = max(len(line.text) for line in lines[:FEWEST_LINES])
    return lines[: min(max(HEAD_CHARACTERS // longest, FEWEST_LINES), MOST_LINES)]


def find_separator(lines: Sequence[Line]) -> str:
    """A tab, semicolon or comma that is on most lines, or else a space."""
    starts = [Line(line.number, line.text[:1000]) for line in lines[:MOST_LINES:3] if not line.text.startswith("#")]
    scores = {}
    for separator in "\t;,":
        rows = [row.cells for row in split(starts, separator) if len(row.cells) > 1]
        if rows and 2 * len(rows) >= len(starts):
            numbers = sum(1 for cells in rows for cell in cells if NUMBER.fullmatch(cell))
            scores[separator] = (separator == "\t", numbers, len(rows))
    return max(scores, key=scores.__getitem__, default=" ")


def usual_width(rows: Sequence[Row]) -> int:
    # Of two widths that are equally common, the later is the data's.
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def check_widths(rows: Iterable[Row], width: int) -> None:
    for row in rows:
        if len(row.cells) != width:
            raise ValueError(f"line {row.number} has {len(row.cells)} field(s), but the table has {width} columns")


def find_layout(lines: Sequence[Line], separator: str) -> Layout:
    rows = list(split(head(lines), separator))
    lower = rows[len(rows) // 2 :]
    width = usual_width(lower)
    data = [row.cells for row in lower if len(row.cells) == width]
    numeric = [column for column, cells in enumerate(zip(*data, strict=True)) if is_numeric(cells)]
    if not numeric or width < 2:
        raise ValueError("holds no table of numbers separated by tabs, commas, semicolons or spaces")

    def is_data(cells: list[str]) -> bool:
        present = [cells[column] for column in numeric if column < len(cells) and cells[column] not in MISSING]
        return len(cells) >= width - 1 and is_numeric(present) and (2 * len(present) > len(numeric) or bool(labels))

    n_values = sum(column > 0 for column in numeric)
    labels: list[Row] = []
    for first in rows:
        if is_data(first.cells):
            break
        # A title or a row of export details has too few cells to name the columns.
        if 2 * sum(cell not in MISSING for cell in first.cells) > n_values + 1 or n_values < 2:
            labels.append(first)
    fitting = [row for row in labels if names_columns(row.cells, n_values, width)]
    if is_data(first.cells) and (
        is_naming(first.cells[0]) or (not fitting and is_header_of_numbers(first, data, numeric))
    ):
        fitting = [first]
    if not fitting and labels:
        raise mismatch(labels[-1], width)
    if not fitting:
        # A first row that is mostly missing is data all the same.
        start = next(place for place, row in enumerate(rows) if row is first or is_numeric(row.cells[1:]))
        return Layout(None, width, rows[start - 1].end if start else 0, [row.number for row in rows[:start]])
    # Beside the names there may be a row of groups or units, whose cells repeat.
    distinct = [row for row in fitting if len(set(row.cells[1:]) - {""}) == sum(map(bool, row.cells[1:]))]
    if len(fitting) > 1 and len(distinct) != 1:
        raise ValueError(f"lines {fitting[0].number} and {fitting[1].number} both look like a header; keep only one")
    header = (distinct or fitting)[0]
    start = header.end
    for row in rows[rows.index(header) + 1 :]:
        # pandas puts the name of the index on a row of its own.
        is_label = row in fitting or (is_naming(row.cells[0]) and not any(row.cells[1:]))
        if not is_label or any(map(NUMBER.fullmatch, row.cells)):
            break
        start = row.end
    skipped = [row.number for row in rows if row.end <= start and row is not header]
    return Layout(align(header, data), width, start, skipped)


def is_naming(cell: str) -> bool:
    return bool(cell) and words.heading(cell) in words.NAMING


def is_numeric(cells: Iterable[str]) -> bool:
    present = [cell for cell in cells if cell not in MISSING][:100]
    return bool(present) and 2 * sum(1 for cell in present if NUMERIC.fullmatch(cell)) >= len(present)


def names_columns(cells: list[str], n_values: int, width: int) -> bool:
    names = cells[1:] if len(cells) >= width else cells
    return len(cells) >= width - 1 and not any(cells[width:]) and 2 * sum(map(bool, names)) > n_values


def is_header_of_numbers(first: Row, data: list[list[str]], numeric: list[int]) -> bool:
    """Whether a first row of numbers holds names, such as Entrez ids or time points, or is data."""
    corner, others = first.cells[0], [cells for cells in data if cells is not first.cells]
    if not others:
        return False
    named_rows = 0 not in numeric
    if len(first.cells) < len(others[0]) or (not corner and all(row[0] for row in others)):
        return True
    cells = [cell for cell in (first.cells[column] for column in numeric) if cell not in MISSING]
    if not all(map(NUMERIC.fullmatch, cells)):
        return True
    if len(set(cells)) < len(numeric) or not all(map(NUMBER.fullmatch, cells)):
        return False
    if named_rows:
        is_known = any(pattern.fullmatch(corner) for pattern in (words.GENE_ID, words.GENE_SYMBOL, words.COUNTER))
        if is_known or re.sub(r"\d+", "0", corner) == re.sub(r"\d+", "0", others[0][0]):
            return False
        if all(map(str.isdigit, cells)) or min(steps(cells), default=0) > 0:
            raise ValueError(
                f"line {first.number} may be data or a header of numbers; "
                "add a header, or if it is one, call its first cell 'gene' or 'sample'"
            )
        return False
    fractions = all(any(not row[column].isdigit() for column in numeric) for row in others)
    return is_numbering(cells) or (fractions and all(map(str.isdecimal, cells)))


def steps(cells: Sequence[str]) -> list[float]:
    return [b - a for a, b in pairwise(float(cell.replace(",", ".")) for cell in cells)]


def is_numbering(cells: Sequence[str]) -> bool:
    """Whole numbers that are consecutive, or that rise for longer than chance would have it."""
    if len(cells) < 3 or not all(map(str.isdecimal, cells)):
        return False
    return set(steps(cells)) == {1} or (len(cells) >= RISING and min(steps(cells)) > 0)


def align(header: Row, data: list[list[str]]) -> list[str]:
    """One heading per column. R's write.table leaves out that of the row names."""
    cells, width = header.cells, len(data[0])
    if len(cells) < width and max(map(filled_width, data)) > filled_width(cells):
        heads_names = words.heading(cells[0]) in words.NAMING and not NUMBER.fullmatch(data[0][0])
        if heads_names and is_numeric(row[1] for row in data):
            raise mismatch(header, width)
        return ["", *cells]
    return [*cells, ""][:width]


def filled_width(cells: list[str]) -> int:
    return next((width for width in range(len(cells), 0, -1) if cells[width - 1]), 0)


def mismatch(header: Row, width: int) -> ValueError:
    return ValueError(
        f"the header on line {header.number} has {filled_width(header.cells)} fields, but the rows have {width}; "
        "a name is missing, or the separator is also used inside names or numbers"
    )
