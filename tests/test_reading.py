"""Plain tables, as people save them."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest

from pc_gpu import PCWarning
from pc_gpu.reading import read, read_table

GENES = ["NA", "007", *(f"ENSG{number:011}" for number in range(28))]
SAMPLES = ["liver", "lung", "heart", "kidney"]
STORED = pd.DataFrame(np.random.default_rng(0).lognormal(3, 2, (30, 4)).round(2), GENES, SAMPLES)
CLEAN = STORED.to_csv(index_label="gene")
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
BODY = "".join(ROWS)


@pytest.fixture
def save(tmp_path):
    def write(text, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


def assert_clean(frame):
    pd.testing.assert_frame_equal(frame, STORED.T, check_exact=True)


def with_columns(**columns):
    return STORED.assign(**columns)[[*columns, *SAMPLES]].to_csv(index_label="gene")


def with_row(text, place=20):
    return "".join([HEADER, *ROWS[:place], text, *ROWS[place:]])


SAME = {
    "clean": CLEAN,
    "tabs": STORED.to_csv(sep="\t"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "write.csv": STORED.to_csv(quoting=2),
    "write.csv2": STORED.to_csv(sep=";", decimal=",", quoting=0),
    "quoted decimal commas": STORED.to_csv(decimal=","),
    "write.table": STORED.to_csv(sep=" ", quoting=2, index_label=False),
    "write.table with tabs": STORED.to_csv(sep="\t", index_label=False),
    "write.table with row numbers": STORED.reset_index(names="gene").to_csv(index_label=False),
    "pandas row numbers": STORED.reset_index(names="gene").to_csv(),
    "pandas index name row": "," + ",".join(SAMPLES) + "\ngene,,,,\n" + BODY,
    "aligned": STORED.to_string(),
    "all quoted": STORED.to_csv(quoting=1),
    "spaces after commas": CLEAN.replace(",", ", "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + BODY.replace("\n", ",\n"),
    "trailing separator in the header": HEADER.replace("\n", ",\n") + BODY,
    "title": "Table S1, expression of all genes\n\n" + CLEAN,
    "padded title": "Table S1,,,,\nRows,30,,,\n,,,,\n" + CLEAN,
    "comments": "# made by a tool, version 2\n# on Monday\n" + CLEAN,
    "header as a comment": "#" + CLEAN,
    "groups above": ",case,case,control,control\n" + CLEAN,
    "units below": HEADER + ",TPM,TPM,TPM,TPM\n" + BODY,
    "empty rows": with_row("\n,,,,\n  \n") + "\n\n",
    "names last": STORED.assign(gene=GENES).to_csv(index=False),
    "total": CLEAN + "Total,1,2,3,4\n",
    "unnamed total": CLEAN + "," + ",".join(map(str, STORED.sum())) + "\n",
    "description": with_columns(description='kinase, "type 1"\nputative'),
    "lengths and ids": with_columns(**{"Gene length (bp)": range(500, 530), "EntrezID": range(30), "chr": 1}),
    "a row of batches": with_row("batch,1,1,2,2\n", 0),
    "statistics": with_columns(baseMean=1.5, log2FoldChange=-0.5, padj=0.01),
}


@pytest.mark.parametrize("kind", SAME)
def test_reads_like_the_clean_file(save, kind):
    assert_clean(read(save(SAME[kind])))


REFUSED = {
    "stray text": (with_row("x,1,oops,3,4\n"), "'oops' in row 'x', column 'lung' is not a number"),
    "stray text in the first row": (with_row("x,1,oops,3,4\n", 0), "'oops' in row 'x'"),
    "text in most of the first row": (with_row("x,ND,ND,ND,4\n", 0), "'ND' in row 'x'"),
    "mostly text": (STORED.assign(lung=["ND"] * 28 + [1, 2]).to_csv(), "'ND' in row 'NA', column 'lung'"),
    "percentages": (STORED.assign(lung="12%").to_csv(), "'12%'"),
    "spreadsheet error": (with_row("x,1,#DIV/0!,3,4\n"), "#DIV/0!"),
    "header again": (with_row(HEADER), "'liver' in row 'gene'"),
    "thousands": (with_row('x,1,"1,234.5",3,4\n'), "thousands separator"),
    "only thousands": ('gene,a,b\nx,"1,234",5\ny,7,"12,500"\n', "thousands separator"),
    "German thousands": ("gene;a;b\nx;1.234;5\ny;7;12.500\n", "thousands separator"),
    "both decimal marks": (with_row('x,1,"2,5",3,4\n'), "decimal mark"),
    "short row": (with_row("x,1,2,3\n"), "line 22 has 4 field"),
    "short first row": (with_row("x,1\n", 0), "line 2 has 2 field"),
    "long row": (with_row("x,1,2,3,4,5\n"), "line 22 has 6 field"),
    "cut short": (CLEAN + "x,1,2", "line 32 has 3 field"),
    "open quote": (STORED.assign(note="a").to_csv().replace(",a\n", ',"a\n', 1), "line 2 has a quote"),
    "name missing": ("gene,a,b,c\n" + BODY, "the header on line 1 has 4 fields, but the rows have 5"),
    "names missing": ("gene,a,b\n" + BODY, "the header on line 1 has 3 fields"),
    "shifted header": ("a,b,c,d,\n" + BODY, "column 5 has numbers, but no heading"),
    "two headers": ("id,a,b,c,d\n" + CLEAN, "lines 1 and 2 both look like a header"),
    "header or data": ("Time,0,2,4,8\nfoo,1,5,2,3\nbar,2,2,2,7\n", "line 1 may be data or a header"),
    "one sample": ("ENSG00000000003\t5\nENSG00000000005\t7\n__no_feature\t9\n", "1 column"),
    "long": (STORED.rename_axis(index="gene", columns="sample").stack().to_csv(), "pivot"),
    "no rows": (HEADER, "no table of numbers"),
    "empty": ("\n", "is empty"),
    "UTF-16": (CLEAN.encode("utf-16"), "not UTF-8"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_names_the_file_and_the_cause(save, kind):
    text, cause = REFUSED[kind]
    path = save(text)
    with pytest.raises(ValueError, match=re.escape(cause)) as caught:
        read(path)
    assert str(caught.value).startswith(f"{path}: ")
    assert "\n" not in str(caught.value)


def test_gzip(save):
    packed = gzip.compress(CLEAN.encode())
    assert_clean(read(save(packed, "table.CSV.GZ")))
    for damaged in (packed[:-20], CLEAN):
        with pytest.raises(ValueError, match="cut short, damaged"):
            read(save(damaged, "table.csv.gz"))


def test_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        read(tmp_path / "absent.csv")


def test_missing_values_are_nan(save):
    frame = read(save(with_row("x,,NA,NaN,#N/A\ny,1,,3,\n", 0)))
    np.testing.assert_array_equal(frame[["x", "y"]].T, [[np.nan] * 4, [1, np.nan, 3, np.nan]])


def test_says_what_was_decided(save):
    attrs = read(save("A title\n" + with_columns(symbol="x") + "Total,x,1,2,3,4\n")).attrs
    assert attrs["direction"] == "variables in rows, because the rows are named like genes (ENSG00000000000)"
    assert attrs["set_aside"] == ["lines above the data: 1", "annotation columns: symbol", "summary rows: Total"]


@pytest.mark.parametrize(
    ("corner", "rows", "columns", "variables"),
    [
        ("Gene symbol", "a b c", "d e f", "rows"),
        ("Sample ID", "a b c", "d e f", "columns"),
        ("", "Actb Gapdh Rpl7", "d e f", "rows"),
        ("", "a b c", "1007_s_at 1053_at 117_at", "columns"),
        ("", "a b c", "GSM1 GSM2 GSM3", "rows"),
        ("", "AAACCTGAGAAGGCCT-1 AAACCTGAGACAGACC-1 AAACCTGAGATAGTCA-1", "d e f", "columns"),
        ("sample", "TP53 MYC EGFR", "TCGA-01 TCGA-02 TCGA-03", "rows"),
        ("gene", "a b c", "0 2 4", "rows"),
        ("sample", "a b c", "7157 4609 1956", "columns"),
        ("", "a b c", "d e f", None),
        ("id", "CD4 CD8 CD14", "d e f", None),
        ("", "Rab1 Rab2 Rab3", "d e f", None),
        ("gene", "GSM1 GSM2 GSM3", "d e f", None),
        ("", "TP53 MYC EGFR", "ACTB GAPDH B2M", None),
        ("", "1 2 3", "WT_1 WT_2 KO_1", None),
    ],
)
def test_direction(save, corner, rows, columns, variables):
    stored = pd.DataFrame(STORED.to_numpy()[:3, :3], rows.split(), columns.split())
    path = save(stored.to_csv(index_label=corner))
    if variables is None:
        with pytest.raises(ValueError, match=r"--variables.*variables="):
            read(path)
    else:
        pd.testing.assert_frame_equal(read(path), stored.T if variables == "rows" else stored)


def test_a_given_direction_wins_with_a_warning(save):
    with pytest.warns(PCWarning, match="as asked, but the rows are named like genes"):
        pd.testing.assert_frame_equal(read(save(CLEAN), "columns"), STORED)
    with pytest.raises(ValueError, match="variables must be"):
        read(save(CLEAN), "genes")


def test_the_first_gene_is_not_taken_for_a_header(save):
    frame = read(save(STORED[2:].round().astype(int).to_csv(header=False)))
    assert list(frame.columns) == GENES[2:]
    assert list(frame.index) == ["1", "2", "3", "4"]


@pytest.mark.parametrize("whole", [False, True])
def test_bare_numbers(save, whole):
    stored = STORED.round().astype(int) if whole else STORED
    path = save(stored.to_csv(header=False, index=False, sep=" "))
    np.testing.assert_array_equal(read(path, "columns"), stored)
    with pytest.raises(ValueError, match="which way round"):
        read(path)


def test_default_column_numbers_are_a_header(save):
    values = STORED.round().astype(int).to_numpy()
    for index in (False, True):
        np.testing.assert_array_equal(read(save(pd.DataFrame(values).to_csv(index=index)), "columns"), values)


def test_samples_in_rows_keep_their_annotations(save):
    stored = STORED.set_axis(["GC", "START", "MAX", "IDS"], axis=1).assign(batch=[1, 2] * 15, sex=["f", "m"] * 15)
    table = read_table(save(stored.set_axis(range(130, 100, -1)).to_csv(index_label="patient")))
    assert table.variables == ["GC", "START", "MAX", "IDS"]
    assert table.samples[0] == "130"
    assert table.annotations.loc["129"].to_dict() == {"batch": 2, "sex": "m"}


@pytest.mark.parametrize("heading", ["", "entrez", "GeneID", "Kennung"])
def test_numeric_ids_are_names(save, heading):
    ids = np.random.default_rng(1).permutation(9000)[:30].astype(str)
    frame = read(save(STORED.set_axis(ids).to_csv(index_label=heading)), "rows")
    assert list(frame.columns) == list(ids)
    assert list(frame.index) == SAMPLES


def test_unheaded_ids_leave_the_direction_open(save):
    with pytest.raises(ValueError, match="which way round"):
        read(save(STORED.set_axis(range(900, 0, -30)).to_csv(index_label="Kennung")))


def test_measurements_under_a_heading_for_names(save):
    stored = STORED.set_axis(["mRNA", "protein", "cells", "+"], axis=1)
    assert list(read(save(stored.to_csv(index=False))).columns) == ["mRNA", "protein", "cells", "+"]


def test_a_header_of_numbers_below_groups(save):
    assert list(read(save(",a,a,b,b\ngene,1,2,3,4\n" + BODY)).columns) == GENES


@pytest.mark.parametrize("corner", ["", False])
def test_two_samples_beside_numeric_ids(save, corner):
    stored = STORED.iloc[:, :2].set_axis([str(number) for number in range(900, 0, -30)])
    pd.testing.assert_frame_equal(read(save(stored.to_csv(index_label=corner)), "rows"), stored.T)


def test_savetxt(tmp_path):
    np.savetxt(tmp_path / "table.txt", STORED, header=" ".join(SAMPLES))
    pd.testing.assert_frame_equal(read(tmp_path / "table.txt").set_axis(GENES), STORED)


def test_ids_among_counts_are_not_guessed(save):
    counts = STORED.round().astype(int).set_axis(range(900, 0, -30))
    with pytest.raises(ValueError, match="may hold gene ids or a sample"):
        read(save(counts.to_csv(index_label="Kennung")), "rows")


def test_lengths_under_an_unknown_heading(save):
    with pytest.warns(PCWarning, match="look like lengths or ids.*Laenge"):
        assert_clean(read(save(with_columns(Laenge=range(900, 930)))))


@pytest.mark.parametrize("cell", ["failed", ""])
def test_a_sample_without_numbers_is_reported(save, cell):
    with pytest.warns(PCWarning, match="hold no numbers.*lung"):
        assert list(read(save(STORED.assign(lung=cell).to_csv())).index) == ["liver", "heart", "kidney"]


def test_repeated_names(save):
    with pytest.warns(PCWarning, match="made unique.*: a$"):
        assert list(read(save("gene,s,t\na,1,2\na,3,4\na.1,5,6\na,7,9\n")).columns) == ["a", "a.2", "a.1", "a.3"]


def test_names_that_became_dates_stay_with_a_warning(save):
    with pytest.warns(PCWarning, match="into dates: 1-Mar, 2-Sep"):
        assert list(read(save("gene,s,t\n1-Mar,1,2\n2-Sep,3,4\nTP53,5,7\n")).columns) == ["1-Mar", "2-Sep", "TP53"]
