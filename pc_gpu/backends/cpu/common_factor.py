"""An edge's common factor z, a mix of the leading factors (docs/algorithm.md). Any mix is valid.

The mix is a ridge regression of g on the loadings. It is linear in g, with weights that all edges of a node share:
the `duals`, a row per factor.
"""

import math

import numpy as np

from pc_gpu.arrays import Array
from pc_gpu.backends.cpu.frames import CLARITY, KXY, KZZ, VARIANCE, WITH_X, WITH_Y, WITH_Z, Scratch
from pc_gpu.backends.cpu.simd import lanes_of, load, splat_for, store, total, where
from pc_gpu.backends.cpu.strips import STRIP, combine_rows
from pc_gpu.config import LEAST_RESIDUAL, MOST_RIDGE_SHARE, RIDGE_SETS
from pc_gpu.jit import helper, inline

# Rows of work space. The normal equations start at the last.
_MEAN, _MIX, _NORMAL = range(3)


@inline
def _dot(matrix: Array, i: int, other: Array, j: int, length: int) -> float:
    products = splat_for(matrix, 0.0)
    for k in range(0, length, lanes_of(matrix)):
        products += load(matrix, i, k) * load(other, j, k)
    return total(products)


@inline
def _eliminate(matrix: Array, row: int, slope: float, pivot: int, length: int) -> None:
    for k in range(0, length, lanes_of(matrix)):
        store(matrix, row, k, load(matrix, row, k) - slope * load(matrix, pivot, k))


@helper
def find_duals(scratch: Scratch, degree: int, n_factors: int, level: int) -> None:
    """By Gauss and Jordan's elimination."""
    loadings, duals, work = scratch.loadings, scratch.duals, scratch.work
    share = min(RIDGE_SETS * level / degree, MOST_RIDGE_SHARE)
    for i in range(n_factors):
        for k in range(0, degree, lanes_of(duals)):
            store(duals, i, k, load(loadings, i, k) * load(scratch.weights, 0, k) * share)
        for j in range(i + 1):
            work[_NORMAL + i, j] = work[_NORMAL + j, i] = _dot(duals, i, loadings, j, degree) + (i == j)
    for i in range(n_factors):
        inverse = 1 / work[_NORMAL + i, i]
        for j in range(n_factors):
            if j != i:
                slope = work[_NORMAL + j, i] * inverse
                _eliminate(work, _NORMAL + j, slope, _NORMAL + i, n_factors)
                _eliminate(duals, j, slope, i, degree)
    for i in range(n_factors):
        inverse = 1 / work[_NORMAL + i, i]
        for k in range(0, degree, lanes_of(duals)):
            store(duals, i, k, load(duals, i, k) * inverse)


@inline
def _balance_ends(rows: Array, weights: Array, degree: int) -> float:
    """The scale between the two ends at which the candidates explain equally much of each."""
    of_x = of_y = splat_for(rows, 1e-30)
    for k in range(0, degree, lanes_of(rows)):
        weight = where(load(rows, VARIANCE, k) > 0.0, load(weights, 0, k), 0.0)
        a, b = load(rows, WITH_X, k), load(rows, WITH_Y, k)
        of_x, of_y = of_x + a * a * weight, of_y + b * b * weight
    return math.sqrt(math.sqrt(total(of_y) / total(of_x)))


@inline
def _leave_out(scratch: Scratch, n_factors: int, y: int) -> None:
    """The duals count the far end as a candidate. Giving it the g that the others predict takes it out again."""
    mix, fitted, leverage = scratch.work[_MIX], 0.0, 0.0
    for factor in range(np.uint64(n_factors)):
        loading = scratch.loadings[factor, np.uint64(y)]
        fitted, leverage = fitted + loading * mix[factor], leverage + loading * scratch.duals[factor, np.uint64(y)]
    predicted = fitted / max(1 - leverage, LEAST_RESIDUAL)
    for factor in range(np.uint64(n_factors)):
        mix[factor] += predicted * scratch.duals[factor, np.uint64(y)]


@inline
def find_common(scratch: Scratch, degree: int, y: int, n_factors: int) -> float:
    """Give the first frame its z, for the far end in row y of the block. Returns the ends' balance."""
    rows, work, balance = scratch.rows, scratch.work, _balance_ends(scratch.rows, scratch.weights, degree)
    of_x, of_y = balance / 2, math.copysign(0.5 / balance, scratch.numbers[0, KXY])
    for k in range(0, degree, lanes_of(rows)):
        g = of_x * load(rows, WITH_X, k) + of_y * load(rows, WITH_Y, k)
        store(work, _MEAN, k, where(load(rows, VARIANCE, k) > 0.0, g, 0.0))
    for factor in range(n_factors):
        work[_MIX, factor] = _dot(scratch.duals, factor, work, np.int64(_MEAN), degree)
    if y < degree:
        _leave_out(scratch, n_factors, y)
    variance, spreads = 0.0, splat_for(rows, 0.0)
    for factor in range(np.uint64(n_factors)):
        variance += np.float64(work[_MIX, factor]) ** 2
    for k in range(0, degree, STRIP * lanes_of(rows)):
        combine_rows(scratch.loadings, work[_MIX], n_factors, k, rows, np.int64(WITH_Z))
    for k in range(0, degree, lanes_of(rows)):
        spreads += load(rows, WITH_Z, k) * load(rows, WITH_Z, k) * load(scratch.weights, 0, k)
    scratch.numbers[0, KZZ], scratch.numbers[0, CLARITY] = variance, total(spreads) / (variance**2 + 1e-30)
    return balance
