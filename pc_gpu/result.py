"""What `pc` returns."""

import html
import os
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from pc_gpu import __version__, fisher
from pc_gpu.arrays import Array
from pc_gpu.backends.gaussian import GaussianBackend
from pc_gpu.colliders import VERDICTS, Triples, with_target_pairs
from pc_gpu.correlations import Correlations
from pc_gpu.diagnostics import warn
from pc_gpu.evidence import set_size_limit, small_subsets
from pc_gpu.forecast import Level
from pc_gpu.graph.extension import extend
from pc_gpu.graph.matrices import write_pdag
from pc_gpu.lazy import cached_property
from pc_gpu.orientation import MarkedGraph
from pc_gpu.problem import Problem
from pc_gpu.sepsets import sepset_members
from pc_gpu.skeleton import Search

if TYPE_CHECKING:
    import networkx
    import pandas

EDGE_TYPES = ("undirected", "directed")


class Result:
    """A CPDAG with its evidence.

    Attributes:
        backend: "cuda", "cpu", or "python" for an Oracle or a CustomTest.
        alpha, n_samples, colliders: What ran. `n_samples` is None without data.
        options, version: All options as plain values, and the release of pc-gpu that ran.
        complete: False when `max_level` or `time_limit` stopped a search that had more to test.
        oriented: False when that left too many triples, or too little time, to orient.
        undefined_tests: True when an edge stayed that had a test with no residual variance.
        timings: Seconds by stage of the call.
    """

    options: dict[str, Any]
    timings: dict[str, float]
    _obstacle = ""  # why it is not oriented

    def __init__(
        self, problem: Problem, search: Search, triples: Triples | None, graph: MarkedGraph, colliders: str
    ) -> None:
        self.backend, self.alpha, self.n_samples = problem.backend.name, problem.alpha, problem.n_samples
        self.colliders, self.complete, self.oriented = colliders, search.complete, triples is not None
        self.undefined_tests, self.version = search.undefined_tests, __version__
        self._problem, self._search, self._triples = problem, search, triples
        self._reduction, self._names = problem.reduction, problem.names
        self._graph, self._directed, self._conflict = graph
        self.adjacency: sparse.csr_array = write_pdag(self._graph, self._directed)
        """Boolean: `[i, j]` alone is i -> j, and both ways is i - j."""

    @property
    def names(self) -> list[Hashable]:
        return self._names.labels

    @property
    def stopped_by(self) -> str | None:
        """The option that ended an incomplete search."""
        reached = self.options["max_level"] == len(self._search.levels) - 1
        return None if self.complete else "max_level" if reached else "time_limit"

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
        with self._problem.backend.on_host() as backend:
            pairs = x[tested], y[tested], np.full(tested.sum(), -1)
            weakest = small_subsets(backend, self._search.graph, *pairs, set_size_limit(backend, self._search))
        correlation[tested] = np.clip(weakest.correlation[:, 0], -1, 1)
        p_value[tested] = fisher.p_value(weakest.statistic[:, 0])
        return pandas.DataFrame(
            {
                "source": self._names.take(source),
                "target": self._names.take(target),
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
            raise ValueError("this skeleton was left unoriented; raise max_level or time_limit, or lower alpha")
        graph, variables = self._search.graph, self._reduction.searched
        triples = with_target_pairs(self._triples, graph, self._problem.backend.constraints)
        ends = np.sort(variables[graph.indices[triples.slots]], axis=1)
        return pandas.DataFrame(
            {
                "x": self._names.take(ends[:, 0]),
                "y": self._names.take(variables[graph.owners[triples.slots[:, 0]]]),
                "z": self._names.take(ends[:, 1]),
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
        with self._problem.backend.on_host() as backend:
            if backend.constraints.excludes(nodes[:1], nodes[1:])[0]:
                return None
            members = np.union1d(*sepset_members(backend, self._search, *nodes.tolist())[1:])
        return tuple(self.names[variable] for variable in np.sort(self._reduction.searched[members]))

    def _digraph(self, slots: Array, *attributes: Iterable[dict[str, Any]]) -> "networkx.DiGraph":
        import networkx

        graph, name = networkx.DiGraph(), self.names.__getitem__
        graph.add_nodes_from(self.names)
        sources, targets = (map(name, ends[slots].tolist()) for ends in (self._graph.owners, self._graph.indices))
        graph.add_edges_from(zip(sources, targets, *attributes, strict=True))
        return graph

    def to_networkx(self) -> "networkx.DiGraph":
        """The CPDAG. An undirected edge is a pair of opposite arcs; each arc has `type` and `conflict`."""
        arcs = np.flatnonzero(~self._directed[self._graph.mirror])
        # NetworkX copies them for each arc.
        kinds = np.array([{"type": kind, "conflict": conflict} for kind in EDGE_TYPES for conflict in (False, True)])
        return self._digraph(arcs, kinds[2 * self._directed[arcs] + self._conflict[arcs]])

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

    def correlations(self) -> Correlations:
        """Over the searched nodes, on the host. For this package's own analyses."""
        with self._problem.backend.on_host() as backend:
            if not isinstance(backend, GaussianBackend):
                raise ValueError("this needs correlations, and a result from an Oracle or a CustomTest has none")
            return backend.correlations

    def effects(
        self, cause: Hashable, targets: Iterable[Hashable] | None = None, *, standardised: bool = False
    ) -> "pandas.DataFrame":
        """The possible total effects of `cause` (local IDA): target, minimum, maximum and lower_bound."""
        from pc_gpu.analyses.effects import effects

        return effects(self, cause, targets, standardised=standardised)

    def causes(
        self, target: Hashable, causes: Iterable[Hashable] | None = None, *, standardised: bool = False
    ) -> "pandas.DataFrame":
        """The reverse of `effects`: all causes, ranked by their least absolute effect on `target`."""
        from pc_gpu.analyses.effects import causes as rank_causes

        return rank_causes(self, target, causes, standardised=standardised)

    def plot(self, around: Any, radius: int = 1, ax: Any = None) -> Any:
        """Draw the neighbourhood of a variable, or of a list of them, with matplotlib. Returns the Axes."""
        from pc_gpu.outputs import plot_neighbourhood

        return plot_neighbourhood(self, around, radius, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to one file for `pc_gpu.load`. It holds correlations, and no value of any sample."""
        from pc_gpu.saving import save

        save(self, path)

    def summary(self) -> dict[str, str]:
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
            f"stopped early by {self.stopped_by}": not self.complete,
            "too dense to orient": not self.oriented,
            "some tests were undefined and removed nothing": self.undefined_tests,
            f"{constants:,} constant column(s)": constants,
            f"{duplicates:,} duplicate column(s)": duplicates,
        }
        if any(notes.values()):
            summary["notes"] = "; ".join(note for note, applies in notes.items() if applies)
        return summary

    def __repr__(self) -> str:
        return "\n".join(["PC result", *(f"  {key:<7} {text}" for key, text in self.summary().items())])

    def _repr_html_(self) -> str:
        cell = 'style="text-align: left"'
        rows = (
            f"<tr><th {cell}>{key}</th><td {cell}>{html.escape(text)}</td></tr>" for key, text in self.summary().items()
        )
        return f"<table><caption>PC result</caption>{''.join(rows)}</table>"
