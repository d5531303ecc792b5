import json
from dataclasses import replace

import laspy
import numpy as np
import pandas as pd
import pytest
import trimesh
from numpy.testing import assert_allclose, assert_array_equal

from rmlop_dask.errors import InputError, StoreError
from rmlop_dask.io.common.table import Schema, Table
from rmlop_dask.io.outputs.writers import check_writable, write_file

SUFFIXES = [".npy", ".ply", ".las", ".laz", ".parquet", ".csv"]
HOLE = np.arange(300, dtype=np.int32) % 3 - 1


def write(path, schema, rows, **options):
    """In three pieces, one of them empty, with the schema as a store would return it."""
    attributes = rows.attributes | {"hole": HOLE, "uncertainty": np.full(300, 0.25, np.float32)}
    pieces = (
        Table(rows.points[part], {name: values[part] for name, values in attributes.items()})
        for part in (slice(0), slice(7), slice(7, None))
    )
    write_file(path, replace(schema, metadata=json.loads(json.dumps(schema.metadata))), 300, pieces, **options)
    return path


@pytest.fixture
def survey(cloud, load):
    attributes = {
        "normal": cloud / np.linalg.norm(cloud, axis=1, keepdims=True),
        "color": np.arange(900).reshape(300, 3) % 256,
        "classification": np.arange(300) % 7,
        "intensity": np.arange(300) - 100,
    }
    return load(cloud * 900 + [5e5, 5e6, 0], attributes=attributes)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("remote", [False, True])
def test_a_round_trip_keeps_millimetres_and_attributes(suffix, remote, survey, tmp_path, load):
    schema, rows = survey
    folder = f"memory://{tmp_path.name}" if remote else tmp_path / "new"
    _, again = load(write(f"{folder}/a{suffix}", schema, rows))
    assert_allclose(again.points, rows.points, rtol=0, atol=1e-4 if "la" in suffix else 0)
    if suffix != ".npy":
        assert_array_equal(again.attributes["hole"], HOLE)
        assert_array_equal(again.attributes["green"], rows.attributes["color"][:, 1] * (257 if "la" in suffix else 1))
        assert_array_equal(again.attributes["normal"], rows.attributes["normal"])
        assert_array_equal(again.attributes["classification"], rows.attributes["classification"])


def test_other_libraries_open_what_is_written(survey, tmp_path):
    schema, rows = survey
    paths = {suffix: write(tmp_path / f"a{suffix}", schema, rows) for suffix in SUFFIXES}
    assert_array_equal(np.load(paths[".npy"]), rows.points)
    mesh = trimesh.load(paths[".ply"])
    assert_array_equal(mesh.vertices, rows.points)
    assert_array_equal(mesh.colors[:, :3], rows.attributes["color"])
    for frame in (pd.read_parquet(paths[".parquet"]), pd.read_csv(paths[".csv"])):
        assert_allclose(frame[["x", "y", "z", "hole"]], np.c_[rows.points, HOLE], rtol=1e-12)
    las = laspy.read(paths[".laz"])
    assert_array_equal(las.synthetic, HOLE >= 0)
    assert_array_equal(las["intensity_"], rows.attributes["intensity"])


@pytest.mark.parametrize(("version", "point_format", "name"), [("1.2", 3, "b.laz"), ("1.4", 8, "b.las")])
def test_las_keeps_its_header_and_every_dimension(version, point_format, name, cloud, tmp_path, load):
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.scales, header.offsets = np.array([0.001, 0.001, 0.01]), np.array([5e5, 5e6, 0])
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr('PROJCS["somewhere"]'))
    header.add_extra_dim(laspy.ExtraBytesParams("depth", "i2", scales=np.array([0.1]), offsets=np.array([5.0])))
    header.add_extra_dim(laspy.ExtraBytesParams("echo", "3u2"))
    las = laspy.LasData(header)
    las.x, las.y, las.z = (cloud + header.offsets).T
    las.depth, las.echo, las.classification = cloud[:, 0], np.arange(900).reshape(300, 3), np.arange(300) % 7
    if version == "1.4":
        las.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("survey", 7, record_data=b"notes")])
    las.write(tmp_path / "a.las")
    once = write(tmp_path / name, *load(tmp_path / "a.las"))
    again = laspy.read(write(once, *load(once)))

    assert (again.header.version, again.point_format.id) == (version, point_format)
    assert_array_equal([again.header.scales, again.header.offsets], [header.scales, header.offsets])
    assert again.header.vlrs.get("WktCoordinateSystemVlr")[0].string == 'PROJCS["somewhere"]'
    assert [record.record_data for record in again.evlrs or ()] == [b"notes"] * (version == "1.4")
    assert list(again.point_format.extra_dimension_names) == ["depth", "echo", "hole", "uncertainty"]
    las.synthetic = HOLE >= 0
    for dimension in las.point_format.dimension_names:
        assert_array_equal(np.asarray(again[dimension]), np.asarray(las[dimension]))


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("width", [2, 5, 40])
def test_tables_keep_any_dimension_and_any_words(suffix, width, tmp_path, load):
    rng = np.random.default_rng(width)
    words = rng.choice(["=1+1", "@home", "-a", 'a "b", c', "two\nlines", "Zürich", ""], 300)
    schema, rows = load(rng.normal(size=(300, width)), attributes={"=SUM(A1)": words, "heat": rng.random(300)})
    _, again = load(write(tmp_path / f"a{suffix}", schema, rows))
    assert_array_equal(again.points, rows.points)
    for name, values in rows.attributes.items():
        assert_array_equal(again.attributes[name], values)


def test_formulas_stay_text_in_a_spreadsheet(cloud, tmp_path, load):
    frame = pd.read_csv(write(tmp_path / "a.csv", *load(cloud, attributes={"=cmd": ["+1+cmd"] * 300})))
    assert set(frame["'=cmd"]) == {"'+1+cmd"}


def test_text_that_ply_cannot_hold_is_reported(cloud, tmp_path, load, caplog):
    path = write(tmp_path / "a.ply", *load(cloud, attributes={"site": ["a"] * 300}))
    assert "leaving out site" in caplog.text
    assert list(load(path)[0].kinds) == ["hole", "uncertainty"]


@pytest.mark.parametrize(("name", "message"), [("a.off", "extension"), ("a.ply", "256"), ("a.laz", "256")])
def test_outputs_that_cannot_work_are_refused(name, message):
    with pytest.raises(InputError, match=message):
        check_writable(name, Schema(tuple(map(str, range(256))), "float64"))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failed_write_leaves_the_old_file_alone(suffix, cloud, tmp_path):
    path = tmp_path / f"a{suffix}"
    path.write_text("old")
    with pytest.raises(StoreError, match="301 rows"):
        write_file(path, Schema(("x", "y", "z"), "float64"), 301, [Table(cloud)])
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
