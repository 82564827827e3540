"""The kernels' building blocks, each against what it promises."""

from itertools import combinations

import numba
import numpy as np
import pytest

from pc_gpu.arrays import round_up
from pc_gpu.backends import shared_floors
from pc_gpu.backends.choice import open_device
from pc_gpu.backends.cpu.floors import find_floors, make_floors
from pc_gpu.backends.cpu.heavy import list_heavy, make_bound, prepare_bound
from pc_gpu.backends.cpu.products import SCALE, quantise
from pc_gpu.backends.cpu.rows import copy_columns
from pc_gpu.backends.cpu.workers import Workers
from pc_gpu.backends.cuda.search import LevelSearch
from pc_gpu.backends.device import Marginal, Resources, most_factors
from pc_gpu.backends.gaussian import GaussianBackend
from pc_gpu.backends.rounding import float32_error
from pc_gpu.backends.shared_floors import Entries, find_shared_floors
from pc_gpu.config import COMMON_FACTORS, DOT_ROWS, MATRIX, MOST_RIDGE_SHARE, RIDGE_SETS, SINE_ROWS
from pc_gpu.constraints import Constraints, Permissions
from pc_gpu.correlations import Correlations
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.pairs import are_listed, sort_pairs
from pc_gpu.progress import Progress
from tests.conftest import on_card
from tests.problems import factor_data
from tests.test_exactness import noisy_copies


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


def assert_floors_hold(matrix, loadings, floors):
    """On each candidate with those that it shares most with, and on sets at random, whichever members are picked."""
    rest, level = matrix - loadings.T @ loadings, len(floors) + 1
    random = np.random.default_rng(0).random((300, len(rest)))
    sets = np.argsort(np.vstack([-abs(rest), random]))[:, :level]
    for picked in range(level - 1):
        for free in combinations(range(level), level - picked):
            blocks = rest[sets[:, :, None], sets[:, None, :]]
            blocks[:, free, free] -= floors[picked][sets[:, free]]
            assert np.linalg.eigvalsh(blocks).min() >= 0
    assert (np.diff(floors.sum(axis=1)) > 0).all()


def one_edge_search(matrix, level, backend):
    """Only node 0 has candidates, which are all the others."""
    p, searcher = len(matrix), open_device(backend, True, Resources.unlimited())
    correlations = Correlations(searcher.xp.asarray(matrix), MATRIX, True)
    star = Neighbours.from_edges(p, np.column_stack([np.zeros(p - 1), np.arange(1, p)]))
    tests = GaussianBackend(correlations, 1000, Constraints.none(p), 1.0, searcher)
    tests.separable(Neighbours.from_edges(p, np.array([[0, 1]])), star.candidates(), level)


@pytest.mark.parametrize("level", [2, 3, 5])
@pytest.mark.parametrize("seed", range(3))
def test_floors_hold(level, seed):
    degree, matrix = 60, np.corrcoef(factor_data(61, 200 * 3**seed, seed, factors=4).T)
    floors = make_floors(degree, level)
    floors.rest[: degree + 1, : degree + 1] = matrix
    n_factors, is_safe = find_floors(floors, degree, level, 4, 1.0)
    assert is_safe
    assert_floors_hold(matrix[:-1, :-1], floors.loadings[:n_factors, :degree].astype(float), floors.values[:, :degree])


@pytest.mark.parametrize("backend", ["emulated", on_card("gpu")], indirect=True)
@pytest.mark.parametrize("level", [3, 5])
def test_floors_hold_on_the_gpu(backend, level, monkeypatch):
    degree, matrix = 40, np.corrcoef(factor_data(41, 400, level, factors=4).T)
    blocks = []

    def stop_after_floors(search, operands, run, slots):
        search._find_floors(operands, run)
        blocks.append(operands[0].get().reshape(degree + most_factors(level) + level + COMMON_FACTORS, -1))

    monkeypatch.setattr(LevelSearch, "_search_deep", stop_after_floors)
    one_edge_search(matrix, level, backend)
    weights, loadings = blocks[0][degree + 1 : degree + level], blocks[0][degree + level :]
    assert_floors_hold(matrix[1:, 1:], loadings[: int(weights[0, degree]), :degree], 1 / weights[:, :degree])
    n_factors = min(int(weights[0, degree]), COMMON_FACTORS)
    duals = loadings[most_factors(level) :][:n_factors, :degree]
    np.testing.assert_allclose(
        duals, ridge_weights(weights[0, :degree], loadings[:n_factors, :degree], level), atol=1e-6
    )


def ridge_weights(weights, loadings, level):
    weighted = min(RIDGE_SETS * level / len(weights), MOST_RIDGE_SHARE) * weights * loadings
    return np.linalg.solve(np.eye(len(loadings)) + weighted @ loadings.T, weighted)


def shared_floors_of(matrix, definite=True):
    entries = Entries(
        np, Correlations(matrix, MATRIX, definite).block, 0.0, 1000, Workers(Progress(), 1, None).run_blas
    )
    return find_shared_floors(entries, len(matrix), definite)


@pytest.mark.parametrize("sample_size", [20, 1000])
def test_shared_floors_hold_on_every_pair(sample_size, monkeypatch):
    monkeypatch.setattr(shared_floors, "SAMPLE_SIZE", sample_size)
    data = factor_data(90, 500, 0, factors=4)
    data[:, 1] = data[:, 2] + 1e-3 * data[:, 1]
    matrix = np.corrcoef(data.T)
    shared = shared_floors_of(matrix).astype(float)
    (usable,), rest = shared[:, 0].nonzero(), matrix - shared[:, 1:] @ shared[:, 1:].T
    assert len(usable) == 88 and np.median(shared[:, 0] * rest.diagonal()) < 2
    rest[usable, usable] -= 1 / shared[usable, 0]
    pairs = np.array(list(combinations(usable, 2)))
    assert np.linalg.eigvalsh(rest[pairs[:, :, None], pairs[:, None, :]]).min() >= 0
    assert shared_floors_of(matrix, definite=False) is None


@numba.njit
def prepare(bound, candidates):
    prepare_bound(bound, candidates)


def test_duals_are_those_of_a_ridge_regression():
    shared, candidates = shared_floors_of(np.corrcoef(factor_data(90, 500, 0).T)), np.arange(5, 75)
    bound = make_bound(shared, len(candidates))
    prepare(bound, candidates)
    expected = ridge_weights(shared[candidates, 0].astype(float), shared[candidates, 1:].T, 2)
    np.testing.assert_allclose(bound.duals[:, : len(candidates)], expected, atol=1e-6)


@numba.njit
def heavy_candidates(bound, block, candidates, limit):
    prepare_bound(bound, candidates)
    return bound.listed[: list_heavy(bound, block, len(candidates), 0, limit, 1e-4)]


@pytest.mark.parametrize("seed", range(4))
def test_every_pair_that_separates_has_a_heavy_member(seed):
    """The ends are the first candidate and the node. Each limit is that at which one more pair separates them."""
    degree, matrix = 79, noisy_copies(seed, 80)[np.ix_(*[[0, *range(2, 80), 1]] * 2)]
    np.fill_diagonal(matrix, 1)
    pairs = np.array(list(combinations(range(1, degree), 2)))
    nodes = np.column_stack([np.broadcast_to([0, degree], pairs.shape), pairs])
    precision = np.linalg.inv(matrix[nodes[:, :, None], nodes[:, None, :]])
    sizes = abs(precision[:, 0, 1]) / np.sqrt(precision[:, 0, 0] * precision[:, 1, 1])
    shared = shared_floors_of(matrix[:degree, :degree])
    block = (matrix + np.diag(np.full(80, np.nan))).astype(np.float32)
    left = []
    for pair in sizes.argsort()[::7]:
        heavy = heavy_candidates(make_bound(shared, degree), block, np.arange(degree), sizes[pair])
        assert np.isin(pairs[pair], heavy).any()
        left.append(len(heavy))
    assert left[0] < degree / 4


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
