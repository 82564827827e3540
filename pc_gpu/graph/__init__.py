"""The graph theory behind PC.

A graph is a square array or DataFrame, a SciPy sparse matrix or a NetworkX graph. `[i, j]` alone is i -> j, and both
ways is i - j. Nodes are given by label or by number. Graphs are returned as boolean SciPy sparse arrays, with the nodes
in the order of the input; NetworkX nodes 0 to p - 1 are in numerical order.
"""

from pc_gpu.graph.equivalence import (
    covered_edges,
    cpdag_to_dag,
    dag_to_cpdag,
    markov_equivalent,
    meek_closure,
    reverse_covered_edge,
)
from pc_gpu.graph.separation import d_separated

__all__ = [
    "covered_edges",
    "cpdag_to_dag",
    "d_separated",
    "dag_to_cpdag",
    "markov_equivalent",
    "meek_closure",
    "reverse_covered_edge",
]
