"""Stability selection and the alpha path, against separate calls of pc."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse

import pc_gpu
from pc_gpu import arrays, learning, progress
from pc_gpu.analyses import frequencies, halves, resampling
from pc_gpu.analyses.bic import bic
from pc_gpu.backends.cpu import device
from tests.problems import factor_data, is_acyclic
from tests.test_exactness import assert_same

N = 121
DATA = factor_data(12, N, seed=0, factors=3, noise=0.6)
BATCH, DONOR = np.array(list("aab") * 40 + ["c"]), np.arange(N) // 9
KNOWN = pc_gpu.Knowledge(regulators=range(2, 11), required=[(3, 0)], gaps=[(5, 6)], tiers=[[7], [8]])
CASES = [{}, {"knowledge": KNOWN, "colliders": "majority"}, {"covariates": BATCH, "correlation": "spearman"}]


def drawn(seed, count, groups=None):
    recipe = halves.Recipe(pc_gpu.inputs.read_dataset(DATA, None), None, groups, seed, 0.05, None, None)
    return [recipe.samples(number) for number in range(count)]


def separate_calls(data, samples, covariates=None, **options):
    return [
        pc_gpu.pc(data[rows], covariates=None if covariates is None else covariates[rows], **options)
        for rows in samples
    ]


def assert_counts(found, results):
    kinds = Counter((e.source, e.target, e.type) for result in results for e in result.edges().itertuples())
    table, share = found.edges(), 1 / len(results)
    for edge in table.itertuples():
        a, b = edge.source, edge.target
        undirected = kinds[a, b, "undirected"] + kinds[b, a, "undirected"]
        expected = np.array([kinds[a, b, "directed"], kinds[b, a, "directed"], undirected]) * share
        assert [edge.forward, edge.backward, edge.undirected, edge.frequency] == pytest.approx(
            [*expected, expected.sum()]
        )
    assert (
        table["frequency"].sum() == pytest.approx(kinds.total() * share) and table["frequency"].is_monotonic_decreasing
    )


@pytest.mark.parametrize("stacked", [0, 40])
@pytest.mark.parametrize("options", [*CASES, {"max_level": 1}])
def test_frequencies_are_those_of_separate_calls(backend, options, stacked, monkeypatch):
    monkeypatch.setattr(halves, "STACKED_VARIABLES", stacked)
    found = pc_gpu.stability(DATA, n_resamples=7, seed=5, backend=backend, **options)
    assert_counts(found, separate_calls(DATA, drawn(5, 7), **options))
    assert found.complete and found.n_resamples == 7


def test_halves_have_no_repeats_and_keep_groups_whole():
    assert {len(set(rows)) for rows in drawn(0, 9)} == {N // 2} and len(
        {tuple(rows) for rows in drawn(0, 9) + drawn(1, 9)}
    ) == 18
    samples = drawn(0, 9, DONOR)
    for rows in samples:
        assert len(set(DONOR[rows])) == 7 and np.isin(DONOR, DONOR[rows]).sum() == len(rows)
    frame = pd.DataFrame(DATA).assign(donor=[f"d{number}" for number in DONOR])
    assert_counts(
        pc_gpu.stability(frame, n_resamples=9, groups="donor"), separate_calls(DATA, samples, names=range(12))
    )


def test_sparse_data_with_constants_and_duplicates():
    data = np.column_stack([DATA.clip(0), np.arange(N) == 3, 2 * DATA[:, 0].clip(0)])
    with pytest.warns(pc_gpu.PCWarning, match="in one or more resamples") as warned:
        found = pc_gpu.stability(sparse.csr_array(data), n_resamples=6)
    assert len(warned) == 2
    with pytest.warns(pc_gpu.PCWarning):
        assert_counts(found, separate_calls(data, drawn(0, 6)))


@pytest.mark.parametrize(("knowledge", "n_pairs"), [(None, 66), (KNOWN, 66 - 3 - 2)])
def test_the_consensus_and_its_bound(knowledge, n_pairs):
    found = pc_gpu.stability(DATA, n_resamples=20, knowledge=knowledge)
    table, consensus = found.edges(), found.consensus(0.55)
    assert consensus.false_edge_bound == pytest.approx(table["frequency"].sum() ** 2 / (0.1 * n_pairs))
    assert len(consensus.edges) == (table["frequency"] >= 0.55).sum() > 0 and "biological" in repr(consensus)
    adjacency = consensus.adjacency.toarray()
    assert (adjacency | adjacency.T).sum() == 2 * len(consensus.edges) and is_acyclic(adjacency & ~adjacency.T)
    assert (adjacency & ~adjacency.T).sum() == (consensus.edges["type"] == "directed").sum()
    with pytest.raises(ValueError, match=r"above 0\.5"):
        found.consensus(0.5)


def test_the_bound_holds_on_a_simulation():
    data, dag = pc_gpu.simulate(300, 200, degree=2, seed=0)
    consensus = pc_gpu.stability(data, 0.01, n_resamples=40).consensus(0.7)
    found = (consensus.adjacency + consensus.adjacency.T).multiply(dag).nnz
    assert found > dag.nnz / 2 and len(consensus.edges) - found <= consensus.false_edge_bound


def test_stable_causes_are_those_of_separate_calls(backend):
    table = pc_gpu.stability(DATA, n_resamples=6, target="X3", top=3, backend=backend).causes().set_index("cause")
    rankings = [result.causes("X3", standardised=True) for result in separate_calls(DATA, drawn(0, 6))]
    bounds = pd.concat([ranking.set_index("cause")["lower_bound"] for ranking in rankings], axis=1).loc[table.index]
    np.testing.assert_allclose(table["mean_lower_bound"], bounds.mean(axis=1), atol=1e-9)
    np.testing.assert_allclose(table["frequency"], ((bounds.rank(ascending=False) <= 3) & (bounds > 0)).mean(axis=1))
    assert table["frequency"].is_monotonic_decreasing and table["false_bound"].isna().equals(table["frequency"] <= 0.5)


def test_a_time_limit_gives_a_shorter_run_and_a_checkpoint_finishes_it(tmp_path, monkeypatch):
    options = {"n_resamples": 40, "target": 0, "checkpoint": tmp_path / "run"}
    monkeypatch.setattr(resampling, "MOST_PER_JOB", 1)
    added, add = itertools.count(), frequencies.Tally.add

    def late_after_five(self, *arguments):
        add(self, *arguments)
        if next(added) == 5:
            raise progress.OutOfTimeError

    with monkeypatch.context() as patch, pytest.warns(pc_gpu.PCWarning, match="after 6 of 40"):
        patch.setattr(frequencies.Tally, "add", late_after_five)
        short = pc_gpu.stability(DATA, time_limit=1e6, **options)
    pd.testing.assert_frame_equal(short.edges(), pc_gpu.stability(DATA, n_resamples=6).edges())
    expected, ran = pc_gpu.stability(DATA, n_resamples=40, target=0), []
    monkeypatch.setattr(
        resampling, "run_halves", lambda site, numbers: ran.extend(numbers) or halves.run_halves(site, numbers)
    )
    pd.testing.assert_frame_equal(pc_gpu.stability(DATA, **options).causes(), expected.causes(), check_exact=True)
    assert sorted(ran) == list(range(6, 40)) and not short.complete
    with pytest.raises(ValueError, match="differs in: seed"):
        pc_gpu.stability(DATA, seed=1, **options)


def test_a_time_limit_stops_endless_resamples():
    # Equal correlations keep every edge alive deep into the search.
    rng = np.random.default_rng(0)
    data = rng.normal(size=(20_000, 400)) + rng.normal(size=(20_000, 1))
    with pytest.raises(TimeoutError, match="before the first resample"):
        pc_gpu.stability(data, time_limit=0.3, backend="cpu")


@pytest.mark.gpu
def test_the_data_goes_to_the_card_once(cupy, monkeypatch):
    data, shapes, upload = factor_data(900, 60, seed=0), [], arrays.upload
    monkeypatch.setattr(arrays, "upload", lambda array, xp: shapes.append(sorted(array.shape)) or upload(array, xp))
    pc_gpu.stability(data, n_resamples=5, backend="cuda")
    assert [shape for shape in shapes if shape in ([60, 900], [30, 900])] == [[60, 900]]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA[:7], {}, "half of the 7 samples"),
        (DATA, {"groups": np.zeros(N)}, "half of the 1 group"),
        (DATA, {"groups": [1, 2]}, "2 rows for 121"),
        (DATA, {"groups": np.where(DONOR == 0, np.nan, DONOR)}, "none missing"),
        (DATA, {"n_resamples": 0}, "n_resamples"),
        (DATA, {"seed": -1}, "seed"),
        (DATA, {"target": "absent"}, "target is not among"),
        (DATA, {"top": 3}, "no target"),
        (
            np.where(np.eye(N, 12) * np.arange(12) == 11, np.nan, DATA),
            {"n_resamples": 1, "seed": 2},
            "NaN or infinity: X12",
        ),
        (pc_gpu.Covariance(np.eye(3), 99), {}, "needs the data"),
    ],
)
def test_mistakes(data, options, message):
    with pytest.raises(ValueError, match=message):
        pc_gpu.stability(data, **options)


@pytest.mark.parametrize("options", CASES)
def test_each_result_of_a_path_is_the_separate_call(backend, options):
    alphas = [0.1, 1e-6, 0.01, 0.3]
    path = pc_gpu.alpha_path(DATA, alphas, backend=backend, **options)
    for alpha, row in zip(alphas, path.table().itertuples(), strict=True):
        expected = pc_gpu.pc(DATA, alpha, **options)
        assert_same(path[alpha], expected)
        assert (row.alpha, row.edges, row.bic) == (alpha, len(expected.edges()), pytest.approx(bic(expected)))
    assert bic(path.best) == pytest.approx(path.table()["bic"].min()) and len(path.plot(Figure()).axes) == 3


def test_a_path_on_real_data_forms_its_correlations_once(data_set, monkeypatch, tmp_path):
    data, formed, quantise = data_set("khan")["X"], [], device.quantise
    monkeypatch.setattr(device, "quantise", lambda *arguments: formed.append(1) or quantise(*arguments))
    path = pc_gpu.alpha_path(data, [0.01, 0.0100001, 1e-5, 0.05], backend="cpu", checkpoint=tmp_path / "run")
    assert formed == [1] and np.isfinite(path.table()["bic"]).all() and len(list(tmp_path.iterdir())) == 4
    for result in path:
        assert_same(result, pc_gpu.pc(data, result.alpha, backend="cpu"))


def test_an_unoriented_result_is_not_chosen(monkeypatch):
    monkeypatch.setattr(learning, "MAX_TRIPLES", 100)
    with pytest.warns(pc_gpu.PCWarning, match="undirected"):
        path = pc_gpu.alpha_path(DATA, [0.3, 1e-9], max_level=1)
    assert path.best.alpha == 1e-9 and path.table()["bic"].isna().tolist() == [True, False]


def test_tiny_halves_get_a_warning():
    with pytest.warns(pc_gpu.PCWarning, match="only 4 samples"):
        pc_gpu.stability(DATA[:8], n_resamples=2)


@pytest.mark.parametrize("alphas", [[], 0.05, [0.1, 2], "0.1"])
def test_bad_alphas(alphas):
    with pytest.raises(ValueError, match="alpha"):
        pc_gpu.alpha_path(DATA, alphas)
