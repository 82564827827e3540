"""Saved results (docs/formats.md). They hold correlations, and no value of any sample."""

import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np

from pc_gpu import fisher
from pc_gpu.archive import DamagedFileError, read_archive, write_archive
from pc_gpu.arrays import Array, aligned, round_up
from pc_gpu.backends.gaussian import detached_backend
from pc_gpu.colliders import Triples
from pc_gpu.config import DOT_ROWS, MATRIX, ROW_MULTIPLE, SINE_ROWS
from pc_gpu.constraints import Constraints
from pc_gpu.correlations import Correlations
from pc_gpu.degenerate import Reduction
from pc_gpu.diagnostics import warn
from pc_gpu.forecast import Level
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.names import Names, first_few
from pc_gpu.orientation import MarkedGraph
from pc_gpu.problem import Problem
from pc_gpu.result import Result
from pc_gpu.skeleton import Frozen, Search

FORMAT = 1
FORMS = {MATRIX: "lower triangle", DOT_ROWS: "factor", SINE_ROWS: "factor of ranks"}
_STAYS = -1
_FACTS = ("backend", "colliders", "options", "timings", "version")


def save(result: Result, path: str | os.PathLike[str]) -> None:
    problem, search, correlations = result._problem, result._search, result.correlations()
    header = {
        "format": FORMAT,
        **{name: getattr(result, name) for name in _FACTS},
        "names": _plain_names(result.names),
        "alpha": problem.alpha,
        "n_samples": problem.n_samples,
        "effective_samples": problem.effective_samples,
        "levels": [level._asdict() for level in search.levels],
        "complete": search.complete,
        "undefined_tests": search.undefined_tests,
        "form": FORMS[correlations.form],
        "definite": correlations.definite,
    }
    parts = {
        "reduction": problem.reduction,
        "knowledge": problem.constraints,
        "searched_knowledge": problem.backend.constraints,
        "triples": result._triples,
    }
    arrays = {
        f"{name}.{field}": array for name, part in parts.items() if part for field, array in part._asdict().items()
    }
    arrays |= {"edges": result._graph.edges(), "directed": result._directed, "conflict": result._conflict}
    arrays |= {"correlations": _without_samples(correlations), "scales": problem.scales, **_history(search)}
    write_archive(Path(path), "result", header, arrays)


def _plain_names(names: list[Hashable]) -> list[Any]:
    changed = []

    def plain(name: Any) -> Any:
        name = name.item() if isinstance(name, (np.number, np.bool_)) else name
        if isinstance(name, tuple):
            return list(map(plain, name))
        if name is None or isinstance(name, (str, int, float)):
            return name
        changed.append(name)
        return str(name)

    written = list(map(plain, names))
    if len(set(map(_hashable, written))) < len(written):
        raise ValueError(f"these names would be saved as text, and then repeat another: {first_few(changed)}")
    if changed:
        warn(f"names that are not text, numbers or tuples are saved as text: {first_few(changed)}")
    return written


def _hashable(name: Any) -> Hashable:
    return tuple(map(_hashable, name)) if isinstance(name, list) else name


def _without_samples(correlations: Correlations) -> Array:
    table = correlations.table
    if correlations.is_matrix:
        return table[np.tri(len(table), k=-1, dtype=bool)]
    return np.transpose(np.linalg.qr(table.T, mode="r"))


def _history(search: Search) -> dict[str, Array]:
    """The edges that level 2 started from, and the level that removed each."""
    edges = (search.frozen[2][0] if search.frozen else search.graph).edges()
    removed_at = np.full(len(edges), _STAYS, np.int32)
    for level, (graph, _) in search.frozen.items():
        removed_at[graph.find(*edges.T) >= 0] = level
    removed_at[search.graph.find(*edges.T) >= 0] = _STAYS
    return {"searched_edges": edges, "removed_at": removed_at}


def load(path: str | os.PathLike[str]) -> Result:
    """Open what `Result.save` wrote, or the folder that `pc-gpu run` wrote. No code in the file can run."""
    path = Path(path, "result.npz") if Path(path).is_dir() else Path(path)
    header, arrays = read_archive(path, "result", FORMAT)
    try:
        return _rebuild(header, arrays)
    except (LookupError, TypeError, ValueError) as error:
        raise DamagedFileError(f"{path} is damaged: its parts do not fit together ({error})") from None


def _rebuild(header: dict[str, Any], arrays: dict[str, Array]) -> Result:
    def part(name: str, kind: Any) -> Any:
        return kind(*(arrays[f"{name}.{field}"] for field in kind._fields))

    names, reduction = Names(map(_hashable, header["names"]), len(header["names"])), part("reduction", Reduction)
    n_nodes, knowledge = len(reduction.searched), part("searched_knowledge", Constraints)
    graph = _graph(len(names), arrays["edges"])
    # The kernels trust their indices.
    _check(reduction.searched, (n_nodes,), 0, len(names))
    _check(reduction.node, (len(names),), -1, n_nodes)
    _check(knowledge.regulator, (n_nodes,), 0, 2)
    _check(knowledge.required, (len(knowledge.required), 2), 0, n_nodes)
    for flags in arrays["directed"], arrays["conflict"]:
        _check(flags, graph.indices.shape, 0, 2)
    correlations, n = _correlations(header, arrays["correlations"], n_nodes), int(header["effective_samples"])
    backend = detached_backend(correlations, n, knowledge, fisher.critical_value(header["alpha"]))
    sizes = header["alpha"], header["n_samples"], n, arrays["scales"]
    problem = Problem(backend, reduction, part("knowledge", Constraints), names, *sizes)
    levels, edges, removed_at = (
        [Level(**level) for level in header["levels"]],
        arrays["searched_edges"],
        arrays["removed_at"],
    )
    frozen: Frozen = {}
    for level in range(2, len(levels)):
        start = _graph(n_nodes, edges[(removed_at == _STAYS) | (removed_at >= level)])
        frozen[level] = start, knowledge.possible_parents(start)
    final = _graph(n_nodes, edges[removed_at == _STAYS])
    search = Search(final, frozen, levels, header["complete"], header["undefined_tests"])
    triples = part("triples", Triples) if "triples.slots" in arrays else None
    marked = MarkedGraph(graph, arrays["directed"].astype(bool), arrays["conflict"].astype(bool))
    result = Result(problem, search, triples, marked, header["colliders"])
    vars(result).update({name: header[name] for name in _FACTS})
    return result


def _check(array: Array, shape: tuple[int, ...], least: int, below: int) -> None:
    if array.shape != shape or array.dtype.kind not in "bi" or ((array < least) | (array >= below)).any():
        raise ValueError("an array has the wrong shape or range")


def _graph(n_nodes: int, edges: Array) -> Neighbours:
    _check(edges, (len(edges), 2), 0, n_nodes)
    if (edges[:, 0] >= edges[:, 1]).any() or (np.diff(edges @ [n_nodes, 1]) <= 0).any():
        raise ValueError("edges are out of order")
    return Neighbours.from_edges(n_nodes, edges)


def _correlations(header: dict[str, Any], stored: Array, n_nodes: int) -> Correlations:
    form = {name: form for form, name in FORMS.items()}[header["form"]]
    if form == MATRIX:
        table, lower = np.eye(n_nodes), np.tri(n_nodes, k=-1, dtype=bool)
        table[lower] = table.T[lower] = stored
    else:
        table = aligned(np.zeros, n_nodes, round_up(stored.shape[1], ROW_MULTIPLE))
        table[:, : stored.shape[1]] = stored
    return Correlations(table, form, bool(header["definite"]))
