"""Level 2 on the CPU, where no bound pays: every pair of candidates is screened in float32.

With c, p, q, s, t, r the correlations of (x, y), (x, j), (y, j), (x, k), (y, k), (j, k), the ends' covariance given j
and k, times 1 - r^2, is a polynomial whose slopes sum to at most 13. What its error leaves open is decided in float64.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pc_gpu.arrays import Array, aligned, round_up
from pc_gpu.backends.cpu.entries import correlation
from pc_gpu.backends.cpu.simd import FLOATS, bits, largest, load, lowest_bit, maximum, minimum, splat, store
from pc_gpu.backends.cpu.workers import claim, stopped
from pc_gpu.backends.device import SetSearch
from pc_gpu.backends.rounding import float32_error, pair_error
from pc_gpu.config import FAVOURITES, MATRIX, MIN_VARIANCE, SINE_ROWS
from pc_gpu.correlations import Correlations
from pc_gpu.graph.neighbours import find_slot
from pc_gpu.jit import helper, inline, kernel

SAMPLES_PER_PASS = 256


class Scratch(NamedTuple):
    """A NaN in `block` stands for no test: the diagonal, and the node's row from its own column on."""

    block: Array  # the candidates, the node, and two spare rows: for an end that is no candidate, and for merits
    turned: Array  # some samples of the same nodes, a sample per row
    nodes: Array
    error: float  # of a scaled covariance, and wide enough to catch undefined tests
    best_with: Array  # as in frames.py


def make_scratch(correlations: Correlations, max_degree: int, best_with: Array) -> Scratch:
    width = round_up(max_degree + 1, FLOATS)
    samples = 0 if correlations.is_matrix else min(correlations.table.shape[1], SAMPLES_PER_PASS)
    both = aligned(np.zeros, width + 2 + samples, width, np.float32)
    error = pair_error(float32_error(correlations))
    return Scratch(both[: width + 2], both[width + 2 :], np.empty(width, np.int64), error, best_with)


@helper
def _multiply_rows(table: Array, scratch: Scratch, size: int) -> None:
    """Fill the block's upper triangle with dot products, four rows by one vector at a time."""
    block, turned, nodes = scratch.block, scratch.turned, scratch.nodes
    for first in range(0, table.shape[1], len(turned)):
        count = min(len(turned), table.shape[1] - first)
        for k in range(size):
            for s in range(count):
                turned[np.uint64(s), np.uint64(k)] = table[np.uint64(nodes[k]), np.uint64(first + s)]
        for k in range(0, size, FLOATS):
            for i in range(0, min(k + FLOATS, size), 4):
                s0 = s1 = s2 = s3 = splat(np.float32(0))
                if first:
                    s0, s1, s2, s3 = (
                        load(block, i, k),
                        load(block, i + 1, k),
                        load(block, i + 2, k),
                        load(block, i + 3, k),
                    )
                for s in range(count):
                    column, row = load(turned, s, k), turned[np.uint64(s)]
                    s0, s1 = s0 + column * row[np.uint64(i)], s1 + column * row[np.uint64(i + 1)]
                    s2, s3 = s2 + column * row[np.uint64(i + 2)], s3 + column * row[np.uint64(i + 3)]
                store(block, i, k, s0)
                store(block, i + 1, k, s1)
                store(block, i + 2, k, s2)
                store(block, i + 3, k, s3)


@helper
def _fill_block(table: Array, form: int, scratch: Scratch, degree: int) -> None:
    block, nodes, size = scratch.block, scratch.nodes, degree + 1
    if form != MATRIX:
        _multiply_rows(table, scratch, size)
    for i in range(size):
        for k in range(i + 1, size if form == MATRIX else 0):
            block[np.uint64(i), np.uint64(k)] = table[np.uint64(nodes[i]), np.uint64(nodes[k])]
        for k in range(i & -FLOATS, size if form == SINE_ROWS else 0, FLOATS):
            angle = load(block, i, k) * (math.pi / 6)
            square = angle * angle
            store(block, i, k, angle * (2 - square * (1 / 3 - square * (1 / 60 - square * (1 / 2520)))))
    for i in range(size):
        block[i, i] = math.nan
        for k in range(i + 1, size):
            block[np.uint64(k), np.uint64(i)] = block[np.uint64(i), np.uint64(k)]
    for k in range(size, (size + FLOATS - 1) & -FLOATS):
        block[degree, k] = math.nan


@helper
def _decide(table: Array, form: int, search: SetSearch, scratch: Scratch, slot: int, x: int, j: int, k: int) -> None:
    edge, y, first, second = min(slot, search.mirror[slot]), search.indices[slot], scratch.nodes[j], scratch.nodes[k]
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
            for place in search.offsets[slot] + j, search.offsets[slot] + k:
                scratch.best_with[place] = min(scratch.best_with[place], found)


@inline
def _take_favourite(block: Array, degree: int) -> int:
    """The candidate of the highest merit, which then has none."""
    merits, top = len(block) - 1, splat(np.float32(-math.inf))
    for k in range(0, degree, FLOATS):
        top = maximum(load(block, merits, k), top)
    best = largest(top)
    for k in range(0, degree, FLOATS):
        found = bits(load(block, merits, k) >= best)
        if found:
            block[merits, k + lowest_bit(found)] = math.nan
            return k + lowest_bit(found)
    return -1


@inline
def _next_suspect(
    block: Array, degree: int, y: int, j: int, start: int, limit: float, error: Any, definite: bool
) -> int:
    """The first candidate from `start` on that may, with j, separate the ends or leave the test undefined; or -1."""
    one, tau2 = np.float32(1), np.float32(limit * limit * (1 + 1e-6))
    p, q = block[np.uint64(degree), np.uint64(j)], block[np.uint64(y), np.uint64(j)]
    kxx, kxy, kyy = one - p * p, block[np.uint64(y), np.uint64(degree)] - p * q, one - q * q
    k, wanted = start & -FLOATS, -1 << (start & FLOATS - 1)
    while k < degree:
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
def _search_edge(
    table: Array, form: int, search: SetSearch, scratch: Scratch, slot: int, x: int, degree: int, queue: Array
) -> int:
    block, edge, error, other = (
        scratch.block,
        min(slot, search.mirror[slot]),
        np.float32(scratch.error),
        search.indices[slot],
    )
    y = find_slot(search.candidate_indptr, search.candidates, x, other) - search.candidate_indptr[x]
    others = degree - (y >= 0)
    if y < 0:
        y = len(block) - 2
        for k in range(degree + 1):
            block[y, k] = correlation(table, form, other, scratch.nodes[k])
    c, tests = block[y, degree], 0
    for k in range(0, degree, FLOATS):
        p, q = load(block, degree, k), load(block, y, k)
        store(block, len(block) - 1, k, (c - p * q) * (p * q - c) / ((1 - p * p) * (1 - q * q)))
    for turn in range(-FAVOURITES if degree > FLOATS else 0, degree - 1):
        j, k = (turn, turn) if turn >= 0 else (_take_favourite(block, degree), -1)
        if j < 0 or j == y:
            continue
        tests += others - 1 if turn < 0 else degree - 1 - j - (j < y < degree)
        while True:
            limit = search.limits[edge]
            if limit < 0 or stopped(queue):
                return tests
            k = _next_suspect(block, degree, y, j, k + 1, limit, error, search.definite)
            if k < 0:
                break
            _decide(table, form, search, scratch, slot, x, j, k)
    return tests


@kernel
def search_pairs(
    table: Array, form: int, search: SetSearch, nodes: Array, parts: Array, part: Array, scratch: Scratch, queue: Array
) -> int:
    """As `deep.search_sets`."""
    tests = 0
    while True:
        task = claim(queue)
        if task >= len(nodes):
            return tests
        x, is_filled = nodes[task], False
        begin = search.candidate_indptr[x]
        degree = search.candidate_indptr[x + 1] - begin
        for slot in range(search.indptr[x] + part[task], search.indptr[x + 1], parts[task]):
            if search.pending[slot] and search.limits[min(slot, search.mirror[slot])] >= 0 and not stopped(queue):
                if not is_filled:
                    for k in range(degree + 1):
                        scratch.nodes[k] = search.candidates[begin + k] if k < degree else x
                    _fill_block(table, form, scratch, degree)
                is_filled = True
                tests += _search_edge(table, form, search, scratch, slot, x, degree, queue)
                search.pending[slot] = stopped(queue) != 0
