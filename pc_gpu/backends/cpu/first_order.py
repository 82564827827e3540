"""Level 1 on the CPU: sweep whole rows against strong neighbours, then settle each pair that is left.

With c, a, b the correlations of (x, y), (x, k), (y, k), k separates when (c - ab)^2 <= tau^2 (1 - a^2)(1 - b^2).
On the screen c - ab is off by at most 3 errors and each 1 - a^2 by 2; what that leaves open is decided in float64.
"""

import math
from typing import Any

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.entries import correlation
from pc_gpu.backends.cpu.screen import SCALE, STRONG, Screen, permitted
from pc_gpu.backends.cpu.simd import FLOATS, bits, count_bits, load, lowest_bit, maximum
from pc_gpu.backends.cpu.workers import claim, claim_span, stopped
from pc_gpu.jit import helper, inline, kernel

STEP = np.float32(1 / SCALE)
PAIRS_PER_TASK = 32
SWEPT_NEIGHBOURS = 16


@inline
def _surely_separates(c: Any, a: float, b: Any, tau2: float, error: float) -> Any:
    gap = abs(c - a * STEP * b) + 3 * SCALE * error
    whole = SCALE * SCALE * (1 - 2 * error)
    return gap * gap <= (whole - b * b) * (tau2 * (whole - a * a) * (1 / SCALE**2))


@inline
def _may_separate(c: float, a: Any, b: Any, limit: float, error: float) -> Any:
    """For vectors or scalars of the screen."""
    gap, whole = abs(c - a * b * STEP), SCALE * SCALE * (1 + 2 * error)
    slack = 3 * SCALE * error
    # (gap - slack)^2 is at least gap^2 - 2 gap slack, and that is negative where gap is below slack.
    return gap * (gap - 2 * slack) <= (whole - a * a) * (whole - b * b) * (limit * limit * (1 / SCALE**2))


@inline
def _is_candidate(screen: Screen, x: int, k: int) -> bool:
    allowed = permitted(screen.permissions.parents, screen.permissions, x, k) & 1
    return allowed == 1 and abs(screen.values[x, k]) > screen.cut


@helper
def _exact(table: Array, form: int, screen: Screen, x: int, y: int, k: int) -> float:
    if k in (x, y) or not (_is_candidate(screen, x, k) or _is_candidate(screen, y, k)):
        return math.inf
    a, b = correlation(table, form, x, k), correlation(table, form, y, k)
    return abs(correlation(table, form, x, y) - a * b) / math.sqrt((1 - a * a) * (1 - b * b))


@helper
def _scan(
    table: Array, form: int, screen: Screen, x: int, y: int, c: Any, limit: float, enough: float
) -> tuple[float, int]:
    """The least |r(x, y | k)| within `limit`, or the first within `enough`, or infinity; and the number of tests."""
    values, best = screen.values, math.inf
    c = np.float32(c)
    for start in range(0, values.shape[1], FLOATS):
        a, b = load(values, x, start), load(values, y, start)
        possible = bits(_may_separate(c, a, b, limit, screen.error))
        if possible:
            possible &= bits(maximum(abs(a), abs(b)) > screen.cut)
        while possible:
            k = start + lowest_bit(possible)
            possible &= possible - 1
            r = _exact(table, form, screen, x, y, k)
            if r <= enough:
                return r, k + 1
            if r <= limit:
                best = limit = r
    return best, screen.permissions.n_regulators


@inline
def _is_separated(table: Array, form: int, screen: Screen, x: int, y: int, c: float, tau: float) -> tuple[bool, int]:
    """A separator needs |ab| >= (|c| - tau) / (1 - tau), so it is nearly always a strong neighbour of one end."""
    values, margin, tests = screen.values, screen.error * SCALE, 0
    product = max(abs(c) - margin - tau * SCALE, 0.0) * SCALE / max(1 - tau, 1e-300)
    weak_x, weak_y = screen.weak_ceiling[x] + margin, screen.weak_ceiling[y] + margin
    # Any split of the product between the ends will do; this one lies within both lists, if one does.
    least_of_x = min(max(math.sqrt(product), weak_x), product / weak_y)
    for end, other, least in ((y, x, product / max(least_of_x, margin)), (x, y, least_of_x)):
        for rank in range(STRONG):
            k, a = np.int64(screen.strong[end, rank]), float(screen.strong_values[end, rank])
            if k == end or abs(a) + margin < least:
                break
            tests += 1
            b = float(values[other, k])
            if k != other and _may_separate(c, a, b, tau, screen.error):
                is_sure = _surely_separates(c, a, b, tau * tau, screen.error) and _is_candidate(screen, end, k)
                if is_sure or _exact(table, form, screen, x, y, k) <= tau:
                    return True, tests
    if weak_x * weak_y < product:
        return False, tests
    r, scanned = _scan(table, form, screen, x, y, c, tau, tau)
    return r <= tau, tests + scanned


@inline
def _next_strong_parent(screen: Screen, x: int, rank: Any) -> tuple[Any, Any]:
    """The node, or x if there is none, and the rank to go on from."""
    while rank < STRONG and screen.strong[x, rank] != x:
        k, rank = np.int64(screen.strong[x, rank]), rank + 1
        if _is_candidate(screen, x, k):
            return k, rank
    return x, rank


@helper
def _sweep(screen: Screen, x: int, tau2: float, alive: Array, open_words: Array) -> tuple[int, int]:
    """Mark the pairs y > x that no strong neighbour of x separates. Returns the words left open, and the tests."""
    values, error, permissions = screen.transposed, screen.error, screen.permissions
    n_open = tests = 0
    for word in range(x // FLOATS, alive.shape[1]):
        later = (-1 << max(x + 1 - word * FLOATS, 0)) & permitted(permissions.pairs, permissions, x, word * FLOATS)
        alive[x, word] = mask = bits(abs(load(values, x, word * FLOATS)) > screen.cut) & later
        open_words[n_open] = word
        n_open += mask != 0
    rank = np.int64(0)
    for _ in range(SWEPT_NEIGHBOURS // 2):
        k0, rank = _next_strong_parent(screen, x, rank)
        k1, rank = _next_strong_parent(screen, x, rank)
        if k0 == x or n_open == 0:
            break
        k1 = k0 if k1 == x else k1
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
    table: Array,
    form: int,
    screen: Screen,
    tau: float,
    alive: Array,
    counts: Array,
    open_words: Array,
    queue: Array,
) -> int:
    """For each regulator x: set a bit of alive[x] for each y > x that survives level 1, and count them."""
    tests = 0
    while True:
        x = claim(queue)
        if x >= len(alive):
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
                separated, tried = _is_separated(table, form, screen, x, y, float(screen.transposed[x, y]), tau)
                tests += tried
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
    table: Array, form: int, screen: Screen, x: Array, y: Array, limit: float, best: Array, queue: Array
) -> None:
    while True:
        span = claim_span(queue, len(x), PAIRS_PER_TASK)
        if not len(span):
            return
        for i in span:
            c = SCALE * correlation(table, form, x[i], y[i])
            best[i] = _scan(table, form, screen, np.int64(x[i]), np.int64(y[i]), c, limit, -1.0)[0]


@kernel
def has_single(
    table: Array, form: int, screen: Screen, x: Array, y: Array, tau: float, found: Array, queue: Array
) -> None:
    while True:
        span = claim_span(queue, len(x), PAIRS_PER_TASK)
        if not len(span):
            return
        for i in span:
            c = SCALE * correlation(table, form, x[i], y[i])
            found[i] = _is_separated(table, form, screen, np.int64(x[i]), np.int64(y[i]), c, tau)[0]
