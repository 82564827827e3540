import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import pc_gpu
from pc_gpu import learning
from tests.problems import exact_correlations, factor_data
from tests.test_theory import colliders


@pytest.fixture(scope="module")
def result():
    """a -> c <- b, c -> d, and e - f."""
    weights = np.zeros((6, 6))
    weights[0, 2], weights[1, 2], weights[2, 3], weights[4, 5] = 0.7, 0.6, -0.8, 0.5
    return pc_gpu.pc(pc_gpu.Covariance(exact_correlations(weights), 500), 0.01, names=list("abcdef"))


def test_edges(result):
    edges = result.edges()
    assert list(edges.columns) == ["source", "target", "type", "conflict", "partial_correlation", "p_value"]
    assert list(edges["source"] + edges["target"]) == ["ac", "bc", "cd", "ef"]
    assert list(edges["type"]) == ["directed"] * 3 + ["undirected"]
    assert list(np.sign(edges["partial_correlation"])) == [1, 1, -1, 1] and (edges["p_value"] < 0.01).all()


def test_sepset(result):
    assert result.sepset("a", "d") == result.sepset(3, 0) == ("c",)
    assert result.sepset("a", "b") == () and result.sepset("a", "c") is None
    for a, b, error in ("a", "z", KeyError), (0, 6, IndexError), (0, -1, IndexError), ("a", 0, ValueError):
        with pytest.raises(error):
            result.sepset(a, b)


def test_integer_names_are_never_read_as_positions():
    result = pc_gpu.pc(pc_gpu.Oracle(nx.DiGraph([(2, 7157), (7157, 1)])))
    assert result.sepset(2, 1) == (7157,)
    with pytest.raises(KeyError):
        result.sepset(0, 1)


def test_what_ran(result):
    assert (result.backend, result.alpha, result.n_samples) == ("cpu", 0.01, 500)
    assert result.complete and result.oriented
    assert list(result.levels.columns) == ["level", "edges", "tests", "seconds"]
    assert result.levels["edges"].tolist() == [6, 4, 4] and result.levels["tests"][0] == 15
    for text in repr(result), result._repr_html_():
        assert "6 variables, 500 samples" in text and "3 directed, 1 undirected" in text


def test_graphs(result):
    cpdag = result.to_networkx()
    assert {"".join(arc) for arc in cpdag.edges} == {"ac", "bc", "cd", "ef", "fe"}
    assert cpdag.edges["f", "e"] == {"type": "undirected", "conflict": False}
    assert (pc_gpu.graph.dag_to_cpdag(result.to_dag(strict=True)) != result.adjacency).nnz == 0


def test_a_graph_without_a_consistent_dag():
    result = pc_gpu.pc(factor_data(30, 600, seed=4, factors=3))
    with pytest.raises(ValueError, match="no consistent DAG"):
        result.to_dag(strict=True)
    with pytest.warns(pc_gpu.PCWarning) as caught:
        dag = result.to_dag()
    assert nx.is_directed_acyclic_graph(dag)
    dag, adjacency = nx.to_numpy_array(dag, dtype=bool), result.adjacency.toarray()
    arrows = adjacency & ~adjacency.T
    assert (dag >= arrows).all() and ((dag | dag.T) == (adjacency | adjacency.T)).all()
    added = [(x, y, z) for x, y, z in colliders(dag) if not (arrows[x, y] and arrows[z, y])]
    assert f"adds {len(added)} collider" in str(caught[0].message)


def test_an_early_stop_with_too_many_triples_is_left_unoriented(monkeypatch):
    monkeypatch.setattr(learning, "MAX_TRIPLES", 10)
    data = factor_data(15, 300, seed=0)
    with pytest.warns(pc_gpu.PCWarning, match="triples"):
        stopped = pc_gpu.pc(data, max_level=0)
    assert not stopped.oriented and (stopped.adjacency != stopped.skeleton).nnz == 0
    assert pc_gpu.pc(data).oriented


def test_a_limit_that_stops_nothing_leaves_the_search_complete():
    data = factor_data(15, 300, seed=0)
    assert pc_gpu.pc(data, max_level=len(pc_gpu.pc(data).levels) - 1).complete


def test_results_pickle(backend):
    result = pc_gpu.pc(factor_data(15, 300, seed=0), backend=backend)
    copy = pickle.loads(pickle.dumps(result))
    pd.testing.assert_frame_equal(copy.edges(), result.edges())
    assert copy.backend == backend and copy.sepset(0, 1) == result.sepset(0, 1)
