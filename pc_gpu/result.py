"""What `pc` returns."""

import html
import warnings
from collections.abc import Hashable
from contextlib import closing
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from pc_gpu import fisher
from pc_gpu.arrays import Array
from pc_gpu.backends.base import Backend
from pc_gpu.degenerate import Reduction
from pc_gpu.diagnostics import PCWarning
from pc_gpu.evidence import weakest_tests
from pc_gpu.graph.arrows import Arrows
from pc_gpu.graph.extension import extend
from pc_gpu.graph.matrices import write_pdag
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.names import Names
from pc_gpu.skeleton import Level, Search, recorded_sepset

if TYPE_CHECKING:
    import networkx
    import pandas


class Result:
    """A CPDAG with its evidence.

    Attributes:
        backend: "cuda", "cpu", or "python" for an Oracle or a CustomTest.
        alpha, n_samples: What ran. `n_samples` is None without data.
        complete: False when `max_level` stopped a search that had more to test.
        oriented: False when that left too many triples to orient.
        undefined_tests: True when an edge stayed that had a test with no residual variance.
        timings: Seconds by stage of the call.
    """

    timings: dict[str, float]

    def __init__(
        self,
        backend: Backend,
        search: Search,
        arrows: Arrows | None,
        reduction: Reduction,
        names: Names,
        alpha: float,
        n_samples: int | None,
    ) -> None:
        self.backend, self.alpha, self.n_samples = backend.name, alpha, n_samples
        self.complete, self.oriented, self.undefined_tests = search.complete, arrows is not None, search.undefined_tests
        self._tests, self._search, self._reduction, self._names = backend, search, reduction, names
        unset = np.zeros(len(search.graph.indices), bool)
        self._directed, self._conflict = (unset, unset) if arrows is None else (arrows.directed, arrows.conflict)
        self.adjacency: sparse.csr_array = reduction.restore(write_pdag(search.graph, self._directed))
        """Boolean: `[i, j]` alone is i -> j, and both ways is i - j."""

    @property
    def names(self) -> list[Hashable]:
        return self._names.labels

    @cached_property
    def skeleton(self) -> sparse.csr_array:
        """The symmetric boolean matrix of edges."""
        return self._reduction.restore(self._search.graph.to_sparse())

    @property
    def levels(self) -> "pandas.DataFrame":
        """Per level: the edges left, the tests run and the seconds taken."""
        import pandas

        return pandas.DataFrame(self._search.levels, columns=list(Level._fields))

    def _slots(self, x: Array, y: Array) -> Array:
        """Where edges between variables stand in the searched graph; -1 between twins."""
        return self._search.graph.find(self._reduction.node[x], self._reduction.node[y])

    def _flags(self, flags: Array, slots: Array) -> Array:
        return np.append(flags, False)[slots]

    @cached_property
    def _edge_list(self) -> tuple[Array, Array, Array]:
        """Source, target and slot of each edge, once."""
        source, target = self._reduction.restore(write_pdag(self._search.graph, self._directed)).nonzero()
        slots = self._slots(source, target)
        once = self._flags(self._directed, slots) | (source < target)
        return source[once], target[once], slots[once]

    def edges(self) -> "pandas.DataFrame":
        """One row per edge: source, target, type, conflict, partial_correlation and p_value.

        The last two are those of the least significant test among subsets of up to 3 of either end's final
        neighbours (of a hub, its 20 strongest). After an early stop, no set is larger than the last level, or 1.
        """
        import pandas

        graph, (source, target, slots) = self._search.graph, self._edge_list
        searched = graph.edge_slots()
        with closing(self._tests.on_host()) as backend:
            ends = graph.owners[searched], graph.indices[searched]
            weakest = weakest_tests(backend, self._search, *ends, np.full(len(searched), -1))
        # The last entry serves the edges between twins.
        correlation, p_value = np.ones(len(graph.indices) + 1), np.zeros(len(graph.indices) + 1)
        for direction in searched, graph.mirror[searched]:
            correlation[direction] = np.clip(weakest.correlation[:, 0], -1, 1)
            p_value[direction] = fisher.p_value(weakest.statistic[:, 0])
        labels = pandas.Index(self.names, tupleize_cols=False)
        return pandas.DataFrame(
            {
                "source": labels[source],
                "target": labels[target],
                "type": pandas.Index(["undirected", "directed"])[self._flags(self._directed, slots).astype(int)],
                "conflict": self._flags(self._conflict, slots),
                "partial_correlation": correlation[slots] * self._reduction.sign[source] * self._reduction.sign[target],
                "p_value": p_value[slots],
            }
        )

    def sepset(self, a: Hashable, b: Hashable) -> tuple[Hashable, ...] | None:
        """The names in the set that separated a and b, given by name or index; None when they are adjacent."""
        variables = np.array([self._names.index(a), self._names.index(b)])
        if variables[0] == variables[1]:
            raise ValueError(f"a sepset belongs to two different variables; got {self.names[variables[0]]!r} twice")
        x, y = self._reduction.node[variables].tolist()
        if x < 0 or y < 0:
            return ()
        if x == y or y in self._search.graph.of(x):
            return None
        with closing(self._tests.on_host()) as backend:
            members = recorded_sepset(backend, self._search, min(x, y), max(x, y))
        return tuple(self.names[variable] for variable in self._reduction.searched[members])

    def _digraph(self, source: Array, target: Array, **attributes: Array) -> "networkx.DiGraph":
        import networkx

        graph, names = networkx.DiGraph(), self.names
        graph.add_nodes_from(names)
        rows = zip(source.tolist(), target.tolist(), *(column.tolist() for column in attributes.values()), strict=True)
        graph.add_edges_from((names[x], names[y], dict(zip(attributes, rest, strict=True))) for x, y, *rest in rows)
        return graph

    def to_networkx(self) -> "networkx.DiGraph":
        """The CPDAG. An undirected edge is a pair of opposite arcs; each arc has `type` and `conflict`."""
        source, target, slots = self._edge_list
        directed, conflict = self._flags(self._directed, slots), self._flags(self._conflict, slots)
        arcs = np.concatenate([np.arange(len(slots)), np.flatnonzero(~directed)])
        tails, heads = np.append(source, target[~directed]), np.append(target, source[~directed])
        return self._digraph(
            tails, heads, type=np.where(directed, "directed", "undirected")[arcs], conflict=conflict[arcs]
        )

    def to_dag(self, strict: bool = False) -> "networkx.DiGraph":
        """A DAG of the CPDAG's class.

        Real estimates often have none. The answer is then an acyclic orientation that keeps every arrow, with a
        warning that counts the colliders it adds; `strict=True` raises ValueError instead.
        """
        source, target, slots = self._edge_list
        graph = Neighbours.from_edges(len(self.names), np.column_stack([source, target]))
        directed = np.zeros(len(graph.indices), bool)
        directed[graph.find(source, target)] = self._flags(self._directed, slots)
        dag, added = extend(graph, directed)
        if added:
            problem = f"this graph has no consistent DAG: the orientation found adds {added:,} collider(s)"
            if strict:
                raise ValueError(f"{problem}. Use strict=False to get it")
            warnings.warn(problem, PCWarning, stacklevel=2)
        return self._digraph(graph.owners[dag], graph.indices[dag])

    def _summary(self) -> dict[str, str]:
        slots, levels = self._edge_list[2], self._search.levels
        directed, conflicts = (int(self._flags(flags, slots).sum()) for flags in (self._directed, self._conflict))
        samples = "" if self.n_samples is None else f", {self.n_samples:,} samples"
        depth = f"levels 0 to {len(levels) - 1}" if levels else "nothing to test"
        kinds = f"{directed:,} directed, {len(slots) - directed:,} undirected; {conflicts:,} in conflict"
        summary = {
            "data": f"{len(self._reduction.node):,} variables{samples}",
            "edges": f"{len(slots):,} ({kinds})",
            "search": f"alpha {self.alpha:g}, {depth}, {sum(self.timings.values()):.3g} s on {self.backend}",
        }
        constants, duplicates = len(self._reduction.constants()), len(self._reduction.duplicates())
        notes = {
            "stopped early by max_level": not self.complete,
            "too many triples to orient": not self.oriented,
            "some tests were undefined and removed nothing": self.undefined_tests,
            f"{constants:,} constant column(s)": constants,
            f"{duplicates:,} duplicate column(s)": duplicates,
        }
        if any(notes.values()):
            summary["notes"] = "; ".join(note for note, applies in notes.items() if applies)
        return summary

    def __repr__(self) -> str:
        return "\n".join(["PC result", *(f"  {key:<7} {text}" for key, text in self._summary().items())])

    def _repr_html_(self) -> str:
        cell = 'style="text-align: left"'
        rows = (
            f"<tr><th {cell}>{key}</th><td {cell}>{html.escape(text)}</td></tr>"
            for key, text in self._summary().items()
        )
        return f"<table><caption>PC result</caption>{''.join(rows)}</table>"
