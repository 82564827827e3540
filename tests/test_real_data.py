"""Real expression data with reference skeletons. Skipped without PC_GPU_DATA."""

import networkx as nx
import numpy as np
import pytest
from scipy import sparse

import pc_gpu
from tests.problems import assert_agrees
from tests.reference import NaivePC
from tests.test_exactness import assert_same

SETS = ["sachs", "dream4", "arth800", "nci60", "saureus", "pbmc", "ecoli_m3d", "khan", "tcga_brca", "riboflavin"]


def edge_list(result):
    return np.column_stack(sparse.triu(result.skeleton, format="csr").nonzero())


@pytest.mark.parametrize("name", [*SETS, "all_leukemia", "zeisel300"])
def test_reference_skeleton(real_backend, data_set, name):
    data = data_set(name)
    result = pc_gpu.pc(data["X"], 0.01, backend=real_backend)
    np.testing.assert_array_equal(edge_list(result), data["skeleton"])
    assert result.complete and result.oriented and not result.undefined_tests
    assert nx.is_directed_acyclic_graph(nx.DiGraph(result.adjacency > result.adjacency.T))
    if real_backend == "cuda":
        assert_same(result, pc_gpu.pc(data["X"], 0.01, backend="cpu"))


def test_zeisel_to_level_3(real_backend, data_set):
    data = data_set("zeisel300")
    result = pc_gpu.pc(data["X"], 0.01, backend=real_backend, max_level=3)
    np.testing.assert_array_equal(edge_list(result), data["skeleton_level3"])
    assert result.oriented and not result.complete


def test_duplicates_in_mcc(real_backend, data_set):
    with pytest.warns(pc_gpu.PCWarning, match="5 column.* duplicate"):
        result = pc_gpu.pc(data_set("mcc")["X"], 0.01, backend=real_backend)
    assert (result.edges()["partial_correlation"].abs() == 1).sum() == 5


@pytest.mark.parametrize(("name", "p"), [("sachs", 11), ("pbmc", 60), ("ecoli_m3d", 30)])
def test_arrows_match_the_naive_reference(backend, data_set, name, p):
    data = data_set(name)["X"][:, :p]
    assert_agrees(pc_gpu.pc(data, 0.01, backend=backend), NaivePC(np.corrcoef(data, rowvar=False), len(data), 0.01))


@pytest.mark.parametrize("name", ["pbmc", "khan", "tcga_brca"])
def test_column_order_does_not_matter(real_backend, data_set, name):
    data = data_set(name)["X"]
    order = np.random.default_rng(0).permutation(data.shape[1])
    plain, shuffled = (pc_gpu.pc(columns, 0.01, backend=real_backend).adjacency for columns in (data, data[:, order]))
    assert (plain[order][:, order] != shuffled).nnz == 0
