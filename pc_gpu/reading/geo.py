"""GEO series matrices."""

from pc_gpu.reading import cells, grid, layout
from pc_gpu.reading.source import Line
from pc_gpu.reading.table import Table, assemble

BEGIN, END = "!series_matrix_table_begin", "!series_matrix_table_end"
DESCRIPTIONS = {"!Sample_title": "title", "!Sample_source_name_ch1": "source_name"}


def read_series_matrix(lines: list[Line]) -> Table:
    begin, end = ([place for place, line in enumerate(lines) if mark in line.text[:40]] for mark in (BEGIN, END))
    if not begin or not end:
        raise ValueError(f"has no {END if begin else BEGIN} line; it is cut short, or is not a series matrix")
    body = lines[begin[0] + 1 : end[0]]
    if len(body) < 2:
        raise ValueError("this series matrix holds no values; for RNA-seq, GEO has them in the supplementary files")
    separator = layout.find_separator(body)
    headings = next(layout.split(body, separator)).cells
    table = grid.parse(body[1:], separator, headings, len(headings), {0})
    probes, samples = table.text(0), headings[1 : layout.filled_width(headings)]

    described: dict[str, list[str]] = {}
    wanted = [line for line in lines[: begin[0]] if line.text.lstrip('"').startswith("!Sample_")]
    for row in layout.split(wanted, separator):
        field = row.cells[0]
        for sample, cell in enumerate(row.cells[1 : len(samples) + 1]):
            key, value = DESCRIPTIONS.get(field), cell
            if field.startswith("!Sample_characteristics") and cell:
                # Each cell has its own key, since a sample that lacks one has the rest moved up.
                key, value = cell.split(":", 1) if ":" in cell else ("characteristics", cell)
                key = key.strip() + ("_ch2" if field.endswith("ch2") else "")
            if key:
                described.setdefault(key, [""] * len(samples))[sample] = value.strip()
    values = table.matrix(range(1, len(samples) + 1), probes)
    return assemble(values, probes, samples, "rows", "GEO series matrix", annotations=cells.annotation_frame(described))
