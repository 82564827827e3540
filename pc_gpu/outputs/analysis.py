"""A follow-up analysis, as the output folder takes it."""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

ANALYSIS_NAMES = ("stability", "alpha_path", "effects", "causes")


class Analysis(NamedTuple):
    """A table of its own in the folder, and a section of the report."""

    name: str  # the file's stem, one of ANALYSIS_NAMES
    title: str
    explanation: str
    table: "pandas.DataFrame"
    figure: "Figure | None"
    options: dict[str, Any]
