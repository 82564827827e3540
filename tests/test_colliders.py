"""The published collider rules."""

import os
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import pc_gpu
from pc_gpu.options import RULES
from tests.problems import assert_agrees, exact_correlations, factor_data, random_dag
from tests.reference import NaivePC
from tests.test_reference import tied_correlations


@pytest.mark.parametrize("rule", RULES[1:])
@pytest.mark.parametrize("seed", range(4))
def test_rules_match_the_reference(backend, rule, seed):
    data = pc_gpu.simulate(18, 150, 3.5, seed=seed).data if seed % 2 else factor_data(11, 1000, seed, factors=3)
    reference = NaivePC(np.corrcoef(data, rowvar=False), len(data), 0.05, rule=rule)
    assert_agrees(pc_gpu.pc(data, backend=backend, colliders=rule), reference)


@pytest.mark.parametrize("rule", ["conservative", "majority"])
@pytest.mark.parametrize(("name", "p"), [("sachs", 11), ("dream4", 100), ("ecoli_m3d", 60), ("pbmc", 150)])
def test_verdicts_equal_those_of_pcalg(real_backend, data_set, name, p, rule):
    found = pc_gpu.pc(data_set(name)["X"][:, :p], 0.01, backend=real_backend, colliders=rule, names=range(p)).triples()
    expected = pd.read_csv(Path(os.environ["PC_GPU_DATA"], "data", "pcalg-triples", f"{name}-{p}.tsv"), sep="\t")
    assert set(found[["x", "y", "z", "verdict"]].itertuples(index=False, name=None)) == {
        (min(x, z), y, max(x, z), verdict) for x, y, z, verdict in expected[["x", "y", "z", rule]].to_numpy()
    }


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("seed", range(4))
def test_every_rule_is_exact_with_an_oracle(rule, seed):
    dag = random_dag(12, 3, np.random.default_rng(seed))
    assert (pc_gpu.pc(pc_gpu.Oracle(dag), colliders=rule).adjacency != pc_gpu.graph.dag_to_cpdag(dag)).nnz == 0


@pytest.mark.parametrize("rule", RULES[1:])
@pytest.mark.parametrize("seed", range(6))
def test_no_rule_depends_on_column_order(rule, seed):
    matrix = tied_correlations(seed) if seed < 4 else np.corrcoef(factor_data(24, 400, seed), rowvar=False)
    order = np.ix_(*[np.random.default_rng(seed).permutation(len(matrix))] * 2)
    plain, shuffled = (pc_gpu.pc(pc_gpu.Covariance(m, 400), colliders=rule).adjacency for m in (matrix, matrix[order]))
    np.testing.assert_array_equal(shuffled.toarray(), plain.toarray()[order])


def star(leaves):
    """A hub with many parents, and a chain from it, so that the hub ends a triple."""
    weights = nx.to_numpy_array(nx.DiGraph([(0, 1), (1, 2), *((3 + leaf, 0) for leaf in range(leaves))]))
    return pc_gpu.Covariance(exact_correlations(0.5 * weights), 100_000)


def test_every_subset_of_a_hub_is_counted(real_backend):
    triples = pc_gpu.pc(star(15), backend=real_backend, colliders="majority").triples().set_index(["x", "y", "z"])
    assert triples.loc[("X1", "X2", "X3"), "separating_with_y"] == 2**15 + 1


def test_exhaustive_rules_refuse_a_large_hub():
    with pytest.raises(ValueError, match="at most 24 of them, and these have up to 25: X1"):
        pc_gpu.pc(star(24), colliders="conservative", max_level=2)
    with pytest.raises(ValueError, match="colliders must be"):
        pc_gpu.pc(star(2), colliders="maxp")
