"""Level 1's first pass on the CPU: a whole row against its node's strongest parents, in 16-bit arithmetic.

The test of first_order.py becomes gap^2 + reach^2 b^2 <= reach^2, with gap = |c - ab| and reach^2 = tau^2 (1 - a^2).
Correlations are in units of 1 / SCALE, and products in units of 1 / HALF_SCALE. Every rounding counts against removal.
"""

import math
from typing import Any

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.products import SCALE
from pc_gpu.backends.cpu.screen import Screen
from pc_gpu.backends.cpu.simd import FLOATS, SHORTS, bits, count_bits, high_product, load_shorts, minimum, prefetch
from pc_gpu.backends.cpu.words import MEMBERS, append_word
from pc_gpu.jit import helper, inline

HALF_SCALE = 1 << 14
# A gap is stretched to at most this, whose square keeps the most digits that leave its sums room.
LONGEST_GAP = 23_000


@inline
def covariance_gap(half_c: Any, a: Any, b: Any) -> Any:
    """|c - ab|, which is off by at most `covariance_slack`."""
    return abs(half_c - high_product(a, b))


@inline
def covariance_slack(error: float) -> float:
    return 3 * error * HALF_SCALE + 3


@helper
def _terms(value: int, tau: float, stretch: int, error: float) -> tuple[int, int]:
    """For a parent with this correlation: the weight of b^2, and the most that it and the gap's square may sum to."""
    slack, unit = covariance_slack(error), stretch * stretch / (1 << 16)
    reach = tau * HALF_SCALE * math.sqrt(max(1 - (value / SCALE) ** 2 - 2 * error, 0.0))
    # b^2 is short by 2 at most, and the two terms of the sum by 1 each.
    room = unit * (reach * reach * (1 - 2 * error - 2 / HALF_SCALE) - slack * (2 * reach + slack)) - 2
    return math.ceil(unit * reach * reach * ((1 << 16) / HALF_SCALE)), math.floor(max(room, -1.0))


@inline
def _parent(screen: Screen, x: int, rank: int, tau: float, stretch: int) -> tuple:
    value = screen.parent_values[x, rank]
    weight, room = _terms(value, tau, stretch, screen.error)
    return screen.parents[x, rank], value, weight, room


@inline
def _separates(values: Array, start: int, half_c: Any, parent: tuple, stretch: int, widest: int) -> Any:
    k, a, weight, room = parent
    b = load_shorts(values, k, start)
    gap = minimum(covariance_gap(half_c, a, b), widest) * stretch
    return high_product(gap, gap) + high_product(high_product(b, b), weight) <= room


@inline
def _prefetch_parents(screen: Screen, x: int, rank: int, start: int) -> None:
    for i in range(4):
        prefetch(screen.transposed, screen.parents[np.uint64(x), np.uint64(rank + i)], start)


@helper
def sweep_row(screen: Screen, x: int, tau: float, words: Array) -> tuple[int, int]:
    """List the words of the pairs y > x that are left. Returns the number of those pairs, and the tests."""
    values, pairs = screen.transposed, screen.permissions.pairs[screen.permissions.rows[x]]
    n_words, count, tests, later = 0, 0, 0, -2 << x % SHORTS
    for start in range(x & -SHORTS, values.shape[1], SHORTS):
        members = bits(abs(load_shorts(values, x, start)) > screen.cut) & pairs[np.uint64(start // SHORTS)] & later
        n_words, count, later = append_word(words, n_words, start << 32 | members), count + count_bits(members), -1
        _prefetch_parents(screen, x, np.int64(0), start)
    stretch = int(LONGEST_GAP / (tau * HALF_SCALE + 1))
    widest = LONGEST_GAP // stretch
    for rank in range(0, FLOATS, 4):
        if screen.strong_values[x, rank] == 0 or not count:
            break
        first, second = _parent(screen, x, rank, tau, stretch), _parent(screen, x, rank + 1, tau, stretch)
        third, fourth = _parent(screen, x, rank + 2, tau, stretch), _parent(screen, x, rank + 3, tau, stretch)
        waiting, n_words, count, tests = words[:n_words], 0, 0, tests + 4 * count
        for word in waiting:
            start = word >> 32
            if rank + 4 < FLOATS:
                _prefetch_parents(screen, x, rank + 4, start)
            half_c = load_shorts(values, x, start) >> 1
            word &= ~bits(
                _separates(values, start, half_c, first, stretch, widest)
                | _separates(values, start, half_c, second, stretch, widest)
                | _separates(values, start, half_c, third, stretch, widest)
                | _separates(values, start, half_c, fourth, stretch, widest)
            )
            n_words, count = append_word(words, n_words, word), count + count_bits(word & MEMBERS)
    return count, tests
