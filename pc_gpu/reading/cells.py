"""Numbers written as text."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pc_gpu.arrays import Array

MISSING = frozenset({"", "NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "-nan", "NULL", "null", "None", "<NA>"})
NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf(inity)?)", re.IGNORECASE | re.ASCII)
# Meant as a number, though perhaps with grouped digits, a percent sign, a typeset minus or a limit of detection.
NUMERIC = re.compile(rf"{NUMBER.pattern}|[-+<>\u2212]?\s?\d[\d.,'\u2019\s]*%?", re.IGNORECASE)
GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,'\u2019\s]\d{3})+([.,]\d+)?")
THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")
CODE = re.compile(r"0\d")
SMALL = re.compile(r"-?\d{1,3}")
# So many numbers with exactly three digits after the mark, among whole ones, are not rounded fractions.
MANY_THOUSANDS = 50


def decimal_mark(cells: Sequence[str], separator: str) -> str:
    """The mark that these cells use. Refuses 1,234 and 1.234 where they may be thousands."""
    numbers = list(filter(NUMBER.fullmatch, cells))
    marked = {mark: [number for number in numbers if mark in number] for mark in ".,"}
    mark = max(marked, key=lambda mark: len(marked[mark]))
    if marked[mark] and all(THOUSANDS.fullmatch(number) or SMALL.fullmatch(number) for number in numbers):
        among_whole = any(SMALL.fullmatch(number) and int(number) for number in numbers)
        expected = "," if separator == ";" else "."
        many = separator == "\t" and len(marked[mark]) >= MANY_THOUSANDS
        if (among_whole and (many or mark != expected)) or mark == separator:
            raise ValueError(
                f"the '{mark}' in {marked[mark][0]} may be a decimal mark or a thousands separator; "
                "save the file without thousands separators, or as xlsx"
            )
    return mark


def holds_numbers(cells: Sequence[str]) -> bool:
    """Distinct cells are counted, so that a sample with "ND" in most rows is reported, and not taken for text."""
    distinct = set(cells) - MISSING
    return 2 * sum(1 for cell in distinct if NUMERIC.fullmatch(cell)) >= len(distinct)


def to_numbers(cells: Sequence[str], decimal: str) -> tuple[Array, list[int]]:
    """The numbers, and the positions of the cells that are neither a number nor missing."""
    numbers, strays = np.full(len(cells), np.nan), []
    foreign = "," if decimal == "." else "."
    for position, cell in enumerate(cells):
        if NUMBER.fullmatch(cell) and foreign not in cell:
            numbers[position] = float(cell.replace(",", "."))
        elif cell not in MISSING:
            strays.append(position)
    return numbers, strays


def why_no_number(cell: str) -> str:
    if GROUPED.fullmatch(cell):
        return "seems to have a thousands separator; save the file without them"
    if NUMBER.fullmatch(cell):
        return "has another decimal mark than the first rows"
    return "is not a number; write a missing value as NA or leave it empty"


def annotation_frame(columns: dict[str, list[str]], decimal: str = ".") -> pd.DataFrame:
    """Columns of numbers become numeric. Codes such as 007 stay text."""
    frame = {}
    for name, cells in columns.items():
        numbers, strays = to_numbers(cells, decimal)
        is_text = strays or any(map(CODE.match, cells))
        frame[name] = [None if cell in MISSING else cell for cell in cells] if is_text else numbers
    return pd.DataFrame(frame)
