"""Local IDA, against the DAGs of the class and against one regression at a time."""

from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest

import pc_gpu
from pc_gpu import Covariance, Knowledge, PCWarning, learning
from pc_gpu.analyses import parent_sets, regression
from pc_gpu.analyses.effects import cause_bounds, causes, effects
from pc_gpu.graph.matrices import split_pdag
from tests.problems import factor_data, random_dag
from tests.reference import subsets
from tests.test_knowledge import ALL_KINDS, allowed_by, random_knowledge, true_knowledge
from tests.test_theory import classes, colliders

DATA = pd.DataFrame(factor_data(6, 300, seed=0), columns=list("abcdef"))


@pytest.fixture(params=["whole", "shrunk"])
def batch_sizes(request, monkeypatch):
    if request.param == "shrunk":
        monkeypatch.setattr(regression, "ENTRIES_PER_BATCH", 40)
        monkeypatch.setattr(parent_sets, "PAIRS_PER_BATCH", 3)


def summary(values):
    return np.stack([np.min(values, axis=0), np.max(values, axis=0), np.abs(values).min(axis=0)], axis=-1)


def all_bounds(result, standardised=False):
    """Causes x targets x 3, NaN on the diagonal."""
    return np.stack([cause_bounds(result, y, standardised) for y in range(len(result.names))], axis=1)


def assert_bounds(found, expected):
    apart = ~np.eye(len(found), dtype=bool)
    np.testing.assert_allclose(found[apart], expected[apart], atol=1e-9, rtol=0, equal_nan=False)


def equivalent_dags(dag):
    oriented = ((dag | dag.T) & np.less.outer(order, order) for order in permutations(range(len(dag))))
    distinct = {member.tobytes(): member for member in oriented}
    return [member for member in distinct.values() if colliders(member) == colliders(dag)]


def exact_model(dag, rng):
    """The covariance and the total effects, with random weights and noise."""
    weights = dag * rng.uniform(0.3, 1.2, dag.shape) * rng.choice([-1, 1], dag.shape)
    total = np.linalg.inv(np.eye(len(dag)) - weights)
    return total.T @ np.diag(rng.uniform(0.5, 2, len(dag))) @ total, total


def total_effects(dag, covariance):
    """By fitting the whole DAG and summing over its paths, with no adjustment formula."""
    weights = np.zeros(dag.shape)
    for y, parents in enumerate(dag.T):
        weights[parents, y] = np.linalg.solve(covariance[np.ix_(parents, parents)], covariance[parents, y])
    return np.linalg.inv(np.eye(len(dag)) - weights)


def check_class(dag, members, rng, knowledge=None):
    covariance, truth = exact_model(dag, rng)
    if knowledge is not None:
        members = [member for member in members if (member <= allowed_by(knowledge, len(dag))).all()]
    result = pc_gpu.pc(Covariance(covariance, 10**14), 1e-6, knowledge=knowledge)
    np.testing.assert_array_equal(result.adjacency.toarray(), np.any(members, axis=0))
    found = all_bounds(result)
    assert_bounds(found, summary([total_effects(member, covariance) for member in members]))
    assert not ((truth < found[..., 0] - 1e-9) | (truth > found[..., 1] + 1e-9)).any()


@pytest.mark.parametrize("informed", [False, True])
def test_every_class_of_four_nodes(informed):
    rng = np.random.default_rng(0)
    for members in classes(4):
        dag = members[rng.integers(len(members))]
        check_class(dag, members, rng, true_knowledge(dag, rng) if informed else None)


@pytest.mark.parametrize("informed", [False, True])
def test_dense_classes_of_six_nodes(batch_sizes, informed):
    rng = np.random.default_rng(1)
    for _ in range(15):
        dag = random_dag(6, rng.uniform(2.5, 5), rng)
        check_class(dag, equivalent_dags(dag), rng, true_knowledge(dag, rng) if informed else None)


def test_parent_sets_are_those_of_the_dags_that_fit_the_knowledge(batch_sizes):
    rng, narrowed = np.random.default_rng(2), 0
    for _ in range(60):
        dag = random_dag(6, rng.uniform(3.5, 5.2), rng)
        required = dag & (rng.random(dag.shape) < 0.25)
        members = [member for member in equivalent_dags(dag) if (member >= required).all()]
        graph = split_pdag(np.any(members, axis=0))
        exact, loose = (
            [
                (x, sorted(parents))
                for rows in parent_sets.possible_families(*graph, np.arange(6), triangles)
                for *parents, x in rows.tolist()
            ]
            for triangles in (True, False)
        )
        expected = {(x, tuple(np.flatnonzero(member[:, x]))) for member in members for x in range(6)}
        assert [(x, tuple(parents)) for x, parents in sorted(exact)] == sorted(expected)
        narrowed += len(exact) < len(loose)
    assert narrowed > 10


def naive_bounds(adjacency, covariance, x):
    skeleton, values = adjacency | adjacency.T, []
    parents = np.flatnonzero(adjacency[:, x] & ~adjacency[x]).tolist()
    siblings = np.flatnonzero(adjacency[:, x] & adjacency[x])
    for chosen in subsets(siblings, len(siblings)):
        if all(skeleton[a, b] for a, b in combinations([*parents, *chosen], 2) if b in chosen):
            family = [x, *parents, *chosen]
            values.append(np.linalg.solve(covariance[np.ix_(family, family)], covariance[family])[0])
    return summary(values)


def check_against_naive(data, alpha):
    result, covariance = pc_gpu.pc(data, alpha, names=range(data.shape[1])), np.cov(data, rowvar=False)
    assert result.edges()["conflict"].any()
    adjacency = result.adjacency.toarray()
    expected = np.array([naive_bounds(adjacency, covariance, x) for x in result.names])
    for node in result.names[:: len(result.names) // 12]:
        forward, backward = effects(result, node), causes(result, node)
        assert len(forward) == len(backward) == len(result.names) - 1
        np.testing.assert_allclose(forward.iloc[:, 1:], expected[node, forward["target"]], atol=1e-9, rtol=0)
        np.testing.assert_allclose(backward.iloc[:, 1:], expected[backward["cause"], node], atol=1e-9, rtol=0)
        assert forward["lower_bound"].is_monotonic_decreasing and backward["lower_bound"].is_monotonic_decreasing


@pytest.mark.parametrize(("p", "n", "alpha"), [(25, 400, 0.05), (170, 20, 0.2)], ids=["matrix", "rows"])
def test_graphs_with_conflicts(batch_sizes, p, n, alpha):
    check_against_naive(factor_data(p, n, seed=0) * np.linspace(0.5, 3, p), alpha)


@pytest.mark.parametrize("name", ["pbmc", "nci60"])
def test_real_data(data_set, name):
    check_against_naive(data_set(name)["X"].astype(float), 0.01)


@pytest.mark.parametrize("kinds", [[], ["forbidden"], ALL_KINDS], ids=len)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.filterwarnings("ignore:.*duplicate another")
def test_column_order_does_not_matter(kinds, seed):
    rng, data = np.random.default_rng(seed), factor_data(16, 500, seed)
    data = pd.DataFrame(np.column_stack([data, -2 * data[:, :4]]))
    knowledge, order = random_knowledge(20, rng, kinds), rng.permutation(20)
    plain, shuffled = (all_bounds(pc_gpu.pc(columns, knowledge=knowledge)) for columns in (data, data[order]))
    assert_bounds(shuffled, plain[np.ix_(order, order)])


def test_only_regulators_have_effects():
    table = causes(pc_gpu.pc(DATA, knowledge=Knowledge(regulators=["a", "b"])), "f").set_index("cause")
    assert table.loc[["a", "b"]].to_numpy().all() and not table.loc[["c", "d", "e"]].to_numpy().any()


def test_knowledge_holds_on_an_edge_that_a_conflict_left_undirected():
    covariance = np.full((3, 3), 0.5) + 0.5 * np.eye(3)
    knowledge = Knowledge(required=[(0, 1)], forbidden=[(2, 1), (0, 2)])
    found = all_bounds(pc_gpu.pc(Covariance(covariance, 1000), knowledge=knowledge))
    np.testing.assert_allclose(found[[0, 1, 2], [1, 2, 0]], 1 / 3)
    assert not found[[1, 2, 0], [0, 1, 2]].any()


def test_units():
    scales = np.array([1e-150, 1e150, 1, 1e3, 2, 1e-3])
    plain, scaled, spread = pc_gpu.pc(DATA), pc_gpu.pc(DATA * scales), DATA.std().to_numpy()
    assert_bounds(all_bounds(plain, True), all_bounds(plain) * (spread[:, None] / spread)[..., None])
    assert_bounds(all_bounds(scaled, True), all_bounds(plain, True))
    assert_bounds(all_bounds(scaled) * (scales[:, None] / scales)[..., None], all_bounds(plain))


def test_twins_and_constants():
    with pytest.warns(PCWarning):
        found = all_bounds(pc_gpu.pc(DATA.assign(twin=-2 * DATA["a"], constant=3.0)))
    plain = all_bounds(pc_gpu.pc(DATA))
    assert_bounds(found[:6, :6], plain)
    np.testing.assert_allclose(found[6, 1:6], plain[0, 1:][:, [1, 0, 2]] * [-0.5, -0.5, 0.5], atol=1e-9)
    np.testing.assert_allclose(found[1:6, 6], plain[1:, 0][:, [1, 0, 2]] * [-2, -2, 2], atol=1e-9)
    np.testing.assert_allclose(found[[0, 6], [6, 0]], [[-2, 0, 0], [-0.5, 0, 0]])
    assert not found[7, :7].any() and not found[:7, 7].any()


def test_knowledge_orders_twins():
    with pytest.warns(PCWarning):
        result = pc_gpu.pc(DATA.assign(twin=-2 * DATA["a"]), knowledge=Knowledge(required=[("a", "twin")]))
    np.testing.assert_allclose(all_bounds(result)[[0, 6], [6, 0]], [[-2, -2, 2], [0, 0, 0]])


def test_many_twins_add_no_parent_sets():
    with pytest.warns(PCWarning):
        result = pc_gpu.pc(DATA.to_numpy()[:, [*range(6), *[0] * 40]])
    assert_bounds(all_bounds(result)[:6, :6], all_bounds(pc_gpu.pc(DATA)))


def test_only_constants():
    with pytest.warns(PCWarning):
        assert effects(pc_gpu.pc(np.ones((10, 2))), 0).to_numpy().tolist() == [["X2", 0, 0, 0]]


def given_dag(data, arrows):
    """The result whose graph is just these arrows."""
    p = len(data.matrix) if isinstance(data, Covariance) else data.shape[1]
    gaps = [pair for pair in combinations(range(p), 2) if pair not in arrows and pair[::-1] not in arrows]
    return pc_gpu.pc(data, knowledge=Knowledge(required=arrows, gaps=gaps))


def test_a_sum_of_other_columns():
    a, b, x, y = DATA.to_numpy().T[:4]
    result = given_dag(np.column_stack([a, b, a + b, x, y]), [(0, 2), (1, 2), (0, 3), (1, 3), (2, 3), (3, 4)])
    slope = np.linalg.lstsq(np.column_stack([x, a, b, np.ones(300)]), y)[0][0]
    table = causes(result, 4).set_index("cause")
    np.testing.assert_allclose(table.loc["X4"], [slope, slope, abs(slope)])
    assert table.index[-1] == "X3" and table.iloc[-1].isna().all() and table.iloc[:-1].notna().all(axis=None)
    assert not effects(result, 2, [0, 1]).iloc[:, 1:].to_numpy().any()


def test_an_indefinite_matrix():
    matrix = np.full((5, 5), 0.1) + 0.9 * np.eye(5)
    matrix[:3, :3] = [[1, 0.8, 0.8], [0.8, 1, -0.5], [0.8, -0.5, 1]]
    found = cause_bounds(given_dag(Covariance(matrix, 500), [(0, 2), (1, 2), (0, 3), (1, 3), (2, 3)]), 4, False)
    np.testing.assert_allclose(found[:2], 0.1)
    assert np.isnan(found[2:]).all()


def test_an_undefined_parent_set_is_left_out():
    a, b, y = DATA.to_numpy().T[:3]
    data = np.column_stack([a, b, a + b, y])
    result = pc_gpu.pc(data, 0.999, knowledge=Knowledge(gaps=[(0, 3), (1, 3), (2, 3)]))
    assert result.adjacency.nnz == 6
    covariance = np.cov(data, rowvar=False)
    slopes = [np.linalg.solve(covariance[np.ix_(f, f)], covariance[f, 3])[0] for f in ([2], [2, 0], [2, 1])]
    np.testing.assert_allclose(cause_bounds(result, 3, False)[2], summary(slopes))


def test_too_many_parent_sets():
    matrix = np.eye(42)
    matrix[2:, 2:] += 1
    matrix[0, 1] = matrix[1, 0] = 0.5
    result = pc_gpu.pc(Covariance(matrix, 10**6), max_level=1)
    for ask in (lambda: effects(result, "X9"), lambda: causes(result, "X1", ["X2", "X9"])):
        with pytest.raises(ValueError, match=r"more than 100,000 parent sets.*'X9'"):
            ask()
    assert causes(result, "X1", ["X2"]).to_numpy().tolist() == [["X2", 0, 0.5, 0]]


def test_an_unoriented_skeleton_is_refused(monkeypatch):
    monkeypatch.setattr(learning, "MAX_TRIPLES", 1)
    with pytest.warns(PCWarning, match="undirected"):
        result = pc_gpu.pc(DATA, max_level=0)
    with pytest.raises(ValueError, match="raise max_level"):
        effects(result, "a")


@pytest.mark.parametrize(("ask", "role"), [(effects, "target"), (causes, "cause")])
def test_choosing_variables(ask, role):
    result = pc_gpu.pc(DATA)
    whole = ask(result, "a")
    assert list(whole) == list(ask(result, "a", [])) == [role, "minimum", "maximum", "lower_bound"]
    for chosen, names in [(["e", 1, "b", "a"], "be"), ("c", "c"), (2, "c"), (np.array([3, 4]), "de"), (["a"], "")]:
        expected = whole[whole[role].isin(list(names))].reset_index(drop=True)
        pd.testing.assert_frame_equal(ask(result, 0, chosen), expected)
    for arguments, error, message in [
        (["zz"], KeyError, "no variable is named 'zz'"),
        (["a", ["b", "zz"]], KeyError, "no variable is named 'zz'"),
        ([6], IndexError, "numbered 0 to 5"),
        ([["a", "b"]], TypeError, "one variable"),
        (["a", np.ones(6, bool)], TypeError, "mask"),
    ]:
        with pytest.raises(error, match=message):
            ask(result, *arguments)
