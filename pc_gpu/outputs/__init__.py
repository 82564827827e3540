"""What a result looks like outside Python: the output folder, its tables, the report and the plot."""

from pc_gpu.outputs.analysis import Analysis
from pc_gpu.outputs.folder import check_folder, write_folder
from pc_gpu.outputs.plot import plot_neighbourhood
from pc_gpu.outputs.tables import write_table

__all__ = ["Analysis", "check_folder", "plot_neighbourhood", "write_folder", "write_table"]
