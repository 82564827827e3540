"""report.html: one file that needs no network."""

import base64
import hashlib
import io
from collections.abc import Mapping, Sequence
from importlib import metadata, resources
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.outputs.analysis import Analysis
from pc_gpu.outputs.network import Network
from pc_gpu.outputs.text import describe_options, printable
from pc_gpu.outputs.view import view_data

# Found through pyvis's metadata, since importing pyvis imports IPython. The file starts with its licence notice.
VIS_NETWORK = "pyvis/lib/vis-9.1.2/vis-network.min.js"
GENE_COLUMNS = ("source", "target", "cause")
SHOWN_HUBS, SHOWN_ROWS, MOST_BARS = 15, 25, 16


def _page_file(name: str) -> str:
    return (resources.files("pc_gpu.outputs") / "page" / name).read_text(encoding="utf-8")


def _library() -> str:
    source = Path(str(metadata.distribution("pyvis").locate_file(VIS_NETWORK))).read_text(encoding="utf-8")
    return source.partition("//# sourceMappingURL")[0]


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _show(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, Real):
        return printable(value)
    if isinstance(value, Integral) or 1000 <= abs(float(value)) < 1e12:
        return f"{float(value):,.0f}"
    return f"{float(value):.3g}" if value == value else ""


def _degree_bars(degree: Array) -> list[tuple[str, int]]:
    lowest = int(degree.min())
    width = (int(degree.max()) - lowest) // MOST_BARS + 1
    counts = np.bincount((degree - lowest) // width).tolist()
    starts = range(lowest, lowest + width * len(counts), width)
    labels = (f"{start:,}" if width == 1 else f"{start:,} to {start + width - 1:,}" for start in starts)
    return list(zip(labels, counts, strict=True))


def _hubs(network: Network, degree: Array) -> list[tuple[str, int, int, int]]:
    """Name, edges, arrows out and arrows in."""
    out, into = (np.bincount(end[network.directed], minlength=len(degree)) for end in (network.source, network.target))
    top = np.argsort(-degree, kind="stable")[:SHOWN_HUBS]
    return [(network.labels[gene], degree[gene], out[gene], into[gene]) for gene in top if degree[gene]]


def _section(network: Network, analysis: Analysis) -> dict[str, Any]:
    """A cell is its text, and whether that is a gene of the network."""
    columns = []
    for name, column in analysis.table.head(SHOWN_ROWS).items():
        if name in GENE_COLUMNS:
            cells = zip(network.positions(column), column, strict=True)
            columns.append([(network.labels[at], True) if at >= 0 else (printable(gene), False) for at, gene in cells])
        else:
            columns.append([(_show(value), False) for value in column])
    picture = io.BytesIO()
    if analysis.figure is not None:
        analysis.figure.savefig(picture, format="png", dpi=160, bbox_inches="tight")
    return analysis._asdict() | {"rows": list(zip(*columns, strict=True)), "picture": _base64(picture.getvalue())}


def write_report(network: Network, path: Path, data_notes: Mapping[str, str], analyses: Sequence[Analysis]) -> None:
    import jinja2

    result = network.result
    degree = np.bincount(np.concatenate([network.source, network.target]), minlength=len(network.labels))
    stability = next((analysis.table for analysis in analyses if analysis.name == "stability"), None)
    scripts = [_library(), _page_file("report.js")]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters.update(show=_show, options=describe_options)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = environment.from_string(_page_file("report.html")).render(
        result=result,
        notes=[*data_notes.items(), *result.summary().items()],
        n_edges=len(network.edges),
        n_arrows=network.directed.sum(),
        n_conflicts=network.edges["conflict"].sum(),
        levels=list(result.levels.itertuples()),
        degree_bars=_degree_bars(degree),
        hubs=_hubs(network, degree),
        sections=[_section(network, analysis) for analysis in analyses],
        data=view_data(network, degree, stability),
        style=_page_file("report.css"),
        scripts=scripts,
        script_hashes=[_base64(hashlib.sha256(script.encode()).digest()) for script in scripts],
    )
    path.write_text(page, encoding="utf-8", errors="backslashreplace")
