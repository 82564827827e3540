"""The BIC, against one regression per node."""

import networkx as nx
import numpy as np
import pytest

import pc_gpu
from pc_gpu import Covariance, Knowledge, PCWarning, graph
from pc_gpu.analyses import regression
from pc_gpu.analyses.bic import bic
from tests.problems import data_with_correlations, factor_data, random_dag
from tests.test_effects import equivalent_dags, exact_model, given_dag


def naive_bic(data, dag):
    n, centred, score = len(data), data - data.mean(axis=0), 0
    for column, parents in zip(centred.T, dag.T, strict=True):
        residual = column - centred[:, parents] @ np.linalg.lstsq(centred[:, parents], column)[0]
        score += n * np.log(residual @ residual / (column @ column)) + parents.sum() * np.log(n)
    return score


@pytest.mark.parametrize("entries", [40, regression.ENTRIES_PER_BATCH])
@pytest.mark.parametrize(("p", "n", "degree"), [(30, 500, 2), (200, 20, 0.3)], ids=["matrix", "rows"])
def test_against_naive_regressions(monkeypatch, entries, p, n, degree):
    monkeypatch.setattr(regression, "ENTRIES_PER_BATCH", entries)
    data = pc_gpu.simulate(p, n, degree, seed=0).data
    result = pc_gpu.pc(data, 0.002)
    expected = naive_bic(data, nx.to_numpy_array(result.to_dag(strict=True), dtype=bool))
    assert bic(result) == pytest.approx(expected, rel=1e-10) and expected < 0
    assert bic(pc_gpu.pc(Covariance(np.cov(data, rowvar=False), n), 0.002)) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("seed", range(8))
def test_every_dag_of_the_class_has_the_score(seed):
    rng = np.random.default_rng(seed)
    dag = random_dag(6, 2 + seed % 4, rng)
    data = rng.multivariate_normal(np.zeros(6), exact_model(dag, rng)[0], 200)
    for member in equivalent_dags(dag)[:6]:
        score = bic(given_dag(data, list(map(tuple, np.argwhere(member).tolist()))))
        assert score == pytest.approx(naive_bic(data, dag), rel=1e-10)


def check_column_order(data, alpha):
    result, rng = pc_gpu.pc(data, alpha), np.random.default_rng(0)
    with pytest.raises(ValueError, match="no consistent DAG"):
        result.to_dag(strict=True)
    for _ in range(3):
        order, factors = rng.permutation(data.shape[1]), rng.choice([-3, 0.5], data.shape[1])
        assert bic(pc_gpu.pc(data[:, order] * factors, alpha)) == pytest.approx(bic(result), rel=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_column_order_does_not_matter_without_a_consistent_dag(seed):
    check_column_order(factor_data(60, 300, seed, factors=4), 0.05)


@pytest.mark.parametrize("name", ["pbmc", "khan"])
def test_column_order_on_real_data(data_set, name):
    check_column_order(data_set(name)["X"].astype(float), 0.01)


def test_a_graph_without_a_consistent_dag_gets_the_score_of_one_of_its_orientations():
    ring = np.roll(np.eye(4), 1, axis=1) * [0.3, 0.35, 0.4, 0.45]
    covariance = np.linalg.inv(np.eye(4) - ring - ring.T)
    data = np.random.default_rng(0).multivariate_normal(np.zeros(4), covariance, 5000)
    result = pc_gpu.pc(data, 0.001)
    np.testing.assert_array_equal(result.adjacency.toarray(), ring + ring.T > 0)
    dags = [(ring + ring.T > 0) & np.less.outer(order, order) for order in (np.roll([0, 1, 3, 2], k) for k in range(4))]
    assert min(abs(bic(result) - naive_bic(data, dag)) for dag in dags) < 1e-7


def test_an_empty_graph_scores_zero():
    assert bic(pc_gpu.pc(Covariance(np.eye(3), 50))) == bic(pc_gpu.pc(factor_data(1, 20, 0))) == 0
    with pytest.warns(PCWarning):
        assert bic(pc_gpu.pc(np.ones((10, 2)))) == 0


def test_twins_count_once_and_constants_not_at_all():
    data = factor_data(20, 300, seed=0)
    with pytest.warns(PCWarning):
        result = pc_gpu.pc(np.column_stack([np.ones(300), -3 * data[:, :5], data]))
    assert bic(result) == pytest.approx(bic(pc_gpu.pc(data)), rel=1e-10)


def test_twins_whose_knowledge_closes_a_cycle():
    data = data_with_correlations(0.5 + 0.5 * np.eye(3), 500)
    knowledge = Knowledge(tiers=[[0], [1], [2], [3]], gaps=[(0, 2), (1, 3)])
    with pytest.warns(PCWarning):
        result = pc_gpu.pc(data[:, [0, 1, 2, 0]], knowledge=knowledge)
    assert result.adjacency[[0, 1, 2], [1, 2, 3]].all()
    assert bic(result) == pytest.approx(naive_bic(data, np.tri(3, k=-1, dtype=bool)), rel=1e-10)


def test_an_exact_fit_gains_nothing_and_collinear_parents_are_fitted():
    a, b, y = factor_data(3, 100, seed=0).T
    result = given_dag(np.column_stack([a, b, a + b, y]), [(0, 2), (1, 2), (0, 3), (1, 3), (2, 3)])
    expected = naive_bic(np.column_stack([a, b, y]), np.array([[0, 0, 1], [0, 0, 1], [0, 0, 0]], bool))
    assert bic(result) == pytest.approx(expected + 3 * np.log(100), rel=1e-10)


def test_an_indefinite_family_gains_nothing():
    matrix = np.array([[1, 0.8, 0.8], [0.8, 1, -0.5], [0.8, -0.5, 1]])
    assert bic(given_dag(Covariance(matrix, 50), [(0, 2), (1, 2)])) == pytest.approx(2 * np.log(50))


@pytest.mark.parametrize("k", [7, 8, 9, 15])
def test_too_many_parents_gain_nothing(k):
    data, dag = factor_data(k + 1, 10, seed=0), np.zeros((k + 1, k + 1), bool)
    dag[:k, k] = True
    expected = naive_bic(data, dag) if k == 7 else k * np.log(10)
    assert bic(given_dag(data, [(parent, k) for parent in range(k)])) == pytest.approx(expected, rel=1e-10)


def test_a_dense_graph_loses():
    data = factor_data(60, 20, seed=0, noise=0.5)
    dense, shuffled = (pc_gpu.pc(columns, 0.3, max_level=0) for columns in (data, data[:, ::-1]))
    assert dense.oriented and dense.skeleton.sum(axis=0).min() > 20
    assert bic(pc_gpu.pc(data, 0.05)) < bic(dense) < np.inf
    assert bic(shuffled) == pytest.approx(bic(dense), rel=1e-10)


def test_the_extended_penalty():
    result = pc_gpu.pc(factor_data(20, 300, seed=0))
    assert bic(result, 0.5) - bic(result) == pytest.approx(2 * len(result.edges()) * np.log(20))
    for gamma in (-1, np.nan, np.inf, "0.5"):
        with pytest.raises(ValueError, match="gamma"):
            bic(result, gamma)


def test_the_alpha_with_the_best_extended_score_is_near_the_most_accurate():
    alphas, errors, chosen = [1e-12, 1e-8, 1e-5, 1e-3, 0.01, 0.05, 0.2, 0.5], [], []
    for seed in range(8):
        data, dag = pc_gpu.simulate(40, 500, seed=seed)
        results = [pc_gpu.pc(data, alpha) for alpha in alphas]
        wrong = [(result.adjacency != graph.dag_to_cpdag(dag)) for result in results]
        errors.append([(pairs + pairs.T).nnz // 2 for pairs in wrong])
        plain, extended = (np.argmin([bic(result, gamma) for result in results]) for gamma in (0, 0.5))
        assert alphas[plain] >= alphas[extended]
        chosen.append(errors[-1][extended])
    assert np.mean(chosen) <= 1.25 * np.min(errors, axis=1).mean()
    assert np.mean(chosen) < 0.6 * np.mean(errors, axis=0)[[0, -1]].min()
