"""The drop-in against causal-learn itself."""

import copy
import inspect
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import pc_gpu
from tests.problems import factor_data

pytest.importorskip("causallearn")

from causallearn.graph.GeneralGraph import GeneralGraph
from causallearn.graph.GraphClass import CausalGraph
from causallearn.graph.GraphNode import GraphNode
from causallearn.graph.SHD import SHD
from causallearn.search.ConstraintBased.PC import pc as original
from causallearn.utils.GraphUtils import GraphUtils
from causallearn.utils.PCUtils.BackgroundKnowledge import BackgroundKnowledge

from pc_gpu.causallearn import pc

RULES = [(rule, priority) for rule in range(3) for priority in range(-1, 5) if rule < 2 or priority not in (0, 1)]
DATA = pc_gpu.simulate(10, 300, seed=2).data


def problem(seed):
    return pc_gpu.simulate(14, 200, 3.5, seed=seed).data if seed % 2 else factor_data(10, 300, seed, factors=3)


def knowledge(seed):
    rng, known = np.random.default_rng(seed), BackgroundKnowledge()
    nodes = [GraphNode(f"X{number}") for number in rng.permutation(11) + 1]
    for add in [known.add_forbidden_by_node] * 14 + [known.add_required_by_node] * 8:
        add(*(nodes[i] for i in rng.choice(11, 2, replace=False)))
    for i in range(5):
        known.add_node_to_tier(nodes[i], i // 2)
    return known.forbid_within_tier(1).add_forbidden_by_pattern("X[23]", "X[3-5]").add_required_by_pattern("X7", "X1.")


def assert_same_as_causal_learn(data, backend="cpu", **options):
    ours, theirs = pc(data, backend=backend, **options), original(data, show_progress=False, **options)
    np.testing.assert_array_equal(ours.G.graph, theirs.G.graph)
    np.testing.assert_array_equal(ours.G.dpath, theirs.G.dpath)
    assert (ours.definite_UC, ours.definite_non_UC) == (theirs.definite_UC, theirs.definite_non_UC)
    return ours, theirs


@pytest.mark.parametrize(("rule", "priority"), RULES)
@pytest.mark.parametrize("seed", range(8))
def test_same_graph(rule, priority, seed):
    known = knowledge(seed) if seed >= 4 else None
    assert_same_as_causal_learn(problem(seed), uc_rule=rule, uc_priority=priority, background_knowledge=known)


@pytest.mark.parametrize(
    ("seed", "options"),
    [(0, {}), (1, {"uc_rule": 1}), (2, {"max_k": 1}), (3, {"max_k": 0}), (4, {"max_k": 2, "uc_rule": 2})],
)
def test_same_sepsets_on_every_back_end(backend, seed, options):
    ours, theirs = assert_same_as_causal_learn(problem(seed), backend, **options)
    for pair, expected in np.ndenumerate(theirs.sepset):
        assert ours.sepset[pair] == (expected and [tuple(sorted(members)) for members in expected])


@pytest.mark.parametrize(("rule", "priority"), [(0, 0), (0, 1), (0, 2), (0, 3), (0, 4), (1, -1), (2, -1)])
def test_published_results(real_backend, rule, priority):
    folder = Path(os.environ.get("PC_GPU_DATA", ""), "data", "causal-learn")
    if "PC_GPU_DATA" not in os.environ or not folder.exists():
        pytest.skip("causal-learn's results are not under PC_GPU_DATA")
    found = pc(
        np.loadtxt(folder / "data_linear_10.txt", skiprows=1),
        0.05,
        "fisherz",
        True,
        rule,
        priority,
        backend=real_backend,
    )
    np.testing.assert_array_equal(
        found.G.graph, np.loadtxt(folder / f"linear_10_pc_fisherz_0.05_stable_{rule}_{priority}.txt")
    )


def test_same_signature():
    ours, theirs = (inspect.signature(function).parameters.values() for function in (pc, original))
    assert [(p.name, p.default, p.kind) for p in ours] == [(p.name, p.default, p.kind) for p in theirs]


def test_the_object_is_causal_learns():
    ours, theirs = assert_same_as_causal_learn(DATA, node_names=list("abcdefghij"))
    assert type(ours) is CausalGraph and vars(ours).keys() == vars(theirs).keys() and ours.G == theirs.G
    assert list(map(str, ours.G.get_graph_edges())) == list(map(str, theirs.G.get_graph_edges()))
    assert GraphUtils.to_pydot(ours.G).to_string() == GraphUtils.to_pydot(theirs.G).to_string()
    assert SHD(theirs.G, ours.G).get_shd() == 0 and ours.PC_elapsed > 0
    assert ours.ci_test(0, 1, [2]) == theirs.ci_test(0, 1, [2])
    ours.to_nx_graph(), theirs.to_nx_graph()
    assert ours.nx_graph.adj == theirs.nx_graph.adj


def test_sepsets_index_like_an_array():
    sepsets = pc(DATA).sepset
    whole = np.asarray(copy.deepcopy(sepsets))
    assert (
        whole.shape == sepsets.shape == (10, 10)
        and sepsets.tolist() == [list(row) for row in sepsets] == whole.tolist()
    )
    assert sepsets[3][-1] == sepsets[3, 9] == whole[3, 9] and sepsets[2:4, 5].tolist() == whole[2:4, 5].tolist()
    assert (sepsets == None).trace() == 10 and sepsets.T.size == 100  # noqa: E711
    sepsets[0, 1] = [(7,)]
    assert sepsets[0, 1] == [(7,)] and repr(sepsets).startswith("array(")


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (DATA[:, :5], {"stable": False}),
        (DATA[:, :5] > 0, {"indep_test": "chisq"}),
        (DATA[:, :5], {"mvpc": True}),
        (DATA[:5, :4] + 30 * DATA[:5, 4:5], {"alpha": 0.99}),
    ],
)
def test_the_rest_is_handed_over(data, options):
    with pytest.warns(pc_gpu.PCWarning, match="does not accelerate") as caught:
        assert_same_as_causal_learn(data, **options)
    assert [warning.filename for warning in caught if warning.category is pc_gpu.PCWarning] == [__file__]


@pytest.mark.parametrize(
    "options",
    [
        {"uc_rule": 3},
        {"uc_priority": 5},
        {"uc_rule": 2, "uc_priority": 0},
        {"alpha": 1},
        {"node_names": ["a"]},
        {"node_names": ["a"] * 10},
    ],
)
def test_what_it_rejects_we_reject(options):
    with pytest.raises((AssertionError, ValueError)) as theirs:
        original(DATA, show_progress=False, **options)
    with pytest.raises(theirs.type):
        pc(DATA, **options)


def test_constant_and_duplicate_columns():
    plain = pc(DATA).G.graph
    with pytest.warns(pc_gpu.PCWarning):
        found = pc(np.column_stack([DATA, 2 * DATA[:, 3], np.ones(300)]))
    graph = found.G.graph
    np.testing.assert_array_equal(graph[:10, :10], plain)
    assert (np.delete(graph[10, :10], 3) == np.delete(plain[3], 3)).all() and graph[3, 10] == graph[10, 3] == -1
    assert not graph[11].any() and found.sepset[0, 11] == [(), ()] and found.sepset[3, 10] is None


def test_a_depth_limit_on_wide_data_is_not_handed_over():
    assert_same_as_causal_learn(factor_data(16, 8, seed=0, factors=1, noise=0.3), max_k=0)


@pytest.mark.parametrize(
    "duplicate", [lambda graph: graph, copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph))]
)
@pytest.mark.parametrize("edit", ["add_node", "remove_node", "add_directed_edge"])
def test_the_graph_can_be_copied_and_edited_before_its_ancestry_is_read(duplicate, edit):
    found, theirs = pc(DATA).G, original(DATA, show_progress=False).G
    ours = duplicate(found)
    assert ours is found or (type(ours) is GeneralGraph and vars(ours).keys() == vars(theirs).keys())
    nodes = {"add_node": ["new"], "remove_node": ["X3"], "add_directed_edge": ["X1", "X10"]}[edit]
    for graph in ours, theirs:
        getattr(graph, edit)(*map(GraphNode, nodes))
    assert ours == theirs
    np.testing.assert_array_equal(ours.dpath, theirs.dpath)
