"""Builds causal-learn's own objects without their constructors, which take a Python step per pair of nodes."""

import mmap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from causallearn.graph.GeneralGraph import GeneralGraph
from causallearn.graph.GraphClass import CausalGraph
from causallearn.graph.GraphNode import GraphNode
from causallearn.utils.cit import NO_SPECIFIED_PARAMETERS_MSG, CIT_Base, FisherZ

from pc_gpu.arrays import Array
from pc_gpu.causallearn.ancestry import Ancestry, list_ancestors
from pc_gpu.causallearn.colliders import Definite, nodes_of
from pc_gpu.causallearn.marks import Marks
from pc_gpu.lazy import cached_property
from pc_gpu.problem import Problem
from pc_gpu.sepsets import sepset_members
from pc_gpu.skeleton import Search

TAIL, ARROWHEAD = -1, 1


class Sepsets:
    """`cg.sepset`: indexes like causal-learn's p x p array of objects, and finds each entry when it is first read."""

    ndim, dtype = 2, np.dtype(object)

    def __init__(self, problem: Problem, search: Search) -> None:
        self.shape = (len(problem.names), len(problem.names))
        self._problem, self._search = problem, search
        self._entries: dict[tuple[int, int], Any] = {}

    def _pairs(self, key: Any) -> tuple[Array, Array]:
        rows, columns = np.broadcast_arrays(*np.ogrid[: self.shape[0], : self.shape[1]])
        return rows[key], columns[key]

    def __getitem__(self, key: Any) -> Any:
        return np.frompyfunc(self._entry, 2, 1)(*self._pairs(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        rows, columns = self._pairs(key)
        values = [value] if np.ndim(rows) == 0 else np.broadcast_to(np.asarray(value, object), rows.shape).flat
        self._entries.update(zip(zip(rows.flat, columns.flat, strict=True), values, strict=True))

    def __eq__(self, other: object) -> Any:
        return self[:] == other

    def __ne__(self, other: object) -> Any:
        return self[:] != other

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def __repr__(self) -> str:
        return repr(self[:]) if len(self) <= 100 else f"<{len(self)} x {len(self)} sepsets, found on access>"

    def __getattr__(self, name: str) -> Any:
        """The rest of an array's interface, on all entries."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self[:], name)

    def _entry(self, row: int, column: int) -> Any:
        if (row, column) not in self._entries:
            self._entries[row, column] = None if row == column else self._find(np.array(sorted([row, column])))
        return self._entries[row, column]

    def _find(self, variables: Array) -> list[tuple[int, ...]] | None:
        """Per end, the union of its separators at the level of removal; the first end's only if it has any."""
        problem, nodes = self._problem, self._problem.reduction.node[variables]
        if problem.constraints.excludes(*variables) or nodes.min() < 0 or problem.backend.constraints.excludes(*nodes):
            return [(), ()]
        if nodes[0] == nodes[1] or nodes[1] in self._search.graph.of(nodes[0]):
            return None
        with problem.backend.on_host() as backend:
            level, *members = sepset_members(backend, self._search, nodes[0], nodes[1], every=True)
        first, second = (tuple(problem.reduction.searched[side].tolist()) for side in members)
        return [first, second] if first or level == 0 else [second]


class _LazyFisherZ(FisherZ):
    """`cg.test`, which computes its correlation matrix only if someone uses it."""

    def __init__(self, data: Array, **options: Any) -> None:
        CIT_Base.__init__(self, data, **options)
        self.check_cache_method_consistent("fisherz", NO_SPECIFIED_PARAMETERS_MSG)

    @cached_property
    def correlation_matrix(self) -> Array:
        return np.corrcoef(self.data.T)


def _untouched_zeros(p: int) -> Array:
    """A square that takes memory only where it is written. NumPy's would take a huge page for each entry."""
    return np.frombuffer(mmap.mmap(-1, 8 * p * p, access=mmap.ACCESS_COPY), np.int64).reshape(p, p)


class _LazyGraph(GeneralGraph):
    """`cg.G`, which writes out its ancestry only if someone uses it. A copy or a pickle is a plain GeneralGraph."""

    def __init__(self, names: Sequence[Any], ancestry: Ancestry, variables: Array) -> None:
        super().__init__([])
        del self.dpath
        self.nodes, self.num_vars = list(map(GraphNode, names)), len(names)
        self.node_map = {node: i for i, node in enumerate(self.nodes)}
        self.graph, self._lineage = _untouched_zeros(len(names)), (len(names), ancestry.ancestors, variables)

    @cached_property
    def dpath(self) -> Array:
        p, ancestors, variables = self._lineage
        dpath = _untouched_zeros(p)
        np.fill_diagonal(dpath, 1)
        nodes, above = list_ancestors(ancestors)
        dpath[variables[nodes], variables[above]] = 1
        return dpath

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: value for name, value in vars(self).items() if name != "_lineage"}
        return GeneralGraph, ([],), state | {"dpath": self.dpath}


def build_causal_graph(
    data: Array,
    problem: Problem,
    search: Search,
    marks: Marks,
    ancestry: Ancestry,
    definite: Definite | None,
    options: dict[str, Any],
) -> CausalGraph:
    result, variables = CausalGraph(1), problem.reduction.searched
    graph = result.G = _LazyGraph(problem.names.labels, ancestry, variables)

    restored = problem.reduction.restore(search.graph)
    x, y = restored.owners, restored.indices
    allowed, node = ~problem.constraints.excludes(x, y), problem.reduction.node
    x, y = x[allowed], y[allowed]
    # Twins have no slot, and so get the mark that is appended.
    graph.graph[x, y] = np.where(np.append(marks.has_head, False)[search.graph.find(node[y], node[x])], ARROWHEAD, TAIL)

    result.sepset = Sepsets(problem, search)
    result.set_ind_test(_LazyFisherZ(data, **options))
    if definite:
        result.definite_UC, result.definite_non_UC = (
            list(zip(*variables[np.array(nodes_of(marks, triples))].tolist(), strict=True)) for triples in definite
        )
    return result
