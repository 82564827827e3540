"""What `pc` accepts in place of data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pc_gpu.graph.matrices import GraphLike, node_labels
from pc_gpu.graph.separation import Separation
from pc_gpu.options import check_count


@dataclass(frozen=True, eq=False)
class Covariance:
    """A covariance or correlation matrix (an array or a DataFrame) estimated from `n_samples` samples."""

    matrix: Any
    n_samples: int


class CustomTest:
    """A test of your own: `fn(x, y, S)` gets two indices and a tuple of indices, and returns a p-value.

    NaN means that the test is undefined, and removes nothing.
    """

    names: list[Any] | None = None

    def __init__(self, fn: Callable[[int, int, tuple[int, ...]], float], n_variables: int) -> None:
        if not callable(fn):
            raise TypeError(f"fn must be a function fn(x, y, S) that returns a p-value, not {fn!r}")
        self.fn = fn
        self.n_variables = check_count("n_variables", n_variables, 1)


class Oracle(CustomTest):
    """Perfect tests: d-separation in a known DAG, given as a matrix (`[i, j]` is i -> j) or a NetworkX graph."""

    def __init__(self, dag: GraphLike) -> None:
        separation = Separation(dag)
        super().__init__(separation, separation.n_nodes)  # True and False serve as p-values of 1 and 0
        self.names = node_labels(dag)
