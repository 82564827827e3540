"""The small files beside the data: lists of names, lists of pairs, and sample sheets."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from pc_gpu.diagnostics import warn
from pc_gpu.names import first_few
from pc_gpu.reading import cells, layout, source, words
from pc_gpu.reading.layout import Row
from pc_gpu.reading.source import PathLike
from pc_gpu.reading.table import unique

_OF = "(.?(gene|name|symbol|id))*"
SOURCE = re.compile(f"(tfs?|regulators?|transcription.?factors?|sources?|from|cause|parent){_OF}", re.IGNORECASE)
TARGET = re.compile(f"(targets?|to|effect|child|tier){_OF}", re.IGNORECASE)
# R heads a vector x, and pandas 0.
OTHER = re.compile(r"x|0|(?i:(gene|node|name|var|variable)[ _.]?[12ab])")
MOST_TITLE_ROWS = 10


def read_names(path: PathLike) -> list[str]:
    """A name per line, perhaps under a header or beside further columns; or all names on one line."""
    with source.reading(path) as file:
        rows, _ = read_rows(file, spaces=False)
        headed = [column for column, cell in enumerate(rows[0].cells) if is_heading(cell)]
        if len(rows) == 1 and len(headed) < len(rows[0].cells):
            names = rows[0].cells
        elif starts_with_header(rows, bool(headed)):
            column = headed[0] if headed and rows[0].cells[0] else 0
            names = [row.cells[column] for row in rows[1:] if column < len(row.cells)]
        else:
            names = [row.cells[0] for row in rows]
        if not any(names):
            raise ValueError("lists no names")
        return list(dict.fromkeys(filter(None, names)))


def read_pairs(path: PathLike) -> list[tuple[str, str]]:
    """The first two columns, or those that a header calls source and target, in that order."""
    with source.reading(path) as file:
        rows, _ = read_rows(file)
        header = rows[0].cells
        firsts, seconds = ([*filter(role.fullmatch, header)] for role in (SOURCE, TARGET))
        firsts = firsts or [cell for cell in header if is_heading(cell) and cell not in seconds]
        columns = [header.index(firsts[0]), header.index(seconds[0])] if firsts and seconds else [0, 1]
        if starts_with_header(rows, bool(firsts and seconds) or all(map(is_heading, header[:2]))):
            rows = rows[1:]
        for row in rows:
            if len(row.cells) <= max(columns) or not all(row.cells[column] for column in columns):
                raise ValueError(f"line {row.number} should have two entries, separated by a tab or a comma")
        return [(row.cells[columns[0]], row.cells[columns[1]]) for row in rows]


def read_sample_sheet(path: PathLike, samples: Sequence[str]) -> pd.DataFrame:
    """The sheet's other columns, in the order of `samples`. The column of sample names may be anywhere."""
    with source.reading(path) as file:
        (header, *rows), separator = read_rows(file, row_numbers=True)
        if not rows:
            raise ValueError("has a header, but no rows")
        width = layout.usual_width(rows)
        layout.check_widths(rows, width)
        if not layout.filled_width(header.cells) <= width <= len(header.cells) + 1:
            raise layout.mismatch(header, width)
        headings = layout.align(header, [row.cells for row in rows])
        columns = list(zip(*(row.cells for row in rows), strict=True))
        key, order = match(headings, columns, samples)
        kept = [column for column, heading in enumerate(headings) if heading and column != key]
        if not kept:
            raise ValueError("has no columns besides the sample names")
        text = [[columns[column][row] for row in order] for column in kept]
        decimal = cells.decimal_mark([cell for column in text for cell in column], separator)
        names = unique([headings[column] for column in kept], "column")
        for name, column in zip(names, text, strict=True):
            strays = cells.to_numbers(column, decimal)[1]
            if strays and cells.holds_numbers(column):
                warn(f"{file}: {name!r} is read as categories, since {column[strays[0]]!r} is not a plain number")
        return cells.annotation_frame(dict(zip(names, text, strict=True)), decimal).set_axis(list(samples))


def match(headings: list[str], columns: list[tuple[str, ...]], samples: Sequence[str]) -> tuple[int | None, list[int]]:
    """The column of sample names, and each sample's row."""
    wanted = set(samples)
    found = [len(wanted.intersection(column)) for column in columns]
    naming = [words.heading(heading) in words.NAMING for heading in headings]
    key = max(range(len(columns)), key=lambda column: (found[column], naming[column]))
    names = columns[key]
    # Sample numbers also turn up in columns such as batch or rank.
    leads = key == 0 and found[key] == len(wanted) and words.heading(headings[0]) is words.Heading.OTHER
    is_key = leads or (found[key] and naming[key])
    if words.are_row_numbers(samples) and not is_key and len(names) == len(samples):
        warn("the data has no sample names, so the sample sheet's rows are taken to be in the same order")
        return None, list(range(len(samples)))
    if headings[key] in wanted.difference(names):
        raise ValueError("needs a header line that names its columns")
    if not found[key]:
        example = columns[naming.index(True) if any(naming) else 0][0]
        raise ValueError(f"no column holds the data's sample names, such as {samples[0]!r}; the sheet has {example!r}")
    counts = Counter(names)
    if missing := [sample for sample in samples if not counts[sample]]:
        raise ValueError(f"has no row for the samples {first_few(missing)}")
    if repeated := [sample for sample in samples if counts[sample] > 1]:
        raise ValueError(f"has more than one row for the samples {first_few(repeated)}")
    rows = {name: row for row, name in enumerate(names)}
    return key, [rows[sample] for sample in samples]


def read_rows(path: Path, spaces: bool = True, row_numbers: bool = False) -> tuple[list[Row], str]:
    """Without comments, a title, or the row numbers that R and pandas add."""
    is_workbook = path.suffix.lower() in source.WORKBOOKS
    lines = source.sheet_lines(path, 0) if is_workbook else source.text_lines(path)
    lines = [source.Line(line.number, line.text.strip(" \n") + "\n") for line in lines if line.text[0] != "#"]
    if not lines:
        raise ValueError("holds only comments")
    separator = "," if is_workbook else layout.find_separator(lines)
    if separator == " " and not spaces and not lines[-1].text.startswith('"'):
        separator = "\t"
    rows = list(layout.split(lines, separator, strict=True))
    # A title is a phrase, or has fewer cells than the header. A name above the gene TF is neither.
    sizes = [sum(map(bool, row.cells)) for row in rows[:MOST_TITLE_ROWS]]
    start = next((place for place in range(len(sizes)) if any(map(is_heading, rows[place].cells))), 0)
    if all(sizes[place] < sizes[start] or re.search("[ =:]", rows[place].cells[0]) for place in range(start)):
        rows = rows[start:]
    header, *body = rows
    unheaded = body and (not header.cells[0] or len(header.cells) < len(body[0].cells))
    if unheaded and not row_numbers and words.are_row_numbers([row.cells[0] for row in body]):
        headings = header.cells[not header.cells[0] :]
        rows = [header._replace(cells=headings), *(row._replace(cells=row.cells[1:]) for row in body)]
    return rows, separator


def is_heading(cell: str) -> bool:
    return layout.is_naming(cell) or any(role.fullmatch(cell) for role in (SOURCE, TARGET, OTHER))


def starts_with_header(rows: list[Row], has_headings: bool) -> bool:
    """By its words, or as text over a column of scores or tiers."""
    header, *body = (row.cells for row in rows)
    # gene1 and gene2 are a header, unless gene3 follows.
    if has_headings and not all(re.fullmatch(r"(?i)gene[ _.]?(\d+|[a-z])", row[0]) for row in (header, *body[:1])):
        return True
    return bool(body) and any(
        cell not in cells.MISSING
        and not cells.NUMBER.fullmatch(cell)
        and all(column < len(row) and cells.NUMBER.fullmatch(row[column]) for row in body)
        for column, cell in enumerate(header[1:], 1)
    )
