"""GraphML, streamed: NetworkX's writer builds the whole tree first, and an early stop leaves millions of edges."""

import json
from pathlib import Path
from xml.sax.saxutils import escape

from pc_gpu.outputs.network import Network

# id: owner, name, type. The ids are short because every edge repeats them.
KEYS = {
    "v": ("graph", "pc_gpu_version", "string"),
    "o": ("graph", "pc_gpu_options", "string"),
    "n": ("node", "name", "string"),
    "t": ("edge", "type", "string"),
    "c": ("edge", "conflict", "boolean"),
    "r": ("edge", "partial_correlation", "double"),
    "p": ("edge", "p_value", "double"),
}


def _data(key: str, text: str) -> str:
    return f'<data key="{key}">{text}</data>'


def write_graphml(network: Network, path: Path) -> None:
    """Most readers refuse mixed graphs, so an undirected edge is two opposite arcs, as in `to_networkx()`."""
    result = network.result
    ids = [escape(label, {'"': "&quot;"}) for label in network.labels]
    evidence = (network.edges[name] for name in ("type", "conflict", "partial_correlation", "p_value"))
    with path.open("w", encoding="utf-8") as file:
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n')
        for key, (owner, name, kind) in KEYS.items():
            file.write(f'<key id="{key}" for="{owner}" attr.name="{name}" attr.type="{kind}"/>\n')
        file.write(f'<graph id="pc-gpu" edgedefault="{"directed" if result.oriented else "undirected"}">\n')
        file.write(f"{_data('v', escape(result.version))}\n{_data('o', escape(json.dumps(result.options)))}\n")
        file.writelines(f'<node id="{node}">{_data("n", node)}</node>\n' for node in ids)
        for x, y, kind, conflict, r, p_value in zip(network.source, network.target, *evidence, strict=True):
            data = _data("t", kind) + _data("c", "true" if conflict else "false")
            if r == r:  # an edge without a test has NaN
                data += _data("r", repr(r)) + _data("p", repr(p_value))
            file.write(f'<edge source="{ids[x]}" target="{ids[y]}">{data}</edge>\n')
            if result.oriented and kind == "undirected":
                file.write(f'<edge source="{ids[y]}" target="{ids[x]}">{data}</edge>\n')
        file.write("</graph>\n</graphml>\n")
