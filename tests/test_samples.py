"""Missing values, covariates, rank correlations, sparse matrices and AnnData."""

import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import pc_gpu
from pc_gpu import standardising
from tests.problems import factor_data
from tests.test_exactness import assert_same

N = 90
RNG = np.random.default_rng(0)
SHEET = pd.DataFrame(
    {"batch": RNG.choice(list("abc"), N), "depth": RNG.lognormal(15, 1, N), "male": RNG.random(N) < 0.5}
)
SHEET.index = [f"s{i}" for i in range(N)]
CORRELATIONS = ["pearson", "spearman", "normal_scores"]


def counts(p, n=N, seed=0):
    """With ties and many zeros."""
    return np.floor(np.exp(factor_data(p, n, seed, noise=0.6) / 1.5))


FRAME = pd.DataFrame(counts(12), SHEET.index, [f"g{i}" for i in range(12)])


def by_hand(values, correlation, sheet=None):
    def scores(table):
        ranks = stats.rankdata(table, axis=0)
        return {"pearson": table, "spearman": ranks, "normal_scores": stats.norm.ppf(ranks / (len(table) + 1))}[
            correlation
        ]

    design = np.ones((len(values), 1))
    if sheet is not None:
        numbers = stats.zscore(scores(sheet[["depth", "male"]].to_numpy(float)))
        design = np.column_stack([design, pd.get_dummies(sheet["batch"]).to_numpy(float), numbers])
    values = scores(np.asarray(values))
    matrix = np.corrcoef((values - design @ np.linalg.lstsq(design, values)[0]).T)
    matrix = 2 * np.sin(np.pi * matrix / 6) if correlation == "spearman" else matrix
    return pc_gpu.Covariance(matrix, len(values) + 1 - int(np.linalg.matrix_rank(design)))


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("sheet", [None, SHEET])
@pytest.mark.parametrize("correlation", CORRELATIONS)
@pytest.mark.parametrize(("n", "p"), [(N, 14), (17, 140)])
def test_ranks_first_and_covariates_second(backend, n, p, correlation, sheet, form):
    values = counts(p, n) + (n < N) * np.random.default_rng(1).integers(9, size=(n, p))
    sheet = None if sheet is None else sheet[:n]
    result = pc_gpu.pc(form(values), backend=backend, correlation=correlation, covariates=sheet)
    assert_same(result, pc_gpu.pc(by_hand(values, correlation, sheet), backend="cpu"))
    assert result.n_samples == n and result.skeleton.nnz


def test_a_covariate_is_a_member_of_every_set():
    values = factor_data(3, 60, seed=2)
    (edge,) = pc_gpu.pc(values[:, :2], 0.999, covariates=values[:, 2]).edges().itertuples()
    np.testing.assert_allclose([[edge.partial_correlation], [edge.p_value]], pc_gpu.ci_test(values, 0, 1, [[2]]))


@pytest.mark.parametrize("correlation", CORRELATIONS[1:])
def test_independent_genes_stay_apart_given_batch_and_depth(correlation):
    rng = np.random.default_rng(3)
    sheet = pd.DataFrame({"batch": rng.choice(list("ab"), 600), "depth": rng.lognormal(15, 1, 600)})
    shared = (sheet["batch"] == "a") * 0.5 + np.log(sheet["depth"]) - 15
    values = np.exp(shared.to_numpy()[:, None] + rng.standard_normal((600, 60)))
    assert pc_gpu.pc(values, max_level=0, correlation=correlation).skeleton.nnz == 60 * 59
    assert pc_gpu.pc(values, max_level=0, correlation=correlation, covariates=sheet).skeleton.nnz < 0.1 * 60 * 59


def test_every_way_to_give_covariates():
    expected, annotated = pc_gpu.pc(FRAME, covariates=SHEET), anndata.AnnData(FRAME, obs=SHEET)
    repeats = SHEET.assign(again=SHEET["batch"], female=~SHEET["male"], one=1, far=SHEET["depth"] * 1e200)
    for data, covariates in [
        (FRAME, SHEET[::-1]),
        (FRAME, repeats),
        (FRAME, SHEET.reset_index(drop=True)),
        (FRAME, SHEET.to_dict("list")),
        (FRAME, SHEET.to_numpy()),
        (FRAME.join(SHEET), list(SHEET)),
        (annotated, SHEET.columns),
    ]:
        assert_same(pc_gpu.pc(data, covariates=covariates), expected)
    assert_same(pc_gpu.pc(FRAME, covariates=list(SHEET["batch"])), pc_gpu.pc(annotated, covariates="batch"))
    assert expected.options["covariates"] == list(SHEET)


@pytest.mark.parametrize("index", [np.arange(N) % 45, np.random.default_rng(0).permutation(N)])
def test_row_numbers_never_reorder_covariates_silently(index):
    numbered, expected = FRAME.set_axis(index), pc_gpu.pc(FRAME, covariates=SHEET)
    for covariates in SHEET.to_numpy(), SHEET.to_dict("list"), SHEET.set_axis(index):
        assert_same(pc_gpu.pc(numbered, covariates=covariates), expected)
    with pytest.raises(ValueError, match="by number or by position"):
        pc_gpu.pc(numbered, covariates=SHEET.reset_index(drop=True))


def test_covariates_that_nearly_repeat_each_other():
    first, second = np.random.default_rng(0).standard_normal((2, N))
    close = pc_gpu.pc(FRAME, covariates=np.column_stack([first, first + 1e-4 * second]))
    assert_same(close, pc_gpu.pc(FRAME, covariates=np.column_stack([first, second])))


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.filterwarnings("ignore:.*duplicate")
def test_the_same_twin_is_searched_in_every_form(seed):
    chain = np.random.default_rng(seed).standard_normal((30, 3)).cumsum(axis=1)
    values = np.column_stack([chain, 3 * chain[:, 1]])
    forms = values, sparse.csr_array(values), pc_gpu.Covariance(np.cov(values.T), 30)
    assert {tuple(pc_gpu.pc(form)._reduction.searched) for form in forms} == {(0, 1, 2)}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_gene_that_the_covariates_explain_is_constant(backend, form):
    values = np.column_stack([FRAME, (SHEET["batch"] == "a") * 3 + SHEET["depth"] / 1e6, np.full(N, 0.1)]).astype("f4")
    with pytest.warns(pc_gpu.PCWarning, match="2 constant.*X13, X14"):
        assert pc_gpu.pc(form(values), backend=backend, covariates=SHEET).skeleton[12:].nnz == 0


def test_sparse_columns_may_have_any_offset_and_scale():
    values = counts(12) * 10.0 ** np.linspace(-200, 200, 12)
    values[:, 0] = counts(12)[:, 0] + 1e9
    assert_same(pc_gpu.pc(sparse.coo_array(values)), pc_gpu.pc(counts(12)))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("correlation", CORRELATIONS[:2])
def test_missing_values(backend, form, correlation):
    holes = FRAME.copy()
    holes.iloc[[3, 8], 2] = holes.iloc[8, 7] = np.nan
    data, options = form(holes.to_numpy()), {"backend": backend, "correlation": correlation}
    with pytest.raises(ValueError, match=r"g2, g7.*drop_samples.*drop_variables"):
        pc_gpu.pc(data, names=holes.columns, **options)
    for missing, axis, message in ("drop_samples", 0, "2 of the 90 samples"), ("drop_variables", 1, "g2, g7"):
        with pytest.warns(pc_gpu.PCWarning, match=message):
            known = pc_gpu.Knowledge(regulators=[0, 3, 8, 9], required=[(8, 11)])
            result = pc_gpu.pc(data, names=holes.columns, missing=missing, knowledge=known, **options)
        known = pc_gpu.Knowledge(regulators=["g0", "g3", "g8", "g9"], required=[("g8", "g11")])
        assert_same(result, pc_gpu.pc(holes.dropna(axis=axis), knowledge=known, **options))


def test_a_missing_covariate_drops_its_sample():
    sheet = SHEET.assign(batch=SHEET["batch"].mask(SHEET.index == "s4"))
    with pytest.warns(pc_gpu.PCWarning, match="1 of the 90"):
        result = pc_gpu.pc(FRAME, covariates=sheet, missing="drop_samples")
    assert_same(result, pc_gpu.pc(FRAME.drop("s4"), covariates=SHEET))


def test_anndata_with_layers_views_and_files(tmp_path):
    annotated = anndata.AnnData(FRAME * 0, layers={"counts": sparse.csr_matrix(FRAME)})
    assert_same(pc_gpu.pc(annotated, layer="counts"), pc_gpu.pc(FRAME))
    assert_same(pc_gpu.pc(annotated[:60, 2:], layer="counts"), pc_gpu.pc(FRAME.iloc[:60, 2:]))
    annotated.X = annotated.layers["counts"]
    annotated.write_h5ad(tmp_path / "cells.h5ad")
    for data in anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r"), pc_gpu.read(tmp_path / "cells.h5ad"):
        assert_same(pc_gpu.pc(data), pc_gpu.pc(FRAME))


@pytest.mark.parametrize("correlation", CORRELATIONS[:2])
def test_a_sparse_matrix_is_neither_made_dense_nor_written(correlation, monkeypatch):
    monkeypatch.setattr(standardising, "ENTRIES_PER_STEP", 1 << 18)
    cells = sparse.random_array((100_000, 200), density=0.005, format="csc", rng=np.random.default_rng(0))
    before = cells.data.copy()
    pc_gpu.pc(cells[:2000], backend="cpu", correlation=correlation)
    tracemalloc.start()
    pc_gpu.pc(anndata.AnnData(cells), 1e-4, backend="cpu", correlation=correlation, covariates=np.arange(100_000) % 7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 100_000 * 200 / 4
    np.testing.assert_array_equal(cells.data, before)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (FRAME, {"covariates": SHEET[1:]}, "no row for s0"),
        (FRAME, {"covariates": pd.concat([SHEET, SHEET[:1]])}, "several rows for s0"),
        (FRAME, {"covariates": np.arange(5)}, "5 rows for 90 samples"),
        (FRAME, {"covariates": "lane"}, "names lane"),
        (FRAME.to_numpy(), {"covariates": ["batch"]}, "by name only"),
        (FRAME, {"covariates": 3}, "must be a table"),
        (FRAME, {"covariates": list(SHEET.index)}, "90 categories"),
        (FRAME, {"covariates": np.eye(N)}, "use up 89"),
        (FRAME, {"covariates": SHEET.assign(age=np.nan)}, "missing values: age"),
        (FRAME, {"covariates": SHEET.assign(age=np.inf)}, "age holds infinity"),
        (FRAME.assign(g0=np.nan), {"missing": "drop_samples"}, "only 0 of the 90"),
        (FRAME * np.nan, {"missing": "drop_variables"}, "every variable"),
        (FRAME.assign(g0=-np.inf), {"missing": "drop_variables"}, "infinity: g0"),
        (FRAME, {"missing": "drop"}, "missing must be one of"),
        (FRAME, {"correlation": "kendall"}, "correlation must be one of"),
        (FRAME, {"layer": "counts"}, "for an AnnData"),
        (anndata.AnnData(FRAME), {"layer": "counts"}, "no layer 'counts'"),
        (pc_gpu.Covariance(np.eye(3), 9), {"covariates": SHEET}, "covariates does not apply"),
        (pc_gpu.Oracle(np.zeros((3, 3))), {"correlation": "spearman"}, "correlation does not apply"),
    ],
)
def test_mistakes(data, options, message):
    with pytest.raises(ValueError, match=message):
        pc_gpu.pc(data, **options)
