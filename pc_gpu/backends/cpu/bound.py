"""The scores by which the deep search orders and prunes its branches (docs/algorithm.md)."""

import math
from typing import Any

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.frames import (
    BRANCHED,
    FIRST,
    KXY,
    KZZ,
    LEFT,
    RANKED,
    ROWS,
    SCORE,
    TOP_SCORES,
    VARIANCE,
    WITH_X,
    WITH_Y,
    WITH_Z,
    Scratch,
)
from pc_gpu.backends.cpu.simd import (
    covering_mask,
    lanes_of,
    largest,
    load,
    maximum,
    splat_for,
    store,
    tagged,
    tagged_place,
    total,
    where,
)
from pc_gpu.backends.cpu.strips import STRIP, combine_rows
from pc_gpu.config import MAX_SHIFT, SCORE_SKEW
from pc_gpu.jit import inline


@inline
def balance_ends(rows: Array, weights: Array, degree: int) -> float:
    """The scale between the two ends at which the candidates explain equally much of each."""
    of_x = of_y = splat_for(rows, 1e-30)
    for k in range(0, degree, lanes_of(rows)):
        weight = where(load(rows, VARIANCE, k) > 0.0, load(weights, 0, k), 0.0)
        a, b = load(rows, WITH_X, k), load(rows, WITH_Y, k)
        of_x, of_y = of_x + a * a * weight, of_y + b * b * weight
    return math.sqrt(math.sqrt(total(of_y) / total(of_x)))


@inline
def _with_mean(scratch: Scratch, depth: int, k: int, balance: float) -> tuple[Any, Any]:
    """Whether the candidates from k on are in the pool, and g: their covariance with the balanced mean of the ends."""
    rows, frame = scratch.rows, depth * ROWS
    of_x, of_y = balance / 2, math.copysign(0.5 / balance, scratch.numbers[depth, KXY])
    in_pool = load(rows, frame + VARIANCE, k) >= -math.inf
    return in_pool, where(in_pool, of_x * load(rows, frame + WITH_X, k) + of_y * load(rows, frame + WITH_Y, k), 0.0)


@inline
def find_common(scratch: Scratch, degree: int, n_factors: int, balance: float) -> None:
    """Give the first frame its z: what the factors make of the candidates' sum, weighted by g / floor."""
    rows, loadings, weights, work, variance = scratch.rows, scratch.loadings, scratch.weights, scratch.work, 0.0
    for k in range(0, degree, lanes_of(rows)):
        store(work, 0, k, _with_mean(scratch, np.int64(0), k, balance)[1] * load(weights, 0, k))
    for factor in range(n_factors):
        products = splat_for(rows, 0.0)
        for k in range(0, degree, lanes_of(rows)):
            products += load(loadings, factor, k) * load(work, 0, k)
        work[1, factor] = along = total(products)
        variance += along * along
    for k in range(0, degree, STRIP * lanes_of(rows)):
        combine_rows(loadings, work[1], n_factors, k, rows, np.int64(WITH_Z))
    scratch.numbers[0, KZZ] = variance


@inline
def score_candidates(scratch: Scratch, depth: int, degree: int, balance: float, wanted: int) -> float:
    """Bound how far each candidate can move the ends' covariance towards zero. Returns what they share through z."""
    rows, weights, frame, first = scratch.rows, scratch.weights, depth * ROWS, scratch.counters[depth, FIRST]
    pulls = spreads = splat_for(rows, 1e-30)
    for k in range(first, degree, lanes_of(rows)):
        in_pool, g = _with_mean(scratch, depth, k, balance)
        u = load(rows, frame + WITH_Z, k)
        weighted = where(in_pool, u * load(weights, depth, k), 0.0)
        pulls, spreads = pulls + weighted * g, spreads + weighted * u
    variance, picked = abs(scratch.numbers[depth, KZZ]), wanted / scratch.counters[depth, LEFT]
    share = min(picked + SCORE_SKEW * math.sqrt(picked), 1.0)
    shift = max(min(share * total(pulls) / (variance + share * total(spreads)), MAX_SHIFT), -MAX_SHIFT)
    for k in range(first, degree, lanes_of(rows)):
        in_pool, g = _with_mean(scratch, depth, k, balance)
        g -= shift * load(rows, frame + WITH_Z, k)
        store(rows, frame + SCORE, k, where(in_pool, g * g * load(weights, depth, k) + 1e-30, -1.0))
    return shift * shift * variance


@inline
def _best_below(rows: Array, frame: int, first: int, degree: int, mask: int, ceiling: float) -> float:
    """The highest tagged score. Striking out the last one instead would make each search wait far longer for it."""
    highest = splat_for(rows, -1.0)
    for k in range(first, degree, lanes_of(rows)):
        scores = tagged(load(rows, frame + SCORE, k), k, mask)
        highest = maximum(where(ceiling > scores, scores, -1.0), highest)
    return largest(highest)


@inline
def next_branch(scratch: Scratch, depth: int, degree: int, wanted: int, need: float) -> int:
    """The best candidate that is left, or -1 if the `wanted` best cannot meet the need. Ranks as few as that takes."""
    rows, counters, frame = scratch.rows, scratch.counters[depth], depth * ROWS
    scores, head, reach = rows[frame + TOP_SCORES], np.uint64(counters[BRANCHED]), 0.0
    mask = covering_mask(degree + lanes_of(rows))
    if counters[LEFT] < wanted:
        return -1
    for i in range(wanted):
        rank = head + np.uint64(i)
        if rank == counters[RANKED]:
            ceiling = scores[rank - np.uint64(1)] if rank else rows.dtype.type(math.inf)
            scores[rank] = _best_below(rows, frame, counters[FIRST], degree, mask, ceiling)
            counters[RANKED] += 1
        if reach + (wanted - i) * scores[rank] < need:
            return -1
        reach += scores[rank]
        if reach >= need:
            break
    counters[BRANCHED] += 1
    return tagged_place(scores[head], mask)
