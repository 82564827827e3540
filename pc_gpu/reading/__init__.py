"""From the files that people have to a samples x variables table."""

from pc_gpu.reading.formats import read, read_table
from pc_gpu.reading.lists import read_names, read_pairs, read_sample_sheet
from pc_gpu.reading.table import Table

__all__ = ["Table", "read", "read_names", "read_pairs", "read_sample_sheet", "read_table"]
