"""Ranks and normal scores. Ties share their mean rank."""

from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from pc_gpu.arrays import Array, DeviceArray


@lru_cache(maxsize=4)
def _scores(n: int, correlation: str) -> Array:
    """Indexed by the first plus the last place of a run of ties."""
    from scipy.special import ndtri

    ranks = 1 + np.arange(2 * n - 1) / 2
    return ranks if correlation == "spearman" else ndtri(ranks / (n + 1))


def rank_rows(rows: DeviceArray, correlation: str, xp: Any) -> DeviceArray:
    height, n = rows.shape
    order = (xp.argsort(rows, axis=1) + n * xp.arange(height)[:, None]).ravel()
    ordered = rows.ravel()[order]
    is_first = xp.ones(rows.size + 1, bool)
    is_first[1:-1] = ordered[1:] != ordered[:-1]
    is_first[::n] = True
    starts = xp.flatnonzero(is_first)
    scores = xp.asarray(_scores(n, correlation))[starts[:-1] % n + (starts[1:] - 1) % n]
    ranked = xp.empty(rows.size)
    ranked[order] = scores[xp.cumsum(is_first[:-1]) - 1]
    return ranked.reshape(rows.shape)


def rank_sparse_columns(matrix: sparse.csc_array, correlation: str) -> None:
    """In place, and shifted so that zeros stay zero."""
    n = matrix.shape[0]
    for start, end in pairwise(matrix.indptr.tolist()):
        _, run, lengths = np.unique(np.append(matrix.data[start:end], 0), return_inverse=True, return_counts=True)
        lengths[run[-1]] += n - (end - start) - 1
        scores = _scores(n, correlation).take(2 * lengths.cumsum() - lengths - 1, mode="clip")
        matrix.data[start:end] = scores[run[:-1]] - scores[run[-1]]
