"""The scores by which the deep search orders and prunes its branches (docs/algorithm.md)."""

import math
from typing import Any

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.frames import (
    BRANCHED,
    CLARITY,
    FIRST,
    KXY,
    KZZ,
    LEFT,
    NEED,
    RANKED,
    ROWS,
    SCORE,
    SHARED_SCORE,
    TOP_SCORES,
    VARIANCE,
    WITH_X,
    WITH_Y,
    WITH_Z,
    Scratch,
    condition_pool,
)
from pc_gpu.backends.cpu.simd import (
    bits,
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
from pc_gpu.config import CEILING_ROOM, MAX_SHIFT, SCORE_SKEW
from pc_gpu.jit import inline


@inline
def _mix(scratch: Scratch, depth: int, wanted: int, balance: float, clarity: float) -> tuple[float, float, float]:
    """The multiples of x, y and z in a frame's scores. What z explains is taken off its need.

    That of z leaves the fewest candidates heavy. `clarity` is the pool's sum of h^2 / floor over (var z)^2.
    """
    numbers, picked = scratch.numbers[depth], np.float32(wanted) / np.float32(scratch.counters[depth, LEFT])
    precision, variance = (picked + SCORE_SKEW * math.sqrt(picked)) * clarity, abs(numbers[KZZ])
    square = min(max(numbers[NEED], 0.0) * (precision / (1 + precision * variance)), MAX_SHIFT**2)
    shift = np.float64(math.sqrt(np.float32(square)))
    numbers[SHARED_SCORE] = shift * shift * variance
    numbers[NEED] -= numbers[SHARED_SCORE]
    return balance / 2, math.copysign(0.5 / balance, numbers[KXY]), shift


@inline
def _score(scratch: Scratch, depth: int, k: int, wanted: int, covariances: tuple, mix: tuple) -> Any:
    """Bound how far each candidate from k on can move the ends' covariance towards zero."""
    (a, b, h, variance), (of_x, of_y, shift) = covariances, mix
    weight, together, apart = load(scratch.weights, depth, k), of_x * a + of_y * b - shift * h, of_x * a - of_y * b
    ceiling = CEILING_ROOM * wanted * variance * weight - CEILING_ROOM * (wanted - 1)  # in floors
    scores = maximum(1e-30, (together * together - apart * apart / ceiling) * weight)
    scores = where(variance >= -math.inf, scores, -1.0)
    store(scratch.rows, depth * ROWS + SCORE, k, scores)
    return scores


@inline
def score_first(scratch: Scratch, degree: int, wanted: int, balance: float) -> bool:
    """Score the first frame. Returns whether any set may meet its need."""
    rows, depth, highest = scratch.rows, np.int64(0), splat_for(scratch.rows, 0.0)
    mix = _mix(scratch, depth, wanted, balance, scratch.numbers[0, CLARITY])
    for k in range(0, degree, lanes_of(rows)):
        covariances = load(rows, WITH_X, k), load(rows, WITH_Y, k), load(rows, WITH_Z, k), load(rows, VARIANCE, k)
        highest = maximum(_score(scratch, depth, k, wanted, covariances, mix), highest)
    return bits(highest * wanted >= scratch.numbers[0, NEED]) != 0


@inline
def score_next(scratch: Scratch, depth: int, degree: int, wanted: int, balance: float, step: tuple) -> bool:
    """The same for a later frame. Its rows are filled in the same pass, so it borrows the last frame's clarity."""
    numbers, mix = scratch.numbers[depth], _mix(scratch, depth, wanted, balance, scratch.numbers[depth - 1, CLARITY])
    highest = spreads = splat_for(scratch.rows, 0.0)
    for k in range(scratch.counters[depth, FIRST], degree, lanes_of(scratch.rows)):
        a, b, h, variance = condition_pool(scratch, depth - 1, k, step)
        highest = maximum(_score(scratch, depth, k, wanted, (a, b, h, variance), mix), highest)
        if wanted > 2:
            spreads += where(variance >= -math.inf, h * h * load(scratch.weights, depth, k), 0.0)
    if not bits(highest * wanted >= numbers[NEED]):
        return False
    numbers[CLARITY] = total(spreads) / (numbers[KZZ] ** 2 + 1e-30)
    return True


@inline
def _best_below(rows: Array, frame: int, first: int, degree: int, mask: int, ceiling: float) -> float:
    """The highest tagged score. Striking out the last one instead would make each search wait far longer for it."""
    highest = splat_for(rows, -1.0)
    for k in range(first, degree, lanes_of(rows)):
        scores = tagged(load(rows, frame + SCORE, k), k, mask)
        highest = maximum(where(ceiling > scores, scores, -1.0), highest)
    return largest(highest)


@inline
def next_branch(scratch: Scratch, depth: int, degree: int, wanted: int) -> int:
    """The best candidate that is left, or -1 if the `wanted` best cannot meet the need. Ranks as few as that takes."""
    rows, counters, frame = scratch.rows, scratch.counters[depth], depth * ROWS
    scores, head, reach = rows[frame + TOP_SCORES], np.uint64(counters[BRANCHED]), 0.0
    mask, need = covering_mask(degree + lanes_of(rows)), scratch.numbers[depth, NEED]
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
