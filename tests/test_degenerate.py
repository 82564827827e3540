import numpy as np
import pytest

import pc_gpu
from tests.problems import assert_agrees, factor_data
from tests.reference import NaivePC

DATA = pc_gpu.simulate(12, 300, seed=3).data
WIDE = factor_data(150, 14, seed=3)


def test_constant_columns_are_isolated(backend):
    data = np.insert(DATA, [0, 5], [0.1, 1e9 + 0.3], axis=1)
    for source in data, pc_gpu.Covariance(np.insert(np.insert(np.cov(DATA.T), [0, 5], 0, 0), [0, 5], 0, 1), 300):
        with pytest.warns(pc_gpu.PCWarning, match="2 constant.*X1, X7") as caught:
            result = pc_gpu.pc(source, backend=backend)
        expected = np.insert(np.insert(pc_gpu.pc(DATA).adjacency.toarray(), [0, 5], 0, 0), [0, 5], 0, 1)
        np.testing.assert_array_equal(result.adjacency.toarray(), expected)
        assert len(caught) == 1 and result.sepset(0, 3) == () and "2 constant" in repr(result)


@pytest.mark.parametrize("columns", [np.ones((9, 3)), np.column_stack([np.arange(9), np.ones(9)])])
def test_nothing_left_to_test(backend, columns):
    with pytest.warns(pc_gpu.PCWarning, match="constant"):
        result = pc_gpu.pc(columns, backend=backend)
    assert result.adjacency.nnz == len(result.edges()) == result.to_dag().number_of_edges() == 0


def test_one_variable_gives_an_empty_graph(backend):
    result = pc_gpu.pc(DATA[:, :1], backend=backend)
    assert result.adjacency.shape == (1, 1) and result.edges().empty and result.levels.empty and result.complete
    assert list(result.to_networkx()) == ["X1"] and "nothing to test" in repr(result)


@pytest.mark.parametrize("base", [DATA, WIDE], ids=["tall", "wide"])
def test_twins_share_their_edges(backend, base):
    plain, p = pc_gpu.pc(base), base.shape[1]
    hub = int(plain.skeleton.sum(axis=0).argmax())
    data = np.column_stack([base, base[:, hub], np.round(3 - 2.7 * base[:, hub], 4)])
    original = [*range(p), hub, hub]
    expected = plain.adjacency.toarray()[np.ix_(original, original)] | (
        np.equal.outer(original, original) ^ np.eye(p + 2, dtype=bool)
    )
    for source in data, pc_gpu.Covariance(np.cov(data.T), len(data)):
        with pytest.warns(pc_gpu.PCWarning, match="2 column.* duplicate") as caught:
            result = pc_gpu.pc(source, backend=backend, names=range(p + 2))
        np.testing.assert_array_equal(result.adjacency.toarray(), expected)
        assert len(caught) == 1 and result.sepset(hub, p) is None
        r = {frozenset(edge[1:3]): edge.partial_correlation for edge in result.edges().itertuples()}
        other = plain.skeleton[[hub]].indices[0]
        assert r[frozenset((hub, other))] == r[frozenset((p, other))] == -r[frozenset((p + 1, other))] != 0
        assert (r[frozenset((hub, p))], r[frozenset((p, p + 1))]) == (1, -1)


def test_the_twin_that_is_searched_does_not_depend_on_column_order(backend):
    data = np.column_stack([DATA, np.round(DATA[:, 4] * 1.7, 4)])
    with pytest.warns(pc_gpu.PCWarning):
        one, other = (pc_gpu.pc(columns, backend=backend).edges()["p_value"] for columns in (data, data[:, ::-1]))
    np.testing.assert_allclose(np.sort(one), np.sort(other), rtol=1e-9)


def test_a_sum_of_columns_makes_tests_undefined(backend):
    data = factor_data(7, 500, seed=2)
    assert not pc_gpu.pc(data, backend=backend).undefined_tests
    data[:, 2] = data[:, 0] + data[:, 1]
    result = pc_gpu.pc(data, backend=backend)
    assert_agrees(result, NaivePC(np.corrcoef(data, rowvar=False), 500, 0.05))
    assert result.undefined_tests and "undefined" in repr(result)


@pytest.mark.parametrize("seed", [0, 1, 278])
def test_rounding_does_not_rank_the_colliders_of_sums(backend, seed):
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(60, 12))
    for total in range(5, 12):
        first, second = rng.choice(total, 2, replace=False)
        data[:, total] = data[:, first] * rng.uniform(0.5, 1.5) + data[:, second]
    order = rng.permutation(12)
    plain, shuffled = (pc_gpu.pc(columns, backend=backend) for columns in (data, data[:, order]))
    np.testing.assert_array_equal(plain.adjacency.toarray()[order][:, order], shuffled.adjacency.toarray())
    assert np.sort(plain.triples().margin) == pytest.approx(np.sort(shuffled.triples().margin), abs=1e-9)


def test_a_perfect_partial_correlation_is_no_independence_at_a_tiny_alpha(backend):
    _, u, z = np.linalg.qr(np.c_[np.ones(5), np.random.default_rng(0).normal(size=(5, 2))])[0].T
    required = pc_gpu.Knowledge(required=[(2, 0)])
    assert pc_gpu.pc(np.c_[u, u + 2.4e-4 * z, z], 1e-34, knowledge=required, backend=backend).skeleton[0, 1]


@pytest.mark.parametrize("seed", range(4))
def test_an_indefinite_matrix_makes_tests_undefined(backend, seed):
    upper = np.triu(np.random.default_rng(seed).uniform(-0.85, 0.85, (8, 8)), 1)
    matrix = upper + upper.T + np.eye(8)
    result = pc_gpu.pc(pc_gpu.Covariance(matrix, 5000), backend=backend)
    np.testing.assert_array_equal(result.adjacency.toarray(), NaivePC(matrix, 5000, 0.05).adjacency())
    assert result.undefined_tests


@pytest.mark.parametrize(
    ("scale", "offset"), [(1, 1e9), (1e200, 0), (1e-200, 0), (1e307, 0), (np.logspace(-200, 200, 12), 0)]
)
def test_offsets_and_scales_do_not_matter(backend, scale, offset):
    assert (pc_gpu.pc(DATA * scale + offset, backend=backend).adjacency != pc_gpu.pc(DATA).adjacency).nnz == 0


def test_undefined_tests_of_the_first_levels_are_reported(backend):
    impossible = pc_gpu.Covariance([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]], 100)
    assert pc_gpu.pc(impossible, backend=backend).undefined_tests
    assert np.isnan(pc_gpu.ci_test(impossible, 0, 1, [[2]], backend=backend)).all()
    assert not pc_gpu.pc(pc_gpu.Covariance(np.cov(DATA.T), 300), backend=backend).undefined_tests
    assert pc_gpu.pc(pc_gpu.CustomTest(lambda *test: np.nan, 2)).undefined_tests


def test_thousands_of_identical_columns():
    with pytest.warns(pc_gpu.PCWarning, match="1,999 column"):
        result = pc_gpu.pc(np.column_stack([WIDE[:, :5], np.repeat(WIDE[:, 5:6], 2000, axis=1)]))
    assert result.adjacency[5:, 5:].nnz == 2000 * 1999
