"""The 16-bit sweep of level 1, on made-up screens whose pairs crowd around the threshold."""

import numba
import numpy as np
import pytest

from pc_gpu.backends.cpu.products import SCALE
from pc_gpu.backends.cpu.screen import Screen
from pc_gpu.backends.cpu.simd import FLOATS, SHORTS
from pc_gpu.backends.cpu.sweep import sweep_row
from pc_gpu.backends.cpu.words import list_columns
from pc_gpu.constraints import Permissions

WIDTH = 1 << 14


@numba.njit
def sweep_first_row(screen, tau, words, ends):
    count = sweep_row(screen, 0, tau, words)[0]
    list_columns(words, count, ends)
    return ends[:count]


def removed(c, a, b, tau, error, place):
    """Row 0 has the correlations c, and its one parent, at this place in its list, has b."""
    values = np.array([c, b], np.int16)
    parents, parent_values = np.zeros((1, FLOATS), np.int32), np.full((1, FLOATS), SCALE, np.int16)
    parents[0, place], parent_values[0, place] = 1, a
    strong = np.ones((1, FLOATS), np.int16)
    screen = Screen(values, values, Permissions.all(WIDTH), error, -1, 0, strong, 0, parents, parent_values, 0)
    left = sweep_first_row(screen, tau, np.empty(WIDTH // SHORTS, np.int64), np.empty(WIDTH, np.int64))
    return ~np.isin(np.arange(1, WIDTH), left)


@pytest.mark.parametrize("tau", [1e-5, 0.003, 0.05, 0.23, 0.7, 0.999, 1.0])
@pytest.mark.parametrize("error", [3.2e-5, 1e-3])
def test_only_pairs_that_are_separated_under_any_error_go(tau, error):
    rng = np.random.default_rng(0)
    for turn, a in enumerate([SCALE, -SCALE, 1, 32700, *rng.integers(-SCALE, SCALE, 28)]):
        b = np.round(SCALE * np.cos(rng.uniform(0, np.pi, WIDTH)))
        reach = tau * np.sqrt((SCALE**2 - a**2) * (SCALE**2 - b**2)) / SCALE
        offsets = reach * rng.choice([-1, 1, 0.5, 9], WIDTH) + rng.normal(0, (3, 30, SCALE)[turn % 3], WIDTH)
        c = np.clip(np.round(a * b / SCALE + offsets), -SCALE, SCALE)
        gone = removed(c, a, b, tau, error, turn % FLOATS)
        c, a, b = c[1:] / SCALE, a / SCALE, b[1:] / SCALE
        gap = abs(c - a * b) + 3 * error
        room = tau * np.sqrt(max(1 - a * a - 2 * error, 0) * np.maximum(1 - b * b - 2 * error, 0))
        assert (gap <= room)[gone].all()
        assert gone[(gap**2 + 2 * tau * (3 * error + 4e-4) + 1e-6 < 0.98 * room**2 - tau**2 / 200)].all()
