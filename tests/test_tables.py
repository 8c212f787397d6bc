from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from martdsl import MartError, tables

CLEAN = "t,y,label\n0.5,-1.25,cat\n1,0.002,\n1.5,3,NA\n"
AS_SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 't,y,label\n"0,5","-1,25",cat\n1,"0,002",\n"1,5",3,NA\n',
    "tabs": CLEAN.replace(",", "\t"),
    "spaces around cells": CLEAN.replace(",", " , "),
    "empty rows": "\n,,\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Readings of 3 May, site 2\n\n" + CLEAN,
    "padded title": "Readings,,\n2024,,\n,,\n" + CLEAN,
    "upper case": CLEAN.replace("t,y,label", "T,Y,Label"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "typographic minus": CLEAN.replace("-", "−"),
    "pandas index": ",t,y,label\n0,0.5,-1.25,cat\n1,1,0.002,\n2,1.5,3,NA\n",
    "numpy header": "# " + CLEAN,
}


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "data.csv"

    return save


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_table_reads_the_same_however_it_was_saved(saved, form):
    table = tables.read_table(saved(AS_SAVED[form]))
    assert len(table.columns) == 3
    np.testing.assert_array_equal(tables.numbers(table, ["t", "y"]), [[0.5, -1.25], [1, 0.002], [1.5, 3]])
    assert tables.labels(table, "label").tolist() == ["cat", "", "NA"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1\n2.5\n", [1, 2.5]),
        ("weight\n1,5\n2\n-3,25\n", [1.5, 2, -3.25]),
        ("A title\n\nweight\n1\n2\n", [1, 2]),
        ("weight,\n1,\n2,\n", [1, 2]),
        ("The matrix,,\n1,2,3\n", [[1, 2, 3]]),
        ("The matrix\n1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("0,1\n1,0.5\n", [[0, 1], [1, 0.5]]),
        ("0\n0.5\n1\n", [0, 0.5, 1]),
        ("a,b\n1,2\n", [[1, 2]]),
        ("1.0e+00 2.0e+00\n 3.0e-01  4.0e+00\n", [[1, 2], [0.3, 4]]),
        ("1,5;2\n3;4,25\n", [[1.5, 2], [3, 4.25]]),
    ],
)
def test_an_array_needs_no_header(saved, text, expected):
    np.testing.assert_array_equal(tables.read_array(saved(text)), expected)
    assert tables.read_array(saved(text)).shape == np.shape(expected)


@pytest.mark.parametrize("text", ["x\nm\n1\n2.5\n", "Lengths\n\nX\n[m]\n1\n2,5\n", "Lengths\nx\n1\n2.5\n"])
def test_a_lone_column_is_found_under_a_title_or_above_its_units(saved, text):
    assert tables.numbers(tables.read_table(saved(text)), ["x"]).tolist() == [[1], [2.5]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"x" "y"\n"1" 0.5 -1\n"2" 1.5 2\n', [[0.5, -1], [1.5, 2]]),
        ('"x" "y"\n"Mazda RX4" 0.5 -1\n"Fiat 128" 1.5 2\n', [[0.5, -1], [1.5, 2]]),
        ('"x","y"\n"7",0.5,-1\n"3",1.5,2\n', [[0.5, -1], [1.5, 2]]),
        ('"x";"y"\n"1";0,5;-1\n"2";1,5;2\n', [[0.5, -1], [1.5, 2]]),
        ("x\ty\n1\t0.5\t-1\n2\t1.5\t2\n3\t0\t0\n", [[0.5, -1], [1.5, 2], [0, 0]]),
        ('"x"\n"1" 0.5\n"2" 1.5\n', [[0.5], [1.5]]),
        ('"x"\n"1",5\n"2",15\n', [[5], [15]]),
    ],
)
def test_the_row_names_of_r_are_not_a_column(saved, text, expected):
    table = tables.read_table(saved(text))
    assert list(table.columns) == ["x", "y"][: len(expected[0])]
    assert tables.numbers(table, table.columns).tolist() == expected
    assert tables.read_array(saved(text)).tolist() == np.squeeze(expected).tolist()


def test_row_names_go_with_a_last_column_of_text(saved):
    table = tables.read_table(saved('"x" "kind"\n"1" 0.5 "a b"\n"2" 1.5 "c"\n'))
    assert (tables.numbers(table, ["x"]).tolist(), tables.labels(table, "kind").tolist()) == (
        [[0.5], [1.5]],
        ["a b", "c"],
    )


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("values", [[[1.5, 2.0], [3.0, 4.25]], [[5, 6, 7], [8, 9, 10]], [0.5, 1.0, 2.0]])
def test_the_default_header_of_pandas_is_never_a_row_of_data(tmp_path, values, suffix):
    frame, path = pd.DataFrame(values), tmp_path / f"data{suffix}"
    write = frame.to_csv if suffix == ".csv" else frame.to_excel
    write(path)
    assert tables.read_array(path).tolist() == values
    write(path, index=False)
    assert tables.read_table(path).to_numpy().tolist() == frame.to_numpy().tolist()
    with pytest.raises(MartError, match=r"ambiguous: line 1.*the header that pandas writes"):
        tables.read_array(path)


def test_a_run_in_format_1_reads_its_tables_as_it_did(saved):
    with tables.as_in_format_1():
        assert tables.read_array(saved("0\n1\n2\n")).tolist() == [0, 1, 2]
        assert tables.read_array(saved("x\n1,250\n2\n")).tolist() == [1.25, 2]


@pytest.mark.parametrize(
    ("spelt", "expected"),
    [
        (["1.1", "1.10", "007", "7", ""],) * 2,
        (["7", "", "TRUE", "true", "1e3", "1000"],) * 2,
        (["7.0", "", "8.0"], ["7", "", "8"]),
    ],
)
def test_labels_keep_their_spelling(saved, spelt, expected):
    table = tables.read_table(saved("x,kind\n\n" + "".join(f"0.5,{label}\n,\n" for label in spelt)))
    assert tables.labels(table, "kind").tolist() == expected


def test_a_workbook_reads_as_its_csv_would(tmp_path):
    rows = [
        ["Readings", None, None],
        [None] * 3,
        ["t", "y", "label"],
        [datetime(2024, 1, 31), 0.1 + 0.25, "007"],
        [datetime(2024, 2, 2, 12), None, 7],
    ]
    pd.DataFrame(rows).to_excel(tmp_path / "data.xlsx", header=False, index=False, startcol=1)
    table = tables.read_table(tmp_path / "data.xlsx")
    assert (tables.times(table, "t").tolist(), tables.labels(table, "label").tolist()) == ([0, 2.5], ["007", "7"])
    np.testing.assert_array_equal(tables.numbers(table, ["y"], missing=True), [[0.35], [np.nan]])
    with pytest.raises(MartError, match=r"data\.xlsx, line 5: column 'y' is blank"):
        tables.read_column(tmp_path / "data.xlsx", "y")


@pytest.mark.parametrize("array", [np.arange(3), np.eye(2, dtype=">f4"), np.array([[0, 1], [np.pi, 1e-300], [2, 3]])])
def test_an_npy_file_is_read_exactly(tmp_path, array):
    np.save(tmp_path / "data.npy", array)
    assert tables.read_array(tmp_path / "data.npy").tolist() == array.tolist()


def test_the_fields_of_an_npy_file_are_columns(tmp_path):
    np.save(tmp_path / "data.npy", np.array([(1.5, "a"), (2.5, "b")], [("x", float), ("kind", "U1")]))
    assert tables.read_column(tmp_path / "data.npy", "x").tolist() == [1.5, 2.5]
    assert tables.labels(tables.read_table(tmp_path / "data.npy"), "kind").tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((2, 2, 2)), "shape"),
        (np.array([1j]), "complex"),
        (np.array([{}]), "allow_pickle"),
        ([np.nan], "blank"),
    ],
)
def test_an_npy_file_that_is_no_table_is_refused(tmp_path, array, message):
    np.save(tmp_path / "data.npy", array)
    with pytest.raises(MartError, match=message):
        tables.read_array(tmp_path / "data.npy")


@pytest.mark.parametrize("name", ["data.npy", "data.xlsx"])
@pytest.mark.parametrize("content", ["", "1,2\n3,4\n5,6\n"])
def test_a_wrong_suffix_is_refused(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(MartError, match="not a readable table"):
        tables.read_array(tmp_path / name)


def test_dates_are_days_since_the_first_row_and_readings_may_be_missing(saved):
    table = tables.read_table(saved("t,y\n2024-02-28,NA\n2024-03-01T06:00,\n2024-03-02 01:00+01:00,3\n"))
    assert tables.times(table, "t").tolist() == [0, 2.25, 3]
    np.testing.assert_array_equal(tables.numbers(table, ["y"], missing=True)[:, 0], [np.nan, np.nan, 3])
    for wrong in ("2024-02-30", "2025", "01/02/2024"):
        with pytest.raises(MartError, match=f"line 3: column 't' holds '{wrong}', where a date"):
            tables.times(tables.read_table(saved(f"t,y\n2024-01-01,1\n{wrong},2\n")), "t")
    with pytest.raises(MartError, match="holds 'oops'"):
        tables.numbers(tables.read_table(saved("t,y\n1,oops\n2,NA\n")), ["y"], missing=True)


def test_the_exact_spelling_of_a_column_wins(saved):
    table = tables.read_table(saved("t,T\n1,300\n"))
    assert tables.numbers(table, ["T", "t"]).tolist() == [[300, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of numbers"),
        ("x,y\n", "no rows of numbers"),
        ("x,y\n1,2\n\n3,oops\n", "line 4: column 'y' holds 'oops'"),
        ("x,y\n1,2\n3,\n", "line 3: column 'y' is blank"),
        ("x,y\n1,2\n3,inf\n", "line 3: column 'y' holds 'inf'"),
        ("x,y\n1,2\n2,3\n3,4,5\n", "line 4"),
        ("x\nNaN\n1\n", "line 2: column 'x' holds 'NaN'"),
        ("x,y\ns,m\n1,2\n", "line 2: column 'x' holds 's'"),
        ("x\n(0.25)\n0.5-\n1\n", r"line 2: column 'x' holds '\(0.25\)'"),
        ("x\nabout -0.25\n1\n", "line 2: column 'x' holds 'about -0.25'"),
        ("x,y\nP1,2\nP2,3\n", "no row has a number there"),
        ("x,x\n1,2\n", "two columns are named 'x'"),
        ("x,z\n1,2\n", "no column 'y'"),
        ('x,y\n"1,234",2\n', "decimal comma or a thousands separator"),
        ('x\n"1,250"\n"2,500"\n980\n', "decimal comma or a thousands separator"),
        ("x\n1,250\n2,500\n980\n", "decimal comma or a thousands separator"),
        ('"1,250"\n"2,500"\n980\n', "decimal comma or a thousands separator"),
        ("x y\n3 0.5 1\n7 1.5 2\n", "a title, or a header that leaves out a column of row numbers"),
        ("x;y\n1,5;2\n1.234;3\n", "line 3 has '1.234' among numbers with decimal commas"),
        ("x,y\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_faulty_or_ambiguous_table_is_refused_with_its_cause(saved, text, message):
    with pytest.raises(MartError, match=message):
        tables.numbers(tables.read_table(saved(text)), ["x", "y"])


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(MartError, match=r"absent\.csv: no such file"):
        tables.read_table(tmp_path / "absent.csv")
