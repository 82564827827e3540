"""Levels 3 and up on the CPU: a branch-and-bound search over sets of a node's neighbours (docs/algorithm.md).

The same code runs in float64, or roughly, in float32, where it only screens the sets.
"""

import math
from typing import Any

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.bound import next_branch, score_first, score_next
from pc_gpu.backends.cpu.common_factor import find_common, find_duals
from pc_gpu.backends.cpu.entries import correlation, fill_block
from pc_gpu.backends.cpu.floors import find_floors
from pc_gpu.backends.cpu.frames import (
    BRANCHED,
    CLARITY,
    FIRST,
    KXX,
    KXY,
    KYY,
    KZZ,
    LEFT,
    NEED,
    PICK,
    RANKED,
    ROWS,
    SCORE,
    SHARED_SCORE,
    VARIANCE,
    WITH_X,
    WITH_Y,
    WITH_Z,
    Scratch,
    condition,
    conditioned_row,
    conditioned_strip,
    pick,
)
from pc_gpu.backends.cpu.notes import list_notes, note
from pc_gpu.backends.cpu.simd import (
    FLOATS,
    bits,
    count_bits,
    lane,
    lanes_of,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat_for,
    store,
    where,
)
from pc_gpu.backends.cpu.strips import STRIP
from pc_gpu.backends.cpu.subsets import partial_correlation
from pc_gpu.backends.cpu.workers import claim, stopped
from pc_gpu.backends.device import SetSearch
from pc_gpu.config import BOUND_SLACK, COMMON_FACTORS, FACTOR_ROUNDS, LEAST_DEVIATION, MIN_VARIANCE
from pc_gpu.graph.neighbours import find_slot
from pc_gpu.jit import helper, inline, kernel

# Float32 gives up on a node whose covariances may be further off.
MOST_ERROR = 1e-3
# Its floors must also hold for the correlations and the common factor that it is exact for.
ROUGH_HEADROOM = 4.0


@inline
def _is_rough(scratch: Scratch) -> bool:
    return lanes_of(scratch.rows) == FLOATS


@inline
def _rounding_error(scratch: Scratch, degree: int, level: int, n_factors: int) -> float:
    """Of the ends' covariance given a set.

    Conditioning is exact for slightly different correlations, whose effect is bounded by the sum of the regression's
    coefficients. The floors bound that.
    """
    if not _is_rough(scratch):
        return 0.0
    if not n_factors:
        return math.inf
    heaviest = 0.0
    for k in range(np.uint64(degree)):
        heaviest = max(heaviest, scratch.weights[0, k])
    return (2 * level + 18) * 2.0**-24 * (1 + math.sqrt(level * heaviest)) ** 2


@inline
def _prepare_bound(scratch: Scratch, degree: int, level: int) -> int:
    floors = scratch.floors
    for j in range(np.uint64(degree + 1)):
        for k in range(np.uint64(degree + 1)):
            floors.rest[j, k] = scratch.block[j, k]
    n_factors, is_safe = find_floors(
        floors, degree, level, np.int64(FACTOR_ROUNDS), ROUGH_HEADROOM if _is_rough(scratch) else 1.0
    )
    if not is_safe:
        return 0
    n_factors = min(n_factors, COMMON_FACTORS)
    for factor in range(np.uint64(n_factors)):
        for k in range(np.uint64(degree)):
            scratch.loadings[factor, k] = floors.loadings[factor, k]
    for depth in range(np.uint64(level - 1)):
        for k in range(np.uint64(degree)):
            scratch.weights[depth, k] = 1.0 / floors.values[depth, k]
    find_duals(scratch, degree, n_factors, level)
    return n_factors


@helper
def _prepare_node(table: Array, form: int, search: SetSearch, x: int, scratch: Scratch) -> int:
    """Gather the block of x. Returns how many factors make up z, which is 0 unless its search can use the bound."""
    begin = search.candidate_indptr[x]
    degree, work, rows = search.candidate_indptr[x + 1] - begin, scratch.work, scratch.rows
    for k in range(0, degree, lanes_of(rows)):
        for depth in range(search.level - 1):
            store(scratch.weights, depth, k, splat_for(rows, 0.0))
        store(work, 0, k, splat_for(rows, -1.0))
    for i in range(degree):
        # The place breaks ties, so that every candidate gets a rank of its own.
        strength = np.fmin(abs(correlation(table, form, x, search.candidates[begin + i])), 1.0)
        work[0, i] = math.floor(strength * ((1 << 24) // degree - 1)) * degree + i
    for i in range(degree):
        rank = 0
        for k in range(0, degree, lanes_of(rows)):
            rank += count_bits(bits(load(work, 0, k) > work[0, i]))
        scratch.nodes[rank], scratch.places[rank], scratch.ranks[i] = search.candidates[begin + i], i, rank
    scratch.nodes[degree] = scratch.members[0] = x
    fill_block(table, form, scratch.nodes, degree + 1, scratch.block)
    return _prepare_bound(scratch, degree, search.level) if search.bounded[x] else 0


@inline
def _row_of(table: Array, form: int, search: SetSearch, scratch: Scratch, x: int, y: int, degree: int) -> int:
    """The row of the block that holds y. One that is no candidate of x gets the spare row."""
    place = find_slot(search.candidate_indptr, search.candidates, x, y)
    if place >= 0:
        return scratch.ranks[place - search.candidate_indptr[x]]
    for k in range(degree + 1):
        scratch.block[degree + 1, k] = correlation(table, form, y, scratch.nodes[k])
    scratch.block[degree + 1, degree + 1] = 1.0
    return degree + 1


@helper
def _record(table: Array, form: int, search: SetSearch, scratch: Scratch, slot: int, j: int, k: int, r: float) -> None:
    """A set within the limit: it ends the edge's search, or is noted for its members and lowers the limit."""
    edge, members, level = min(slot, search.mirror[slot]), scratch.members, search.level
    scratch.counters[level - 2, PICK], scratch.counters[level - 1, PICK] = j, k
    if _is_rough(scratch):
        members[1] = search.indices[slot]
        for depth in range(level):
            members[2 + depth] = scratch.nodes[scratch.counters[depth, PICK]]
        r = abs(partial_correlation(table, form, members, level + 2, scratch.exact))
        if not r <= search.limits[edge]:
            return
    if not search.collect:
        search.limits[edge] = -1.0
        return
    # Both ends may write at once. The loser only leaves the limit higher than it could be.
    search.limits[edge] = min(search.limits[edge], r + search.tie)
    for depth in range(level):
        note(scratch.notes, scratch.places[scratch.counters[depth, PICK]], r)


@inline
def _try_last(rows: Array, frame: int, k: int, row: Any, terms: tuple) -> tuple:
    """For the candidates from k on, given the last but one member, whose `row` this is.

    Returns a bit for each that may separate the ends; its covariances with them and its variance v; and the ends'
    covariance given it as well, times v, which spares the division.
    """
    inverse, slope_x, slope_y, kxy, reach = terms
    a, b = load(rows, frame + WITH_X, k) - slope_x * row, load(rows, frame + WITH_Y, k) - slope_y * row
    v = load(rows, frame + VARIANCE, k) - row * row * inverse
    xy = kxy * v - a * b
    # Cheaper than the test. It catches undefined ones too, unless the matrix may be indefinite.
    return bits(abs(xy) <= reach * v + LEAST_DEVIATION), a, b, v, xy


@inline
def _skip_strips(scratch: Scratch, depth: int, j: int, k: int, degree: int, terms: tuple) -> int:
    """Where the first strip from k on starts that has a suspect, or is not whole."""
    rows, lanes = scratch.rows, lanes_of(scratch.rows)
    while k + (STRIP - 1) * lanes < degree:
        strip, suspects = conditioned_strip(scratch.block, rows, depth, j, k), 0
        for i in range(STRIP):
            suspects |= _try_last(rows, depth * ROWS, k + i * lanes, strip[i], terms)[0]
        if suspects:
            break
        k += STRIP * lanes
    return k


@inline
def _test_pairs(
    table: Array,
    form: int,
    search: SetSearch,
    scratch: Scratch,
    slot: int,
    degree: int,
    error: float,
    definite: bool,
) -> int:
    """Pick the last two members in every way that the bound leaves open. Returns the number of tests."""
    block, rows, depth = scratch.block, scratch.rows, search.level - 2
    edge, frame = min(slot, search.mirror[slot]), depth * ROWS
    first, left, need = scratch.counters[depth, FIRST], scratch.counters[depth, LEFT], scratch.numbers[depth, NEED]
    # One of the two must cover half the need. If most can, the plain triangle of all pairs is less work.
    cut, chooser = -math.inf, frame + VARIANCE
    if need > 0:
        heavy = 0
        for k in range(first, degree, lanes_of(rows)):
            heavy += count_bits(bits(load(rows, frame + SCORE, k) >= need / 2))
        if not heavy:
            return 0
        if 2 * heavy <= left:
            cut, chooser = need / 2, frame + SCORE
    tests = 0
    for start in range(first, degree, lanes_of(rows)):
        is_chosen, limit = load(rows, chooser, start) >= cut, search.limits[edge]
        chosen, taken = bits(is_chosen), 0
        if limit < 0:
            break
        if not chosen:
            continue
        first = start if cut < 0 else first
        variances = load(rows, frame + VARIANCE, start)
        defined, inverses, slopes_x, slopes_y, kxxs, kxys, kyys = condition(
            scratch.numbers, depth, load(rows, frame + WITH_X, start), load(rows, frame + WITH_Y, start), variances
        )
        reaches = math.sqrt((kxxs + error) * (kyys + error))
        while chosen and left > 1:
            i = lowest_bit(chosen)
            j, chosen, taken, left = start + i, chosen & (chosen - 1), taken | 1 << i, left - 1
            if not bits(defined) >> i & 1:
                search.undefined[edge] = True
                continue
            tests += left
            kxx, kyy, reach = lane(kxxs, i), lane(kyys, i), limit * lane(reaches, i) + error
            terms, begin = (lane(inverses, i), lane(slopes_x, i), lane(slopes_y, i), lane(kxys, i), reach), first
            if _is_rough(scratch):
                rows[frame + VARIANCE, j] = math.nan
                begin = _skip_strips(scratch, depth, j, first, degree, terms)
            for k in range(begin, degree, lanes_of(rows)):
                suspects, a, b, v, xy = _try_last(rows, frame, k, conditioned_row(block, rows, depth, j, k), terms)
                if not definite:
                    suspects |= bits(minimum(kxx * v - a * a, kyy * v - b * b) <= MIN_VARIANCE)
                suspects &= ~taken if k == start else -1
                if not suspects:
                    continue
                xx, yy = kxx * v - a * a, kyy * v - b * b
                undefined = suspects & bits((v <= MIN_VARIANCE) | (minimum(xx, yy) <= MIN_VARIANCE * v))
                if undefined:
                    search.undefined[edge] = True
                gap = maximum(abs(xy) - error * v, 0.0)
                hits = suspects & ~undefined & bits(gap * gap <= limit * limit * (xx + error * v) * (yy + error * v))
                while hits:
                    last, hits = lowest_bit(hits), hits & (hits - 1)
                    r = abs(lane(xy, last)) / math.sqrt(lane(xx, last) * lane(yy, last))
                    _record(table, form, search, scratch, slot, j, k + last, r)
                    limit = search.limits[edge]
                    if limit < 0:
                        return tests
        store(rows, frame + VARIANCE, start, where(is_chosen, math.nan, variances))
    return tests


@inline
def _need(numbers: Array, limit: float, error: float) -> float:
    """How far the members still to pick must move the ends' covariance."""
    reach = limit * math.sqrt((numbers[KXX] + error) * (numbers[KYY] + error)) + error + BOUND_SLACK
    return (abs(numbers[KXY]) - reach) * (1 + limit)


@inline
def _start_edge(scratch: Scratch, near: int, y: int, degree: int) -> None:
    """Fill the first frame, but for what the bound adds."""
    block, rows, numbers, counters = scratch.block, scratch.rows, scratch.numbers[0], scratch.counters[0]
    for k in range(0, degree, lanes_of(rows)):
        store(rows, WITH_X, k, load(block, near, k))
        store(rows, WITH_Y, k, load(block, y, k))
        store(rows, WITH_Z, k, splat_for(rows, 0.0))
        store(rows, VARIANCE, k, splat_for(rows, 1.0))
    for k in range(degree, (degree + lanes_of(rows) - 1) & -lanes_of(rows)):
        rows[VARIANCE, k] = math.nan
    if y < degree:
        rows[VARIANCE, y] = math.nan
    numbers[KXX], numbers[KXY], numbers[KYY], numbers[KZZ], numbers[CLARITY] = 1.0, block[y, near], 1.0, 0.0, 0.0
    counters[FIRST], counters[LEFT], counters[BRANCHED], counters[RANKED] = 0, degree - (y < degree), 0, 0


@inline
def _search_edge(
    table: Array,
    form: int,
    search: SetSearch,
    scratch: Scratch,
    slot: int,
    near: int,
    y: int,
    degree: int,
    n_factors: int,
    error: float,
    queue: Array,
) -> int:
    """`near` and `y` are the ends' rows of the block."""
    numbers, edge, bounded = scratch.numbers, min(slot, search.mirror[slot]), n_factors > 0
    depth, tests, known_limit = np.int64(0), 0, max(search.limits[edge], 0.0)
    is_definite = search.definite or (bounded and near != y)
    _start_edge(scratch, near, y, degree)
    balance = find_common(scratch, degree, y, n_factors) if bounded else 1.0
    numbers[0, NEED] = _need(numbers[0], known_limit, error) if bounded else -1.0
    if not score_first(scratch, degree, search.level, balance):
        return 0
    while depth >= 0 and not stopped(queue):
        wanted, limit = search.level - depth, search.limits[edge]
        if limit < known_limit:
            if limit < 0:
                break
            known_limit = limit
            for held in range(depth + 1 if bounded else 0):
                numbers[held, NEED] = _need(numbers[held], limit, error) - numbers[held, SHARED_SCORE]
        if wanted == 2:
            tests += _test_pairs(table, form, search, scratch, slot, degree, error, is_definite)
            depth -= 1
            continue
        j = next_branch(scratch, depth, degree, wanted)
        if j < 0:
            depth -= 1
            continue
        defined, step = pick(scratch, depth, j, degree)
        if not defined:
            search.undefined[edge] = True
            continue
        numbers[depth + 1, NEED] = _need(numbers[depth + 1], limit, error) if bounded else -1.0
        if score_next(scratch, depth + 1, degree, wanted - 1, balance, step):
            depth += 1
    return tests


@kernel
def search_sets(
    table: Array,
    form: int,
    search: SetSearch,
    nodes: Array,
    parts: Array,
    part: Array,
    scratch: Scratch,
    queue: Array,
) -> int:
    """Task t searches every parts[t]-th edge of nodes[t], from edge part[t] on. Returns the number of tests.

    Float32 needs floors that keep both ends' variances clear of its errors. So it leaves pending a node whose floors
    are too low, and a slot whose far end is no candidate.
    """
    tests = 0
    while True:
        task = claim(queue)
        if task >= len(nodes):
            break
        x = nodes[task]
        begin, end = search.indptr[x], search.indptr[x + 1]
        candidates = search.candidates[search.candidate_indptr[x] : search.candidate_indptr[x + 1]]
        degree, n_factors, error = len(candidates), np.int64(-1), 0.0
        for slot in range(begin + part[task], end, parts[task]):
            if search.pending[slot] and search.limits[min(slot, search.mirror[slot])] >= 0 and not stopped(queue):
                y = np.int64(search.indices[slot])
                if _is_rough(scratch) and find_slot(search.candidate_indptr, search.candidates, x, y) < 0:
                    continue
                if n_factors < 0:
                    n_factors = _prepare_node(table, form, search, x, scratch)
                    error = _rounding_error(scratch, degree, search.level, n_factors)
                if error > MOST_ERROR:
                    break
                row = _row_of(table, form, search, scratch, x, y, degree)
                # Floors say nothing of a far end that is no candidate. Its search against itself finds the sets that
                # leave it no variance.
                is_doubted = row > degree and n_factors > 0 and not (search.definite or search.collect)
                for near in range(degree + is_doubted, degree - 1, -1):
                    tests += _search_edge(
                        table, form, search, scratch, slot, near, row, degree, n_factors, error, queue
                    )
                if search.collect:
                    list_notes(scratch.notes, search, slot, candidates)
                search.pending[slot] = stopped(queue) != 0
    return tests
