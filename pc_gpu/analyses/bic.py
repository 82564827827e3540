"""The Gaussian BIC of a result."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from pc_gpu import fisher
from pc_gpu.analyses.parent_sets import families
from pc_gpu.analyses.regression import Model, batches, between, read_model, regress
from pc_gpu.arrays import Array
from pc_gpu.graph.extension import extend
from pc_gpu.graph.neighbours import Neighbours

if TYPE_CHECKING:
    from pc_gpu.result import Result


def bic(result: "Result", gamma: float = 0.0) -> float:
    """n sum(log v) + edges log n, where v is the share of a node's variance that its parents leave. Lower is better.

    That is -2 log likelihood + parameters log n of a DAG of the class, less the same for the empty graph. Twins count
    once and constants not at all. A node whose regression is undefined, or which has more than n - 3 parents, pays
    for its edges and gains nothing, so the score is finite. An unoriented skeleton has none, and gives NaN.

    The extended BIC adds 4 gamma log p per edge, for having picked it among so many. Without that, the best score
    goes to too dense a graph; 0.5 suits the choice of alpha.
    """
    if not isinstance(gamma, Real) or not 0 <= float(gamma) < math.inf:
        raise ValueError(f"gamma must be a number, zero or more, not {gamma!r}")
    return bic_scores(result, [gamma])[0]


def bic_scores(result: "Result", gammas: Sequence[float]) -> list[float]:
    """`bic` at each gamma, from one fit."""
    if not result.oriented:
        return [math.nan] * len(gammas)
    model, n = read_model(result), result._problem.effective_samples
    assert n is not None  # read_model refuses a result without data
    graph, fit = model.graph, 0.0
    for rows in families(graph, _choose_dag(model), np.arange(graph.n_nodes)):
        # The test of one parent given the others must have a degree of freedom.
        if rows.shape[1] - 2 <= fisher.deepest_level(n):
            fit += np.nansum(np.log(regress(model.correlations, rows)[1]))
    log_p = math.log(max(graph.n_nodes, 1))
    return [float(n * fit + graph.n_edges * (math.log(n) + 4 * gamma * log_p)) for gamma in gammas]


def _choose_dag(model: Model) -> Array:
    """Flags the slots of a DAG that keeps every arrow, and adds no collider if that is possible.

    Where it is not, the score depends on how ties are broken, so the nodes are numbered by their data first.
    """
    graph, directed, _, correlations = model
    edges = graph.edges()
    squares = np.empty(len(edges))
    for batch in batches(len(edges), correlations.entry_cost * 8):
        squares[batch] = between(correlations, edges[batch, :1], edges[batch, 1:]).ravel() ** 2
    strength = np.bincount(edges.ravel(), squares.repeat(2), graph.n_nodes)
    rank = np.argsort(np.argsort(-strength, kind="stable"))
    tails, heads = rank[graph.owners], rank[graph.indices]
    ranked, slots = Neighbours.from_edges(graph.n_nodes, rank[edges]), np.lexsort((heads, tails))
    dag = np.empty_like(directed)
    dag[slots] = extend(ranked, directed[slots])[0]
    return dag
