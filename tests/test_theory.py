"""pc_gpu.graph and the oracle, against brute force."""

from collections import defaultdict
from functools import cache
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from scipy import sparse

import pc_gpu
from pc_gpu import graph
from pc_gpu.graph.extension import extend
from pc_gpu.graph.neighbours import Neighbours
from tests.problems import all_dags, is_acyclic, random_dag
from tests.reference import subsets


def colliders(dag):
    parents = [np.flatnonzero(column) for column in dag.T]
    return frozenset(
        (x, y, z) for y in range(len(dag)) for x, z in combinations(parents[y], 2) if not dag[x, z] | dag[z, x]
    )


@cache
def classes(p):
    found = defaultdict(list)
    for dag in all_dags(p):
        found[(dag | dag.T).tobytes(), colliders(dag)].append(dag)
    return list(found.values())


@pytest.mark.parametrize(("p", "n_dags", "n_classes"), [(1, 1, 1), (2, 3, 2), (3, 25, 11), (4, 543, 185)])
def test_oracle_gives_the_cpdag_of_every_small_dag(p, n_dags, n_classes):
    assert (sum(map(len, classes(p))), len(classes(p))) == (n_dags, n_classes)
    for members in classes(p):
        for dag in members:
            np.testing.assert_array_equal(graph.dag_to_cpdag(dag).toarray(), np.any(members, axis=0))
            np.testing.assert_array_equal(pc_gpu.pc(pc_gpu.Oracle(dag)).adjacency.toarray(), np.any(members, axis=0))


@pytest.mark.parametrize("seed", range(13))
def test_oracle_on_random_dags(seed):
    dag = random_dag(6 + 2 * seed, 2.5, np.random.default_rng(seed))
    result = pc_gpu.pc(pc_gpu.Oracle(dag), names=range(len(dag)))
    assert (result.adjacency != graph.dag_to_cpdag(dag)).nnz == 0
    assert not result.edges()["conflict"].any()
    assert graph.markov_equivalent(result.to_dag(strict=True), dag)
    for x, y in np.argwhere(np.triu(~(dag | dag.T), 1))[:30]:
        assert graph.d_separated(dag, x, y, result.sepset(x, y))


def test_oracle_takes_names_from_networkx():
    result = pc_gpu.pc(pc_gpu.Oracle(nx.DiGraph([("rain", "wet"), ("hose", "wet"), ("wet", "slip")])))
    assert set(result.to_networkx().edges) == {("rain", "wet"), ("hose", "wet"), ("wet", "slip")}
    assert result.sepset("rain", "slip") == ("wet",) and result.n_samples is None


@pytest.mark.parametrize("seed", range(5))
def test_d_separation_matches_networkx(seed):
    dag = random_dag(6, 2.5, np.random.default_rng(seed))
    for x, y in combinations(range(6), 2):
        for given in subsets(set(range(6)) - {x, y}, 4):
            assert graph.d_separated(dag, x, y, given) == nx.is_d_separator(nx.DiGraph(dag), x, y, set(given))


def test_covered_reversals_connect_exactly_one_class():
    for members in classes(4):
        reached, waiting = {members[0].tobytes()}, [members[0]]
        while waiting:
            dag = waiting.pop()
            for edge in graph.covered_edges(dag):
                turned = graph.reverse_covered_edge(dag, *edge).toarray()
                if turned.tobytes() not in reached:
                    reached.add(turned.tobytes())
                    waiting.append(turned)
        assert reached == {dag.tobytes() for dag in members}


def test_markov_equivalence():
    for i, one in enumerate(classes(3)):
        for j, other in enumerate(classes(3)):
            assert graph.markov_equivalent(one[0], sparse.coo_array(other[-1])) == (i == j)


def test_meek_closure_gives_the_arrows_common_to_all_consistent_dags():
    for members in classes(4):
        cpdag, truth = np.any(members, axis=0), members[-1]
        for known in subsets(map(tuple, np.argwhere(truth & cpdag.T)), 2):
            pdag = cpdag.copy()
            for x, y in known:
                pdag[y, x] = False
            consistent = [dag for dag in members if all(dag[arrow] for arrow in known)]
            np.testing.assert_array_equal(graph.meek_closure(pdag).toarray(), np.any(consistent, axis=0))


def test_extension_is_a_member_of_the_class():
    for members in classes(4):
        dag = graph.cpdag_to_dag(np.any(members, axis=0)).toarray()
        assert is_acyclic(dag) and any((dag == member).all() for member in members)


@pytest.mark.parametrize("seed", range(30))
def test_extension_peels_the_sink_that_adds_fewest_colliders(seed):
    rng = np.random.default_rng(seed)
    dag = random_dag(14, rng.uniform(2, 13), rng)
    arrows, adjacent = dag & (rng.random(dag.shape) < rng.random()), dag | dag.T
    left, expected, added = set(range(14)), np.zeros_like(dag), 0

    def colliders(node):
        pairs = combinations([other for other in left if adjacent[node, other]], 2)
        return sum(not adjacent[a, b] and not (arrows[a, node] and arrows[b, node]) for a, b in pairs)

    while left:
        sink = min((node for node in left if not arrows[node, list(left)].any()), key=lambda x: (colliders(x), -x))
        added += colliders(sink)
        left.remove(sink)
        expected[list(left), sink] = adjacent[list(left), sink]
    skeleton = Neighbours.from_edges(14, np.argwhere(dag))
    slots, count = extend(skeleton, arrows[skeleton.owners, skeleton.indices])
    assert count == added and (skeleton.to_sparse(slots).toarray() == expected).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: graph.cpdag_to_dag(nx.cycle_graph(4)), "no consistent DAG"),
        (lambda: pc_gpu.Oracle(nx.cycle_graph(3, nx.DiGraph)), "directed cycle"),
        (lambda: pc_gpu.Oracle(np.eye(2)), "itself"),
        (lambda: graph.dag_to_cpdag([[0, 1], [1, 0]]), "both ways"),
        (lambda: graph.dag_to_cpdag(np.zeros((2, 3))), "square"),
        (lambda: graph.reverse_covered_edge(nx.path_graph(3, nx.DiGraph), 1, 2), "not a covered edge"),
        (lambda: graph.d_separated(np.zeros((3, 3)), 0, 1, [1]), "must differ"),
    ],
)
def test_bad_graphs(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_networkx_nodes_go_by_label_and_not_by_insertion():
    chain = nx.DiGraph([(1, 2), (0, 1)])
    assert graph.markov_equivalent(chain, nx.path_graph(3, nx.DiGraph)) and graph.d_separated(chain, 0, 2, [1])
    assert graph.covered_edges(chain) == [(0, 1)]
    into_b, into_c = nx.DiGraph(["ab", "cb"]), nx.DiGraph(["ac", "bc"])
    assert not graph.markov_equivalent(into_b, into_c) and graph.markov_equivalent(into_b, nx.DiGraph(["cb", "ab"]))
    assert graph.d_separated(into_b, "a", "c") and not graph.d_separated(into_b, "a", "c", ["b"])
    assert graph.reverse_covered_edge(nx.DiGraph(["ba"]), "b", "a").toarray().tolist() == [[0, 0], [1, 0]]
    with pytest.raises(IndexError, match="0 to 2"):
        graph.d_separated(chain, 0, 3)
