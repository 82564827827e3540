"""The graph theory behind PC.

A graph is a square array, a SciPy sparse matrix or a NetworkX graph, with nodes numbered in order. `[i, j]` alone is
i -> j, and both ways is i - j. Graphs are returned as boolean SciPy sparse arrays.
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
