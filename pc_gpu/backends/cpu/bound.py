"""The scores by which the deep search orders and prunes its branches (docs/algorithm.md)."""

import math

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.frames import (
    FACTOR,
    FIRST,
    KXY,
    LEFT,
    ROWS,
    SCORE,
    VARIANCE,
    WITH_X,
    WITH_Y,
    Scratch,
)
from pc_gpu.backends.cpu.simd import (
    DOUBLES,
    bits,
    count_bits,
    largest,
    load,
    lowest_bit,
    maximum,
    splat,
    store,
    total,
    where,
)
from pc_gpu.config import SCORE_SKEW
from pc_gpu.jit import inline


@inline
def balance_ends(rows: Array, weights: Array, degree: int) -> float:
    """The scale between the two ends at which the candidates explain equally much of each."""
    of_x = of_y = splat(1e-30)
    for k in range(0, degree, DOUBLES):
        weight = where(load(rows, VARIANCE, k) > 0.0, load(weights, 0, k), 0.0)
        a, b = load(rows, WITH_X, k), load(rows, WITH_Y, k)
        of_x, of_y = of_x + a * a * weight, of_y + b * b * weight
    return (total(of_y) / total(of_x)) ** 0.25


@inline
def score_candidates(scratch: Scratch, depth: int, degree: int, balance: float, cut: float) -> int:
    """Bound how far each candidate can move the ends' covariance towards zero, and count the scores from `cut` up.

    A score is g^2 / floor, where g is the candidate's covariance with the balanced mean of the ends.
    """
    rows, weights, frame = scratch.rows, scratch.weights, depth * ROWS
    of_x, of_y, heavy = balance / 2, math.copysign(0.5 / balance, scratch.numbers[depth, KXY]), 0
    for k in range(scratch.counters[depth, FIRST], degree, DOUBLES):
        in_pool = load(rows, frame + VARIANCE, k) >= -math.inf
        g = where(in_pool, of_x * load(rows, frame + WITH_X, k) + of_y * load(rows, frame + WITH_Y, k), 0.0)
        w = g * load(weights, 0, k)
        score = where(in_pool, g * w, -1.0)
        store(rows, frame + FACTOR, k, g)
        store(weights, 1, k, w)
        store(rows, frame + SCORE, k, score)
        heavy += count_bits(bits(score >= cut))
    return heavy


@inline
def shift_scores(scratch: Scratch, depth: int, degree: int, wanted: int) -> float:
    """Take out of fresh scores what the candidates have in common, and return it, to be counted once."""
    block, rows, weights = scratch.block, scratch.rows, scratch.weights
    frame, first = depth * ROWS, scratch.counters[depth, FIRST]
    # Row 2 of `weights` becomes u = (covariance of the pool - floors) w.
    for k in range(first, degree, 4 * DOUBLES):
        u0 = u1 = u2 = u3 = splat(0.0)
        for j in range(first, degree):
            w = weights[1, np.uint64(j)]
            u0, u1 = u0 + w * load(block, j, k), u1 + w * load(block, j, k + DOUBLES)
            u2, u3 = u2 + w * load(block, j, k + 2 * DOUBLES), u3 + w * load(block, j, k + 3 * DOUBLES)
        store(weights, 2, k, u0)
        store(weights, 2, k + DOUBLES, u1)
        store(weights, 2, k + 2 * DOUBLES, u2)
        store(weights, 2, k + 3 * DOUBLES, u3)
    for member in range(FACTOR, frame, ROWS):
        products = splat(0.0)
        for k in range(first, degree, DOUBLES):
            products += where(load(rows, frame + SCORE, k) >= 0.0, load(rows, member, k) * load(weights, 1, k), 0.0)
        along = total(products)
        for k in range(first, degree, DOUBLES):
            store(weights, 2, k, load(weights, 2, k) - along * load(rows, member, k))
    curvatures = spreads = splat(1e-300)
    for k in range(first, degree, DOUBLES):
        u = where(load(rows, frame + SCORE, k) >= 0.0, load(weights, 2, k) - load(rows, frame + FACTOR, k), 0.0)
        store(weights, 2, k, u)
        curvatures, spreads = curvatures + u * load(weights, 1, k), spreads + u * u * load(weights, 0, k)
    curvature, share = abs(total(curvatures)), min(SCORE_SKEW * wanted / scratch.counters[depth, LEFT], 1.0)
    shift = share * curvature / (curvature + share * total(spreads))
    for k in range(first, degree, DOUBLES):
        g = load(rows, frame + FACTOR, k) - shift * load(weights, 2, k)
        store(rows, frame + SCORE, k, where(load(rows, frame + SCORE, k) >= 0.0, g * g * load(weights, 0, k), -1.0))
    return shift * shift * curvature


@inline
def take_best(rows: Array, frame: int, first: int, degree: int) -> tuple[int, float]:
    """The first candidate with the highest score, which is then struck out."""
    highest = splat(-1.0)
    for k in range(first, degree, DOUBLES):
        highest = maximum(load(rows, frame + SCORE, k), highest)
    score = largest(highest)
    for k in range(first, degree, DOUBLES):
        found = bits(load(rows, frame + SCORE, k) >= score)
        if found:
            rows[frame + SCORE, k + lowest_bit(found)] = -1.0
            return k + lowest_bit(found), score
    return first, -1.0
