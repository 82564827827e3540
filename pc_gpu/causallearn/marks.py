"""A graph that changes as causal-learn's does: arrows may be overwritten or point both ways, and order matters."""

from collections import defaultdict
from itertools import chain

import numpy as np

from pc_gpu.arrays import Array, expand_runs
from pc_gpu.causallearn.background import Rules
from pc_gpu.graph.neighbours import Neighbours

Arrow = tuple[int, int]


class Ancestry:
    """causal-learn's `dpath`, by which its Meek rules avoid cycles. It is less than the transitive closure."""

    def __init__(self) -> None:
        self.ancestors: defaultdict[int, set[int]] = defaultdict(set)
        self._descendants: defaultdict[int, set[int]] = defaultdict(set)

    def add(self, tail: int, head: int) -> None:
        """The head gains the tail's ancestors, but the head's descendants gain only the tail."""
        ancestors, descendants = self.ancestors, self._descendants
        above, below = {tail, *ancestors[tail]} - ancestors[head], descendants[head] - descendants[tail]
        ancestors[head] |= above
        descendants[tail] |= below
        for node in above:
            descendants[node].add(head)
        for node in below:
            ancestors[node].add(tail)


class MarkedGraph:
    def __init__(self, skeleton: Neighbours, rules: Rules | None) -> None:
        self.skeleton = skeleton
        self.heads: set[Arrow] = set()  # (x, y) when the edge has an arrowhead at y
        self._rules = rules
        self._history: list[tuple[Arrow, bool]] = []  # each arrow set, and whether it kept a head at its tail
        self._last_rebuild = -1  # the step at which causal-learn last recomputed its ancestry
        for low, high in skeleton.edges().tolist() if rules else ():
            assert rules is not None
            for rule, tail, head, decides in (
                (rules.forbidden, low, high, (high, low)),
                (rules.forbidden, high, low, (low, high)),
                (rules.required, high, low, (high, low)),
                (rules.required, low, high, (low, high)),
            ):
                if rule[decides]:
                    self.point(tail, head)
                    break

    def is_undirected(self, x: int, y: int) -> bool:
        return (x, y) not in self.heads and (y, x) not in self.heads

    def _has_head(self) -> Array:
        has_head = np.zeros(len(self.skeleton.indices), bool)
        ends = np.fromiter(chain.from_iterable(self.heads), np.int64).reshape(-1, 2)
        has_head[self.skeleton.find(*ends.T)] = True
        return has_head

    def are_undirected(self, x: Array, y: Array) -> Array:
        """For pairs that are adjacent."""
        has_head = self._has_head()
        return ~(has_head | has_head[self.skeleton.mirror])[self.skeleton.find(x, y)]

    def is_arrow(self, tail: int, head: int) -> bool:
        return (tail, head) in self.heads and (head, tail) not in self.heads

    def may_point(self, tail: int, head: int) -> bool:
        return self._rules is None or not (self._rules.forbidden[tail, head] or self._rules.required[head, tail])

    def point(self, tail: int, head: int, keep_reverse: bool = False) -> None:
        if not self.is_undirected(tail, head):
            self._last_rebuild = len(self._history)
        self._history.append(((tail, head), keep_reverse and (head, tail) in self.heads))
        self._apply(self.heads, *self._history[-1])

    @staticmethod
    def _apply(heads: set[Arrow], arrow: Arrow, both_ways: bool) -> None:
        heads.add(arrow)
        if not both_ways:
            heads.discard(arrow[::-1])

    def ancestry(self) -> Ancestry:
        """causal-learn starts afresh, last edge first, whenever it replaces an arrow; only the last time counts."""
        ancestry, heads, since = Ancestry(), set[Arrow](), max(self._last_rebuild, 0)
        for step in self._history[:since]:
            self._apply(heads, *step)
        replaced = set(self._history[since][0]) if self._last_rebuild >= 0 else set()
        arrows = [arrow for arrow in heads if arrow[::-1] not in heads and set(arrow) != replaced]
        arrows.sort(key=sorted, reverse=True)
        for arrow in arrows + [arrow for arrow, both_ways in self._history[since:] if not both_ways]:
            ancestry.add(*arrow)
        return ancestry

    def paths(self) -> tuple[Array, Array]:
        """Every i - j - k in the order in which causal-learn visits them, and which of them are shielded."""
        graph, has_head = self.skeleton, self._has_head()
        # Its list of adjacencies has tails before heads, each by the node that they touch and then by the other.
        listed = np.lexsort([graph.owners, graph.indices, has_head])
        onward = np.lexsort([graph.indices, has_head, graph.owners])
        step, place = expand_runs(graph.degrees[graph.indices[listed]])
        first = listed[step]
        second = onward[graph.indptr[graph.indices[first]] + place]
        paths = np.column_stack([graph.owners[first], graph.indices[first], graph.indices[second]])
        paths = paths[paths[:, 0] != paths[:, 2]]
        return paths, graph.find(paths[:, 0], paths[:, 2]) >= 0
