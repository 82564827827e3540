"""One thread's working memory for the deep search.

A frame holds the state after conditioning on the members picked so far: the 2 x 2 covariance K of the edge's ends,
and for each candidate its covariances with them and its own variance, which is NaN once it has left the pool.
"""

from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array, aligned, round_up
from pc_gpu.backends.cpu.simd import (
    DOUBLES,
)

# A frame's rows, its numbers and its counters.
WITH_X, WITH_Y, VARIANCE, SCORE, FACTOR, ROWS = range(6)
KXX, KXY, KYY, NEXT_SCORE, SHARED_SCORE = range(5)
PICK, NEXT_PICK, FIRST, LEFT = range(4)


class Scratch(NamedTuple):
    block: Array  # correlations of the candidates, strongest first, then of the node, and a spare row
    inverse: Array  # with a spare row
    nodes: Array
    places: Array  # where each row of the block stands in the node's list
    ranks: Array  # the reverse of `places`
    weights: Array  # row 0: 1 / floor, or 0 without floors; rows 1 and 2: work space
    rows: Array
    numbers: Array
    counters: Array
    best_with: Array  # shared by all threads: the least |r| noted at each of the search's places


def make_scratch(max_degree: int, max_bounded_degree: int, level: int, best_with: Array) -> Scratch:
    width, bounded_width = round_up(max_degree + 1, DOUBLES), round_up(max_bounded_degree + 1, DOUBLES)
    # `shift_scores` reads four vectors at a time.
    wide = aligned(np.zeros, width + 4, width + 3 * DOUBLES)
    nodes, places, ranks = np.empty((3, width), np.int64)
    inverse, rows = aligned(np.zeros, bounded_width + 1, bounded_width), aligned(np.zeros, level * ROWS, width)
    return Scratch(
        wide[:-3],
        inverse,
        nodes,
        places,
        ranks,
        wide[-3:],
        rows,
        np.empty((level, 5)),
        np.empty((level, 4), np.int64),
        best_with,
    )
