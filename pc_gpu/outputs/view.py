"""The data behind the report's network view."""

from typing import TYPE_CHECKING, Any

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.outputs.network import COLOURS, Network

if TYPE_CHECKING:
    import pandas

MOST_EDGES = 100_000


def _embedded_rows(network: Network) -> Array:
    """Strongest first. Over the cap, genes take turns to pick their best, so that weak genes keep some edges."""
    import pandas

    order = network.strongest_first()
    if len(order) <= MOST_EDGES:
        return order
    ends = pandas.Series(np.column_stack([network.source[order], network.target[order]]).ravel())
    turn = ends.groupby(ends).cumcount().to_numpy().reshape(-1, 2).min(axis=1)
    return order[np.sort(np.argsort(turn, kind="stable")[:MOST_EDGES])]


def _rounded(values: "pandas.Series") -> list[float | None]:
    return [float(f"{value:.3g}") if value == value else None for value in values]


def _stability(network: Network, rows: Array, table: "pandas.DataFrame") -> dict[str, list[float | None]]:
    """The frequencies of each row's edge, with forward along that edge whichever way the table lists it."""
    import pandas

    listed = table.assign(source=network.positions(table["source"]), target=network.positions(table["target"]))
    turned = listed.rename(
        columns={"source": "target", "target": "source", "forward": "backward", "backward": "forward"}
    )
    both = pandas.concat([listed, turned]).drop_duplicates(["source", "target"])
    found = pandas.DataFrame({"source": network.source[rows], "target": network.target[rows]}).merge(both, how="left")
    return {name: _rounded(found[name]) for name in ("frequency", "forward", "backward", "undirected")}


def view_data(network: Network, degree: Array, stability: "pandas.DataFrame | None") -> dict[str, Any]:
    rows = _embedded_rows(network)
    edges = network.edges.iloc[rows]
    return {
        "colours": COLOURS,
        "names": network.labels,
        "degree": degree.tolist(),
        "source": network.source[rows].tolist(),
        "target": network.target[rows].tolist(),
        "directed": network.directed[rows].astype(int).tolist(),
        "conflict": edges["conflict"].astype(int).tolist(),
        "r": _rounded(edges["partial_correlation"]),
        "p": _rounded(edges["p_value"]),
        "stability": None if stability is None else _stability(network, rows, stability),
    }
