import numpy as np
import pandas as pd
import pytest

import pc_gpu
from pc_gpu import Knowledge
from pc_gpu.options import RULES
from tests.problems import assert_agrees, factor_data, is_acyclic
from tests.reference import NaivePC
from tests.test_exactness import assert_same
from tests.test_memory import force_tiles
from tests.test_theory import classes

DATA = pd.DataFrame(factor_data(6, 300, seed=0), columns=list("abcdef"))


def allowed_by(knowledge, p):
    allowed = ~np.eye(p, dtype=bool)
    if knowledge.regulators is not None:
        allowed[np.setdiff1d(range(p), knowledge.regulators)] = False
    for number, tier in enumerate(knowledge.tiers):
        allowed[np.ix_(tier, [node for earlier in knowledge.tiers[:number] for node in earlier])] = False
    for tail, head in [*knowledge.forbidden, *knowledge.gaps, *knowledge.gaps[:, ::-1], *knowledge.required[:, ::-1]]:
        allowed[tail, head] = False
    return allowed


def random_knowledge(p, rng, kinds):
    """Consistent with itself, and with no regard for the data."""
    order = rng.permutation(p)
    pairs = order[np.column_stack(np.triu_indices(p, 1))[rng.permutation(p * (p - 1) // 2)]]
    regulators = order[: rng.integers(p // 3, p)]
    required = pairs[:p][np.isin(pairs[:p, 0], regulators)][: p // 3]
    pieces = {
        "regulators": regulators,
        "tiers": [tier[1:] for tier in np.array_split(order, 3)],
        "required": required,
        "forbidden": np.concatenate([pairs[p : 2 * p], pairs[2 * p : 3 * p, ::-1]]),
        "gaps": pairs[3 * p : 4 * p],
    }
    return Knowledge(**{kind: pieces[kind] for kind in kinds})


ALL_KINDS = ["regulators", "tiers", "required", "forbidden", "gaps"]


@pytest.mark.parametrize("kinds", [*([kind] for kind in ALL_KINDS), ALL_KINDS], ids="+".join)
@pytest.mark.parametrize("seed", range(4))
def test_knowledge_matches_the_reference(backend, kinds, seed):
    data = [
        factor_data(12, 1500, seed, factors=3),
        pc_gpu.simulate(20, 200, seed=seed).data,
        factor_data(90, 11, seed),
        factor_data(14, 400, seed),
    ][seed]
    p, rule = data.shape[1], RULES[seed] if seed % 2 else "margin"
    knowledge = random_knowledge(p, np.random.default_rng(seed), kinds)
    known = {"allowed": allowed_by(knowledge, p), "required": set(map(tuple, knowledge.required.tolist()))}
    reference = NaivePC(np.corrcoef(data, rowvar=False), len(data), 0.05, rule=rule, **known)
    assert_agrees(pc_gpu.pc(data, backend=backend, knowledge=knowledge, colliders=rule), reference)


@pytest.mark.parametrize("max_level", [0, 1, 2])
def test_early_stops_with_knowledge(backend, max_level):
    data, knowledge = factor_data(12, 1500, 0, factors=3), random_knowledge(12, np.random.default_rng(5), ALL_KINDS)
    known = {"allowed": allowed_by(knowledge, 12), "required": set(map(tuple, knowledge.required.tolist()))}
    reference = NaivePC(np.corrcoef(data, rowvar=False), 1500, 0.05, max_level, **known)
    assert_agrees(pc_gpu.pc(data, backend=backend, knowledge=knowledge, max_level=max_level), reference)


def true_knowledge(dag, rng):
    depth = sum(np.linalg.matrix_power(dag.astype(int), steps).any(axis=0) for steps in range(1, len(dag)))
    told = rng.random((5, *dag.shape)) < rng.choice([0, 0.3], (5, 1, 1))
    off_diagonal = ~np.eye(len(dag), dtype=bool)
    return Knowledge(
        regulators=np.flatnonzero(dag.any(axis=1) | told[0, 0] | (depth == 0)) if told[0].any() else None,
        tiers=[np.flatnonzero((depth == number) & told[1].any(axis=0)) for number in range(len(dag))],
        required=np.argwhere(dag & told[2]),
        forbidden=np.argwhere(~dag & told[3] & off_diagonal),
        gaps=np.argwhere(~dag & ~dag.T & told[4] & off_diagonal),
    )


@pytest.mark.parametrize(("p", "stride"), [(4, 1), (5, 12)])
def test_oracle_gives_the_arrows_common_to_all_consistent_dags(p, stride):
    rng = np.random.default_rng(p)
    for members in classes(p)[::stride]:
        for rule in RULES[:: 1 if p == 4 else 4]:
            dag = members[rng.integers(len(members))]
            knowledge = true_knowledge(dag, rng)
            consistent = [member for member in members if (member <= allowed_by(knowledge, p)).all()]
            result = pc_gpu.pc(pc_gpu.Oracle(dag), knowledge=knowledge, colliders=rule)
            np.testing.assert_array_equal(result.adjacency.toarray(), np.any(consistent, axis=0))
            assert not result.edges()["conflict"].any()


def edges_of(dag_edges, **knowledge):
    dag = np.zeros((3, 3), bool)
    dag[tuple(np.transpose(dag_edges))] = True
    result = pc_gpu.pc(pc_gpu.Oracle(dag), knowledge=Knowledge(**knowledge), names=range(3))
    return result, set(result.edges()[["source", "target", "type", "conflict"]].itertuples(index=False, name=None))


def test_knowledge_beats_a_collider():
    assert edges_of([(0, 1), (2, 1)], forbidden=[(0, 1)])[1] == {(1, 0, "directed", True), (1, 2, "undirected", True)}


def test_forced_arrows_that_close_a_cycle_stay_undirected_unless_required():
    found = edges_of([(0, 1), (1, 2), (0, 2)], required=[(0, 1)], forbidden=[(2, 1), (0, 2)])[1]
    assert found == {(0, 1, "directed", False), (1, 2, "undirected", True), (0, 2, "undirected", True)}


def test_a_gap_with_no_separator_is_ambiguous():
    result, _ = edges_of([(0, 1), (1, 2), (0, 2)], gaps=[(0, 2)])
    assert result.triples()["verdict"].tolist() == ["ambiguous"] and result.sepset(0, 2) is None


@pytest.mark.parametrize("seed", range(6))
def test_twins_and_constants_obey_their_own_knowledge(seed):
    data = factor_data(9, 400, seed)
    data = np.column_stack([data, data[:, :4], np.ones(400)])
    knowledge = random_knowledge(14, np.random.default_rng(seed), ALL_KINDS)
    with pytest.warns(pc_gpu.PCWarning):
        result = pc_gpu.pc(data, knowledge=knowledge, names=range(14))
    adjacency, allowed = result.adjacency.toarray(), allowed_by(knowledge, 14)
    assert is_acyclic(adjacency & ~adjacency.T) and adjacency[tuple(knowledge.required.T)].all()
    for edge in result.edges().itertuples():
        forward, backward = allowed[edge.source, edge.target], allowed[edge.target, edge.source]
        assert forward if edge.type == "directed" else (forward and backward) or edge.conflict
    for x, y in np.argwhere(np.triu(~result.skeleton.toarray(), 1)):
        assert not {x, y} & set(result.sepset(x, y) or ())


def test_many_regulators_among_many_genes(real_backend):
    data, dag = pc_gpu.simulate(20_000, 100, degree=2, seed=0)
    regulators = np.argsort(-dag.sum(axis=1), kind="stable")[:1600]
    result = pc_gpu.pc(data, 1e-5, backend=real_backend, knowledge=Knowledge(regulators=regulators))
    assert np.isin(result.adjacency.nonzero()[0], regulators).all()
    assert result.skeleton.multiply(dag)[regulators].nnz > 2000


def test_absent_regulators_get_one_warning():
    with pytest.warns(pc_gpu.PCWarning, match="2 regulator.*TP53, MYC") as caught:
        result = pc_gpu.pc(DATA, knowledge=Knowledge(regulators=["a", "TP53", 1, "MYC", "MYC"]))
    assert [warning.filename for warning in caught] == [__file__]
    assert set(result.edges()["source"]) == {"a", "b"}


@pytest.mark.parametrize(
    ("knowledge", "message"),
    [
        ({"regulators": ["TP53"]}, "none of the regulators .TP53."),
        ({"regulators": []}, "none of the regulators"),
        ({"regulators": ["a"], "required": [("b", "c")]}, "not a regulator: b -> c"),
        ({"tiers": [["a"], ["b"]], "required": [("b", "a")]}, "earlier tier: b -> a"),
        ({"tiers": [["a", "b"], ["b"]]}, "more than one tier: b"),
        ({"required": [("a", "b")], "forbidden": [(0, 1)]}, "forbidden, or gaps: a -> b"),
        ({"required": [("a", "b")], "gaps": [("b", "a")]}, "forbidden, or gaps: a -> b"),
        ({"required": [("a", "b"), ("b", "c"), ("c", "a")]}, "cycle through a, b, c"),
        ({"gaps": [("a", "a")]}, "itself: a"),
        ({"forbidden": [("a", "zz")]}, "forbidden: no variable is named 'zz'"),
        ({"gaps": np.array([[0, 6]])}, "numbered 0 to 5"),
        ({"gaps": [("a", "b", "c")]}, "pairs"),
        ({"gaps": ("ab", "cd")}, "must be a list"),
        ({"regulators": [False, True] * 3}, "mask"),
        ({"regulators": "abc"}, "must be a list"),
        ({"tiers": ["a", "b"]}, "each tier must be a list"),
    ],
)
def test_contradictions_are_refused(knowledge, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pc_gpu.pc(DATA, knowledge=Knowledge(**knowledge))


@pytest.mark.parametrize(
    "knowledge", [{"gaps": [("a", "b")]}, {"forbidden": [("a", "b")]}, {"tiers": [["a"], ["b"], ["z"]]}]
)
def test_knowledge_about_one_twin_leaves_the_other_alone(knowledge):
    data = DATA[["a"]].assign(z=DATA["a"], b=DATA["a"] + DATA["b"])
    with pytest.warns(pc_gpu.PCWarning):
        one, other = (
            pc_gpu.pc(data[list(order)], knowledge=Knowledge(**knowledge)).to_networkx() for order in ("azb", "zab")
        )
    assert set(one.edges) == set(other.edges) and ("b", "z") in one.edges


def test_evidence_for_a_gap_may_condition_on_targets(backend):
    """Level 0's screen holds no correlations between two targets."""
    gaps = [(1, 0), (2, 1), (3, 1), (5, 0), (6, 0), (6, 2), (6, 4), (7, 0), (7, 3), (7, 4), (7, 6)]
    data, knowledge = factor_data(60, 300, seed=10), Knowledge(regulators=range(8), gaps=gaps)
    found = pc_gpu.pc(data, backend=backend, knowledge=knowledge)
    # A tiled run has no screen by then.
    with pytest.MonkeyPatch.context() as patch:
        force_tiles(patch, 32)
        expected = pc_gpu.pc(data, backend="cpu", knowledge=knowledge)
    assert_same(found, expected)
    pd.testing.assert_frame_equal(found.triples(), expected.triples(), rtol=0, atol=1e-9)
