"""The output folder, written whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from pc_gpu.outputs.analysis import ANALYSIS_NAMES, Analysis
from pc_gpu.outputs.graphml import write_graphml
from pc_gpu.outputs.network import Network
from pc_gpu.outputs.report import write_report
from pc_gpu.outputs.tables import is_our_table, write_table

if TYPE_CHECKING:
    from pc_gpu.result import Result

EDGES, GRAPH, REPORT, RESULT = "edges.tsv", "graph.graphml", "report.html", "result.npz"
ANALYSIS_FILES = {name: f"{name}.tsv" for name in ANALYSIS_NAMES}


def _missing(folder: Path) -> list[Path]:
    """The folder and those of its parents that do not exist yet, deepest first."""
    return list(takewhile(lambda path: not os.path.lexists(path), (folder, *folder.parents)))


def check_folder(folder: str | os.PathLike[str], overwrite: bool) -> None:
    """Raise the OSError that `write_folder` would meet, before the time for a run is spent. Leaves nothing behind."""
    folder = Path(folder)
    missing = _missing(folder)
    nearest = missing[-1].parent if missing else folder
    if not nearest.is_dir():
        raise NotADirectoryError(f"cannot write results to {folder}: {nearest} is not a folder")
    taken = [
        name for name in (EDGES, GRAPH, REPORT, RESULT, *ANALYSIS_FILES.values()) if os.path.lexists(folder / name)
    ]
    for name in taken:
        if (folder / name).is_dir():
            raise IsADirectoryError(f"cannot write results to {folder}: {name} in it is a folder")
    if taken and not overwrite:
        raise FileExistsError(f"{folder} already holds {', '.join(taken)}; choose another folder or use --overwrite")
    try:
        os.rmdir(tempfile.mkdtemp(dir=nearest))  # os.access is wrong for root and on network drives
    except OSError as error:
        raise type(error)(f"cannot write results to {folder}: {error.strerror}") from None


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """A scratch folder within `folder`, which may be a mount point or ".". A failure leaves no new folder."""
    made = _missing(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".pc-gpu-unfinished-", dir=folder) as staging:
            yield Path(staging)
    except BaseException:
        for path in made:
            with suppress(OSError):
                path.rmdir()
        raise


def _swap_in(staging: Path, folder: Path) -> None:
    """All the earlier files leave before a new one arrives, so not even a kill can mix two runs."""
    new = sorted(path.name for path in staging.iterdir())
    stale = [name for name in ANALYSIS_FILES.values() if name not in new and is_our_table(folder / name)]
    old = [name for name in new + stale if os.path.lexists(folder / name)]
    # Outside the staging folder, so that they outlive a failure to put them back.
    earlier = Path(tempfile.mkdtemp(prefix=".pc-gpu-earlier-", dir=folder))
    moves = [(folder / name, earlier / name) for name in old] + [(staging / name, folder / name) for name in new]
    try:
        for start, end in moves:
            os.replace(start, end)
    except BaseException:
        # Go by the disk: Ctrl-C can come between a move and any record of it.
        for start, end in reversed(moves):
            if not os.path.lexists(start):
                os.replace(end, start)
        earlier.rmdir()
        raise
    try:
        shutil.rmtree(earlier)
    finally:  # deleting large files is slow enough for Ctrl-C to land in it
        shutil.rmtree(earlier, ignore_errors=True)


def write_folder(
    result: "Result",
    folder: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    data_notes: Mapping[str, str] | None = None,
    analyses: Sequence[Analysis] = (),
) -> None:
    """Write edges.tsv, graph.graphml, report.html, result.npz and a table for each analysis.

    `overwrite` replaces an earlier run's files and leaves all others. `data_notes` joins the report's summary.
    """
    names = [analysis.name for analysis in analyses]
    if len(set(names) & set(ANALYSIS_NAMES)) < len(names):
        raise ValueError(f"analyses need different names out of {', '.join(ANALYSIS_NAMES)}; got {names}")
    folder = Path(folder)
    check_folder(folder, overwrite)
    network = Network(result)
    with _staging(folder) as staging:
        write_table(network.labelled_edges(), staging / EDGES, result.options)
        write_graphml(network, staging / GRAPH)
        write_report(network, staging / REPORT, data_notes or {}, analyses)
        result.save(staging / RESULT)
        for analysis in analyses:
            write_table(analysis.table, staging / ANALYSIS_FILES[analysis.name], result.options | analysis.options)
        for path in staging.iterdir():
            with path.open("ab") as file:
                os.fsync(file.fileno())  # a full network drive may say so only now
        check_folder(folder, overwrite)  # another run may have finished meanwhile
        _swap_in(staging, folder)
