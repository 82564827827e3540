"""The CPU's building blocks, each against what it promises."""

from itertools import combinations

import numpy as np
import pytest

from pc_gpu.arrays import round_up
from pc_gpu.backends.cpu.floors import find_floors, make_floors
from pc_gpu.backends.cpu.products import SCALE, quantise
from pc_gpu.backends.cpu.rows import copy_columns
from pc_gpu.backends.cpu.workers import Workers
from pc_gpu.backends.device import Marginal
from pc_gpu.backends.rounding import float32_error
from pc_gpu.config import DOT_ROWS, MATRIX, SINE_ROWS
from pc_gpu.constraints import Permissions
from pc_gpu.correlations import Correlations
from pc_gpu.pairs import are_listed, sort_pairs
from pc_gpu.progress import Progress
from tests.problems import factor_data


@pytest.mark.parametrize("form", [MATRIX, DOT_ROWS, SINE_ROWS])
@pytest.mark.parametrize(("p", "r", "n"), [(1, 1, 5), (33, 33, 256), (500, 500, 30), (161, 70, 600), (300, 1, 257)])
def test_the_screen_is_within_its_error_and_padded_with_zeros(form, p, r, n):
    rows = np.zeros((p, round_up(n, 8)))
    rows[:, :n] = np.random.default_rng(0).normal(size=(p, n)) + np.linspace(-9, 9, p)[:, None]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    correlations = Correlations(rows @ rows.T if form == MATRIX else rows, form, True)
    marginal = Marginal(correlations, Permissions.all(p)._replace(n_regulators=r), 0.1, 0.1)
    values, transposed = quantise(marginal, Workers(Progress(), 2, None))
    exact = correlations.block(slice(None), slice(r))
    assert abs(values[:p, :r] / SCALE - exact).max() <= 0.51 / SCALE + float32_error(correlations)
    assert not values[p:].any() and not values[:, r:].any()
    np.testing.assert_array_equal(transposed, values.T)


@pytest.mark.parametrize("level", [2, 3, 5])
@pytest.mark.parametrize("seed", range(3))
def test_floors_hold_for_every_set_and_every_choice_of_picked_members(level, seed):
    degree, rng = 60, np.random.default_rng(seed)
    matrix = np.corrcoef(factor_data(degree + 1, 200 * 3**seed, seed, factors=4).T)
    floors = make_floors(degree, level)
    floors.rest[: degree + 1, : degree + 1] = matrix
    n_factors, is_safe = find_floors(floors, degree, level, 4, 1.0)
    assert is_safe and (np.diff(floors.values[:, :degree], axis=0) >= 0).all()
    loadings = floors.loadings[:n_factors, :degree].astype(float)
    rest = matrix[:degree, :degree] - loadings.T @ loadings
    # Each candidate with those that it shares most with, and sets at random.
    sets = np.vstack([np.argsort(-abs(rest))[:, :level], np.argsort(rng.random((300, degree)))[:, :level]])
    for picked in range(level - 1):
        for free in combinations(range(level), level - picked):
            blocks = rest[sets[:, :, None], sets[:, None, :]]
            blocks[:, free, free] -= floors.values[picked][sets[:, free]]
            assert np.linalg.eigvalsh(blocks).min() >= 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "count"), [(4, 1), (8, 8), (21, 19)])
def test_columns_become_rows(dtype, n, count):
    values, rows = np.random.default_rng(0).normal(size=(n, 3 + count)).astype(dtype), np.zeros((count, round_up(n, 8)))
    copy_columns(values, 3, rows)
    np.testing.assert_array_equal(rows, np.pad(values[:, 3:].T, ((0, 0), (0, -n % 8))))


@pytest.mark.parametrize("count", [0, 1, 200])
def test_pairs_are_sorted_and_matched_as_by_numpy(count):
    pairs, listed = np.random.default_rng(count).integers(0, 12, (2, 2, count))
    order, distinct, row = sort_pairs(pairs, 12)
    np.testing.assert_array_equal(order, np.lexsort(pairs[::-1]))
    np.testing.assert_array_equal(distinct, np.unique(pairs.T, axis=0))
    np.testing.assert_array_equal(distinct[row], pairs.T)
    np.testing.assert_array_equal(are_listed(*pairs, *listed, 12), np.isin([12, 1] @ pairs, [12, 1] @ listed))
