"""A result as a linear model: its graph over distinct columns, and least squares on parent sets in batches."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from pc_gpu.arrays import Array
from pc_gpu.config import MIN_VARIANCE
from pc_gpu.constraints import Constraints
from pc_gpu.correlations import Correlations
from pc_gpu.graph.arrows import add_together, no_arrows
from pc_gpu.graph.matrices import split_pdag
from pc_gpu.graph.neighbours import Neighbours

if TYPE_CHECKING:
    from pc_gpu.result import Result

ENTRIES_PER_BATCH = 1 << 18


class Model(NamedTuple):
    """Over the searched nodes: twins are one node, so none is adjusted for another, and constants are none."""

    graph: Neighbours
    directed: Array  # per slot
    constraints: Constraints
    correlations: Correlations


def read_model(result: "Result") -> Model:
    correlations, reduction = result.correlations(), result._reduction
    graph, directed, constraints = result._graph, result._directed, result._problem.backend.constraints
    if not reduction.is_identity:
        arcs = reduction.node[np.array(result.adjacency.nonzero())]
        tails, heads = arcs[:, (arcs >= 0).all(axis=0) & (arcs[0] != arcs[1])]
        shape = (len(reduction.searched),) * 2
        graph, directed = split_pdag(sparse.coo_array((np.ones(len(tails), bool), (tails, heads)), shape))
    if len(reduction.duplicates()) and not result._problem.constraints.is_empty:
        # Twins that obey different knowledge can close a cycle when they are merged.
        arrows = no_arrows(graph)
        add_together(arrows, np.flatnonzero(directed))
        directed = arrows.directed
    return Model(graph, directed, constraints, correlations)


def batches(count: int, entries_each: int) -> Iterator[slice]:
    step = max(ENTRIES_PER_BATCH // max(entries_each, 1), 1)
    return (slice(start, start + step) for start in range(0, count, step))


def between(correlations: Correlations, rows: Array, columns: Array) -> Array:
    """The block of these rows and columns; leading axes make a stack of blocks."""
    table = correlations.table
    if correlations.is_matrix:
        return table[rows[..., :, None], columns[..., None, :]]
    return correlations.finish(table[rows] @ table[columns].mT)


def regress(correlations: Correlations, families: Array) -> tuple[Array, Array]:
    """Regress the last node of each row on the others: the weights that give its residual, and that one's variance.

    The variance is NaN where none is left, or where the row's correlations are indefinite.
    """
    count, size = families.shape
    weights, variance = np.ones((count, size)), np.ones(count)
    width = size if correlations.is_matrix else max(size, correlations.table.shape[1])
    for batch in batches(count if size > 1 else 0, size * width):
        factor, pivots = _factorise(between(correlations, families[batch], families[batch]))
        defined = (pivots[:, -1] > MIN_VARIANCE) & (pivots.min(axis=1) >= -MIN_VARIANCE)
        variance[batch] = np.where(defined, pivots[:, -1], np.nan)
        for j in reversed(range(size - 1)):
            later = np.einsum("si,si->s", factor[:, j + 1 :, j], weights[batch, j + 1 :])
            weights[batch, j] = -later / _root(pivots[:, j])
    return weights, variance


def _root(pivots: Array) -> Array:
    """Dividing by this drops a parent that those before it determine."""
    return np.sqrt(np.where(pivots > MIN_VARIANCE, pivots, np.inf))


def _factorise(blocks: Array) -> tuple[Array, Array]:
    """Cholesky factors and their pivots. LAPACK is faster, but gives up on the whole stack if one block is singular."""
    with suppress(np.linalg.LinAlgError):
        factor = np.linalg.cholesky(blocks)
        pivots = factor.diagonal(axis1=1, axis2=2) ** 2
        if pivots.min() > MIN_VARIANCE:
            return factor, pivots
    factor, pivots = np.zeros_like(blocks), np.empty(blocks.shape[:2])
    for j in range(blocks.shape[1]):
        column = blocks[:, j:, j] - np.einsum("sik,sk->si", factor[:, j:, :j], factor[:, j, :j])
        factor[:, j:, j], pivots[:, j] = column / _root(column[:, :1]), column[:, 0]
    return factor, pivots
