"""Speed changes no answer: not the bound, the screen, the thread count or the device."""

import itertools

import numpy as np
import pandas as pd
import pytest

import pc_gpu
from pc_gpu import fisher
from pc_gpu.backends import gaussian, plan, shared_floors
from pc_gpu.backends.choice import open_device
from pc_gpu.backends.cpu import search, workers
from pc_gpu.backends.cuda import device
from pc_gpu.backends.device import Resources
from pc_gpu.config import MATRIX, SHARED_FACTORS
from pc_gpu.constraints import Constraints
from pc_gpu.correlations import Correlations
from pc_gpu.graph.neighbours import Neighbours
from tests.conftest import on_card
from tests.problems import factor_data

PROBLEMS = {"deep": factor_data(45, 2500, 1, factors=4), "wide": factor_data(700, 60, 2, factors=5)}


def assert_same(one, other):
    assert (one.adjacency != other.adjacency).nnz == 0
    assert one.levels["edges"].tolist() == other.levels["edges"].tolist()
    pd.testing.assert_frame_equal(one.edges(), other.edges(), rtol=0, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_the_bound_skips_tests_and_changes_nothing(backend, seed, monkeypatch):
    data = factor_data(17, 4000, seed, factors=2)
    bounded = pc_gpu.pc(data, backend=backend)
    monkeypatch.setattr(gaussian, "MIN_BOUNDED_PREFIXES", np.inf)
    plain = pc_gpu.pc(data, backend="cpu")
    assert_same(bounded, plain)
    assert bounded.levels["tests"][3:].sum() < plain.levels["tests"][3:].sum()


def least_partial_correlation(matrix, x, y, size):
    sets = itertools.combinations(np.delete(np.arange(len(matrix)), [x, y]), size)
    nodes = np.array([(x, y, *members) for members in sets])
    precision = np.linalg.inv(matrix[nodes[:, :, None], nodes[:, None, :]])
    return np.min(abs(precision[:, 0, 1]) / np.sqrt(precision[:, 0, 0] * precision[:, 1, 1]))


def noisy_copies(seed, p):
    """Weak copies of the ends' common causes, which make the bound nearly exact."""
    rng = np.random.default_rng(seed)
    loadings = rng.uniform(0.1, 0.2 + 0.2 * seed, (p, 1)) * rng.choice([-1, 1], (p, 1))
    loadings = np.column_stack([loadings, rng.normal(0, 0.05 * seed, p)])
    loadings[:4, 0] = 0.5, 0.5, 0.7, 0.3
    return loadings @ loadings.T


def opposed_modules(size, strength, count=14):
    """Members that explain more together than apart, in more modules than one round of factors takes."""
    p = 2 + count * size
    shared = np.full((p, p), 0.6)
    shared[2:, 2:] = np.kron(np.eye(count), np.full((size, size), -strength / (size - 1)))
    shared[:2, 2:] = np.random.default_rng(0).uniform(0.2, 0.3, p - 2) * np.sqrt((1 - strength) / 4)
    return np.triu(shared) + np.triu(shared, 1).T


@pytest.mark.parametrize("level", [3, 4, 6])
@pytest.mark.parametrize("seed", range(4))
def test_the_bound_keeps_a_set_that_only_just_separates(backend, level, seed):
    assert_sharp(noisy_copies(seed, 20 if backend == "cpu" else 14), 4, level, backend)


@pytest.mark.parametrize("seed", range(4))
def test_the_bound_of_level_2_keeps_a_pair_that_only_just_separates(backend, seed):
    assert_sharp(noisy_copies(seed, 70), 6 if backend == "cpu" else 3, 2, backend)
    assert_sharp(opposed_modules(2 + seed % 2, 0.4 + seed // 2 / 2), 2, 2, backend)


@pytest.mark.parametrize("backend", ["cpu-shrunk", "emulated", on_card("gpu-shrunk")], indirect=True)
@pytest.mark.parametrize("copy", [0.5, 0.6, 0.7])
def test_ceilings_allow_for_members_that_repeat_each_other(backend, copy, monkeypatch):
    """Any two copies of the ends' common cause all but separate them, and with the true floors the bound is exact.

    Causes of the second end alone upset the balance, so that the copies also explain the ends' difference. Three decoys
    come closer alone, and so are the favourites.
    """
    c, loadings, exact = 0.14 * copy**2 / (1 + copy**2), np.zeros((50, 10)), np.zeros((50, 1 + SHARED_FACTORS), "f4")
    loadings[:2, 0], loadings[11:, 0], loadings[2:11, 1:] = (0.7, 0.1), copy, np.eye(9)
    loadings[0, 7:], loadings[1, 7:], loadings[1, 1:7] = 0.3, 3 * c, 0.37
    matrix = loadings @ loadings.T
    matrix[0, 1] = matrix[1, 0] = c + 1e-4
    exact[:, 0], exact[:, 1] = 1.001 / (1 - loadings[:, 0] ** 2), loadings[:, 0]
    monkeypatch.setattr(shared_floors, "find_shared_floors", lambda *_: exact)
    assert_sharp(matrix, 2, 2, backend)


@pytest.mark.parametrize("backend", ["cpu", "emulated", on_card("gpu")], indirect=True)
@pytest.mark.parametrize("has_sums", [False, True])
@pytest.mark.parametrize("is_covariance", [False, True])
def test_the_bound_of_level_2_skips_tests_and_changes_nothing(backend, has_sums, is_covariance, monkeypatch):
    p = 60 if shared_floors.LEAST_DEGREE < 20 else 130
    data, known = factor_data(p, 3000, 0, factors=2), pc_gpu.Knowledge(regulators=range(p - p // 6))
    if has_sums:
        data[:, 0], data[:, 3] = data[:, 1] + data[:, 2], data[:, 4] + 0.02 * data[:, 3]
    data, results = pc_gpu.Covariance(np.cov(data.T), len(data)) if is_covariance else data, []
    for least_degree in 20, 1000:
        monkeypatch.setattr(shared_floors, "LEAST_DEGREE", least_degree)
        monkeypatch.setattr(shared_floors, "TESTS_PER_ENTRY", 0)
        results.append(pc_gpu.pc(data, 0.01, backend=backend, max_level=2, knowledge=known))
    bounded, plain = results
    assert_same(bounded, plain)
    pd.testing.assert_frame_equal(bounded.triples(), plain.triples(), rtol=0, atol=1e-9)
    assert bounded.undefined_tests == plain.undefined_tests == has_sums
    assert (bounded.levels["tests"][2] < plain.levels["tests"][2] / 2) != (has_sums and is_covariance)


def assert_float32_changes_nothing(data, monkeypatch, **options):
    results = []
    for least_degree in 1, 1000:
        monkeypatch.setattr(search, "ROUGH_DEGREE", least_degree)
        monkeypatch.setattr(search, "ROUGH_NODES", 1)
        results.append(pc_gpu.pc(data, 0.01, backend="cpu", **options))
    assert_same(*results)
    pd.testing.assert_frame_equal(*(result.triples() for result in results), rtol=0, atol=1e-9)
    assert results[0].undefined_tests == results[1].undefined_tests


@pytest.mark.parametrize("noise", [1, 0.2, 0.05, 0.01, 1e-4, 0])
def test_float32_changes_nothing_however_low_the_floors(noise, monkeypatch):
    data = factor_data(32, 3000, 1, factors=3)
    data[:, :3] = data[:, 3:6] + data[:, 6:9] + noise * data[:, :3]
    assert_float32_changes_nothing(data, monkeypatch)


@pytest.mark.parametrize("noise", [3e-4, 1e-4, 0])
def test_float32_changes_nothing_where_regulators_all_but_determine_a_target(noise, monkeypatch):
    rng, n, r = np.random.default_rng(0), 20_000, 18
    regulators = rng.normal(size=(n, 1)) + rng.normal(size=(n, r))
    targets = regulators.reshape(n, -1, 3).sum(axis=2) + noise * rng.normal(size=(n, r // 3))
    known = pc_gpu.Knowledge(regulators=range(r), forbidden=[(3 * i, r + i) for i in range(r // 3)])
    assert_float32_changes_nothing(np.hstack([regulators, targets]), monkeypatch, knowledge=known, max_level=3)


@pytest.mark.parametrize("level", [3, 4])
@pytest.mark.parametrize("explained", [0.98, 1.02])
def test_the_bound_hides_no_undefined_test_of_an_end_that_is_no_candidate(backend, level, explained):
    """Only one set explains more of variable 1 than it has."""
    matrix = np.eye(16)
    matrix[0, 1], matrix[0, 2:], matrix[1, 2 : 2 + level] = 0.7, 0.05, -np.sqrt(explained / level)
    apart = [pair for k in range(2, 16) for pair in ((1, k), (k, 1))]
    known = pc_gpu.Knowledge(forbidden=[(1, 0), *apart])
    given = pc_gpu.Covariance(matrix + np.triu(matrix, 1).T, 100_000)
    result = pc_gpu.pc(given, backend=backend, max_level=level, knowledge=known)
    assert result.skeleton[0, 1] and result.undefined_tests == (explained > 1)


def test_every_member_of_tied_sets_is_found(backend):
    p, matrix = 12, 0.5 + 0.5 * np.eye(12)
    searcher = open_device(backend, True, Resources.unlimited())
    correlations = Correlations(searcher.xp.asarray(matrix), MATRIX, True)
    tests = gaussian.GaussianBackend(correlations, 100, Constraints.none(p), 100, searcher)
    everyone = Neighbours.from_edges(p, np.column_stack(np.triu_indices(p, 1))).candidates()
    for level in 2, 3:
        found = tests.best_sets(everyone, level, np.array([[0, 1]]))
        assert sorted(found.member) == sorted([*range(2, p)] * 2)


@pytest.mark.parametrize(("size", "strength"), [(2, 0.4), (2, 0.9), (3, 0.5), (3, 0.9)])
def test_floors_allow_for_what_the_factors_leave(backend, size, strength):
    assert_sharp(opposed_modules(size, strength), 2, 3, backend)


@pytest.mark.parametrize("strength", [0.3, 0.6])
def test_floors_allow_for_the_members_that_are_picked(real_backend, strength):
    assert_sharp(opposed_modules(4, strength, count=9), 2, 4, real_backend)


def assert_sharp(matrix, n_ends, level, backend):
    """Each pair of the first variables is separated just above its least statistic, and not just below."""
    p, n = len(matrix), 1000
    np.fill_diagonal(matrix, 1)
    assert np.linalg.eigvalsh(matrix)[0] > 0
    graph = Neighbours.from_edges(p, np.column_stack(np.triu_indices(p, 1)))
    searcher = open_device(backend, True, Resources.unlimited())
    correlations = Correlations(searcher.xp.asarray(matrix), MATRIX, True)
    for x, y in itertools.combinations(range(n_ends), 2):
        least = fisher.statistic(least_partial_correlation(matrix, x, y, level), n, level)
        asked = Neighbours.from_edges(p, np.array([[x, y]]))
        for critical in least - 1e-8, least + 1e-8:
            tests = gaussian.GaussianBackend(correlations, n, Constraints.none(p), max(critical, 0), searcher)
            assert tests.separable(asked, graph.candidates(), level).separated[0] == (critical > least)


def test_the_bound_on_large_neighbourhoods(real_backend, monkeypatch):
    bounded = pc_gpu.pc(PROBLEMS["deep"], 0.01, backend=real_backend)
    monkeypatch.setattr(gaussian, "MIN_BOUNDED_PREFIXES", np.inf)
    assert_same(bounded, pc_gpu.pc(PROBLEMS["deep"], 0.01, backend="cpu"))


@pytest.mark.parametrize("is_sorted", [True, False])
def test_every_device_makes_the_same_lists(backend, is_sorted):
    rng, p = np.random.default_rng(0), 60 if backend == "cpu" or device.LEAST_EDGES_LISTED < 100 else 600
    dense = np.triu(rng.random((p, p)) < 0.3, 1)
    dense[[0, 7, -1]] = dense[:, [0, 7, -1]] = False
    edges = np.argwhere(dense) if is_sorted else rng.permuted(rng.permutation(np.argwhere(dense)), axis=1)
    graph = open_device(backend, True, Resources.unlimited()).neighbours(p, edges)
    np.testing.assert_array_equal([graph.owners, graph.indices], (dense | dense.T).nonzero())
    np.testing.assert_array_equal(
        [graph.indices[graph.mirror], graph.owners[graph.mirror]], [graph.owners, graph.indices]
    )


def test_dot_products_and_the_matrix_agree(real_backend, monkeypatch):
    from_rows = pc_gpu.pc(PROBLEMS["wide"], backend=real_backend)
    monkeypatch.setattr(plan, "MATRIX_TO_DATA", 1000)
    monkeypatch.setattr(plan, "FEW_SAMPLES", 0)
    assert_same(from_rows, pc_gpu.pc(PROBLEMS["wide"], backend="cpu"))


@pytest.mark.parametrize("has_room", [True, False])
@pytest.mark.parametrize("correlation", ["pearson", "spearman"])
def test_dense_graphs_need_no_kept_matrix(has_room, correlation, monkeypatch):
    data, formed = factor_data(130, 3000, 0, factors=2), []
    from_matrix = pc_gpu.pc(data, 0.01, backend="cpu", correlation=correlation)
    monkeypatch.setattr(plan, "MATRIX_TO_DATA", 0)
    monkeypatch.setattr(shared_floors, "LEAST_DEGREE", 20)
    monkeypatch.setattr(shared_floors, "TESTS_PER_ENTRY", 0)
    monkeypatch.setattr(search, "ROUGH_DEGREE", 10)
    monkeypatch.setattr(search, "MATRIX_ROOM", 2 if has_room else np.inf)
    monkeypatch.setattr(search, "gram", lambda rows, workers: formed.append(rows) or rows @ rows.T)
    from_rows = pc_gpu.pc(data, 0.01, backend="cpu", correlation=correlation)
    assert_same(from_rows, from_matrix)
    pd.testing.assert_frame_equal(from_rows.triples(), from_matrix.triples(), rtol=0, atol=1e-9)
    assert from_rows.levels["tests"][2] < from_matrix.levels["tests"][2] / 2
    assert bool(formed) == has_room


@pytest.mark.parametrize("name", PROBLEMS)
def test_runs_repeat_exactly_on_any_number_of_threads(real_backend, name, monkeypatch):
    tables = []
    for count in 1, 2, 7:
        monkeypatch.setattr(workers, "usable_cpus", lambda count=count: count)
        tables.append(pc_gpu.pc(PROBLEMS[name], 0.01, backend=real_backend).edges())
    assert tables[0].equals(tables[1]) and tables[0].equals(tables[2])


def test_twenty_thousand_variables(real_backend):
    data, dag = pc_gpu.simulate(20_000, 100, degree=2, seed=0)
    assert data.shape == (100, 20_000) and 19_000 < dag.nnz < 21_000
    skeleton = pc_gpu.pc(data, 1e-5, backend=real_backend).skeleton
    assert skeleton.multiply(dag).nnz > 0.8 * np.count_nonzero(skeleton.data) / 2 > 4000
