"""A table as people save it gives the same numbers as a clean one, or a message with the cause."""

import gzip
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

CLEAN = """\
site,größe,mass,drift
Añon,39.1,3750,-0.5
Brú,39.5,3800,1.25
Cala,40.3,3250,-2
Añon,36.7,13450,0.75
Brú,41,950,3.5
Cala,38.9,3625,0.1
"""
NUMBERS = [
    [39.1, 3750, -0.5],
    [39.5, 3800, 1.25],
    [40.3, 3250, -2],
    [36.7, 13450, 0.75],
    [41, 950, 3.5],
    [38.9, 3625, 0.1],
]
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def thousands(text, mark, quote=""):
    return re.sub(r"\b(\d{1,2})(\d{3})\b", rf"{quote}\1{mark}\2{quote}", text)


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "thousands points": thousands(EUROPEAN, "."),
    "thousands spaces": thousands(EUROPEAN, "\xa0"),
    "thousands commas": thousands(CLEAN, ",", '"'),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows": EUROPEAN.replace("\n", "\r\n").encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "padding": CLEAN.replace(",", " , "),
    "space after commas": CLEAN.replace(",", ", "),
    "title": "Survey of 2024, north,,,\n,,,\n" + CLEAN,
    "comments": "# exported 2024-01-01\n# rows: 6\n" + CLEAN,
    "settings above": "Operator,Ann\nTemperature,21.5\n\n" + CLEAN,
    "excel's hint": "sep=;\n" + EUROPEAN,
    "group names": "Where,Values,,\n" + CLEAN,
    "units row": f"{HEADER}\n,mm,g,-\n{BODY}",
    "empty rows": CLEAN.replace("\nBrú", "\n\n,,,\n  \nBrú") + ",,,\n\n",
    "total and note": CLEAN + "Total,235.5,28825,3.1\n\nSource: our own,,,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "row names of R": HEADER
    + "\n"
    + "".join(f"r{i},{row}\n" for i, row in enumerate(BODY.split())),
    "units in cells": re.sub(r",(\d{3,}),", r",\1 g,", CLEAN),
    "other minus signs": CLEAN.replace("-0.5", "(0.5)").replace("-2", "\N{MINUS SIGN}2"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_saved_another_way(read, content):
    X = read(content).X
    assert list(X.columns) == ["größe", "mass", "drift"]
    assert_array_equal(X, NUMBERS)


@pytest.mark.parametrize("content", [BODY, EUROPEAN.split("\n", 1)[1], "My title\n\n" + BODY])
def test_no_header_loses_no_row(read, content):
    X = read(content).X
    assert list(X.columns) == ["column 2", "column 3", "column 4"]
    assert_array_equal(X, NUMBERS)


@pytest.mark.parametrize("names", [["2019", "2020", "2021"], ["0", "1", "2"]])
def test_numbers_as_names(read, names):
    X = read(",".join(["", *names]) + "\n" + BODY).X
    assert list(X.columns) == names
    assert_array_equal(X, NUMBERS)


@pytest.mark.parametrize("index", [True, False])
def test_whole_numbers_under_pandas_own_names(read, index):
    values = [[500, 72], [640, 95], [310, 88], [720, 41]]
    assert_array_equal(read(pd.DataFrame(values).to_csv(index=index)).X, values)


def test_first_row_that_resembles_names_is_data_below_a_header(read):
    assert read(",a,b\nx,0,1\ny,0.5,2.5\nz,1.5,0.5\n").X.shape == (3, 2)


@pytest.mark.parametrize("word", ["", "NA", "n/a", " NaN ", "null", "#N/A", "?", "-", "."])
def test_spellings_of_missing(read, word):
    X = read(CLEAN.replace("39.5", word)).X
    assert_array_equal(np.argwhere(X.isna()), [[1, 0]])


def test_own_spellings_of_missing(read):
    X = read(CLEAN.replace("39.5", "lost").replace("950", "-999.0"), missing=["Lost", "-999"]).X
    assert_array_equal(np.argwhere(X.isna()), [[1, 0], [4, 1]])


def test_other_formats(read):
    frame = pd.DataFrame(NUMBERS, columns=["a", "b", "c"])
    frame.assign(when=pd.Timestamp(2024, 1, 1), tags=[["x"]] * 6).to_parquet("t.parquet")
    np.save("t.npy", np.asfortranarray(NUMBERS).astype(">f8"))
    np.save("records.npy", frame.to_records(index=False))
    np.savetxt("t.txt", NUMBERS, header="a b c")
    Path("t.CSV.GZ").write_bytes(gzip.compress(CLEAN.encode()))
    for name in ["t.parquet", "t.npy", "records.npy", "t.txt", "t.CSV.GZ"]:
        assert_array_equal(read(Path(name)).X, NUMBERS, err_msg=name)


def test_workbook(read):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in [["Title"], [], [None, "code", "a", "b", "c"]]:
        sheet.append(row)
    for code, row in zip([7, 3, 7, 3, 12, 5], NUMBERS, strict=True):
        sheet.append([None, code, *row])
    book.save("t.xlsx")
    inputs = read(Path("t.xlsx"))
    assert_array_equal(inputs.X, NUMBERS)
    assert "'Data' was read" in inputs.table.source.notes[0]
    with pytest.raises(ValueError, match=r"no sheet 'Other'.*'Data'"):
        read(Path("t.xlsx"), sheet="Other")
    sheet["D6"] = "#DIV/0!"
    book.save("t.xlsx")
    with pytest.raises(ValueError, match="Row 6, column 'b': '#DIV/0!'"):
        read(Path("t.xlsx"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("40.3", "about 40"), "Row 4, column 'größe': 'about 40' is not a number"),
        (CLEAN.replace("39.1", "oops"), "Row 2, column 'größe': 'oops'"),
        (CLEAN.replace("3250", "3_250"), "Row 4, column 'mass': '3_250'"),
        ("a,b\n<1,5\n<1,7\n<1,4\n<1,9\n2.5,3\n3.5,8\n", "Row 2, column 'a': '<1'"),
        (CLEAN.replace("3250", "inf"), "Row 4, column 'mass' is infinite"),
        (CLEAN.replace("Cala,40", "Cala,south,40"), "Row 4 has 5 cells, but the table has 4"),
        (CLEAN.replace("Cala,40", '"Cala,40'), "Row 4 has a quotation mark"),
        ("a;b\n1,250;7\n2,500;9\n4,125;3\n", "'1,250'.*--decimal"),
        ("a;b\n1.250;7\n2.500;9\n4.125;3\n", "'1.250'.*--decimal"),
        ("depth\n1,5\n2,25\n7,5\n", "Row 1 has 1 name.*--separator"),
        ("0,1,2,3\n4,1,1,2\n2,5,1,3\n1,4,2,2\n", "--header 1.*--header 0"),
        ("a,b\nx,y\nz,w\n", r"No numeric column.*a, b \(text\)"),
        (HEADER, "no rows"),
        ("", "empty"),
    ],
)
def test_refusal_names_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_options_settle_doubt(read):
    assert read("a;b\n1,250;7\n2,500;9\n", decimal=",").X["a"].tolist() == [1.25, 2.5]
    assert read("a;b\n1,250;7\n2,500;9\n", decimal=".").X["a"].tolist() == [1250, 2500]
    assert read("depth\n1,5\n2,25\n", separator=";").X["depth"].tolist() == [1.5, 2.25]
    assert len(read("0,1,2,3\n4,1,1,2\n2,5,1,3\n", header=0).X) == 3
    assert len(read("0,1,2,3\n4,1,1,2\n2,5,3,3\n", header=1).X) == 2
    assert list(read("łuk\n1.5\n2\n".encode("cp1250"), encoding="cp1250").X) == ["łuk"]


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.npy", "t.csv.gz", "t.h5ad"])
def test_damaged_file(read, name):
    with pytest.raises(ValueError, match="damaged"):
        read(b"not what the name says" * 20, name)


def test_pickled_array_is_not_opened(read):
    np.save("t.npy", np.array([{"a": 1}], object))
    with pytest.raises(ValueError, match=r"not a \.npy array of numbers"):
        read(Path("t.npy"))


def test_size_limits(read, monkeypatch):
    np.save("wide.npy", np.random.default_rng(0).random((2, 30_001)))
    with pytest.raises(ValueError, match="30,001 columns and the limit is 30,000"):
        read(Path("wide.npy"))
    monkeypatch.setattr("copulavb.io.text.MAX_LINE", 1000)
    with pytest.raises(ValueError, match="longer than the limit"):
        read("a,b\n1,2\n" + "3" * 2000)


def test_what_shows_only_in_a_later_block(read, small_blocks):
    rows = [f"{i * i % 7};{i * i % 5};" for i in range(1000)]
    rows[900:902] = ["2,5;1;4", "3;1;6,5"]
    X = read("\n".join(["a;b;c", *rows, "Total;9;9"])).X
    assert X.shape == (1000, 3)
    assert X.iloc[900:902].to_numpy().tolist() == [[2.5, 1, 4], [3, 1, 6.5]]
    rows[950] = "2;two;"
    with pytest.raises(ValueError, match="Row 952, column 'b': 'two'"):
        read("\n".join(["a;b;c", *rows]))
