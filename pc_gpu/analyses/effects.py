"""Bounds on total effects by local IDA (Maathuis, Kalisch and Buhlmann 2009)."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from pc_gpu.analyses.parent_sets import MAX_PARENT_SETS, TooManyParentSets, possible_families
from pc_gpu.analyses.regression import Model, batches, between, read_model, regress
from pc_gpu.arrays import Array, offsets_of
from pc_gpu.names import Names

if TYPE_CHECKING:
    import pandas

    from pc_gpu.result import Result

BOUNDS = ("minimum", "maximum", "lower_bound")


def effects(
    result: "Result", cause: Hashable, targets: Iterable[Hashable] | None = None, *, standardised: bool = False
) -> "pandas.DataFrame":
    """The possible total effects of `cause`: target, minimum, maximum and lower_bound, ranked by the last."""
    one, others = _choose(result._names, cause, targets)
    return _ranking(result, "target", others, _bounds(result, one, others, standardised)[0])


def causes(
    result: "Result", target: Hashable, causes: Iterable[Hashable] | None = None, *, standardised: bool = False
) -> "pandas.DataFrame":
    """The possible total effects on `target`: cause, minimum, maximum and lower_bound, ranked by the last."""
    one, others = _choose(result._names, target, causes)
    return _ranking(result, "cause", others, cause_bounds(result, one[0], standardised, others))


def cause_bounds(result: "Result", target_index: int, standardised: bool, among: Array | None = None) -> Array:
    """A row of BOUNDS for each variable, or each of `among`. The target's own row is NaN, as an undefined one is."""
    among = np.arange(len(result._names)) if among is None else among
    bounds, others = np.full((len(among), len(BOUNDS)), np.nan), among != target_index
    bounds[others] = _bounds(result, among[others], np.array([target_index]), standardised)[:, 0]
    return bounds


def _choose(names: Names, key: Hashable, others: Iterable[Hashable] | None) -> tuple[Array, Array]:
    if not isinstance(key, Hashable):
        raise TypeError(f"expected the name or index of one variable, not a {type(key).__name__}")
    one, chosen = np.array([names.index(key)]), np.full(len(names), others is None)
    if isinstance(others, Iterable) and not isinstance(others, str):
        chosen[[names.index(other) for other in others]] = True
    elif others is not None:
        chosen[names.index(others)] = True
    chosen[one] = False
    return one, np.flatnonzero(chosen)


def _ranking(result: "Result", role: str, variables: Array, bounds: Array) -> "pandas.DataFrame":
    import pandas

    # In float32, so that effects that are equal but for rounding keep the order of their columns.
    mantissas, powers = np.frexp(abs(bounds))
    sizes = np.ldexp(mantissas.astype(np.float32).astype(float), powers)
    order = np.lexsort((-sizes.max(axis=1), -sizes[:, 2]))
    return pandas.DataFrame(
        {role: result._names.take(variables[order]), **dict(zip(BOUNDS, bounds[order].T, strict=True))}
    )


def _bounds(result: "Result", causes: Array, targets: Array, standardised: bool) -> Array:
    """Causes x targets x BOUNDS, over the user's variables."""
    if not result.oriented:
        raise ValueError(
            "effects need arrows, and this skeleton was too dense to orient; raise max_level or lower alpha"
        )
    model, (searched, node, sign), problem = read_model(result), result._reduction, result._problem
    # Constants cause nothing and answer to nothing, and knowledge says that only regulators have effects.
    rows = np.flatnonzero((node[causes] >= 0) & problem.constraints.regulator[causes])
    columns = np.flatnonzero(node[targets] >= 0)
    bounds = np.zeros((len(causes), len(targets), len(BOUNDS)))
    if not (len(rows) and len(columns)):
        return bounds
    x, y = np.meshgrid(causes[rows], targets[columns], indexing="ij")
    (tails, of_x), (heads, of_y) = (np.unique(node[ends], return_inverse=True) for ends in (x[:, 0], y[0]))
    try:
        found = _node_bounds(model, tails, heads)[np.ix_(of_x, of_y)]
    except TooManyParentSets as error:
        raise ValueError(
            f"the undirected edges allow more than {MAX_PARENT_SETS:,} parent sets, most of all around "
            f"{result.names[searched[error.node]]!r}. Ask about other causes, raise max_level, lower alpha or add "
            "knowledge"
        ) from None
    twins = node[x] == node[y]
    found[twins] = _twin_bounds(result, x[twins], y[twins])
    if not standardised:
        with np.errstate(over="ignore"):
            found = found * problem.scales[y, None] / problem.scales[x, None]
    opposed = sign[x] != sign[y]
    found[opposed, :2] = 0 - found[opposed, 1::-1]
    bounds[np.ix_(rows, columns)] = found
    return bounds


def _twin_bounds(result: "Result", x: Array, y: Array) -> Array:
    """A twin follows exactly if it is a child and not at all otherwise, and only knowledge can say which."""
    slots = result._graph.find(x, y)
    must, may = (
        np.append(flags, False)[slots] for flags in (result._directed, ~result._directed[result._graph.mirror])
    )
    return np.column_stack([must, may, must])


def _node_bounds(model: Model, causes: Array, targets: Array) -> Array:
    """Causes x targets x BOUNDS in standard units, for sorted lists of nodes. An undefined regression is left out."""
    graph, directed, constraints, correlations = model
    # A conflict can leave an edge undirected although knowledge allows it only one way.
    directed = directed | ~constraints.allows(graph.indices, graph.owners)
    families = list(possible_families(graph, directed, causes, triangles=not constraints.is_empty))
    # A target's slope on a cause, given parents, is its covariance with the cause's residual over that one's variance.
    fits = (regress(correlations, rows) for rows in families)
    slopes = np.concatenate([(weights / variance[:, None]).ravel() for weights, variance in fits])
    members = np.concatenate([rows.ravel() for rows in families])
    indptr = offsets_of(np.concatenate([np.full(len(rows), rows.shape[1]) for rows in families]))
    owners = members[indptr[1:] - 1]
    order = np.argsort(owners)
    starts = np.searchsorted(owners[order], causes)
    used, places = np.unique(members, return_inverse=True)
    residuals = sparse.csr_array((slopes, places, indptr))[order]
    entries = residuals.tocoo()
    bounds = np.empty((len(causes), len(targets), len(BOUNDS)))
    for batch in batches(len(targets), max(len(owners), len(used))):
        values = residuals @ between(correlations, used, targets[batch])
        column = np.full(graph.n_nodes, -1)
        column[targets[batch]] = np.arange(values.shape[1])
        is_parent = column[used[entries.col]] >= 0
        values[entries.row[is_parent], column[used[entries.col[is_parent]]]] = 0
        extremes = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
        bounds[:, batch] = np.stack([*extremes, np.fmin.reduceat(abs(values), starts)], axis=-1)
    return bounds
