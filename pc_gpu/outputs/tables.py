"""Tab-separated tables that open as they are in Cytoscape, R and spreadsheets."""

import csv
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

import pc_gpu
from pc_gpu.outputs.text import describe_options, printable

if TYPE_CHECKING:
    import pandas

PROVENANCE = "pc_gpu_run"
# Leading apostrophes match too, so that the names =a and '=a stay apart.
FORMULA = re.compile(r"['\s]*[=+\-@]")
# Some spreadsheets also split at commas and semicolons, which could start a formula within a name.
NEEDS_QUOTES = re.compile(r'[",;]')


def _cell(value: object) -> str:
    text = printable(value)
    if FORMULA.match(text):
        text = f"'{text}"
    return '"{}"'.format(text.replace('"', '""')) if NEEDS_QUOTES.search(text) else text


def write_table(frame: "pandas.DataFrame", target: str | os.PathLike[str] | TextIO, options: Mapping[str, Any]) -> None:
    """Write `frame` without its index, to a path or a text stream.

    None of the three readers skips comment lines by default, so the version and `options` go in the first cell of one
    more column, or in its header when there are no rows.
    """
    import pandas

    run = f"pc-gpu {pc_gpu.__version__}; {describe_options(options)}"
    header = [*map(_cell, frame.columns), PROVENANCE if len(frame) else _cell(f"{PROVENANCE}: {run}")]
    columns, texts = [], [*header, run]
    for _, column in frame.items():
        if pandas.api.types.is_bool_dtype(column):
            columns.append(column.map({True: "TRUE", False: "FALSE"}).array)  # R reads True as text
        elif pandas.api.types.is_numeric_dtype(column):
            columns.append(column.array)
        else:
            codes, values = pandas.factorize(column)
            cells = [*map(_cell, values), ""]  # a missing value has code -1
            columns.append(np.array(cells, object)[codes])
            texts += cells
    columns.append(np.array([_cell(run), ""], object)[np.arange(len(frame)).clip(max=1)])
    # Excel reads UTF-8 only after a byte-order mark. Plain ASCII needs none, so spare the other readers.
    marked = isinstance(target, (str, os.PathLike)) and not all(map(str.isascii, texts))
    pandas.DataFrame(dict(enumerate(columns))).to_csv(
        target,
        sep="\t",
        header=header,
        index=False,
        quoting=csv.QUOTE_NONE,
        lineterminator="\n",
        encoding="utf-8-sig" if marked else "utf-8",
    )


def is_our_table(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.readline(1 << 16).rpartition(b"\t")[2].lstrip(b'"').startswith(PROVENANCE.encode())
