"""A neighbourhood drawn with matplotlib."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.options import check_count
from pc_gpu.outputs.network import COLOURS, Network

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from pc_gpu.result import Result

MOST_NODES, MOST_EDGES = 300, 1500  # more is unreadable, and each arrow is a slow matplotlib patch


def _centres(result: "Result", around: Hashable | Iterable[Hashable]) -> list[int]:
    is_name = isinstance(around, str) or (isinstance(around, (tuple, bytes, frozenset)) and around in set(result.names))
    keys: Iterable[Any] = around if isinstance(around, Iterable) and not is_name else [around]
    centres = [result._names.index(key) for key in keys]
    if not centres:
        raise ValueError("around must name at least one variable")
    return centres


def _within(result: "Result", centres: list[int], radius: int) -> Array:
    from scipy.sparse.csgraph import dijkstra

    steps = dijkstra(result.skeleton, indices=centres, unweighted=True, limit=radius, min_only=True)
    nodes = np.flatnonzero(np.isfinite(steps))
    n_edges = result.skeleton[nodes][:, nodes].nnz // 2
    if len(nodes) > MOST_NODES or n_edges > MOST_EDGES:
        raise ValueError(
            f"{len(nodes):,} variables and {n_edges:,} edges are too many to draw (at most {MOST_NODES:,} and "
            f"{MOST_EDGES:,}); lower the radius, or open report.html, which shows the strongest"
        )
    return nodes


def plot_neighbourhood(
    result: "Result", around: Hashable | Iterable[Hashable], radius: int = 1, ax: "Axes | None" = None
) -> "Axes":
    """Draw the variables within `radius` edges of `around`, a name or index or a list of them."""
    import networkx
    from matplotlib.lines import Line2D
    from matplotlib.patches import FancyArrowPatch

    centres = _centres(result, around)
    nodes = _within(result, centres, check_count("radius", radius, 0))
    network = Network(result)
    inside = np.isin(network.source, nodes) & np.isin(network.target, nodes)
    edges = network.edges[inside].assign(source=network.source[inside], target=network.target[inside])
    graph = networkx.empty_graph(nodes.tolist())
    graph.add_edges_from(zip(edges["source"], edges["target"], strict=True))
    # Kamada-Kawai draws a component well, but puts separate ones on top of each other unless given a distance.
    steps = dict(networkx.shortest_path_length(graph))
    apart = 1 + max(max(row.values()) for row in steps.values())
    distances = {node: dict.fromkeys(graph, apart) | row for node, row in steps.items()}
    places = networkx.kamada_kawai_layout(graph, dist=distances)

    if ax is None:
        from matplotlib import pyplot

        side = np.clip(1.4 * len(nodes) ** 0.5, 5, 16)
        ax = pyplot.subplots(figsize=(1.2 * side, side), layout="constrained")[1]
    boxes = {}
    for node, (x, y) in places.items():
        fill = COLOURS["centre" if node in centres else "gene"]
        box = {"boxstyle": "round,pad=0.35", "facecolor": fill, "edgecolor": COLOURS["ink"], "linewidth": 0.6}
        label = ax.text(x, y, network.labels[node], ha="center", va="center", size=9, bbox=box, zorder=2)
        label.set(parse_math=False, usetex=False)
        boxes[node] = label.get_bbox_patch()
    for edge in edges.fillna({"partial_correlation": 0}).itertuples():
        r = edge.partial_correlation
        arrow = FancyArrowPatch(
            places[edge.source],
            places[edge.target],
            patchA=boxes[edge.source],
            patchB=boxes[edge.target],
            arrowstyle="-|>" if edge.type == "directed" else "-",
            mutation_scale=14,
            linestyle="--" if edge.conflict else "-",
            linewidth=1 + 2 * abs(r),
            color=COLOURS["positive" if r > 0 else "negative" if r < 0 else "ink"],
            zorder=3,  # a box has no outline to stop at until it has been drawn
        )
        ax.add_artist(arrow)
    key = [
        Line2D([], [], color=COLOURS["positive"], label="positive"),
        Line2D([], [], color=COLOURS["negative"], label="negative"),
        Line2D([], [], color=COLOURS["ink"], linestyle="--", label="conflict"),
    ]
    ax.legend(handles=key, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, frameon=False, fontsize=9)
    ax.set(xlim=(-1.15, 1.15), ylim=(-1.1, 1.1))
    ax.set_axis_off()
    return ax
