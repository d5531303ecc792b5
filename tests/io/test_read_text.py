import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture
def saved(tmp_path):
    def save(text, name="a.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


def as_text(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


SAVED_AS = {
    "clean": lambda text: text,
    "tabs": lambda text: text.replace(",", "\t"),
    "aligned": lambda text: text.replace(",", " \t  ").replace("\n", " \n  "),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": lambda text: text.replace(",", " ").replace(".", ","),
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "empty rows": lambda text: text.replace("\n", "\n\n,,\n"),
    "trailing commas": lambda text: text.replace("\n", ",\n"),
    "quoted": lambda text: ('"' + text.replace(",", '","').replace("\n", '"\n"'))[:-1],
    "title": lambda text: "Survey of 3 May 2024,,\n\n" + text,
    "count": lambda text: "300\n" + text,
    "comments": lambda text: "# made with 2 scans\n" + text + "# end\n",
    "no last line end": str.rstrip,
}


@pytest.mark.parametrize("header", ["", "X,Y,Z\n", "//X,Y,Z\n"])
@pytest.mark.parametrize("change", SAVED_AS.values(), ids=SAVED_AS)
def test_text_as_people_save_it(header, change, cloud, saved, load):
    schema, rows = load(saved(change(header + as_text(cloud)), "a.txt"))
    assert_array_equal(rows.points, cloud)
    assert schema.columns == tuple("XYZ" if header else "xyz")
    assert not rows.attributes


@pytest.mark.parametrize("line", [1, 2, 150, 300])
@pytest.mark.parametrize("bad", ["1.5,oops,2.5", "1.5,2.5", "1,2,3,4", '1,"1,234.5",3'])
def test_a_bad_row_is_reported_with_its_line(line, bad, cloud, saved, refused):
    rows = as_text(cloud).splitlines()
    rows[line - 1] = bad
    refused(saved("\n".join(rows)), f"a.csv, line {line}:")


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("", "a.csv", "empty"),
        ("x,y,z\n", "a.csv", "no rows"),
        ("1.5\n2.5\n", "a.csv", "two or more"),
        ("x,y,z,w\n1,2,3\n", "a.csv", "line 1: the header names 4"),
        ("x,y,x\n1,2,3\n", "a.csv", "two columns"),
        ("a\tb\tc\n" + "1.234,5\t2.345,6\t3.456,7\n" * 3, "a.tsv", "line 2: '1.234,5'"),
        ("a\tb\n" + "1 234,5\t2 345,6\n" * 3, "a.tsv", "line 2: '1 234,5'"),
        ("3\n1 2 3\n4 5 6\n", "a.pts", "truncated"),
        ("1.5 2 3 4 5\n" * 9, "a.txt", "--columns 0,1,2 .* --columns 0,1,2,3,4 "),
        ("Longitude,Latitude,Elevation (m)\n8.5,47.3,410\n", "a.csv", "project"),
        (as_text([8.5 + i * 1e-4, 47.3 + i % 5 * 1e-4, 400 + i] for i in range(30)), "a.xyz", "project"),
    ],
)
def test_tables_that_are_refused(text, name, message, saved, refused):
    refused(saved(text, name), message)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_told_to_use_utf8(encoding, tmp_path, refused):
    (tmp_path / "a.csv").write_text("x,y,Höhe\n1,2,3\n", encoding=encoding)
    refused(tmp_path / "a.csv", "line 1.*UTF-8")


@pytest.mark.parametrize("columns", [None, list("abc")])
def test_the_index_of_pandas_is_no_coordinate(columns, cloud, tmp_path, load):
    pd.DataFrame(cloud, columns=columns).to_csv(tmp_path / "a.csv")
    assert_array_equal(load(tmp_path / "a.csv")[1].points, cloud)


def test_types_hold_over_the_whole_file(saved, load):
    text = "x,y,class,late,note\n" + '1,2,6,1,"two\nlines, 5"" wide"\n' * 3000 + ",2.5,2,0.5,\n"
    schema, rows = load(saved(text), attributes={"row": np.arange(3001)})
    assert_array_equal(rows.points[-2:], [[1, 2], [np.nan, 2.5]])
    assert rows.attributes["class"].dtype == np.int64
    assert (schema.kinds["late"], rows.attributes["late"][-1]) == ("measurement", 0.5)
    assert set(rows.attributes["note"]) == {'two\nlines, 5" wide', ""}


def test_scanner_columns_are_recognised(cloud, saved, load):
    normals = cloud / np.linalg.norm(cloud, axis=1, keepdims=True)
    assert_allclose(load(saved(as_text(np.c_[cloud, normals], " "), "a.xyz"))[1].attributes["normal"], normals)
    scan = "300\n" + as_text(([*point, -900, 10, 20, 30] for point in cloud), " ")
    schema, rows = load(saved(scan * 2, "a.pts"))
    assert_array_equal(rows.points, np.r_[cloud, cloud])
    assert schema.kinds == dict.fromkeys(["intensity", "red", "green", "blue"], "measurement")


def test_unnamed_columns_are_chosen_or_many(cloud, saved, load):
    assert_array_equal(load(saved(as_text(np.tile(cloud, 2))), columns="3,4,5")[1].points, cloud)
    assert_array_equal(load(saved(as_text(np.tile(cloud, 5))))[1].points, np.tile(cloud, 5))


def test_units_spreadsheet_errors_and_an_empty_column(saved, load):
    schema, rows = load(saved("a,b,c,remark\nm,m,m,\n#DIV/0!,2,3,\n4.5,5,6,\n"))
    assert schema.columns == ("a", "b", "c")
    assert_array_equal(rows.points, [[np.nan, 2, 3], [4.5, 5, 6]])
