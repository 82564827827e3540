"""Seeded inputs, and the comparison with the reference."""

from itertools import combinations, product

import networkx as nx
import numpy as np
import pytest
from scipy.stats import norm

from tests.reference import partial_correlation


def factor_data(p, n, seed, factors=2, noise=1.0):
    """Hidden factors keep edges alive into deep levels and make colliders clash, as in real expression data."""
    rng = np.random.default_rng(seed)
    loadings = rng.uniform(0.3, 1, (factors, p)) * rng.choice([-1, 1], (factors, p))
    return rng.standard_normal((n, factors)) @ loadings + noise * rng.standard_normal((n, p))


def random_dag(p, degree, rng):
    order = rng.permutation(p)
    return np.triu(rng.random((p, p)) < degree / (p - 1), 1)[np.ix_(order, order)]


def all_dags(p):
    pairs = list(combinations(range(p), 2))
    for choice in product(range(3), repeat=len(pairs)):
        dag = np.zeros((p, p), bool)
        for (x, y), way in zip(pairs, choice, strict=True):
            dag[x, y], dag[y, x] = way == 1, way == 2
        if is_acyclic(dag):
            yield dag


def is_acyclic(arrows):
    return not np.linalg.matrix_power(arrows.astype(float), len(arrows)).any()


def exact_correlations(weights):
    mixing = np.linalg.inv(np.eye(len(weights)) - weights)
    covariance = mixing.T @ mixing
    return covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))


def data_with_correlations(matrix, n, seed=0):
    """Samples whose sample correlations are `matrix`, to rounding."""
    noise = np.random.default_rng(seed).standard_normal((n, len(matrix)))
    return np.linalg.qr(noise - noise.mean(axis=0))[0] @ np.linalg.cholesky(matrix).T


def assert_agrees(result, reference):
    adjacency = result.adjacency.toarray()
    np.testing.assert_array_equal(adjacency, reference.adjacency())
    np.testing.assert_array_equal(result.skeleton.toarray(), adjacency | adjacency.T)
    assert nx.is_directed_acyclic_graph(nx.DiGraph(adjacency & ~adjacency.T))
    assert result.levels["edges"].tolist() == reference.edges_left
    assert result.complete == reference.complete
    index = {name: i for i, name in enumerate(result.names)}
    for (x, y), (_, members) in list(reference.sepsets.items())[:: len(reference.sepsets) // 150 + 1]:
        assert {index[name] for name in result.sepset(y, x)} == members
    triples = {(index[t.x], index[t.y], index[t.z]): t for t in result.triples().itertuples()}
    assert triples.keys() == reference.verdicts.keys()
    for triple, (verdict, margin) in reference.verdicts.items():
        assert triples[triple].verdict == verdict
        assert triples[triple].margin == pytest.approx(margin, abs=1e-8, nan_ok=True)
    for edge in result.edges().itertuples():
        x, y = sorted([index[edge.source], index[edge.target]])
        assert edge.conflict == (frozenset((x, y)) in reference.conflicts)
        statistic, given = min((reference.statistic(x, y, s), s) for s in reference.sets_for(x, y))
        assert edge.p_value == pytest.approx(2 * norm.sf(statistic), rel=1e-7, abs=1e-300)
        assert edge.partial_correlation == pytest.approx(partial_correlation(reference.matrix, x, y, given), abs=1e-9)
