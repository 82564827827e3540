"""A result's edges in the form that all the outputs share."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.outputs.text import printable

if TYPE_CHECKING:
    import pandas

    from pc_gpu.result import Result

COLOURS = {"positive": "#c8553d", "negative": "#2f6fb0", "centre": "#f2b134", "gene": "#cfdde3", "ink": "#1d2b33"}


def _labels(names: Iterable[Hashable]) -> list[str]:
    """Distinct text for distinct names, even for 1 and "1"."""
    labels: dict[str, None] = {}
    for position, name in enumerate(names):
        label = printable(name)
        while label in labels:
            label += f"#{position}"
        labels[label] = None
    return list(labels)


class Network:
    """`edges` is `result.edges()`, computed once, and `source` and `target` are its ends as positions in `labels`."""

    def __init__(self, result: "Result") -> None:
        import pandas

        self._names = pandas.Index(result.names, tupleize_cols=False)
        self.result, self.labels, self.edges = result, _labels(result.names), result.edges()
        self.source, self.target = self.positions(self.edges["source"]), self.positions(self.edges["target"])
        self.directed: Array = (self.edges["type"] == "directed").to_numpy()

    def positions(self, names: "pandas.Series") -> Array:
        """-1 for a name that the result lacks."""
        return self._names.get_indexer(names)

    def labelled_edges(self) -> "pandas.DataFrame":
        labels = np.array(self.labels, object)
        return self.edges.assign(source=labels[self.source], target=labels[self.target])

    def strongest_first(self) -> Array:
        """The rows of `edges` by p-value, and by correlation where that underflows."""
        return np.lexsort((-self.edges["partial_correlation"].abs(), self.edges["p_value"]))
