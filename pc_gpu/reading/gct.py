"""GCT 1.2 and 1.3."""

import re

from pc_gpu.reading import cells, grid, layout
from pc_gpu.reading.source import Line
from pc_gpu.reading.table import Table, assemble, note

VERSION = re.compile(r'"?#1\.[23][\s,;"]*')


def read_gct(lines: list[Line]) -> Table:
    sizes = [int(size) for size in re.findall(r"\d+", lines[1].text)] if len(lines) > 3 else []
    if len(sizes) not in (2, 4):
        raise ValueError("a GCT file has its numbers of rows and columns on line 2, and then a header and the rows")
    # Version 1.2 has one column of descriptions, and no rows about the samples.
    n_genes, n_samples, about_genes, about_samples = [*sizes, 1, 0][:4]
    separator, first = layout.find_separator(lines[2:]), 1 + about_genes
    header, *described = (row.cells for row in layout.split(lines[2 : 3 + about_samples], separator))
    table = grid.parse(lines[3 + about_samples :], separator, header, len(header), range(first))
    genes, samples = table.text(0), header[first : layout.filled_width(header)]
    if (len(genes), len(samples)) != (n_genes, n_samples):
        raise ValueError(
            f"line 2 announces {n_genes:,} rows and {n_samples:,} samples, but there are {len(genes):,} and "
            f"{len(samples):,}; the file is cut short, or was edited"
        )
    annotations = cells.annotation_frame({row[0]: (row[first:] + [""] * n_samples)[:n_samples] for row in described})
    values = table.matrix(range(first, first + n_samples), genes)
    set_aside = note("annotation columns", header[1:first])
    return assemble(values, genes, samples, "rows", "GCT", set_aside=set_aside, annotations=annotations)
