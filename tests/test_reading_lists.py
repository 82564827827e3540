"""Lists of names and pairs, and sample sheets."""

import numpy as np
import pandas as pd
import pytest

from pc_gpu import PCWarning
from pc_gpu.reading import read_names, read_pairs, read_sample_sheet


@pytest.fixture
def path(tmp_path):
    return tmp_path / "list.txt"


@pytest.mark.parametrize(
    "text",
    [
        "NA\n1-Mar\n007\nTF",
        "\ufeffRegulator\r\nNA\r\n\r\n 1-Mar \r\n007\r\nTF\r\nNA\r\n",
        "# my list\nNA\n1-Mar\n007\nTF\n",
        "My list\n\ngene\nNA\n1-Mar\n007\nTF\n",
        "NA, 1-Mar, 007, TF\n",
        "rank;Gene symbol\n1;NA\n2;1-Mar\n3;007\n4;TF\n",
        "Faktor\tWert\nNA\t1\n1-Mar\t2\n007\t3\nTF\t4\n",
        '"","x"\n"1","NA"\n"2","1-Mar"\n"3","007"\n"4","TF"\n',
        '"x"\n"1" "NA"\n"2" "1-Mar"\n"3" "007"\n"4" "TF"\n',
        ",0\n0,NA\n1,1-Mar\n2,007\n3,TF\n",
    ],
)
def test_names(path, text):
    path.write_bytes(text.encode())
    assert read_names(path) == ["NA", "1-Mar", "007", "TF"]


@pytest.mark.parametrize("names", [["gene1", "gene2"], ["gene1"], ["MYC", "7157"], ["TNF alpha", "IFN gamma"]])
def test_the_first_name_is_kept(path, names):
    path.write_text("\n".join(names))
    assert read_names(path) == names


def test_no_names(path):
    path.write_text("gene\n")
    with pytest.raises(ValueError, match=r"list\.txt: lists no names"):
        read_names(path)


@pytest.mark.parametrize(
    "text",
    [
        "TF,NA\n007,MYC\n",
        "TF NA\n007   MYC\n",
        "source\ttarget\ttype\nTF\tNA\tdirected\n007\tMYC\tdirected\n",
        "to;kind;from\nNA;x;TF\nMYC;x;007\n",
        "gene1,gene2\nTF,NA\n007,MYC\n",
        ",regulator,gene\n0,TF,NA\n1,007,MYC\n",
    ],
)
def test_pairs(path, text):
    path.write_text(text)
    assert read_pairs(path) == [("TF", "NA"), ("007", "MYC")]


@pytest.mark.parametrize("text", ["A,0\nB,1\n", "Faktor,Stufe\nA,0\nB,1\n", "tier,gene\n0,A\n1,B\n"])
def test_tiers(path, text):
    path.write_text(text)
    assert read_pairs(path) == [("A", "0"), ("B", "1")]


def test_half_a_pair(path):
    path.write_text("A,B\nC\nD,E\n")
    with pytest.raises(ValueError, match="line 2 should have two entries"):
        read_pairs(path)


@pytest.mark.parametrize(
    "text",
    [
        "sample,batch,age\nNA,b,\nother,c,1\n007,a,30.5\n",
        "Samples of 2020\nbatch;age;Sample ID\na;30,5;007\nb;NA;NA\n",
        '"batch" "age"\n"NA" "b" NA\n"007" "a" 30.5\n',
        ",values,values\nsample,batch,age\nNA,b,\n007,a,30.5\n",
    ],
)
def test_sample_sheets_align_by_name(path, text):
    path.write_text(text)
    expected = pd.DataFrame({"batch": ["a", "b"], "age": [30.5, np.nan]}, ["007", "NA"])
    pd.testing.assert_frame_equal(read_sample_sheet(path, ["007", "NA"]), expected)


def test_sample_sheet_in_a_workbook(tmp_path):
    pd.DataFrame({"age": [3, 4]}, [12, 11]).to_excel(tmp_path / "sheet.xlsx")
    assert read_sample_sheet(tmp_path / "sheet.xlsx", ["11", "12"])["age"].tolist() == [4, 3]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sample,batch\na,1\nc,2\n", "no row for the samples b"),
        ("sample,batch\na,1\nb,2\nb,3\n", "more than one row for the samples b"),
        ("sample,batch\nA,1\nB,2\n", "such as 'a'; the sheet has 'A'"),
        ("batch\n1\n2\n", "no column holds"),
        ("a,1\nb,2\n", "needs a header"),
        ("sample,batch\na,1\nc\nb,2\n", "line 3 has 1 field"),
    ],
)
def test_bad_sample_sheets(path, text, cause):
    path.write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_sample_sheet(path, ["a", "b"])


def test_unnamed_samples_go_by_position_with_a_warning(path):
    path.write_text("batch,sex\n2,f\n1,m\n")
    with pytest.warns(PCWarning, match="same order"):
        assert read_sample_sheet(path, ["1", "2"]).to_dict("list") == {"batch": [2, 1], "sex": ["f", "m"]}
    path.write_text("sample,sex\n2,f\n1,m\n")
    assert read_sample_sheet(path, ["1", "2"]).to_dict("list") == {"sex": ["m", "f"]}


def test_numbers_that_become_categories_are_reported(path):
    path.write_text("sample,age\na,31\nb,unknown\nc,50\n")
    with pytest.warns(PCWarning, match="'age' is read as categories, since 'unknown'"):
        assert read_sample_sheet(path, list("abc"))["age"].tolist() == ["31", "unknown", "50"]
