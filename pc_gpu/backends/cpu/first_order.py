"""Level 1 on the CPU: sweep whole rows against strong neighbours, then scan both rows of each pair that is left.

With c, a, b the correlations of (x, y), (x, k), (y, k), k separates when (c - ab)^2 <= tau^2 (1 - a^2)(1 - b^2).
On the screen c - ab is off by at most 3 errors and each 1 - a^2 by 2; what that leaves open is decided in float64.
"""

import math
from typing import Any

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.entries import correlation
from pc_gpu.backends.cpu.screen import SCALE, STRONG, Screen
from pc_gpu.backends.cpu.simd import FLOATS, bits, count_bits, load, lowest_bit, maximum
from pc_gpu.backends.cpu.workers import claim, claim_span, stopped
from pc_gpu.jit import helper, inline, kernel

STEP = np.float32(1 / SCALE)
PAIRS_PER_TASK = 32


@inline
def _surely_separates(c: Any, a: float, b: Any, tau2: float, error: float) -> Any:
    """On values of the screen. The same text serves vectors and scalars."""
    gap = abs(c - np.float32(a * STEP) * b) + np.float32(3 * SCALE * error)
    whole = SCALE * SCALE * (1 - 2 * error)
    return gap * gap <= (np.float32(whole) - b * b) * np.float32(tau2 * (whole - a * a) * (1 / SCALE**2))


@helper
def _scan(
    table: Array, is_matrix: bool, screen: Screen, x: int, y: int, limit: float, stop_at_first: bool
) -> tuple[float, int]:
    """The least |r(x, y | k)| that is within `limit`, or infinity, and the number of tests."""
    values = screen.values
    c, slack = np.float32(values[x, y]), np.float32(3 * SCALE * screen.error)
    whole = np.float32(SCALE * SCALE * (1 + 2 * screen.error))
    best, scaled_limit = math.inf, np.float32((limit / SCALE) ** 2)
    for start in range(0, values.shape[1], FLOATS):
        a, b = load(values, x, start), load(values, y, start)
        gap = maximum(abs(c - a * b * STEP) - slack, 0.0)
        possible = bits(gap * gap <= (whole - a * a) * (whole - b * b) * scaled_limit)
        if possible:
            possible &= bits(maximum(abs(a), abs(b)) > screen.cut)
            while possible:
                k = start + lowest_bit(possible)
                possible &= possible - 1
                if k == x or k == y:
                    continue
                xk, yk = correlation(table, is_matrix, x, k), correlation(table, is_matrix, y, k)
                r = abs(correlation(table, is_matrix, x, y) - xk * yk) / math.sqrt((1 - xk * xk) * (1 - yk * yk))
                if r <= limit:
                    if stop_at_first:
                        return r, k + 1
                    best = limit = r
                    scaled_limit = np.float32((limit / SCALE) ** 2)
    return best, len(table) - 2


@helper
def _sweep(screen: Screen, x: int, tau2: float, alive: Array, open_words: Array) -> tuple[int, int]:
    """Mark the pairs y > x that no strong neighbour of x separates. Returns the words left open, and the tests."""
    values, error = screen.values, screen.error
    n_open = tests = 0
    for word in range(x // FLOATS, alive.shape[1]):
        later = -1 << max(x + 1 - word * FLOATS, 0)
        alive[x, word] = mask = bits(abs(load(values, x, word * FLOATS)) > screen.cut) & later
        open_words[n_open] = word
        n_open += mask != 0
    for rank in range(0, STRONG, 2):
        k0, k1 = screen.strong[x, rank], screen.strong[x, rank + 1]
        if k0 == x:
            break
        a0, a1 = np.float32(values[x, k0]), np.float32(values[x, k1])
        kept = 0
        for i in range(n_open):
            word = open_words[i]
            c = load(values, x, word * FLOATS)
            by_first = _surely_separates(c, a0, load(values, k0, word * FLOATS), tau2, error)
            by_second = _surely_separates(c, a1, load(values, k1, word * FLOATS), tau2, error)
            tests += 2 * count_bits(alive[x, word])
            alive[x, word] = mask = alive[x, word] & ~bits(by_first | by_second)
            open_words[np.uint64(kept)] = word
            kept += mask != 0
        n_open = kept
    return n_open, tests


@kernel
def thin_rows(
    table: Array, is_matrix: bool, screen: Screen, tau: float, alive: Array, counts: Array, open_words: Array, queue: Array
) -> int:
    """Leave in alive[x] one bit for each y > x that survives level 1, and their number in counts[x]."""
    values, tests = screen.values, 0
    while True:
        x = claim(queue)
        if x >= len(table):
            break
        n_open, swept = _sweep(screen, x, tau * tau, alive, open_words)
        tests += swept
        counts[x] = 0
        for i in range(n_open):
            word = open_words[i]
            waiting = np.int64(alive[x, word])
            while waiting and not stopped(queue):
                bit = lowest_bit(waiting)
                waiting &= waiting - 1
                y = word * FLOATS + bit
                c, separated = np.float32(values[x, y]), False
                for rank in range(FLOATS):
                    a, b = np.float32(screen.strong_values[y, rank]), np.float32(values[x, screen.strong[y, rank]])
                    separated |= _surely_separates(c, a, b, tau * tau, screen.error)
                tests += FLOATS
                if not separated:
                    r, scanned = _scan(table, is_matrix, screen, x, y, tau, np.bool_(True))
                    separated = r <= tau
                    tests += scanned
                if separated:
                    alive[x, word] ^= 1 << bit
                else:
                    counts[x] += 1
    return tests


@kernel
def list_survivors(alive: Array, counts: Array, edges: Array) -> None:
    filled = 0
    for x in range(len(counts)):
        word, end = x // FLOATS, filled + counts[x]
        while filled < end:
            waiting = np.int64(alive[x, word])
            while waiting:
                edges[filled, 0], edges[filled, 1] = x, word * FLOATS + lowest_bit(waiting)
                waiting &= waiting - 1
                filled += 1
            word += 1


@kernel
def best_single(
    table: Array, is_matrix: bool, screen: Screen, x: Array, y: Array, limit: float, best: Array, queue: Array
) -> None:
    while True:
        span = claim_span(queue, len(x), PAIRS_PER_TASK)
        if not len(span):
            return
        for i in span:
            best[i] = _scan(table, is_matrix, screen, np.int64(x[i]), np.int64(y[i]), limit, np.bool_(False))[0]
