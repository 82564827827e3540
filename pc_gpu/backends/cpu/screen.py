"""Level 0 on the CPU: the correlation matrix in 16 bits, which screens every test of levels 0 and 1."""

from typing import NamedTuple

import numpy as np

from pc_gpu.arrays import Array, aligned
from pc_gpu.backends.cpu.entries import correlation
from pc_gpu.backends.cpu.products import SCALE
from pc_gpu.backends.cpu.simd import (
    FLOATS,
    SHORTS,
    bits,
    count_bits,
    lane,
    largest,
    load_shorts,
    lowest_bit,
    maximum,
    splat,
    where,
)
from pc_gpu.backends.cpu.words import append_word, list_columns
from pc_gpu.backends.cpu.workers import Workers, claim_span
from pc_gpu.backends.device import Marginal
from pc_gpu.backends.rounding import float32_error
from pc_gpu.constraints import Permissions
from pc_gpu.jit import helper, inline, kernel

# A node's strong neighbours are all those above the CLASS_RANK-th of its SHORTS column classes' maxima: about 40.
CLASS_RANK = 23
STRONG = 2 * SHORTS
ROWS_PER_TASK = 8


class Screen(NamedTuple):
    values: Array  # [node, regulator]: correlations times SCALE, as int16, padded with zeros
    transposed: Array  # the same array when every node is a regulator, and empty for a panel
    permissions: Permissions
    error: float  # no value is further than this from its correlation, float32 arithmetic on it included
    cut: int  # a pair survives level 0 exactly when its |value| is above this
    strong: Array  # per node, strong regulators from the strongest down; empty places have node and value 0
    strong_values: Array
    weak_ceiling: Array  # per node, no |value| outside its strong neighbours is above this
    parents: Array  # per node, the first FLOATS strong ones that its tests may condition on
    parent_values: Array  # SCALE in empty places, since a perfect correlation separates nothing
    degrees: Array


@inline
def may_be_parent(permissions: Permissions, k: int, x: int) -> bool:
    return np.int64(permissions.parents[permissions.rows[x], k >> 5]) >> (k & 31) & 1 == 1


def build_screen(marginal: Marginal, quantised: tuple[Array, Array], workers: Workers) -> Screen:
    """`quantised` may have served another threshold before: settling keeps each value within its error."""
    correlations, permissions, threshold = marginal[:3]
    (table, form), p = correlations.operands, correlations.n_variables
    # One step of the grid, the products' error, and the rounding of the tests.
    error = 1 / SCALE + float32_error(correlations) + 1e-6
    screen = Screen(
        *quantised,
        permissions=permissions,
        error=error,
        cut=min(int(threshold * SCALE), SCALE - 1),
        strong=aligned(np.empty, p, STRONG, np.int32),
        strong_values=aligned(np.empty, p, STRONG, np.int16),
        weak_ceiling=np.empty(p, np.int16),
        parents=aligned(np.empty, p, FLOATS, np.int32),
        parent_values=np.empty((p, FLOATS), np.int16),
        degrees=np.empty(p, np.int64),
    )

    def work(queue: Array) -> None:
        scratch = np.empty(screen.values.shape[1] // SHORTS + STRONG, np.int64), np.empty((1, STRONG), np.int16)
        _survey_rows(table, form, threshold, screen, *scratch, queue)

    workers.run(work, p // ROWS_PER_TASK + 1, p * (p + 2000))
    return screen


@helper
def _settle(table: Array, form: int, threshold: float, screen: Screen, x: int, start: int, doubtful: int) -> None:
    """Decide pairs near the threshold in float64, and move their values to the right side of the cut."""
    while doubtful:
        y = start + lowest_bit(doubtful)
        doubtful &= doubtful - 1
        if y < screen.permissions.n_regulators and y != x:
            exact = correlation(table, form, x, y)
            size = int(abs(exact) * SCALE + 0.5)
            size = max(size, screen.cut + 1) if abs(exact) > threshold else min(size, screen.cut)
            screen.values[x, y] = size if exact > 0 else -size
            if screen.permissions.n_regulators < len(table) and len(screen.transposed):
                screen.transposed[y, x] = screen.values[x, y]


@inline
def _list_strong(screen: Screen, x: int, ceiling: int, words: Array, sizes: Array) -> bool:
    """Rank the neighbours of x that are above `ceiling`. False if there are too many."""
    values, n_words, count, found = screen.values[x], 0, 0, words[-STRONG:]
    for start in range(0, len(values), SHORTS):
        above = bits(abs(load_shorts(screen.values, x, start)) > ceiling)
        n_words, count = append_word(words, n_words, start << 32 | above), count + count_bits(above)
    if count > STRONG:
        return False
    list_columns(words, count, found)
    strong, strong_values, taken = screen.strong[x], screen.strong_values[x], 0
    for i in range(STRONG):
        sizes[0, i], strong[i], strong_values[i] = -1, 0, 0
    for i in range(count):
        sizes[0, i] = abs(values[np.uint64(found[i])])
    first, second = load_shorts(sizes, 0, 0), load_shorts(sizes, 0, SHORTS)
    for i in range(count):
        ahead = count_bits(bits(first > sizes[0, i]) | bits(second > sizes[0, i]) << SHORTS)
        rank = lowest_bit(~taken & -1 << ahead)  # those that tie line up
        strong[np.uint64(rank)], strong_values[np.uint64(rank)] = found[i], values[np.uint64(found[i])]
        taken |= 1 << rank
    screen.weak_ceiling[x] = ceiling
    return True


@inline
def _list_parents(screen: Screen, x: int) -> None:
    parents, values, count = screen.parents[x], screen.parent_values[x], np.uint64(0)
    for rank in range(STRONG):
        k = screen.strong[x, rank]
        if screen.strong_values[x, rank] == 0 or count == FLOATS:
            break
        parents[count], values[count] = k, screen.strong_values[x, rank]
        count += np.uint64(may_be_parent(screen.permissions, k, x))
    for place in range(count, np.uint64(FLOATS)):
        parents[place], values[place] = 0, SCALE


@kernel
def _survey_rows(
    table: Array, form: int, threshold: float, screen: Screen, words: Array, sizes: Array, queue: Array
) -> None:
    """Settle, count and rank each node's neighbours."""
    values, cut, permissions = screen.values, screen.cut, screen.permissions
    centre, band = threshold * SCALE, screen.error * SCALE + 1
    surely_out, maybe_out = int(max(centre - band, 0)) - 1, int(min(centre + band, SCALE))
    while True:
        span = claim_span(queue, len(table), ROWS_PER_TASK)
        if not len(span):
            return
        for x in span:
            if x < permissions.n_regulators:
                values[x, x] = 0
            degree, tops, pairs = 0, splat(np.int16(cut)), permissions.pairs[permissions.rows[x]]
            for start in range(0, values.shape[1], SHORTS):
                size = abs(load_shorts(values, x, start))
                above = bits(size > maybe_out)
                doubtful = bits(size > surely_out) ^ above
                if doubtful:
                    _settle(table, form, threshold, screen, x, start, doubtful)
                    size = abs(load_shorts(values, x, start))
                    above = bits(size > cut)
                degree += count_bits(above & pairs[np.uint64(start // SHORTS)])
                tops = maximum(size, tops)
            screen.degrees[x] = degree
            ahead = splat(np.int16(0))
            for i in range(SHORTS):
                ahead += where(tops >= lane(tops, i), 0, 1)
            for class_rank in range(CLASS_RANK, -CLASS_RANK, -CLASS_RANK // 4):
                ceiling = -largest(where(ahead <= class_rank, 0 - tops, -SCALE))
                if _list_strong(screen, x, ceiling, words, sizes):
                    break
            _list_parents(screen, x)
            if x < permissions.n_regulators:
                values[x, x] = SCALE
