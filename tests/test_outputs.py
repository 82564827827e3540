"""The output folder, its tables and GraphML, and the plot."""

import errno
import io
import json
import os
import shutil
import subprocess
from itertools import count
from pathlib import Path

import networkx
import numpy as np
import pandas
import pytest
from matplotlib.figure import Figure
from matplotlib.patches import ArrowStyle

import pc_gpu
from pc_gpu import Result, pc, simulate
from pc_gpu.outputs import Analysis, check_folder, plot, plot_neighbourhood, write_folder, write_table

FILES = ["edges.tsv", "graph.graphml", "report.html", "result.npz"]
# A name, how it is shown, and what a table holds if that differs.
AWKWARD = [
    ("</script><script>document.title='x'</script>", None, None),
    ("<img src=x onerror=\"document.title='x'\">", None, None),
    ("<!--<script>&amp;]]>", None, None),
    ("=cmd|' /C calc'!A0", None, "'=cmd|' /C calc'!A0"),
    ("'=1", None, "''=1"),
    ("+1", None, "'+1"),
    (" -2", None, "' -2"),
    ("@SUM(A1)", None, "'@SUM(A1)"),
    ("\t=tab\r\n\x00", r"\t=tab\r\n\x00", None),
    ("lone\udcff", r"lone\udcff", None),
    ('a "b",=c;d', None, None),
    ("3'UTR #1 50% a+b/c", None, None),
    (r"$\frac$ {{x}}", None, None),
    ("Größe-λ", None, None),
    ("__proto__", None, None),
    (("a", 1), "('a', 1)", None),
    ("7", None, None),
    (7, "7#17", None),
]
SHOWN = [shown or name for name, shown, _ in AWKWARD]
IN_TABLE = [cell or shown or name for name, shown, cell in AWKWARD]


def chain_result(names):
    """Each name is linked to the next."""
    steps = np.arange(len(names))
    covariance = pc_gpu.Covariance(0.6 ** np.abs(steps[:, None] - steps), 1000)
    return pc(covariance, 0.01, names=names, backend="cpu")


def awkward_result():
    return chain_result([name for name, *_ in AWKWARD])


def mixed_result(alpha=0.05, **options):
    """Has arrows, undirected edges and conflicts."""
    return pc(simulate(40, 150, seed=1).data, alpha, backend="cpu", **options)


def analysis(name, table=None, figure=None):
    table = pandas.DataFrame({"target": ["X1"], "minimum": [-0.5]}) if table is None else table
    return Analysis(name, f"The {name}", "Some <b>words</b>.", table, figure, {"seed": 3})


def read_table(source):
    return pandas.read_csv(source, sep="\t", float_precision="round_trip")


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def result():
    return mixed_result()


def test_edge_table_holds_the_edges_options_and_version(result, tmp_path):
    write_folder(result, tmp_path / "new" / "out")
    assert sorted(contents(tmp_path / "new" / "out")) == FILES
    path = tmp_path / "new" / "out" / "edges.tsv"
    assert path.read_bytes().startswith(b"source\ttarget\t")
    table = read_table(path)
    [run] = table.pop("pc_gpu_run").dropna()
    assert run.startswith(f"pc-gpu {result.version}; ") and "alpha=0.05" in run
    assert table.to_dict("list") == result.edges().to_dict("list")


def test_table_without_rows_still_records_the_run():
    stream = io.StringIO()
    write_table(pandas.DataFrame(columns=["a", "b"]), stream, {"alpha": 0.5})
    table = read_table(io.StringIO(stream.getvalue()))
    assert table.empty and list(table) == ["a", "b", f"pc_gpu_run: pc-gpu {pc_gpu.__version__}; alpha=0.5"]


def test_table_guards_text_but_not_numbers():
    stream = io.StringIO()
    frame = pandas.DataFrame({"=é": ["-x", None], "value": [-0.5, np.nan]}, index=[5, 5])
    write_table(frame, stream, {"regulators": list(range(50_000))})
    header, first, second = (line.split("\t") for line in stream.getvalue().splitlines())
    assert (header[:2], first[:2], second) == (["'=é", "value"], ["'-x", "-0.5"], ["", "", ""])
    assert len(first[2]) < 1000


def test_awkward_names_stay_text(tmp_path):
    write_folder(awkward_result(), tmp_path)
    assert (tmp_path / "edges.tsv").read_bytes().startswith("\ufeffsource".encode())
    table = read_table(tmp_path / "edges.tsv")
    assert (list(table["source"]), list(table["target"])) == (IN_TABLE[:-1], IN_TABLE[1:])
    graph = networkx.read_graphml(tmp_path / "graph.graphml")
    assert list(graph.nodes(data="name")) == list(zip(SHOWN, SHOWN, strict=True))


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_r_reads_the_table_with_its_defaults(tmp_path):
    write_folder(awkward_result(), tmp_path)
    script = (
        'e <- read.delim("edges.tsv"); stopifnot(is.logical(e$conflict), is.double(e$p_value)); writeLines(e$source)'
    )
    environment = os.environ | {"LC_ALL": "C.UTF-8"}
    output = subprocess.check_output(["Rscript", "-e", script], cwd=tmp_path, env=environment, encoding="utf-8")
    assert output.splitlines() == IN_TABLE[:-1]


def test_graphml_is_the_networkx_graph_with_evidence(result, tmp_path):
    write_folder(result, tmp_path)
    graph, expected = networkx.read_graphml(tmp_path / "graph.graphml"), result.to_networkx()
    assert list(graph) == result.names and set(graph.edges) == set(expected.edges)
    for edge in result.edges().to_dict("records"):
        assert graph.edges[edge.pop("source"), edge.pop("target")] == edge
    assert graph.graph["pc_gpu_version"] == result.version
    assert json.loads(graph.graph["pc_gpu_options"]) == result.options


@pytest.mark.parametrize("name", [*FILES, "effects.tsv"])
def test_nothing_is_overwritten_unasked(result, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match=f"{name}.*overwrite"):
        write_folder(result, tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


def test_a_run_that_finished_meanwhile_is_kept(result, tmp_path, monkeypatch):
    monkeypatch.setattr(Result, "save", lambda *_: (tmp_path / "edges.tsv").write_text("theirs"))
    with pytest.raises(FileExistsError):
        write_folder(result, tmp_path)
    assert contents(tmp_path) == {"edges.tsv": b"theirs"}


def test_overwrite_clears_our_files_and_keeps_the_users(result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folder(mixed_result(0.001), ".", analyses=[analysis("effects"), analysis("alpha_path", pandas.DataFrame())])
    assert "alpha=0.001" in Path("effects.tsv").read_text() and "seed=3" in Path("effects.tsv").read_text()
    Path("causes.tsv").write_text("mine")
    Path("notes").mkdir()
    write_folder(result, ".", overwrite=True)
    assert sorted(contents(tmp_path)) == sorted([*FILES, "causes.tsv", "notes"])
    assert len(read_table("edges.tsv")) == len(result.edges())


def test_check_folder_names_the_obstacle_and_leaves_nothing(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    (tmp_path / "report.html").mkdir()
    before = contents(tmp_path)
    check_folder(tmp_path / "a" / "b", False)
    for folder in ("file", "file/below"):
        with pytest.raises(NotADirectoryError, match="file is not a folder"):
            check_folder(tmp_path / folder, True)
    with pytest.raises(IsADirectoryError, match=r"report\.html"):
        check_folder(tmp_path, True)
    monkeypatch.setattr(os, "mkdir", raising(PermissionError(errno.EACCES, "Permission denied")))
    with pytest.raises(PermissionError, match=r"cannot write results to .*: Permission denied"):
        check_folder(tmp_path / "a", True)
    assert contents(tmp_path) == before


def raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_failure_while_writing_changes_nothing(result, tmp_path, monkeypatch, error):
    write_folder(mixed_result(0.001), tmp_path / "old")
    before = contents(tmp_path)
    monkeypatch.setattr(Result, "save", raising(error))
    for folder in ("old", "new/out"):
        with pytest.raises(type(error)):
            write_folder(result, tmp_path / folder, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("moved", [False, True])
def test_interrupt_at_any_move_restores_the_earlier_run(result, tmp_path, monkeypatch, moved):
    write_folder(mixed_result(0.001), tmp_path, analyses=[analysis("effects")])
    before, replace = contents(tmp_path), os.replace
    for fatal in range(10):  # five files out and five in

        def interrupted(start, end, fatal=fatal, moves=count()):  # noqa: B008
            stop = tmp_path in (Path(start).parent, Path(end).parent) and next(moves) == fatal
            if moved or not stop:
                replace(start, end)
            if stop:
                raise KeyboardInterrupt

        monkeypatch.setattr(os, "replace", interrupted)
        with pytest.raises(KeyboardInterrupt):
            write_folder(result, tmp_path, overwrite=True, analyses=[analysis("causes")])
        assert contents(tmp_path) == before


def test_interrupt_while_deleting_the_earlier_run_leaves_only_the_new(result, tmp_path, monkeypatch):
    write_folder(mixed_result(0.001), tmp_path)

    def interrupted(*_, **__):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "unlink", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_folder(result, tmp_path, overwrite=True)
    assert sorted(contents(tmp_path)) == FILES
    assert len(read_table(tmp_path / "edges.tsv")) == len(result.edges())


@pytest.mark.parametrize("names", [["edges"], ["effects", "effects"]])
def test_analyses_cannot_replace_other_files(result, tmp_path, names):
    with pytest.raises(ValueError, match="different names"):
        write_folder(result, tmp_path, analyses=[analysis(name) for name in names])


@pytest.mark.parametrize(("around", "radius"), [("X3", 1), (["X1", 5], 2), (range(40), 0), ("X3", 0)])
def test_plot_draws_each_edge_as_it_is(result, around, radius):
    ax = plot_neighbourhood(result, around, radius, Figure().subplots())
    keys, graph = [around] if isinstance(around, str) else around, result.to_networkx()
    centres = (key if isinstance(key, str) else result.names[key] for key in keys)
    genes = {gene for centre in centres for gene in networkx.ego_graph(graph, centre, radius, undirected=True)}
    names = {text.get_position(): text.get_text() for text in ax.texts}
    assert set(names.values()) == genes
    drawn = {
        (
            *(names[tuple(end)] for end in patch._posA_posB),
            "directed" if isinstance(patch.get_arrowstyle(), ArrowStyle.CurveFilledB) else "undirected",
            patch.get_linestyle() == "--",
        )
        for patch in ax.patches
    }
    edges = result.edges()[["source", "target", "type", "conflict"]]
    assert drawn == {edge for edge in edges.itertuples(index=False, name=None) if genes >= set(edge[:2])}


def test_plot_shows_names_as_text():
    ax = plot_neighbourhood(awkward_result(), ("a", 1), 20, Figure().subplots())
    ax.figure.savefig(io.BytesIO())
    assert [text.get_text() for text in ax.texts] == SHOWN


def test_plot_refuses_what_it_cannot_draw(result, monkeypatch):
    monkeypatch.setattr(plot, "MOST_NODES", 10)
    for around, radius, message in [("X3", 9, "too many"), ([], 1, "at least one"), ("X3", -1, "radius")]:
        with pytest.raises(ValueError, match=message):
            plot_neighbourhood(result, around, radius)
    with pytest.raises(KeyError, match="TP53"):
        plot_neighbourhood(result, "TP53")
