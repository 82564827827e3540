import inspect
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pc_gpu
from pc_gpu.cli import main
from tests.problems import factor_data
from tests.test_exactness import assert_same

GENES = [f"ENSG{number:011}" for number in range(14)]
A, B, C, D = GENES[:4]
SAMPLES = [f"patient_{number}" for number in range(120)]
FRAME = pd.DataFrame(factor_data(14, 120, seed=0, factors=3, noise=0.6).round(5), SAMPLES, GENES)
COUNTS = np.round(np.exp(FRAME / 2 + 4)).astype(int)
SHEET = pd.DataFrame({"lot": np.arange(120) % 3 + 1, "age": np.linspace(20, 80, 120), "sex": list("fm") * 60}, SAMPLES)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder of inputs, and returns its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    FRAME.T.to_csv("genes.tsv", sep="\t")
    COUNTS.T.to_csv("counts.csv")
    SHEET[::-1].to_csv("sheet.csv", index_label="sample")
    np.save("bare.npy", FRAME)

    def run(line):
        try:
            status = main(shlex.split(line))
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run


def test_run_writes_what_pc_gives_and_says_what_it_did(cli):
    status, out, err = cli("run genes.tsv --alpha 0.01 --out results")
    assert status == 0 and "level 2:" in err
    assert "120 samples x 14 variables" in out and "variables in rows" in out and "report.html" in out
    assert sorted(os.listdir("results")) == ["edges.tsv", "graph.graphml", "report.html", "result.npz"]
    expected = pc_gpu.pc(FRAME, 0.01)
    assert_same(pc_gpu.load("results"), expected)
    pd.testing.assert_frame_equal(
        pd.read_csv("results/edges.tsv", sep="\t").iloc[:, :-1], expected.edges(), check_dtype=False
    )
    assert not any(b"patient" in path.read_bytes() for path in Path("results").iterdir())


def test_every_option_of_pc_has_a_flag(cli):
    text = cli("run --help")[1]
    for name in list(inspect.signature(pc_gpu.pc).parameters)[1:]:
        assert ("--regulators" if name == "knowledge" else f"--{name.replace('_', '-')}") in text


def test_flags_reach_the_search(cli):
    lists = {
        "tfs": "\n".join([*GENES[:9], "ABSENT"]),
        "tiers": f"{A}\t10\n{B}\t9",
        "must": f"{C},{D}",
        "gaps": f"{A},{D}",
    }
    for name, text in lists.items():
        Path(name).write_text(text)
    status, out, err = cli(
        "run counts.csv --out results --log-cpm --covariates sheet.csv lot,sex --phenotypes age --correlation spearman "
        "--colliders majority --max-level 3 --regulators tfs --tiers tiers --required must --gaps gaps --threads 1 "
        "--memory-limit 1GB --time-limit 600 --checkpoint results/run --backend cpu --no-progress"
    )
    assert status == 0 and err.endswith("warning: 1 regulator(s) are not in the data: ABSENT\n") and "level" not in err
    assert "lot (3 categories), sex (2 categories)" in out
    data = np.log2(1 + 1e6 * COUNTS.div(COUNTS.sum(axis=1), axis=0)).join(SHEET["age"])
    known = pc_gpu.Knowledge(regulators=GENES[:9], tiers=[[B], [A]], required=[(C, D)], gaps=[(A, D)])
    options = {"correlation": "spearman", "colliders": "majority", "max_level": 3, "knowledge": known}
    assert_same(pc_gpu.load("results"), pc_gpu.pc(data, covariates=SHEET[["lot", "sex"]].astype(str), **options))
    assert pc_gpu.load("results").options["log_cpm"] and os.path.exists("results/run")


def test_raw_counts_get_a_warning_and_genes_can_be_chosen(cli):
    assert "raw counts" in cli("run counts.csv --out results --most-variable 5")[2]
    assert set(pc_gpu.load("results").names) == set(COUNTS.var().nlargest(5).index)
    assert "raw counts" not in cli("run genes.tsv --out other")[2]


def test_a_covariate_can_be_a_column_of_the_table(cli):
    FRAME.join(SHEET[["age", "sex"]]).to_csv("joined.csv", index_label="sample")
    assert cli("run joined.csv --out results --covariates age sex")[0] == 0
    assert_same(pc_gpu.load("results"), pc_gpu.pc(FRAME, covariates=SHEET[["age", "sex"]]))


def test_explain(cli):
    FRAME.assign(flat=1.0, twin=-FRAME[A]).T.to_csv("odd.csv", index_label="gene")
    cli("run odd.csv --out results")
    result = pc_gpu.load("results")
    for gene in GENES[2:]:
        out, sepset = cli(f"explain results {B} {gene}")[1], result.sepset(B, gene)
        if sepset is None:
            assert re.search(f"{B} -[->] {gene}|{gene} -> {B}", out) and "direction" in out
        else:
            (p_value,) = pc_gpu.ci_test(FRAME.assign(twin=-FRAME[A]), B, gene, [sepset]).p_value
            assert "independent" in out and all(member in out for member in sepset) and f"p = {p_value:.2g}" in out
    assert "flat is constant" in cli(f"explain results {A} flat")[1]
    assert "duplicates" in cli(f"explain results/result.npz twin {A}")[1]
    assert "did you mean twin?" in cli(f"explain results TWIN {A}")[2]


def test_the_analyses_have_subcommands_tables_and_sections(cli):
    def table(path):
        return pd.read_csv(path, sep="\t").iloc[:, :-1]

    flags = f"--n-resamples 8 --seed 3 --sample-sheet sheet.csv --groups age --target {A} --cause {B}"
    assert "expected false" in cli(f"stability genes.tsv --out stable {flags}")[1]
    found = pc_gpu.stability(FRAME, n_resamples=8, seed=3, groups=SHEET["age"], target=A)
    path = pc_gpu.alpha_path(FRAME, [1e-8, 0.01, 0.1])
    assert cli("alpha-path genes.tsv --out path --alphas 1e-8,0.01 0.1")[0] == 0
    assert cli(f"effects path --target {A} --standardised --out ranked")[0] == 0
    for file, expected, title in (
        ("stable/stability.tsv", found.edges(), "Edge stability"),
        ("stable/causes.tsv", found.causes(), "Stable causes"),
        ("stable/effects.tsv", pc_gpu.pc(FRAME).effects(B), f"Effects of {B}"),
        ("path/alpha_path.tsv", path.table(), "Choice of alpha"),
        ("ranked/causes.tsv", path.best.causes(A, standardised=True), f"Causes of {A}"),
    ):
        pd.testing.assert_frame_equal(table(file), expected, check_dtype=False)
        assert title in Path(file).with_name("report.html").read_text(encoding="utf-8")
    assert cli(f"effects path --cause {A}")[1].startswith("target\tminimum")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "COMMAND"),
        ("run genes.tsv", "--out"),
        ("run absent.tsv --out new", "absent.tsv"),
        ("run bare.npy --out new", "--variables"),
        ("run holes.csv --out new", f"{A}.*--missing drop_samples"),
        ("run genes.tsv --out .", "--overwrite"),
        ("run genes.tsv --out genes.tsv", "not a folder"),
        ("run genes.tsv --out new --alpha 5", "alpha must be"),
        ("run genes.tsv --out new --alpha small", "--alpha"),
        ("run genes.tsv --out new --max-level -1", "--max-level must be"),
        ("run genes.tsv --out new --memory-limit 1kB", "would need.*--memory-limit"),
        ("run genes.tsv --out new --devices 99", "CuPy"),
        ("run genes.tsv --out new --devices first", "expected numbers"),
        ("run genes.tsv --out new --covariates lane", "no column or file named 'lane'"),
        ("run genes.tsv --out new --sample-sheet sheet.csv --phenotypes sex", "must be numbers"),
        ("run genes.tsv --out new --regulators sheet.csv", "none of the regulators"),
        ("run genes.tsv --out new --names sheet.csv", "120 names for 14"),
        ("run genes.tsv --out new --log-cpm", "needs counts"),
        ("run genes.tsv --out new --checkpoint genes.tsv", "not a pc-gpu checkpoint"),
        ("run genes.tsv --out new --client nowhere", "--client needs"),
        ("run genes.tsv --out new --target TP53", "no variable 'TP53'"),
        ("stability genes.tsv --out new --threshold 0.4", "above 0.5"),
        ("explain new a b", "new: No such file"),
        ("explain genes.tsv a b", "not a pc-gpu result"),
        ("effects .", "either --cause or --target"),
        ("effects result.npz --cause a --out . --overwrite", "another folder"),
        ("run genes.tsv --out new --client sheet.csv", "--client"),
        ("stability genes.tsv --out new --n-resamples 0", "--n-resamples"),
        ("simulate genes.tsv", "exists"),
        ("simulate genes.xlsx", "writes text"),
    ],
)
def test_a_mistake_is_one_line_and_loses_nothing(cli, line, cause):
    FRAME.mask((FRAME > 1) & (FRAME.columns == A)).to_csv("holes.csv")
    Path("edges.tsv").write_text("mine")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = cli(line)
    assert status and not out and re.fullmatch(f"pc-gpu: error: .*{cause}.*\n", err)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_readme_command_and_info(cli, pytestconfig):
    readme = (pytestconfig.rootpath / "README.md").read_text(encoding="utf-8")
    commands = re.search(r"pip install \. && (.*)", readme)[1].split(" && ")
    assert [cli(command.removeprefix("pc-gpu "))[0] for command in commands] == [0, 0]
    assert pc_gpu.load("results").skeleton.nnz > 1000
    assert re.search(r"cpu +ready.*\ncuda +(ready|not available.*pip install)", cli("info")[1])


def test_help_imports_no_slow_library(pytestconfig):
    command = [sys.executable, "-X", "importtime", "-m", "pc_gpu", "run", "--help"]
    run = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=True)
    assert "--alpha" in run.stdout and not re.search("numpy|numba|pandas", run.stderr)
