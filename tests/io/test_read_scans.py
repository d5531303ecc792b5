"""E57, PTX, the vertices of meshes, and the text formats of scanners and rasters."""

import numpy as np
import pye57
import pytest
import trimesh
from numpy.testing import assert_allclose, assert_array_equal
from pye57 import libe57
from scipy.spatial.transform import Rotation

from rmlop_dask.io.common import table

MAP = np.array([5e5, 5e6, 0])
TURN = Rotation.from_rotvec([0.3, -0.2, 1.1])
SAVED_AS = {
    "clean": lambda text: text,
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n \n"),
    "tabs and indents": lambda text: text.replace(" ", " \t").replace("\n", " \n  "),
    "upper case": str.upper,
    "lower case": str.lower,
    "decimal commas": lambda text: text.replace(".", ","),
    "no last line end": str.rstrip,
}


def as_text(rows, opening=""):
    return "".join(opening + " ".join(map(str, row)) + "\n" for row in np.asarray(rows).tolist())


def ptx_scan(rows, rotation=None, shift=(0, 0, 0)):
    axes = np.eye(3) if rotation is None else rotation.apply(np.eye(3))
    matrix = np.c_[np.r_[axes, [shift]], [0, 0, 0, 1]]
    return f"{len(rows) // 10}\n10\n" + as_text([shift, *axes]) + as_text(matrix) + as_text(rows)


def stl_text(corners):
    loops = (f"facet normal 0 0 1\nouter loop\n{as_text(each, 'vertex ')}endloop\nendfacet\n" for each in corners)
    return f"solid part\n{''.join(loops)}endsolid part\n"


TEXTS = {
    "a.ptx": lambda points: "".join(ptx_scan(np.c_[half, np.full(150, 0.5)]) for half in np.split(points, 2)),
    "a.obj": lambda points: f"# a\nmtllib a\n{as_text(points[:9], 'v ')}vn 0 0 1\nf 3 2 1\n{as_text(points[9:], 'v ')}",
    "a.off": lambda points: f"OFF\n# a\n300 1 0\n{as_text(points[:9])}# b\n{as_text(points[9:])}3 0 1 2\n",
    "a.stl": lambda points: stl_text([*points.reshape(-1, 3, 3), points[[7, 3, 200]]]),
    "a.asc": as_text,
    "a.pwn": lambda points: as_text(np.c_[points, np.tile([0, 0, 1], (300, 1))]),
    "b.pwn": lambda points: "300\n" + as_text(np.r_[points, np.tile([0, 0, 1], (300, 1))]),
}


@pytest.mark.parametrize("change", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("name", TEXTS)
def test_text_as_people_save_it(name, change, cloud, tmp_path, load):
    (tmp_path / name).write_bytes(change(TEXTS[name](cloud)).encode())
    assert_array_equal(load(tmp_path / name)[1].points, cloud)


@pytest.mark.parametrize("name", TEXTS)
def test_text_that_is_cut_short_or_has_a_stray_word(name, cloud, tmp_path, refused):
    text, word = TEXTS[name](cloud), str(cloud[200, 1])
    (tmp_path / name).write_text(text[: text.index(word)])
    refused(tmp_path / name, f"{name}.*(truncated|expected)")
    (tmp_path / name).write_text(text.replace(word, "oops"))
    refused(tmp_path / name, f"{name}, line {text[: text.index(word)].count(chr(10)) + 1}: 'oops'")


@pytest.mark.parametrize("suffix", [".e57", ".ptx", ".obj", ".off", ".stl", ".asc", ".pwn"])
def test_missing_and_foreign_files_are_named(suffix, tmp_path, refused):
    path = tmp_path / f"scan{suffix}"
    refused(path, "scan.*no such file")
    for content in (b"", b"nothing of the kind\n" * 30, np.random.default_rng(0).bytes(3000), b"\0" * 3000):
        path.write_bytes(content)
        refused(path, "scan")


@pytest.mark.parametrize("kind", ["obj", "off", "stl", "stl_ascii"])
def test_a_mesh_from_trimesh(kind, tmp_path, load, refused):
    mesh = trimesh.creation.icosphere(2)
    mesh.export(path := tmp_path / f"a.{kind[:3]}", kind)
    order = list(dict.fromkeys(mesh.faces.ravel())) if "stl" in kind else slice(None)
    assert_allclose(load(path)[1].points, mesh.vertices[order], atol=1e-7)
    if kind == "stl":
        path.write_bytes(b"solid" + path.read_bytes()[5:])
        assert len(load(path)[1].points) == len(mesh.vertices)
    if kind != "obj":
        path.write_bytes(path.read_bytes()[:-300])
        refused(path, "truncated")


def test_vertices_bring_their_colours_and_normals(cloud, tmp_path, load):
    (tmp_path / "a.obj").write_bytes(b"# W\xfcrfel\n" + as_text(np.c_[cloud, [[0.5, 0, 1]] * 300], "v ").encode())
    assert set(load(tmp_path / "a.obj")[1].attributes["red"]) == {0.5}
    (tmp_path / "a.off").write_text("CNOFF300 0 0\n" + as_text(np.c_[cloud, [[0, 1, 0, 9, 8, 7, 255]] * 300]))
    _, rows = load(tmp_path / "a.off")
    assert_array_equal(rows.attributes["normal"], [[0, 1, 0]] * 300)
    assert_array_equal(rows.attributes["blue"], np.full(300, 7, np.uint8), strict=True)


def test_ptx_scans_are_placed_and_keep_their_gaps(cloud, tmp_path, load):
    rows = np.c_[cloud, [[0.5, 10, 20, 30]] * 300]
    rows[7, :3] = 0
    (tmp_path / "a.ptx").write_text(ptx_scan(rows, TURN, MAP) + ptx_scan(rows[100:]))
    _, read = load(tmp_path / "a.ptx")
    cloud[7] = np.nan
    assert_allclose(read.points, np.r_[TURN.apply(cloud) + MAP, cloud[100:]], rtol=0, atol=1e-8)
    assert_array_equal(read.attributes["scan"], [0] * 300 + [1] * 200)
    assert set(read.attributes["green"]) == {20}


@pytest.mark.parametrize("block_values", [256, 1 << 20])
def test_e57_scans_are_placed_and_keep_their_gaps(block_values, cloud, tmp_path, monkeypatch, load, refused):
    monkeypatch.setattr(table, "BLOCK_VALUES", block_values)
    invalid = (np.arange(300) % 9 == 0).astype(np.int8) * 2
    scan = {f"cartesian{axis}": values.copy() for axis, values in zip("XYZ", cloud.T, strict=True)}
    scan |= {"intensity": np.arange(300, dtype="f4")}
    colours = {f"color{name}": np.full(300, 200, np.uint8) for name in ("Red", "Green", "Blue")}
    with pye57.E57(str(path := tmp_path / "a.e57"), "w") as image:
        turn = TURN.as_quat()[[3, 0, 1, 2]]
        image.write_scan_raw(scan | colours | {"cartesianInvalidState": invalid}, rotation=turn, translation=MAP)
        image.write_scan_raw(scan | colours)
    _, rows = load(path)
    placed = np.where(invalid[:, None], np.nan, TURN.apply(cloud) + MAP)
    assert_allclose(rows.points, np.r_[placed, cloud], rtol=0, atol=1e-6)
    assert_array_equal(rows.attributes["intensity"], np.tile(np.arange(300), 2))
    assert_array_equal(rows.attributes["red"], np.full(600, 200, np.uint8), strict=True)
    whole = path.read_bytes()
    path.write_bytes(whole[:-1024])
    refused(path, "a.e57.*truncated")
    for at in (2000, len(whole) - 1500):
        path.write_bytes(whole[:at] + b"damage" + whole[at + 6 :])
        refused(path, "a.e57.*damaged")


def test_e57_in_spherical_coordinates_and_with_no_pose(cloud, tmp_path, load):
    distance = np.linalg.norm(cloud, axis=1)
    angles = {"Azimuth": np.arctan2(cloud[:, 1], cloud[:, 0]), "Elevation": np.arcsin(cloud[:, 2] / distance)}
    with pye57.E57(str(tmp_path / "a.e57"), "w") as image:
        file, buffers = image.image_file, libe57.VectorSourceDestBuffer()
        record, scan = libe57.StructureNode(file), libe57.StructureNode(file)
        for name, values in (angles | {"Range": distance}).items():
            record.set(f"spherical{name}", libe57.FloatNode(file, 0.0))
            buffers.append(libe57.SourceDestBuffer(file, f"spherical{name}", values, 300, True, True))
        scan.set("points", points := libe57.CompressedVectorNode(file, record, libe57.VectorNode(file, True)))
        image.data3d.append(scan)
        writer = points.writer(buffers)
        writer.write(300)
        writer.close()
    assert_allclose(load(tmp_path / "a.e57")[1].points, cloud, atol=1e-12)


@pytest.mark.parametrize("change", SAVED_AS.values(), ids=SAVED_AS)
def test_an_esri_grid_gives_the_centres_of_its_cells(change, cloud, tmp_path, load, refused):
    heights = np.where(np.arange(300) % 7, cloud[:, 0], -9999).reshape(20, 15)
    text = f"ncols 15\nnrows 20\nxllcorner 1000\nyllcenter 2000.5\ncellsize 2\nNODATA_value -9999\n{as_text(heights)}"
    (tmp_path / "a.asc").write_bytes(change(text).encode())
    x, y = np.meshgrid(1001 + 2 * np.arange(15), 2000.5 + 2 * np.arange(20)[::-1])
    assert_array_equal(load(tmp_path / "a.asc")[1].points, np.dstack([x, y, heights])[heights != -9999])
    (tmp_path / "a.asc").write_bytes(change(text[:-400]).encode())
    refused(tmp_path / "a.asc", "truncated")


@pytest.mark.parametrize("name", ["a.ply", "a.pcd"])
def test_text_keeps_digits_that_its_declared_float_would_round(name, cloud, tmp_path, load, refused):
    properties = "".join(f"property float {axis}\n" for axis in "xyz")
    header = {
        "a.ply": f"ply\nformat ascii 1.0\nelement vertex 300\n{properties}end_header\n",
        "a.pcd": "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nPOINTS 300\nDATA ascii\n",
    }[name]
    for points, dtype in ((cloud + MAP, "f8"), (cloud, "f4")):
        (tmp_path / name).write_text(header + as_text(points))
        assert_array_equal(load(tmp_path / name)[1].points, points.astype(dtype), strict=True)
    (tmp_path / name).write_text(header + as_text(cloud * [1e-4, 1e-4, 3] + [11.5, 48.1, 500]))
    refused(tmp_path / name, "degrees")
