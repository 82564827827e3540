"""Formats other than plain text tables."""

import datetime
import gzip
import json
import os
import pickle
import tracemalloc
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

from pc_gpu import PCWarning
from pc_gpu.reading import read, read_table
from tests.test_reading import STORED, assert_clean

REAL = Path(os.environ.get("PC_GPU_DATA", ""), "files")
EXPECTED = json.loads((REAL / "expected.json").read_text()) if (REAL / "expected.json").exists() else {}

GEO = """!Series_title\t"A study"

!Sample_title\t"one"\t"two"
!Sample_characteristics_ch1\t"age: 58"\t"sex: m"
!Sample_characteristics_ch1\t"sex: f"\t""
!series_matrix_table_begin
"ID_REF"\t"GSM1"\t"GSM2"
20\t1.5\t
7\tnull\t-2
!series_matrix_table_end
"""
GCT = "#1.3\n2\t2\t2\t1\nid\tsymbol\tweight\ta\tb\ndose\tna\tna\t1\t10\n1\tA\t9\t1\t2\n2\tB\t8\t3\t4\n"


@pytest.mark.filterwarnings("ignore:repeated variable names")
@pytest.mark.parametrize("name", EXPECTED)
def test_real_files(name):
    expected, frame = EXPECTED[name], read(REAL / name)
    values = frame.to_numpy(float)
    assert frame.attrs["direction"].startswith(f"variables in {expected['variables_in']}")
    assert frame.shape == (expected["n_samples"], expected["n_variables"])
    assert frame.columns[0] == expected["first_variable"]
    assert frame.columns.is_unique
    assert np.isnan(values).sum() == expected["missing_cells"]
    assert (np.nanmin(values, axis=0) == np.nanmax(values, axis=0)).sum() == expected["constant_variables"]
    assert np.nansum(values) == pytest.approx(expected["sum"], abs=1e-4)


def test_geo(tmp_path):
    path = tmp_path / "series_matrix.txt"
    path.write_text(GEO)
    table = read_table(path)
    assert (table.variables, table.samples) == (["20", "7"], ["GSM1", "GSM2"])
    np.testing.assert_array_equal(table.values, [[1.5, np.nan], [np.nan, -2]])
    assert table.annotations["sex"].to_dict() == {"GSM1": "f", "GSM2": "m"}
    np.testing.assert_array_equal(table.annotations["age"], [58, np.nan])


def test_gct(tmp_path):
    path = tmp_path / "table.gct"
    path.write_text(GCT)
    table = read_table(path)
    assert (table.variables, table.values.tolist()) == (["1", "2"], [[1, 3], [2, 4]])
    assert table.annotations["dose"].to_dict() == {"a": 1, "b": 10}
    with pytest.raises(ValueError, match="GCT has its variables in rows"):
        read(path, "columns")


@pytest.mark.parametrize(
    ("text", "form"),
    [
        ("# Program\nGeneid Chr Start End Strand Length a b\ng1 1 5 9 + 4 1 2\ng2 1;1 5;7 6;9 +;+ 3 3 4", "feature"),
        ("g1 1 2\ng2 3 4\n__no_feature 70 90\n", "HTSeq"),
        ("N_unmapped 70 90\ng1 1 2\ng2 3 4\n", "HTSeq"),
    ],
)
def test_counting_tools(tmp_path, text, form):
    (tmp_path / "counts").write_text(text.replace(" ", "\t"))
    table = read_table(tmp_path / "counts")
    assert (table.variables, table.values.tolist()) == (["g1", "g2"], [[1, 3], [2, 4]])
    assert table.format.startswith(form)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", GEO[: GEO.index("7\t")], "cut short"),
        ("a.txt", GEO.replace("20\t1.5\t\n7\tnull\t-2\n", ""), "supplementary files"),
        ("a.gct", GCT[: GCT.rindex("2\tB")], "announces 2 rows"),
        ("a.gct", "#1.2\n", "line 2"),
        ("a.xlsx", "text", "not what its name says"),
        ("a.h5ad", "text", "not what its name says"),
        ("a.parquet", "text", "Parquet"),
        ("a.npy", "some other text", "magic string"),
        ("a.rds", "text", "not read"),
        ("a.h5ad.gz", "text", "gunzip"),
    ],
)
def test_broken_files(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        read(tmp_path / name, "rows")


def test_workbook(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Made in", 2020]}).to_excel(book, sheet_name="notes", index=False)
        STORED.to_excel(book, sheet_name="TPM", startrow=2, startcol=1)
    assert_clean(read(path))
    with pd.ExcelWriter(path, mode="a") as book:
        STORED.rename({"NA": datetime.datetime(2020, 3, 1)}).to_excel(book, sheet_name="dates")
    for sheet in (None, "absent"):
        with pytest.raises(ValueError, match=r"has the sheets notes, TPM, dates.*--sheet"):
            read(path, sheet=sheet)
    with pytest.warns(PCWarning, match="into dates: 2020-03-01$"):
        assert read(path, sheet="dates").shape == (4, 30)


def test_parquet(tmp_path):
    path = tmp_path / "table.parquet"
    for stored in (STORED, STORED.T, STORED.reset_index(names="gene"), STORED.assign(length=3)):
        stored.to_parquet(path)
        assert_clean(read(path))
    STORED.astype("float32").set_axis(pd.Index(list(range(90, 0, -3)), name="Kennung")).to_parquet(path)
    table = read_table(path, "rows")
    assert (table.values.shape, table.values.dtype, table.variables[0]) == ((4, 30), np.float32, "90")


def test_npy(tmp_path):
    path = tmp_path / "table.npy"
    np.save(path, STORED)
    np.testing.assert_array_equal(read(path, "rows"), STORED.T)
    with pytest.raises(ValueError, match="--variables"):
        read(path)
    np.save(path, np.ones(3))
    with pytest.raises(ValueError, match="not a matrix"):
        read(path, "rows")


def test_nothing_is_unpickled(tmp_path, monkeypatch):
    np.save(tmp_path / "objects.npy", np.array([[{}]]))
    monkeypatch.setattr(pickle, "load", pytest.fail)
    with pytest.raises(ValueError, match="Object arrays"):
        read(tmp_path / "objects.npy", "rows")


def test_10x(tmp_path):
    with pytest.raises(ValueError, match="without a matrix"):
        read(tmp_path)
    with gzip.open(tmp_path / "GSM1_matrix.mtx.gz", "wb") as file:
        io.mmwrite(file, sparse.coo_array([[0, 1.5], [9, 9], [2, 0]]))
    features = "E1\tNA\tGene Expression\nE2\tCD3\tAntibody Capture\nE3\tMYC\tGene Expression\n"
    (tmp_path / "GSM1_features.tsv.gz").write_bytes(gzip.compress(features.encode()))
    with pytest.raises(ValueError, match="no GSM1_barcodes"):
        read(tmp_path)
    (tmp_path / "GSM1_barcodes.tsv").write_text("A-1\n")
    with pytest.raises(ValueError, match="3 genes and 1 barcodes"):
        read(tmp_path)
    (tmp_path / "GSM1_barcodes.tsv").write_text("A-1\nC-1\n")
    frame = read(tmp_path)
    assert frame.sparse.to_dense().to_dict() == {"NA": {"A-1": 0, "C-1": 1.5}, "MYC": {"A-1": 2, "C-1": 0}}
    assert frame.attrs["set_aside"] == ["other feature types: Antibody Capture"]


def test_h5ad(tmp_path):
    path = tmp_path / "cells.h5ad"
    data = anndata.AnnData(STORED.T, layers={"counts": sparse.csc_matrix(np.eye(4, 30))})
    data.obs["batch"] = list("aabb")
    data.raw = data
    data[:, :5].copy().write_h5ad(path)
    pd.testing.assert_frame_equal(read(path), STORED.T.iloc[:, :5])
    assert_clean(read(path, layer="raw"))
    table = read_table(path, layer="counts")
    np.testing.assert_array_equal(table.values.toarray(), np.eye(4, 5))
    assert table.annotations.loc["heart", "batch"] == "b"
    with pytest.raises(ValueError, match=r"no layer 'logs'.*raw, counts"):
        read(path, layer="logs")


def test_a_sparse_matrix_is_never_dense(tmp_path):
    matrix = sparse.random_array((20_000, 500), density=0.001, format="csr", random_state=0)
    anndata.AnnData(matrix).write_h5ad(tmp_path / "cells.h5ad")
    tracemalloc.start()
    frame = read(tmp_path / "cells.h5ad")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 20_000 * 500 / 5
    assert set(frame.dtypes) == {pd.SparseDtype(float, 0)}
    assert (frame.sparse.to_coo() != matrix).nnz == 0
