"""What `pc` returns."""

import html
from collections.abc import Hashable
from contextlib import closing
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from pc_gpu import fisher
from pc_gpu.arrays import Array
from pc_gpu.colliders import VERDICTS, Triples, with_target_pairs
from pc_gpu.diagnostics import warn
from pc_gpu.evidence import set_size_limit, small_subsets
from pc_gpu.graph.arrows import Arrows
from pc_gpu.graph.extension import extend
from pc_gpu.graph.matrices import split_pdag, write_pdag
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.orientation import enforce
from pc_gpu.problem import Problem
from pc_gpu.sepsets import sepset_members
from pc_gpu.skeleton import Level, Search

if TYPE_CHECKING:
    import networkx
    import pandas

EDGE_TYPES = ("undirected", "directed")


def _over_variables(problem: Problem, searched: Neighbours, arrows: Arrows | None) -> tuple[Neighbours, Array, Array]:
    """The searched graph with its arrows and conflicts, renumbered and with the columns that were set aside."""
    unset = np.zeros(len(searched.indices), bool)
    directed, conflict = (unset, unset) if arrows is None else (arrows.directed, arrows.conflict)
    reduction = problem.reduction
    if reduction.is_identity:
        return searched, directed, conflict
    graph, directed = split_pdag(reduction.restore(write_pdag(searched, directed)))
    new_conflict = np.zeros_like(directed)
    if len(reduction.searched) < graph.n_nodes and not problem.constraints.is_empty:
        graph, lawful = enforce(graph, directed, problem.constraints)
        directed, new_conflict = (flags & (arrows is not None) for flags in (lawful.directed, lawful.conflict))
    x, y = reduction.node[graph.owners], reduction.node[graph.indices]
    slots = np.full(len(x), -1)
    slots[x >= 0] = searched.find(x[x >= 0], y[x >= 0])
    return graph, directed, new_conflict | np.append(conflict, False)[slots]


class Result:
    """A CPDAG with its evidence.

    Attributes:
        backend: "cuda", "cpu", or "python" for an Oracle or a CustomTest.
        alpha, n_samples, colliders: What ran. `n_samples` is None without data.
        complete: False when `max_level` stopped a search that had more to test.
        oriented: False when that left too many triples to orient.
        undefined_tests: True when an edge stayed that had a test with no residual variance.
        timings: Seconds by stage of the call.
    """

    timings: dict[str, float]

    def __init__(
        self, problem: Problem, search: Search, colliders: str, triples: Triples | None, arrows: Arrows | None
    ) -> None:
        self.backend, self.alpha, self.n_samples = problem.backend.name, problem.alpha, problem.n_samples
        self.colliders, self.complete, self.oriented = colliders, search.complete, arrows is not None
        self.undefined_tests = search.undefined_tests
        self._problem, self._search, self._triples = problem, search, triples
        self._reduction, self._names = problem.reduction, problem.names
        self._graph, self._directed, self._conflict = _over_variables(problem, search.graph, arrows)
        self.adjacency: sparse.csr_array = write_pdag(self._graph, self._directed)
        """Boolean: `[i, j]` alone is i -> j, and both ways is i - j."""

    @property
    def names(self) -> list[Hashable]:
        return self._names.labels

    @cached_property
    def skeleton(self) -> sparse.csr_array:
        """The symmetric boolean matrix of edges."""
        return self._graph.to_sparse()

    @property
    def levels(self) -> "pandas.DataFrame":
        """Per level: the edges left, the tests run and the seconds taken."""
        import pandas

        return pandas.DataFrame(self._search.levels, columns=list(Level._fields))

    def _edge_slots(self) -> Array:
        """Each edge once: along its arrow, or from its lower end."""
        graph = self._graph
        return np.flatnonzero(self._directed | ((graph.owners < graph.indices) & ~self._directed[graph.mirror]))

    def _labels(self, variables: Array) -> "pandas.Index":
        import pandas

        return pandas.Index(self.names, tupleize_cols=False)[variables]

    def edges(self) -> "pandas.DataFrame":
        """One row per edge: source, target, type, conflict, partial_correlation and p_value.

        The last two are those of the least significant test among subsets of up to 3 of either end's final
        neighbours (of a hub, its 20 strongest). After an early stop, no set is larger than the last level, or 1.
        """
        import pandas

        slots, (_, node, sign) = self._edge_slots(), self._reduction
        source, target = self._graph.owners[slots], self._graph.indices[slots]
        x, y = np.minimum(node[source], node[target]), np.maximum(node[source], node[target])
        # Twins need no test, and a constant, whose edge knowledge required, has none.
        correlation, p_value = np.where(x < 0, np.nan, 1.0), np.where(x < 0, np.nan, 0.0)
        tested = (x >= 0) & (x != y)
        with closing(self._problem.backend.on_host()) as backend:
            pairs = x[tested], y[tested], np.full(tested.sum(), -1)
            weakest = small_subsets(backend, self._search.graph, *pairs, set_size_limit(backend, self._search))
        correlation[tested] = np.clip(weakest.correlation[:, 0], -1, 1)
        p_value[tested] = fisher.p_value(weakest.statistic[:, 0])
        return pandas.DataFrame(
            {
                "source": self._labels(source),
                "target": self._labels(target),
                "type": pandas.Index(EDGE_TYPES)[self._directed[slots].astype(int)],
                "conflict": self._conflict[slots],
                "partial_correlation": correlation * sign[source] * sign[target],
                "p_value": p_value,
            }
        )

    def triples(self) -> "pandas.DataFrame":
        """One row per unshielded triple x - y - z, with the verdict of the collider rule and its evidence.

        `margin` is the least |statistic| among the sets with y, minus the least among those without. `y_in_sepset`
        is about the recorded sepset. The two counts are of the separating subsets that the rule tested. A triple
        that knowledge alone decides has no margin.
        """
        import pandas

        if self._triples is None:
            raise ValueError("this skeleton has too many triples to judge; raise max_level or lower alpha")
        graph, variables = self._search.graph, self._reduction.searched
        triples = with_target_pairs(self._triples, graph, self._problem.backend.constraints)
        ends = np.sort(variables[graph.indices[triples.slots]], axis=1)
        return pandas.DataFrame(
            {
                "x": self._labels(ends[:, 0]),
                "y": self._labels(variables[graph.owners[triples.slots[:, 0]]]),
                "z": self._labels(ends[:, 1]),
                "verdict": pandas.Index(VERDICTS)[triples.verdict],
                "margin": triples.margin,
                "y_in_sepset": triples.in_sepset,
                "separating_with_y": triples.separating[:, 1],
                "separating_without_y": triples.separating[:, 0],
            }
        )

    def sepset(self, a: Hashable, b: Hashable) -> tuple[Hashable, ...] | None:
        """The names in the set that separated a and b, given by name or index.

        None when no set did: they are adjacent, or knowledge excluded the pair.
        """
        variables = np.array([self._names.index(a), self._names.index(b)])
        if variables[0] == variables[1]:
            raise ValueError(f"a sepset belongs to two different variables; got {self.names[variables[0]]!r} twice")
        first, second = variables[:1], variables[1:]
        if second[0] in self._graph.of(first[0]) or self._problem.constraints.excludes(first, second)[0]:
            return None
        nodes = np.sort(self._reduction.node[variables])
        if nodes[0] < 0:
            return ()
        with closing(self._problem.backend.on_host()) as backend:
            if backend.constraints.excludes(nodes[:1], nodes[1:])[0]:
                return None
            members = np.union1d(*sepset_members(backend, self._search, *nodes.tolist())[1:])
        return tuple(self.names[variable] for variable in np.sort(self._reduction.searched[members]))

    def _digraph(self, slots: Array, **attributes: Array) -> "networkx.DiGraph":
        import networkx

        graph, names = networkx.DiGraph(), self.names
        graph.add_nodes_from(names)
        source, target = self._graph.owners[slots], self._graph.indices[slots]
        rows = zip(source.tolist(), target.tolist(), *(column.tolist() for column in attributes.values()), strict=True)
        graph.add_edges_from((names[x], names[y], dict(zip(attributes, rest, strict=True))) for x, y, *rest in rows)
        return graph

    def to_networkx(self) -> "networkx.DiGraph":
        """The CPDAG. An undirected edge is a pair of opposite arcs; each arc has `type` and `conflict`."""
        arcs = np.flatnonzero(~self._directed[self._graph.mirror])
        types = np.array(EDGE_TYPES, object)[self._directed[arcs].astype(int)]
        return self._digraph(arcs, type=types, conflict=self._conflict[arcs])

    def to_dag(self, strict: bool = False) -> "networkx.DiGraph":
        """A DAG of the CPDAG's class.

        Real estimates often have none. The answer is then an acyclic orientation that keeps every arrow, with a
        warning that counts the colliders it adds; `strict=True` raises ValueError instead.
        """
        dag, added = extend(self._graph, self._directed)
        if added:
            problem = f"this graph has no consistent DAG: the orientation found adds {added:,} collider(s)"
            if strict:
                raise ValueError(f"{problem}. Use strict=False to get it")
            warn(problem)
        return self._digraph(dag)

    def _summary(self) -> dict[str, str]:
        slots, levels = self._edge_slots(), self._search.levels
        directed, conflicts = (int(flags[slots].sum()) for flags in (self._directed, self._conflict))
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
