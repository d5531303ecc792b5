"""Meshes in files and stored results, and on a cluster."""

import gc
import json

import numpy as np
import pytest
import trimesh
import xarray
from click.testing import CliRunner

import rmlop_dask as rmlop
from rmlop_dask import cli
from rmlop_dask.engine.queries import meshing, sewing
from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.errors import InputError
from rmlop_dask.io.scans import mesh_writers

POINTS = rmlop.datasets.sphere(3000, holes=False).points
OPTIONS = {"n_points": 1000, "chunk_size": 300, "max_steps": 4}


def same(found, expected):
    return np.array_equal(np.asarray(found), expected, equal_nan=True)


@pytest.fixture
def scan(tmp_path):
    """A sphere that is red above and blue below, with normals that point inward."""
    colours = np.where(POINTS[:, 2:] > 0, [255, 0, 0], [0, 0, 255])
    header = "x,y,z,red,green,blue,nx,ny,nz"
    rows = np.c_[POINTS, colours, -POINTS / np.linalg.norm(POINTS, axis=1, keepdims=True)]
    np.savetxt(tmp_path / "scan.csv", rows, "%.6g", ",", header=header, comments="")
    return tmp_path / "scan.csv"


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".stl"])
def test_other_programs_read_the_mesh(globe, tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(mesh_writers, "BLOCK_ROWS", 999)
    globe.save(tmp_path / f"a{suffix}", mesh=suffix == ".ply", normals=True)
    mesh = trimesh.load(tmp_path / f"a{suffix}", process=False)
    assert mesh.triangles == pytest.approx(globe.points[globe.faces()], abs=1e-6)
    if suffix != ".stl":
        assert mesh.vertex_normals == pytest.approx(globe.normals(), abs=1e-5)
    if suffix == ".ply":
        assert np.array_equal(mesh.metadata["_ply_raw"]["vertex"]["data"]["hole"], globe.hole)


@pytest.mark.parametrize("suffix", [".ply", ".obj"])
def test_the_command_writes_colours_and_follows_the_inputs_normals(scan, tmp_path, suffix):
    arguments = ["denoise", scan, tmp_path / f"a{suffix}", "--n-points", 1000, "--mesh", "--normals"]
    run = CliRunner().invoke(cli.rmlop, list(map(str, arguments)))
    assert run.exit_code == 0 and "1,996 faces" in run.output
    mesh = trimesh.load(tmp_path / f"a{suffix}", process=False)
    assert mesh.is_watertight and mesh.volume < -4
    assert (mesh.vertex_normals * mesh.vertices).sum(1).max() < -0.9
    assert (mesh.visual.vertex_colors[mesh.vertices[:, 2] > 0.2, :3] == [255, 0, 0]).all()


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".las"])
def test_tables_take_normals_beside_the_inputs(scan, tmp_path, suffix):
    result = rmlop.denoise(scan, **OPTIONS, normals=True, store=tmp_path / f"a{suffix}")
    again = rmlop.smooth(tmp_path / f"a{suffix}", columns=["x", "y", "z"]).attributes
    assert again["normal"] == pytest.approx(result.normals(), abs=1e-6)
    assert any(name.startswith("input_normal") for name in again)


def test_a_stored_mesh_opens_and_is_saved_again(globe, tmp_path, monkeypatch):
    globe.save(tmp_path / "a.zarr", mesh=True, normals=True)
    monkeypatch.delattr(meshing, "sew")
    stored = rmlop.open_result(tmp_path / "a.zarr")
    assert same(stored.faces(), globe.faces()) and same(stored.normals(), globe.normals())
    assert xarray.open_zarr(tmp_path / "a.zarr").faces.dims == ("face", "corner")
    summary = json.loads((tmp_path / "a.zarr/zarr.json").read_text())["attributes"]["rmlop"]
    assert "faces" not in summary["arrays"] and summary["counts"]["faces"] == len(globe.faces())
    stored.save(tmp_path / "b.ply")
    assert np.array_equal(trimesh.load(tmp_path / "b.ply", process=False).faces, globe.faces())
    stored.save(tmp_path / "b.npy")
    globe.save(tmp_path / "a.zarr", force=True)
    assert "faces" not in rmlop.open_result(tmp_path / "a.zarr").arrays


def test_a_result_with_no_surface_stores_no_faces(sample_of, tmp_path):
    sample_of(POINTS[:50], 0.1, dimension=0).save(tmp_path / "a.zarr", mesh=True)
    assert np.asarray(rmlop.open_result(tmp_path / "a.zarr").faces()).shape == (0, 3)


def test_lazy_faces_leave_no_files_behind(globe, tmp_path):
    globe.save(tmp_path / "a.zarr")
    faces = rmlop.open_result(tmp_path / "a.zarr").faces(scratch=tmp_path)[:10]
    gc.collect()
    assert np.array_equal(faces.compute(), globe.faces()[:10])
    del faces
    gc.collect()
    assert [path.name for path in tmp_path.iterdir()] == ["a.zarr"]


def test_a_cluster_and_a_resume_give_the_same_bits(job, tmp_path, client, monkeypatch):
    import dask

    with dask.config.set(scheduler="sync"):
        faces, normals = job.expected.faces(), job.expected.normals()
    options = {"mesh": True, "normals": True, "store": tmp_path / "a.zarr"}
    job.interrupt("seams", after=1, **options)
    stored = job.run(**options)
    bare = rmlop.Result({"points": stored.points, "dimension": stored.dimension}, stored.summary, stored.model)
    assert same(stored.faces(), faces) and same(stored.normals(), normals)
    assert np.array_equal(bare.faces().compute(), faces)
    monkeypatch.setattr(Runner, "is_local", False)
    assert np.array_equal(rmlop.Result(bare.arrays, bare.summary, bare.model).faces().compute(), faces)


def test_no_task_holds_the_whole_and_blocks_change_nothing(globe, monkeypatch):
    expected, sizes, triangulate = (globe.faces(), globe.normals()), [], sewing.triangulate
    monkeypatch.setattr(sewing, "triangulate", lambda *given: sizes.append(len(given[0])) or triangulate(*given))
    monkeypatch.setattr(meshing, "BLOCK_ROWS", 501)
    again = rmlop.Result(globe.arrays, globe.summary, globe.model)
    assert np.array_equal(again.faces(), expected[0]) and np.array_equal(again.normals(), expected[1])
    assert max(sizes) < len(globe) / 2


@pytest.mark.parametrize(
    ("verb", "columns", "name", "options", "message"),
    [
        (rmlop.repair, 3, "a.csv", {"mesh": True}, "no place for a mesh"),
        (rmlop.plan, 3, "a.laz", {"mesh": True}, "no place for a mesh"),
        (rmlop.repair, 3, "a.npy", {"normals": True}, "no normals"),
        (rmlop.repair, 3, "a.ply", {"mesh": "yes"}, "True or False"),
        (rmlop.repair, 5, "a.zarr", {"normals": True}, "5 coordinates"),
        (rmlop.repair, 5, "a.obj", {}, "3 coordinates"),
        (rmlop.smooth, 3, "a.ply", {"mesh": True}, "even sample"),
        (rmlop.smooth, 3, "a.stl", {}, "only a mesh"),
    ],
)
def test_what_cannot_be_stored_is_refused_before_any_work(tmp_path, verb, columns, name, options, message):
    with pytest.raises(InputError, match=message):
        verb(np.full((100, columns), np.nan), store=tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_stl_refuses_coordinates_that_float32_would_spoil(globe, sample_of, tmp_path):
    with pytest.raises(InputError, match="float32"):
        sample_of(globe.points + 5e6, globe.estimates["spacing"]).save(tmp_path / "a.stl")
    assert not list(tmp_path.iterdir())
