"""From a path to lines of text, and errors that name the file."""

import csv
import gzip
import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pc_gpu.names import first_few
from pc_gpu.reading.cells import NUMBER

PathLike = str | os.PathLike[str]
WORKBOOKS = (".xlsx", ".xlsm")
CONTENT = re.compile(r'[^\s,;"]')


class Line(NamedTuple):
    number: int
    text: str


@contextmanager
def reading(given: PathLike) -> Iterator[Path]:
    """Whatever goes wrong inside becomes one line that names the file."""
    path = Path(given).expanduser()
    path.stat()
    try:
        yield path
    except UnicodeDecodeError:
        raise ValueError(f"{path}: is not UTF-8 text; in Excel, save it as 'CSV UTF-8' or as xlsx") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {one_line(error)}") from error
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        if getattr(error, "errno", None):
            raise
        raise ValueError(f"{path}: is cut short, damaged or not what its name says ({one_line(error)})") from error


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def text_lines(path: Path) -> list[Line]:
    """Without the empty rows."""
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        return filled(file)


def filled(texts: Iterator[str]) -> list[Line]:
    lines = [Line(number, text) for number, text in enumerate(texts, 1) if CONTENT.search(text)]
    if not lines:
        raise ValueError("is empty")
    return lines


def sheet_lines(path: Path, sheet: str | int | None) -> list[Line]:
    """A worksheet as comma-separated lines, so that one reader serves both."""
    import openpyxl

    try:
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except KeyError:
        raise ValueError("is an archive, but not an Excel workbook") from None
    with closing(book):
        for page in book.worksheets:
            page.reset_dimensions()  # some writers state them wrongly
        used = [page.title for page in book.worksheets if any(cell is not None for row in page.values for cell in row)]
        if not used:
            raise ValueError("is empty")
        title = dict(enumerate(used)).get(sheet) if isinstance(sheet, int) else sheet
        if sheet is None:
            tables = used if len(used) == 1 else [title for title in used if has_numbers(book[title].values)]
            title = tables[0] if len(tables) == 1 else None
        if title not in used:
            wrong = "" if sheet is None else f", but not {sheet!r}"
            raise ValueError(f"has the sheets {first_few(used)}{wrong}; choose one with --sheet or sheet=")
        rows = [[as_typed(cell) for cell in row] for row in book[title].values]
    width = max(map(len, rows))
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(row + [None] * (width - len(row)) for row in rows)
    text.seek(0)
    return filled(text)


def has_numbers(rows: Iterable[tuple[object, ...]]) -> bool:
    """Whether some row has several, even as text, as a sheet of notes does not."""
    return any(sum(1 for cell in row if NUMBER.fullmatch(str(cell))) > 1 for row in islice(rows, 1000))


def as_typed(cell: object) -> object:
    return str(cell).removesuffix(" 00:00:00") if isinstance(cell, datetime) else cell
