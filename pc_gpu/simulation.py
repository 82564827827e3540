"""Linear Gaussian data from a random DAG."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from pc_gpu.arrays import Array
from pc_gpu.options import check_count


class Simulation(NamedTuple):
    data: Array  # samples x variables
    dag: sparse.csr_array  # boolean: [i, j] is i -> j


def simulate(n_variables: int, n_samples: int, degree: float = 3.0, *, seed: int | None = None) -> Simulation:
    """Draw a DAG with `degree` edges per node on average, and data from it.

    Each variable is a weighted sum of its parents plus unit normal noise, with weights of either sign and sizes
    uniform from 0.2 to 0.9. The columns are in random order.
    """
    p, n = check_count("n_variables", n_variables, 1), check_count("n_samples", n_samples, 1)
    if not 0 <= degree < np.inf:
        raise ValueError(f"degree must be zero or more, not {degree!r}")
    rng = np.random.default_rng(seed)
    order = rng.permutation(p).astype(np.int32)
    parent_counts = rng.binomial(np.arange(p), min(degree / max(p - 1, 1), 1))
    values = rng.standard_normal((p, n))
    tails = [order[:0]]
    for turn in np.flatnonzero(parent_counts):
        parents = order[rng.choice(turn, parent_counts[turn], replace=False)]
        weights = rng.uniform(0.2, 0.9, len(parents)) * (2 * rng.integers(2, size=len(parents)) - 1)
        values[order[turn]] += weights @ values[parents]
        tails.append(parents)
    heads = np.repeat(order, parent_counts)
    return Simulation(values.T, sparse.csr_array((np.ones(len(heads), bool), (np.concatenate(tails), heads)), (p, p)))
