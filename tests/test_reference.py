"""Every back end against the naive reference."""

from itertools import combinations

import numpy as np
import pytest
from scipy.stats import norm

import pc_gpu
from pc_gpu import evidence
from pc_gpu.backends import plan
from pc_gpu.backends.choice import open_device
from pc_gpu.backends.cpu import gathering
from pc_gpu.backends.cpu.device import CpuDevice
from pc_gpu.backends.device import Resources
from pc_gpu.backends.gaussian import GaussianBackend
from pc_gpu.constraints import Constraints
from pc_gpu.graph.neighbours import Neighbours
from pc_gpu.inputs import read_dataset
from pc_gpu.standardising import standardise
from tests.problems import (
    assert_agrees,
    data_with_correlations,
    exact_correlations,
    factor_data,
    is_acyclic,
    random_dag,
)
from tests.reference import NaivePC, partial_correlation


def check(data, alpha, backend, max_level=None, **options):
    result = pc_gpu.pc(data, alpha, backend=backend, max_level=max_level)
    assert result.backend == backend
    assert_agrees(result, NaivePC(np.corrcoef(data, rowvar=False), len(data), alpha, max_level, **options))
    return result


@pytest.mark.parametrize("seed", range(8))
def test_sparse_networks(backend, seed):
    check(pc_gpu.simulate(18, 60 + 100 * seed, degree=3, seed=seed).data, [0.01, 0.05, 0.2][seed % 3], backend)


@pytest.mark.parametrize("seed", range(4))
def test_deep_levels(backend, seed):
    result = check(factor_data(12, 1500, seed, factors=3), 0.05, backend)
    assert len(result.levels) > 5
    assert result.edges()["conflict"].any()


@pytest.mark.parametrize(("p", "n"), [(75, 9), (110, 13), (70, 30)])
def test_more_variables_than_samples(backend, p, n):
    check(factor_data(p, n, seed=p, noise=0.7), 0.05, backend)


@pytest.mark.parametrize("n", [4, 5, 6, 7])
def test_search_stops_when_degrees_of_freedom_run_out(backend, n):
    result = check(factor_data(12, n, seed=n, noise=0.05, factors=1), 0.9, backend)
    assert len(result.levels) == n - 3 and result.complete


@pytest.mark.parametrize("max_level", range(6))
def test_early_stops(backend, max_level):
    assert not check(factor_data(12, 1500, 0, factors=3), 0.05, backend, max_level).complete


@pytest.mark.parametrize("seed", range(2))
def test_hubs_pool_their_strongest_neighbours(backend, seed, monkeypatch):
    monkeypatch.setattr(evidence, "EVIDENCE_NEIGHBOURS", 3)
    check(factor_data(12, 1500, seed, factors=3), 0.05, backend, pool_size=3)


@pytest.mark.parametrize("level", range(6))
@pytest.mark.parametrize("offset", [-1e-7, -1e-9, 1e-9, 1e-7])
@pytest.mark.parametrize("sign", [-1, 1])
def test_correlation_next_to_the_threshold(backend, level, offset, sign):
    """x and y share `level` parents, and given all of them their correlation is the threshold plus `offset`."""
    n, p = 3000, level + 2
    target = sign * (np.tanh(norm.isf(0.025) / np.sqrt(n - level - 3)) + offset)
    weights = np.zeros((p, p))
    weights[2:, 0] = np.linspace(0.5, 0.8, level)
    weights[2:, 1] = sign * np.linspace(0.7, 0.6, level)
    weights[0, 1] = target / np.sqrt(1 - target**2)
    matrix = exact_correlations(weights)
    assert partial_correlation(matrix, 0, 1, range(2, p)) == pytest.approx(target, abs=1e-13)
    for source in pc_gpu.Covariance(matrix, n), data_with_correlations(matrix, n):
        assert pc_gpu.pc(source, backend=backend).skeleton[0, 1] == (offset > 0)


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("offset", [-1e-9, 1e-9])
def test_threshold_in_wide_data(backend, level, offset):
    """Wide data takes the low-precision screen, so alpha is set to put one pair's deciding test on the threshold."""
    data = factor_data(100, 12, seed=5, noise=0.7)
    matrix = np.corrcoef(data, rowvar=False)
    survivors = pc_gpu.pc(data, 0.1, backend="cpu", max_level=level).skeleton.toarray()
    for x, y in np.argwhere(np.triu(survivors))[:4]:
        sets = [[k] for k in range(100) if k not in (x, y)] if level else [[]]
        r = min(abs(partial_correlation(matrix, x, y, given)) for given in sets)
        alpha = 2 * norm.sf(np.arctanh(r + offset) * np.sqrt(9 - level))
        tau0, tau1 = np.tanh(norm.isf(alpha / 2) / np.sqrt([9, 8]))
        adjacent = (abs(matrix) > tau0) & ~np.eye(100, dtype=bool)
        candidates = np.setdiff1d(np.flatnonzero(adjacent[x] | adjacent[y]), [x, y]) if level else []
        expected = adjacent[x, y] and all(abs(partial_correlation(matrix, x, y, [k])) > tau1 for k in candidates)
        assert pc_gpu.pc(data, alpha, backend=backend, max_level=level).skeleton[x, y] == expected


@pytest.mark.parametrize("offset", [-1e-9, 1e-9])
@pytest.mark.parametrize("n", [30, 700])
def test_threshold_at_level_2_from_rows(backend, n, offset, monkeypatch):
    """Rows take a float32 screen there. A block of 20 that only its first two variables separate reaches it."""
    weights = np.zeros((20, 20))
    weights[:2, 2:] = np.random.default_rng(n).uniform(0.6, 0.9, (2, 18))
    weights[2, 3] = 0.2
    matrix = exact_correlations(weights)
    r = min(abs(partial_correlation(matrix, 2, 3, given)) for given in combinations({*range(20)} - {2, 3}, 2))
    alpha = 2 * norm.sf(np.arctanh(r + offset) * np.sqrt(n - 5))
    monkeypatch.setattr(plan, "MATRIX_TO_DATA", 0)
    monkeypatch.setattr(plan, "FEW_SAMPLES", 0)
    result = pc_gpu.pc(data_with_correlations(matrix, n), alpha, backend=backend, max_level=2)
    assert result.skeleton[2, 3] == (offset < 0)


@pytest.mark.parametrize("source", ["matrix", "screen", "packed", "products"])
@pytest.mark.parametrize("seed", range(2))
def test_level_2_finds_a_lone_separator_among_many_candidates(backend, seed, source, monkeypatch):
    """Edges of a complete graph, each with the threshold a hair from its best pair, which is rarely a favourite."""
    p, n, rng = 37, 200, np.random.default_rng(seed)
    data = factor_data(p, n, seed, factors=6, noise=rng.uniform(0.1, 1.5, p))
    matrix, rows = (
        np.corrcoef(data.T),
        standardise(read_dataset(data, None), CpuDevice(Resources.unlimited()), False)[0],
    )
    if source in ("packed", "products"):
        monkeypatch.setattr(gathering, "CACHED_SCREEN_BYTES", 0)
        monkeypatch.setattr(gathering, "DEAR_PRODUCT", 0 if source == "packed" else np.inf)
    device = open_device(backend, True, Resources.unlimited())
    correlations = rows.to(device.xp).formed(device.gram) if source == "matrix" else rows.to(device.xp)
    everyone = Neighbours.from_edges(p, np.argwhere(np.tri(p, k=-1))).candidates()
    for pair in np.sort(rng.permutation(p)[:12].reshape(-1, 1, 2)):
        sets = list(combinations(set(range(p)) - set(pair[0]), 2))
        sizes = np.abs([partial_correlation(matrix, *pair[0], given) for given in sets])
        for offset in -1e-10, 1e-10:
            critical = np.arctanh(sizes.min() + offset) * np.sqrt(n - 5)
            tests = GaussianBackend(correlations, n, Constraints.none(p), critical, device)
            if source != "matrix":
                tests.marginal_level()
            assert tests.separable(Neighbours.from_edges(p, pair), everyone, 2).separated.tolist() == [offset > 0] * 2
        tests.critical = 100
        found = tests.best_sets(everyone, 2, pair)
        assert set(found.member) == set(sets[sizes.argmin()])
        assert found.statistic == pytest.approx(np.arctanh(sizes.min()) * np.sqrt(n - 5), abs=1e-10)


def tied_correlations(seed):
    """Equal weights make statistics tie exactly, and hidden nodes make the tied colliders clash."""
    rng = np.random.default_rng(seed)
    if seed % 2:
        return exact_correlations(0.5 * random_dag(13, 3, rng))[:10, :10]
    ring = np.roll(np.eye(4 + seed), 1, axis=0)
    matrix = np.eye(4 + seed) + 0.3 * (ring + ring.T)
    return matrix if seed % 4 == 0 else np.linalg.inv(matrix) / np.linalg.inv(matrix)[0, 0]


@pytest.mark.parametrize("seed", range(8))
def test_ties(backend, seed):
    matrix = tied_correlations(seed)
    assert_agrees(pc_gpu.pc(pc_gpu.Covariance(matrix, 400), backend=backend), NaivePC(matrix, 400, 0.05))


@pytest.mark.parametrize("seed", range(10))
def test_permuting_columns_permutes_the_graph(backend, seed):
    matrix = tied_correlations(seed) if seed < 8 else np.corrcoef(factor_data(24, 400, seed), rowvar=False)
    expected = pc_gpu.pc(pc_gpu.Covariance(matrix, 400), backend=backend).adjacency.toarray()
    assert is_acyclic(expected & ~expected.T)
    for shuffle in range(3):
        order = np.ix_(*[np.random.default_rng(shuffle).permutation(len(matrix))] * 2)
        shuffled = pc_gpu.pc(pc_gpu.Covariance(matrix[order], 400), backend=backend)
        np.testing.assert_array_equal(shuffled.adjacency.toarray(), expected[order])


def test_custom_fisher_test_gives_the_same_graph():
    data = factor_data(10, 400, seed=1, factors=3)
    reference = NaivePC(np.corrcoef(data, rowvar=False), 400, 0.05)
    result = pc_gpu.pc(pc_gpu.CustomTest(lambda *test: 2 * norm.sf(reference.statistic(*test)), 10))
    np.testing.assert_array_equal(result.adjacency.toarray(), reference.adjacency())
    for (x, y), (_, members) in reference.sepsets.items():
        assert result.sepset(x, y) == tuple(f"X{k + 1}" for k in sorted(members))
