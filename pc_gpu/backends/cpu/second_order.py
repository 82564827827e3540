"""Level 2 on the CPU: every pair of candidates is screened in float32, and what that leaves open is decided in float64.

With c, p, q, s, t, r the correlations of (x, y), (x, j), (y, j), (x, k), (y, k), (j, k), all works on the ends'
covariance K given j and k, times 1 - r^2.
"""

import math
from typing import Any

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.entries import correlation
from pc_gpu.backends.cpu.float_block import FAR_END, OWN, SLOPE_X, SLOPE_Y, Scratch, fill_float_block
from pc_gpu.backends.cpu.heavy import Bound, list_heavy, prepare_bound
from pc_gpu.backends.cpu.notes import list_notes, note
from pc_gpu.backends.cpu.simd import (
    FLOATS,
    bits,
    count_bits,
    lane,
    lane_numbers,
    largest,
    least_size,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
    where,
)
from pc_gpu.backends.cpu.strips import STRIP
from pc_gpu.backends.cpu.workers import claim, stopped
from pc_gpu.backends.device import ALL_TIE, SetSearch
from pc_gpu.config import FAVOURITES, LEAST_DEVIATION, MIN_VARIANCE
from pc_gpu.graph.neighbours import find_slot
from pc_gpu.jit import helper, inline, kernel

# The quick bound's own rounding, and room for undefined tests.
QUICK_ERROR = 4e-6 + LEAST_DEVIATION
# A start nearer zero is moved to this, which QUICK_ERROR also covers.
LEAST_START = 1e-7
# With no more than these, ranking them costs more than it saves.
FEW_CANDIDATES = 8
# A heavy candidate's row costs this many candidates' share of the quick bound.
HEAVY_COST = 2.5


@inline
def _seeks_least(search: SetSearch) -> bool:
    """Or else any set within the limit is as good as another."""
    return search.collect and search.tie < ALL_TIE


@inline
def _note_members(scratch: Scratch, j: int, k: int, r: float) -> None:
    note(scratch.notes, j, r)
    note(scratch.notes, k, r)


@helper
def _decide(table: Array, form: int, search: SetSearch, scratch: Scratch, slot: int, x: int, j: int, k: int) -> None:
    edge, y, last = min(slot, search.mirror[slot]), search.indices[slot], scratch.last_hit
    first, second = scratch.nodes[min(j, k)], scratch.nodes[max(j, k)]
    if last[0] == slot and last[1] == first and last[2] == second:
        return
    p, q = correlation(table, form, x, first), correlation(table, form, y, first)
    r = correlation(table, form, first, second)
    a, b, v = correlation(table, form, x, second) - p * r, correlation(table, form, y, second) - q * r, 1 - r * r
    xx, xy, yy = (1 - p * p) * v - a * a, (correlation(table, form, x, y) - p * q) * v - a * b, (1 - q * q) * v - b * b
    limit = search.limits[edge]
    if v <= MIN_VARIANCE or min(xx, yy) <= MIN_VARIANCE * v:
        search.undefined[edge] = True
    elif xy * xy <= limit * limit * xx * yy and limit >= 0:
        found = abs(xy) / math.sqrt(xx * yy)
        search.limits[edge] = min(limit, found + search.tie) if search.collect else -1.0
        if search.collect:
            _note_members(scratch, j, k, found)
            last[0], last[1], last[2] = slot, first, second


@inline
def _best_of_lanes(block: Array, degree: int, y: int) -> tuple[Any, Any]:
    """For each lane, the merit of the candidate that alone comes closest to separating the ends, and its place."""
    merits, places = splat(np.float32(-math.inf)), splat(np.float32(0))
    for k in range(0, degree, FLOATS):
        p, q = load(block, degree, k), load(block, y, k)
        gap = block[y, degree] - p * q
        merit = gap * gap / ((p * p - 1) * (1 - q * q))
        merits, places = maximum(merit, merits), where(merit > merits, k, places)
    return merits, places + lane_numbers()


@inline
def _next_suspect(
    block: Array, degree: int, y: int, j: int, start: int, end: int, limit: float, error: Any, definite: bool
) -> int:
    """The first candidate from `start` on that may, with j, separate the ends or leave the test undefined; or -1.

    It looks up to the end of the vector that holds the last before `end`.
    """
    one, tau2 = np.float32(1), np.float32(limit * limit * (1 + 1e-6))
    p, q = block[np.uint64(degree), np.uint64(j)], block[np.uint64(y), np.uint64(j)]
    kxx, kxy, kyy = one - p * p, block[np.uint64(y), np.uint64(degree)] - p * q, one - q * q
    k, wanted = start & -FLOATS, -1 << (start & FLOATS - 1)
    while k < end:
        r = load(block, j, k)
        a, b, v = load(block, degree, k) - p * r, load(block, y, k) - q * r, one - r * r
        xx, xy, yy = kxx * v + error - a * a, abs(kxy * v - a * b), kyy * v + error - b * b
        found = bits(xy * (xy - (error + error)) <= xx * yy * tau2)
        if not definite:
            found |= bits((minimum(xx, yy) <= error + error) & (xy >= 0))  # the last fails for NaN
        if found & wanted:
            return k + lowest_bit(found & wanted)
        k, wanted = k + FLOATS, -1
    return -1


@inline
def _surely_separates(block: Array, degree: int, y: int, j: int, k: int, limit: float, error: float) -> bool:
    p, q, r = float(block[degree, j]), float(block[y, j]), float(block[j, k])
    a, b, v = block[degree, k] - p * r, block[y, k] - q * r, 1 - r * r
    xx, yy = (1 - p * p) * v - a * a - error, (1 - q * q) * v - b * b - error
    xy = abs((block[y, degree] - p * q) * v - a * b) + error
    return min(xx, yy) > error and xy * xy <= limit * limit * xx * yy


@inline
def _set_quick_bound(block: Array, degree: int, y: int, balance: float, tau: float) -> float:
    """For any balance w, sqrt(K11 K22) is at most (w K11 + K22 / w) / 2. So a separator makes this zero or less:

        F = sign(c) K12 - tau (w K11 + K22 / w) / 2 = start - own_j - own_k + r (slope_x_j s + slope_y_j t - start r).

    Divided by `start`, that is three multiply-adds. Fills the spare rows with those quotients, and returns 1 / start.
    """
    of_x, of_y = tau * balance / 2, tau / balance / 2
    start = abs(block[y, degree]) - of_x - of_y
    scale = 1 / (start if abs(start) > LEAST_START else LEAST_START)
    spare, sign = block.shape[1], np.float32(math.copysign(1, block[y, degree]) * scale)
    twice_x, twice_y = np.float32(2 * of_x * scale), np.float32(2 * of_y * scale)
    for k in range(0, degree, FLOATS):
        p, q = load(block, degree, k), load(block, y, k)
        slope_x, slope_y = sign * q - twice_x * p, sign * p - twice_y * q
        store(block, spare + SLOPE_X, k, slope_x)
        store(block, spare + SLOPE_Y, k, slope_y)
        store(block, spare + OWN, k, (slope_x * p + slope_y * q) * 0.5)
    return scale


@inline
def _quick_terms(block: Array, j: int) -> tuple:
    spare, place = block.shape[1], np.uint64(j)
    return j, block[spare + SLOPE_X][place], block[spare + SLOPE_Y][place], block[spare + OWN][place]


@inline
def _quick_columns(block: Array, degree: int, y: int, k: int, shift: float) -> tuple:
    return k, load(block, degree, k), load(block, y, k), 1 + shift - load(block, block.shape[1] + OWN, k)


@inline
def _least_gap(block: Array, terms: tuple, columns: tuple, least: Any) -> Any:
    """Lower `least` to |F / start + shift|, for one candidate with a vector of others."""
    (j, slope_x, slope_y, own), (k, s, t, rest) = terms, columns
    r = load(block, j, k)
    return least_size(r * (slope_x * s + (slope_y * t - r)) + rest - own, least)


@inline
def _open_columns(block: Array, degree: int, y: int, k: int, shift: float, width: float) -> int:
    """A bit for each candidate from k on that, with an earlier one, brings the gap within the width."""
    columns, least = _quick_columns(block, degree, y, k, shift), splat(np.float32(math.inf))
    for j in range(min(k + FLOATS, degree) - 1):
        least = _least_gap(block, _quick_terms(block, j), columns, least)
    return bits(least <= width)


@inline
def _open_rows(block: Array, degree: int, y: int, rows: Array, shift: float, width: float) -> int:
    """A bit for each of the first STRIP `rows` that does so with any other. Their cache misses overlap."""
    t0, t1 = _quick_terms(block, rows[0]), _quick_terms(block, rows[1])
    t2, t3 = _quick_terms(block, rows[2]), _quick_terms(block, rows[3])
    u0 = u1 = u2 = u3 = splat(np.float32(math.inf))
    for k in range(0, degree, FLOATS):
        columns = _quick_columns(block, degree, y, k, shift)
        u0, u1 = _least_gap(block, t0, columns, u0), _least_gap(block, t1, columns, u1)
        u2, u3 = _least_gap(block, t2, columns, u2), _least_gap(block, t3, columns, u3)
    found = 0
    for i, least in enumerate((u0, u1, u2, u3)):
        found |= (bits(least <= width) != 0) << i
    return found


@helper
def _search_row(
    table: Array, form: int, search: SetSearch, scratch: Scratch, slot: int, degree: int, y: int, j: int, end: int
) -> None:
    """Pair j with the candidates before `end`, and maybe a few more."""
    block, edge, error, k = scratch.block, min(slot, search.mirror[slot]), scratch.error, np.int64(-1)
    while True:
        limit = search.limits[edge]
        if limit < 0:
            return
        k = _next_suspect(block, degree, y, j, k + 1, end, limit, np.float32(error), search.definite)
        if k < 0:
            return
        if _seeks_least(search) or not _surely_separates(block, degree, y, j, k, limit, error):
            _decide(table, form, search, scratch, slot, scratch.nodes[degree], j, k)
        elif search.collect:
            _note_members(scratch, j, k, limit)
        else:
            search.limits[edge] = -1.0


@inline
def _search_edge(
    table: Array,
    form: int,
    search: SetSearch,
    scratch: Scratch,
    slot: int,
    x: int,
    degree: int,
    bound: Bound | None,
    queue: Array,
) -> int:
    block, edge, other = scratch.block, min(slot, search.mirror[slot]), search.indices[slot]
    y = slot - search.indptr[x]  # its place if all neighbours are candidates
    if y >= degree or scratch.nodes[y] != other:
        y = find_slot(search.candidate_indptr, search.candidates, x, other) - search.candidate_indptr[x]
    others, spare, balance, tests = degree - (y >= 0), block.shape[1], 1.0, 0
    if y < 0:
        y = spare + FAR_END
        for k in range(degree + 1):
            block[y, k] = correlation(table, form, other, scratch.nodes[k])
    merits, places = _best_of_lanes(block, degree, y)
    for turn in range(FAVOURITES if degree > FEW_CANDIDATES else 0):
        best = largest(merits)
        if best == -math.inf:
            break
        j = np.int64(lane(places, lowest_bit(bits(merits >= best))))
        _search_row(table, form, search, scratch, slot, degree, y, j, degree)
        merits, tests = where(abs(places - j) > 0, merits, -math.inf), tests + others - 1
        if search.limits[edge] < 0:
            return tests
        if turn == 0:
            balance = math.sqrt(max(1 - block[y, j] ** 2, 1e-6) / max(1 - block[degree, j] ** 2, 1e-6))
    # A separator has F between -(limit + tau) reach and (limit - tau) reach. If it can fall, it soon does.
    balance, tau = min(max(balance, 0.25), 4.0), 0.0 if _seeks_least(search) else max(search.limits[edge], 0.0)
    reach, scale, reached = (balance + 1 / balance) / 2, _set_quick_bound(block, degree, y, balance, tau), 0
    shift, slack = tau * reach * scale, (scratch.error + QUICK_ERROR) * (1 + tau * reach)
    if bound is not None and degree >= bound.least_degree:
        count = list_heavy(bound, block, degree, y, max(search.limits[edge], 0.0), scratch.screened.error)
        if HEAVY_COST * count < degree:
            for first in range(0, count, STRIP):
                limit, listed, rows = search.limits[edge], bound.listed[first:], (1 << min(count - first, STRIP)) - 1
                if limit < 0:
                    break
                tests += count_bits(rows) * (others - 1)
                if search.definite:
                    rows &= _open_rows(block, degree, y, listed, shift, (limit * reach + slack) * abs(scale))
                while rows:
                    j, rows = listed[lowest_bit(rows)], rows & (rows - 1)
                    _search_row(table, form, search, scratch, slot, degree, y, j, degree)
            return tests
    for k in range(0, degree, FLOATS):
        limit = search.limits[edge]
        if limit < 0 or stopped(queue):
            break
        columns = (1 << FLOATS) - 1
        if search.definite:
            columns = _open_columns(block, degree, y, k, shift, (limit * reach + slack) * abs(scale))
        while columns:
            j, columns = k + lowest_bit(columns), columns & (columns - 1)
            if j < degree and j != y:
                _search_row(table, form, search, scratch, slot, degree, y, j, j)
        reached = min(k + FLOATS, others)
    return tests + reached * (reached - 1) // 2


@kernel
def search_pairs(
    table: Array,
    form: int,
    search: SetSearch,
    nodes: Array,
    parts: Array,
    part: Array,
    scratch: Scratch,
    bound: Bound | None,
    queue: Array,
) -> int:
    """As `deep.search_sets`. The code for a `bound` is compiled only when there is one."""
    tests = 0
    while True:
        task = claim(queue)
        if task >= len(nodes):
            return tests
        x, slots, n_open = nodes[task], scratch.slots, 0
        # Without a branch, the cache misses on the limits overlap.
        for slot in range(search.indptr[x] + part[task], search.indptr[x + 1], parts[task]):
            slots[n_open] = slot
            n_open += search.pending[slot] & (search.limits[min(slot, search.mirror[slot])] >= 0)
        candidates = search.candidates[search.candidate_indptr[x] : search.candidate_indptr[x + 1]]
        if n_open:
            fill_float_block(table, form, scratch, candidates, x)
            if bound is not None:
                prepare_bound(bound, candidates)
        for slot in slots[:n_open]:
            if not stopped(queue):
                tests += _search_edge(table, form, search, scratch, slot, x, len(candidates), bound, queue)
                if search.collect:
                    list_notes(scratch.notes, search, slot, candidates)
                search.pending[slot] = stopped(queue) != 0
