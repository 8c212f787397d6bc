import numpy as np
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
    "text", ["A title\n\n# a; B\n1; 2e-3\n\n-3;4\n", "1 0.002\n -3  4\n", "a\tb\r\n1\t.002\r\n-3\t4"]
)
def test_plain_numbers_read_the_same_without_pandas(saved, monkeypatch, text):
    plain = tables.read_table(saved(text))
    monkeypatch.setattr(tables, "WORTH_PANDAS", 0)
    frame = tables.read_table(saved(text))
    assert isinstance(plain, tables.PlainTable)
    assert (plain.columns, plain.attrs) == (list(frame.columns), frame.attrs)
    for table in (plain, frame):
        assert tables.numbers(table, plain.columns).tolist() == [[1, 0.002], [-3, 4]]
        assert tables.labels(table, plain.columns[0]).tolist() == ["1", "-3"]


def test_whole_numbers_as_labels_keep_their_spelling(saved):
    table = tables.read_table(saved("x,digit\n0.1,7\n0.2,\n"))
    assert tables.labels(table, "digit").tolist() == ["7", ""]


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
